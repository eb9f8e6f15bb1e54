/* A phase: fused launches, divided among the members.
 *
 * While speeds are unknown, small slabs are cut off first and timed: the lead's from the front and
 * the others' from the back, near where their later ones lie. Then the rest is divided, and the
 * seams run last. */
#include <math.h>
#include <stdlib.h>

#include "runtime/team/batch.h"

/* A device with less of the work gains less than its seams cost. */
#define LEAST_SHARE 0.02
#define LEAST_TRIAL_SHARE 0.005
/* A CPU that does this much beside the others might do more without them. */
#define LEAST_SOLOIST_SHARE 0.25
#define SOLO_TRIAL (1.0 / 16)

/* They grow, so that a very slow device costs little. Drivers compile and allocate during the
 * first, so its times decide nothing. */
static const double trials[] = {1.0 / 2048, 1.0 / 512, 1.0 / 64, 1.0 / 8};

typedef struct phase {
    team *team;
    slabs slabs;
    pace *pace;
    bool able[MOST_DEVICES_TOGETHER];
    device_program *programs[MOST_DEVICES_TOGETHER][MOST_DEPTH];
    double bytes_a_launch;
    double least_width;
    /* What has not been given out, as shares of the way. */
    double low, high;
    border low_border, high_border;
    double borders[(COUNT_OF(trials) + 2) * MOST_DEVICES_TOGETHER];
    size_t border_count;
    /* The next batch. */
    part parts[MOST_DEVICES_TOGETHER];
    size_t part_count;
} phase;

static size_t able_count(const phase *self) {
    size_t count = 0;
    for (size_t i = 0; i < self->team->count; i++)
        count += self->able[i];
    return count;
}

/* The lead, unless it is lost; the team's count if nobody is left. */
static size_t first_able(const phase *self) {
    size_t index = 0;
    while (index < self->team->count && !self->able[index])
        index++;
    return index;
}

static void assign(phase *self, part *part, size_t member) {
    part->member = &self->team->members[member];
    part->slabs = &self->slabs;
    part->programs = self->programs[member];
}

static void add_part(phase *self, size_t member, const slab *slab) {
    if (slabs_launches(&self->slabs, slab) == 0)
        return;
    part *added = &self->parts[self->part_count++];
    *added = (part){.slab = *slab};
    assign(self, added, member);
}

/* Gives the member a slab from one end of what is left, unless seams would then overlap. */
static void cut_off(phase *self, size_t member, double width, bool from_front) {
    double at = from_front ? self->low + width : self->high - width;
    border border;
    slab front, back;
    if (at <= self->low || at >= self->high)
        return;
    slabs_border(&self->slabs, at, &border);
    if (!slabs_between(&self->slabs, &self->low_border, &border, &front) ||
        !slabs_between(&self->slabs, &border, &self->high_border, &back))
        return;
    self->borders[self->border_count++] = at;
    *(from_front ? &self->low : &self->high) = at;
    *(from_front ? &self->low_border : &self->high_border) = border;
    add_part(self, member, from_front ? &front : &back);
}

static spw_status hand_over(phase *self, part *part) {
    spw_status status = SPW_OK;
    while (!status && part->member->lost.status) {
        const failure *lost = &part->member->lost;
        self->able[part->member->index] = false;
        if (able_count(self) == 0)
            return failure_repeat(lost);
        (void)failure_repeat(lost);
        note(&self->team->context->notes, "a device failed, so the others take over its work: %s",
             current_message());
        assign(self, part, first_able(self));
        status = batch_run(self->team, part, 1);
    }
    part->seconds = 0;
    return status;
}

/* Leaves the parts, with their times, until the next batch is begun. */
static spw_status run_parts(phase *self) {
    spw_status status = batch_run(self->team, self->parts, self->part_count);
    for (size_t i = 0; i < self->team->count; i++)
        self->able[i] &= member_is_working(&self->team->members[i]);
    for (size_t i = 0; !status && i < self->part_count; i++)
        if (self->parts[i].member->lost.status)
            status = hand_over(self, &self->parts[i]);
    return status;
}

/* 0 if it was not timed. */
static double rate_of(const phase *self, const part *part) {
    double bytes = slabs_launches(&self->slabs, &part->slab) * self->bytes_a_launch;
    return part->seconds > 0 ? bytes / part->seconds : 0;
}

static bool has_room_for_trial(const phase *self, double width) {
    return able_count(self) > 1 && self->high - self->low - width >= 0.5;
}

