#include "analysis/integers.h"

#include "analysis/solver.h"

enum {
    /* A form that may have wrapped fewer times than this becomes a choice between its cases. */
    MOST_WRAP_CASES = 3,
    LARGEST_ALIGNMENT = 128 /* of OpenCL's types */
};

/* No atom's range goes beyond this, so that sums of multiples of atoms fit a wide integer. */
#define LARGEST_ATOM ((wide)1 << 70)

static wide power_of_two(unsigned exponent) {
    return (wide)1 << exponent;
}

static range type_range(unsigned bits, bool is_signed) {
    wide low = is_signed ? -power_of_two(bits) / 2 : 0;
    return (range){low, low + power_of_two(bits) - 1};
}

static bool is_modest(range values) {
    return values.low >= -LARGEST_ATOM && values.high <= LARGEST_ATOM;
}

/* Any value within the range, which may have been computed from `a` and `b`. */
static const linear_form *unknown_within(const operation_site *site, range values, doubt doubt,
                                         const linear_form *a, const linear_form *b) {
    blame inherited = blame_either(form_blame(a), form_blame(b));
    atom *made =
        atom_create(site->algebra, values, blame_either(inherited, (blame){doubt, site->location}));
    made->has_pointer = (a && form_has_pointer(a)) || (b && form_has_pointer(b));
    return form_of(site->algebra, made);
}

const linear_form *integer_unknown(const operation_site *site, unsigned bits, bool is_signed,
                                   doubt doubt, const linear_form *from) {
    return unknown_within(site, type_range(bits, is_signed), doubt, from, NULL);
}

/* In code that cannot run the solver finds no value, and then any range will do. */
static range values_of(const operation_site *site, const linear_form *form) {
    range values = solver_range(site->algebra, form, site->given);
    return values.low <= values.high ? values : form_range(form);
}

static bool is_nonnegative(const operation_site *site, const linear_form *form) {
    return site->is_guess || form_range(form).low >= 0 || values_of(site, form).low >= 0;
}

/* ---- Choices */

/* The terms that all alternatives have, with the first one's constant. */
static const linear_form *common_part(algebra *algebra, const alternative *cases, size_t count) {
    form_term terms[MOST_TERMS];
    size_t kept = 0;
    const linear_form *first = cases[0].value;
    for (const form_term *each = first->terms; each < first->terms + first->count; each++) {
        bool is_common = count > 1;
        for (size_t i = 1; is_common && i < count; i++)
            is_common = form_factor(cases[i].value, each->atom) == each->factor;
        if (is_common)
            terms[kept++] = *each;
    }
    return form_from_terms(algebra, terms, kept, first->constant);
}

static const linear_form *divide_exactly(algebra *algebra, const linear_form *multiple,
                                         wide divisor) {
    form_term terms[MOST_TERMS];
    if (!multiple)
        return NULL;
    for (size_t i = 0; i < multiple->count; i++)
        terms[i] =
            (form_term){multiple->terms[i].atom, (int64_t)(multiple->terms[i].factor / divisor)};
    return form_from_terms(algebra, terms, multiple->count, multiple->constant / divisor);
}

/* What the alternatives have in common stays outside the new atom, where later sums can cancel it
 * and where its alignment shows. Returns NULL if the forms get too large. */
