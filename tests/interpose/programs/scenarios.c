/* Scenarios with one purpose each. Unless they take a size, their buffers have 1 MiB. */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client.h"

enum {
    BYTES = 1 << 20,
    WORDS = BYTES / sizeof(cl_uint),
    MOST_ITEMS = 32,
    PATIENCE_MILLISECONDS = 60000
};

/* A buffer with a kernel of its own, whose arguments are set once. */
typedef struct item {
    cl_mem buffer;
    cl_kernel kernel;
    size_t words;
    cl_uint seed, steps;
} item;

static item items[MOST_ITEMS];
static size_t item_count;

static item make_item(size_t words, cl_uint seed) {
    item self = {new_buffer(CL_MEM_READ_WRITE, words, NULL), new_kernel("step_words"), words, seed,
                 0};
    set_buffer(self.kernel, 0, self.buffer);
    CALL(clSetKernelArg(self.kernel, 1, sizeof seed, &seed));
    return self;
}

static void fill(const item *self) {
    cl_uint *words = new_words(self->words, self->seed);
    CALL(clEnqueueWriteBuffer(queue, self->buffer, CL_TRUE, 0, self->words * sizeof *words, words,
                              0, NULL, NULL));
    free(words);
}

static void make_items(size_t count, size_t words) {
    REQUIRE(count <= MOST_ITEMS);
    item_count = count;
    for (size_t i = 0; i < count; i++)
        items[i] = make_item(words, 1000 * (cl_uint)i + 7);
    for (size_t i = 0; i < count; i++)
        fill(&items[i]);
}

static void step_after(item *self, cl_event gate, cl_event *done) {
    CALL(clEnqueueNDRangeKernel(queue, self->kernel, 1, NULL, &self->words, NULL, gate != NULL,
                                gate ? &gate : NULL, done));
    self->steps++;
}

static void step_first(size_t count) {
    for (size_t i = 0; i < count; i++)
        step_after(&items[i], NULL, NULL);
}

static void require_words(const item *self, const cl_uint *words) {
    cl_uint factor = 1, term = 0;
    for (cl_uint i = 0; i < self->steps; i++) {
        factor *= 3;
        term = 3 * term + self->seed;
    }
    size_t wrong = 0;
    for (size_t i = 0; i < self->words; i++)
        wrong += words[i] != factor * (self->seed + (cl_uint)i) + term;
    REQUIRE(wrong == 0);
}

static cl_uint *read_words(cl_mem buffer, size_t count) {
    cl_uint *words = new_words(count, 0);
    CALL(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, count * sizeof *words, words, 0, NULL,
                             NULL));
    return words;
}

static void release_items(void) {
    for (size_t i = 0; i < item_count; i++) {
        CALL(clReleaseKernel(items[i].kernel));
        CALL(clReleaseMemObject(items[i].buffer));
    }
}

static void check_and_release(void) {
    for (size_t i = 0; i < item_count; i++) {
        cl_uint *words = read_words(items[i].buffer, items[i].words);
        require_words(&items[i], words);
        free(words);
    }
    release_items();
}

/* COUNT BYTES ROUNDS */
static void run_cycle(void) {
    make_items(numbers[0], numbers[1] / sizeof(cl_uint));
    for (size_t round = 0; round < numbers[2]; round++)
        step_first(numbers[0]);
    check_and_release();
    (void)puts("intact");
}

/* One launch with three buffers. */
static void run_overflow(void) {
    make_items(3, WORDS);
    cl_kernel blend = new_kernel("blend_words");
    for (cl_uint i = 0; i < 3; i++)
        set_buffer(blend, i, items[i].buffer);
    CALL(clEnqueueNDRangeKernel(queue, blend, 1, NULL, &items[0].words, NULL, 0, NULL, NULL));
    cl_uint *words = read_words(items[0].buffer, WORDS);
    for (cl_uint i = 0; i < WORDS; i++)
        REQUIRE(words[i] == 3 * items[0].seed + items[1].seed + 5 * items[2].seed + 9 * i);
    free(words);
    CALL(clReleaseKernel(blend));
    release_items();
}

