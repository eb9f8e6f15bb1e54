/* Cutting a launch into panels, so that a product streams although its second operand does not fit.
 *
 * A panel is some consecutive groups along the second dimension. To the planner it is an ordinary
 * launch, which streams along the cut. The arrays that follow the second dimension are replaced by
 * its parts: small whole arrays, which read the panel's bytes from the true ones. Every group still
 * runs once and does all of its own work, so no sum is split.
 *
 * The launch itself waits on the chain like any other, and so keeps its arrays alive and in order.
 * It owns the records of its panels, which run one by one when its turn has come. */
#include <stdlib.h>

#include "base/types.h"
#include "launch/panel.h"
#include "runtime/recording.h"
#include "runtime/team/team.h"

enum {
    /* Whole arrays within this share of the budget are not what keeps a launch from fitting. */
    HARMLESS_SHARE = 4,
    /* Wider panels send the other arrays over the bus less often, but leave less room for tiles.
     * The tiles keep this share of the memory that the narrowest panel leaves. */
    TILES_SHARE = 3,
    /* How many panels are still measured for a refusal, once one has not fitted. */
    MOST_MEASURED = 1024
};

/* ---- One panel */

/* Plans read a table where it is, and the engine cannot see writes to a region. */
static bool has_part(const bound_call *call, size_t index) {
    const use *use = call->arrays[index] ? launch_use_at(&call->record->launch, index) : NULL;
    const clause *clause = access_panel_clause(call->call.access, index);
    return use && clause && !use->writes && !use->constant && !call->tables[index].entries &&
           !array_of(use->array)->region && (clause->panel == PANEL_ROWS || clause->pitch.bytes);
}

bool panels_are_possible(const bound_call *call) {
    bool has_any = false;
    for (size_t i = 0; i < call->call.kernel->parameter_count; i++)
        has_any |= has_part(call, i);
    return has_any && !call->call.kernel->traits.waits;
}

/* The call of one panel. Its fields point at each other. */
typedef struct panel_call {
    bound_call call;
    engine_argument arguments[MAX_ARGUMENTS];
    char pitches[MAX_ARGUMENTS][sizeof(uint64_t)];
    uint64_t margins[MAX_ARGUMENTS];
    access_model access; /* only for a sample */
    panel_parts parts;   /* until the record takes them over */
} panel_call;

void panel_parts_free(panel_parts *self) {
    for (size_t i = 0; i < self->count; i++)
        array_free(self->items[i].part);
    free(self->items);
    *self = (panel_parts){0};
}

static spw_status add_part(panel_call *self, size_t index, strided_span bytes) {
    spw_array *source = self->arguments[index].array, *part;
    const uint64_t total = strided_bytes(bytes);
    spw_status status = spw_array_create(source->context, SPW_TYPE_UINT8, 1, &total, &part);
    if (status)
        return status;
    panel_parts *parts = &self->parts;
    if (!APPEND(parts->items, parts->count, parts->capacity, (array_part){part, source})) {
        array_free(part);
        return fail_no_memory();
    }
    store *packed;
    status = array_state_open_packed(&source->state, bytes, &packed);
    if (status)
        return status;
    array_state_finish(&part->state);
    part->first_byte = -bytes.first.begin;
    self->arguments[index].array = part;
    status = array_state_init_input(&part->state, &source->context->tier, packed);
    part->state.recurs = true;
    return status;
}

/* A sample puts its guards round a range, so it sees all of an array's rows. */
static spw_status replace_array(panel_call *self, const bound_call *whole, const grid *grid,
                                size_t index, bool is_sample) {
    const clause *clause = access_panel_clause(whole->call.access, index);
    panel_part found = {.bytes = strided_of(placement_all(whole->arrays[index]))};
    const uint64_t used_end = whole->model ? whole->model->used_ends[index] : UINT64_MAX;
    spw_status status = is_sample && clause->panel == PANEL_ROWS
                            ? SPW_OK
                            : panel_find_part(&whole->call, grid, index, used_end, &found);
    if (status)
        return status;
    self->margins[index] = found.margin;
    if (clause->panel == PANEL_COLUMNS) {
        const row_pitch *pitch = &clause->pitch;
        const number packed = {NUMBER_UNSIGNED,
                               .as_unsigned = span_bytes(found.bytes.first) / pitch->unit};
        /* It is no more than the true pitch, and so fits the argument's type. */
        (void)number_store(packed, whole->call.kernel->parameters[pitch->parameter].info.type,
                           self->pitches[index]);
        self->arguments[pitch->parameter].value = self->pitches[index];
    }
    return add_part(self, index, found.bytes);
}

