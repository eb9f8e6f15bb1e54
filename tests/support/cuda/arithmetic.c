/* The PTX instructions that compute a value from values. */
#include <math.h>
#include <string.h>

#include "steps.h"

__extension__ typedef __int128 signed_wide;
__extension__ typedef unsigned __int128 unsigned_wide;

static double real_of(uint64_t bits, value_type type) {
    float narrow;
    double wide;
    memcpy(&narrow, &bits, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    return type.bits == 32 ? narrow : wide;
}

static uint64_t bits_of(double real, value_type type) {
    uint64_t bits = 0;
    float narrow = type.bits == 32 ? (float)real : 0;
    memcpy(&bits, type.bits == 32 ? (void *)&narrow : (void *)&real, type.bits / 8U);
    return bits;
}

static bool is_less(uint64_t a, uint64_t b, value_type type) {
    if (type.kind == 'f')
        return real_of(a, type) < real_of(b, type);
    return type.kind == 's' ? (int64_t)a < (int64_t)b : a < b;
}

static bool compare(const step *self, uint64_t a, uint64_t b) {
    if (self->type.kind == 'f' && isunordered(real_of(a, self->type), real_of(b, self->type)))
        return HAS(self, equ) | HAS(self, neu) | HAS(self, ltu) | HAS(self, leu) | HAS(self, gtu) |
               HAS(self, geu) | HAS(self, nan);
    bool at_most = HAS(self, le) | HAS(self, ls) | HAS(self, leu) | HAS(self, num);
    bool at_least = HAS(self, ge) | HAS(self, hs) | HAS(self, geu) | HAS(self, num);
    bool unequal = HAS(self, ne) | HAS(self, neu);
    if (is_less(a, b, self->type))
        return at_most || unequal || HAS(self, lt) | HAS(self, lo) | HAS(self, ltu);
    if (is_less(b, a, self->type))
        return at_least || unequal || HAS(self, gt) | HAS(self, hi) | HAS(self, gtu);
    return at_most || at_least || HAS(self, eq) | HAS(self, equ);
}

static uint64_t convert(const step *self, uint64_t value) {
    value_type to = self->type, from = self->source_type;
    if (from.kind != 'f' && to.kind != 'f')
        return as_type(value, to);
    if (from.kind != 'f') {
        long double exact = from.kind == 's' ? (long double)(int64_t)value : (long double)value;
        return bits_of(to.bits == 32 ? (float)exact : (double)exact, to);
    }
    double real = real_of(value, from);
    real = HAS(self, rni) ? nearbyint(real) : HAS(self, rzi) ? trunc(real) : real;
    real = HAS(self, rmi) ? floor(real) : HAS(self, rpi) ? ceil(real) : real;
    if (to.kind == 'f')
        return bits_of(real, to);
    int bits = to.bits - (to.kind == 's');
    if (real >= ldexp(1, bits))
        return UINT64_MAX >> (64 - bits);
    if (real < 0)
        return to.kind == 's' ? (uint64_t)(int64_t)fmax(real, -ldexp(1, bits)) : 0;
    return isnan(real) ? 0 : (uint64_t)real;
}

/* A double is wide enough that rounding twice gives a float's own result, except in fma. */
static bool compute_real(value_type type, operation which, const uint64_t in[4], uint64_t *out) {
    double a = real_of(in[0], type), b = real_of(in[1], type), c = real_of(in[2], type), result;
    switch (which) {
    case OP_add:
        result = a + b;
        break;
    case OP_sub:
        result = a - b;
        break;
    case OP_mul:
        result = a * b;
        break;
    case OP_div:
        result = a / b;
        break;
    case OP_mad:
    case OP_fma:
        result = type.bits == 32 ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
        break;
    case OP_neg:
        result = -a;
        break;
    case OP_abs:
        result = fabs(a);
        break;
    case OP_min:
        result = fmin(a, b);
        break;
    case OP_max:
        result = fmax(a, b);
        break;
    case OP_sqrt:
        result = sqrt(a);
        break;
    case OP_rcp:
        result = 1 / a;
        break;
    default:
        return false;
    }
    *out = bits_of(result, type);
    return true;
}

static uint64_t multiply(const step *self, uint64_t a, uint64_t b) {
    if (!HAS(self, hi))
        return a * b;
    unsigned_wide product = self->type.kind == 's'
                                ? (unsigned_wide)((signed_wide)(int64_t)a * (int64_t)b)
                                : (unsigned_wide)a * b;
    return (uint64_t)(product >> self->type.bits);
}

static uint64_t divide(value_type type, uint64_t a, uint64_t b) {
    if (b == 0)
        return UINT64_MAX;
    return type.kind == 's' ? (uint64_t)((signed_wide)(int64_t)a / (int64_t)b) : a / b;
}

static uint64_t shift_right(value_type type, uint64_t value, uint32_t count) {
    if (type.kind == 's')
        return (uint64_t)((int64_t)value >> min_u64(count, 63));
    return count < 64 ? value >> count : 0;
}

static uint64_t shift_left(uint64_t value, uint32_t count) {
    return count < 64 ? value << count : 0;
}

static uint64_t shift_funnel(const step *self, uint64_t pair, uint64_t count) {
    count = HAS(self, wrap) ? count % 32 : min_u64(count, 32);
    return HAS(self, l) ? pair << count >> 32 : pair >> count;
}

static uint64_t extract_field(value_type type, uint64_t value, uint8_t first, uint8_t length) {
    value_type field = {type.kind, length < type.bits ? length : type.bits};
    return length ? as_type(shift_right(type, value, first), field) : 0;
}

static uint64_t insert_field(uint64_t field, uint64_t value, uint8_t first, uint8_t length) {
    uint64_t mask = shift_left(shift_left(1, length) - 1, first);
    return (value & ~mask) | (shift_left(field, first) & mask);
}

static uint64_t permute(uint64_t pair, uint64_t selectors) {
    uint64_t result = 0;
    for (unsigned i = 0; i < 4; i++, selectors >>= 4) {
        uint64_t byte = pair >> (selectors & 7) * 8 & 255;
        result |= (selectors & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
    }
    return result;
}

static bool compute_bits(const step *self, operation which, const uint64_t in[4], uint64_t *out) {
    value_type type = self->type;
    uint64_t a = as_type(in[0], type), b = as_type(in[1], type), result;
    switch (which) {
    case OP_and:
        result = a & b;
        break;
    case OP_or:
        result = a | b;
        break;
    case OP_xor:
        result = a ^ b;
        break;
    case OP_not:
        result = ~a;
        break;
    case OP_shl:
        result = shift_left(a, (uint32_t)in[1]);
        break;
    case OP_shr:
        result = shift_right(type, a, (uint32_t)in[1]);
        break;
    case OP_shf:
        result = shift_funnel(self, b << 32 | a, (uint32_t)in[2]);
        break;
    case OP_bfe:
        result = extract_field(type, a, (uint8_t)in[1], (uint8_t)in[2]);
        break;
    case OP_bfi:
        result = insert_field(a, b, (uint8_t)in[2], (uint8_t)in[3]);
        break;
    case OP_prmt:
        result = permute(b << 32 | a, in[2]);
        break;
    case OP_popc:
        result = (uint64_t)__builtin_popcountll(a);
        break;
    case OP_clz:
        result = a ? (uint64_t)(__builtin_clzll(a) - 64 + type.bits) : type.bits;
        break;
    default:
        return false;
    }
    *out = as_type(result, type);
    return true;
}

static bool compute_integer(const step *self, operation which, const uint64_t in[4],
                            uint64_t *out) {
    value_type type = self->type;
    uint64_t a = as_type(in[0], type), b = as_type(in[1], type), result;
    switch (which) {
    case OP_add:
        result = a + b;
        break;
    case OP_sub:
        result = a - b;
        break;
    case OP_mul:
        result = multiply(self, a, b);
        break;
    case OP_mad:
        result = multiply(self, a, b) + in[2];
        break;
    case OP_div:
        result = divide(type, a, b);
        break;
    case OP_rem:
        result = a - divide(type, a, b) * b;
        break;
    case OP_neg:
        result = 0 - a;
        break;
    case OP_abs:
        result = (int64_t)a < 0 ? 0 - a : a;
        break;
    case OP_min:
        result = is_less(a, b, type) ? a : b;
        break;
    case OP_max:
        result = is_less(a, b, type) ? b : a;
        break;
    case OP_exch:
        result = b;
        break;
    case OP_cas:
        result = a == b ? in[2] : a;
        break;
    case OP_inc:
        result = a >= b ? 0 : a + 1;
        break;
    default:
        return compute_bits(self, which, in, out);
    }
    type.bits = (unsigned char)(type.bits << HAS(self, wide));
    *out = as_type(result, type);
    return true;
}

bool compute(const step *self, operation which, const uint64_t in[4], uint64_t *out) {
    if (which == OP_selp) {
        *out = in[2] & 1 ? in[0] : in[1];
    } else if (which == OP_cvt) {
        *out = convert(self, as_type(in[0], self->source_type));
    } else if (which == OP_setp) {
        *out = compare(self, as_type(in[0], self->type), as_type(in[1], self->type));
        const step logic = {.type = {'b', 1}};
        return !self->inner || compute_bits(&logic, self->inner, (uint64_t[4]){*out, in[2]}, out);
    } else {
        return self->type.kind == 'f' ? compute_real(self->type, which, in, out)
                                      : compute_integer(self, which, in, out);
    }
    return true;
}
