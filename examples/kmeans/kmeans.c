/* k-means on more points than fit the budget. The host moves the centres between sweeps, so no two
 * sweeps can be fused; what pays here is that most points stay on the device.
 *
 *     cc kmeans.c -o kmeans $(pkg-config --cflags --libs spillway)
 *     ./kmeans kmeans.cl
 */
#include <inttypes.h>
#include <limits.h>
#include <spillway.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((uint64_t)1 << 20)

static void must(spw_status status) {
    if (status != SPW_OK) {
        fprintf(stderr, "%s\n", spw_error_message());
        exit(EXIT_FAILURE);
    }
}

enum {
    CLUSTERS = 8, /* as in the kernel */
    GROUP_SIZE = 256,
    MOST_SWEEPS = 20
};

typedef struct point {
    int16_t x, y;
} point;

typedef struct total {
    uint64_t x, y, points;
} total;

/* ---- The host's arithmetic ------------------------------------------------------------------ */

/* A random number from 0 to 1020, most often near the middle. */
static int bell_shaped(uint64_t *state) {
    int sum = 0;
    for (int i = 0; i < 4; i++) {
        *state = *state * 6364136223846793005u + 1442695040888963407u;
        sum += (int)(*state >> 56);
    }
    return sum;
}

static void scatter_in_blobs(point *points, uint64_t count) {
    uint64_t state = 1;
    for (uint64_t i = 0; i < count; i++) {
        int blob = (int)(i % CLUSTERS);
        points[i].x = (int16_t)(blob % 4 * 600 + bell_shaped(&state));
        points[i].y = (int16_t)(blob / 4 * 600 + bell_shaped(&state));
    }
}

static int nearest_centre(point from, const point *centres) {
    int nearest = 0, least = INT_MAX;
    for (int k = 0; k < CLUSTERS; k++) {
        int dx = from.x - centres[k].x, dy = from.y - centres[k].y;
        if (dx * dx + dy * dy < least) {
            least = dx * dx + dy * dy;
            nearest = k;
        }
    }
    return nearest;
}

static bool host_agrees(const point *points, uint64_t count, const point *centres,
                        const total *totals) {
    total expected[CLUSTERS] = {0};
    for (uint64_t i = 0; i < count; i++) {
        total *sum = &expected[nearest_centre(points[i], centres)];
        sum->x += (uint64_t)points[i].x;
        sum->y += (uint64_t)points[i].y;
        sum->points++;
    }
    return memcmp(expected, totals, sizeof expected) == 0;
}

/* Returns whether any centre moved. A centre without points stays where it is. */
static bool move_centres(point *centres, const total *totals) {
    bool moved = false;
    for (int k = 0; k < CLUSTERS; k++) {
        if (!totals[k].points)
            continue;
        point mean = {(int16_t)(totals[k].x / totals[k].points),
                      (int16_t)(totals[k].y / totals[k].points)};
        moved |= mean.x != centres[k].x || mean.y != centres[k].y;
        centres[k] = mean;
    }
    return moved;
}

/* ---- Sweeps on the device ------------------------------------------------------------------- */

static void *acquire(spw_array *array, spw_access mode) {
    void *data;
    must(spw_array_acquire(array, mode, &data));
    return data;
}

/* Returns whether every sweep was right. */
static bool find_centres(spw_context *context, spw_kernel *assign, uint64_t count, point *centres) {
    spw_array *points, *centre_array, *total_array;
    must(spw_array_create(context, SPW_TYPE_INT16, 2, (uint64_t[]){count, 2}, &points));
    must(spw_array_create(context, SPW_TYPE_INT16, 2, (uint64_t[]){CLUSTERS, 2}, &centre_array));
    must(spw_array_create(context, SPW_TYPE_UINT64, 2, (uint64_t[]){CLUSTERS, 3}, &total_array));
    must(spw_bind_array(assign, "points", points));
    must(spw_bind_array(assign, "centres", centre_array));
    must(spw_bind_array(assign, "totals", total_array));
    must(spw_bind_uint(assign, "n", count));
    scatter_in_blobs(acquire(points, SPW_ACCESS_OVERWRITE), count);
    must(spw_array_release(points));

    const spw_launch_options groups = {.size = sizeof groups, .local = {GROUP_SIZE}, .pad = true};
    const spw_report *report = spw_context_report(context);
    bool right = true, moved = true;
    for (int sweep = 1; right && moved && sweep <= MOST_SWEEPS; sweep++) {
        total totals[CLUSTERS] = {0};
        uint64_t uploaded_before = report->bytes_to_device;
        must(spw_array_write(centre_array, 0, CLUSTERS * sizeof *centres, centres));
        must(spw_array_write(total_array, 0, sizeof totals, totals));
        must(spw_launch(assign, &groups));
        must(spw_array_read(total_array, 0, sizeof totals, totals));
        printf("sweep %2d uploaded %.2f of %.2f MiB\n", sweep,
               (double)(report->bytes_to_device - uploaded_before) / MIB,
               (double)(count * sizeof(point)) / MIB);
        /* Acquiring the points only to read them leaves the device's copy valid. */
        right = host_agrees(acquire(points, SPW_ACCESS_READ), count, centres, totals);
        must(spw_array_release(points));
        moved = move_centres(centres, totals);
    }
    return right;
}

/* Returns 0 unless the text is a number that keeps every size here within 64 bits. */
static uint64_t parse_size(const char *text) {
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    return !*end && value < (uint64_t)1 << 40 ? value : 0;
}

int main(int argc, char **argv) {
    uint64_t count = argc > 2 ? parse_size(argv[2]) : 10 * MIB;
    uint64_t budget_mib = argc > 3 ? parse_size(argv[3]) : 32;
    if (argc < 2 || argc > 5 || !count || !budget_mib) {
        fprintf(stderr, "usage: %s KERNEL_FILE [COUNT [BUDGET_MIB [DEVICE]]]\n", argv[0]);
        return 2;
    }
    spw_options settings = {
        .size = sizeof settings, .device = argc > 4 ? argv[4] : NULL, .memory = budget_mib * MIB};
    spw_context *context;
    spw_kernel *assign;
    must(spw_context_create(&settings, &context));
    must(spw_kernel_load(context, argv[1], "assign", NULL, &assign));
    point centres[CLUSTERS];
    for (int k = 0; k < CLUSTERS; k++)
        centres[k] = (point){(int16_t)(1000 + k % 4 * 250), (int16_t)(700 + k / 4 * 250)};
    bool right = find_centres(context, assign, count, centres);
    spw_context_destroy(context);
    if (!right) {
        fputs("WRONG: the last sweep's totals differ from the host's\n", stderr);
        return EXIT_FAILURE;
    }
    for (int k = 0; k < CLUSTERS; k++)
        printf("centre %d is at %" PRId16 ", %" PRId16 "\n", k, centres[k].x, centres[k].y);
    return puts("Checked: every sweep equals the host's.") < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
