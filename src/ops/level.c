/* Writing the kernels of a reduction. */
#include "ops/level.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "base/types.h"

/* ---- The state of a reduction, and the functions on it */

reducer reducer_for(spw_reduction reduction, spw_type value, const kernel_target *target) {
    spw_type held = common_type(value, value);
    if (reduction == SPW_REDUCTION_MIN || reduction == SPW_REDUCTION_MAX)
        return (reducer){reduction, KEEPS_EXTREME, value, held, value, type_bytes(held)};
    if (reduction == SPW_REDUCTION_ARGMIN || reduction == SPW_REDUCTION_ARGMAX)
        return (reducer){reduction, KEEPS_EXTREME_AND_INDEX, value, held, SPW_TYPE_INT64, 16};
    if (reduction == SPW_REDUCTION_SUM && !type_is_real(value)) {
        spw_type result = type_letter(value) == 'u' ? SPW_TYPE_UINT64 : SPW_TYPE_INT64;
        return (reducer){reduction, KEEPS_TOTAL, value, SPW_TYPE_UINT64, result, 8};
    }
    held = target->doubles ? SPW_TYPE_FLOAT64 : SPW_TYPE_FLOAT32;
    if (target->doubles && type_bytes(value) <= 4)
        return (reducer){reduction, KEEPS_TOTAL, value, held, SPW_TYPE_FLOAT64, 8};
    size_t bytes = 2 * type_bytes(held);
    return (reducer){reduction, KEEPS_TOTAL_AND_ERROR, value, held, SPW_TYPE_FLOAT64, bytes};
}

static const char total[] =
    "typedef held_t state_t;\n"
    "FUNCTION state_t empty(void) { return 0; }\n"
    "FUNCTION state_t merged(state_t a, state_t b) { return a + b; }\n"
    "FUNCTION state_t with_value(state_t a, element_t x, long i) { return a + (held_t)x; }\n"
    "FUNCTION result_t finished(state_t a, long count) {\n"
    "    return IS_MEAN ? (result_t)a / (result_t)count : (result_t)a;\n"
    "}\n";

/* Knuth's two-sum finds each addition's rounding error exactly. `total` stays the plain sum, so
 * infinities and NaN come out of it as they would without compensation. */
static const char total_and_error[] =
    "typedef struct { held_t total, error; } state_t;\n"
    "FUNCTION state_t empty(void) { state_t a = {0, 0}; return a; }\n"
    "FUNCTION state_t plus(state_t a, held_t x) {\n"
    "    const held_t total = a.total + x, taken = total - a.total;\n"
    "    a.error += (a.total - (total - taken)) + (x - taken);\n"
    "    a.total = total;\n"
    "    return a;\n"
    "}\n"
    "FUNCTION state_t merged(state_t a, state_t b) {\n"
    "    a.error += b.error;\n"
    "    return plus(a, b.total);\n"
    "}\n";

static const char with_whole_value[] =
    "FUNCTION state_t with_value(state_t a, element_t x, long i) { return plus(a, (held_t)x); }\n";

/* An integer is added in three parts of 22 bits, each of which a float holds exactly. */
static const char with_value_in_thirds[] =
    "FUNCTION state_t with_value(state_t a, element_t x, long i) {\n"
    "    const long low = (long)(x % 0x400000), rest = (long)(x / 0x400000);\n"
    "    a = plus(a, (float)(rest / 0x400000) * 0x1p44f);\n"
    "    a = plus(a, (float)(rest % 0x400000) * 0x1p22f);\n"
    "    return plus(a, (float)low);\n"
    "}\n";

static const char finished_in_double[] =
    "FUNCTION result_t finished(state_t a, long count) {\n"
    "    const double total = isfinite(a.error) ? a.total + a.error : a.total;\n"
    "    return IS_MEAN ? total / (double)count : total;\n"
    "}\n";

/* The result is a float64 on every device, so one without doubles builds its bits from integers:
 * the two floats become a 62-bit significand, which long division shares among the count. */
static const char finished_as_bits[] =
    "FUNCTION result_t finished(state_t a, long count) {\n"
    "    if (isfinite(a.error)) {\n"
    "        const state_t first = {a.total, 0};\n"
    "        a = plus(first, a.error);\n"
    "    }\n"
    "    if (isnan(a.total) || (IS_MEAN && count == 0)) return 0x7ff8ul << 48;\n"
    "    const unsigned long sign = a.total < 0 ? 1ul << 63 : 0;\n"
    "    if (isinf(a.total)) return sign | 0x7ff0ul << 48;\n"
    "    if (a.total == 0) return 0;\n"
    "    const int scale = 60 - ilogb(a.total);\n"
    "    const float error = isfinite(a.error) ? a.error : 0;\n"
    "    const unsigned long sum = abs((long)ldexp(a.total, scale) + (long)ldexp(error, scale));\n"
    "    const unsigned long divisor = IS_MEAN ? count : 1;\n"
    "    unsigned long digits = sum / divisor, rest = sum % divisor;\n"
    "    long exponent = 1023 + 62 - scale;\n"
    "    for (; digits < 1ul << 62; exponent--) {\n"
    "        digits = 2 * digits + (2 * rest >= divisor);\n"
    "        rest = 2 * rest >= divisor ? 2 * rest - divisor : 2 * rest;\n"
    "    }\n"
    "    return sign | (((unsigned long)(exponent - 1) << 52) + ((digits + 512) >> 10));\n"
    "}\n";

