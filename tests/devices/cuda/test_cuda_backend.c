/* The library on its real CUDA back end, above the driver's double. */
#include "doubles.h"

#include "runtime/runtime.h"

#define TRY(call)                                                                                  \
    if (!status)                                                                                   \
    status = (call)

enum {
    STEPS = 4,
    /* Neither fills its last page or its last block, and the second is enough to be pinned. */
    FEW = 20011,
    MANY = 600011
};

/* A test may leave these for tear_down, which a test of several cases also calls after each. */
static spw_context *context;
static uint32_t *words;

void set_up(void) {
    load_doubles();
}

void tear_down(void) {
    spw_context_destroy(context);
    free(words);
    context = NULL;
    words = NULL;
    require_nothing_held();
}

static uint32_t start_value(uint64_t i) {
    return (uint32_t)i * 2654435761u;
}

static uint32_t *make_words(uint64_t count) {
    uint32_t *made = malloc(count * sizeof *made);
    assert_non_null(made);
    for (uint64_t i = 0; i < count; i++)
        made[i] = start_value(i);
    return made;
}

static void assert_blended(const uint32_t *result, uint64_t n) {
    uint32_t *in = make_words(n), *out = make_words(n);
    for (int step = 0; step < STEPS; step++) {
        for (uint64_t i = 0; i < n; i++)
            out[i] = i && i < n - 1 ? in[i - 1] + 3 * in[i + 1] : 7;
        memcpy(in, out, n * sizeof *in);
    }
    assert_true(memcmp(result, out, n * sizeof *out) == 0);
    free(in);
    free(out);
}

static spw_context *open_context(uint64_t memory) {
    spw_context *opened;
    assert_ok(spw_context_create(&(spw_options){sizeof(spw_options), "cuda:0", .memory = memory},
                                 &opened));
    return opened;
}

/* Records a kernel from `in` to `out`. The kernel `advance` has only the first. */
static spw_status launch_on(spw_kernel *kernel, const char *in_name, spw_array *in,
                            spw_array *out) {
    uint64_t n = spw_array_description(in)->items;
    spw_status status = spw_bind_array(kernel, in_name, in);
    if (out)
        TRY(spw_bind_array(kernel, "out", out));
    TRY(spw_bind_uint(kernel, "n", n));
    TRY(spw_launch(kernel,
                   &(spw_launch_options){sizeof(spw_launch_options), 1, {n}, {128}, .pad = true}));
    return status;
}

static spw_kernel *load_kernel(spw_context *owner, const char *name) {
    spw_kernel *kernel;
    assert_ok(spw_kernel_load(owner, KERNELS, name, NULL, &kernel));
    return kernel;
}

static spw_array *wrap_words(spw_context *owner) {
    spw_array *array;
    assert_ok(spw_array_wrap(owner, words, SPW_TYPE_UINT32, 1, &(uint64_t){MANY}, &array));
    return array;
}

/* Records a kernel from `in` to a new array, and returns the new array. */
static spw_array *launch_from(const char *kernel, const char *in_name, spw_array *in) {
    spw_array *out;
    assert_ok(spw_array_like(in, &out));
    assert_ok(launch_on(load_kernel(in->context, kernel), in_name, in, out));
    return out;
}

static void *acquire(spw_array *array, spw_access access) {
    void *view;
    assert_ok(spw_array_acquire(array, access, &view));
    return view;
}

/* Takes `words` through the steps in a context of its own. NVRTC's double gives nothing to analyse,
 * and a sample would add traffic that no report counts, so the declaration is trusted. */
static spw_status blend(spw_options options, uint64_t n, spw_report *report) {
    spw_context *own = NULL;
    spw_kernel *kernel;
    spw_array *arrays[2];
    options.size = sizeof options;
    options.device = options.device ? options.device : "cuda:0";
    spw_status status = spw_context_create(&options, &own);
    TRY(spw_kernel_load(own, KERNELS, "blend",
                        &(spw_kernel_options){sizeof(spw_kernel_options), .trust = true}, &kernel));
    TRY(spw_array_wrap(own, words, SPW_TYPE_UINT32, 1, &n, &arrays[0]));
    TRY(spw_array_like(arrays[0], &arrays[1]));
    for (int step = 0; step < STEPS; step++)
        TRY(launch_on(kernel, "in", arrays[step % 2], arrays[1 - step % 2]));
    TRY(spw_array_destroy(arrays[0]));
    if (!status && report)
        *report = *spw_context_report(own);
    spw_context_destroy(own);
    return status;
}

