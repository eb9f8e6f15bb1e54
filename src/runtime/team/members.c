/* Opening a team's devices, losing them, and adding up what they did. */
#include "runtime/team/members.h"

#include <stdlib.h>

#include "base/system.h"
#include "stream/budget.h"
#include "stream/resident_buffers.h"

static void keep_event(member *self, spw_trace_event event) {
    kept_event *events =
        room_for_one(self->events, self->event_count, &self->event_capacity, sizeof *events);
    /* A gap in the trace is no reason to fail a run. */
    if (!events)
        return;
    self->events = events;
    kept_event *kept = &events[self->event_count++];
    kept->event = event;
    copy_string(kept->name, sizeof kept->name, event.name);
}

/* Each device has its own clock. Its first event has only just ended, which ties that to ours. */
static void take_event(void *member, const spw_trace_event *timed) {
    struct member *self = member;
    const spw_options *options = &self->team->context->options;
    if (self->clock_offset == 0)
        self->clock_offset = system_seconds() - timed->end;
    spw_trace_event event = *timed;
    event.start += self->clock_offset;
    event.end += self->clock_offset;
    event.device = self->index;
    if (self->index == LEAD)
        options->trace(options->user, &event);
    else
        keep_event(self, event);
}

static device_tracer tracer_for(member *self) {
    return (device_tracer){self->team->context->options.trace ? take_event : NULL, self};
}

static spw_status proceed_unless_stopping(void *team) {
    return atomic_load(&((struct team *)team)->stopping)
               ? fail(SPW_ERROR_CANCELLED, "stopped with the other devices")
               : SPW_OK;
}

/* Its staging slots, and its buffers if they lie in host memory, leave less for arrays. */
static limits take_budget(member *self) {
    spw_context *context = self->team->context;
    uint64_t unused;
    limits limits = budget_decide(self->device, context->options.memory,
                                  context->options.host_memory / self->team->count, &unused);
    uint64_t taken = limits.transfer * 2 * HOST_STAGING_BUFFERS;
    taken += self->facts.info.unified_memory ? limits.budget : 0;
    context->tier.budget = subtract_or_zero(context->tier.budget, taken);
    return limits;
}

void member_open(member *self) {
    if (self->device || self->lost.status)
        return;
    spw_status status =
        self->facts.backend->open(&self->facts, NULL, tracer_for(self), &self->device);
    self->own_tier.device = self->device;
    if (!status)
        status = stream_init(self->stream, self->device, take_budget(self), &self->counters,
                             proceed_unless_stopping, self->team);
    if (!status)
        status = workers_create(&self->own_tier.workers);
    failure_keep(&self->lost, status);
    if (status)
        note(&self->team->context->notes, "%s is left out: %s", self->facts.info.id,
             current_message());
}

static void close_member(member *self) {
    if (self->index != LEAD && self->device) {
        stream_finish(self->stream);
        self->device->hooks->close(self->device);
    }
    workers_destroy(self->own_tier.workers);
    failure_clear(&self->lost);
    free(self->events);
}

bool member_is_working(const member *self) {
    return self->device && !self->lost.status;
}

static bool works_in_place(const spw_context *context, const device_facts *facts) {
    return facts->info.type == SPW_DEVICE_CPU && facts->backend->borrow && !context->options.memory;
}

bool member_works_in_place(const member *self) {
    return works_in_place(self->team->context, &self->facts);
}

void member_lose(member *self) {
    spw_context *context = self->team->context;
    failure_keep(&self->lost, SPW_ERROR_DEVICE);
    for (size_t i = 0; i < context->array_count; i++) {
        array_state *replica = replica_find(self, context->arrays[i]);
        if (replica && replica->place.dirty.count)
            failure_keep(&context->arrays[i]->poison, SPW_ERROR_DEVICE);
        if (replica)
            resident_release(&self->stream->pool, replica);
    }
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

static void add_member(team *self, const device_facts *facts) {
    member *added = &self->members[self->count];
    *added = (member){self, self->count++, *facts, .stream = &added->own_stream,
                      .tier = &added->own_tier};
}

spw_status team_create(spw_context *context, const device_list *mates) {
    if (mates->count == 0 && !works_in_place(context, &context->device->facts))
        return SPW_OK;
    team *self = context->team = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->context = context;
    self->is_chosen = context->options.device != NULL;
    add_member(self, &context->device->facts);
    for (size_t i = 0; i < mates->count; i++)
        add_member(self, &mates->items[i]);
    member *lead = &self->members[LEAD];
    lead->device = context->device;
    lead->stream = &context->stream;
    lead->tier = &context->tier;
    if (mates->count)
        lead->device->tracer = tracer_for(lead);
    spw_status status = self->is_chosen && mates->count ? shares_read_fixed(self) : SPW_OK;
    for (size_t i = 1; !status && self->is_chosen && i < self->count; i++)
        member_open(&self->members[i]);
    return status;
}

void team_destroy(spw_context *context) {
    team *self = context->team;
    for (size_t i = 0; self && i < self->count; i++)
        close_member(&self->members[i]);
    free(self);
    context->team = NULL;
}

spw_status team_check_lead(const spw_context *context) {
    const failure *lost = context->team ? &context->team->members[LEAD].lost : NULL;
    return lost && lost->status ? failure_repeat(lost) : SPW_OK;
}

static spw_device_report report_of(const spw_device_info *device, const spw_report *counters) {
    return (spw_device_report){.device = device,
                               .launches = counters->launches_done,
                               .tiles = counters->tiles,
                               .budget_bytes = counters->budget_bytes,
                               .peak_device_bytes = counters->peak_device_bytes,
                               .bytes_to_device = counters->bytes_to_device,
                               .bytes_from_device = counters->bytes_from_device};
}

/* The lead did what no other device did. */
static const spw_device_report *report_lead(spw_context *context) {
    spw_device_report *lead = &context->lead_report;
    *lead = report_of(context->report.device, &context->report);
    lead->failed = context->team ? context->team->members[LEAD].lost.status != SPW_OK
                                 : context->broken.status != SPW_OK;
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
    self->report = report_of(&self->facts.info, &self->counted);
    self->report.failed = self->lost.status != SPW_OK;
    return &self->report;
}
