/* k-means on more points than fit the budget. The host moves the centres between sweeps, so no two
 * sweeps can be fused; what pays here is that most points stay on the device. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "example.h"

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

/* From 0 to 1020, most often near the middle. */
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

/* Returns whether any centre moved. One without points stays where it is. */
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

static void write_array(spw_array *array, const void *values) {
    memcpy(acquire(array, SPW_ACCESS_OVERWRITE), values, spw_array_description(array)->bytes);
    must(spw_array_release(array));
}

static void read_array(spw_array *array, void *values) {
    memcpy(values, acquire(array, SPW_ACCESS_READ), spw_array_description(array)->bytes);
    must(spw_array_release(array));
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
    write_array(job->centres, centres);
    write_array(job->totals, zeros);
    must(spw_launch(job->assign, &groups));
    read_array(job->totals, totals);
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
               in_mib(report->bytes_to_device - uploaded_before),
               in_mib(job->count * sizeof(point)));
        if (!host_agrees(job, centres, totals))
            return false;
        moved = move_centres(centres, totals);
    }
    return true;
}

int main(int argc, char **argv) {
    example_options options =
        parse_options(argc, argv, (example_options){.count = 10 * MIB, .budget_mib = 32});
    spw_options settings = {
        .size = sizeof settings, .device = options.device, .memory = options.budget_mib * MIB};
    spw_context *context;
    must(spw_context_create(&settings, &context));
    clustering job = set_up(context, options.kernel_path, options.count);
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
