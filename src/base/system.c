#include "base/system.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/machine.h"
#include "base/settings.h"
#include "base/sizes.h"

#define HUGE_PAGE_BYTES (2 * MIB)
#define LINE_BYTES 64

double system_seconds(void) {
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

unsigned system_cores(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return (unsigned)CPU_COUNT(&allowed);
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (unsigned)online : 1;
}

/* glibc has gettid only from version 2.30 on. */
bool is_main_thread(void) {
    return syscall(SYS_gettid) == getpid();
}

const char *system_variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

void system_mend_variable(const char *name, const char *before) {
    char *now = getenv(name);
    if (now && strlen(now) < strlen(before) && starts_with(before, now))
        memcpy(now, before, strlen(before) + 1);
}

uint64_t system_free_memory(void) {
    return multiply_or_max(file_find_number("/proc/meminfo", "MemAvailable:"), KIB);
}

uint64_t process_resident_memory(void) {
    return multiply_or_max(file_find_number("/proc/self/status", "VmRSS:"), KIB);
}

uint64_t resource_limit(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX
                                                                               : limit.rlim_cur;
}

static uint64_t room_below_limit(int resource, const char *status_key) {
    const uint64_t limit = resource_limit(resource);
    if (limit == UINT64_MAX)
        return UINT64_MAX;
    uint64_t used = file_find_number("/proc/self/status", status_key);
    return subtract_or_zero(limit, used == UINT64_MAX ? 0 : multiply_or_max(used, KIB));
}

uint64_t process_mappable_memory(void) {
    return min_u64(room_below_limit(RLIMIT_AS, "VmSize:"),
                   room_below_limit(RLIMIT_DATA, "VmData:"));
}

uint64_t system_available_memory(void) {
    uint64_t available = system_free_memory();
    long pages = sysconf(_SC_PHYS_PAGES), page_bytes = sysconf(_SC_PAGESIZE);
    if (available == UINT64_MAX && pages > 0 && page_bytes > 0)
        available = (uint64_t)pages * (uint64_t)page_bytes / 2;
    return min_u64(min_u64(available, control_group_room("")), MAX_ARRAY_BYTES);
}

static uint64_t mapped_bytes(uint64_t bytes) {
    return bytes < HUGE_PAGE_BYTES ? bytes : round_up(bytes, HUGE_PAGE_BYTES);
}

/* Huge pages fault and pin many times faster, and need aligned addresses. */
spw_status pages_allocate(uint64_t bytes, char **pages) {
    /* Results of a few bytes come and go often, and mapping a page takes longer than a small
     * kernel. */
    if (bytes <= PAGE_BYTES) {
        char *page = aligned_alloc(PAGE_BYTES, PAGE_BYTES);
        if (page)
            *pages = memset(page, 0, PAGE_BYTES);
        return page ? SPW_OK : fail_no_memory();
    }
    uint64_t length = mapped_bytes(bytes), slack = bytes < HUGE_PAGE_BYTES ? 0 : HUGE_PAGE_BYTES;
    char *start =
        mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return fail(
            SPW_ERROR_HOST_MEMORY,
            "cannot allocate %s of host memory; a lower %s sends arrays to scratch files instead",
            sized(bytes).text, setting_name(SETTING_HOST_MEMORY));
    if (slack) {
        uint64_t skipped = round_up((uintptr_t)start, slack) - (uintptr_t)start;
        if (skipped)
            (void)munmap(start, skipped);
        start += skipped;
        (void)munmap(start + length, slack - skipped);
        (void)madvise(start, length, MADV_HUGEPAGE);
    }
    *pages = start;
    return SPW_OK;
}

void pages_discard(char *start, uint64_t bytes) {
    uint64_t skipped = round_up((uintptr_t)start, PAGE_BYTES) - (uintptr_t)start;
    if (bytes > skipped)
        (void)madvise(start + skipped, round_down(bytes - skipped, PAGE_BYTES), MADV_DONTNEED);
}

void pages_free(char *pages, uint64_t bytes) {
    if (bytes <= PAGE_BYTES)
        free(pages);
    else if (pages)
        (void)munmap(pages, mapped_bytes(bytes));
}

void copy_past_cache(char *to, const char *from, size_t bytes) {
    size_t done = 0;
#ifdef __SSE2__
    done = min_u64(round_up((uintptr_t)to, LINE_BYTES) - (uintptr_t)to, bytes);
    memcpy(to, from, done);
    for (size_t end = done + round_down(bytes - done, LINE_BYTES); done < end;
         done += sizeof(__m128i))
        _mm_stream_si128((void *)(to + done), _mm_loadu_si128((const void *)(from + done)));
    /* Atomics alone do not order such stores. */
    _mm_sfence();
#endif
    memcpy(to + done, from + done, bytes - done);
}
