#include "analysis/linear.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CHUNK_BYTES = 16 * 1024,
    /* Conditions are walked recursively. */
    MOST_CONDITION_DEPTH = 256,
    /* The ids of the three dimensions come first, and keep their roots to themselves. */
    OWN_ROOTS = 6
};

#define MOST_ALGEBRA_BYTES (64 * MIB)

/* ---- Memory and work */

typedef struct algebra_chunk {
    struct algebra_chunk *next;
    _Alignas(max_align_t) char bytes[];
} algebra_chunk;

void algebra_finish(algebra *self) {
    for (algebra_chunk *each = self->chunks, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    *self = (algebra){0};
}

void *algebra_allocate(algebra *self, size_t count, size_t item_bytes) {
    uint64_t bytes = multiply_or_max(max_u64(count, 1), item_bytes);
    self->gave_up |= bytes > MOST_ALGEBRA_BYTES;
    if (!algebra_spend(self, 1))
        return NULL;
    bytes = round_up(bytes, _Alignof(max_align_t));
    if (bytes > self->spare_bytes) {
        uint64_t room = max_u64(bytes, round_up(self->bytes / 2 + 1, FIRST_CHUNK_BYTES));
        bool is_allowed = self->bytes + room <= MOST_ALGEBRA_BYTES;
        algebra_chunk *added = is_allowed ? malloc(sizeof *added + room) : NULL;
        if (!added) {
            self->gave_up = true;
            self->lacks_memory = is_allowed;
            return NULL;
        }
        added->next = self->chunks;
        self->chunks = added;
        self->bytes += room;
        self->spare_bytes = room;
    }
    self->spare_bytes -= bytes;
    return memset(self->chunks->bytes + self->spare_bytes, 0, bytes);
}

bool algebra_spend(algebra *self, uint64_t work) {
    self->work += work;
    self->gave_up |= self->work > self->most_work;
    return !self->gave_up;
}

/* ---- Atoms and forms */

atom *atom_create(algebra *self, range range, blame blame) {
    atom *created = algebra_allocate(self, 1, sizeof *created);
    if (!created)
        created = &self->stand_in;
    uint32_t root = self->root_count++;
    root = root < OWN_ROOTS ? root : OWN_ROOTS + (root - OWN_ROOTS) % (64 - OWN_ROOTS);
    *created = (atom){range, .id = self->atom_count++, .roots = UINT64_C(1) << root, .blame = blame,
                      .base = NO_BASE};
    return created;
}

void atom_define(atom *self, const condition *definition) {
    self->definition = definition;
    self->roots |= definition->roots;
}

const linear_form *form_from_terms(algebra *self, const form_term *terms, size_t count,
                                   wide constant) {
    linear_form *created = count > MOST_TERMS || wide_abs(constant) >= UNBOUNDED / 32
                               ? NULL
                               : algebra_allocate(self, 1, sizeof *created + count * sizeof *terms);
    if (!created)
        return NULL;
    *created = (linear_form){constant, count};
    for (size_t i = 0; i < count; i++)
        created->terms[i] = terms[i];
    return created;
}

const linear_form *form_constant(algebra *self, wide value) {
    return form_from_terms(self, NULL, 0, value);
}

const linear_form *form_of(algebra *self, const atom *atom) {
    return atom->range.low == atom->range.high ? form_constant(self, atom->range.low)
                                               : form_from_terms(self, &(form_term){atom, 1}, 1, 0);
}

/* `a + factor * b`, exactly if `bits` is 0. */
static bool add_numbers(wide a, wide factor, wide b, unsigned bits, wide *sum) {
    if (bits) {
        uint64_t low_bits = (uint64_t)a + (uint64_t)factor * (uint64_t)b;
        *sum = (int64_t)(low_bits << (64 - bits)) >> (64 - bits);
        return true;
    }
    if (!wide_multiply(factor, b, sum))
        return false;
    *sum += a;
    return true;
}

const linear_form *form_add_modulo(algebra *self, const linear_form *a, wide factor,
                                   const linear_form *b, unsigned bits) {
    form_term terms[2 * MOST_TERMS];
    size_t count = 0;
    wide sum;
    if (!a || !b)
        return NULL;
    for (size_t i = 0, k = 0; i < a->count || k < b->count;) {
        uint32_t in_a = i < a->count ? a->terms[i].atom->id : UINT32_MAX;
        uint32_t in_b = k < b->count ? b->terms[k].atom->id : UINT32_MAX;
        const atom *next = in_a <= in_b ? a->terms[i].atom : b->terms[k].atom;
        int64_t first = in_a <= in_b ? a->terms[i++].factor : 0;
        int64_t second = in_b <= in_a ? b->terms[k++].factor : 0;
        if (!add_numbers(first, factor, second, bits, &sum) || !fits_i64(sum))
            return NULL;
        if (sum)
            terms[count++] = (form_term){next, (int64_t)sum};
    }
    return add_numbers(a->constant, factor, b->constant, bits, &sum)
               ? form_from_terms(self, terms, count, sum)
               : NULL;
}

const linear_form *form_add(algebra *self, const linear_form *a, wide factor,
                            const linear_form *b) {
    return form_add_modulo(self, a, factor, b, 0);
}

const linear_form *form_plus(algebra *self, const linear_form *a, wide constant) {
    return a && constant ? form_from_terms(self, a->terms, a->count, a->constant + constant) : a;
}

const linear_form *form_times(algebra *self, const linear_form *a, wide factor) {
    static const linear_form zero = {0};
    return form_add(self, &zero, factor, a);
}

const linear_form *form_substitute(algebra *self, const linear_form *a, const atom *atom,
                                   const linear_form *value) {
    int64_t factor = a ? form_factor(a, atom) : 0;
    if (!factor)
        return a;
    const linear_form *without =
        form_add(self, a, -factor, form_from_terms(self, &(form_term){atom, 1}, 1, 0));
    return form_add(self, without, factor, value);
}

int64_t form_factor(const linear_form *self, const atom *atom) {
    for (size_t i = 0; i < self->count; i++)
        if (self->terms[i].atom == atom)
            return self->terms[i].factor;
    return 0;
}

bool forms_are_parallel(const linear_form *a, const linear_form *b) {
    bool parallel = a && b && a->count == b->count;
    for (size_t i = 0; parallel && i < a->count; i++)
        parallel = a->terms[i].atom == b->terms[i].atom && a->terms[i].factor == b->terms[i].factor;
    return parallel;
}

bool forms_equal(const linear_form *a, const linear_form *b) {
    return forms_are_parallel(a, b) && a->constant == b->constant;
}

wide form_stride(const linear_form *self) {
    wide stride = 0;
    for (size_t i = 0; i < self->count; i++)
        stride = wide_gcd(stride, self->terms[i].factor);
    return stride;
}

range form_range(const linear_form *self) {
    const range unbounded = {-UNBOUNDED, UNBOUNDED};
    if (!self)
        return unbounded;
    range sum = {self->constant, self->constant};
    for (const form_term *each = self->terms; each < self->terms + self->count; each++) {
        wide at_low, at_high;
        if (!wide_multiply(each->factor, each->atom->range.low, &at_low) ||
            !wide_multiply(each->factor, each->atom->range.high, &at_high))
            return unbounded;
        sum.low += wide_min(at_low, at_high);
        sum.high += wide_max(at_low, at_high);
    }
    return sum;
}

uint64_t form_roots(const linear_form *self) {
    uint64_t roots = 0;
    for (size_t i = 0; i < self->count; i++)
        roots |= self->terms[i].atom->roots;
    return roots;
}

bool form_has_pointer(const linear_form *self) {
    for (size_t i = 0; i < self->count; i++)
        if (self->terms[i].atom->has_pointer)
            return true;
    return false;
}

bool form_has_atoms_from(const linear_form *self, uint32_t id) {
    return self->count && self->terms[self->count - 1].atom->id >= id;
}

/* An unknown value may well overflow, but that is not what the user should hear. */
blame blame_either(blame a, blame b) {
    return a.doubt == DOUBT_NONE || (a.doubt == DOUBT_OVERFLOW && b.doubt != DOUBT_NONE) ? b : a;
}

blame form_blame(const linear_form *self) {
    blame found = {.doubt = DOUBT_NONE};
    for (size_t i = 0; self && i < self->count; i++)
        found = blame_either(found, self->terms[i].atom->blame);
    return found;
}

/* ---- Conditions */

const condition ALWAYS = {CONDITION_TRUE, .negation = &NEVER};
const condition NEVER = {CONDITION_FALSE, .negation = &ALWAYS};

static const condition *keep(algebra *self, condition made) {
    condition *kept = algebra_allocate(self, 1, sizeof *kept);
    if (!kept)
        return &ALWAYS;
    *kept = made;
    return kept;
}

static const condition *literal(algebra *self, condition_kind kind, const linear_form *form) {
    doubt doubt = form_blame(form).doubt;
    return keep(self, (condition){kind, form, .roots = form_roots(form),
                                  .has_data = doubt == DOUBT_DATA || doubt == DOUBT_FLOAT});
}

const condition *condition_unknown(algebra *self, blame blame) {
    const linear_form *sign = form_of(self, atom_create(self, (range){-1, 0}, blame));
    return sign ? literal(self, CONDITION_NONNEGATIVE, sign) : &ALWAYS;
}

static const condition *too_involved(algebra *self) {
    return condition_unknown(self, (blame){DOUBT_ARITHMETIC, {.file = PTX_NONE}});
}

const condition *condition_nonnegative(algebra *self, const linear_form *form) {
    if (!form)
        return too_involved(self);
    range values = form_range(form);
    return values.low >= 0   ? &ALWAYS
           : values.high < 0 ? &NEVER
                             : literal(self, CONDITION_NONNEGATIVE, form);
}

const condition *condition_at_least(algebra *self, const linear_form *a, const linear_form *b) {
    return condition_nonnegative(self, form_add(self, a, -1, b));
}

const condition *condition_zero(algebra *self, const linear_form *form) {
    if (!form)
        return too_involved(self);
    range values = form_range(form);
    if (values.low > 0 || values.high < 0)
        return &NEVER;
    return values.low == values.high ? &ALWAYS : literal(self, CONDITION_ZERO, form);
}

const condition *condition_within(algebra *self, const linear_form *form, range range) {
    const linear_form *below_high = form_plus(self, form_times(self, form, -1), range.high);
    return condition_both(self, condition_nonnegative(self, form_plus(self, form, -range.low)),
                          condition_nonnegative(self, below_high));
}

static const condition *join(algebra *self, condition_kind kind, const condition *a,
                             const condition *b) {
    const condition *deciding = kind == CONDITION_BOTH ? &NEVER : &ALWAYS;
    if (a == deciding || b == deciding || a->negation == b)
        return deciding;
    if (a == deciding->negation || a == b)
        return b;
    if (b == deciding->negation)
        return a;
    unsigned depth = (unsigned)max_u64(a->depth, b->depth) + 1;
    if (depth > MOST_CONDITION_DEPTH)
        return too_involved(self);
    return keep(self, (condition){kind, .left = a, .right = b, .roots = a->roots | b->roots,
                                  .depth = depth, .has_data = a->has_data || b->has_data});
}

const condition *condition_both(algebra *self, const condition *a, const condition *b) {
    return join(self, CONDITION_BOTH, a, b);
}

const condition *condition_either(algebra *self, const condition *a, const condition *b) {
    return join(self, CONDITION_EITHER, a, b);
}

static const condition *negative(algebra *self, const linear_form *form) {
    return condition_nonnegative(self, form_plus(self, form_times(self, form, -1), -1));
}

const condition *condition_not(algebra *self, const condition *a) {
    if (a->negation)
        return a->negation;
    const condition *result;
    if (a->kind == CONDITION_NONNEGATIVE)
        result = negative(self, a->form);
    else if (a->kind == CONDITION_ZERO)
        result = condition_either(self, negative(self, a->form),
                                  condition_nonnegative(self, form_plus(self, a->form, -1)));
    else
        result = join(self, a->kind == CONDITION_BOTH ? CONDITION_EITHER : CONDITION_BOTH,
                      condition_not(self, a->left), condition_not(self, a->right));
    /* Remembering the pair keeps a shared condition from being negated twice. The two constant
     * conditions have their negations already, so they are never written. */
    ((condition *)a)->negation = result;
    if (!result->negation)
        ((condition *)result)->negation = a;
    return result;
}

const condition *condition_with_negation(algebra *self, const condition *holds,
                                         const condition *fails) {
    if (holds == &NEVER || fails == &NEVER)
        return holds == &NEVER ? &NEVER : &ALWAYS;
    condition *pair = algebra_allocate(self, 2, sizeof *pair);
    if (!pair)
        return &ALWAYS;
    for (int i = 0; i < 2; i++) {
        pair[i] = *(i ? fails : holds);
        pair[i].negation = &pair[!i];
    }
    return pair;
}
