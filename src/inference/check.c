/* Checking a declaration against the footprints of a launch.
 *
 * Only an access whose address is known exactly refutes a clause. One that is in doubt, such as an
 * index from data, leaves the clause unproved, since its author may know more than the analysis. */
#include <inttypes.h>

#include "base/settings.h"
#include "inference/fit.h"
#include "inference/steps.h"
#include "launch/rule.h"

enum {
    /* Bounds that are not linear are compared piece by piece. */
    MOST_PIECES = 1 << 14,
    MOST_RULES = 16,
    /* After this many runs of the analysis on parts of a group, a band is believed. */
    MOST_RETRIES = 64
};

/* Later ones are worse. */
typedef enum clause_verdict {
    CLAUSE_PROVED,
    CLAUSE_UNPROVED,
    CLAUSE_REFUTED
} clause_verdict;

static clause_verdict worse(clause_verdict a, clause_verdict b) {
    return a > b ? a : b;
}

/* The check of one pointer's clauses. */
typedef struct pointer_check {
    const inquiry *asked;
    const grid *grid;
    size_t index;
    const char *name;
    band_choice bands;
    rule rules[MOST_RULES];
    size_t rule_count;
    bool reads_anywhere, writes_anywhere, writes, has_other_ranges;
    access_mode accumulates;
    unsigned pieces, retries, cleared_count;
    uint64_t suspect; /* the latest group in which a band leaves the declared ranges */
    uint64_t cleared[MOST_RETRIES]; /* suspects that stay within them after all */

    clause_verdict range, mode, overwrite;
    source_line line; /* of the worst finding */
    const band *overflow;
} pointer_check;

static void read_clauses(pointer_check *self) {
    const call *call = self->asked->call;
    const access_model *declared = call->access;
    for (const clause *each = declared->clauses; each < declared->clauses + declared->count;
         each++) {
        if (each->parameter != self->index)
            continue;
        self->writes |= access_writes(each->mode);
        self->reads_anywhere |= each->whole;
        self->writes_anywhere |= each->whole && access_writes(each->mode);
        self->accumulates = access_accumulates(each->mode) ? each->mode : self->accumulates;
        if (each->whole)
            continue;
        bool is_comparable =
            !declared->wraps && (!each->outer_count || each->panel) &&
            !expression_looks_up(&each->low, ANY_TABLE) &&
            !expression_looks_up(&each->high, ANY_TABLE) && self->rule_count < MOST_RULES &&
            !rule_init(&self->rules[self->rule_count], call, each, items_of(self->grid));
        self->rule_count += is_comparable;
        self->has_other_ranges |= !is_comparable;
    }
}

/* ---- Ranges. `side` is 1 for the upper edge and -1 for the lower, and all bytes are multiplied by
 * it, so that beyond is always above. */

static wide declared_edge(const pointer_check *self, const rule *rule, int side, uint64_t group) {
    uint64_t size = self->grid->local[self->grid->cut];
    uint64_t item = group * size + ((side > 0) != rule_falls(rule) ? size - 1 : 0);
    return side > 0 ? ((wide)bound_at(&rule->high, item, group) + 1) * rule->row_bytes - 1
                    : -(wide)bound_at(&rule->low, item, group) * rule->row_bytes;
}

/* A band's straight edge passes outside the steps of a quotient such as `y / 2`, by less than a
 * row. With `is_lenient`, a bound that is not linear is allowed that much. */
static bool is_within(const pointer_check *self, const band *piece, int side, bool is_lenient) {
    if (band_highest(piece) < 0 || band_lowest(piece) >= self->bands.array_bytes ||
        band_width(piece) <= 0)
        return true;
    const edge edge = side > 0 ? piece->high : piece->low;
    wide first = side * edge_at(edge, piece->first_group);
    wide last = side * edge_at(edge, piece->last_group);
    wide clipped = wide_min(wide_max(first, last), side > 0 ? self->bands.array_bytes - 1 : 0);
    for (const rule *rule = self->rules; rule < self->rules + self->rule_count; rule++) {
        if (piece->writes && !rule->writes)
            continue;
        bool is_linear = rule->low.linear && rule->high.linear;
        wide slack = is_lenient && !is_linear ? (wide)rule->row_bytes - 1 : 0;
        wide first_limit = declared_edge(self, rule, side, piece->first_group) + slack;
        wide last_limit = declared_edge(self, rule, side, piece->last_group) + slack;
        if (clipped <= wide_min(first_limit, last_limit) ||
            (is_linear && first <= first_limit && last <= last_limit))
            return true;
    }
    return false;
}

