/* The double answers as NVIDIA's driver 580 was seen to answer the same calls. */
#include "doubles.h"

#include <sys/mman.h>

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_CONTEXT = 201,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
    READ_ONLY = 8,
    PAGE = PAGE_BYTES,
    HOST_BYTES = 16 * PAGE
};

static char *host;
static cuda_pointer buffer;

void set_up(void) {
    load_doubles();
    enter_context();
    assert_false(pages_allocate(HOST_BYTES, &host) || cu.cuMemAlloc(&buffer, HOST_BYTES));
}

void tear_down(void) {
    assert_int_equal(cu.cuMemFree(buffer), 0);
    pages_free(host, HOST_BYTES);
    leave_context();
    require_nothing_held();
}

static void assert_copies(int begin, int end, int code) {
    size_t bytes = (size_t)(end - begin);
    assert_int_equal(cu.cuMemcpyHtoDAsync(buffer, host + begin, bytes, NULL), code);
    assert_int_equal(cu.cuMemcpyDtoHAsync(host + begin, buffer, bytes, NULL), code);
}

static int pin(int begin, int end, unsigned flags) {
    return cu.cuMemHostRegister(host + begin, (size_t)(end - begin), flags);
}

static int unpin(int begin) {
    return cu.cuMemHostUnregister(host + begin);
}

TEST(a_copy_cannot_leave_the_registration_that_it_starts_in) {
    assert_int_equal(pin(4 * PAGE, 8 * PAGE, 0) | pin(8 * PAGE, 12 * PAGE, 0), 0);
    assert_copies(4 * PAGE, 8 * PAGE, 0);
    assert_copies(8 * PAGE - 8, 8 * PAGE + 8, INVALID_VALUE);
    assert_copies(12 * PAGE - 8, 12 * PAGE + 8, INVALID_VALUE);
    assert_copies(4 * PAGE - 8, 4 * PAGE + 8, 0);
    assert_copies(0, 16 * PAGE, 0);
    assert_int_equal(unpin(4 * PAGE) | unpin(8 * PAGE), 0);
}

TEST(registrations_may_share_a_page_but_no_byte) {
    assert_int_equal(pin(100, 2 * PAGE + 100, 0), 0);
    assert_copies(100, 2 * PAGE + 101, INVALID_VALUE);
    assert_copies(2 * PAGE + 100, 4 * PAGE, 0);
    assert_int_equal(pin(PAGE, 2 * PAGE, 0), ALREADY_REGISTERED);
    assert_int_equal(pin(0, 4 * PAGE, 0), ALREADY_REGISTERED);
    assert_int_equal(pin(2 * PAGE + 100, 4 * PAGE, 0), 0);
    assert_int_equal(unpin(PAGE), INVALID_VALUE);
    assert_int_equal(unpin(8 * PAGE), NOT_REGISTERED);
    assert_int_equal(unpin(100) | unpin(2 * PAGE + 100), 0);
}

TEST(read_only_memory_needs_its_flag) {
    assert_int_equal(mprotect(host, HOST_BYTES, PROT_READ), 0);
    assert_int_equal(pin(0, PAGE, 0), INVALID_VALUE);
    assert_int_equal(pin(0, PAGE, READ_ONLY), 0);
    assert_int_equal(cu.cuMemcpyHtoDAsync(buffer, host, PAGE, NULL), 0);
    assert_int_equal(cu.cuMemcpyDtoHAsync(host, buffer, PAGE, NULL), INVALID_VALUE);
    assert_int_equal(unpin(0), 0);
}

TEST(bad_arguments_are_refused) {
    cuda_pointer other;
    assert_int_equal(cu.cuMemAlloc(&other, 0), INVALID_VALUE);
    assert_int_equal(cu.cuMemAlloc(&other, settings.memory), OUT_OF_MEMORY);
    assert_int_equal(cu.cuMemFree(buffer + 256), INVALID_VALUE);
    assert_int_equal(cu.cuMemsetD8Async(buffer + HOST_BYTES - 8, 0, 16, NULL), INVALID_VALUE);
    assert_int_equal(cu.cuCtxPopCurrent(NULL), 0);
    assert_int_equal(cu.cuMemAlloc(&other, 1), INVALID_CONTEXT);
    enter_context();
    assert_int_equal(cu.cuDevicePrimaryCtxRelease(0), 0);
}

/* The real driver may do either, and the double always does the worse. */
TEST(a_stream_sees_another_only_after_waiting_for_it) {
    cuda_stream writer, reader;
    cuda_event written;
    assert_int_equal(cu.cuStreamCreate(&writer, 1) | cu.cuStreamCreate(&reader, 1), 0);
    assert_int_equal(cu.cuEventCreate(&written, 0), 0);
    assert_int_equal(cu.cuMemsetD8Async(buffer, 7, 1, writer), 0);
    assert_int_equal(cu.cuEventRecord(written, writer), 0);
    assert_int_equal(cu.cuMemcpyDtoHAsync(host, buffer, 1, reader), 0);
    assert_int_not_equal(host[0], 7);
    assert_int_equal(cu.cuStreamWaitEvent(reader, written, 0), 0);
    assert_int_equal(cu.cuMemcpyDtoHAsync(host, buffer, 1, reader), 0);
    assert_int_equal(host[0], 7);
    assert_int_equal(cu.cuEventDestroy(written), 0);
    assert_int_equal(cu.cuStreamDestroy(writer) | cu.cuStreamDestroy(reader), 0);
}
