#include "plan/chain.h"

static const sequel *find_sequel(const chain *self, const placement *place) {
    for (size_t i = 0; i < self->sequel_count; i++)
        if (self->sequels[i].place == place)
            return &self->sequels[i];
    return NULL;
}

size_t chain_next_use(const chain *self, size_t start, const placement *place) {
    const sequel *sequel = find_sequel(self, place);
    for (size_t k = start; k < (sequel ? self->due : self->count); k++)
        if (launch_use_of(self->launches[k], place))
            return k;
    return sequel ? self->due : NEVER_USED;
}

span chain_dead_bytes(const chain *self, size_t start, const placement *place) {
    size_t next = chain_next_use(self, start, place);
    if (next == NEVER_USED)
        return place->held ? (span){0, 0} : placement_all(place);
    const sequel *sequel = next == self->due ? find_sequel(self, place) : NULL;
    return sequel ? sequel->dead
                  : use_filled(self->launches[next], launch_use_of(self->launches[next], place));
}

bool chain_writes(const chain *self, size_t start, const placement *place) {
    const sequel *sequel = find_sequel(self, place);
    for (size_t k = start; k < (sequel ? self->due : self->count); k++) {
        const use *use = launch_use_of(self->launches[k], place);
        if (use && use->writes)
            return true;
    }
    return sequel && sequel->is_written;
}
