/* A progress bar on standard error, if that is a terminal. */
#ifndef SPW_CLI_OUTPUT_PROGRESS_H
#define SPW_CLI_OUTPUT_PROGRESS_H

#include <spillway.h>

/* A zeroed one draws nothing. */
typedef struct progress {
    bool visible;
    double launches;
    double started, next_draw;
} progress;

void progress_start(progress *self, double launches);
void progress_update(progress *self, const spw_report *report);

#endif
