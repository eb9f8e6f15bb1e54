/* The tracker: the one table of a program's objects, with their references, their sizes and their
 * kernels' arguments. A front such as opencl/ feeds it from the program's calls, and the policy
 * reads it. It knows no API's types, and all of its functions need the lock held. */
#ifndef SPW_INTERPOSE_TRACKER_H
#define SPW_INTERPOSE_TRACKER_H

#include <string.h>

#include "base/spans.h"
#include "interpose/handles.h"
#include "interpose/protocol.h"

typedef enum object_kind {
    NO_OBJECT,
    CONTEXT,
    QUEUE,
    MEMORY, /* a buffer, an image or a pipe */
    PROGRAM,
    KERNEL,
    EVENT,
    SAMPLER,
    SVM, /* shared virtual memory, whose handle is its address */
    OBJECT_KINDS
} object_kind;

typedef struct object object;

typedef enum memory_maker {
    MADE_BY_CORE_API,
    MADE_BY_GRAPHICS,
    MADE_BY_EXTENSION
} memory_maker;

/* A view is a sub-buffer or an image of a buffer. It shares the storage of its root. */
typedef struct tracked_memory {
    object *root;           /* the object itself, unless it is a view of a known parent */
    uint64_t generation;    /* of a root: grows when the driver's objects are replaced */
    uint64_t origin, bytes; /* within the root */
    uint64_t flags;         /* the API's own bits */
    void *host_pointer;     /* the program's memory that backs the object, or the SVM address */
    allocation_kind type;
    memory_maker maker;
    bool is_view; /* also true if the parent is unknown */
} tracked_memory;

typedef enum parameter_kind {
    TAKES_UNKNOWN, /* the driver was not asked, or does not say */
    TAKES_VALUE,
    TAKES_BUFFER,
    TAKES_LOCAL,
    TAKES_IMAGE,
    TAKES_SAMPLER
} parameter_kind;

typedef enum argument_state {
    HOLDS_NOTHING,
    HOLDS_REFUSED, /* the policy has marked a failed attempt to set the argument */
    HOLDS_BYTES,
    HOLDS_LOCAL,
    HOLDS_NULL,
    HOLDS_OBJECT,
    HOLDS_FOREIGN /* a handle or an address that the tracker does not know */
} argument_state;

typedef struct kernel_argument {
    argument_state state;
    size_t bytes; /* of the value or the local memory; for an SVM pointer, its offset */
    void *value;
    object *object;
    uint64_t start;      /* the byte of that object at which a CUDA pointer points */
    void *refusal;       /* the policy's own note on HOLDS_REFUSED */
    uint64_t generation; /* of a proxy when the driver was given its object; zero for none */
    /* The parameter, if the policy asks for descriptions. */
    parameter_kind takes;
    bool is_constant, is_read_only;
    size_t element_bytes; /* of the value, or of what it points to; zero if unknown */
    char name[64], type[64];
} kernel_argument;

/* Emptied once the kernel has ended and no command holds it. */
typedef struct tracked_kernel {
    char *name;
    uint32_t count;
    kernel_argument *arguments;
    bool follows_pointers; /* it may use memory that no argument names */
} tracked_kernel;

/* An object goes in three steps. It is *released* when the program drops its last reference. It
 * *ends* when it has no dependents either, which is when the driver would destroy it. Its struct is
 * freed when nothing holds it any more, so a kernel's argument can outlast the buffer it names. */
struct object {
    void *handle; /* NULL while the object is not in the table */
    object_kind kind;
    bool is_proxy;    /* the policy made the handle up, so the driver must never see it */
    bool is_borrowed; /* the driver handed the handle out again after the release */
    bool has_ended;
    size_t holders;
    object *context; /* a context's is itself; NULL if unknown */
    object *parent;  /* of a view */
    union {
        struct {
            void **handles;
            size_t count;
        } devices; /* of a context */
        struct {
            void *device;
            bool is_in_order;
        } queue;
        tracked_memory memory;
        tracked_kernel kernel;
    };
    size_t references;
    size_t dependents;   /* the views of a memory object, or the objects of a context */
    record_id site;      /* where the program made the object, if the policy asks */
    max_align_t state[]; /* the policy's own, zeroed at first */
};

