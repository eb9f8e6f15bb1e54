/* What the checks know about a program's objects, beyond what the tracker knows. Each function with
 * "admit" in its name reports what is wrong, and tells whether the driver may see the call. */
#ifndef SPW_INTERPOSE_CHECK_OBJECTS_H
#define SPW_INTERPOSE_CHECK_OBJECTS_H

#include "interpose/check/check.h"
#include "interpose/check/replay/capture.h"

/* The lower of the device's own limit and the recorded device's. */
typedef struct device_limit {
    uint64_t value;
    const char *device; /* the name of the device that sets the limit */
    bool recorded;
} device_limit;

typedef struct checked_device {
    cl_device_id handle;
    char name[128];
    device_limit global, allocation, local, constant, group;
    size_t items[3];
    uint64_t alignment, constant_arguments;
    bool uneven_groups, maps_in_place;
    uint64_t allocated_bytes;
} checked_device;

typedef struct examined_kernel examined_kernel;

/* Each recipe is kept once, for as long as the process runs. */
typedef struct program_source {
    text recipe;
    const char *code, *options; /* within the recipe */
    examined_kernel *kernels;   /* those that have been launched */
} program_source;

typedef struct memory_mapping {
    struct memory_mapping *next;
    void *pointer;
    span part; /* of the root */
    bool writes;
    record_id site;
} memory_mapping;

/* Of a view, only `image` is used. */
typedef struct checked_memory {
    uint64_t id; /* from 1; unlike a handle or an address, it is never used again */
    struct checked_image {
        /* The layers of an array follow its last dimension. The width is 0 if it is unknown, and
         * for a mipmap, whose origins also name a level. */
        size_t pixels[3];
        size_t pixel_bytes;
        cl_mem_object_type type;
        cl_image_format format;
    } image;
    uint64_t charged_bytes;
    written_spans *written; /* NULL if all bytes are written */
    uint64_t uploads;
    memory_mapping *mappings;
    object *next_in_place; /* in the list of objects that use the program's own memory */
} checked_memory;

typedef struct checked_kernel {
    bool misnumbered;
    /* What the driver says of the kernel on the device of its last launch. */
    size_t most_items, required[3];
    uint64_t own_local_bytes;
} checked_kernel;

/* The policy's state in every object. */
typedef struct checked_object {
    tally_record *tally;
    uint64_t ordinal; /* among the objects of its tally */
    bool is_pooled;
    record_id released_at;
    checked_device *device; /* a context's first, a queue's, or that of a kernel's last launch */
    program_source *source; /* of a program or a kernel; NULL if unknown */
    bool source_is_inexact; /* its macros may differ from those that a device's compiler had */
    union {
        struct {
            uint64_t global_bytes, allocation_bytes; /* over all its devices */
        } context;
        checked_memory memory;
        finding_record *build_failure;
        checked_kernel kernel;
        struct checked_queue {
            uint64_t id;      /* from 1 */
            uint64_t barrier; /* the command that all later ones wait for, or 0 */
        } queue;
        uint64_t command; /* of an event, or 0 */
    };
} checked_object;

static inline checked_object *checked(const object *self) {
    return (void *)self->state;
}

/* ---- objects.c */

typedef struct kind_facts {
    const char *type, *noun, *release_call;
    cl_int invalid;
} kind_facts;

extern const kind_facts kinds[OBJECT_KINDS];

/* Refuses a handle that is null, stale, of another kind or of another context than the call's.
 * `role` names the handle in the message. */
bool object_admit(const void *handle, object_kind kind, const char *role);

/* The call in progress failed to make an object: the null handle's later uses follow from that. */
void objects_note_failure(object_kind kind);
/* Blames the last attempt to make such an object, if it failed and nothing shows it was a trial. */
bool objects_blame_fresh_failure(object_kind kind);
/* The program launched a kernel or waited for results. */
void objects_note_work(void);

/* ---- devices.c */

/* NULL without memory. */
checked_device *device_of(cl_device_id handle);
/* The device of a queue, or NULL if the queue is unknown. */
checked_device *device_of_queue(const void *queue);
bool device_admit(cl_device_id handle);
/* Whether the call in progress failed because an earlier search found no device. */
bool device_search_explains(void);
/* Lowers a query's answer to the recorded device's, so that a program that adapts is not blamed. */
void device_adjust_answer(cl_uint name, void *value);
void context_added(object *context);

/* ---- memory.c. A span counts from the start of `self`, also in a sub-buffer. */

static inline checked_memory *root_state(const object *self) {
    return &checked(self->memory.root)->memory;
}

static inline span memory_whole(const object *self) {
    return (span){0, self->memory.bytes};
}

static inline bool spans_overlap(span a, span b) {
    return a.begin < b.end && b.begin < a.end;
}

void memory_added(object *self);
/* May be called more than once. */
void memory_forget(object *self);
uint64_t memory_largest_bytes(void);
/* Whether kernels may write these host addresses in place. */
bool memory_is_used_in_place(span addresses);
void memory_mark_written(const object *self, span part);
written_spans memory_written(const object *self, span part);
/* Refuses a range that leaves its SVM allocation, or that was freed. Other memory passes. */
bool svm_admit(const void *pointer, size_t bytes);

/* ---- regions.c */

bool memory_admit_span(const object *self, span part);
/* `image` is NULL if the driver has refused it. */
void region_check_new_image(cl_mem image, size_t width, size_t row_pitch);
/* For a use of a known buffer or image. */
bool region_admit(const submission *call, const memory_use *use);

/* ---- transfers.c: every command but launches */

cl_int transfer_admit(const submission *call);
void transfer_conclude(const submission *call);
/* Finds a mapping that forbids this use by the device. */
const memory_mapping *mapping_against(const object *self, span part, bool writes);
void report_mapped(const memory_mapping *held, certainty weight, const char *user,
                   const char *kernel, const char *argument);
void mappings_forget(object *self);

/* ---- arguments.c, launches.c and capturing.c */

cl_int argument_admit(const argument_change *change);
void argument_refused(const argument_change *change, cl_int code);
cl_int launch_admit(const submission *call);
void launch_conclude(const submission *call);

typedef struct checked_launch {
    const submission *call;
    const tracked_kernel *kernel;
    checked_kernel *facts;
    program_source *source;
    const checked_device *device;
    launch_shape shape;        /* with local sizes of zero where the driver chooses */
    examined_kernel *examined; /* or NULL */
    uint64_t strays;           /* see bounds_check */
} checked_launch;

/* Checks a value's size against what the device's compiler has said of its type. */
cl_int argument_admit_layout(const checked_launch *launch, cl_uint index);

void capturing_start(void);
/* Saves the launch if it is a new one. The lock is released while its inputs are waited for. */
void capture_launch(const checked_launch *self);

#endif
