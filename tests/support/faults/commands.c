/* The ledger of buffers and the limits on them, and the commands, which are counted and made to
 * fail. A function that reads the ledger without taking the lock is called with the lock held. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "faults.h"

enum {
    MOST_ARGUMENTS = 4096,
    /* The verdict on a command that is to be accepted, do nothing, and fail afterwards. */
    FAIL_QUIETLY = 1
};

typedef struct buffer {
    struct buffer *next;
    cl_mem memory, parent; /* a sub-buffer has a parent, and no bytes of its own */
    cl_mem_flags flags;
    uint64_t bytes;
    const void *host; /* NULL unless it is a pin */
    uint64_t address; /* the bytes that were held before it */
    uint64_t last_use;
    unsigned references;
    bool committed, is_mapped;
} buffer;

typedef struct argument {
    cl_kernel kernel;
    cl_uint index;
    cl_mem memory;
} argument;

static buffer *buffers;
static argument arguments[MOST_ARGUMENTS]; /* only those that are buffers */
static size_t argument_count;
static uint64_t uses;
/* Never released, so that no later event takes its address. */
static _Atomic(cl_event) failed_event;

static buffer **link_to(cl_mem memory) {
    buffer **link = &buffers;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    return link;
}

/* The entry of the buffer, or of the buffer that a sub-buffer lies in. NULL if there is none. */
static buffer *owner_of(cl_mem memory) {
    buffer *found = *link_to(memory);
    return found && found->parent ? *link_to(found->parent) : found;
}

static cl_int commit(buffer *self) {
    bool is_in_host = self->flags & (CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR);
    if (self->committed || (is_in_host && settings.pinning != LIKE_INTEL && !settings.nvidia))
        return CL_SUCCESS;
    uint64_t limit = settings.gives ? settings.gives : UINT64_MAX;
    if (settings.shrinks_after && counts.kernels >= settings.shrinks_after)
        limit = settings.shrinks_to;
    if (counts.held_bytes + self->bytes > limit ||
        (settings.gives_block && self->bytes > settings.gives_block)) {
        counts.refusals++;
        return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    }
    self->committed = true;
    self->address = counts.held_bytes;
    counts.held_bytes += self->bytes;
    if (counts.peak_bytes < counts.held_bytes)
        counts.peak_bytes = counts.held_bytes;
    if (counts.largest_block < self->bytes)
        counts.largest_block = self->bytes;
    return CL_SUCCESS;
}

static bool is_spilled(const buffer *self) {
    uint64_t before = settings.evicts ? 0 : self->address;
    for (const buffer *at = buffers; settings.evicts && at; at = at->next)
        before += at->committed && at->last_use > self->last_use ? at->bytes : 0;
    return settings.resident && before + self->bytes > settings.resident;
}

static cl_int use(cl_mem memory) {
    buffer *self = owner_of(memory);
    if (!self)
        return CL_SUCCESS;
    self->last_use = ++uses;
    counts.pin_uses += (self->flags & CL_MEM_USE_HOST_PTR) != 0;
    return commit(self);
}

/* Whether a transfer to or from this host memory takes the fast path. */
static bool is_pinned(const void *host, size_t bytes) {
    for (const buffer *at = buffers; at; at = at->next)
        if (at->host && (uintptr_t)at->host <= (uintptr_t)host &&
            (uintptr_t)host + bytes <= (uintptr_t)at->host + at->bytes)
            return settings.pinning == LIKE_NVIDIA ||
                   (settings.pinning == LIKE_AMD && at->is_mapped);
    return false;
}

/* Enters what the driver has made in the ledger, or else releases it and fails. */
static cl_mem admit(buffer made, cl_int *outcome) {
    if (!made.memory)
        return NULL;
    buffer *entry = malloc(sizeof *entry);
    cl_int code = entry ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
    if (settings.claims_block && made.bytes > settings.claims_block)
        code = CL_INVALID_BUFFER_SIZE;
    state_lock();
    if (code == CL_SUCCESS && !settings.late && !made.parent)
        code = commit(&made);
    if (code == CL_SUCCESS) {
        counts.pins += (made.flags & CL_MEM_USE_HOST_PTR) != 0;
        made.next = buffers;
        made.references = 1;
        *entry = made;
        buffers = entry;
    }
    state_unlock();
    if (code != CL_SUCCESS) {
        free(entry);
        driver.clReleaseMemObject(made.memory);
    }
    return created(made.memory, code, outcome);
}

