/* Devices, and the table of hooks through which the library reaches them.
 *
 * A back end is one folder beside this file, which fills a `struct backend`, and one row in
 * BACKENDS below. By convention driver.c loads the vendor's library and lists its devices,
 * backend.c has the table with contexts, memory and commands, and program.c compiles and loads
 * kernels. backend.h has the helpers that back ends share. Listing, choosing, planning and
 * streaming then work on the new devices without further changes. */
#ifndef SPW_DEVICE_DEVICE_H
#define SPW_DEVICE_DEVICE_H

#include "base/spans.h"
#include "base/text.h"

typedef enum language {
    LANGUAGE_OPENCL,
    LANGUAGE_CUDA
} language;

typedef struct backend backend;

/* Devices are listed in this order. */
#define BACKENDS(X)                                                                                \
    X(opencl_backend)                                                                              \
    X(cuda_backend)

#define DECLARE_BACKEND(table) extern const backend table;
BACKENDS(DECLARE_BACKEND)

/* These handles point to a back end's own objects. */
typedef struct device_buffer device_buffer;
typedef struct device_pin device_pin;
typedef struct device_fence device_fence;
typedef struct device_program device_program;

enum {
    VENDOR_AMD = 0x1002,
    VENDOR_NVIDIA = 0x10de,
    VENDOR_INTEL = 0x8086
};

typedef struct device_facts {
    spw_device_info info;
    const backend *backend;
    union {
        void *pointer;
        int number;
    } handle;               /* the driver's name for the device */
    int driver_kind;        /* the back end's own classification of the driver */
    uint32_t vendor;        /* the maker's PCI id */
    unsigned char card[16]; /* identifies a GPU across its drivers; all 0 if unknown */
    bool keeps_denormals;   /* in single precision */
    bool is_big_endian;
    bool gives_ptx;  /* the `compile_ptx` hook is worth calling */
    bool cannot_pin; /* the `pin` hook always fails */
    /* A copy that starts within a pin must end within that pin, whoever in the process makes it. */
    bool pins_confine_copies;
    /* The unit in which `allocate_sparse` backs addresses with memory, or 0 if it cannot. */
    uint64_t sparse_granule;
} device_facts;

typedef struct device_list {
    device_facts *items;
    size_t count, capacity;
    text remarks; /* why devices are missing, a line each */
} device_list;

/* A context that other code in this process has made, and still owns. */
typedef struct foreign_context {
    const backend *backend;
    void *context; /* a cl_context or a CUcontext */
    void *device; /* the cl_device_id to use; CUDA needs none, since its contexts have one device */
    /* Optional: gives the driver's function of this name, or NULL. An interposer needs it, since
     * the functions that the vendor's library exports lead back to the interposer. It counts only
     * before the back end's first use. */
    void *(*find_function)(const char *name);
} foreign_context;

typedef struct device_tracer {
    void (*deliver)(void *user, const spw_trace_event *event);
    void *user;
} device_tracer;

/* An open device. Each back end's own struct starts with this one. */
typedef struct device {
    device_facts facts;
    const backend *hooks;
    device_tracer tracer;
    char compiler[512]; /* changes whenever the same source might compile differently */
    /* The number of the launch at fault, if a wait has failed and the driver tells which. */
    uint64_t failed_launch;
} device;

typedef struct compile_request {
    const char *source;
    const char *path;     /* what messages should call the source */
    size_t prelude_lines; /* before the user's first line, for compilers that ignore #line */
    const char *entry;    /* NULL only checks the source */
    const char *const *include_dirs; /* ends with NULL */
    const char *flags;
    /* The names of CUDA's __constant__ variables, whose values are each tile's last arguments. */
    const char *const *variables;
    size_t variable_count;
} compile_request;

/* A CUDA binary consists of the mangled names of the entry and the variables with spaces between
 * them, NULs up to an aligned offset, and the module's image, which may be PTX. */
static inline size_t cuda_image_offset(size_t name_length) {
    return name_length / 16 * 16 + 16;
}

/* The name of the array that `read_data` reads. CUDA source may have several arrays with this
 * prefix. */
#define CONSTANT_DATA "spw_data"

typedef struct program_facts {
    uint64_t max_group_size;
    uint64_t local_bytes;    /* that the kernel declares itself */
    uint64_t fixed_local[3]; /* all 0 unless the kernel fixes its group size */
    /* The initialisers of the __constant__ variables, concatenated. The program owns them. */
    const char *initial_values;
    size_t initial_bytes;
} program_facts;

