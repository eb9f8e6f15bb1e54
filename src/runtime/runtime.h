/* The objects behind the public handles. */
#ifndef SPW_RUNTIME_RUNTIME_H
#define SPW_RUNTIME_RUNTIME_H

#include "access/description.h"
#include "array/layout.h"
#include "stream/stream.h"

enum {
    /* Twice the deepest pass, so that every pass can see as far ahead as it goes. */
    MOST_RECORDED = 2 * MOST_DEPTH
};

/* A launch that has not run to its end. It keeps its kernel and arrays alive. */
typedef struct record {
    launch launch; /* first, so that the chain's pointer to it leads back here */
    spw_kernel *kernel;
    char *scalars;
} record;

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
    spw_options options; /* owns `device` */
    notes notes;
    spw_report report;
    double busy_since; /* 0 unless running launches */
    host_tier tier;
    device *device; /* NULL until one is chosen; the stream starts with it */
    stream stream;
    bool noted_shortage;
    text formula_notes; /* those given already, so that a loop does not repeat them */
    failure broken;     /* the device's, after which nothing runs */
    launch *chain[MOST_RECORDED];
    size_t chain_count;
    spw_array **arrays;
    size_t array_count, array_capacity;
    void *exposed_arrays; /* a tsearch tree, by address, of those whose memory the caller knows */
    spw_kernel *kernels;
    context_observer observer;
    spw_delegate delegate;
    struct team *team; /* NULL if one device streams everything */
    spw_device_report lead_report;
};

struct spw_array {
    storage storage; /* first, so that a plan's pointer to its placement leads back here */
    spw_context *context;
    size_t index; /* among the context's */
    layout layout;
    spw_array_info info;
    size_t pending; /* recorded launches that use it */
    bool destroyed, acquired;
    bool exposed; /* it is among the context's `exposed_arrays` */
    failure poison;
    size_t calls; /* that a delegate holds and that use it */
    size_t slice_count;
    /* Set if it is a slice. The first is NULL once that array has gone. */
    spw_array *sliced;
    spw_span window;
    /* Set if it stands for a shared region. */
    uint64_t first_byte; /* that kernels get the address of */
    void *shared_memory; /* what they use in place of a buffer, under SVM */
    void *tenant;
    void (*free_tenant)(void *tenant);
};

typedef struct binding {
    bool is_set;
    spw_array *array;
    uint64_t local_bytes;
    size_t offset; /* of a scalar among the kernel's */
} binding;

struct spw_kernel {
    kernel_description description;
    spw_context *context;
    spw_kernel *next;
    spw_signature signature;
    const spw_parameter **parameters;
    binding *bindings;
    char *scalars;
    size_t scalar_bytes;
    int64_t *values;     /* for the declaration's expressions */
    bool rounds_exactly; /* it is generated, and gives the same numbers on any device */
    struct twins *twins; /* NULL without a team */
    size_t pending;
    bool destroyed, described, noted_conflict, noted_stride, noted_rows, noted_repeat;
};

static inline spw_array *array_of(const placement *place) {
    return (spw_array *)place;
}

/* ---- context.c */

/* Whether launches compute anything. If not, no public call may hand values to the caller. */
static inline bool context_has_values(const spw_context *self) {
    return !self->observer.open_device;
}

/* Copies an options struct of any version into one of `known_bytes`. NULL gives the defaults. */
MUST_CHECK spw_status options_read(const void *given, void *options, size_t known_bytes);
/* The context destroys the observer, even if this fails. */
MUST_CHECK spw_status context_create(const spw_options *given, context_observer observer,
                                     spw_context **context);
MUST_CHECK spw_status context_need_device(spw_context *self, language language);
/* For work that can be done in either language. */
MUST_CHECK spw_status context_need_any_device(spw_context *self);
/* Brings the report up to date, and asks the caller whether to go on. */
MUST_CHECK spw_status context_proceed(void *context);
/* The time between these two counts as running. */
void context_begin_work(spw_context *self);
void context_end_work(spw_context *self);

/* ---- reserve.c */

/* Takes so much out of what plans may use, and makes room. It runs all recorded launches. */
MUST_CHECK spw_status context_reserve(spw_context *self, uint64_t bytes);
void context_unreserve(spw_context *self, uint64_t bytes);

/* ---- arrays.c */

/* A new array of zeros. */
MUST_CHECK spw_status array_create_from(spw_context *context, const layout *layout,
                                        spw_array **array);
/* Fails if its contents are poisoned or discarded. */
MUST_CHECK spw_status array_check_contents(const spw_array *self);
/* Frees as much of it as nothing needs any more. */
void array_tidy(spw_array *self);
void array_free(spw_array *self);

/* ---- kernels.c and bindings.c */

struct generated_kernel;

/* Moves a complete description into a new handle. Finish the description, failed or not. */
MUST_CHECK spw_status engine_add_kernel(spw_context *context, kernel_description *description,
                                        spw_kernel **kernel);
/* Finishes `written`, and gives its kernel. The context owns that kernel and keeps it for further
 * calls, so bind and launch it before generating another. The context must have a device. */
MUST_CHECK spw_status kernel_generate(spw_context *context, struct generated_kernel *written,
                                      spw_kernel **kernel);
void kernel_tidy(spw_kernel *self);
void kernel_free(spw_kernel *self);
void kernels_unbind(spw_context *context, const spw_array *array);
MUST_CHECK spw_status kernel_find_parameter(const spw_kernel *self, const char *name,
                                            spw_parameter_kind kind, size_t *index);

/* ---- delegate.c and slices.c */

/* Takes the record over, whose grid is not empty. */
MUST_CHECK spw_status delegate_launch(spw_context *context, record *record);
/* Does nothing without a delegate. */
MUST_CHECK spw_status delegate_settle(spw_context *context, spw_array *array, spw_access mode);
/* For an array that is about to be freed. */
void slices_part_with(spw_array *array);
/* Adds what the array's slices have done. */
void slices_describe(const spw_array *array, spw_array_info *info);

/* ---- chain.c */

void record_close_tables(const record *self);
/* Both take the record over. */
void record_free(record *self);
MUST_CHECK spw_status chain_append(spw_context *context, record *record);
/* Drops all recorded launches. */
void chain_clear(spw_context *context);
/* Gives them up with the current message, and poisons what they would have written. */
spw_status chain_abandon(spw_context *context, spw_status status);

MUST_CHECK spw_status chain_run(spw_context *context, size_t count);
/* How many of the oldest launches must run before the host may have the array in this mode. */
size_t chain_needed_for(const spw_context *context, const spw_array *array, spw_access mode);
/* Downloads what only the device has of these bytes. */
MUST_CHECK spw_status chain_fetch(spw_context *context, spw_array *array, span bytes);
/* Runs the oldest launches, and gives the host all of the arrays' values. */
MUST_CHECK spw_status chain_download(spw_context *context, size_t launch_count,
                                     spw_array *const *arrays, size_t array_count);

#endif
