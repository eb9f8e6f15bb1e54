#include "launch/panel.h"

#include "base/pass_limits.h"
#include "base/wide.h"

spw_status panel_check_clauses(const call *call, const grid *grid) {
    const access_model *access = call->access;
    const items across = items_along(grid, access->second_dimension);
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < access->count; i++) {
        const clause *each = &access->clauses[i];
        if (!each->panel || each->evidence == EVIDENCE_INFERRED)
            continue;
        rule rule;
        uint64_t served = across.real;
        status = rule_init(&rule, call, each, across);
        if (!status && each->panel == PANEL_ROWS)
            status = rule_count_served(&rule, call, across, &served);
        if (!status && served < across.real)
            status = rule_refuse_length(&rule, call, across, served);
    }
    return status;
}

/* The bytes within which the bounds of a clause count. */
static uint64_t line_bytes(const call *call, const clause *clause) {
    return clause->panel == PANEL_COLUMNS ? clause->pitch.bytes
                                          : call->arrays[clause->parameter]->bytes;
}

static span rows_by_rule(const call *call, const grid *grid, const rule *rule) {
    const uint64_t size = grid->local[grid->panel.dimension];
    const uint64_t first = grid->panel.first_group * size;
    const uint64_t last = first + grid->panel.group_count * size - 1;
    const uint64_t lowest = rule_falls(rule) ? last : first, highest = first + last - lowest;
    const wide low = bound_at(&rule->low, lowest, lowest / size);
    const wide high = bound_at(&rule->high, highest, highest / size);
    const wide rows = divide_up(line_bytes(call, rule->clause), max_u64(rule->row_bytes, 1));
    const wide begin = wide_min(wide_max(low, 0), rows);
    return (span){(uint64_t)begin, (uint64_t)wide_min(wide_max(high + 1, begin), rows)};
}

spw_status panel_rows(const call *call, const grid *grid, const clause *clause, span *rows) {
    rule rule;
    spw_status status = rule_init(&rule, call, clause, items_along(grid, grid->panel.dimension));
    if (!status)
        *rows = rows_by_rule(call, grid, &rule);
    return status;
}

/* The packed pitch must be a whole number of units, and equal the true one modulo ALIGNMENT. */
static strided_span pack_columns(span columns, row_pitch pitch, uint64_t used_end) {
    const uint64_t step = pitch.unit / (uint64_t)wide_gcd(pitch.unit, ALIGNMENT) * ALIGNMENT;
    const uint64_t packed = pitch.bytes - round_down(pitch.bytes - span_bytes(columns), step);
    return (strided_span){{columns.begin, columns.begin + packed},
                          max_u64(divide_up(used_end, pitch.bytes), 1),
                          pitch.bytes};
}

spw_status panel_find_part(const call *call, const grid *grid, size_t parameter, uint64_t used_end,
                           panel_part *result) {
    const access_model *access = call->access;
    const clause *first = access_panel_clause(access, parameter);
    const items across = items_along(grid, grid->panel.dimension);
    const uint64_t line = line_bytes(call, first);
    span reach = {0, 0};
    uint64_t margin = 0;
    for (const clause *each = first; each < access->clauses + access->count; each++) {
        if (each->parameter != parameter)
            continue;
        rule rule;
        spw_status status = rule_init(&rule, call, each, across);
        if (status)
            return status;
        const span rows = rows_by_rule(call, grid, &rule);
        reach = span_hull(
            reach, (span){rows.begin * rule.row_bytes, min_u64(rows.end * rule.row_bytes, line)});
        margin = max_u64(margin, rule_margin(&rule, across, line));
    }
    reach =
        span_is_empty(reach) ? (span){0, 1} : (span){round_down(reach.begin, ALIGNMENT), reach.end};
    used_end = min_u64(used_end, call->arrays[parameter]->bytes);
    *result =
        (panel_part){first->panel == PANEL_COLUMNS ? pack_columns(reach, first->pitch, used_end)
                                                   : strided_of(reach),
                     margin};
    return SPW_OK;
}
