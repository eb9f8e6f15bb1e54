/* The memory, traffic and time of a pass, and the number of rounds that makes it fit. */
#ifndef SPW_PLAN_SIZING_H
#define SPW_PLAN_SIZING_H

#include "plan/pass.h"

/* Transfers go through small buffers of their own, so that they never share one with a running
 * kernel. Without any, transfers and kernels take turns. */
typedef struct staging_plan {
    uint64_t bytes; /* of each */
    size_t up, down;
} staging_plan;

enum {
    MOST_DEVICE_STAGING_BUFFERS = 256 /* in each direction */
};

typedef struct forecast {
    uint64_t bytes_to_device, bytes_from_device;
    uint64_t work_bytes; /* that kernels read and write */
    double bus_seconds, device_seconds, seconds;
} forecast;

/* The resident buffer of an array that is used in place. */
resident_buffer pass_array_resident_buffer(const pass_array *self, const limits *limits);
/* The buffer of one that is not. */
uint64_t pass_array_window_bytes(const pass_array *self);

/* What it would send both ways if none of it stayed on the device. */
uint64_t pass_array_traffic(const pass_array *self);

/* What the arrays that are used in place take of the budget; UINT64_MAX if one cannot be had. */
uint64_t sizing_in_place(const pass *pass, const limits *limits);
/* Likewise for the windows as last measured, with the boxes. */
uint64_t sizing_working(const pass *pass, const limits *limits, staging_plan staging);
/* What the windows take with the smallest tiles. */
uint64_t sizing_least(pass *pass, const limits *limits, uint64_t samples);

enum {
    FEW_SAMPLES = 5,
    MANY_SAMPLES = 64
};

/* Chooses rounds and boxes whose working memory fits `room`, if any do. The answer is an estimate
 * unless `exact`, which goes through every round. */
bool sizing_fit(pass *pass, const limits *limits, uint64_t room, bool exact, staging_plan *staging);

forecast sizing_forecast(const pass *pass, const limits *limits, staging_plan staging);

#endif
