/* Commands that nothing orders, and their mended twins. No kernel here leaves its buffers. */
#include "rig.h"

enum {
    SIDE = 16 /* of the square that N cells make */
};

static int host[N], other_host[N];

static cl_command_queue second_queue(void) {
    return clCreateCommandQueue(context, device, 0, NULL);
}

static cl_command_queue unordered_queue(void) {
    return clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
}

static cl_mem filled(void) {
    return clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, BYTES, host, NULL);
}

/* No parameter is const, so only the analysis can tell what the kernel reads and writes. */
static cl_event start(cl_command_queue on, const char *body, cl_mem a, cl_mem b, int k,
                      size_t items) {
    cl_kernel kernel = build_body("global int *a, global int *b, int k", body);
    set_buffer(kernel, 0, a);
    set_buffer(kernel, 1, b);
    clSetKernelArg(kernel, 2, sizeof k, &k);
    cl_event done;
    clEnqueueNDRangeKernel(on, kernel, 1, NULL, &items, NULL, 0, NULL, &done);
    clFlush(on);
    return done;
}

static void read_all(cl_command_queue on, cl_mem data, const cl_event *after) {
    clEnqueueReadBuffer(on, data, CL_TRUE, 0, BYTES, host, after != NULL, after, NULL);
}

static void finish_both(cl_command_queue first, cl_command_queue second) {
    clFinish(first);
    clFinish(second);
}

static void read_without_event(void) {
    cl_command_queue loose = unordered_queue();
    cl_mem data = filled();
    cl_event done = start(loose, "a[i] = i;", data, filled(), 0, N);
    read_all(loose, data, wrong ? NULL : &done);
    clFinish(loose);
}

static void barrier_missing_in_queue(void) {
    cl_command_queue loose = unordered_queue();
    cl_mem data = filled();
    start(loose, "a[i] = i;", data, filled(), 0, N);
    /* A marker waits for earlier commands, but holds back no later one. */
    (wrong ? clEnqueueMarkerWithWaitList : clEnqueueBarrierWithWaitList)(loose, 0, NULL, NULL);
    start(loose, "b[i] = a[i];", data, filled(), 0, N);
    clFinish(loose);
}

static void barrier_for_other_event(void) {
    cl_command_queue loose = unordered_queue();
    cl_mem data = filled();
    cl_event done[] = {start(loose, "a[i] = i;", data, filled(), 0, N),
                       start(loose, "a[i] = i;", filled(), filled(), 0, N)};
    clEnqueueBarrierWithWaitList(loose, 1, &done[wrong], NULL);
    read_all(loose, data, NULL);
    clFinish(loose);
}

static void upload_only_flushed(void) {
    cl_command_queue copying = second_queue();
    cl_mem data = unwritten(0, BYTES);
    clEnqueueWriteBuffer(copying, data, CL_FALSE, 0, BYTES, host, 0, NULL, NULL);
    (wrong ? clFlush : clFinish)(copying);
    start(queue, "b[i] = a[i];", data, filled(), 0, N);
    finish_both(copying, queue);
}

static void input_refilled_too_soon(void) {
    cl_command_queue copying = second_queue();
    cl_mem data = filled();
    cl_event done = start(queue, "b[i] = a[i];", data, filled(), 0, N);
    clEnqueueFillBuffer(copying, data, "", 1, 0, BYTES, !wrong, wrong ? NULL : &done, NULL);
    finish_both(copying, queue);
}

static void ordered_through_third_queue(void) {
    cl_command_queue middle = second_queue(), last = second_queue();
    cl_mem data = filled();
    cl_event done = start(queue, "a[i] = i;", data, filled(), 0, N), passed;
    clEnqueueMarkerWithWaitList(middle, !wrong, wrong ? NULL : &done, NULL);
    clEnqueueMarkerWithWaitList(middle, 0, NULL, &passed);
    clFlush(middle);
    read_all(last, data, &passed);
    clFinish(queue);
}

static void two_launches(const char *body, int first, int second, size_t items) {
    cl_command_queue other = second_queue();
    cl_mem a = filled(), b = filled();
    start(queue, body, a, b, first, items);
    start(other, body, a, b, second, items);
    finish_both(other, queue);
}

static void halves_overlap(void) {
    two_launches("b[k + i] = a[i];", 0, N / 2 - wrong, N / 2);
}

