/* Choosing by measurement how small to make the subrounds of a pass, or its panels.
 *
 * If a subround's bytes fit the device's L2 cache, each launch finds there what the launch before
 * it wrote. The best size is about half of that cache. But drivers do not all tell the cache's
 * size, and a kernel that is not bound by memory only loses by short launches. So the first
 * subrounds of a long pass are timed at several sizes. They do the pass's own work, and nothing
 * runs twice.
 *
 * One plane of a large 3-D grid, with its halo, already overflows the cache, so each plane reads
 * its neighbours from memory again. There the size is that of panels instead. A panel takes some
 * rows through all planes of a tile, and finds the planes just before it in the cache. */
#ifndef SPW_STREAM_TUNER_H
#define SPW_STREAM_TUNER_H

#include "plan/plan.h"

enum {
    REMEMBERED_TUNINGS = 8
};

/* What is known of one loop, which is a set of programs with their grids. */
typedef struct tuning {
    uint64_t key;
    double seconds_seen; /* that its passes were forecast to take before the trials began */
    size_t trial;        /* the one under way */
    unsigned attempts;   /* subrounds that all trials have taken */
    bool has_ended;
    /* In work-items a second: with large subrounds, and with the best and the latest size. */
    double plain_rate, best_rate, latest_rate;
    uint64_t best_bytes, latest_bytes;
} tuning;

typedef struct tuner {
    bool is_fixed;
    uint64_t fixed_bytes;
    uint64_t unit; /* of the sizes to try, or 0 if the device is not to be tuned */
    tuning tunings[REMEMBERED_TUNINGS];
    size_t oldest;
    /* These describe the pass under way. */
    tuning *current;    /* NULL if it is not tuned */
    bool is_for_panels; /* the size is that of panels, and subrounds stay large */
    double items;
    uint64_t swept_bytes;
    double staging_seconds;              /* that the host needs */
    double launch_seconds, copy_seconds; /* for the commands of one subround */
} tuner;

/* Fails if SPILLWAY_TILE_BYTES, which fixes the size, is no number. */
MUST_CHECK spw_status tuner_init(tuner *self, const spw_device_info *device);

/* The part of a pass's traffic that the host has to copy, and what of that it writes to files. */
typedef struct host_traffic {
    uint64_t staged_bytes, file_bytes;
} host_traffic;

void tuner_begin_pass(tuner *self, const plan *plan, const limits *limits, host_traffic traffic,
                      bool may_measure);

/* The size for the next subround, or 0 to leave it as planned. */
uint64_t tuner_tile_bytes(const tuner *self);
/* The size for its panels, or 0 for none. */
uint64_t tuner_panel_bytes(const tuner *self);

static inline bool tuner_is_trying(const tuner *self) {
    return self->current && !self->current->has_ended;
}

/* Whether to time the next subround, which is this share of the pass and has so many work-items. */
bool tuner_wants_sample(tuner *self, double share, double items);
/* Takes the time of so many of that subround's work-items. */
void tuner_add_sample(tuner *self, double share, double items, double seconds);

#endif
