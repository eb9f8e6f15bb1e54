/* The random program's reads, writes, copies, fills and maps. */
#include <stdlib.h>

#include "shuffle.h"

typedef struct stretch {
    size_t first, words;
} stretch;

/* A few words, many, or all. */
static stretch any_stretch(world *self, size_t words) {
    const size_t most[] = {8, 300, words};
    size_t sort = below(self, 4), count = sort == 3 ? words : 1 + below(self, most[sort]);
    return (stretch){below(self, words - count + 1), count};
}

static view any_open_view(world *self) {
    const view chosen = any_view(self, NULL);
    if (!(chosen.slot->flags & CL_MEM_HOST_NO_ACCESS))
        return chosen;
    cl_uint word;
    REQUIRE(clEnqueueReadBuffer(any_queue(self), chosen.handle, CL_TRUE, 0, WORD, &word, 0, NULL,
                                NULL) == CL_INVALID_OPERATION);
    return (view){0};
}

static void read_stretch(world *self, cl_mem from, stretch some) {
    cl_uint *words = new_words(some.words, 0);
    cl_bool blocks = below(self, 2) > 0;
    advance(self, CL_COMMAND_READ_BUFFER,
            clEnqueueReadBuffer(any_queue(self), from, blocks, some.first * WORD, some.words * WORD,
                                words, IN_TURN(self)));
    CALL(blocks ? CL_SUCCESS : clWaitForEvents(1, &self->last));
    absorb(self, words, some.words);
    free(words);
}

void read_all(world *self, view from) {
    if (!(from.slot->flags & CL_MEM_HOST_NO_ACCESS))
        read_stretch(self, from.handle, (stretch){0, from.words});
}

static void read_some(world *self, view from) {
    read_stretch(self, from.handle, any_stretch(self, from.words));
}

static void write_stretch(world *self, cl_mem to, stretch some) {
    cl_uint *words = new_words(some.words, (cl_uint)below(self, 1 << 30));
    advance(self, CL_COMMAND_WRITE_BUFFER,
            clEnqueueWriteBuffer(any_queue(self), to, CL_TRUE, some.first * WORD, some.words * WORD,
                                 words, IN_TURN(self)));
    free(words);
}

static void write_some(world *self, view to) {
    write_stretch(self, to.handle, any_stretch(self, to.words));
}

static void use_table(world *self, view from) {
    const stretch some = below(self, 2) ? (stretch){0, TABLE_WORDS} : (stretch){below(self, 60), 3};
    size_t sort = below(self, 4), first = some.first * WORD, bytes = some.words * WORD;
    if (sort < 2)
        (sort ? read_stretch : write_stretch)(self, self->table, some);
    else if (sort == 2)
        advance(self, 0,
                clEnqueueFillBuffer(any_queue(self), self->table, &self->seed, WORD, first, bytes,
                                    IN_TURN(self)));
    else
        advance(self, 0,
                clEnqueueCopyBuffer(any_queue(self), from.handle, self->table, 0, first, bytes,
                                    IN_TURN(self)));
}

/* The write takes from host memory what the read has yet to put there. */
static void relay(world *self, view to) {
    const view from = any_open_view(self);
    cl_uint words[100];
    if (!from.handle || suits_nvidia())
        return;
    advance(self, 0,
            clEnqueueReadBuffer(any_queue(self), from.handle, CL_FALSE, 0, sizeof words, words,
                                IN_TURN(self)));
    advance(self, 0,
            clEnqueueWriteBuffer(any_queue(self), to.handle, CL_FALSE, WORD, sizeof words, words,
                                 IN_TURN(self)));
    CALL(clWaitForEvents(1, &self->last));
}

/* Its sizes are in bytes, and need not be whole words. */
static void copy(world *self, view to) {
    const view from = any_view(self, to.slot);
    size_t most = (from.words < to.words ? from.words : to.words) * WORD;
    size_t unit = below(self, 2) ? WORD : 1, bytes = any_stretch(self, most / unit).words * unit;
    size_t source = below(self, (from.words * WORD - bytes) / unit + 1) * unit;
    size_t target = below(self, (to.words * WORD - bytes) / unit + 1) * unit;
    advance(self, CL_COMMAND_COPY_BUFFER,
            clEnqueueCopyBuffer(any_queue(self), from.handle, to.handle, source, target, bytes,
                                IN_TURN(self)));
}

static void copy_within(world *self, view both) {
    size_t bytes = both.words / 2 * WORD;
    advance(self, CL_COMMAND_COPY_BUFFER,
            clEnqueueCopyBuffer(any_queue(self), both.handle, both.handle, bytes, 0, bytes,
                                IN_TURN(self)));
}

static void fill(world *self, view to) {
    size_t unit = (size_t)1 << below(self, 3);
    const stretch some = any_stretch(self, to.words / unit);
    cl_uint *pattern = new_words(unit, (cl_uint)below(self, 1 << 30));
    advance(self, CL_COMMAND_FILL_BUFFER,
            clEnqueueFillBuffer(any_queue(self), to.handle, pattern, unit * WORD,
                                some.first * unit * WORD, some.words * unit * WORD, IN_TURN(self)));
    free(pattern);
}

