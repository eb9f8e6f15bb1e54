/* Spillway: run OpenCL and CUDA kernels on data larger than the device.
 *
 *     spw_context_create(&(spw_options){.size = sizeof(spw_options), .device = "gpu"}, &context);
 *     spw_array_load(context, "grid.npy", NULL, &a);
 *     spw_array_like(a, &b);
 *     spw_kernel_load(context, "heat.cl", "heat", NULL, &heat);
 *     spw_bind_int(heat, "w", w);
 *     spw_bind_int(heat, "h", h);
 *     for (int t = 0; t < 256; t++) {
 *         spw_bind_array(heat, "in", t % 2 ? b : a);
 *         spw_bind_array(heat, "out", t % 2 ? a : b);
 *         spw_launch(heat, NULL);      // only records
 *     }
 *     spw_array_save(a, "final.npy");  // runs what the result depends on
 *     spw_context_destroy(context);
 *
 * Failures   A call that can fail returns a status, and spw_error_message() then names the cause.
 *            Outputs are written on success only. The library never prints, aborts or exits.
 *            Any such call may give SPW_ERROR_ARGUMENT or SPW_ERROR_HOST_MEMORY, and one that runs
 *            launches may fail late, as told at spw_finish.
 * Blocking   A call runs launches and waits for them only where its comment says so. Opening a
 *            device, compiling and reading a file also take their time within the call.
 * Threads    A context, with its arrays and kernels, serves one thread at a time. Callbacks run on
 *            that thread and must not call the library, except to read a report or a description.
 *            Only a store's hooks run on other threads.
 * Ownership  A context owns its arrays, kernels and regions. Strings and structs that you pass are
 *            copied, and those that you get are never yours to free. Destroying NULL does nothing.
 * Growth     An options struct starts with its own size; zero in any other field means the default,
 *            and NULL means all defaults. Structs that the library hands out singly may gain
 *            fields at their end, so use them through the pointer. All other structs are final.
 */
#ifndef SPILLWAY_H
#define SPILLWAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Status --------------------------------------------------------------------------------- */

typedef enum spw_status {
    SPW_OK = 0,
    SPW_ERROR_ARGUMENT,      /* the call is wrong as made: a name, a type, a size, an order */
    SPW_ERROR_SOURCE,        /* the kernel does not compile, or its declaration is wrong */
    SPW_ERROR_FILE,          /* a file is missing, damaged or cannot be written */
    SPW_ERROR_NO_DEVICE,     /* no device matches, or none runs this language */
    SPW_ERROR_DEVICE_MEMORY, /* the launch fits neither the budget nor the device */
    SPW_ERROR_HOST_MEMORY,   /* the host is out of memory */
    SPW_ERROR_DEVICE,        /* the device or its driver failed */
    SPW_ERROR_CANCELLED,     /* the progress callback asked to stop */
    SPW_ERROR_DECLARATION    /* a test on a sample found the declaration false */
} spw_status;

/* The message of this thread's latest failure. Valid until the thread's next call. */
const char *spw_error_message(void);

typedef enum spw_caller {
    SPW_CALLER_C,
    SPW_CALLER_PYTHON,
    SPW_CALLER_COMMAND
} spw_caller;

/* Chooses how the messages and notes of this thread's calls spell a setting: by default as in this
 * header, else as in the Python package or the command. Returns the choice that it replaces. */
spw_caller spw_set_caller(spw_caller caller);

/* The library's version, such as "0.1.0". The string is static. */
const char *spw_version(void);

/* ---- Element types -------------------------------------------------------------------------- */

typedef enum spw_type {
    SPW_TYPE_NONE = 0,
    SPW_TYPE_INT8,
    SPW_TYPE_UINT8,
    SPW_TYPE_INT16,
    SPW_TYPE_UINT16,
    SPW_TYPE_INT32,
    SPW_TYPE_UINT32,
    SPW_TYPE_INT64,
    SPW_TYPE_UINT64,
    SPW_TYPE_FLOAT16,
    SPW_TYPE_FLOAT32,
    SPW_TYPE_FLOAT64,
    SPW_TYPE_BOOL,       /* one byte; binds to bool and to 8-bit integers */
    SPW_TYPE_COMPLEX64,  /* binds to float2 and to float */
    SPW_TYPE_COMPLEX128, /* binds to double2 and to double */
    SPW_TYPE_STRUCT      /* bytes whose meaning only the kernel knows */
} spw_type;

/* NumPy's name for the type, such as "float32". The string is static. */
const char *spw_type_name(spw_type type);

/* ---- Devices -------------------------------------------------------------------------------- */

typedef enum spw_device_type {
    SPW_DEVICE_GPU,
    SPW_DEVICE_CPU,
    SPW_DEVICE_OTHER
} spw_device_type;

/* The strongest kind of shared virtual memory that an OpenCL device offers. */
typedef enum spw_svm {
    SPW_SVM_NONE,
    SPW_SVM_COARSE,
    SPW_SVM_FINE_BUFFER,
    SPW_SVM_FINE_SYSTEM
} spw_svm;

