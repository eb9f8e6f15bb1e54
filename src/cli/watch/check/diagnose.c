/* From Oclgrind's addresses and lines to the program's own names, and from symptoms to causes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/watch/check/log.h"
#include "cli/words.h"

enum {
    /* An address of Oclgrind's is a buffer's number above an offset. */
    OFFSET_BITS = 48,
    /* OpenCL's CL_MEM_WRITE_ONLY and CL_MEM_READ_ONLY. */
    WRITE_ONLY = 2,
    READ_ONLY = 4,
    TEXT_BYTES = 512
};

typedef struct subject {
    const capture *launch;
    const symptom *symptom;
    char line[TEXT_BYTES], items[2][72];
    const captured_argument *argument; /* NULL if unknown */
    int64_t offset;
    bool local;
} subject;

static void copy_line(subject *self) {
    const char *at = capture_data(self->launch, self->launch->source_at);
    if (self->symptom->in_header || !self->symptom->lines[0] || strstr(at, "#line"))
        return;
    for (unsigned line = 1; line < self->symptom->lines[0] && strchr(at, '\n'); line++)
        at = strchr(at, '\n') + 1;
    at += strspn(at, " \t");
    (void)snprintf(self->line, sizeof self->line, "%.*s", (int)strcspn(at, "\r\n"), at);
}

static bool mentions(const char *line, const char *name) {
    for (const char *at = line; *at; at += identifier_length(at) ? identifier_length(at) : 1)
        if (identifier_length(at) == strlen(name) && after_prefix(at, name))
            return true;
    return false;
}

static bool is_partly_unwritten(const captured_argument *argument) {
    const span *first = argument->written.spans;
    return argument->kind == CAPTURED_BUFFER &&
           (!argument->written.count || first->end - first->begin < argument->bytes);
}

static bool could_be_meant(const subject *self, const captured_argument *argument) {
    if (self->symptom->kind == ACCESS_FLAGS)
        return argument->flags &
               (strstr(self->symptom->headline, "write-only") ? WRITE_ONLY : READ_ONLY);
    if (self->symptom->kind == UNINITIALISED)
        return is_partly_unwritten(argument);
    return self->local && argument->kind == CAPTURED_LOCAL;
}

/* One that the line names, or else the only one that the symptom could be about. */
static const captured_argument *guess_argument(const subject *self) {
    const captured_argument *only = NULL;
    size_t count = 0;
    for (size_t i = 0; i < self->launch->argument_count; i++) {
        const captured_argument *argument = &self->launch->arguments[i];
        if (!could_be_meant(self, argument) ||
            (self->symptom->kind == UNINITIALISED && argument == self->argument))
            continue;
        if (mentions(self->line, argument->name))
            return argument;
        only = argument;
        count++;
    }
    return count == 1 && !self->local ? only : NULL;
}

/* Rounding finds the buffer also for an index below zero. */
static void find_addressed(subject *self) {
    const char *digits = strstr(self->symptom->headline, "address 0x");
    uint64_t address = digits ? strtoull(digits + strlen("address "), NULL, 16) : 0;
    uint64_t number = (address + (UINT64_C(1) << (OFFSET_BITS - 1))) >> OFFSET_BITS;
    self->offset = (int64_t)(address - (number << OFFSET_BITS));
    if (self->local || strstr(self->symptom->headline, "private"))
        return;
    for (size_t i = 0; number && i < self->launch->argument_count; i++)
        if (is_captured_memory(&self->launch->arguments[i]) && --number == 0)
            self->argument = &self->launch->arguments[i];
}

static bool updates_in_place(const subject *self) {
    static const char *const signs[] = {"+=", "-=", "*=", "/=", "|=", "&=", "^=", "++", "atom"};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strstr(self->line, signs[i]))
            return true;
    const char *equals = strrchr(self->line, '=');
    return equals && mentions(equals, self->argument->name);
}

/* For an unset value the address is where it went, which is its source only in an update. */
static subject study(const capture *launch, const symptom *seen) {
    subject self = {
        .launch = launch, .symptom = seen, .local = strstr(seen->headline, "local memory")};
    copy_line(&self);
    find_addressed(&self);
    if (!self.argument || seen->kind == UNINITIALISED) {
        const captured_argument *other = guess_argument(&self);
        bool is_update =
            self.argument && is_partly_unwritten(self.argument) && updates_in_place(&self);
        if (!is_update || (other && mentions(self.line, other->name)))
            self.argument = other;
    }
    for (size_t i = 0; i < 2; i++)
        (void)snprintf(self.items[i], sizeof self.items[i], "%" PRIu64, seen->items[i][0]);
    for (size_t i = 0; i < 2 && launch->shape.dimensions > 1; i++)
        (void)snprintf(self.items[i], sizeof self.items[i], "(%" PRIu64 ",%" PRIu64 ",%" PRIu64 ")",
                       seen->items[i][0], seen->items[i][1], seen->items[i][2]);
    return self;
}

static void name_element(const subject *self, char name[TEXT_BYTES]) {
    int64_t step = self->argument ? (int64_t)self->argument->element_bytes : 0;
    if (step > 0)
        (void)snprintf(name, TEXT_BYTES, "%s[%" PRId64 "]", self->argument->name,
                       self->offset / step);
    else
        (void)snprintf(name, TEXT_BYTES, "byte %" PRId64 " of %s", self->offset,
                       self->argument ? self->argument->name
                       : self->local  ? "a local array"
                                      : "an array");
}

