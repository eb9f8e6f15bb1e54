/* Finding a compiled kernel's traits, and refusing what tiles cannot do. */
#ifndef SPW_BINARY_TRAITS_H
#define SPW_BINARY_TRAITS_H

#include "binary/editor.h"

/* A refusal is SPW_ERROR_SOURCE, and its message continues "it runs whole because". `waits` and
 * `is_confined` are left to the analysis. */
MUST_CHECK spw_status binary_find_traits(const kernel_module *kernel, kernel_traits *result);

#endif