/* What the driver claims. */
typedef struct spw_device_info {
    char id[24]; /* such as "opencl:0" or "cuda:0" */
    char name[128];
    char platform[128];
    char version[128]; /* of the interface that the device supports */
    char driver[64];
    spw_device_type type;
    spw_svm svm;
    uint64_t global_bytes;
    uint64_t max_alloc_bytes;
    uint64_t local_bytes;
    uint64_t constant_bytes;
    uint64_t max_group_size;
    uint32_t compute_units;
    uint32_t address_bits;
    bool unified_memory; /* its memory is the host's */
    bool doubles;
    bool device_enqueue;        /* its kernels can launch kernels */
    bool uses_host_memory;      /* its kernels can work on a buffer that lies in host memory */
    uint64_t max_local_size[3]; /* work-items of a group in each dimension */
    uint64_t max_groups[3];     /* of one command */
    uint64_t granule_bytes;     /* large allocations really take a multiple of this */
} spw_device_info;

typedef struct spw_device_list spw_device_list;

/* Lists every device of every platform. A missing driver is no failure: the list is shorter, and
 * its remarks say why, a line each ("" if there is nothing to say). */
spw_status spw_device_list_create(spw_device_list **list);
void spw_device_list_destroy(spw_device_list *list);
/* NULL past the last device. Both results live as long as the list. */
const spw_device_info *spw_device_list_get(const spw_device_list *list, size_t index);
const char *spw_device_list_remarks(const spw_device_list *list);

/* ---- Examining the machine ------------------------------------------------------------------ */

typedef struct spw_finding {
    const char *topic;   /* such as "loader", "driver", "hardware" or a device's id */
    const char *message; /* one line */
    const char *fix;     /* one line; NULL if the finding is no problem */
} spw_finding;

typedef struct spw_doctor_options {
    size_t size;
    double timeout_seconds; /* after which a driver counts as hung. Default: 60 */
    bool expect_gpu;        /* having none is a problem even if no such hardware shows */
    void *user;
    /* Required. The finding lasts for the call. Returning false gives SPW_ERROR_CANCELLED. */
    bool (*found)(void *user, const spw_finding *finding);
} spw_doctor_options;

/* Follows the way from the loader to a running kernel on every device. Drivers run only in child
 * processes, of the program `spillway-examiner` beside the library. It blocks until they have ended
 * or timed out. Problems are no failure. */
spw_status spw_doctor(const spw_doctor_options *options);

typedef enum spw_basis {
    SPW_BASIS_UNKNOWN, /* the value is 0 */
    SPW_BASIS_CLAIMED,
    SPW_BASIS_INFERRED,
    SPW_BASIS_MEASURED
} spw_basis;

typedef struct spw_figure {
    uint64_t value; /* bytes, bytes a second, or 1 for yes */
    spw_basis basis;
} spw_figure;

typedef struct spw_transfer_rates {
    spw_figure up, down, both; /* the last counts each way */
} spw_transfer_rates;

typedef struct spw_probe_point {
    uint64_t allocated_bytes, bytes_per_second;
} spw_probe_point;

typedef struct spw_probe {
    const spw_device_info *device;
    spw_figure free_bytes;
    uint64_t limit_bytes; /* it tried no further */
    bool refused;         /* the device ended the trial; else the sizes are lower bounds */
    spw_figure largest_block_bytes, allocatable_bytes;
    spw_figure resident_bytes; /* that kernels reach at full speed */
    spw_figure overcommits, corrupt_bytes;
    /* With all blocks held: what the system's free memory fell by, what this process grew by, and
     * how much of the excess lies in host memory that belongs to no process. */
    spw_figure system_fall_bytes, process_growth_bytes, unowned_bytes;
    spw_transfer_rates pinned, ordinary;
    size_t point_count;
    const spw_probe_point *points; /* a kernel's bandwidth as memory fills */
} spw_probe;

typedef struct spw_probe_options {
    size_t size;
    const char *device; /* as in spw_options */
    /* The most to allocate. Default: three times the claimed size. Whatever it is, at most half of
     * the host's available memory is put at stake. */
    uint64_t limit_bytes;
    void *user;
    /* Called often, first with the limit alone. Returning false gives SPW_ERROR_CANCELLED. */
    bool (*progress)(void *user, const spw_probe *so_far);
} spw_probe_options;

/* Fills the device for some seconds, and measures what it really gives. Its memory is freed on
 * return, failed or not; the figures last until spw_probe_destroy. */
spw_status spw_probe_create(const spw_probe_options *options, spw_probe **probe);
void spw_probe_destroy(spw_probe *probe);

/* ---- Contexts ------------------------------------------------------------------------------- */

typedef struct spw_context spw_context;

/* Totals since the context was created, of all its devices. The device, its budget and its peak are
 * those of the first. */
typedef struct spw_report {
    const spw_device_info *device; /* NULL until one is chosen */
    uint64_t launches_recorded;
    double launches_done; /* with the finished share of those under way */
    uint64_t passes;      /* sweeps over the data; one may serve many launches */
    uint64_t tiles;
    uint64_t budget_bytes; /* as it stands: it shrinks when the device gives less */
    uint64_t peak_device_bytes;
    uint64_t bytes_to_device;
    uint64_t bytes_from_device;
    double seconds; /* sampling, running launches and fetching results; no compiling or saving */
    double planning_seconds; /* the part of that spent on analysis and on plans */
    uint64_t kernels_compiled;
    uint64_t kernels_from_cache;
    /* A declaration is being tested on a sample. On a CPU device, a signal handler can tell by this
     * that a fault is a finding. */
    bool sampling;
} spw_report;

