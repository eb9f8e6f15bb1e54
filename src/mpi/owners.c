#include "mpi/owners.h"

#include <stdlib.h>
#include <string.h>

static size_t first_ending_after(const owners *self, int64_t byte) {
    size_t low = 0, high = self->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (self->holdings[middle].bytes.end > byte)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* An assignment inside a holding makes three of it. */
static bool make_room(owners *self) {
    if (self->count + 2 <= self->capacity)
        return true;
    size_t capacity = 2 * self->capacity + 8;
    holding *holdings = reallocarray(self->holdings, capacity, sizeof *holdings);
    if (!holdings)
        return false;
    *self = (owners){holdings, self->count, capacity};
    return true;
}

bool owners_assign(owners *self, holding taken) {
    if (!span_length(taken.bytes))
        return true;
    if (!make_room(self))
        return false;
    holding *all = self->holdings, replacements[3];
    size_t first = first_ending_after(self, taken.bytes.begin), end = first, count = 0;
    while (end < self->count && all[end].bytes.begin < taken.bytes.end)
        end++;
    if (first < end && all[first].bytes.begin < taken.bytes.begin)
        replacements[count++] =
            (holding){{all[first].bytes.begin, taken.bytes.begin}, all[first].rank};
    replacements[count++] = taken;
    if (first < end && all[end - 1].bytes.end > taken.bytes.end)
        replacements[count++] =
            (holding){{taken.bytes.end, all[end - 1].bytes.end}, all[end - 1].rank};
    memmove(all + first + count, all + end, (self->count - end) * sizeof *all);
    memcpy(all + first, replacements, count * sizeof *all);
    self->count = self->count - (end - first) + count;
    return true;
}

holding owners_find(const owners *self, spw_span bytes) {
    size_t index = first_ending_after(self, bytes.begin);
    if (index == self->count)
        return (holding){bytes, NOBODY};
    holding next = self->holdings[index];
    if (next.bytes.begin > bytes.begin)
        return (holding){{bytes.begin, least(bytes.end, next.bytes.begin)}, NOBODY};
    return (holding){span_overlap(bytes, next.bytes), next.rank};
}

void owners_clear(owners *self) {
    free(self->holdings);
    *self = (owners){0};
}
