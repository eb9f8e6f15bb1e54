/* Scenarios for streaming. Each prints what it sees, to be compared with a bare run. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client.h"

enum {
    WORDS = 1 << 20,
    BYTES = WORDS * sizeof(cl_uint),
    MOST_FILE_BYTES = 1 << 24
};

static const size_t all_words = WORDS, group = 64;

static cl_mem new_filled(cl_mem_flags flags) {
    cl_uint *words = new_words(WORDS, 1);
    cl_mem buffer = new_buffer(flags | CL_MEM_COPY_HOST_PTR, WORDS, words);
    free(words);
    return buffer;
}

static cl_int try_step(cl_mem buffer, cl_event *event) {
    cl_kernel kernel = new_kernel("step_words");
    set_buffer(kernel, 0, buffer);
    CALL(clSetKernelArg(kernel, 1, sizeof(cl_uint), &(cl_uint){5}));
    cl_int code =
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &all_words, &group, 0, NULL, event);
    CALL(clReleaseKernel(kernel));
    return code;
}

static void print_words(const cl_uint *words, size_t count) {
    cl_uint hash = 0;
    for (size_t i = 0; i < count; i++)
        hash = 31 * hash + words[i];
    (void)printf("%08x\n", hash);
}

static void print_part(cl_mem buffer, size_t first, size_t count) {
    cl_uint *words = new_words(count, 0);
    CALL(clEnqueueReadBuffer(queue, buffer, CL_TRUE, first * sizeof *words, count * sizeof *words,
                             words, 0, NULL, NULL));
    print_words(words, count);
    free(words);
}

static void print_and_release(cl_mem buffer) {
    print_part(buffer, 0, WORDS);
    CALL(clReleaseMemObject(buffer));
}

static void print_code(cl_int code) {
    (void)printf("%d\n", code);
}

/* ---- Waiting and looking */

static void CL_CALLBACK post(cl_event event, cl_int status, void *semaphore) {
    cl_command_type type = 0;
    CALL(clGetEventInfo(event, CL_EVENT_COMMAND_TYPE, sizeof type, &type, NULL));
    REQUIRE(type == CL_COMMAND_NDRANGE_KERNEL);
    print_code(status);
    REQUIRE(sem_post(semaphore) == 0);
}

static void await_callback(cl_event event) {
    sem_t called;
    REQUIRE(sem_init(&called, 0, 0) == 0);
    CALL(clSetEventCallback(event, CL_COMPLETE, post, &called));
    REQUIRE(sem_wait(&called) == 0);
}

static cl_ulong time_of(cl_event event, cl_profiling_info name) {
    cl_ulong time = 0;
    CALL(clGetEventProfilingInfo(event, name, sizeof time, &time, NULL));
    return time;
}

static cl_int status_of(cl_event event) {
    cl_int status = CL_QUEUED;
    CALL(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    return status;
}

/* WAY. Four steps, each followed by 0 clFinish, 1 clWaitForEvents, 2 polling, 3 a callback, 4 a
 * question about time. The program then leaves without reading or releasing anything. */
static void run_waits(void) {
    queue = new_queue(CL_QUEUE_PROFILING_ENABLE);
    static cl_mem buffer;
    buffer = new_filled(0);
    cl_ulong last_end = 0;
    for (int step = 0; step < 4; step++) {
        cl_event done;
        CALL(try_step(buffer, &done));
        CALL(numbers[0] == 0 ? clFinish(queue) : clFlush(queue));
        CALL(numbers[0] == 1 || numbers[0] == 4 ? clWaitForEvents(1, &done) : CL_SUCCESS);
        while (numbers[0] == 2 && status_of(done) != CL_COMPLETE)
            usleep(100);
        if (numbers[0] == 3)
            await_callback(done);
        if (numbers[0] == 4) {
            cl_ulong start = time_of(done, CL_PROFILING_COMMAND_START);
            REQUIRE(last_end <= start && time_of(done, CL_PROFILING_COMMAND_SUBMIT) <= start);
            last_end = time_of(done, CL_PROFILING_COMMAND_END);
            REQUIRE(start < last_end);
        }
        CALL(clReleaseEvent(done));
    }
}

/* PEEKS. After one step has run, it reads and maps single words all over the buffer. It also reads
 * another buffer while steps wait. */
static void run_peeks(void) {
    cl_mem buffer = new_filled(0), other = new_filled(0);
    for (size_t step = 0; step < 3; step++) {
        CALL(try_step(buffer, NULL));
        if (numbers[0])
            print_part(other, step, 1);
    }
    print_part(buffer, WORDS - 1, 1);
    for (size_t i = 0; i < numbers[0]; i++) {
        print_part(buffer, i * (WORDS / numbers[0]), 1);
        cl_uint *word = CREATE(clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ,
                                                  i * (BYTES / numbers[0]) + 8, sizeof *word, 0,
                                                  NULL, NULL, &creation_code));
        print_words(word, 1);
        CALL(clEnqueueUnmapMemObject(queue, buffer, word, 0, NULL, NULL));
    }
    CALL(clReleaseMemObject(other));
    CALL(clReleaseMemObject(buffer));
}

