/* Maps of streamed buffers. As on a card with memory of its own, a map is a read into host memory
 * and an unmap is a write from there. So the buffer may go anywhere while it is mapped. */
#include <stdlib.h>

#include "base/system.h"
#include "interpose/spill/streaming.h"

typedef struct staged_map {
    struct staged_map *next;
    char *memory;
    bool owns_memory, writes, is_filling;
    span bytes;
} staged_map;

static void CL_CALLBACK free_map(cl_event event, cl_int status, void *argument) {
    (void)event, (void)status;
    staged_map *self = argument;
    if (self->owns_memory)
        pages_free(self->memory, span_bytes(self->bytes));
    free(self);
}

unsigned count_staged_maps(const object *memory) {
    unsigned count = 0;
    for (const staged_map *at = allocation_of(memory)->staged_maps; at; at = at->next)
        count++;
    return count;
}

bool fills_staged_map(const submission *call) {
    for (const staged_map *at = allocation_of(call->uses->memory)->staged_maps; at; at = at->next)
        if (at->is_filling && (uintptr_t)at->memory == call->host.addresses.begin)
            return true;
    return false;
}

/* Steps through a root and its views. */
static const object *next_view_of(const object *memory) {
    return memory->parent ? allocation_of(memory)->next_view : allocation_of(memory)->first_view;
}

bool has_mapped_host_pointer(const object *root) {
    for (const object *each = uses_host_pointer(root) ? root : NULL; each;
         each = next_view_of(each))
        for (const staged_map *at = allocation_of(each)->staged_maps; at; at = at->next)
            if (at->writes && !at->is_filling)
                return true;
    return false;
}

static spw_status keep_bytes_of(const object *memory) {
    spw_status status = SPW_OK;
    for (const staged_map *at = allocation_of(memory)->staged_maps; !status && at; at = at->next)
        if (at->writes && !at->is_filling)
            status = streamer_write(
                streamer_of(memory), memory->memory.root,
                span_at(memory->memory.origin + at->bytes.begin, span_bytes(at->bytes)),
                at->memory);
    return status;
}

spw_status keep_mapped_bytes(object *root) {
    spw_status status = SPW_OK;
    for (const object *each = root; !status && each; each = next_view_of(each))
        status = keep_bytes_of(each);
    return status;
}

static void CL_CALLBACK free_at_end(cl_mem buffer, void *map) {
    (void)buffer;
    free_map(NULL, CL_COMPLETE, map);
}

/* A read that is queued may still be on its way into the memory. Without room for a destructor,
 * that memory is lost. */
void drop_staged_maps(object *memory) {
    for (staged_map *at; (at = allocation_of(memory)->staged_maps) != NULL;) {
        allocation_of(memory)->staged_maps = at->next;
        (void)add_destructor(memory, free_at_end, at);
    }
}

/* The driver keeps the buffers that programs map for the sake of their pinned memory. */
static bool should_stage(const object *self) {
    const object *root = self->memory.root;
    const allocation *state = allocation_of(root);
    if (ledger_immovable_reason(root))
        return false;
    bool has_no_place = state->location == LOCATION_NOWHERE ||
                        (uses_host_pointer(root) && state->location == LOCATION_HOST);
    return is_streamed(root) || state->is_oversized ||
           (has_no_place && !(root->memory.flags & CL_MEM_ALLOC_HOST_PTR) &&
            prefers_streamer(root));
}

static void retype(const cl_event *event, cl_command_type type) {
    lock();
    if (event)
        event_stand_for(*event, type, NULL, NULL);
    unlock();
}

static cl_int enqueue_marker(cl_command_queue queue, WAIT_PARAMETERS) {
    cl_int code = enqueue_stand_in(queue, WAIT_ARGUMENTS);
    if (code == CL_SUCCESS)
        note_command(queue, WAIT_ARGUMENTS);
    return code;
}

static cl_int fill_map(const staged_map *self, cl_command_queue queue, cl_mem buffer,
                       cl_bool blocking, cl_map_flags flags, WAIT_PARAMETERS) {
    if (flags != CL_MAP_WRITE_INVALIDATE_REGION)
        return tracked.clEnqueueReadBuffer(queue, buffer, blocking, self->bytes.begin,
                                           span_bytes(self->bytes), self->memory, WAIT_ARGUMENTS);
    cl_event marker;
    cl_int code = enqueue_marker(queue, wait_count, waits, &marker);
    if (code != CL_SUCCESS)
        return code;
    code = blocking ? driver.clWaitForEvents(1, &marker) : CL_SUCCESS;
    if (code == CL_SUCCESS && event)
        *event = marker;
    else
        (void)driver.clReleaseEvent(marker);
    return code;
}

