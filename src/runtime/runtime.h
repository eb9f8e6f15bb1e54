/* The three objects behind the public handles: contexts, arrays and kernels. engine.h says what the
 * runtime does with them, and follows a launch through its files. */
#ifndef SPW_RUNTIME_RUNTIME_H
#define SPW_RUNTIME_RUNTIME_H

#include "array/layout.h"
#include "runtime/engine.h"
#include "stream/stream.h"

/* ---- Contexts: context.c and budget.c */

enum {
    /* Twice the deepest pass, so that every pass can see as far ahead as it goes. */
    MOST_RECORDED = 2 * MOST_DEPTH
};

struct bound_call;

/* How a dry run takes part in a context. In a real context, every member is zero. */
typedef struct context_observer {
    void *user;
    /* Opens a stand-in for the device that the context would choose. */
    spw_status (*open_device)(spw_context *context, language language, device **opened);
    /* As in host_tier. */
    spw_status (*wrap_store)(store **store, device *const *device, workers *threads);
    /* Called for each launch before it is recorded, and for each pass before it runs. */
    spw_status (*on_launch)(spw_kernel *kernel, const struct bound_call *call,
                            const program *program);
    void (*on_pass)(spw_context *context, const plan *plan);
    void (*destroy)(void *user);
} context_observer;

struct spw_context {
    spw_options options; /* the context owns the `device` string */
    notes notes;
    spw_report report;
    double busy_since; /* 0 unless running launches */
    host_tier tier;
    device *device; /* NULL until a device is chosen; the stream starts with it */
    stream stream;
    bool noted_shortage;
    text formula_notes;           /* notes given already, so that a loop does not repeat them */
    failure broken;               /* a fault of the device, after which nothing runs */
    launch *chain[MOST_RECORDED]; /* see chain.h */
    size_t chain_count;
    spw_array **arrays;
    size_t array_count, array_capacity;
    void *exposed_arrays; /* a tsearch tree of the arrays whose address the caller knows */
    spw_kernel *kernels;
    context_observer observer;
    spw_delegate delegate;
    struct team *team; /* NULL if one device streams everything */
    spw_device_report lead_report;
};

/* Whether launches compute anything. If not, no public call may hand values to the caller. */
static inline bool context_has_values(const spw_context *self) {
    return !self->observer.open_device;
}

/* Copies an options struct of any version into one of `known_bytes`. NULL gives the defaults. */
MUST_CHECK spw_status options_read(const void *given, void *options, size_t known_bytes);
/* The context destroys the observer, even if this fails. */
MUST_CHECK spw_status context_create(const spw_options *given, context_observer observer,
                                     spw_context **context);
/* Opens a device unless one is open, for work that can be done in either language. */
MUST_CHECK spw_status context_need_any_device(spw_context *self);
/* Brings the report up to date, and asks the caller whether to go on. */
MUST_CHECK spw_status context_proceed(void *context);
/* The time between these two calls counts as running time in the report. */
void context_begin_work(spw_context *self);
void context_end_work(spw_context *self);

/* Takes device memory out of the budget that plans may use, and makes room for it. This runs all
 * recorded launches. */
MUST_CHECK spw_status context_reserve(spw_context *self, uint64_t bytes);
void context_unreserve(spw_context *self, uint64_t bytes);

/* Lets the context's delegate finish what the host's access to the array must wait for, or with
 * NULL everything. Without a delegate it does nothing. */
MUST_CHECK spw_status delegate_settle(spw_context *context, spw_array *array, spw_access mode);

/* ---- Arrays: arrays.c and slices.c */

struct spw_array {
    array_state state; /* first, so that a plan's pointer to its placement leads back here */
    spw_context *context;
    size_t index; /* in the context's `arrays` */
    layout layout;
    spw_array_info info;
    size_t pending; /* recorded launches that use the array */
    bool destroyed, acquired;
    bool exposed;   /* the array is in the context's `exposed_arrays` */
    failure poison; /* set if a launch that would have written the array failed */
    size_t calls;   /* calls that a delegate holds and that use the array */
    size_t slice_count;
    /* Set if the array is a slice. `sliced` becomes NULL once that array has gone. */
    spw_array *sliced;
    spw_span window;
    /* Set if the array stands for a shared region. */
    uint64_t first_byte; /* the byte whose address kernels get */
    void *shared_memory; /* what kernels use in place of a buffer, under SVM */
    void *tenant;
    void (*free_tenant)(void *tenant);
};

static inline spw_array *array_of(const placement *place) {
    return (spw_array *)place;
}

/* A new array of zeros. */
MUST_CHECK spw_status array_create_from(spw_context *context, const layout *layout,
                                        spw_array **array);
/* Fails if the array's contents are poisoned or discarded. */
MUST_CHECK spw_status array_check_contents(const spw_array *self);
/* Frees as much of the array as nothing needs any more. */
void array_tidy(spw_array *self);
void array_free(spw_array *self);

/* Cuts the links between an array that is about to be freed and its slices or its sliced array. */
void slices_part_with(spw_array *array);
/* Adds what the array's slices have done. */
void slices_describe(const spw_array *array, spw_array_info *info);

/* ---- Kernels: kernels.c and bindings.c */

struct spw_kernel {
    kernel_description description;
    spw_context *context;
    spw_kernel *next;
    /* By parameter: where a scalar lies in a block of all scalars. A last entry gives the block's
     * size. */
    size_t *scalar_offsets;
    bool rounds_exactly; /* the kernel is generated, and gives the same numbers on any device */
    struct twins *twins; /* NULL without a team */
    size_t pending;      /* recorded launches of this kernel */
    bool destroyed, described, noted_conflict, noted_stride, noted_rows, noted_repeat;
    /* What the public calls show and bind by name. The engine uses none of this. */
    spw_signature signature;
    const spw_parameter **parameters;
    engine_argument *bindings;
    char *scalars; /* the block that the bindings point into */
};

static inline size_t kernel_scalar_bytes(const spw_kernel *self) {
    return self->scalar_offsets[self->description.parameter_count];
}

struct generated_kernel;

/* Finishes `written`, and gives its kernel. The context owns that kernel and keeps it for further
 * calls, so bind and launch it before generating another. The context must have a device. */
MUST_CHECK spw_status kernel_generate(spw_context *context, struct generated_kernel *written,
                                      spw_kernel **kernel);
/* Frees a destroyed kernel once no recorded launch needs it. */
void kernel_tidy(spw_kernel *self);
void kernel_free(spw_kernel *self);

/* Makes a new kernel's signature and bindings. */
MUST_CHECK spw_status bindings_init(spw_kernel *self);
/* Fails unless the kernel has a parameter of this name and kind. */
MUST_CHECK spw_status kernel_find_parameter(const spw_kernel *self, const char *name,
                                            spw_parameter_kind kind, size_t *index);
/* Unbinds the array from every kernel of the context. */
void kernels_unbind(spw_context *context, const spw_array *array);

#endif
