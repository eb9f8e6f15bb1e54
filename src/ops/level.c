#include "ops/level.h"

#include <inttypes.h>
#include <stdio.h>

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

level level_make(const target *target, const accumulator *accumulator, const formula *formula,
                 uint64_t lanes) {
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
    "    const long lane = across * GROUP + item, start = group * block;\n"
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

static void write_clauses(const level *self, text *out) {
    int cut = self->wide;
    char range[96];
    size_t state = self->accumulator->bytes, scale = self->formula ? 1 : state;
    if (self->by_rows)
        (void)snprintf(range, sizeof range, "(start+i0*takes)*%zu ... (start+i0*takes+1)*%zu-1",
                       scale, scale);
    else
        (void)snprintf(range, sizeof range, "g%d*block*%zu ... (g%d+1)*block*%zu-1", cut, scale,
                       cut, scale);
    text_printf(out, "// spillway: ");
    if (self->formula)
        formula_write_clauses(self->formula, range, out);
    else
        text_printf(out, "read in[%s], ", range);
    if (self->by_rows)
        text_printf(out,
                    "read before[first+i0][%zu], overwrite out[out_start+(first+i0)*each ... "
                    "out_start+(first+i0+1)*each-1]\n",
                    state);
    else
        text_printf(out, "overwrite out[g%d][out_bytes]\n", cut);
}

static void write_head(const level *self, text *out) {
    const dialect *dialect = dialect_of(self->target);
    int cut = self->wide && !self->by_rows;
    write_clauses(self, out);
    text_printf(out, "%s void reduce(", dialect->kernel);
    if (self->formula)
        formula_write_parameters(self->formula, self->target, out);
    else
        text_printf(out, "%sconst unsigned char *in, ", dialect->global);
    if (self->by_rows)
        text_printf(out, "%sconst unsigned char *before, ", dialect->global);
    text_printf(out,
                "%sunsigned char *out,\n    %s, long lanes, long total, long origin) "
                "{\n    const long item = (long)%s, group = (long)%s;\n",
                dialect->global,
                self->by_rows ? "long first, long width, long start, long takes, long out_start, "
                                "long each, long resumes"
                              : "long count, long block, long out_bytes",
                dialect->item, dialect->group[cut]);
    if (cut)
        text_printf(out, "    const long across = (long)%s;\n", dialect->group[0]);
}

void level_write(const level *self, text *out) {
    dialect_write_prelude(self->target, out);
    write_sizes(self, out);
    accumulator_write(self->accumulator, out);
    if (self->formula)
        formula_write_functions(self->formula, self->pack, out);
    text_printf(out, "%s%s", self->formula ? take_values : take_states, put);
    write_head(self, out);
    if (!self->wide)
        text_printf(out, "    SHARED state_t states[ROW / PACK * STATES];\n");
    if (self->lanes == 1 && self->formula && self->target->language == LANGUAGE_OPENCL)
        text_printf(out, "    if (SPW_SERIAL) {\n%s    } else {\n%s    }\n}\n", serial_body,
                    narrow_body);
    else if (self->by_rows)
        text_printf(out, "%s}\n", row_body);
    else
        text_printf(out, "%s}\n", self->wide ? wide_body : narrow_body);
}
