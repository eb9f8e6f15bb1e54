/* The report on a run, as JSON and as a summary: where arrays lived and what crossed the bus. */
#ifndef SPW_CLI_OUTPUT_REPORT_H
#define SPW_CLI_OUTPUT_REPORT_H

#include <stdio.h>

#include "cli/job/job.h"
#include "cli/output/json.h"

/* Call this first of all, so that the report has the whole time that the user waits. */
void report_start_clock(void);
/* Opens the file of --report, and reserves room for it on the disk. */
outcome report_open(const job *job, atomic_file *file);
outcome report_save(const job *job, atomic_file *file);
void report_summarize(const job *job);

/* A row of the table of arrays. Swaps pass arrays from name to name, so uploads count for the name
 * that an array starts under, and downloads for the name that it ends under and is saved by. */
typedef struct array_row {
    const char *name, *whereabouts;
    spw_array_info info;
    size_text up, down;
    size_t next;               /* the binding at which the search for the next row starts */
    uint64_t all_up, all_down; /* of the rows so far */
} array_row;

/* Start with a zeroed row. Returns false at the end. */
bool report_next_row(const job *job, array_row *row);
/* NULL without memory. */
json_t *report_describe_arrays(const job *job);
json_t *report_describe_pass_ends(const job *job);
/* Prints which launches ended the passes, if there were several. */
void report_list_pass_ends(const job *job, FILE *out);
/* Ends a line with how each array's access is known, as "sampled for in, out; whole for x". */
void report_list_access(const job *job, FILE *out);

/* If some array's traffic is unknown, this prints the reason and returns true. */
bool report_explain_unknown_traffic(const job *job, FILE *out);

#endif