/* Makes an object with one reference that is not in the table yet. NULL without memory. */
object *object_create(object_kind kind, object *context);
/* Makes a new memory object a view of `parent`, from `offset` bytes into the parent. */
void object_set_parent(object *self, object *parent, uint64_t offset);
/* Puts the object into the table. An earlier object with this handle ends, since the driver has
 * evidently destroyed it. False without memory. */
bool object_publish(object *self, void *handle);
/* Creates and publishes an object that belongs to no context. NULL without memory. */
object *object_publish_new(object_kind kind, void *handle);
/* Drops one of the program's references. This also gives up an object that was never published. */
void object_release(object *self);

/* Keeps the struct, but not the object, alive. Both accept NULL. */
static inline void object_hold(object *self) {
    if (self)
        self->holders++;
}

void object_let_go(object *self);

/* Any bits may be looked up. object_find also gives the released objects that the policy keeps,
 * while object_as gives only a usable object of that kind. */
object *object_find(const void *handle);
object *object_as(const void *handle, object_kind kind);
/* Steps through the table, which must not change meanwhile. Start with a cursor of zero. */
object *objects_next(size_t *cursor);
/* Takes the lock itself. */
bool handle_is_proxy(const void *handle);
/* The live SVM allocation that contains this address, or NULL. */
object *svm_holding(const void *address);

static inline bool is_memory(const object *self) {
    return self->kind == MEMORY || self->kind == SVM;
}

static inline span span_at(uint64_t offset, uint64_t bytes) {
    return (span){offset, add_or_max(offset, bytes)};
}

static inline span memory_in_root(const object *self, span part) {
    return (span){self->memory.origin + part.begin, self->memory.origin + part.end};
}

static inline span addresses_at(const void *start, uint64_t bytes) {
    return span_at((uintptr_t)start, bytes);
}

/* The bytes at `address`, counted from the start of the SVM allocation that holds the address. */
static inline span svm_part(const object *self, const void *address, uint64_t bytes) {
    return span_at((uintptr_t)address - (uintptr_t)self->memory.host_pointer, bytes);
}

/* Notes that the program may have objects of this kind that the tracker has not seen. */
void objects_escape(object_kind kind);
bool objects_escaped(object_kind kind);

/* Replaces an argument. `value` is copied for HOLDS_BYTES, and `held` is NULL unless the state is
 * HOLDS_OBJECT. */
void argument_set(kernel_argument *self, argument_state state, size_t bytes, const void *value,
                  object *held);

/* The memory object or SVM allocation behind an argument, or NULL. */
static inline object *argument_memory(const kernel_argument *self) {
    object *held = self->object;
    return held && held->handle && is_memory(held) ? held : NULL;
}

/* Reads an argument's value as a handle. NULL if the value cannot be a handle. */
static inline void *handle_in(size_t bytes, const void *value) {
    void *handle = NULL;
    if (value && bytes == sizeof handle)
        memcpy(&handle, value, sizeof handle);
    return handle;
}

/* ---- user_events.c: the user events that the program has yet to set, and the queues that wait for
 * them. Waiting for such a queue would be waiting for the program itself. */

/* False without memory. */
bool user_event_add(void *event);
/* False if the event was not an unset user event. */
bool user_event_remove(void *event);

/* Notes a command that waits for the events in `waits`. `event` is its own, or NULL. */
void user_events_follow(void *queue, void *const *waits, size_t wait_count, void *event);

/* Needs no lock. */
bool user_events_are_unset(void);
/* False only if no command waits for one. Commands that are not followed must make events escape.
 */
bool user_events_may_block(void);

/* Whether a command of the queue is known to wait for an unset user event, directly or through
 * other commands. False proves nothing, since the commands of extensions are not followed. */
bool user_events_block(const void *queue);
/* The same for a command that would wait for these events. */
bool user_events_block_any(void *const *events, size_t count);

#endif