static const linear_form *make_choice(const operation_site *site, alternative *cases,
                                      size_t count) {
    algebra *algebra = site->algebra;
    const linear_form *common = common_part(algebra, cases, count);
    wide stride = 0;
    for (alternative *each = cases; each < cases + count; each++) {
        if (!(each->value = form_add(algebra, each->value, -1, common)))
            return NULL;
        stride = wide_gcd(stride, wide_gcd(form_stride(each->value), each->value->constant));
    }
    if (!stride)
        return common;
    range values = EMPTY_RANGE;
    blame blame = {.doubt = DOUBT_NONE};
    bool has_pointer = false;
    size_t possible = 0;
    for (size_t i = 0; i < count; i++) {
        alternative each = {cases[i].when, divide_exactly(algebra, cases[i].value, stride)};
        range own =
            solver_range(algebra, each.value, condition_both(algebra, site->given, each.when));
        if (own.low > own.high || !each.value)
            continue;
        values = range_hull(values, own);
        has_pointer |= form_has_pointer(each.value);
        blame = blame_either(blame, form_blame(each.value));
        cases[possible++] = each;
    }
    if (!possible || values.low == values.high)
        return form_add(algebra, common, stride, form_constant(algebra, possible ? values.low : 0));
    if (possible == 1 && count > 1)
        return form_add(algebra, common, stride, cases[0].value);
    if (!is_modest(values))
        return NULL;
    atom *chosen = atom_create(algebra, values, blame);
    const linear_form *result = form_of(algebra, chosen);
    const condition *definition = &NEVER;
    for (const alternative *each = cases; each < cases + possible; each++) {
        const condition *equals =
            condition_zero(algebra, form_add(algebra, result, -1, each->value));
        definition =
            condition_either(algebra, definition, condition_both(algebra, each->when, equals));
    }
    atom_define(chosen, definition);
    chosen->is_exact = true;
    chosen->has_pointer = has_pointer;
    chosen->alternatives = cases;
    chosen->alternative_count = possible;
    return form_add(algebra, common, stride, result);
}

const linear_form *integer_choice(const operation_site *site, const alternative *alternatives,
                                  size_t count, unsigned bits) {
    alternative *cases = algebra_allocate(site->algebra, count, sizeof *cases);
    size_t kept = 0;
    const linear_form *pointer = NULL;
    for (const alternative *each = alternatives; cases && each < alternatives + count; each++) {
        if (!each->value || each->when == &ALWAYS)
            return each->value;
        if (each->when != &NEVER)
            cases[kept++] = *each;
        pointer = form_has_pointer(each->value) ? each->value : pointer;
    }
    if (kept == 1 && count > 1)
        return cases[0].value;
    const linear_form *chosen = kept ? make_choice(site, cases, kept) : NULL;
    return chosen ? chosen : integer_unknown(site, bits, true, DOUBT_ARITHMETIC, pointer);
}

static const linear_form *choose(const operation_site *site, const condition *when,
                                 const linear_form *a, const linear_form *b, unsigned bits) {
    return integer_choice(site, (alternative[]){{when, a}, {condition_not(site->algebra, when), b}},
                          2, bits);
}

/* ---- Quotients. All round down, and their divisors are positive. */

/* `dividend * multiplier / divisor` as an atom. The same quotient is always the same atom, so that
 * `i / w * w + i % w` comes to `i`. Returns NULL if the forms get too large. */
static const linear_form *quotient_atom(algebra *algebra, const linear_form *dividend,
                                        wide multiplier, wide divisor) {
    for (const atom *each = algebra->latest_quotient; each && algebra_spend(algebra, 1);
         each = each->earlier_quotient)
        if (each->divisor == divisor && each->multiplier == multiplier &&
            forms_equal(each->dividend, dividend))
            return form_of(algebra, each);
    range values = form_range(dividend), scaled;
    if (!is_modest(values))
        return NULL;
    if (wide_multiply(values.low, multiplier, &scaled.low) &&
        wide_multiply(values.high, multiplier, &scaled.high))
        values = (range){wide_divide(wide_min(scaled.low, scaled.high), divisor),
                         wide_divide(wide_max(scaled.low, scaled.high), divisor)};
    else /* A multiplier is never more than twice its divisor. */
        values = (range){-2 * (wide_abs(values.low) + wide_abs(values.high)),
                         2 * (wide_abs(values.low) + wide_abs(values.high))};
    atom *made = atom_create(algebra, values, form_blame(dividend));
    const linear_form *quotient = form_of(algebra, made);
    const linear_form *remainder =
        form_add(algebra, form_times(algebra, dividend, multiplier), -divisor, quotient);
    atom_define(made, remainder ? condition_within(algebra, remainder, (range){0, divisor - 1})
                                : &ALWAYS);
    made->is_exact = remainder;
    made->has_pointer = form_has_pointer(dividend);
    made->dividend = dividend;
    made->multiplier = multiplier;
    made->divisor = divisor;
    made->earlier_quotient = algebra->latest_quotient;
    algebra->latest_quotient = made;
    return quotient;
}