/* What one of a context's devices has done. */
typedef struct spw_device_report {
    const spw_device_info *device;
    double launches; /* the shares that it ran, added up */
    uint64_t tiles;
    uint64_t budget_bytes, peak_device_bytes;
    uint64_t bytes_to_device, bytes_from_device;
    bool failed;
} spw_device_report;

/* The launch that ended a pass: the last in it, or one that kept it from going deeper. */
typedef struct spw_pass_end {
    uint64_t launch; /* counted from 1 */
    const char *kernel;
    const char *reason; /* words that go on from "because"; they may change between releases */
} spw_pass_end;

typedef enum spw_activity {
    SPW_ACTIVITY_UPLOAD,
    SPW_ACTIVITY_KERNEL,
    SPW_ACTIVITY_DOWNLOAD,
    SPW_ACTIVITY_COPY /* moving or zeroing within the device */
} spw_activity;

/* One finished command, timed by the device. */
typedef struct spw_trace_event {
    spw_activity activity;
    const char *name; /* the kernel, or the parameter that the array is bound to */
    uint64_t launch;  /* counted from 1; 0 unless a kernel */
    uint64_t bytes;
    double start, end; /* seconds from a fixed moment */
    size_t device;     /* as spw_context_device_report counts them */
} spw_trace_event;

typedef struct spw_options {
    size_t size;
    /* "gpu", "cpu", "all", "opencl:N", "cuda:N", or several with commas. The matches that run the
     * first kernel's language share the work; "gpu" means the best GPU and others of its model.
     * Default: the best GPU, else the CPU with a note. spw_map and spw_reduce may then add the CPU,
     * where that changes no number. */
    const char *device;
    /* The most memory to use on each device. Default: what can really be allocated, less a margin;
     * a CPU then works on large arrays where they lie. */
    uint64_t memory;
    /* The most host memory to use; the rest goes to scratch files. Wrapped memory does not count.
     * Default: most of what is available. */
    uint64_t host_memory;
    void *user; /* handed to the callbacks */
    /* Something that the user would want to know, and that is no failure. */
    void (*note)(void *user, const char *message);
    /* Called between tiles. Returning false fails the running call with SPW_ERROR_CANCELLED. */
    bool (*progress)(void *user, const spw_report *report);
    /* Called for each command some time after it ends. Timing costs a little speed. */
    void (*trace)(void *user, const spw_trace_event *event);
} spw_options;

/* A device given by id is opened here; any other when the first kernel is loaded, since the
 * kernel's language decides between OpenCL and CUDA. Either call may give SPW_ERROR_NO_DEVICE. */
spw_status spw_context_create(const spw_options *options, spw_context **context);

/* Frees the context with its arrays, kernels and regions, whose handles become invalid. Launches
 * yet to run are dropped, and results reach wrapped memory only if it was acquired since. */
void spw_context_destroy(spw_context *context);

/* Lives as long as the context and stays current. */
const spw_report *spw_context_report(const spw_context *context);

/* NULL past the last device that is in use. Lives as long as the context, and is brought up to date
 * by each call. */
const spw_device_report *spw_context_device_report(spw_context *context, size_t index);

/* Tells of each of the first 1,000 passes, and is NULL past the last. Lives as long as the context.
 */
const spw_pass_end *spw_context_pass_end(const spw_context *context, size_t index);

/* Runs every recorded launch and waits. Results may stay on the device until they are asked for.
 *
 * Any call that runs launches can fail late. The message then names the launch, the launches behind
 * it are dropped, and every array that these would have written is poisoned: using it returns the
 * same failure, until it is acquired with SPW_ACCESS_OVERWRITE. After SPW_ERROR_DEVICE the context
 * runs nothing more, but arrays that are not poisoned can still be read and saved. Where one of
 * several devices fails and nothing is lost with it, the others go on instead, with a note. */
spw_status spw_finish(spw_context *context);

/* ---- Arrays --------------------------------------------------------------------------------- */

#define SPW_MAX_RANK 32

typedef struct spw_array spw_array;

/* How kernels last reached an array. */
typedef enum spw_place {
    SPW_PLACE_UNUSED,
    SPW_PLACE_DEVICE,   /* whole on the device */
    SPW_PLACE_STREAMED, /* tile by tile */
    SPW_PLACE_HOST      /* whole, in host memory that the kernel used in place */
} spw_place;

/* What holds an array on the host's side. */
typedef enum spw_backing {
    SPW_BACKING_NONE,
    SPW_BACKING_FILE, /* the file or the store that it was loaded from */
    SPW_BACKING_MEMORY,
    SPW_BACKING_PINNED,
    SPW_BACKING_SCRATCH
} spw_backing;

/* How it is known which part of an array its launches touch. Later values are weaker. */
typedef enum spw_assurance {
    SPW_ASSURANCE_PROVED,   /* declared and proved; also for an array that no launch has used */
    SPW_ASSURANCE_INFERRED, /* found from the kernel's code */
    SPW_ASSURANCE_WHOLE,    /* not known: a launch may touch any part */
    SPW_ASSURANCE_SAMPLED,  /* declared, and tested on a sample of the groups */
    SPW_ASSURANCE_TRUSTED   /* declared, and neither proved nor tested */
} spw_assurance;