static void keep_map(cl_mem buffer, staged_map *added) {
    lock();
    const object *self = object_as(buffer, MEMORY);
    if (self) {
        added->next = allocation_of(self)->staged_maps;
        allocation_of(self)->staged_maps = added;
    }
    unlock();
}

/* Takes a map off the buffer's list. It is NULL if the list does not have it. */
static staged_map *take_map(cl_mem buffer, const void *memory, bool is_filling) {
    lock();
    const object *self = object_as(buffer, MEMORY);
    staged_map **link = self ? &allocation_of(self)->staged_maps : NULL;
    while (link && *link && ((*link)->memory != memory || (*link)->is_filling != is_filling))
        link = &(*link)->next;
    staged_map *found = link ? *link : NULL;
    if (found)
        *link = found->next;
    unlock();
    return found;
}

static bool is_in_streamer(cl_mem buffer) {
    lock();
    const object *self = object_as(buffer, MEMORY);
    bool found = is_live(self) && is_streamed(self->memory.root);
    unlock();
    return found;
}

static void *CL_API_CALL map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                    cl_map_flags flags, size_t offset, size_t bytes,
                                    WAIT_PARAMETERS, cl_int *code_out) {
    lock();
    const object *self = object_as(buffer, MEMORY);
    bool is_away = is_live(self) && self->is_proxy && !allocation_of(self->memory.root)->device;
    bool stages = is_away && should_stage(self);
    char *behind = stages ? self->memory.host_pointer : NULL;
    cl_int code = is_away ? validate_map(self, flags, span_at(offset, bytes)) : CL_SUCCESS;
    unlock();
    if (code != CL_SUCCESS)
        return created(NULL, code, code_out);
    if (!stages)
        return tracked.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, bytes,
                                          WAIT_ARGUMENTS, code_out);
    staged_map *made = malloc(sizeof *made);
    if (made)
        *made = (staged_map){NULL, behind ? behind + offset : NULL, !behind, flags != CL_MAP_READ,
                             true, span_at(offset, bytes)};
    if (!made || (!behind && pages_allocate(bytes, &made->memory))) {
        free(made);
        return created(NULL, CL_OUT_OF_HOST_MEMORY, code_out);
    }
    void *memory = made->memory;
    keep_map(buffer, made);
    code = fill_map(made, queue, buffer, blocking, flags, WAIT_ARGUMENTS);
    /* If another thread has released the buffer meanwhile, the map has gone with it. */
    made = take_map(buffer, memory, true);
    if (made && code != CL_SUCCESS) {
        free_map(NULL, code, made);
    } else if (made) {
        made->is_filling = false;
        keep_map(buffer, made);
    }
    retype(code == CL_SUCCESS ? event : NULL, CL_COMMAND_MAP_BUFFER);
    return created(memory, code, code_out);
}

/* Commands before the unmap may use the memory too, so it is freed only when they are over. */
static cl_int CL_API_CALL unmap(cl_command_queue queue, cl_mem buffer, void *memory,
                                WAIT_PARAMETERS) {
    staged_map *found = take_map(buffer, memory, false);
    if (!found)
        return is_in_streamer(buffer)
                   ? CL_INVALID_VALUE
                   : tracked.clEnqueueUnmapMemObject(queue, buffer, memory, WAIT_ARGUMENTS);
    cl_event done;
    cl_int code = found->writes
                      ? tracked.clEnqueueWriteBuffer(queue, buffer, CL_FALSE, found->bytes.begin,
                                                     span_bytes(found->bytes), memory, wait_count,
                                                     waits, &done)
                      : enqueue_marker(queue, wait_count, waits, &done);
    if (code != CL_SUCCESS) {
        keep_map(buffer, found);
        return code;
    }
    (void)driver.clSetEventCallback(done, CL_COMPLETE, free_map, found);
    (void)driver.clFlush(queue);
    if (event)
        *event = done;
    else
        (void)tracked.clReleaseEvent(done);
    retype(event, CL_COMMAND_UNMAP_MEM_OBJECT);
    return CL_SUCCESS;
}

void spill_maps(cl_icd_dispatch *table) {
    table->clEnqueueMapBuffer = map_buffer;
    table->clEnqueueUnmapMemObject = unmap;
}
