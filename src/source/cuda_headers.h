/* NVRTC has no host headers. Which includes it can serve, and what stands in for the others. */
#ifndef SPW_SOURCE_CUDA_HEADERS_H
#define SPW_SOURCE_CUDA_HEADERS_H

#include "source/source.h"

/* A header of the toolkit that holds device code. */
bool cuda_header_is_for_device(const token *name);
/* A well-known header of the C and C++ libraries, the system, or the toolkit's host side. */
bool cuda_header_is_for_host(const token *name);

/* Appends the macros and types that device code takes from this host header. */
void cuda_header_stand_in(const token *name, text *out);
/* Appends those that nvcc provides without any include. */
void cuda_header_implicit(const source *source, text *out);

#endif
