/* Choosing stand-in arguments with which a kernel shows its usual accesses.
 *
 * Nothing says what an argument means, so each is judged by its effect. A flag changes the accesses
 * only at small values. A radius narrows the windows when it is small, and a pitch when it is the
 * largest. An offset only moves them. The rest are lengths, and are as large as the kernel's
 * indices allow, so that they pass the constants in its code. */
#include <math.h>

#include "access/parser.h"
#include "base/types.h"
#include "inference/brackets.h"
#include "inference/specimen.h"
#include "inference/steps.h"

enum {
    UNITS_APART = 4,
    FIRST_SMALL_VALUE = 4,
    COMMON_GROUPS = 3,
    LONGEST_RUN = 6,
    /* This leaves the low bits alone, which a flag or a shift may use. */
    FLAG_NUDGE = 64,
    /* The scale at which flags are looked for. */
    SAFE_SCALE = 2
};

/* The least length, and the unit. The first three suit one, two and three dimensions. */
static const struct length_scale {
    int64_t least, unit;
} scales[] = {{3 << 18, 3 << 12}, {3 << 12, 3 << 6}, {512, 16}, {128, 4}, {32, 1}};

static size_t parameter_count(const stand_ins *self) {
    return stand_ins_kernel(self)->parameter_count;
}

/* Each cost is a sum over the pointers, of the logarithm of a window's size. */
typedef enum cost_kind {
    COST_IN_ARRAYS,
    COST_IN_STEPS, /* by which the window moves, so that the length of the range does not count */
    COST_KINDS
} cost_kind;

/* What a specimen is judged by. */
typedef struct merits {
    specimen facts; /* without its clauses */
    uint64_t clauses_hash;
    double costs[COST_KINDS];
    double offsets;  /* the sum of each moving range's distance from the start of its array */
    size_t neatness; /* a point for each clause by work-item, of one row, or that overwrites */
} merits;

/* Stand-ins that hide a pointer's use are worse than those that keep it whole. */
static double clause_cost(const specimen *self, const clause *each, cost_kind kind) {
    brackets range;
    if (each->mode == ACCESS_UNUSED)
        return 2;
    if (!brackets_read(each, &range) || !range.step)
        return 0;
    const uint64_t *counts = range.by_group ? self->grid.groups : self->grid.global;
    double steps =
        ((double)range.high - (double)range.low + (double)range.divisor) / fabs((double)range.step);
    double all = (double)(kind == COST_IN_ARRAYS ? counts[self->grid.cut] : MAX_GROUPS);
    return fmin(log2(fmax(steps, 1) / all), 0);
}

/* A pointer's clauses follow each other, and the widest counts. */
static double cost_of(const specimen *self, cost_kind kind) {
    const clause *clauses = self->access.clauses;
    double sum = self->is_valid ? 0 : INFINITY, widest = -INFINITY;
    for (size_t i = 0; i < self->access.count; i++) {
        widest = fmax(widest, clause_cost(self, &clauses[i], kind));
        if (i + 1 < self->access.count && clauses[i + 1].parameter == clauses[i].parameter)
            continue;
        sum += widest;
        widest = -INFINITY;
    }
    return sum;
}

static spw_status judge(const stand_ins *setting, merits *result) {
    specimen taken;
    spw_status status = specimen_take(setting, &taken);
    *result =
        (merits){taken, .costs = {cost_of(&taken, COST_IN_ARRAYS), cost_of(&taken, COST_IN_STEPS)}};
    result->facts.access = (access_model){0};
    for (size_t i = 0; i < taken.access.count; i++) {
        const clause *each = &taken.access.clauses[i];
        brackets range;
        if (brackets_read(each, &range) && range.step)
            result->offsets += fabs((double)range.low);
        result->neatness += expression_has_step(&each->low, (step){PUSH_ITEM, 0});
        result->neatness += !each->whole && expressions_equal(&each->low, &each->high);
        result->neatness += each->mode == ACCESS_OVERWRITE;
    }
    text clauses = {0};
    access_print(&taken.access, stand_ins_kernel(setting)->parameters, &clauses);
    result->clauses_hash = text_hash(&clauses);
    if (!status)
        status = text_status(&clauses);
    text_free(&clauses);
    access_finish(&taken.access);
    return status;
}

/* ---- Lengths */

static bool asks_size(const stand_ins *self) {
    return inquiry_make(self->inference, self->given).facts->asks_size;
}

