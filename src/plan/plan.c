#include "plan/plan.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "plan/invariants.h"

enum {
    /* Up to this many large launches the bus is the limit on any device, and depth is worth nearly
     * any price. */
    SHALLOW = 16,
    /* Windows and staging buffers get this share of the memory if resident buffers can use the
     * rest. */
    WORKING_SHARE = 16,
    /* They get at least this share of the bytes that could stay resident, since leaving those
     * bytes out adds little to the traffic. */
    WORKING_SHARE_OF_DEMAND = 32,
    MOST_GUESSES = 4
};

/* ---- The depth */

static uint64_t in_core_bytes(pass *pass, const limits *limits, size_t depth) {
    return pass_set_in_core(pass, depth) ? sizing_in_place(pass, limits) : UINT64_MAX;
}

/* Sets the depth of a streamed pass. Gives the memory that is left for its windows, or returns
 * false if the arrays that are used in place do not fit. */
static bool find_room(pass *pass, const limits *limits, size_t depth, uint64_t *room) {
    pass_set_depth(pass, depth);
    uint64_t in_place = sizing_in_place(pass, limits);
    *room = limits->budget - in_place;
    return in_place <= limits->budget;
}

/* What the windows of the smallest tiles take of that room. It is over 1 if they do not fit. */
static double least_share(pass *pass, const limits *limits, size_t depth) {
    uint64_t room;
    return find_room(pass, limits, depth, &room)
               ? (double)sizing_least(pass, limits, FEW_SAMPLES) / (double)(room + 1)
               : 2;
}

/* The next depth to try in a search. Until a trial fails the depth grows by a factor, which keeps
 * the cost in proportion to the answer. From then on the search halves the gap. */
static size_t next_trial(size_t good, size_t bad, size_t most) {
    return bad > most ? min_u64(4 * good + 1, most) : good + (bad - good) / 2;
}

/* The greatest depth that fits in core, or 0. */
static size_t deepest_in_core(pass *pass, const limits *limits) {
    size_t most = pass->most_depth, good = 0, bad = most + 1;
    while (good + 1 < bad) {
        size_t depth = next_trial(good, bad, most);
        if (in_core_bytes(pass, limits, depth) <= limits->budget)
            good = depth;
        else
            bad = depth;
    }
    return good;
}

/* What the later launches need stays in the windows from round to round. A depth is cheap while
 * that takes at most this share of the memory, and among cheap depths deeper is always better. */
static double cheap_share(const pass *pass) {
    return pass->large_launches <= SHALLOW ? 0.7 : 1.0 / 3;
}

typedef struct depth_trial {
    size_t depth;
    double share, cheap_share;
} depth_trial;

/* Where the line through two trials leaves the cheap depths, or 0 if they show no trend. */
static size_t extrapolate(depth_trial a, depth_trial b) {
    double slope = (b.share - a.share) / ((double)b.depth - (double)a.depth);
    double depth = (double)b.depth + (b.cheap_share - b.share) / slope;
    return slope > 0 && depth >= 1 ? (size_t)fmin(depth, MOST_DEPTH) : 0;
}

/* The greatest cheap depth up to `most`, or 0. A deep trial costs a good part of the whole plan,
 * and the share grows nearly in proportion to the depth, so guesses come before halving. */
static size_t deepest_cheap(pass *pass, const limits *limits, size_t most) {
    size_t good = 0, bad = most + 1;
    depth_trial earlier = {0}, latest = {0};
    for (unsigned guesses = 0; good + 1 < bad;) {
        size_t depth = next_trial(good, bad, most);
        size_t guess =
            good > SHALLOW && guesses++ < MOST_GUESSES ? extrapolate(earlier, latest) : 0;
        if (guess)
            depth = min_u64(max_u64(guess, good + 1), bad - 1);
        earlier = latest;
        double share = least_share(pass, limits, depth);
        latest = (depth_trial){depth, share, cheap_share(pass)};
        if (latest.share <= latest.cheap_share)
            good = depth;
        else
            bad = depth;
    }
    return good;
}

static bool estimate(pass *pass, const limits *limits, size_t depth, double *seconds_a_byte) {
    uint64_t room;
    staging_plan staging;
    if (!find_room(pass, limits, depth, &room) || !sizing_fit(pass, limits, room, false, &staging))
        return false;
    forecast forecast = sizing_forecast(pass, limits, staging);
    *seconds_a_byte = forecast.seconds / (double)forecast.work_bytes;
    return true;
}

