/* Where each array lived and what crossed the bus, for scripts and for people. */
#ifndef SPILLWAY_CLI_REPORT_H
#define SPILLWAY_CLI_REPORT_H

#include "job.h"
#include "json.h"

outcome report_save(const job *job, const char *path);
void report_summarize(const job *job);

/* NULL without memory. */
json_t *report_describe_arrays(const job *job);
const char *report_whereabouts(const spw_array_info *info);

#endif