static clause_verdict check_edge(pointer_check *self, band piece, int side) {
    if (is_within(self, &piece, side, false))
        return CLAUSE_PROVED;
    band before = piece, after = piece;
    if (piece.first_group == piece.last_group || self->pieces++ > MOST_PIECES) {
        before.last_group = piece.first_group;
        after.first_group = piece.last_group;
        bool begins_within = is_within(self, &before, side, true);
        if (begins_within && is_within(self, &after, side, true))
            return CLAUSE_UNPROVED;
        self->suspect = begins_within ? piece.last_group : piece.first_group;
        return CLAUSE_REFUTED;
    }
    before.last_group = piece.first_group + (piece.last_group - piece.first_group) / 2;
    after.first_group = before.last_group + 1;
    clause_verdict first = check_edge(self, before, side);
    return first == CLAUSE_REFUTED ? first : worse(first, check_edge(self, after, side));
}

static bool is_unrestricted(const pointer_check *self, const band *each) {
    return each->writes ? self->writes_anywhere : self->reads_anywhere;
}

/* A band may be wider than its accesses. So the search for a work-item that strays goes on in ever
 * smaller parts of the group, whose bands are ever more exact. If the search cannot be finished,
 * some work-item is taken to stray. */
static bool items_stray(pointer_check *self, uint64_t group, span items) {
    if (self->retries == MOST_RETRIES)
        return true;
    self->retries++;
    footprint_set part;
    bool failed = analysis_run_items(self->asked->analysis, self->asked->request->scalars,
                                     self->grid, group, items, &part) != SPW_OK;
    bool strays = false;
    for (size_t i = 0; !failed && !strays && i < part.pointers[self->index].band_count; i++) {
        const band *each = &part.pointers[self->index].bands[i];
        failed = each->doubt == DOUBT_LIMIT;
        strays = !each->doubt && !is_unrestricted(self, each) &&
                 !(is_within(self, each, 1, true) && is_within(self, each, -1, true));
    }
    footprint_set_finish(&part);
    uint64_t middle = items.begin + span_bytes(items) / 2;
    return failed || (strays && (middle == items.begin ||
                                 items_stray(self, group, (span){items.begin, middle}) ||
                                 items_stray(self, group, (span){middle, items.end})));
}

static bool group_strays(pointer_check *self, uint64_t group) {
    for (unsigned i = 0; i < self->cleared_count; i++)
        if (self->cleared[i] == group)
            return false;
    if (items_stray(self, group, (span){0, self->grid->local[self->grid->cut]}))
        return true;
    self->cleared[self->cleared_count++] = group;
    return false;
}

static clause_verdict check_band(pointer_check *self, const band *each) {
    if (is_unrestricted(self, each))
        return CLAUSE_PROVED;
    if (self->has_other_ranges || !band_is_bounded(each))
        return CLAUSE_UNPROVED;
    clause_verdict verdict = check_edge(self, *each, 1);
    if (verdict != CLAUSE_REFUTED)
        verdict = worse(verdict, check_edge(self, *each, -1));
    if (verdict != CLAUSE_REFUTED)
        return verdict;
    /* A false step shows best in the last group. */
    bool is_certain =
        !each->doubt && (self->range == CLAUSE_REFUTED || group_strays(self, self->suspect) ||
                         group_strays(self, each->last_group));
    return is_certain ? CLAUSE_REFUTED : CLAUSE_UNPROVED;
}

