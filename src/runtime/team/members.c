/* Opening a team's devices, losing them, and adding up what they did. */
#include "runtime/team/members.h"

#include <stdlib.h>

#include "base/system.h"

/* Each device has its own clock. The device's first event has only just ended when it is delivered,
 * which ties that clock to the host's. */
static void take_event(void *member, const spw_trace_event *timed) {
    struct member *self = member;
    const spw_options *options = &self->team->context->options;
    if (self->clock_offset == 0)
        self->clock_offset = system_seconds() - timed->end;
    kept_event kept = {.event = *timed};
    kept.event.start += self->clock_offset;
    kept.event.end += self->clock_offset;
    kept.event.device = self->index;
    if (self->index == LEAD) {
        options->trace(options->user, &kept.event);
        return;
    }
    copy_string(kept.name, sizeof kept.name, timed->name);
    /* A gap in the trace is no reason to fail a run. */
    (void)APPEND(self->events, self->event_count, self->event_capacity, kept);
}

static device_tracer tracer_for(member *self) {
    return (device_tracer){self->team->context->options.trace ? take_event : NULL, self};
}

static spw_status proceed_unless_stopping(void *team) {
    return atomic_load(&((struct team *)team)->stopping)
               ? fail(SPW_ERROR_CANCELLED, "stopped with the other devices")
               : SPW_OK;
}

void member_open(member *self) {
    spw_context *context = self->team->context;
    if (self->device || self->lost.status)
        return;
    spw_status status =
        self->facts.backend->open(&self->facts, NULL, tracer_for(self), &self->device);
    self->own_tier.device = self->device;
    if (!status) {
        uint64_t unused;
        limits limits = budget_decide(self->device, context->options.memory,
                                      context->options.host_memory / self->team->count, &unused);
        /* Host staging buffers, and device buffers in host memory, leave less for arrays. */
        uint64_t taken = limits.transfer * 2 * HOST_STAGING_BUFFERS;
        taken += self->facts.info.unified_memory ? limits.budget : 0;
        context->tier.budget = subtract_or_zero(context->tier.budget, taken);
        status = stream_init(self->stream, self->device, limits, &self->counters,
                             proceed_unless_stopping, self->team);
    }
    if (!status)
        status = workers_create(&self->own_tier.workers);
    failure_keep(&self->lost, status);
    if (status)
        note(&context->notes, "%s is left out: %s", self->facts.info.id, current_message());
}

static bool can_zero_copy(const spw_context *context, const device_facts *facts) {
    return facts->info.type == SPW_DEVICE_CPU && facts->backend->borrow && !context->options.memory;
}

void member_lose(member *self) {
    failure_keep(&self->lost, SPW_ERROR_DEVICE);
    arrays_lose_device(self->team->context, self->tier, &self->stream->pool);
}

void member_account(member *self) {
    spw_context *context = self->team->context;
    spw_report *total = &context->report;
    const spw_report *now = &self->counters, *before = &self->counted;
    total->launches_done += now->launches_done - before->launches_done;
    total->tiles += now->tiles - before->tiles;
    total->bytes_to_device += now->bytes_to_device - before->bytes_to_device;
    total->bytes_from_device += now->bytes_from_device - before->bytes_from_device;
    total->planning_seconds += now->planning_seconds - before->planning_seconds;
    self->counted = *now;
    for (kept_event *kept = self->events; self->event_count; kept++, self->event_count--) {
        kept->event.name = kept->name;
        context->options.trace(context->options.user, &kept->event);
    }
}

static spw_status read_fixed_shares(team *team) {
    const char *listed = system_variable("SPILLWAY_SHARES"), *at = listed;
    if (!listed)
        return SPW_OK;
    for (size_t i = 0; i < team->count; i++) {
        char *end;
        unsigned long weight = strtoul(at, &end, 10);
        if (*at < '0' || *at > '9' || weight == 0 || weight > UINT32_MAX ||
            *end != (i + 1 < team->count ? ',' : '\0'))
            return fail(SPW_ERROR_ARGUMENT,
                        "SPILLWAY_SHARES is '%s', but must be a positive whole number for each of "
                        "the %zu devices, with commas between them",
                        listed, team->count);
        team->shares[i] = (double)weight;
        at = end + 1;
    }
    team->has_fixed_shares = true;
    return SPW_OK;
}

spw_status team_create(spw_context *context, const device_list *peers) {
    if (peers->count == 0 && !can_zero_copy(context, &context->device->facts))
        return SPW_OK;
    team *self = context->team = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->context = context;
    self->is_chosen = context->options.device != NULL;
    self->count = 1 + peers->count;
    for (size_t i = 0; i <= peers->count; i++) {
        member *each = &self->members[i];
        *each = (member){self, i, i == LEAD ? context->device->facts : peers->items[i - 1],
                         .stream = &each->own_stream, .tier = &each->own_tier};
        each->can_zero_copy = can_zero_copy(context, &each->facts);
    }
    member *lead = &self->members[LEAD];
    lead->device = context->device;
    lead->stream = &context->stream;
    lead->tier = &context->tier;
    if (peers->count)
        lead->device->tracer = tracer_for(lead);
    spw_status status = self->is_chosen && peers->count ? read_fixed_shares(self) : SPW_OK;
    for (size_t i = 1; !status && self->is_chosen && i < self->count; i++)
        member_open(&self->members[i]);
    return status;
}

void team_destroy(spw_context *context) {
    team *self = context->team;
    for (size_t i = 0; self && i < self->count; i++) {
        member *each = &self->members[i];
        if (i != LEAD && each->device) {
            stream_finish(each->stream);
            each->device->hooks->close(each->device);
        }
        workers_destroy(each->own_tier.workers);
        failure_clear(&each->lost);
        free(each->events);
    }
    free(self);
    context->team = NULL;
}

spw_status team_check_lead(const spw_context *context) {
    return context->team ? failure_repeat(&context->team->members[LEAD].lost) : SPW_OK;
}

static spw_device_report report_of(const spw_device_info *device, const spw_report *counters,
                                   const failure *lost) {
    return (spw_device_report){.device = device,
                               .failed = lost->status != SPW_OK,
                               .launches = counters->launches_done,
                               .tiles = counters->tiles,
                               .budget_bytes = counters->budget_bytes,
                               .peak_device_bytes = counters->peak_device_bytes,
                               .bytes_to_device = counters->bytes_to_device,
                               .bytes_from_device = counters->bytes_from_device};
}

/* The lead's stream counts straight into the context's totals, so its own part is what remains. */
static const spw_device_report *report_lead(spw_context *context) {
    spw_device_report *lead = &context->lead_report;
    *lead = report_of(context->report.device, &context->report,
                      context->team ? &context->team->members[LEAD].lost : &context->broken);
    for (size_t i = 1; context->team && i < context->team->count; i++) {
        const spw_report *other = &context->team->members[i].counted;
        lead->launches =
            lead->launches > other->launches_done ? lead->launches - other->launches_done : 0;
        lead->tiles -= other->tiles;
        lead->bytes_to_device -= other->bytes_to_device;
        lead->bytes_from_device -= other->bytes_from_device;
    }
    return lead;
}

const spw_device_report *spw_context_device_report(spw_context *context, size_t index) {
    if (!context || !context->device)
        return NULL;
    if (index == LEAD)
        return report_lead(context);
    if (!context->team || index >= context->team->count)
        return NULL;
    member *self = &context->team->members[index];
    if (!self->device && !context->team->is_chosen)
        return NULL;
    self->report = report_of(&self->facts.info, &self->counted, &self->lost);
    return &self->report;
}
