/* What happens around every OpenCL call: its handles are checked, and a failure that no other check
 * has explained is reported. Each function's declaration is parsed once, so that one piece of code
 * can check and describe any call. */
#include <ctype.h>
#include <stdio.h>

#include "interpose/check/host_access.h"
#include "interpose/check/order.h"

typedef enum parameter_role {
    ROLE_NUMBER,
    ROLE_BITS, /* best shown in hexadecimal */
    ROLE_POINTER,
    ROLE_TEXT,
    ROLE_TRIPLE, /* an origin or a region */
    ROLE_BLOCKING,
    ROLE_DEVICE,
    ROLE_DEVICE_LIST, /* the count comes just before a list */
    ROLE_OBJECT,
    ROLE_OBJECT_LIST,
    ROLE_EVENT_OUT,
    ROLE_CODE_OUT
} parameter_role;

typedef struct api_parameter {
    char name[32];
    parameter_role role;
    object_kind kind;
} api_parameter;

typedef struct api_function {
    const char *name, *result, *declaration;
    /* The rest is filled by study_function. */
    object_kind creates;
    bool returns_code, has_code, enqueues, queries, is_marker, is_barrier;
    size_t count;
    api_parameter parameters[MOST_PARAMETERS];
} api_function;

_Thread_local api_call *current_call;

/* The checks of single functions, in front of the tracker's wrappers. */
static cl_icd_dispatch inner;

static object_kind kind_of(const char *type, const char *suffix, const char *prefix) {
    for (object_kind kind = CONTEXT; kind < SVM; kind++) {
        char spelled[64];
        (void)snprintf(spelled, sizeof spelled, "%s%s%s", prefix, kinds[kind].type, suffix);
        if (same_string(type, spelled))
            return kind;
    }
    return NO_OBJECT;
}

static parameter_role role_of_pointer(const char *type, const char *name) {
    if (same_string(type, "const cl_device_id *"))
        return ROLE_DEVICE_LIST;
    if (same_string(type, "cl_event *"))
        return ROLE_EVENT_OUT;
    if (same_string(type, "const char *"))
        return ROLE_TEXT;
    if (same_string(name, "code"))
        return ROLE_CODE_OUT;
    return ends_with(name, "origin") || same_string(name, "region") ? ROLE_TRIPLE : ROLE_POINTER;
}

static parameter_role role_of(const char *type, api_parameter *self) {
    if ((self->kind = kind_of(type, " ", "")))
        return ROLE_OBJECT;
    if ((self->kind = kind_of(type, " *", "const ")))
        return ROLE_OBJECT_LIST;
    if (strchr(type, '*') || starts_with(type, "cl_platform_id"))
        return role_of_pointer(type, self->name);
    if (starts_with(type, "cl_device_id"))
        return ROLE_DEVICE;
    if (starts_with(self->name, "blocking"))
        return ROLE_BLOCKING;
    bool counts =
        starts_with(type, "size_t") || starts_with(type, "cl_uint") || starts_with(type, "cl_int");
    return counts ? ROLE_NUMBER : ROLE_BITS;
}

/* The name stands last, or before the first closing bracket or the first square one. */
static void study_parameter(api_parameter *self, const char *start, const char *end) {
    const char *name_end = start + strcspn(start, ",)[");
    name_end = name_end < end ? name_end : end;
    const char *name = name_end;
    while (name > start && (isalnum((unsigned char)name[-1]) || name[-1] == '_'))
        name--;
    char type[64];
    (void)snprintf(type, sizeof type, "%.*s", (int)(name - start), start);
    (void)snprintf(self->name, sizeof self->name, "%.*s", (int)(name_end - name), name);
    self->role = role_of(type, self);
}

