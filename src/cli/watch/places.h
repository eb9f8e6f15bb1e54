/* Turning the layer's call sites into functions, files and lines. */
#ifndef SPW_CLI_WATCH_PLACES_H
#define SPW_CLI_WATCH_PLACES_H

#include <jansson.h>

#include "cli/watch/journals.h"

/* A new reference to {"text", "function", "file", "line", "module", "caller"}, where all but the
 * first are null if unknown. `text` is for people; `caller` is the place one call further out.
 * NULL without memory. */
json_t *place_of(const journal *source, record_id site);

/* Closes the modules that were read. */
void places_forget(void);

#endif
