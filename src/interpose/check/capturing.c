/* Saving launches with their inputs, for the command to replay on Oclgrind. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/system.h"
#include "interpose/check/examination.h"

#define MOST_LAUNCH_BYTES (512 * MIB)
#define MOST_PROCESS_BYTES (2 * GIB)

enum {
    CHOSEN_GROUP_ITEMS = 64,
    CAPTURE_ALIGNMENT = 128
};

static char folder[PATH_MAX];
static uint64_t most_replays, captured_bytes, capture_count;
static handles counts; /* by hash */

void capturing_start(void) {
    most_replays = number_from_command(SETTING_REPLAYS, 0);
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

static cl_uint first_with_memory(const tracked_kernel *self, const object *memory) {
    cl_uint index = 0;
    while (argument_memory(&self->arguments[index]) != memory)
        index++;
    return index;
}

/* Hashes of a launch. Each of the first three includes the hash before it. */
typedef struct launch_identity {
    uint64_t kernel, layout, values;
    /* Apart from the others, since a launch that only finds more written is still a repeat. */
    uint64_t unwritten;
} launch_identity;

/* What kernels wrote to a buffer does not count, or no launch would ever be a repeat. */
static launch_identity identify(const checked_launch *self) {
    const tracked_kernel *kernel = self->kernel;
    launch_identity is = {
        .kernel = hash_bytes((uintptr_t)self->source, kernel->name, strlen(kernel->name))};
    is.layout = hash_bytes(is.kernel, &self->shape, sizeof self->shape);
    for (cl_uint i = 0; i < kernel->count; i++) {
        const kernel_argument *given = &kernel->arguments[i];
        const object *memory = argument_memory(given);
        is.layout = hash_number(hash_number(is.layout, given->state), given->bytes);
        if (given->state == HOLDS_BYTES)
            is.values = hash_bytes(is.values, given->value, given->bytes);
        if (!memory)
            continue;
        uint64_t facts[] = {memory->memory.bytes, memory->memory.flags,
                            first_with_memory(kernel, memory)};
        is.layout = hash_bytes(is.layout, facts, sizeof facts);
        is.values = hash_number(is.values, root_state(memory)->uploads);
        const written_spans *written = root_state(memory)->written;
        if (written)
            is.unwritten = hash_bytes(hash_number(is.unwritten, i), written->spans,
                                      written->count * sizeof(span));
    }
    is.values = hash_number(is.values, is.layout);
    return is;
}

/* Half of a kernel's replays are kept for new sizes, which show more than new values. */
static bool is_wanted(const checked_launch *self) {
    launch_identity is = identify(self);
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

static const char *obstacle(const checked_launch *self) {
    const tracked_kernel *kernel = self->kernel;
    if (!self->source)
        return "not replayed: its program was not built from source; clear the program's cache of "
               "binaries";
    if (user_events_are_unset() || inside_callback())
        return "not replayed: reading its inputs might have waited for the program itself";
    if (kernel->follows_pointers)
        return "not replayed: it follows pointers in shared virtual memory";
    for (cl_uint i = 0; i < kernel->count; i++) {
        const kernel_argument *given = &kernel->arguments[i];
        const object *memory = argument_memory(given);
        if (given->state == HOLDS_FOREIGN || (memory && memory->memory.type == KIND_PIPE) ||
            (memory && memory->kind == SVM && given->bytes))
            return "not replayed: an argument is a pipe, comes from an extension, or points into "
                   "the middle of shared memory";
        if (memory && mapping_against(memory, memory_whole(memory), false))
            return "not replayed: an argument was mapped for writing";
    }
    return NULL;
}

static void describe_argument(const checked_launch *self, cl_uint index, captured_argument *out) {
    const tracked_kernel *kernel = self->kernel;
    const parameter_facts *facts = argument_facts(self, index);
    const kernel_argument *given = &kernel->arguments[index];
    const object *memory = argument_memory(given);
    copy_string(out->name, sizeof out->name, given->name);
    copy_string(out->type, sizeof out->type, given->type);
    out->element_bytes = argument_element_bytes(self, index);
    out->gives_index = facts && facts->gives_index;
    out->strays = index < 64 && self->strays >> index & 1;
    if (!memory) {
        out->kind = given->state == HOLDS_BYTES    ? CAPTURED_VALUE
                    : given->state == HOLDS_LOCAL  ? CAPTURED_LOCAL
                    : given->state == HOLDS_OBJECT ? CAPTURED_SAMPLER
                                                   : CAPTURED_NULL;
        out->bytes = given->bytes;
        return;
    }
    out->alias = first_with_memory(kernel, memory);
    out->flags = memory->memory.flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
    out->kind = out->alias < index                  ? CAPTURED_ALIAS
                : memory->memory.type == KIND_IMAGE ? CAPTURED_IMAGE
                                                    : CAPTURED_BUFFER;
    out->bytes = out->kind == CAPTURED_ALIAS ? 0 : memory->memory.bytes;
    out->written = memory_written(memory, memory_whole(memory));
}

static uint64_t reserve(capture *self, uint64_t bytes) {
    uint64_t at = self->bytes;
    self->bytes = add_or_max(at, round_up(min_u64(bytes, MAX_ARRAY_BYTES), CAPTURE_ALIGNMENT));
    return at;
}

/* The head of the file, which is all but the contents. To be freed; NULL without memory. */
static capture *lay_out(const checked_launch *self, size_t head_bytes) {
    const tracked_kernel *kernel = self->kernel;
    capture *head = calloc(1, head_bytes);
    if (!head)
        return NULL;
    *head = (capture){.pid = (uint32_t)getpid(),
                      .site = call_site(),
                      .shape = self->shape,
                      .argument_count = kernel->count};
    /* Where the driver chooses the size of a group, the replay needs one that divides the launch.
     */
    const size_t *required = self->facts->required;
    uint64_t *local = head->shape.local;
    for (size_t d = 0; !self->shape.local[0] && d < 3; d++) {
        local[d] = required[0] ? required[d] : d == 0 ? CHOSEN_GROUP_ITEMS : 1;
        while (local[d] > 1 && self->shape.global[d] % local[d] != 0)
            local[d]--;
    }
    copy_string(head->kernel, sizeof head->kernel, kernel->name);
    (void)reserve(head, head_bytes);
    head->source_at = reserve(head, strlen(self->source->code) + 1);
    head->options_at = reserve(head, strlen(self->source->options) + 1);
    head->folder_at = reserve(head, PATH_MAX);
    for (cl_uint i = 0; i < kernel->count; i++) {
        captured_argument *out = &head->arguments[i];
        describe_argument(self, i, out);
        out->at = out->kind == CAPTURED_LOCAL ? 0 : reserve(head, out->bytes);
    }
    return head;
}

static cl_int read_through_copy(cl_command_queue queue, const object *buffer, void *to) {
    cl_int code = CL_INVALID_CONTEXT;
    size_t bytes = buffer->memory.bytes;
    cl_mem copy = buffer->context
                      ? driver.clCreateBuffer(buffer->context->handle, 0, bytes, NULL, &code)
                      : NULL;
    if (!copy)
        return code;
    cl_event copied;
    code = driver.clEnqueueCopyBuffer(queue, buffer->handle, copy, 0, 0, bytes, 0, NULL, &copied);
    if (code == CL_SUCCESS) {
        code = driver.clEnqueueReadBuffer(queue, copy, CL_TRUE, 0, bytes, to, 1, &copied, NULL);
        (void)driver.clReleaseEvent(copied);
    }
    (void)driver.clReleaseMemObject(copy);
    return code;
}

static cl_int read_buffer(cl_command_queue queue, const object *buffer, void *to) {
    size_t bytes = buffer->memory.bytes;
    if (buffer->kind == SVM)
        return driver.clEnqueueSVMMemcpy(queue, CL_TRUE, to, buffer->handle, bytes, 0, NULL, NULL);
    if (buffer->memory.flags & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_WRITE_ONLY))
        return read_through_copy(queue, buffer, to);
    return driver.clEnqueueReadBuffer(queue, buffer->handle, CL_TRUE, 0, bytes, to, 0, NULL, NULL);
}

static cl_int read_image(cl_command_queue queue, const object *image, captured_argument *out,
                         void *to) {
    const struct checked_image *known = &checked(image)->memory.image;
    cl_mem handle = image->handle;
    if (!known->format.image_channel_order)
        return CL_INVALID_MEM_OBJECT;
    out->image = (struct captured_image){known->type,
                                         known->format.image_channel_order,
                                         known->format.image_channel_data_type,
                                         image_size(handle, CL_IMAGE_WIDTH),
                                         image_size(handle, CL_IMAGE_HEIGHT),
                                         image_size(handle, CL_IMAGE_DEPTH),
                                         image_size(handle, CL_IMAGE_ARRAY_SIZE)};
    if (multiply_or_max(volume_of(known->pixels), known->pixel_bytes) > out->bytes)
        return CL_INVALID_IMAGE_SIZE;
    return driver.clEnqueueReadImage(queue, handle, CL_TRUE, (size_t[3]){0}, known->pixels, 0, 0,
                                     to, 0, NULL, NULL);
}

static cl_int read_sampler(cl_sampler sampler, struct captured_sampler *out) {
    const cl_uint names[] = {CL_SAMPLER_NORMALIZED_COORDS, CL_SAMPLER_ADDRESSING_MODE,
                             CL_SAMPLER_FILTER_MODE};
    uint32_t *fields[] = {&out->normalised, &out->addressing, &out->filter};
    cl_int code = CL_SUCCESS;
    for (size_t i = 0; code == CL_SUCCESS && i < COUNT_OF(names); i++)
        code = driver.clGetSamplerInfo(sampler, names[i], sizeof(uint32_t), fields[i], NULL);
    return code;
}

static cl_int read_argument(cl_command_queue queue, const kernel_argument *given,
                            captured_argument *out, void *to) {
    if (out->kind == CAPTURED_VALUE)
        memcpy(to, given->value, out->bytes);
    else if (out->kind == CAPTURED_SAMPLER)
        return read_sampler(given->object->handle, &out->sampler);
    else if (out->kind == CAPTURED_IMAGE)
        return read_image(queue, given->object, out, to);
    else if (out->kind == CAPTURED_BUFFER && out->written.count > 0)
        return read_buffer(queue, given->object, to);
    return CL_SUCCESS;
}

/* Such addresses would mean nothing in the replay. */
static bool holds_shared_pointers(const void *contents, uint64_t bytes) {
    void *const *words = contents;
    bool found = false;
    lock();
    for (size_t i = 0; !found && i < bytes / sizeof *words; i++)
        found = words[i] && svm_holding(words[i]);
    unlock();
    return found;
}

/* Fills the file, with the inputs as they are when the launch starts. Returns why that failed, or
 * NULL. Runs without the lock. */
static const char *fill(const checked_launch *self, capture *into) {
    const command_order *order = &self->call->order;
    char *bytes = (char *)into;
    memcpy(bytes + into->source_at, self->source->code, strlen(self->source->code) + 1);
    memcpy(bytes + into->options_at, self->source->options, strlen(self->source->options) + 1);
    if (!getcwd(bytes + into->folder_at, PATH_MAX))
        bytes[into->folder_at] = '\0';
    const char *unreadable = "not replayed: its inputs could not be read from the device";
    if (order->wait_count && driver.clWaitForEvents(order->wait_count, order->waits) != CL_SUCCESS)
        return unreadable;
    for (cl_uint i = 0; i < self->kernel->count; i++) {
        const kernel_argument *given = &self->kernel->arguments[i];
        captured_argument *out = &into->arguments[i];
        void *contents = bytes + out->at;
        if (read_argument(self->call->queue, given, out, contents) != CL_SUCCESS)
            return unreadable;
        if (out->kind == CAPTURED_BUFFER && given->object->kind == SVM &&
            holds_shared_pointers(contents, out->bytes))
            return "not replayed: it follows pointers in shared virtual memory";
    }
    return NULL;
}

/* The command sees the file only once it is whole. An atomic_file would keep a descriptor open
 * inside the program while the inputs are waited for, where the program could close the descriptor
 * and reuse its number. A mapping needs no descriptor. */
static const char *save(const checked_launch *self, const capture *head, size_t head_bytes,
                        uint64_t number) {
    char temporary[PATH_MAX + 64], path[PATH_MAX + 64];
    (void)snprintf(temporary, sizeof temporary, "%s/.partial-%u-%" PRIu64, folder, head->pid,
                   number);
    (void)snprintf(path, sizeof path, "%s/" CAPTURE_PREFIX "%010u-%010" PRIu64, folder, head->pid,
                   number);
    const char *no_room =
        "not replayed: its inputs could not be saved; is the disk of TMPDIR full?";
    capture *file = map_for_command(temporary, O_CREAT | O_EXCL, 0, head->bytes);
    const char *problem = file ? fill(self, memcpy(file, head, head_bytes)) : no_room;
    if (file)
        (void)munmap(file, head->bytes);
    if (!problem && rename(temporary, path) != 0)
        problem = no_room;
    if (problem)
        (void)unlink(temporary);
    return problem;
}

void capture_launch(const checked_launch *self) {
    const uint64_t *global = self->shape.global;
    if (!most_replays || !global[0] || !global[1] || !global[2])
        return;
    size_t head_bytes = sizeof(capture) + self->kernel->count * sizeof(captured_argument);
    const char *problem = obstacle(self);
    if (!problem && is_wanted(self)) {
        capture *head = lay_out(self, head_bytes);
        if (!head) {
            problem = "not replayed: out of memory";
        } else if (head->bytes > MOST_LAUNCH_BYTES) {
            problem = "not replayed: its arguments exceed 512 MiB; check a smaller problem";
        } else if (captured_bytes + head->bytes > MOST_PROCESS_BYTES) {
            problem = "not replayed: 2 GiB of inputs were saved already; check a smaller problem";
        } else {
            captured_bytes += head->bytes;
            uint64_t number = ++capture_count;
            unlock();
            problem = save(self, head, head_bytes, number);
            lock();
        }
        free(head);
    }
    if (problem)
        report_gap(self->kernel->name, problem);
}
