/* A library for LD_PRELOAD that disturbs the first rename onto one file name. SPILLWAY_RENAME is
 * "NAME fail", or "NAME before SIGNAL..." or "NAME after SIGNAL..." with signals' numbers. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The action, if the setting is for this destination. */
static const char *action_for(const char *path) {
    const char *setting = getenv("SPILLWAY_RENAME"), *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    size_t length = strlen(name);
    return setting && !strncmp(setting, name, length) && setting[length] == ' '
               ? setting + length + 1
               : NULL;
}

static void raise_if(const char *action, const char *moment) {
    if (strncmp(action, moment, strlen(moment)) != 0)
        return;
    char *rest = NULL;
    for (const char *at = action + strlen(moment); *at == ' '; at = rest)
        (void)raise((int)strtol(at, &rest, 10));
}

int rename(const char *from, const char *to) {
    static bool has_acted;
    const char *action = action_for(to);
    if (!action || has_acted)
        return renameat(AT_FDCWD, from, AT_FDCWD, to);
    has_acted = true;
    if (!strcmp(action, "fail")) {
        errno = EIO;
        return -1;
    }
    raise_if(action, "before");
    int result = renameat(AT_FDCWD, from, AT_FDCWD, to);
    raise_if(action, "after");
    return result;
}
