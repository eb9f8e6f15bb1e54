/* Random commands on buffers of every sort, compared with a model on the host. Each command waits
 * for the one before by its event alone, on any of three queues, one of them out of order. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "client.h"

enum {
    SLOTS = 8,
    QUEUES = 3,
    MOST_THREADS = 8,
    /* Sub-buffers start at a multiple of this, which suits every device. */
    PART_WORDS = 4096,
    PART_BYTES = PART_WORDS * sizeof(cl_uint)
};

typedef struct slot {
    cl_mem whole, second_part;
    cl_mem_flags flags;
    size_t words;
    cl_uint *model, *lent;
    cl_kernel step; /* on `whole`, set when it was made */
} slot;

typedef struct world {
    unsigned seed;
    size_t commands;
    slot slots[SLOTS];
    cl_command_queue queues[QUEUES];
    cl_kernel blend;
    cl_event last, next;
} world;

#define IN_TURN(self) (self)->last != NULL, (self)->last ? &(self)->last : NULL, &(self)->next

static size_t below(world *self, size_t limit) {
    return (size_t)rand_r(&self->seed) % limit;
}

static cl_command_queue any_queue(world *self) {
    return self->queues[below(self, QUEUES)];
}

static slot *any_slot(world *self) {
    return &self->slots[below(self, SLOTS)];
}

static void advance(world *self, cl_int code) {
    CALL(code);
    if (self->last)
        CALL(clReleaseEvent(self->last));
    self->last = self->next;
    for (size_t i = 0; i < QUEUES; i++)
        CALL(clFlush(self->queues[i]));
}

static void CL_CALLBACK free_lent(cl_mem buffer, void *memory) {
    (void)buffer;
    free(memory);
}

static void create(world *self, slot *item) {
    static const cl_mem_flags sorts[] = {CL_MEM_COPY_HOST_PTR, CL_MEM_USE_HOST_PTR,
                                         CL_MEM_COPY_HOST_PTR | CL_MEM_ALLOC_HOST_PTR,
                                         CL_MEM_COPY_HOST_PTR | CL_MEM_HOST_NO_ACCESS};
    cl_uint seed = (cl_uint)below(self, 1 << 30);
    *item = (slot){.flags = CL_MEM_READ_WRITE | sorts[below(self, 4)],
                   .words = PART_WORDS * (2 + below(self, 3)),
                   .step = new_kernel("step_words")};
    item->model = new_words(item->words, seed);
    item->lent = item->flags & CL_MEM_USE_HOST_PTR ? new_words(item->words, seed) : NULL;
    item->whole = new_buffer(item->flags, item->words, item->lent ? item->lent : item->model);
    CALL(clSetMemObjectDestructorCallback(item->whole, free_lent, item->lent));
    item->second_part =
        CREATE(clCreateSubBuffer(item->whole, 0, CL_BUFFER_CREATE_TYPE_REGION,
                                 &(cl_buffer_region){PART_BYTES, PART_BYTES}, &creation_code));
    set_buffer(item->step, 0, item->whole);
    CALL(clSetKernelArg(item->step, 1, sizeof(cl_uint), &(cl_uint){11}));
}

static void destroy(slot *item) {
    CALL(clReleaseKernel(item->step));
    CALL(clReleaseMemObject(item->whole));
    CALL(clReleaseMemObject(item->second_part));
    free(item->model);
}

static void replace_buffer(world *self, slot *item) {
    destroy(item);
    create(self, item);
}

static void replace_queue(world *self, slot *item) {
    (void)item;
    CALL(clReleaseCommandQueue(self->queues[0]));
    self->queues[0] = new_queue(0);
}

static void step(world *self, slot *item) {
    advance(self, clEnqueueNDRangeKernel(any_queue(self), item->step, 1, NULL, &item->words,
                                         (size_t[]){64}, IN_TURN(self)));
    for (size_t i = 0; i < item->words; i++)
        item->model[i] = 3 * item->model[i] + 11;
}

static void blend(world *self, slot *item) {
    const slot *b = any_slot(self), *c = any_slot(self);
    set_buffer(self->blend, 0, item->second_part);
    set_buffer(self->blend, 1, b->whole);
    set_buffer(self->blend, 2, c->second_part);
    advance(self, clEnqueueNDRangeKernel(any_queue(self), self->blend, 1, NULL,
                                         (size_t[]){PART_WORDS}, (size_t[]){64}, IN_TURN(self)));
    for (size_t i = PART_WORDS; i < (size_t)2 * PART_WORDS; i++)
        item->model[i] = 3 * item->model[i] + b->model[i - PART_WORDS] + 5 * c->model[i];
}

static void copy(world *self, slot *item) {
    const slot *from = any_slot(self);
    if (from == item)
        return;
    advance(self, clEnqueueCopyBuffer(any_queue(self), from->whole, item->whole, PART_BYTES, 0,
                                      PART_BYTES, IN_TURN(self)));
    memcpy(item->model, from->model + PART_WORDS, PART_BYTES);
}

