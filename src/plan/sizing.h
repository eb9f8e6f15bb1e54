/* The memory, traffic and time of a pass, and the number of rounds that makes the pass fit. */
#ifndef SPW_PLAN_SIZING_H
#define SPW_PLAN_SIZING_H

#include "plan/pass.h"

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

/* These say what a pass takes of the budget, or UINT64_MAX if a buffer would be too large. The
 * first counts the arrays that are used in place. The second counts the windows as last measured,
 * with the staging buffers. The third measures and counts the windows for the smallest tiles. */
uint64_t sizing_in_place(const pass *pass, const limits *limits);
uint64_t sizing_working(const pass *pass, const limits *limits, staging_plan staging);
uint64_t sizing_least(pass *pass, const limits *limits, uint64_t samples);

/* Chooses rounds and staging buffers whose working memory fits `room`, or returns false. The answer
 * is an estimate unless `exact` is set, which goes through every round. */
bool sizing_fit(pass *pass, const limits *limits, uint64_t room, bool exact, staging_plan *staging);

forecast sizing_forecast(const pass *pass, const limits *limits, staging_plan staging);

#endif
