/* Bringing a .npy file into the order, byte order and type that kernels use. */
#ifndef SPW_ARRAY_STORES_CONVERT_H
#define SPW_ARRAY_STORES_CONVERT_H

#include "array/storage.h"
#include "array/stores/npy.h"

/* Fills `into` with the file's elements as `type`, in C order. It works box by box, so neither side
 * has to fit in memory. */
MUST_CHECK spw_status convert_file(const file *input, const npy_header *header, spw_type type,
                                   storage *into);

/* Converts some bytes of an array whose input file has an encoding. Any thread may call it. */
MUST_CHECK spw_status convert_range(const storage *from, span range, char *to);

#endif
