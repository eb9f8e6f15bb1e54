#include "cli/output/undo.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/replace.h"
#include "cli/output/draft.h"

typedef struct kept_file {
    struct kept_file *next;
    backup old;
} kept_file;

/* A signal handler may walk the list, so an entry joins it only when complete. */
static _Atomic(kept_file *) kept_files;

outcome undo_keep(const char *path) {
    char destination[PATH_MAX];
    outcome result = find_destination(path, destination);
    if (result || !*destination)
        return result;
    kept_file *added = malloc(sizeof *added);
    if (!added)
        return say_no_memory();
    backup_take(&added->old, destination);
    added->next = kept_files;
    kept_files = added;
    return SUCCESS;
}

bool undo_restore(void) {
    bool restored = true;
    for (kept_file *each = kept_files; each; each = each->next)
        restored &= backup_restore(&each->old);
    return restored;
}

void undo_finish(bool failed) {
    if (failed && !undo_restore())
        say("note: the outputs were written all the same");
    for (kept_file *each = atomic_exchange(&kept_files, NULL), *next; each; each = next) {
        next = each->next;
        backup_drop(&each->old);
        free(each);
    }
}
