/* A progress bar on standard error, if that is a terminal. */
#ifndef SPW_CLI_OUTPUT_PROGRESS_H
#define SPW_CLI_OUTPUT_PROGRESS_H

#include <spillway.h>

/* A zeroed bar draws nothing. */
typedef struct progress_bar {
    bool visible;
    double launches;
    double started, next_draw;
} progress_bar;

void progress_start(progress_bar *self, double launches);
void progress_update(progress_bar *self, const spw_report *report);

#endif