static void check_bands(pointer_check *self) {
    for (const band *each = band_next(&self->bands, NULL); each;
         each = band_next(&self->bands, each)) {
        bool is_stray_write = each->writes && !self->writes;
        clause_verdict *kept = is_stray_write ? &self->mode : &self->range;
        clause_verdict verdict = !is_stray_write         ? check_band(self, each)
                                 : band_is_bounded(each) ? CLAUSE_REFUTED
                                                         : CLAUSE_UNPROVED;
        if (verdict == CLAUSE_REFUTED && *kept != CLAUSE_REFUTED && self->mode != CLAUSE_REFUTED)
            self->line = each->line;
        *kept = worse(*kept, verdict);
        if (verdict && each->doubt == DOUBT_OVERFLOW && !self->overflow)
            self->overflow = each;
    }
}

/* ---- Modes */

static clause_verdict check_accumulator(const pointer_check *self) {
    const parameter_facts *facts = &self->asked->facts->parameters[self->index];
    if (facts->accumulates == self->accumulates || !self->bands.footprint->band_count)
        return CLAUSE_PROVED;
    /* To look at a minimum or a maximum before updating it is a common way to save atomics. */
    return access_accumulates(facts->accumulates) ||
                   (self->accumulates == ACCESS_SUM && facts->is_inspected)
               ? CLAUSE_REFUTED
               : CLAUSE_UNPROVED;
}

/* The bytes of the array that the rule gives to the real work-items. */
static span declared_span(const pointer_check *self, const rule *rule) {
    const items items = items_of(self->grid);
    uint64_t lowest = rule_falls(rule) ? items.real - 1 : 0, highest = items.real - 1 - lowest;
    wide begin = (wide)bound_at(&rule->low, lowest, lowest / items.group_size) * rule->row_bytes;
    wide end =
        ((wide)bound_at(&rule->high, highest, highest / items.group_size) + 1) * rule->row_bytes;
    return (span){(uint64_t)wide_min(wide_max(begin, 0), self->bands.array_bytes),
                  (uint64_t)wide_min(wide_max(end, 0), self->bands.array_bytes)};
}

static clause_verdict check_overwrite(pointer_check *self, const clause *claim) {
    const pointer_footprint *footprint = self->bands.footprint;
    span claimed = {0, self->bands.array_bytes};
    bool is_known = false;
    for (const rule *rule = self->rules; rule < self->rules + self->rule_count; rule++) {
        if (rule->clause != claim)
            continue;
        /* The engine uploads a range with gaps anyway. */
        if (rule_has_gaps(rule, items_of(self->grid)))
            return CLAUSE_PROVED;
        claimed = declared_span(self, rule);
        is_known = true;
    }
    if (!span_bytes(claimed) ||
        (footprint->filled.begin <= claimed.begin && footprint->filled.end >= claimed.end))
        return CLAUSE_PROVED;
    band_choice writes = self->bands;
    writes.reads = false;
    wide lowest = claimed.end, highest = -1;
    for (const band *each = band_next(&writes, NULL); each; each = band_next(&writes, each)) {
        if (each->doubt == DOUBT_OVERFLOW)
            return CLAUSE_UNPROVED;
        lowest = wide_min(lowest, band_lowest(each));
        highest = wide_max(highest, band_highest(each));
    }
    /* The last element may end in padding, as a vector of three does. */
    wide element = inquiry_parameter(self->asked, self->index)->info.element_bytes;
    bool stops_short = is_known && (lowest > claimed.begin || highest + element < claimed.end);
    return footprint->keeps_values || stops_short ? CLAUSE_REFUTED : CLAUSE_UNPROVED;
}

static void check_pointer(pointer_check *self) {
    const access_model *declared = self->asked->call->access;
    read_clauses(self);
    if (access_accumulates(self->accumulates))
        self->mode = check_accumulator(self);
    else
        check_bands(self);
    for (const clause *each = declared->clauses; each < declared->clauses + declared->count; each++)
        if (each->parameter == self->index && each->mode == ACCESS_OVERWRITE && !each->whole)
            self->overwrite = worse(self->overwrite, check_overwrite(self, each));
    if (self->range == CLAUSE_REFUTED || self->line.file)
        return;
    const pointer_footprint *footprint = self->bands.footprint;
    if (self->overwrite == CLAUSE_REFUTED && footprint->keeps_values)
        self->line = footprint->keeping_line;
    else if (footprint->band_count)
        self->line = footprint->bands[0].line;
}