/* Gives the depth of the passes among which so many launches are divided. A short last pass would
 * wait for the bus, so they get equal depths. Past the cheap depths, a saved trip over the bus must
 * pay for smaller tiles and more copies. `deepest` gets the greatest depth that was found to pay.
 */
static size_t best_depth(pass *pass, const limits *limits, size_t launches, size_t most,
                         size_t *deepest) {
    *deepest = max_u64(deepest_cheap(pass, limits, most), 1);
    size_t passes = divide_up(launches, *deepest);
    size_t best = divide_up(launches, passes);
    double least_cost, cost;
    if (*deepest == most || !estimate(pass, limits, best, &least_cost))
        return best;
    while (passes > 1) {
        passes = min_u64(passes * 4 / 5, (launches - 1) / best);
        size_t depth = divide_up(launches, passes);
        if (depth > most || !estimate(pass, limits, depth, &cost) || cost >= least_cost)
            break;
        least_cost = cost;
        *deepest = best = depth;
    }
    return best;
}

/* An array that has never left the device would first need host memory, so its bytes count twice.
 */
static uint64_t bytes_left_over(pass *pass, size_t depth) {
    pass_set_depth(pass, depth);
    left_over left = pass_left_over(pass);
    return left.bytes + left.blank;
}

/* Ends the pass a little sooner if fewer bytes must be kept there. That is so between two steps of
 * a loop, where intermediates are dead and swapped arrays are back in their places. */
static size_t tidy_depth(pass *pass, size_t depth) {
    size_t best = depth;
    uint64_t least = bytes_left_over(pass, depth);
    for (size_t sooner = 1; sooner <= min_u64(depth / 4, SHALLOW); sooner++) {
        uint64_t bytes = bytes_left_over(pass, depth - sooner);
        if (bytes < least - least / 4) {
            least = bytes;
            best = depth - sooner;
        }
    }
    return best;
}

/* ---- Whether the first launch fits at all */

static uint64_t least_budget(pass *pass, const limits *limits, uint64_t samples) {
    pass_set_depth(pass, 1);
    uint64_t streamed =
        add_or_max(sizing_in_place(pass, limits), sizing_least(pass, limits, samples));
    return min_u64(streamed, in_core_bytes(pass, limits, 1));
}

/* A budget within the limits that is enough for the first launch, or else the least that would be.
 * The least budget of an irregular launch takes going through every group. But a large round holds
 * the small rounds within it, so it is proof enough if all of a few large rounds fit. */
static uint64_t sufficient_budget(pass *pass, const limits *limits) {
    uint64_t least = least_budget(pass, limits, FEW_SAMPLES);
    if (!pass->launches[0].irregular)
        return least > limits->budget / 2 ? least_budget(pass, limits, MANY_SAMPLES) : least;
    least = in_core_bytes(pass, limits, 1);
    pass_set_depth(pass, 1);
    for (uint64_t rounds = MANY_SAMPLES; least > limits->budget && rounds < pass_most_rounds(pass);
         rounds *= 4) {
        pass_measure(pass, rounds, rounds);
        least = add_or_max(sizing_in_place(pass, limits),
                           sizing_working(pass, limits, (staging_plan){0}));
    }
    return least > limits->budget ? least_budget(pass, limits, UINT64_MAX) : least;
}

/* Moves the first launch's whole arrays to host memory, largest first, until the rest fits. Returns
 * the budget that the launch then needs. */
