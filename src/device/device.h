/* The one table of hooks through which the library reaches a device. */
#ifndef SPW_DEVICE_DEVICE_H
#define SPW_DEVICE_DEVICE_H

#include "base/text.h"

typedef enum language {
    LANGUAGE_OPENCL,
    LANGUAGE_CUDA
} language;

typedef struct backend backend;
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
    } handle;               /* the back end's own */
    uint64_t max_local[3];  /* work-items in a group */
    uint64_t max_groups[3]; /* groups in one command */
    uint64_t granule;       /* large allocations really take a multiple of this */
    uint32_t vendor;        /* its maker's PCI id */
    unsigned char card[16]; /* the same through every driver of one GPU; all 0 if unknown */
    bool keeps_denormals;   /* in single precision */
    bool uses_host_memory;  /* kernels can work on a buffer that lies in host memory */
    bool cannot_pin;        /* `pin` always fails */
    /* A copy that starts within a pin must end within that pin, whoever in the process makes it. */
    bool pins_confine_copies;
} device_facts;

typedef struct device_list {
    device_facts *items;
    size_t count, capacity;
    text remarks; /* why devices are missing, a line each */
} device_list;

typedef struct device_tracer {
    void (*deliver)(void *user, const spw_trace_event *event);
    void *user;
} device_tracer;

/* The start of each back end's own struct. */
typedef struct device {
    device_facts facts;
    const backend *hooks;
    device_tracer tracer;
    char compiler[512]; /* changes whenever the same source might compile differently */
    /* Set when a wait fails and the driver tells which kernel was at fault. */
    uint64_t failed_launch;
    struct timeline *timeline; /* NULL unless the device is dry */
} device;

typedef struct compile_request {
    const char *source;
    const char *path;     /* what messages should call the source */
    size_t prelude_lines; /* before the user's first line, for compilers that ignore #line */
    const char *entry;    /* NULL only checks the source */
    const char *const *include_dirs; /* ends with NULL */
    const char *flags;
    /* CUDA's __constant__ variables. Their values are the last arguments of each tile. */
    const char *const *variables;
    size_t variable_count;
} compile_request;

/* The name of the array that `read_data` reads. CUDA source may have several that start with it. */
#define CONSTANT_DATA "spw_data"

typedef struct program_facts {
    uint64_t max_group_size;
    uint64_t local_bytes;    /* that the kernel declares itself */
    uint64_t fixed_local[3]; /* all 0 unless the kernel fixes its group size */
    /* What the source gives its variables, one behind the other. It lives with the program. */
    const char *initial_values;
    size_t initial_bytes;
} program_facts;

/* No dimension has more groups: CUDA's limit, which OpenCL launches share. */
#define MAX_GROUPS ((UINT64_C(1) << 31) - 1)

/* A whole launch. Dimensions past `dimensions` are 1. */
typedef struct grid {
    unsigned dimensions;
    unsigned cut;       /* the dimension that tiles divide */
    uint64_t global[3]; /* as asked for, before any padding */
    uint64_t local[3];
    uint64_t groups[3];
    unsigned guarded; /* a bit for each dimension in which the program turns extra items away */
} grid;

typedef struct device_argument {
    spw_parameter_kind kind;
    size_t bytes;      /* of a scalar or of local memory */
    const void *value; /* a scalar, or shared memory that stands in for an array's buffer */
    device_buffer *buffer;
    int64_t shift; /* where the array's first byte would lie in the buffer; often negative */
} device_argument;

/* Some groups of a launch. The program learns its place in the whole launch as follows, and
 * kernel/rewrite.c writes the receiving side.
 *
 * OpenCL  Behind the kernel's own arguments come a long for each array, its shift, and then a
 *         `tile_place`. There is never a global offset: NVIDIA's are signed 32-bit numbers, and
 *         PoCL assumes that they are small when the tile is.
 * CUDA    Pointers arrive shifted. Two unsigned ints, the first group and the number of groups, go
 *         into one more argument and into the __constant__ `spw_tile`, whichever exists. */
typedef struct device_tile {
    device_program *program;
    const grid *grid;
    uint64_t first_group, group_count;
    uint64_t shared_bytes;
    const device_argument *arguments;
    size_t argument_count;
} device_tile;

/* A tile's place in its launch, for the host and for OpenCL C. All but the sizes count along the
 * cut. The prefixes keep the members clear of the macros of a source. */
