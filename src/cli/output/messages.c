#include "cli/output/messages.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ERASE_TO_END_OF_LINE "\033[K"

static bool status_line_shown;

void status_line_show(const char *line) {
    (void)fprintf(stderr, "\r%s" ERASE_TO_END_OF_LINE, line);
    status_line_shown = true;
}

void status_line_clear(void) {
    if (status_line_shown)
        (void)fputs("\r" ERASE_TO_END_OF_LINE, stderr);
    status_line_shown = false;
}

void say(const char *format, ...) {
    status_line_clear();
    va_list arguments;
    va_start(arguments, format);
    (void)fputs("spillway: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
}

void say_library_note(void *user, const char *message) {
    (void)user;
    say("note: %s", message);
    /* Under --mpi, standard error is otherwise held back. */
    (void)fflush(stderr);
}

static outcome explain(spw_status status, const char *subject, const char *message) {
    if (status == SPW_OK)
        return SUCCESS;
    if (status == SPW_ERROR_CANCELLED)
        return INTERRUPTED;
    return say_error(status == SPW_ERROR_ARGUMENT ? WRONG_COMMAND : FAILURE, "%s%s%s",
                     subject ? subject : "", subject ? ": " : "", message);
}

outcome check(spw_status status, const char *subject) {
    return explain(status, subject, spw_error_message());
}

outcome check_base(spw_status status, const char *subject) {
    return explain(status, subject, current_message());
}

bool asks_for_help(const char *word) {
    return same_string(word, "--help") || same_string(word, "-h");
}

outcome print_help(const char *help) {
    (void)fputs(help, stdout);
    return flush_standard_output();
}

outcome flush_standard_output(void) {
    if ((fflush(stdout) == 0 && !ferror(stdout)) || errno == EPIPE)
        return SUCCESS;
    return say_error(FAILURE, "cannot write to standard output: %s", strerror(errno));
}

outcome occupy_closed_streams(bool for_children_too) {
    int flags = O_RDONLY | (for_children_too ? 0 : O_CLOEXEC);
    for (int each = STDIN_FILENO; each <= STDERR_FILENO; each++)
        if (fcntl(each, F_GETFD) < 0 && open("/dev/null", flags) < 0)
            return say_error(FAILURE, "cannot open /dev/null: %s", strerror(errno));
    return SUCCESS;
}
