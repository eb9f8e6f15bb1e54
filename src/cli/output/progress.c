#include "cli/output/progress.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/system.h"
#include "cli/output/messages.h"
#include "cli/output/phrases.h"

#define SECONDS_BETWEEN_DRAWS 0.1

enum {
    BAR_COLUMNS = 30,
    USUAL_COLUMNS = 80
};

static size_t terminal_columns(void) {
    struct winsize window;
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    return known ? window.ws_col : USUAL_COLUMNS;
}

void progress_start(progress_bar *self, double launches) {
    const char *terminal = getenv("TERM");
    double now = system_seconds();
    *self = (progress_bar){.visible = isatty(STDERR_FILENO) &&
                                      !(terminal && same_string(terminal, "dumb")),
                           .launches = launches,
                           .started = now,
                           .next_draw = now + SECONDS_BETWEEN_DRAWS};
}

static phrase time_left(double share, double elapsed) {
    if (share <= 0 || share >= 1)
        return phrase_printf(share <= 0 ? "starting" : "finishing");
    return phrase_printf("%s left", time_phrase(ceil(elapsed * (1 - share) / share)).text);
}

static void draw(double share, double bytes, double elapsed) {
    char bar[BAR_COLUMNS + 1] = {0};
    memset(bar, '#', (size_t)(share * BAR_COLUMNS));
    phrase line = phrase_printf("%3.0f%% [%-*s] %s, %s", floor(100 * share), BAR_COLUMNS, bar,
                                rate_phrase(bytes / elapsed).text, time_left(share, elapsed).text);
    /* A line that wraps cannot be drawn over. */
    size_t columns = terminal_columns();
    if (columns <= sizeof line.text)
        line.text[columns - 1] = '\0';
    status_line_show(line.text);
}

void progress_update(progress_bar *self, const spw_report *report) {
    if (!self->visible)
        return;
    double now = system_seconds();
    if (now < self->next_draw)
        return;
    self->next_draw = now + SECONDS_BETWEEN_DRAWS;
    draw(fmin(fmax(report->launches_done / self->launches, 0), 1),
         (double)report->bytes_to_device + (double)report->bytes_from_device, now - self->started);
}
