/* Libraries that the command uses if the machine has them. */
#ifndef SPW_CLI_WATCH_OPTIONAL_H
#define SPW_CLI_WATCH_OPTIONAL_H

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* Stores the symbol's address in the function pointer at `function`. The library may be NULL. */
static inline bool find_function(void *library, const char *name, void *function) {
    void *address = library ? dlsym(library, name) : NULL;
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

#endif
