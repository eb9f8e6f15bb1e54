/* The resource limits that can explain a driver's failure. A hard limit cannot be lifted for a
 * second try, so a limit is judged by the signs that it leaves and by what drivers need. */
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/sizes.h"
#include "base/system.h"
#include "inspect/doctor/doctor.h"

/* Two to four times what PoCL needs for the small kernel. A driver for the CPU starts a thread for
 * each core, and each thread reserves a stack and a heap. */
#define NEEDED_BYTES GIB
#define NEEDED_ADDRESSES_PER_CORE (160 * MIB)
#define NEEDED_DATA_PER_CORE (32 * MIB)
#define NEEDED_STACK_BYTES (512 * KIB)
#define NEEDED_THREADS (2 * system_cores() + 8)
/* Above these, a driver that meets the limit gets far enough to say so. */
#define NEEDED_OPEN_FILES 16
#define NEEDED_FILE_BYTES (64 * KIB)

#define NO_LIMIT UINT64_MAX

/* Drivers and their tools print errors in English, whatever the caller's locale is. */
static bool tells_of_memory(const char *words) {
    static const char *const signs[] = {
        "cannot allocate memory", "bad_alloc",     "out of memory",    "out_of_memory",
        "out_of_host_memory",     "enough memory", "memory exhausted", "failed to map segment"};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strcasestr(words, signs[i]))
            return true;
    return false;
}