/* Returns a length above all of the stand-ins. */
static int64_t set_lengths(stand_ins *self, struct length_scale scale) {
    const spw_launch_options *options = self->given->call->options;
    int64_t next = scale.least;
    self->unit = scale.unit;
    for (size_t i = 0; i < parameter_count(self); i++) {
        if (self->roles[i] == ROLE_OPAQUE && !self->given->scalars[i])
            self->values[i] = scale.least;
        if (self->roles[i] != ROLE_LENGTH)
            continue;
        self->values[i] = next;
        next += UNITS_APART * scale.unit;
    }
    for (unsigned d = 0; d < 3; d++) {
        bool is_given = asks_size(self) && d < options->dimensions;
        self->open_lengths[d] = is_given ? options->global[d] : (uint64_t)scale.least;
        self->range_arguments[d] = NO_ARGUMENT;
    }
    /* The size of the launch would otherwise pass for an argument. */
    self->guesses_range_arguments = !asks_size(self);
    return next;
}

static void add_to_lengths(stand_ins *self, int64_t added) {
    for (size_t i = 0; i < parameter_count(self); i++)
        self->values[i] += self->roles[i] == ROLE_LENGTH ? added : 0;
}

static bool is_near(double a, double b) {
    return 2 * a < 3 * b && 2 * b < 3 * a;
}

/* A product of arguments that has wrapped leaves no doubt in the analysis, but the range or the
 * offset that it gives then jumps about. */
static bool grows_smoothly(const specimen *before, const specimen *after) {
    for (unsigned d = 0; d < 3; d++)
        if (!is_near((double)before->grid.global[d], (double)after->grid.global[d]))
            return false;
    return is_near(before->reach + 1, after->reach + 1);
}

static spw_status count_flaws(const stand_ins *self, size_t *flaws) {
    stand_ins larger = *self;
    merits previous = {0}, each;
    *flaws = 0;
    for (unsigned turn = 0; turn < 3; turn++, previous = each) {
        spw_status status = judge(&larger, &each);
        if (status)
            return status;
        *flaws += each.facts.is_valid ? each.facts.unused + each.facts.overflowing : MAX_ARGUMENTS;
        *flaws += turn && !grows_smoothly(&previous.facts, &each.facts);
        add_to_lengths(&larger, 2 * self->unit + 1);
    }
    return SPW_OK;
}

static spw_status choose_scale(stand_ins *self) {
    size_t best = 0, fewest = SIZE_MAX, flaws;
    for (size_t i = 0; fewest && i < COUNT_OF(scales); i++) {
        set_lengths(self, scales[i]);
        spw_status status = count_flaws(self, &flaws);
        if (status)
            return status;
        best = flaws < fewest ? i : best;
        fewest = min_u64(flaws, fewest);
    }
    set_lengths(self, scales[best]);
    return SPW_OK;
}

/* ---- Radii, pitches and offsets */

static void make_small(stand_ins *self, size_t index) {
    self->roles[index] = ROLE_SMALL;
    self->values[index] = FIRST_SMALL_VALUE;
}

static void make_all_but_one_small(stand_ins *self, size_t index) {
    for (size_t i = 0; i < parameter_count(self); i++)
        if (i != index && self->roles[i] == ROLE_LENGTH)
            make_small(self, i);
}

static void make_largest(stand_ins *self, size_t index) {
    const int64_t own = self->values[index];
    for (size_t i = 0; i < parameter_count(self); i++) {
        if (i == index || self->roles[i] != ROLE_LENGTH || self->values[i] < own)
            continue;
        self->values[index] = max_i64(self->values[index], self->values[i]);
        self->values[i] -= UNITS_APART * self->unit;
    }
}

/* A small value may change the range too, so it must at least halve a window. */
static bool is_narrower(const merits *self, const merits *other) {
    return self->costs[COST_IN_ARRAYS] < other->costs[COST_IN_ARRAYS] - 1;
}

static bool overlaps_less(const merits *self, const merits *other) {
    return self->costs[COST_IN_STEPS] < other->costs[COST_IN_STEPS];
}

/* A column's offset that is as large as a row would pass for one more row. */
static bool starts_sooner(const merits *self, const merits *other) {
    return self->offsets < other->offsets && self->neatness >= other->neatness &&
           self->costs[COST_IN_ARRAYS] <= other->costs[COST_IN_ARRAYS];
}