static const linear_form *plain_quotient(algebra *algebra, const linear_form *dividend,
                                         wide divisor) {
    if (!dividend)
        return NULL;
    /* `i / w / h` must be the same atom as `i / (w * h)`. */
    const atom *inner =
        dividend->count == 1 && dividend->terms[0].factor == 1 ? dividend->terms[0].atom : NULL;
    wide both, added;
    if (inner && inner->multiplier == 1 && wide_multiply(inner->divisor, divisor, &both) &&
        fits_i64(both) && wide_multiply(inner->divisor, dividend->constant, &added))
        return plain_quotient(algebra, form_plus(algebra, inner->dividend, added), both);
    form_term multiples[MOST_TERMS];
    size_t count = 0;
    for (const form_term *each = dividend->terms; each < dividend->terms + dividend->count; each++)
        if (each->factor % divisor == 0)
            multiples[count++] = (form_term){each->atom, (int64_t)(each->factor / divisor)};
    const linear_form *whole = form_from_terms(algebra, multiples, count, 0);
    range rest = form_range(form_add(algebra, dividend, -divisor, whole));
    if (is_modest(rest) && wide_divide(rest.low, divisor) == wide_divide(rest.high, divisor))
        return form_plus(algebra, whole, wide_divide(rest.low, divisor));
    /* With the common divisor taken out, `(4 * i) >> 3` is the same atom as `i >> 1`. */
    wide common = wide_gcd(form_stride(dividend), divisor);
    const linear_form *reduced = form_plus(
        algebra, divide_exactly(algebra, form_plus(algebra, dividend, -dividend->constant), common),
        wide_divide(dividend->constant, common));
    return reduced ? quotient_atom(algebra, reduced, 1, divisor / common) : NULL;
}

/* Compilers divide by a constant by multiplying with its scaled reciprocal. This finds the constant
 * again wherever the two quotients agree for all values of the dividend. */
static const linear_form *scaled_quotient(const operation_site *site, const linear_form *dividend,
                                          wide multiplier, wide divisor) {
    if (!dividend || !multiplier)
        return dividend ? form_constant(site->algebra, 0) : NULL;
    if (multiplier > 0) {
        wide constant = wide_divide(divisor + multiplier - 1, multiplier), error;
        range values = values_of(site, dividend);
        if (values.low >= 0 &&
            wide_multiply(multiplier * constant - divisor, values.high, &error) && error < divisor)
            return plain_quotient(site->algebra, dividend, constant);
    }
    return quotient_atom(site->algebra, dividend, multiplier, divisor);
}

static const atom *find_quotient(const linear_form *sum, bool is_scaled) {
    for (size_t i = sum->count; i-- > 0;) {
        const atom *each = sum->terms[i].atom;
        if (each->dividend && sum->terms[i].factor == 1 && (each->multiplier != 1) == is_scaled)
            return each;
    }
    return NULL;
}

/* Such a division takes several steps: the high half of a product, perhaps corrected by the
 * dividend and halved, and then shifted. They are joined into one scaled quotient here. */
