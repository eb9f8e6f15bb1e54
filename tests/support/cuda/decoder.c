/* From the words of an opcode to a step. With any word that is not known here, it is OP_UNKNOWN. */
#include "steps.h"

/* These change nothing where one thread runs at a time, and floats round to the nearest. */
static const char harmless[] =
    "global const nc ca cg cs cv lu wb wt volatile relaxed acquire release acq_rel sc "
    "weak cta gl gpu sys uni sync aligned idx rn approx full L1::evict_last L1::no_allocate "
    "L2::128B";

#define QUOTE(word) #word,
static const char *const operations[] = {"", OPERATIONS(QUOTE)};
static const char *const modifiers[] = {MODIFIERS(QUOTE)};

static size_t index_of(substring word, const char *const *words, size_t count) {
    size_t i = 0;
    while (i < count && !substring_is(word, words[i]))
        i++;
    return i;
}

static bool add_word(step *self, substring word) {
    size_t named = index_of(word, operations, COUNT_OF(operations));
    size_t modifier = index_of(word, modifiers, COUNT_OF(modifiers));
    if (named < COUNT_OF(operations)) {
        *(self->operation ? &self->inner : &self->operation) = (operation)named;
    } else if (modifier < COUNT_OF(modifiers)) {
        self->modifiers |= UINT64_C(1) << modifier;
    } else if (is_among(word, "pred b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64")) {
        self->source_type =
            word.start[0] == 'p'
                ? (value_type){'b', 1}
                : (value_type){word.start[0], (unsigned char)strtoul(word.start + 1, NULL, 10)};
        self->type = self->type.bits ? self->type : self->source_type;
    } else if (!is_among(word, harmless)) {
        return false;
    }
    return self->operation;
}

static step decode(substring opcode) {
    step made = {0};
    const char *end = opcode.start + opcode.length;
    for (substring word = {opcode.start, 0}; word.start < end; word.start += word.length + 1) {
        for (word.length = 0; word.start + word.length < end && word.start[word.length] != '.';)
            word.length++;
        if (!add_word(&made, word))
            return (step){0};
    }
    return made;
}

step *steps_decode(const ptx_module *ptx) {
    step *steps = zeroed(ptx->instruction_count * sizeof *steps);
    for (size_t i = 0; i < ptx->instruction_count; i++)
        steps[i] = decode(ptx->instructions[i].opcode);
    return steps;
}