static void study_function(api_function *self) {
    self->creates = kind_of(self->result, "", "");
    self->returns_code = same_string(self->result, "cl_int");
    self->enqueues = starts_with(self->name, "clEnqueue");
    self->is_barrier = strstr(self->name, "Barrier") || strstr(self->name, "WaitForEvents");
    self->is_marker = self->is_barrier || strstr(self->name, "Marker");
    self->queries = starts_with(self->name, "clGet");
    if (strcmp(self->declaration, "(void)") == 0)
        return;
    for (const char *at = self->declaration; *at && *at != ')' && self->count < MOST_PARAMETERS;) {
        const char *start = at + 1 + strspn(at + 1, " ");
        at = start;
        for (int depth = 0; *at && (depth > 0 || (*at != ',' && *at != ')')); at++)
            depth += (*at == '(') - (*at == ')');
        study_parameter(&self->parameters[self->count], start, at);
        self->has_code |= self->parameters[self->count++].role == ROLE_CODE_OUT;
    }
}

static void describe_value(parameter_role how, uintptr_t value, text *out) {
    const size_t *triple = as_pointer(value);
    if (how == ROLE_NUMBER || how == ROLE_BLOCKING)
        text_printf(out, "%" PRIdPTR, (intptr_t)value);
    else if (how != ROLE_BITS && !value)
        text_printf(out, "NULL");
    else if (how == ROLE_TEXT)
        text_printf(out, "\"%.200s\"", (const char *)as_pointer(value));
    else if (how == ROLE_TRIPLE)
        text_printf(out, "{%zu, %zu, %zu}", triple[0], triple[1], triple[2]);
    else
        text_printf(out, "0x%" PRIxPTR, value);
}

/* Appends the call as it was made: "clName(size = 4, ...)". */
static void describe_call(const api_function *self, const uintptr_t *values, text *out) {
    const char *separator = "";
    text_printf(out, "%s(", self->name);
    for (size_t i = 0; i < self->count; i++) {
        parameter_role how = self->parameters[i].role;
        /* A handle that got this far is sound, and its value says nothing. */
        if (how == ROLE_OBJECT || how == ROLE_CODE_OUT || how == ROLE_EVENT_OUT)
            continue;
        text_printf(out, "%s%s = ", separator, self->parameters[i].name);
        describe_value(how, values[i], out);
        separator = ", ";
    }
    text_printf(out, ")");
}

typedef struct error_advice {
    cl_int code;
    mistake mistake;
    bool may_be_trial; /* programs find out what a device can do by provoking this error */
    const char *fix;
} error_advice;

static const error_advice advices[] = {
    {CL_MEM_OBJECT_ALLOCATION_FAILURE, OVER_ALLOCATION, true,
     "Release buffers sooner or work in pieces; `spillway exec` shows what holds the memory."},
    {CL_OUT_OF_RESOURCES, API_ERROR, true,
     "Ask for less. On NVIDIA this also follows an earlier kernel's stray access."},
    {CL_OUT_OF_HOST_MEMORY, OVER_ALLOCATION, true, "Use less host memory."},
    {CL_IMAGE_FORMAT_NOT_SUPPORTED, API_ERROR, true,
     "Choose a format that clGetSupportedImageFormats lists."},
    {CL_INVALID_IMAGE_SIZE, API_ERROR, true,
     "Keep within the device's CL_DEVICE_IMAGE*_MAX_* sizes."},
    {CL_INVALID_QUEUE_PROPERTIES, API_ERROR, true,
     "Ask only for what CL_DEVICE_QUEUE_PROPERTIES offers."},
    {CL_INVALID_BINARY, BUILD_FAILURE, true, "Build from source: a binary suits only one driver."},
    {CL_INVALID_OPERATION, API_ERROR, true,
     "Check that the device has the feature, and that the object's state allows the call."},
    {CL_DEVICE_PARTITION_FAILED, API_ERROR, true, "Ask for a partition that the device offers."},
    {CL_DEVICE_NOT_AVAILABLE, NO_DEVICE, true, "Choose a device that is free."},
    {CL_INVALID_HOST_PTR, API_ERROR, false,
     "Pass a host pointer exactly when the flags have CL_MEM_COPY_HOST_PTR or "
     "CL_MEM_USE_HOST_PTR."},
    {CL_INVALID_EVENT_WAIT_LIST, API_ERROR, false,
     "Pass a count of zero with a null list, or else that many events."},
    {CL_MEM_COPY_OVERLAP, API_ERROR, false, "Copy through a second buffer."},
    {CL_INVALID_PROGRAM_EXECUTABLE, BUILD_FAILURE, false,
     "Build the program for this device first."},
    {CL_INVALID_ARG_SIZE, ARGUMENT, false, "Pass the size of the parameter's type."},
    {CL_INVALID_ARG_VALUE, ARGUMENT, false, "Pass a value of the parameter's type."},
    {CL_INVALID_KERNEL_ARGS, ARGUMENT, false, "Set every argument before the launch."},
    {CL_INVALID_WORK_GROUP_SIZE, LAUNCH_SIZE, false, "Choose a local size that the kernel allows."},
    {CL_INVALID_GLOBAL_WORK_SIZE, LAUNCH_SIZE, false, "Pass a global size that the device allows."},
};

