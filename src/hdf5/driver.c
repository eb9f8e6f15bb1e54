/* A file driver, through which libhdf5 reads and writes with base/files.h. Its own driver would
 * - need a name for an atomic file, which a killed process would leave behind;
 * - leave a file half closed after a failed write, and crash when the process ends;
 * - read zeros from a file that has shrunk, and fill values for a source that is missing;
 * - share what it has cached among all who open a file, even if the file has changed meanwhile. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hdf5/datasets.h"

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

typedef struct driver_file {
    H5FD_t base;
    LIST_ENTRY(driver_file) others;
    file file;
    const hdf5_dataset *reader; /* NULL for an output, which all of its datasets share */
    dev_t device;
    ino_t inode;
    haddr_t allocated, size;
    failure failed_write;
} driver_file;

/* The module's lock guards these. */
static LIST_HEAD(, driver_file) open_files;
static hid_t driver_id = H5I_INVALID_HID;
static const hdf5_dataset *served;
static failure first_failure;
/* libhdf5 looks for a linked file in several folders, so a name that it cannot open is a failure
 * only if no other folder turns out to have it. */
static char sought[NAME_MAX + 1];

static driver_file *file_of(const H5FD_t *base) {
    return (driver_file *)base;
}

static void keep(spw_status status) {
    if (served)
        failure_keep(&first_failure, status);
}

static void give_up_seeking(void) {
    if (*sought)
        keep(fail(SPW_ERROR_FILE, "%s:%s needs the file %s, which %s", served->path, served->name,
                  sought,
                  served->is_open ? "has been removed or replaced; load the dataset again"
                                  : "is missing; put it beside the file that refers to it"));
    sought[0] = '\0';
}

void driver_begin(const hdf5_dataset *dataset) {
    served = dataset;
}

spw_status driver_end(spw_status status) {
    give_up_seeking();
    served = NULL;
    return first_failure.status ? failure_take(&first_failure) : status;
}

/* ---- Opening */

static bool is_examined(const struct stat *facts) {
    for (const driver_file *each = LIST_FIRST(&open_files); each; each = LIST_NEXT(each, others))
        if (each->reader == served && each->device == facts->st_dev && each->inode == facts->st_ino)
            return true;
    return false;
}

static bool seek(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    struct stat facts;
    if (!same_string(name, sought))
        give_up_seeking();
    const bool found = stat(path, &facts) == 0 && (!served->is_open || is_examined(&facts));
    copy_string(sought, sizeof sought, found ? "" : name);
    return found;
}

static spw_status open_descriptor(const char *path, file *opened) {
    if (served->is_output && !same_string(path, served->path))
        return fail(SPW_ERROR_ARGUMENT,
                    "%s:%s lies behind a link to another file, %s; save to that file instead",
                    served->path, served->name, path);
    if (served->output)
        return file_adopt(fcntl(served->output->descriptor, F_DUPFD_CLOEXEC, 0), "write", path,
                          opened);
    spw_status status = file_open(path, opened);
    if (!status)
        status = hdf5_lock(opened);
    if (!status && !served->keeps_lock)
        (void)flock(opened->descriptor, LOCK_UN);
    return status;
}

static H5FD_t *open_file(const char *path, unsigned flags, hid_t access, haddr_t most) {
    (void)flags, (void)access, (void)most;
    if (!served || (!served->is_output && !seek(path)))
        return NULL;
    driver_file *self = calloc(1, sizeof *self);
    struct stat facts;
    spw_status status = self ? open_descriptor(path, &self->file) : fail_no_memory();
    if (!status && fstat(self->file.descriptor, &facts) == 0) {
        self->reader = served->output ? NULL : served;
        self->device = facts.st_dev;
        self->inode = facts.st_ino;
        self->size = (haddr_t)facts.st_size;
        LIST_INSERT_HEAD(&open_files, self, others);
        return &self->base;
    }
    keep(status ? status : fail_with_errno("examine", path));
    if (self)
        file_close(&self->file);
    free(self);
    return NULL;
}

static herr_t close_file(H5FD_t *base) {
    driver_file *self = file_of(base);
    LIST_REMOVE(self, others);
    /* A network file system may report a full disk only now. */
    keep(self->reader ? SPW_OK : file_close_checked(&self->file));
    keep(self->failed_write.status ? failure_take(&self->failed_write) : SPW_OK);
    file_close(&self->file);
    free(self);
    return 0;
}

static int compare_files(const H5FD_t *first, const H5FD_t *second) {
    const driver_file *a = file_of(first), *b = file_of(second);
    const uint64_t left[] = {(uintptr_t)a->reader, a->device, a->inode};
    const uint64_t right[] = {(uintptr_t)b->reader, b->device, b->inode};
    return memcmp(left, right, sizeof left);
}

/* ---- Reading and writing */

