/* The optional module that reads and writes HDF5 datasets. It is a shared object of its own, built
 * from src/hdf5, so that nothing else needs libhdf5. Any thread may call it. */
#ifndef SPW_BASE_HDF5_MODULE_H
#define SPW_BASE_HDF5_MODULE_H

#include "base/files.h"

enum {
    HDF5_MOST_FILTERS = 8,
    HDF5_MOST_FILTER_VALUES = 16
};

typedef struct hdf5_filter {
    unsigned id, flags, value_count, values[HDF5_MOST_FILTER_VALUES];
} hdf5_filter;

/* How a dataset is divided and compressed. Zeroed, it stands for a contiguous dataset. */
typedef struct hdf5_storage {
    uint64_t chunk_shape[SPW_MAX_RANK];
    size_t filter_count;
    hdf5_filter filters[HDF5_MOST_FILTERS]; /* those for a new dataset, so they lose nothing */
} hdf5_storage;

typedef struct hdf5_array {
    spw_type type;
    size_t rank;
    uint64_t shape[SPW_MAX_RANK];
    hdf5_storage storage;
} hdf5_array;

typedef struct hdf5_dataset hdf5_dataset;

typedef struct hdf5_opened {
    hdf5_array array;
    hdf5_dataset *dataset; /* NULL for a plain input */
    /* The elements lie side by side from `offset` on, and are read or written without libhdf5. */
    bool is_plain;
    uint64_t offset;
    file input; /* of a plain input, which a link may lead to. The caller closes it */
    bool big_endian;
} hdf5_opened;

typedef struct hdf5_module {
    const char *version; /* of Spillway, since this table may change with each release */
    /* Explains the calling thread's latest failure. */
    const char *(*message)(void);

    /* Opens an input. An empty name asks for the file's only dataset. Without `keeps_lock`, the
     * lock of hdf5_lock is only tried. */
    spw_status (*open)(const char *path, const char *name, bool keeps_lock, hdf5_opened *opened);
    /* Fails if `create` would refuse the name in the file at `path`. */
    spw_status (*check)(const char *path, const char *name, const hdf5_array *array);
    /* If most of `old` is unused, tries to copy only its objects to an empty file. If this returns
     * false, that file may hold anything. */
    bool (*compact)(const file *output, const file *old);
    /* Adds or replaces a dataset in a file that is empty or holds HDF5, and that nobody else uses.
     * Several datasets of one file may be open together. After a failure the file is useless. */
    spw_status (*create)(const file *output, const char *name, const hdf5_array *array,
                         hdf5_opened *opened);

    /* The hooks of an spw_store whose `user` is a dataset. */
    bool (*read)(void *dataset, const uint64_t *start, const uint64_t *count, void *to,
                 const char **why);
    bool (*write)(void *dataset, const uint64_t *start, const uint64_t *count, const void *from,
                  const char **why);
    /* Closes a dataset, failed or not. Only an output can fail. */
    spw_status (*close)(hdf5_dataset *dataset);
} hdf5_module;

#define HDF5_MODULE_SYMBOL "spw_hdf5_module"

/* Loads the module that belongs to the library in which `landmark` lies. `path` is for the message,
 * which says what to install. */
MUST_CHECK spw_status hdf5_module_load(const void *landmark, const char *path,
                                       const hdf5_module **module);

/* The module has a message of its own. This makes it the caller's, if `status` is a failure. */
MUST_CHECK spw_status hdf5_status(const hdf5_module *module, spw_status status);

/* Fails if an array cannot be saved as FILE:/DATASET. `destination` comes from
 * atomic_file_find. An array without a type is one that is not yet known.
 * Structs that count in bytes become unsigned bytes. */
MUST_CHECK spw_status hdf5_check_output(const hdf5_module *module, const char *path,
                                        const char *destination, hdf5_array *array,
                                        size_t item_bytes);

/* Takes the lock that libhdf5's readers take, which lasts until the file is closed. It fails if a
 * program is writing the file, and otherwise keeps such programs out. */
MUST_CHECK spw_status hdf5_lock(const file *input);

#endif
