/* The checks that are made on a sample. Each check varies something that should not matter if the
 * declaration is true, and compares that trial with a baseline. */
#include "verify/findings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Runs a variation of the baseline, and tells whether its results reliably differ. */
static spw_status try_variation(sample *sample, const trial *baseline, const variation *varied,
                                trial *result, bool *differ) {
    *differ = false;
    spw_status status = trial_run(sample, varied, result);
    return status ? status : trials_truly_differ(sample, baseline, result, differ);
}

/* ---- Stray accesses: a write changes a guard, and a read lets a guard's poison change results */

static bool is_at_end(const guarded_buffer *buffer, guard_side side) {
    spw_span array = buffer_array(buffer);
    return !buffer->use->shape.periodic &&
           (side == SIDE_BEFORE ? buffer->touched.begin <= 0 : buffer->touched.end >= array.end);
}

/* Whether groups at one end of the extent touch the last rows at the other end of their frame. */
static bool goes_round(const sample *sample, const guarded_buffer *buffer, guard_side side,
                       int64_t furthest) {
    const extent *extent = &sample->launch->extent;
    if (!extent->halo || extent->wraps || !is_at_end(buffer, side ? SIDE_BEFORE : SIDE_AFTER))
        return false;
    spw_span rows = frame_rows(&sample->frame, extent);
    int64_t row_bytes = (int64_t)buffer->row_bytes;
    return furthest == (side == SIDE_BEFORE ? rows.begin : rows.end) * row_bytes;
}

static finding describe_stray(const sample *sample, const guarded_buffer *buffer, bool writes,
                              guard_side side, uint64_t bytes) {
    spw_span range = writes ? buffer->written : buffer->touched;
    finding found = {FOUND_STRAY,
                     buffer->use,
                     writes,
                     side,
                     .rows = divide_up(bytes, buffer->row_bytes),
                     .row_elements = buffer->row_bytes / buffer->element_bytes};
    int64_t distance = (int64_t)(found.rows * buffer->row_bytes);
    int64_t furthest = side == SIDE_BEFORE ? range.begin - distance : range.end + distance;
    bool is_own_end = side == SIDE_BEFORE ? range.begin == buffer->touched.begin
                                          : range.end == buffer->touched.end;
    if (is_at_end(buffer, side) && is_own_end)
        found.kind = FOUND_OUT_OF_BOUNDS;
    else if (goes_round(sample, buffer, side, furthest))
        found.kind = FOUND_WRAP;
    return found;
}

static void find_stray_write(const sample *sample, const trial *trial, finding *found) {
    for (size_t i = 0; !found->kind && i < sample->buffer_count; i++) {
        const guarded_buffer *buffer = &sample->buffers[i];
        spw_span strayed = trial->summaries[i].strayed, range = buffer->written;
        if (!signed_bytes(strayed))
            continue;
        if (!buffer->use->writes)
            *found = (finding){FOUND_WRITE_TO_READ, buffer->use, .writes = true};
        else if (strayed.begin < range.begin)
            *found = describe_stray(sample, buffer, true, SIDE_BEFORE,
                                    (uint64_t)(range.begin - strayed.begin));
        else
            *found = describe_stray(sample, buffer, true, SIDE_AFTER,
                                    (uint64_t)(strayed.end - range.end));
    }
}

/* Finds the fewest rows of a guard that must be spared for its poison not to affect the results.
 * The first trial spares none. Most strays are near, so the search doubles before it bisects. */
static spw_status measure_stray(sample *sample, const trial *baseline, variation poisoned,
                                uint64_t *enough) {
    *enough = divide_up(poisoned.buffer->memory.bytes, poisoned.buffer->row_bytes);
    uint64_t too_few = 0, tried = 0;
    do {
        trial trial;
        poisoned.spared = tried * poisoned.buffer->row_bytes;
        spw_status status = trial_run(sample, &poisoned, &trial);
        if (status)
            return status;
        if (trials_differ(sample, baseline, &trial))
            too_few = tried;
        else
            *enough = tried;
        tried = min_u64(2 * too_few + 1, too_few + (*enough - too_few) / 2);
    } while (too_few + 1 < *enough);
    return SPW_OK;
}