typedef struct spw_array_info {
    spw_type type;
    size_t item_bytes;
    size_t rank;
    uint64_t shape[SPW_MAX_RANK]; /* in C order */
    uint64_t items;
    uint64_t bytes;
    spw_place place;
    spw_backing backing;
    uint64_t resident_bytes; /* kept on the device by the last pass that used it */
    uint64_t bytes_to_device;
    uint64_t bytes_from_device;
    /* It had no room on the device, so kernels used it in host memory. The two counts above cover
     * its copies only: nothing counts the kernels' own accesses, which cross the bus one by one. */
    bool traffic_unknown;
    spw_assurance access; /* the weakest of all launches recorded so far */
    bool written;         /* some launch recorded so far may write it, whatever is declared */
} spw_array_info;

typedef enum spw_format {
    /* FILE:/DATASET is HDF5, and .bin and .raw, in any case, are raw. Else .npy, but saving refuses
     * the name of another format, such as .tif, and loading refuses a file that surely has another
     * format. */
    SPW_FORMAT_BY_NAME,
    SPW_FORMAT_NPY,
    SPW_FORMAT_RAW
} spw_format;

typedef struct spw_load_options {
    size_t size;
    spw_format format;
    spw_type type; /* of a raw file's elements, and the type to cast to */
    /* Convert a file of another type. Fractions are cut off towards zero; a value outside the
     * new type's range is an error. */
    bool cast;
    /* Only a part will be used, so convert elements whenever they are read rather than all at once.
     * A file in Fortran order is still converted whole, and an HDF5 dataset never is. */
    bool convert_on_demand;
    /* The bytes before a raw file's first element, and its byte order. Other files tell theirs. */
    uint64_t offset;
    bool big_endian;
} spw_load_options;

/* A new array of zeros. It takes no memory until it is used. SPW_TYPE_STRUCT counts in bytes. */
spw_status spw_array_create(spw_context *context, spw_type type, size_t rank, const uint64_t *shape,
                            spw_array **array);

/* A new array of zeros with the type and shape of `model`. */
spw_status spw_array_like(const spw_array *model, spw_array **array);

/* An array in the caller's memory, which must outlive it. From here until the array is destroyed,
 * touch that memory only between acquire and release. Wrapped arrays must not overlap. */
spw_status spw_array_wrap(spw_context *context, void *data, spw_type type, size_t rank,
                          const uint64_t *shape, spw_array **array);

/* An array with a file's contents. The file is never written. It is read as needed, so changing it
 * in place while the array lives is an error; replacing or deleting it is harmless. A file that is
 * missing or damaged gives SPW_ERROR_FILE. */
spw_status spw_array_load(spw_context *context, const char *path, const spw_load_options *options,
                          spw_array **array);

/* An array that lies somewhere else, such as in a file format of your own. The library reads and
 * writes it in boxes: `count` elements from `start` along each axis, packed in C order. A box
 * consists of whole chunks, except at the array's far sides. Threads read ahead of a pass and write
 * behind it, within spw_options.host_memory. A pass reads a chunk once; saving writes it once.
 *
 * The hooks run on the library's threads, only while a call of the context is under way, and must
 * not call the library. One that fails returns false, and may point `why` at a message, which is
 * copied before that thread calls any hook again. The running call then gives SPW_ERROR_FILE. */
typedef struct spw_store {
    size_t size;
    const char *name; /* for messages */
    spw_type type;    /* SPW_TYPE_STRUCT counts in bytes */
    size_t rank;
    const uint64_t *shape;
    const uint64_t *chunk_shape; /* NULL if all boxes are as good */
    /* Several threads may read, or write different chunks, at once. One thread serves all the other
     * stores of a context, so those may share a file or a library. */
    bool is_thread_safe;
    void *user;
    /* An input needs only the first of these, and an output only the second. */
    bool (*read)(void *user, const uint64_t *start, const uint64_t *count, void *to,
                 const char **why);
    bool (*write)(void *user, const uint64_t *start, const uint64_t *count, const void *from,
                  const char **why);
    /* Optional. Called on the caller's thread when the library has done with the store: once for
     * each call that was given it, even a call that failed, unless `size` was wrong. */
    void (*close)(void *user);
} spw_store;

/* An array with a store's contents, which is otherwise like a loaded one. The store is never
 * written, and must not change until it is closed: the library cannot notice that. */
spw_status spw_array_open(spw_context *context, const spw_store *store, spw_array **array);

/* Gives up the handle; NULL is allowed. Recorded launches keep the array alive, and what nobody can
 * read any more is never downloaded. For a wrapped array this first runs the launches that use it
 * and brings the results home. For a loaded one it runs those that an acquire has left behind, so
 * that the file is free. Only that can fail, and the handle goes anyway. */
spw_status spw_array_destroy(spw_array *array);

/* Promises that only launches recorded so far need the contents, and keeps the handle for its
 * description. Any later use is an error, until the array is acquired with SPW_ACCESS_OVERWRITE. */
spw_status spw_array_discard(spw_array *array);

/* A hint that the host will read the array after the recorded launches, so that results travel home
 * while kernels still run. It lasts until the array is acquired or saved, which imply it. */
spw_status spw_array_prefetch(spw_array *array);

/* Lives as long as the array, and is brought up to date by each call. */
const spw_array_info *spw_array_description(spw_array *array);

typedef enum spw_access {
    SPW_ACCESS_READ,
    SPW_ACCESS_WRITE,    /* read and write */
    SPW_ACCESS_OVERWRITE /* the caller will write every element, so nothing is fetched */
} spw_access;

