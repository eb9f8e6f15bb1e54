/* A phase is some fused launches, divided among the members into slabs as plan/slabs.h describes.
 *
 * While the members' speeds are unknown, small slabs are cut off first and timed as trials. The
 * lead's come from the front and the others' from the back, near where their later slabs will lie.
 * No trial is thinner than the halos of the fused launches. Then the rest is divided by speed, and
 * the seams between the slabs run last. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/team/members.h"

/* A device with less of the work gains less than its seams cost. */
#define LEAST_SHARE 0.02
#define LEAST_TRIAL_SHARE 0.005
/* A CPU that does this much beside the others might do more without them. */
#define LEAST_SOLO_SHARE 0.25
#define SOLO_TRIAL (1.0 / 16)
/* Rates that were measured side by side promise a little more than they keep. */
#define SOLO_BONUS 1.05
/* Moving a border moves resident data, so new shares must be this much faster. */
#define GAIN_WORTH_MOVING 1.2
/* The bus weighs differently at a depth that is this many times another. */
#define DEPTH_FACTOR 4

/* The trials' shares of the phase grow, so that a very slow device costs little. Drivers compile
 * and allocate during the first trial, so its times decide nothing. */
static const double trials[] = {1.0 / 2048, 1.0 / 512, 1.0 / 64, 1.0 / 8};

typedef struct phase {
    team *team;
    slabs slabs;
    kernel_speeds *speeds;
    bool able[MOST_DEVICES_TOGETHER]; /* whether each member can run the launches */
    device_program *programs[MOST_DEVICES_TOGETHER][MOST_DEPTH];
    double bytes_a_launch;
    /* Widths and borders are shares of each launch's groups. The groups between `low` and `high`
     * have not been given out. */
    double least_width, low, high;
    slab low_seam, high_seam;
    double borders[(COUNT_OF(trials) + 2) * MOST_DEVICES_TOGETHER];
    size_t border_count;
    /* These run together next, or have just run. */
    assignment assignments[MOST_DEVICES_TOGETHER];
    size_t assignment_count;
} phase;

/* ---- Cutting slabs off, and running them */

static size_t able_count(const phase *self) {
    size_t count = 0;
    for (size_t i = 0; i < self->team->count; i++)
        count += self->able[i];
    return count;
}

/* This is the lead unless that is lost, and the number of members if none is able. */
static size_t first_able(const phase *self) {
    size_t index = 0;
    while (index < self->team->count && !self->able[index])
        index++;
    return index;
}

static void assign(phase *self, size_t member, const slab *slab) {
    if (slabs_launches(&self->slabs, slab) > 0)
        self->assignments[self->assignment_count++] =
            (assignment){&self->team->members[member], self->programs[member], .slab = *slab};
}

/* Gives the member a slab from one end of what is left, unless seams would then overlap. */
static void cut_off(phase *self, size_t member, double width, bool from_front) {
    double at = from_front ? self->low + width : self->high - width;
    slab seam, front, back;
    if (at <= self->low || at >= self->high)
        return;
    slabs_seam(&self->slabs, at, &seam);
    if (!slabs_between(&self->slabs, &self->low_seam, &seam, &front) ||
        !slabs_between(&self->slabs, &seam, &self->high_seam, &back))
        return;
    self->borders[self->border_count++] = at;
    if (from_front) {
        self->low = at;
        self->low_seam = seam;
        assign(self, member, &front);
    } else {
        self->high = at;
        self->high_seam = seam;
        assign(self, member, &back);
    }
}

