#include "base/python_folders.h"

#include <string.h>
#include <sys/auxv.h>

#include "base/child.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "base/system.h"

/* Debian calls the system's folder dist-packages. */
#define BELOW_A_PREFIX "lib*/python3*/*-packages"

typedef spw_status (*folder_visitor)(void *user, const char *folder);

/* The folder that holds Spillway itself, if pip installed it. */
static spw_status visit_own_folder(folder_visitor visit, void *user) {
    static const char package[] = "/spillway/_native/";
    text path = {0};
    spw_status status = path_beside_this_code("", &path);
    char *inside = status ? NULL : strstr(path.bytes, package);
    if (inside) {
        *inside = '\0';
        status = visit(user, path.bytes);
    }
    text_free(&path);
    return status == SPW_ERROR_FILE ? SPW_OK : status;
}

static spw_status visit_python_path(folder_visitor visit, void *user) {
    const char *list = system_variable("PYTHONPATH");
    text copy = {0};
    text_printf(&copy, "%s", list ? list : "");
    spw_status status = text_status(&copy);
    for (char *rest = copy.bytes; !status && rest;) {
        const char *folder = strsep(&rest, ":");
        status = *folder ? visit(user, folder) : SPW_OK;
    }
    text_free(&copy);
    return status;
}

/* An environment need not be activated. Its `python` is a link, so only the name by which the
 * program was started leads to the environment. */
static spw_status visit_interpreter(folder_visitor visit, void *user) {
    const char *program = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    const char *slash = program ? strrchr(program, '/') : NULL;
    if (!slash || strncmp(slash, "/python", strlen("/python")) != 0)
        return SPW_OK;
    text folder = {0};
    path_directory(program, &folder);
    spw_status status = text_status(&folder);
    if (!status)
        status = paths_visit(folder.bytes, "../" BELOW_A_PREFIX, visit, user);
    text_free(&folder);
    return status;
}

spw_status python_folders_visit(folder_visitor visit, void *user) {
    const char *const prefixes[][2] = {{system_variable("VIRTUAL_ENV"), BELOW_A_PREFIX},
                                       {system_variable("CONDA_PREFIX"), BELOW_A_PREFIX},
                                       {system_variable("HOME"), ".local/" BELOW_A_PREFIX},
                                       {"/usr/local", BELOW_A_PREFIX}};
    spw_status status = visit_python_path(visit, user);
    if (!status)
        status = visit_own_folder(visit, user);
    if (!status)
        status = visit_interpreter(visit, user);
    for (size_t i = 0; !status && i < COUNT_OF(prefixes); i++)
        if (prefixes[i][0])
            status = paths_visit(prefixes[i][0], prefixes[i][1], visit, user);
    return status;
}
