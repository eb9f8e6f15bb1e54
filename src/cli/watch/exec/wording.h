/* The wording that the summary and the page share, for parts of the account. */
#ifndef SPW_CLI_WATCH_EXEC_WORDING_H
#define SPW_CLI_WATCH_EXEC_WORDING_H

#include "cli/watch/exec/account.h"

#define NO_CALL_NOTE                                                                               \
    "no OpenCL call was seen, and no CUDA call; a program is missed if it opens a driver by its "  \
    "full path"

/* Whether any process has used OpenCL or CUDA. */
bool saw_calls(const json_t *account);
size_text size_at(const json_t *object, const char *key);
/* Such as "device, spilled 2 times", for an entry of `buffers`. */
phrase whereabouts_of(const json_t *buffer);
/* Such as "alloc (a.c:9) < main (a.c:40)", for the call site under `key`. */
phrase place_at(const json_t *object, const char *key);
/* Such as "64 MiB on the device, 96 MiB on the host", for the moment at which an entry of `devices`
 * was fullest. The parts add up to the entry's `peak_requested_bytes`. */
phrase parts_of_peak(const json_t *device);
/* Such as "2 GiB (measured, NVML)", for one of the system's figures under `key`. */
phrase system_figure_at(const json_t *object, const char *key);
/* Such as "whole in 3 of 20 launches", for an entry of `kernels`. */
phrase course_of(const json_t *kernel);
/* Such as "line 7: b[i] = a[at[i]];", for an entry of `kernels`. It is empty without a line. */
phrase line_to_blame(const json_t *kernel);
/* For an entry of `devices` whose `oversized` is not null. */
phrase oversized_advice(const json_t *device);
/* Such as "managed, 3 calls, 2 GiB", for an entry of `uncovered`. */
phrase uncovered_amount(const json_t *entry);
bool has_oversized(const json_t *device);

#endif