static spw_status set_number(expression *self, int64_t value) {
    expression_free(self);
    return APPEND(self->steps, self->count, self->capacity, (step){PUSH_NUMBER, value})
               ? SPW_OK
               : fail_no_memory();
}

/* Within one panel, the rows of a clause along the second dimension are a fixed range. */
static spw_status fix_rows(panel_call *self, const bound_call *whole, const grid *grid) {
    const access_model *original = whole->call.access;
    self->access = *original;
    self->access.clauses = NULL;
    self->access.count = self->access.capacity = 0;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < original->count; i++) {
        const clause *each = &original->clauses[i];
        clause *copy = access_copy_clause(&self->access, each);
        if (!copy)
            return fail_no_memory();
        if (each->panel != PANEL_ROWS || !has_part(whole, each->parameter))
            continue;
        span rows;
        copy->whole = false;
        status = panel_rows(&whole->call, grid, each, &rows);
        if (!status)
            status = set_number(&copy->low, (int64_t)rows.begin);
        if (!status)
            status = set_number(&copy->high, (int64_t)rows.end - 1);
    }
    return status;
}

static void panel_call_finish(panel_call *self) {
    record_free(self->call.record);
    panel_parts_free(&self->parts);
    access_finish(&self->access);
}

/* Makes the call with its record. Finish the call, failed or not. */
static spw_status panel_call_init(panel_call *self, const bound_call *whole, span groups,
                                  bool is_sample) {
    const size_t count = whole->call.kernel->parameter_count;
    *self = (panel_call){0};
    memcpy(self->arguments, whole->arguments, count * sizeof *self->arguments);
    grid grid = whole->grid;
    grid.panel =
        (grid_panel){whole->call.access->second_dimension, groups.begin, span_bytes(groups)};
    spw_status status = is_sample ? fix_rows(self, whole, &grid) : SPW_OK;
    for (size_t i = 0; !status && i < count; i++)
        if (has_part(whole, i))
            status = replace_array(self, whole, &grid, i, is_sample);
    bound_call *call = &self->call;
    bound_call_init(call, whole->kernel, self->arguments);
    call->call.access = is_sample ? &self->access : whole->call.access;
    call->options = whole->options;
    call->grid = grid;
    call->corrections = whole->corrections;
    call->model = whole->model;
    /* Bounds mean the true arguments, whatever pitch the kernel is shown. */
    memcpy(call->values, whole->values, count * sizeof *call->values);
    memcpy(call->tables, whole->tables, count * sizeof *call->tables);
    const program *program;
    if (!status)
        status = bound_call_make_record(call, &program);
    if (status)
        return status;
    launch *launch = &call->record->launch;
    for (size_t i = 0; i < count; i++)
        if (self->margins[i])
            launch->uses[launch->links[i].use].margin = self->margins[i];
    call->record->parts = self->parts;
    self->parts = (panel_parts){0};
    return SPW_OK;
}

/* Gives the record of a panel that is to run. */
static spw_status make_panel(const bound_call *whole, span groups, record **result) {
    panel_call panel;
    spw_status status = panel_call_init(&panel, whole, groups, false);
    if (!status) {
        *result = panel.call.record;
        panel.call.record = NULL;
    }
    panel_call_finish(&panel);
    return status;
}

uint64_t panels_groups_across(const bound_call *call) {
    return call->grid.groups[call->call.access->second_dimension];
}

/* The second group has a neighbour on each side, and a false step has not yet led it far astray.
 * The middle one shows what a kernel does only away from the borders. */
spw_status panels_visit_samples(const bound_call *call, panel_visitor visit, void *user) {
    const uint64_t last = panels_groups_across(call) - 1, groups[] = {1, (last + 1) / 2, last, 0};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(groups); i++) {
        /* Few groups make some of these coincide. */
        if (groups[i] > last || (i + 1 < COUNT_OF(groups) && groups[i] == groups[i + 1]))
            continue;
        panel_call panel;
        status = panel_call_init(&panel, call, (span){groups[i], groups[i] + 1}, true);
        if (!status)
            status = visit(&panel.call, i + 1 == COUNT_OF(groups), user);
        panel_call_finish(&panel);
    }
    return status;
}

