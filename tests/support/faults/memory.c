/* The ledger of buffers, and the limits on them. */
#include <stdlib.h>
#include <string.h>

#include "faults.h"

typedef struct buffer {
    struct buffer *next;
    cl_mem memory;
    cl_mem_flags flags;
    uint64_t bytes;
    const void *host; /* NULL unless it is a pin */
    uint64_t address; /* the bytes that were held before it */
    uint64_t last_use;
    unsigned references;
    bool committed, is_mapped;
    bool is_argument; /* of the next kernel */
} buffer;

static buffer *buffers;
static uint64_t uses;
static kernel_ills ills;

static buffer **link_to(cl_mem memory) {
    buffer **link = &buffers;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    return link;
}

static uint64_t present_limit(void) {
    if (settings.shrinks_after && counts.kernels >= settings.shrinks_after)
        return settings.shrinks_to;
    return settings.gives ? settings.gives : UINT64_MAX;
}

static cl_int commit(buffer *self) {
    bool is_in_host = self->flags & (CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR);
    if (self->committed || (is_in_host && settings.pinning != LIKE_INTEL))
        return CL_SUCCESS;
    if (counts.held_bytes + self->bytes > present_limit() ||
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

static void note_ills(const buffer *argument) {
    ills.spilled_buffers += is_spilled(argument);
    if (settings.flips_at && settings.flips_at - argument->address < argument->bytes) {
        ills.flipped = argument->memory;
        ills.flipped_offset = settings.flips_at - argument->address;
    }
}

kernel_ills memory_ills(void) {
    return ills;
}

static cl_int use(buffer *self) {
    self->last_use = ++uses;
    counts.pin_uses += (self->flags & CL_MEM_USE_HOST_PTR) != 0;
    return commit(self);
}

cl_int memory_use(cl_mem memory) {
    buffer *found = *link_to(memory);
    return found ? use(found) : CL_SUCCESS;
}

cl_int memory_use_arguments(void) {
    cl_int code = CL_SUCCESS;
    ills = (kernel_ills){0};
    for (buffer *at = buffers; at; at = at->next) {
        if (at->is_argument)
            note_ills(at);
        if (at->is_argument && code == CL_SUCCESS)
            code = use(at);
        at->is_argument = false;
    }
    return code;
}

bool memory_is_pinned(const void *host, size_t bytes) {
    for (const buffer *at = buffers; at; at = at->next)
        if (at->host && (uintptr_t)at->host <= (uintptr_t)host &&
            (uintptr_t)host + bytes <= (uintptr_t)at->host + at->bytes)
            return settings.pinning == LIKE_NVIDIA ||
                   (settings.pinning == LIKE_AMD && at->is_mapped);
    return false;
}

static cl_int admit(cl_mem memory, cl_mem_flags flags, size_t bytes, const void *host) {
    if (settings.claims_block && bytes > settings.claims_block)
        return CL_INVALID_BUFFER_SIZE;
    buffer *entry = malloc(sizeof *entry);
    if (!entry)
        return CL_OUT_OF_HOST_MEMORY;
    *entry = (buffer){.next = buffers,
                      .memory = memory,
                      .flags = flags,
                      .bytes = bytes,
                      .host = flags & CL_MEM_USE_HOST_PTR ? host : NULL,
                      .references = 1};
    cl_int code = settings.late ? CL_SUCCESS : commit(entry);
    if (code != CL_SUCCESS) {
        free(entry);
        return code;
    }
    counts.pins += (flags & CL_MEM_USE_HOST_PTR) != 0;
    buffers = entry;
    return CL_SUCCESS;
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
    cl_mem memory = twin ? driver->clCreateSubBuffer(twin, flags, CL_BUFFER_CREATE_TYPE_REGION,
                                                     &(cl_buffer_region){0, bytes}, outcome)
                         : driver->clCreateBuffer(context, flags, bytes, host, outcome);
    if (!memory)
        return NULL;
    state_lock();
    cl_int code = admit(memory, flags, bytes, host);
    state_unlock();
    if (code == CL_SUCCESS)
        return memory;
    driver->clReleaseMemObject(memory);
    if (outcome)
        *outcome = code;
    return NULL;
}

static cl_int CL_API_CALL retain_buffer(cl_mem memory) {
    state_lock();
    buffer *found = *link_to(memory);
    if (found)
        found->references++;
    state_unlock();
    return driver->clRetainMemObject(memory);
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
    return driver->clReleaseMemObject(memory);
}

static cl_int CL_API_CALL set_argument(cl_kernel kernel, cl_uint index, size_t bytes,
                                       const void *value) {
    if (value && bytes == sizeof(cl_mem)) {
        cl_mem memory;
        memcpy(&memory, value, bytes);
        state_lock();
        buffer *found = *link_to(memory);
        if (found)
            found->is_argument = true;
        state_unlock();
    }
    return driver->clSetKernelArg(kernel, index, bytes, value);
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
    void *mapping = driver->clEnqueueMapBuffer(queue, memory, blocking, flags, offset, bytes,
                                               wait_count, waits, event, outcome);
    if (mapping)
        note_mapping(memory, true);
    return mapping;
}

static cl_int CL_API_CALL unmap_buffer(cl_command_queue queue, cl_mem memory, void *mapping,
                                       cl_uint wait_count, const cl_event *waits, cl_event *event) {
    note_mapping(memory, false);
    return driver->clEnqueueUnmapMemObject(queue, memory, mapping, wait_count, waits, event);
}

void memory_install(cl_icd_dispatch *table) {
    table->clCreateBuffer = create_buffer;
    table->clRetainMemObject = retain_buffer;
    table->clReleaseMemObject = release_buffer;
    table->clEnqueueMapBuffer = map_buffer;
    table->clEnqueueUnmapMemObject = unmap_buffer;
    table->clSetKernelArg = set_argument;
}
