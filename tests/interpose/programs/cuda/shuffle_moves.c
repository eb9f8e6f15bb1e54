/* The random program's copies and memsets. */
#include "shuffle.h"

static size_t pick_unit(player *self) {
    return (size_t)1 << below(self, 4);
}

/* ---- Lines */

typedef struct host_copy {
    void *to;
    const void *from;
    size_t bytes;
} host_copy;

static void produce(void *user) {
    host_copy *self = user;
    memcpy(self->to, self->from, self->bytes);
    free(self);
}

static void consume(void *user) {
    const transfer *self = user;
    require_same(self->host, self->expected, self->bytes, "what a host function saw");
}

/* Some pinned sources get their bytes only from a host function that is queued ahead of the copy.
 */
void upload_line(player *self) {
    bool is_synchronous = goes_synchronous(self), is_unified = below(self, 3) == 0;
    part to = pick_part(self, pick_array(self, NULL), pick_unit(self));
    transfer *from = begin_transfer(self, to.bytes, below(self, 2));
    stream *queue = self->streams[self->stream];
    fill_randomly(self, to.model, to.bytes);
    if (from->is_pinned && below(self, 3) == 0) {
        host_copy *later = host_allocate(sizeof *later + to.bytes);
        *later = (host_copy){from->host, memcpy(later + 1, to.model, to.bytes), to.bytes};
        trace(self, " from a host function");
        CHECK(cu.cuLaunchHostFunc(queue, produce, later));
    } else {
        memcpy(from->host, to.model, to.bytes);
    }
    if (is_synchronous)
        CHECK((is_unified ? cu.cuMemcpy : cu.cuMemcpyHtoD)(to.device, from->host, to.bytes));
    else
        CHECK((is_unified ? cu.cuMemcpyAsync : cu.cuMemcpyHtoDAsync)(to.device, from->host,
                                                                     to.bytes, queue));
    end_transfer(self, is_synchronous);
}

void download(player *self, part from, bool is_synchronous) {
    bool is_unified = below(self, 3) == 0;
    transfer *to = begin_transfer(self, from.bytes, below(self, 2));
    stream *queue = self->streams[self->stream];
    to->expected = memcpy(host_allocate(from.bytes), from.model, from.bytes);
    if (is_synchronous)
        CHECK((is_unified ? cu.cuMemcpy : cu.cuMemcpyDtoH)(to->host, from.device, from.bytes));
    else
        CHECK((is_unified ? cu.cuMemcpyAsync : cu.cuMemcpyDtoHAsync)(to->host, from.device,
                                                                     from.bytes, queue));
    if (!is_synchronous && to->is_pinned && below(self, 2))
        CHECK(cu.cuLaunchHostFunc(queue, consume, to));
    end_transfer(self, is_synchronous);
}

void download_line(player *self) {
    bool is_synchronous = goes_synchronous(self);
    download(self, pick_part(self, pick_array(self, NULL), pick_unit(self)), is_synchronous);
}

/* The two parts may lie in one array, if they do not overlap. */
void copy_line(player *self) {
    bool is_synchronous = goes_synchronous(self), is_unified = below(self, 3) == 0;
    size_t unit = pick_unit(self);
    part to = pick_part(self, pick_array(self, NULL), unit);
    array *source = pick_array(self, NULL);
    size_t bytes = to.bytes < source->bytes ? to.bytes : source->bytes;
    part from = place_part(self, source, bytes, unit);
    size_t distance = (size_t)labs((long)((uintptr_t)to.device - (uintptr_t)from.device));
    bytes = source == to.array && distance < bytes ? distance : bytes;
    if (!self->skips_model)
        memcpy(to.model, from.model, bytes);
    if (is_synchronous)
        CHECK((is_unified ? cu.cuMemcpy : cu.cuMemcpyDtoD)(to.device, from.device, bytes));
    else if (!self->skips_device)
        CHECK((is_unified ? cu.cuMemcpyAsync : cu.cuMemcpyDtoDAsync)(to.device, from.device, bytes,
                                                                     self->streams[self->stream]));
}

/* ---- Memsets */

static void fill_model(const player *self, char *to, size_t bytes, uint32_t value, size_t unit) {
    for (size_t at = 0; !self->skips_model && at < bytes; at += unit)
        memcpy(to + at, &value, unit);
}

void fill_line(player *self) {
    bool is_synchronous = goes_synchronous(self);
    size_t unit = (size_t)1 << below(self, 3);
    part to = pick_part(self, pick_array(self, NULL), unit);
    uint32_t value = (uint32_t)below(self, UINT32_MAX);
    size_t count = to.bytes / unit;
    stream *queue = self->streams[self->stream];
    fill_model(self, to.model, to.bytes, value, unit);
#define FILL(bits)                                                                                 \
    (is_synchronous ? cu.cuMemsetD##bits(to.device, (uint##bits##_t)value, count)                  \
                    : cu.cuMemsetD##bits##Async(to.device, (uint##bits##_t)value, count, queue))
    if (!self->skips_device)
        CHECK(unit == 1 ? FILL(8) : unit == 2 ? FILL(16) : FILL(32));
}

void fill_rows(player *self) {
    bool is_synchronous = goes_synchronous(self);
    size_t unit = (size_t)1 << below(self, 3);
    part to = pick_part(self, pick_array(self, NULL), unit);
    size_t units = to.bytes / unit,
           pitch = 1 + below(self, units < granule / 2 ? units : granule / 2);
    size_t count = 1 + below(self, pitch), height = (units - count) / pitch + 1;
    uint32_t value = (uint32_t)below(self, UINT32_MAX);
    stream *queue = self->streams[self->stream];
    trace(self, " %zu rows of %zu in %zu units of %zu", height, count, pitch, unit);
    pitch *= unit;
    for (size_t row = 0; row < height; row++)
        fill_model(self, (char *)to.model + row * pitch, count * unit, value, unit);
#define FILL_ROWS(bits)                                                                            \
    (is_synchronous ? cu.cuMemsetD2D##bits(to.device, pitch, (uint##bits##_t)value, count, height) \
                    : cu.cuMemsetD2D##bits##Async(to.device, pitch, (uint##bits##_t)value, count,  \
                                                  height, queue))
    if (!self->skips_device)
        CHECK(unit == 1 ? FILL_ROWS(8) : unit == 2 ? FILL_ROWS(16) : FILL_ROWS(32));
}

