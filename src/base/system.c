#include "base/system.h"

#include <dlfcn.h>
#include <limits.h>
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
/* A group that is at its limit still gets by on this much, since the kernel then reclaims more. */
#define LEAST_ROOM (16 * MIB)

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

/* The files of the memory controller in one version of control groups. */
typedef struct group_files {
    const char *file_system;
    const char *controller; /* as /proc/self/cgroup and the mount's options list it */
    const char *limit, *usage;
    const char *other_limit_file, *other_limit_key;
    const char *reclaimable_keys[3]; /* in memory.stat */
} group_files;

/* The hierarchical limit of version 1 covers the ancestors that a container cannot see. Above
 * memory.high, version 2 slows a process almost to a halt. */
static const group_files group_versions[] = {
    {"cgroup",
     "memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     "memory.stat",
     "hierarchical_memory_limit ",
     {"total_inactive_file ", "total_active_file "}},
    {"cgroup2",
     "",
     "memory.max",
     "memory.current",
     "memory.high",
     "",
     {"inactive_file ", "active_file ", "slab_reclaimable "}},
};

static uint64_t group_number(const char *folder, const char *name, const char *key,
                             uint64_t if_absent) {
    char path[PATH_MAX];
    uint64_t value = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX
                         ? find_number(path, key)
                         : UINT64_MAX;
    return value == UINT64_MAX ? if_absent : value;
}

static uint64_t room_in_group(const group_files *files, const char *folder) {
    uint64_t limit =
        min_u64(group_number(folder, files->limit, "", UINT64_MAX),
                group_number(folder, files->other_limit_file, files->other_limit_key, UINT64_MAX));
    /* Version 1 spells "no limit" as a number near 2^63. */
    if (limit > MAX_ARRAY_BYTES)
        return UINT64_MAX;
    uint64_t used = group_number(folder, files->usage, "", 0);
    for (size_t i = 0; i < COUNT_OF(files->reclaimable_keys) && files->reclaimable_keys[i]; i++)
        used = subtract_or_zero(used,
                                group_number(folder, "memory.stat", files->reclaimable_keys[i], 0));
    return max_u64(subtract_or_zero(limit, used), min_u64(limit, LEAST_ROOM));
}

static bool is_in_list(const char *word, char *list) {
    while (list)
        if (strcmp(strsep(&list, ","), word) == 0)
            return true;
    return false;
}

static FILE *open_own(const char *root, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/proc/self/%s", root, name) < PATH_MAX ? fopen(path, "re")
                                                                                 : NULL;
}

/* A line reads "4:cpu,memory:/slurm/uid_1000/job_7", or "0::/system.slice/job_7" in version 2. */
static bool find_own_group(const char *root, const group_files *files, char group[PATH_MAX]) {
    FILE *file = open_own(root, "cgroup");
    char line[PATH_MAX];
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file)) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        found = rest && is_in_list(files->controller, controllers);
        if (found)
            copy_string(group, PATH_MAX, strsep(&rest, "\n"));
    }
    if (file)
        (void)fclose(file);
    return found;
}

/* mountinfo spells spaces and backslashes, which systemd's names often have, in octal. */
static char *unescape(char *path) {
    for (char *at = path; at && (at = strchr(at, '\\')); at++)
        if (strspn(at + 1, "01234567") >= 3) {
            *at = (char)((at[1] - '0') * 64 + (at[2] - '0') * 8 + (at[3] - '0'));
            memmove(at + 1, at + 4, strlen(at + 4) + 1);
        }
    return path;
}

/* A line of mountinfo reads "40 36 0:36 TOP MOUNT_POINT rw - cgroup none rw,memory". In a container
 * TOP is the container's own group. Batch systems put the limit on an ancestor of a task's group,
 * so every group up to the mount point counts. */
static uint64_t room_under_mount(const char *root, const group_files *files, const char *group,
                                 char *line) {
    char *kind = strstr(line, " - "), *top = NULL, folder[PATH_MAX];
    if (!kind)
        return UINT64_MAX;
    kind += strlen(" - ");
    const char *file_system = strsep(&kind, " ");
    (void)strsep(&kind, " ");
    if (strcmp(file_system, files->file_system) != 0 ||
        (*files->controller && !is_in_list(files->controller, strsep(&kind, "\n"))))
        return UINT64_MAX;
    for (int field = 0; field < 4; field++)
        top = strsep(&line, " ");
    const char *mount_point = unescape(strsep(&line, " "));
    if (!unescape(top) || !mount_point)
        return UINT64_MAX;
    size_t hidden = strcmp(top, "/") ? strlen(top) : 0;
    bool holds_group = !strncmp(group, top, hidden) && (!group[hidden] || group[hidden] == '/');
    if (!holds_group ||
        snprintf(folder, sizeof folder, "%s%s%s", root, mount_point, group + hidden) >= PATH_MAX)
        return UINT64_MAX;
    char *below_mount = folder + strlen(root) + strlen(mount_point);
    uint64_t room = UINT64_MAX;
    for (char *end = strchr(below_mount, '\0'); end; end = strrchr(below_mount, '/')) {
        *end = '\0';
        room = min_u64(room, room_in_group(files, folder));
    }
    return room;
}

uint64_t control_group_room(const char *root) {
    uint64_t room = UINT64_MAX;
    for (size_t i = 0; i < COUNT_OF(group_versions); i++) {
        const group_files *files = &group_versions[i];
        char group[PATH_MAX], line[PATH_MAX];
        FILE *mounts = find_own_group(root, files, group) ? open_own(root, "mountinfo") : NULL;
        while (mounts && fgets(line, sizeof line, mounts))
            room = min_u64(room, room_under_mount(root, files, group, line));
        if (mounts)
            (void)fclose(mounts);
    }
    return room;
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
    return min_u64(min_u64(available, control_group_room("")), MAX_ARRAY_BYTES);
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