static spw_report must_blend(spw_options options, uint64_t n) {
    spw_report report = {0};
    words = make_words(n);
    assert_ok(blend(options, n, &report));
    assert_blended(words, n);
    return report;
}

/* ---- Results and memory --------------------------------------------------------------------- */

TEST(results_are_right_and_the_report_is_the_drivers) {
    static const uint64_t budgets[] = {64 * KIB, MIB, 3 * MIB, 64 * MIB};
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        spw_report report = must_blend((spw_options){.memory = budgets[i]}, MANY);
        assert_in_range(counts.peak_device_bytes, 1, budgets[i]);
        assert_true(counts.peak_device_bytes <= report.peak_device_bytes);
        assert_int_equal(report.bytes_to_device, counts.bytes_up);
        assert_int_equal(report.bytes_from_device, counts.bytes_down);
        tear_down();
    }
}

TEST(a_card_gives_less_than_it_reports_free) {
    settings.unavailable = settings.memory - MIB;
    must_blend((spw_options){0}, MANY);
    assert_true(counts.refused_allocations > 0);
}

TEST(a_full_card_is_out_of_memory) {
    settings.unavailable = settings.memory;
    words = make_words(FEW);
    assert_int_equal(blend((spw_options){0}, FEW, NULL), SPW_ERROR_DEVICE_MEMORY);
}

TEST(copies_are_right_where_nothing_can_be_pinned) {
    settings.most_registered = 0;
    must_blend((spw_options){.memory = MIB}, MANY);
    assert_int_equal(counts.pageable_bytes, counts.bytes_up + counts.bytes_down);
}

TEST(two_cards_share_the_work) {
    settings.cards = 2;
    must_blend((spw_options){.device = "cuda:0,cuda:1", .memory = MIB}, MANY);
}

TEST(a_table_past_the_budget_is_read_in_host_memory) {
    words = make_words(MANY);
    context = open_context(MIB);
    const uint32_t *result =
        acquire(launch_from("reverse", "table", wrap_words(context)), SPW_ACCESS_READ);
    for (uint64_t i = 0; i < MANY; i++)
        assert_true(result[i] == start_value(MANY - 1 - i));
    assert_in_range(counts.peak_device_bytes, 1, MIB);
}

static void count_traffic(void *user, const spw_trace_event *event) {
    assert_true(event->start <= event->end);
    if (event->activity == SPW_ACTIVITY_UPLOAD || event->activity == SPW_ACTIVITY_DOWNLOAD)
        *(uint64_t *)user += event->bytes;
}

TEST(the_trace_has_every_transfer) {
    uint64_t traced = 0;
    must_blend((spw_options){.memory = MIB, .user = &traced, .trace = count_traffic}, MANY);
    assert_int_equal(traced, counts.bytes_up + counts.bytes_down);
}

TEST(rows_are_copied_whether_or_not_the_driver_takes_their_pitch) {
    for (uint64_t refuses = 0; refuses < 2; refuses++) {
        settings.refuses_pitches = refuses;
        char text[] = "abcdef........";
        context = open_context(MIB);
        device *card = context->device;
        device_buffer *buffer;
        assert_ok(card->hooks->allocate(card, sizeof text, false, &buffer));
        const device_address start = {buffer, 0};
        const command commands[] = {
            {COMMAND_UPLOAD, .to = start, .host = text, .bytes = sizeof text},
            {COMMAND_COPY, .from = start, .to = {buffer, 6}, .bytes = 2, .rows = 3, .from_pitch = 2,
             .to_pitch = 3},
            {COMMAND_DOWNLOAD, .from = start, .host = text, .bytes = sizeof text}};
        for (size_t i = 0; i < COUNT_OF(commands); i++)
            assert_ok(card->hooks->submit(card, &commands[i]));
        assert_ok(card->hooks->wait(card, NULL));
        assert_string_equal(text, "abcdefab.cd.ef");
        card->hooks->release(card, buffer);
        tear_down();
    }
}

