/* Copying a file object by object, which leaves its unused room behind. libhdf5 forgets that room
 * when it closes a file, so a file whose datasets are replaced again and again would grow for ever.
 *
 * Objects move in such a copy, and libhdf5 does not mend every reference to them. So a file that
 * has references is left to a plain copy. */
#include "hdf5/datasets.h"

/* A generous guess at what a file needs beside its objects. */
#define FILE_BYTES (64 * KIB)
/* The old root group is copied whole under this name, so that shared objects stay shared. */
#define OLD_ROOT "old root group"

/* The root group is made anew, so it must have nothing but its members and its attributes. */
static bool is_worth_compacting(hid_t root, uint64_t file_bytes) {
    uint64_t used;
    object_facts facts;
    return file_bytes > FILE_BYTES && object_examine(root, &facts) && facts.names == 1 &&
           H5Oget_comment(root, NULL, 0) == 0 && survey_finds_no_references(root, NULL, &used) &&
           (file_bytes - FILE_BYTES) / 2 > used;
}

static herr_t move_to_root(hid_t old_root, const char *name, const H5L_info_t *link, void *user) {
    (void)old_root;
    const hid_t *ids = user; /* of the copied group, of the new file and of a link's properties */
    return H5Pset_char_encoding(ids[2], link->cset) < 0
               ? -1
               : H5Lmove(ids[0], name, ids[1], name, ids[2], H5P_DEFAULT);
}

static bool copy_objects(hdf5_dataset *self, hid_t old, hid_t root, const file *output) {
    const hid_t creation = hold(self, H5Fget_create_plist(old));
    const hid_t of_root = hold(self, H5Gget_create_plist(root));
    unsigned link_order, attribute_order;
    hsize_t user_bytes;
    if (H5Pget_link_creation_order(of_root, &link_order) < 0 ||
        H5Pset_link_creation_order(creation, link_order) < 0 ||
        H5Pget_attr_creation_order(of_root, &attribute_order) < 0 ||
        H5Pset_attr_creation_order(creation, attribute_order) < 0 ||
        H5Pget_userblock(creation, &user_bytes) < 0)
        return false;
    const file *input = driver_file_of(self, old);
    self->output = output;
    const hid_t made = driver_create(self, creation);
    if (!input || H5Ocopy(old, "/", made, OLD_ROOT, H5P_DEFAULT, H5P_DEFAULT) < 0)
        return false;
    hid_t ids[] = {hold(self, H5Gopen2(made, OLD_ROOT, H5P_DEFAULT)), made,
                   hold(self, H5Pcreate(H5P_LINK_CREATE))};
    file user_block = *input;
    user_block.bytes = user_bytes;
    return H5Literate(root, link_order ? H5_INDEX_CRT_ORDER : H5_INDEX_NAME, H5_ITER_INC, NULL,
                      move_to_root, ids) >= 0 &&
           attributes_copy(self, root, made, attribute_order, NULL) &&
           H5Ldelete(made, OLD_ROOT, H5P_DEFAULT) >= 0 && !file_copy(output, &user_block);
}

bool file_compact(hdf5_dataset *self, const file *output, uint64_t file_bytes) {
    const hid_t old = driver_open(self, self->path);
    const hid_t root = hold(self, H5Gopen2(old, "/", H5P_DEFAULT));
    return root >= 0 && is_worth_compacting(root, file_bytes) &&
           copy_objects(self, old, root, output);
}
