#include "cli/watch/check/oclgrind.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "interpose/check/causes.h"

/* ---- Reading Oclgrind's log ------------------------------------------------------------------ */

typedef struct log_reader {
    const launch_shape *shape;
    group_sample chosen;
    symptoms *found;
    symptom current;
    bool open, failing;
} log_reader;

/* The words by which a headline tells its class of mistake. The first match counts. */
static const struct {
    const char *words;
    mistake kind;
} headlines[] = {{"data race", RACE},
                 {"divergence", BARRIER},
                 {"without waiting for events", BARRIER},
                 {"-only buffer", ACCESS_FLAGS},
                 {"ninitialized", UNINITIALISED},
                 {"Invalid read of size", OUT_OF_BOUNDS},
                 {"Invalid write of size", OUT_OF_BOUNDS},
                 {"exceeds static array size", OUT_OF_BOUNDS},
                 {"aligned", OUT_OF_BOUNDS}};

static bool read_triple(const char *line, const char *label, uint64_t values[3]) {
    char *at = strstr(line, label);
    if (!at)
        return false;
    at += strlen(label) - 1;
    for (size_t d = 0; d < 3 && *at; d++)
        values[d] = strtoull(at + 1, &at, 10);
    return *at == ')';
}

/* A sample of groups runs as a smaller launch, so Oclgrind's ids are mapped back to the real ones.
 */
static void read_item(log_reader *self, const char *line) {
    uint64_t local[3] = {0}, group[3] = {0};
    if (self->current.item_count == 2 || !read_triple(line, "Local(", local) ||
        !read_triple(line, "Group(", group))
        return;
    uint64_t place = group[self->shape->dimensions - 1];
    const uint64_t *real = place < self->chosen.count ? self->chosen.groups[place] : group;
    uint64_t *item = self->current.items[self->current.item_count++];
    for (size_t d = 0; d < 3; d++)
        item[d] = self->shape->offset[d] + real[d] * self->shape->local[d] + local[d];
}

static void read_detail(log_reader *self, const char *line) {
    symptom *current = &self->current;
    const char *number = after_prefix(line, "At line ");
    if (number && current->line_count < 2) {
        current->in_header |= !strstr(line, " of input.cl");
        current->lines[current->line_count++] = (unsigned)strtoul(number, NULL, 10);
    } else if (starts_with(line, "Only ")) {
        (void)snprintf(current->detail, sizeof current->detail, "only %s", line + strlen("Only "));
    } else {
        read_item(self, line);
    }
}

/* Keeps the current symptom, unless it repeats an earlier one. */
static void close_symptom(log_reader *self) {
    symptoms *found = self->found;
    const symptom *later = &self->current;
    bool repeats = false;
    for (const symptom *earlier = found->list; earlier < found->list + found->count; earlier++) {
        const unsigned *a = earlier->lines, *b = later->lines;
        repeats |= earlier->kind == later->kind &&
                   (a[0] == b[0] ||
                    (later->kind == RACE && (a[0] == b[1] || a[1] == b[0] || a[1] == b[1])));
    }
    if (self->open && !repeats && found->count < MOST_SYMPTOMS)
        found->list[found->count++] = *later;
    self->open = false;
}

/* Copying an unset value into local memory is harmless until it is used. */
static void read_headline(log_reader *self, const char *line) {
    close_symptom(self);
    self->current = (symptom){0};
    if (self->failing || strstr(line, "FATAL ERROR"))
        copy_string(self->found->failure, sizeof self->found->failure, line);
    self->failing = strstr(line, "FATAL ERROR");
    for (size_t i = 0; !self->open && i < COUNT_OF(headlines); i++) {
        self->current.kind = headlines[i].kind;
        self->open = strstr(line, headlines[i].words) && !strstr(line, "value written to local");
    }
    copy_string(self->current.headline, sizeof self->current.headline, line);
}

void log_read(const char *path, const capture *launch, replay_scope part, symptoms *found) {
    log_reader self = {
        .shape = &launch->shape, .chosen = sample_groups(&launch->shape, part), .found = found};
    *found = (symptoms){0};
    FILE *log = fopen(path, "r");
    char *line = NULL;
    size_t capacity = 0;
    while (log && getline(&line, &capacity, log) >= 0) {
        line[strcspn(line, "\n")] = '\0';
        if (*line == '\t')
            read_detail(&self, line + strspn(line, "\t"));
        else if (*line)
            read_headline(&self, line);
    }
    close_symptom(&self);
    free(line);
    if (!log || fclose(log) != 0)
        copy_string(found->failure, sizeof found->failure, "its log cannot be read");
}

/* ---- From symptoms to causes, in the program's own names ------------------------------------- */

