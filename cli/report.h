/* Where each array lived and what crossed the bus, for scripts and for people. */
#ifndef SPILLWAY_CLI_REPORT_H
#define SPILLWAY_CLI_REPORT_H

#include "job.h"
#include "json.h"

/* Opens the request's report, with room for it on the disk. */
outcome report_open(const job *job, draft *file);
outcome report_save(const job *job, draft *file);
void report_summarize(const job *job);

/* NULL without memory. */
json_t *report_describe_arrays(const job *job);
const char *report_whereabouts(const spw_array_info *info);

#endif
