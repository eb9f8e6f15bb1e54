/* The interposer's side of protocol.h: reading the command's settings, and writing this process's
 * journal. */
#ifndef SPW_INTERPOSE_JOURNAL_H
#define SPW_INTERPOSE_JOURNAL_H

#include <stddef.h>

#include "base/text.h"
#include "interpose/protocol.h"

/* If the file cannot be written, records are kept in memory and the program runs on. */
void journal_open(const char *folder, bool is_cuda);

/* Adds a zeroed record of at most 64 KiB, which keeps its address. NULL without memory. */
void *journal_add(record_kind kind, size_t bytes);

/* Equal texts share a record, and long texts are cut. Zero for NULL, or without memory. */
record_id journal_text(const char *text);
/* The same for a line of source, of which only the start is kept. Zero if it is empty. */
record_id journal_line(substring line);

/* Maps part of a file that the command will read. NULL if that fails. Needs no lock. */
void *map_for_command(const char *name, int open_flags, uint64_t offset, uint64_t bytes);

/* The value of a numeric setting, or `otherwise` if the command did not set it. */
uint64_t number_from_command(const char *variable, uint64_t otherwise);

/* ---- sites.c: where in the program a call came from. The command turns the addresses into lines
 * later. */

void sites_start(void);

/* The site of the call in progress. Equal stacks give the same site; zero means no memory. This
 * takes the lock itself. It may wait for the dynamic linker, so avoid calling it under the lock. */
record_id site_here(void);
/* Walks more frames than site_here, for callers that are many calls deep in the interposer. */
record_id site_from_depth(void);

#endif
