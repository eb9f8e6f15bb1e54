/* What the files of the HDF5 module share. base/hdf5_module.h says what the module offers. */
#ifndef SPW_HDF5_DATASETS_H
#define SPW_HDF5_DATASETS_H

#include <hdf5.h>

#include "base/hdf5_module.h"
#include "base/sizes.h"

/* An open dataset, or one that is being opened. */
struct hdf5_dataset {
    char *path, *name;
    hid_t file, id;
    hid_t memory_type; /* in which Spillway has the elements */
    hdf5_array array;
    const file *output; /* only while an output is being opened */
    bool is_output;
    bool keeps_lock;
    bool is_open;     /* from then on, libhdf5 may use only the files that have been examined */
    bool needs_zeros; /* libhdf5 leaves the elements alone that were never written */
    /* These are closed with the dataset, which saves each step from cleaning up. */
    hid_t *held;
    size_t held_count, held_capacity;
};

/* ---- module.c: calls of the module, and their failures */

/* Gives an id to the dataset, and returns it. A failure passes through, or comes without memory. */
hid_t hold(hdf5_dataset *self, hid_t id);
/* Closes a held id now. */
bool let_go(hdf5_dataset *self, hid_t id);
/* Explains the latest failure of libhdf5 as "cannot ACTION the dataset". */
spw_status fail_in_libhdf5(const hdf5_dataset *self, const char *action);

/* ---- driver.c: libhdf5's access to files */

/* Between these two, libhdf5 works for this dataset. The second returns the first failure of a
 * file, which libhdf5 may have ignored or never have heard of, or else `status`. */
void driver_begin(const hdf5_dataset *dataset);
MUST_CHECK spw_status driver_end(spw_status status);
/* Opens a file for reading, or the dataset's `output`. An empty output becomes an HDF5 file. */
hid_t driver_open(hdf5_dataset *self, const char *path);
/* Makes the empty `output` an HDF5 file with these properties. */
hid_t driver_create(hdf5_dataset *self, hid_t creation);
/* The file in which an object lies, or NULL. */
const file *driver_file_of(hdf5_dataset *self, hid_t object);

/* ---- elements.c: types and filters */

typedef struct element_form {
    spw_type type;
    hid_t memory_type;
    /* Whether the file has the bytes of `type`, in one byte order or the other. */
    bool is_little_endian, is_big_endian;
    bool is_enumeration; /* other than of booleans */
} element_form;

/* Fails, and says what they are, for elements that are no numbers. */
MUST_CHECK spw_status element_form_of(hdf5_dataset *self, hid_t dataset, element_form *form);
/* The type that h5py, or else MATLAB, would give a new dataset. */
hid_t element_type_for(hdf5_dataset *self, spw_type type, bool is_for_matlab);

/* Fails if a filter that reading needs is missing. */
MUST_CHECK spw_status filters_check(const hdf5_dataset *self, hid_t creation);
/* Whether all filters can write, and keep every bit. */
bool filters_keep_values(hid_t creation);
/* The storage of a new dataset that is to be like the one with these creation properties. */
MUST_CHECK spw_status storage_of(const hdf5_dataset *self, hid_t creation, hdf5_storage *storage);

/* ---- read.c, write.c, survey.c and compact.c */

typedef struct lookup {
    hid_t object; /* negative if the name is free, or is a link that was not followed */
    bool is_link;
} lookup;

/* Looks the dataset's name up in its file. A link at the name's end is followed for inputs only. */
MUST_CHECK spw_status look_up_name(hdf5_dataset *self, lookup *found);
/* Fails for the dataset of fill values that netCDF keeps for a dimension without a variable. */
MUST_CHECK spw_status check_no_placeholder(hdf5_dataset *self, hid_t dataset);
/* Whether the elements lie side by side in the file, and where. */
bool find_plain_elements(hdf5_dataset *self, hid_t creation, uint64_t *offset);

MUST_CHECK spw_status input_open(hdf5_dataset *self, hdf5_opened *opened);
/* `self->array` is what will be written. Without a type, only the name is checked. */
MUST_CHECK spw_status output_check(hdf5_dataset *self);
MUST_CHECK spw_status output_create(hdf5_dataset *self, hdf5_opened *opened);

typedef struct object_facts {
    unsigned names;
    unsigned char place[16]; /* in its file */
} object_facts;

bool object_examine(hid_t object, object_facts *facts);
/* `left_out` is NULL, or names with spaces between them. */
bool attributes_copy(hdf5_dataset *self, hid_t from, hid_t to, bool has_order,
                     const char *left_out);

/* Attributes named in `left_out`, which is as above, may hold references. If this returns true,
 * `used_bytes` is about the room that the file's objects take. */
bool survey_finds_no_references(hid_t root, const char *left_out, uint64_t *used_bytes);

/* As the module's `compact`, for the file at `self->path`. */
bool file_compact(hdf5_dataset *self, const file *output, uint64_t file_bytes);

#endif