static const linear_form *quotient(const operation_site *site, const linear_form *dividend,
                                   wide divisor) {
    algebra *algebra = site->algebra;
    if (!dividend)
        return NULL;
    const atom *scaled = find_quotient(dividend, true), *halved = find_quotient(dividend, false);
    const linear_form *sum = dividend;
    wide total = divisor;
    if (scaled && halved && halved->divisor == 2) {
        const linear_form *rest = form_add(algebra, sum, -1, form_of(algebra, halved));
        sum = form_add(algebra, halved->dividend, 2, rest);
        total *= 2;
    }
    if (scaled && sum && form_factor(sum, scaled) == 1 &&
        wide_multiply(total, scaled->divisor, &total)) {
        const linear_form *rest = form_add(algebra, sum, -1, form_of(algebra, scaled));
        bool is_corrected = forms_equal(rest, scaled->dividend);
        wide multiplier = scaled->multiplier + (is_corrected ? scaled->divisor : 0);
        if ((is_corrected || (form_is_constant(rest) && !rest->constant)) &&
            wide_abs(multiplier) <= 2 * total)
            return scaled_quotient(site, scaled->dividend, multiplier, total);
    }
    /* A sign bit is often known only from the conditions that lead here. */
    range values = dividend->count ? values_of(site, dividend) : form_range(dividend);
    if (is_modest(values) && wide_divide(values.low, divisor) == wide_divide(values.high, divisor))
        return form_constant(algebra, wide_divide(values.low, divisor));
    /* For the sign of a 64-bit number, a quotient's definition would need too large a factor. */
    if (!fits_i64(divisor) && values.low >= -divisor && values.high < divisor)
        return choose(site, condition_nonnegative(algebra, dividend), form_constant(algebra, 0),
                      form_constant(algebra, -1), 64);
    return plain_quotient(algebra, dividend, divisor);
}

/* The value of the bits below `count`, which does not depend on whether the form has wrapped. */
static const linear_form *low_bits(const operation_site *site, const linear_form *value,
                                   unsigned count) {
    wide period = power_of_two(count);
    return form_add(site->algebra, value, -period, quotient(site, value, period));
}

/* ---- Reading bits as a number */

/* How many periods the values lie above the type's own. */
static range turns_of(range values, range type) {
    wide period = type.high - type.low + 1;
    return (range){wide_divide(values.low - type.low, period),
                   wide_divide(values.high - type.low, period)};
}

/* An atom within the type's range that equals the form but for whole periods. */
static const linear_form *wrapped(const operation_site *site, const linear_form *unwrapped,
                                  range type, range turns) {
    algebra *algebra = site->algebra;
    const wide period = type.high - type.low + 1;
    const blame cause = {period > power_of_two(32) ? DOUBT_ARITHMETIC : DOUBT_OVERFLOW,
                         site->location};
    atom *made = atom_create(algebra, type, blame_either(form_blame(unwrapped), cause));
    made->has_pointer = form_has_pointer(unwrapped);
    const linear_form *result = form_of(algebra, made),
                      *lost = form_add(algebra, unwrapped, -1, result);
    const condition *definition = &NEVER;
    if (turns.high - turns.low < MOST_WRAP_CASES) {
        for (wide turn = turns.low; turn <= turns.high; turn++)
            definition =
                condition_either(algebra, definition,
                                 condition_zero(algebra, form_plus(algebra, lost, -turn * period)));
    } else if (is_modest(turns) && fits_i64(period)) {
        atom *turn = atom_create(algebra, turns, made->blame);
        turn->is_exact = true;
        definition =
            condition_zero(algebra, form_add(algebra, lost, -period, form_of(algebra, turn)));
    } else {
        return result;
    }
    atom_define(made, definition);
    made->is_exact = true;
    return result;
}

const linear_form *integer_value(const operation_site *site, const linear_form *bits_of,
                                 unsigned bits, bool is_signed) {
    algebra *algebra = site->algebra;
    const range type = type_range(bits, is_signed), values = form_range(bits_of);
    if (values.low >= type.low && values.high <= type.high)
        return bits_of;
    const linear_form *reduced =
        form_add_modulo(algebra, form_constant(algebra, 0), 1, bits_of, bits);
    if (!reduced)
        return unknown_within(site, type, DOUBT_ARITHMETIC, bits_of, NULL);
    range turns = turns_of(form_range(reduced), type);
    if (turns.low < turns.high && site->is_guess)
        return reduced;
    if (turns.low < turns.high)
        turns = turns_of(values_of(site, reduced), type);
    return turns.low < turns.high ? wrapped(site, reduced, type, turns)
                                  : form_plus(algebra, reduced, -turns.low * power_of_two(bits));
}

/* ---- Operations. Each returns NULL if it knows nothing about its result. */

/* An operation with its inputs, of which the second is the constant one if there is one. */
typedef struct operands {
    const operation_site *site;
    algebra *algebra;
    unsigned bits;
    bool is_signed;
    const linear_form *a, *b;
} operands;