/* A NaN beats every number, as in NumPy. */
static const char extreme[] =
    "typedef held_t state_t;\n"
    "FUNCTION state_t empty(void) { return WORST; }\n"
    "FUNCTION state_t merged(state_t a, state_t b) { return b BEATS a || b != b ? b : a; }\n"
    "FUNCTION state_t with_value(state_t a, element_t x, long i) { return merged(a, x); }\n"
    "FUNCTION result_t finished(state_t a, long count) { return (result_t)a; }\n";

static const char extreme_and_index[] =
    "FUNCTION state_t empty(void) { state_t a = {0x7fffffffffffffffl, WORST}; return a; }\n"
    "FUNCTION state_t merged(state_t a, state_t b) {\n"
    "    const int a_nan = a.value != a.value, b_nan = b.value != b.value;\n"
    "    const int tied = (a.value == b.value) | (a_nan & b_nan);\n"
    "    const int beats = (b.value BEATS a.value) | (b_nan & !a_nan);\n"
    "    const int b_wins = beats | (tied & (b.index < a.index));\n"
    "    a.index = b_wins ? b.index : a.index;\n"
    "    a.value = b_wins ? b.value : a.value;\n"
    "    return a;\n"
    "}\n"
    "FUNCTION state_t with_value(state_t a, element_t x, long i) {\n"
    "    state_t b = {i, x};\n"
    "    return merged(a, b);\n"
    "}\n"
    "FUNCTION result_t finished(state_t a, long count) { return a.index; }\n";

/* Defines `state_t` and `result_t`, and:
 *   empty()                        the state of no elements
 *   with_value(state, value, i)    adds an element
 *   merged(state, state)
 *   finished(state, count)         the result for a lane of so many elements */
static void write_reducer(const reducer *self, text *out) {
    bool lacks_doubles = self->keeps == KEEPS_TOTAL_AND_ERROR && self->held == SPW_TYPE_FLOAT32;
    bool in_thirds = lacks_doubles && !type_is_real(self->value);
    bool least = self->reduction == SPW_REDUCTION_MIN || self->reduction == SPW_REDUCTION_ARGMIN;
    text_printf(out, "typedef %s element_t;\ntypedef %s held_t;\ntypedef %s result_t;\n",
                type_spelling(self->value), type_spelling(self->held),
                type_spelling(lacks_doubles ? SPW_TYPE_UINT64 : self->result));
    text_printf(out, "#define IS_MEAN %d\n", self->reduction == SPW_REDUCTION_MEAN);
    /* Mesa 22 gets the size of a struct wrong if it ends in padding. */
    if (self->keeps == KEEPS_EXTREME_AND_INDEX)
        text_printf(out, "typedef struct { long index; held_t value%s; } state_t;\n",
                    type_bytes(self->held) < sizeof(int64_t) ? ", padding" : "");
    if (self->keeps == KEEPS_TOTAL)
        text_printf(out, "%s", total);
    else if (self->keeps == KEEPS_TOTAL_AND_ERROR)
        text_printf(out, "%s%s%s", total_and_error,
                    in_thirds ? with_value_in_thirds : with_whole_value,
                    lacks_doubles ? finished_as_bits : finished_in_double);
    else
        text_printf(out, "#define BEATS %c\n#define WORST %s\n%s", least ? '<' : '>',
                    type_limit(self->held, least),
                    self->keeps == KEEPS_EXTREME ? extreme : extreme_and_index);
}

/* ---- The kernel of one level */

enum {
    /* Eight loads in flight for each work-item fill any bus, and blocks of 32 KiB still fit a
     * small budget. */
    ROWS = 8,
    /* More states for each work-item would not fit every device's local memory. */
    MOST_STATES = 4,
    WIDE_BLOCK = 16384
};

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

level level_make(const kernel_target *target, const reducer *reducer, const formula *formula,
                 uint64_t lanes) {
    level self = {target, reducer, formula, lanes, ROWS, lanes, 1, .wide = lanes > target->group};
    if (self.wide) {
        self.rows = max_u64(WIDE_BLOCK / lanes, ROWS);
        return self;
    }
    if (formula)
        self.pack = PACK_BYTES / formula_widest_bytes(formula);
    if (MOST_STATES % lanes)
        self.pack = min_u64(self.pack, MOST_STATES);
    uint64_t period = lanes / common_divisor(lanes, self.pack);
    self.row = round_down(target->group, period) * self.pack;
    return self;
}