/* A lost member's assignment goes to the first member that is left, and is then not timed. */
static spw_status run_assignments(phase *self) {
    team *team = self->team;
    spw_status status = assignments_run(&self->slabs, self->assignments, self->assignment_count);
    for (size_t i = 0; i < team->count; i++)
        self->able[i] &= member_is_working(&team->members[i]);
    for (size_t i = 0; i < self->assignment_count; i++) {
        assignment *assignment = &self->assignments[i];
        while (!status && assignment->member->lost.status) {
            self->able[assignment->member->index] = false;
            size_t next = first_able(self);
            status = failure_repeat(&assignment->member->lost);
            if (next == team->count)
                return status;
            note(&team->context->notes, "a device failed, so the others take over its work: %s",
                 current_message());
            assignment->member = &team->members[next];
            assignment->programs = self->programs[next];
            status = assignments_run(&self->slabs, assignment, 1);
            assignment->seconds = 0;
        }
    }
    return status;
}

static spw_status run_rest(phase *self, const double *shares) {
    double width = self->high - self->low;
    size_t last = first_able(self);
    for (size_t i = 0; i < self->team->count; i++)
        last = shares[i] > 0 ? i : last;
    self->assignment_count = 0;
    for (size_t i = 0; i < last; i++)
        if (shares[i] > 0)
            cut_off(self, i, width * shares[i], true);
    slab rest;
    if (!slabs_between(&self->slabs, &self->low_seam, &self->high_seam, &rest))
        return fail(SPW_ERROR_ARGUMENT, "the seams between devices overlap");
    assign(self, last, &rest);
    return run_assignments(self);
}

/* ---- Timing the members, and choosing their shares */

/* Gives shares in proportion to the able members' weights. A member that would get less than
 * `least` gets nothing. */
static void divide(const phase *self, const double *weights, double least, double *shares) {
    double all = 0, most = 0, kept = 0;
    for (size_t i = 0; i < self->team->count; i++) {
        all += self->able[i] ? weights[i] : 0;
        most = fmax(most, self->able[i] ? weights[i] : 0);
    }
    for (size_t i = 0; i < self->team->count; i++) {
        double weight = all > 0 ? weights[i] : 1;
        shares[i] = self->able[i] && weight >= fmin(least * all, most) ? weight : 0;
        kept += shares[i];
    }
    for (size_t i = 0; kept > 0 && i < self->team->count; i++)
        shares[i] /= kept;
}

static bool has_room_for_trial(const phase *self, double width) {
    return able_count(self) > 1 && self->high - self->low - width >= 0.5;
}

/* The rate is 0 if the assignment was not timed. */
static double rate_of(const phase *self, const assignment *assignment) {
    double bytes = slabs_launches(&self->slabs, &assignment->slab) * self->bytes_a_launch;
    return assignment->seconds > 0 ? bytes / assignment->seconds : 0;
}

static spw_status run_solo_trial(phase *self) {
    double shares[MOST_DEVICES_TOGETHER], width = fmax(SOLO_TRIAL, self->least_width);
    kernel_speeds *speeds = self->speeds;
    divide(self, speeds->rates, 0, shares);
    for (size_t i = 0; i < self->team->count; i++)
        if (self->team->members[i].facts.info.type == SPW_DEVICE_CPU)
            speeds->solo_cpu = i;
    const member *solo_cpu = &self->team->members[speeds->solo_cpu];
    if (solo_cpu->facts.info.type != SPW_DEVICE_CPU || !has_room_for_trial(self, width) ||
        self->team->members[LEAD].facts.info.type == SPW_DEVICE_CPU ||
        shares[speeds->solo_cpu] < LEAST_SOLO_SHARE)
        return SPW_OK;
    self->assignment_count = 0;
    cut_off(self, speeds->solo_cpu, width, false);
    spw_status status = run_assignments(self);
    speeds->solo_rate = self->assignment_count ? rate_of(self, &self->assignments[0]) : 0;
    return status;
}

