/* The account of a run, as the JSON document that the summary and the page are made from too. */
#ifndef SPW_CLI_WATCH_EXEC_ACCOUNT_H
#define SPW_CLI_WATCH_EXEC_ACCOUNT_H

#include "cli/units.h"
#include "cli/watch/exec/meters.h"
#include "cli/watch/journals.h"
#include "cli/watch/program.h"

typedef struct run_facts {
    const program *program;
    const journal *journals;
    const meters *meters;
    uint64_t budget; /* zero for none */
} run_facts;

/* Lists at most `most_buffers`, the largest first. NULL without memory. */
json_t *account_create(const run_facts *facts, size_t most_buffers);

/* Zero, "" and NULL stand in for a missing key. */
uint64_t number_at(const json_t *object, const char *key);
const char *text_at(const json_t *object, const char *key);
phrase size_at(const json_t *object, const char *key);

/* Such as "device, moved out 2 times" for an entry of `buffers`. */
typedef struct sentence {
    char text[256];
} sentence;

sentence whereabouts_of(const json_t *buffer);
/* Such as "alloc (a.c:9) < main (a.c:40)" for the place under `key`. */
sentence place_at(const json_t *object, const char *key);
/* Such as "64 MiB on the device, 96 MiB on the host", for the moment at which an entry of `devices`
 * was fullest. The parts add up to its `peak_requested_bytes`. */
sentence parts_of_peak(const json_t *device);
/* Such as "2 GiB (measured, NVML)" for one of the system's figures. */
sentence system_figure(const json_t *figure);

#endif
