/* The module's table. Each call takes one lock, since libhdf5 need not be built for threads. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "hdf5/datasets.h"

_Static_assert(SPW_MAX_RANK >= H5S_MAX_RANK, "every dataset's shape fits an array's");

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static char latest_cause[512];
/* The program may use the same libhdf5, so its handler of errors is put back after each call. */
static H5E_auto2_t other_handler;
static void *other_argument;

static herr_t keep_cause(unsigned depth, const H5E_error2_t *error, void *unused) {
    (void)unused;
    if (depth == 0 && error->desc)
        copy_string(latest_cause, sizeof latest_cause, error->desc);
    return 0;
}

/* Takes the place of the handler that prints. The innermost error tells the most. */
static herr_t handle_error(hid_t stack, void *unused) {
    return H5Ewalk2(stack, H5E_WALK_UPWARD, keep_cause, unused);
}

static void begin_call(const hdf5_dataset *dataset) {
    pthread_mutex_lock(&turn);
    if (H5Eget_auto2(H5E_DEFAULT, &other_handler, &other_argument) < 0)
        other_handler = NULL;
    (void)H5Eset_auto2(H5E_DEFAULT, handle_error, NULL);
    latest_cause[0] = '\0';
    driver_begin(dataset);
}

static spw_status end_call(spw_status status) {
    status = driver_end(status);
    (void)H5Eclear2(H5E_DEFAULT);
    (void)H5Eset_auto2(H5E_DEFAULT, other_handler, other_argument);
    pthread_mutex_unlock(&turn);
    return status;
}

static const char *cause(void) {
    return *latest_cause ? latest_cause : "no cause";
}

spw_status fail_in_libhdf5(const hdf5_dataset *self, const char *action) {
    unsigned major = 0, minor = 0, patch = 0;
    (void)H5get_libversion(&major, &minor, &patch);
    return fail(SPW_ERROR_FILE,
                "cannot %s %s%s%s: the file may be damaged, or too new for libhdf5 %u.%u.%u, which "
                "gives: %s",
                action, self->path, *self->name ? ":" : "", self->name, major, minor, patch,
                cause());
}

static bool release(hid_t id) {
    return H5Idec_ref(id) >= 0;
}

hid_t hold(hdf5_dataset *self, hid_t id) {
    if (id < 0 || APPEND(self->held, self->held_count, self->held_capacity, id))
        return id;
    (void)release(id);
    copy_string(latest_cause, sizeof latest_cause, "out of host memory");
    return H5I_INVALID_HID;
}

bool let_go(hdf5_dataset *self, hid_t id) {
    size_t kept = 0;
    for (size_t i = 0; i < self->held_count; i++)
        if (self->held[i] != id)
            self->held[kept++] = self->held[i];
    self->held_count = kept;
    return release(id);
}

/* ---- Opening and closing */

static void dataset_free(hdf5_dataset *self) {
    if (!self)
        return;
    free(self->held);
    free(self->path);
    free(self->name);
    free(self);
}

static hdf5_dataset *dataset_create(const char *path, const char *name, const hdf5_array *array) {
    hdf5_dataset *self = calloc(1, sizeof *self);
    if (!self || !(self->path = strdup(path)) || !(self->name = strdup(name))) {
        dataset_free(self);
        return NULL;
    }
    self->is_output = array != NULL;
    if (array)
        self->array = *array;
    return self;
}

/* Ends the call too. An earlier failure keeps its message. */
static spw_status close_and_end(hdf5_dataset *self, spw_status status) {
    while (self->held_count)
        if (!release(self->held[--self->held_count]) && !status && self->is_output)
            status = fail_in_libhdf5(self, "write");
    status = end_call(status);
    dataset_free(self);
    return status;
}

static spw_status close_dataset(hdf5_dataset *self) {
    begin_call(self);
    return close_and_end(self, SPW_OK);
}

