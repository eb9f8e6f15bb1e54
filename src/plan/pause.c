/* A pause is the host reading a small result, such as a maximum, in the middle of a loop.
 *
 * Both arrays of a swapping pair are then live, although one follows from the other by a single
 * launch. So the last few steps are provisional: they run for the sake of the result, but the pass
 * saves the arrays as they were before those steps, and the steps stay on the chain. There they
 * overwrite one array of the pair, which therefore need not leave the device. Compilers call this
 * rematerialization.
 *
 * The other launches behind the first provisional one are final, and run only once. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plan/plan.h"

enum {
    MOST_PROVISIONAL = 16,
    MOST_BEHIND_PROVISIONAL = 64,
    /* Getting and pinning new host memory takes as long as this many trips over the bus. */
    FIRST_TOUCH_TRIPS = 4
};

/* If the loop ends at the pause, its last steps need a pass of their own. So a small gain will not
 * do. */
#define LEAST_GAIN 0.05

/* Whether the launch is a step of a loop: it writes only streamed arrays that the pass has written
 * before. A result that is computed once is more likely to be read next than to be overwritten. */
static bool can_be_provisional(const pass *pass, size_t index) {
    const launch *launch = pass->chain.launches[index];
    const chain earlier = {pass->chain.launches, index, .due = index};
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (use->array->wanted ||
            (use->writes && (use->whole || !chain_writes(&earlier, 0, use->array))))
            return false;
    return launch->repeatable;
}

static bool writes_for(const launch *writer, const launch *other) {
    for (const use *use = writer->uses; use < writer->uses + writer->use_count; use++)
        if (use->writes && launch_use_of(other, use->array))
            return true;
    return false;
}

/* Whether this launch and those behind it may change places, as final and provisional ones do. A
 * final launch may read what a provisional launch has written. It must not read what one overwrites
 * later, since a suspended pass would have lost those values. */
static bool allows_reordering(const pass *pass, size_t index) {
    const launch *own = pass->chain.launches[index];
    for (size_t k = index + 1; k < pass->depth; k++) {
        const launch *later = pass->chain.launches[k];
        if (later->provisional != own->provisional &&
            (writes_for(later, own) || (later->provisional && writes_for(own, later))))
            return false;
    }
    return true;
}

static void arrange(pause_chain *self, const chain *original) {
    size_t count = original->due, copied = 0;
    memcpy((void *)self->launches, original->launches, count * sizeof(launch *));
    for (size_t k = 0; k < original->due; k++) {
        if (!original->launches[k]->provisional)
            continue;
        self->copies[copied] = *original->launches[k];
        self->copies[copied].provisional = false;
        self->launches[count++] = &self->copies[copied++];
    }
    memcpy((void *)(self->launches + count), original->launches + original->due,
           (original->count - original->due) * sizeof(launch *));
    self->chain = (chain){self->launches, original->count + copied, .due = original->due};
}

/* Roughly the time of the planned pass, if it left these bytes and took so much more work. The
 * share of them that stays in resident buffers is taken to be the same. */
static double seconds_with(const plan *plan, const limits *limits, left_over left,
                           uint64_t more_work) {
    const forecast *plain = &plan->forecast;
    double sent =
        (double)plain->bytes_from_device / (double)(pass_left_over(&plan->pass).bytes + 1);
    double on_bus = fmax((double)plain->bytes_to_device, sent * (double)left.bytes);
    double on_device = (double)(plain->work_bytes + more_work) / 2 / limits->rates.copy;
    return fmax(on_device, on_bus / limits->rates.bus) +
           FIRST_TOUCH_TRIPS * sent * (double)left.blank / limits->rates.bus;
}

static spw_status find_left_over(const chain *chain, left_over *left) {
    pass trial;
    spw_status status = pass_init(&trial, *chain, chain->due);
    if (!status) {
        pass_set_depth(&trial, chain->due);
        *left = pass_left_over(&trial);
    }
    pass_finish(&trial);
    return status;
}

/* Marks one more launch at a time, going backwards, and keeps the marks that are fastest. */
static spw_status mark_best(pause_chain *self, const plan *plan, const limits *limits) {
    const pass *pass = &plan->pass;
    double least = (1 - LEAST_GAIN) * seconds_with(plan, limits, pass_left_over(pass), 0);
    size_t best = pass->depth, marked = 0;
    uint64_t more_work = 0;
    spw_status status = SPW_OK;
    for (size_t k = pass->depth - 1;
         !status && k && marked < MOST_PROVISIONAL && pass->depth - k <= MOST_BEHIND_PROVISIONAL;
         k--) {
        launch *launch = pass->chain.launches[k];
        launch->provisional = can_be_provisional(pass, k);
        if (!allows_reordering(pass, k))
            break;
        if (!launch->provisional)
            continue;
        marked++;
        more_work += launch_work_bytes(launch);
        arrange(self, &pass->chain);
        left_over left = {0};
        status = find_left_over(&self->chain, &left);
        double seconds = seconds_with(plan, limits, left, more_work);
        if (seconds < least) {
            least = seconds;
            best = k;
        }
    }
    for (size_t k = 0; k < best; k++)
        pass->chain.launches[k]->provisional = false;
    arrange(self, &pass->chain);
    return status;
}

bool pause_allows(const plan *plan) {
    const pass *pass = &plan->pass;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        if (array->is_provisional && window_traits_of(array).is_in_place)
            return false;
    return pass->depth == pass->chain.due && pass->launches[0].streamed && !pass->frame.wraps;
}

spw_status pause_chain_init(pause_chain *self, const plan *plan, const limits *limits) {
    const chain *original = &plan->pass.chain;
    *self = (pause_chain){.chain = {0}};
    if (!original->pauses || !pause_allows(plan))
        return SPW_OK;
    self->launches = (launch **)calloc(original->count + MOST_PROVISIONAL, sizeof(launch *));
    self->copies = calloc(MOST_PROVISIONAL, sizeof *self->copies);
    return self->launches && self->copies ? mark_best(self, plan, limits) : fail_no_memory();
}

void pause_chain_finish(pause_chain *self) {
    for (size_t k = 0; k < self->chain.due; k++)
        self->launches[k]->provisional = false;
    free((void *)self->launches);
    free(self->copies);
    *self = (pause_chain){.chain = {0}};
}
