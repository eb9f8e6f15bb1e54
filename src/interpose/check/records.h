/* What `spillway check` and the interposer's checks agree on, beyond protocol.h. */
#ifndef SPW_INTERPOSE_CHECK_RECORDS_H
#define SPW_INTERPOSE_CHECK_RECORDS_H

#include "interpose/protocol.h"

#define SETTING_CHECK "SPILLWAY_LAYER_CHECK"
/* How many launches of one kernel to capture for replay. */
#define SETTING_REPLAYS "SPILLWAY_LAYER_REPLAYS"
/* A recorded device: global, allocation, local and constant bytes, group size, and its name. */
#define SETTING_LIMITS "SPILLWAY_LAYER_LIMITS"

#define MISTAKES(X)                                                                                \
    X(ACCESS_FLAGS, "access-flags")                                                                \
    X(API_ERROR, "api-error")                                                                      \
    X(ARGUMENT, "argument")                                                                        \
    X(BARRIER, "barrier")                                                                          \
    X(BUILD_FAILURE, "build-failure")                                                              \
    X(HOST_SYNC, "host-sync")                                                                      \
    X(LAUNCH_SIZE, "launch-size")                                                                  \
    X(LEAK, "leak")                                                                                \
    X(LIFETIME, "lifetime")                                                                        \
    X(LOCAL_MEMORY, "local-memory")                                                                \
    X(MAPPING, "mapping")                                                                          \
    X(NO_DEVICE, "no-device")                                                                      \
    X(OUT_OF_BOUNDS, "out-of-bounds")                                                              \
    X(OVER_ALLOCATION, "over-allocation")                                                          \
    X(RACE, "race")                                                                                \
    X(UNINITIALISED, "uninitialised")                                                              \
    X(COVERAGE, "coverage") /* no mistake: what was checked, and what was not */

typedef enum mistake {
#define MISTAKE_CONSTANT(constant, name) constant,
    MISTAKES(MISTAKE_CONSTANT)
} mistake;

/* Later calls may change it: only they show whether a failure was expected. */
typedef enum certainty {
    PROVEN,
    SUSPECT, /* a finding if the program fails and nothing else explains that; else a note */
    NOTE,
    IF_CRASHED, /* a finding if the program crashes and nothing else explains that */
    DORMANT
} certainty;

typedef struct finding_record {
    record_header head;
    volatile uint32_t certainty; /* also set by a signal handler */
    uint32_t mistake;
    record_id site, call, message, fix, kernel, argument;
    record_id other_site, other_role; /* such as where the object was "released" */
    uint32_t kernel_line;             /* 0 if unknown */
    record_id kernel_source;
    uint64_t times;
    uint64_t occasions; /* on which a dormant finding could have come true */
} finding_record;

/* The objects that one site made. */
typedef struct tally_record {
    record_header head;
    record_id site, call, noun, release_call;
    uint64_t made, alive;
    uint64_t pooled; /* alive, and still used when several newer ones existed */
    uint64_t rounds; /* how often work was done between one and the next */
    uint64_t work_at_last;
} tally_record;

#endif
