/* The checks that the specification asks of a driver, for commands that no driver will see. */
#include "interpose/spill/streaming.h"

enum {
    MOST_PATTERN_BYTES = 128
};

static bool are_valid(box_pitches pitches, const size_t *region) {
    return !region || (pitches.row >= region[0] && pitches.slice % pitches.row == 0 &&
                       pitches.slice / pitches.row >= region[1]);
}

static bool lies_within(const memory_use *use) {
    return !span_is_empty(use->bytes) && use->bytes.end <= use->memory->memory.bytes &&
           are_valid(use->pitches, use->region);
}

static span in_root(const memory_use *use) {
    return span_at(use->memory->memory.origin + use->bytes.begin, span_bytes(use->bytes));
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

/* Boxes of one buffer that only interleave are valid, but are left to the driver all the same. */
static cl_int validate_copy(const memory_use *from, const memory_use *to) {
    if (!lies_within(from) || !lies_within(to))
        return CL_INVALID_VALUE;
    if (from->memory == to->memory && from->pitches.row != to->pitches.row &&
        from->pitches.slice != to->pitches.slice)
        return CL_INVALID_VALUE;
    bool overlaps = from->memory->memory.root == to->memory->memory.root &&
                    !span_is_empty(span_overlap(in_root(from), in_root(to)));
    return overlaps ? CL_MEM_COPY_OVERLAP : CL_SUCCESS;
}

static cl_int validate_fill(const memory_use *use, struct fill_pattern pattern) {
    bool is_valid = lies_within(use) && pattern.value && pattern.bytes &&
                    MOST_PATTERN_BYTES % pattern.bytes == 0 &&
                    (use->bytes.begin | use->bytes.end) % pattern.bytes == 0;
    return is_valid ? CL_SUCCESS : CL_INVALID_VALUE;
}

static cl_int validate_launch(const launch_request *request, const tracked_kernel *kernel) {
    if (request->dimensions < 1 || request->dimensions > 3)
        return CL_INVALID_WORK_DIMENSION;
    for (uint32_t d = 0; d < request->dimensions; d++) {
        if (!request->global || !request->global[d])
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
        return validate_launch(call->launch, &call->kernel->kernel);
    if (call->operation == OPERATION_TRANSFER)
        return validate_transfer(call);
    if (call->operation != OPERATION_COPY)
        return CL_SUCCESS;
    return call->count == 1 ? validate_fill(call->uses, call->pattern)
                            : validate_copy(call->uses, call->uses + 1);
}
