/* Running a launch on the arrays' own memory, where the device is the host's processor. There is no
 * plan: each tile borrows the exact spans that it touches as its buffers. */
#ifndef SPW_STREAM_ZERO_COPY_H
#define SPW_STREAM_ZERO_COPY_H

#include "stream/stream.h"

/* Whether these bytes lie in the array's own memory, aligned as a kernel may assume. */
bool zero_copy_can_use(const array_state *state, span bytes, uint64_t alignment);

/* Runs the launch's groups and waits. Its arrays must be flat, and zero_copy_can_use must allow
 * them. No device may hold newer values of what the launch touches, or any values of what it
 * writes. */
MUST_CHECK spw_status zero_copy_run(stream *stream, launch *launch);

#endif
