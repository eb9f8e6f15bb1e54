#include "echo_device.h"

static spw_status compile(device *self, const compile_request *request, text *binary) {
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

static spw_status read_data(device *self, const compile_request *request, text *data) {
    (void)self;
    const char *list = strstr(request->source, "long " CONSTANT_DATA "[] = {\n");
    if (list)
        answer_questions(list, data);
    else
        echo_macros(request->source, data);
    return text_status(data);
}

static spw_status load(device *self, const text *binary, const char *entry, program_facts *facts,
                       device_program **loaded) {
    (void)self;
    (void)binary;
    (void)entry;
    *facts = (program_facts){0};
    *loaded = NULL;
    return SPW_OK;
}

spw_status echo_read_kernel(kernel_description *self, const char *path, const char *name,
                            const char *source, const char *access) {
    static const backend hooks = {.compile = compile, .read_data = read_data, .load = load};
    static device echo = {.hooks = &hooks};
    static spw_report report;
    const spw_kernel_options options = {.size = sizeof options, .source = source, .access = access};
    return source_describe((compiler){&echo, &report}, path, name, &options, &(notes){0}, self);
}
