#include "cli/watch/check/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/words.h"

typedef struct reader {
    const launch_shape *shape;
    group_sample chosen;
    symptoms *found;
    symptom current;
    bool open, failing;
} reader;

static bool classify(const char *headline, mistake *kind) {
    static const struct {
        const char *words;
        mistake kind;
    } signs[] = {{"data race", RACE},
                 {"divergence", BARRIER},
                 {"without waiting for events", BARRIER},
                 {"-only buffer", ACCESS_FLAGS},
                 {"ninitialized", UNINITIALISED},
                 {"Invalid read of size", OUT_OF_BOUNDS},
                 {"Invalid write of size", OUT_OF_BOUNDS},
                 {"exceeds static array size", OUT_OF_BOUNDS},
                 {"aligned", OUT_OF_BOUNDS}};
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        *kind = signs[i].kind;
        if (strstr(headline, signs[i].words))
            return true;
    }
    return false;
}

static bool read_triple(const char *line, const char *label, uint64_t values[3]) {
    char *at = strstr(line, label);
    if (!at)
        return false;
    at += strlen(label) - 1;
    for (size_t d = 0; d < 3 && *at; d++)
        values[d] = strtoull(at + 1, &at, 10);
    return *at == ')';
}

/* Oclgrind knows only the small launch that a sample was run as. */
static void read_item(reader *self, const char *line) {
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

static void read_detail(reader *self, const char *line) {
    symptom *current = &self->current;
    const char *number = after_prefix(line, "At line ");
    if (number && current->line_count < 2) {
        current->in_header |= !strstr(line, " of input.cl");
        current->lines[current->line_count++] = (unsigned)strtoul(number, NULL, 10);
    } else if (after_prefix(line, "Only ")) {
        (void)snprintf(current->detail, sizeof current->detail, "only %s", line + strlen("Only "));
    } else {
        read_item(self, line);
    }
}

static bool repeats(const symptom *earlier, const symptom *later) {
    if (earlier->kind != later->kind)
        return false;
    if (earlier->lines[0] == later->lines[0])
        return true;
    return later->kind == RACE &&
           (earlier->lines[0] == later->lines[1] || earlier->lines[1] == later->lines[0] ||
            earlier->lines[1] == later->lines[1]);
}

static void close_symptom(reader *self) {
    symptoms *found = self->found;
    bool fresh = self->open && found->count < MOST_SYMPTOMS;
    for (size_t i = 0; fresh && i < found->count; i++)
        fresh = !repeats(&found->list[i], &self->current);
    if (fresh)
        found->list[found->count++] = self->current;
    self->open = false;
}

/* Copying an unset value into local memory is harmless until it is used. */
static void read_headline(reader *self, const char *line) {
    close_symptom(self);
    self->current = (symptom){0};
    if (self->failing || strstr(line, "FATAL ERROR"))
        (void)snprintf(self->found->failure, sizeof self->found->failure, "%s", line);
    self->failing = strstr(line, "FATAL ERROR");
    self->open = classify(line, &self->current.kind) && !strstr(line, "value written to local");
    (void)snprintf(self->current.headline, sizeof self->current.headline, "%s", line);
}

void log_read(const char *path, const capture *launch, replay_scope part, symptoms *found) {
    reader self = {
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
        (void)snprintf(found->failure, sizeof found->failure, "its log cannot be read");
}