static void even_and_odd(void) {
    two_launches("b[2 * i + k] = a[i];", 0, wrong ? 2 : 1, N / 4);
}

static void columns_overlap(void) {
    two_launches("b[i / 8 * 16 + i % 8 + k] = a[i];", 0, SIDE / 2 - wrong, N / 2);
}

static void halo_of_other_half(void) {
    two_launches(wrong ? "a[k + i + 1] = a[k + i];" : "b[k + i + 1] = a[k + i];", 0, N / 4, N / 4);
}

static void counter_shared(void) {
    two_launches(wrong ? "if (i == 0) b[0] += a[i];"
                       : "if (atomic_add(b, a[i]) < 0) atomic_inc(b + 1);",
                 0, 0, N);
}

static void scatter_then_read(void) {
    cl_command_queue other = second_queue();
    cl_mem data = filled();
    cl_event done = start(queue, "atomic_inc(&b[a[i] & 7]);", filled(), data, 0, N);
    read_all(other, data, wrong ? NULL : &done);
    clFinish(queue);
}

/* The indices stay in the lower half, which only the data shows. */
static void gather_beside_upload(void) {
    cl_command_queue other = second_queue();
    cl_mem table = filled();
    const size_t skipped = wrong ? 0 : BYTES / 2;
    start(queue, "b[i] = a[b[i]];", table, filled(), 0, N);
    clEnqueueWriteBuffer(other, table, CL_TRUE, skipped, BYTES - skipped, host, 0, NULL, NULL);
    clFinish(queue);
}

static void many_columns_at_once(void) {
    cl_command_queue loose = unordered_queue();
    const size_t columns = 2000, zero[3] = {0}, region[] = {1, SIDE, 4};
    cl_mem data = unwritten(0, columns * SIDE * 4);
    for (size_t x = 0; x < columns + wrong; x++)
        clEnqueueWriteBufferRect(loose, data, CL_FALSE, (size_t[]){x < columns ? x : x - 9, 0, 0},
                                 zero, region, columns, columns * SIDE, 0, 0, host, 0, NULL, NULL);
    clFinish(loose);
}

static void sub_buffers_overlap(void) {
    cl_command_queue other = second_queue();
    const size_t half = 4096;
    cl_mem whole = zeros(0, 2 * half);
    clFinish(queue);
    cl_mem upper = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION,
                                     &(cl_buffer_region){half, half}, NULL);
    start(queue, "a[i] = i;", upper, filled(), 0, N);
    clEnqueueReadBuffer(other, whole, CL_TRUE, half - BYTES + (wrong ? 4 : 0), BYTES, host, 0, NULL,
                        NULL);
    clFinish(queue);
}

static void rectangles_overlap(void) {
    cl_command_queue loose = unordered_queue();
    cl_mem data = filled();
    const size_t row = SIDE * sizeof(int), zero[3] = {0}, region[] = {row / 2, SIDE, 1};
    const size_t right[] = {row / 2 - wrong, 0, 0};
    clEnqueueWriteBufferRect(loose, data, CL_FALSE, zero, zero, region, row, 0, 0, 0, host, 0, NULL,
                             NULL);
    clEnqueueReadBufferRect(loose, data, CL_FALSE, right, zero, region, row, 0, 0, 0, other_host, 0,
                            NULL, NULL);
    clFinish(loose);
}

static void staged_through_host(void) {
    cl_command_queue other = second_queue();
    cl_event read;
    clEnqueueReadBuffer(queue, filled(), CL_FALSE, 0, BYTES, other_host, 0, NULL, &read);
    clFlush(queue);
    clEnqueueWriteBuffer(other, filled(), CL_FALSE, 0, BYTES, other_host, !wrong,
                         wrong ? NULL : &read, NULL);
    finish_both(other, queue);
}

static void sent_while_used_in_place(void) {
    cl_command_queue other = second_queue();
    cl_mem data = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, BYTES, other_host, NULL);
    start(queue, wrong ? "a[i] = i;" : "b[i] = a[i];", data, filled(), 0, N);
    clEnqueueWriteBuffer(other, filled(), CL_TRUE, 0, BYTES, other_host, 0, NULL, NULL);
    clFinish(queue);
}

