/* The results of a run: files, and values on standard output. */
#ifndef SPW_CLI_JOB_OUTPUTS_H
#define SPW_CLI_JOB_OUTPUTS_H

#include "cli/job/job.h"

/* These checks find before hours of work what would otherwise fail at the end. */
outcome outputs_check_paths(const request *request);
outcome outputs_check_names(const job *job);
/* Call this once every array exists, which is after the first step has been recorded. */
outcome outputs_check_sizes(const job *job);

/* Checks the value of one -o, as find_array_file does. */
outcome outputs_check_file(const char *value, uint64_t bytes, char destination[PATH_MAX]);
/* With --mpi, refuses a value whose format the ranks cannot write. */
outcome outputs_check_ranks(const request *request, const char *value);

/* Calls `visit` for the source and each input of `run`, and then for each file that it writes at
 * its end. `destination` is the path made absolute, with links followed. */
typedef outcome path_visitor(void *user, const char *path, const char *destination, bool is_input);
outcome outputs_visit_paths(const request *request, path_visitor *visit, void *user);

/* Every -o, snapshots included. Returns NULL past the last. */
const pair *outputs_at(const request *request, size_t index);
bool outputs_is_printed(const pair *output);
/* The array that an -o names, after the swaps so far. */
spw_array *outputs_array(const job *job, const pair *output);
/* That array with its path and format, for an -o that is no series of snapshots. */
spw_output outputs_file(const job *job, const pair *output);

/* Prints, then saves. The files that this, the report and the trace replace are kept for
 * undo_finish. */
outcome outputs_deliver(job *job);

/* Only saves. A dry context writes nothing, so with the printed arrays it counts all downloads. */
outcome outputs_save(job *job, bool with_printed);

#endif
