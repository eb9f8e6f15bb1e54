/* The folders that Spillway and the drivers write to. A fault is a problem if something fails
 * through it. Where kernels are only compiled again on every run, it is a fact with advice. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/cache.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "base/system.h"
#include "base/temporary.h"
#include "inspect/doctor/doctor.h"

/* PoCL writes about half as much for one small kernel. */
#define TRIAL_FILE_BYTES (2 * MIB)

typedef struct used_folder {
    const char *role;     /* for messages */
    const char *variable; /* that chooses another folder */
    const char *path;
    bool is_made_on_demand;
} used_folder;

/* Shortens the path to its longest start that exists, which is where a new folder would be made. */
static bool find_existing_part(const char *path, char part[PATH_MAX]) {
    if (!path_fits(snprintf(part, PATH_MAX, "%s", path)))
        return false;
    for (struct stat facts; lstat(part, &facts) != 0;) {
        char *slash = strrchr(part, '/');
        if (errno == ENAMETOOLONG || same_string(part, ".") || same_string(part, "/"))
            return false;
        if (slash)
            slash[slash == part] = '\0';
        else
            copy_string(part, PATH_MAX, ".");
    }
    return true;
}

/* Permissions do not tell of quotas and full disks, so a file is written. Returns an errno. */
static int try_writing(const char *folder) {
    char name[PATH_MAX];
    int descriptor = temporary_open(folder, 0600, false, name);
    if (descriptor < 0)
        return errno == EMFILE ? 0 : errno;
    /* Passing the limit on the size of files would raise a signal, and is not the folder's fault.
     */
    const uint64_t bytes = min_u64(resource_limit(RLIMIT_FSIZE), TRIAL_FILE_BYTES);
    int error = bytes ? posix_fallocate(descriptor, 0, (off_t)bytes) : 0;
    if (name[0])
        (void)unlink(name);
    (void)close(descriptor);
    return error == ENOSPC || error == EDQUOT ? error : 0;
}