typedef struct nested_read {
    cl_mem buffer;
    cl_uint word;
    cl_event done;
    sem_t is_queued;
} nested_read;

static void CL_CALLBACK step_and_read(cl_event event, cl_int status, void *argument) {
    nested_read *self = argument;
    REQUIRE(event && status == CL_COMPLETE);
    CALL(try_step(self->buffer, NULL));
    CALL(clEnqueueReadBuffer(queue, self->buffer, CL_FALSE, BYTES / 2, sizeof self->word,
                             &self->word, 0, NULL, &self->done));
    REQUIRE(sem_post(&self->is_queued) == 0);
}

/* A callback on the driver's thread queues commands that need the engine to run. */
static void run_nested(void) {
    nested_read read = {.buffer = new_filled(0)};
    REQUIRE(sem_init(&read.is_queued, 0, 0) == 0);
    CALL(try_step(read.buffer, NULL));
    cl_command_queue other = new_queue(0);
    cl_event gate = CREATE(clCreateUserEvent(context, &creation_code)), passed;
    CALL(clEnqueueMarkerWithWaitList(other, 1, &gate, &passed));
    CALL(clSetEventCallback(passed, CL_COMPLETE, step_and_read, &read));
    CALL(clSetUserEventStatus(gate, CL_COMPLETE));
    CALL(clFinish(other));
    REQUIRE(sem_wait(&read.is_queued) == 0);
    CALL(clWaitForEvents(1, &read.done));
    print_words(&read.word, 1);
    print_and_release(read.buffer);
}

/* MAPS_TABLE. The program's own memory behind a buffer changes between two steps, as the
 * specification allows, and a table lies in memory that cannot be written. NVIDIA's own map would
 * write to that. */
static void run_lent(void) {
    static const cl_uint table[WORDS] = {3, 1, 4};
    cl_uint *words = new_words(WORDS, 1);
    cl_mem buffer = new_buffer(CL_MEM_USE_HOST_PTR, WORDS, words), sum = new_filled(0);
    cl_mem fixed = new_buffer(CL_MEM_USE_HOST_PTR | CL_MEM_READ_ONLY, WORDS, (void *)table);
    cl_kernel blend = new_kernel("blend_words");
    set_buffer(blend, 0, sum);
    set_buffer(blend, 1, buffer);
    set_buffer(blend, 2, fixed);
    for (cl_uint step = 0; step < 3; step++) {
        CALL(clEnqueueNDRangeKernel(queue, blend, 1, NULL, &all_words, &group, 0, NULL, NULL));
        CALL(clFinish(queue));
        words[step] = 99;
        CALL(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, BYTES, words, 0, NULL, NULL));
    }
    CALL(try_step(buffer, NULL));
    for (size_t i = 0; i <= numbers[0]; i++) {
        cl_mem mapped = i ? fixed : buffer;
        void *address = CREATE(clEnqueueMapBuffer(queue, mapped, CL_TRUE, CL_MAP_READ, 0, BYTES, 0,
                                                  NULL, NULL, &creation_code));
        REQUIRE(address == (i ? table : words));
        print_words(address, WORDS);
        CALL(clEnqueueUnmapMemObject(queue, mapped, address, 0, NULL, NULL));
    }
    print_and_release(sum);
}

/* ---- User events and threads */

/* Commands go ahead while another waits for a user event in their out-of-order queue. */
static void run_overtaking(void) {
    cl_mem buffer = new_filled(0), small = new_buffer(0, 1, NULL);
    queue = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    cl_event gate = CREATE(clCreateUserEvent(context, &creation_code)), done;
    cl_uint *word = CREATE(clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, sizeof *word,
                                              0, NULL, NULL, &creation_code));
    CALL(clEnqueueFillBuffer(queue, small, word, sizeof *word, 0, sizeof *word, 1, &gate, NULL));
    CALL(clEnqueueUnmapMemObject(queue, buffer, word, 0, NULL, &done));
    CALL(clWaitForEvents(1, &done));
    CALL(clSetUserEventStatus(gate, CL_COMPLETE));
    CALL(clFinish(queue));
    print_and_release(buffer);
}

typedef struct gated_read {
    cl_mem buffer;
    cl_event gate;
    cl_uint word;
} gated_read;

static void *read_behind_gate(void *argument) {
    gated_read *self = argument;
    CALL(clEnqueueReadBuffer(new_queue(0), self->buffer, CL_TRUE, 8, sizeof self->word, &self->word,
                             1, &self->gate, NULL));
    return NULL;
}