/* The most groups in one dimension. This is CUDA's limit, and OpenCL launches get it too. */
#define MAX_GROUPS ((UINT64_C(1) << 31) - 1)

/* A panel: some consecutive groups along a second dimension, which run as a launch of their own. */
typedef struct grid_panel {
    unsigned dimension;
    uint64_t first_group, group_count; /* the count is 0 if all groups run */
} grid_panel;

/* A program that is cut into planes can run them in panels of rows without being built anew. */
enum {
    ROW_DIMENSION = 1,
    PLANE_DIMENSION = 2
};

/* A whole launch. Dimensions past `dimensions` are 1. */
typedef struct grid {
    unsigned dimensions;
    unsigned cut;       /* the dimension that tiles divide */
    uint64_t global[3]; /* as asked for, before any padding */
    uint64_t local[3];
    uint64_t groups[3];
    unsigned guarded;   /* a bit for each dimension in which the program turns extra items away */
    uint64_t offset[3]; /* OpenCL's global offset, which only other programs' launches have */
    grid_panel panel;
} grid;

/* How many groups run in a dimension, if `along_cut` of them do along the cut. */
static inline uint64_t grid_running_groups(const grid *self, unsigned d, uint64_t along_cut) {
    bool is_panel = self->panel.group_count && d == self->panel.dimension;
    return d == self->cut ? along_cut : is_panel ? self->panel.group_count : self->groups[d];
}

/* The work-items in so many groups along the cut. */
static inline double grid_items(const grid *grid, uint64_t groups) {
    double items = 1;
    for (unsigned d = 0; d < 3; d++)
        items *= (double)grid->local[d] * (double)grid_running_groups(grid, d, groups);
    return items;
}

/* A program is built for one variant of grid, which is its `guarded` with these further bits. */
enum {
    VARIANT_OFFSET = 8,
    VARIANT_PANEL = 16, /* times one more than the panel's dimension */
    VARIANT_COUNT = 64
};

static inline unsigned grid_variant(const grid *self) {
    bool has_offset = self->offset[0] || self->offset[1] || self->offset[2];
    unsigned panel = self->panel.group_count ? VARIANT_PANEL * (self->panel.dimension + 1) : 0;
    return self->guarded | (has_offset ? VARIANT_OFFSET : 0) | panel;
}

typedef struct device_argument {
    spw_parameter_kind kind;
    size_t bytes;      /* of a scalar or of local memory */
    const void *value; /* a scalar, or shared memory that stands in for an array's buffer */
    device_buffer *buffer;
    int64_t shift; /* where the array's first byte would lie in the buffer; often negative */
} device_argument;

/* A tile: some consecutive groups of a launch. The program learns the tile's place in the whole
 * launch as follows, and source/rewrite.c and source/generated.c write the receiving side.
 *
 * OpenCL  Behind the kernel's own arguments come the shift of each array, as a long, and then a
 *         `tile_place`. The driver never gets a global offset: NVIDIA's are signed 32-bit numbers,
 *         and PoCL assumes that they are small when the tile is.
 * CUDA    Pointers arrive shifted. Two unsigned ints, the first group and the number of groups, go
 *         into one more argument and into the __constant__ `spw_tile`, whichever exists. In a
 *         panel, the same two numbers for the panel's dimension follow them.
 *
 * A tile of planes always has a panel, which may span all rows. */
typedef struct device_tile {
    device_program *program;
    const grid *grid;
    uint64_t first_group, group_count;
    uint64_t shared_bytes;
    const device_argument *arguments;
    size_t argument_count;
} device_tile;

/* A tile's place in its launch, for the host and for OpenCL C. `first_item` and the next two
 * members count along the cut, and the last two along a panel's dimension. The prefixes in OpenCL C
 * keep the members clear of the user's macros. */
typedef struct tile_place {
    uint64_t global_size[3], global_offset[3], first_item;
    uint32_t first_group, launch_groups, second_first_group, second_launch_groups;
} tile_place;
#define OPENCL_PLACE_TYPE                                                                          \
    "typedef struct {\n"                                                                           \
    "    ulong spw_size0, spw_size1, spw_size2, spw_offset0, spw_offset1, spw_offset2;\n"          \
    "    ulong spw_first_item;\n"                                                                  \
    "    uint spw_first_group, spw_launch_groups, spw_second_first_group, spw_second_groups;\n"    \
    "} spw_place_t;\n"