static void unmap_not_awaited(void) {
    cl_command_queue other = second_queue();
    cl_mem data = filled();
    void *view =
        clEnqueueMapBuffer(queue, data, CL_TRUE, CL_MAP_WRITE, 0, BYTES, 0, NULL, NULL, NULL);
    clEnqueueUnmapMemObject(queue, data, view, 0, NULL, NULL);
    (wrong ? clFlush : clFinish)(queue);
    start(other, "b[i] = a[i];", data, filled(), 0, N);
    finish_both(other, queue);
}

/* The mended host waits for the later command before it lets the earlier one start. */
static void ordered_by_user_event(void) {
    cl_command_queue other = second_queue();
    cl_mem data = filled();
    cl_event gate = clCreateUserEvent(context, NULL);
    clEnqueueCopyBuffer(other, data, filled(), 0, 0, BYTES, 1, &gate, NULL);
    clEnqueueFillBuffer(queue, data, "", 1, 0, BYTES, 0, NULL, NULL);
    if (!wrong)
        clFinish(queue);
    clSetUserEventStatus(gate, CL_COMPLETE);
    finish_both(other, queue);
}

/* The chain is longer than the stretch of commands whose order is kept. */
static void long_chain_broken(void) {
    cl_command_queue loose = unordered_queue();
    cl_mem data = filled();
    cl_event last = NULL;
    for (int step = 0; step < 3000; step++) {
        bool waits = last && !(wrong && step == 2500);
        cl_event next;
        clEnqueueFillBuffer(loose, data, "", 1, 0, BYTES, waits, waits ? &last : NULL, &next);
        if (last)
            clReleaseEvent(last);
        last = next;
    }
    clFinish(loose);
}

static void blocking_read_ends_no_other(void) {
    cl_command_queue loose = unordered_queue();
    cl_event read;
    clEnqueueReadBuffer(loose, filled(), CL_FALSE, 0, BYTES, other_host, 0, NULL, &read);
    read_all(loose, filled(), wrong ? NULL : &read);
    sink = other_host[0];
    clFinish(loose);
}

static void image_read_too_soon(void) {
    cl_command_queue other = second_queue();
    cl_mem image = square_image(CL_FLOAT, SIDE);
    cl_kernel kernel = build_body("write_only image2d_t picture",
                                  "write_imagef(picture, (int2)(i % 16, i / 16), 1.0f);");
    set_buffer(kernel, 0, image);
    cl_event done;
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){N}, NULL, 0, NULL, &done);
    clFlush(queue);
    static float row[SIDE][4];
    clEnqueueReadImage(other, image, CL_TRUE, (size_t[]){0, 3, 0}, (size_t[]){SIDE, 1, 1}, 0, 0,
                       row, !wrong, wrong ? NULL : &done, NULL);
    clFinish(queue);
}

const test_case order_cases[] = {
    ADVISED(read_without_event, "race", "is not ordered after the launch of work", "barrier"),
    CASE(barrier_missing_in_queue, "race", "out of order"),
    CASE(barrier_for_other_event, "race", "clEnqueueReadBuffer reads"),
    ADVISED(upload_only_flushed, "race", "after clEnqueueWriteBuffer", "clFlush orders nothing"),
    CASE(input_refilled_too_soon, "race", "which reads the same bytes through a"),
    CASE(ordered_through_third_queue, "race", "different queues"),
    CASE(halves_overlap, "race", "writes b"),
    CASE(even_and_odd, "race", "writes b"),
    CASE(columns_overlap, "race", "writes b"),
    CASE(halo_of_other_half, "race", "reads a"),
    CASE(counter_shared, "race", "through b"),
    CASE(scatter_then_read, "race", "through b"),
    CASE(gather_beside_upload, "race", "may read the same bytes through a"),
    CASE(many_columns_at_once, "race", "after clEnqueueWriteBufferRect"),
    CASE(sub_buffers_overlap, "race", "through a"),
    CASE(rectangles_overlap, "race", "after clEnqueueWriteBufferRect"),
    CASE(staged_through_host, "race", "reads host memory"),
    CASE(sent_while_used_in_place, "race", "reads host memory"),
    CASE(unmap_not_awaited, "race", "after clEnqueueUnmapMemObject"),
    CASE(ordered_by_user_event, "race", "after clEnqueueCopyBuffer"),
    CASE(long_chain_broken, "race", "after clEnqueueFillBuffer"),
    CASE(blocking_read_ends_no_other, "host-sync", "clEnqueueReadBuffer"),
    CASE(image_read_too_soon, "race", "through picture"),
    {0},
};
