/* Child processes, for work that may crash or hang. */
#ifndef SPW_BASE_CHILD_H
#define SPW_BASE_CHILD_H

#include "base/text.h"

/* Where a child writes its answers, since drivers print to the standard descriptors. */
#define ANSWER_DESCRIPTOR 3

/* The program that does the library's work with drivers out of process, from the library's folder.
 */
#define EXAMINER_PATH "spillway/spillway-examiner"

typedef struct child_end {
    bool timed_out;
    int signal; /* that ended the child, or 0 */
    int code;   /* with which the child exited; always 0 in a process that ignores SIGCHLD */
    double processor_seconds;
} child_end;

/* Runs the program `words[0]`, which is killed after `seconds`, and appends what the program writes
 * to ANSWER_DESCRIPTOR. What the program prints goes to `log`, which keeps only the end of a
 * very long output. `words` ends with NULL. */
MUST_CHECK spw_status child_run(const char *const *words, double seconds, text *answers, text *log,
                                child_end *end);

/* Runs a program likewise, with `input` as its standard input. What the program writes to its
 * standard output and standard error goes to the empty texts `output` and `log`. */
MUST_CHECK spw_status child_filter(const char *const *words, double seconds, const char *input,
                                   text *output, text *log, child_end *end);

#endif
