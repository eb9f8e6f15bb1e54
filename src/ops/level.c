/* Writing the kernels of a reduction. */
#include "ops/level.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/sizes.h"
#include "base/types.h"

/* ---- The state of a reduction, and the functions on it */

static reducer choose_state(spw_reduction reduction, spw_type value, const kernel_target *target) {
    spw_type held = common_type(value, value);
    if (reduction == SPW_REDUCTION_MIN || reduction == SPW_REDUCTION_MAX)
        return (reducer){reduction, KEEPS_EXTREME, value, held, value, .bytes = type_bytes(held)};
    if (reduction == SPW_REDUCTION_ARGMIN || reduction == SPW_REDUCTION_ARGMAX)
        return (reducer){reduction, KEEPS_EXTREME_AND_INDEX, value,
                         held,      SPW_TYPE_INT64,          .bytes = 16};
    if (reduction == SPW_REDUCTION_SUM && !type_is_real(value)) {
        spw_type result = type_letter(value) == 'u' ? SPW_TYPE_UINT64 : SPW_TYPE_INT64;
        return (reducer){reduction, KEEPS_TOTAL, value, SPW_TYPE_UINT64, result, .bytes = 8};
    }
    held = target->doubles ? SPW_TYPE_FLOAT64 : SPW_TYPE_FLOAT32;
    if (reduction == SPW_REDUCTION_VAR || reduction == SPW_REDUCTION_STD)
        return (reducer){reduction, KEEPS_MOMENTS, value,
                         held,      held,          .bytes = 4 * type_bytes(held)};
    if (target->doubles && type_bytes(value) <= 4)
        return (reducer){reduction, KEEPS_TOTAL, value, held, SPW_TYPE_FLOAT64, .bytes = 8};
    size_t bytes = 2 * type_bytes(held);
    return (reducer){reduction, KEEPS_TOTAL_AND_ERROR, value,
                     held,      SPW_TYPE_FLOAT64,      .bytes = bytes};
}