spw_launch_options level_launch(const level *self, uint64_t count) {
    uint64_t group = self->target->group;
    const size_t size = sizeof(spw_launch_options);
    if (self->by_rows)
        return (spw_launch_options){size, 1, {count}, {group}, .pad = true};
    if (self->wide)
        return (spw_launch_options){
            size, 2, {round_up(self->lanes, group), count}, .local = {group, 1, 1}};
    return (spw_launch_options){size, 1, {count * group}, .local = {group, 1, 1}};
}

static const char take_values[] =
    "#define TAKE(state, at) with_value(state, VALUE_AT(at), origin + (at))\n"
    "#define TAKE_PACKED(state, at, k) with_value(state, PACKED_VALUE(at, k), origin + (at) + (k))"
    "\n";

static const char take_states[] =
    "#define TAKE(state, at) merged(state, ((GLOBAL const state_t *)in)[at])\n"
    "#define LOAD_PACKS(at)\n"
    "#define TAKE_PACKED(state, at, k) TAKE(state, at)\n";

static const char put[] =
    "FUNCTION void put(GLOBAL unsigned char *to, long lane, state_t state, long lanes, long total) "
    "{\n"
    "    if (total == 0)\n"
    "        ((GLOBAL state_t *)to)[lane] = state;\n"
    "    else\n"
    "        ((GLOBAL result_t *)to)[lane] =\n"
    "            finished(state, total / lanes + (lane < total % lanes));\n"
    "}\n";

static const char wide_body[] =
    "    const long lane = (long)GROUP_INDEX(0) * GROUP + item, start = group * block;\n"
    "    const long end = start + block < count ? start + block : count;\n"
    "    if (lane >= lanes) return;\n"
    "    state_t state = empty();\n"
    "    for (long at = start + lane; at < end; at += lanes) state = TAKE(state, at);\n"
    "    put(out + group * out_bytes, lane, state, lanes, total);\n";

static const char row_body[] = "    const long own = group * GROUP + item, lane = first + own;\n"
                               "    if (own >= width) return;\n"
                               "    state_t state = empty();\n"
                               "    if (resumes) state = ((GLOBAL const state_t *)before)[lane];\n"
                               "    if (takes) state = TAKE(state, start + own);\n"
                               "    put(out + out_start, lane, state, lanes, total);\n";

/* A work-item sums its columns in registers. Entry k of `states` then belongs to lane k % LANES, so
 * folding at strides that are multiples of LANES keeps the lanes apart. */
static const char narrow_body[] =
    "    SHARED state_t states[ROW / PACK * STATES];\n"
    "    if (item < ROW / PACK) {\n"
    "        const long start = group * (ROWS * ROW), first = start + item * PACK;\n"
    "        state_t own[STATES];\n"
    "        EACH(k, STATES) own[k] = empty();\n"
    "        if (start + ROWS * ROW <= count) {\n"
    "            EACH(row, ROWS) {\n"
    "                const long at = first + row * ROW;\n"
    "                LOAD_PACKS(at)\n"
    "                EACH(k, PACK) own[k % STATES] = TAKE_PACKED(own[k % STATES], at, k);\n"
    "            }\n"
    "        } else {\n"
    "            for (long at = first; at < count; at += ROW) {\n"
    "                EACH(k, PACK)\n"
    "                    if (at + k < count) own[k % STATES] = TAKE(own[k % STATES], at + k);\n"
    "            }\n"
    "        }\n"
    "        EACH(k, STATES) states[item * STATES + k] = own[k];\n"
    "    }\n"
    "    BARRIER;\n"
    "    if (item < FOLDERS) {\n"
    "        state_t state = states[item];\n"
    "        EACH(k, (ROW / PACK * STATES - 1) / FOLDERS) {\n"
    "            const long other = item + (k + 1) * FOLDERS;\n"
    "            if (other < ROW / PACK * STATES) state = merged(state, states[other]);\n"
    "        }\n"
    "        states[item] = state;\n"
    "    }\n"
    "    BARRIER;\n"
    "    if (item < LANES) {\n"
    "        state_t state = states[item];\n"
    "        EACH(k, FOLDERS / LANES - 1) state = merged(state, states[item + (k + 1) * LANES]);\n"
    "        put(out + group * out_bytes, item, state, LANES, total);\n"
    "    }\n";

/* With one lane, each of a work-item's additions waits for the one before. This body makes the same
 * additions in the same order as narrow_body, but with the loop over work-items innermost, where a
 * CPU can vectorise it. */
