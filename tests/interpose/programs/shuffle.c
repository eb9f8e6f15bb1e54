/* The random program's objects, its events and its threads. */
#include "shuffle.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_THREADS = 8
};

size_t below(world *self, size_t limit) {
    return (size_t)rand_r(&self->seed) % limit;
}

cl_command_queue any_queue(world *self) {
    return self->queues[below(self, QUEUES)];
}

view any_view(world *self, const slot *other) {
    const slot *chosen = &self->slots[below(self, SLOTS)];
    if (chosen == other)
        return any_view(self, other);
    return below(self, 3) ? chosen->whole : chosen->part;
}

void advance(world *self, cl_command_type type, cl_int code) {
    CALL(code);
    cl_command_type told = 0;
    CALL(clGetEventInfo(self->next, CL_EVENT_COMMAND_TYPE, sizeof told, &told, NULL));
    REQUIRE(!type || told == type);
    if (self->last)
        CALL(clReleaseEvent(self->last));
    self->last = self->next;
    for (size_t i = 0; i < QUEUES; i++)
        CALL(clFlush(self->queues[i]));
}

void absorb(world *self, const cl_uint *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        self->hash = (self->hash ^ words[i]) * UINT64_C(0x100000001B3);
}

/* ---- Buffers and queues */

static void CL_CALLBACK free_lent(cl_mem buffer, void *memory) {
    (void)buffer;
    free(memory);
}

static void create(world *self, slot *item) {
    static const cl_mem_flags sorts[] = {0,
                                         0,
                                         CL_MEM_COPY_HOST_PTR,
                                         CL_MEM_USE_HOST_PTR,
                                         CL_MEM_COPY_HOST_PTR | CL_MEM_ALLOC_HOST_PTR,
                                         CL_MEM_COPY_HOST_PTR | CL_MEM_HOST_NO_ACCESS};
    cl_mem_flags sort = sorts[below(self, sizeof sorts / sizeof *sorts)];
    sort = sort == CL_MEM_USE_HOST_PTR && suits_nvidia() ? 0 : sort;
    size_t parts = 8 + below(self, 9), words = parts * PART_WORDS + below(self, 2) * 37;
    cl_uint *contents = new_words(words, (cl_uint)below(self, 1 << 30));
    *item = (slot){.flags = CL_MEM_READ_WRITE | sort};
    item->whole = (view){new_buffer(item->flags, words, sort ? contents : NULL), 0, words, item};
    if (!sort)
        advance(self, CL_COMMAND_FILL_BUFFER,
                clEnqueueFillBuffer(any_queue(self), item->whole.handle, contents, WORD, 0,
                                    words * WORD, IN_TURN(self)));
    if (sort == CL_MEM_USE_HOST_PTR)
        item->lent = contents;
    else
        free(contents);
    CALL(clSetMemObjectDestructorCallback(item->whole.handle, free_lent, item->lent));
    size_t first = below(self, 4) * PART_WORDS, count = (2 + below(self, 3)) * PART_WORDS;
    cl_mem part =
        CREATE(clCreateSubBuffer(item->whole.handle, 0, CL_BUFFER_CREATE_TYPE_REGION,
                                 &(cl_buffer_region){first * WORD, count * WORD}, &creation_code));
    item->part = (view){part, first, count, item};
}

static void destroy(const slot *item) {
    CALL(clReleaseMemObject(item->whole.handle));
    CALL(clReleaseMemObject(item->part.handle));
}

static void replace_buffer(world *self) {
    slot *item = any_view(self, NULL).slot;
    if (below(self, 2))
        read_all(self, item->whole);
    destroy(item);
    create(self, item);
}

static void replace_queue(world *self) {
    CALL(clReleaseCommandQueue(self->queues[0]));
    self->queues[0] = new_queue(CL_QUEUE_PROFILING_ENABLE);
}

static uint64_t fact(cl_mem buffer, cl_mem_info name) {
    uint64_t value = 0;
    CALL(clGetMemObjectInfo(buffer, name, sizeof value, &value, NULL));
    return value;
}

static void ask(world *self) {
    const slot *item = any_view(self, NULL).slot;
    cl_mem whole = item->whole.handle, part = item->part.handle;
    REQUIRE(fact(whole, CL_MEM_FLAGS) == item->flags);
    REQUIRE(fact(whole, CL_MEM_SIZE) == item->whole.words * WORD);
    REQUIRE(fact(whole, CL_MEM_HOST_PTR) == (uintptr_t)item->lent);
    REQUIRE(fact(whole, CL_MEM_CONTEXT) == (uintptr_t)context);
    REQUIRE(fact(whole, CL_MEM_ASSOCIATED_MEMOBJECT) == 0);
    REQUIRE(fact(part, CL_MEM_FLAGS) == item->flags);
    REQUIRE(fact(part, CL_MEM_OFFSET) == item->part.first * WORD);
    REQUIRE(fact(part, CL_MEM_ASSOCIATED_MEMOBJECT) == (uintptr_t)whole);
}

