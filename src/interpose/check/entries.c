#include "interpose/check/entries.h"

#include <ctype.h>
#include <stdio.h>

static object_kind kind_of(const char *type, const char *pattern_end, const char *pattern_start) {
    for (object_kind kind = CONTEXT; kind < SVM; kind++) {
        char spelled[64];
        (void)snprintf(spelled, sizeof spelled, "%s%s%s", pattern_start, kinds[kind].type,
                       pattern_end);
        if (strcmp(type, spelled) == 0)
            return kind;
    }
    return NO_OBJECT;
}

static role role_of_pointer(const char *type, const char *name) {
    if (strcmp(type, "const cl_device_id *") == 0)
        return ROLE_DEVICE_LIST;
    if (strcmp(type, "cl_event *") == 0)
        return ROLE_EVENT_OUT;
    if (strcmp(type, "const char *") == 0)
        return ROLE_TEXT;
    if (strcmp(name, "code") == 0)
        return ROLE_CODE_OUT;
    return ends_with(name, "origin") || strcmp(name, "region") == 0 ? ROLE_TRIPLE : ROLE_POINTER;
}

static role role_of(const char *type, struct parameter *self) {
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

static bool is_name_character(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

/* The name stands last, or before the first closing bracket or the first square one. */
static void study_parameter(struct parameter *self, const char *start, const char *end) {
    const char *name_end = start + strcspn(start, ",)[");
    name_end = name_end < end ? name_end : end;
    const char *name = name_end;
    while (name > start && is_name_character(name[-1]))
        name--;
    char type[64];
    (void)snprintf(type, sizeof type, "%.*s", (int)(name - start), start);
    (void)snprintf(self->name, sizeof self->name, "%.*s", (int)(name_end - name), name);
    self->role = role_of(type, self);
}

static const char *end_of_parameter(const char *at) {
    for (int depth = 0; *at && (depth > 0 || (*at != ',' && *at != ')')); at++)
        depth += (*at == '(') - (*at == ')');
    return at;
}

void entry_study(entry *self) {
    self->creates = kind_of(self->result, "", "");
    self->returns_code = strcmp(self->result, "cl_int") == 0;
    self->enqueues = starts_with(self->name, "clEnqueue");
    self->queries = starts_with(self->name, "clGet");
    self->retains = starts_with(self->name, "clRetain");
    self->releases = starts_with(self->name, "clRelease");
    if (strcmp(self->declaration, "(void)") == 0)
        return;
    for (const char *at = self->declaration; *at && *at != ')' && self->count < MOST_PARAMETERS;) {
        const char *start = at + 1 + strspn(at + 1, " ");
        at = end_of_parameter(start);
        study_parameter(&self->parameters[self->count], start, at);
        self->has_code |= self->parameters[self->count++].role == ROLE_CODE_OUT;
    }
}

static void describe_value(role how, uintptr_t value, text *out) {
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

void entry_describe(const entry *self, const uintptr_t *values, text *out) {
    const char *separator = "";
    text_printf(out, "%s(", self->name);
    for (size_t i = 0; i < self->count; i++) {
        role how = self->parameters[i].role;
        /* A handle that got this far is sound, and its value says nothing. */
        if (how == ROLE_OBJECT || how == ROLE_CODE_OUT || how == ROLE_EVENT_OUT)
            continue;
        text_printf(out, "%s%s = ", separator, self->parameters[i].name);
        describe_value(how, values[i], out);
        separator = ", ";
    }
    text_printf(out, ")");
}
