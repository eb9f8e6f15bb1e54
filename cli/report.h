/* Where each array lived and what crossed the bus, for scripts and for people. */
#ifndef SPILLWAY_CLI_REPORT_H
#define SPILLWAY_CLI_REPORT_H

#include "job.h"

outcome report_save(const job *job, const char *path);
void report_summarize(const job *job);

#endif
