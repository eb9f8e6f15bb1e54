#include "plan/slabs.h"

#include <math.h>

enum {
    SEAMS_IN_A_SLAB = 8
};

static bool reaches_one_place(const use *self) {
    for (size_t i = 0; !self->whole && i < self->rule_count; i++)
        if (!rule_is_fixed(&self->rules[i]))
            return false;
    return true;
}

bool use_is_shared_accumulator(const use *self) {
    return access_accumulates(self->accumulates) && reaches_one_place(self);
}

const use *launch_binding_use(const launch *self) {
    for (const use *use = self->uses; use < self->uses + self->use_count; use++)
        if (use->writes && reaches_one_place(use) && !use_is_shared_accumulator(use))
            return use;
    return NULL;
}

static const launch *launch_at(const slabs *self, size_t index) {
    return self->pass.chain.launches[index];
}

/* A private accumulator lacks the array's values, so no launch beside it may need those. */
static bool mixes_accumulators(const launch *earlier, const launch *later) {
    for (const use *use = later->uses; use < later->uses + later->use_count; use++) {
        const struct use *other = launch_use_of(earlier, use->array);
        if (other && (use_is_shared_accumulator(use) != use_is_shared_accumulator(other) ||
                      (use_is_shared_accumulator(use) && use->accumulates != other->accumulates)))
            return true;
    }
    return false;
}

static size_t unmixed_depth(const slabs *self, size_t most) {
    for (size_t k = 1; k < most; k++)
        for (size_t earlier = 0; earlier < k; earlier++)
            if (mixes_accumulators(launch_at(self, earlier), launch_at(self, k)))
                return k;
    return most;
}

/* What earlier launches leave to one side of a border. */
typedef struct side {
    front *fronts; /* by array */
    bool is_left;
} side;

/* Whether the launch's groups on this side of `group` keep clear of the fronts. */
static bool is_clear(side side, const launch *launch, const size_t *arrays, uint64_t group) {
    for (size_t u = 0; u < launch->use_count; u++) {
        const use *use = &launch->uses[u];
        front front = side.fronts[arrays[u]];
        if (side.is_left ? use_end(launch, use, TOUCHED, group) > front.written ||
                               use_end(launch, use, WRITTEN, group) > front.touched
                         : use_begin(launch, use, TOUCHED, group) < front.written ||
                               use_begin(launch, use, WRITTEN, group) < front.touched)
            return false;
    }
    return true;
}

/* The clear group that is nearest to `target`. A side without groups is always clear. */
static uint64_t nearest_clear(side side, const launch *launch, const size_t *arrays,
                              uint64_t target) {
    if (is_clear(side, launch, arrays, target))
        return target;
    uint64_t good = side.is_left ? 0 : launch->end_group, bad = target;
    while (max_u64(good, bad) - min_u64(good, bad) > 1) {
        uint64_t middle = (good + bad) / 2;
        *(is_clear(side, launch, arrays, middle) ? &good : &bad) = middle;
    }
    return good;
}

/* Takes in the launch's groups on the other side of `group`. */
static void move_fronts(side side, const launch *launch, const size_t *arrays, uint64_t group) {
    for (size_t u = 0; u < launch->use_count; u++) {
        const use *use = &launch->uses[u];
        front *front = &side.fronts[arrays[u]];
        if (use_is_shared_accumulator(use))
            continue;
        if (side.is_left) {
            front->touched = min_u64(front->touched, use_begin(launch, use, TOUCHED, group));
            front->written = min_u64(front->written, use_begin(launch, use, WRITTEN, group));
        } else {
            front->touched = max_u64(front->touched, use_end(launch, use, TOUCHED, group));
            front->written = max_u64(front->written, use_end(launch, use, WRITTEN, group));
        }
    }
}

static void find_side(slabs *self, double at, bool is_left, border *result) {
    side side = {self->pass.fronts, is_left};
    for (size_t i = 0; i < self->pass.array_count; i++)
        side.fronts[i] = is_left ? (front){UINT64_MAX, UINT64_MAX} : (front){0, 0};
    const size_t *arrays = self->pass.array_of_use;
    for (size_t k = 0; k < self->pass.depth; arrays += launch_at(self, k++)->use_count) {
        const launch *launch = launch_at(self, k);
        span *seam = &result->seam[k];
        uint64_t *group = is_left ? &seam->begin : &seam->end;
        /* Neighbouring groups of one launch may write the same bytes. */
        if (!is_left)
            move_fronts(side, launch, arrays, seam->begin);
        *group = nearest_clear(side, launch, arrays, (uint64_t)(at * (double)launch->end_group));
        move_fronts(side, launch, arrays, *group);
    }
}