/* ---- Choosing the panels */

static limits device_limits(const spw_context *context) {
    limits limits = context->stream.pool.full_limits;
    limits.host_block = 0;
    return limits;
}

/* `least` is 0 if the launch fits, and otherwise the budget that it needs. */
static spw_status measure(const launch *launch, const limits *limits, uint64_t *least) {
    spw_status status = plan_check(launch, limits, least);
    if (!status)
        *least = 0;
    return status == SPW_ERROR_DEVICE_MEMORY ? SPW_OK : status;
}

/* The same for a panel of this width in the middle of the launch. */
static spw_status measure_width(const bound_call *call, uint64_t width, const limits *limits,
                                uint64_t *least) {
    const uint64_t first = (panels_groups_across(call) - width) / 2;
    record *panel = NULL;
    spw_status status = make_panel(call, (span){first, first + width}, &panel);
    if (!status)
        status = measure(&panel->launch, limits, least);
    record_free(panel);
    return status;
}

/* Other programs' launches are streamed only if they fit as they are, and a delegate divides a
 * launch itself. A compiled kernel cannot learn its panel. */
static bool may_have_panels(const bound_call *call) {
    const spw_context *context = call->kernel->context;
    const kernel_traits *traits = &call->call.kernel->traits;
    return call->grid.dimensions > 1 && !context->is_adopted && !context->delegate.launch &&
           !traits->generated && !traits->has_guessed_pointers;
}

spw_status panels_check_need(const bound_call *call, panel_need *need) {
    spw_context *context = call->kernel->context;
    launch *launch = &call->record->launch;
    const limits limits = device_limits(context);
    uint64_t whole_bytes = 0, least = 0;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        whole_bytes = add_or_max(whole_bytes, use->whole ? use->array->bytes : 0);
    *need = PANELS_NOT_NEEDED;
    if (!may_have_panels(call) ||
        whole_bytes <= min_u64(limits.budget / HARMLESS_SHARE, limits.block / 2))
        return SPW_OK;
    spw_status status = measure(launch, &limits, &least);
    if (status || !least)
        return status;
    status = budget_least_for(context, launch, NULL, &least);
    /* Where the device's memory is the host's, the default budget is only a preference. */
    bool is_preference = context->report.device->unified_memory && !context->options.memory;
    *need = least ? PANELS_NEEDED : is_preference ? PANELS_NOT_NEEDED : PANELS_IF_FASTER;
    return status;
}

static spw_status find_widest(const bound_call *call, uint64_t *width) {
    limits allowed = device_limits(call->kernel->context);
    const uint64_t budget = allowed.budget;
    uint64_t least = 0, too_wide = panels_groups_across(call) + 1;
    allowed.budget = 0;
    spw_status status = measure_width(call, 1, &allowed, &least);
    allowed.budget = budget - subtract_or_zero(budget, least) / TILES_SHARE;
    for (*width = 1; !status && *width + 1 < too_wide;) {
        const uint64_t tried = *width + (too_wide - *width) / 2;
        status = measure_width(call, tried, &allowed, &least);
        *(least ? &too_wide : width) = tried;
    }
    return status;
}

/* Each panel sends the streamed arrays over the bus. In host memory, an array that follows the
 * second dimension crosses it for each group along the cut instead. */
static bool saves_traffic(const bound_call *call, uint64_t count) {
    const launch *launch = &call->record->launch;
    double in_panels = 0, in_host = 0;
    for (size_t i = 0; i < launch->argument_count; i++) {
        const use *use = launch_use_at(launch, i);
        if (has_part(call, i))
            in_host += (double)use->array->bytes * (double)(launch_groups(launch) - 1);
        else if (use && !use->whole)
            in_panels += (double)use->array->bytes * (double)count;
    }
    return in_panels < in_host;
}

/* Gives the record `count` panels of equal widths. If some do not fit, it gets none, and its
 * `least_in_panels` is what the largest needs. */