/* Any view has room for two slices of sixteen rows of 256 bytes. PoCL 3.1 crashes if it is to copy
 * a box between sub-buffers. */
static void move_box(world *self, view own) {
    enum {
        ROW = 256,
        SLICE = 16 * ROW,
        HOST_ROW = 64,
        HOST_WORDS = 1024
    };
    size_t region[3] = {0}, origin[3] = {0};
    const size_t most[] = {40, 12, 2}, most_origin[] = {100, 4, 1}, start[3] = {3, 1, 0};
    for (size_t d = 0; d < 3; d++) {
        region[d] = 1 + below(self, most[d]);
        origin[d] = below(self, most_origin[d]);
    }
    cl_uint *words = new_words(HOST_WORDS, (cl_uint)below(self, 1 << 30));
    cl_command_queue chosen = any_queue(self);
    size_t sort = below(self, 3);
    if (sort == 0)
        advance(self, CL_COMMAND_READ_BUFFER_RECT,
                clEnqueueReadBufferRect(chosen, own.handle, CL_TRUE, origin, start, region, ROW,
                                        SLICE, HOST_ROW, 0, words, IN_TURN(self)));
    else if (sort == 1)
        advance(self, CL_COMMAND_WRITE_BUFFER_RECT,
                clEnqueueWriteBufferRect(chosen, own.handle, CL_TRUE, origin, start, region, ROW,
                                         SLICE, 0, 0, words, IN_TURN(self)));
    else
        advance(self, CL_COMMAND_COPY_BUFFER_RECT,
                clEnqueueCopyBufferRect(chosen, own.slot->whole.handle,
                                        any_view(self, own.slot).slot->whole.handle, origin, start,
                                        region, ROW, SLICE, HOST_ROW, 0, IN_TURN(self)));
    absorb(self, words, HOST_WORDS);
    free(words);
}

/* The second column becomes the last, as for a periodic border. */
static void copy_column(world *self, view own) {
    const size_t region[] = {WORD, own.slot->whole.words / 64, 1}, row = 64 * (size_t)WORD;
    cl_mem both = own.slot->whole.handle;
    advance(self, CL_COMMAND_COPY_BUFFER_RECT,
            clEnqueueCopyBufferRect(any_queue(self), both, both, (size_t[]){WORD, 0, 0},
                                    (size_t[]){row - WORD, 0, 0}, region, row, 0, row, 0,
                                    IN_TURN(self)));
}

/* Other buffers are used while this one is mapped. */
static void map(world *self, view own) {
    static const cl_map_flags sorts[] = {CL_MAP_READ, CL_MAP_WRITE, CL_MAP_READ | CL_MAP_WRITE,
                                         CL_MAP_WRITE_INVALIDATE_REGION};
    cl_map_flags flags = sorts[below(self, 4)];
    const stretch some = any_stretch(self, own.words);
    cl_int code;
    cl_uint *words = clEnqueueMapBuffer(any_queue(self), own.handle, CL_FALSE, flags,
                                        some.first * WORD, some.words * WORD, IN_TURN(self), &code);
    advance(self, CL_COMMAND_MAP_BUFFER, code);
    CALL(clWaitForEvents(1, &self->last));
    REQUIRE(!own.slot->lent || words == own.slot->lent + own.first + some.first);
    fill(self, any_view(self, own.slot));
    if (flags & CL_MAP_READ)
        absorb(self, words, some.words);
    for (size_t i = 0; flags != CL_MAP_READ && i < some.words; i++)
        if (flags == CL_MAP_WRITE_INVALIDATE_REGION || i % 3 == 0)
            words[i] = (cl_uint)i * 77;
    advance(self, CL_COMMAND_UNMAP_MEM_OBJECT,
            clEnqueueUnmapMemObject(any_queue(self), own.handle, words, IN_TURN(self)));
}

static void migrate(world *self, view own) {
    if (suits_nvidia())
        return;
    advance(
        self, CL_COMMAND_MIGRATE_MEM_OBJECTS,
        clEnqueueMigrateMemObjects(any_queue(self), 1, &own.slot->whole.handle, 0, IN_TURN(self)));
}

void move_any(world *self) {
    static void (*const by_host[])(world *, view) = {read_some, write_some, write_some, relay,
                                                     move_box,  map,        use_table};
    static void (*const by_device[])(world *, view) = {copy,        copy, copy_within,
                                                       copy_column, fill, migrate};
    const view open = below(self, 2) ? any_open_view(self) : (view){0};
    if (open.handle) {
        by_host[below(self, sizeof by_host / sizeof *by_host)](self, open);
    } else {
        const view any = any_view(self, NULL);
        by_device[below(self, sizeof by_device / sizeof *by_device)](self, any);
    }
}
