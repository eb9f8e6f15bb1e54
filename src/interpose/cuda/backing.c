/* Reserved ranges of addresses, and the device or host memory behind each of their chunks. */
#include <stdlib.h>

#include "interpose/cuda/allocations.h"

enum {
    /* Each chunk costs a tenth of a millisecond to map, and only whole chunks move. So an
     * allocation has about this many, each has at least this many granules, and the device holds
     * this many. */
    CHUNK_SHARE = 16,
    FLAG_FOR_RDMA = 1
};

host_account host_memory;

static cuda_location host_node(const card_state *card) {
    return (cuda_location){PLACE_ON_HOST_NODE, card->host_node};
}

static int create_host_memory(const card_state *card, uint64_t bytes, cuda_memory *memory) {
    const cuda_memory_kind kind = {.type = MEMORY_PINNED, .location = host_node(card)};
    return cu.cuMemCreate(memory, bytes, &kind, 0);
}

/* The attribute that tells of host backing is years younger than the feature, and some machines
 * refuse in spite of it. */
bool host_can_back(device_pool *pool) {
    card_state *card = card_of(pool);
    cuda_memory memory;
    if (card->host_backing == HOST_UNTRIED)
        card->host_backing = card->granule && !create_host_memory(card, card->granule, &memory) &&
                                     !cu.cuMemRelease(memory)
                                 ? HOST_BACKS
                                 : HOST_REFUSES;
    return card->host_backing == HOST_BACKS;
}

static card_state *card_behind(const backing *self) {
    return card_of(self->pool);
}

static int map_with_access(cuda_pointer start, uint64_t bytes, cuda_memory memory,
                           const cuda_access *users, size_t count) {
    int code = cu.cuMemMap(start, bytes, 0, memory, 0);
    if (!code && (code = cu.cuMemSetAccess(start, bytes, users, count)) != 0)
        (void)cu.cuMemUnmap(start, bytes);
    return code;
}

/* A granule on each side of the range is its margin. A pointer to an allocation's end, or to just
 * before its start, thus never lies in another allocation. Many kernels read a little past their
 * arrays and drop the values, which works bare, so all margins show one granule of memory. */
static cuda_pointer margin_of(const backing *self, bool is_behind) {
    return is_behind ? self->address + self->bytes : self->address - card_behind(self)->granule;
}

static void map_margins(backing *self) {
    card_state *card = card_behind(self);
    const cuda_memory_kind kind = {.type = MEMORY_PINNED, .location = card->users[0].location};
    if (!card->margin_count && cu.cuMemCreate(&card->margin, card->granule, &kind, 0))
        return;
    while (self->margins < 2 && !map_with_access(margin_of(self, self->margins), card->granule,
                                                 card->margin, card->users, 1))
        self->margins++;
    card->margin_count += self->margins;
    if (!card->margin_count)
        (void)cu.cuMemRelease(card->margin);
}

static void unmap_margins(backing *self) {
    card_state *card = card_behind(self);
    while (self->margins) {
        (void)cu.cuMemUnmap(margin_of(self, --self->margins), card->granule);
        if (--card->margin_count == 0)
            (void)cu.cuMemRelease(card->margin);
    }
}

int backing_create(tracked_context *context, uint64_t bytes, backing **created) {
    uint64_t granule = card_of(context->pool)->granule;
    uint64_t wanted = round_up(max_u64(bytes / CHUNK_SHARE, CHUNK_SHARE * granule), granule);
    uint64_t most = round_down(pool_limit(context->pool) / CHUNK_SHARE, granule);
    uint64_t chunk_bytes = max_u64(min_u64(wanted, most), granule);
    size_t count = divide_up(bytes, chunk_bytes);
    backing *self = calloc(1, sizeof *self + count * sizeof *self->chunks);
    if (!self)
        return CUDA_NO_MEMORY;
    self->pool = context->pool;
    self->context = context;
    self->bytes = self->bytes_at[LOCATION_NOWHERE] = bytes;
    self->chunk_bytes = chunk_bytes;
    self->count = count;
    int code = cu.cuMemAddressReserve(&self->address, bytes + 2 * granule, 0, 0, 0);
    if (code) {
        free(self);
        return code;
    }
    self->address += granule;
    map_margins(self);
    *created = self;
    return 0;
}

/* ---- Chunks */

static uint64_t offset_of(const backing *self, size_t index) {
    return index * self->chunk_bytes;
}

static void set_where(backing *self, size_t index, location where) {
    self->bytes_at[self->chunks[index].where] -= chunk_size(self, index);
    self->bytes_at[where] += chunk_size(self, index);
    self->chunks[index].where = where;
}

/* Makes the range show the chunk's memory on one side, or none. */
static int map_chunk(backing *self, size_t index, location where) {
    const chunk *each = &self->chunks[index];
    const card_state *card = card_behind(self);
    cuda_pointer start = self->address + offset_of(self, index);
    uint64_t bytes = chunk_size(self, index);
    int code = each->where == LOCATION_NOWHERE ? 0 : cu.cuMemUnmap(start, bytes);
    if (code)
        return code;
    set_where(self, index, LOCATION_NOWHERE);
    if (where != LOCATION_NOWHERE)
        code = map_with_access(start, bytes, where == LOCATION_HOST ? each->host : each->device,
                               card->users, card->user_count);
    if (!code)
        set_where(self, index, where);
    return code;
}

