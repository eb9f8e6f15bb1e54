#include "rig.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "device/cuda/cuda.h"
#include "source/kernel.h"

enum {
    MOST_DATA_BYTES = 4096 /* like NVIDIA's OpenCL, but sooner */
};

char loaded_names[1024];
bool loaded_tile_variable;
static nvrtc library;

_Noreturn void give_up(const char *condition, const char *file, int line) {
    (void)dprintf(STDERR_FILENO, "%s:%d: false: %s\nlatest message: %s\n", file, line, condition,
                  spw_error_message());
    abort();
}

void disable_cache(void) {
    REQUIRE(setenv("SPILLWAY_CACHE_DIR", "/dev/null/cache", 1) == 0);
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *place) {
    (void)facts;
    (void)type;
    (void)place;
    return remove(path);
}

void remove_tree(const char *folder) {
    REQUIRE(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

static spw_status accept_source(device *self, const compile_request *request, text *binary) {
    (void)self;
    (void)request;
    (void)binary;
    return SPW_OK;
}

/* Each question is a line with `"INDEX" SPW_QUOTE((TEXT))`. */
static void echo_macros(const char *probe, text *data) {
    static const char opening[] = "\" SPW_QUOTE(";
    for (const char *at = probe; (at = strstr(at, opening)) != NULL;) {
        const char *index = at, *end = strchrnul(at, '\n');
        while (index > probe && index[-1] >= '0' && index[-1] <= '9')
            index--;
        text_append(data, index, (size_t)(at - index));
        at += strlen(opening);
        const char *closing = memrchr(at, ')', (size_t)(end - at));
        text_append(data, at, closing ? (size_t)(closing - at) : 0);
        text_append(data, "", 1);
        at = end;
    }
}

/* A type gets three questions: its size, its code, and whether it is a pointer. */
static void answer_questions(const char *list, text *data) {
    size_t count = 0;
    for (const char *at = strchr(list, '\n') + 1; *at != '}' && strchr(at, '\n'); count++) {
        const int64_t answer = count % 3 ? 0 : 4;
        text_append(data, &answer, sizeof answer);
        at = strchr(at, '\n') + 1;
    }
}

static spw_status echo_data(device *self, const compile_request *request, text *data) {
    (void)self;
    const char *list = strstr(request->source, "long " CONSTANT_DATA "[] = {\n");
    if (list)
        answer_questions(list, data);
    else
        echo_macros(request->source, data);
    return text_status(data);
}

static spw_status refuse_data(device *self, const compile_request *request, text *data) {
    (void)self;
    (void)request;
    (void)data;
    return fail(SPW_ERROR_SOURCE, "this device answers nothing");
}

static spw_status compile_with_nvrtc(device *self, const compile_request *request, text *binary) {
    (void)self;
    return nvrtc_compile(&library, request, binary);
}

static spw_status read_with_nvrtc(device *self, const compile_request *request, text *data) {
    (void)self;
    spw_status status = nvrtc_read_data(&library, request, data);
    if (status || data->length <= MOST_DATA_BYTES)
        return status;
    return fail(SPW_ERROR_SOURCE, "the data does not fit");
}

static spw_status load(device *self, const text *binary, const compile_request *request,
                       program_facts *facts, device_program **loaded) {
    (void)self;
    (void)request;
    copy_string(loaded_names, sizeof loaded_names, text_string(binary));
    loaded_tile_variable =
        memmem(text_string(binary), binary->length, "\0spw_tile", sizeof "\0spw_tile");
    *facts = (program_facts){0};
    *loaded = NULL;
    return SPW_OK;
}

device echo_device = {
    .hooks = &(backend){.compile = accept_source, .read_data = echo_data, .load = load}};
device silent_device = {
    .hooks = &(backend){.compile = accept_source, .read_data = refuse_data, .load = load}};

static spw_status ptx_with_nvrtc(device *self, const compile_request *request, text *symbols,
                                 text *ptx) {
    (void)self;
    return nvrtc_compile_ptx(&library, request, symbols, ptx);
}

device *nvrtc_device(int architecture) {
    static const backend hooks = {.language = LANGUAGE_CUDA,
                                  .compile = compile_with_nvrtc,
                                  .read_data = read_with_nvrtc,
                                  .compile_ptx = ptx_with_nvrtc,
                                  .load = load};
    static device card = {{.info.type = SPW_DEVICE_GPU, .backend = &hooks, .gives_ptx = true},
                          .hooks = &hooks};
    if (nvrtc_choose(architecture, 0, &library) != SPW_OK)
        exit(SKIPPED);
    nvrtc_describe(&library, card.compiler, sizeof card.compiler);
    return &card;
}

spw_status describe_source(device *device, const char *path, const char *name, const char *source,
                           const char *access, kernel_description *result) {
    static spw_report report;
    const spw_kernel_options options = {.size = sizeof options, .source = source, .access = access};
    return source_describe((compiler){device, &report}, path, name, &options, &(notes){0}, result);
}
