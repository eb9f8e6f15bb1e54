#include "cli/watch/journals.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const record_header *record_at(const journal *self, size_t offset) {
    if (offset > self->bytes - sizeof(record_header))
        return NULL;
    const record_header *found = (const record_header *)((const char *)self->process + offset);
    size_t bytes = (size_t)found->units * RECORD_ALIGNMENT;
    return found->kind != RECORD_END && bytes > 0 && bytes <= self->bytes - offset ? found : NULL;
}

static bool matches(const record_header *candidate, record_kind kind, size_t bytes) {
    return candidate && candidate->kind == kind &&
           (size_t)candidate->units * RECORD_ALIGNMENT >= bytes;
}

static size_t end_of(const journal *self, const record_header *item) {
    return (size_t)((const char *)item - (const char *)self->process) +
           (size_t)item->units * RECORD_ALIGNMENT;
}

const void *journal_next(const journal *self, const void *after, record_kind kind, size_t bytes) {
    for (size_t offset = after ? end_of(self, after) : 0; offset < self->bytes;) {
        const record_header *found = record_at(self, offset);
        if (matches(found, kind, bytes))
            return found;
        offset =
            found ? end_of(self, found) : (offset / JOURNAL_CHUNK_BYTES + 1) * JOURNAL_CHUNK_BYTES;
    }
    return NULL;
}

const void *journal_record(const journal *self, record_id id, record_kind kind, size_t bytes) {
    const record_header *found = record_at(self, (size_t)id * RECORD_ALIGNMENT);
    return matches(found, kind, bytes) ? found : NULL;
}

const char *journal_string(const journal *self, record_id id) {
    const text_record *found = journal_record(self, id, RECORD_TEXT, sizeof *found);
    if (!found)
        return NULL;
    size_t room = (size_t)found->head.units * RECORD_ALIGNMENT - sizeof *found;
    return memchr(found->text, '\0', room) ? found->text : NULL;
}

static outcome load(int folder, const char *name, journal **list) {
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    struct stat facts;
    void *contents = MAP_FAILED;
    if (file >= 0 && fstat(file, &facts) == 0 && facts.st_size >= JOURNAL_CHUNK_BYTES)
        contents = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (file >= 0)
        (void)close(file);
    if (contents == MAP_FAILED) {
        say("note: a process left no record; is the disk of TMPDIR full?");
        return SUCCESS;
    }
    journal *added = malloc(sizeof *added);
    if (!added) {
        (void)munmap(contents, (size_t)facts.st_size);
        return say_no_memory();
    }
    *added = (journal){.next = *list, .process = contents, .bytes = (size_t)facts.st_size};
    *list = added;
    if (added->process->incomplete)
        say("note: the record of process %u is incomplete; is the disk of TMPDIR full?",
            added->process->pid);
    return SUCCESS;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

outcome journals_load(const char *folder, journal **first) {
    struct dirent **entries = NULL;
    int directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int count = directory < 0 ? -1 : scandir(folder, &entries, is_visible, alphasort);
    outcome result =
        count < 0 ? say_error(FAILURE, "cannot read %s: %s", folder, strerror(errno)) : SUCCESS;
    *first = NULL;
    for (int i = count - 1; i >= 0; i--) {
        if (!result)
            result = load(directory, entries[i]->d_name, first);
        free(entries[i]);
    }
    free(entries);
    if (directory >= 0)
        (void)close(directory);
    return result;
}

void journals_free(journal *first) {
    for (journal *next; first; first = next) {
        next = first->next;
        (void)munmap((void *)first->process, first->bytes);
        free(first);
    }
}
