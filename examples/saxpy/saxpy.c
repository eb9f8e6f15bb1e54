/* A first program: y += a*x on two arrays that do not fit the budget.
 *
 *     cc saxpy.c -o saxpy $(pkg-config --cflags --libs spillway)
 *     ./saxpy saxpy.cl
 */
#include <inttypes.h>
#include <spillway.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB ((uint64_t)1 << 20)

static void must(spw_status status) {
    if (status != SPW_OK) {
        fprintf(stderr, "%s\n", spw_error_message());
        exit(EXIT_FAILURE);
    }
}

/* Small whole numbers, so that every device computes the same floats. */
static float ramp_at(uint64_t index, uint64_t period) {
    return (float)(index % period);
}

static spw_array *create_ramp(spw_context *context, uint64_t count, uint64_t period) {
    spw_array *array;
    void *data;
    must(spw_array_create(context, SPW_TYPE_FLOAT32, 1, &count, &array));
    must(spw_array_acquire(array, SPW_ACCESS_OVERWRITE, &data));
    float *values = data;
    for (uint64_t i = 0; i < count; i++)
        values[i] = ramp_at(i, period);
    must(spw_array_release(array));
    return array;
}

enum {
    X_PERIOD = 1009,
    Y_PERIOD = 997,
    FACTOR = 3
};

static uint64_t count_wrong(spw_array *y, uint64_t count) {
    void *data;
    /* Only now does the recorded launch run. */
    must(spw_array_acquire(y, SPW_ACCESS_READ, &data));
    const float *values = data;
    uint64_t wrong = 0;
    for (uint64_t i = 0; i < count; i++)
        wrong += values[i] != ramp_at(i, Y_PERIOD) + FACTOR * ramp_at(i, X_PERIOD);
    must(spw_array_release(y));
    return wrong;
}

/* Returns 0 unless the text is a number that keeps every size here within 64 bits. */
static uint64_t parse_size(const char *text) {
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    return !*end && value < (uint64_t)1 << 40 ? value : 0;
}

int main(int argc, char **argv) {
    uint64_t count = argc > 2 ? parse_size(argv[2]) : 16 * MIB;
    uint64_t budget_mib = argc > 3 ? parse_size(argv[3]) : 16;
    if (argc < 2 || argc > 5 || !count || !budget_mib) {
        fprintf(stderr, "usage: %s KERNEL_FILE [COUNT [BUDGET_MIB [DEVICE]]]\n", argv[0]);
        return 2;
    }
    spw_options settings = {
        .size = sizeof settings, .device = argc > 4 ? argv[4] : NULL, .memory = budget_mib * MIB};
    spw_context *context;
    spw_kernel *saxpy;
    must(spw_context_create(&settings, &context));
    must(spw_kernel_load(context, argv[1], "saxpy", NULL, &saxpy));

    spw_array *x = create_ramp(context, count, X_PERIOD);
    spw_array *y = create_ramp(context, count, Y_PERIOD);
    must(spw_bind_array(saxpy, "x", x));
    must(spw_bind_array(saxpy, "y", y));
    must(spw_bind_float(saxpy, "a", FACTOR));
    must(spw_bind_uint(saxpy, "n", count));
    must(spw_launch(saxpy, NULL));
    uint64_t wrong = count_wrong(y, count);

    const spw_report *report = spw_context_report(context);
    printf("%.1f MiB went in %" PRIu64 " tiles through %.1f MiB of %s.\n",
           (double)report->bytes_to_device / MIB, report->tiles,
           (double)report->peak_device_bytes / MIB, report->device->name);
    spw_context_destroy(context);
    if (wrong) {
        fprintf(stderr, "WRONG: %" PRIu64 " elements differ from the host's\n", wrong);
        return EXIT_FAILURE;
    }
    return puts("Checked: every element equals the host's.") < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