/* Waiting for any of these launches before the gate opens would never end. */
static void run_gated(void) {
    make_items(5, WORDS);
    step_first(5);
    cl_event gate = CREATE(clCreateUserEvent(context, &creation_code));
    for (size_t i = 0; i < 10; i++)
        step_after(&items[i % 5], gate, NULL);
    CALL(clSetUserEventStatus(gate, CL_COMPLETE));
    CALL(clReleaseEvent(gate));
    step_first(5);
    check_and_release();
}

/* ROUTE. A launch needs room while the only buffer on the device waits for a user event: 0
 * directly, 1 behind a marker, 2 through a later command of another queue, 3 in an out-of-order
 * queue. */
static void run_blocked(void) {
    cl_command_queue own = queue;
    cl_command_queue other =
        new_queue(numbers[0] == 3 ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0);
    make_items(2, WORDS);
    for (size_t round = 0; round < 3; round++) {
        step_after(&items[0], NULL, NULL);
        CALL(clFinish(queue));
        cl_event gate = CREATE(clCreateUserEvent(context, &creation_code)), later = NULL;
        if (numbers[0] == 1 || numbers[0] == 2)
            CALL(clEnqueueMarkerWithWaitList(numbers[0] == 1 ? own : other, 1, &gate, NULL));
        if (numbers[0] == 2)
            CALL(clEnqueueMarkerWithWaitList(other, 0, NULL, &later));
        queue = numbers[0] == 3 ? other : own;
        step_after(&items[0], numbers[0] == 0 || numbers[0] == 3 ? gate : later, NULL);
        queue = own;
        step_after(&items[1], NULL, NULL);
        CALL(clSetUserEventStatus(gate, CL_COMPLETE));
        CALL(clFinish(other));
        CALL(clFinish(own));
        CALL(clReleaseEvent(gate));
        if (later)
            CALL(clReleaseEvent(later));
    }
    CALL(clReleaseCommandQueue(other));
    check_and_release();
}

/* One buffer is used, and another never is. */
static void run_idle(void) {
    cl_mem idle = new_buffer(CL_MEM_READ_WRITE, 2 * (size_t)WORDS, NULL);
    make_items(1, WORDS);
    check_and_release();
    CALL(clReleaseMemObject(idle));
}

static atomic_size_t events_seen, destructors_run;

static void CL_CALLBACK use_buffer_in_callback(cl_event event, cl_int status, void *buffer) {
    size_t bytes = 0;
    REQUIRE(event && status == CL_COMPLETE);
    CALL(clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof bytes, &bytes, NULL));
    REQUIRE(bytes == BYTES);
    CALL(clReleaseMemObject(buffer));
    events_seen++;
}

static void CL_CALLBACK count_destructor(cl_mem buffer, void *expected) {
    REQUIRE(buffer == expected);
    destructors_run++;
}

static void await_count(atomic_size_t *counter, size_t count) {
    for (int i = 0; *counter < count && i < PATIENCE_MILLISECONDS; i++)
        usleep(1000);
    REQUIRE(*counter == count);
}

static void run_callbacks(void) {
    make_items(5, WORDS);
    for (size_t i = 0; i < 5; i++)
        CALL(clSetMemObjectDestructorCallback(items[i].buffer, count_destructor, items[i].buffer));
    for (size_t i = 0; i < 200; i++) {
        cl_event done;
        step_after(&items[i % 5], NULL, &done);
        CALL(clRetainMemObject(items[i % 5].buffer));
        CALL(clSetEventCallback(done, CL_COMPLETE, use_buffer_in_callback, items[i % 5].buffer));
        CALL(clReleaseEvent(done));
    }
    CALL(clFinish(queue));
    await_count(&events_seen, 200);
    REQUIRE(destructors_run == 0);
    check_and_release();
    await_count(&destructors_run, 5);
}

static atomic_size_t stalls_begun, stalls_allowed_to_end;