static const linear_form *number_of(const operands *self, const linear_form *input) {
    return integer_value(self->site, input, self->bits, self->is_signed);
}

static const linear_form *times(const operands *self, const linear_form *value, wide factor) {
    return form_add_modulo(self->algebra, form_constant(self->algebra, 0), factor, value,
                           self->bits);
}

static const linear_form *multiply(const operands *self) {
    if (form_is_constant(self->b))
        return times(self, self->a, self->b->constant);
    range a = values_of(self->site, self->a), b = values_of(self->site, self->b);
    if (a.low == a.high || b.low == b.high)
        return a.low == a.high ? times(self, self->b, a.low) : times(self, self->a, b.low);
    /* A product with 0 or 1 is how programs select without a branch. */
    if (a.high - a.low == 1 || b.high - b.low == 1) {
        bool is_first = a.high - a.low == 1;
        const linear_form *flag = is_first ? self->a : self->b,
                          *other = is_first ? self->b : self->a;
        wide low = is_first ? a.low : b.low;
        return choose(
            self->site,
            condition_nonnegative(self->algebra, form_plus(self->algebra, flag, -low - 1)),
            times(self, other, low + 1), times(self, other, low), self->bits);
    }
    range products = EMPTY_RANGE;
    for (int corner = 0; corner < 4; corner++) {
        wide product;
        if (!wide_multiply(corner & 1 ? a.low : a.high, corner & 2 ? b.low : b.high, &product))
            return NULL;
        products = range_hull(products, (range){product, product});
    }
    return is_modest(products)
               ? unknown_within(self->site, products, DOUBT_ARITHMETIC, self->a, self->b)
               : NULL;
}

static const linear_form *multiply_high(const operands *self) {
    const linear_form *factor = form_is_constant(self->b) ? number_of(self, self->b) : NULL;
    const linear_form *value = factor ? number_of(self, self->a) : NULL;
    if (!form_is_constant(value))
        return value
                   ? scaled_quotient(self->site, value, factor->constant, power_of_two(self->bits))
                   : NULL;
    /* The whole product of two 64-bit numbers is too large, so one of them is taken in halves. */
    wide upper = wide_divide(value->constant, power_of_two(32));
    wide lower = (value->constant - upper * power_of_two(32)) * factor->constant;
    wide above = upper * factor->constant + wide_divide(lower, power_of_two(32));
    return form_constant(self->algebra, self->bits < 64
                                            ? wide_divide(value->constant * factor->constant,
                                                          power_of_two(self->bits))
                                            : wide_divide(above, power_of_two(32)));
}

/* Division rounds towards zero. By a divisor that varies, only the result's range is known. */
static const linear_form *divide(const operands *self, bool wants_remainder) {
    algebra *algebra = self->algebra;
    const linear_form *dividend = number_of(self, self->a), *divisor = number_of(self, self->b);
    if (!dividend || !divisor)
        return NULL;
    if (!form_is_constant(divisor)) {
        range values = values_of(self->site, dividend), divisors = values_of(self->site, divisor);
        if (values.low < 0 || divisors.low <= 0)
            return NULL;
        values = wants_remainder ? (range){0, wide_min(values.high, divisors.high - 1)}
                                 : (range){values.low / divisors.high, values.high / divisors.low};
        return unknown_within(self->site, values, DOUBT_ARITHMETIC, dividend, divisor);
    }
    wide size = wide_abs(divisor->constant);
    const linear_form *result = size ? plain_quotient(algebra, dividend, size) : NULL;
    if (result && !is_nonnegative(self->site, dividend))
        result = choose(self->site, condition_nonnegative(algebra, dividend), result,
                        plain_quotient(algebra, form_plus(algebra, dividend, size - 1), size),
                        self->bits);
    return wants_remainder ? form_add_modulo(algebra, dividend, -size, result, self->bits)
                           : times(self, result, divisor->constant < 0 ? -1 : 1);
}

