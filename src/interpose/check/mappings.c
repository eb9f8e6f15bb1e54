/* While memory is mapped it belongs to the host, and afterwards to the device. */
#include <stdlib.h>

#include "base/sizes.h"
#include "interpose/check/calls.h"
#include "interpose/check/devices.h"
#include "interpose/check/memory.h"
#include "interpose/check/pending.h"
#include "interpose/check/tripwires.h"
#include "interpose/guard.h"

#define MAP_WRITES (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION)

const mapping *mapping_against(const object *self, span part, bool writes) {
    for (const mapping *at = self->memory.root->memory.mappings; at; at = at->next)
        if ((writes || at->writes) && spans_overlap(at->part, memory_in_root(self, part)))
            return at;
    return NULL;
}

void report_mapped(const mapping *held, const char *user, const char *kernel,
                   const char *argument) {
    report(&(diagnosis){MAPPING, .kernel = kernel, .argument = argument, .other_site = held->site,
                        .other_role = "mapped",
                        .fix = "Unmap it before this command, and map it again afterwards."},
           "%s %s %s, which is still mapped for %s", user, held->writes ? "uses" : "writes",
           argument ? argument : "memory", held->writes ? "writing" : "reading");
}

static void watch_read_only(const object *self, const mapping *held) {
    finding_record *alarm = report(
        &(diagnosis){MAPPING, DORMANT, .fix = "Map it with CL_MAP_WRITE too."},
        "the host wrote to memory that %s mapped for reading only", current_call->entry->name);
    if (!(self->memory.flags & CL_MEM_USE_HOST_PTR) && tripwire_is_due(alarm))
        (void)tripwires_lay(&(watch){.owner = held,
                                     .start = held->pointer,
                                     .writes_only = true,
                                     .bytes = held->part.end - held->part.begin,
                                     .touched = alarm});
}

void mapping_add(object *self, void *pointer, span part, cl_map_flags flags, cl_bool blocking) {
    struct memory *root = &self->memory.root->memory;
    bool writes = !flags || flags & MAP_WRITES;
    tripwires_lift(self->memory.root);
    for (const mapping *other = root->mappings; other; other = other->next)
        tripwires_lift(other);
    if (writes) {
        memory_mark_written(self, part);
        root->uploads++;
    }
    mapping *added = malloc(sizeof *added);
    if (!added)
        return;
    *added = (mapping){root->mappings, pointer, memory_in_root(self, part), writes, call_site()};
    root->mappings = added;
    if (self->memory.type != CL_MEM_OBJECT_BUFFER)
        return;
    if (!blocking)
        pending_add(HOST_RECEIVES_MAPPING, self, pointer, part.end - part.begin);
    else if (!writes && !added->next)
        watch_read_only(self, added);
}

static void discard(mapping *self) {
    tripwires_lift(self);
    pending_drop(self->pointer, self->part.end - self->part.begin);
    free(self);
}

static void watch_unmapped(const object *self, const mapping *ended) {
    const object *queue = current_call->position.queue;
    bool stays =
        self->kind == SVM || (queue && queue->queue_device && queue->queue_device->maps_in_place &&
                              self->memory.type == CL_MEM_OBJECT_BUFFER);
    const object *root = self->memory.root;
    if (!stays || !root->references || root->memory.mappings ||
        root->memory.flags & (CL_MEM_USE_HOST_PTR | CL_MEM_SVM_FINE_GRAIN_BUFFER))
        return;
    finding_record *alarm = report(
        &(diagnosis){MAPPING, DORMANT, .fix = "Unmap after the last access, or map it again."},
        "the host used the pointer after %s had given the memory back to the device",
        current_call->entry->name);
    if (tripwire_is_due(alarm))
        (void)tripwires_lay(&(watch){.owner = root,
                                     .start = ended->pointer,
                                     .bytes = ended->part.end - ended->part.begin,
                                     .touched = alarm});
}

bool mapping_remove(object *self, void *pointer) {
    for (mapping **link = &self->memory.root->memory.mappings; *link; link = &(*link)->next) {
        mapping *found = *link;
        if (found->pointer != pointer)
            continue;
        *link = found->next;
        mapping ended = *found;
        discard(found);
        watch_unmapped(self, &ended);
        return true;
    }
    /* The mappings of a released parent are forgotten. */
    if (!self->memory.root->references || objects_escaped(EVENT))
        return true;
    if (pointer || !objects_blame_fresh_failure(NO_OBJECT))
        report(&(diagnosis){MAPPING, .fix = "Unmap once, with the pointer that the map returned."},
               "%s: %p is no current mapping of this memory", current_call->entry->name, pointer);
    return false;
}

void mappings_forget(object *self) {
    for (mapping *next; self->memory.mappings; self->memory.mappings = next) {
        next = self->memory.mappings->next;
        discard(self->memory.mappings);
    }
}

static cl_int admit_map(const object *self, span part, cl_map_flags flags) {
    if (!memory_admit_span(self, part))
        return CL_INVALID_VALUE;
    if (!memory_admit_host_access(self, flags & CL_MAP_READ, flags & MAP_WRITES))
        return CL_INVALID_OPERATION;
    const mapping *held = flags & MAP_WRITES ? mapping_against(self, part, false) : NULL;
    if (held)
        report_mapped(held, "clEnqueueMapBuffer", NULL, NULL);
    return CL_SUCCESS;
}

static void *CL_API_CALL map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                    cl_map_flags flags, size_t offset, size_t bytes,
                                    cl_uint wait_count, const cl_event *waits, cl_event *event,
                                    cl_int *code) {
    span part = {offset, add_or_max(offset, bytes)};
    lock();
    object *self = object_as(buffer, MEMORY);
    *code = self ? admit_map(self, part, flags) : CL_SUCCESS;
    unlock();
    void *pointer = *code ? NULL
                          : below.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, bytes,
                                                     wait_count, waits, event, code);
    lock();
    if (self && pointer)
        mapping_add(self, pointer, part, flags, blocking);
    else if (!pointer)
        objects_note_failure(NO_OBJECT, current_call->explanation);
    unlock();
    return pointer;
}

static void *CL_API_CALL map_image(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                   cl_map_flags flags, const size_t *origin, const size_t *region,
                                   size_t *row_pitch, size_t *slice_pitch, cl_uint wait_count,
                                   const cl_event *waits, cl_event *event, cl_int *code) {
    void *pointer = below.clEnqueueMapImage(queue, image, blocking, flags, origin, region,
                                            row_pitch, slice_pitch, wait_count, waits, event, code);
    lock();
    object *self = object_as(image, MEMORY);
    if (self && pointer)
        mapping_add(self, pointer, memory_whole(self), flags, blocking);
    unlock();
    return pointer;
}

static cl_int CL_API_CALL unmap(cl_command_queue queue, cl_mem memory, void *pointer,
                                cl_uint wait_count, const cl_event *waits, cl_event *event) {
    lock();
    object *self = object_as(memory, MEMORY);
    bool mapped = !self || mapping_remove(self, pointer);
    unlock();
    return mapped ? below.clEnqueueUnmapMemObject(queue, memory, pointer, wait_count, waits, event)
                  : CL_INVALID_VALUE;
}

void check_mappings(cl_icd_dispatch *table) {
    table->clEnqueueMapBuffer = map_buffer;
    table->clEnqueueMapImage = map_image;
    table->clEnqueueUnmapMemObject = unmap;
}
