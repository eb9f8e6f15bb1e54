/* What is known about each of the program's objects. A released one is remembered until the driver
 * uses its handle again, so pointers to these stay valid; `serial` tells the two apart. */
#ifndef SPW_INTERPOSE_CHECK_OBJECTS_H
#define SPW_INTERPOSE_CHECK_OBJECTS_H

#include "interpose/check/findings.h"
#include "interpose/check/replay/capture.h"

typedef enum object_kind {
    NO_OBJECT,
    CONTEXT,
    QUEUE,
    MEMORY,
    PROGRAM,
    KERNEL,
    EVENT,
    SAMPLER,
    SVM,
    OBJECT_KINDS
} object_kind;

typedef struct kind_facts {
    const char *type, *noun, *release_call;
    cl_int invalid;
} kind_facts;

extern const kind_facts kinds[OBJECT_KINDS];

/* A command's place among all commands, and the queue that it is in. */
typedef struct position {
    const struct object *queue;
    uint64_t number;
} position;

typedef struct object {
    void *handle;
    object_kind kind;
    bool lent;   /* the driver handed it out again, so it may outlive the program's references */
    bool pooled; /* counted as such in its tally */
    uint64_t serial, references, ordinal;
    struct object *context;
    tally_record *tally;
    record_id site, released_at;
    union {
        struct {
            struct device *first;
            uint64_t global_bytes, allocation_bytes; /* over all its devices */
        } devices;
        struct device *queue_device;
        struct memory {
            struct object *root; /* itself, unless it is a view of another */
            uint64_t origin, bytes, counted_bytes;
            cl_mem_flags flags;
            cl_mem_object_type type;
            /* The rest is kept in the root. */
            written_spans *written; /* NULL if all of it is */
            uint64_t uploads;
            struct mapping *mappings;
        } memory;
        struct {
            const struct source *source;
            finding_record *failure;
        } program;
        struct kernel *kernel;
        struct {
            position position;
            bool unset; /* a user event that holds commands back */
        } event;
    };
} object;

/* Alive or released; NULL for a handle never seen. */
object *object_find(const void *handle);
/* NULL unless the handle is a usable object of that kind. */
object *object_as(const void *handle, object_kind kind);

/* Notes an object that the call in progress made. NULL without memory. Takes the lock itself. */
object *object_add(object_kind kind, void *handle);

/* Reports a handle that is null, stale, of another kind or of another context than the call's.
 * `role` names it in the message. */
bool object_admit(const void *handle, object_kind kind, const char *role);

/* Before the driver is told: another thread may get the same handle at once. */
bool object_release(const void *handle);

/* Objects of this kind may come into being unseen from now on. */
void objects_escape(object_kind kind);
bool objects_escaped(object_kind kind);

/* The call in progress failed to make an object: the null handle's later uses follow from that. */
void objects_note_failure(object_kind kind, finding_record *cause);

/* Blames the last attempt to make such an object, if it failed and nothing shows it was a probe. */
bool objects_blame_fresh_failure(object_kind kind);

/* The program launched a kernel or waited for results. */
void objects_note_work(void);

#endif
