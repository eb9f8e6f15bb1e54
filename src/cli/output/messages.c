#include "cli/output/messages.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/system.h"

#define ERASE_TO_END_OF_LINE "\033[K"
#define SECONDS_BETWEEN_DRAWS 0.1

enum {
    BAR_COLUMNS = 30,
    USUAL_COLUMNS = 80
};

static bool status_line_shown;
static struct {
    bool visible;
    double launches, started, next_draw;
} progress;

void status_line_show(const char *line) {
    (void)fprintf(stderr, "\r%s" ERASE_TO_END_OF_LINE, line);
    status_line_shown = true;
}

void status_line_clear(void) {
    if (status_line_shown)
        (void)fputs("\r" ERASE_TO_END_OF_LINE, stderr);
    status_line_shown = false;
}

void progress_start(double launches) {
    const char *terminal = getenv("TERM");
    progress.visible = isatty(STDERR_FILENO) && !(terminal && same_string(terminal, "dumb"));
    progress.launches = launches;
    progress.started = system_seconds();
    progress.next_draw = progress.started + SECONDS_BETWEEN_DRAWS;
}

void progress_add_launch(void) {
    progress.launches++;
}

void progress_update(const spw_report *report) {
    double now = system_seconds(), elapsed = now - progress.started;
    if (!progress.visible || now < progress.next_draw)
        return;
    progress.next_draw = now + SECONDS_BETWEEN_DRAWS;
    double share = fmin(fmax(report->launches_done / progress.launches, 0), 1);
    double bytes = (double)report->bytes_to_device + (double)report->bytes_from_device;
    phrase left = phrase_printf(share <= 0 ? "starting" : "finishing");
    if (share > 0 && share < 1)
        left = phrase_printf("%s left", time_phrase(ceil(elapsed * (1 - share) / share)).text);
    char bar[BAR_COLUMNS + 1] = {0};
    memset(bar, '#', (size_t)(share * BAR_COLUMNS));
    phrase line = phrase_printf("%3.0f%% [%-*s] %s, %s", floor(100 * share), BAR_COLUMNS, bar,
                                rate_phrase(bytes / elapsed).text, left.text);
    /* A line that wraps cannot be drawn over. */
    struct winsize window;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0)
        window.ws_col = USUAL_COLUMNS;
    if (window.ws_col <= sizeof line.text)
        line.text[window.ws_col - 1] = '\0';
    status_line_show(line.text);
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

outcome check_base(spw_status status) {
    return explain(status, NULL, current_message());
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
