/* What the types in a signature mean on the device. */
#ifndef SPW_SOURCE_PARAMETER_TYPES_H
#define SPW_SOURCE_PARAMETER_TYPES_H

#include "source/compiler.h"

/* Fills in each parameter's type, width and size. Built-in types need no compiling. */
MUST_CHECK spw_status parameter_types_resolve(const compiler *compiler, const outline *outline,
                                              signature *kernel);

#endif
