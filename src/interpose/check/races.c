/* Commands that nothing orders, of which one writes bytes that the other uses. */
#include <stdlib.h>

#include "interpose/check/examination.h"
#include "interpose/check/order.h"

/* Stands for the `id` of a memory object. The host's bytes are counted by their addresses. */
#define HOST_MEMORY 0

typedef enum use_precision {
    USE_IS_BOX,      /* all of the box */
    USE_IS_ANALYSED, /* what the analysis finds for the parameter */
    USE_IS_VAGUE     /* some of the box, or none */
} use_precision;

/* What an open command does with one memory object, or with the host's memory. */
typedef struct open_use {
    uint64_t memory; /* the root's `id`, or HOST_MEMORY */
    const char *noun;
    use_precision precision;
    array_user user;
    span bytes; /* from the first to the last that it may use */
    span written;
    bool surely_writes, is_narrowed;
} open_use;

typedef struct open_command {
    const char *call;
    record_id site;
    const void *queue, *context; /* only ever compared */
    object *kernel;              /* held; NULL for a transfer */
    examined_launch *examined;
    size_t count;
    open_use uses[];
} open_command;

/* By number. The commands before `oldest` have been freed. */
static open_command *commands[ORDER_WINDOW];
static uint64_t oldest = 1;
static work_account boxes_account; /* for comparisons in which no launch is analysed */

/* ---- Comparing two uses */

/* Narrows a launch's uses from their whole buffers to their footprints, so that most pairs of
 * launches need no closer look. */
static void narrow(open_command *self) {
    examined_launch *examined = self->examined;
    footprint_set found;
    spw_status status =
        analysis_run(examined->analysed.analysis, examined->scalars, &examined->grid, &found);
    examined->kernel->account.work += found.work;
    for (open_use *use = self->uses; use < self->uses + self->count; use++) {
        use->is_narrowed = true;
        if (status || use->precision != USE_IS_ANALYSED)
            continue;
        const pointer_footprint *own = &found.pointers[use->user.parameter];
        const span whole = use->bytes;
        use->bytes = use->written = (span){0};
        for (const band *each = own->bands; each < own->bands + own->band_count; each++) {
            const wide low = wide_min(edge_at(each->low, each->first_group),
                                      edge_at(each->low, each->last_group));
            const wide high = wide_max(edge_at(each->high, each->first_group),
                                       edge_at(each->high, each->last_group));
            const span part = {
                (uint64_t)wide_min(wide_max(use->user.start + low, whole.begin), whole.end),
                (uint64_t)wide_max(wide_min(use->user.start + high + 1, whole.end), whole.begin)};
            use->bytes = span_hull(use->bytes, part);
            use->written = each->writes ? span_hull(use->written, part) : use->written;
        }
    }
    footprint_set_finish(&found);
}

/* The bytes from the start of a box's first row to the end of its last, in a slice or in them all.
 */
static uint64_t box_length(const byte_box *box, size_t dimensions) {
    const size_t region[] = {box->sizes[0], dimensions > 1 ? box->sizes[1] : 1,
                             dimensions > 2 ? box->sizes[2] : 1};
    return box_span((size_t[3]){0}, region, (box_pitches){box->pitches[0], box->pitches[1]}).end;
}

/* Whether two boxes lie side by side in every row, or one above the other in every slice. Programs
 * move many such boxes at once, and the solver would be slow to clear them all. */
static bool boxes_interleave(const array_user *a, const array_user *b) {
    wide period = 0;
    for (size_t d = 2; d > 0; d--) {
        period = wide_gcd(period, a->box.sizes[d] > 1 ? a->box.pitches[d - 1] : 0);
        period = wide_gcd(period, b->box.sizes[d] > 1 ? b->box.pitches[d - 1] : 0);
        const wide distance = period ? (((wide)b->start - a->start) % period + period) % period : 0;
        if (period && distance >= box_length(&a->box, d) &&
            distance + box_length(&b->box, d) <= period)
            return true;
    }
    return false;
}

static bool may_conflict(const open_use *a, const open_use *b) {
    return a->memory == b->memory &&
           (!span_is_empty(span_overlap(a->written, b->bytes)) ||
            !span_is_empty(span_overlap(a->bytes, b->written))) &&
           (a->user.launch || b->user.launch || !boxes_interleave(&a->user, &b->user));
}