/* Gives the host the array until it is released. Blocks to run the recorded launches that write it
 * and, unless the mode is SPW_ACCESS_READ, those that read it. An acquired array cannot be launched
 * on, saved, discarded or acquired again. `*data` is in C order, and valid until the release.
 *
 * To spare passes, reading or saving may run later launches too: those with small results that
 * follow at once and, for an accumulator or a result of spw_reduce, all up to the last such array.
 * It may also leave the last steps of a loop recorded, although their reduction has been read.
 * Cancelling another call does not lose those, but a failure does. */
spw_status spw_array_acquire(spw_array *array, spw_access mode, void **data);
/* Fails only if the array is not acquired. It may take a moment to pin a large array that was
 * acquired for writing. */
spw_status spw_array_release(spw_array *array);

/* Both copy some bytes, and neither fetch nor change the rest. They block and fail as acquiring
 * does. */
spw_status spw_array_read(spw_array *array, uint64_t offset, uint64_t bytes, void *to);
spw_status spw_array_write(spw_array *array, uint64_t offset, uint64_t bytes, const void *from);

typedef struct spw_output {
    spw_array *array;
    const char *path;
    spw_format format;
} spw_output;

/* Runs what the arrays depend on, writes each beside its destination, and renames them into place
 * once all are whole. A failure leaves every file as it was, unless its message says otherwise. The
 * arrays must share a context. Before anything runs, a path that cannot be written gives
 * SPW_ERROR_FILE, and a path that is given twice or holds a file of another format gives
 * SPW_ERROR_ARGUMENT. A name of no known format gets a note. Several datasets may go to one
 * HDF5 file, which keeps its others; only one save or snapshot at a time may write that file. */
spw_status spw_arrays_save(const spw_output *outputs, size_t count);

/* spw_arrays_save for one array, in the format that the name implies. */
spw_status spw_array_save(spw_array *array, const char *path);

typedef struct spw_snapshot spw_snapshot;

/* Records a copy of the array as the launches so far leave it, and may block as spw_launch does.
 * The copy is one more launch, which shares a pass with those before and behind it. It goes
 * straight into an open file beside the path, so it takes only a buffer of host memory. Discard the
 * array next, and its values are written nowhere else. If the host has them already, or the budget
 * has no room for the copy, this blocks to write the file instead. The path is checked as for
 * spw_arrays_save, and does not change yet. A context with a delegate takes no snapshots. */
spw_status spw_snapshot_create(const spw_output *output, spw_snapshot **snapshot);

/* The same for a store of the array's type and shape. Chunks are written as they come off the
 * device, so after a failure each chunk holds its new values or its old ones, unless its own write
 * failed. */
spw_status spw_snapshot_create_in(spw_array *array, const spw_store *store,
                                  spw_snapshot **snapshot);

/* Adds another array of the same context, as it is now. The files are saved all or none. If
 * this fails for a dataset, saving may fail for the other datasets of that file. */
spw_status spw_snapshot_add(spw_snapshot *snapshot, const spw_output *output);

/* Completes the copies and renames their files into place; the handle goes even if that fails. If a
 * copy has yet to run, this runs it and so ends the pass there. To avoid that, wait until the
 * report's launches_done reaches what launches_recorded was after the copy was recorded. Destroying
 * the context drops unsaved snapshots. */
spw_status spw_snapshot_save(spw_snapshot *snapshot);

/* ---- Kernels -------------------------------------------------------------------------------- */

typedef struct spw_kernel spw_kernel;

typedef struct spw_kernel_options {
    size_t size;
    /* The source text. With it, `path` is not read: it only names the source in messages, gives the
     * language, and tells where includes are. */
    const char *source;
    const char *access;              /* a declaration, which wins over the kernel's comment */
    const char *const *defines;      /* "NAME" or "NAME=VALUE"; ends with NULL */
    const char *const *include_dirs; /* ends with NULL */
    const char *compiler_flags;      /* for the device's compiler, separated by spaces */
    bool trust;                      /* rely on an unproved declaration without sampling it */
    void *user;
    /* Called with the name of each kernel that the source defines, even if none can be chosen. */
    void (*found)(void *user, const char *name);
    /* After a successful load, called with the text of the source and then of each header that
     * Spillway found for it, even behind a false #if. */
    void (*read)(void *user, const char *path, const char *text);
} spw_kernel_options;

typedef enum spw_parameter_kind {
    SPW_PARAMETER_SCALAR,
    SPW_PARAMETER_ARRAY,
    SPW_PARAMETER_LOCAL
} spw_parameter_kind;

typedef struct spw_parameter {
    const char *name;
    const char *type_name; /* as the source spells it, without qualifiers */
    spw_parameter_kind kind;
    spw_type type;        /* of the scalar, or of each component of a vector */
    size_t width;         /* components that an element has room for: 4 for float4 */
    size_t element_bytes; /* of the scalar, or of what the pointer points to */
    bool written;         /* by the declaration, or else for all that the analysis can tell */
    bool cut;             /* declared with a range rather than [*] */
    bool optional;        /* a __constant__ variable with an initialiser, which holds until bound */
} spw_parameter;

typedef struct spw_signature {
    const char *name;
    size_t parameter_count;
    /* The __constant__ variables that a CUDA kernel uses follow its own parameters. Each is a
     * scalar, and an array among them is a vector of any width. */
    const spw_parameter *const *parameters;
    /* It may write a global or static variable, so its arrays are not all that a launch changes. */
    bool keeps_state;
} spw_signature;

