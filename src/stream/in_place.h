/* Running a launch on the arrays' own memory, where the device is the host's processor. */
#ifndef SPW_STREAM_IN_PLACE_H
#define SPW_STREAM_IN_PLACE_H

#include "stream/stream.h"

/* Whether these bytes lie in the array's own memory, aligned as a kernel may assume. */
bool in_place_reaches(const storage *storage, span bytes, uint64_t alignment);

/* Runs the launch's groups and waits. Its arrays must be flat and within reach, and no device may
 * hold newer values of what it touches, or any of what it writes. */
MUST_CHECK spw_status in_place_run(stream *stream, launch *launch);

#endif
