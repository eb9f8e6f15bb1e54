/* PTX instructions as the interpreter runs them. A value is 64 bits, whatever its type. */
#ifndef SPILLWAY_CUDA_STEPS_H
#define SPILLWAY_CUDA_STEPS_H

#include "modules.h"

/* The words that an opcode may start with, and those that may follow besides types. */
// clang-format off
#define OPERATIONS(X) \
    X(mov) X(ld) X(ldu) X(st) X(cvta) X(atom) X(red) X(bra) X(brx) X(call) X(ret) X(exit) \
    X(trap) X(bar) X(barrier) X(membar) X(fence) X(setp) X(selp) X(cvt) X(add) X(sub) X(mul) \
    X(mad) X(fma) X(div) X(rem) X(neg) X(abs) X(min) X(max) X(and) X(or) X(xor) X(not) X(shl) \
    X(shr) X(shf) X(bfe) X(bfi) X(prmt) X(popc) X(clz) X(sqrt) X(rcp) X(exch) X(cas) X(inc)
#define MODIFIERS(X) \
    X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(lo) X(ls) X(hi) X(hs) X(equ) X(neu) X(ltu) X(leu) \
    X(gtu) X(geu) X(num) X(nan) X(wide) X(to) X(l) X(r) X(wrap) X(rni) X(rzi) X(rmi) X(rpi) \
    X(param) X(local) X(shared) X(v2) X(v4)
// clang-format on

typedef enum operation {
    OP_UNKNOWN,
#define ENUMERATE(word) OP_##word,
    OPERATIONS(ENUMERATE)
#undef ENUMERATE
} operation;

enum {
#define ENUMERATE(word) MODIFIER_##word,
    MODIFIERS(ENUMERATE)
#undef ENUMERATE
};

#define HAS(step, word) (((step)->modifiers >> MODIFIER_##word) & 1)

typedef struct value_type {
    char kind; /* b, u, s or f; a predicate is one bit */
    unsigned char bits;
} value_type;

typedef struct step {
    operation operation;
    operation inner; /* as in atom.add and setp.lt.and */
    uint64_t modifiers;
    value_type type, source_type; /* they differ only in cvt */
} step;

/* Cuts a value to its type, and extends the sign of a signed one. */
static inline uint64_t as_type(uint64_t value, value_type type) {
    unsigned spare = (64U - type.bits) % 64;
    return type.kind == 's' ? (uint64_t)((int64_t)(value << spare) >> spare)
                            : value << spare >> spare;
}

/* Does arithmetic on up to four values. False if the operation is none that it knows. */
bool compute(const step *self, operation which, const uint64_t in[4], uint64_t *out);

#endif
