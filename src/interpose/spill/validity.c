/* The checks that the specification asks of a driver, for commands that no driver will see. */
#include "base/text.h"
#include "interpose/spill/streaming.h"

static bool are_valid(box_pitches pitches, const size_t *region) {
    return !region || (pitches.row >= region[0] && pitches.slice % pitches.row == 0 &&
                       pitches.slice / pitches.row >= region[1]);
}

static bool lies_within(const memory_use *use) {
    return !span_is_empty(use->bytes) && use->bytes.end <= use->memory->memory.bytes &&
           are_valid(use->pitches, use->region);
}

bool forbids_host(const object *memory, unsigned access) {
    cl_mem_flags flags = memory->memory.flags | memory->memory.root->memory.flags;
    return flags & CL_MEM_HOST_NO_ACCESS ||
           (access & USE_READS && flags & CL_MEM_HOST_WRITE_ONLY) ||
           (access & USE_WRITES && flags & CL_MEM_HOST_READ_ONLY);
}

cl_int validate_map(const object *memory, cl_map_flags flags, span bytes) {
    if ((flags & ~(cl_map_flags)(CL_MAP_READ | CL_MAP_WRITE) &&
         flags != CL_MAP_WRITE_INVALIDATE_REGION) ||
        span_is_empty(bytes) || bytes.end > memory->memory.bytes)
        return CL_INVALID_VALUE;
    return forbids_host(memory, access_of_map(flags)) ? CL_INVALID_OPERATION : CL_SUCCESS;
}

static cl_int validate_transfer(const submission *call) {
    const memory_use *use = call->uses;
    bool is_valid = lies_within(use) && call->host.addresses.begin &&
                    are_valid(call->host.pitches, use->region);
    return is_valid ? CL_SUCCESS : CL_INVALID_VALUE;
}

/* Whether stretches of `length` bytes that recur at this pitch lie between those `distance` away.
 */
static bool interleaves(uint64_t distance, uint64_t length, uint64_t pitch) {
    return distance % pitch >= length && distance % pitch + length <= pitch;
}

static bool overlaps(const memory_use *from, const memory_use *to) {
    span source = memory_in_root(from->memory, from->bytes);
    span target = memory_in_root(to->memory, to->bytes);
    if (from->memory->memory.root != to->memory->memory.root ||
        span_is_empty(span_overlap(source, target)))
        return false;
    const size_t *region = from->region;
    box_pitches pitches = from->pitches;
    if (!region || pitches.row != to->pitches.row || pitches.slice != to->pitches.slice)
        return true;
    uint64_t distance = max_u64(source.begin, target.begin) - min_u64(source.begin, target.begin);
    return !interleaves(distance, region[0], pitches.row) &&
           !interleaves(distance, (region[1] - 1) * pitches.row + region[0], pitches.slice);
}

static cl_int validate_copy(const memory_use *from, const memory_use *to) {
    if (!lies_within(from) || !lies_within(to))
        return CL_INVALID_VALUE;
    if (from->memory == to->memory && from->pitches.row != to->pitches.row &&
        from->pitches.slice != to->pitches.slice)
        return CL_INVALID_VALUE;
    return overlaps(from, to) ? CL_MEM_COPY_OVERLAP : CL_SUCCESS;
}

static cl_int validate_fill(const memory_use *use, struct fill_pattern pattern) {
    bool is_valid = lies_within(use) && pattern.value && pattern.bytes &&
                    ENGINE_PATTERN_BYTES % pattern.bytes == 0 &&
                    (use->bytes.begin | use->bytes.end) % pattern.bytes == 0;
    return is_valid ? CL_SUCCESS : CL_INVALID_VALUE;
}

bool is_empty_launch(const submission *call) {
    const launch_request *request = call->kernel ? call->launch : NULL;
    for (uint32_t d = 0; request && request->global && d < request->dimensions; d++)
        if (!request->global[d])
            return true;
    return false;
}

/* OpenCL 2.1 has made empty launches valid. */
static bool allows_empty_launches(cl_command_queue queue) {
    char version[256];
    return query_device(object_as(queue, QUEUE)->queue.device, CL_DEVICE_VERSION, sizeof version,
                        version) &&
           !starts_with(version, "OpenCL 1.") && !starts_with(version, "OpenCL 2.0");
}

static cl_int validate_launch(const submission *call) {
    const launch_request *request = call->launch;
    const tracked_kernel *kernel = &call->kernel->kernel;
    if (request->dimensions < 1 || request->dimensions > 3)
        return CL_INVALID_WORK_DIMENSION;
    for (uint32_t d = 0; d < request->dimensions; d++) {
        if (!request->global || (!request->global[d] && !allows_empty_launches(call->queue)))
            return CL_INVALID_GLOBAL_WORK_SIZE;
        if (request->offset && request->offset[d] > MAX_ARRAY_BYTES)
            return CL_INVALID_GLOBAL_OFFSET;
        if (request->local && (!request->local[d] || request->global[d] % request->local[d]))
            return CL_INVALID_WORK_GROUP_SIZE;
    }
    for (uint32_t i = 0; i < kernel->count; i++)
        if (kernel->arguments[i].state == HOLDS_NOTHING)
            return CL_INVALID_KERNEL_ARGS;
    return CL_SUCCESS;
}

cl_int validate_command(const submission *call) {
    if (call->kernel)
        return validate_launch(call);
    if (call->operation == OPERATION_TRANSFER)
        return validate_transfer(call);
    if (call->operation != OPERATION_COPY)
        return CL_SUCCESS;
    return call->count == 1 ? validate_fill(call->uses, call->pattern)
                            : validate_copy(call->uses, call->uses + 1);
}
