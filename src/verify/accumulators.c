/* An accumulator's starting value must come through as its operation says, and steer nothing. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "verify/checks.h"

enum {
    INTEGER_START = 5
};

/* Of the start of a float sum. Rounding stays far below it; another operation does not. */
#define SUM_TOLERANCE 0.125

/* An accumulator after a first trial, and after one from another start. */
typedef struct outcomes {
    const window *window;
    char *first, *second;
    uint64_t count;
} outcomes;

static bool is_real(const outcomes *self) {
    return type_letter(self->window->type) == 'f';
}

static double real_at(const outcomes *self, const char *values, uint64_t index) {
    return number_as_real(number_load(self->window->type, values + index * self->window->word));
}

static uint64_t bits_at(const outcomes *self, const char *values, uint64_t index) {
    uint64_t bits = 0;
    memcpy(&bits, values + index * self->window->word, self->window->word);
    return bits;
}

static bool choose_sum_start(const outcomes *self, char *start) {
    double largest = 0;
    for (uint64_t i = 0; is_real(self) && i < self->count; i++)
        if (isfinite(real_at(self, self->first, i)))
            largest = fmax(largest, fabs(real_at(self, self->first, i)));
    number chosen = {NUMBER_REAL, .as_real = is_real(self) ? 2 * largest + 1 : INTEGER_START};
    /* The start and the sum together must be within the type's range too. */
    return isfinite(4 * largest) &&
           number_store((number){NUMBER_REAL, .as_real = 4 * largest}, self->window->type, start) &&
           number_store(chosen, self->window->type, start);
}

/* A value that beats every result. It keeps their sign, since floats are often compared by their
 * bits. */
static bool choose_winning_start(const outcomes *self, char *start) {
    double sign = self->window->use->accumulates == ACCESS_MAXIMUM ? 1 : -1, best = -INFINITY;
    for (uint64_t i = 0; i < self->count; i++)
        best = fmax(best, sign * real_at(self, self->first, i));
    number chosen = {NUMBER_REAL, .as_real = sign * (best > 0 ? best * 1.25 + 1 : best / 2)};
    return isfinite(chosen.as_real) && number_store(chosen, self->window->type, start);
}

static bool is_combined(const outcomes *self, const char *start, uint64_t index) {
    if (self->window->use->accumulates != ACCESS_SUM)
        return !(fabs(real_at(self, self->second, index) - real_at(self, start, 0)) > 0);
    if (!is_real(self)) {
        uint64_t sum = bits_at(self, self->first, index) + INTEGER_START;
        return memcmp(&sum, self->second + index * self->window->word, self->window->word) == 0;
    }
    double added = real_at(self, start, 0), sum = real_at(self, self->first, index) + added;
    return !(fabs(real_at(self, self->second, index) - sum) > SUM_TOLERANCE * added);
}

/* The accumulator itself is bound to differ, so only the other results are compared. */
static spw_status steers_others(sample *sample, window *window, const trial *baseline,
                                trial *restarted, bool *steers) {
    steadiness own = window->steadiness;
    window->steadiness = UNSTEADY;
    restarted->variation.result = NULL;
    spw_status status = trials_truly_differ(sample, baseline, restarted, steers);
    window->steadiness = own;
    return status;
}

static spw_status try_starts(sample *sample, window *window, const trial *baseline,
                             const outcomes *outcomes, bool *is_false) {
    bool sums = window->use->accumulates == ACCESS_SUM;
    variation variation = baseline->variation;
    variation.target = sums ? TARGET_START : TARGET_ALL_GUARDS;
    variation.window = window;
    variation.result = outcomes->first;
    trial trial;
    spw_status status = trial_run(sample, &variation, &trial);
    if (status || !(sums ? choose_sum_start : choose_winning_start)(outcomes, variation.start))
        return status;
    variation.target = TARGET_START;
    variation.result = outcomes->second;
    status = trial_run(sample, &variation, &trial);
    for (uint64_t i = 0; !status && !*is_false && i < outcomes->count; i++)
        *is_false = !is_combined(outcomes, variation.start, i);
    return status || *is_false ? status : steers_others(sample, window, baseline, &trial, is_false);
}

static spw_status check_accumulator(sample *sample, window *window, const trial *baseline,
                                    finding *found) {
    uint64_t bytes = window->use->array->bytes;
    outcomes outcomes = {window, calloc(bytes + 1, 1), calloc(bytes + 1, 1), bytes / window->word};
    bool is_false = false;
    spw_status status = outcomes.first && outcomes.second
                            ? try_starts(sample, window, baseline, &outcomes, &is_false)
                            : fail_no_memory();
    if (!status && is_false)
        *found = (finding){FOUND_NO_REDUCTION, .use = window->use};
    free(outcomes.first);
    free(outcomes.second);
    return status;
}

spw_status check_accumulators(sample *sample, const trial *baseline, finding *found) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && !found->kind && i < sample->window_count; i++) {
        window *window = &sample->windows[i];
        bool is_number = type_is_integer(window->type) || type_letter(window->type) == 'f';
        if (access_accumulates(window->use->accumulates) && is_number)
            status = check_accumulator(sample, window, baseline, found);
    }
    return status;
}
