/* Streamed keys are looked up in a tree that the host built with ordinary pointers, and then in a
 * sorted array, which shows what chasing pointers costs.
 *
 *     cc tree.c -o tree $(pkg-config --cflags --libs spillway)
 *     ./tree tree.cl
 */
#include <inttypes.h>
#include <spillway.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "nodes.h"

#define MIB ((uint64_t)1 << 20)
/* The members are the even numbers below twice this, so half of the keys are found. */
#define MEMBERS 65535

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

/* SplitMix64's finaliser gives keys that look random, and that the host can make again to check. */
static int key_at(uint64_t index) {
    index = (index ^ index >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    index = (index ^ index >> 27) * UINT64_C(0x94d049bb133111eb);
    return (int)((index ^ index >> 31) % (2 * (uint64_t)MEMBERS));
}

static int member_at(uint64_t position) {
    return 2 * (int)position;
}

static node *grow(spw_region *region, int low, int high) {
    if (low == high)
        return NULL;
    void *memory;
    must(spw_region_allocate(region, sizeof(node), &memory));
    int middle = (low + high) / 2;
    node *made = memory;
    *made = (node){.key = member_at((uint64_t)middle), .value = middle};
    made->below[0] = grow(region, low, middle);
    made->below[1] = grow(region, middle + 1, high);
    return made;
}

static spw_region *plant(spw_context *context, spw_sharing sharing) {
    spw_region *region;
    void *root;
    must(spw_region_create(context, sizeof(tree) + MEMBERS * sizeof(node), sharing, &region));
    must(spw_region_acquire(region, SPW_ACCESS_WRITE, NULL));
    must(spw_region_allocate(region, sizeof(tree), &root));
    ((tree *)root)->top = grow(region, 0, MEMBERS);
    must(spw_region_release(region));
    return region;
}

static spw_array *create_integers(spw_context *context, uint64_t count, int (*at)(uint64_t)) {
    spw_array *array;
    void *data;
    must(spw_array_create(context, SPW_TYPE_INT32, 1, &count, &array));
    must(spw_array_acquire(array, SPW_ACCESS_OVERWRITE, &data));
    for (uint64_t i = 0; i < count; i++)
        ((int *)data)[i] = at(i);
    must(spw_array_release(array));
    return array;
}

/* Returns how many values are wrong. Only the last run is timed, because earlier runs compile
 * and pin. */
static uint64_t search(spw_kernel *kernel, spw_array *keys, const char *name) {
    uint64_t count = spw_array_description(keys)->items, wrong = 0;
    spw_array *values;
    must(spw_array_like(keys, &values));
    must(spw_bind_array(kernel, "keys", keys));
    must(spw_bind_array(kernel, "values", values));
    must(spw_bind_uint(kernel, "n", count));
    double seconds = 0;
    for (int run = 0; run < 3; run++) {
        void *data;
        double start = seconds_now();
        must(spw_launch(kernel, NULL));
        must(spw_array_acquire(values, SPW_ACCESS_READ, &data));
        seconds = seconds_now() - start;
        for (uint64_t i = 0; i < count; i++)
            wrong += ((const int *)data)[i] != (key_at(i) % 2 ? -1 : key_at(i) / 2);
        must(spw_array_release(values));
    }
    must(spw_array_destroy(values));
    printf("%-25s %9.2f ms %8.2f ns a key\n", name, 1e3 * seconds, 1e9 * seconds / (double)count);
    return wrong;
}

/* Searches with the best sharing that the device has, and then, if that was SVM, with emulation. */
static uint64_t search_trees(spw_context *context, spw_kernel *kernel, spw_array *keys) {
    static const char *const names[] = {[SPW_SHARING_FINE] = "tree, fine-grained SVM",
                                        [SPW_SHARING_COARSE] = "tree, coarse-grained SVM",
                                        [SPW_SHARING_EMULATED] = "tree, emulated"};
    uint64_t wrong = 0;
    for (spw_sharing got = SPW_SHARING_BEST; got != SPW_SHARING_EMULATED;) {
        spw_region *region = plant(context, got ? SPW_SHARING_EMULATED : SPW_SHARING_BEST);
        got = spw_region_sharing(region);
        must(spw_bind_region(kernel, "root", region));
        wrong += search(kernel, keys, names[got]);
        must(spw_region_destroy(region));
    }
    return wrong;
}

/* Returns 0 unless the text is a number that keeps every size here within 64 bits. */
static uint64_t parse_size(const char *text) {
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    return !*end && value < (uint64_t)1 << 40 ? value : 0;
}

int main(int argc, char **argv) {
    uint64_t count = argc > 2 ? parse_size(argv[2]) : 8 * MIB;
    uint64_t budget_mib = argc > 3 ? parse_size(argv[3]) : 16;
    if (argc < 2 || argc > 5 || !count || !budget_mib) {
        fprintf(stderr, "usage: %s KERNEL_FILE [COUNT [BUDGET_MIB [DEVICE]]]\n", argv[0]);
        return 2;
    }
    spw_options settings = {
        .size = sizeof settings, .device = argc > 4 ? argv[4] : NULL, .memory = budget_mib * MIB};
    spw_context *context;
    spw_kernel *in_tree, *in_array;
    must(spw_context_create(&settings, &context));
    must(spw_kernel_load(context, argv[1], "in_tree", NULL, &in_tree));
    must(spw_kernel_load(context, argv[1], "in_array", NULL, &in_array));
    spw_array *keys = create_integers(context, count, key_at);

    uint64_t wrong = search_trees(context, in_tree, keys);
    must(spw_bind_array(in_array, "sorted", create_integers(context, MEMBERS, member_at)));
    must(spw_bind_int(in_array, "members", MEMBERS));
    wrong += search(in_array, keys, "flat array");
    spw_context_destroy(context);
    if (wrong) {
        fprintf(stderr, "WRONG: %" PRIu64 " values differ from the host's\n", wrong);
        return EXIT_FAILURE;
    }
    return puts("Checked: every value equals the host's.") < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