/* The oldest buffer of this size, once the memory that really exists is used up. */
static cl_mem find_twin(size_t bytes) {
    cl_mem twin = NULL;
    state_lock();
    for (const buffer *at = buffers; at; at = at->next)
        if (settings.wraps_at && counts.held_bytes >= settings.wraps_at && at->bytes == bytes)
            twin = at->memory;
    state_unlock();
    return twin;
}

static cl_mem CL_API_CALL create_buffer(cl_context context, cl_mem_flags flags, size_t bytes,
                                        void *host, cl_int *outcome) {
    cl_mem twin = host ? NULL : find_twin(bytes);
    cl_mem memory = twin ? driver.clCreateSubBuffer(twin, flags, CL_BUFFER_CREATE_TYPE_REGION,
                                                    &(cl_buffer_region){0, bytes}, outcome)
                         : driver.clCreateBuffer(context, flags, bytes, host, outcome);
    void *pinned = flags & CL_MEM_USE_HOST_PTR ? host : NULL;
    return admit((buffer){.memory = memory, .flags = flags, .bytes = bytes, .host = pinned},
                 outcome);
}

static cl_mem CL_API_CALL create_sub_buffer(cl_mem parent, cl_mem_flags flags,
                                            cl_buffer_create_type type, const void *region,
                                            cl_int *outcome) {
    cl_mem memory = driver.clCreateSubBuffer(parent, flags, type, region, outcome);
    return admit((buffer){.memory = memory, .parent = parent}, outcome);
}

static cl_int CL_API_CALL retain_buffer(cl_mem memory) {
    state_lock();
    buffer *found = *link_to(memory);
    if (found)
        found->references++;
    state_unlock();
    return driver.clRetainMemObject(memory);
}

static cl_int CL_API_CALL release_buffer(cl_mem memory) {
    state_lock();
    buffer **link = link_to(memory), *found = *link;
    if (found && --found->references == 0) {
        counts.held_bytes -= found->committed ? found->bytes : 0;
        *link = found->next;
        free(found);
    }
    state_unlock();
    return driver.clReleaseMemObject(memory);
}

/* Forgets the kernel's arguments from index `first` to index `last`. */
static void forget_arguments(cl_kernel kernel, cl_uint first, cl_uint last) {
    for (size_t i = argument_count; i-- > 0;)
        if (arguments[i].kernel == kernel && first <= arguments[i].index &&
            arguments[i].index <= last)
            arguments[i] = arguments[--argument_count];
}

static cl_int CL_API_CALL set_argument(cl_kernel kernel, cl_uint index, size_t bytes,
                                       const void *value) {
    cl_mem memory = NULL;
    if (value && bytes == sizeof(cl_mem))
        memcpy(&memory, value, bytes);
    state_lock();
    forget_arguments(kernel, index, index);
    const buffer *owner = owner_of(memory);
    if (argument_count == MOST_ARGUMENTS)
        abort();
    if (owner)
        arguments[argument_count++] = (argument){kernel, index, owner->memory};
    state_unlock();
    return driver.clSetKernelArg(kernel, index, bytes, value);
}

static cl_int CL_API_CALL release_kernel(cl_kernel kernel) {
    state_lock();
    forget_arguments(kernel, 0, CL_UINT_MAX);
    state_unlock();
    return driver.clReleaseKernel(kernel);
}

static bool is_argument(cl_kernel kernel, cl_mem memory) {
    for (size_t i = 0; i < argument_count; i++)
        if (arguments[i].kernel == kernel && arguments[i].memory == memory)
            return true;
    return false;
}

static void note_mapping(cl_mem memory, bool is_mapped) {
    state_lock();
    buffer *found = *link_to(memory);
    if (found && found->host) {
        found->is_mapped = is_mapped;
        counts.mappings += is_mapped ? 1 : UINT64_MAX;
        counts.pin_uses += settings.discrete && settings.pinning == LIKE_NVIDIA;
    }
    state_unlock();
}

static void *CL_API_CALL map_buffer(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                                    cl_map_flags flags, size_t offset, size_t bytes,
                                    cl_uint wait_count, const cl_event *waits, cl_event *event,
                                    cl_int *outcome) {
    void *mapping = driver.clEnqueueMapBuffer(queue, memory, blocking, flags, offset, bytes,
                                              wait_count, waits, event, outcome);
    if (mapping)
        note_mapping(memory, true);
    return mapping;
}

static cl_int CL_API_CALL unmap_buffer(cl_command_queue queue, cl_mem memory, void *mapping,
                                       cl_uint wait_count, const cl_event *waits, cl_event *event) {
    note_mapping(memory, false);
    return driver.clEnqueueUnmapMemObject(queue, memory, mapping, wait_count, waits, event);
}