/* Two threads block in reads of a buffer. Meanwhile it gets a launch, and is released. No call
 * tells whether a thread has begun to block, hence the pause. */
static void run_parked(void) {
    cl_mem buffer = new_filled(0);
    cl_event gate = CREATE(clCreateUserEvent(context, &creation_code));
    gated_read reads[] = {{buffer, gate, 0}, {buffer, gate, 0}};
    pthread_t threads[2];
    for (size_t i = 0; i < 2; i++)
        REQUIRE(pthread_create(&threads[i], NULL, read_behind_gate, &reads[i]) == 0);
    CALL(try_step(buffer, NULL));
    CALL(clFinish(queue));
    sleep(2);
    CALL(clReleaseMemObject(buffer));
    CALL(clSetUserEventStatus(gate, CL_COMPLETE));
    for (size_t i = 0; i < 2; i++) {
        REQUIRE(pthread_join(threads[i], NULL) == 0);
        print_words(&reads[i].word, 1);
    }
}

/* ---- Errors */

static cl_int try_sub_buffer(cl_mem parent, cl_mem_flags flags, size_t origin, size_t bytes) {
    cl_int code;
    cl_mem made = clCreateSubBuffer(parent, flags, CL_BUFFER_CREATE_TYPE_REGION,
                                    &(cl_buffer_region){origin, bytes}, &code);
    return made ? clReleaseMemObject(made) : code;
}

static void run_errors(void) {
    cl_mem buffer = new_filled(0), closed = new_filled(CL_MEM_HOST_READ_ONLY | CL_MEM_READ_ONLY);
    cl_uint word = 7;
    cl_int code;
    CALL(try_step(buffer, NULL));
    print_code(clEnqueueReadBuffer(queue, buffer, CL_TRUE, BYTES - 2, 4, &word, 0, NULL, NULL));
    print_code(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, NULL, 0, NULL, NULL));
    print_code(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, &word, 1, NULL, NULL));
    print_code(clEnqueueWriteBuffer(queue, closed, CL_TRUE, 0, 4, &word, 0, NULL, NULL));
    print_code(clEnqueueFillBuffer(queue, buffer, &word, 3, 0, 12, 0, NULL, NULL));
    print_code(clEnqueueFillBuffer(queue, buffer, &word, 4, 2, 8, 0, NULL, NULL));
    print_code(clEnqueueCopyBuffer(queue, buffer, buffer, 0, 8, 16, 0, NULL, NULL));
    print_code(clEnqueueCopyBuffer(queue, closed, buffer, 8, 0, BYTES, 0, NULL, NULL));
    print_code(clEnqueueUnmapMemObject(queue, buffer, &word, 0, NULL, NULL));
    (void)clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 4, BYTES, 0, NULL, NULL, &code);
    print_code(code);
    (void)clEnqueueMapBuffer(queue, closed, CL_TRUE, CL_MAP_WRITE, 0, 4, 0, NULL, NULL, &code);
    print_code(code);
    print_code(try_sub_buffer(buffer, 0, 4, 64));
    print_code(try_sub_buffer(buffer, 0, BYTES, 64));
    print_code(try_sub_buffer(closed, CL_MEM_WRITE_ONLY, 0, 64));
    cl_kernel kernel = new_kernel("step_words");
    set_buffer(kernel, 0, buffer);
    print_code(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &all_words, NULL, 0, NULL, NULL));
    CALL(clSetKernelArg(kernel, 1, sizeof word, &word));
    print_code(clEnqueueNDRangeKernel(queue, kernel, 0, NULL, &all_words, NULL, 0, NULL, NULL));
    print_code(
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &all_words, &(size_t){63}, 0, NULL, NULL));
    print_code(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){0}, NULL, 0, NULL, NULL));
    CALL(clReleaseKernel(kernel));
    cl_mem blind = new_filled(CL_MEM_HOST_WRITE_ONLY);
    cl_uint *mapped = CREATE(clEnqueueMapBuffer(queue, blind, CL_TRUE, CL_MAP_WRITE, 0, 8, 0, NULL,
                                                NULL, &creation_code));
    mapped[1] = 9;
    CALL(clEnqueueUnmapMemObject(queue, blind, mapped, 0, NULL, NULL));
    CALL(clEnqueueCopyBuffer(queue, blind, buffer, 0, 0, 16, 0, NULL, NULL));
    print_and_release(buffer);
    print_and_release(closed);
}

