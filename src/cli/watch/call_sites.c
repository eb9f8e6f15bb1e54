#include "cli/watch/call_sites.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/libraries.h"
#include "cli/output/json.h"

typedef struct code_location {
    const char *module, *function, *file;
    int line;
    uint64_t address;
} code_location;

static json_t *known_sites;

#ifdef HAVE_ELFUTILS

#include <dwarf.h>
#include <elfutils/libdwfl.h>

#define ELFUTILS_FUNCTIONS(X)                                                                      \
    X(dwfl_begin)                                                                                  \
    X(dwfl_end)                                                                                    \
    X(dwfl_report_elf)                                                                             \
    X(dwfl_report_end)                                                                             \
    X(dwfl_standard_find_debuginfo)                                                                \
    X(dwfl_module_addrname)                                                                        \
    X(dwfl_module_addrdie)                                                                         \
    X(dwfl_module_getsrc)                                                                          \
    X(dwfl_lineinfo)                                                                               \
    X(dwarf_getscopes)                                                                             \
    X(dwarf_tag)                                                                                   \
    X(dwarf_diename)

static struct {
#define FIELD(name) __typeof__(name) *(name);
    ELFUTILS_FUNCTIONS(FIELD)
} elfutils;

typedef struct module {
    struct module *next;
    Dwfl *session;
    Dwfl_Module *contents; /* NULL if it cannot be read */
    char path[];
} module;

static module *modules;

static bool load_elfutils(void) {
    static bool tried, loaded;
    if (tried)
        return loaded;
    void *library = dlopen("libdw.so.1", RTLD_NOW | RTLD_LOCAL);
    tried = loaded = true;
#define FIND(name) loaded &= library_function(library, #name, &elfutils.name);
    ELFUTILS_FUNCTIONS(FIND)
    if (!loaded)
        say("note: for files and lines, install elfutils (libdw1 on Debian and Ubuntu)");
    return loaded;
}

static Dwfl_Module *open_module(const char *path) {
    static Dwfl_Callbacks callbacks;
    for (const module *at = modules; at; at = at->next)
        if (same_string(at->path, path))
            return at->contents;
    module *added = load_elfutils() ? calloc(1, sizeof *added + strlen(path) + 1) : NULL;
    if (!added)
        return NULL;
    memcpy(added->path, path, strlen(path) + 1);
    added->next = modules;
    modules = added;
    callbacks.find_debuginfo = elfutils.dwfl_standard_find_debuginfo;
    added->session = elfutils.dwfl_begin(&callbacks);
    if (!added->session)
        return NULL;
    added->contents = elfutils.dwfl_report_elf(added->session, path, path, -1, 0, true);
    if (elfutils.dwfl_report_end(added->session, NULL, NULL) != 0)
        added->contents = NULL;
    return added->contents;
}

/* For an inlined function, the symbol table would give the name of its caller. */
static const char *function_at(Dwfl_Module *contents, Dwarf_Addr address) {
    Dwarf_Addr bias;
    Dwarf_Die *unit = elfutils.dwfl_module_addrdie(contents, address, &bias), *scopes = NULL;
    int count = unit ? elfutils.dwarf_getscopes(unit, address - bias, &scopes) : 0;
    const char *name = NULL;
    for (int i = 0; !name && i < count; i++) {
        int tag = elfutils.dwarf_tag(&scopes[i]);
        if (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine)
            name = elfutils.dwarf_diename(&scopes[i]);
    }
    free(scopes);
    return name ? name : elfutils.dwfl_module_addrname(contents, address);
}

static void add_debug_information(code_location *at) {
    Dwfl_Module *contents = open_module(at->module);
    if (!contents)
        return;
    const char *function = function_at(contents, at->address);
    at->function = function ? function : at->function;
    Dwfl_Line *line = elfutils.dwfl_module_getsrc(contents, at->address);
    if (line)
        at->file = elfutils.dwfl_lineinfo(line, NULL, &at->line, NULL, NULL, NULL);
}

static void close_modules(void) {
    for (module *next; modules; modules = next) {
        next = modules->next;
        if (modules->session)
            elfutils.dwfl_end(modules->session);
        free(modules);
    }
}

#else

static void add_debug_information(code_location *at) {
    static bool noted;
    (void)at;
    if (!noted)
        say("note: for files and lines, install elfutils' headers (libdw-dev on Debian and "
            "Ubuntu), and build Spillway again");
    noted = true;
}

static void close_modules(void) {
}

#endif

static code_location look_up(const journal *source, const struct site_frame *frame) {
    code_location found = {.module = journal_string(source, frame->module),
                           .function = journal_string(source, frame->symbol),
                           .address = frame->address};
    if (found.module)
        add_debug_information(&found);
    return found;
}

static json_t *text_of(const code_location *at) {
    char text[512] = "an unknown place";
    const char *function = at->function ? at->function : "?";
    if (at->file)
        (void)snprintf(text, sizeof text, "%.200s (%s:%d)", function, basename(at->file), at->line);
    else if (at->module)
        (void)snprintf(text, sizeof text, "%.200s (%s+0x%" PRIx64 ")", function,
                       basename(at->module), at->address);
    return as_json_string(text);
}

static json_t *describe_location(const code_location *at) {
    return json_pack("{so so so so so}", "text", text_of(at), "function",
                     as_json_string(at->function), "file", as_json_string(at->file), "line",
                     at->file ? json_integer(at->line) : json_null(), "module",
                     as_json_string(at->module));
}

/* Frames inside OpenCL's C++ bindings are skipped, since the programmer would not look there. */
static size_t find_locations(const journal *source, const site_record *site,
                             code_location found[2]) {
    size_t count = 0;
    for (size_t i = 0; site && i < SITE_FRAMES && site->frames[i].module && count < 2; i++) {
        found[count] = look_up(source, &site->frames[i]);
        count += !found[count].file || !strstr(found[count].file, "/CL/");
    }
    return count;
}

/* Many programs create all their buffers in one helper, so the helper's caller tells them apart. */
static json_t *describe(const journal *source, record_id id) {
    code_location found[2] = {0};
    size_t count =
        find_locations(source, journal_record(source, id, RECORD_SITE, sizeof(site_record)), found);
    bool has_caller = count == 2 && found[1].file &&
                      !(found[0].function && same_string(found[0].function, "main"));
    return with_member(describe_location(&found[0]), "caller",
                       has_caller ? describe_location(&found[1]) : json_null());
}

json_t *call_site_of(const journal *source, record_id site) {
    char key[48];
    (void)snprintf(key, sizeof key, "%p:%" PRIu32, (const void *)source, site);
    if (!known_sites)
        known_sites = json_object();
    if (!json_object_get(known_sites, key) &&
        json_object_set_new(known_sites, key, describe(source, site)) != 0)
        return NULL;
    return json_incref(json_object_get(known_sites, key));
}

void call_sites_forget(void) {
    json_decref(known_sites);
    known_sites = NULL;
    close_modules();
}