enum {
    MAX_ARGUMENTS = 256
};

/* Each queue runs its commands in order, and all three run at once. OpenCL leaves the use of one
 * buffer from two queues at a time undefined, even in different places. */
typedef enum device_queue {
    QUEUE_COMPUTE,
    QUEUE_UPLOAD,
    QUEUE_DOWNLOAD,
    QUEUE_COUNT
} device_queue;

typedef enum command_kind {
    COMMAND_UPLOAD,   /* host to `to` */
    COMMAND_DOWNLOAD, /* `from` to host */
    COMMAND_COPY,     /* `from` to `to`, which must not overlap */
    COMMAND_ZERO,     /* `to` */
    COMMAND_LAUNCH
} command_kind;

typedef struct device_address {
    device_buffer *buffer;
    uint64_t offset;
} device_address;

typedef struct command {
    command_kind kind;
    device_queue queue;
    device_fence *after; /* optional: the command starts once this fence is passed */
    device_fence *done;  /* optional: from now on, this fence is passed when this command ends */
    device_address from, to;
    void *host;
    uint64_t bytes; /* never 0 */
    /* A copy with more than one row moves `bytes` of each, and rows may interleave. Within one
     * buffer the pitches are equal. */
    uint64_t rows, from_pitch, to_pitch;
    const device_tile *tile;
    /* One of many short launches in a row, whose program has been launched on these buffers before.
     * So it has its memory, and can fail only by a fault. */
    bool is_brief;
    const char *name; /* for the trace; must last until the device is drained */
    uint64_t launch;
} command;

/* A command's trace event, without the times. */
spw_trace_event command_event(const command *command);

/* How many groups one compute unit holds at a time. */
typedef struct occupancy {
    uint64_t groups;
    const char *limit; /* the resource that prevents more */
} occupancy;

/* Every hook is required unless it says otherwise. Lack of device memory is
 * SPW_ERROR_DEVICE_MEMORY, and means that nothing was done. After SPW_ERROR_DEVICE, only the hooks
 * that free things may be called. */
struct backend {
    const char *name;
    language language;

    /* Adds the back end's devices with device_list_add. Having none is a remark, not a failure. */
    spw_status (*list)(device_list *list);
    /* With a tracer, every command is timed and reported by the time that the device is drained.
     * `adopted` is NULL, or a foreign context to work in. The device then gets queues of its own,
     * holds a reference to the context until `close`, and destroys nothing of the owner's. CUDA
     * counts references only to primary contexts, so the owner must keep any other one alive. */
    spw_status (*open)(const device_facts *facts, void *adopted, device_tracer tracer,
                       device **opened);
    /* Optional, to adopt contexts: lists the foreign context's device, and perhaps others, and
     * gives its index. */
    spw_status (*list_foreign)(const foreign_context *foreign, device_list *list, size_t *index);
    void (*close)(device *self);
    /* The driver's estimate of what is free, or else the device's size. */
    uint64_t (*free_bytes)(device *self);

    /* The memory is committed on return. `in_host` needs info.uses_host_memory. Release a buffer
     * only when no command uses it. */
    spw_status (*allocate)(device *self, uint64_t bytes, bool in_host, device_buffer **buffer);
    void (*release)(device *self, device_buffer *buffer);
    /* Needed only where the facts have a `sparse_granule`. Makes a buffer of which only these spans
     * have memory, and which is released like any other. The spans rise, do not touch, and consist
     * of whole granules. Each copy must stay within one of them. */
    spw_status (*allocate_sparse)(device *self, const span *backed, size_t count,
                                  device_buffer **buffer);
    /* Page-locks host memory in place, so that copies within it run at the bus's speed and in the
     * background. It takes no device memory. Failure is harmless. */
    spw_status (*pin)(device *self, void *memory, uint64_t bytes, device_pin **pin);
    void (*unpin)(device *self, device_pin *pin);

    /* Optional, as a pair. `borrow` makes a buffer whose bytes are the given host memory, and which
     * is released like any other. What kernels wrote reaches that memory for certain only after
     * `publish`, which blocks and needs idle queues. */
    spw_status (*borrow)(device *self, void *memory, uint64_t bytes, bool writes,
                         device_buffer **buffer);
    spw_status (*publish)(device *self, device_address start, uint64_t bytes);

