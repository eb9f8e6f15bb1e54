/* The helpers that back ends share. The hooks that a back end must supply are in device.h. */
#ifndef SPW_DEVICE_BACKEND_H
#define SPW_DEVICE_BACKEND_H

#include <pthread.h>

#include "base/libraries.h"
#include "base/sizes.h"
#include "base/system.h"
#include "device/device.h"

/* A vendor's library, which is loaded at its first use so that building and starting need none. */
typedef struct vendor_library {
    const char *variable;     /* the environment variable that can name another file */
    const char *const *names; /* the files to try; ends with NULL */
    const library_symbol *symbols;
    size_t symbol_count;
    void *functions;           /* the table that the symbols fill */
    spw_status (*start)(void); /* optional: runs once, after the table is filled */
    pthread_mutex_t lock;
    bool tried;
    failure outcome;
} vendor_library;

/* The initialiser of a static vendor_library. */
#define VENDOR_LIBRARY(variable, names, symbols, functions, start)                                 \
    {                                                                                              \
        variable, names, symbols, COUNT_OF(symbols), functions, start,                             \
            .lock = PTHREAD_MUTEX_INITIALIZER                                                      \
    }

/* Loads the library at the first call from any thread. Later calls repeat that call's outcome. */
MUST_CHECK spw_status vendor_library_load(vendor_library *self);
/* Fills the table through `find` instead, unless the library has been loaded. */
void vendor_library_supply(vendor_library *self, void *(*find)(const char *name));

/* Appends those of the `flags` that are not `unwanted`, each behind a space. */
void copy_flags_except(const char *flags, const char *unwanted, text *out);

/* For a failure after a command was queued. The work may be half done by then, so even a lack of
 * memory is a fault of the device. */
static inline spw_status late_failure(spw_status status) {
    return status ? SPW_ERROR_DEVICE : SPW_OK;
}

#endif
