/* The planner makes the next pass from a device's limits and a chain. It calls no device. */
#ifndef SPW_PLAN_PLAN_H
#define SPW_PLAN_PLAN_H

#include "plan/pass.h"

/* ---- sizing.c: the memory, traffic and time of a pass, and the rounds that make the pass fit */

/* Transfers go through small device staging buffers, so that they never share a buffer with a
 * running kernel. Without staging buffers, transfers and kernels take turns. */
typedef struct staging_plan {
    uint64_t bytes;  /* of each buffer */
    size_t up, down; /* how many buffers each direction has */
} staging_plan;

enum {
    MOST_DEVICE_STAGING_BUFFERS = 256, /* in each direction */
    /* How many rounds to go through for an estimate. */
    FEW_SAMPLES = 5,
    MANY_SAMPLES = 64
};

typedef struct forecast {
    uint64_t bytes_to_device, bytes_from_device;
    uint64_t work_bytes; /* that kernels read and write */
    double bus_seconds, device_seconds, seconds;
} forecast;

/* The bytes of the array that would cross the bus, both ways, if none were resident. */
uint64_t pass_array_traffic(const pass_array *self);
/* The copies to and from windows in each subround. Tiny arrays, such as a reduction's result, have
 * one only now and then. */
uint64_t pass_copies(const pass *self);

/* The bytes that a pass writes for later launches or for the host, and those of them that the host
 * has never held. */
typedef struct left_over {
    uint64_t bytes, blank;
} left_over;

left_over pass_left_over(const pass *self);

/* These say what a pass takes of the budget, or UINT64_MAX if a buffer would be too large. The
 * first counts the arrays that are used in place. The second counts the windows as last measured,
 * with the staging buffers. The third measures and counts the windows for the smallest tiles. */
uint64_t sizing_in_place(const pass *pass, const limits *limits);
uint64_t sizing_working(const pass *pass, const limits *limits, staging_plan staging);
uint64_t sizing_least(pass *pass, const limits *limits, uint64_t samples);

/* Chooses rounds and staging buffers whose working memory fits `room`, or returns false. The answer
 * is an estimate unless `exact` is set, which goes through every round. */
bool sizing_fit(pass *pass, const limits *limits, uint64_t room, bool exact, staging_plan *staging);

/* The bytes that the launch's kernel reads and writes. */
uint64_t launch_work_bytes(const launch *launch);
forecast sizing_forecast(const pass *pass, const limits *limits, staging_plan staging);

/* ---- residency.c: which arrays keep a resident buffer between passes, and how large it is */

/* The arrays that have a resident buffer when a pass is planned. It may list others too. */
typedef struct resident_set {
    placement *const *arrays;
    size_t count;
    uint64_t pass_number;
} resident_set;

typedef struct resident_change {
    placement *array;
    resident_buffer resident; /* that the array is to have */
    span dead;                /* bytes that need not be written back if they lose their room */
} resident_change;

typedef struct resident_changes {
    resident_change *items;
    size_t count;
} resident_changes;

/* How much memory would be worth giving to resident buffers during this pass. */
uint64_t residency_demand(const pass *pass, const limits *limits, resident_set residents);

/* Gives the arrays that are used in place their resident buffers, and shares `room` among the other
 * arrays. The caller frees the items. */
MUST_CHECK spw_status residency_share(const pass *pass, const limits *limits,
                                      resident_set residents, uint64_t room,
                                      resident_changes *changes);

/* ---- plan.c: choosing the depth, and making the whole plan */

typedef struct plan {
    pass pass;
    staging_plan staging;
    resident_changes changes; /* to be made before the first round */
    forecast forecast;
    obstacle obstacle; /* what keeps the pass from taking all due launches */
    bool is_skewed;    /* none of its launches has to wait for all of an earlier one */
} plan;

/* Plans the next pass over the chain's due launches. Finish the plan, failed or not. */
MUST_CHECK spw_status plan_make(plan *self, chain chain, const limits *limits,
                                resident_set residents);
void plan_finish(plan *self);

/* Fails as planning the launch would, with SPW_ERROR_DEVICE_MEMORY if it does not fit. `least` is
 * then the smallest budget that would do, or UINT64_MAX if none would. */
MUST_CHECK spw_status plan_check(const launch *launch, const limits *limits, uint64_t *least);
/* Gives the group at which the next pass over the launch must end. That is the launch's own end,
 * unless a falling range is too large for one window. */
MUST_CHECK spw_status plan_section(const launch *launch, const limits *limits, uint64_t *end_group);
/* Says that the launch does not fit, and adds the `remedy` unless `least` is UINT64_MAX. */
MUST_CHECK spw_status plan_refuse(const launch *launch, const limits *limits, uint64_t least,
                                  const char *remedy);

/* ---- pause.c: ending a chain's last pass with provisional launches */

/* A chain that ends with provisional launches, and has copies of them behind its due launches. */
typedef struct pause_chain {
    chain chain;
    launch **launches;
    launch *copies;
} pause_chain;

/* If it pays, marks some of the last launches of the plan's chain as provisional. `chain` is then
 * longer than the plan's, and is to be planned in its place. Finishing takes the marks off, and
 * must follow whether this failed or not. */
MUST_CHECK spw_status pause_chain_init(pause_chain *self, const plan *plan, const limits *limits);
void pause_chain_finish(pause_chain *self);
/* Whether a plan of such a chain may be carried out. */
bool pause_allows(const plan *plan);

#endif
