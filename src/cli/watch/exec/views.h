/* An account, shown to people. */
#ifndef SPW_CLI_WATCH_EXEC_VIEWS_H
#define SPW_CLI_WATCH_EXEC_VIEWS_H

#include <jansson.h>

#include "cli/output/messages.h"

enum {
    BUFFERS_IN_SUMMARY = 8,
    BUFFERS_ON_PAGE = 50
};

#define PAGE_START "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"

#define NO_OPENCL_NOTE                                                                             \
    "no OpenCL call was seen; CUDA programs are not covered, nor are those that call a driver "    \
    "without the OpenCL loader"

/* A few lines on standard error. */
void say_summary(const json_t *account);

/* One page that needs no other file. */
outcome save_page(const json_t *account, const char *path);

#endif