static uint64_t place_whole_arrays(pass *pass, const limits *limits) {
    pass_set_depth(pass, 1);
    for (size_t i = 0; i < pass->array_count; i++)
        pass->arrays[i].in_host = false;
    for (;;) {
        uint64_t least = sufficient_budget(pass, limits);
        if (least <= limits->budget || !limits->host_block)
            return least;
        pass_array *largest = NULL;
        for (pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
            if (array->whole && !array->in_host && array->place->bytes <= limits->host_block &&
                (!largest || array->place->bytes > largest->place->bytes))
                largest = array;
        if (!largest)
            return least;
        largest->in_host = true;
    }
}

static void advise(const launch *launch, const limits *limits, text *out) {
    const use *whole = NULL;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (use->whole && (!whole || use->array->bytes > whole->array->bytes))
            whole = use;
    if (!whole || whole->array->bytes <= min_u64(limits->budget / 2, limits->block)) {
        if (!launch->uncut && !launch->generated)
            text_printf(out, ". Smaller groups or narrower ranges would need less");
        return;
    }
    text_printf(out, ". %s (%s) must be on the device whole", whole->name,
                sized(whole->array->bytes).text);
    /* A range helps only an array that is whole for want of a range. */
    if (!launch->uncut && !whole->conflicts && !whole->opposed && !whole->constant &&
        !access_accumulates(whole->accumulates))
        text_printf(out,
                    "; declare the part that a work-item touches, such as `%s %s[i0]`, and it can "
                    "be streamed",
                    whole->writes ? "write" : "read", whole->name);
}

spw_status plan_refuse(const launch *launch, const limits *limits, uint64_t least,
                       const char *remedy) {
    text advice = {0};
    advise(launch, limits, &advice);
    if (least == UINT64_MAX)
        set_message("%s needs a larger buffer than the device gives, which is %s%s", launch->name,
                    sized(limits->block).text, text_string(&advice));
    else
        set_message("%s of device memory is too little for %s: %s%s", sized(limits->budget).text,
                    launch->name, remedy, text_string(&advice));
    text_free(&advice);
    return SPW_ERROR_DEVICE_MEMORY;
}

/* The limits may be lower than the user's budget, so a larger budget is not advised here. */
static spw_status refuse(const pass *pass, const limits *limits, uint64_t least) {
    char remedy[64];
    (void)snprintf(remedy, sizeof remedy, "it needs %s", sized(least).text);
    return plan_refuse(pass->chain.launches[0], limits, least, remedy);
}

static spw_status check_at_once(const launch *launch, const limits *limits, uint64_t *least) {
    pass pass;
    struct launch copy = *launch, *only = &copy;
    *least = 0;
    spw_status status = pass_init(&pass, (chain){&only, 1, .due = 1}, 1);
    if (!status)
        *least = place_whole_arrays(&pass, limits);
    if (*least > limits->budget)
        status = refuse(&pass, limits, *least);
    pass_finish(&pass);
    return status;
}

/* ---- Launches with falling ranges, which run in sections: some consecutive groups in each pass */

static bool launch_falls(const launch *self) {
    for (const use *use = self->uses; use < self->uses + self->use_count; use++)
        if (use->falls)
            return true;
    return false;
}

/* The smallest section is one group. Ranges are clipped near the ends, so several are tried. */
spw_status plan_check(const launch *launch, const limits *limits, uint64_t *least) {
    spw_status status = check_at_once(launch, limits, least);
    if (status != SPW_ERROR_DEVICE_MEMORY || !launch_falls(launch))
        return status;
    struct launch section = *launch, widest = *launch;
    uint64_t last = launch->end_group - launch->first_group - 1, most = 0;
    for (uint64_t i = 0; i < FEW_SAMPLES; i++) {
        section.first_group = launch->first_group + i * last / (FEW_SAMPLES - 1);
        section.end_group = section.first_group + 1;
        status = check_at_once(&section, limits, least);
        if (status && status != SPW_ERROR_DEVICE_MEMORY)
            return status;
        if (*least > most) {
            most = *least;
            widest = section;
        }
    }
    return check_at_once(&widest, limits, least);
}

static void set_section(pass *pass, uint64_t groups) {
    launch *section = pass->chain.launches[0];
    section->end_group = section->first_group + groups;
    pass->copied = 0;
}

/* A section takes at most half of the memory that one group would leave, so that staging buffers
 * have room too. */
spw_status plan_section(const launch *launch, const limits *limits, uint64_t *end_group) {
    *end_group = launch->end_group;
    if (!launch_falls(launch))
        return SPW_OK;
    pass pass;
    struct launch section = *launch, *only = &section;
    spw_status status = pass_init(&pass, (chain){&only, 1, .due = 1}, 1);
    if (!status && in_core_bytes(&pass, limits, 1) > limits->budget) {
        set_section(&pass, 1);
        struct limits allowed = *limits;
        allowed.budget -= subtract_or_zero(limits->budget, place_whole_arrays(&pass, limits)) / 2;
        uint64_t groups = launch->end_group - launch->first_group;
        set_section(&pass, groups);
        while (groups > 1 && sufficient_budget(&pass, &allowed) > allowed.budget) {
            groups = divide_up(groups, 2);
            set_section(&pass, groups);
        }
        *end_group = section.end_group;
    }
    pass_finish(&pass);
    return status;
}

/* ---- The plan */

/* Where the bus is the limit, a resident byte is worth more than a larger tile. */
static bool fit_beside_residents(plan *self, const limits *limits, resident_set residents,
                                 uint64_t room) {
    pass *pass = &self->pass;
    uint64_t demand = residency_demand(pass, limits, residents);
    if (demand == 0 || !sizing_fit(pass, limits, room, false, &self->staging))
        return false;
    forecast forecast = sizing_forecast(pass, limits, self->staging);
    if (pass->large_launches > SHALLOW && forecast.bus_seconds < forecast.device_seconds)
        return false;
    uint64_t enough = multiply_or_max(sizing_least(pass, limits, FEW_SAMPLES), 3);
    uint64_t usual = max_u64(room / WORKING_SHARE, demand / WORKING_SHARE_OF_DEMAND);
    uint64_t share = max_u64(max_u64(usual, enough), subtract_or_zero(room, demand));
    return share < room && sizing_fit(pass, limits, share, true, &self->staging);
}

/* What keeps a streamed pass from going deeper than this, other than its cost. A fixed range ends a
 * pass only by the size of the window that it needs. It is blamed if one more launch would not fit,
 * and its array's window would then be the widest. */
static obstacle find_obstacle(pass *pass, const limits *limits, size_t depth, size_t fusable) {
    if (depth == pass->chain.due)
        return (obstacle){0};
    if (depth == fusable) {
        pass_set_depth(pass, depth);
        return pass_obstacle(pass);
    }
    if (least_share(pass, limits, depth + 1) <= 1)
        return (obstacle){0};
    const pass_array *widest = pass->arrays;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        if (window_buffer_bytes(array) > window_buffer_bytes(widest))
            widest = array;
    return window_buffer_bytes(widest) ? pass_fixed_window(pass, widest) : (obstacle){0};
}

static bool choose_pass(plan *self, const limits *limits, resident_set residents) {
    pass *pass = &self->pass;
    size_t fusable = pass_fusable_depth(pass);
    size_t in_core = deepest_in_core(pass, limits);
    self->is_skewed = in_core <= fusable;
    if (in_core < fusable) {
        size_t launches = fusable == MOST_DEPTH ? pass->chain.due : fusable, deepest;
        size_t depth = best_depth(pass, limits, launches, fusable, &deepest);
        self->obstacle = find_obstacle(pass, limits, deepest, fusable);
        if (depth < pass->chain.due)
            depth = tidy_depth(pass, depth);
        for (uint64_t room; depth > in_core; depth /= 2)
            if (find_room(pass, limits, depth, &room) &&
                (fit_beside_residents(self, limits, residents, room) ||
                 sizing_fit(pass, limits, room, true, &self->staging)))
                return true;
    }
    self->obstacle = (obstacle){0};
    if (in_core == 0)
        return false;
    if (in_core == pass->most_depth && in_core < pass->chain.due) {
        self->obstacle = pass_limit(pass);
        self->obstacle.is_in_core = true;
    }
    uint64_t taken = in_core_bytes(pass, limits, in_core);
    return taken <= limits->budget &&
           sizing_fit(pass, limits, limits->budget - taken, true, &self->staging);
}

spw_status plan_make(plan *self, chain chain, const limits *limits, resident_set residents) {
    *self = (plan){0};
    pass *pass = &self->pass;
    spw_status status = pass_init(pass, chain, min_u64(chain.due, MOST_DEPTH));
    if (status)
        return status;
    uint64_t least = place_whole_arrays(pass, limits);
    if (least > limits->budget)
        return refuse(pass, limits, least);
    if (!choose_pass(self, limits, residents))
        return refuse(pass, limits, least_budget(pass, limits, UINT64_MAX));
    if (!self->obstacle.kind && pass->depth < chain.due)
        self->obstacle = (obstacle){.kind = OBSTACLE_BUDGET};
    self->forecast = sizing_forecast(pass, limits, self->staging);
    uint64_t taken = sizing_in_place(pass, limits) + sizing_working(pass, limits, self->staging);
    status = residency_share(pass, limits, residents, limits->budget - taken, &self->changes);
    if (ASSERTIONS && !status)
        invariants_of_plan(self, limits, residents);
    return status;
}

void plan_finish(plan *self) {
    pass_finish(&self->pass);
    free(self->changes.items);
    *self = (plan){0};
}
