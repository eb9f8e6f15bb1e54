#include "interpose/check/replay/capture.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sizes.h"

static bool holds_text(const capture *self, uint64_t at) {
    return at < self->bytes && memchr(capture_data(self, at), '\0', self->bytes - at);
}

static bool argument_is_sound(const capture *self, size_t index) {
    const captured_argument *argument = &self->arguments[index];
    if (argument->name[NAME_BYTES - 1] || argument->type[NAME_BYTES - 1] ||
        argument->written.count > MOST_SPANS)
        return false;
    if (argument->kind == CAPTURED_ALIAS)
        return argument->alias < index;
    return argument->kind == CAPTURED_LOCAL ||
           add_or_max(argument->at, argument->bytes) <= self->bytes;
}

static bool is_sound(const capture *self, uint64_t bytes) {
    if (self->bytes != bytes || self->kernel[NAME_BYTES - 1] || self->shape.dimensions < 1 ||
        self->shape.dimensions > 3 ||
        self->argument_count > (bytes - sizeof *self) / sizeof *self->arguments)
        return false;
    for (size_t d = 0; d < 3; d++)
        if (!self->shape.local[d] || !self->shape.global[d])
            return false;
    for (size_t i = 0; i < self->argument_count; i++)
        if (!argument_is_sound(self, i))
            return false;
    return holds_text(self, self->source_at) && holds_text(self, self->options_at) &&
           holds_text(self, self->folder_at);
}

const capture *capture_open(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return NULL;
    struct stat facts;
    void *contents = MAP_FAILED;
    if (fstat(file, &facts) == 0 && (size_t)facts.st_size >= sizeof(capture))
        contents = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    (void)close(file);
    if (contents == MAP_FAILED)
        return NULL;
    if (is_sound(contents, (uint64_t)facts.st_size))
        return contents;
    (void)munmap(contents, (size_t)facts.st_size);
    return NULL;
}

void capture_close(const capture *self) {
    if (self)
        (void)munmap((void *)self, self->bytes);
}

uint64_t groups_along(const launch_shape *shape, size_t dimension) {
    return divide_up(shape->global[dimension], shape->local[dimension]);
}

uint64_t group_count(const launch_shape *shape) {
    return multiply_or_max(groups_along(shape, 0),
                           multiply_or_max(groups_along(shape, 1), groups_along(shape, 2)));
}

static void add_group(group_sample *self, const launch_shape *shape, const uint64_t group[3]) {
    for (size_t d = 0; d < 3; d++)
        if (group[d] >= groups_along(shape, d))
            return;
    for (size_t i = 0; i < self->count; i++)
        if (memcmp(self->groups[i], group, sizeof *self->groups) == 0)
            return;
    if (self->count < MOST_SAMPLED_GROUPS)
        memcpy(self->groups[self->count++], group, sizeof *self->groups);
}

/* Races between groups are mostly between neighbours. */
static void add_with_neighbours(group_sample *self, const launch_shape *shape,
                                const uint64_t group[3]) {
    add_group(self, shape, group);
    for (size_t d = 0; d < 3; d++) {
        uint64_t neighbour[3] = {group[0], group[1], group[2]};
        neighbour[d] = group[d] ? group[d] - 1 : 1;
        add_group(self, shape, neighbour);
    }
}

group_sample sample_groups(const launch_shape *shape, replay_scope part) {
    group_sample chosen = {0};
    uint64_t first[3] = {0}, middle[3], last[3];
    for (size_t d = 0; d < 3; d++) {
        middle[d] = groups_along(shape, d) / 2;
        last[d] = groups_along(shape, d) - 1;
    }
    if (part == END_GROUPS) {
        add_group(&chosen, shape, first);
        add_group(&chosen, shape, last);
    } else if (part != WHOLE_LAUNCH) {
        add_with_neighbours(&chosen, shape, first);
    }
    if (part == SPREAD_GROUPS) {
        add_with_neighbours(&chosen, shape, middle);
        add_with_neighbours(&chosen, shape, last);
        for (size_t d = 0; d < 3; d++) {
            uint64_t corner[3] = {0};
            corner[d] = last[d];
            add_group(&chosen, shape, corner);
        }
    }
    return chosen;
}