static const char serial_body[] =
    "    if (item) return;\n"
    "    const long start = group * (ROWS * ROW);\n"
    "    state_t all[GROUP];\n"
    "    for (long c = 0; c < GROUP; c++) all[c] = empty();\n"
    "    for (long row = start; row < start + ROWS * ROW && row < count; row += ROW) {\n"
    "        const long packs = (row + ROW <= count ? ROW : count - row) / PACK;\n"
    "        for (long c = 0; c < packs; c++) {\n"
    "            _Pragma(\"unroll\") for (long k = 0; k < PACK; k++)\n"
    "                all[c] = TAKE(all[c], row + c * PACK + k);\n"
    "        }\n"
    "        for (long at = row + packs * PACK; packs < GROUP && at < count; at++)\n"
    "            all[packs] = TAKE(all[packs], at);\n"
    "    }\n"
    "    for (long at = FOLDERS; at < GROUP; at += FOLDERS)\n"
    "        for (long k = 0; k < FOLDERS && at + k < GROUP; k++)\n"
    "            all[k] = merged(all[k], all[at + k]);\n"
    "    for (long k = 1; k < FOLDERS; k++) all[0] = merged(all[0], all[k]);\n"
    "    put(out + group * out_bytes, 0, all[0], 1, total);\n";

static void define(const char *name, uint64_t value, text *out) {
    text_printf(out, "#define %s %" PRIu64 "\n", name, value);
}

static void write_sizes(const level *self, text *out) {
    define("GROUP", self->target->group, out);
    if (self->wide)
        return;
    uint64_t states = self->pack % self->lanes ? self->pack : self->lanes;
    /* `folders` work-items for each lane fold the states of a group. The states are folded in two
     * steps of about equal length, which needs only two barriers. */
    uint64_t folders = 1, entries = self->row / self->pack * states;
    while (folders * folders * self->lanes < entries &&
           (folders + 1) * self->lanes <= self->target->group)
        folders++;
    define("LANES", self->lanes, out);
    define("ROWS", self->rows, out);
    define("ROW", self->row, out);
    define("PACK", self->pack, out);
    define("STATES", states, out);
    define("FOLDERS", folders * self->lanes, out);
}

static void add_parameters(const level *self, generated_kernel *kernel) {
    static const char *const for_blocks[] = {"count", "block", "out_bytes", NULL};
    static const char *const for_rows[] = {"first",     "width", "start",   "takes", "out_start",
                                           "out_first", "each",  "resumes", NULL};
    int64_t state = (int64_t)self->reducer->bytes, scale = self->formula ? 1 : state;
    strided_range in = {.by_group = true, .step = {scale, "block"}, .length = {scale, "block"}};
    strided_range out = {
        .by_group = true, .step.times = 1, .length.times = 1, .row = {1, "out_bytes"}};
    generated_add_longs(kernel, self->by_rows ? for_rows : for_blocks);
    generated_add_longs(kernel, (const char *[]){"lanes", "total", "origin", NULL});
    if (self->by_rows) {
        in = (strided_range){
            .first = {scale, "start"}, .step = {scale, "takes"}, .length.times = scale};
        out =
            (strided_range){.first = {1, "out_first"}, .step = {1, "each"}, .length = {1, "each"}};
    }
    if (self->formula)
        formula_add_parameters(self->formula, &in, kernel);
    else
        generated_add_array(kernel, "in", SPW_TYPE_UINT8, ACCESS_READ, &in);
    const strided_range before = {
        .first = {1, "first"}, .step.times = 1, .length.times = 1, .row.times = state};
    if (self->by_rows)
        generated_add_array(kernel, "before", SPW_TYPE_UINT8, ACCESS_READ, &before);
    generated_add_array(kernel, "out", SPW_TYPE_UINT8, ACCESS_OVERWRITE, &out);
}

void level_write(const level *self, generated_kernel *kernel) {
    text *functions = &kernel->functions, *body = &kernel->body;
    unsigned cut = self->wide && !self->by_rows;
    generated_init(kernel, "reduce", cut);
    add_parameters(self, kernel);
    write_sizes(self, functions);
    write_reducer(self->reducer, functions);
    if (self->formula)
        formula_write_functions(self->formula, self->pack, functions);
    text_printf(functions, "%s%s", self->formula ? take_values : take_states, put);
    text_printf(body, "    const long item = ITEM_INDEX, group = GROUP_INDEX(%u);\n", cut);
    if (self->wide)
        text_printf(body, "%s", self->by_rows ? row_body : wide_body);
    else if (self->lanes == 1 && self->formula)
        text_printf(body, "#if SPW_SERIAL\n%s#else\n%s#endif\n", serial_body, narrow_body);
    else
        text_printf(body, "%s", narrow_body);
}
