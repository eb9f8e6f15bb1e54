/* What the command says on standard error, and how it ends. */
#ifndef SPW_CLI_OUTPUT_MESSAGES_H
#define SPW_CLI_OUTPUT_MESSAGES_H

#include <spillway.h>

/* Whoever first returns a failure has explained it; callers only pass it on. */
typedef enum outcome {
    SUCCESS = 0,
    FAILURE = 1,
    WRONG_COMMAND = 2,
    FINDING = 3,
    INTERRUPTED /* no exit status: the process dies by its signal */
} outcome;

__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

/* Macros, so that static analysis sees which outcome comes back. */
#define say_error(result, ...) (say("error: " __VA_ARGS__), (outcome)(result))
#define say_no_memory() say_error(FAILURE, "out of memory")

/* Explains a failed library call. `subject` is the word of the command line at fault, or NULL. */
outcome check(spw_status status, const char *subject);
/* Explains a failed call into the command's own copy of `base`, which keeps its own message. */
outcome check_base(spw_status status, const char *subject);

/* Fails if anything written to standard output was lost, unless its reader has merely left. */
outcome flush_standard_output(void);

/* A file would take the number of a closed stream, and what is printed would land in that file.
 * Writing to the stand-in fails, as writing to the closed stream does. */
outcome occupy_closed_streams(bool for_children_too);

/* A line on a terminal that the next one, or any message, replaces. */
void status_line_show(const char *line);
void status_line_clear(void);

#endif
