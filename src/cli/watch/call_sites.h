/* Turning the call sites in a journal into functions, files and lines. */
#ifndef SPW_CLI_WATCH_CALL_SITES_H
#define SPW_CLI_WATCH_CALL_SITES_H

#include <jansson.h>

#include "cli/watch/journals.h"

/* Returns a new reference to {"text", "function", "file", "line", "module", "caller"}, where all
 * but `text` are null if unknown. `text` is for people; `caller` is the place one call further out.
 * NULL without memory. */
json_t *call_site_of(const journal *source, record_id site);

/* Forgets the sites, and closes the modules that were read for them. */
void call_sites_forget(void);

#endif