PRINTF_LIKE(4)
static void set_fault(const used_folder *folder, const char *more_advice, folder_fault *fault,
                      const char *format, ...) {
    char reason[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    text_printf(&fault->message, "%s %s cannot be used: %s", folder->role, folder->path, reason);
    text_printf(&fault->fix, "set %s to a folder that you can write to%s", folder->variable,
                more_advice);
}

/* Leaves nothing behind, not even the folder. `existing` gets the part of the path that exists. */
static void find_fault(const used_folder *folder, char existing[PATH_MAX], folder_fault *fault) {
    if (!find_existing_part(folder->path, existing)) {
        set_fault(folder, "", fault, "%s", strerror(errno));
        return;
    }
    bool is_whole = same_string(existing, folder->path);
    const char *part = is_whole ? "it" : existing;
    if (!directory_exists(existing)) {
        set_fault(folder, "", fault, "%s is %s", part,
                  file_exists(existing) ? "a file, not a folder" : "not a folder");
        return;
    }
    if (!is_whole && !folder->is_made_on_demand && access(existing, X_OK) == 0) {
        set_fault(folder, ", or make this one", fault, "it does not exist");
        return;
    }
    int error = try_writing(existing);
    if (error == ENOSPC || error == EDQUOT)
        set_fault(folder, " on another disk, or free some space", fault,
                  "its disk is full, or nearly so (%s)", strerror(error));
    else if (error)
        set_fault(folder, "", fault, "%s cannot be written (%s)", part, strerror(error));
}

static spw_status fault_status(const folder_fault *fault) {
    return fault->message.failed || fault->fix.failed ? fail_no_memory() : SPW_OK;
}

static void fault_free(folder_fault *fault) {
    text_free(&fault->message);
    text_free(&fault->fix);
}

static spw_status check_folder(const doctor *self, const used_folder *folder, bool is_needed,
                               const char *effect) {
    char existing[PATH_MAX];
    folder_fault fault = {0};
    find_fault(folder, existing, &fault);
    spw_status status = fault_status(&fault);
    if (!status && fault.message.length)
        status = is_needed ? doctor_report(self, "folder", fault.fix.bytes, "%s; %s",
                                           fault.message.bytes, effect)
                           : doctor_report(self, "folder", NULL, "%s; %s; %s", fault.message.bytes,
                                           effect, fault.fix.bytes);
    fault_free(&fault);
    return status;
}

/* ---- Spillway's own folders ------------------------------------------------------------------ */

#define COMPILES_AGAIN "kernels still run, but every run compiles them again"
#define SPILLS_FAIL "arrays that exceed the host's memory have no place"
#define TOOLS_FAIL "`spillway exec`, `spillway check` and some compilers need it"

spw_status doctor_check_own_folders(const doctor *self) {
    const char *chosen = system_variable("TMPDIR"), *scratch = temporary_scratch_folder();
    const used_folder temporary = {"the temporary folder", "TMPDIR", chosen ? chosen : "/tmp",
                                   false};
    bool is_shared =
        !system_variable("SPILLWAY_SCRATCH_DIR") && same_string(scratch, temporary.path);
    spw_status status = check_folder(self, &temporary, true,
                                     is_shared ? TOOLS_FAIL ", and " SPILLS_FAIL : TOOLS_FAIL);
    if (!status && !is_shared)
        status = check_folder(
            self, &(used_folder){"the scratch folder", "SPILLWAY_SCRATCH_DIR", scratch, false},
            true, SPILLS_FAIL);
    text path = {0};
    cache_folder(&path);
    const used_folder cache = {"Spillway's cache folder", "SPILLWAY_CACHE_DIR", path.bytes, true};
    if (!status)
        status = text_status(&path);
    if (!status)
        status = path.length
                     ? check_folder(self, &cache, false, COMPILES_AGAIN)
                     : doctor_report(self, "folder", NULL,
                                     "Spillway has no cache folder, since HOME is not set; %s; set "
                                     "SPILLWAY_CACHE_DIR to a folder that you can write to",
                                     COMPILES_AGAIN);
    text_free(&path);
    return status;
}

/* ---- PoCL's cache, in which it also compiles, links and loads every kernel ------------------- */

static bool pocl_keeps_kernels(void) {
    const char *keeps = system_variable("POCL_KERNEL_CACHE");
    return !keeps || keeps[0] == '1';
}

static void find_pocl_folder(text *path) {
    const char *chosen = secure_getenv("POCL_CACHE_DIR"), *home = secure_getenv("HOME");
    const char *caches = system_variable("XDG_CACHE_HOME");
    const char *name = pocl_keeps_kernels() ? "pocl/kcache" : "pocl/uncached";
    if (chosen)
        text_printf(path, "%s", chosen);
    else if (home && !caches)
        text_printf(path, "%s/.cache/%s", home, name);
    else
        text_printf(path, "%s/%s", caches ? caches : "/tmp", name);
}

static spw_status keep_first_unwritable(void *first, const char *path) {
    if (!((text *)first)->length && access(path, W_OK | X_OK) != 0)
        text_printf(first, "%s", path);
    return text_status(first);
}

static spw_status keep_first_empty(void *first, const char *path) {
    struct stat facts;
    if (!((text *)first)->length && stat(path, &facts) == 0 && facts.st_size == 0)
        text_printf(first, "%s", path);
    return text_status(first);
}

/* PoCL sorts its kernels into folders of two letters. A run under sudo leaves some of them to root,
 * and then the kernels fail whose hashes begin so. A crash of the machine can leave a kernel's
 * library empty, and PoCL then aborts instead of building that kernel again. */
static spw_status find_bad_entry(const used_folder *folder, folder_fault *fault) {
    text first = {0};
    spw_status status = paths_visit(folder->path, "[A-P][A-P]/", keep_first_unwritable, &first);
    if (!status && first.length)
        set_fault(folder, ", or remove the cache, which PoCL fills again", fault,
                  "%s cannot be written, so some kernels will fail", first.bytes);
    else if (!status && pocl_keeps_kernels())
        status = paths_visit(folder->path, "[A-P][A-P]/*/*/*/*.so", keep_first_empty, &first);
    if (!status && first.length && !fault->message.length) {
        text_printf(&fault->message, "%s %s is damaged: %s is empty, so some kernels will abort",
                    folder->role, folder->path, first.bytes);
        /* POCL_CACHE_DIR may name a folder that holds the user's own files too. */
        text_printf(&fault->fix, "remove the folders %s/[A-P][A-P], which PoCL fills again",
                    folder->path);
    }
    text_free(&first);
    return status;
}

/* The private folder lies where the cache is or would be, so it shares every fault of that disk. If
 * it cannot be made, PoCL gets the user's own folder, and fails there as it would in any program.
 */
spw_status pocl_cache_init(pocl_cache *self) {
    text path = {0};
    find_pocl_folder(&path);
    const used_folder folder = {"PoCL's cache folder", "POCL_CACHE_DIR", text_string(&path), true};
    char existing[PATH_MAX] = "";
    struct statvfs disk;
    if (path.length) {
        find_fault(&folder, existing, &self->fault);
    } else {
        text_printf(&self->fault.message, "POCL_CACHE_DIR is set, but empty");
        text_printf(&self->fault.fix, "unset POCL_CACHE_DIR, or set it to a folder");
    }
    if (!self->fault.message.length && statvfs(existing, &disk) == 0 && disk.f_flag & ST_NOEXEC)
        set_fault(&folder, " on another disk", &self->fault,
                  "its disk is mounted with noexec, so kernels cannot be loaded from it");
    spw_status status = text_status(&path);
    if (!status && existing[0])
        self->lock = temporary_folder_create(existing, self->private_folder);
    if (!self->fault.message.length && self->private_folder[0] &&
        access(self->private_folder, R_OK | W_OK | X_OK) != 0) {
        text_printf(&self->fault.message,
                    "your umask denies you the use of the folders that PoCL makes in %s",
                    folder.path);
        text_printf(&self->fault.fix, "run `umask 022`, or `umask 077` to keep your files private");
    }
    self->stops_pocl = self->fault.message.length;
    if (!status && !self->stops_pocl)
        status = find_bad_entry(&folder, &self->fault);
    if (self->private_folder[0])
        text_printf(&self->setting, "POCL_CACHE_DIR=%s", self->private_folder);
    text_free(&path);
    if (!status)
        status = text_status(&self->setting);
    return status ? status : fault_status(&self->fault);
}

void pocl_cache_finish(pocl_cache *self) {
    if (self->private_folder[0])
        temporary_folder_remove(self->lock, self->private_folder);
    fault_free(&self->fault);
    text_free(&self->setting);
}

/* ---- The caches of other drivers, which can do without them ---------------------------------- */

static const struct driver_cache {
    const char *platforms[2]; /* parts of their names */
    const char *role, *variable;
    const char *below_home; /* if it starts with .cache, XDG_CACHE_HOME may stand for that part */
    const char *off_switch;
} driver_caches[] = {
    {{"NVIDIA", "CUDA"},
     "NVIDIA's cache folder",
     "CUDA_CACHE_PATH",
     ".nv/ComputeCache",
     "CUDA_CACHE_DISABLE=1"},
    {{"OpenCL Graphics", "OpenCL HD Graphics"},
     "Intel's cache folder",
     "NEO_CACHE_DIR",
     ".cache/neo_compiler_cache",
     "NEO_CACHE_PERSISTENT=0"},
    {{"rusticl", "Clover"},
     "Mesa's cache folder",
     "MESA_SHADER_CACHE_DIR",
     ".cache/mesa_shader_cache",
     "MESA_SHADER_CACHE_DISABLE=true"},
    {{"AMD Accelerated"},
     "AMD's cache folder",
     "AMD_COMGR_CACHE_DIR",
     ".cache/comgr",
     "AMD_COMGR_CACHE=0"},
};

const char *cache_switch(size_t index) {
    return index < COUNT_OF(driver_caches) ? driver_caches[index].off_switch : NULL;
}

static bool is_in_use(const doctor *self, const struct driver_cache *cache) {
    for (char **setting = environ; setting && *setting; setting++)
        if (same_string(*setting, cache->off_switch))
            return false;
    for (size_t i = 0; i < self->device_count; i++)
        for (size_t j = 0; j < COUNT_OF(cache->platforms) && cache->platforms[j]; j++)
            if (strstr(self->devices[i].platform, cache->platforms[j]))
                return true;
    return false;
}

static spw_status check_driver_cache(const doctor *self, const struct driver_cache *cache) {
    const char *chosen = system_variable(cache->variable), *home = system_variable("HOME");
    const char *caches = system_variable("XDG_CACHE_HOME");
    const char *below_caches = after_prefix(cache->below_home, ".cache/");
    text path = {0};
    if (chosen)
        text_printf(&path, "%s", chosen);
    else if (caches && below_caches)
        text_printf(&path, "%s/%s", caches, below_caches);
    else if (home)
        text_printf(&path, "%s/%s", home, cache->below_home);
    spw_status status = text_status(&path);
    if (!status && path.length)
        status = check_folder(self, &(used_folder){cache->role, cache->variable, path.bytes, true},
                              false, "kernels still run, but the driver may compile them again");
    text_free(&path);
    return status;
}

spw_status doctor_check_driver_caches(const doctor *self) {
    const pocl_cache *pocl = &self->pocl;
    bool has_pocl = false;
    for (size_t i = 0; i < self->device_count; i++)
        has_pocl |= is_of_pocl(self->devices[i].platform);
    /* The small kernel may have passed where a larger one, or one with another hash, will not. */
    spw_status status = SPW_OK;
    if (has_pocl && pocl->fault.message.length && !pocl->is_reported)
        status =
            doctor_report(self, "folder", pocl->fault.fix.bytes, "%s", pocl->fault.message.bytes);
    for (size_t i = 0; !status && i < COUNT_OF(driver_caches); i++)
        if (is_in_use(self, &driver_caches[i]))
            status = check_driver_cache(self, &driver_caches[i]);
    return status;
}
