/* The memory that control groups leave, on made-up trees of /proc and /sys. */
#include <stdio.h>
#include <stdlib.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "unit.h"

#define V1_MOUNTS                                                                                  \
    "36 27 0:32 / /sys/fs/cgroup ro - tmpfs tmpfs ro,mode=755\n"                                   \
    "37 36 0:33 / /sys/fs/cgroup/cpu rw shared:8 - cgroup cgroup rw,cpu\n"                         \
    "40 36 0:36 / /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,memory\n"                   \
    "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
#define V2_MOUNTS "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_NO_LIMIT "9223372036854771712\n"
#define V1_JOB "sys/fs/cgroup/memory/slurm/uid_1000/job_7"
#define V2_JOB "sys/fs/cgroup/system.slice/job_7"

static char root[PATH_MAX];

void set_up(void) {
    strcpy(root, "groups-XXXXXX");
    assert_non_null(mkdtemp(root));
}

void tear_down(void) {
    remove_tree(root);
}

static void put(const char *name, const char *contents) {
    text path = {0}, folder = {0};
    text_printf(&path, "%s/%s", root, name);
    path_directory(path.bytes, &folder);
    assert_true(directory_create(folder.bytes));
    FILE *file = fopen(path.bytes, "w");
    assert_true(file && fputs(contents, file) >= 0 && fclose(file) == 0);
    text_free(&path);
    text_free(&folder);
}

static void join_slurm_job(void) {
    put("proc/self/mountinfo", V1_MOUNTS);
    put("proc/self/cgroup", "5:cpu:/\n4:memory:/slurm/uid_1000/job_7/step_0/task_0\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", V1_NO_LIMIT);
    put(V1_JOB "/step_0/task_0/memory.limit_in_bytes", V1_NO_LIMIT);
}

TEST(no_limit_leaves_everything) {
    assert_int_equal(control_group_room(root), UINT64_MAX);
    join_slurm_job();
    assert_int_equal(control_group_room(root), UINT64_MAX);
}

TEST(the_tightest_ancestor_counts_in_version_1) {
    join_slurm_job();
    put(V1_JOB "/memory.limit_in_bytes", "268435456\n");
    put(V1_JOB "/step_0/memory.limit_in_bytes", "536870912\n");
    put("sys/fs/cgroup/memory/slurm/uid_1000/job_8/memory.limit_in_bytes", "4096\n");
    assert_int_equal(control_group_room(root), 256 * MIB);

    /* Of 200 MiB in use, 150 are cached files, and 10 are shared memory that cannot be dropped. */
    put(V1_JOB "/memory.usage_in_bytes", "209715200\n");
    put(V1_JOB "/memory.stat", "cache 1\ninactive_file 1\ntotal_cache 167772160\n"
                               "total_inactive_file 104857600\ntotal_active_file 52428800\n");
    assert_int_equal(control_group_room(root), 206 * MIB);
}

TEST(a_container_sees_its_group_at_the_mount) {
    put("proc/self/mountinfo",
        "40 36 0:36 /pods/a\\134x2db /my\\040groups ro master:9 - cgroup none rw,cpu,memory\n"
        "41 36 0:36 /pods/a /another ro - cgroup none rw,cpu,memory\n");
    put("proc/self/cgroup", "4:cpu,memory:/pods/a\\x2db/inner\n");
    put("another/memory.limit_in_bytes", "4096\n");
    put("my groups/memory.limit_in_bytes", V1_NO_LIMIT);
    put("my groups/memory.stat", "hierarchical_memory_limit 1073741824\n");
    assert_int_equal(control_group_room(root), GIB);
    put("my groups/inner/memory.limit_in_bytes", "268435456\n");
    assert_int_equal(control_group_room(root), 256 * MIB);
}

TEST(version_2_has_two_limits) {
    put("proc/self/mountinfo", V2_MOUNTS);
    put("proc/self/cgroup", "0::/system.slice/job_7/step_0\n");
    put(V2_JOB "/step_0/memory.max", "max\n");
    put(V2_JOB "/memory.high", "max\n");
    put(V2_JOB "/memory.max", "1073741824\n");
    assert_int_equal(control_group_room(root), GIB);
    put(V2_JOB "/memory.high", "268435456\n");
    assert_int_equal(control_group_room(root), 256 * MIB);
    put(V2_JOB "/memory.current", "209715200\n");
    put(V2_JOB "/memory.stat", "file 167772160\nshmem 10485760\ninactive_file 104857600\n"
                               "active_file 52428800\nslab_reclaimable 1048576\n");
    assert_int_equal(control_group_room(root), 207 * MIB);
}

TEST(a_full_group_still_leaves_a_little) {
    put("proc/self/mountinfo", V2_MOUNTS);
    put("proc/self/cgroup", "0::/\n");
    put("sys/fs/cgroup/memory.high", "268435456\n");
    put("sys/fs/cgroup/memory.current", "300000000\n");
    assert_int_equal(control_group_room(root), 16 * MIB);
}