static spw_status locate_stray_read(sample *sample, const trial *baseline, variation poisoned,
                                    finding *found) {
    spw_status status = SPW_OK;
    poisoned.varied = VARY_GUARD;
    for (size_t i = 0; !status && !found->kind && i < 2 * sample->buffer_count; i++) {
        uint64_t rows;
        poisoned.buffer = &sample->buffers[i / 2];
        poisoned.side = i % 2 ? SIDE_AFTER : SIDE_BEFORE;
        status = measure_stray(sample, baseline, poisoned, &rows);
        if (!status && rows)
            *found = describe_stray(sample, poisoned.buffer, false, poisoned.side,
                                    rows * poisoned.buffer->row_bytes);
    }
    return status;
}

static spw_status check_strays(sample *sample, const trial *baseline, poison last, finding *found) {
    spw_status status = SPW_OK;
    find_stray_write(sample, baseline, found);
    for (poison each = POISON_MILD; !status && !found->kind && each <= last; each++) {
        variation poisoned = baseline->variation;
        poisoned.poison = each;
        trial trial;
        bool differ = false;
        status = trial_run(sample, &poisoned, &trial);
        if (!status)
            find_stray_write(sample, &trial, found);
        if (!status && !found->kind)
            status = trials_truly_differ(sample, baseline, &trial, &differ);
        if (!status && differ)
            status = locate_stray_read(sample, baseline, poisoned, found);
    }
    return status;
}

/* ---- Overwrites: results must not depend on what an overwritten range held before */

static spw_status try_prefill(sample *sample, const trial *baseline, size_t index, poison poison,
                              finding *found) {
    const guarded_buffer *buffer = &sample->buffers[index];
    variation prefilled = baseline->variation;
    prefilled.varied = VARY_FILLED;
    prefilled.buffer = buffer;
    prefilled.poison = poison;
    trial trial;
    bool differ;
    spw_status status = try_variation(sample, baseline, &prefilled, &trial, &differ);
    if (status || !differ)
        return status;
    /* A byte that equals the poison only by chance differs from the old value, so only bytes that
     * were truly skipped count as kept in both trials. */
    const buffer_summary *seen = &trial.summaries[index];
    uint64_t kept = min_u64(seen->kept, baseline->summaries[index].kept);
    *found = (finding){kept ? FOUND_SKIP : FOUND_EARLY_READ, buffer->use,
                       .skipped = divide_up(kept, buffer->element_bytes),
                       .first_skipped = seen->first_kept / buffer->element_bytes};
    return SPW_OK;
}

static spw_status check_overwrites(sample *sample, const trial *baseline, finding *found) {
    static const poison prefills[] = {POISON_MODERATE, POISON_MILD, POISON_LOW};
    spw_status status = SPW_OK;
    for (size_t i = 0; i < sample->buffer_count; i++)
        for (size_t p = 0; !status && !found->kind && p < COUNT_OF(prefills); p++)
            if (signed_bytes(sample->buffers[i].filled))
                status = try_prefill(sample, baseline, i, prefills[p], found);
    return status;
}

/* ---- Accumulators: a starting value must be combined as declared, and affect nothing else */

enum {
    INTEGER_START = 5
};

/* The tolerance of a float sum, as a share of its starting value. Rounding stays far below it, and
 * a wrong operation does not. */
#define SUM_TOLERANCE 0.125

/* An accumulator's values after a first trial, and after a second trial with another starting
 * value. */
typedef struct accumulated {
    const guarded_buffer *buffer;
    char *first, *second;
    uint64_t count;
} accumulated;

static double real_at(const accumulated *self, const char *values, uint64_t index) {
    return value_at(self->buffer, values + index * self->buffer->word);
}

static bool choose_sum_start(const accumulated *self, char *start) {
    double largest = 0;
    for (uint64_t i = 0; is_real(self->buffer) && i < self->count; i++)
        if (isfinite(real_at(self, self->first, i)))
            largest = fmax(largest, fabs(real_at(self, self->first, i)));
    number chosen = {NUMBER_REAL,
                     .as_real = is_real(self->buffer) ? 2 * largest + 1 : INTEGER_START};
    /* The start and the sum together must be within the type's range too. */
    return isfinite(4 * largest) &&
           number_store((number){NUMBER_REAL, .as_real = 4 * largest}, self->buffer->type, start) &&
           number_store(chosen, self->buffer->type, start);
}

/* Chooses a start that beats every result. It has the results' sign, since kernels often compare
 * floats by their bits. */
