/* A timeline in the Chrome trace format, written as it happens so that it costs no memory. */
#ifndef SPW_CLI_OUTPUT_TRACE_H
#define SPW_CLI_OUTPUT_TRACE_H

#include "cli/output/destinations.h"

/* Close `file` in the end, whether or not the trace was committed. */
typedef struct trace {
    atomic_file file;
    double opened;
    double shift; /* from the device's clock to seconds since the opening; NaN until an event */
    int error;    /* the errno of the first write that failed */
    size_t device_count; /* of devices whose tracks have been named */
} trace;

outcome trace_open(trace *self, const char *path);
void trace_add(trace *self, const spw_trace_event *event);

/* Fails if anything so far could not be written. */
outcome trace_flush(trace *self);
outcome trace_commit(trace *self);

#endif
