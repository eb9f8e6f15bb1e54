#include "analysis/analysis.h"

#include <stdlib.h>

#include "analysis/search.h"

#define ALL_DIMENSIONS 7U

struct analysis {
    text code; /* the module points into it */
    ptx_module module;
    graph graph;
    const parameter *parameters;
    size_t parameter_count;
    parameter_facts *parameter_facts;
    kernel_facts facts;
    uint64_t most_work;
};

/* ---- Facts */

/* A loop waits if it polls memory and leaves by what it finds. One that repeats a compare-and-swap
 * until its own update succeeds needs no other group, so what it finds in that array is no poll. */
static const node *find_wait(const graph *self, uint32_t header) {
    const node *poll = NULL;
    origin_set polled = 0, retried = 0;
    bool leaves_by_poll = false;
    for (uint32_t b = header; b <= self->blocks[header].last_member; b++) {
        const block *each = &self->blocks[b];
        if (!block_is_in_loop(self, b, header))
            continue;
        for (const node *at = &self->nodes[each->first_node]; at < &self->nodes[each->end_node];
             at++) {
            origin_set reach = node_reach(at) & GLOBAL_ORIGINS;
            if (at->retries) {
                retried |= reach;
            } else if (at->is_volatile && at->kind != NODE_STORE && reach) {
                polled |= reach;
                poll = at;
            }
            leaves_by_poll |= at->polls && !(block_is_in_loop(self, each->next, header) &&
                                             block_is_in_loop(self, each->taken, header));
        }
    }
    return leaves_by_poll && polled & ~retried ? poll : NULL;
}

static void find_position_line(analysis *self) {
    for (size_t i = 0; !self->facts.position_line.file && i < self->graph.node_count; i++) {
        const node *each = &self->graph.nodes[i];
        if (each->kind == NODE_ID && (each->detail == ID_GLOBAL || each->detail == ID_GROUP))
            self->facts.position_line = source_line_at(&self->module, each->location);
    }
}

static void find_facts(analysis *self) {
    const graph *graph = &self->graph;
    find_position_line(self);
    for (const node *each = graph->nodes; each < graph->nodes + graph->node_count; each++) {
        if (each->kind != NODE_ADDRESS || each->detail != ORIGIN_VARIABLE)
            continue;
        uint32_t parameter = graph->objects[each->offset / VARIABLE_PITCH].parameter;
        if (parameter != NO_INDEX)
            self->parameter_facts[parameter].steers = true;
    }
    for (uint32_t b = 0; !self->facts.waits && b < graph->block_count; b++) {
        const node *poll = graph->blocks[b].is_header ? find_wait(graph, b) : NULL;
        self->facts.waits = poll;
        self->facts.wait_line =
            poll ? source_line_at(&self->module, poll->location) : (source_line){0};
    }
}

/* What is known of a register that may name a dimension. */
typedef struct dimension_holder {
    bool is_assigned, is_reassigned;
    unsigned char dimension; /* as a bit, or 0 if it is unknown */
} dimension_holder;

static unsigned dimensions_named(const dimension_holder *registers, node_input value) {
    if (value.source == NO_INDEX)
        return (uint64_t)value.number < 3 ? 1U << value.number : ALL_DIMENSIONS;
    const dimension_holder *held = &registers[value.source];
    return held->dimension && !held->is_reassigned ? held->dimension : ALL_DIMENSIONS;
}

/* The argument of a call such as get_global_size(0) arrives through a chain of copies. */
static spw_status find_asked_sizes(const graph *self, unsigned *asked) {
    dimension_holder *registers = calloc(self->register_count + 1, sizeof *registers);
    if (!registers)
        return fail_no_memory();
    for (size_t i = 0; i < self->node_count; i++) {
        if (self->nodes[i].result == NO_INDEX)
            continue;
        dimension_holder *held = &registers[self->nodes[i].result];
        held->is_reassigned = held->is_assigned;
        held->is_assigned = true;
    }
    *asked = 0;
    for (size_t i = 0; i < self->node_count; i++) {
        const node *each = &self->nodes[i];
        if (each->kind == NODE_COPY && each->result != NO_INDEX)
            registers[each->result].dimension =
                (unsigned char)dimensions_named(registers, each->inputs[0]);
        else if (each->kind == NODE_ID &&
                 (each->detail == ID_GROUP_COUNT || each->detail == ID_GLOBAL_SIZE))
            *asked |= dimensions_named(registers, each->inputs[0]);
    }
    free(registers);
    return SPW_OK;
}

static spw_status build_graph(analysis *self, const kernel_ptx *code) {
    graph *graph = &self->graph;
    spw_status status =
        graph_lower(graph, &self->module, code, self->parameters, self->parameter_count);
    self->facts.asks_size = ALL_DIMENSIONS;
    if (!status && !graph->is_too_large)
        status = find_asked_sizes(graph, &self->facts.asks_size);
    if (!status && !graph->is_too_large)
        status = graph_trace_origins(graph, self->parameters, self->parameter_facts);
    if (!status && !graph->is_too_large)
        status = graph_trace_addresses(graph, &self->facts, self->parameter_facts);
    if (!status && !graph->is_too_large)
        status = graph_trace_pitches(graph, self->parameters, self->parameter_facts);
    if (!status)
        status = graph_find_flow(graph);
    if (!status && !graph->is_too_large)
        find_facts(self);
    for (size_t i = 0; graph->is_too_large && i < self->parameter_count; i++)
        self->parameter_facts[i] = (parameter_facts){.reads = true,
                                                     .writes = true,
                                                     .gives_index = true,
                                                     .is_inspected = true,
                                                     .accumulates = ACCESS_READ};
    self->facts.is_complete = !graph->is_too_large;
    return status;
}

