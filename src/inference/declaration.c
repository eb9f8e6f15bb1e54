/* A declaration that holds for all sizes, in which arguments stand by name.
 *
 * Each number of a specimen's clauses is fitted with a polynomial in the arguments. The result is
 * then checked as a run would check it, with other stand-ins and with the given values. Wherever a
 * step fails, some argument is fixed at one value, and the work starts again. */
#include "inference/declaration.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/settings.h"
#include "inference/brackets.h"
#include "inference/specimen.h"
#include "inference/steps.h"

enum {
    MOST_ARGUMENTS_OF_A_NUMBER = 4,
    /* Half of an argument is a whole number at every second value. */
    SMALL_STEP = 2
};

typedef struct named_clause {
    bool has_numbers;
    bool is_flat;   /* as brackets_flatten leaves it */
    brackets shape; /* as in the base specimen */
    polynomial numbers[BRACKET_NUMBERS];
} named_clause;

typedef struct nearby_specimen {
    int64_t values[MAX_ARGUMENTS];
    specimen taken;
} nearby_specimen;

typedef struct naming {
    stand_ins setting;
    const kernel_description *kernel;
    specimen base;
    named_clause *clauses; /* as in the base specimen */
    size_t unproved;       /* of its clauses */
    /* By parameter: the distance between values that are tried, and a number of which the value
     * must be a multiple. */
    int64_t steps[MAX_ARGUMENTS], divisors[MAX_ARGUMENTS];
    nearby_specimen *nearby;
    size_t nearby_count, nearby_capacity;
    /* The number that is being measured. Past the last clause, it is a dimension of the range. */
    size_t clause;
    unsigned number;
    uint64_t work;
    bool names_nothing; /* naming took too long, so all arguments are fixed */
    /* After a failure, the functions below do nothing and return false. */
    spw_status status;
} naming;

static void forget_specimens(naming *self) {
    for (size_t i = 0; i < self->nearby_count; i++)
        access_finish(&self->nearby[i].taken.access);
    self->nearby_count = 0;
    access_finish(&self->base.access);
    free(self->clauses);
    self->clauses = NULL;
}

/* ---- Naming numbers */

static const specimen *specimen_at(naming *self, const int64_t *values) {
    const size_t bytes = self->kernel->parameter_count * sizeof *values;
    for (size_t i = 0; i < self->nearby_count; i++)
        if (!memcmp(self->nearby[i].values, values, bytes))
            return &self->nearby[i].taken;
    if (!self->status &&
        !APPEND(self->nearby, self->nearby_count, self->nearby_capacity, (nearby_specimen){0}))
        self->status = fail_no_memory();
    if (self->status)
        return NULL;
    nearby_specimen *added = &self->nearby[self->nearby_count - 1];
    stand_ins changed = self->setting;
    memcpy(changed.values, memcpy(added->values, values, bytes), bytes);
    self->status = specimen_take(&changed, &added->taken);
    return self->status ? NULL : &added->taken;
}

static bool read_range(const naming *self, const specimen *from, brackets *result) {
    const clause *own = &from->access.clauses[self->clause];
    return brackets_read(own, result) &&
           (!self->clauses[self->clause].is_flat ||
            brackets_flatten(result,
                             (int64_t)from->grid.local[access_dimension_of(&from->access, own)]));
}

static bool measure(void *user, const int64_t *values, int64_t *result) {
    naming *self = user;
    const specimen *other = specimen_at(self, values);
    const access_model *base = &self->base.access;
    if (!other || !other->is_valid || other->access.count != base->count)
        return false;
    if (self->clause == base->count) {
        *result = (int64_t)other->grid.global[self->number];
        return true;
    }
    const clause *its = &other->access.clauses[self->clause];
    const brackets *shape = &self->clauses[self->clause].shape;
    brackets range;
    if (its->parameter != base->clauses[self->clause].parameter ||
        its->panel != base->clauses[self->clause].panel || !read_range(self, other, &range) ||
        range.by_group != shape->by_group || range.length_count != shape->length_count)
        return false;
    *result = *brackets_number(&range, self->number);
    return true;
}