static void CL_CALLBACK stall(cl_event event, cl_int status, void *buffer) {
    stalls_begun++;
    await_count(&stalls_allowed_to_end, 1);
    use_buffer_in_callback(event, status, buffer);
}

/* Room is needed while every buffer has a command behind a callback that waits for the program. */
static void run_stalled(void) {
    make_items(2, WORDS);
    cl_event done, gate = CREATE(clCreateUserEvent(context, &creation_code));
    step_after(&items[0], gate, &done);
    CALL(clRetainMemObject(items[0].buffer));
    CALL(clSetEventCallback(done, CL_COMPLETE, stall, items[0].buffer));
    step_first(2);
    CALL(clSetUserEventStatus(gate, CL_COMPLETE));
    await_count(&stalls_begun, 1);
    CALL(clReleaseMemObject(new_buffer(CL_MEM_READ_WRITE, WORDS, NULL)));
    stalls_allowed_to_end++;
    await_count(&events_seen, 1);
    CALL(clReleaseEvent(done));
    CALL(clReleaseEvent(gate));
    check_and_release();
}

static void *make_objects(void *delay_milliseconds) {
    usleep(1000 * (useconds_t) * (size_t *)delay_milliseconds);
    CALL(clRetainContext(context));
    CALL(clReleaseContext(context));
    CALL(clReleaseKernel(new_kernel("step_words")));
    CALL(clReleaseCommandQueue(new_queue(0)));
    CALL(clReleaseMemObject(new_buffer(CL_MEM_READ_WRITE, 1, NULL)));
    return NULL;
}

static void CL_CALLBACK call_opencl(void *block) {
    pthread_t other;
    if (numbers[1])
        REQUIRE(!pthread_create(&other, NULL, make_objects, block) && !pthread_join(other, NULL));
    else
        (void)make_objects(block);
}

/* MILLISECONDS THROUGH_THREAD. Room is needed while the only idle buffer has a command behind a
 * native kernel. After the delay that kernel calls OpenCL, or waits for a thread that does. */
static void run_native(void) {
    make_items(2, WORDS);
    step_after(&items[0], NULL, NULL);
    REQUIRE(clEnqueueNativeKernel(queue, NULL, NULL, 0, 0, NULL, NULL, 0, NULL, NULL) ==
            CL_INVALID_VALUE);
    CALL(clEnqueueNativeKernel(queue, call_opencl, &numbers[0], sizeof numbers[0], 0, NULL, NULL, 0,
                               NULL, NULL));
    step_first(2);
    CALL(clFinish(queue));
    step_first(2);
    check_and_release();
}

static cl_mem new_image(cl_mem buffer, size_t width, size_t height) {
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT32};
    cl_image_desc shape = {.image_width = width, .image_height = height};
    shape.image_type = buffer ? CL_MEM_OBJECT_IMAGE1D_BUFFER : CL_MEM_OBJECT_IMAGE2D;
    shape.buffer = buffer;
    return CREATE(clCreateImage(context, CL_MEM_READ_WRITE, &format, &shape, NULL, &creation_code));
}

static cl_uint *map_whole(cl_mem buffer) {
    return CREATE(clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, BYTES, 0, NULL, NULL,
                                     &creation_code));
}

static void require_image_shows(cl_mem image, const item *source, size_t width) {
    cl_mem parent = NULL;
    CALL(clGetMemObjectInfo(image, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem), &parent, NULL));
    REQUIRE(parent == source->buffer);
    item part = *source;
    part.words = 4 * width;
    cl_uint *words = new_words(part.words, 0);
    CALL(clEnqueueReadImage(queue, image, CL_TRUE, (size_t[]){0, 0, 0}, (size_t[]){width, 1, 1}, 0,
                            0, words, 0, NULL, NULL));
    require_words(&part, words);
    free(words);
}