/* PTX clamps a shift's distance to the width, and OpenCL's compilers mask it beforehand. */
static const linear_form *shift(const operands *self, bool is_left) {
    const linear_form *distance = integer_value(self->site, self->b, 32, false);
    const linear_form *value = is_left ? self->a : number_of(self, self->a);
    if (!distance || !value)
        return NULL;
    range distances =
        form_is_constant(distance) ? form_range(distance) : values_of(self->site, distance);
    wide least = power_of_two((unsigned)wide_max(wide_min(distances.low, self->bits), 0));
    wide most = power_of_two((unsigned)wide_max(wide_min(distances.high, self->bits), 0));
    if (least == most)
        return is_left ? times(self, value, least) : quotient(self->site, value, least);
    range values = values_of(self->site, value);
    if (values.low < 0 || !is_modest(values) || (is_left && values.high >= LARGEST_ATOM / most))
        return NULL;
    values = is_left ? (range){values.low * least, values.high * most}
                     : (range){values.low / most, values.high / least};
    return unknown_within(self->site, values, DOUBT_ARITHMETIC, value, distance);
}

/* `value & mask`, as a sum over the mask's runs of set bits. */
static const linear_form *keep_bits(const operands *self, const linear_form *value, wide constant) {
    uint64_t mask = (uint64_t)constant & (UINT64_MAX >> (64 - self->bits));
    const linear_form *sum = form_constant(self->algebra, 0);
    unsigned ends = 0;
    for (unsigned bit = 0; bit <= self->bits; bit++) {
        int is_set = bit < self->bits && mask >> bit & 1, was_set = bit && mask >> (bit - 1) & 1;
        if (is_set == was_set || !bit)
            continue;
        const linear_form *below = bit == self->bits ? value : low_bits(self->site, value, bit);
        sum = ++ends <= 4 ? form_add(self->algebra, sum, was_set - is_set, below) : NULL;
    }
    return sum || mask >> (self->bits - 1)
               ? sum
               : unknown_within(self->site, (range){0, mask}, DOUBT_ARITHMETIC, value, NULL);
}

/* Whether `low` fits into the bits that are always zero at the bottom of `high`. */
static bool fits_below(const operands *self, const linear_form *low, const linear_form *high) {
    wide stride = wide_gcd(form_stride(high), high->constant);
    range values = stride & 1 ? EMPTY_RANGE : values_of(self->site, low);
    return values.low >= 0 && values.low <= values.high && values.high < (stride & -stride);
}

/* The bits that two signed numbers both have, bounded for each pair of signs. Compilers test
 * `x >= 0 && y >= 0` as `(x | y) >= 0`, and `x == 0 && y == 0` as `(x | y) == 0`. */
static const linear_form *common_bits_by_sign(const operands *self, const range values[2]) {
    algebra *algebra = self->algebra;
    const linear_form *inputs[] = {self->a, self->b};
    const bool has_sign[] = {values[0].low < 0, values[1].low < 0};
    range all = {has_sign[0] && has_sign[1] ? values[0].low + values[1].low : 0,
                 wide_max(values[0].high, values[1].high)};
    for (int i = 0; i < 2; i++)
        all.high = has_sign[i] ? all.high : wide_min(all.high, values[i].high);
    const linear_form *common = unknown_within(self->site, all, DOUBT_ARITHMETIC, self->a, self->b);
    if (!common || !common->count)
        return common;
    const linear_form *joined =
        form_add(algebra, form_add(algebra, self->a, 1, self->b), -1, common);
    const condition *definition = &NEVER;
    for (unsigned negative = 0; negative < 4; negative++) {
        const condition *holds = negative == 3 ? &ALWAYS : condition_nonnegative(algebra, common);
        if (negative)
            holds = condition_both(algebra, holds,
                                   condition_not(algebra, condition_nonnegative(algebra, joined)));
        for (unsigned i = 0; i < 2; i++) {
            const condition *sign =
                has_sign[i] ? condition_nonnegative(algebra, inputs[i]) : &ALWAYS;
            bool is_negative = negative >> i & 1;
            holds =
                condition_both(algebra, holds, is_negative ? condition_not(algebra, sign) : sign);
            if (!is_negative || negative == 3)
                holds =
                    condition_both(algebra, holds, condition_at_least(algebra, inputs[i], common));
        }
        definition = condition_either(algebra, definition, holds);
    }
    atom_define((atom *)common->terms[0].atom, definition);
    return common;
}

