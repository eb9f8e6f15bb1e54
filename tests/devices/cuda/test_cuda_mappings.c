/* The double is as strict about mappings, kernels and captures as the interposer's tests assume. */
#include "unit/unit.h"

#include <string.h>

#include "support/cuda/api.h"
#include "support/cuda/double.h"

#define GRANULE ((size_t)1 << 16)
#define assert_done(call) assert_int_equal(call, 0)

static const location on_device = {LOCATION_DEVICE, 0}, on_host = {LOCATION_HOST_NUMA, 0};
/* `increment` goes through a call, a vector and an atomic operation. */
static const char ptx[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".global .u32 step = 2;\n"
    ".func (.param .b32 sum) plus(.param .b32 term) {\n"
    "    .reg .b32 a, b;\n"
    "    ld.param.b32 a, [term]; atom.global.add.u32 b, [step], 1; add.u32 a, a, b;\n"
    "    st.param.b32 [sum], a; ret;\n"
    "}\n"
    ".entry increment(.param .u64 words) {\n"
    "    .reg .b64 p; .reg .b32 x, y; .param .b32 given; .param .b32 got;\n"
    "    ld.param.u64 p, [words]; ld.global.v2.u32 {x, y}, [p];\n"
    "    st.param.b32 [given], x; call (got), plus, (given); ld.param.b32 x, [got];\n"
    "    st.global.v2.u32 [p], {x, y};\n"
    "}\n";

/* Four granules of addresses. */
static char *range;
static module *code;
static function *kernel;

void set_up(void) {
    context *primary;
    settings.granule = GRANULE;
    assert_done(cuDevicePrimaryCtxRetain(&primary, 0) || cuCtxSetCurrent(primary));
    assert_done(cuMemAddressReserve((void **)&range, 4 * GRANULE, 0, NULL, 0));
    assert_done(cuModuleLoadData(&code, ptx) || cuModuleGetFunction(&kernel, code, "increment"));
}

void tear_down(void) {
    assert_done(cuDevicePrimaryCtxReset_v2(0));
    for (size_t i = 0; i < 4; i++)
        (void)cuMemUnmap(range + i * GRANULE, GRANULE);
    assert_done(cuMemAddressFree(range, 4 * GRANULE));
    assert_done(cuCtxSetCurrent(NULL) || cuDevicePrimaryCtxRelease_v2(0));
    cuda_double_reset();
    assert_int_equal(counts.objects + counts.device_bytes + counts.host_backed_bytes, 0);
}

static int allow(size_t index, location who, int rights) {
    return cuMemSetAccess(range + index * GRANULE, GRANULE, &(access_rights){who, rights}, 1);
}

/* Maps one new granule at `copies` places in a row. */
static void map(size_t index, size_t copies, location place) {
    backing *made;
    assert_done(
        cuMemCreate(&made, GRANULE, &(backing_properties){.type = 1, .location = place}, 0));
    for (size_t i = index; i < index + copies; i++)
        assert_done(cuMemMap(range + i * GRANULE, GRANULE, 0, made, 0) ||
                    allow(i, on_device, MAY_READ_AND_WRITE));
    assert_done(cuMemRelease(made));
}

static int increment(char *words) {
    return cuLaunchKernel(kernel, 1, 1, 1, 2, 1, 1, 0, NULL, (void *[]){&words}, NULL);
}

TEST(a_second_mapping_shows_the_host_what_a_kernel_wrote) {
    map(0, 2, on_host);
    assert_done(allow(1, on_host, MAY_READ_AND_WRITE));
    uint32_t *view = (uint32_t *)(range + GRANULE);
    *view = 10;
    assert_done(increment(range));
    assert_int_equal(*view, 10);
    assert_done(cuCtxSynchronize());
    assert_int_equal(*view, 10 + 2 + 3);
    assert_int_equal(counts.kernel_host_bytes, 2 * 16);
    assert_int_equal(counts.device_bytes, 0);
}

TEST(a_copy_crosses_mappings_but_no_gap) {
    map(0, 1, on_device);
    map(1, 1, on_host);
    char found[8];
    assert_done(cuMemcpyHtoD_v2(range + GRANULE - 4, "crossed", sizeof found));
    assert_done(cuMemcpyDtoH_v2(found, range + GRANULE - 4, sizeof found));
    assert_string_equal(found, "crossed");
    assert_int_equal(cuMemsetD8_v2(range + 2 * GRANULE - 4, 0, 8), INVALID_VALUE);
    assert_int_equal(cuMemUnmap(range, 3 * GRANULE), INVALID_VALUE);
    assert_int_equal(allow(0, on_host, MAY_READ_AND_WRITE), NOT_SUPPORTED);
    assert_int_equal(counts.device_bytes, GRANULE);
}

TEST(unmapping_does_not_wait_for_a_kernel) {
    map(0, 1, on_device);
    assert_done(increment(range) || cuMemUnmap(range, GRANULE));
    assert_int_equal(cuCtxSynchronize(), ILLEGAL_ADDRESS);
}

TEST(unmapping_does_not_wait_for_a_fill) {
    map(0, 1, on_device);
    assert_done(cuMemsetD8_v2(range, 0, 8) || cuMemUnmap(range, GRANULE));
    assert_int_equal(cuCtxSynchronize(), ILLEGAL_ADDRESS);
}

TEST(a_kernel_needs_the_right_to_write) {
    map(0, 1, on_device);
    assert_done(allow(0, on_device, MAY_READ) || increment(range));
    assert_int_equal(cuCtxSynchronize(), ILLEGAL_ADDRESS);
}

TEST(waiting_for_the_context_ruins_a_capture) {
    stream *queue;
    graph *captured;
    assert_done(cuStreamCreate(&queue, STREAM_NON_BLOCKING));
    assert_done(cuStreamBeginCapture_v2(queue, CAPTURE_RELAXED));
    assert_int_equal(cuCtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED);
    assert_int_equal(cuStreamEndCapture(queue, &captured), STREAM_CAPTURE_INVALIDATED);
}

TEST(only_a_blocking_stream_waits_for_the_default_one) {
    map(0, 1, on_device);
    for (unsigned blocks = 0; blocks < 2; blocks++) {
        stream *queue;
        char found = 0;
        assert_done(cuStreamCreate(&queue, blocks ? 0 : STREAM_NON_BLOCKING));
        assert_done(cuMemsetD8_v2(range, 7, 1) || cuMemcpyDtoHAsync_v2(&found, range, 1, queue));
        assert_int_equal(found == 7, blocks);
    }
}
