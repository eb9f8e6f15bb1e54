/* Writing this process's journal. */
#ifndef SPW_INTERPOSE_JOURNAL_H
#define SPW_INTERPOSE_JOURNAL_H

#include <stddef.h>

#include "interpose/protocol.h"

/* If the file cannot be written, records are kept in memory and the program runs on. */
void journal_open(const char *folder);

/* A zeroed record that keeps its address, of at most 64 KiB. NULL without memory. */
void *journal_add(record_kind kind, size_t bytes);

/* Equal texts share a record. Long ones are cut. None for NULL, or without memory. */
record_id journal_text(const char *text);

#endif
