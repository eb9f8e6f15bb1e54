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
            status = streamer_write(streamer_of(memory), memory->memory.root,
                                    memory_in_root(memory, at->bytes), at->memory);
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

/* The link in the buffer's list that leads to a finished map at this address, or else the link at
 * the list's end. */
static staged_map **link_to(const object *self, const void *memory) {
    staged_map **link = &allocation_of(self)->staged_maps;
    while (*link && ((*link)->memory != memory || (*link)->is_filling))
        link = &(*link)->next;
    return link;
}

static void add_map(const object *self, staged_map *added) {
    added->next = allocation_of(self)->staged_maps;
    allocation_of(self)->staged_maps = added;
}

/* The buffer keeps a further reference until end_map, in case another thread releases it. */
static cl_int begin_map(object *self, cl_map_flags flags, span bytes, staged_map **begun) {
    char *behind = self->memory.host_pointer;
    staged_map *made = malloc(sizeof *made);
    if (made)
        *made = (staged_map){
            NULL, behind ? behind + bytes.begin : NULL, !behind, flags != CL_MAP_READ, true, bytes};
    if (!made || (!behind && pages_allocate(span_bytes(bytes), &made->memory))) {
        free(made);
        return CL_OUT_OF_HOST_MEMORY;
    }
    add_map(self, made);
    self->references++;
    *begun = made;
    return CL_SUCCESS;
}

static void end_map(object *self, staged_map *map, cl_int code) {
    staged_map **link = &allocation_of(self)->staged_maps;
    while (*link != map)
        link = &(*link)->next;
    map->is_filling = false;
    if (code != CL_SUCCESS) {
        *link = map->next;
        free_map(NULL, code, map);
    }
    object_release(self);
}

static void *CL_API_CALL map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                    cl_map_flags flags, size_t offset, size_t bytes,
                                    WAIT_PARAMETERS, cl_int *code_out) {
    staged_map *map = NULL;
    lock();
    object *self = object_as(buffer, MEMORY);
    bool is_away = is_live(self) && self->is_proxy && !allocation_of(self->memory.root)->device;
    cl_int code = is_away ? validate_map(self, flags, span_at(offset, bytes)) : CL_SUCCESS;
    if (is_away && code == CL_SUCCESS && should_stage(self))
        code = begin_map(self, flags, span_at(offset, bytes), &map);
    unlock();
    if (code != CL_SUCCESS)
        return created(NULL, code, code_out);
    if (!map)
        return tracked.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, bytes,
                                          WAIT_ARGUMENTS, code_out);
    void *memory = map->memory;
    code = fill_map(map, queue, buffer, blocking, flags, WAIT_ARGUMENTS);
    lock();
    if (code == CL_SUCCESS && event)
        event_stand_for(*event, CL_COMMAND_MAP_BUFFER, NULL, NULL);
    end_map(self, map, code);
    unlock();
    return created(memory, code, code_out);
}

/* Commands before the unmap may use the memory too, so it is freed only when they are over. */
static cl_int empty_map(staged_map *map, cl_command_queue queue, cl_mem buffer, WAIT_PARAMETERS) {
    cl_event done;
    cl_int code = map->writes
                      ? tracked.clEnqueueWriteBuffer(queue, buffer, CL_FALSE, map->bytes.begin,
                                                     span_bytes(map->bytes), map->memory,
                                                     wait_count, waits, &done)
                      : enqueue_marker(queue, wait_count, waits, &done);
    if (code != CL_SUCCESS)
        return code;
    (void)driver.clSetEventCallback(done, CL_COMPLETE, free_map, map);
    (void)driver.clFlush(queue);
    if (event)
        *event = done;
    else
        (void)tracked.clReleaseEvent(done);
    return CL_SUCCESS;
}

static cl_int CL_API_CALL unmap(cl_command_queue queue, cl_mem buffer, void *memory,
                                WAIT_PARAMETERS) {
    lock();
    object *self = object_as(buffer, MEMORY);
    staged_map **link = is_live(self) ? link_to(self, memory) : NULL;
    staged_map *map = link ? *link : NULL;
    bool driver_has_none = link && is_streamed(self->memory.root);
    if (map) {
        *link = map->next;
        self->references++;
    }
    unlock();
    if (!map)
        return driver_has_none
                   ? CL_INVALID_VALUE
                   : tracked.clEnqueueUnmapMemObject(queue, buffer, memory, WAIT_ARGUMENTS);
    cl_int code = empty_map(map, queue, buffer, WAIT_ARGUMENTS);
    lock();
    if (code != CL_SUCCESS)
        add_map(self, map);
    else if (event)
        event_stand_for(*event, CL_COMMAND_UNMAP_MEM_OBJECT, NULL, NULL);
    object_release(self);
    unlock();
    return code;
}

void spill_maps(cl_icd_dispatch *table) {
    table->clEnqueueMapBuffer = map_buffer;
    table->clEnqueueUnmapMemObject = unmap;
}
