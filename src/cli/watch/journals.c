#include "cli/watch/journals.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/libraries.h"
#include "base/machine.h"

static const record_header *record_at(const journal *self, size_t offset) {
    if (offset > self->bytes - sizeof(record_header))
        return NULL;
    const record_header *found = (const record_header *)((const char *)self->process + offset);
    size_t bytes = (size_t)found->units * RECORD_ALIGNMENT;
    return found->kind != RECORD_END && bytes > 0 && bytes <= self->bytes - offset ? found : NULL;
}

static bool matches(const record_header *candidate, record_kind kind, size_t bytes) {
    return candidate && candidate->kind == kind &&
           (size_t)candidate->units * RECORD_ALIGNMENT >= bytes;
}

static size_t end_of(const journal *self, const record_header *item) {
    return (size_t)((const char *)item - (const char *)self->process) +
           (size_t)item->units * RECORD_ALIGNMENT;
}

const void *journal_next(const journal *self, const void *after, record_kind kind, size_t bytes) {
    for (size_t offset = after ? end_of(self, after) : 0; offset < self->bytes;) {
        const record_header *found = record_at(self, offset);
        if (matches(found, kind, bytes))
            return found;
        offset =
            found ? end_of(self, found) : (offset / JOURNAL_CHUNK_BYTES + 1) * JOURNAL_CHUNK_BYTES;
    }
    return NULL;
}

const void *journal_record(const journal *self, record_id id, record_kind kind, size_t bytes) {
    const record_header *found = record_at(self, (size_t)id * RECORD_ALIGNMENT);
    return matches(found, kind, bytes) ? found : NULL;
}

const char *journal_string(const journal *self, record_id id) {
    const text_record *found = journal_record(self, id, RECORD_TEXT, sizeof *found);
    if (!found)
        return NULL;
    size_t room = (size_t)found->head.units * RECORD_ALIGNMENT - sizeof *found;
    return memchr(found->text, '\0', room) ? found->text : NULL;
}

/* ---- Call sites ------------------------------------------------------------------------------ */

typedef struct code_location {
    const char *module, *function, *file;
    int line;
    uint64_t address;
} code_location;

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

/* Finds the function's own name in a demangled one, such as "void f<2>(int)". */
static substring without_signature(const char *name) {
    const char *end = strrchr(name, ')'), *start = name;
    if (!end)
        return (substring){name, strlen(name)};
    for (int depth = 1; depth && end > name;) {
        end--;
        depth += (*end == ')') - (*end == '(');
    }
    start += starts_with(name, "void ") ? strlen("void ") : 0;
    return end > start ? (substring){start, (size_t)(end - start)}
                       : (substring){name, strlen(name)};
}

/* Programs with mangled names need the C++ library themselves. */
json_t *function_name_of(const char *symbol) {
    static char *(*demangle)(const char *symbol, char *buffer, size_t *length, int *status);
    bool is_mangled = symbol && starts_with(symbol, "_Z");
    if (is_mangled && !demangle)
        (void)library_function(dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL), "__cxa_demangle",
                               &demangle);
    char *name = is_mangled && demangle ? demangle(symbol, NULL, NULL, NULL) : NULL;
    if (!name)
        return as_json_string(symbol);
    substring own = without_signature(name);
    name[own.start - name + (ptrdiff_t)own.length] = '\0';
    json_t *result = as_json_string(own.start);
    free(name);
    return result;
}

static json_t *describe_location(const code_location *at) {
    char text[512] = "an unknown place";
    json_t *name = function_name_of(at->function);
    const char *function = json_is_string(name) ? json_string_value(name) : "?";
    if (at->file)
        (void)snprintf(text, sizeof text, "%.200s (%s:%d)", function, basename(at->file), at->line);
    else if (at->module)
        (void)snprintf(text, sizeof text, "%.200s (%s+0x%" PRIx64 ")", function,
                       basename(at->module), at->address);
    return json_pack("{so so so so so}", "text", as_json_string(text), "function", name, "file",
                     as_json_string(at->file), "line",
                     at->file ? json_integer(at->line) : json_null(), "module",
                     as_json_string(at->module));
}

/* The programmer would not look inside OpenCL's C++ bindings or CUDA's runtime. That is linked into
 * most programs, and its inner functions have made-up names. */
static bool is_plumbing(const code_location *at) {
    static const char *const prefixes[] = {"libcudart_static_", "__cudart", "cudaMalloc",
                                           "cudaLaunch",        "cudaMem",  "_ZL10cudaMalloc"};
    for (size_t i = 0; at->function && i < COUNT_OF(prefixes); i++)
        if (starts_with(at->function, prefixes[i]))
            return true;
    return at->file && strstr(at->file, "/CL/");
}

/* Many programs create all their buffers in one helper, so the helper's caller tells them apart. */
static json_t *describe_site(const journal *source, record_id id) {
    const site_record *site = journal_record(source, id, RECORD_SITE, sizeof *site);
    code_location found[2] = {0};
    size_t count = 0;
    for (size_t i = 0; site && i < SITE_FRAMES && site->frames[i].module && count < 2; i++) {
        found[count] = (code_location){.module = journal_string(source, site->frames[i].module),
                                       .function = journal_string(source, site->frames[i].symbol),
                                       .address = site->frames[i].address};
        if (found[count].module)
            add_debug_information(&found[count]);
        count += !is_plumbing(&found[count]);
    }
    bool has_caller = count == 2 && found[1].file &&
                      !(found[0].function && same_string(found[0].function, "main"));
    return with_member(describe_location(&found[0]), "caller",
                       has_caller ? describe_location(&found[1]) : json_null());
}

json_t *call_site_of(const journal *source, record_id site) {
    phrase key = phrase_printf("%" PRIu32, site);
    if (!json_object_get(source->sites, key.text) &&
        json_object_set_new(source->sites, key.text, describe_site(source, site)) != 0)
        return NULL;
    return json_incref(json_object_get(source->sites, key.text));
}

/* ---- Loading --------------------------------------------------------------------------------- */

/* `user` points to the link that ends the list. */
static spw_status load(void *user, const char *path) {
    journal ***end = user;
    file source = {0};
    void *contents = MAP_FAILED;
    spw_status status = file_open(path, &source);
    size_t bytes = source.bytes;
    if (!status && bytes >= JOURNAL_CHUNK_BYTES)
        contents = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, source.descriptor, 0);
    file_close(&source);
    if (status == SPW_ERROR_HOST_MEMORY)
        return status;
    if (contents == MAP_FAILED) {
        say("note: a process left no record; is the disk of TMPDIR full?");
        return SPW_OK;
    }
    journal *added = malloc(sizeof *added);
    if (!added) {
        (void)munmap(contents, bytes);
        return fail_no_memory();
    }
    *added = (journal){.process = contents, .bytes = bytes, .sites = json_object()};
    **end = added;
    *end = &added->next;
    if (added->process->incomplete)
        say("note: the record of process %u is incomplete; is the disk of TMPDIR full?",
            added->process->pid);
    return SPW_OK;
}

outcome journals_load(const char *folder, journal **first) {
    *first = NULL;
    if (access(folder, R_OK) != 0)
        return say_error(FAILURE, "cannot read %s: %s", folder, strerror(errno));
    return paths_visit(folder, "*", load, &first) ? say_no_memory() : SUCCESS;
}

void journals_free(journal *first) {
    for (journal *next; first; first = next) {
        next = first->next;
        (void)munmap((void *)first->process, first->bytes);
        json_decref(first->sites);
        free(first);
    }
    close_modules();
}
