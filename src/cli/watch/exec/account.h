/* The account of a program's memory: the JSON document of `exec --report`, which account.c makes,
 * and which summary.c and page.c show to people. */
#ifndef SPW_CLI_WATCH_EXEC_ACCOUNT_H
#define SPW_CLI_WATCH_EXEC_ACCOUNT_H

#include "cli/watch/program.h"

enum {
    BUFFERS_ON_PAGE = 50
};

#define PAGE_START "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"

/* The meters read the system's figures on memory, before the program starts and while it runs. */
void meters_start(void);
void meters_sample(void);

/* Lists at most `most_buffers`, the largest first. A budget of 0 is none. NULL without memory. */
json_t *account_create(const watched_program *program, const journal *journals, uint64_t budget,
                       size_t most_buffers);

/* Prints a few lines on standard error. */
void say_summary(const json_t *account);
/* Writes one page that needs no other file. */
outcome save_page(const json_t *account, const char *path);

#endif