static void *wait_at_gate(void *gate) {
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/* The limit on processes counts all of a user's threads, and a control group has its own, so only a
 * trial tells what is left. The stacks are small, so that no limit on memory interferes. */
static bool lacks_threads(unsigned wanted) {
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_attr_t attributes;
    pthread_t *threads = calloc(wanted, sizeof *threads);
    if (!threads || pthread_attr_init(&attributes) != 0) {
        free(threads);
        return false;
    }
    sigset_t all, before;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_mutex_lock(&gate);
    unsigned started = 0;
    int error = pthread_attr_setstacksize(&attributes, 256 * KIB);
    while (!error && started < wanted) {
        error = pthread_create(&threads[started], &attributes, wait_at_gate, &gate);
        started += !error;
    }
    pthread_mutex_unlock(&gate);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    while (started)
        (void)pthread_join(threads[--started], NULL);
    (void)pthread_attr_destroy(&attributes);
    free(threads);
    return error == EAGAIN;
}

/* The limit does not bind root, nor a user who is allowed more threads than the whole system has.
 */
static bool may_meet_process_limit(void) {
    struct sysinfo system;
    return getuid() != 0 && resource_limit(RLIMIT_NPROC) != NO_LIMIT &&
           (sysinfo(&system) != 0 || resource_limit(RLIMIT_NPROC) < system.procs + NEEDED_THREADS);
}

/* ---- One judgement for each limit ------------------------------------------------------------ */

typedef enum limit_evidence {
    EVIDENCE_NONE,
    EVIDENCE_LOW_VALUE, /* drivers are known to fail at such a value */
    EVIDENCE_SIGN       /* the symptom points to this limit */
} limit_evidence;

static limit_evidence weigh(bool has_sign, bool is_low) {
    return has_sign ? EVIDENCE_SIGN : is_low ? EVIDENCE_LOW_VALUE : EVIDENCE_NONE;
}

static bool tells_of_failed_start(const driver_symptom *seen) {
    return strstr(seen->words, "Resource temporarily unavailable");
}

static bool is_memory_low(int resource, const driver_symptom *seen) {
    uint64_t limit = resource_limit(resource), stack = resource_limit(RLIMIT_STACK);
    /* NVIDIA's OpenCL reserves more addresses than the machine has memory, and fails silently. */
    if (resource == RLIMIT_AS && strcasestr(seen->driver, "nvidia") &&
        limit / 4 < system_free_memory())
        return limit != NO_LIMIT;
    /* Each thread's stack is as large as a finite limit on the stack. */
    uint64_t per_core =
        add_or_max(stack == NO_LIMIT ? 0 : stack,
                   resource == RLIMIT_AS ? NEEDED_ADDRESSES_PER_CORE : NEEDED_DATA_PER_CORE);
    return limit < add_or_max(NEEDED_BYTES, multiply_or_max(per_core, system_cores()));
}

/* If only one of the two limits on memory is low, the other is not to blame. */
static limit_evidence judge_memory(int resource, int other, const driver_symptom *seen) {
    bool is_low = is_memory_low(resource, seen);
    return weigh((tells_of_memory(seen->words) && (is_low || !is_memory_low(other, seen))) ||
                     (tells_of_failed_start(seen) && is_low),
                 is_low);
}

static limit_evidence judge_addresses(const driver_symptom *seen) {
    return judge_memory(RLIMIT_AS, RLIMIT_DATA, seen);
}

static limit_evidence judge_data(const driver_symptom *seen) {
    return judge_memory(RLIMIT_DATA, RLIMIT_AS, seen);
}

static limit_evidence judge_threads(const driver_symptom *seen) {
    return lacks_threads(NEEDED_THREADS) ? weigh(tells_of_failed_start(seen), true) : EVIDENCE_NONE;
}

static limit_evidence judge_processes(const driver_symptom *seen) {
    return may_meet_process_limit() ? judge_threads(seen) : EVIDENCE_NONE;
}

static limit_evidence judge_open_files(const driver_symptom *seen) {
    return weigh(strstr(seen->words, "Too many open files"),
                 resource_limit(RLIMIT_NOFILE) < NEEDED_OPEN_FILES);
}

static limit_evidence judge_file_size(const driver_symptom *seen) {
    return weigh(seen->end.signal == SIGXFSZ || strstr(seen->words, "File too large") ||
                     strstr(seen->words, "File size limit exceeded"),
                 !seen->end.signal && resource_limit(RLIMIT_FSIZE) < NEEDED_FILE_BYTES);
}

/* A small stack overflows, and with a huge one no thread can start. */
static limit_evidence judge_stack(const driver_symptom *seen) {
    uint64_t limit = resource_limit(RLIMIT_STACK);
    return weigh(tells_of_failed_start(seen) && limit > system_free_memory(),
                 seen->end.signal == SIGSEGV && limit < NEEDED_STACK_BYTES);
}

/* At the hard limit the signal is SIGKILL. */
static limit_evidence judge_time(const driver_symptom *seen) {
    bool is_spent = seen->end.processor_seconds > 0.9 * (double)resource_limit(RLIMIT_CPU);
    return weigh(seen->end.signal == SIGXCPU || (seen->end.signal == SIGKILL && is_spent), false);
}

/* ---- Naming the limits ----------------------------------------------------------------------- */

static const struct process_limit {
    int resource;
    char flag; /* of `ulimit` */
    const char *subject;
    const char *unit;   /* NULL for bytes */
    const char *enough; /* a value for `ulimit`; NULL for a count, which is raised */
    limit_evidence (*judge)(const driver_symptom *seen);
} process_limits[] = {
    {RLIMIT_AS, 'v', "the address space", NULL, "unlimited", judge_addresses},
    {RLIMIT_DATA, 'd', "a process's data", NULL, "unlimited", judge_data},
    {RLIMIT_NPROC, 'u', "all your processes and threads", "", NULL, judge_processes},
    {RLIMIT_NOFILE, 'n', "the open files", "", NULL, judge_open_files},
    {RLIMIT_FSIZE, 'f', "the size of files", NULL, "unlimited", judge_file_size},
    {RLIMIT_STACK, 's', "every thread's stack", NULL, "8192", judge_stack},
    {RLIMIT_CPU, 't', "the processor time", " s", "unlimited", judge_time},
};

static const char *because(limit_evidence least) {
    return least == EVIDENCE_SIGN ? ", because" : ", probably because";
}

static bool find_process_limits(const driver_symptom *seen, limit_evidence least, text *message,
                                text *fix) {
    for (size_t i = 0; i < COUNT_OF(process_limits); i++) {
        const struct process_limit *each = &process_limits[i];
        uint64_t value = resource_limit(each->resource);
        if (value == NO_LIMIT || each->judge(seen) < least)
            continue;
        text_printf(message, "%s `ulimit -%c` limits %s to ", fix->length ? " and" : because(least),
                    each->flag, each->subject);
        if (each->unit)
            text_printf(message, "%" PRIu64 "%s", value, each->unit);
        else
            text_printf(message, "%s", sized(value).text);
        text_printf(fix, "%s `ulimit -%c ", fix->length ? " and" : "run", each->flag);
        if (each->enough)
            text_printf(fix, "%s`", each->enough);
        else
            text_printf(fix, "%" PRIu64 "`", max_u64(2 * value, 1024));
    }
    if (fix->length)
        text_printf(fix,
                    "; if the shell refuses, raise the limit where it is set: a start-up "
                    "script, /etc/security/limits.conf, or the options of the job or container");
    return fix->length;
}

static bool find_thread_limit(const driver_symptom *seen, limit_evidence least, text *message,
                              text *fix) {
    if (judge_threads(seen) < least)
        return false;
    text_printf(message, "%s hardly any more threads can start", because(least));
    text_printf(fix, "end some processes, or raise the control group's pids.max, as with Docker's "
                     "--pids-limit or systemd's TasksMax");
    return true;
}

/* A control group does not refuse memory. It kills the driver, or the driver's linker. */
static bool find_memory_group(const doctor *self, const driver_symptom *seen, text *message,
                              text *fix) {
    bool was_killed = seen->end.signal == SIGKILL || strstr(seen->words, "command: Killed");
    uint64_t room = was_killed ? control_group_room(self->root) : NO_LIMIT;
    if (room >= NEEDED_BYTES)
        return false;
    text_printf(message, ", probably because its control group (cgroup) leaves only %s of memory",
                sized(room).text);
    text_printf(fix, "give the job or container more memory, as with Slurm's --mem, Docker's "
                     "-m or systemd's MemoryMax");
    return true;
}

bool doctor_find_limit(const doctor *self, const driver_symptom *seen, bool needs_sign,
                       text *message, text *fix) {
    /* A low limit makes calls fail. It does not kill. */
    limit_evidence least =
        needs_sign || seen->end.signal == SIGKILL ? EVIDENCE_SIGN : EVIDENCE_LOW_VALUE;
    return find_process_limits(seen, least, message, fix) ||
           find_thread_limit(seen, least, message, fix) ||
           find_memory_group(self, seen, message, fix);
}