    /* Appends a binary that `load` takes, here or in a later process with the same `compiler`. A
     * compile error is SPW_ERROR_SOURCE, with the log as its message. */
    spw_status (*compile)(device *self, const compile_request *request, text *binary);
    /* Compiles the request, and appends the bytes of CONSTANT_DATA, an array of char or long. */
    spw_status (*read_data)(device *self, const compile_request *request, text *data);
    /* Needed only where the facts say `gives_ptx`. Compiles the request to PTX whose line
     * information follows the source's #line directives. `symbols` gets those of the entry and of
     * the variables, with spaces between. Both texts start empty, and stay so on failure. */
    spw_status (*compile_ptx)(device *self, const compile_request *request, text *symbols,
                              text *ptx);
    /* `request` is the one that gave the binary, though it need not have its source. */
    spw_status (*load)(device *self, const text *binary, const compile_request *request,
                       program_facts *facts, device_program **program);
    void (*unload)(device *self, device_program *program);
    /* Optional, since few drivers tell. `shared_bytes` is CUDA's dynamic shared memory. */
    spw_status (*occupancy)(device *self, device_program *program, uint64_t group_items,
                            uint64_t shared_bytes, occupancy *result);

    /* A new fence belongs to no command, and so counts as passed. */
    spw_status (*fence_create)(device *self, device_fence **fence);
    void (*fence_destroy)(device *self, device_fence *fence);
    /* Queues a command. Its host memory must stay as it is until the command has ended. */
    spw_status (*submit)(device *self, const command *command);
    /* Blocks until the fence is passed or, given NULL, drains all queues. Draining reports the
     * failure of any earlier command, and even then returns only when none is running. */
    spw_status (*wait)(device *self, device_fence *fence);

    /* Optional, all four or none: shared virtual memory, where the facts offer it. Without
     * `fine`, the host touches the memory only between `map` and `unmap`, which block and need idle
     * queues. A driver that turns out to lack such memory gives SPW_ERROR_NO_DEVICE. */
    spw_status (*share)(device *self, uint64_t bytes, bool fine, void **memory);
    void (*unshare)(device *self, void *memory);
    spw_status (*map)(device *self, void *memory, uint64_t bytes, bool writes);
    spw_status (*unmap)(device *self, void *memory);

    /* Optional: opens a device that has only the hooks for programs, for a recorded device whose
     * language no device here runs. */
    spw_status (*open_compiler)(const device_facts *recorded, device **opened);
    /* Optional: seconds on the device's own clock, if time does not pass for it as for the host. */
    double (*clock)(const device *self);
    /* Optional: another device, which compiles and loads the programs in this one's place. */
    device *(*programs_from)(device *self);
};

static inline device *device_for_programs(device *self) {
    return self->hooks->programs_from ? self->hooks->programs_from(self) : self;
}

/* The back end with this name, such as "cuda", or NULL. */
const backend *backend_named(substring name);

/* These add to the list: every device of every back end, or those that run one language. */
MUST_CHECK spw_status device_list_all(device_list *list);
MUST_CHECK spw_status device_list_language(device_list *list, language language);
/* Adds one device, and gives it its id. */
MUST_CHECK spw_status device_list_add(device_list *list, const device_facts *facts);
void device_list_free(device_list *list);

/* Opens the device of a foreign context: see the `open` hook. */
MUST_CHECK spw_status device_adopt(const foreign_context *foreign, device_tracer tracer,
                                   device **opened);

/* The most groups of this launch that one tile may have. */
uint64_t device_most_tile_groups(const device_facts *facts, const grid *grid);

bool device_is_pocl(const spw_device_info *info);

/* Seconds on the host's clock, or on the device's own clock if it has one. */
double device_clock(const device *device);

/* Seconds for one round of the commands, when `repeats` rounds are queued at once: the best of a
 * few attempts. The device is drained on return, even after a failure. */
MUST_CHECK spw_status device_time(device *device, const command *commands, size_t count,
                                  unsigned repeats, double *seconds);

/* Bytes a second. `both` is the rate of each direction while the other one is busy too. */
typedef struct bus_rates {
    double up, down, both;
} bus_rates;

/* Copies `bytes` from the start of `host` into the first buffer, and from the second buffer to
 * what follows them in `host`. */
MUST_CHECK spw_status device_time_bus(device *device, device_buffer *const buffers[2], char *host,
                                      uint64_t bytes, bus_rates *result);

#endif
