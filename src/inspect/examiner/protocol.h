/* The examiner is the doctor's child process. Its arguments are a task, the task's subject, and any
 * number of NAME=VALUE for its environment. Each line of its answer is one letter and its fields,
 * which each follow a tab. */
#ifndef SPW_INSPECT_EXAMINER_PROTOCOL_H
#define SPW_INSPECT_EXAMINER_PROTOCOL_H

enum {
    LINE_FINDING = 'F', /* a message, and a fix if the finding is a problem */
    /* The next four have a message, and the fix for when the doctor finds no other cause. A
     * fourth field marks a fix as specific, which a limit that is merely low does not displace. */
    LINE_FAILURE = 'X', /* a driver failed, perhaps for lack of a folder or a resource */
    LINE_MISSING = 'M', /* the library is not there */
    LINE_EMPTY =
        'N', /* a driver offers nothing; unless the cause is plain, a third field names it */
    LINE_NO_PLATFORM = 'P', /* the loader has no driver that works */

    LINE_LOADER = 'L',  /* the OpenCL loader's path, and the name that it gives */
    LINE_LIBRARY = 'O', /* the path of a library that is loaded once the loader has started */
    LINE_DEVICE = 'D',  /* a device's id, name and platform, and for a GPU its vendor's number */
    LINE_WORKS = 'W',   /* the device ran its kernel correctly */
    LINE_END = 'E'      /* the examiner survived its task */
};

/* The layer probe sets this environment variable when it is loaded. */
#define LAYER_PROBE_VARIABLE "SPILLWAY_LAYER_PROBED"

#endif