static spw_status run_trials(phase *self) {
    *self->speeds =
        (kernel_speeds){.depth = self->slabs.pass.depth, .phases = self->speeds->phases};
    double shares[MOST_DEVICES_TOGETHER], *rates = self->speeds->rates;
    for (size_t t = 0; t < COUNT_OF(trials); t++) {
        if (!has_room_for_trial(self, trials[t] + (double)able_count(self) * self->least_width))
            continue;
        divide(self, rates, fmax(LEAST_TRIAL_SHARE, self->least_width / 2), shares);
        self->assignment_count = 0;
        for (size_t i = 0; i < self->team->count; i++)
            if (shares[i] > 0 && shares[i] < 1)
                cut_off(self, i, fmax(trials[t] * shares[i], self->least_width), i == LEAD);
        spw_status status = run_assignments(self);
        if (status)
            return status;
        /* Delays only ever make a small slab seem slow, so the best rate stands. */
        for (size_t i = 0; t > 0 && i < self->assignment_count; i++) {
            size_t index = self->assignments[i].member->index;
            rates[index] = fmax(rates[index], rate_of(self, &self->assignments[i]));
        }
    }
    return run_solo_trial(self);
}

/* A member that is left out gets no new rate, and may only have been unlucky. So the trials are run
 * again after 4, 16, 64 ... phases. */
static bool needs_trials(const kernel_speeds *self, size_t depth) {
    if (depth > DEPTH_FACTOR * self->depth || self->depth > DEPTH_FACTOR * depth)
        return true;
    uint64_t due = 4;
    while (due < self->phases)
        due *= 4;
    return self->leaves_some_out && self->phases == due;
}

/* The seconds for each byte of the phase, until the slowest member has finished its share. */
static double duration(const phase *self, const double *shares) {
    double longest = 0, *rates = self->speeds->rates;
    for (size_t i = 0; i < self->team->count; i++) {
        if (shares[i] > 0 && (!self->able[i] || rates[i] <= 0))
            return INFINITY;
        longest = fmax(longest, shares[i] > 0 ? shares[i] / rates[i] : 0);
    }
    return longest > 0 ? longest : INFINITY;
}

/* Sets the team's shares. Where the data is settled, the previous shares stay unless much worse. */
static void choose_shares(phase *self, bool settled) {
    kernel_speeds *speeds = self->speeds;
    double best[MOST_DEVICES_TOGETHER] = {0}, *shares = self->team->shares;
    divide(self, speeds->rates, fmax(LEAST_SHARE, self->least_width), best);
    double seconds = duration(self, best);
    if (self->able[speeds->solo_cpu] && speeds->solo_rate > 0 &&
        SOLO_BONUS * speeds->solo_rate * seconds > 1) {
        memset(shares, 0, sizeof best);
        shares[speeds->solo_cpu] = 1;
    } else if (!settled || duration(self, shares) >= GAIN_WORTH_MOVING * seconds) {
        memcpy(shares, best, sizeof best);
    }
    speeds->leaves_some_out = false;
    for (size_t i = 0; i < self->team->count; i++)
        speeds->leaves_some_out |= self->able[i] && shares[i] == 0;
}

/* Whether the devices hold a fair share of the phase's data already. */
static bool is_settled(const phase *self) {
    const pass *pass = &self->slabs.pass;
    uint64_t resident = 0;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        for (const array_state *replica = array_state_of(array->place); replica;
             replica = replica->next_replica)
            resident +=
                array->whole ? 0 : range_set_bytes(&replica->place.on_device, array->touched);
    return (double)resident > self->bytes_a_launch / 16;
}