static json_t *describe_race(const subject *self, const char *kernel) {
    char element[TEXT_BYTES], other[48] = "";
    name_element(self, element);
    if (self->symptom->lines[1] && self->symptom->lines[1] != self->symptom->lines[0])
        (void)snprintf(other, sizeof other, " (the other access is on line %u)",
                       self->symptom->lines[1]);
    return item_create(
        RACE, PROVEN, kernel,
        self->local ? "Put barrier(CLK_LOCAL_MEM_FENCE) between the two accesses, or "
                      "use an atomic."
                    : "Use an atomic, give each work-item its own element, or write "
                      "to a second buffer. No barrier orders different groups.",
        "in %s, work-items %s and %s both use %s in no fixed order, and at least one "
        "writes it%s",
        kernel, self->items[1], self->items[0], element, other);
}

static json_t *describe_bounds(const subject *self, const char *kernel) {
    const char *headline = self->symptom->headline;
    const char *fix =
        "Guard the access, as in `if (i < n)`, or correct the index or the size, which "
        "counts bytes.";
    if (!self->argument || !after_prefix(headline, "Invalid ") || strstr(headline, "aligned"))
        return item_create(OUT_OF_BOUNDS, PROVEN, kernel, fix, "in %s, work-item %s: %s", kernel,
                           self->items[0], headline);
    char element[TEXT_BYTES];
    name_element(self, element);
    return item_create(OUT_OF_BOUNDS, PROVEN, kernel, fix,
                       "in %s, work-item %s %s %s, outside the %" PRIu64 " bytes of %s", kernel,
                       self->items[0], strstr(headline, "read") ? "reads" : "writes", element,
                       self->argument->bytes, self->argument->name);
}

static json_t *describe(const subject *self) {
    const symptom *seen = self->symptom;
    const char *kernel = self->launch->kernel, *name = self->argument ? self->argument->name : NULL;
    bool reads = strstr(seen->headline, "write-only");
    switch (seen->kind) {
    case RACE:
        return describe_race(self, kernel);
    case OUT_OF_BOUNDS:
        return describe_bounds(self, kernel);
    case BARRIER:
        return item_create(BARRIER, PROVEN, kernel,
                           "Let every work-item of a group reach the same barriers: move them out "
                           "of branches, and return only after the last.",
                           "in %s, the work-items of a group do not all reach the same barrier: %s",
                           kernel, *seen->detail ? seen->detail : seen->headline);
    case ACCESS_FLAGS:
        return item_create(
            ACCESS_FLAGS, PROVEN, kernel, "Create the buffer with CL_MEM_READ_WRITE.",
            "%s %s %s, which was created with %s", kernel, reads ? "reads" : "writes",
            name ? name : "a buffer", reads ? "CL_MEM_WRITE_ONLY" : "CL_MEM_READ_ONLY");
    default:
        return item_create(
            UNINITIALISED, PROVEN, kernel,
            name ? "Write or fill the buffer before the launch: a new one is not zeroed."
                 : "Give variables, local memory and buffers a value before reading them.",
            "in %s, work-item %s uses a value%s%s that nothing has written", kernel, self->items[0],
            name ? " of " : "", name ? name : "");
    }
}

/* After a divergent barrier nothing is reliable; stray and early reads give unset values, which
 * then spread. */
static bool follows_from(const subject *effect, const subject *cause) {
    const symptom *later = effect->symptom, *other = cause->symptom;
    bool is_earlier = other < later, same_line = other->lines[0] == later->lines[0];
    if (other->kind == BARRIER)
        return later->kind != ACCESS_FLAGS && (later->kind != BARRIER || is_earlier);
    if (later->kind == OUT_OF_BOUNDS)
        return other->kind == UNINITIALISED && is_earlier && same_line;
    if (later->kind != UNINITIALISED)
        return false;
    if (other->kind == UNINITIALISED)
        return is_earlier && (!effect->argument || effect->argument == cause->argument);
    if (other->kind == OUT_OF_BOUNDS)
        return is_earlier &&
               (same_line || !effect->argument || !mentions(effect->line, effect->argument->name));
    return other->kind == RACE && cause->local && !effect->argument;
}

bool add_about_launch(json_t *items, json_t *item, const capture *launch) {
    (void)json_object_set_new(item, "pid", json_integer(launch->pid));
    (void)json_object_set_new(item, "site", json_integer(launch->site));
    return json_array_append_new(items, item) == 0;
}

bool diagnose(const symptoms *found, const capture *launch, json_t *items) {
    subject subjects[MOST_SYMPTOMS];
    for (size_t i = 0; i < found->count; i++)
        subjects[i] = study(launch, &found->list[i]);
    for (size_t i = 0; i < found->count; i++) {
        const subject *self = &subjects[i];
        bool follows = false;
        for (size_t j = 0; j < found->count; j++)
            follows |= j != i && follows_from(self, &subjects[j]);
        if (follows)
            continue;
        json_t *item = describe(self);
        item_set(item, "argument", self->argument ? self->argument->name : NULL);
        item_set(item, "kernel_source", self->line);
        (void)json_object_set_new(item, "kernel_line", json_integer(self->symptom->lines[0]));
        if (!add_about_launch(items, item, launch))
            return false;
    }
    return true;
}
