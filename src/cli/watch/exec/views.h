/* Showing the account of a program's memory to people, as a summary or as a web page. */
#ifndef SPW_CLI_WATCH_EXEC_VIEWS_H
#define SPW_CLI_WATCH_EXEC_VIEWS_H

#include <jansson.h>

#include "cli/output/messages.h"

enum {

    BUFFERS_ON_PAGE = 50
};

#define PAGE_START "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"

/* Prints a few lines on standard error. */
void say_summary(const json_t *account);

/* Writes one page that needs no other file. */
outcome save_page(const json_t *account, const char *path);

#endif
