/* The command's messages on standard error, and its exit statuses. */
#ifndef SPW_CLI_OUTPUT_MESSAGES_H
#define SPW_CLI_OUTPUT_MESSAGES_H

#include "base/sizes.h"
#include "base/text.h"
#include "cli/output/phrases.h"

/* The function that first returns a failure has printed the reason, and its callers only pass the
 * outcome on. */
typedef enum outcome {
    SUCCESS = 0,
    FAILURE = 1,
    WRONG_COMMAND = 2,
    FINDING = 3,
    INTERRUPTED /* no exit status: the process dies by its signal */
} outcome;

/* Prints a line that starts with "spillway: ". */
void say(const char *format, ...) PRINTF_LIKE(1);
/* Has the form of the library's callback for notes. */
void say_library_note(void *user, const char *message);

/* These are macros, so that static analysis sees which outcome comes back. */
#define say_error(result, ...) (say("error: " __VA_ARGS__), (outcome)(result))
#define say_no_memory() say_error(FAILURE, "out of memory")

/* Explains a failed library call. `subject` is the word of the command line at fault, or NULL. */
outcome check(spw_status status, const char *subject);
/* Explains a failed call into the command's own copy of `base`, which keeps its own message. */
outcome check_base(spw_status status);

bool asks_for_help(const char *word);
outcome print_help(const char *help);

/* Fails if anything written to standard output was lost, unless its reader has merely left. */
outcome flush_standard_output(void);

/* Opens /dev/null for reading in place of each closed standard stream, so that writing still fails.
 * Otherwise the next file would take the stream's number, and receive what is printed. */
outcome occupy_closed_streams(bool for_children_too);

/* The status line on a terminal is replaced by the next status line, or by any message. */
void status_line_show(const char *line);
void status_line_clear(void);

/* The progress bar is a status line. It is drawn only on a terminal, and only once started. */
void progress_start(double launches);
void progress_add_launch(void);
void progress_update(const spw_report *report);

#endif