/* Tries the change on each length, and keeps it if the result is better. */
static spw_status try_change(stand_ins *self, void (*change)(stand_ins *, size_t),
                             bool (*is_better)(const merits *, const merits *), merits *best) {
    for (size_t i = 0; i < parameter_count(self); i++) {
        if (self->roles[i] != ROLE_LENGTH)
            continue;
        stand_ins changed = *self;
        merits tried;
        change(&changed, i);
        spw_status status = judge(&changed, &tried);
        if (status)
            return status;
        if (is_better(&tried, best)) {
            *self = changed;
            *best = tried;
        }
    }
    return SPW_OK;
}

/* A guard such as `x >= rx && x < w - rx && y >= ry && y < h - ry` lets nothing through until
 * several arguments are small at once. Such arguments are declared side by side. */
static spw_status reveal_accesses(stand_ins *self, bool *has_changed) {
    const size_t count = parameter_count(self);
    merits best, tried;
    spw_status status = judge(self, &best);
    for (size_t run = 1; !status && run <= min_u64(count, LONGEST_RUN); run++)
        for (size_t first = 0; !status && best.facts.unused && first + run <= count; first++) {
            stand_ins changed = *self;
            size_t made = 0;
            while (made < run && changed.roles[first + made] == ROLE_LENGTH)
                make_small(&changed, first + made++);
            if (made < run || (status = judge(&changed, &tried)) != SPW_OK ||
                !tried.facts.is_valid || tried.facts.unused >= best.facts.unused)
                continue;
            *self = changed;
            best = tried;
            *has_changed = true;
        }
    return status;
}

/* ---- Groups */

static bool gives_groups(const spw_launch_options *options) {
    return options->local[0] || options->local[1] || options->local[2];
}

bool stand_ins_assume_groups(const stand_ins *self) {
    const kernel_description *kernel = stand_ins_kernel(self);
    return kernel->traits.uses_groups && !kernel->facts.fixed_local[0] &&
           !gives_groups(self->given->call->options);
}

static void assume_groups(stand_ins *self, size_t choice) {
    static const uint64_t sides[3][COMMON_GROUPS] = {{256, 128, 64}, {16, 8, 32}, {8, 4, 16}};
    const unsigned used = stand_ins_kernel(self)->traits.dimensions;
    const unsigned last = used >> 2 ? 2 : used >> 1;
    for (unsigned d = 0; d < 3; d++)
        self->local[d] = d > last ? 1 : d == 2 ? 4 : sides[last][choice];
}

static void set_groups(stand_ins *self) {
    const kernel_description *kernel = stand_ins_kernel(self);
    const spw_launch_options *options = self->given->call->options;
    const uint64_t *sizes = kernel->traits.uses_groups && gives_groups(options)
                                ? options->local
                                : kernel->facts.fixed_local;
    for (unsigned d = 0; d < 3; d++)
        self->local[d] = max_u64(sizes[d], 1);
    if (stand_ins_assume_groups(self))
        assume_groups(self, 0);
}

/* A kernel that is written for one size leaves gaps or overlaps with any other. */
static spw_status choose_groups_and_scale(stand_ins *self, merits *best) {
    set_groups(self);
    for (size_t choice = 0; choice < (stand_ins_assume_groups(self) ? COMMON_GROUPS : 1);
         choice++) {
        stand_ins changed = *self;
        merits tried;
        if (choice)
            assume_groups(&changed, choice);
        spw_status status = choose_scale(&changed);
        if (!status)
            status = judge(&changed, &tried);
        if (status)
            return status;
        if (!choice || tried.neatness > best->neatness) {
            *self = changed;
            *best = tried;
        }
    }
    return SPW_OK;
}

spw_status stand_ins_choose(stand_ins *self) {
    merits best;
    self->has_cut = false;
    spw_status status = choose_groups_and_scale(self, &best);
    if (!status)
        status = try_change(self, make_largest, overlaps_less, &best);
    if (!status)
        status = try_change(self, make_small, is_narrower, &best);
    if (!status)
        status = try_change(self, make_all_but_one_small, is_narrower, &best);
    if (!status)
        status = try_change(self, make_small, starts_sooner, &best);
    if (!status)
        status = try_change(self, make_largest, overlaps_less, &best);
    if (status)
        return status;
    self->has_cut = best.facts.is_valid;
    self->cut = best.facts.grid.cut;
    self->guesses_range_arguments = false;
    if (best.facts.is_valid)
        memcpy(self->range_arguments, best.facts.range_arguments, sizeof self->range_arguments);
    return SPW_OK;
}

