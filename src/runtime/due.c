/* Which of the recorded launches have to run now, and which had better run with them. */
#include "runtime/runtime.h"

enum {
    SMALL_OUTPUT_SHARE = 64
};

/* Whether the use writes an accumulator, or a reduction's result, that the caller can read. */
static bool gives_aggregate(const use *self) {
    const spw_array *array = array_of(self->array);
    return self->writes && array->state.place.held &&
           (array->is_reduction || access_accumulates(self->accumulates));
}

/* Whether the launch writes next to nothing, and uses an array of either of the other two. */
static bool rides_along(const launch *self, const launch *needed, const launch *previous) {
    uint64_t largest = 0, written = 0;
    bool is_related = false;
    for (const use *use = self->uses; use < self->uses + self->use_count; use++) {
        largest = max_u64(largest, use->array->bytes);
        written += gives_aggregate(use) ? 0 : span_bytes(use_span(self, use, WRITTEN));
        is_related |= launch_use_of(needed, use->array) || launch_use_of(previous, use->array);
    }
    return is_related && !self->alone && written <= largest / SMALL_OUTPUT_SHARE;
}

/* How many of the oldest launches must run before the host may have the array in this mode. */
static size_t count_needed(const spw_array *array, spw_access mode) {
    for (size_t count = array->pending ? array->context->chain_count : 0; count; count--) {
        const use *use = launch_use_of(array->context->chain[count - 1], &array->state.place);
        if (use && (use->writes || mode != SPW_ACCESS_READ))
            return count;
    }
    return 0;
}

/* How many launches run before the host gets the array's values. Stopping short of a reduction or a
 * receiver would leave it a pass over the data of its own, for a few bytes. So those that follow at
 * once run too. A loop may also record an aggregate at each step and read them all afterwards, so
 * the first that is read takes the later ones along. */
size_t chain_count_due(const spw_array *array, spw_access mode) {
    launch *const *chain = array->context->chain;
    const size_t needed = count_needed(array, mode), count = array->context->chain_count;
    if (!needed || mode != SPW_ACCESS_READ)
        return needed;
    size_t due = needed;
    if (gives_aggregate(launch_use_of(chain[needed - 1], &array->state.place)))
        for (size_t k = needed; k < count; k++)
            for (size_t u = 0; u < chain[k]->use_count; u++)
                due = gives_aggregate(&chain[k]->uses[u]) ? k + 1 : due;
    for (const launch *last = chain[due - 1];
         due < count && rides_along(chain[due], last, chain[due - 1]);)
        due++;
    return due;
}

uint64_t chain_last_writer(const spw_array *array) {
    size_t count = count_needed(array, SPW_ACCESS_READ);
    return count ? array->context->chain[count - 1]->number : 0;
}

size_t chain_count_postponed(const spw_context *context) {
    size_t count = 0;
    while (count < context->chain_count && context->chain[count]->postponed)
        count++;
    return count;
}

/* Whether later launches write all that the postponed ones do, as they will if the loop goes on. */
static bool loop_goes_on(const spw_context *context, size_t postponed) {
    const chain all = {context->chain, context->chain_count, .due = 0};
    for (size_t k = 0; k < postponed; k++)
        for (size_t u = 0; u < context->chain[k]->use_count; u++) {
            const use *use = &context->chain[k]->uses[u];
            if (use->writes && use->array->held && !chain_writes(&all, postponed, use->array))
                return false;
        }
    return true;
}

size_t chain_count_overdue(const spw_context *context, size_t due) {
    launch *const *chain = context->chain;
    const size_t postponed = chain_count_postponed(context);
    if (loop_goes_on(context, postponed))
        return 0;
    size_t count = postponed;
    while (count < due && !((const record *)chain[count])->panels &&
           rides_along(chain[count], chain[postponed - 1], chain[count - 1]))
        count++;
    return count;
}
