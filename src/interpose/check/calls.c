#include "interpose/check/calls.h"

#include <stdio.h>

#include "interpose/check/devices.h"
#include "interpose/check/failures.h"
#include "interpose/check/pending.h"
#include "interpose/guard.h"
#include "interpose/sites.h"

_Thread_local call *current_call;
cl_icd_dispatch below;

static cl_icd_dispatch closer;
static uint64_t commands;

record_id call_site(void) {
    if (!current_call->site)
        current_call->site = site_from_depth();
    return current_call->site;
}

static bool admit_list(const call *self, size_t index) {
    const struct parameter *list = &self->entry->parameters[index];
    void *const *items = as_pointer(self->values[index]);
    for (size_t i = 0; items && i < self->values[index - 1]; i++) {
        if (list->role == ROLE_DEVICE_LIST ? !device_admit(items[i])
                                           : !object_admit(items[i], list->kind, list->name))
            return false;
        if (list->kind == EVENT && self->position.queue)
            pending_follow(object_as(items[i], EVENT), self->position);
    }
    return true;
}

static bool admit_parameter(call *self, size_t index) {
    const struct parameter *parameter = &self->entry->parameters[index];
    void *value = as_pointer(self->values[index]);
    if (parameter->role == ROLE_OBJECT_LIST || parameter->role == ROLE_DEVICE_LIST)
        return admit_list(self, index);
    /* Queries about a kernel may leave the device out. */
    if (parameter->role == ROLE_DEVICE)
        return (!value && self->entry->parameters[0].kind == KERNEL) || device_admit(value);
    if (parameter->role != ROLE_OBJECT)
        return true;
    if (!object_admit(value, parameter->kind, parameter->name))
        return false;
    if (parameter->kind == QUEUE && self->entry->enqueues)
        self->position = (position){object_as(value, QUEUE), ++commands};
    return true;
}

static void count_reference(const call *self) {
    object *subject = object_find(as_pointer(self->values[0]));
    if (!subject || subject->kind != self->entry->parameters[0].kind)
        return;
    if (self->entry->retains) {
        subject->references++;
    } else if (object_release(subject->handle) && !subject->references) {
        pending_note_release(subject);
    }
}

/* False if the driver must not see the call. `code` is the call's own parameter, if it has one. */
static bool call_begin(call *self, cl_int **code) {
    self->outer = current_call;
    current_call = self;
    if (self->entry->has_code) {
        self->sees_code = *code != NULL;
        self->code = *code = *code ? *code : &self->own_code;
    }
    bool sound = true;
    lock();
    for (size_t i = 0; sound && i < self->entry->count; i++)
        sound = admit_parameter(self, i);
    if (sound && (self->entry->retains || self->entry->releases))
        count_reference(self);
    unlock();
    return sound;
}

static intptr_t refuse(const call *self) {
    if (self->code)
        *self->code = self->refusal;
    return self->entry->returns_code ? self->refusal : 0;
}

static void note_success(call *self, void *result) {
    const entry *function = self->entry;
    if (function->creates && result && self->added != result)
        (void)object_add(function->creates, result);
    for (size_t i = 0; function->enqueues && i < function->count; i++) {
        role how = function->parameters[i].role;
        if (how == ROLE_EVENT_OUT && self->values[i])
            (void)object_add(EVENT, *(cl_event *)as_pointer(self->values[i]));
        else if (how == ROLE_BLOCKING && self->values[i])
            pending_settle(self->position);
    }
}

static void note_failure(call *self, cl_int code) {
    lock();
    if (!self->explained && !device_search_explains())
        explain_failure(self, code);
    if (self->entry->creates)
        objects_note_failure(self->entry->creates, self->explanation);
    for (size_t i = 0; i < self->entry->count; i++)
        if (self->entry->parameters[i].role == ROLE_EVENT_OUT && self->values[i])
            objects_note_failure(EVENT, self->explanation);
    unlock();
}

static intptr_t call_end(call *self, intptr_t result) {
    cl_int code = self->entry->returns_code ? (cl_int)result
                  : self->code              ? *self->code
                                            : CL_SUCCESS;
    if (code == CL_SUCCESS)
        note_success(self, as_pointer((uintptr_t)result));
    else
        note_failure(self, code);
    current_call = self->outer;
    return result;
}

/* Stands in where a function has no parameter of this name. */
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

#define ENTRY(version, type, function, parameters, arguments)                                      \
    static entry function##_entry = {                                                              \
        .name = #function, .result = #type, .declaration = #parameters};                           \
    static type CL_API_CALL checked_##function parameters {                                        \
        call now = {.entry = &function##_entry, .values = WORDS arguments};                        \
        bool sound = call_begin(&now, &code);                                                      \
        return (type)call_end(&now, sound ? (intptr_t)closer.function arguments : refuse(&now));   \
    }
#define VOID_ENTRY(version, function, parameters, arguments)                                       \
    static entry function##_entry = {                                                              \
        .name = #function, .result = "void", .declaration = #parameters};                          \
    static void CL_API_CALL checked_##function parameters {                                        \
        call now = {.entry = &function##_entry, .values = WORDS arguments};                        \
        if (call_begin(&now, &code))                                                               \
            closer.function arguments;                                                             \
        (void)call_end(&now, 0);                                                                   \
    }
#include "interpose/opencl/entries.def"
// NOLINTEND(bugprone-macro-parentheses,performance-no-int-to-ptr)
#undef ENTRY
#undef VOID_ENTRY

static void wrap_all(cl_icd_dispatch *table) {
#define VOID_ENTRY(version, function, parameters, arguments)                                       \
    entry_study(&function##_entry);                                                                \
    table->function = checked_##function;
#define ENTRY(version, type, function, parameters, arguments) VOID_ENTRY(, function, , )
#include "interpose/opencl/entries.def"
}

void check_install(cl_icd_dispatch *table) {
    below = closer = *table;
    check_devices(&closer);
    check_kernels(&closer);
    check_launches(&closer);
    check_mappings(&closer);
    check_memory(&closer);
    check_pending(&closer);
    check_programs(&closer);
    check_queries(&closer);
    check_svm(&closer);
    check_transfers(&closer);
    wrap_all(table);
}
