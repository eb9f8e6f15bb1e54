/* A library to preload, for tests of code that measures time. The monotonic clock of each thread
 * then advances only when that thread sleeps, which takes no real time, or reads the clock. So what
 * is measured is the fault layer's delays, however busy the machine is. */
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static _Thread_local int64_t microseconds;

int usleep(useconds_t length) {
    microseconds += length;
    return 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (clock != CLOCK_MONOTONIC)
        return (int)syscall(SYS_clock_gettime, clock, now);
    microseconds++;
    *now = (struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000};
    return 0;
}
