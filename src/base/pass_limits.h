/* Figures that the planner and the MPI library must agree on, since each rank's pass becomes a pass
 * of its device. */
#ifndef SPW_BASE_PASS_LIMITS_H
#define SPW_BASE_PASS_LIMITS_H

enum {
    /* The most launches in a pass: more than enough to hide any bus, and quick enough to plan. */
    MOST_DEPTH = 512,
    /* A byte's place in a buffer or a slice equals its place in its array modulo this, so that
     * loads are as aligned as in a plain launch. */
    ALIGNMENT = 256
};

#endif
