/* The two ways in which fat binaries compress their code. The libraries are loaded at first need.
 */
#ifndef SPW_BINARY_COMPRESSION_H
#define SPW_BINARY_COMPRESSION_H

#include "base/text.h"

typedef enum compression {
    COMPRESSION_LZ4, /* one block, without a frame */
    COMPRESSION_ZSTD
} compression;

/* Fills exactly `bytes` bytes. Damaged data and a missing library are SPW_ERROR_SOURCE. */
MUST_CHECK spw_status decompress(compression method, substring packed, char *to, size_t bytes);

#endif
