/* The journal grows by mapping one chunk of its file after another. */
#include "interpose/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sizes.h"
#include "base/system.h"
#include "base/text.h"

enum {
    MOST_CHUNKS = 1 << 14,
    MOST_TEXT_BYTES = 16384,
    MOST_LINE_BYTES = 160
};

/* The file is opened anew for each chunk, since programs close descriptors that are not theirs. */
static char path[PATH_MAX];
static char *chunks[MOST_CHUNKS];
static size_t chunk_count, shared_count, used_bytes = JOURNAL_CHUNK_BYTES;
static process_record *process;
static void *texts;

/* The space is reserved first: a full disk would otherwise be a signal in the program. */
void *map_for_command(const char *name, int open_flags, uint64_t offset, uint64_t bytes) {
    int file = open(name, O_RDWR | O_CLOEXEC | open_flags, 0600);
    if (file < 0)
        return NULL;
    void *mapped = MAP_FAILED;
    if (posix_fallocate(file, (off_t)offset, (off_t)bytes) == 0)
        mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)offset);
    (void)close(file);
    return mapped == MAP_FAILED ? NULL : mapped;
}

uint64_t number_from_command(const char *variable, uint64_t otherwise) {
    const char *value = system_variable(variable);
    return value ? strtoull(value, NULL, 10) : otherwise;
}

static bool add_chunk(void) {
    if (chunk_count == MOST_CHUNKS)
        return false;
    char *chunk = map_for_command(path, 0, chunk_count * JOURNAL_CHUNK_BYTES, JOURNAL_CHUNK_BYTES);
    if (chunk) {
        shared_count++;
    } else {
        path[0] = '\0';
        if (process)
            process->incomplete = true;
        chunk = calloc(1, JOURNAL_CHUNK_BYTES);
    }
    if (!chunk)
        return false;
    chunks[chunk_count++] = chunk;
    used_bytes = 0;
    return true;
}

void *journal_add(record_kind kind, size_t bytes) {
    bytes = round_up(bytes, RECORD_ALIGNMENT);
    if (bytes > JOURNAL_CHUNK_BYTES - used_bytes && !add_chunk())
        return NULL;
    record_header *added = (record_header *)(chunks[chunk_count - 1] + used_bytes);
    size_t offset = (chunk_count - 1) * JOURNAL_CHUNK_BYTES + used_bytes;
    *added = (record_header){.kind = (uint16_t)kind,
                             .units = (uint16_t)(bytes / RECORD_ALIGNMENT),
                             .id = (record_id)(offset / RECORD_ALIGNMENT)};
    used_bytes += bytes;
    return added;
}

static int compare_texts(const void *a, const void *b) {
    return strncmp(a, b, MOST_TEXT_BYTES - 1);
}

record_id journal_text(const char *string) {
    if (!string)
        return 0;
    char **known = tfind(string, &texts, compare_texts);
    if (known)
        return ((record_header *)(*known - offsetof(text_record, text)))->id;
    size_t bytes = strnlen(string, MOST_TEXT_BYTES - 1) + 1;
    text_record *added = journal_add(RECORD_TEXT, sizeof *added + bytes);
    if (!added)
        return 0;
    copy_string(added->text, bytes, string);
    (void)tsearch(added->text, &texts, compare_texts);
    return added->head.id;
}

record_id journal_line(substring line) {
    if (!line.length)
        return 0;
    char start[MOST_LINE_BYTES];
    copy_string(start, min_u64(line.length + 1, sizeof start), line.start);
    return journal_text(start);
}

/* A forked child must not write into its parent's records. */
static void leave_file_to_parent(void) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    for (size_t i = 0; file >= 0 && i < shared_count; i++)
        (void)mmap(chunks[i], JOURNAL_CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED,
                   file, (off_t)i * JOURNAL_CHUNK_BYTES);
    if (file >= 0)
        (void)close(file);
    path[0] = '\0';
}

void journal_open(const char *folder, bool is_cuda) {
    int length = snprintf(path, sizeof path, "%s/%010ld-XXXXXX", folder, (long)getpid());
    int file = length > 0 && length < PATH_MAX ? mkostemp(path, O_CLOEXEC) : -1;
    if (file < 0 || close(file) != 0 || pthread_atfork(NULL, NULL, leave_file_to_parent) != 0)
        path[0] = '\0';
    process = journal_add(RECORD_PROCESS, sizeof *process);
    if (!process)
        return;
    process->is_cuda = is_cuda;
    process->pid = (uint32_t)getpid();
    copy_string(process->name, sizeof process->name, program_invocation_short_name);
}