/* ---- Consequences */

static bool moves_by_another_step(const pointer_check *self) {
    uint64_t size = self->grid->local[self->grid->cut];
    wide found = (wide)self->bands.footprint->strides[self->grid->cut] * size;
    return self->range == CLAUSE_REFUTED && found && self->rule_count &&
           self->grid->groups[self->grid->cut] > 1 &&
           declared_edge(self, self->rules, 1, 1) - declared_edge(self, self->rules, 1, 0) != found;
}

/* An index that wraps in a long array is a mistake that no window can make up for. Only the frames
 * of an extent keep it small. */
static spw_status refuse_overflow(const inquiry *asked, size_t index, const band *overflow,
                                  call_model *model) {
    const spw_parameter *parameter = &inquiry_parameter(asked, index)->info;
    const call *call = asked->call;
    uint64_t elements = inquiry_array_bytes(asked, index) / parameter->element_bytes;
    if (!overflow || !call->arrays[index] || elements <= MOST_NARROW_ELEMENTS ||
        model->access.has_extent || call->options->allow_narrow_indices)
        return SPW_OK;
    if (call->access->has_extent) {
        model->overflows = true;
        return SPW_OK;
    }
    const source_line position = asked->facts->position_line;
    text message = {0};
    source_line_print(overflow->line, &message);
    text_printf(&message,
                "this 32-bit index would overflow, since %s has %" PRIu64 " elements. Widen it",
                parameter->name, elements);
    if (position.file && position.line != overflow->line.line)
        text_printf(&message, " from %s:%u on", position.file, position.line);
    set_message("%s, as in `long i = %s`, or declare `extent`, which keeps indices small. If it "
                "cannot overflow, give %s",
                text_string(&message),
                call->kernel->language == LANGUAGE_CUDA
                    ? "(long)blockIdx.x * blockDim.x + threadIdx.x"
                    : "get_global_id(0)",
                setting_name(SETTING_NARROW_INDICES));
    text_free(&message);
    return SPW_ERROR_SOURCE;
}

/* A signed index wraps to far before its array. One that wraps but stays within the array gives
 * what a plain launch gives. */
static const band *find_negative_overflow(const pointer_footprint *footprint) {
    for (size_t i = 0; i < footprint->band_count; i++)
        if (footprint->bands[i].doubt == DOUBT_OVERFLOW &&
            band_lowest(&footprint->bands[i]) < -(wide)GIB)
            return &footprint->bands[i];
    return NULL;
}

static bool is_corrected(const pointer_check *self) {
    corrections allowed = self->asked->request->corrections;
    return allowed == CORRECT_ALL ||
           (allowed == CORRECT_OVERWRITES && self->range != CLAUSE_REFUTED &&
            self->mode != CLAUSE_REFUTED);
}

static void report_finding(const pointer_check *self, const access_model *used, size_t first,
                           text *out) {
    source_line_print(self->line, out);
    text_printf(out, "%s ", self->asked->call->kernel->name);
    if (self->mode == CLAUSE_REFUTED && access_accumulates(self->accumulates))
        text_printf(out, "does more with %s than its declared `reduce`", self->name);
    else if (self->mode == CLAUSE_REFUTED)
        text_printf(out, "may write %s, which is declared `read`", self->name);
    else if (self->range == CLAUSE_REFUTED)
        text_printf(out, "may use %s outside its declared range", self->name);
    else
        text_printf(out, "may skip or read elements of %s, which is declared `overwrite`",
                    self->name);
    if (is_corrected(self)) {
        const access_model own = {.clauses = used->clauses + first, .count = used->count - first};
        text_printf(out, ", so it runs with `");
        access_print(&own, self->asked->call->kernel->parameters, out);
        text_printf(out, "`");
    } else if (self->mode == CLAUSE_REFUTED && !access_accumulates(self->accumulates)) {
        text_printf(out, "; such writes are lost unless it is declared `write`");
    }
    text_printf(out, "\n");
}