/* All three bitwise operations follow from the bits that both inputs have. */
static const linear_form *common_bits(const operands *self) {
    const operation_site *site = self->site;
    if (form_is_constant(self->a))
        return form_constant(self->algebra, self->a->constant & self->b->constant);
    if (form_is_constant(self->b))
        return keep_bits(self, self->a, self->b->constant);
    if (fits_below(self, self->a, self->b) || fits_below(self, self->b, self->a))
        return form_constant(self->algebra, 0);
    const linear_form *inputs[] = {self->a, self->b};
    const range both[] = {values_of(site, self->a), values_of(site, self->b)};
    const range type = type_range(self->bits, true);
    wide most = UNBOUNDED;
    for (int i = 0; i < 2; i++) {
        range values = both[i];
        if (values.low == -1 && values.high == 0)
            return choose(site, condition_nonnegative(self->algebra, inputs[i]),
                          form_constant(self->algebra, 0), inputs[!i], self->bits);
        if (values.low >= 0)
            most = wide_min(most, values.high);
    }
    const range hull = range_hull(both[0], both[1]);
    if (hull.low >= type.low && hull.high <= type.high)
        return common_bits_by_sign(self, both);
    return most < power_of_two(self->bits)
               ? unknown_within(site, (range){0, most}, DOUBT_ARITHMETIC, self->a, self->b)
               : NULL;
}

/* The address that a pointer is an offset from, or NULL. */
static const atom *base_of(const linear_form *pointer) {
    for (size_t i = 0; i < pointer->count; i++)
        if (pointer->terms[i].atom->base != NO_BASE && pointer->terms[i].factor == 1)
            return pointer->terms[i].atom;
    return NULL;
}

/* A compiler knows how it has aligned its own variables, and reaches their members with an `or`. */
static const linear_form *bits_that_or_shares(const operands *self) {
    const atom *base = base_of(self->a);
    operands offset = *self;
    if (base && base->base < ORIGIN_FIRST_ARRAY && form_is_constant(self->b) &&
        self->b->constant >= 0 && self->b->constant < LARGEST_ALIGNMENT)
        offset.a = form_substitute(self->algebra, self->a, base, form_constant(self->algebra, 0));
    const linear_form *common = offset.a ? common_bits(&offset) : NULL;
    if (!common || !form_is_constant(self->b) || self->bits < 64 || form_has_pointer(self->a) ||
        form_blame(self->a).doubt || !form_blame(common).doubt)
        return common;
    /* Before a 64-bit division, compilers test `(a | b) >> 32`. However many runs of bits the
     * constant has, a negative dividend must be seen to fail that test. */
    const range both[] = {values_of(self->site, self->a), form_range(self->b)};
    const range hull = range_hull(both[0], both[1]);
    return hull.low < 0 && hull.low >= INT64_MIN && hull.high <= INT64_MAX
               ? common_bits_by_sign(self, both)
               : common;
}

/* A hash function mixes unknown bits again and again. To relate each result to its inputs would
 * gain nothing, and make every later question slow. */
static bool mixes_unknown_bits(const operands *self) {
    return !form_is_constant(self->b) && !form_has_pointer(self->a) && !form_has_pointer(self->b) &&
           form_blame(self->a).doubt && form_blame(self->b).doubt;
}

static const linear_form *mixed_bits(const operands *self) {
    const range both = range_hull(values_of(self->site, self->a), values_of(self->site, self->b));
    const wide largest = wide_max(both.high, -both.low - 1);
    unsigned bits = 0;
    while (bits < self->bits && power_of_two(bits) <= largest)
        bits++;
    const range values = {both.low < 0 ? -power_of_two(bits) : 0, power_of_two(bits) - 1};
    return bits < self->bits
               ? unknown_within(self->site, values, DOUBT_ARITHMETIC, self->a, self->b)
               : NULL;
}