/* WAY. A step fails when it runs, which is set off by 0 a read, 1 a callback. */
static void run_failing(void) {
    cl_mem buffer = new_filled(0), other = new_filled(0);
    cl_event done;
    cl_uint word;
    CALL(try_step(buffer, &done));
    CALL(clFinish(queue));
    if (numbers[0])
        await_callback(done);
    else
        print_code(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, &word, 0, NULL, NULL));
    print_code(clFinish(queue));
    print_code(clFinish(queue));
    print_code(status_of(done));
    print_code(clWaitForEvents(1, &done));
    print_code(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, &word, 0, NULL, NULL));
    print_code(try_step(buffer, NULL));
    print_and_release(other);
}

/* ---- Programs */

static size_t read_file(const char *path, char *bytes) {
    FILE *file = fopen(path, "rb");
    size_t count = file ? fread(bytes, 1, MOST_FILE_BYTES - 1, file) : 0;
    REQUIRE(!file || fclose(file) == 0);
    return count;
}

static void write_file(const char *path, const char *bytes, size_t count) {
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(bytes, 1, count, file) == count && fclose(file) == 0);
}

/* Builds given.cl with the options in CLIENT_OPTIONS, or else the binary that an earlier run has
 * cached. */
static void build_given(bool caches) {
    static char bytes[MOST_FILE_BYTES];
    size_t count = read_file("given.bin", bytes);
    CALL(clReleaseProgram(program));
    if (count) {
        program = CREATE(clCreateProgramWithBinary(context, 1, &device, &count,
                                                   (const unsigned char *[]){(void *)bytes}, NULL,
                                                   &creation_code));
    } else {
        REQUIRE(read_file("given.cl", bytes));
        program = CREATE(
            clCreateProgramWithSource(context, 1, (const char *[]){bytes}, NULL, &creation_code));
    }
    CALL(clBuildProgram(program, 1, &device, getenv("CLIENT_OPTIONS"), NULL, NULL));
    if (count || !caches)
        return;
    CALL(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof count, &count, NULL));
    REQUIRE(count < sizeof bytes);
    CALL(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(char *), (char *[]){bytes}, NULL));
    write_file("given.bin", bytes, count);
}

/* CACHES ODDITY. Three steps of the kernel `given(in, out)`. The oddity is 1 a null group size, 2 a
 * null `in`, 3 a change to given.h after the build, 4 a change of the working directory. */
static void run_given(void) {
    static const char changed[] = "#define STEP 999\n";
    build_given(numbers[0]);
    if (numbers[1] == 3)
        write_file("given.h", changed, strlen(changed));
    REQUIRE(numbers[1] != 4 || chdir("/") == 0);
    cl_mem pair[] = {new_filled(0), new_filled(0)};
    cl_kernel kernel = new_kernel("given");
    for (size_t step = 0; step < 3; step++) {
        set_buffer(kernel, 0, numbers[1] == 2 ? NULL : pair[step % 2]);
        set_buffer(kernel, 1, pair[1 - step % 2]);
        CALL(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &all_words,
                                    numbers[1] == 1 ? NULL : &group, 0, NULL, NULL));
        CALL(clFinish(queue));
        (void)printf("step %zu\n", step);
        REQUIRE(fflush(stdout) == 0);
    }
    CALL(clReleaseKernel(kernel));
    print_and_release(pair[0]);
    print_and_release(pair[1]);
}

/* WAY. Before each step, one word of a small `in` is changed by 0 a write, 1 a fill, 2 a copy. */
static void run_parameters(void) {
    build_given(false);
    cl_mem field = new_filled(0), series = new_filled(0);
    cl_mem small = new_buffer(CL_MEM_COPY_HOST_PTR, 4, (cl_uint[]){3, 5, 7, 9});
    cl_kernel kernel = new_kernel("given");
    set_buffer(kernel, 0, small);
    set_buffer(kernel, 1, field);
    for (cl_uint step = 0; step < 12; step++) {
        if (numbers[0] == 0)
            CALL(clEnqueueWriteBuffer(queue, small, CL_TRUE, 4, 4, &step, 0, NULL, NULL));
        else if (numbers[0] == 1)
            CALL(clEnqueueFillBuffer(queue, small, &step, 4, 4, 4, 0, NULL, NULL));
        else
            CALL(
                clEnqueueCopyBuffer(queue, series, small, step * sizeof step, 4, 4, 0, NULL, NULL));
        CALL(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &all_words, &group, 0, NULL, NULL));
    }
    print_and_release(field);
}

static void print_largest(void) {
    cl_ulong bytes = 0;
    CALL(clGetDeviceInfo(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof bytes, &bytes, NULL));
    (void)printf("%llu\n", (unsigned long long)bytes);
}

const scenario streaming_scenarios[] = {
    {"waits", run_waits},           {"peeks", run_peeks},       {"nested", run_nested},
    {"overtaking", run_overtaking}, {"parked", run_parked},     {"lent", run_lent},
    {"errors", run_errors},         {"failing", run_failing},   {"given", run_given},
    {"parameters", run_parameters}, {"largest", print_largest}, {NULL, NULL}};
