#include "interpose/check/capturing.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sizes.h"
#include "base/system.h"
#include "interpose/check/calls.h"
#include "interpose/check/memory.h"
#include "interpose/check/pending.h"
#include "interpose/guard.h"
#include "interpose/handles.h"

#define MOST_LAUNCH_BYTES (512 * MIB)
#define MOST_PROCESS_BYTES (2 * GIB)

enum {
    CHOSEN_GROUP_ITEMS = 64,
    ALIGNMENT = 128
};

static char folder[PATH_MAX];
static uint64_t most_replays, captured_bytes, capture_count;
static handles counts; /* by hash */

void capturing_start(void) {
    const char *replays = system_variable(SETTING_REPLAYS);
    most_replays = replays ? strtoull(replays, NULL, 10) : 0;
    copy_string(folder, sizeof folder, system_variable(SETTING_JOURNALS));
}

static uintptr_t count_of(uint64_t hash) {
    return (uintptr_t)handles_find(&counts, as_pointer(hash | 1));
}

static bool count_up(uint64_t hash) {
    return handles_put(&counts, as_pointer(hash | 1), as_pointer(count_of(hash) + 1));
}

static uint64_t hash_number(uint64_t hash, uint64_t number) {
    return hash_bytes(hash, &number, sizeof number);
}

static cl_uint first_with_memory(const kernel *self, const object *memory) {
    cl_uint index = 0;
    while (argument_memory(&self->arguments[index]) != memory)
        index++;
    return index;
}

/* Each includes the one before it. */
typedef struct identity {
    uint64_t kernel, layout, values;
    /* Apart from the others, since a launch that only finds more written is still a repeat. */
    uint64_t unwritten;
} identity;

/* What kernels wrote since does not count, or no launch would ever be a repeat. */
static identity identify(const launch *self) {
    const kernel *code = self->kernel;
    identity is = {.kernel = hash_bytes((uintptr_t)code->source, code->name, strlen(code->name))};
    is.layout = hash_bytes(is.kernel, &self->shape, sizeof self->shape);
    for (cl_uint i = 0; i < code->count; i++) {
        const argument *given = &code->arguments[i];
        const object *memory = argument_memory(given);
        is.layout = hash_number(hash_number(is.layout, given->state), given->bytes);
        if (given->state == HOLDS_BYTES)
            is.values = hash_bytes(is.values, given->value, given->bytes);
        if (!memory)
            continue;
        uint64_t facts[] = {memory->memory.bytes, memory->memory.flags,
                            first_with_memory(code, memory)};
        is.layout = hash_bytes(is.layout, facts, sizeof facts);
        is.values = hash_number(is.values, memory->memory.root->memory.uploads);
        const written_spans *written = memory->memory.root->memory.written;
        if (written)
            is.unwritten = hash_bytes(hash_number(is.unwritten, i), written->spans,
                                      written->count * sizeof(span));
    }
    is.values = hash_number(is.values, is.layout);
    return is;
}

/* Half of a kernel's replays are kept for new sizes, which show more than new values. */
static bool is_wanted(const launch *self) {
    identity is = identify(self);
    uint64_t exact = hash_number(is.values, is.unwritten);
    if (count_of(is.unwritten ? exact : is.values))
        return false;
    uint64_t allowed = count_of(is.layout) ? divide_up(most_replays, 2) : most_replays;
    if (count_of(is.kernel) < allowed)
        return count_up(is.kernel) && count_up(is.layout) && count_up(is.values) && count_up(exact);
    report_gap(
        self->kernel->name,
        "further launches with other values or sizes were not replayed; --replays allows more");
    return false;
}

static const char *obstacle(const launch *self) {
    const kernel *code = self->kernel;
    if (!code->source)
        return "not replayed: its program was not built from source; clear the program's cache of "
               "binaries";
    if (pending_user_events() || inside_callback())
        return "not replayed: reading its inputs might have waited for the program itself";
    if (code->follows_pointers)
        return "not replayed: it follows pointers in shared memory";
    for (cl_uint i = 0; i < code->count; i++) {
        const argument *given = &code->arguments[i];
        const object *memory = argument_memory(given);
        if (given->state == HOLDS_FOREIGN ||
            (memory && memory->memory.type == CL_MEM_OBJECT_PIPE) ||
            (memory && memory->kind == SVM && given->bytes))
            return "not replayed: an argument is a pipe, comes from an extension, or points into "
                   "the middle of shared memory";
        if (memory && mapping_against(memory, memory_whole(memory), false))
            return "not replayed: an argument was mapped for writing";
    }
    return NULL;
}

static void describe_argument(const kernel *code, cl_uint index, captured_argument *out) {
    const argument *given = &code->arguments[index];
    const object *memory = argument_memory(given);
    copy_string(out->name, sizeof out->name, given->name);
    out->element_bytes = given->element_bytes;
    if (!memory) {
        out->kind = given->state == HOLDS_BYTES    ? CAPTURED_VALUE
                    : given->state == HOLDS_LOCAL  ? CAPTURED_LOCAL
                    : given->state == HOLDS_OBJECT ? CAPTURED_SAMPLER
                                                   : CAPTURED_NULL;
        out->bytes = given->bytes;
        return;
    }
    out->alias = first_with_memory(code, memory);
    out->flags = memory->memory.flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
    out->kind = out->alias < index                            ? CAPTURED_ALIAS
                : memory->memory.type == CL_MEM_OBJECT_BUFFER ? CAPTURED_BUFFER
                                                              : CAPTURED_IMAGE;
    out->bytes = out->kind == CAPTURED_ALIAS ? 0 : memory->memory.bytes;
    out->written = memory_written(memory, memory_whole(memory));
}