/* Fractions are fitted where they are whole, so values just beside those show the rounding. */
static void choose_rounding(naming *self, const measured_number *number, polynomial *fitted) {
    stand_ins beside = self->setting;
    for (size_t i = 0; i < number->argument_count; i++)
        beside.values[number->arguments[i]]++;
    int64_t measured;
    if (!polynomial_has_fraction(fitted) || !measure(self, beside.values, &measured))
        return;
    fitted->rounds_up = true;
    fitted->rounds_up = polynomial_at(fitted, beside.values) == measured;
}

/* Returns the argument that is in the way, or NO_ARGUMENT. A small one is the likelier divisor or
 * exponent. */
static size_t name_number(naming *self, int64_t value, polynomial *result) {
    const stand_ins *setting = &self->setting;
    size_t arguments[MOST_ARGUMENTS_OF_A_NUMBER], count = 0, culprit = NO_ARGUMENT;
    *result = (polynomial){.constant = value};
    for (size_t i = 0; i < self->kernel->parameter_count; i++) {
        if (!stand_ins_may_name(setting, i))
            continue;
        stand_ins changed = *setting;
        int64_t measured;
        changed.values[i] += self->steps[i];
        if (!measure(self, changed.values, &measured))
            return i;
        if (measured == value)
            continue;
        if (count == MOST_ARGUMENTS_OF_A_NUMBER)
            return culprit;
        if (!count || setting->roles[culprit] != ROLE_SMALL)
            culprit = i;
        arguments[count++] = i;
    }
    const measured_number number = {
        arguments, count, setting->values, self->steps, self->kernel->parameter_count,
        measure,   self};
    if (count && !polynomial_fit(&number, result))
        return culprit;
    choose_rounding(self, &number, result);
    return NO_ARGUMENT;
}

static size_t name_clause(naming *self, bool is_flat, bool *has_fraction) {
    named_clause *own = &self->clauses[self->clause];
    own->is_flat = is_flat;
    own->has_numbers = read_range(self, &self->base, &own->shape);
    *has_fraction = false;
    for (self->number = 0; own->has_numbers && self->number < BRACKET_NUMBERS; self->number++) {
        polynomial *named = &own->numbers[self->number];
        size_t culprit = name_number(self, *brackets_number(&own->shape, self->number), named);
        if (culprit != NO_ARGUMENT)
            return culprit;
        *has_fraction |= polynomial_has_fraction(named);
    }
    return NO_ARGUMENT;
}

/* One stand-in may divide another by chance, so that `[g0][n]` comes out as `[i0][n/256]`. The flat
 * form owes nothing to such chances. */
static size_t name_clauses(naming *self) {
    for (self->clause = 0; self->clause < self->base.access.count; self->clause++) {
        named_clause *own = &self->clauses[self->clause];
        bool has_fraction;
        const size_t culprit = name_clause(self, false, &has_fraction);
        if (culprit == NO_ARGUMENT && !has_fraction)
            continue;
        const named_clause first = *own;
        if (name_clause(self, true, &has_fraction) == NO_ARGUMENT && own->has_numbers &&
            (culprit != NO_ARGUMENT || !has_fraction))
            continue;
        if (culprit != NO_ARGUMENT)
            return culprit;
        *own = first;
    }
    return NO_ARGUMENT;
}

/* ---- Confirming */

static spw_status add_declared_clause(const naming *self, size_t index, const int64_t *values,
                                      access_model *model) {
    const clause *original = &self->base.access.clauses[index];
    const named_clause *named = &self->clauses[index];
    clause *added = named->has_numbers ? access_add_clause(model, original->mode)
                                       : access_copy_clause(model, original);
    if (!added)
        return fail_no_memory();
    added->parameter = original->parameter;
    added->implied = original->mode == ACCESS_UNUSED;
    added->evidence = EVIDENCE_NONE;
    if (!named->has_numbers)
        return SPW_OK;
    added->panel = original->panel;
    added->whole = original->whole;
    brackets range = named->shape;
    for (bracket_number i = 0; i < BRACKET_NUMBERS; i++)
        *brackets_number(&range, i) = polynomial_at(&named->numbers[i], values);
    return brackets_write(&range, self->kernel->parameters[added->parameter].info.name,
                          access_dimension_of(model, added), added);
}

