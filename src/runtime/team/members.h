/* The inside of a team, whose devices are its members.
 *
 * admission.c decides which launches the team takes. phase.c fuses some of them into a phase, and
 * cuts that into slabs by the members' speeds. assignments.c runs each slab on its member's own
 * thread and stream. replicas.c keeps the members' copies of an array in agreement. warm_up.c
 * compiles for a CPU in the background. */
#ifndef SPW_RUNTIME_TEAM_MEMBERS_H
#define SPW_RUNTIME_TEAM_MEMBERS_H

#include <stdatomic.h>

#include "device/choose.h"
#include "plan/slabs.h"
#include "runtime/team/team.h"

enum {
    /* Indices among the members. */
    LEAD = 0,
    UNASKED_CPU = 1 /* in a team that is not chosen */
};

typedef struct kept_event {
    spw_trace_event event;
    char name[64];
} kept_event;

typedef struct member {
    struct team *team;
    size_t index;
    device_facts facts;
    device *device;     /* NULL until it is opened */
    bool can_zero_copy; /* it is a CPU that can run kernels on the arrays' own memory */
    /* The lead's stream and tier are the context's. Other members point to the next two fields. */
    stream *stream;
    host_tier *tier;
    stream own_stream;
    host_tier own_tier;
    failure lost; /* once this is set, the member does nothing more */
    spw_device_report report;
    spw_report counters, counted; /* its stream's counts, and how much of them the context has */
    kept_event *events;           /* its trace, which waits for the caller's thread */
    size_t event_count, event_capacity;
    double clock_offset; /* 0 until its first event */
} member;

typedef struct team {
    spw_context *context;
    member members[MOST_DEVICES_TOGETHER];
    size_t count;
    bool is_chosen; /* by the caller; otherwise the second member is a CPU for map and reduce */
    bool has_fixed_shares;
    double shares[MOST_DEVICES_TOGETHER]; /* of the latest phase, or from SPILLWAY_SHARES */
    atomic_bool stopping;
} team;

/* How fast a kernel has run on each member while the others ran too, in bytes a second. */
typedef struct kernel_speeds {
    double rates[MOST_DEVICES_TOGETHER];
    /* A CPU's rate without the other members, which take cores and memory bandwidth from it. It is
     * 0 if that was not tried. */
    double solo_rate;
    size_t solo_cpu;
    size_t depth; /* of the phase that was timed; 0 if none was */
    uint64_t phases;
    bool leaves_some_out;
} kernel_speeds;

/* What the team keeps for a kernel. The programs themselves belong to the kernel's description. */
typedef struct team_kernel {
    bool is_built;
    bool has_program[MOST_DEVICES_TOGETHER]; /* false for the lead, and where the build failed */
    bool noted[MOST_DEVICES_TOGETHER];
    uint64_t missed_bytes; /* that a CPU could have helped with before the kernel was built */
    bool wants_warm_up;    /* for launches with this grid */
    grid grid;
    uint64_t warm_up_hash; /* of the latest request, which is not made twice */
    kernel_speeds speeds;
} team_kernel;

/* One slab of a phase, and the member that is to run it. */
typedef struct assignment {
    member *member;
    device_program *const *programs; /* the member's, by launch */
    slab slab;
    double seconds; /* that it took */
} assignment;

/* ---- members.c */

/* A member that cannot be opened is lost, with a note. */
void member_open(member *self);
/* Keeps the current message as the cause, and poisons the arrays that lose bytes. */
void member_lose(member *self);
/* Hands the member's counts and its trace to the context. */
void member_account(member *self);

static inline bool member_is_working(const member *self) {
    return self->device && !self->lost.status;
}

/* ---- admission.c */

/* How many of the oldest `count` launches the lead runs alone. If that is 0, the team runs a phase,
 * and `divisible` tells whether several members may share it. */
size_t admission_leaves(team *team, size_t count, bool *divisible);
/* Whether the launch may join a divisible phase that an earlier launch has begun. */
bool admission_follows(team *team, const launch *launch);
/* The member's program for a launch, or NULL with a note if the member cannot run the launch. */
device_program *member_program(member *member, const launch *launch);
bool launch_uses_region(const launch *launch);
/* The bytes that the launch touches in arrays that are not whole. */
uint64_t launch_cut_bytes(const launch *launch);
/* The type in which the host can combine a launch's accumulator, or SPW_TYPE_NONE. */
spw_type accumulator_type(const launch *launch, const use *use);

/* ---- assignments.c */

/* Runs assignments of different members at once. It is no failure if a device fails while another
 * member can still run its assignment: the member is then lost, and the caller must hand the
 * assignment on. */
MUST_CHECK spw_status assignments_run(const slabs *slabs, assignment *assignments, size_t count);

/* ---- replicas.c */

/* Finds or makes the member's replica, and tells it where the host's values are now. */
MUST_CHECK spw_status replica_refresh(member *member, spw_array *array, array_state **replica);
/* Tells the array what a replica has written and moved. */
MUST_CHECK spw_status replica_merge(array_state *replica, spw_array *array, span written);
/* Leaves the footprint's bytes to one member, or with NULL to the host. */
MUST_CHECK spw_status replicas_yield(team *team, const member *taker, const footprint *footprint);

#endif