static spw_status start(hdf5_dataset *self, hdf5_opened *opened) {
    *opened = (hdf5_opened){0};
    if (!self)
        return fail_no_memory();
    begin_call(self);
    spw_status status = driver_end((self->is_output ? output_create : input_open)(self, opened));
    opened->array = self->array;
    self->output = NULL;
    self->is_open = true;
    driver_begin(self);
    if (!status && (self->is_output || !opened->is_plain)) {
        opened->dataset = self;
        return end_call(SPW_OK);
    }
    status = close_and_end(self, status);
    if (status)
        file_close(&opened->input);
    return status;
}

static spw_status open_dataset(const char *path, const char *name, bool keeps_lock,
                               hdf5_opened *opened) {
    hdf5_dataset *self = dataset_create(path, name, NULL);
    if (self)
        self->keeps_lock = keeps_lock;
    return start(self, opened);
}

static spw_status create_dataset(const file *output, const char *name, const hdf5_array *array,
                                 hdf5_opened *opened) {
    hdf5_dataset *self = dataset_create(output->name, name, array);
    if (self)
        self->output = output;
    return start(self, opened);
}

static spw_status check_dataset(const char *path, const char *name, const hdf5_array *array) {
    hdf5_dataset *self = dataset_create(path, name, array);
    if (!self)
        return fail_no_memory();
    begin_call(self);
    return close_and_end(self, output_check(self));
}

static bool compact(const file *output, const file *old) {
    hdf5_dataset *self = dataset_create(old->name, "", &(hdf5_array){0});
    if (!self)
        return false;
    begin_call(self);
    return !close_and_end(self, file_compact(self, output, old->bytes) ? SPW_OK : SPW_ERROR_FILE);
}

/* ---- Boxes */

/* The chunk cache names the dataset and the box. */
static spw_status fail_in_box(const hdf5_dataset *self) {
    return fail(SPW_ERROR_FILE, "%s (libhdf5 gives: %s)",
                self->is_output ? "a chunk could not be stored"
                                : "a chunk is damaged; copy or save the file again",
                cause());
}

static bool move_box(hdf5_dataset *self, const uint64_t *start, const uint64_t *count, void *to,
                     const void *from, const char **why) {
    const int rank = (int)self->array.rank;
    hsize_t first[SPW_MAX_RANK], lengths[SPW_MAX_RANK];
    size_t bytes = type_bytes(self->array.type);
    for (int axis = 0; axis < rank; axis++) {
        first[axis] = start[axis];
        lengths[axis] = count[axis];
        bytes *= count[axis];
    }
    if (to && self->needs_zeros)
        memset(to, 0, bytes);
    begin_call(self);
    const hid_t in_file = H5Dget_space(self->id), packed = H5Screate_simple(rank, lengths, NULL);
    const bool moved =
        in_file >= 0 && packed >= 0 &&
        (!rank || H5Sselect_hyperslab(in_file, H5S_SELECT_SET, first, NULL, lengths, NULL) >= 0) &&
        (to ? H5Dread(self->id, self->memory_type, packed, in_file, H5P_DEFAULT, to)
            : H5Dwrite(self->id, self->memory_type, packed, in_file, H5P_DEFAULT, from)) >= 0;
    spw_status status = moved ? SPW_OK : fail_in_box(self);
    (void)release(in_file);
    (void)release(packed);
    status = end_call(status);
    *why = current_message();
    return !status;
}

static bool read_box(void *dataset, const uint64_t *start, const uint64_t *count, void *to,
                     const char **why) {
    return move_box(dataset, start, count, to, NULL, why);
}

static bool write_box(void *dataset, const uint64_t *start, const uint64_t *count, const void *from,
                      const char **why) {
    return move_box(dataset, start, count, NULL, from, why);
}

const hdf5_module spw_hdf5_module = {SPW_VERSION,   current_message, open_dataset,
                                     check_dataset, compact,         create_dataset,
                                     read_box,      write_box,       close_dataset};