/* The engine reads and writes the view with the processor, too. */
static int add_host_memory(backing *self, size_t index) {
    chunk *each = &self->chunks[index];
    const card_state *card = card_behind(self);
    const cuda_access users[] = {card->users[0], {host_node(card), ACCESS_READ_AND_WRITE}};
    uint64_t bytes = chunk_size(self, index);
    int code = self->view ? 0 : cu.cuMemAddressReserve(&self->view, self->bytes, 0, 0, 0);
    if (!code)
        code = create_host_memory(card, bytes, &each->host);
    if (code)
        return code;
    code = map_with_access(self->view + offset_of(self, index), bytes, each->host, users,
                           COUNT_OF(users));
    if (code) {
        (void)cu.cuMemRelease(each->host);
        return code;
    }
    each->has_host = true;
    host_memory.used += bytes;
    return 0;
}

void backing_drop_copy(backing *self, size_t index) {
    chunk *each = &self->chunks[index];
    (void)cu.cuMemUnmap(self->view + offset_of(self, index), chunk_size(self, index));
    (void)cu.cuMemRelease(each->host);
    each->has_host = false;
    host_memory.used -= chunk_size(self, index);
}

static void release_device_memory(backing *self, size_t index) {
    (void)cu.cuMemRelease(self->chunks[index].device);
    self->pool->reserved_bytes -= chunk_size(self, index);
}

/* For --checksum, the device's bytes cross the bus once more, and are compared with the host's. */
static int check_copy(backing *self, size_t index) {
    uint64_t bytes = chunk_size(self, index), offset = offset_of(self, index);
    char *again = malloc(bytes);
    int code = again ? context_copy(self->context, (uintptr_t)again, self->address + offset, bytes)
                     : CUDA_NO_MEMORY;
    if (!code && memcmp(again, as_pointer(self->view + offset), bytes) != 0) {
        self->pool->record->damaged_moves++;
        code = CUDA_LAUNCH_FAILED;
    }
    free(again);
    return code;
}

/* The range must show the chunk's device memory. */
static int copy_chunk(backing *self, size_t index, location to) {
    cuda_pointer device = self->address + offset_of(self, index);
    cuda_pointer host = self->view + offset_of(self, index);
    int code = context_copy(self->context, to == LOCATION_HOST ? host : device,
                            to == LOCATION_HOST ? device : host, chunk_size(self, index));
    return code || !spill_settings.has_checksums ? code : check_copy(self, index);
}

static int move_to_host(backing *self, size_t index, bool keeps_contents) {
    const chunk *each = &self->chunks[index];
    bool was_on_device = each->where == LOCATION_DEVICE;
    int code = each->has_host ? 0 : add_host_memory(self, index);
    if (!code && was_on_device && keeps_contents)
        code = copy_chunk(self, index, LOCATION_HOST);
    if (!code)
        code = map_chunk(self, index, LOCATION_HOST);
    if (was_on_device && each->where != LOCATION_DEVICE)
        release_device_memory(self, index);
    return code;
}

static int move_to_device(backing *self, size_t index, bool keeps_contents) {
    chunk *each = &self->chunks[index];
    const card_state *card = card_behind(self);
    const cuda_memory_kind kind = {MEMORY_PINNED, card->handle_types,
                                   .location = card->users[0].location,
                                   .flags = {[FLAG_FOR_RDMA] = card->allows_rdma}};
    location before = each->where;
    int code = cu.cuMemCreate(&each->device, chunk_size(self, index), &kind, 0);
    if (code)
        return code;
    self->pool->reserved_bytes += chunk_size(self, index);
    code = map_chunk(self, index, LOCATION_DEVICE);
    if (!code && each->has_host && keeps_contents)
        code = copy_chunk(self, index, LOCATION_DEVICE);
    if (code) {
        (void)map_chunk(self, index, before);
        release_device_memory(self, index);
    }
    return code;
}

int backing_move(backing *self, size_t index, location to, bool keeps_contents) {
    if (self->chunks[index].where == to)
        return 0;
    int code = context_enter(self->context);
    if (code)
        return code;
    code = to == LOCATION_HOST ? move_to_host(self, index, keeps_contents)
                               : move_to_device(self, index, keeps_contents);
    cuda_leave();
    return code;
}

int backing_allow(const backing *self) {
    const card_state *card = card_behind(self);
    int code = 0;
    for (size_t i = 0; !code && i < self->count; i++)
        if (self->chunks[i].where != LOCATION_NOWHERE)
            code = cu.cuMemSetAccess(self->address + offset_of(self, i), chunk_size(self, i),
                                     card->users, card->user_count);
    return code;
}

/* A driver that is shutting down refuses these calls, and frees everything anyway. */
void backing_empty(backing *self) {
    for (size_t i = 0; i < self->count; i++) {
        bool was_on_device = self->chunks[i].where == LOCATION_DEVICE;
        (void)map_chunk(self, i, LOCATION_NOWHERE);
        set_where(self, i, LOCATION_NOWHERE);
        if (was_on_device)
            release_device_memory(self, i);
        if (self->chunks[i].has_host)
            backing_drop_copy(self, i);
    }
    if (self->view)
        (void)cu.cuMemAddressFree(self->view, self->bytes);
    self->view = 0;
}

void backing_destroy(backing *self) {
    backing_empty(self);
    unmap_margins(self);
    (void)cu.cuMemAddressFree(margin_of(self, false), self->bytes + 2 * card_behind(self)->granule);
    if (self->last_use)
        (void)cu.cuEventDestroy(self->last_use);
    free(self);
}