void slabs_border(slabs *self, double at, border *result) {
    if (at > 0 && at < 1) {
        find_side(self, at, true, result);
        find_side(self, at, false, result);
        return;
    }
    for (size_t k = 0; k < self->pass.depth; k++) {
        uint64_t group = at > 0 ? launch_at(self, k)->end_group : launch_at(self, k)->first_group;
        result->seam[k] = (span){group, group};
    }
}

static size_t narrow_depth(slabs *self, size_t devices) {
    border middle;
    slabs_border(self, 0.5, &middle);
    for (size_t k = 0; k < self->pass.depth; k++) {
        double share = (double)span_bytes(middle.seam[k]) / (double)launch_at(self, k)->end_group;
        if (k && share * (double)devices * SEAMS_IN_A_SLAB > 1)
            return k;
        self->seam_share = fmax(self->seam_share, share);
    }
    return self->pass.depth;
}

spw_status slabs_init(slabs *self, chain chain, size_t devices) {
    *self = (slabs){.has_borders = devices > 1};
    pass *pass = &self->pass;
    spw_status status = pass_init(pass, chain, min_u64(chain.due, MOST_DEPTH));
    if (status)
        return status;
    pass_set_depth(pass, unmixed_depth(self, pass_fusable_depth(pass)));
    if (self->has_borders)
        pass_set_depth(pass, narrow_depth(self, devices));
    return SPW_OK;
}

void slabs_finish(slabs *self) {
    pass_finish(&self->pass);
}

bool slabs_between(const slabs *self, const border *low, const border *high, slab *result) {
    for (size_t k = 0; k < self->pass.depth; k++) {
        if (low->seam[k].end > high->seam[k].begin)
            return false;
        result->groups[k] = (span){low->seam[k].end, high->seam[k].begin};
    }
    return true;
}

void slabs_seam(const slabs *self, const border *border, slab *result) {
    for (size_t k = 0; k < self->pass.depth; k++)
        result->groups[k] = border->seam[k];
}

double slabs_launches(const slabs *self, const slab *slab) {
    double launches = 0;
    for (size_t k = 0; k < self->pass.depth; k++)
        launches += (double)span_bytes(slab->groups[k]) / (double)launch_groups(launch_at(self, k));
    return launches;
}

static void open_claim(const slabs *self, placement *array, claim *result) {
    const pass *pass = &self->pass;
    *result = (claim){array, .dead = chain_dead_bytes(&pass->chain, pass->depth, array),
                      .written_later = chain_writes(&pass->chain, pass->depth, array)};
}

static void join_claim(claim *self, const launch *whole, const use *use, span groups) {
    launch part = *whole;
    part.first_group = groups.begin;
    part.end_group = groups.end;
    span out_of_others_reach = {use_end(whole, use, TOUCHED, groups.begin),
                                use_begin(whole, use, TOUCHED, groups.end)};
    self->dead = span_overlap(self->dead, out_of_others_reach);
    if (span_is_empty(groups))
        return;
    if (span_is_empty(self->touched))
        self->filled = use_filled(&part, use);
    self->touched = span_hull(self->touched, use_span(&part, use, TOUCHED));
    self->written = span_hull(self->written, use_span(&part, use, WRITTEN));
}

void slabs_claim(const slabs *self, const slab *slab, claim *claims) {
    const pass *pass = &self->pass;
    for (size_t i = 0; i < pass->array_count; i++)
        open_claim(self, pass->arrays[i].place, &claims[i]);
    const size_t *slot = pass->array_of_use;
    for (size_t k = 0; k < pass->depth; k++) {
        const launch *launch = launch_at(self, k);
        for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++, slot++) {
            claim *claim = &claims[*slot];
            if (self->has_borders && use_is_shared_accumulator(use))
                *claim = (struct claim){use->array, .accumulates = launch};
            else
                join_claim(claim, launch, use, slab->groups[k]);
        }
    }
}
