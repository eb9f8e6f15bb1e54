/* What the team's files share. */
#ifndef SPW_RUNTIME_TEAM_MEMBERS_H
#define SPW_RUNTIME_TEAM_MEMBERS_H

#include <stdatomic.h>

#include "base/combine.h"
#include "device/choose.h"
#include "plan/slabs.h"
#include "runtime/team/team.h"

enum {
    LEAD = 0
};

typedef struct kept_event {
    spw_trace_event event;
    char name[64];
} kept_event;

/* The lead's stream, tier and counters are the context's. */
typedef struct member {
    struct team *team;
    size_t index;
    device_facts facts;
    device *device; /* NULL until it is opened */
    stream *stream;
    host_tier *tier;
    failure lost; /* after which it does nothing */
    spw_device_report report;
    stream own_stream;
    host_tier own_tier;
    spw_report counters, counted; /* and how much of them the context's report has */
    /* Its trace, which waits for the caller's thread. */
    kept_event *events;
    size_t event_count, event_capacity;
    double clock_offset; /* 0 until its first event */
} member;

typedef struct team {
    spw_context *context;
    member members[MOST_DEVICES_TOGETHER];
    size_t count;
    bool is_chosen; /* by the caller; else the second member is a CPU for map and reduce */
    bool has_fixed_shares;
    double shares[MOST_DEVICES_TOGETHER]; /* the latest, or the fixed ones */
    atomic_bool stopping;
} team;

/* How fast a kernel has run on each member, beside the others. Rates are in bytes a second. */
typedef struct pace {
    double rates[MOST_DEVICES_TOGETHER];
    /* A CPU without the others, which take cores and memory bandwidth from it; 0 if not tried. */
    double solo_rate;
    size_t soloist;
    size_t depth; /* of the phase that was timed; 0 if none was */
    uint64_t phases;
    bool leaves_some_out;
} pace;

/* What the team keeps for a kernel. */
typedef struct twins {
    bool has_program[MOST_DEVICES_TOGETHER]; /* false for the lead, and where it does not compile */
    bool noted[MOST_DEVICES_TOGETHER];
    bool compiled;
    uint64_t missed_bytes; /* that a CPU could have helped with before that */
    pace pace;
} twins;

static inline spw_kernel *kernel_of(const launch *launch) {
    return ((const record *)launch)->kernel;
}

/* ---- members.c */

/* One that cannot be opened is lost, with a note. */
void member_open(member *self);
bool member_is_working(const member *self);
bool member_works_in_place(const member *self);
/* Keeps the current message, and poisons the arrays of which only it had some bytes. */
void member_lose(member *self);
/* Hands its counters and its trace to the context. */
void member_account(member *self);

/* ---- twins.c */

/* Builds the kernel on each working device. One that cannot build it is left out, with a note. */
void twins_compile(spw_kernel *kernel);
/* The member's program for a launch; NULL, with a note, if it cannot run that. */
device_program *twins_program(member *member, const launch *launch);

/* ---- replicas.c */

/* The member's view of an array; NULL if it has none yet. The lead's is the array's own. */
array_state *replica_find(const member *member, spw_array *array);
/* Makes that view, and tells it where the host's values are now. */
MUST_CHECK spw_status replica_refresh(member *member, spw_array *array, array_state **replica);
/* Tells the array what a replica has written and moved. */
MUST_CHECK spw_status replica_merge(array_state *replica, spw_array *array, span written);
/* Leaves the footprint's bytes to one member, or with NULL to the host. */
MUST_CHECK spw_status replicas_yield(team *team, const member *taker, const footprint *footprint);
MUST_CHECK spw_status replicas_forget(team *team, spw_array *array, span bytes);

/* ---- accumulators.c */

/* The type in which the host can combine a launch's accumulator, or SPW_TYPE_NONE. */
spw_type accumulator_type(const launch *launch, const use *use);

typedef struct accumulator {
    array_state state;
    combiner combiner;
} accumulator;

/* Gives a member an accumulator of its own. Close it, failed or not. */
MUST_CHECK spw_status accumulator_open(accumulator *self, member *member,
                                       const footprint *footprint);
MUST_CHECK spw_status accumulator_combine(accumulator *self, member *member,
                                          const footprint *footprint);
void accumulator_close(accumulator *self, member *member);

/* ---- admission.c */

/* Whether the team, rather than the lead's ordinary passes, should begin with this launch. */
bool admission_opens(team *team, const launch *launch);
/* Whether it may run in the same phase as one that did. */
bool admission_follows(team *team, const launch *launch);
/* Opens and compiles for it, where that was left until it would pay. `ready` tells whether it has.
 */
MUST_CHECK spw_status admission_prepare(team *team, const launch *launch, bool *ready);
bool launch_uses_region(const launch *launch);
uint64_t launch_cut_bytes(const launch *launch);

/* ---- shares.c */

/* Reads SPILLWAY_SHARES. */
MUST_CHECK spw_status shares_read_fixed(team *team);
bool pace_needs_timing(const pace *self, size_t depth);
/* In proportion to the able members' weights, without those that would get under `least`. */
void shares_divide(const team *team, const bool *able, const double *weights, double least,
                   double *shares);
/* Sets the team's shares for a phase. `settled` tells that devices hold some of its data. */
void shares_decide(team *team, pace *pace, const bool *able, double least, bool settled);

#endif