/* An image, SVM, a mapped buffer and a buffer under an image, with traffic around them. */
static void run_immovable(void) {
    make_items(6, WORDS);
    step_first(6);
    cl_uint *mapped = map_whole(items[5].buffer);
    cl_mem view = new_image(items[0].buffer, 1024, 0), image = new_image(NULL, 256, 256);
    void *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
    REQUIRE(shared);
    cl_kernel kernel = new_kernel("step_words");
    CALL(clSetKernelArgSVMPointer(kernel, 0, (cl_uint *)shared + 64));
    CALL(clSetKernelArg(kernel, 1, sizeof(cl_uint), &items[0].seed));
    CALL(clEnqueueTask(queue, kernel, 0, NULL, NULL));
    for (int round = 0; round < 3; round++)
        step_first(5);
    require_words(&items[5], mapped);
    require_image_shows(view, &items[0], 1024);
    CALL(clEnqueueUnmapMemObject(queue, items[5].buffer, mapped, 0, NULL, NULL));
    CALL(clReleaseMemObject(view));
    CALL(clReleaseMemObject(image));
    CALL(clReleaseKernel(kernel));
    check_and_release();
    clSVMFree(context, shared);
}

/* Prints nothing if the driver lacks the extension. */
static void run_extension(void) {
    cl_int(CL_API_CALL * set_content_size)(cl_mem, cl_mem);
    void *address =
        clGetExtensionFunctionAddressForPlatform(platform, "clSetContentSizeBufferPoCL");
    if (!address)
        return;
    memcpy(&set_content_size, &address, sizeof address);
    make_items(5, WORDS);
    cl_mem size = new_buffer(CL_MEM_COPY_HOST_PTR, 2, &(cl_ulong){BYTES});
    CALL(set_content_size(items[0].buffer, size));
    step_first(5);
    step_first(5);
    check_and_release();
    CALL(clReleaseMemObject(size));
    (void)puts("intact");
}

/* Holds a mapped buffer, and takes SVM until there is none. Prints how many it got. */
static void run_hoard(void) {
    make_items(1, WORDS);
    cl_uint *mapped = map_whole(items[0].buffer);
    void *shared[MOST_ITEMS];
    size_t count = 0;
    while (count < MOST_ITEMS && (shared[count] = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0)))
        count++;
    (void)printf("%zu\n", count);
    while (count > 0)
        clSVMFree(context, shared[--count]);
    CALL(clEnqueueUnmapMemObject(queue, items[0].buffer, mapped, 0, NULL, NULL));
    check_and_release();
}

/* COUNT short-lived buffers. */
static void run_churn(void) {
    for (size_t i = 0; i < numbers[0]; i++)
        CALL(clReleaseMemObject(new_buffer(CL_MEM_READ_WRITE, 16, NULL)));
}

/* Commands with handles that are no objects, through which the loader does not dispatch. */
static void run_junk(void) {
    static max_align_t zeros[256];
    cl_mem junk = (cl_mem)zeros, image = new_image(NULL, 4, 4), buffer = new_buffer(0, 64, NULL);
    size_t origin[3] = {0}, region[3] = {1, 1, 1}, pitch;
    cl_uint pixel[4] = {0};
    REQUIRE(clEnqueueReadImage(queue, junk, CL_TRUE, origin, region, 0, 0, pixel, 0, NULL, NULL));
    REQUIRE(clEnqueueWriteImage(queue, junk, CL_TRUE, origin, region, 0, 0, pixel, 0, NULL, NULL));
    REQUIRE(clEnqueueFillImage(queue, junk, pixel, origin, region, 0, NULL, NULL));
    REQUIRE(clEnqueueCopyImage(queue, image, junk, origin, origin, region, 0, NULL, NULL));
    REQUIRE(clEnqueueCopyImageToBuffer(queue, junk, buffer, origin, region, 0, 0, NULL, NULL));
    REQUIRE(clEnqueueCopyBufferToImage(queue, buffer, junk, 0, origin, region, 0, NULL, NULL));
    REQUIRE(!clEnqueueMapImage(queue, junk, CL_TRUE, CL_MAP_READ, origin, region, &pitch, NULL, 0,
                               NULL, NULL, NULL));
    REQUIRE(clEnqueueReadBuffer(queue, junk, CL_TRUE, 0, sizeof pixel, pixel, 0, NULL, NULL));
    REQUIRE(clEnqueueMigrateMemObjects(queue, 1, &junk, 0, 0, NULL, NULL));
    REQUIRE(clEnqueueTask(queue, NULL, 0, NULL, NULL) == CL_INVALID_KERNEL);
    REQUIRE(clEnqueueNDRangeKernel(queue, NULL, 1, NULL, region, NULL, 0, NULL, NULL) ==
            CL_INVALID_KERNEL);
    CALL(clReleaseMemObject(image));
    CALL(clReleaseMemObject(buffer));
}