/* A quiet failure of a command without an event shows in the next event, as a fault does on NVIDIA.
 */
static bool is_failure_unseen;

static cl_int count_command(uint64_t *seen, uint64_t bad) {
    if (++*seen != bad)
        return is_failure_unseen ? FAIL_QUIETLY : CL_SUCCESS;
    counts.faults++;
    return settings.fails_quietly ? FAIL_QUIETLY : CL_OUT_OF_RESOURCES;
}

/* A marker keeps the command's place in the queue. */
static cl_int fail_command(cl_int verdict, cl_command_queue queue, cl_uint wait_count,
                           const cl_event *waits, cl_event *event) {
    if (verdict != FAIL_QUIETLY)
        return verdict;
    cl_event marker;
    cl_int code = driver.clEnqueueMarkerWithWaitList(queue, wait_count, waits, &marker);
    if (code != CL_SUCCESS)
        return code;
    failed_event = marker;
    is_failure_unseen = !event;
    if (!event)
        return CL_SUCCESS;
    *event = marker;
    return driver.clRetainEvent(marker);
}

/* What a kernel suffers from the places of its buffers. */
typedef struct kernel_ills {
    unsigned spilled_buffers;
    cl_mem flipped; /* NULL if no bit flips */
    size_t flipped_offset;
} kernel_ills;

static cl_int judge_kernel(cl_kernel kernel, kernel_ills *ills) {
    cl_int verdict = CL_SUCCESS;
    state_lock();
    for (const buffer *at = buffers; at && verdict == CL_SUCCESS; at = at->next) {
        if (!is_argument(kernel, at->memory))
            continue;
        ills->spilled_buffers += is_spilled(at);
        if (settings.flips_at && settings.flips_at - at->address < at->bytes) {
            ills->flipped = at->memory;
            ills->flipped_offset = settings.flips_at - at->address;
        }
        verdict = use(at->memory);
    }
    if (verdict == CL_SUCCESS)
        verdict = count_command(&counts.kernels, settings.bad_kernel);
    if (verdict == CL_SUCCESS && counts.kernels == settings.starved_kernel) {
        counts.faults++;
        verdict = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    }
    state_unlock();
    return verdict;
}

static cl_int flip_bit(cl_command_queue queue, cl_mem memory, size_t offset) {
    unsigned char byte = 0;
    cl_int code =
        driver.clEnqueueReadBuffer(queue, memory, CL_TRUE, offset, 1, &byte, 0, NULL, NULL);
    byte ^= 0x10;
    return code ? code
                : driver.clEnqueueWriteBuffer(queue, memory, CL_TRUE, offset, 1, &byte, 0, NULL,
                                              NULL);
}

static bool is_spared(cl_command_queue queue) {
    cl_device_id device;
    return settings.only_device &&
           driver.clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device,
                                        NULL) == CL_SUCCESS &&
           !device_is_afflicted(device);
}

static cl_int CL_API_CALL enqueue_kernel(cl_command_queue queue, cl_kernel kernel,
                                         cl_uint dimensions, const size_t *offset,
                                         const size_t *global, const size_t *local,
                                         cl_uint wait_count, const cl_event *waits,
                                         cl_event *event) {
    if (is_spared(queue))
        return driver.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local,
                                             wait_count, waits, event);
    if (settings.crashes)
        (void)raise(SIGKILL);
    kernel_ills ills = {0};
    cl_int verdict = judge_kernel(kernel, &ills);
    if (verdict != CL_SUCCESS)
        return fail_command(verdict, queue, wait_count, waits, event);
    uint64_t delay_ms = settings.kernel_ms + ills.spilled_buffers * settings.spill_ms;
    if (delay_ms)
        usleep((useconds_t)(1000 * delay_ms));
    cl_int code = driver.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local,
                                                wait_count, waits, event);
    return code || !ills.flipped ? code : flip_bit(queue, ills.flipped, ills.flipped_offset);
}

static cl_int judge_transfer(cl_mem memory, const void *host, size_t bytes, uint64_t *seen,
                             uint64_t bad, uint64_t *moved) {
    state_lock();
    cl_int verdict = use(memory);
    if (verdict == CL_SUCCESS)
        verdict = count_command(seen, bad);
    if (verdict == CL_SUCCESS) {
        *moved += bytes;
        counts.pinned_bytes += is_pinned(host, bytes) ? bytes : 0;
    }
    state_unlock();
    return verdict;
}

