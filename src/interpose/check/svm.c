/* Shared virtual memory. */
#include <search.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "interpose/check/calls.h"
#include "interpose/check/memory.h"
#include "interpose/check/pending.h"
#include "interpose/check/tripwires.h"
#include "interpose/guard.h"

static void *allocations;

static int compare_addresses(const void *a, const void *b) {
    const object *first = a, *second = b;
    uintptr_t start = (uintptr_t)first->handle, other = (uintptr_t)second->handle;
    return start + first->memory.bytes <= other ? -1 : other + second->memory.bytes <= start;
}

object *svm_holding(const void *pointer) {
    if (!allocations)
        return NULL;
    object key = {.handle = (void *)pointer, .memory.bytes = 1};
    object **found = tfind(&key, &allocations, compare_addresses);
    return found ? *found : NULL;
}

static span part_of(const object *self, const void *pointer, size_t bytes) {
    uint64_t start = (uintptr_t)pointer - (uintptr_t)self->handle;
    return (span){start, add_or_max(start, bytes)};
}

static void report_freed(const object *freed) {
    report(&(diagnosis){LIFETIME, .other_site = freed->released_at, .other_role = "freed",
                        .fix = "Free shared memory once, after its last use has finished."},
           "%s was given the shared allocation %p, which was freed already",
           current_call->entry->name, freed->handle);
}

bool svm_admit(const void *pointer, size_t bytes) {
    const object *self = svm_holding(pointer);
    if (self)
        return memory_admit_span(self, part_of(self, pointer, bytes));
    self = object_find(pointer);
    if (self && self->kind == SVM)
        report_freed(self);
    return !self || self->kind != SVM;
}

static bool is_coarse(const object *self) {
    return !(self->memory.flags & CL_MEM_SVM_FINE_GRAIN_BUFFER);
}

static void adopt(object *self, cl_svm_mem_flags flags, size_t bytes) {
    self->memory =
        (struct memory){.root = self, .bytes = bytes, .flags = flags, .type = CL_MEM_OBJECT_BUFFER};
    memory_charge(self, bytes);
    if (!tsearch(self, &allocations, compare_addresses) || !is_coarse(self))
        return;
    finding_record *alarm = report(
        &(diagnosis){MAPPING, DORMANT,
                     .fix = "Put host accesses between clEnqueueSVMMap and clEnqueueSVMUnmap."},
        "the host used coarse-grained memory from clSVMAlloc without mapping it");
    if (tripwire_is_due(alarm))
        (void)tripwires_lay(
            &(watch){.owner = self, .start = self->handle, .bytes = bytes, .touched = alarm});
}

static void *CL_API_CALL allocate(cl_context context, cl_svm_mem_flags flags, size_t bytes,
                                  cl_uint alignment) {
    lock();
    bool allowed = memory_admit_size(bytes);
    unlock();
    void *pointer = allowed ? below.clSVMAlloc(context, flags, bytes, alignment) : NULL;
    object *self = pointer ? object_add(SVM, pointer) : NULL;
    lock();
    if (self)
        adopt(self, flags, bytes);
    else if (!pointer && !current_call->explained)
        report(&(diagnosis){API_ERROR, SUSPECT,
                            .fix = "Check CL_DEVICE_SVM_CAPABILITIES for these flags."},
               "clSVMAlloc(flags = 0x%" PRIx64 ", size = %zu, alignment = %u) returned NULL",
               (uint64_t)flags, bytes, alignment);
    if (!pointer)
        objects_note_failure(SVM, current_call->explanation);
    unlock();
    return pointer;
}

static bool release(void *pointer) {
    lock();
    object *self = object_as(pointer, SVM);
    bool allowed = !pointer || object_admit(pointer, SVM, "the pointer");
    if (self && allowed) {
        (void)tdelete(self, &allocations, compare_addresses);
        (void)object_release(pointer);
    }
    unlock();
    return allowed;
}

static void CL_API_CALL free_now(cl_context context, void *pointer) {
    if (release(pointer))
        below.clSVMFree(context, pointer);
}