spw_status analysis_create(const kernel_ptx *code, const parameter *parameters,
                           size_t parameter_count, analysis **result) {
    analysis *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->most_work = MOST_WORK;
    self->parameters = parameters;
    self->parameter_count = parameter_count;
    self->facts.parameters = self->parameter_facts =
        calloc(parameter_count + 1, sizeof *self->parameter_facts);
    text_append(&self->code, text_string(&code->code), code->code.length);
    spw_status status = self->parameter_facts ? text_status(&self->code) : fail_no_memory();
    if (!status)
        status = ptx_read(text_string(&self->code), self->code.length, &self->module);
    if (!status)
        status = build_graph(self, code);
    if (status)
        analysis_destroy(self);
    else
        *result = self;
    return status;
}

void analysis_destroy(analysis *self) {
    if (!self)
        return;
    graph_finish(&self->graph);
    ptx_finish(&self->module);
    text_free(&self->code);
    free(self->parameter_facts);
    free(self->facts.orders_pointers);
    free(self);
}

const kernel_facts *analysis_facts(const analysis *self) {
    return &self->facts;
}

void analysis_limit_work(analysis *self, uint64_t work) {
    self->most_work = min_u64(work, MOST_WORK);
}

/* ---- Footprints */

void footprint_set_finish(footprint_set *self) {
    for (size_t i = 0; self->pointers && i < self->count; i++)
        free(self->pointers[i].bands);
    free(self->pointers);
    *self = (footprint_set){0};
}

/* Past the limits, each pointer may do anywhere whatever it may do at all. */
static spw_status give_up(const analysis *self, const grid *grid, footprint_set *result) {
    for (size_t i = 0; i < self->parameter_count; i++) {
        const parameter_facts *facts = &self->parameter_facts[i];
        pointer_footprint *each = &result->pointers[i];
        free(each->bands);
        *each = (pointer_footprint){0};
        band everywhere = band_everywhere(grid);
        everywhere.writes = facts->writes;
        everywhere.doubt = DOUBT_LIMIT;
        if (self->parameters[i].info.kind == SPW_PARAMETER_ARRAY &&
            (facts->reads || facts->writes) &&
            !APPEND(each->bands, each->band_count, each->band_capacity, everywhere))
            return fail_no_memory();
    }
    for (unsigned d = 0; d < 3; d++)
        result->work_end[d] = result->write_end[d] = grid->groups[d] * grid->local[d];
    result->reaches_corner = true;
    return SPW_OK;
}

static void interpret_part(const analysed_launch *launch, range groups, range items,
                           interpreter *run) {
    const analysis *self = launch->analysis;
    *run = (interpreter){&self->graph, launch->scalars, self->parameters,       launch->grid,
                         groups,       items,           .algebra = run->algebra};
    run->algebra.most_work = self->most_work;
    run->algebra.gave_up |= self->graph.is_too_large;
    if (!run->algebra.gave_up)
        interpreter_run(run);
}

void interpret_launch(const analysed_launch *launch, interpreter *run) {
    const grid *grid = launch->grid;
    interpret_part(launch, (range){0, grid->groups[grid->cut] - 1},
                   (range){0, grid->local[grid->cut] - 1}, run);
}

static spw_status run_part(const analysis *self, const void *const *scalars, const grid *grid,
                           range groups, range items, footprint_set *result) {
    *result =
        (footprint_set){.pointers = calloc(self->parameter_count + 1, sizeof *result->pointers),
                        .count = self->parameter_count};
    if (!result->pointers)
        return fail_no_memory();
    interpreter run = {0};
    interpret_part(&(analysed_launch){self, scalars, grid}, groups, items, &run);
    if (!run.algebra.gave_up)
        footprints_find(&run, result);
    spw_status status = run.algebra.lacks_memory ? fail_no_memory()
                        : run.algebra.gave_up    ? give_up(self, grid, result)
                                                 : SPW_OK;
    result->work = run.algebra.work;
    interpreter_finish(&run);
    return status;
}

spw_status analysis_run(const analysis *self, const void *const *scalars, const grid *grid,
                        footprint_set *result) {
    return run_part(self, scalars, grid, (range){0, grid->groups[grid->cut] - 1},
                    (range){0, grid->local[grid->cut] - 1}, result);
}

spw_status analysis_run_items(const analysis *self, const void *const *scalars, const grid *grid,
                              uint64_t group, span items, footprint_set *result) {
    return run_part(self, scalars, grid, (range){group, group}, (range){items.begin, items.end - 1},
                    result);
}
