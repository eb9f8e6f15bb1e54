#include "base/combine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"

/* An integer's low bytes come first. */
typedef union element {
    uint64_t integer;
    float float32;
    double float64;
} element;

bool combiner_knows(spw_type type) {
    return type_is_integer(type) || type == SPW_TYPE_FLOAT32 || type == SPW_TYPE_FLOAT64;
}

combiner combiner_make(spw_type type, spw_reduction reduction, size_t array_bytes) {
    return (combiner){.reduction = reduction,
                      .start = reduction == SPW_REDUCTION_SUM ? START_FROM_ZEROS : START_FROM_ARRAY,
                      .array_bytes = array_bytes,
                      .element_bytes = type_bytes(type),
                      .is_signed = type_letter(type) == 'i',
                      .is_real = type_letter(type) == 'f'};
}

void combiner_finish(combiner *self) {
    free(self->nan_starts);
    self->nan_starts = NULL;
}

/* Each size is spelt out, since a memcpy of a variable size costs a call for every element. */
static void copy_element(void *to, const void *from, size_t bytes) {
    if (bytes == 4)
        memcpy(to, from, 4);
    else if (bytes == 8)
        memcpy(to, from, 8);
    else if (bytes == 2)
        memcpy(to, from, 2);
    else
        memcpy(to, from, 1);
}

static element load(const combiner *self, const char *from) {
    element value = {0};
    copy_element(&value, from, self->element_bytes);
    return value;
}

static double as_real(const combiner *self, element value) {
    return self->element_bytes == sizeof(float) ? (double)value.float32 : value.float64;
}

static uint64_t sign_bit(const combiner *self) {
    return UINT64_C(1) << (8 * self->element_bytes - 1);
}

/* Reals always do: their sums start at -0.0, and their extremes need to know the NaNs. */
bool combiner_needs_start(const combiner *self, copy_start held) {
    return self->is_real || held != self->start;
}

bool combiner_start(combiner *self, char *values, size_t first, size_t bytes) {
    size_t each = self->element_bytes;
    if (self->start == START_FROM_ZEROS) {
        /* Reals are set to -0.0, since adding 0.0 would turn a sum of -0.0 into 0.0. */
        element identity = {self->is_real ? sign_bit(self) : 0};
        for (size_t at = 0; at < bytes; at += each)
            copy_element(values + at, &identity, each);
        return true;
    }
    for (size_t at = 0, i = first / each; self->is_real && at < bytes; at += each, i++) {
        if (!isnan(as_real(self, load(self, values + at))))
            continue;
        if (!self->nan_starts && !(self->nan_starts = calloc(self->array_bytes / each / 8 + 1, 1)))
            return false;
        self->nan_starts[i / 8] |= (uint8_t)(1 << i % 8);
    }
    return true;
}

/* Integers wrap, as on the device. */
static element add(const combiner *self, element a, element b) {
    if (!self->is_real)
        return (element){.integer = a.integer + b.integer};
    return self->element_bytes == sizeof(float) ? (element){.float32 = a.float32 + b.float32}
                                                : (element){.float64 = a.float64 + b.float64};
}

/* A kernel may order the zeros or may keep whichever came first. Work-items come in any order, so
 * putting -0.0 below 0.0 gives a result that one device could give with either kernel. */
static bool is_less(const combiner *self, element a, element b) {
    if (self->is_real) {
        double x = as_real(self, a), y = as_real(self, b);
        return x < y || (x == y && signbit(x) && !signbit(y));
    }
    uint64_t sign = self->is_signed ? sign_bit(self) : 0;
    return (a.integer ^ sign) < (b.integer ^ sign);
}

/* Where a NaN meets a number, the starting value shows which of the two the kernel prefers: the
 * kernel has replaced a starting NaN with the number, or a starting number with the NaN. */
static element extreme(const combiner *self, size_t index, element kept, element other) {
    bool kept_is_nan = self->is_real && isnan(as_real(self, kept));
    bool other_is_nan = self->is_real && isnan(as_real(self, other));
    if (kept_is_nan != other_is_nan) {
        bool began_as_nan = self->nan_starts && self->nan_starts[index / 8] >> index % 8 & 1;
        return kept_is_nan == began_as_nan ? other : kept;
    }
    bool is_minimum = self->reduction == SPW_REDUCTION_MIN;
    return (is_minimum ? is_less(self, other, kept) : is_less(self, kept, other)) ? other : kept;
}

void combiner_apply(const combiner *self, char *values, const char *others, size_t first,
                    size_t bytes) {
    size_t each = self->element_bytes;
    for (size_t at = 0, i = first / each; at < bytes; at += each, i++) {
        element kept = load(self, values + at), other = load(self, others + at);
        kept = self->reduction == SPW_REDUCTION_SUM ? add(self, kept, other)
                                                    : extreme(self, i, kept, other);
        copy_element(values + at, &kept, each);
    }
}
