/* NVRTC has no host headers. These functions tell which includes it can serve, and write
 * replacements for the others. */
#ifndef SPW_SOURCE_CUDA_HEADERS_H
#define SPW_SOURCE_CUDA_HEADERS_H

#include "source/source.h"

/* Whether this is a header of the toolkit that holds device code. */
bool cuda_header_is_for_device(const token *name);
/* Whether this is a well-known header of the C and C++ libraries, the system, or the toolkit's host
 * side. */
bool cuda_header_is_for_host(const token *name);

/* Appends the macros and types that device code takes from this host header. */
void cuda_header_replace(const token *name, text *out);
/* Appends the macros and types that nvcc provides without any include. */
void cuda_header_implicit(const source *source, text *out);

#endif