/* Compiles a kernel of a .cl or .cu file, or takes it from the cache. `name` may be NULL if the
 * file has one kernel, and names a template's instance as in "k<float,256>". All kernels of a
 * context are in one language. SPW_ERROR_SOURCE's message has the compiler's log, or the place in
 * the declaration. */
spw_status spw_kernel_load(spw_context *context, const char *path, const char *name,
                           const spw_kernel_options *options, spw_kernel **kernel);

/* Gives up the handle; NULL is allowed. Recorded launches keep the kernel alive. */
void spw_kernel_destroy(spw_kernel *kernel);

/* Lives as long as the kernel. */
const spw_signature *spw_kernel_signature(const spw_kernel *kernel);

/* Bindings last until replaced. A number that the parameter's type cannot hold is an error;
 * rounding to a floating-point type is not. Destroying an array unbinds it. */
spw_status spw_bind_array(spw_kernel *kernel, const char *name, spw_array *array);
spw_status spw_bind_int(spw_kernel *kernel, const char *name, int64_t value);
spw_status spw_bind_uint(spw_kernel *kernel, const char *name, uint64_t value);
spw_status spw_bind_float(spw_kernel *kernel, const char *name, double value);
/* Any scalar parameter, vectors and structs included, in the device's layout. */
spw_status spw_bind_bytes(spw_kernel *kernel, const char *name, const void *value, size_t size);
spw_status spw_bind_local(spw_kernel *kernel, const char *name, uint64_t elements);

typedef struct spw_launch_options {
    size_t size;
    size_t dimensions;         /* of `global`; 0 infers the range from the kernel and its arrays */
    uint64_t global[3];        /* work-items, for CUDA too */
    uint64_t local[3];         /* all 0 leaves the choice to Spillway; else 0 means 1 */
    uint64_t shared_bytes;     /* CUDA's dynamic shared memory */
    bool pad;                  /* round the range up to whole groups: the kernel guards itself */
    bool allow_narrow_indices; /* launch even if 32-bit indices seem too small for the arrays */
} spw_launch_options;

/* A new array of zeros for a written parameter that has a declared or an inferred range: as large
 * as that covers with the present bindings, and shaped like a bound array of that size. It is not
 * bound yet. Where bounds come from an array, this blocks to run the launches that write that
 * array. */
spw_status spw_array_for(spw_kernel *kernel, const char *name, const spw_launch_options *options,
                         spw_array **array);

/* Checks the launch, copies the bindings and records it. Launches run when a result is needed, as
 * many as pay for each trip over the bus. The record is bounded: when it is full, this call blocks
 * to run its older part. It also blocks for launches that write an array which gives it bounds. A
 * launch that is refused, as with SPW_ERROR_DEVICE_MEMORY, is not recorded.
 *
 * Unless the kernel is trusted, its first launch tests an unproved declaration on a sample, like
 * spw_verify but quickly. That blocks for launches that write an array from which the kernel may
 * take an index. After SPW_ERROR_DECLARATION, every launch of the kernel is refused. */
spw_status spw_launch(spw_kernel *kernel, const spw_launch_options *options);

/* Tests the declaration on a sample of the groups that spw_launch would run, in scratch buffers
 * within the budget. It records nothing and changes no array, but blocks to run the launches that
 * write the bound arrays, and moves every array off the device. A pass comes with a note of what
 * was sampled. SPW_ERROR_DECLARATION's message has the findings and a declaration that passes. A
 * fault is such a finding, and leaves the context as after SPW_ERROR_DEVICE; on a CPU device it is
 * a signal in this process, as in any launch. After a pass, spw_launch does not sample again. */
spw_status spw_verify(spw_kernel *kernel, const spw_launch_options *options);

/* Checks the launch as spw_launch does, or as spw_verify does if `verifies`, and records nothing.
 * Sets `bytes` to 0 if the launch fits the context's budget, else to the least spw_options.memory
 * that it fits, or to UINT64_MAX if no budget would do. */
spw_status spw_least_budget(spw_kernel *kernel, const spw_launch_options *options, bool verifies,
                            uint64_t *bytes);

/* Gives lines of `//` comments to paste above the kernel: the declaration that its code implies,
 * the cause of each [*], and any condition under which it holds. The kernel's own declaration is
 * ignored, nothing runs, and any argument may be unbound. Integer arguments stand by name wherever
 * they can. Without PTX it is SPW_ERROR_SOURCE. `*comment` lasts until the kernel's next call. */
spw_status spw_infer(spw_kernel *kernel, const spw_launch_options *options, const char **comment);

/* ---- Dry runs ------------------------------------------------------------------------------- */

typedef struct spw_dry_options {
    size_t size;
    bool skip_sample; /* run no kernel, and take each to be as fast as the device's memory */
    /* Another machine's devices, to choose from instead of this one's. Ends with NULL. */
    const spw_device_info *const *recorded;
    size_t recorded_size; /* sizeof(spw_device_info) */
} spw_dry_options;

/* A context that plans as a real one does, and moves nothing: its report and its arrays'
 * descriptions count what a real one's would. Saving writes no file, and acquiring is an error. For
 * the forecast it times a few transfers, a part of each input, and a tile of each kernel on zeros.
 */
spw_status spw_context_create_dry(const spw_options *options, const spw_dry_options *dry,
                                  spw_context **context);

