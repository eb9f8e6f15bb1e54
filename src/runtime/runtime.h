/* The objects behind the public handles, and the chain of recorded launches. engine.h says what the
 * runtime does with them, and follows a launch through its files. */
#ifndef SPW_RUNTIME_RUNTIME_H
#define SPW_RUNTIME_RUNTIME_H

#include "array/layout.h"
#include "inference/inference.h"
#include "runtime/engine.h"
#include "stream/stream.h"

/* ---- Contexts: context.c and budget.c */

enum {
    /* Twice the deepest pass, so that every pass can see as far ahead as it goes. */
    MOST_RECORDED = 2 * MOST_DEPTH
};

struct bound_call;

/* How a dry run differs from a real one: inspect/dry_run.c gives it another device and other
 * stores, and watches its launches and passes. In a real context, every member is zero. */
typedef struct dry_run_hooks {
    void *user;
    /* Opens a simulation of the device that the context would choose. */
    spw_status (*open_device)(spw_context *context, language language, device **opened);
    /* As in host_tier. */
    spw_status (*wrap_store)(store **store, device *const *device, workers *threads);
    /* Called for each launch before it is recorded, and for each pass before it runs. */
    spw_status (*on_launch)(spw_kernel *kernel, const struct bound_call *call,
                            const program *program);
    void (*on_pass)(spw_context *context, const plan *plan);
    void (*destroy)(void *user);
} dry_run_hooks;

struct spw_context {
    spw_options options; /* the context owns the `device` string */
    notes notes;
    spw_report report;
    double busy_since; /* 0 unless running launches */
    host_tier tier;
    device *device; /* NULL until a device is chosen; the stream starts with it */
    stream stream;
    bool is_adopted; /* its user has never heard of declarations, so messages leave them out */
    bool noted_shortage;
    bool is_chain_full; /* the launches under way run only for that reason */
    /* While the first is set, a request to stop only sets the second. */
    bool defers_stop, is_stop_deferred;
    text given_notes;             /* notes given already, so that a loop does not repeat them */
    failure broken;               /* a fault of the device, after which nothing runs */
    launch *chain[MOST_RECORDED]; /* see the end of this file */
    size_t chain_count;
    spw_array **arrays;
    size_t array_count, array_capacity;
    void *exposed_arrays; /* a tsearch tree of the arrays whose address the caller knows */
    spw_kernel *kernels;
    spw_snapshot *snapshots; /* that are not saved yet */
    dry_run_hooks dry;
    spw_delegate delegate;
    struct team *team; /* NULL if one device streams everything */
    spw_device_report lead_report;
    spw_pass_end **pass_ends;
    size_t pass_end_count, pass_end_capacity;
};

/* Whether launches compute anything. If not, no public call may hand values to the caller. */
static inline bool context_has_values(const spw_context *self) {
    return !self->dry.open_device;
}

/* Copies an options struct of any version into one of `known_bytes`. NULL gives the defaults. */
MUST_CHECK spw_status options_read(const void *given, void *options, size_t known_bytes);
/* As engine_create. The context calls the `destroy` hook, even if this fails. */
MUST_CHECK spw_status context_create(const spw_options *given, const foreign_context *adopted,
                                     dry_run_hooks dry, spw_context **context);
/* Opens a device unless one is open, for work that can be done in either language. */
MUST_CHECK spw_status context_need_any_device(spw_context *self);
/* Delivers the current message as a note, unless the context has had the same note lately. */
MUST_CHECK spw_status context_note_once(spw_context *self);
/* Brings the report up to date, and asks the caller whether to go on. */
MUST_CHECK spw_status context_proceed(void *context);
/* The time between these two calls counts as running time in the report, and stores may be read
 * ahead and written behind. */
void context_begin_work(spw_context *self);
void context_end_work(spw_context *self);
/* Counts the time since `start` as running time that went into plans. */
void context_count_analysis(spw_context *self, double start);

