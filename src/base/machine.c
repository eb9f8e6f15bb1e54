#include "base/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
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