static bool choose_winning_start(const accumulated *self, char *start) {
    double sign = self->buffer->use->accumulates == ACCESS_MAXIMUM ? 1 : -1, best = -INFINITY;
    for (uint64_t i = 0; i < self->count; i++)
        best = fmax(best, sign * real_at(self, self->first, i));
    number chosen = {NUMBER_REAL, .as_real = sign * (best > 0 ? best * 1.25 + 1 : best / 2)};
    return isfinite(chosen.as_real) && number_store(chosen, self->buffer->type, start);
}

static bool is_combined(const accumulated *self, const char *start, uint64_t index) {
    if (self->buffer->use->accumulates != ACCESS_SUM)
        return !(fabs(real_at(self, self->second, index) - real_at(self, start, 0)) > 0);
    if (!is_real(self->buffer)) {
        uint64_t sum = 0;
        memcpy(&sum, self->first + index * self->buffer->word, self->buffer->word);
        sum += INTEGER_START;
        return memcmp(&sum, self->second + index * self->buffer->word, self->buffer->word) == 0;
    }
    double added = real_at(self, start, 0), sum = real_at(self, self->first, index) + added;
    return !(fabs(real_at(self, self->second, index) - sum) > SUM_TOLERANCE * added);
}

static spw_status try_starts(sample *sample, guarded_buffer *buffer, const trial *baseline,
                             const accumulated *accumulated, bool *is_false) {
    bool sums = buffer->use->accumulates == ACCESS_SUM;
    variation variation = baseline->variation;
    variation.varied = sums ? VARY_START : VARY_ALL_GUARDS;
    variation.buffer = buffer;
    variation.result = accumulated->first;
    trial trial;
    spw_status status = trial_run(sample, &variation, &trial);
    if (status)
        return status;
    bool has_start;
    if (sums)
        has_start = choose_sum_start(accumulated, variation.start);
    else
        has_start = choose_winning_start(accumulated, variation.start);
    if (!has_start)
        return SPW_OK;
    variation.varied = VARY_START;
    variation.result = accumulated->second;
    status = trial_run(sample, &variation, &trial);
    uint64_t comparable = buffer->has_opaque_values ? 0 : accumulated->count;
    for (uint64_t i = 0; !status && !*is_false && i < comparable; i++)
        *is_false = !is_combined(accumulated, variation.start, i);
    if (status || *is_false)
        return status;
    /* The accumulator itself is bound to differ, so only the other results are compared. */
    repeatability own = buffer->repeatability;
    buffer->repeatability = REPEATS_NEVER;
    trial.variation.result = NULL;
    status = trials_truly_differ(sample, baseline, &trial, is_false);
    buffer->repeatability = own;
    return status;
}

static spw_status check_accumulators(sample *sample, const trial *baseline, finding *found) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && !found->kind && i < sample->buffer_count; i++) {
        guarded_buffer *buffer = &sample->buffers[i];
        bool is_number = type_is_integer(buffer->type) || is_real(buffer);
        if (!access_accumulates(buffer->use->accumulates) || !is_number)
            continue;
        uint64_t bytes = buffer->use->array->bytes;
        accumulated values = {buffer, calloc(bytes + 1, 1), calloc(bytes + 1, 1),
                              bytes / buffer->word};
        bool is_false = false;
        status = values.first && values.second
                     ? try_starts(sample, buffer, baseline, &values, &is_false)
                     : fail_no_memory();
        if (!status && is_false)
            *found = (finding){FOUND_NO_REDUCTION, .use = buffer->use};
        free(values.first);
        free(values.second);
    }
    return status;
}

/* ---- Extents: the same groups must give the same results in every frame */

static spw_status try_frame(sample *sample, const trial *baseline, sample_frame frame,
                            finding_kind kind, finding *found) {
    const struct sample_frame *widest = &sample->frame;
    if (found->kind || (frame.first_group == widest->first_group && frame.length == widest->length))
        return SPW_OK;
    variation moved = baseline->variation;
    moved.frame = frame;
    trial trial;
    bool differ;
    spw_status status = try_variation(sample, baseline, &moved, &trial, &differ);
    if (!status && differ)
        *found = (finding){.kind = kind};
    return status;
}

/* Whether the sample can run in a frame of the whole extent. Pointers can be moved to their places
 * in the whole launch, but layers would lie too far apart. */
