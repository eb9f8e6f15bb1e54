#include "base/machine.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

static ssize_t read_start(const char *path, void *to, size_t capacity) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return -1;
    ssize_t length = read(descriptor, to, capacity);
    (void)close(descriptor);
    return length;
}

bool file_first_line(const char *path, char *line, size_t capacity) {
    ssize_t length = read_start(path, line, capacity - 1);
    line[length > 0 ? length : 0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return length >= 0;
}

bool file_is_forbidden(const char *path) {
    return access(path, R_OK | W_OK) != 0 && (errno == EACCES || errno == EPERM);
}

void file_group(const char *path, char *name, size_t capacity) {
    struct stat facts;
    struct group entry, *found = NULL;
    char strings[4096];
    if (stat(path, &facts) != 0)
        copy_string(name, capacity, "GROUP");
    else if (getgrgid_r(facts.st_gid, &entry, strings, sizeof strings, &found) == 0 && found)
        copy_string(name, capacity, found->gr_name);
    else
        (void)snprintf(name, capacity, "%u", (unsigned)facts.st_gid);
}

/* The dynamic linker calls a library for another processor missing, so its header has to tell. */
static bool is_foreign(const char *path) {
    ElfW(Ehdr) own, other;
    return read_start("/proc/self/exe", &own, sizeof own) == sizeof own &&
           read_start(path, &other, sizeof other) == sizeof other &&
           memcmp(other.e_ident, ELFMAG, SELFMAG) == 0 &&
           (other.e_ident[EI_CLASS] != own.e_ident[EI_CLASS] || other.e_machine != own.e_machine);
}

library_fault library_try(const char *name) {
    if (dlopen(name, RTLD_LAZY | RTLD_LOCAL))
        return LIBRARY_LOADS;
    set_message("%s", dlerror());
    const char *cause = current_message();
    bool blames_it = strncmp(cause, name, strlen(name)) == 0 && cause[strlen(name)] == ':';
    if ((strchr(name, '/') && is_foreign(name)) || (blames_it && strstr(cause, "wrong ELF class")))
        return LIBRARY_FOREIGN;
    if (blames_it && strstr(cause, strerror(ENOENT)))
        return LIBRARY_MISSING;
    bool lacks_another = strstr(cause, strerror(ENOENT)) || strstr(cause, "undefined symbol") ||
                         strstr(cause, "not found") || strstr(cause, "wrong ELF class");
    return lacks_another ? LIBRARY_INCOMPLETE : LIBRARY_DAMAGED;
}

bool variable_is_set(const char *name) {
    return secure_getenv(name) != NULL;
}

bool variable_set(const char *name, const char *value) {
    return setenv(name, value, 1) == 0;
}