/* A kernel's first launch. */
typedef struct spw_kernel_plan {
    const char *name;
    size_t dimensions;
    size_t cut; /* the dimension that tiles divide */
    uint64_t global[3], local[3], groups[3];
    const char *local_reason;
    spw_figure local_bytes;     /* local (CUDA: shared) memory of a group */
    spw_figure resident_groups; /* on one compute unit at a time */
    const char *resident_limit; /* "work-items", "groups", "local memory", "registers" or NULL */
} spw_kernel_plan;

typedef struct spw_plan_part {
    const char *name;    /* one word, such as "kernels" */
    const char *meaning; /* a phrase for people */
    double seconds;
} spw_plan_part;

typedef struct spw_plan {
    size_t kernel_count;
    const spw_kernel_plan *const *kernels;
    uint64_t launches_a_pass; /* the most that share one trip over the bus */
    spw_basis basis;          /* of the times: measured if every kernel was sampled */
    double seconds;           /* forecast of the report's */
    /* How long each is busy. They overlap. */
    double kernel_seconds, bus_seconds, host_seconds;
    bool bus_is_limit;  /* bus_seconds or host_seconds exceeds kernel_seconds; never on a CPU */
    double cpu_seconds; /* a rough guess at the same work on the host; 0 if it runs there */
    /* These add up to `seconds`. Each moment counts to the first part that is under way. */
    size_t part_count;
    const spw_plan_part *parts;
} spw_plan;

/* Covers what has run so far, and lives until the context's next call. NULL unless it is dry. */
const spw_plan *spw_context_plan(spw_context *context);

/* ---- Map and reduce ------------------------------------------------------------------------- */

/* A name in a formula: an array, or else the scalar of `type` at `value`. */
typedef struct spw_operand {
    const char *name;
    spw_array *array;
    spw_type type;
    const void *value;
} spw_operand;

/* Consecutive elements of an array, seen in a shape of their own. */
typedef struct spw_view {
    uint64_t first; /* the element of the array at which the view starts */
    size_t rank;
    const uint64_t *shape; /* NULL for the whole array in its own shape */
} spw_view;

/* A value for each element of some arrays, which are broadcast by NumPy's rules. Unlike in NumPy, a
 * flat array also agrees with any shape of its size. */
typedef struct spw_formula {
    size_t size;
    const char *expression; /* in C, over the operands and the element's index `i` */
    const spw_operand *operands;
    size_t operand_count;
    spw_type type;         /* to convert each value to. Default: the type that C gives it */
    uint64_t count;        /* of elements, where no operand is an array */
    uint64_t origin;       /* the index of the first element, for a part of a larger problem */
    uint64_t lanes;        /* spw_reduce gives a result for each value of i % lanes. Default: 1 */
    spw_array *into;       /* spw_map writes this array, which may be an operand, and makes none */
    const spw_view *views; /* NULL, or one for each operand and then one for `into` */
    /* spw_reduce combines along these axes only, in place of lanes. A negative one counts from the
     * end. SPW_REDUCTION_ARGMIN and ARGMAX then give positions along the axes, which must adjoin.
     */
    const int64_t *axes;
    size_t axis_count;
    bool keepdims; /* the axes that spw_reduce combines stay in the result's shape, with length 1 */
    /* spw_reduce converts its results to this: reals to another real type, or integers to another
     * integer type. */
    spw_type result_type;
} spw_formula;

typedef enum spw_reduction {
    SPW_REDUCTION_SUM,  /* int64, uint64 or float64 */
    SPW_REDUCTION_MEAN, /* float64 */
    SPW_REDUCTION_MIN,  /* the value's own type */
    SPW_REDUCTION_MAX,
    SPW_REDUCTION_ARGMIN, /* int64: the lowest such index */
    SPW_REDUCTION_ARGMAX,
    SPW_REDUCTION_VAR, /* the variance, over n: float64, or float32 on a device without doubles */
    SPW_REDUCTION_STD  /* its square root */
} spw_reduction;

/* Both only record launches, as spw_launch does, and give a new array that is read like any other.
 * Sums follow a fixed tree, so they do not change with the budget. NaN and empty input behave as in
 * NumPy. If no device is open yet, these open the best of either language. With `into`, spw_map's
 * `result` may be NULL, and else receives that same handle. */
spw_status spw_map(spw_context *context, const spw_formula *formula, spw_array **result);
spw_status spw_reduce(spw_context *context, spw_reduction reduction, const spw_formula *formula,
                      spw_array **result);

/* ---- Shared regions ------------------------------------------------------------------------- */

/* One allocation, never cut, for data that is linked by ordinary pointers. A kernel gets its root,
 * which is the first thing allocated, and follows a pointer with SPW_AT(root, pointer). If that
 * pointer lies outside the region, the launch fails late with SPW_ERROR_ARGUMENT. */
typedef struct spw_region spw_region;

/* Marks pointers in a struct that the host and kernels share. Kernels have their own definition. */
#define SPW_GLOBAL

typedef enum spw_sharing {
    SPW_SHARING_BEST,
    SPW_SHARING_FINE,    /* OpenCL's fine-grained SVM */
    SPW_SHARING_COARSE,  /* coarse-grained SVM */
    SPW_SHARING_EMULATED /* the device has a copy, and SPW_AT translates; works everywhere */
} spw_sharing;

/* An empty region with room for `bytes`, which count against the budget. This may run the recorded
 * launches. If no device is open yet, it opens the best of either language. A kind of sharing that
 * the device lacks, or pointers of 32 bits, give SPW_ERROR_NO_DEVICE. */