/* Whether a box holds all that a vague use may touch, in a way that must conflict with it. */
static bool covers(const open_use *box, const open_use *vague) {
    return box->precision == USE_IS_BOX && span_holds(box->bytes, vague->bytes) &&
           product_or_max(box->user.box.sizes) == span_bytes(box->bytes) &&
           (box->user.writes || vague->surely_writes);
}

static access_conflict compare_uses(open_command *const pair[2], open_use *const uses[2]) {
    const access_conflict none = {CONFLICT_NONE};
    work_account *account = &boxes_account;
    for (size_t i = 0; i < 2; i++) {
        if (!may_conflict(uses[0], uses[1]))
            return none;
        if (uses[i]->precision != USE_IS_ANALYSED)
            continue;
        account = &pair[i]->examined->kernel->account;
        if (!account_has_credit(account))
            return none;
        if (!uses[i]->is_narrowed)
            narrow(pair[i]);
    }
    const array_user users[] = {uses[0]->user, uses[1]->user};
    access_conflict found;
    if (!may_conflict(uses[0], uses[1]) || !account_has_credit(account))
        return none;
    if (analysis_find_conflict(users, &found, &account->work)) {
        report_gap(NULL, "some commands were not compared, for lack of memory");
        return none;
    }
    for (size_t i = 0; i < 2; i++)
        if (found.verdict && uses[i]->precision == USE_IS_VAGUE)
            found.verdict = covers(uses[!i], uses[i]) ? CONFLICT_COVERED : CONFLICT_POSSIBLE;
    return found;
}

/* ---- Reporting */

static const char *argument_name(const open_command *self, const open_use *use) {
    return self->kernel ? self->kernel->kernel.arguments[use->user.parameter].name : NULL;
}

static void append_command(const open_command *self, text *out) {
    if (self->kernel)
        text_printf(out, "the launch of %s", self->kernel->kernel.name);
    else
        text_printf(out, "%s", self->call);
}

static const char *fix_for(open_command *const pair[2]) {
    if (pair[0]->context != pair[1]->context)
        return "Wait for the earlier command with clFinish or clWaitForEvents, since events do not "
               "cross contexts.";
    if (pair[0]->queue == pair[1]->queue)
        return "Put the earlier command's event into this one's wait list, enqueue a barrier "
               "between them, or create the queue in order.";
    return "Put the earlier command's event into this one's wait list, call clFinish on its queue "
           "first, or use one queue. clFlush orders nothing.";
}

/* The pair has the earlier command first. The finding is placed at the later one, which need not be
 * the call in progress. */
static void report_race(open_command *const pair[2], open_use *const uses[2],
                        const access_conflict *found) {
    const bool is_sure = found->verdict == CONFLICT_SURE,
               is_mistake = found->verdict >= CONFLICT_COVERED;
    const char *names[] = {argument_name(pair[0], uses[0]), argument_name(pair[1], uses[1])};
    text message = {0};
    append_command(pair[1], &message);
    text_printf(&message, " %s %s, but is not ordered after ",
                found->writes[1] ? "writes" : "reads", names[1] ? names[1] : uses[1]->noun);
    append_command(pair[0], &message);
    text_printf(&message, ", which %s%s%s the same bytes%s%s; %s", is_sure ? "" : "may ",
                found->writes[0] ? "write" : "read", is_sure ? "s" : "",
                names[0] ? " through " : "", names[0] ? names[0] : "",
                pair[0]->queue == pair[1]->queue ? "their queue is out of order"
                                                 : "they are on different queues");
    const size_t launch = pair[1]->kernel != NULL;
    const diagnosis about = {RACE,
                             is_mistake ? PROVEN : SUSPECT,
                             fix_for(pair),
                             pair[launch]->kernel ? pair[launch]->kernel->kernel.name : NULL,
                             names[launch],
                             .other_site = pair[0]->site,
                             .other_role = "the earlier command is"};
    api_call later = {current_call, .name = pair[1]->call, .site = pair[1]->site};
    current_call = &later;
    report(&about, is_mistake ? "%s" : "%s, and the analysis cannot tell their bytes apart",
           text_string(&message));
    current_call = later.outer;
    text_free(&message);
}