static void print_flags_of_part(cl_mem whole, cl_mem_flags flags) {
    cl_mem part = CREATE(clCreateSubBuffer(whole, flags, CL_BUFFER_CREATE_TYPE_REGION,
                                           &(cl_buffer_region){0, 64}, &creation_code));
    CALL(clGetMemObjectInfo(part, CL_MEM_FLAGS, sizeof flags, &flags, NULL));
    (void)printf("%llx\n", (unsigned long long)flags);
    CALL(clReleaseMemObject(part));
}

/* Prints the flags of sub-buffers whose parents had to make room for another buffer. */
static void run_flags(void) {
    const cl_mem_flags choices[] = {0, CL_MEM_READ_WRITE, CL_MEM_READ_ONLY, CL_MEM_HOST_READ_ONLY};
    cl_uint *words = new_words(WORDS, 0);
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
        cl_mem whole = new_buffer(choices[i] | CL_MEM_COPY_HOST_PTR, WORDS, words);
        CALL(clReleaseMemObject(new_buffer(CL_MEM_COPY_HOST_PTR, WORDS, words)));
        print_flags_of_part(whole, 0);
        print_flags_of_part(whole, choices[i]);
        CALL(clEnqueueMigrateMemObjects(queue, 1, &whole, 0, 0, NULL, NULL));
        print_flags_of_part(whole, 0);
        CALL(clReleaseMemObject(whole));
    }
    free(words);
}

static size_t heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* ROUNDS OWN_ITEMS. Each round has an event, and perhaps a buffer and a kernel of its own. Prints
 * by how many bytes the heap grew in the second half of the rounds. */
static void run_loop(void) {
    size_t halfway_bytes = 0;
    for (size_t round = 0; round < numbers[0]; round++) {
        if (round == 0 || numbers[1]) {
            release_items();
            make_items(1, 16);
        }
        cl_event done;
        step_after(&items[0], NULL, &done);
        CALL(clFinish(queue));
        CALL(clReleaseEvent(done));
        if (round == numbers[0] / 2)
            halfway_bytes = heap_bytes();
    }
    (void)printf("%lld\n", (long long)heap_bytes() - (long long)halfway_bytes);
    check_and_release();
}

static void run_crash(void) {
    make_items(2, WORDS);
    (void)raise(SIGKILL);
}

static void print_size(void) {
    cl_ulong bytes = 0;
    CALL(clGetDeviceInfo(device, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof bytes, &bytes, NULL));
    (void)printf("%llu\n", (unsigned long long)bytes);
}

const scenario scenarios[] = {{"cycle", run_cycle},         {"overflow", run_overflow},
                              {"gated", run_gated},         {"callbacks", run_callbacks},
                              {"immovable", run_immovable}, {"extension", run_extension},
                              {"hoard", run_hoard},         {"churn", run_churn},
                              {"crash", run_crash},         {"shuffle", run_shuffle},
                              {"size", print_size},         {"crowd", run_crowd},
                              {"stalled", run_stalled},     {"blocked", run_blocked},
                              {"idle", run_idle},           {"native", run_native},
                              {"junk", run_junk},           {"flags", run_flags},
                              {"loop", run_loop},           {NULL, NULL}};
