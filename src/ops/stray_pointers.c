/* The error for a pointer that leaves its region.
 *
 * Only SPW_AT knows which of a region's bytes are pointers, so the host suspects nothing until a
 * kernel has recorded a stray pointer in the header. It then searches for that one value, to say
 * where the value is stored and where it leads. */
#include <inttypes.h>
#include <string.h>

#include "ops/region.h"
#include "stream/resident_buffers.h"

/* ---- The record in the header */

/* The host may touch coarse-grained memory only while that is mapped. */
static bool needs_mapping(const spw_region *self) {
    return self->sharing == SPW_SHARING_COARSE && !self->array->acquired;
}

static spw_status map_svm(const spw_region *self, uint64_t bytes, bool writes) {
    device *device = self->context->device;
    return needs_mapping(self) ? device->hooks->map(device, self->memory, bytes, writes) : SPW_OK;
}

static spw_status unmap_svm(const spw_region *self) {
    device *device = self->context->device;
    return needs_mapping(self) ? device->hooks->unmap(device, self->memory) : SPW_OK;
}

/* Downloads or zeroes the record in an emulated region's resident buffer. The engine takes no note,
 * so a region that kernels only read stays clean, and its traffic stays as planned. */
static spw_status reach_resident_record(const spw_region *self, command_kind kind,
                                        stray_pointer *downloaded) {
    const array_state *state = &self->array->state;
    span bytes = {offsetof(region_header, stray), offsetof(region_header, padding)};
    const device_address record = resident_locate(state, &bytes);
    command command = {kind, .host = downloaded, .bytes = span_bytes(bytes), .name = state->name};
    *(kind == COMMAND_DOWNLOAD ? &command.from : &command.to) = record;
    device *device = self->context->device;
    spw_status status = device->hooks->submit(device, &command);
    return status ? status : device->hooks->wait(device, NULL);
}

static spw_status read_stray(const spw_region *self, stray_pointer *stray) {
    if (region_is_emulated(self))
        return reach_resident_record(self, COMMAND_DOWNLOAD, stray);
    spw_status status = map_svm(self, HEADER_BYTES, false);
    if (status)
        return status;
    *stray = ((const region_header *)self->memory)->stray;
    return unmap_svm(self);
}

spw_status region_forget_stray(spw_region *self) {
    if (region_is_emulated(self))
        return reach_resident_record(self, COMMAND_ZERO, NULL);
    spw_status status = map_svm(self, HEADER_BYTES, true);
    if (status)
        return status;
    ((region_header *)self->memory)->stray = (stray_pointer){0};
    return unmap_svm(self);
}

/* ---- The message */

static uint64_t root_of(const spw_region *self) {
    return (uintptr_t)self->memory + HEADER_BYTES;
}

/* Whether the pointer would lead into the region, or just past it, if the root lay at `root`. */
static bool leads_into(const spw_region *self, uint64_t root, uint64_t pointer) {
    return pointer - root <= self->bytes - HEADER_BYTES;
}

static spw_status say_where_stored(spw_region *self, uint64_t pointer, text *out) {
    array_state *state = &self->array->state;
    spw_status status = region_is_emulated(self)
                            ? resident_write_back(&self->context->stream.transfers, state,
                                                  (span){HEADER_BYTES, self->used})
                            : map_svm(self, self->used, false);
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
    return unmap_svm(self);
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

spw_status region_check_pointers(spw_region *self, const char *parameter) {
    stray_pointer stray = {0};
    spw_status status = read_stray(self, &stray);
    if (status || !stray.pointer)
        return status;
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
                      stray.pointer, parameter, sized(self->bytes - HEADER_BYTES).text,
                      root_of(self), text_string(&stored), text_string(&way_out));
    text_free(&stored);
    text_free(&way_out);
    return status;
}
