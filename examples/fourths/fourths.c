/* The sums of every fourth element, three ways: with a race, with atomics, and with spw_reduce.
 *
 *     cc fourths.c -o fourths $(pkg-config --cflags --libs spillway)
 *     ./fourths fourths.cl
 */
#include <inttypes.h>
#include <spillway.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MIB ((uint64_t)1 << 20)
#define LANES 4

static void must(spw_status status) {
    if (status != SPW_OK) {
        fprintf(stderr, "%s\n", spw_error_message());
        exit(EXIT_FAILURE);
    }
}

static double seconds_now(void) {
    struct timespec now;
    return timespec_get(&now, TIME_UTC) ? (double)now.tv_sec + 1e-9 * (double)now.tv_nsec : 0;
}

static spw_array *sum_by_kernel(spw_context *context, spw_array *x, spw_kernel *kernel) {
    spw_array *sums;
    must(spw_array_create(context, SPW_TYPE_UINT32, 1, &(uint64_t){LANES}, &sums));
    must(spw_bind_array(kernel, "x", x));
    must(spw_bind_array(kernel, "sums", sums));
    must(spw_bind_uint(kernel, "n", spw_array_description(x)->items));
    must(spw_launch(kernel, NULL));
    return sums;
}

static spw_array *sum_by_tree(spw_context *context, spw_array *x) {
    const spw_formula formula = {.size = sizeof formula,
                                 .expression = "x",
                                 .operands = &(spw_operand){.name = "x", .array = x},
                                 .operand_count = 1,
                                 .lanes = LANES};
    spw_array *sums;
    must(spw_reduce(context, SPW_REDUCTION_SUM, &formula, &sums));
    return sums;
}

/* Fills an array with digits that look random, and adds them to the host's sums. */
static spw_array *create_digits(spw_context *context, uint64_t count, uint64_t sums[LANES]) {
    spw_array *x;
    void *data;
    must(spw_array_create(context, SPW_TYPE_UINT32, 1, &count, &x));
    must(spw_array_acquire(x, SPW_ACCESS_OVERWRITE, &data));
    uint32_t *digits = data;
    for (uint64_t i = 0; i < count; i++) {
        digits[i] = (uint32_t)(i * UINT64_C(0x9e3779b97f4a7c15) >> 32) % 10;
        sums[i % LANES] += digits[i];
    }
    must(spw_array_release(x));
    return x;
}

static void take_sums(spw_array *sums, uint64_t values[LANES]) {
    void *data;
    bool is_wide = spw_array_description(sums)->type == SPW_TYPE_UINT64;
    must(spw_array_acquire(sums, SPW_ACCESS_READ, &data));
    for (size_t k = 0; k < LANES; k++)
        values[k] = is_wide ? ((const uint64_t *)data)[k] : ((const uint32_t *)data)[k];
    must(spw_array_release(sums));
    must(spw_array_destroy(sums));
}

static void print_sums(const char *name, const uint64_t sums[LANES]) {
    printf("%-7s", name);
    for (size_t k = 0; k < LANES; k++)
        printf(" %11" PRIu64, sums[k]);
}

/* Prints one line of the table, and returns whether the sums are right. A null kernel stands for
 * spw_reduce. Only the second run is timed, because the first compiles and uploads. */
static bool compete(spw_context *context, spw_array *x, const uint64_t expected[LANES],
                    const char *name, spw_kernel *kernel) {
    uint64_t sums[LANES];
    double start = 0;
    for (int run = 0; run < 2; run++) {
        start = seconds_now();
        take_sums(kernel ? sum_by_kernel(context, x, kernel) : sum_by_tree(context, x), sums);
    }
    double seconds = seconds_now() - start;
    bool right = !memcmp(sums, expected, sizeof sums);
    print_sums(name, sums);
    printf(" %9.3f ms  %s\n", 1e3 * seconds, right ? "right" : "wrong");
    return right;
}

/* Returns 0 unless the text is a number that keeps every size here within 64 bits. */
static uint64_t parse_size(const char *text) {
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    return !*end && value < (uint64_t)1 << 40 ? value : 0;
}

int main(int argc, char **argv) {
    uint64_t count = argc > 2 ? parse_size(argv[2]) : 16 * MIB;
    uint64_t budget_mib = argc > 3 ? parse_size(argv[3]) : 128;
    if (argc < 2 || argc > 5 || !count || !budget_mib) {
        fprintf(stderr, "usage: %s KERNEL_FILE [COUNT [BUDGET_MIB [DEVICE]]]\n", argv[0]);
        return 2;
    }
    spw_options settings = {
        .size = sizeof settings, .device = argc > 4 ? argv[4] : NULL, .memory = budget_mib * MIB};
    spw_context *context;
    spw_kernel *racy, *atomic;
    must(spw_context_create(&settings, &context));
    must(spw_kernel_load(context, argv[1], "racy", NULL, &racy));
    must(spw_kernel_load(context, argv[1], "with_atomics", NULL, &atomic));
    uint64_t expected[LANES] = {0};
    spw_array *x = create_digits(context, count, expected);

    print_sums("host", expected);
    printf("\n");
    /* A race may come out right by luck, so its result is only shown. */
    compete(context, x, expected, "racy", racy);
    bool right = compete(context, x, expected, "atomic", atomic);
    right &= compete(context, x, expected, "tree", NULL);
    spw_context_destroy(context);
    if (!right) {
        fprintf(stderr, "WRONG: a sum without a race differs from the host's; the atomic one has "
                        "only 32 bits\n");
        return EXIT_FAILURE;
    }
    return puts("Checked: the atomic sums and the tree's equal the host's.") < 0 ? EXIT_FAILURE
                                                                                 : EXIT_SUCCESS;
}
