/* Reading the journals that the interposer writes. A program can scribble on its journal, so
 * nothing in a journal is trusted to be in bounds. */
#ifndef SPW_CLI_WATCH_JOURNALS_H
#define SPW_CLI_WATCH_JOURNALS_H

#include "cli/output/json.h"
#include "interpose/protocol.h"

typedef struct journal {
    struct journal *next;
    const process_record *process;
    size_t bytes;
    json_t *sites; /* the answers of call_site_of so far */
} journal;

/* Makes a list with a journal for each process that used OpenCL or CUDA, ordered by process id. */
outcome journals_load(const char *folder, journal **first);
void journals_free(journal *first);

/* The next record of this kind with at least `bytes`, or NULL. Start with `after` NULL. */
const void *journal_next(const journal *self, const void *after, record_kind kind, size_t bytes);
/* NULL unless the id names such a record. */
const void *journal_record(const journal *self, record_id id, record_kind kind, size_t bytes);
/* NULL unless the id names a string. */
const char *journal_string(const journal *self, record_id id);

/* A symbol as a JSON string for people. That of a C++ function loses its result and its parameters.
 * NULL without memory. */
json_t *function_name_of(const char *symbol);

/* Returns a new reference to {"text", "function", "file", "line", "module", "caller"}, where all
 * but `text` are null if unknown. `text` is for people; `caller` is the place one call further out.
 * NULL without memory. */
json_t *call_site_of(const journal *source, record_id site);

#endif
