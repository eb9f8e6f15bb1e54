#include "base/system.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/sizes.h"
#include "base/text.h"

#define HUGE_PAGE_BYTES (2 * MIB)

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

/* Copies what follows `prefix` on the first line that starts with it. */
static bool find_line(const char *path, const char *prefix, char *rest, size_t capacity) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[1024];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    (void)fclose(file);
    if (found) {
        line[strcspn(line, "\n")] = '\0';
        copy_string(rest, capacity, line + strlen(prefix));
    }
    return found;
}

/* UINT64_MAX if there is none, which is also what a control group's "max" means. */
static uint64_t find_number(const char *path, const char *prefix) {
    char rest[64], *end = rest;
    uint64_t value = find_line(path, prefix, rest, sizeof rest) ? strtoull(rest, &end, 10) : 0;
    return end == rest ? UINT64_MAX : value;
}

/* Batch systems put the limit on a parent of the job's own group. */
static uint64_t control_group_limit(void) {
    uint64_t limit = find_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", "");
    char group[1024], path[sizeof group + 32];
    if (!find_line("/proc/self/cgroup", "0::", group, sizeof group))
        return limit;
    for (char *slash = strchr(group, '\0'); slash; slash = strrchr(group, '/')) {
        *slash = '\0';
        (void)snprintf(path, sizeof path, "/sys/fs/cgroup%s/memory.max", group);
        limit = min_u64(limit, find_number(path, ""));
    }
    return limit;
}

uint64_t system_free_memory(void) {
    return multiply_or_max(find_number("/proc/meminfo", "MemAvailable:"), KIB);
}

uint64_t process_resident_memory(void) {
    return multiply_or_max(find_number("/proc/self/status", "VmRSS:"), KIB);
}

uint64_t system_available_memory(void) {
    uint64_t available = system_free_memory();
    long pages = sysconf(_SC_PHYS_PAGES), page_bytes = sysconf(_SC_PAGESIZE);
    if (available == UINT64_MAX && pages > 0 && page_bytes > 0)
        available = (uint64_t)pages * (uint64_t)page_bytes / 2;
    return min_u64(min_u64(available, control_group_limit()), MAX_ARRAY_BYTES);
}

const char *system_variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

void system_mend_variable(const char *name, const char *before) {
    char *now = getenv(name);
    if (now && strlen(now) < strlen(before) && strncmp(now, before, strlen(now)) == 0)
        memcpy(now, before, strlen(before) + 1);
}

static uint64_t mapped_bytes(uint64_t bytes) {
    return bytes < HUGE_PAGE_BYTES ? bytes : round_up(bytes, HUGE_PAGE_BYTES);
}

/* Results of a few bytes come and go often, and mapping one takes longer than a small kernel. */
static spw_status allocate_one_page(char **page) {
    char *taken = aligned_alloc(PAGE_BYTES, PAGE_BYTES);
    if (!taken)
        return fail_no_memory();
    *page = memset(taken, 0, PAGE_BYTES);
    return SPW_OK;
}

/* Huge pages fault and pin many times faster, and need aligned addresses. */
spw_status pages_allocate(uint64_t bytes, char **pages) {
    if (bytes <= PAGE_BYTES)
        return allocate_one_page(pages);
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

void pages_free(char *pages, uint64_t bytes) {
    if (bytes <= PAGE_BYTES)
        free(pages);
    else if (pages)
        (void)munmap(pages, mapped_bytes(bytes));
}

spw_status library_load(const char *variable, const char *const *names,
                        const library_symbol *symbols, size_t count, void *table) {
    const char *const chosen[] = {system_variable(variable), NULL};
    if (chosen[0])
        names = chosen;
    void *library = NULL;
    for (size_t i = 0; !library && names[i]; i++) {
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
        if (!library && i == 0)
            set_message("%s", dlerror());
    }
    if (!library)
        return SPW_ERROR_NO_DEVICE;
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return fail(SPW_ERROR_NO_DEVICE, "%s is too old: it lacks %s", names[0],
                        symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return SPW_OK;
}

const char *library_path(const void *table, size_t offset) {
    void *address;
    memcpy(&address, (const char *)table + offset, sizeof address);
    Dl_info found;
    return dladdr(address, &found) ? found.dli_fname : NULL;
}