reducer reducer_for(spw_reduction reduction, spw_type value, const kernel_target *target) {
    reducer self = choose_state(reduction, value, target);
    self.stored = self.result;
    return self;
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

static const char finished_as_real[] =
    "FUNCTION result_t finished(state_t a, long count) {\n"
    "    const held_t total = isfinite(a.error) ? a.total + a.error : a.total;\n"
    "    return IS_MEAN ? total / (held_t)count : total;\n"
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

/* The sums are those of the distances from a shift, which is at first one of the elements. Each
 * merge moves the shift to the mean. So no two large numbers cancel, however large the mean is. */
static const char moments[] =
    "typedef struct { held_t count, shift, sum, squares; } state_t;\n"
    "FUNCTION state_t empty(void) { state_t a = {0, 0, 0, 0}; return a; }\n"
    "FUNCTION state_t shifted(state_t a, held_t shift) {\n"
    "    const held_t by = a.shift - shift, sum = a.sum + a.count * by;\n"
    "    state_t b = {a.count, shift, sum, a.squares + by * (a.sum + sum)};\n"
    "    return b;\n"
    "}\n"
    "FUNCTION state_t merged(state_t a, state_t b) {\n"
    "    if (b.count == 0) return a;\n"
    "    if (a.count == 0) return b;\n"
    "    const held_t count = a.count + b.count;\n"
    "    const held_t mean = a.shift + (a.sum + b.sum + b.count * (b.shift - a.shift)) / count;\n"
    "    a = shifted(a, mean);\n"
    "    b = shifted(b, mean);\n"
    "    state_t both = {count, mean, a.sum + b.sum, a.squares + b.squares};\n"
    "    return both;\n"
    "}\n"
    "FUNCTION state_t with_value(state_t a, element_t x, long i) {\n"
    "    a.shift = a.count == 0 ? (held_t)x : a.shift;\n"
    "    const held_t distance = (held_t)x - a.shift;\n"
    "    a.count += 1;\n"
    "    a.sum += distance;\n"
    "    a.squares += distance * distance;\n"
    "    return a;\n"
    "}\n"
    "FUNCTION result_t finished(state_t a, long count) {\n"
    "    const held_t variance = (a.squares - a.sum * (a.sum / a.count)) / (held_t)count;\n"
    "    if (isfinite(a.sum) && !isfinite(variance)) return (held_t)FLOAT_OF(0x7f800000u);\n"
    "    return variance < 0 ? 0 : IS_STD ? sqrt(variance) : variance;\n"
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

/* Defines `state_t`, `result_t`, what write_stored does, and:
 *   empty()                        the state of no elements
 *   with_value(state, value, i)    adds an element
 *   merged(state, state)
 *   finished(state, count)         the result for a lane of so many elements */
static void write_reducer(const reducer *self, text *out) {
    bool lacks_doubles = self->keeps == KEEPS_TOTAL_AND_ERROR && self->held == SPW_TYPE_FLOAT32;
    bool in_thirds = lacks_doubles && !type_is_real(self->value);
    bool least = self->reduction == SPW_REDUCTION_MIN || self->reduction == SPW_REDUCTION_ARGMIN;
    bool as_bits = lacks_doubles && self->stored == SPW_TYPE_FLOAT64;
    spw_type result = as_bits ? SPW_TYPE_UINT64 : lacks_doubles ? self->held : self->result;
    text_printf(out, "typedef %s element_t;\ntypedef %s held_t;\ntypedef %s result_t;\n",
                variable_spelling(self->value), type_spelling(self->held),
                variable_spelling(result));
    write_stored(as_bits ? result : self->stored, result, out);
    text_printf(out, "#define IS_MEAN %d\n#define IS_STD %d\n#define RESULT(found) %s\n",
                self->reduction == SPW_REDUCTION_MEAN, self->reduction == SPW_REDUCTION_STD,
                self->gives_position ? "((found) - origin) / lanes % (total / lanes)" : "(found)");
    /* Mesa 22 gets the size of a struct wrong if it ends in padding. */
    if (self->keeps == KEEPS_EXTREME_AND_INDEX)
        text_printf(out, "typedef struct { long index; held_t value%s; } state_t;\n",
                    type_bytes(self->held) < sizeof(int64_t) ? ", padding" : "");
    if (self->keeps == KEEPS_TOTAL)
        text_printf(out, "%s", total);
    else if (self->keeps == KEEPS_TOTAL_AND_ERROR)
        text_printf(out, "%s%s%s", total_and_error,
                    in_thirds ? with_value_in_thirds : with_whole_value,
                    as_bits ? finished_as_bits : finished_as_real);
    else if (self->keeps == KEEPS_MOMENTS)
        text_printf(out, "%s", moments);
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
    WIDE_BLOCK = 16384,
    /* A section of so few elements or rows would leave most of a group idle. Its columns go to
     * single work-items, and a group takes sections of up to SHORT_BLOCKS elements in all. */
    SHORT_SECTION = 256,
    SHORT_COLUMN = 16,
    SHORT_BLOCKS = 4096
};

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

level level_make(const kernel_target *target, const reducer *reducer, const formula *formula,
                 uint64_t lanes, uint64_t section, uint64_t count) {
    bool is_short =
        section < count && (section <= SHORT_SECTION || section / lanes <= SHORT_COLUMN);
    level self = {target, reducer, formula, lanes,     section,
                  count,  ROWS,    lanes,   .pack = 1, .wide = lanes > target->group || is_short};
    if (self.wide) {
        self.rows = max_u64(WIDE_BLOCK / lanes, ROWS);
    } else {
        if (formula)
            self.pack = PACK_BYTES / formula_widest_bytes(formula);
        if (MOST_STATES % lanes)
            self.pack = min_u64(self.pack, MOST_STATES);
        uint64_t period = lanes / common_divisor(lanes, self.pack);
        self.row = round_down(target->group, period) * self.pack;
    }
    self.block = max_u64(min_u64(self.rows * self.row, section), 1);
    self.blocks = divide_up(section, self.block);
    return self;
}

/* Whether short blocks lie among the full ones, so that a block's start is not linear. */
static bool is_ragged(const level *self) {
    return self->section < self->count && self->section % self->block;
}

/* Bounds that are not linear can be shown to rise only if they follow a work-item's index, so
 * blocks then go by the work-items of dimension 1. */
static unsigned cut_of(const level *self) {
    return !self->by_rows && (self->wide || is_ragged(self));
}

spw_launch_options level_launch(const level *self, uint64_t count) {
    uint64_t width = self->target->group, height = 1;
    const size_t size = sizeof(spw_launch_options);
    if (self->by_rows)
        return (spw_launch_options){size, 1, {count}, {width}, .pad = true};
    if (cut_of(self) == 0)
        return (spw_launch_options){size, 1, {count * width}, .local = {width, 1, 1}};
    for (; self->wide && width / 2 >= self->lanes; width /= 2)
        height *= 2 * height * self->block <= SHORT_BLOCKS ? 2 : 1;
    const uint64_t across = self->wide ? round_up(self->lanes, width) : width;
    return (spw_launch_options){size, 2, {across, count}, {width, height, 1}, .pad = true};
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
    "#define PUT(to, at, state, lane) put(to, at, state, lane, lanes, total, origin)\n"
    "FUNCTION void put(GLOBAL unsigned char *to, long at, state_t state, long lane, long lanes,\n"
    "                  long total, long origin) {\n"
    "    if (total == 0)\n"
    "        ((GLOBAL state_t *)to)[at] = state;\n"
    "    else\n"
    "        ((GLOBAL stored_t *)to)[at] =\n"
    "            STORED(RESULT(finished(state, total / lanes + (lane < total % lanes))));\n"
    "}\n";

static const char find_block[] =
    "    const long own_block = first_block + (long)GROUP_INDEX(CUT) * height + (long)ITEM_ROW;\n"
    "    const long start = START(own_block), next = START(own_block + 1);\n"
    "    const long end = next < count ? next : count;\n"
    "    GLOBAL unsigned char *const to = out + own_block * out_bytes;\n";

static const char wide_body[] =
    "    const long lane = (long)GROUP_INDEX(0) * width + item;\n"
    "    if (lane >= lanes || own_block >= end_block) return;\n"
    "    state_t state = empty();\n"
    "    for (long at = start + lane; at < end; at += lanes) state = TAKE(state, at);\n"
    "    PUT(to, lane, state, lane);\n";

static const char row_body[] =
    "    const long own = (long)GROUP_INDEX(0) * GROUP + item;\n"
    "    if (own >= width) return;\n"
    "    state_t state = empty();\n"
    "    if (resumes) state = ((GLOBAL const state_t *)before)[before_first + own];\n"
    "    if (takes) state = TAKE(state, start + own);\n"
    "    PUT(out + out_first, own, state, first + own);\n";

/* A work-item sums its columns in registers. Entry k of `states` then belongs to lane k % LANES, so
 * folding at strides that are multiples of LANES keeps the lanes apart. */
static const char narrow_body[] =
    "    SHARED state_t states[ROW / PACK * STATES];\n"
    "    if (item < ROW / PACK) {\n"
    "        const long first = start + item * PACK;\n"
    "        state_t own[STATES];\n"
    "        EACH(k, STATES) own[k] = empty();\n"
    "        if (start + ROWS * ROW <= end) {\n"
    "            EACH(row, ROWS) {\n"
    "                const long at = first + row * ROW;\n"
    "                LOAD_PACKS(at)\n"
    "                EACH(k, PACK) own[k % STATES] = TAKE_PACKED(own[k % STATES], at, k);\n"
    "            }\n"
    "        } else {\n"
    "            for (long at = first; at < end; at += ROW) {\n"
    "                EACH(k, PACK)\n"
    "                    if (at + k < end) own[k % STATES] = TAKE(own[k % STATES], at + k);\n"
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
    "        PUT(to, item, state, item);\n"
    "    }\n";

/* With one lane, each of a work-item's additions waits for the one before. This body makes the same
 * additions in the same order as narrow_body, but with the loop over work-items innermost, where a
 * CPU can vectorise it. */
static const char serial_body[] =
    "    if (item) return;\n"
    "    state_t all[GROUP];\n"
    "    for (long c = 0; c < GROUP; c++) all[c] = empty();\n"
    "    for (long row = start; row < end; row += ROW) {\n"
    "        const long packs = (row + ROW <= end ? ROW : end - row) / PACK;\n"
    "        for (long c = 0; c < packs; c++) {\n"
    "            _Pragma(\"unroll\") for (long k = 0; k < PACK; k++)\n"
    "                all[c] = TAKE(all[c], row + c * PACK + k);\n"
    "        }\n"
    "        for (long at = row + packs * PACK; packs < GROUP && at < end; at++)\n"
    "            all[packs] = TAKE(all[packs], at);\n"
    "    }\n"
    "    for (long at = FOLDERS; at < GROUP; at += FOLDERS)\n"
    "        for (long k = 0; k < FOLDERS && at + k < GROUP; k++)\n"
    "            all[k] = merged(all[k], all[at + k]);\n"
    "    for (long k = 1; k < FOLDERS; k++) all[0] = merged(all[0], all[k]);\n"
    "    PUT(to, 0, all[0], 0);\n";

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

static void add_input(const level *self, const char *first, const char *end,
                      generated_kernel *kernel) {
    if (self->formula) {
        formula_add_parameters(self->formula, first, end, kernel);
        return;
    }
    char bounds[2][160];
    (void)snprintf(bounds[0], sizeof bounds[0], "%s * %zu", first, self->reducer->bytes);
    (void)snprintf(bounds[1], sizeof bounds[1], "%s * %zu", end, self->reducer->bytes);
    generated_add_bounded_array(kernel, "in", SPW_TYPE_UINT8, ACCESS_READ, bounds[0], bounds[1]);
}

static void add_row_parameters(const level *self, generated_kernel *kernel) {
    const strided_range before = {.first = {1, "before_first"},
                                  .step.times = 1,
                                  .length.times = 1,
                                  .row.times = (int64_t)self->reducer->bytes};
    const strided_range out = {
        .first = {1, "out_first"}, .step = {1, "each"}, .length = {1, "each"}};
    generated_add_longs(kernel, (const char *[]){"first", "width", "start", "takes", "before_first",
                                                 "out_first", "each", "resumes", NULL});
    add_input(self, "(start + i * takes)", "(start + i * takes + 1)", kernel);
    generated_add_array(kernel, "before", SPW_TYPE_UINT8, ACCESS_READ, &before);
    generated_add_array(kernel, "out", SPW_TYPE_UINT8, ACCESS_OVERWRITE, &out);
}

typedef struct block_start {
    char text[128];
} block_start;

/* The first element of a block, in words that serve both in code and in a bound. */
static block_start start_of(const level *self, const char *block) {
    block_start start;
    if (is_ragged(self))
        (void)snprintf(start.text, sizeof start.text, "((%s) * block - (%s) / blocks * shortfall)",
                       block, block);
    else
        (void)snprintf(start.text, sizeof start.text, "((%s) * block)", block);
    return start;
}

static void add_block_parameters(const level *self, generated_kernel *kernel) {
    const bool by_group = cut_of(self) == 0;
    const strided_range out = {by_group, .first = {1, "first_block"}, .step.times = 1,
                               .length.times = 1, .row = {1, "out_bytes"}};
    generated_add_longs(kernel,
                        (const char *[]){"count", "block", "blocks", "shortfall", "first_block",
                                         "end_block", "width", "height", "out_bytes", NULL});
    add_input(self, start_of(self, by_group ? "first_block + g" : "first_block + i").text,
              start_of(self, by_group ? "first_block + g + 1" : "first_block + i + 1").text,
              kernel);
    generated_add_array(kernel, "out", SPW_TYPE_UINT8, ACCESS_OVERWRITE, &out);
}

void level_write(const level *self, generated_kernel *kernel) {
    text *functions = &kernel->functions, *body = &kernel->body;
    generated_init(kernel, "reduce", cut_of(self));
    generated_add_longs(kernel, (const char *[]){"lanes", "total", "origin", NULL});
    if (self->by_rows)
        add_row_parameters(self, kernel);
    else
        add_block_parameters(self, kernel);
    write_sizes(self, functions);
    write_reducer(self->reducer, functions);
    if (self->formula)
        formula_write_functions(self->formula, self->pack,
                                self->section == self->count || self->section % self->pack == 0,
                                functions);
    text_printf(functions, "#define START(at) %s\n%s%s", start_of(self, "at").text,
                self->formula ? take_values : take_states, put);
    text_printf(body, "    const long item = ITEM_INDEX;\n%s", self->by_rows ? "" : find_block);
    if (self->wide)
        text_printf(body, "%s", self->by_rows ? row_body : wide_body);
    else if (self->lanes == 1 && self->formula)
        text_printf(body, "#if SPW_SERIAL\n%s#else\n%s#endif\n", serial_body, narrow_body);
    else
        text_printf(body, "%s", narrow_body);
}