static spw_status keep_clauses(const pointer_check *self, access_model *model) {
    const access_model *declared = self->asked->call->access;
    const corrections allowed = self->asked->request->corrections;
    bool corrects_overwrite = self->overwrite == CLAUSE_REFUTED && allowed != CORRECT_NOTHING;
    bool is_proved = !self->range && !self->mode && (!self->overwrite || corrects_overwrite);
    for (const clause *each = declared->clauses; each < declared->clauses + declared->count;
         each++) {
        if (each->parameter != self->index)
            continue;
        clause *kept = access_copy_clause(model, each);
        if (!kept)
            return fail_no_memory();
        kept->evidence = is_proved ? EVIDENCE_PROVED : EVIDENCE_NONE;
        if ((self->mode == CLAUSE_REFUTED && allowed == CORRECT_ALL) ||
            (each->mode == ACCESS_OVERWRITE && corrects_overwrite))
            kept->mode = ACCESS_WRITE;
        if (kept->mode != ACCESS_READ)
            kept->panel = PANEL_NONE;
        text cause = {0};
        source_line_print(self->line, &cause);
        text_printf(&cause, "%s", each->text ? each->text : self->name);
        kept->cause = cause.bytes;
        if (text_status(&cause))
            return fail_no_memory();
    }
    return SPW_OK;
}

static pointer_check check_of(const inquiry *asked, const survey *seen, size_t index) {
    pointer_check self = {asked, &seen->grid, index, inquiry_parameter(asked, index)->info.name,
                          .bands = {&seen->footprints.pointers[index],
                                    inquiry_array_bytes(asked, index), .reads = true,
                                    .writes = true}};
    check_pointer(&self);
    return self;
}

/* Under an extent, no inferred range would move with the frames. */
static spw_status add_pointer(const inquiry *asked, const survey *seen, size_t index,
                              call_model *model) {
    const access_model *declared = asked->call->access;
    access_model *used = &model->access;
    const pointer_footprint *footprint = &seen->footprints.pointers[index];
    spw_status status = refuse_overflow(asked, index, find_negative_overflow(footprint), model);
    if (status)
        return status;
    if (!access_declares(declared, index))
        return used->has_extent ? derive_mode(asked, index, used)
                                : derive_clauses(asked, seen, index, used);
    const pointer_check self = check_of(asked, seen, index);
    bool corrects = asked->request->corrections == CORRECT_ALL;
    bool is_refuted = self.range == CLAUSE_REFUTED || self.mode == CLAUSE_REFUTED;
    bool has_lost_extent = declared->has_extent && !used->has_extent;
    size_t first = used->count;
    status = refuse_overflow(asked, index, self.overflow, model);
    if (!status)
        status = has_lost_extent || (corrects && is_refuted && !used->has_extent)
                     ? derive_clauses(asked, seen, index, used)
                     : keep_clauses(&self, used);
    if (!status && (is_refuted || self.overwrite == CLAUSE_REFUTED)) {
        model->overrules |= corrects;
        report_finding(&self, used, first, &model->findings);
    }
    return status ? status : text_status(&model->findings);
}

spw_status check_declaration(const inquiry *asked, const survey *seen, call_model *model,
                             declaration_check *result) {
    const kernel_description *kernel = asked->call->kernel;
    const access_model *declared = asked->call->access;
    *result = (declaration_check){0};
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        if (!access_declares(declared, i))
            continue;
        const pointer_check each = check_of(asked, seen, i);
        result->refutes_range |= each.range == CLAUSE_REFUTED;
        result->refutes_step |= moves_by_another_step(&each);
    }
    access_model *used = &model->access;
    *used = *declared;
    used->clauses = NULL;
    used->count = used->capacity = 0;
    used->dimension = seen->grid.cut;
    /* Frames rest on the declared ranges, so they fall with any of those. */
    if (result->refutes_range && asked->request->corrections == CORRECT_ALL)
        used->has_extent = used->wraps = false;
    /* The order of the clauses gives that of the arrays in messages. */
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < declared->count; i++) {
        size_t parameter = declared->clauses[i].parameter, first = 0;
        while (declared->clauses[first].parameter != parameter)
            first++;
        if (first == i)
            status = add_pointer(asked, seen, parameter, model);
    }
    return status;
}