/* pass_ends.c: counts a pass, and keeps what ended it. Once for each kernel, it notes an obstacle
 * that the user could remove. */
MUST_CHECK spw_status context_end_pass(spw_context *context, obstacle obstacle);
void context_free_pass_ends(spw_context *context);

/* Takes device memory out of the budget that plans may use, and makes room for it. This runs all
 * recorded launches. */
MUST_CHECK spw_status context_reserve(spw_context *self, uint64_t bytes);
void context_unreserve(spw_context *self, uint64_t bytes);
/* Writes back and frees all resident buffers on the context's own device. A fault of the device
 * abandons the chain. */
MUST_CHECK spw_status context_evict_all(spw_context *context);

/* Lets the context's delegate finish what the host's access to the array must wait for, or with
 * NULL everything. Without a delegate it does nothing. */
MUST_CHECK spw_status delegate_settle(spw_context *context, spw_array *array, spw_access mode);

/* Sets the flag if it is set in any of the delegate's processes, all of which must call this. */
MUST_CHECK spw_status delegate_unite(spw_context *context, bool *flag);

/* ---- Arrays: arrays.c, slices.c, copies.c and save.c */

/* What the runtime asks of a shared region. The device must be drained for the first two. */
typedef struct region_hooks {
    /* Fails if a kernel has given SPW_AT a pointer outside the region since the last check. Call it
     * after a pass has run tiles on the region, which `parameter` names in the message. If the
     * pass has written the region, this also fails for a store just past the region's end. */
    spw_status (*check_pointers)(spw_region *region, const char *parameter, bool is_written);
    /* Forgets such a pointer without a failure. */
    spw_status (*forget_stray)(spw_region *region);
    void (*free)(spw_region *region);
} region_hooks;

struct spw_array {
    array_state state; /* first, so that a plan's pointer to its placement leads back here */
    spw_context *context;
    size_t index; /* in the context's `arrays` */
    layout layout;
    spw_array_info info;
    spw_assurance assurance; /* the weakest of its launches */
    size_t pending;          /* recorded launches that use the array */
    bool is_written;         /* some launch that was recorded may write it */
    bool destroyed, acquired;
    bool is_being_filled; /* it is acquired in a mode that writes */
    bool is_reduction;    /* the array is a result of spw_reduce */
    bool exposed;         /* the array is in the context's `exposed_arrays` */
    failure poison;       /* set if a launch that would have written the array failed */
    size_t calls;         /* calls that a delegate holds and that use the array */
    size_t slice_count;
    /* Set if the array is a slice. `sliced` becomes NULL once that array has gone. */
    spw_array *sliced;
    spw_span sliced_bytes; /* of each layer */
    /* Set if the array stands for a shared region. */
    uint64_t first_byte; /* the byte whose address kernels get */
    void *shared_memory; /* what kernels use in place of a buffer, under SVM */
    spw_region *region;
    const region_hooks *region_hooks;
};

static inline spw_array *array_of(const placement *place) {
    return (spw_array *)place;
}

/* The array's state on the device that has this tier, or NULL if that device has no replica yet. */
static inline array_state *array_replica(spw_array *self, const host_tier *tier) {
    array_state *replica = &self->state;
    while (replica && replica->tier != tier)
        replica = replica->next_replica;
    return replica;
}

/* As array_replica, but also tells the planner whether any recorded launch uses the array. */
static inline array_state *array_for_planner(spw_array *self, const host_tier *tier) {
    array_state *replica = array_replica(self, tier);
    if (replica)
        replica->place.is_unused = !self->pending;
    return replica;
}

/* Checks and opens a caller's store. That is closed on failure too. */
MUST_CHECK spw_status context_open_store(spw_context *context, const spw_store *given,
                                         bool is_output, layout *layout, store **opened);
/* A new array of zeros. */
MUST_CHECK spw_status array_create_from(spw_context *context, const layout *layout,
                                        spw_array **array);