/* ---- Flags */

void stand_ins_fix(stand_ins *self, size_t parameter) {
    self->roles[parameter] = ROLE_FIXED;
    if (self->given->scalars[parameter])
        self->values[parameter] = self->given->call->values[parameter];
}

/* A flag that is not given gets the least value with which the kernel uses the most arrays. */
static spw_status fix_if_flag(stand_ins *self, size_t index, const merits *usual, bool *is_flag) {
    stand_ins changed = *self;
    merits tried;
    spw_status status = SPW_OK;
    *is_flag = false;
    /* A radius as large as the lengths changes nothing either, so smaller values are tried too. */
    const int64_t starts[] = {self->values[index], FLAG_VALUES};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        merits before = *usual;
        changed.values[index] = starts[i];
        status = i ? judge(&changed, &before) : SPW_OK;
        changed.values[index] += FLAG_NUDGE;
        if (!status)
            status = judge(&changed, &tried);
        if (status || tried.facts.fingerprint != before.facts.fingerprint)
            return status;
    }
    size_t fewest_unused = SIZE_MAX;
    int64_t best = 0;
    const bool is_given = self->given->scalars[index];
    for (int64_t value = 0; !status && value < FLAG_VALUES + is_given; value++) {
        changed.values[index] = value < FLAG_VALUES ? value : self->given->call->values[index];
        status = judge(&changed, &tried);
        if (status || !tried.facts.is_valid)
            continue;
        *is_flag |= tried.clauses_hash != usual->clauses_hash;
        best = tried.facts.unused < fewest_unused ? changed.values[index] : best;
        fewest_unused = min_u64(tried.facts.unused, fewest_unused);
    }
    if (*is_flag) {
        self->values[index] = best;
        stand_ins_fix(self, index);
    }
    return status;
}

/* The range passes every length, so that a clamp at a length shows. One flag may hide another. */
static spw_status find_flags(stand_ins *self) {
    const int64_t beyond = 2 * set_lengths(self, scales[SAFE_SCALE]);
    self->guesses_range_arguments = false;
    for (unsigned d = 0; d < 3; d++)
        self->open_lengths[d] = (uint64_t)beyond;
    spw_status status = SPW_OK;
    for (bool is_found = true; !status && is_found;) {
        merits usual;
        is_found = false;
        status = judge(self, &usual);
        for (size_t i = 0; !status && !is_found && i < parameter_count(self); i++)
            if (stand_ins_may_name(self, i))
                status = fix_if_flag(self, i, &usual, &is_found);
    }
    return status;
}

static argument_role first_role(const parameter *self, const parameter_facts *facts,
                                bool is_given) {
    const spw_parameter *info = &self->info;
    const token name = token_of(info->name);
    if (info->kind != SPW_PARAMETER_SCALAR || !facts->steers)
        return ROLE_IDLE;
    if (type_letter(info->type) == 'f')
        return is_given ? ROLE_OPAQUE : ROLE_IDLE;
    if (info->type == SPW_TYPE_STRUCT || info->width != 1)
        return ROLE_OPAQUE;
    return type_is_integer(info->type) && !token_among(&name, INDEX_NAMES) ? ROLE_LENGTH
                                                                           : ROLE_FIXED;
}

spw_status stand_ins_init(stand_ins *self, const inference *inference,
                          const inference_request *given, uint64_t *work) {
    *self = (stand_ins){inference, given, .unit = 1};
    self->work = work;
    const kernel_facts *facts = inquiry_make(inference, given).facts;
    for (size_t i = 0; i < parameter_count(self); i++) {
        const parameter *each = &stand_ins_kernel(self)->parameters[i];
        self->roles[i] = first_role(each, &facts->parameters[i], given->scalars[i]);
        if (self->roles[i] == ROLE_LENGTH && each->info.element_bytes == 1)
            make_small(self, i);
        if (self->roles[i] != ROLE_FIXED)
            continue;
        const bool is_bool = each->info.type == SPW_TYPE_BOOL;
        self->values[i] = is_bool ? 1 : scales[SAFE_SCALE].least;
        stand_ins_fix(self, i);
    }
    set_groups(self);
    bool has_changed = false;
    spw_status status = find_flags(self);
    if (!status)
        status = reveal_accesses(self, &has_changed);
    return status || !has_changed ? status : find_flags(self);
}