static bool can_frame_whole(const sample *sample) {
    const extent *extent = &sample->launch->extent;
    uint64_t step = extent->rows_a_group;
    bool crosses_wrap = sample->groups.begin * step < extent->halo ||
                        sample->groups.end * step + extent->halo > extent->length;
    return extent->length <= (extent->layered ? sample->frame.length : extent->most_length) &&
           !(extent->wraps && crosses_wrap);
}

/* A wrapped extent as a plain launch sees it from one end, with its middle cut out if it is too
 * long. */
static sample_frame frame_at_wrap(const sample *sample) {
    const extent *extent = &sample->launch->extent;
    int64_t halo = (int64_t)extent->halo;
    spw_span rows =
        signed_overlap(frame_rows(&sample->frame, extent), (spw_span){0, (int64_t)extent->length});
    sample_frame result = {rows.begin / (int64_t)extent->rows_a_group,
                           .length = signed_bytes(rows)};
    if (result.length == extent->length)
        return result;
    bool is_first = sample->groups.begin == 0;
    result.folded = is_first ? (spw_span){rows.end - halo, rows.end}
                             : (spw_span){rows.begin, rows.begin + halo};
    result.fold_by = is_first ? -(int64_t)result.length : (int64_t)result.length;
    return result;
}

/* The frames in which the groups must give the same results as in the widest frame. Without an
 * extent there is one, which is empty like the widest. */
typedef struct frame_list {
    sample_frame items[4];
    size_t count;
} frame_list;

static frame_list other_frames(const sample *sample) {
    const extent *extent = &sample->launch->extent;
    if (!extent->length)
        return (frame_list){.count = 1};
    frame_list result = {{sample_odd_frame(sample)}, 1};
    if (can_frame_whole(sample))
        result.items[result.count++] = (sample_frame){.length = extent->length};
    result.items[result.count++] = sample_frame_with(sample, 0);
    result.items[result.count++] = sample_frame_with(sample, divide_up(extent->rows_a_group, 2));
    return result;
}

static spw_status check_wrap(sample *sample, const trial *baseline, finding *found) {
    bool is_at_wrap =
        sample->groups.begin == 0 || sample->groups.end == sample_groups_of(sample->launch);
    if (!sample->launch->extent.wraps || !is_at_wrap)
        return SPW_OK;
    return try_frame(sample, baseline, frame_at_wrap(sample), FOUND_EDGE, found);
}

static spw_status check_frames(sample *sample, const trial *baseline, finding *found) {
    frame_list frames = other_frames(sample);
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < frames.count; i++)
        status = try_frame(sample, baseline, frames.items[i], FOUND_POSITION, found);
    return status ? status : check_wrap(sample, baseline, found);
}

/* ---- All checks, one by one or at once */

spw_status check_sample(sample *sample, bool made_up, bool briefly, finding *found) {
    trial baseline;
    spw_status status =
        trial_run(sample, &(variation){sample->frame, .made_up = made_up}, &baseline);
    if (!status)
        status = check_strays(sample, &baseline, briefly ? POISON_MILD : POISON_LOW, found);
    if (!status && !found->kind && !briefly)
        status = check_overwrites(sample, &baseline, found);
    if (!status && !found->kind && !briefly)
        status = check_accumulators(sample, &baseline, found);
    if (!status && !found->kind && !briefly)
        status = check_frames(sample, &baseline, found);
    found->made_up = made_up;
    return status;
}

spw_status screen_sample(sample *sample, bool made_up, unsigned rounds, bool *suspect) {
    frame_list frames = other_frames(sample);
    finding found = {0};
    bool differ = false;
    trial baseline, varied;
    spw_status status =
        trial_run(sample, &(variation){sample->frame, .made_up = made_up}, &baseline);
    if (!status)
        find_stray_write(sample, &baseline, &found);
    for (unsigned round = 0; !status && !found.kind && !differ && round < rounds; round++) {
        variation everything = {frames.items[round % frames.count], made_up, .prefills = true,
                                .poison = (poison)(POISON_MILD + round)};
        status = try_variation(sample, &baseline, &everything, &varied, &differ);
        if (!status)
            find_stray_write(sample, &varied, &found);
    }
    /* The following checks cannot share a trial. With a single round, only the first groups get
     * them. */
    bool goes_on = !differ && (rounds > 1 || sample->groups.begin == 0);
    if (!status && goes_on)
        status = check_accumulators(sample, &baseline, &found);
    if (!status && goes_on)
        status = check_wrap(sample, &baseline, &found);
    *suspect = differ || found.kind;
    return status;
}
