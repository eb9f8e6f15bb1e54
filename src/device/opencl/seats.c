/* PoCL 3 counts the users of a kernel's machine code under a hash of its source and options, for
 * the whole process. It miscounts, and aborts, if two queues run that code at once on ranges of
 * different widths. So each PoCL device that is open has a number, which goes into its options.
 * Numbers are reused, and with them what was compiled. */
#include <stdatomic.h>

#include "device/opencl/opencl.h"

enum {
    SEATS = 1024
};

static atomic_bool taken[SEATS];

unsigned opencl_take_seat(void) {
    unsigned seat = 0;
    while (seat < SEATS && atomic_exchange(&taken[seat], true))
        seat++;
    return seat + 1;
}

void opencl_leave_seat(unsigned seat) {
    if (seat && seat <= SEATS)
        atomic_store(&taken[seat - 1], false);
}
