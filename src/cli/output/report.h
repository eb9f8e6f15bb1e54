/* The report on a run: where each array lived and what crossed the bus, as JSON and as a summary.
 */
#ifndef SPW_CLI_OUTPUT_REPORT_H
#define SPW_CLI_OUTPUT_REPORT_H

#include <stdio.h>

#include "cli/job/job.h"
#include "cli/output/json.h"
#include "cli/output/phrases.h"

/* Opens the file of --report, and reserves room for it on the disk. */
outcome report_open(const job *job, atomic_file *file);
outcome report_save(const job *job, atomic_file *file);
void report_summarize(const job *job);

/* NULL without memory. */
json_t *report_describe_arrays(const job *job);
/* The figures for a binding that brought an array into the run. Swaps pass arrays from name to
 * name, so uploads count for the name that an array starts under, and downloads for the name that
 * it ends under and is saved by. */
spw_array_info report_array_row(const job_binding *array);
size_text report_traffic_size(uint64_t bytes, bool unknown);
/* If some array's traffic is unknown, this prints the reason and returns true. */
bool report_explain_unknown_traffic(const job *job, FILE *out);
const char *report_whereabouts(const spw_array_info *info);

#endif
