#include "cli/output/destinations.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/hdf5_module.h"

static undo_log replaced_files;

outcome find_destination(const char *path, char destination[PATH_MAX]) {
    destination[0] = '\0';
    return same_string(path, "-") ? SUCCESS : check_base(atomic_file_find(path, destination));
}

outcome check_dataset(const char *path, spw_format format, const char *destination,
                      const spw_array_info *info) {
    if (format_of_array(path, format) != FILE_HDF5)
        return SUCCESS;
    hdf5_array array = {info->type, .rank = info->rank};
    memcpy(array.shape, info->shape, sizeof array.shape);
    const hdf5_module *module;
    spw_status status = hdf5_module_load(spw_version(), path, &module);
    return check_base(
        status ? status : hdf5_check_output(module, path, destination, &array, info->item_bytes));
}

outcome find_array_file(const char *path, spw_format format, uint64_t bytes,
                        char destination[PATH_MAX]) {
    array_path parts;
    /* The name comes first, since the folder of a Zarr store is no file that could be written. */
    outcome result = check_base(format_check_array(path, "", format, bytes));
    if (!result)
        result = find_destination(array_path_split(path, format, &parts), destination);
    if (!result)
        result = check_base(format_check_array(path, destination, format, bytes));
    return result ? result : check_dataset(path, format, destination, &(spw_array_info){0});
}

outcome find_document(const char *path, file_kind kind, char destination[PATH_MAX]) {
    outcome result = find_destination(path, destination);
    if (result || !*destination)
        return result;
    return check_base(format_check_document(path, destination, kind));
}

outcome check_not_replaced(const char *input, const char *destination) {
    char resolved[PATH_MAX];
    return realpath(input, resolved) && same_string(resolved, destination)
               ? say_error(WRONG_COMMAND, "%s is an input; give the output another name", input)
               : SUCCESS;
}

outcome document_open(atomic_file *self, const char *path, file_kind kind) {
    *self = (atomic_file){0};
    char destination[PATH_MAX];
    outcome result = find_document(path, kind, destination);
    if (result)
        return result;
    spw_status status =
        same_string(path, "-")
            ? file_adopt(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "write", path, &self->file)
            : atomic_file_open(path, false, self);
    if (!status)
        status = undo_log_add_temporary(&replaced_files, self);
    return check_base(status ? status : atomic_file_open_stream(self));
}

outcome document_fail(const atomic_file *self) {
    return check_base(fail_with_errno("write", self->file.name));
}

outcome document_commit(atomic_file *self) {
    return check_base(atomic_files_commit(self, 1));
}

outcome undo_keep(const char *path) {
    return same_string(path, "-") ? SUCCESS : check_base(undo_log_keep(&replaced_files, path));
}

bool undo_restore(void) {
    return undo_log_restore(&replaced_files);
}

void undo_finish(bool failed) {
    if (!undo_log_finish(&replaced_files, failed))
        say("note: the outputs were written all the same");
}
