/* What the command and the interposer agree on: settings go in through the environment, and each
 * process leaves a journal behind.
 *
 * A journal is a mapped file of records that are updated in place, so it is current however the
 * process ends. It is a row of chunks; in each, records follow one another up to a zero kind. */
#ifndef SPW_INTERPOSE_PROTOCOL_H
#define SPW_INTERPOSE_PROTOCOL_H

#include <stdbool.h>
#include <stdint.h>

#define SETTING_JOURNALS "SPILLWAY_LAYER_JOURNALS" /* the folder for journals */
#define SETTING_LAYER "SPILLWAY_LAYER_PATH"
#define SETTING_LOADER "SPILLWAY_LAYER_LOADER" /* the system's OpenCL loader */
#define SETTING_MEMORY "SPILLWAY_LAYER_MEMORY"
#define SETTING_HOST_MEMORY "SPILLWAY_LAYER_HOST_MEMORY"
#define SETTING_ADVERTISE "SPILLWAY_LAYER_ADVERTISE"
#define SETTING_MAX_ALLOC "SPILLWAY_LAYER_MAX_ALLOC"
#define SETTING_EAGER "SPILLWAY_LAYER_EAGER"
/* No command sets this one. It lets tests stream buffers that are too small to fill any budget. */
#define SETTING_STREAM_ALL "SPILLWAY_LAYER_STREAM_ALL"
#define SETTING_CHECKSUM "SPILLWAY_LAYER_CHECKSUM"

/* The name under which the CUDA stand-in depends on the real driver. */
#define CUDA_DRIVER_LINK "libspillway_driver.so"

enum {
    JOURNAL_CHUNK_BYTES = 1 << 18,
    RECORD_ALIGNMENT = 8,
    SITE_FRAMES = 8,
    TIMELINE_POINTS = 512,
    LISTED_KERNELS = 12,
    LISTED_HOLDERS = 10
};

typedef enum record_kind {
    RECORD_END,
    RECORD_PROCESS,
    RECORD_TEXT,
    RECORD_SITE,
    RECORD_DEVICE,
    RECORD_ALLOCATION,
    RECORD_SHORTAGE,
    RECORD_FINDING,
    RECORD_TALLY,
    RECORD_KERNEL,
    RECORD_UNCOVERED
} record_kind;

/* A record's offset in units of RECORD_ALIGNMENT. Zero means none: nothing refers to the process
 * record, which comes first. */
typedef uint32_t record_id;

typedef struct record_header {
    uint16_t kind, units;
    record_id id;
} record_header;

typedef struct process_record {
    record_header head;
    uint32_t pid;
    uint32_t incomplete; /* the journal could not grow */
    uint32_t is_cuda;    /* a process that uses both APIs leaves a journal for each */
    char name[64];
} process_record;

typedef struct text_record {
    record_header head;
    char text[];
} text_record;

/* The innermost calls outside the OpenCL loader and the interposer. */
typedef struct site_record {
    record_header head;
    struct site_frame {
        record_id module; /* the module's path; zero ends the list */
        record_id symbol; /* the exported name, for modules without debug information */
        uint64_t address; /* inside the call instruction, relative to the module's base */
    } frames[SITE_FRAMES];
} site_record;

/* What is requested but neither on the device nor on the host has not been used yet. */
typedef struct memory_levels {
    uint64_t requested, device, host;
} memory_levels;

/* Orders moments by what was requested, then by what was in use, then by the device's part. */
static inline bool is_fuller(memory_levels a, memory_levels b) {
    if (a.requested != b.requested)
        return a.requested > b.requested;
    if (a.device + a.host != b.device + b.host)
        return a.device + a.host > b.device + b.host;
    return a.device > b.device;
}

/* A part is negative if it is unknown. Two cards may agree in any two of the three parts. */
typedef struct pci_address {
    int64_t domain;
    int32_t bus;
    int32_t slot; /* the device number times 8, plus the function */
} pci_address;