static spw_status make_panels(const bound_call *call, uint64_t count) {
    record *whole = call->record, **end = &whole->panels;
    const uint64_t all = panels_groups_across(call), sampling_step = count / MOST_MEASURED | 1;
    spw_status status = SPW_OK;
    whole->least_in_panels = 0;
    for (uint64_t i = 0; !status && i < count; i += whole->least_in_panels ? sampling_step : 1) {
        uint64_t least = 0;
        status = make_panel(call, (span){all * i / count, all * (i + 1) / count}, end);
        if (status)
            break;
        status = budget_least_on_device(call->kernel->context, &(*end)->launch, &least);
        end = &(*end)->next_panel;
        whole->least_in_panels = max_u64(whole->least_in_panels, least);
    }
    if (status || whole->least_in_panels)
        record_free_panels(whole);
    return status;
}

spw_status panels_cut(const bound_call *call, panel_need need) {
    record *whole = call->record;
    const uint64_t all = panels_groups_across(call);
    uint64_t width = 1;
    spw_status status = find_widest(call, &width);
    for (; !status && !whole->panels && width; width /= 2) {
        if (need == PANELS_IF_FASTER && !saves_traffic(call, divide_up(all, width)))
            break;
        status = make_panels(call, divide_up(all, width));
    }
    /* The panels fetch the old values of what they write, so earlier launches must leave those. */
    for (size_t i = 0; whole->panels && i < whole->launch.use_count; i++)
        whole->launch.uses[i].filler = NULL;
    return status;
}

/* ---- Running them */

/* The stream counts each panel as a launch, but the caller is to see a share of one. */
typedef struct panel_progress {
    spw_context *context;
    double launches_done;
} panel_progress;

static spw_status proceed(void *user) {
    const panel_progress *self = user;
    spw_report *report = &self->context->report;
    const double counted = report->launches_done;
    report->launches_done = self->launches_done;
    spw_status status = context_proceed(self->context);
    report->launches_done = counted;
    return status;
}

/* The panels take the whole budget, and their parts read the host's values. Nothing writes the
 * arrays of those parts until all panels have run. */
static spw_status clear_devices(spw_context *context, const panel_parts *parts) {
    spw_status status = team_check_lead(context);
    for (size_t i = 0; !status && i < parts->count; i++)
        status = team_write_back(parts->items[i].source,
                                 placement_all(&parts->items[i].source->state.place));
    return status ? status : context_evict_all(context);
}

/* The planner takes any kernel to run at the speed of memory, and would shrink the tiles to keep a
 * little of each array for the next panel. A product needs large tiles far more. So each panel is
 * planned as a last launch, for all of whose arrays the caller waits. */
static spw_status run_panel(spw_context *context, const launch *whole, record *panel) {
    bool held[MAX_ARGUMENTS], wanted[MAX_ARGUMENTS];
    for (size_t i = 0; i < whole->use_count; i++) {
        placement *array = whole->uses[i].array;
        held[i] = array->held;
        wanted[i] = array->wanted;
        array->held = array->wanted = true;
    }
    panel->launch.number = whole->number;
    spw_status status = chain_run_alone(context, panel);
    for (size_t i = 0; i < whole->use_count; i++) {
        whole->uses[i].array->held = held[i];
        whole->uses[i].array->wanted = wanted[i];
    }
    return status;
}

void panel_parts_report(const panel_parts *self) {
    for (size_t i = 0; i < self->count; i++) {
        array_state *part = &self->items[i].part->state;
        if (part->last_place == SPW_PLACE_UNUSED)
            continue;
        part->last_place = part->last_place == SPW_PLACE_HOST ? SPW_PLACE_HOST : SPW_PLACE_STREAMED;
        array_take_traffic(self->items[i].source, part, true);
    }
}

spw_status panels_run(spw_context *context, record *whole) {
    stream *stream = &context->stream;
    const grid *grid = &whole->launch.grid;
    const double before = context->report.launches_done;
    panel_progress progress = {.context = context};
    spw_status status = clear_devices(context, &whole->panels->parts);
    if (!status && context->team)
        team_note_lead_alone(whole->kernel, "it is cut into panels");
    spw_status (*const usual)(void *) = stream->proceed;
    void *const usual_user = stream->user;
    stream->proceed = proceed;
    stream->user = &progress;
    while (!status && whole->panels) {
        record *panel = whole->panels;
        const grid_panel place = panel->launch.grid.panel;
        whole->panels = panel->next_panel;
        progress.launches_done =
            before + (double)place.first_group / (double)grid->groups[place.dimension];
        status = run_panel(context, &whole->launch, panel);
    }
    stream->proceed = usual;
    stream->user = usual_user;
    return status;
}
