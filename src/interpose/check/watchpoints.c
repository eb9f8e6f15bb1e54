/* Hardware watchpoints through perf_event_open, and the signal handler that they set off. */
#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/system.h"
#include "interpose/check/host_access.h"

#define TRIP_SIGNAL (SIGRTMAX - 5)

enum {
    DATA_WATCHPOINTS = 3, /* the fourth register watches `free` */
    ALWAYS_WATCHED = 4,
    FREE_SETTINGS = 48,
    SETTINGS_A_SECOND = 100,
    TRIAL_TOUCHES = 8,
    MOST_TRIPS = 256 /* the driver's own accesses cost a signal each */
};

typedef struct watchpoint {
    atomic_bool live;
    int descriptor;
    unsigned trips;
    uint64_t rank; /* the lowest is displaced first */
    watched_range range;
} watchpoint;

static watchpoint on_data[DATA_WATCHPOINTS], on_free;
static uint64_t times_set;

bool watchpoints_affordable(void) {
    static double start;
    if (times_set == 0)
        start = system_seconds();
    return times_set < FREE_SETTINGS ||
           (double)(times_set - FREE_SETTINGS) < (system_seconds() - start) * SETTINGS_A_SECOND;
}

bool watchpoint_is_due(finding_record *alarm) {
    uint64_t occasion = ++alarm->occasions;
    return alarm->certainty == DORMANT &&
           (occasion <= ALWAYS_WATCHED || (occasion & (occasion - 1)) == 0) &&
           watchpoints_affordable();
}

/* NULL unless the thread stands at the first instruction of `free`. */
static void *block_being_freed(const ucontext_t *stopped) {
#if defined(__x86_64__)
    const greg_t *registers = stopped->uc_mcontext.gregs;
    return (uintptr_t)registers[REG_RIP] == (uintptr_t)free
               ? as_pointer((uintptr_t)registers[REG_RDI])
               : NULL;
#else
    (void)stopped;
    return NULL;
#endif
}

static bool trips(watchpoint *self, int descriptor) {
    if (!self->live || self->descriptor != descriptor)
        return false;
    if (++self->trips == MOST_TRIPS)
        (void)ioctl(descriptor, PERF_EVENT_IOC_DISABLE, 0);
    return !current_call;
}

static void on_trip(int number, siginfo_t *about, void *stopped) {
    (void)number;
    void *block = trips(&on_free, about->si_fd) ? block_being_freed(stopped) : NULL;
    for (size_t i = 0; i < DATA_WATCHPOINTS; i++) {
        const watched_range *what = &on_data[i].range;
        if (block && on_data[i].live && what->freed &&
            what->addresses.begin - (uintptr_t)block < malloc_usable_size(block))
            what->freed->certainty = PROVEN;
        if (trips(&on_data[i], about->si_fd) && !(what->freed && what->freed->certainty == PROVEN))
            what->touched->certainty = PROVEN;
    }
}

/* The signal must be ours alone, and must arrive at once. */
static bool signal_is_usable(void) {
    struct sigaction now, ours = {.sa_sigaction = on_trip, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigset_t blocked;
    if (pthread_sigmask(SIG_BLOCK, NULL, &blocked) != 0 || sigismember(&blocked, TRIP_SIGNAL) ||
        sigaction(TRIP_SIGNAL, NULL, &now) != 0)
        return false;
    return now.sa_sigaction == on_trip ||
           (now.sa_handler == SIG_DFL && sigaction(TRIP_SIGNAL, &ours, NULL) == 0);
}

static void disarm(watchpoint *self) {
    if (atomic_exchange(&self->live, false))
        (void)close(self->descriptor);
}

static bool arm(watchpoint *self, uint32_t type, uintptr_t address, uint64_t bytes) {
    struct perf_event_attr breakpoint = {.type = PERF_TYPE_BREAKPOINT,
                                         .size = sizeof breakpoint,
                                         .bp_type = type,
                                         .bp_addr = address,
                                         .bp_len = bytes,
                                         .sample_period = 1,
                                         .exclude_kernel = 1,
                                         .exclude_hv = 1};
    int opened = (int)syscall(SYS_perf_event_open, &breakpoint, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (opened < 0)
        return false;
    struct f_owner_ex thread = {F_OWNER_TID, (pid_t)syscall(SYS_gettid)};
    self->descriptor = opened;
    self->trips = 0;
    self->live = true;
    if (fcntl(opened, F_SETSIG, TRIP_SIGNAL) != 0 || fcntl(opened, F_SETOWN_EX, &thread) != 0 ||
        fcntl(opened, F_SETFL, O_ASYNC) != 0)
        disarm(self);
    return self->live;
}

/* Watches the widest aligned word at `offset` that lies wholly inside the range. */
static bool set_one(const watched_range *what, size_t offset, uint64_t rank) {
    watchpoint *chosen = &on_data[0];
    for (size_t i = 1; i < DATA_WATCHPOINTS; i++)
        if (chosen->live && (!on_data[i].live || on_data[i].rank < chosen->rank))
            chosen = &on_data[i];
    if (chosen->live && chosen->rank >= rank)
        return false;
    disarm(chosen);
    uintptr_t start = what->addresses.begin, address = start + offset;
    uint64_t width = sizeof(uint64_t);
    while (round_down(address, width) < start ||
           round_down(address, width) + width > what->addresses.end)
        width /= 2;
    chosen->range = *what;
    chosen->rank = rank;
    return arm(chosen, what->writes_only ? HW_BREAKPOINT_W : HW_BREAKPOINT_RW,
               round_down(address, width), width);
}

/* Some virtual machines grant a watchpoint and never set it off. This runs inside a call, where a
 * trip is only counted. */
static bool watchpoints_fire(void) {
    static volatile long word;
    static bool tried, fire;
    if (tried)
        return fire;
    tried = true;
    watchpoint *trial = &on_data[0];
    if (!arm(trial, HW_BREAKPOINT_W, (uintptr_t)&word, sizeof word))
        return false;
    for (int i = 0; !fire && i < TRIAL_TOUCHES; i++) {
        word++;
        atomic_signal_fence(memory_order_seq_cst);
        fire = trial->trips > 0;
    }
    disarm(trial);
    return fire;
}

/* Each range's first word outranks any other word, and a newer range an older one. */
bool watchpoints_set(const watched_range *what) {
    uint64_t age = ++times_set, first_word = UINT64_C(1) << 62, bytes = span_bytes(what->addresses);
    if (!bytes)
        return true;
    if (!signal_is_usable() || !watchpoints_fire() || !set_one(what, 0, first_word + age)) {
        report_gap(NULL, "this system offers no hardware watchpoints (perf_event_open), so host "
                         "reads of memory that belongs to the device were not seen");
        return false;
    }
    if (bytes > sizeof(uint64_t) && set_one(what, bytes - 1, age))
        (void)set_one(what, bytes / 2, age);
    if (what->freed && !on_free.live)
        (void)arm(&on_free, HW_BREAKPOINT_X, (uintptr_t)free, sizeof(long));
    return true;
}

void watchpoints_clear(const void *owner) {
    bool free_matters = false;
    for (size_t i = 0; i < DATA_WATCHPOINTS; i++) {
        if (on_data[i].range.owner == owner)
            disarm(&on_data[i]);
        free_matters |= on_data[i].live && on_data[i].range.freed;
    }
    if (!free_matters)
        disarm(&on_free);
}