/* ---- Events */

static void wait_for_last(world *self) {
    CALL(below(self, 2) ? clFinish(any_queue(self)) : clWaitForEvents(1, &self->last));
}

static void time_last(world *self) {
    cl_ulong end;
    CALL(clWaitForEvents(1, &self->last));
    CALL(clGetEventProfilingInfo(self->last, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
}

static void CL_CALLBACK post(cl_event event, cl_int status, void *semaphore) {
    REQUIRE(event && status == CL_COMPLETE && sem_post(semaphore) == 0);
}

static void call_back(world *self) {
    sem_t called;
    REQUIRE(sem_init(&called, 0, 0) == 0);
    CALL(clSetEventCallback(self->last, CL_COMPLETE, post, &called));
    REQUIRE(sem_wait(&called) == 0 && sem_destroy(&called) == 0);
}

/* The write's bytes are ready only when the user event is set. */
static void gate(world *self) {
    const view to = any_view(self, NULL);
    if (to.slot->flags & CL_MEM_HOST_NO_ACCESS)
        return;
    cl_uint word = 0;
    cl_event waits[] = {self->last, CREATE(clCreateUserEvent(context, &creation_code))};
    advance(self, CL_COMMAND_WRITE_BUFFER,
            clEnqueueWriteBuffer(any_queue(self), to.handle, CL_FALSE, below(self, to.words) * WORD,
                                 WORD, &word, 2, waits, &self->next));
    launch_any(self);
    word = (cl_uint)below(self, 1 << 30);
    CALL(clSetUserEventStatus(waits[1], CL_COMPLETE));
    CALL(clWaitForEvents(1, &self->last));
    CALL(clReleaseEvent(waits[1]));
}

static void do_something_rare(world *self) {
    static void (*const actions[])(world *) = {replace_buffer, replace_buffer, replace_queue, ask,
                                               time_last,      call_back,      gate};
    actions[below(self, sizeof actions / sizeof *actions)](self);
}

static void *play(void *argument) {
    static void (*const actions[])(world *) = {launch_any, launch_any,    launch_any,
                                               launch_any, launch_any,    move_any,
                                               move_any,   wait_for_last, do_something_rare};
    world *self = argument;
    for (size_t i = 0; i < QUEUES; i++)
        self->queues[i] = new_queue(CL_QUEUE_PROFILING_ENABLE |
                                    (i == 1 ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0));
    self->table = new_buffer(CL_MEM_READ_WRITE, TABLE_WORDS, NULL);
    advance(self, CL_COMMAND_FILL_BUFFER,
            clEnqueueFillBuffer(any_queue(self), self->table, &self->seed, WORD, 0,
                                (size_t)TABLE_WORDS * WORD, IN_TURN(self)));
    for (size_t i = 0; i < SLOTS; i++)
        create(self, &self->slots[i]);
    for (size_t i = 0; i < self->commands; i++)
        actions[below(self, sizeof actions / sizeof *actions)](self);
    for (size_t i = 0; i < SLOTS; i++)
        read_all(self, self->slots[i].whole);
    CALL(clWaitForEvents(1, &self->last));
    for (size_t i = 0; i < SLOTS; i++)
        destroy(&self->slots[i]);
    CALL(clReleaseMemObject(self->table));
    for (size_t i = 0; i < QUEUES; i++)
        CALL(clReleaseCommandQueue(self->queues[i]));
    for (size_t i = 0; i < MOST_KERNELS; i++)
        CALL(self->kernels[i] ? clReleaseKernel(self->kernels[i]) : CL_SUCCESS);
    CALL(clReleaseProgram(self->program));
    CALL(clReleaseEvent(self->last));
    return NULL;
}

/* SEED COMMANDS THREADS SUITS_NVIDIA */
void run_shuffle(void) {
    static world worlds[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    size_t count = numbers[2] < MOST_THREADS ? numbers[2] : MOST_THREADS;
    for (size_t i = 0; i < count; i++)
        worlds[i].program = build_for_thread(i);
    for (size_t i = 0; i < count; i++) {
        worlds[i].seed = (unsigned)(numbers[0] * MOST_THREADS + i);
        worlds[i].commands = numbers[1];
        REQUIRE(pthread_create(&threads[i], NULL, play, &worlds[i]) == 0);
    }
    for (size_t i = 0; i < count; i++) {
        REQUIRE(pthread_join(threads[i], NULL) == 0);
        (void)printf("%016" PRIx64 "\n", worlds[i].hash);
    }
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