enum {
    /* An address of Oclgrind's is a buffer's number above an offset. */
    OFFSET_BITS = 48,
    /* OpenCL's CL_MEM_WRITE_ONLY and CL_MEM_READ_ONLY. */
    WRITE_ONLY = 2,
    READ_ONLY = 4,
    TEXT_BYTES = 512
};

/* A symptom, with the source line and the kernel argument that it concerns. */
typedef struct located_symptom {
    const capture *launch;
    const symptom *symptom;
    char line[TEXT_BYTES], element[TEXT_BYTES];
    item_name items[2];
    const captured_argument *argument; /* NULL if unknown */
    int64_t offset;
    bool local;
} located_symptom;

static void copy_line(located_symptom *self) {
    const char *code = capture_data(self->launch, self->launch->source_at);
    if (self->symptom->in_header)
        return;
    const substring line = program_line(code, self->symptom->lines[0]);
    copy_string(self->line, min_u64(line.length + 1, sizeof self->line), line.start);
}

static bool is_partly_unwritten(const captured_argument *argument) {
    const span *first = argument->written.spans;
    return argument->kind == CAPTURED_BUFFER &&
           (!argument->written.count || first->end - first->begin < argument->bytes);
}

static bool could_be_meant(const located_symptom *self, const captured_argument *argument) {
    if (self->symptom->kind == ACCESS_FLAGS)
        return argument->flags &
               (strstr(self->symptom->headline, "write-only") ? WRITE_ONLY : READ_ONLY);
    if (self->symptom->kind == UNINITIALISED)
        return is_partly_unwritten(argument);
    return self->local && argument->kind == CAPTURED_LOCAL;
}

/* Returns an argument that the source line names, or else the only argument that the symptom could
 * be about. */
static const captured_argument *guess_argument(const located_symptom *self) {
    const captured_argument *only = NULL;
    size_t count = 0;
    for (size_t i = 0; i < self->launch->argument_count; i++) {
        const captured_argument *argument = &self->launch->arguments[i];
        if (!could_be_meant(self, argument) ||
            (self->symptom->kind == UNINITIALISED && argument == self->argument))
            continue;
        if (mentions_identifier(self->line, argument->name))
            return argument;
        only = argument;
        count++;
    }
    return count == 1 && !self->local ? only : NULL;
}

/* Rounding to the nearest buffer number finds the buffer for a negative index too. */
static void find_addressed(located_symptom *self) {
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

static bool updates_in_place(const located_symptom *self) {
    static const char *const signs[] = {"+=", "-=", "*=", "/=", "|=", "&=", "^=", "++", "atom"};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strstr(self->line, signs[i]))
            return true;
    const char *equals = strrchr(self->line, '=');
    return equals && mentions_identifier(equals, self->argument->name);
}

/* For an uninitialised value, Oclgrind gives the address to which the value was written. That is
 * also where the value came from only if the line updates an element in place. */
static located_symptom locate(const capture *launch, const symptom *seen) {
    located_symptom self = {
        .launch = launch, .symptom = seen, .local = strstr(seen->headline, "local memory")};
    copy_line(&self);
    find_addressed(&self);
    if (!self.argument || seen->kind == UNINITIALISED) {
        const captured_argument *other = guess_argument(&self);
        bool is_update =
            self.argument && is_partly_unwritten(self.argument) && updates_in_place(&self);
        if (!is_update || (other && mentions_identifier(self.line, other->name)))
            self.argument = other;
    }
    for (size_t i = 0; i < 2; i++)
        self.items[i] = name_item(seen->items[i], launch->shape.dimensions);
    const char *unnamed = self.local ? "a local array" : "an array";
    text element = {0};
    stray_append_element(self.argument ? self.argument->name : unnamed,
                         self.argument ? self.argument->element_bytes : 0, self.offset, &element);
    copy_string(self.element, sizeof self.element, text_string(&element));
    text_free(&element);
    return self;
}

static json_t *describe_race(const located_symptom *self, const char *kernel) {
    phrase other = {""};
    if (self->symptom->lines[1] && self->symptom->lines[1] != self->symptom->lines[0])
        other = phrase_printf(" (the other access is on line %u)", self->symptom->lines[1]);
    return item_create(
        RACE, PROVEN, kernel,
        self->local ? "Put barrier(CLK_LOCAL_MEM_FENCE) between the two accesses, or "
                      "use an atomic."
                    : "Use an atomic, give each work-item its own element, or write "
                      "to a second buffer. No barrier orders different groups.",
        "in %s, work-items %s and %s both use %s in no fixed order, and at least one "
        "writes it%s",
        kernel, self->items[1].text, self->items[0].text, self->element, other.text);
}