/* Delays only ever make a small slab seem slow, so the best rate stands. */
static spw_status run_trial(phase *self, double portion, bool counts) {
    double shares[MOST_DEVICES_TOGETHER], *rates = self->pace->rates;
    double least = fmax(LEAST_TRIAL_SHARE, self->least_width / 2);
    shares_divide(self->team, self->able, rates, least, shares);
    self->part_count = 0;
    for (size_t i = 0; i < self->team->count; i++)
        if (shares[i] > 0 && shares[i] < 1)
            cut_off(self, i, fmax(portion * shares[i], self->least_width), i == LEAD);
    spw_status status = run_parts(self);
    for (const part *part = self->parts; counts && part < self->parts + self->part_count; part++)
        rates[part->member->index] = fmax(rates[part->member->index], rate_of(self, part));
    return status;
}

static spw_status run_solo_trial(phase *self) {
    double shares[MOST_DEVICES_TOGETHER], width = fmax(SOLO_TRIAL, self->least_width);
    pace *pace = self->pace;
    shares_divide(self->team, self->able, pace->rates, 0, shares);
    for (size_t i = 0; i < self->team->count; i++)
        if (self->team->members[i].facts.info.type == SPW_DEVICE_CPU)
            pace->soloist = i;
    const member *soloist = &self->team->members[pace->soloist];
    if (soloist->facts.info.type != SPW_DEVICE_CPU || !has_room_for_trial(self, width) ||
        self->team->members[LEAD].facts.info.type == SPW_DEVICE_CPU ||
        shares[pace->soloist] < LEAST_SOLOIST_SHARE)
        return SPW_OK;
    self->part_count = 0;
    cut_off(self, pace->soloist, width, false);
    spw_status status = run_parts(self);
    pace->solo_rate = self->part_count ? rate_of(self, &self->parts[0]) : 0;
    return status;
}

static spw_status run_trials(phase *self) {
    *self->pace = (pace){.depth = self->slabs.pass.depth, .phases = self->pace->phases};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(trials); i++)
        if (has_room_for_trial(self, trials[i] + (double)able_count(self) * self->least_width))
            status = run_trial(self, trials[i], i > 0);
    return status ? status : run_solo_trial(self);
}

static void learn_rates(phase *self) {
    pace *pace = self->pace;
    for (const part *part = self->parts; part < self->parts + self->part_count; part++) {
        bool is_solo =
            self->part_count == 1 && pace->solo_rate > 0 && part->member->index == pace->soloist;
        if (rate_of(self, part) > 0)
            *(is_solo ? &pace->solo_rate : &pace->rates[part->member->index]) = rate_of(self, part);
    }
}

static spw_status run_rest(phase *self, const double *shares) {
    double width = self->high - self->low;
    size_t last = first_able(self);
    for (size_t i = 0; i < self->team->count; i++)
        last = shares[i] > 0 ? i : last;
    self->part_count = 0;
    for (size_t i = 0; i < last; i++)
        if (shares[i] > 0)
            cut_off(self, i, width * shares[i], true);
    slab rest;
    if (!slabs_between(&self->slabs, &self->low_border, &self->high_border, &rest))
        return fail(SPW_ERROR_ARGUMENT, "the seams between devices overlap");
    add_part(self, last, &rest);
    return run_parts(self);
}

static spw_status run_seams(phase *self) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->border_count; i++) {
        slabs_border(&self->slabs, self->borders[i], &self->low_border);
        self->part_count = 0;
        add_part(self, first_able(self), &self->low_border.seam);
        status = run_parts(self);
    }
    return status;
}

static bool is_settled(const phase *self) {
    const pass *pass = &self->slabs.pass;
    uint64_t resident = 0;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        for (const array_state *view = array_state_of(array->place); view;
             view = view->next_replica)
            resident += array->whole ? 0 : range_set_bytes(&view->place.on_device, array->touched);
    return (double)resident > self->bytes_a_launch / 16;
}

/* Staging takes cores from a CPU that works too. So what is about to cross a second time is pinned
 * now, where that does not pass for the lead's speed. Returns whether anything was. */
static bool pin_recurring(const phase *self) {
    const pass *pass = &self->slabs.pass;
    bool pinned = false;
    for (size_t i = 0; self->able[LEAD] && i < pass->array_count; i++) {
        array_state *state = array_state_of(pass->arrays[i].place);
        bool will_cross = state->place.on_device.count == 0 ||
                          state->place.bytes > self->team->context->stream.pool.full_limits.budget;
        while (state->crossed_bytes && will_cross && array_state_pin_more(state))
            pinned |= (double)state->place.bytes > self->bytes_a_launch / 8;
    }
    return pinned;
}

static spw_status run_slabs(phase *self) {
    team *team = self->team;
    double shares[MOST_DEVICES_TOGETHER];
    if (team->has_fixed_shares || able_count(self) == 1) {
        shares_divide(team, self->able, team->shares, 0, shares);
        return run_rest(self, shares);
    }
    bool settled = is_settled(self), pinned = pin_recurring(self);
    spw_status status =
        pinned || pace_needs_timing(self->pace, self->slabs.pass.depth) ? run_trials(self) : SPW_OK;
    if (status)
        return status;
    self->pace->phases++;
    shares_decide(team, self->pace, self->able, fmax(LEAST_SHARE, self->least_width), settled);
    status = run_rest(self, team->shares);
    learn_rates(self);
    return status;
}

