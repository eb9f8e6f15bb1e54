/* Results must not depend on what a range held before it was overwritten. */
#include "verify/checks.h"

static spw_status try_prefill(sample *sample, const trial *baseline, size_t index, poison poison,
                              finding *found) {
    const window *window = &sample->windows[index];
    variation prefilled = baseline->variation;
    prefilled.target = TARGET_FILLED;
    prefilled.window = window;
    prefilled.poison = poison;
    trial trial;
    bool differ = false;
    spw_status status = trial_run(sample, &prefilled, &trial);
    if (!status)
        status = trials_truly_differ(sample, baseline, &trial, &differ);
    if (status || !differ)
        return status;
    /* What equals the poison by chance differed from the old value, and so is not kept twice. */
    const impression *seen = &trial.impressions[index];
    uint64_t kept = min_u64(seen->kept, baseline->impressions[index].kept);
    *found = (finding){kept ? FOUND_SKIP : FOUND_EARLY_READ, window->use,
                       .skipped = divide_up(kept, window->element_bytes),
                       .first_skipped = seen->first_kept / window->element_bytes};
    return SPW_OK;
}

spw_status check_overwrites(sample *sample, const trial *baseline, finding *found) {
    static const poison prefills[] = {POISON_MODERATE, POISON_MILD, POISON_LOW};
    spw_status status = SPW_OK;
    for (size_t i = 0; i < sample->window_count; i++)
        for (size_t p = 0; !status && !found->kind && p < COUNT_OF(prefills); p++)
            if (zone_bytes(sample->windows[i].filled))
                status = try_prefill(sample, baseline, i, prefills[p], found);
    return status;
}