/* ---- Failures ------------------------------------------------------------------------------- */

/* The host's budget keeps the staging buffers small. */
static const spw_options tight = {.memory = 64 * KIB, .host_memory = 4 * MIB};

TEST(each_refused_call_gives_an_error_or_the_right_result) {
    for (uint64_t call = 1, calls = 1; call <= calls; call++) {
        settings.bad_call = call;
        words = make_words(FEW);
        spw_status status = blend(tight, FEW, NULL);
        calls = max_u64(calls, max_u64(counts.calls, status ? call + 1 : 0));
        if (status)
            assert_holds(spw_error_message(), "CUDA_ERROR_UNKNOWN");
        else
            assert_blended(words, FEW);
        tear_down();
    }
}

TEST(each_command_that_fails_late_fails_the_run) {
    for (uint64_t command = 1;; command++) {
        settings.bad_command = command;
        words = make_words(FEW);
        spw_status status = blend(tight, FEW, NULL);
        if (counts.commands < command) {
            assert_true(status == SPW_OK && command > STEPS);
            return;
        }
        assert_int_equal(status, SPW_ERROR_DEVICE);
        assert_holds(spw_error_message(), "CUDA_ERROR_ILLEGAL_ADDRESS");
        tear_down();
    }
}

/* ---- Memory that the caller has ------------------------------------------------------------- */

/* A copy of the caller's own, to the device and back again. */
static void assert_cuda_copies(char *memory, uint64_t bytes) {
    cuda_pointer buffer;
    enter_context();
    assert_int_equal(cu.cuMemAlloc(&buffer, bytes), 0);
    assert_int_equal(cu.cuMemcpyHtoDAsync(buffer, memory, bytes, NULL), 0);
    assert_int_equal(cu.cuMemcpyDtoH(memory, buffer, bytes), 0);
    assert_int_equal(cu.cuMemFree(buffer), 0);
    leave_context();
}

/* All of a small array, and then what lies on both sides of each place where a piece could end. */
static void assert_serves_cuda(void *memory, uint64_t bytes) {
    if (bytes < 64 * MIB)
        assert_cuda_copies(memory, bytes);
    uint64_t first_page = round_up((uintptr_t)memory + 8, PAGE_BYTES) - (uintptr_t)memory;
    for (uint64_t at = first_page; at < bytes; at += PAGE_BYTES)
        assert_cuda_copies((char *)memory + at - 8, min_u64(16, bytes - at + 8));
}

static void assert_view_serves_cuda(spw_array *array) {
    assert_serves_cuda(acquire(array, SPW_ACCESS_WRITE), spw_array_description(array)->bytes);
    assert_ok(spw_array_release(array));
}

static bool is_pinned(spw_array *array) {
    return spw_array_description(array)->backing == SPW_BACKING_PINNED;
}

/* When pinning pays depends on measured times, which this takes out of the test. */
static void make_worth_pinning(spw_array *array) {
    array->state.crossed_bytes = array->state.place.bytes << 30;
}

static void advance_while_pinning(spw_array *array) {
    make_worth_pinning(array);
    assert_ok(launch_on(load_kernel(array->context, "advance"), "x", array, NULL));
    assert_ok(spw_finish(array->context));
    assert_true(is_pinned(array));
}

static void assert_advanced(const uint32_t *actual, uint64_t n, int times) {
    for (uint64_t i = 0; i < n; i++) {
        uint32_t expected = start_value(i);
        for (int turn = 0; turn < times; turn++)
            expected = 5 * expected + 1;
        assert_true(actual[i] == expected);
    }
}

TEST(a_view_of_more_than_a_piece_serves_cuda_and_stays_pinned) {
    uint64_t bytes = 257 * MIB + 100;
    context = open_context(MIB);
    spw_array *array;
    assert_ok(spw_array_create(context, SPW_TYPE_UINT8, 1, &bytes, &array));
    acquire(array, SPW_ACCESS_OVERWRITE);
    assert_ok(spw_array_release(array));
    assert_view_serves_cuda(array);
    assert_int_equal(counts.registered_bytes, bytes);
    assert_int_equal(counts.registrations, 1);
}