static launch_shape with_group_size(const launch *self) {
    launch_shape shape = self->shape;
    for (size_t d = 0; !self->shape.local[0] && d < 3; d++) {
        shape.local[d] = self->kernel->required[0] ? self->kernel->required[d]
                         : d == 0                  ? CHOSEN_GROUP_ITEMS
                                                   : 1;
        while (shape.local[d] > 1 && shape.global[d] % shape.local[d] != 0)
            shape.local[d]--;
    }
    return shape;
}

static uint64_t reserve(capture *self, uint64_t bytes) {
    uint64_t at = self->bytes;
    self->bytes = add_or_max(at, round_up(min_u64(bytes, MAX_ARRAY_BYTES), ALIGNMENT));
    return at;
}

/* All but the contents. To be freed; NULL without memory. */
static capture *lay_out(const launch *self, size_t head_bytes) {
    const kernel *code = self->kernel;
    capture *head = calloc(1, head_bytes);
    if (!head)
        return NULL;
    *head = (capture){.pid = (uint32_t)getpid(),
                      .site = call_site(),
                      .shape = with_group_size(self),
                      .argument_count = code->count};
    copy_string(head->kernel, sizeof head->kernel, code->name);
    (void)reserve(head, head_bytes);
    head->source_at = reserve(head, strlen(code->source->code) + 1);
    head->options_at = reserve(head, strlen(code->source->options) + 1);
    head->folder_at = reserve(head, PATH_MAX);
    for (cl_uint i = 0; i < code->count; i++) {
        captured_argument *out = &head->arguments[i];
        describe_argument(code, i, out);
        out->at = out->kind == CAPTURED_LOCAL ? 0 : reserve(head, out->bytes);
    }
    return head;
}

static const char *fill(const launch *self, capture *file) {
    const source *texts = self->kernel->source;
    char *bytes = (char *)file;
    memcpy(bytes + file->source_at, texts->code, strlen(texts->code) + 1);
    memcpy(bytes + file->options_at, texts->options, strlen(texts->options) + 1);
    if (!getcwd(bytes + file->folder_at, PATH_MAX))
        bytes[file->folder_at] = '\0';
    return snapshot_arguments(self, file);
}

/* The space is reserved first: a full disk would otherwise be a signal in the program. */
static capture *map_new_file(const char *path, uint64_t bytes) {
    int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return NULL;
    void *contents = posix_fallocate(file, 0, (off_t)bytes) == 0
                         ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                         : MAP_FAILED;
    (void)close(file);
    return contents == MAP_FAILED ? NULL : contents;
}

/* The command sees the file only once it is whole. */
static const char *save(const launch *self, const capture *head, size_t head_bytes,
                        uint64_t number) {
    char draft[PATH_MAX + 64], path[PATH_MAX + 64];
    (void)snprintf(draft, sizeof draft, "%s/.draft-%u-%" PRIu64, folder, head->pid, number);
    (void)snprintf(path, sizeof path, "%s/" CAPTURE_PREFIX "%010u-%010" PRIu64, folder, head->pid,
                   number);
    const char *no_room =
        "not replayed: its inputs could not be saved; is the disk of TMPDIR full?";
    capture *file = map_new_file(draft, head->bytes);
    const char *problem = file ? fill(self, memcpy(file, head, head_bytes)) : no_room;
    if (file)
        (void)munmap(file, head->bytes);
    if (!problem && rename(draft, path) != 0)
        problem = no_room;
    if (problem)
        (void)unlink(draft);
    return problem;
}

static const char *claim_room(const capture *head) {
    if (!head)
        return "not replayed: out of memory";
    if (head->bytes > MOST_LAUNCH_BYTES)
        return "not replayed: its arguments exceed 512 MiB; check a smaller problem";
    if (captured_bytes + head->bytes > MOST_PROCESS_BYTES)
        return "not replayed: 2 GiB of inputs were saved already; check a smaller problem";
    captured_bytes += head->bytes;
    return NULL;
}

void capture_launch(const launch *self) {
    const uint64_t *global = self->shape.global;
    if (!most_replays || !global[0] || !global[1] || !global[2])
        return;
    size_t head_bytes = sizeof(capture) + self->kernel->count * sizeof(captured_argument);
    capture *head = NULL;
    lock();
    const char *problem = obstacle(self);
    if (!problem && is_wanted(self))
        problem = claim_room(head = lay_out(self, head_bytes));
    uint64_t number = ++capture_count;
    unlock();
    if (head && !problem)
        problem = save(self, head, head_bytes, number);
    if (problem)
        report_gap(self->kernel->name, problem);
    free(head);
}