#define UNKNOWN_PCI_ADDRESS ((pci_address){-1, -1, -1})

typedef struct device_record {
    record_header head;
    record_id name;
    uint32_t vendor;
    pci_address address;
    uint32_t damaged_moves;
    uint64_t global_bytes;
    uint64_t found_limit; /* the level at which the device last ran out, or zero */
    memory_levels now;
    memory_levels peak; /* each level at its own highest */
    uint64_t spilled_bytes, restored_bytes;
    double moving_seconds;
    uint64_t passes;
    double streaming_seconds;
    uint32_t untold_failures; /* in streaming, of which no call has told the program */
    record_id failure;        /* the message of the first failure in streaming */
    /* The largest buffer that was refused for passing the device's largest allocation. */
    record_id oversized_site;
    uint64_t oversized_bytes, max_alloc_bytes;
    /* The fullest moment in each step of time since `start_seconds`, on the monotonic clock. */
    double start_seconds, step_seconds;
    uint64_t points;
    memory_levels timeline[TIMELINE_POINTS];
} device_record;

typedef enum allocation_kind {
    KIND_BUFFER,
    KIND_IMAGE,
    KIND_SVM,
    KIND_PIPE
} allocation_kind;

typedef enum location {
    LOCATION_NOWHERE, /* it has no contents yet, and so takes no memory */
    LOCATION_DEVICE,
    LOCATION_HOST
} location;

/* Why an allocation cannot move. */
typedef enum immovable_reason {
    MOVABLE,
    IMMOVABLE_MAPPED,
    IMMOVABLE_IMAGE,
    IMMOVABLE_SVM,
    IMMOVABLE_GRAPHICS,
    IMMOVABLE_EXTENSION,
    IMMOVABLE_PIPE,
    IMMOVABLE_HOST_POINTER,
    IMMOVABLE_IN_USE,
    IMMOVABLE_SMALL,
    IMMOVABLE_EXPORTED,
    IMMOVABLE_DRIVER
} immovable_reason;

typedef struct allocation_record {
    record_header head;
    record_id device, site;
    uint8_t kind, location, immovable, released, more_kernels;
    uint64_t bytes;
    uint64_t count; /* above one where short-lived allocations of one site share the record */
    uint64_t written_bytes, read_bytes;     /* by the program */
    uint64_t spilled_bytes, restored_bytes; /* by the interposer */
    uint64_t launches, host_launches;
    record_id kernels[LISTED_KERNELS];
} allocation_record;

/* The launches of all kernels that have this name. The others found room on the device. */
typedef struct kernel_record {
    record_header head;
    record_id name;
    record_id reason, code; /* of one whole launch: why, and the text of the line to blame */
    uint32_t line;          /* in the program's source; zero if no such line is to blame */
    uint32_t is_unproved;   /* the engine has turned the latest launch that it saw away */
    uint64_t launches, streamed_launches, whole_launches;
} kernel_record;

/* A request that could not be met, and the largest allocations on the device at that moment. */
typedef struct shortage_record {
    record_header head;
    record_id device, site;
    uint32_t is_on_host; /* the host is full as well, so all allocations are holders */
    uint64_t needed_bytes, held_bytes, times;
    struct shortage_holder {
        record_id allocation;
        uint32_t immovable;
    } holders[LISTED_HOLDERS];
} shortage_record;

/* Ways of using CUDA that keep memory from moving. */
typedef enum uncovered_kind {
    UNCOVERED_MAPPINGS,
    UNCOVERED_IPC,
    UNCOVERED_MANAGED,
    UNCOVERED_NO_HOST_BACKING,
    UNCOVERED_GRAPH_ALLOCATIONS,
    UNCOVERED_HOST_WAITS,
    UNCOVERED_ARRAYS,
    UNCOVERED_KINDS
} uncovered_kind;

typedef struct uncovered_record {
    record_header head;
    uint32_t kind;
    uint64_t count, bytes;
} uncovered_record;

#endif
