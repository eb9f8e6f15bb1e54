/* The error for a pointer that leaves its region.
 *
 * Only SPW_AT knows which of a region's bytes are pointers, so the host suspects nothing until a
 * kernel has recorded a stray pointer in the header. It then searches for that one value, to say
 * where the value is stored and where it leads. */
#include <inttypes.h>
#include <string.h>

#include "ops/region.h"
#include "stream/resident_buffers.h"

/* ---- What kernels leave in the header and the slack */

/* The host may touch coarse-grained memory only while that is mapped. */
static bool needs_mapping(const spw_region *self) {
    return self->sharing == SPW_SHARING_COARSE && !self->array->acquired;
}

static spw_status map_svm(const spw_region *self, span bytes, bool writes) {
    device *device = self->context->device;
    return needs_mapping(self)
               ? device->hooks->map(device, self->memory + bytes.begin, span_bytes(bytes), writes)
               : SPW_OK;
}

static spw_status unmap_svm(const spw_region *self, span bytes) {
    device *device = self->context->device;
    return needs_mapping(self) ? device->hooks->unmap(device, self->memory + bytes.begin) : SPW_OK;
}

/* Downloads or zeroes some bytes of an emulated region's resident buffer. The engine takes no note,
 * so a region that kernels only read stays clean, and its traffic stays as planned. */
static spw_status reach_resident(const spw_region *self, command_kind kind, span bytes,
                                 void *downloaded) {
    const array_state *state = &self->array->state;
    const device_address address = resident_locate(state, &bytes);
    command command = {kind, .host = downloaded, .bytes = span_bytes(bytes), .name = state->name};
    *(kind == COMMAND_DOWNLOAD ? &command.from : &command.to) = address;
    device *device = self->context->device;
    spw_status status = device->hooks->submit(device, &command);
    return status ? status : device->hooks->wait(device, NULL);
}

static spw_status read_from_device(const spw_region *self, span bytes, void *to) {
    if (region_is_emulated(self))
        return reach_resident(self, COMMAND_DOWNLOAD, bytes, to);
    spw_status status = map_svm(self, bytes, false);
    if (status)
        return status;
    memcpy(to, self->memory + bytes.begin, span_bytes(bytes));
    return unmap_svm(self, bytes);
}

spw_status region_forget_stray(spw_region *self) {
    if (region_is_emulated(self))
        return reach_resident(self, COMMAND_ZERO, STRAY_RECORD, NULL);
    const span header = {0, HEADER_BYTES};
    spw_status status = map_svm(self, header, true);
    if (status)
        return status;
    ((region_header *)self->memory)->stray = (stray_pointer){0};
    return unmap_svm(self, header);
}

/* ---- The message */

static uint64_t root_of(const spw_region *self) {
    return (uintptr_t)self->memory + HEADER_BYTES;
}

/* Whether the pointer would lead into the region, or just past it, if the root lay at `root`. */
static bool leads_into(const spw_region *self, uint64_t root, uint64_t pointer) {
    return pointer - root <= region_capacity(self);
}

static spw_status say_where_stored(spw_region *self, uint64_t pointer, text *out) {
    array_state *state = &self->array->state;
    const span used = {0, self->used};
    spw_status status = region_is_emulated(self)
                            ? resident_write_back(&self->context->stream.transfers, state,
                                                  (span){HEADER_BYTES, self->used})
                            : map_svm(self, used, false);
    if (status)
        return status;
    uint64_t count = 0, first = 0;
    for (uint64_t at = HEADER_BYTES; at + sizeof pointer <= self->used; at += sizeof pointer)
        if (memcmp(self->memory + at, &pointer, sizeof pointer) == 0 && count++ == 0)
            first = at - HEADER_BYTES;
    if (count == 0)
        text_printf(out, "The region does not hold that value now, so the kernel computed it, "
                         "replaced it or got it from elsewhere.");
    else if (count == 1)
        text_printf(out, "The region holds that value");
    else
        text_printf(out, "The region holds that value %" PRIu64 " times, first", count);
    if (count)
        text_printf(out, " at 0x%" PRIx64 ", %" PRIu64 " bytes from the root.",
                    root_of(self) + first, first);
    return unmap_svm(self, used);
}

static void say_way_out(const spw_region *self, stray_pointer stray, text *out) {
    const spw_context *context = self->context;
    for (size_t i = 0; i < context->array_count; i++) {
        const spw_region *other = context->arrays[i]->region;
        if (other && leads_into(other, root_of(other), stray.pointer)) {
            text_printf(out,
                        "It leads into another region, whose root is at 0x%" PRIx64
                        "; allocate nodes that link to each other from one region",
                        root_of(other));
            return;
        }
    }
    if (leads_into(self, stray.kernel_root, stray.pointer))
        text_printf(out, "It is an address on the device, such as SPW_AT gives; store and follow "
                         "the pointer that was given to SPW_AT, never its result");
    else
        text_printf(out, "Kernels cannot follow a pointer to the stack or to memory from malloc, "
                         "or one that was never set; take every node from spw_region_allocate");
}

/* The failure poisons the region, and building the region anew zeroes the slack again. */
static spw_status check_slack(const spw_region *self, const char *parameter) {
    static const char zeros[SLACK_BYTES];
    char slack[SLACK_BYTES] = {0};
    spw_status status =
        read_from_device(self, (span){self->bytes - SLACK_BYTES, self->bytes}, slack);
    if (status || memcmp(slack, zeros, SLACK_BYTES) == 0)
        return status;
    return fail(SPW_ERROR_ARGUMENT,
                "a kernel wrote past the end of the region bound to %s (%s from 0x%" PRIx64 "). "
                "A pointer just past the end may be given to SPW_AT, but never followed",
                parameter, sized(region_capacity(self)).text, root_of(self));
}

spw_status region_check_pointers(spw_region *self, const char *parameter, bool is_written) {
    stray_pointer stray = {0};
    spw_status status = read_from_device(self, STRAY_RECORD, &stray);
    if (status)
        return status;
    if (!stray.pointer)
        return is_written ? check_slack(self, parameter) : SPW_OK;
    /* The caller may mend the pointer and launch again. */
    status = region_forget_stray(self);
    text stored = {0}, way_out = {0};
    if (!status)
        status = say_where_stored(self, stray.pointer, &stored);
    say_way_out(self, stray, &way_out);
    if (!status)
        status = fail(SPW_ERROR_ARGUMENT,
                      "SPW_AT was given the pointer 0x%" PRIx64 ", which lies outside the region "
                      "bound to %s (%s from 0x%" PRIx64 "). %s %s",
                      stray.pointer, parameter, sized(region_capacity(self)).text, root_of(self),
                      text_string(&stored), text_string(&way_out));
    text_free(&stored);
    text_free(&way_out);
    return status;
}