/* Staging takes cores from a CPU that is working too. So arrays that are about to cross the bus a
 * second time are pinned now, while the lead is not timed. Returns whether a large array was. */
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
    double shares[MOST_DEVICES_TOGETHER] = {0};
    if (team->has_fixed_shares || able_count(self) == 1) {
        divide(self, team->shares, 0, shares);
        return run_rest(self, shares);
    }
    bool settled = is_settled(self), pinned = pin_recurring(self);
    kernel_speeds *speeds = self->speeds;
    spw_status status =
        pinned || needs_trials(speeds, self->slabs.pass.depth) ? run_trials(self) : SPW_OK;
    if (status)
        return status;
    speeds->phases++;
    choose_shares(self, settled);
    status = run_rest(self, team->shares);
    for (size_t i = 0; i < self->assignment_count; i++) {
        size_t index = self->assignments[i].member->index;
        bool is_solo =
            self->assignment_count == 1 && speeds->solo_rate > 0 && index == speeds->solo_cpu;
        double rate = rate_of(self, &self->assignments[i]);
        if (rate > 0 && is_solo)
            speeds->solo_rate = rate;
        else if (rate > 0)
            speeds->rates[index] = rate;
    }
    return status;
}

/* ---- A whole phase */

static spw_status run_phase(phase *self) {
    const pass *pass = &self->slabs.pass;
    self->least_width = 1.5 * self->slabs.seam_share;
    for (size_t k = 0; k < pass->depth; k++) {
        const launch *launch = pass->chain.launches[k];
        self->bytes_a_launch += (double)(launch_cut_bytes(launch) + 1) / (double)pass->depth;
        self->least_width = fmax(self->least_width, 2 / (double)launch->end_group);
    }
    self->high = 1;
    slabs_seam(&self->slabs, 0, &self->low_seam);
    slabs_seam(&self->slabs, 1, &self->high_seam);
    spw_status status = run_slabs(self);
    for (size_t i = 0; !status && i < self->border_count; i++) {
        slabs_seam(&self->slabs, self->borders[i], &self->low_seam);
        self->assignment_count = 0;
        assign(self, first_able(self), &self->low_seam);
        status = run_assignments(self);
    }
    const bool is_last = pass->depth == pass->chain.count;
    if (!status)
        status = context_end_pass(
            self->team->context, (obstacle){is_last ? OBSTACLE_NONE : OBSTACLE_DEVICES,
                                            .launch = self->team->context->chain[pass->depth - 1]});
    for (const pass_array *array = pass->arrays; !status && array < pass_arrays_end(pass);
         array++) {
        array_state_of(array->place)->was_divided = !array->writes;
        status = team_forget(array_of(array->place),
                             chain_dead_bytes(&pass->chain, pass->depth, array->place));
    }
    return status;
}

/* Members that can run the first launch are able. Returns how many launches they can all run. */
static size_t find_programs(phase *self, size_t count) {
    team *team = self->team;
    for (size_t k = 0; k < count; k++) {
        for (size_t i = 0; i < team->count; i++) {
            if (k ? !self->able[i] : !member_is_working(&team->members[i]))
                continue;
            self->programs[i][k] = member_program(&team->members[i], team->context->chain[k]);
            if (k && !self->programs[i][k])
                return k;
            self->able[i] = self->programs[i][k] != NULL;
        }
    }
    return count;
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
    self->speeds = &kernel_of(chain.launches[0])->on_team->speeds;
    return able_count(self) ? SPW_OK : team_check_lead(context);
}

spw_status team_run(spw_context *context, size_t count, size_t *taken, bool *ran) {
    team *team = context->team;
    bool divisible;
    size_t for_lead = admission_leaves(team, count, &divisible);
    *ran = for_lead == 0;
    *taken = max_u64(for_lead, 1);
    if (for_lead)
        return SPW_OK;
    /* Only the lead can use a region, so such a launch comes here only if the lead is lost. */
    if (launch_uses_region(context->chain[0]))
        return team_check_lead(context);
    phase *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->team = team;
    spw_status status = open_phase(self, count, divisible);
    if (!status) {
        *taken = self->slabs.pass.depth;
        /* If no other member can help, the ordinary passes know best how to work alone. */
        *ran = able_count(self) > 1 || !self->able[LEAD] || team->members[LEAD].can_zero_copy;
    }
    if (!status && *ran)
        status = run_phase(self);
    slabs_finish(&self->slabs);
    free(self);
    return status;
}
