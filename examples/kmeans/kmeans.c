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

typedef struct clustering {
    spw_kernel *assign;
    spw_array *points, *centres, *totals;
    uint64_t count;
} clustering;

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

static void add_up(const point *points, uint64_t count, const point *centres, total *totals) {
    for (uint64_t i = 0; i < count; i++) {
        total *sum = &totals[nearest_centre(points[i], centres)];
        sum->x += (uint64_t)points[i].x;
        sum->y += (uint64_t)points[i].y;
        sum->points++;
    }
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

static clustering set_up(spw_context *context, const char *kernel_path, uint64_t count) {
    clustering job = {.count = count};
    must(spw_kernel_load(context, kernel_path, "assign", NULL, &job.assign));
    must(spw_array_create(context, SPW_TYPE_INT16, 2, (uint64_t[]){count, 2}, &job.points));
    must(spw_array_create(context, SPW_TYPE_INT16, 2, (uint64_t[]){CLUSTERS, 2}, &job.centres));
    must(spw_array_create(context, SPW_TYPE_UINT64, 2, (uint64_t[]){CLUSTERS, 3}, &job.totals));
    must(spw_bind_array(job.assign, "points", job.points));
    must(spw_bind_array(job.assign, "centres", job.centres));
    must(spw_bind_array(job.assign, "totals", job.totals));
    must(spw_bind_uint(job.assign, "n", count));
    scatter_in_blobs(acquire(job.points, SPW_ACCESS_OVERWRITE), count);
    must(spw_array_release(job.points));
    return job;
}

static void sweep(const clustering *job, const point *centres, total *totals) {
    static const total zeros[CLUSTERS];
    spw_launch_options groups = {.size = sizeof groups, .local = {GROUP_SIZE}, .pad = true};
    must(spw_array_write(job->centres, 0, CLUSTERS * sizeof *centres, centres));
    must(spw_array_write(job->totals, 0, sizeof zeros, zeros));
    must(spw_launch(job->assign, &groups));
    must(spw_array_read(job->totals, 0, CLUSTERS * sizeof *totals, totals));
}

/* Acquiring the points only to read them leaves the device's copy valid. */
static bool host_agrees(const clustering *job, const point *centres, const total *totals) {
    total expected[CLUSTERS] = {0};
    add_up(acquire(job->points, SPW_ACCESS_READ), job->count, centres, expected);
    must(spw_array_release(job->points));
    return memcmp(expected, totals, sizeof expected) == 0;
}

/* Returns whether every sweep was right. */
static bool find_centres(const clustering *job, const spw_report *report, point *centres) {
    for (int k = 0; k < CLUSTERS; k++)
        centres[k] = (point){(int16_t)(1000 + k % 4 * 250), (int16_t)(700 + k / 4 * 250)};
    bool moved = true;
    for (int number = 1; moved && number <= MOST_SWEEPS; number++) {
        total totals[CLUSTERS];
        uint64_t uploaded_before = report->bytes_to_device;
        sweep(job, centres, totals);
        printf("sweep %2d uploaded %.2f of %.2f MiB\n", number,
               (double)(report->bytes_to_device - uploaded_before) / MIB,
               (double)(job->count * sizeof(point)) / MIB);
        if (!host_agrees(job, centres, totals))
            return false;
        moved = move_centres(centres, totals);
    }
    return true;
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
    must(spw_context_create(&settings, &context));
    clustering job = set_up(context, argv[1], count);
    point centres[CLUSTERS];
    bool right = find_centres(&job, spw_context_report(context), centres);
    spw_context_destroy(context);
    if (!right) {
        fputs("WRONG: the last sweep's totals differ from the host's\n", stderr);
        return EXIT_FAILURE;
    }
    for (int k = 0; k < CLUSTERS; k++)
        printf("centre %d is at %" PRId16 ", %" PRId16 "\n", k, centres[k].x, centres[k].y);
    return puts("Checked: every sweep equals the host's.") < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
