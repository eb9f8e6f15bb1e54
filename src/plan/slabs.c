#include "plan/slabs.h"

#include <math.h>

#include "plan/dependence.h"

enum {
    /* Fusing stops before a slab would be less than this many times as wide as a seam. */
    SEAMS_IN_A_SLAB = 8
};

static bool reaches_one_place(const use *self) {
    return self->whole || self->falls || use_fixed_ranges(self) == self->rule_count;
}

bool use_is_shared_accumulator(const use *self) {
    return access_accumulates(self->accumulates) && reaches_one_place(self);
}

const use *launch_indivisible_use(const launch *self) {
    for (const use *use = self->uses; use < self->uses + self->use_count; use++)
        if (use->writes && reaches_one_place(use) && !use_is_shared_accumulator(use))
            return use;
    return NULL;
}

static const launch *launch_at(const slabs *self, size_t index) {
    return self->pass.chain.launches[index];
}

/* A private accumulator lacks the array's values, so it cannot be fused with a launch that uses the
 * array in another way. */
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

/* Finds where the slab on one side of a border ends. Atomics do not reach across devices, so only
 * an accumulator of which each slab has a private copy leaves the launches free. */
static void find_side(pass *pass, double at, direction direction, slab *seam) {
    pass_use *uses = pass->uses;
    for (size_t k = 0; k < pass->depth; k++)
        for (size_t u = 0; u < pass->launches[k].use_count; u++, uses++) {
            pass->frontiers[uses->array] =
                frontier_open(direction, use_is_shared_accumulator(&pass->launches[k].uses[u]));
            /* A slab has one span of each array, so even uses that are apart must keep in order. */
            uses->is_apart = false;
        }
    uses = pass->uses;
    for (size_t k = 0; k < pass->depth; uses += pass->launches[k++].use_count) {
        const launch *launch = &pass->launches[k];
        uint64_t target = (uint64_t)(at * (double)launch->end_group);
        uint64_t *group = direction == FORWARD ? &seam->groups[k].begin : &seam->groups[k].end;
        /* Neighbouring groups of one launch may write the same bytes, so the right slab also keeps
         * clear of the same launch's groups in the left slab. */
        if (direction == BACKWARD)
            dependence_stop(pass, direction, launch, uses, seam->groups[k].begin);
        *group = dependence_limit(pass, direction, launch, uses, target, 0);
        dependence_stop(pass, direction, launch, uses, *group);
    }
}

void slabs_seam(slabs *self, double at, slab *seam) {
    if (at > 0 && at < 1) {
        find_side(&self->pass, at, FORWARD, seam);
        find_side(&self->pass, at, BACKWARD, seam);
        return;
    }
    for (size_t k = 0; k < self->pass.depth; k++) {
        uint64_t group = at > 0 ? launch_at(self, k)->end_group : launch_at(self, k)->first_group;
        seam->groups[k] = (span){group, group};
    }
}

/* The depth up to which seams stay narrow. It also sets `seam_share`. */
static size_t narrow_depth(slabs *self, size_t devices) {
    slab middle;
    slabs_seam(self, 0.5, &middle);
    for (size_t k = 0; k < self->pass.depth; k++) {
        double share = (double)span_bytes(middle.groups[k]) / (double)launch_at(self, k)->end_group;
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

bool slabs_between(const slabs *self, const slab *low, const slab *high, slab *result) {
    for (size_t k = 0; k < self->pass.depth; k++) {
        if (low->groups[k].end > high->groups[k].begin)
            return false;
        result->groups[k] = (span){low->groups[k].end, high->groups[k].begin};
    }
    return true;
}

double slabs_launches(const slabs *self, const slab *slab) {
    double launches = 0;
    for (size_t k = 0; k < self->pass.depth; k++)
        launches += (double)span_bytes(slab->groups[k]) / (double)launch_groups(launch_at(self, k));
    return launches;
}

static void add_groups(footprint *self, const launch *whole, const use *use, span groups) {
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

void slabs_footprints(const slabs *self, const slab *slab, footprint *footprints) {
    const pass *pass = &self->pass;
    for (size_t i = 0; i < pass->array_count; i++) {
        placement *place = pass->arrays[i].place;
        footprints[i] =
            (footprint){place, .dead = chain_dead_bytes(&pass->chain, pass->depth, place),
                        .written_later = chain_writes(&pass->chain, pass->depth, place)};
    }
    const pass_use *next = pass->uses;
    for (size_t k = 0; k < pass->depth; k++) {
        const launch *launch = launch_at(self, k);
        for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++, next++) {
            if (self->has_borders && use_is_shared_accumulator(use))
                footprints[next->array] = (footprint){use->array, .accumulates = launch};
            else
                add_groups(&footprints[next->array], launch, use, slab->groups[k]);
        }
    }
}