/* Fails if the array's contents are poisoned or discarded. */
MUST_CHECK spw_status array_check_contents(const spw_array *self);
/* Runs the launches that must come before the host's access, and fetches what that access needs. */
MUST_CHECK spw_status array_settle(spw_array *self, spw_access mode);
/* Moves to the array the traffic that a slice, replica or private copy has counted. The array also
 * takes over where that was last used, if `sets_place` or if the array itself was never used. */
void array_take_traffic(spw_array *self, array_state *from, bool sets_place);
/* Frees the resident buffers on a device that has failed, and poisons with the current message the
 * arrays of which only that device had some bytes. */
void arrays_lose_device(spw_context *context, const host_tier *tier, pool *pool);
/* Frees as much of the array as nothing needs any more. */
void array_tidy(spw_array *self);
void array_free(spw_array *self);

/* Pins an array that the host has filled, if it is likely to be streamed. */
void array_pin_if_streamed(spw_array *self);

/* Cuts the links between an array that is about to be freed and its slices or its sliced array. */
void slices_part_with(spw_array *array);
/* Adds what the array's slices have done. */
void slices_describe(const spw_array *array, spw_array_info *info);

/* Records a copy of all of `from` into an array of its size. The copy divides both arrays as the
 * latest waiting launch divides `from`, so that it can share that launch's pass. */
MUST_CHECK spw_status array_copy_in_pass(spw_array *to, spw_array *from);

/* Cuts the links from unsaved snapshots to an array that is about to be freed. */
void snapshots_part_with(const spw_array *array);
/* Drops the unsaved snapshots, and leaves their paths as they were. */
void snapshots_clear(spw_context *context);

/* ---- Kernels: kernels.c and bindings.c */

/* What has been done about a kernel's unproved declaration. */
typedef struct kernel_sampling {
    bool is_waived;        /* the caller trusts the declaration, or it cannot be sampled */
    uint64_t groups;       /* along the cut, of the largest launch that has passed; 0 if none has */
    uint64_t panel_groups; /* the same for launches that are cut into panels */
    uint64_t groups_across; /* the most that those had along the second dimension */
    bool passed_refuted;    /* one has passed with a clause that the analysis refutes */
    failure refusal;
} kernel_sampling;

