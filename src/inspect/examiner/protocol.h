/* What the examiner, the doctor's child process, writes to its parent. Each line is one letter and
 * its fields, which each follow a tab. */
#ifndef SPW_INSPECT_EXAMINER_PROTOCOL_H
#define SPW_INSPECT_EXAMINER_PROTOCOL_H

enum {
    LINE_FINDING = 'F', /* a message, and a fix if the finding is a problem */
    LINE_DEVICE = 'D',  /* a device's id and name, and for a GPU its vendor's number */
    LINE_END = 'E'      /* the examiner survived its task */
};

/* The layer probe sets this environment variable when it is loaded. */
#define LAYER_PROBE_VARIABLE "SPILLWAY_LAYER_PROBED"

#endif