static void explain_failure(const api_call *failed, cl_int code) {
    error_advice known = {code, API_ERROR, false,
                          "Compare these values with the call's list of errors in the OpenCL "
                          "specification, and check its result."};
    for (size_t i = 0; i < COUNT_OF(advices); i++)
        if (advices[i].code == code)
            known = advices[i];
    const api_function *function = failed->entry;
    bool asks_for_feature =
        function->creates == QUEUE || starts_with(function->name, "clCreateSubDevices");
    bool looks = function->returns_code ? asks_for_feature : !failed->ignores_code;
    certainty how_sure = looks && (known.may_be_trial || asks_for_feature) ? SUSPECT : PROVEN;
    if (function->queries || code == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
        how_sure = NOTE;
    text made = {0};
    describe_call(function, failed->values, &made);
    report(&(diagnosis){known.mistake, how_sure, .fix = known.fix}, "%s failed with %s (%d)",
           text_string(&made), code_name(code), code);
    text_free(&made);
}

record_id call_site(void) {
    if (!current_call->site)
        current_call->site = site_from_depth();
    return current_call->site;
}

static bool admit_list(const api_call *self, size_t index) {
    const api_parameter *list = &self->entry->parameters[index];
    void *const *items = as_pointer(self->values[index]);
    for (size_t i = 0; items && i < self->values[index - 1]; i++) {
        if (list->role == ROLE_DEVICE_LIST ? !device_admit(items[i])
                                           : !object_admit(items[i], list->kind, list->name))
            return false;
    }
    return true;
}

static bool admit_parameter(api_call *self, size_t index) {
    const api_parameter *parameter = &self->entry->parameters[index];
    void *value = as_pointer(self->values[index]);
    if (parameter->role == ROLE_OBJECT_LIST || parameter->role == ROLE_DEVICE_LIST)
        return admit_list(self, index);
    /* Queries about a kernel may leave the device out. */
    if (parameter->role == ROLE_DEVICE)
        return (!value && self->entry->parameters[0].kind == KERNEL) || device_admit(value);
    return parameter->role != ROLE_OBJECT || object_admit(value, parameter->kind, parameter->name);
}

/* A command's first parameter is its queue. */
static void add_to_order(api_call *self) {
    const api_function *function = self->entry;
    order_request request = {object_as(as_pointer(self->values[0]), QUEUE),
                             .is_marker = function->is_marker, .is_barrier = function->is_barrier};
    for (size_t i = 1; i < function->count; i++) {
        const api_parameter *each = &function->parameters[i];
        if (each->role == ROLE_OBJECT_LIST && each->kind == EVENT && self->values[i]) {
            request.waits = as_pointer(self->values[i]);
            request.wait_count = self->values[i - 1];
        }
    }
    self->queue = request.queue;
    self->command = order_add(&request);
}

/* False if the driver must not see the call. `code` is the call's own parameter, if it has one. */
static bool call_begin(api_call *self, cl_int **code) {
    self->outer = current_call;
    self->name = self->entry->name;
    current_call = self;
    if (self->entry->has_code) {
        self->ignores_code = *code == NULL;
        self->code = *code = *code ? *code : &self->own_code;
    }
    bool sound = true;
    lock();
    for (size_t i = 0; sound && i < self->entry->count; i++)
        sound = admit_parameter(self, i);
    if (sound && self->entry->enqueues)
        add_to_order(self);
    unlock();
    return sound;
}

static intptr_t refuse(const api_call *self) {
    if (self->code)
        *self->code = self->refusal;
    return self->entry->returns_code ? self->refusal : 0;
}

static bool was_given(const api_call *self, parameter_role role) {
    for (size_t i = 0; i < self->entry->count; i++)
        if (self->entry->parameters[i].role == role && self->values[i])
            return true;
    return false;
}

static intptr_t call_end(api_call *self, intptr_t result) {
    const api_function *function = self->entry;
    cl_int code = function->returns_code ? (cl_int)result : self->code ? *self->code : CL_SUCCESS;
    if (code != CL_SUCCESS) {
        lock();
        order_withdraw(self->command);
        if (!self->explained && (function->queries || !device_search_explains()))
            explain_failure(self, code);
        if (function->creates)
            objects_note_failure(function->creates);
        if (was_given(self, ROLE_EVENT_OUT))
            objects_note_failure(EVENT);
        unlock();
    } else if (function->enqueues && was_given(self, ROLE_BLOCKING)) {
        pending_settle(self->command);
    }
    current_call = self->outer;
    return result;
}

/* The wrappers pass this variable on if their function has no parameter of this name. */
static cl_int *code;

/* Every parameter is an integer or a pointer. A missing one leaves `(uintptr_t) + 0`. */
// NOLINTBEGIN(bugprone-macro-parentheses,performance-no-int-to-ptr)
#define WORD(value) (uintptr_t) value + 0
#define FIRST_WORDS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, ...)                                 \
    {                                                                                              \
        WORD(a), WORD(b), WORD(c), WORD(d), WORD(e), WORD(f), WORD(g), WORD(h), WORD(i), WORD(j),  \
            WORD(k), WORD(l), WORD(m), WORD(n)                                                     \
    }
#define WORDS(...) FIRST_WORDS(__VA_ARGS__, , , , , , , , , , , , , , )
#define TEXT_OF(expanded) #expanded

#define ENTRY(version, type, function, parameters, arguments)                                      \
    static api_function function##_entry = {                                                       \
        .name = #function, .result = #type, .declaration = TEXT_OF(parameters)};                   \
    static type CL_API_CALL checked_##function parameters {                                        \
        api_call now = {.entry = &function##_entry, .values = WORDS arguments};                    \
        bool sound = call_begin(&now, &code);                                                      \
        return (type)call_end(&now, sound ? (intptr_t)inner.function arguments : refuse(&now));    \
    }
#define VOID_ENTRY(version, function, parameters, arguments)                                       \
    static api_function function##_entry = {                                                       \
        .name = #function, .result = "void", .declaration = TEXT_OF(parameters)};                  \
    static void CL_API_CALL checked_##function parameters {                                        \
        api_call now = {.entry = &function##_entry, .values = WORDS arguments};                    \
        if (call_begin(&now, &code))                                                               \
            inner.function arguments;                                                              \
        (void)call_end(&now, 0);                                                                   \
    }
#include "interpose/opencl/entries.def"
// NOLINTEND(bugprone-macro-parentheses,performance-no-int-to-ptr)

void check_install(cl_icd_dispatch *table) {
    capturing_start();
    check_devices(table);
    check_memory(table);
    check_pending(table);
    check_programs(table);
    check_queries(table);
    inner = *table;
#define ENTRY(version, type, function, parameters, arguments)                                      \
    study_function(&function##_entry);                                                             \
    table->function = checked_##function;
#include "interpose/opencl/entries.def"
}
