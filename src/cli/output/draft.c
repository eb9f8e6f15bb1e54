#include "cli/output/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/replace.h"
#include "cli/words.h"

enum {
    MOST_OPEN_DRAFTS = 4
};

static _Atomic(const char *) temporaries[MOST_OPEN_DRAFTS];

static void replace_temporary(const char *old, const char *replacement) {
    for (size_t i = 0; i < MOST_OPEN_DRAFTS; i++)
        if (temporaries[i] == old) {
            temporaries[i] = replacement;
            return;
        }
}

void draft_remove_all(void) {
    for (size_t i = 0; i < MOST_OPEN_DRAFTS; i++) {
        const char *path = temporaries[i];
        if (path)
            (void)unlink(path);
    }
}

static outcome fail_to_write(const char *path) {
    return say_error(FAILURE, "cannot write %s: %s", path, strerror(errno));
}

outcome find_destination(const char *path, char destination[PATH_MAX]) {
    destination[0] = '\0';
    return same_string(path, "-") || destination_find(path, destination) ? SUCCESS
                                                                         : fail_to_write(path);
}

static outcome refuse_if(spw_status status, const char *refusal) {
    return status ? say_error(status == SPW_ERROR_ARGUMENT ? WRONG_COMMAND : FAILURE, "%s", refusal)
                  : SUCCESS;
}

outcome find_array_file(const char *path, spw_format format, uint64_t bytes,
                        char destination[PATH_MAX]) {
    char refusal[REFUSAL_BYTES];
    /* The name comes first, since the folder of a Zarr store is no file that could be written. */
    outcome result = refuse_if(format_check_array(path, "", format, bytes, refusal), refusal);
    if (!result)
        result = find_destination(path, destination);
    return result
               ? result
               : refuse_if(format_check_array(path, destination, format, bytes, refusal), refusal);
}

outcome find_document(const char *path, file_kind kind, char destination[PATH_MAX]) {
    char refusal[REFUSAL_BYTES];
    outcome result = find_destination(path, destination);
    if (result || !*destination)
        return result;
    return refuse_if(format_check_document(path, destination, kind, refusal), refusal);
}

outcome check_not_replaced(const char *input, const char *destination) {
    char resolved[PATH_MAX];
    return realpath(input, resolved) && same_string(resolved, destination)
               ? say_error(WRONG_COMMAND, "%s is an input; give the output another name", input)
               : SUCCESS;
}

outcome draft_open(draft *self, const char *path, file_kind kind) {
    *self = (draft){.path = path};
    outcome result = find_document(path, kind, self->destination);
    if (result)
        return result;
    self->descriptor = same_string(path, "-")
                           ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                           : destination_open(path, self->destination, self->temporary);
    if (self->descriptor < 0)
        return draft_fail(self);
    self->is_open = true;
    if (self->temporary[0])
        replace_temporary(NULL, self->temporary);
    int copy = fcntl(self->descriptor, F_DUPFD_CLOEXEC, 0);
    self->stream = copy < 0 ? NULL : fdopen(copy, "w");
    if (self->stream)
        return SUCCESS;
    result = draft_fail(self);
    if (copy >= 0)
        (void)close(copy);
    draft_close(self);
    return result;
}

outcome draft_fail(const draft *self) {
    return fail_to_write(self->path);
}

outcome draft_reserve(draft *self, off_t bytes) {
    errno = self->destination[0] ? posix_fallocate(self->descriptor, 0, bytes) : 0;
    /* Not every file system can promise room. */
    return errno == ENOSPC || errno == EDQUOT ? draft_fail(self) : SUCCESS;
}

static bool drop_unused_room(const draft *self) {
    off_t end = fflush(self->stream) == 0 ? lseek(self->descriptor, 0, SEEK_CUR) : -1;
    return end >= 0 && ftruncate(self->descriptor, end) == 0;
}

outcome draft_commit(draft *self) {
    FILE *stream = self->stream;
    if (self->destination[0] && !drop_unused_room(self))
        return draft_fail(self);
    self->stream = NULL;
    if (fclose(stream) != 0 ||
        (self->destination[0] &&
         !temporary_commit(self->descriptor, self->temporary, self->destination)))
        return draft_fail(self);
    return SUCCESS;
}

void draft_close(draft *self) {
    if (!self->is_open)
        return;
    if (self->stream)
        (void)fclose(self->stream);
    if (self->temporary[0])
        (void)unlink(self->temporary);
    replace_temporary(self->temporary, NULL);
    (void)close(self->descriptor);
    *self = (draft){0};
}