typedef struct tile_place {
    uint64_t global_size[3], first_item;
    uint32_t first_group, launch_groups;
} tile_place;
#define OPENCL_PLACE_TYPE                                                                          \
    "typedef struct {\n"                                                                           \
    "    ulong spw_size0, spw_size1, spw_size2, spw_first_item;\n"                                 \
    "    uint spw_first_group, spw_launch_groups;\n"                                               \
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
    device_fence *after; /* optional: start once the command that it now stands for has ended */
    device_fence *done;  /* optional: from now on it stands for this command */
    device_address from, to;
    void *host;
    uint64_t bytes; /* never 0 */
    /* A copy with more than one row moves `bytes` of each, and rows may interleave. Within one
     * buffer the pitches are equal. */
    uint64_t rows, from_pitch, to_pitch;
    const device_tile *tile;
    const char *name; /* for the trace; must last until the device is drained */
    uint64_t launch;
} command;

/* How many groups one compute unit holds at a time. */
typedef struct occupancy {
    uint64_t groups;
    const char *limit; /* what there is too little of for more */
} occupancy;

/* Every hook is required unless it says otherwise. Lack of device memory is
 * SPW_ERROR_DEVICE_MEMORY, and means that nothing was done. After SPW_ERROR_DEVICE, only the hooks
 * that free things may be called. */
struct backend {
    const char *name;
    language language;

    /* Adds its devices with device_list_add. Having none is a remark, not a failure. */
    spw_status (*list)(device_list *list);
    /* With a tracer, every command is timed and reported by the time that the device is drained. */
    spw_status (*open)(const device_facts *facts, device_tracer tracer, device **opened);
    void (*close)(device *self);
    /* The driver's estimate of what is free, or else the device's size. */
    uint64_t (*free_bytes)(device *self);

    /* The memory is committed on return. `in_host` needs facts.uses_host_memory. Release a buffer
     * only when no command uses it. */
    spw_status (*allocate)(device *self, uint64_t bytes, bool in_host, device_buffer **buffer);
    void (*release)(device *self, device_buffer *buffer);
    /* Page-locks host memory in place, so that copies within it run at the bus's speed and in the
     * background. It takes no device memory. Failure is harmless. */
    spw_status (*pin)(device *self, void *memory, uint64_t bytes, device_pin **pin);
    void (*unpin)(device *self, device_pin *pin);

    /* Optional: a buffer whose bytes are this host memory, to be released like any other. What
     * kernels wrote is surely there only after `publish`, which blocks and needs idle queues. */
    spw_status (*borrow)(device *self, void *memory, uint64_t bytes, bool writes,
                         device_buffer **buffer);
    spw_status (*publish)(device *self, device_address start, uint64_t bytes);

    /* Appends a binary that `load` takes, here or in a later process with the same `compiler`. A
     * compile error is SPW_ERROR_SOURCE, with the log as its message. */
    spw_status (*compile)(device *self, const compile_request *request, text *binary);
    /* Compiles likewise, and appends the bytes of CONSTANT_DATA, an array of char or long. */
    spw_status (*read_data)(device *self, const compile_request *request, text *data);
    spw_status (*load)(device *self, const text *binary, const char *entry, program_facts *facts,
                       device_program **program);
    void (*unload)(device *self, device_program *program);
    /* Optional, since few drivers tell. `shared_bytes` is as in a tile. */
    spw_status (*occupancy)(device *self, device_program *program, uint64_t group_items,
                            uint64_t shared_bytes, occupancy *result);

    /* A new fence stands for nothing, and so has been passed. */
    spw_status (*fence_create)(device *self, device_fence **fence);
    void (*fence_destroy)(device *self, device_fence *fence);
    /* Queues a command. Its host memory must stay as it is until the command has ended. */
    spw_status (*submit)(device *self, const command *command);
    /* Blocks until the fence is passed or, given NULL, drains all queues. Draining reports the
     * failure of any earlier command, and even then returns only when none is running. */
    spw_status (*wait)(device *self, device_fence *fence);

    /* Optional: memory with one address on both sides, where the facts offer it. Without
     * `fine`, the host touches it only between `map` and `unmap`, which block and need idle queues.
     * A driver that turns out to lack it gives SPW_ERROR_NO_DEVICE. */
    spw_status (*share)(device *self, uint64_t bytes, bool fine, void **memory);
    void (*unshare)(device *self, void *memory);
    spw_status (*map)(device *self, void *memory, uint64_t bytes, bool writes);
    spw_status (*unmap)(device *self, void *memory);
};

extern const backend opencl_backend, cuda_backend;

/* The most groups of this launch that one tile may have. */
uint64_t device_most_tile_groups(const device_facts *facts, const grid *grid);

bool device_is_pocl(const spw_device_info *info);

/* For back ends: adds a device and gives it its id. */
MUST_CHECK spw_status device_list_add(device_list *list, const device_facts *facts);
/* For back ends: a command's trace event, but for the times. */
spw_trace_event command_event(const command *command);

#endif
