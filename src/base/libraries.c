#include "base/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "base/system.h"

bool library_function(void *library, const char *name, void *function) {
    void *address = library ? dlsym(library, name) : NULL;
    memcpy(function, &address, sizeof address);
    return address != NULL;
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
    for (size_t i = 0; i < count; i++)
        if (!library_function(library, symbols[i].name, (char *)table + symbols[i].offset) &&
            !symbols[i].is_optional)
            return fail(SPW_ERROR_NO_DEVICE, "%s is too old: it lacks %s", names[0],
                        symbols[i].name);
    return SPW_OK;
}

const char *library_path(const void *table, size_t offset) {
    void *address;
    memcpy(&address, (const char *)table + offset, sizeof address);
    Dl_info found;
    return dladdr(address, &found) ? found.dli_fname : NULL;
}

bool library_is_loaded(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (library)
        (void)dlclose(library);
    return library != NULL;
}

/* Only the dynamic linker knows its cache, and only in a new namespace does it search again. */
bool library_search_afresh(const char *name, char path[PATH_MAX]) {
    void *library = dlmopen(LM_ID_NEWLM, name, RTLD_LAZY);
    if (!library)
        return false;
    struct link_map *module;
    bool found = dlinfo(library, RTLD_DI_LINKMAP, &module) == 0 &&
                 path_fits(snprintf(path, PATH_MAX, "%s", module->l_name));
    (void)dlclose(library);
    return found;
}

bool path_beside_library(const void *address, const char *name, char path[PATH_MAX]) {
    Dl_info found;
    return dladdr(address, &found) && strchr(found.dli_fname, '/') &&
           path_beside(found.dli_fname, name, path);
}

spw_status path_beside_this_code(const char *name, text *path) {
    static const char landmark;
    Dl_info found;
    char *own = dladdr(&landmark, &found) ? path_resolve(found.dli_fname) : NULL;
    if (!own)
        return fail(SPW_ERROR_FILE, "cannot find Spillway's own folder, which holds %s", name);
    path_directory(own, path);
    text_printf(path, "/%s", name);
    free(own);
    return text_status(path);
}

/* Debian calls the system's folder dist-packages. */
#define BELOW_A_PREFIX "lib*/python3*/*-packages"
/* Where pip puts the compiled parts, below a folder of packages. */
static const char package[] = "/spillway/_native/";

/* The folder that holds Spillway itself, if pip installed it. */
static spw_status visit_own_folder(folder_visitor visit, void *user) {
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

/* The folder of the running program, if that is Python. A virtual environment's `python` is a link,
 * so only the name by which the program was started leads to the environment. */
static bool folder_of_python(char folder[PATH_MAX]) {
    const char *program = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    const char *slash = program ? strrchr(program, '/') : NULL;
    return slash && starts_with(slash, "/python") && path_beside(program, "", folder);
}

spw_status python_folders_visit(folder_visitor visit, void *user) {
    /* A virtual environment need not be activated. */
    char folder[PATH_MAX];
    const bool is_python = folder_of_python(folder);
    const char *const prefixes[][2] = {{is_python ? folder : NULL, "../" BELOW_A_PREFIX},
                                       {system_variable("VIRTUAL_ENV"), BELOW_A_PREFIX},
                                       {system_variable("CONDA_PREFIX"), BELOW_A_PREFIX},
                                       {system_variable("HOME"), ".local/" BELOW_A_PREFIX},
                                       {"/usr/local", BELOW_A_PREFIX}};
    spw_status status = visit_python_path(visit, user);
    if (!status)
        status = visit_own_folder(visit, user);
    for (size_t i = 0; !status && i < COUNT_OF(prefixes); i++)
        if (prefixes[i][0])
            status = paths_visit(prefixes[i][0], prefixes[i][1], visit, user);
    return status;
}

/* Resolves `name` below the first `length` characters of `folder`, if there is such a file. */
static bool resolve_below(const char *folder, size_t length, const char *name,
                          char resolved[PATH_MAX]) {
    char path[PATH_MAX];
    return path_fits(snprintf(path, sizeof path, "%.*s/%s", (int)length, folder, name)) &&
           realpath(path, resolved);
}

static bool has_entry(const char *folder, const char *name, char path[PATH_MAX]) {
    return resolve_below(folder, strlen(folder), name, path);
}

bool conda_environment(char prefix[PATH_MAX]) {
    static const char home_key[] = "home = ";
    Dl_info found;
    const char *inside = dladdr(package, &found) ? strstr(found.dli_fname, package) : NULL;
    if (!inside ||
        !resolve_below(found.dli_fname, (size_t)(inside - found.dli_fname), "../../..", prefix))
        return false;
    char path[PATH_MAX], line[PATH_MAX];
    if (has_entry(prefix, "conda-meta", path))
        return true;
    /* A virtual environment's first setting is the folder of the Python that made it. */
    if (has_entry(prefix, "pyvenv.cfg", path))
        return file_first_line(path, line, sizeof line) && starts_with(line, home_key) &&
               has_entry(line + strlen(home_key), "..", prefix) &&
               has_entry(prefix, "conda-meta", path);
    if (folder_of_python(line) && has_entry(line, "..", prefix) &&
        has_entry(prefix, "conda-meta", path))
        return true;
    const char *active = system_variable("CONDA_PREFIX");
    return active && realpath(active, prefix);
}
