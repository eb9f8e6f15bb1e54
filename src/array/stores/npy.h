/* NumPy's .npy format, versions 1 to 3: a header, and then the elements as in a raw file. The
 * library uses it through npy_format; the fuzzer calls these functions. */
#ifndef SPW_ARRAY_STORES_NPY_H
#define SPW_ARRAY_STORES_NPY_H

#include "array/layout.h"
#include "base/files.h"

typedef struct npy_header {
    layout layout;
    bool big_endian, fortran_order;
    uint64_t data_offset;
} npy_header;

/* Also checks that the file is as long as the header says. Finish the layout, failed or not. */
MUST_CHECK spw_status npy_read_header(const file *input, npy_header *header);
/* Parses the header's dictionary. The message does not name the file. */
MUST_CHECK spw_status npy_parse(const char *dictionary, npy_header *header);
/* Appends all that comes before the elements. */
MUST_CHECK spw_status npy_format_header(const layout *layout, text *header);

#endif