/* With a function of its own, the program frees them there. */
static cl_int CL_API_CALL free_later(cl_command_queue queue, cl_uint count, void *pointers[],
                                     void(CL_CALLBACK *function)(cl_command_queue, cl_uint,
                                                                 void *[], void *),
                                     void *user, cl_uint wait_count, const cl_event *waits,
                                     cl_event *event) {
    for (cl_uint i = 0; pointers && !function && i < count; i++)
        if (!release(pointers[i]))
            return CL_INVALID_VALUE;
    return below.clEnqueueSVMFree(queue, count, pointers, function, user, wait_count, waits, event);
}

static cl_int CL_API_CALL map(cl_command_queue queue, cl_bool blocking, cl_map_flags flags,
                              void *pointer, size_t bytes, cl_uint wait_count,
                              const cl_event *waits, cl_event *event) {
    lock();
    bool allowed = svm_admit(pointer, bytes);
    unlock();
    cl_int code = allowed ? below.clEnqueueSVMMap(queue, blocking, flags, pointer, bytes,
                                                  wait_count, waits, event)
                          : CL_INVALID_VALUE;
    lock();
    object *self = code == CL_SUCCESS ? svm_holding(pointer) : NULL;
    if (self && is_coarse(self))
        mapping_add(self, pointer, part_of(self, pointer, bytes), flags, blocking);
    unlock();
    return code;
}

static cl_int CL_API_CALL unmap(cl_command_queue queue, void *pointer, cl_uint wait_count,
                                const cl_event *waits, cl_event *event) {
    lock();
    object *self = svm_holding(pointer);
    bool allowed =
        svm_admit(pointer, 0) && (!self || !is_coarse(self) || mapping_remove(self, pointer));
    unlock();
    return allowed ? below.clEnqueueSVMUnmap(queue, pointer, wait_count, waits, event)
                   : CL_INVALID_VALUE;
}

/* Either side of a copy may be ordinary memory, even at an address that was once shared. */
static bool admit_side(const void *pointer, size_t bytes, bool written) {
    lock();
    object *self = svm_holding(pointer);
    bool allowed = !self || svm_admit(pointer, bytes);
    if (self && written)
        self->memory.uploads++;
    if (written)
        pending_excuse_senders(pointer, bytes);
    unlock();
    return allowed;
}

static cl_int CL_API_CALL copy(cl_command_queue queue, cl_bool blocking, void *to, const void *from,
                               size_t bytes, cl_uint wait_count, const cl_event *waits,
                               cl_event *event) {
    if (!admit_side(to, bytes, true) || !admit_side(from, bytes, false))
        return CL_INVALID_VALUE;
    cl_int code =
        below.clEnqueueSVMMemcpy(queue, blocking, to, from, bytes, wait_count, waits, event);
    lock();
    if (code == CL_SUCCESS && !blocking && !svm_holding(to))
        pending_add(HOST_RECEIVES, NULL, to, bytes);
    if (code == CL_SUCCESS && !blocking && !svm_holding(from))
        pending_add(HOST_SENDS, NULL, from, bytes);
    unlock();
    return code;
}

static cl_int CL_API_CALL fill(cl_command_queue queue, void *pointer, const void *pattern,
                               size_t pattern_bytes, size_t bytes, cl_uint wait_count,
                               const cl_event *waits, cl_event *event) {
    return admit_side(pointer, bytes, true)
               ? below.clEnqueueSVMMemFill(queue, pointer, pattern, pattern_bytes, bytes,
                                           wait_count, waits, event)
               : CL_INVALID_VALUE;
}

void check_svm(cl_icd_dispatch *table) {
    table->clSVMAlloc = allocate;
    table->clSVMFree = free_now;
    table->clEnqueueSVMFree = free_later;
    table->clEnqueueSVMMap = map;
    table->clEnqueueSVMUnmap = unmap;
    table->clEnqueueSVMMemcpy = copy;
    table->clEnqueueSVMMemFill = fill;
}