static bool is_misaligned(const located_symptom *self) {
    return strstr(self->symptom->headline, "aligned");
}

/* Prefers an array that the line itself names. */
static const char *find_index_source(const located_symptom *self) {
    const char *found = NULL;
    for (size_t i = 0; i < self->launch->argument_count; i++) {
        const captured_argument *each = &self->launch->arguments[i];
        if (each->gives_index && (!found || mentions_identifier(self->line, each->name)))
            found = each->name;
    }
    return found;
}

static json_t *describe_stray(const located_symptom *self, const char *kernel) {
    const captured_argument *array = self->argument;
    const launch_shape *shape = &self->launch->shape;
    const stray_access stray = {array->name,
                                array->type,
                                array->element_bytes,
                                array->bytes,
                                self->offset,
                                product_or_max(self->local ? shape->local : shape->global),
                                self->local ? NULL : find_index_source(self),
                                .is_local = self->local};
    text fix = {0};
    stray_append_fix(&stray, &fix);
    json_t *item = item_create(OUT_OF_BOUNDS, PROVEN, kernel, text_string(&fix),
                               "in %s, work-item %s %s %s, outside the %" PRIu64 " bytes of %s",
                               kernel, self->items[0].text,
                               strstr(self->symptom->headline, "read") ? "reads" : "writes",
                               self->element, array->bytes, array->name);
    text_free(&fix);
    return item;
}

static json_t *describe_misaligned(const located_symptom *self, const char *kernel) {
    const char *headline = self->symptom->headline;
    const bool writes = strstr(headline, "store");
    text fix = {0};
    if (strstr(headline, "atomic"))
        text_printf(&fix, "Keep an atomic's address a multiple of its size.");
    else
        misalignment_append_fix((substring){self->line, strlen(self->line)}, 0, writes, &fix);
    json_t *item = item_create(OUT_OF_BOUNDS, PROVEN, kernel, text_string(&fix),
                               "in %s, work-item %s %s at an address that is misaligned for the "
                               "type of its pointer",
                               kernel, self->items[0].text, writes ? "writes" : "reads");
    text_free(&fix);
    return item;
}

static json_t *describe_bounds(const located_symptom *self, const char *kernel) {
    const char *headline = self->symptom->headline;
    if (is_misaligned(self))
        return describe_misaligned(self, kernel);
    if (self->argument && starts_with(headline, "Invalid "))
        return describe_stray(self, kernel);
    const bool is_own = self->local || strstr(headline, "private") || strstr(headline, "static");
    const phrase fix =
        is_own ? phrase_printf("Make the array as long as its largest index needs. A group has "
                               "%" PRIu64 " work-items, and local arrays take local ids.",
                               product_or_max(self->launch->shape.local))
               : phrase_printf("The address lies in no buffer. Look for a null argument, a pointer "
                               "of the host's inside a struct, or an index that is far off.");
    return item_create(OUT_OF_BOUNDS, PROVEN, kernel, fix.text, "in %s, work-item %s: %s", kernel,
                       self->items[0].text, headline);
}

static json_t *describe(const located_symptom *self) {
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
            "in %s, work-item %s uses a value%s%s that nothing has written", kernel,
            self->items[0].text, name ? " of " : "", name ? name : "");
    }
}

/* After a divergent barrier nothing is reliable; stray and early reads give unset values, which
 * then spread. */
static bool follows_from(const located_symptom *effect, const located_symptom *cause) {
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
        return is_earlier && (same_line || !effect->argument ||
                              !mentions_identifier(effect->line, effect->argument->name));
    return other->kind == RACE && cause->local && !effect->argument;
}

/* Oclgrind gives no address for a misaligned access, so any array of the launch may be meant. */
static bool is_reported(const located_symptom *self) {
    if (self->symptom->kind != OUT_OF_BOUNDS || self->local)
        return false;
    bool any = false;
    for (size_t i = 0; i < self->launch->argument_count; i++)
        any |= self->launch->arguments[i].strays;
    return self->argument ? self->argument->strays
                          : any && !strstr(self->symptom->headline, "private");
}

bool add_about_launch(json_t *items, json_t *item, const capture *launch) {
    (void)json_object_set_new(item, "pid", json_integer(launch->pid));
    (void)json_object_set_new(item, "site", json_integer(launch->site));
    return json_array_append_new(items, item) == 0;
}

bool diagnose(const symptoms *found, const capture *launch, json_t *items) {
    located_symptom subjects[MOST_SYMPTOMS];
    for (size_t i = 0; i < found->count; i++)
        subjects[i] = locate(launch, &found->list[i]);
    for (size_t i = 0; i < found->count; i++) {
        const located_symptom *self = &subjects[i];
        bool follows = is_reported(self);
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