/* CuPy turns a length that is a power of two into the distance of a shift in this way. */
static const linear_form *count_ones(const operands *self) {
    if (!form_is_constant(self->a))
        return unknown_within(self->site, (range){0, self->bits}, DOUBT_ARITHMETIC, self->a, NULL);
    uint64_t bits = (uint64_t)self->a->constant & UINT64_MAX >> (64 - self->bits);
    return form_constant(self->algebra, __builtin_popcountll(bits));
}

static const linear_form *extreme(const operands *self, bool is_minimum) {
    const linear_form *a = number_of(self, self->a), *b = number_of(self, self->b);
    const condition *is_first =
        condition_at_least(self->algebra, is_minimum ? b : a, is_minimum ? a : b);
    return choose(self->site, is_first, a, b, self->bits);
}

static const linear_form *apply(const operands *self, node_kind kind) {
    switch (kind) {
    case NODE_ADD:
    case NODE_SUBTRACT:
        return form_add_modulo(self->algebra, self->a, kind == NODE_ADD ? 1 : -1, self->b,
                               self->bits);
    case NODE_MULTIPLY:
        return multiply(self);
    case NODE_MULTIPLY_HIGH:
        return multiply_high(self);
    case NODE_DIVIDE:
    case NODE_REMAINDER:
        return divide(self, kind == NODE_REMAINDER);
    case NODE_SHIFT_LEFT:
    case NODE_SHIFT_RIGHT:
        return shift(self, kind == NODE_SHIFT_LEFT);
    case NODE_AND:
        return common_bits(self);
    case NODE_OR:
        return form_add_modulo(self->algebra, apply(self, NODE_ADD), -1, bits_that_or_shares(self),
                               self->bits);
    case NODE_XOR:
        if (mixes_unknown_bits(self))
            return mixed_bits(self);
        return form_add_modulo(self->algebra, apply(self, NODE_ADD), -2, common_bits(self),
                               self->bits);
    case NODE_COUNT_ONES:
        return count_ones(self);
    default:
        return extreme(self, kind == NODE_MINIMUM);
    }
}

const linear_form *integer_operation(const operation_site *site, const node *operation,
                                     const linear_form *a, const linear_form *b) {
    if (!a || !b)
        return NULL;
    node_kind kind = operation->kind;
    bool commutes = kind == NODE_MULTIPLY || kind == NODE_MULTIPLY_HIGH ||
                    (kind >= NODE_AND && kind <= NODE_XOR);
    bool swaps = commutes && form_is_constant(a);
    const operands inputs = {site,          site->algebra, operation->bits, operation->is_signed,
                             swaps ? b : a, swaps ? a : b};
    const linear_form *result = apply(&inputs, kind);
    return result ? result
                  : unknown_within(site, type_range(operation->bits, true), DOUBT_ARITHMETIC, a, b);
}

const condition *integer_comparison(const operation_site *site, const node *comparison,
                                    const linear_form *a, const linear_form *b) {
    algebra *algebra = site->algebra;
    unsigned bits = comparison->bits;
    if (!a || !b)
        return &ALWAYS;
    if (comparison->kind == NODE_EQUAL) {
        const linear_form *difference = form_add_modulo(algebra, a, -1, b, bits);
        range values = form_range(difference);
        if (difference && (values.low <= -power_of_two(bits) || values.high >= power_of_two(bits)))
            difference = integer_value(site, difference, bits, true);
        return condition_zero(algebra, difference);
    }
    /* Two pointers into one array compare as their offsets do. */
    bool is_signed = comparison->is_signed;
    const atom *base = bits == 64 ? base_of(a) : NULL;
    if (base && base == base_of(b)) {
        a = form_substitute(algebra, a, base, form_constant(algebra, 0));
        b = form_substitute(algebra, b, base, form_constant(algebra, 0));
        is_signed = true;
    }
    a = integer_value(site, a, bits, is_signed);
    return condition_at_least(algebra, integer_value(site, b, bits, is_signed),
                              form_plus(algebra, a, 1));
}