static spw_status close_phase(phase *self) {
    const pass *pass = &self->slabs.pass;
    spw_status status = SPW_OK;
    for (const pass_array *array = pass->arrays; !status && array < pass_arrays_end(pass);
         array++) {
        array_state_of(array->place)->was_divided = !array->writes;
        status = replicas_forget(self->team, array_of(array->place),
                                 chain_dead_bytes(&pass->chain, pass->depth, array->place));
    }
    self->team->context->report.passes++;
    return status;
}

/* Members that can run the first launch are able. Returns how many launches all of them can. */
static size_t find_programs(phase *self, size_t count) {
    team *team = self->team;
    for (size_t k = 0; k < count; k++) {
        for (size_t i = 0; i < team->count; i++) {
            if (k ? !self->able[i] : !member_is_working(&team->members[i]))
                continue;
            self->programs[i][k] = twins_program(&team->members[i], team->context->chain[k]);
            if (k && !self->programs[i][k])
                return k;
            self->able[i] = self->programs[i][k] != NULL;
        }
    }
    return count;
}

static void measure_work(phase *self) {
    const pass *pass = &self->slabs.pass;
    self->least_width = 1.5 * self->slabs.seam_share;
    for (size_t k = 0; k < pass->depth; k++) {
        const launch *launch = pass->chain.launches[k];
        self->bytes_a_launch += (double)(launch_cut_bytes(launch) + 1) / (double)pass->depth;
        self->least_width = fmax(self->least_width, 2 / (double)launch->end_group);
    }
    self->high = 1;
    slabs_border(&self->slabs, 0, &self->low_border);
    slabs_border(&self->slabs, 1, &self->high_border);
}

/* A launch that is not `divisible` comes here only when the lead is lost. */
static spw_status open_phase(phase *self, size_t count, bool divisible) {
    spw_context *context = self->team->context;
    chain chain = {context->chain, context->chain_count, .due = 1};
    while (divisible && chain.due < min_u64(count, MOST_DEPTH) &&
           admission_follows(self->team, chain.launches[chain.due]))
        chain.due++;
    /* Checking a launch for every member takes a while, and the seams may allow only a few. */
    spw_status status = slabs_init(&self->slabs, chain, divisible ? self->team->count : 1);
    if (status)
        return status;
    size_t depth = find_programs(self, self->slabs.pass.depth);
    for (size_t i = first_able(self) + 1; !divisible && i < self->team->count; i++)
        self->able[i] = false;
    pass_set_depth(&self->slabs.pass, depth);
    self->pace = &kernel_of(chain.launches[0])->twins->pace;
    measure_work(self);
    return SPW_OK;
}

static spw_status run_phase(phase *self, team_turn *turn) {
    if (able_count(self) == 0)
        return team_check_lead(self->team->context);
    /* Nobody can help, and the ordinary passes know best how to work alone. */
    if (able_count(self) == 1 && self->able[LEAD] &&
        !member_works_in_place(&self->team->members[LEAD])) {
        *turn = (team_turn){.for_lead = self->slabs.pass.depth};
        return SPW_OK;
    }
    turn->ran = self->slabs.pass.depth;
    spw_status status = run_slabs(self);
    if (!status)
        status = run_seams(self);
    return status ? status : close_phase(self);
}

static size_t count_for_lead(team *team, size_t count) {
    size_t taken = 1;
    while (taken < count && !admission_opens(team, team->context->chain[taken]))
        taken++;
    return taken;
}

spw_status team_run(spw_context *context, size_t count, team_turn *turn) {
    team *team = context->team;
    const launch *first = context->chain[0];
    bool divisible = admission_opens(team, first), has_lead = !team->members[LEAD].lost.status;
    *turn = (team_turn){.ran = 1};
    spw_status status = divisible ? admission_prepare(team, first, &divisible) : SPW_OK;
    if (status)
        return status;
    if (!divisible && has_lead) {
        *turn = (team_turn){.for_lead = count_for_lead(team, count)};
        return SPW_OK;
    }
    if (launch_uses_region(first))
        return team_check_lead(context);
    if (!has_lead && !kernel_of(first)->twins->compiled && kernel_of(first)->rounds_exactly)
        twins_compile(kernel_of(first));
    phase *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->team = team;
    status = open_phase(self, count, divisible);
    if (!status)
        status = run_phase(self, turn);
    slabs_finish(&self->slabs);
    free(self);
    return status;
}