static specimen_verdict check_with(naming *self, const stand_ins *setting) {
    const access_model *base = &self->base.access;
    access_model declared = {.has_index = base->has_index,
                             .uses_group_index = base->uses_group_index,
                             .dimension = base->dimension,
                             .second_dimension = base->second_dimension};
    specimen_verdict verdict = {.is_refuted = true};
    for (size_t i = 0; !self->status && i < base->count; i++)
        self->status = add_declared_clause(self, i, setting->values, &declared);
    if (!self->status)
        self->status = specimen_check(setting, &declared, &verdict);
    access_finish(&declared);
    return verdict;
}

static bool holds_with(naming *self, const stand_ins *setting) {
    if (self->names_nothing || stand_ins_are_exhausted(setting))
        return false;
    specimen_verdict verdict = check_with(self, setting);
    return !verdict.is_refuted && verdict.unproved <= self->unproved;
}

static bool holds_at(naming *self, size_t parameter, int64_t value) {
    stand_ins changed = self->setting;
    changed.values[parameter] = value;
    return holds_with(self, &changed);
}

/* A kernel that works in tiles or vectors often takes only some lengths. */
static bool find_divisor(naming *self, size_t parameter) {
    const int64_t value = self->setting.values[parameter], step = self->steps[parameter];
    int64_t *divisor = &self->divisors[parameter];
    for (*divisor = 1; *divisor <= step; ++*divisor)
        if (step % *divisor == 0 && holds_at(self, parameter, value + *divisor) &&
            holds_at(self, parameter, value + 2 * step - *divisor))
            return true;
    return false;
}

/* Returns the argument that is in the way, or NO_ARGUMENT. */
static size_t confirm_with_stand_ins(naming *self) {
    self->unproved = check_with(self, &self->setting).unproved;
    stand_ins second = self->setting;
    size_t culprit = NO_ARGUMENT;
    for (size_t i = 0; i < self->kernel->parameter_count; i++) {
        if (!stand_ins_may_name(&second, i))
            continue;
        if (!find_divisor(self, i))
            return i;
        const bool is_small = second.roles[i] == ROLE_SMALL;
        second.values[i] = is_small ? 3 * second.values[i] : second.values[i] / 2;
        second.values[i] += self->divisors[i];
        if (culprit == NO_ARGUMENT || is_small)
            culprit = i;
    }
    return holds_with(self, &second) ? NO_ARGUMENT : culprit;
}

static size_t count_whole(const access_model *self) {
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++)
        count += self->clauses[i].whole && !self->clauses[i].panel &&
                 self->clauses[i].mode != ACCESS_UNUSED;
    return count;
}

/* Stand-ins may keep an array whole that streams with the real values, such as a stride of 1. */
static bool streams_more(naming *self, const stand_ins *setting) {
    if (self->status || !count_whole(&self->base.access))
        return false;
    specimen other;
    self->status = specimen_take(setting, &other);
    bool does = other.is_valid && other.unused <= self->base.unused &&
                count_whole(&other.access) < count_whole(&self->base.access);
    access_finish(&other.access);
    return does;
}

/* Returns false if it has changed the setting. The given range and arrays mean nothing beside a
 * stand-in. An index may overflow at the given size, so no proof is required. */
static bool confirm_with_given(naming *self) {
    stand_ins *setting = &self->setting, given = *setting;
    bool differs = false;
    given.is_real = true;
    for (size_t i = 0; i < self->kernel->parameter_count; i++) {
        const bool is_given = setting->given->scalars[i];
        given.is_real &= is_given || given.roles[i] == ROLE_IDLE;
        if (is_given && stand_ins_may_name(&given, i)) {
            stand_ins_fix(&given, i);
            differs = true;
        }
    }
    differs |= given.is_real != setting->is_real;
    if (!differs || !(check_with(self, &given).is_refuted || streams_more(self, &given)))
        return true;
    *setting = given;
    return false;
}

/* The last resort takes a single specimen, with all that was given. */
static void give_up_naming(naming *self) {
    stand_ins *setting = &self->setting;
    setting->is_real = true;
    setting->has_cut = false;
    setting->guesses_range_arguments = true;
    for (size_t i = 0; i < self->kernel->parameter_count; i++) {
        setting->is_real &= setting->given->scalars[i] || setting->roles[i] == ROLE_IDLE;
        if (stand_ins_may_name(setting, i))
            stand_ins_fix(setting, i);
    }
    self->names_nothing = true;
    self->work = 0;
}

