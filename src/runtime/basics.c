/* The public calls that need no context. They stand here because `base` is linked into the command
 * and the MPI library too, where a public name would hide the library's. */
#include "base/settings.h"
#include "base/types.h"

const char *spw_version(void) {
    return SPW_VERSION;
}

const char *spw_error_message(void) {
    return current_message();
}

spw_caller spw_set_caller(spw_caller caller) {
    return set_current_caller(caller);
}

const char *spw_type_name(spw_type type) {
    return type_name(type);
}
