/* Going over all objects of a file, to see how much room they take and whether any holds a
 * reference. A reference is the place of an object in the file, so it breaks when that moves. */
#include "hdf5/datasets.h"

/* A generous guess at what an object needs beside its elements. */
#define OBJECT_BYTES KIB

typedef struct object_survey {
    const char *left_out;
    uint64_t used_bytes;
} object_survey;

/* Takes the type over. */
static bool is_free_of_references(hid_t type) {
    const bool is_free = type >= 0 && H5Tdetect_class(type, H5T_REFERENCE) == 0;
    return H5Tclose(type) >= 0 && is_free;
}

/* This and the next stop with 1 at a reference, and at whatever cannot be read. */
static herr_t visit_attribute(hid_t object, const char *name, const H5A_info_t *info, void *user) {
    object_survey *self = user;
    self->used_bytes = add_or_max(self->used_bytes, info->data_size);
    if (has_word(self->left_out, ' ', name))
        return 0;
    const hid_t attribute = H5Aopen(object, name, H5P_DEFAULT);
    const bool is_free = is_free_of_references(H5Aget_type(attribute));
    return H5Aclose(attribute) < 0 || !is_free;
}

static herr_t visit_object(hid_t group, const char *name, const H5L_info_t *link, void *user) {
    object_survey *self = user;
    if (link && link->type != H5L_TYPE_HARD)
        return 0;
    const hid_t object = H5Oopen(group, name, H5P_DEFAULT);
    const bool is_dataset = H5Iget_type(object) == H5I_DATASET;
    const uint64_t bytes = is_dataset ? H5Dget_storage_size(object) : 0;
    self->used_bytes = add_or_max(self->used_bytes, add_or_max(bytes, OBJECT_BYTES));
    const bool is_free =
        (!is_dataset || is_free_of_references(H5Dget_type(object))) &&
        H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, visit_attribute, self) == 0;
    return H5Oclose(object) < 0 || !is_free;
}

bool survey_finds_no_references(hid_t root, const char *left_out, uint64_t *used_bytes) {
    object_survey self = {left_out, 0};
    const bool is_free = visit_object(root, ".", NULL, &self) == 0 &&
                         H5Lvisit(root, H5_INDEX_NAME, H5_ITER_NATIVE, visit_object, &self) == 0;
    *used_bytes = self.used_bytes;
    return is_free;
}