/* Returns whether the declaration is confirmed. */
static bool try_naming(naming *self) {
    forget_specimens(self);
    if (!stand_ins_are_exhausted(&self->setting))
        self->status = stand_ins_choose(&self->setting);
    if (stand_ins_are_exhausted(&self->setting))
        give_up_naming(self);
    if (!self->status)
        self->status = specimen_take(&self->setting, &self->base);
    if (!self->status && !self->base.is_valid)
        self->status = SPW_ERROR_ARGUMENT;
    if (!self->status &&
        !(self->clauses = calloc(self->base.access.count + 1, sizeof *self->clauses)))
        self->status = fail_no_memory();
    if (self->status)
        return false;
    for (size_t i = 0; i < self->kernel->parameter_count; i++)
        self->steps[i] = self->setting.roles[i] == ROLE_SMALL ? SMALL_STEP : self->setting.unit;
    size_t culprit = name_clauses(self);
    if (self->names_nothing)
        return true;
    if (culprit == NO_ARGUMENT)
        culprit = confirm_with_stand_ins(self);
    if (culprit == NO_ARGUMENT)
        return confirm_with_given(self) && !stand_ins_are_exhausted(&self->setting);
    stand_ins_fix(&self->setting, culprit);
    return false;
}

/* ---- Printing. Each remark starts with two words, the first with a capital, so that the reader of
 * comments takes it for prose. */

static void print_clauses(const naming *self, text *out) {
    const access_model *base = &self->base.access;
    const parameter *parameters = self->kernel->parameters;
    size_t printed = 0;
    for (size_t i = 0; i < base->count; i++) {
        const named_clause *named = &self->clauses[i];
        clause shown = base->clauses[i];
        if (shown.mode == ACCESS_UNUSED)
            continue;
        text spelt = {0};
        if (named->has_numbers) {
            text_printf(&spelt, "%s", parameters[shown.parameter].info.name);
            brackets_print(&named->shape, named->numbers, parameters,
                           access_dimension_of(base, &shown), &spelt);
            shown.text = spelt.bytes;
        }
        text_printf(out, "%s", printed++ ? ", " : "// spillway: ");
        out->failed |= spelt.failed;
        if (!spelt.failed)
            access_print(&(access_model){.clauses = &shown, .count = 1}, parameters, out);
        text_free(&spelt);
    }
    text_printf(out, "%s",
                printed ? "\n" : "// The kernel uses no array, so it needs no declaration.\n");
}

/* Whether a range of the same array meets the written range of a neighbour. */
static bool is_shared(const access_model *model, const clause *written) {
    brackets own, other;
    if (!access_writes(written->mode) || !brackets_read(written, &own) || own.divisor != 1)
        return false;
    for (const clause *each = model->clauses; own.step && each < model->clauses + model->count;
         each++)
        if (each->parameter == written->parameter && brackets_read(each, &other) &&
            other.step == own.step && other.by_group == own.by_group && other.divisor == 1 &&
            wide_max((wide)own.high - other.low, (wide)other.high - own.low) >= wide_abs(own.step))
            return true;
    return false;
}

static void print_arrays(const naming *self, text *out) {
    const access_model *base = &self->base.access;
    for (const clause *each = base->clauses; each < base->clauses + base->count; each++) {
        const char *name = self->kernel->parameters[each->parameter].info.name;
        if (each->mode == ACCESS_UNUSED)
            text_printf(out, "// The pointer %s is not used.\n", name);
        else if (each->panel)
            continue;
        else if (each->parameter < 64 && self->base.mappable >> each->parameter & 1)
            text_printf(out,
                        "// The array %s is kept whole by its clause. Without one, it streams "
                        "through mapped windows.\n",
                        name);
        else if (each->whole && !access_accumulates(each->mode))
            text_printf(out, "// The array %s is kept whole: %s.\n", name,
                        each->cause ? each->cause : "the kernel uses it only outside its bounds");
        else if (is_shared(base, each))
            text_printf(out,
                        "// The array %s is kept whole: groups may write parts of it that other "
                        "groups touch.\n",
                        name);
    }
}

