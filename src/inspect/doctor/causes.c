/* Why a driver failed. The candidates are tried from the most certain to the least: a folder that
 * was found unusable, a limit that the failure points to, what the driver's tools said, what the
 * examiner suspects, and a limit that is merely low. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/sizes.h"
#include "base/system.h"
#include "inspect/doctor/doctor.h"

bool is_of_pocl(const char *name) {
    return strcasestr(name, "pocl") || strstr(name, "Portable Computing Language");
}

void name_other_linker(text *fix) {
    const char *folders = system_variable("COMPILER_PATH");
    if (folders)
        text_printf(fix, "; COMPILER_PATH=%s may choose another `ld`, so try without it", folders);
    for (substring folder = {0}; next_word(system_variable("PATH"), ':', &folder);) {
        char path[PATH_MAX];
        if (!path_fits(snprintf(path, sizeof path, "%.*s%sld", (int)folder.length, folder.start,
                                folder.length ? "/" : "./")) ||
            !file_exists(path) || access(path, X_OK) != 0)
            continue;
        if (!is_among(folder, "/usr/bin /bin"))
            text_printf(fix, "; the first `ld` in PATH is %s, so try without that folder", path);
        return;
    }
}

/* A driver runs its linker as a program of its own, and passes on nothing but the linker's words.
 */
static bool find_linker_fault(const char *words, text *message, text *fix) {
    /* A linker that was killed or could not start is not at fault itself. */
    if (!(strstr(words, "linker command failed") || strstr(words, "Final linking")) ||
        strstr(words, "due to signal") || strstr(words, "posix_spawn failed"))
        return false;
    text_printf(message, ", because its linker fails");
    if (strstr(words, "\"ld\" doesn't exist"))
        text_printf(fix,
                    "install the linker `ld` (Debian's binutils), and keep its folder in PATH");
    else if (strstr(words, "-lgcc") || strstr(words, "crtbegin"))
        text_printf(fix, "install the files that the linker misses, which come with gcc and the C "
                         "library's development package (Debian's gcc and libc6-dev)");
    else if (strstr(words, "crti.o") || strstr(words, "crt1.o") || strstr(words, "find -lm") ||
             strstr(words, "find -lc"))
        text_printf(fix, "install the C library's development files (Debian's libc6-dev, Fedora's "
                         "glibc-devel)");
    else
        text_printf(fix, "mend what the linker says; the driver needs a working `ld` and the C "
                         "library's development files (Debian's binutils and libc6-dev)");
    name_other_linker(fix);
    return true;
}

/* These faults of a driver's compiler show only in its words. */
static bool find_compiler_fault(const char *words, text *fix) {
    static const struct {
        const char *sign, *fix;
    } faults[] = {
        {"unknown target CPU", "the driver's compiler does not know this processor; use a later "
                               "release of the driver, such as conda-forge's"},
        {"registered more than once",
         "two copies of LLVM meet in one process; set OCL_ICD_VENDORS to a folder with the .icd "
         "file of only one driver, and take other copies out of LD_LIBRARY_PATH"},
        {"symbol lookup error", "the driver got a library of the wrong release; take other "
                                "installations out of LD_LIBRARY_PATH and LD_PRELOAD"},
        {"No space left on device", "free some space on the disk that the driver writes to"},
        {"Disk quota exceeded", "free some space on the disk that the driver writes to"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        if (strstr(words, faults[i].sign)) {
            text_printf(fix, "%s", faults[i].fix);
            return true;
        }
    return false;
}

static void append_low_limit(const doctor *self, const driver_symptom *seen, text *fix) {
    text reason = {0}, cure = {0};
    if (doctor_find_limit(self, seen, false, &reason, &cure) && reason.length)
        text_printf(fix, "; if it still fails, that is %s; %s", after_prefix(reason.bytes, ", "),
                    text_string(&cure));
    fix->failed |= reason.failed || cure.failed;
    text_free(&reason);
    text_free(&cure);
}

bool doctor_find_cause(doctor *self, const driver_symptom *seen, text *message, text *fix) {
    const folder_fault *cache = &self->pocl.fault;
    if (seen->is_unexplained && self->pocl.stops_pocl && is_of_pocl(seen->driver)) {
        text_printf(message, ", because %s", text_string(&cache->message));
        text_printf(fix, "%s", text_string(&cache->fix));
        self->pocl.is_reported = true;
        return true;
    }
    if (doctor_find_limit(self, seen, true, message, fix))
        return true;
    if (!seen->is_unexplained)
        return false;
    if (!find_linker_fault(seen->words, message, fix) && !find_compiler_fault(seen->words, fix) &&
        seen->specific_fix)
        text_printf(fix, "%s", seen->specific_fix);
    if (fix->length) {
        append_low_limit(self, seen, fix);
        return true;
    }
    if (doctor_find_limit(self, seen, false, message, fix))
        return true;
    if (seen->end.signal != SIGKILL)
        return false;
    text_printf(fix, "something killed it, as Linux does when memory runs out; see `dmesg`, and "
                     "end programs that hold memory");
    return true;
}