/* ---- Copies in two and three dimensions */

/* Puts the box somewhere in a larger one, and returns that one's bytes. Pitches are multiples of
 * 512, as cuMemAllocPitch gives them, since the driver may refuse others. */
static size_t pick_side(player *self, const copy_3d *box, side_3d *side) {
    side->x = below(self, 2) * below(self, 40);
    side->y = below(self, 3);
    side->z = box->depth > 1 ? below(self, 2) : 0;
    side->pitch = (side->x + box->width + 511) / 512 * 512;
    side->height = side->y + box->height + below(self, 2);
    return (side->z + box->depth) * side->height * side->pitch;
}

/* A box whose two sides fit in `room` bytes, unless the tries run out. */
static bool pick_box(player *self, size_t room, copy_3d *box, size_t *to_bytes,
                     size_t *from_bytes) {
    for (int tries = 0; tries < 8; tries++) {
        *box = (copy_3d){.depth = below(self, 2) ? 1 : 2 + below(self, 3)};
        box->width = below(self, 4) ? 1 + below(self, granule) : 512;
        box->height = 1 + below(self, 1 + room / box->depth / (box->width + 512));
        *to_bytes = pick_side(self, box, &box->to);
        *from_bytes = pick_side(self, box, &box->from);
        if (*to_bytes <= room && *from_bytes <= room) {
            trace(self, " %zu x %zu x %zu", box->width, box->height, box->depth);
            return true;
        }
    }
    return false;
}

static void point(player *self, side_3d *side, int memory_type, void *start) {
    side->memory_type = below(self, 3) ? memory_type : MEMORY_UNIFIED;
    *(side->memory_type == MEMORY_HOST ? &side->host : &side->device) = start;
}

static size_t row_offset(const side_3d *side, size_t y, size_t z) {
    return ((side->z + z) * side->height + side->y + y) * side->pitch + side->x;
}

static void copy_on_host(const copy_3d *box, char *to, const char *from) {
    for (size_t z = 0; z < box->depth; z++)
        for (size_t y = 0; y < box->height; y++)
            memcpy(to + row_offset(&box->to, y, z), from + row_offset(&box->from, y, z),
                   box->width);
}

static side_2d flatten(const side_3d *side) {
    return (side_2d){side->x,      side->y, side->memory_type, side->host,
                     side->device, NULL,    side->pitch};
}

static int copy_by_driver(const player *self, const copy_3d *box, bool is_synchronous) {
    stream *queue = self->streams[self->stream];
    const copy_2d flat = {flatten(&box->from), flatten(&box->to), box->width, box->height};
    if (box->depth > 1)
        return is_synchronous ? cu.cuMemcpy3D(box) : cu.cuMemcpy3DAsync(box, queue);
    if (!is_synchronous)
        return cu.cuMemcpy2DAsync(&flat, queue);
    return self->step % 2 ? cu.cuMemcpy2D(&flat) : cu.cuMemcpy2DUnaligned(&flat);
}

void copy_box(player *self) {
    bool is_synchronous = goes_synchronous(self);
    array *target = pick_array(self, NULL), *source = pick_array(self, target);
    copy_3d box;
    size_t to_bytes, from_bytes;
    if (!pick_box(self, target->bytes < source->bytes ? target->bytes : source->bytes, &box,
                  &to_bytes, &from_bytes))
        return;
    part to = place_part(self, target, to_bytes, 4), from = place_part(self, source, from_bytes, 4);
    point(self, &box.to, MEMORY_DEVICE, to.device);
    point(self, &box.from, MEMORY_DEVICE, from.device);
    if (!self->skips_model)
        copy_on_host(&box, to.model, from.model);
    if (!self->skips_device)
        CHECK(copy_by_driver(self, &box, is_synchronous));
}

void transfer_box(player *self) {
    bool is_synchronous = goes_synchronous(self), goes_up = below(self, 2);
    array *whole = pick_array(self, NULL);
    copy_3d box;
    size_t to_bytes, from_bytes;
    if (!pick_box(self, whole->bytes, &box, &to_bytes, &from_bytes))
        return;
    trace(self, goes_up ? " up" : " down");
    part inside = place_part(self, whole, goes_up ? to_bytes : from_bytes, 4);
    transfer *outside = begin_transfer(self, goes_up ? from_bytes : to_bytes, below(self, 2));
    point(self, goes_up ? &box.to : &box.from, MEMORY_DEVICE, inside.device);
    point(self, goes_up ? &box.from : &box.to, MEMORY_HOST, outside->host);
    if (goes_up) {
        fill_randomly(self, outside->host, outside->bytes);
        copy_on_host(&box, inside.model, outside->host);
    } else {
        outside->expected = host_allocate(outside->bytes);
        copy_on_host(&box, outside->expected, inside.model);
    }
    CHECK(copy_by_driver(self, &box, is_synchronous));
    end_transfer(self, is_synchronous);
}