static herr_t list_features(const H5FD_t *base, unsigned long *features) {
    (void)base;
    *features = H5FD_FEAT_DATA_SIEVE;
    return 0;
}

static haddr_t get_allocated(const H5FD_t *base, H5FD_mem_t kind) {
    (void)kind;
    return file_of(base)->allocated;
}

static herr_t set_allocated(H5FD_t *base, H5FD_mem_t kind, haddr_t end) {
    (void)kind;
    file_of(base)->allocated = end;
    return 0;
}

static haddr_t get_size(const H5FD_t *base, H5FD_mem_t kind) {
    (void)kind;
    return file_of(base)->size;
}

static herr_t get_handle(H5FD_t *base, hid_t access, void **handle) {
    (void)access;
    *handle = &file_of(base)->file;
    return 0;
}

/* An output has zeros where room is allocated and not yet written. */
static herr_t read_bytes(H5FD_t *base, H5FD_mem_t kind, hid_t transfer, haddr_t at, size_t bytes,
                         void *to) {
    (void)kind, (void)transfer;
    const driver_file *self = file_of(base);
    const size_t present = min_u64(bytes, subtract_or_zero(self->size, at));
    memset((char *)to + present, 0, bytes - present);
    spw_status status = file_read(&self->file, at, to, present);
    if (!status && self->reader)
        status = file_check_unchanged(&self->file);
    keep(status);
    return status ? -1 : 0;
}

/* libhdf5 is told that all went well, so that it can close the file. The call fails at its end. */
static herr_t end_write(driver_file *self, spw_status status, haddr_t size) {
    failure_keep(&self->failed_write, status);
    if (self->failed_write.status)
        keep(failure_repeat(&self->failed_write));
    else
        self->size = size;
    return 0;
}

static herr_t write_bytes(H5FD_t *base, H5FD_mem_t kind, hid_t transfer, haddr_t at, size_t bytes,
                          const void *from) {
    (void)kind, (void)transfer;
    driver_file *self = file_of(base);
    return end_write(self, file_write(&self->file, at, from, bytes),
                     max_u64(self->size, at + bytes));
}

static herr_t fit_size(H5FD_t *base, hid_t transfer, hbool_t is_closing) {
    (void)transfer, (void)is_closing;
    driver_file *self = file_of(base);
    if (self->reader)
        return 0;
    const bool fits = ftruncate(self->file.descriptor, (off_t)self->allocated) == 0;
    return end_write(self, fits ? SPW_OK : fail_with_errno("write", self->file.name),
                     self->allocated);
}

/* The program may close libhdf5, and use it again. */
static herr_t forget_driver(void) {
    driver_id = H5I_INVALID_HID;
    return 0;
}

static const H5FD_class_t driver_class = {
#if H5_VERSION_GE(1, 13, 2)
    .version = H5FD_CLASS_VERSION,
    .value = 499, /* from the range that needs no registration. It is written to no file */
#endif
    .name = "spillway",
    .maxaddr = INT64_MAX,
    .fc_degree = H5F_CLOSE_WEAK,
    .terminate = forget_driver,
    .open = open_file,
    .close = close_file,
    .cmp = compare_files,
    .query = list_features,
    .get_eoa = get_allocated,
    .set_eoa = set_allocated,
    .get_eof = get_size,
    .get_handle = get_handle,
    .read = read_bytes,
    .write = write_bytes,
    .truncate = fit_size,
    .fl_map = H5FD_FLMAP_DICHOTOMY};

static hid_t access_properties(hdf5_dataset *self) {
    if (driver_id < 0)
        driver_id = H5FDregister(&driver_class);
    const hid_t access = hold(self, H5Pcreate(H5P_FILE_ACCESS));
    return H5Pset_driver(access, driver_id, NULL) < 0 ? H5I_INVALID_HID : access;
}

/* The file is flushed, so that the next dataset does not take it for empty. */
hid_t driver_create(hdf5_dataset *self, hid_t creation) {
    const hid_t created =
        hold(self, H5Fcreate(self->path, H5F_ACC_TRUNC, creation, access_properties(self)));
    return created < 0 || H5Fflush(created, H5F_SCOPE_LOCAL) < 0 ? H5I_INVALID_HID : created;
}

hid_t driver_open(hdf5_dataset *self, const char *path) {
    struct stat facts;
    if (self->output && fstat(self->output->descriptor, &facts) == 0 && facts.st_size == 0)
        return driver_create(self, H5P_DEFAULT);
    return hold(
        self, H5Fopen(path, self->output ? H5F_ACC_RDWR : H5F_ACC_RDONLY, access_properties(self)));
}

const file *driver_file_of(hdf5_dataset *self, hid_t object) {
    void *handle = NULL;
    return H5Fget_vfd_handle(hold(self, H5Iget_file_id(object)), H5P_DEFAULT, &handle) < 0 ? NULL
                                                                                           : handle;
}