/* Returns whether it has reported more than a suspicion. */
static bool compare_commands(open_command *const pair[2]) {
    for (open_use *a = pair[0]->uses; a < pair[0]->uses + pair[0]->count; a++) {
        for (open_use *b = pair[1]->uses; b < pair[1]->uses + pair[1]->count; b++) {
            open_use *const uses[] = {a, b};
            const access_conflict found = compare_uses(pair, uses);
            if (found.verdict)
                report_race(pair, uses, &found);
            if (found.verdict >= CONFLICT_COVERED)
                return true;
        }
    }
    return false;
}

/* One race is enough for a command, since the same wait would mend most others. */
static void compare_with_concurrent(uint64_t number) {
    open_command *self = commands[number % ORDER_WINDOW];
    for (uint64_t other = 0; self && order_next_concurrent(number, &other);) {
        open_command *found = other < oldest + ORDER_WINDOW ? commands[other % ORDER_WINDOW] : NULL;
        if (found && compare_commands((open_command *const[]){other < number ? found : self,
                                                              other < number ? self : found}))
            return;
    }
}

/* ---- Keeping the open commands */

static void destroy(open_command *self) {
    if (self) {
        object_let_go(self->kernel);
        free(self->examined);
    }
    free(self);
}

/* Returns NULL if the call need not be kept. Commands of extensions may order queues unseen. */
static open_command *create(const submission *call, size_t most_uses) {
    const uint64_t number = current_call->command;
    for (; oldest < number && !order_is_open(oldest); oldest++) {
        destroy(commands[oldest % ORDER_WINDOW]);
        commands[oldest % ORDER_WINDOW] = NULL;
    }
    if (!order_is_open(number) || objects_escaped(EVENT))
        return NULL;
    open_command *self = malloc(sizeof *self + most_uses * sizeof(open_use));
    if (!self)
        return NULL;
    /* A stack walk costs as much as a command, so it is made only for a command that is likely to
     * be reported after its call has returned. */
    const bool needs_site = order_has_choices() && (!call->is_blocking || user_events_are_unset());
    *self = (open_command){current_call->name, needs_site ? call_site() : current_call->site,
                           call->queue, current_call->context, .kernel = call->kernel};
    boxes_account.commands++;
    object_hold(self->kernel);
    return commands[number % ORDER_WINDOW] = self;
}

static byte_box row_of(uint64_t bytes) {
    return (byte_box){.sizes = {bytes, 1, 1}};
}

static open_use *add_box(open_command *self, uint64_t memory, const char *noun, uint64_t start,
                         byte_box box, bool writes) {
    const span bytes = span_at(start, box_length(&box, 3));
    open_use *added = &self->uses[self->count++];
    *added = (open_use){memory,     noun,
                        USE_IS_BOX, {.box = box, .writes = writes, .start = start, .bounds = bytes},
                        bytes,      .written = writes ? bytes : (span){0}};
    return added;
}

/* Pipes and memory with atomics are made for sharing between commands that run together. */
static bool is_followed(const object *memory) {
    return memory && memory->memory.type != KIND_PIPE &&
           !(memory->kind == SVM && memory->memory.flags & CL_MEM_SVM_ATOMICS);
}

/* An image that is no view of a buffer is counted in pixels, with no gaps between its rows. */
static bool counts_pixels(const object *memory) {
    return memory->memory.type == KIND_IMAGE && memory->memory.root->memory.type == KIND_IMAGE;
}

static uint64_t extent_of(const object *memory) {
    return counts_pixels(memory) ? volume_of(checked(memory)->memory.image.pixels)
                                 : memory->memory.bytes;
}

static open_use *add_part(open_command *self, const object *memory, uint64_t offset, byte_box box,
                          bool writes) {
    const char *noun = memory->kind == SVM                 ? "shared memory"
                       : memory->memory.type == KIND_IMAGE ? "an image"
                                                           : "a buffer";
    const tracked_memory *root = &memory->memory.root->memory;
    if (root->type == KIND_BUFFER && root->flags & CL_MEM_USE_HOST_PTR)
        return add_box(self, HOST_MEMORY, noun,
                       (uintptr_t)root->host_pointer + memory->memory.origin + offset, box, writes);
    return add_box(self, root_state(memory)->id, noun, memory->memory.origin + offset, box, writes);
}