TEST(an_array_that_a_pass_pinned_serves_cuda) {
    context = open_context(MIB);
    spw_array *array;
    assert_ok(spw_array_create(context, SPW_TYPE_UINT32, 1, &(uint64_t){MANY}, &array));
    advance_while_pinning(array);
    uint64_t registrations = counts.registrations;
    assert_view_serves_cuda(array);
    assert_true(is_pinned(array));
    assert_int_equal(counts.registrations, registrations);
}

TEST(the_callers_memory_serves_cuda_and_is_pinned_for_good_the_second_time) {
    words = make_words(MANY);
    context = open_context(MIB);
    spw_array *array = wrap_words(context);
    for (int turn = 1; turn <= 3; turn++) {
        advance_while_pinning(array);
        assert_view_serves_cuda(array);
        assert_int_equal(is_pinned(array), turn > 1);
    }
    assert_ok(spw_array_destroy(array));
    assert_serves_cuda(words, MANY * sizeof *words);
    assert_advanced(words, MANY, 3);
}

/* Either limit leaves room for the array's whole pages, and not for its last bytes. */
static spw_array *create_past_a_limit(bool is_the_drivers) {
    spw_array *array;
    context = open_context(MIB);
    words = make_words(MANY);
    *(is_the_drivers ? &settings.most_registered : &context->tier.pin_limit) =
        MANY * sizeof *words - 1;
    assert_ok(spw_array_create(context, SPW_TYPE_UINT32, 1, &(uint64_t){MANY}, &array));
    assert_ok(spw_array_write(array, 0, MANY * sizeof *words, words));
    return array;
}

TEST(an_array_too_large_for_one_pin_has_pieces_only_between_views) {
    for (int is_the_drivers = 0; is_the_drivers < 2; is_the_drivers++) {
        spw_array *array = create_past_a_limit(is_the_drivers);
        for (int turn = 0; turn < 2; turn++) {
            advance_while_pinning(array);
            assert_view_serves_cuda(array);
            assert_false(is_pinned(array));
            assert_int_equal(context->tier.pinned, 0);
        }
        assert_advanced(acquire(array, SPW_ACCESS_READ), MANY, 2);
        tear_down();
    }
}

TEST(a_view_serves_cuda_while_a_later_pass_reads_the_array) {
    for (int fits_one_pin = 0; fits_one_pin < 2; fits_one_pin++) {
        spw_array *in = create_past_a_limit(false);
        context->tier.pin_limit += (uint64_t)fits_one_pin;
        launch_from("blend", "in", in);
        void *view = acquire(in, SPW_ACCESS_READ);
        make_worth_pinning(in);
        assert_ok(spw_finish(context));
        assert_int_equal(is_pinned(in), fits_one_pin);
        assert_serves_cuda(view, in->layout.bytes);
        tear_down();
    }
}

/* So small a budget has uploads that go straight from the array, pinned or not. */
TEST(memory_that_another_context_pinned_in_pieces_is_read) {
    words = make_words(MANY);
    spw_context *contexts[] = {open_context(MIB), open_context(64 * KIB)};
    for (size_t i = 0; i < COUNT_OF(contexts); i++) {
        spw_array *in = wrap_words(contexts[i]);
        make_worth_pinning(in);
        const uint32_t *result = acquire(launch_from("blend", "in", in), SPW_ACCESS_READ);
        assert_int_equal(is_pinned(in), i == 0);
        for (uint64_t at = 1; at < MANY - 1; at++)
            assert_true(result[at] == words[at - 1] + 3 * words[at + 1]);
    }
    for (size_t i = 0; i < COUNT_OF(contexts); i++)
        spw_context_destroy(contexts[i]);
}

TEST(memory_that_the_caller_registered_in_part_keeps_its_registration) {
    words = make_words(FEW);
    enter_context();
    assert_int_equal(cu.cuMemHostRegister(words, 1001, 0), 0);
    assert_ok(blend(tight, FEW, NULL));
    assert_int_equal(cu.cuMemHostUnregister(words), 0);
    leave_context();
    assert_blended(words, FEW);
}
