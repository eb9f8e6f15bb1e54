/* The kinds of store, and the file formats.
 *
 * A file format is one file in this folder, with a store and an `array_format`. CONTRIBUTING.md
 * lists the tables that must name it. */
#ifndef SPW_ARRAY_STORES_STORES_H
#define SPW_ARRAY_STORES_STORES_H

#include "array/array_state.h"
#include "array/layout.h"
#include "base/atomic_file.h"
#include "device/device.h"

/* How the elements lie in an input's store. */
typedef struct encoding {
    spw_type type;
    bool big_endian, fortran_order;
} encoding;

typedef struct format_request {
    const char *path;    /* as the caller gave it */
    const char *dataset; /* as in an array_path */
    struct host_tier *tier;
    const spw_load_options *options; /* of an input */
} format_request;

typedef struct array_format {
    /* Opens an input. It may take the file over, and then leaves it closed. The outputs start as
     * zero; finish the layout, failed or not. */
    spw_status (*open)(file *input, const format_request *asked, layout *layout, encoding *encoding,
                       store **opened);
    /* Starts an output in an atomic file, which must outlive the store. */
    spw_status (*create)(atomic_file *output, const format_request *asked, const layout *layout,
                         store **created);
    /* Optional: appends all that comes before the elements. MPI ranks write the elements
     * themselves, so they can save only a format that has this hook. */
    spw_status (*header)(const layout *layout, text *header);
} array_format;

extern const array_format npy_format, hdf5_format, raw_format;

/* ---- raw.c: elements that lie side by side in a file */

/* Takes the file over, failed or not, and leaves it closed. */
MUST_CHECK spw_status raw_store_open(file *input, span elements, store **opened);
/* The elements follow what has been appended to the file so far. */
MUST_CHECK spw_status raw_store_create(atomic_file *output, const layout *layout, store **created);
/* A scratch file of zeros. */
MUST_CHECK spw_status scratch_store_create(uint64_t bytes, store **created);

/* ---- memory.c */

/* Memory of zeros, or the caller's memory. */
MUST_CHECK spw_status memory_store_create(uint64_t bytes, store **created);
MUST_CHECK spw_status memory_store_borrow(void *memory, uint64_t bytes, store **created);

/* ---- npy.c */

/* Parses a header's dictionary, for the fuzzer. The message does not name the file. */
MUST_CHECK spw_status npy_parse(const char *dictionary, layout *layout, encoding *found);

/* ---- hdf5.c */

/* Frees a tier's `datasets`, once no layout is left that points to them. */
void loaded_datasets_free(loaded_dataset *latest);

/* ---- convert.c: bringing elements into the order, byte order and type that kernels use */

/* Replaces an input in C order by a wrapper that converts whatever is read into `layout`'s
 * type. On failure the input is closed, and NULL is left. */
MUST_CHECK spw_status converting_store_wrap(store **input, const char *name, encoding encoding,
                                            const layout *layout);
/* Converts a whole input. It works block by block, so neither store has to fit in memory. */
MUST_CHECK spw_status convert_store(store *input, const char *name, encoding encoding,
                                    const layout *layout, store *into, workers *threads);

/* ---- write_behind.c */

/* Replaces a file's output by a wrapper whose writes return before the file has their bytes. Any
 * other output stays as it is, and so does a file if memory or a thread is lacking. */
void write_behind_wrap(store **output, host_tier *tier);

/* ---- dry.c */

/* Replaces a store by a wrapper that only charges the time of reading and writing to a dry
 * device. That device may be opened later, so it is given by its place. On failure the store is
 * closed, and NULL is left. */
MUST_CHECK spw_status dry_store_wrap(store **real, device *const *dry_device, workers *threads);

#endif