static void add_argument(open_command *self, const checked_launch *launch, size_t index) {
    const kernel_argument *given = &launch->kernel->arguments[index];
    const object *memory = argument_memory(given);
    if (!is_followed(memory))
        return;
    const parameter_facts *facts = self->examined ? argument_facts(launch, index) : NULL;
    const writing writes = argument_writing(launch, index);
    open_use *use = add_part(self, memory, 0, row_of(extent_of(memory)), writes != NO_WRITES);
    use->user.parameter = index;
    if (facts) {
        use->precision = USE_IS_ANALYSED;
        use->user.launch = &self->examined->analysed;
        use->user.start += memory->kind == SVM ? given->bytes : 0;
        use->user.device = launch->device;
        return;
    }
    /* A launch that writes an image with a work-item for each pixel is taken to write them all. */
    if (!counts_pixels(memory) || writes != WRITES ||
        product_or_max(launch->shape.global) < extent_of(memory))
        use->precision = USE_IS_VAGUE;
    use->surely_writes = writes == WRITES;
}

void races_add_launch(const checked_launch *launch, examined_launch *examined) {
    open_command *self = create(launch->call, launch->kernel->count);
    if (!self) {
        free(examined);
        return;
    }
    self->examined = examined;
    for (size_t i = 0; i < launch->kernel->count; i++)
        add_argument(self, launch, i);
    compare_with_concurrent(current_call->command);
}

static void add_pixels(open_command *self, const memory_use *use, bool writes) {
    const object *image = use->memory;
    const size_t *all = checked(image)->memory.image.pixels, *at = use->origin, *part = use->region;
    if (counts_pixels(image) && at && part)
        add_part(self, image, at[0] + all[0] * (at[1] + all[1] * at[2]),
                 (byte_box){{part[0], part[1], part[2]}, {all[0], all[0] * all[1]}}, writes);
    else
        add_part(self, image, 0, row_of(extent_of(image)), writes)->precision = USE_IS_VAGUE;
}

static void add_use(open_command *self, const submission *call, const memory_use *use) {
    const bool writes = use_may_write(call, use);
    const size_t *region = use->region;
    if (use->is_address && !use->memory)
        add_box(self, HOST_MEMORY, "host memory", (uintptr_t)use->handle, row_of(use->volume),
                writes);
    else if (is_followed(use->memory) && use->memory->memory.type == KIND_IMAGE)
        add_pixels(self, use, writes);
    else if (is_followed(use->memory))
        add_part(self, use->memory, use->bytes.begin,
                 region ? (byte_box){{region[0], region[1], region[2]},
                                     {use->pitches.row, use->pitches.slice}}
                        : row_of(span_bytes(use->bytes)),
                 writes);
}

static void add_host_side(open_command *self, const submission *call) {
    const struct host_side *host = &call->host;
    const size_t *region = call->uses->region;
    add_box(self, HOST_MEMORY, "host memory", host->addresses.begin,
            region ? (byte_box){{host->row_bytes, region[1], region[2]},
                                {host->pitches.row, host->pitches.slice}}
                   : row_of(host->row_bytes),
            call->uses->access & USE_READS);
}

void races_add_transfer(const submission *call) {
    if (call->operation == OPERATION_PLACE || call->operation == OPERATION_HOST_FUNCTION ||
        current_call->explained)
        return;
    open_command *self = create(call, call->count + 1);
    if (!self)
        return;
    for (size_t i = 0; i < call->count; i++)
        if (call->uses[i].access || call->operation == OPERATION_MAP)
            add_use(self, call, &call->uses[i]);
    if (call->operation == OPERATION_TRANSFER && !call->uses->is_address)
        add_host_side(self, call);
    compare_with_concurrent(current_call->command);
}

/* A failed user event cancels the commands that wait for it. Which commands wait for which event is
 * not kept, so all gated commands are then given up. */
void races_note_user_event(cl_int status) {
    if (status == CL_COMPLETE && user_events_are_unset())
        return;
    for (uint64_t number; (number = order_ungate());) {
        if (status != CL_COMPLETE)
            order_withdraw(number);
        else if (number < oldest + ORDER_WINDOW)
            compare_with_concurrent(number);
    }
}