spw_status spw_region_create(spw_context *context, uint64_t bytes, spw_sharing sharing,
                             spw_region **region);
/* First runs the launches that use it. The handle goes even if they fail; NULL is allowed. */
spw_status spw_region_destroy(spw_region *region);
/* The kind that it got, which is never SPW_SHARING_BEST. */
spw_sharing spw_region_sharing(const spw_region *region);

/* As for arrays; the region never moves. SPW_ACCESS_OVERWRITE empties it. `root`, if given,
 * receives the root, or NULL while the region is empty. */
spw_status spw_region_acquire(spw_region *region, spw_access mode, void **root);
spw_status spw_region_release(spw_region *region);

/* Zeroed memory, aligned for any type of that size, from a region that is acquired for writing. It
 * lasts until the region is emptied or destroyed. A full region gives SPW_ERROR_HOST_MEMORY. */
spw_status spw_region_allocate(spw_region *region, size_t bytes, void **memory);

/* The parameter points to the root's type. Unless it is const, the region counts as changed.
 * Allocate the root first. Destroying a region unbinds it. */
spw_status spw_bind_region(spw_kernel *kernel, const char *name, spw_region *region);

/* ---- Sharing launches among processes ------------------------------------------------------- */

/* What libspillway_mpi is built on. A program that only runs kernels needs none of it. */

/* [begin, end), in bytes or groups. Where the cut wraps, it may pass either end. */
typedef struct spw_span {
    int64_t begin, end;
} spw_span;

/* A launch that is checked and has its bindings, but is not recorded. It belongs to the delegate,
 * and keeps its kernel and arrays alive until spw_call_destroy. */
typedef struct spw_call spw_call;

/* Unlike other callbacks these may call the library. One that fails sets `why`. */
typedef struct spw_delegate {
    size_t size;
    void *user;
    /* Takes over each launch, those of spw_map and spw_reduce too, whether it fails or not. */
    spw_status (*launch)(void *user, spw_call *call, const char **why);
    /* The host is about to use the array, which must be made current. NULL means spw_finish. */
    spw_status (*settle)(void *user, spw_array *array, spw_access mode, const char **why);
    /* The array is about to be freed. */
    void (*forget)(void *user, spw_array *array);
    /* Optional. Sets `flag` in every process if it is set in any, so that all take the same course
     * after sampling a declaration. */
    spw_status (*unite)(void *user, bool *flag, const char **why);
} spw_delegate;

/* NULL ends it; destroy all calls before the context. Meanwhile, discarding does nothing. */
spw_status spw_context_delegate(spw_context *context, const spw_delegate *delegate);

typedef struct spw_call_info {
    const char *name;
    int64_t groups;               /* along the cut; at least 1 */
    int64_t extent, rows_a_group; /* 0 without an extent */
    bool repeatable;              /* a group that also runs elsewhere does no harm */
    size_t use_count;
} spw_call_info;

/* All that a call does to one array. */
typedef struct spw_use {
    spw_array *array;
    const char *name;
    spw_type type; /* the parameter's */
    bool whole, writes, accumulates;
    spw_reduction reduction; /* if it accumulates */
    /* The cut takes the same span of each layer. Only an inner cut gives more than one. */
    int64_t layers, layer_bytes;
    int64_t row_bytes; /* 0 unless there are several layers or they are periodic */
    bool periodic;
} spw_use;

/* Bytes of a layer. */
typedef struct spw_reach {
    spw_span touched, written;
    spw_span filled; /* replaced without being read */
    spw_span room;   /* that a slice must have */
} spw_reach;

/* Both live as long as the call. The second is NULL past the last use. */
const spw_call_info *spw_call_description(const spw_call *call);
const spw_use *spw_call_use(const spw_call *call, size_t index);
/* What some groups do to the array of a use. All is empty once the call is launched. */
void spw_call_reach(const spw_call *call, size_t use, spw_span groups, spw_reach *reach);

/* Records some of the groups, once. `slices` has an entry for each use: a slice that stands in for
 * its array, or NULL. Slices with several layers hold the same rows, from a group's first on. It
 * may block as spw_launch does. The call must still be destroyed. */
spw_status spw_call_launch(spw_call *call, spw_span groups, spw_array *const *slices);
void spw_call_destroy(spw_call *call);

/* A new array of bytes: a copy of the same span of each layer, which counts as periodic where the
 * span passes its ends. Its traffic is counted in the array's description. It blocks as acquiring
 * for reading does. */
spw_status spw_array_slice(spw_array *array, int64_t layers, int64_t layer_bytes, spw_span bytes,
                           spw_array **slice);

/* What spw_arrays_save would write before the elements. Sets `bytes`, and copies if there is room.
 * It refuses the same names, and gives the same note when it copies. */
spw_status spw_output_header(const spw_output *output, void *to, size_t room, size_t *bytes);

/* ---- Expressions ---------------------------------------------------------------------------- */

/* Gives the value of a name such as `n`, `x.size` or `@step`, or returns false. It may call
 * spw_evaluate. */
typedef bool (*spw_lookup)(void *user, const char *name, int64_t *value);

/* Evaluates a 64-bit integer expression in the declaration's grammar: + - * /, brackets, integers
 * and names. Division floors; `rounded`, if given, tells whether one left a remainder.
 * It needs no context. */
spw_status spw_evaluate(const char *expression, spw_lookup lookup, void *user, int64_t *value,
                        bool *rounded);

#ifdef __cplusplus
}
#endif

#endif
