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

static float *acquire(spw_array *array, spw_access mode) {
    void *data;
    must(spw_array_acquire(array, mode, &data));
    return data;
}

/* Small whole numbers, so that every device computes the same floats. */
static spw_array *create_ramp(spw_context *context, uint64_t count, uint64_t period) {
    spw_array *array;
    must(spw_array_create(context, SPW_TYPE_FLOAT32, 1, &count, &array));
    float *values = acquire(array, SPW_ACCESS_OVERWRITE);
    for (uint64_t i = 0; i < count; i++)
        values[i] = (float)(i % period);
    must(spw_array_release(array));
    return array;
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

    const uint64_t x_period = 1009, y_period = 997, factor = 3;
    spw_array *x = create_ramp(context, count, x_period);
    spw_array *y = create_ramp(context, count, y_period);
    must(spw_bind_array(saxpy, "x", x));
    must(spw_bind_array(saxpy, "y", y));
    must(spw_bind_float(saxpy, "a", (double)factor));
    must(spw_bind_uint(saxpy, "n", count));
    must(spw_launch(saxpy, NULL));

    /* Only now does the recorded launch run. */
    const float *result = acquire(y, SPW_ACCESS_READ);
    uint64_t wrong = 0;
    for (uint64_t i = 0; i < count; i++)
        wrong += result[i] != (float)(i % y_period + factor * (i % x_period));
    must(spw_array_release(y));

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
