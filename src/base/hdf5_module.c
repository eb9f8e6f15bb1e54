#include "base/hdf5_module.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/formats.h"
#include "base/libraries.h"
#include "base/system.h"

#define MODULE_FILE "spillway/libspillway_hdf5.so"
#define OTHER_WAY                                                                                  \
    "or open the dataset in Python with h5py, and give it to Context.load or Array.save"

spw_status hdf5_module_load(const void *landmark, const char *path, const hdf5_module **module) {
    char beside[PATH_MAX];
    const char *name = system_variable("SPILLWAY_HDF5_MODULE");
    if (!name && path_beside_library(landmark, MODULE_FILE, beside))
        name = beside;
    if (!name || !file_exists(name))
        return fail(SPW_ERROR_FILE,
                    "%s needs HDF5, which this Spillway was built without; install libhdf5 with "
                    "its headers (on Debian and Ubuntu: libhdf5-dev) and build or install Spillway "
                    "again, " OTHER_WAY,
                    path);
    /* It is never unloaded, since libhdf5 leaves an exit handler behind. */
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(SPW_ERROR_FILE,
                    "%s needs HDF5, which cannot be loaded: %s; install that libhdf5 (on Debian "
                    "and Ubuntu, libhdf5-dev brings it), " OTHER_WAY,
                    path, dlerror());
    *module = dlsym(library, HDF5_MODULE_SYMBOL);
    if (!*module || !same_string((*module)->version, SPW_VERSION))
        return fail(SPW_ERROR_FILE, "%s is no HDF5 module of Spillway %s; install Spillway again",
                    name, SPW_VERSION);
    return SPW_OK;
}

spw_status hdf5_status(const hdf5_module *module, spw_status status) {
    return status ? fail(status, "%s", module->message()) : SPW_OK;
}

spw_status hdf5_check_output(const hdf5_module *module, const char *path, const char *destination,
                             hdf5_array *array, size_t item_bytes) {
    if (!*destination)
        return fail(SPW_ERROR_ARGUMENT, "%s is no regular file, which HDF5 needs; save a .npy file",
                    path);
    if (array->type == SPW_TYPE_STRUCT && item_bytes > 1)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s cannot take an array of records; save it as a .npy file", path);
    if (array->type == SPW_TYPE_STRUCT)
        array->type = SPW_TYPE_UINT8;
    struct stat facts;
    array_path parts;
    const char *file_path = array_path_split(path, SPW_FORMAT_BY_NAME, &parts);
    if (stat(destination, &facts) == 0 && facts.st_size)
        return hdf5_status(module, module->check(file_path, parts.dataset, array));
    if (ends_with(destination, ".mat"))
        return fail(SPW_ERROR_ARGUMENT,
                    "%s would be a new MATLAB file, but Spillway can only add to one of version "
                    "7.3; save a .h5 file, which MATLAB's h5read reads",
                    path);
    return SPW_OK;
}

spw_status hdf5_lock(const file *input) {
    const char *choice = system_variable("HDF5_USE_FILE_LOCKING");
    if (choice && (same_string(choice, "FALSE") || same_string(choice, "0")))
        return SPW_OK;
    /* Some file systems have no locks, which is no reason to stop. */
    if (flock(input->descriptor, LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return SPW_OK;
    return fail(SPW_ERROR_FILE,
                "%s is locked, because a program has it open for writing; close it there first",
                input->name);
}