static bool depends_on(naming *self, size_t parameter) {
    const int64_t own = self->setting.values[parameter];
    if (self->setting.roles[parameter] == ROLE_OPAQUE)
        return !holds_at(self, parameter, own + 16 * self->setting.unit) ||
               !holds_at(self, parameter, 1);
    for (int64_t other = 0; other < FLAG_VALUES; other++)
        if (other != own && !holds_at(self, parameter, other))
            return true;
    return !holds_at(self, parameter, own / 2) ||
           !holds_at(self, parameter, own < INT32_MAX ? own + 1 : own - 1) ||
           (own > 0 && own < INT32_MAX / 4 && !holds_at(self, parameter, 4 * own));
}

static void print_arguments(naming *self, text *out) {
    const stand_ins *setting = &self->setting;
    for (size_t i = 0; i < self->kernel->parameter_count; i++) {
        const char *name = self->kernel->parameters[i].info.name;
        const bool is_given = setting->given->scalars[i];
        if (stand_ins_may_name(setting, i) && self->divisors[i] > 1)
            text_printf(out, "// This holds if %s is a multiple of %" PRId64 ".\n", name,
                        self->divisors[i]);
        else if (setting->roles[i] == ROLE_FIXED && depends_on(self, i))
            text_printf(out, "// This holds for %s=%" PRId64 "%s.\n", name, setting->values[i],
                        is_given ? "" : ", which is assumed");
        else if (setting->roles[i] == ROLE_OPAQUE && depends_on(self, i))
            text_printf(out,
                        is_given
                            ? "// This holds for the given value of %s.\n"
                            : "// This holds only for a made-up value of %s; give the real one.\n",
                        name);
    }
}

static bool holds_for_length(naming *self, unsigned dimension, uint64_t length) {
    const grid *range = &self->base.grid;
    stand_ins changed = self->setting;
    memcpy(changed.global, range->global, sizeof changed.global);
    changed.global[dimension] = round_up(max_u64(length, 1), range->local[dimension]);
    return holds_with(self, &changed);
}

/* The kernel may ask for the size of its launch. Or an argument was taken for the length of the
 * range, and `i / m` then seems to be 0 throughout. */
static bool depends_on_range(naming *self) {
    const grid *range = &self->base.grid;
    const stand_ins *setting = &self->setting;
    if (!inquiry_make(setting->inference, setting->given).facts->asks_size)
        return self->base.range_arguments[range->cut] != NO_ARGUMENT &&
               !holds_for_length(self, range->cut, 2 * range->global[range->cut]);
    for (unsigned d = 0; d < range->dimensions; d++)
        if (!holds_for_length(self, d, range->global[d] / 2))
            return true;
    return false;
}

static void print_grid(naming *self, text *out) {
    const grid *range = &self->base.grid;
    const stand_ins *setting = &self->setting;
    if (self->kernel->traits.uses_groups && !self->kernel->facts.fixed_local[0]) {
        text_printf(out, "// This holds for groups of ");
        for (unsigned d = 0; d < range->dimensions; d++)
            text_printf(out, "%s%" PRIu64, d ? " by " : "", range->local[d]);
        if (stand_ins_assume_groups(setting))
            text_printf(out, ", which are assumed; give others with %s",
                        setting_name(SETTING_LOCAL));
        text_printf(out, ".\n");
    }
    if (!depends_on_range(self))
        return;
    text_printf(out, "// This holds for a range of ");
    self->clause = self->base.access.count;
    for (self->number = 0; self->number < range->dimensions; self->number++) {
        const int64_t length = (int64_t)range->global[self->number];
        polynomial named;
        if (name_number(self, length, &named) != NO_ARGUMENT)
            named = (polynomial){.constant = length};
        text_printf(out, "%s", self->number ? " by " : "");
        polynomial_print(&named, POLYNOMIAL_ALONE, self->kernel->parameters, out);
    }
    if (!setting->given->call->options->dimensions)
        text_printf(out, ", which is assumed; give another with %s", setting_name(SETTING_GLOBAL));
    text_printf(out, ".\n");
}

spw_status inference_declare(const inference *self, const inference_request *request, text *out) {
    naming work = {.kernel = request->call->kernel};
    work.status = stand_ins_init(&work.setting, self, request, &work.work);
    bool is_confirmed = false;
    while (!work.status && !is_confirmed)
        is_confirmed = try_naming(&work);
    if (!work.status) {
        print_clauses(&work, out);
        print_arrays(&work, out);
        print_arguments(&work, out);
        print_grid(&work, out);
    }
    forget_specimens(&work);
    free(work.nearby);
    return work.status ? work.status : text_status(out);
}
