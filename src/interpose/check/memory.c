#include "interpose/check/memory.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "interpose/check/calls.h"
#include "interpose/check/devices.h"
#include "interpose/check/tripwires.h"
#include "interpose/guard.h"

#define IN_HOST_MEMORY (CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR)

typedef struct backing {
    struct backing *next;
    const object *owner;
    span addresses;
} backing;

static backing *backings;
static uint64_t largest_bytes;

uint64_t memory_largest_bytes(void) {
    return largest_bytes;
}

bool memory_backs_buffer(const void *pointer, size_t bytes) {
    span addresses = {(uintptr_t)pointer, (uintptr_t)pointer + bytes};
    for (const backing *at = backings; at; at = at->next)
        if (spans_overlap(at->addresses, addresses))
            return true;
    return svm_holding(pointer) != NULL;
}

static void note_backing(const object *self) {
    void *host = NULL;
    (void)driver.clGetMemObjectInfo(self->handle, CL_MEM_HOST_PTR, sizeof host, &host, NULL);
    backing *added = malloc(sizeof *added);
    if (!added)
        return;
    *added = (backing){backings, self, {(uintptr_t)host, (uintptr_t)host + self->memory.bytes}};
    backings = added;
}

static void drop_backing(const object *self) {
    for (backing **link = &backings; *link; link = &(*link)->next) {
        backing *found = *link;
        if (found->owner == self) {
            *link = found->next;
            free(found);
            return;
        }
    }
}

static device *device_charged(const object *self) {
    return self->context && self->context->kind == CONTEXT ? self->context->devices.first : NULL;
}

void memory_charge(object *self, uint64_t bytes) {
    device *holder = device_charged(self);
    largest_bytes = max_u64(largest_bytes, bytes);
    if (!holder)
        return;
    uint64_t most = self->context->devices.global_bytes, before = holder->allocated_bytes;
    self->memory.counted_bytes = bytes;
    holder->allocated_bytes += bytes;
    if (before <= most && holder->allocated_bytes > most && !current_call->explained)
        report(&(diagnosis){OVER_ALLOCATION,
                            .fix = "Release buffers sooner or work in pieces. A driver may accept "
                                   "this and fail at a later use; `spillway exec` can spill."},
               "%s of %s brings the live allocations to %s, but %s has %s of global memory",
               current_call->entry->name, sized(bytes).text, sized(holder->allocated_bytes).text,
               holder->global.device, sized(most).text);
}

static bool ask(const object *self, cl_mem_info name, size_t capacity, void *value) {
    return driver.clGetMemObjectInfo(self->handle, name, capacity, value, NULL) == CL_SUCCESS;
}

void memory_adopt(object *self) {
    struct memory *memory = &self->memory;
    size_t bytes = 0, origin = 0;
    cl_mem parent = NULL;
    memory->root = self;
    if (!ask(self, CL_MEM_SIZE, sizeof bytes, &bytes) ||
        !ask(self, CL_MEM_FLAGS, sizeof memory->flags, &memory->flags) ||
        !ask(self, CL_MEM_TYPE, sizeof memory->type, &memory->type))
        bytes = SIZE_MAX;
    memory->bytes = bytes;
    if (ask(self, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem), &parent) && parent) {
        const object *whole = object_as(parent, MEMORY);
        if (whole && ask(self, CL_MEM_OFFSET, sizeof origin, &origin)) {
            memory->root = whole->memory.root;
            memory->origin = whole->memory.origin + origin;
        }
        return;
    }
    if (memory->flags & CL_MEM_USE_HOST_PTR)
        note_backing(self);
    else if (!(memory->flags & CL_MEM_COPY_HOST_PTR) &&
             starts_with(current_call->entry->name, "clCreateBuffer"))
        memory->written = calloc(1, sizeof *memory->written);
    if (!(memory->flags & IN_HOST_MEMORY) && bytes != SIZE_MAX)
        memory_charge(self, bytes);
}

/* Sub-buffers may outlive it; they then count as written throughout. */
void memory_forget(object *self) {
    if (self->memory.counted_bytes && device_charged(self))
        device_charged(self)->allocated_bytes =
            subtract_or_zero(device_charged(self)->allocated_bytes, self->memory.counted_bytes);
    self->memory.counted_bytes = 0;
    free(self->memory.written);
    self->memory.written = NULL;
    if (self->memory.flags & CL_MEM_USE_HOST_PTR)
        drop_backing(self);
    mappings_forget(self);
    tripwires_lift(self);
}

/* False if the set has no room for another span. */
static bool add_span(written_spans *set, span added) {
    size_t kept = 0, place = 0;
    for (size_t i = 0; i < set->count; i++) {
        span old = set->spans[i];
        if (old.end < added.begin || old.begin > added.end) {
            place += old.end < added.begin;
            set->spans[kept++] = old;
        } else {
            added = (span){min_u64(old.begin, added.begin), max_u64(old.end, added.end)};
        }
    }
    if (kept == MOST_SPANS)
        return false;
    memmove(&set->spans[place + 1], &set->spans[place], (kept - place) * sizeof(span));
    set->spans[place] = added;
    set->count = kept + 1;
    return true;
}

/* A pattern too scattered to keep counts as all written, which can only hide a mistake. */
void memory_mark_written(object *self, span part) {
    struct memory *root = &self->memory.root->memory;
    if (!root->written || part.begin >= part.end)
        return;
    if (!add_span(root->written, memory_in_root(self, part)) ||
        root->written->spans[0].end - root->written->spans[0].begin >= root->bytes) {
        free(root->written);
        root->written = NULL;
    }
}

