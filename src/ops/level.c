#include "ops/level.h"

#include <inttypes.h>

#include "base/sizes.h"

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

level level_make(const kernel_target *target, const accumulator *accumulator,
                 const formula *formula, uint64_t lanes) {
    level self = {target, accumulator, formula, lanes,
                  ROWS,   lanes,       1,       .wide = lanes > target->group};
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

spw_launch_options level_launch(const level *self, uint64_t blocks) {
    uint64_t group = self->target->group;
    spw_launch_options options = {sizeof options, 1, {blocks * group}, .local = {group, 1, 1}};
    if (self->wide) {
        options.dimensions = 2;
        options.global[0] = round_up(self->lanes, group);
        options.global[1] = blocks;
    }
    return options;
}

spw_launch_options level_launch_row(const level *self, uint64_t width) {
    return (spw_launch_options){
        sizeof(spw_launch_options), 1, {width}, {self->target->group}, .pad = true};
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

/* With one lane, each of a work-item's additions waits for the last. This makes the same ones in
 * the same order, with the loop over work-items innermost, where a CPU can vectorise it. */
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

/* Two folds of about equal length need only two barriers. */
static uint64_t folders_for(const level *self, uint64_t entries) {
    uint64_t each = 1;
    while (each * each * self->lanes < entries && (each + 1) * self->lanes <= self->target->group)
        each++;
    return each * self->lanes;
}

static void write_sizes(const level *self, text *out) {
    define("GROUP", self->target->group, out);
    if (self->wide)
        return;
    uint64_t states = self->pack % self->lanes ? self->pack : self->lanes;
    define("LANES", self->lanes, out);
    define("ROWS", self->rows, out);
    define("ROW", self->row, out);
    define("PACK", self->pack, out);
    define("STATES", states, out);
    define("FOLDERS", folders_for(self, self->row / self->pack * states), out);
}

static void add_parameters(const level *self, generated_kernel *kernel) {
    static const char *const for_blocks[] = {"count", "block", "out_bytes", NULL};
    static const char *const for_rows[] = {"first",     "width", "start",   "takes", "out_start",
                                           "out_first", "each",  "resumes", NULL};
    int64_t state = (int64_t)self->accumulator->bytes, scale = self->formula ? 1 : state;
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
    accumulator_write(self->accumulator, functions);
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