static void fill(world *self, slot *item) {
    cl_uint word = (cl_uint)below(self, 1 << 30);
    advance(self, clEnqueueFillBuffer(any_queue(self), item->whole, &word, sizeof word, 0,
                                      16 * sizeof word, IN_TURN(self)));
    for (size_t i = 0; i < 16; i++)
        item->model[i] = word;
}

static void compare(world *self, slot *item) {
    cl_uint *words = new_words(item->words, 0);
    size_t bytes = item->words * sizeof *words;
    cl_int code =
        clEnqueueReadBuffer(any_queue(self), item->whole, CL_TRUE, 0, bytes, words, IN_TURN(self));
    if (item->flags & CL_MEM_HOST_NO_ACCESS) {
        REQUIRE(code == CL_INVALID_OPERATION);
    } else {
        advance(self, code);
        REQUIRE(memcmp(words, item->model, bytes) == 0);
    }
    free(words);
}

/* Other buffers are used while this one is mapped. */
static void map(world *self, slot *item) {
    if (item->flags & CL_MEM_HOST_NO_ACCESS)
        return;
    cl_int code;
    cl_uint *words =
        clEnqueueMapBuffer(any_queue(self), item->whole, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                           PART_BYTES, IN_TURN(self), &code);
    advance(self, code);
    REQUIRE(!item->lent || words == item->lent);
    for (slot *other = self->slots; other < self->slots + SLOTS; other += 2)
        if (other != item)
            step(self, other);
    REQUIRE(memcmp(words, item->model, PART_BYTES) == 0);
    item->model[5] = words[5] = (cl_uint)below(self, 1 << 30);
    advance(self, clEnqueueUnmapMemObject(any_queue(self), item->whole, words, IN_TURN(self)));
}

static uint64_t fact(cl_mem buffer, cl_mem_info name) {
    uint64_t value = 0;
    CALL(clGetMemObjectInfo(buffer, name, sizeof value, &value, NULL));
    return value;
}

static void ask(world *self, slot *item) {
    (void)self;
    REQUIRE(fact(item->whole, CL_MEM_FLAGS) == item->flags);
    REQUIRE(fact(item->whole, CL_MEM_SIZE) == item->words * sizeof(cl_uint));
    REQUIRE(fact(item->whole, CL_MEM_HOST_PTR) == (uintptr_t)item->lent);
    REQUIRE(fact(item->whole, CL_MEM_CONTEXT) == (uintptr_t)context);
    REQUIRE(fact(item->whole, CL_MEM_ASSOCIATED_MEMOBJECT) == 0);
    REQUIRE(fact(item->second_part, CL_MEM_FLAGS) == item->flags);
    REQUIRE(fact(item->second_part, CL_MEM_OFFSET) == PART_BYTES);
    REQUIRE(fact(item->second_part, CL_MEM_ASSOCIATED_MEMOBJECT) == (uintptr_t)item->whole);
}

static void *play(void *argument) {
    static void (*const actions[])(world *, slot *) = {
        step, step, blend, blend, copy, fill, compare, map, ask, replace_buffer, replace_queue};
    world *self = argument;
    self->blend = new_kernel("blend_words");
    for (size_t i = 0; i < QUEUES; i++)
        self->queues[i] = new_queue(i == 1 ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0);
    for (size_t i = 0; i < SLOTS; i++)
        create(self, &self->slots[i]);
    for (size_t i = 0; i < self->commands; i++)
        actions[below(self, sizeof actions / sizeof *actions)](self, any_slot(self));
    for (size_t i = 0; i < SLOTS; i++)
        compare(self, &self->slots[i]);
    CALL(clWaitForEvents(1, &self->last));
    for (size_t i = 0; i < SLOTS; i++)
        destroy(&self->slots[i]);
    for (size_t i = 0; i < QUEUES; i++)
        CALL(clReleaseCommandQueue(self->queues[i]));
    CALL(clReleaseKernel(self->blend));
    CALL(clReleaseEvent(self->last));
    return NULL;
}

/* SEED COMMANDS THREADS */
void run_shuffle(void) {
    static world worlds[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    size_t count = numbers[2] < MOST_THREADS ? numbers[2] : MOST_THREADS;
    for (size_t i = 0; i < count; i++) {
        worlds[i].seed = (unsigned)(numbers[0] * MOST_THREADS + i);
        worlds[i].commands = numbers[1];
        REQUIRE(pthread_create(&threads[i], NULL, play, &worlds[i]) == 0);
    }
    for (size_t i = 0; i < count; i++)
        REQUIRE(pthread_join(threads[i], NULL) == 0);
}

static bool is_slow;

/* The interposer calls this without its lock, so a delay here lets every thread miss its cache. */
__attribute__((visibility("default"))) int dladdr1(const void *address, Dl_info *info, void **extra,
                                                   int flags) {
    union {
        void *address;
        __typeof__(dladdr1) *function;
    } real = {dlsym(RTLD_NEXT, "dladdr1")};
    if (is_slow)
        usleep(20000);
    return real.function(address, info, extra, flags);
}

/* A shuffle whose threads all meet the same call sites for the first time at once. */
void run_crowd(void) {
    is_slow = true;
    run_shuffle();
}