written_spans memory_written(const object *self, span part) {
    const written_spans *all = self->memory.root->memory.written;
    /* Commands of extensions may have written anything. */
    if (!all || objects_escaped(EVENT))
        return (written_spans){1, {part}};
    written_spans inside = {0};
    span wanted = memory_in_root(self, part);
    for (size_t i = 0; i < all->count; i++)
        if (spans_overlap(all->spans[i], wanted))
            inside.spans[inside.count++] =
                (span){max_u64(all->spans[i].begin, wanted.begin) - self->memory.origin,
                       min_u64(all->spans[i].end, wanted.end) - self->memory.origin};
    return inside;
}

bool memory_admit_span(const object *self, span part) {
    if (part.end <= self->memory.bytes)
        return true;
    report(&(diagnosis){OUT_OF_BOUNDS, .other_site = self->site, .other_role = "created",
                        .fix = "Keep offset + size within the allocation. Both count bytes, not "
                               "elements."},
           "%s reaches %" PRIu64 " bytes from offset %" PRIu64 ", but the %s has only %" PRIu64
           " (CL_INVALID_VALUE)",
           current_call->entry->name, part.end - part.begin, part.begin,
           self->kind == SVM ? "allocation" : "buffer", self->memory.bytes);
    return false;
}

bool memory_admit_host_access(const object *self, bool reads, bool writes) {
    cl_mem_flags flags = self->memory.flags;
    const char *flag = flags & CL_MEM_HOST_NO_ACCESS             ? "CL_MEM_HOST_NO_ACCESS"
                       : reads && flags & CL_MEM_HOST_WRITE_ONLY ? "CL_MEM_HOST_WRITE_ONLY"
                       : writes && flags & CL_MEM_HOST_READ_ONLY ? "CL_MEM_HOST_READ_ONLY"
                                                                 : NULL;
    if (flag)
        report(&(diagnosis){ACCESS_FLAGS, .other_site = self->site, .other_role = "created",
                            .fix = "Create it without that flag."},
               "%s is not allowed on a memory object created with %s (CL_INVALID_OPERATION)",
               current_call->entry->name, flag);
    return !flag;
}

bool memory_admit_size(uint64_t bytes) {
    const object *context = current_call->context;
    const device *first = context ? context->devices.first : NULL;
    if (!first || bytes <= context->devices.allocation_bytes)
        return true;
    bool may_probe = current_call->sees_code || !current_call->entry->has_code;
    report(&(diagnosis){OVER_ALLOCATION, may_probe ? SUSPECT : PROVEN,
                        .fix = "Cut the data into several buffers, each within "
                               "CL_DEVICE_MAX_MEM_ALLOC_SIZE."},
           "%s asks for %" PRIu64 " bytes (%s), but one allocation on %s may have %" PRIu64
           " (CL_INVALID_BUFFER_SIZE)",
           current_call->entry->name, bytes, sized(bytes).text, first->allocation.device,
           context->devices.allocation_bytes);
    return !first->allocation.recorded;
}

static bool admit_size_locked(size_t bytes) {
    lock();
    bool allowed = memory_admit_size(bytes);
    unlock();
    return allowed;
}

static cl_mem CL_API_CALL create_buffer(cl_context context, cl_mem_flags flags, size_t bytes,
                                        void *host, cl_int *code) {
    if (!admit_size_locked(bytes))
        return created(NULL, CL_INVALID_BUFFER_SIZE, code);
    return below.clCreateBuffer(context, flags, bytes, host, code);
}

static cl_mem CL_API_CALL create_buffer_with_properties(cl_context context,
                                                        const cl_mem_properties *properties,
                                                        cl_mem_flags flags, size_t bytes,
                                                        void *host, cl_int *code) {
    if (!admit_size_locked(bytes))
        return created(NULL, CL_INVALID_BUFFER_SIZE, code);
    return below.clCreateBufferWithProperties(context, properties, flags, bytes, host, code);
}

static void explain_region(const object *whole, const cl_buffer_region *region, cl_int code) {
    const device *holder = device_charged(whole);
    if (code != CL_MISALIGNED_SUB_BUFFER_OFFSET || !holder) {
        (void)memory_admit_span(whole,
                                (span){region->origin, add_or_max(region->origin, region->size)});
        return;
    }
    report(&(diagnosis){API_ERROR, .fix = "Start sub-buffers at multiples of "
                                          "CL_DEVICE_MEM_BASE_ADDR_ALIGN, which counts bits."},
           "clCreateSubBuffer: origin %zu is no "
           "multiple of the %" PRIu64 " bytes that %s needs (CL_MISALIGNED_SUB_BUFFER_OFFSET)",
           region->origin, holder->alignment, holder->name);
}

/* Some drivers accept a misaligned origin and fail at its first use. */
static cl_mem CL_API_CALL create_sub_buffer(cl_mem buffer, cl_mem_flags flags,
                                            cl_buffer_create_type type, const void *info,
                                            cl_int *code) {
    cl_mem part = below.clCreateSubBuffer(buffer, flags, type, info, code);
    const cl_buffer_region *region = type == CL_BUFFER_CREATE_TYPE_REGION ? info : NULL;
    lock();
    const object *whole = region ? object_as(buffer, MEMORY) : NULL;
    const device *holder = whole ? device_charged(whole) : NULL;
    if (whole && !part)
        explain_region(whole, region, *code);
    else if (holder && holder->global.value == whole->context->devices.global_bytes &&
             region->origin % holder->alignment != 0)
        explain_region(whole, region, CL_MISALIGNED_SUB_BUFFER_OFFSET);
    unlock();
    return part;
}

void check_memory(cl_icd_dispatch *table) {
    table->clCreateBuffer = create_buffer;
    table->clCreateBufferWithProperties = create_buffer_with_properties;
    table->clCreateSubBuffer = create_sub_buffer;
}
