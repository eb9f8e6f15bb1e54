#include "base/machine.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"

spw_status paths_visit(const char *folder, const char *pattern,
                       spw_status (*visit)(void *user, const char *path), void *user) {
    text whole = {0};
    for (const char *c = folder; *c; c++)
        text_printf(&whole, strchr("*?[\\", *c) ? "\\%c" : "%c", *c);
    text_printf(&whole, "%s%s", ends_with(folder, "/") ? "" : "/", pattern);
    glob_t found = {0};
    spw_status status = text_status(&whole);
    if (!status && glob(whole.bytes, 0, NULL, &found) == GLOB_NOSPACE)
        status = fail_no_memory();
    for (size_t i = 0; !status && i < found.gl_pathc; i++)
        status = visit(user, found.gl_pathv[i]);
    globfree(&found);
    text_free(&whole);
    return status;
}

ssize_t file_read_start(const char *path, void *to, size_t capacity) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return -1;
    ssize_t length = read(descriptor, to, capacity);
    (void)close(descriptor);
    return length;
}

bool file_first_line(const char *path, char *line, size_t capacity) {
    ssize_t length = file_read_start(path, line, capacity - 1);
    line[length > 0 ? length : 0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return length >= 0;
}

uint64_t file_find_number(const char *path, const char *prefix) {
    FILE *file = fopen(path, "re");
    if (!file)
        return UINT64_MAX;
    char line[1024], *end = NULL;
    const char *rest = NULL;
    while (!rest && fgets(line, sizeof line, file))
        rest = after_prefix(line, prefix);
    (void)fclose(file);
    uint64_t value = rest ? strtoull(rest, &end, 10) : 0;
    return end == rest ? UINT64_MAX : value;
}

/* ---- Control groups, through which containers and batch systems limit a process's memory */

/* A group that is at its limit still gets by on this much, since the kernel then reclaims more. */
#define LEAST_ROOM (16 * MIB)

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

/* A file that holds "max" has no number, and so gives `if_absent` too. */
static uint64_t group_number(const char *folder, const char *name, const char *key,
                             uint64_t if_absent) {
    char path[PATH_MAX];
    uint64_t value = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX
                         ? file_find_number(path, key)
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
        found = rest && has_word(controllers, ',', files->controller);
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
    if (!same_string(file_system, files->file_system) ||
        (*files->controller && !has_word(strsep(&kind, "\n"), ',', files->controller)))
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