static cl_int CL_API_CALL enqueue_write(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                                        size_t offset, size_t bytes, const void *host,
                                        cl_uint wait_count, const cl_event *waits,
                                        cl_event *event) {
    cl_int verdict = judge_transfer(memory, host, bytes, &counts.writes, settings.bad_write,
                                    &counts.bytes_written);
    if (verdict != CL_SUCCESS)
        return fail_command(verdict, queue, wait_count, waits, event);
    size_t shift = settings.damages && !blocking;
    return driver.clEnqueueWriteBuffer(queue, memory, blocking, offset + shift, bytes - shift, host,
                                       wait_count, waits, event);
}

static cl_int CL_API_CALL enqueue_read(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                                       size_t offset, size_t bytes, void *host, cl_uint wait_count,
                                       const cl_event *waits, cl_event *event) {
    cl_int verdict =
        judge_transfer(memory, host, bytes, &counts.reads, settings.bad_read, &counts.bytes_read);
    if (verdict != CL_SUCCESS)
        return fail_command(verdict, queue, wait_count, waits, event);
    return driver.clEnqueueReadBuffer(queue, memory, blocking, offset, bytes, host, wait_count,
                                      waits, event);
}

/* `from` may be NULL. */
static cl_int use_buffers(cl_mem from, cl_mem to) {
    state_lock();
    cl_int code = use(from);
    code = code ? code : use(to);
    state_unlock();
    return code;
}

static cl_int CL_API_CALL enqueue_fill(cl_command_queue queue, cl_mem memory, const void *pattern,
                                       size_t pattern_bytes, size_t offset, size_t bytes,
                                       cl_uint wait_count, const cl_event *waits, cl_event *event) {
    cl_int code = use_buffers(NULL, memory);
    if (code != CL_SUCCESS)
        return code;
    return driver.clEnqueueFillBuffer(queue, memory, pattern, pattern_bytes, offset, bytes,
                                      wait_count, waits, event);
}

static cl_int CL_API_CALL enqueue_copy(cl_command_queue queue, cl_mem from, cl_mem to,
                                       size_t from_offset, size_t to_offset, size_t bytes,
                                       cl_uint wait_count, const cl_event *waits, cl_event *event) {
    cl_int code = use_buffers(from, to);
    if (code != CL_SUCCESS)
        return code;
    return driver.clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, bytes, wait_count,
                                      waits, event);
}

static cl_int CL_API_CALL enqueue_marker(cl_command_queue queue, cl_uint wait_count,
                                         const cl_event *waits, cl_event *event) {
    static atomic_bool has_queued;
    if (settings.marker_ms && !atomic_exchange(&has_queued, true))
        usleep((useconds_t)(1000 * settings.marker_ms));
    return driver.clEnqueueMarkerWithWaitList(queue, wait_count, waits, event);
}

static cl_int CL_API_CALL event_info(cl_event event, cl_event_info what, size_t capacity,
                                     void *value, size_t *bytes) {
    cl_int code = driver.clGetEventInfo(event, what, capacity, value, bytes);
    cl_int *status = value;
    if (code != CL_SUCCESS || !status || what != CL_EVENT_COMMAND_EXECUTION_STATUS)
        return code;
    if (settings.tells_polls && *status > CL_COMPLETE)
        (void)puts("polled");
    if (event == failed_event && *status == CL_COMPLETE)
        *status = CL_OUT_OF_RESOURCES;
    return code;
}

static cl_int CL_API_CALL wait_for_events(cl_uint count, const cl_event *events) {
    cl_int code = driver.clWaitForEvents(count, events);
    for (cl_uint i = 0; code == CL_SUCCESS && i < count; i++)
        if (events[i] == failed_event)
            code = CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    return code;
}

void commands_install(cl_icd_dispatch *table) {
    table->clCreateBuffer = create_buffer;
    table->clRetainMemObject = retain_buffer;
    table->clReleaseMemObject = release_buffer;
    table->clEnqueueMapBuffer = map_buffer;
    table->clEnqueueUnmapMemObject = unmap_buffer;
    table->clSetKernelArg = set_argument;
    table->clCreateSubBuffer = create_sub_buffer;
    table->clReleaseKernel = release_kernel;
    table->clEnqueueNDRangeKernel = enqueue_kernel;
    table->clEnqueueWriteBuffer = enqueue_write;
    table->clEnqueueReadBuffer = enqueue_read;
    table->clEnqueueFillBuffer = enqueue_fill;
    table->clEnqueueCopyBuffer = enqueue_copy;
    table->clEnqueueMarkerWithWaitList = enqueue_marker;
    table->clGetEventInfo = event_info;
    table->clWaitForEvents = wait_for_events;
}