struct spw_kernel {
    kernel_description description;
    spw_context *context;
    spw_kernel *next;
    /* By parameter: where a scalar lies in a block of all scalars. A last entry gives the block's
     * size. */
    size_t *scalar_offsets;
    bool rounds_exactly; /* the kernel is generated, and gives the same numbers on any device */
    struct team_kernel *on_team; /* NULL without a team */
    size_t pending;              /* recorded launches of this kernel */
    unsigned wasted_pauses;      /* the latest pauses in a row after which its loop did not go on */
    inference *inference;        /* NULL if the kernel is generated, or has no PTX */
    kernel_sampling sampling;
    text inferred_comment; /* what spw_infer last gave */
    bool destroyed, described, noted_conflict, noted_whole, noted_rows, noted_repeat,
        noted_obstacle, noted_indices;
    uint64_t noted_findings[8]; /* hashes of the findings of the analysis, or 0 */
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
/* Makes the `inference` of a kernel that has none. Without PTX it is SPW_ERROR_SOURCE, and the
 * message says what to install. */
MUST_CHECK spw_status kernel_analyse(spw_kernel *self);
/* Ends one of the kernel's `pending` launches. A destroyed kernel is freed with the last of them.
 */
void kernel_release(spw_kernel *self);
void kernel_free(spw_kernel *self);

/* Makes a new kernel's signature and bindings. */
MUST_CHECK spw_status bindings_init(spw_kernel *self);
/* Fails unless the kernel has a parameter of this name and kind. */
MUST_CHECK spw_status kernel_find_parameter(const spw_kernel *self, const char *name,
                                            spw_parameter_kind kind, size_t *index);
/* Unbinds the array from every kernel of the context. */
void kernels_unbind(spw_context *context, const spw_array *array);

/* ---- The chain: launches that are recorded and have not run to their end, oldest first */

/* An array that holds what one panel reads of another. */
typedef struct array_part {
    spw_array *part, *source;
} array_part;

typedef struct panel_parts {
    array_part *items;
    size_t count, capacity;
} panel_parts;

/* A checked launch with its own copy of the arguments. */
typedef struct record {
    launch launch; /* first, so that the chain's pointer to it leads back here */
    spw_kernel *kernel;
    call_model *model; /* NULL if the launch runs by the kernel's own declaration */
    /* If the launch is cut into panels: those that have not begun, which it owns. */
    struct record *panels, *next_panel;
    uint64_t least_in_panels; /* the `memory` option that panels would need, if they do not fit */
    panel_parts parts;        /* of a panel, which owns them */
    _Alignas(max_align_t) char scalars[]; /* the launch's `arguments` lie behind these */
} record;

static inline spw_kernel *kernel_of(const launch *launch) {
    return ((const record *)launch)->kernel;
}

static inline const access_model *record_access(const record *self) {
    return self->model ? &self->model->access : &self->kernel->description.access;
}

static inline spw_reduction use_reduction(const use *self) {
    return self->accumulates == ACCESS_MINIMUM   ? SPW_REDUCTION_MIN
           : self->accumulates == ACCESS_MAXIMUM ? SPW_REDUCTION_MAX
                                                 : SPW_REDUCTION_SUM;
}

/* Closes the views of the arrays in which the launch's bounds look entries up. */
void record_close_tables(const record *self);
/* NULL is allowed. */
void record_free(record *self);
void record_free_panels(record *self);

/* panels.c: runs all panels of the oldest launch, which stays on the chain. */
MUST_CHECK spw_status panels_run(spw_context *context, record *whole);
/* Adds the traffic of a panel's parts to that of their arrays. */
void panel_parts_report(const panel_parts *self);
void panel_parts_free(panel_parts *self);
/* Takes a panel's record over, and runs it on the context's own device as if the chain had no other
 * launch. */
MUST_CHECK spw_status chain_run_alone(spw_context *context, record *panel);

/* Takes the record over, and keeps its kernel and arrays alive. A full chain runs its older
 * half. */
MUST_CHECK spw_status chain_append(spw_context *context, record *record);
/* Takes over a record whose grid is not empty, and hands it to the context's delegate. */
MUST_CHECK spw_status delegate_launch(spw_context *context, record *record);

/* due.c: how many of the oldest launches are to run before the host has the array in this mode. */
size_t chain_count_due(const spw_array *array, spw_access mode);
/* How many of the oldest launches a pause has left on the chain. */
size_t chain_count_postponed(const spw_context *context);
/* 0 if the loop of those launches has gone on. Otherwise it counts them, with the launches among
 * the `due` ones that can ride along. */
size_t chain_count_overdue(const spw_context *context, size_t due);
/* The number of the last launch on the chain that writes the array, or 0. */
uint64_t chain_last_writer(const spw_array *array);

/* Runs the postponed launches, if one of them uses the array. */
MUST_CHECK spw_status chain_run_postponed(spw_array *array);
/* Runs the launches that must come before the host may have the array in this mode. To read a
 * reduction's result or an accumulator, it runs on to the last launch that writes any such array. A
 * failure abandons the whole chain. */
MUST_CHECK spw_status chain_run_for(spw_array *array, spw_access mode);
/* Downloads those of the array's `bytes` that only a device has. It runs no launch. */
MUST_CHECK spw_status chain_fetch(spw_context *context, spw_array *array, span bytes);
/* Runs the launches as chain_run_for does, and gives the host all of the arrays' values. */
MUST_CHECK spw_status chain_download(spw_context *context, spw_array *const *arrays, size_t count,
                                     spw_access mode);

/* Drops all recorded launches. */
void chain_clear(spw_context *context);
/* Drops them after a failure, and poisons the arrays that they would have written with the current
 * message. Returns `status`. */
spw_status chain_abandon(spw_context *context, spw_status status);

#endif
