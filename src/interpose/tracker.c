/* The table of objects, and their lifetimes. */
#include "interpose/tracker.h"

#include <search.h>
#include <stdlib.h>

#include "interpose/lock.h"
#include "interpose/policy.h"

enum {
    SLAB_OBJECTS = 1024
};

static handles objects;
static void *svm_by_address;
static bool escaped[OBJECT_KINDS];
/* A released object that the policy keeps leaves the table only when the driver uses its handle
 * again. A struct from malloc could take the place that the driver's next object would have had,
 * and so drive every object to a new address. Such a policy therefore gets its structs from slabs,
 * and reuses them. The spare structs are linked through `parent`. */
static object *spares;

object *object_find(const void *handle) {
    return handles_find(&objects, handle);
}

object *object_as(const void *handle, object_kind kind) {
    object *found = handles_find(&objects, handle);
    if (!found || found->kind != kind)
        return NULL;
    return !active_policy->keeps_released || found->references || found->is_borrowed ? found : NULL;
}

object *objects_next(size_t *cursor) {
    while (*cursor < objects.capacity)
        if (objects.entries[(*cursor)++].key)
            return objects.entries[*cursor - 1].value;
    return NULL;
}

bool handle_is_proxy(const void *handle) {
    lock();
    const object *self = object_as(handle, MEMORY);
    bool is_proxy = self && self->is_proxy;
    unlock();
    return is_proxy;
}

/* Ranges that overlap compare equal. */
static int compare_ranges(const void *first, const void *second) {
    const tracked_memory *a = &((const object *)first)->memory;
    const tracked_memory *b = &((const object *)second)->memory;
    uintptr_t a_start = (uintptr_t)a->host_pointer, b_start = (uintptr_t)b->host_pointer;
    if (a_start < b_start)
        return b_start - a_start < a->bytes ? 0 : -1;
    return a_start - b_start < b->bytes ? 0 : 1;
}

static object *svm_overlapping(const object *range) {
    object **found = tfind(range, &svm_by_address, compare_ranges);
    return found ? *found : NULL;
}

object *svm_holding(const void *address) {
    return svm_overlapping(&(object){.memory = {.host_pointer = (void *)address, .bytes = 1}});
}

void objects_escape(object_kind kind) {
    escaped[kind] = true;
}

bool objects_escaped(object_kind kind) {
    return escaped[kind];
}

static void add_spare(object *self) {
    self->parent = spares;
    spares = self;
}

/* Gives a zeroed struct, or NULL without memory. */
static object *allocate(void) {
    size_t bytes = round_up(sizeof(object) + active_policy->state_bytes, _Alignof(object));
    if (!active_policy->keeps_released)
        return calloc(1, bytes);
    char *slab = spares ? NULL : calloc(SLAB_OBJECTS, bytes);
    for (size_t i = 0; slab && i < SLAB_OBJECTS; i++)
        add_spare((void *)(slab + i * bytes));
    object *self = spares;
    if (!self)
        return NULL;
    spares = self->parent;
    return memset(self, 0, bytes);
}

void object_let_go(object *self) {
    if (!self || --self->holders > 1)
        return;
    bool is_only_in_table = self->holders == 1 && self->handle;
    if (self->kind == KERNEL && (self->holders == 0 || is_only_in_table)) {
        free(self->kernel.name);
        free(self->kernel.arguments);
        self->kernel = (tracked_kernel){0};
    }
    if (self->holders > 0)
        return;
    if (self->kind == CONTEXT)
        free(self->devices.handles);
    else
        object_let_go(self->context);
    object_let_go(self->parent);
    if (active_policy->keeps_released)
        add_spare(self);
    else
        free(self);
}

static object *depend_on(object *owner) {
    if (owner)
        owner->dependents++;
    object_hold(owner);
    return owner;
}

object *object_create(object_kind kind, object *context) {
    object *self = allocate();
    if (!self)
        return NULL;
    self->kind = kind;
    self->references = self->holders = 1;
    self->context = kind == CONTEXT ? self : depend_on(context);
    if (is_memory(self))
        self->memory = (tracked_memory){
            .type = kind == SVM ? KIND_SVM : KIND_BUFFER, .root = self, .generation = 1};
    return self;
}

void object_set_parent(object *self, object *parent, uint64_t offset) {
    self->parent = depend_on(parent);
    self->memory.is_view = true;
    self->memory.root = parent->memory.root;
    self->memory.origin = parent->memory.origin + offset;
}

/* The caller takes the table's hold over. */
static void unpublish(object *self) {
    handles_remove(&objects, self->handle);
    self->handle = NULL;
}

static void drop_dependent(object *owner);

/* The caller holds the object. A borrowed object may be retained and released after its end. */
static void end(object *self) {
    if (self->has_ended)
        return;
    self->has_ended = true;
    if (active_policy->ended)
        active_policy->ended(self);
    for (uint32_t i = 0; self->kind == KERNEL && i < self->kernel.count; i++)
        argument_set(&self->kernel.arguments[i], HOLDS_NOTHING, 0, NULL, NULL);
    if (self->handle && !active_policy->keeps_released) {
        unpublish(self);
        self->holders--;
    }
    drop_dependent(self->parent);
    if (self->kind != CONTEXT)
        drop_dependent(self->context);
    self->holders--; /* the hold that object_create began with */
}

static void drop_dependent(object *owner) {
    if (owner && --owner->dependents == 0 && owner->references == 0)
        end(owner);
}

static void note_last_release(object *self) {
    if (self->kind == SVM && svm_overlapping(self) == self)
        (void)tdelete(self, &svm_by_address, compare_ranges);
    if (active_policy->released)
        active_policy->released(self);
}

void object_release(object *self) {
    if (self->references == 0 || --self->references > 0)
        return;
    object_hold(self);
    note_last_release(self);
    if (self->dependents == 0)
        end(self);
    object_let_go(self);
}

bool object_publish(object *self, void *handle) {
    object *stale;
    while ((stale = object_find(handle)) ||
           (self->kind == SVM && (stale = svm_overlapping(self)))) {
        /* The handle goes first, so that the policy does not give a dead handle to the driver. */
        unpublish(stale);
        if (stale->references)
            note_last_release(stale);
        stale->references = 0;
        end(stale);
        object_let_go(stale);
    }
    if (!handles_put(&objects, handle, self))
        return false;
    self->handle = handle;
    object_hold(self);
    return self->kind != SVM || tsearch(self, &svm_by_address, compare_ranges);
}

object *object_publish_new(object_kind kind, void *handle) {
    object *self = object_create(kind, NULL);
    if (self && !object_publish(self, handle)) {
        object_release(self);
        return NULL;
    }
    return self;
}

void argument_set(kernel_argument *self, argument_state state, size_t bytes, const void *value,
                  object *held) {
    if (self->value && (state != HOLDS_BYTES || bytes != self->bytes)) {
        free(self->value);
        self->value = NULL;
    }
    if (state == HOLDS_BYTES && !self->value && !(self->value = malloc(max_u64(bytes, 1))))
        state = HOLDS_FOREIGN;
    if (state == HOLDS_BYTES)
        memcpy(self->value, value, bytes);
    object_hold(held);
    object_let_go(self->object);
    self->object = held;
    self->state = state;
    self->bytes = bytes;
}
