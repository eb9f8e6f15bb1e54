/* Admitting launches: finding their allocations, and choosing between streaming and running whole.
 */
#include "interpose/cuda/kernels.h"

enum {
    EXTRA_BUFFER = 1,
    EXTRA_BUFFER_BYTES = 2,
    LAUNCH_COOPERATIVE = 2,
    LAUNCH_CLUSTER = 4,
    /* A bit for each launch attribute that bears on speed alone. */
    HARMLESS_ATTRIBUTES = 1 << 0 | 1 << 1 | 1 << 5 | 1 << 6 | 1 << 8 | 1 << 9 | 1 << 10 | 1 << 14
};

/* ---- Arguments */

/* False if the arguments are missing, which the driver will tell the program. */
static bool find_arguments(cuda_launch *self, void **extra) {
    const cuda_kernel *kernel = self->kernel;
    if (kernel->parameter_count == 0 || (self->parameters && !extra))
        return true;
    const size_t *bytes = NULL;
    for (; extra && *extra; extra += 2) {
        if ((uintptr_t)extra[0] == EXTRA_BUFFER)
            self->packed = extra[1];
        if ((uintptr_t)extra[0] == EXTRA_BUFFER_BYTES)
            bytes = extra[1];
    }
    const parameter_layout *last = &kernel->parameters[kernel->parameter_count - 1];
    return !self->parameters && self->packed && bytes && *bytes >= last->offset + last->bytes;
}

static void add_pointer(cuda_launch *self, pointer_place place, cuda_allocation *target) {
    if (self->pointer_count == MOST_POINTERS) {
        self->has_more_pointers = true;
        return;
    }
    self->places[self->pointer_count] = place;
    self->targets[self->pointer_count++] = target;
    if (target->needed_at != work.tick)
        self->used[self->used_count++] = target;
    target->needed_at = work.tick;
}

/* A number that only looks like a pointer does no harm: the engine refuses a launch in which a
 * pointer's value could show in the results. */
static void find_pointers(cuda_launch *self) {
    const cuda_kernel *kernel = self->kernel;
    for (uint32_t i = 0; i < kernel->parameter_count; i++) {
        for (uint32_t at = 0; at + sizeof(cuda_pointer) <= kernel->parameters[i].bytes;
             at += sizeof(cuda_pointer)) {
            const pointer_place place = {i, at};
            cuda_allocation *target = allocation_at(pointer_at(self, place));
            if (target)
                add_pointer(self, place, target);
        }
    }
}

/* ---- Streaming */

static spw_status check_attributes(const cuda_launch_shape *shape, bool is_cooperative) {
    for (unsigned i = 0; shape->attributes && i < shape->attribute_count; i++) {
        const cuda_launch_attribute *each = &shape->attributes[i];
        if (each->id == LAUNCH_COOPERATIVE)
            is_cooperative |= each->value[0] != 0;
        else if (each->id == LAUNCH_CLUSTER &&
                 (each->value[0] | each->value[1] | each->value[2]) > 1)
            return fail(SPW_ERROR_ARGUMENT, "it is launched in clusters");
        else if (each->id != LAUNCH_CLUSTER &&
                 ((unsigned)each->id > 30 || !(HARMLESS_ATTRIBUTES >> each->id & 1)))
            return fail(SPW_ERROR_ARGUMENT, "its launch has attribute %d", each->id);
    }
    return is_cooperative ? fail(SPW_ERROR_ARGUMENT, "it is a cooperative launch") : SPW_OK;
}

/* The engine could run some launches that the driver refuses, and the program may count on that
 * refusal. */
static spw_status check_shape(const cuda_launch *self, const spw_device_info *card) {
    const cuda_launch_shape *shape = self->shape;
    int most_shared = 0;
    bool is_valid =
        !shape->shared_bytes || (!cu.cuFuncGetAttribute(&most_shared, FUNCTION_MOST_DYNAMIC_SHARED,
                                                        kernel_function(self->kernel)) &&
                                 shape->shared_bytes <= (unsigned)most_shared);
    for (int d = 0; d < 3; d++)
        is_valid &= shape->grid[d] && shape->grid[d] <= card->max_groups[d] && shape->block[d] &&
                    shape->block[d] <= card->max_local_size[d];
    if (is_valid && block_threads(shape) <= self->kernel->most_threads)
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT,
                "the driver does not allow its grid, its block or its shared memory");
}

/* If kernels that stream and kernels that do not took turns on allocations that fit, those
 * allocations would cross the bus at every turn. */
static spw_status check_whole_use(const cuda_launch *self, const device_pool *pool) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->used_count; i++)
        bytes += size_of(self->used[i]);
    if (runs_whole_lately() && bytes <= pool_limit(pool) && !spill_settings.streams_all)
        return fail(SPW_ERROR_ARGUMENT,
                    "its allocations fit the device, and other commands have just run whole");
    return SPW_OK;
}

/* A launch as a streamer wants it. */
typedef struct streamer_call {
    size_t global[3], local[3];
    memory_use uses[MOST_POINTERS];
    launch_request request;
    submission call;
} streamer_call;

static const submission *submission_of(const cuda_launch *self, const kernel_variant *variant,
                                       streamer_call *room) {
    const cuda_launch_shape *shape = self->shape;
    for (int d = 0; d < 3; d++) {
        room->local[d] = shape->block[d];
        room->global[d] = room->local[d] * shape->grid[d];
    }
    for (size_t i = 0; i < self->used_count; i++)
        room->uses[i] =
            (memory_use){.memory = self->used[i]->self, .access = USE_READS | USE_WRITES};
    room->request = (launch_request){NULL, 3, NULL, room->global, room->local, shape->shared_bytes};
    room->call = (submission){.uses = room->uses,
                              .count = (uint32_t)self->used_count,
                              .operation = OPERATION_LAUNCH,
                              .launch = &room->request,
                              .kernel = variant->call};
    return &room->call;
}

/* Fails, with the reason as its message, if the launch may reach other allocations than its own. A
 * pointer may have been shifted out of one allocation and into another, so the launch's values
 * decide as well as the kernel's code. */
static spw_status check_reach(const cuda_launch *self, kernel_variant *variant) {
    streamer *owner = variant->context->streamer;
    streamer_call room;
    if (!engine_description(variant->described)->traits.is_confined)
        return fail(SPW_ERROR_ARGUMENT,
                    "it may use memory outside the allocations that its arguments point into");
    spw_status status = check_shape(self, spw_context_report(owner->engine)->device);
    if (!status)
        status = variant_bind(variant, self);
    return status ? status
                  : streamer_check_reach(owner, submission_of(self, variant, &room),
                                         variant->described);
}

/* Sets `is_recorded` unless the launch is refused, even if its work then fails. */
static spw_status record_launch_in(tracked_context *context, const cuda_launch *self,
                                   kernel_variant *variant, bool *is_recorded) {
    streamer *owner = context->streamer;
    streamer_call room;
    const submission *call = submission_of(self, variant, &room);
    spw_status status = check_shape(self, spw_context_report(owner->engine)->device);
    if (!status)
        status = check_streamable(context, self->used, self->used_count);
    if (!status)
        status = variant_bind(variant, self);
    if (!status)
        status = streamer_check_launch(owner, call, variant->described,
                                       loan_possible(context->pool, owner));
    self->kernel->record->is_unproved = status != SPW_OK;
    if (!status)
        status = check_whole_use(self, context->pool);
    if (!status)
        status = cuda_check(keep_place_in_stream(context, self->stream), "its stream");
    if (!status)
        status = gather(context, self->used, self->used_count, true);
    return status ? status : streamer_launch(owner, call, variant->described, is_recorded);
}

/* ---- Running whole */

/* Small allocations come first, since a kernel tends to use each of their bytes more often. */
static int place_used(cuda_launch *self) {
    int code = 0;
    for (size_t i = 0; !code && i < self->used_count; i++) {
        for (size_t k = i + 1; k < self->used_count; k++) {
            cuda_allocation *other = self->used[k];
            if (size_of(other) < size_of(self->used[i])) {
                self->used[k] = self->used[i];
                self->used[i] = other;
            }
        }
        code = place(self->used[i], true);
    }
    return code;
}

static bool lacks_room(const cuda_launch *self, tracked_context *context) {
    uint64_t missing = 0;
    for (size_t i = 0; i < self->used_count; i++) {
        if (is_streamed(self->used[i]))
            return true;
        missing += missing_bytes(self->used[i]);
    }
    if (missing && !context->pool->loan) {
        measure_limit(context, 0);
        if (!pool_has_room(context->pool, missing))
            release_retired();
    }
    return missing && (spill_settings.streams_all || !pool_has_room(context->pool, missing));
}

/* Fails, with the reason as its message, unless the engine knows what the launch does. */
static spw_status find_variant(const cuda_launch *self, tracked_context *context,
                               kernel_variant **variant) {
    spw_status status = check_attributes(self->shape, self->is_cooperative);
    if (!status)
        status = check_settling();
    return status ? status : variant_for(context, self, variant);
}

/* The current message says why the launch is not streamed. */
static void count_as_whole(const cuda_launch *self) {
    kernel_record_explain(self->kernel->record, "", NULL);
    self->kernel->record->whole_launches++;
}

/* For a launch whose own allocations have room, while others may be absent. */
static int place_with_room(cuda_launch *self, tracked_context *context) {
    kernel_variant *variant;
    int code = place_used(self);
    if (code || LIST_EMPTY(&absent_allocations) ||
        (!find_variant(self, context, &variant) && !check_reach(self, variant)))
        return code ? code : TO_DRIVER;
    count_as_whole(self);
    self->kernel->record->is_unproved = true;
    code = place_all();
    return code ? code : TO_DRIVER;
}

static int serve_or_place(cuda_launch *self, tracked_context *context) {
    kernel_variant *variant = NULL;
    bool is_recorded = false;
    spw_status status = find_variant(self, context, &variant);
    if (!status)
        status = record_launch_in(context, self, variant, &is_recorded);
    if (is_recorded) {
        self->kernel->record->streamed_launches++;
        return code_of_status(status);
    }
    count_as_whole(self);
    self->kernel->record->is_unproved |= !variant;
    bool is_confined = variant && !check_reach(self, variant);
    int code = place_used(self);
    if (!code && !is_confined)
        code = place_all();
    return code ? code : TO_DRIVER;
}

/* ---- Admitting */

static void note_launch(const cuda_launch *self, bool is_whole) {
    kernel_record *record = self->kernel->record;
    record->launches++;
    if (is_whole && record->is_unproved)
        work.whole_tick = work.tick;
    for (size_t i = 0; i < self->used_count; i++) {
        cuda_allocation *each = self->used[i];
        each->is_in_graph |= work.captures > 0;
        history_note_use(&each->history, work.tick);
        record_launch(each->record, record->name, is_whole && missing_bytes(each));
    }
}

int admit_launch(void **kernel, const cuda_launch_shape *shape, cuda_stream null_stream,
                 void **parameters, void **extra, bool is_cooperative) {
    /* The struct is too large to be cleared for each launch. */
    cuda_launch self;
    self.shape = shape;
    self.parameters = parameters;
    self.packed = NULL;
    self.is_cooperative = is_cooperative;
    self.pointer_count = self.used_count = 0;
    self.has_more_pointers = false;
    enter();
    if (!shape || !(self.kernel = kernel_with_handle(*kernel)) || !find_arguments(&self, extra)) {
        unlock();
        return admit_blind();
    }
    if (block_threads(shape) > self.kernel->most_threads)
        *kernel = (self.kernel = narrow_kernel(self.kernel, shape))->self->handle;
    self.stream = shape->stream ? shape->stream : null_stream;
    work.tick++;
    find_pointers(&self);
    int code = take_owed_code();
    if (code || (host_memory.used && (code = return_from_host()) != 0))
        return command_admitted(code);
    bool may_miss = !LIST_EMPTY(&absent_allocations);
    for (size_t i = 0; i < self.used_count; i++)
        may_miss |= missing_bytes(self.used[i]) > 0;
    tracked_context *context = may_miss ? context_current() : NULL;
    if (may_miss && !context) {
        unlock();
        return admit_blind();
    }
    code = !may_miss                    ? TO_DRIVER
           : lacks_room(&self, context) ? serve_or_place(&self, context)
                                        : place_with_room(&self, context);
    note_launch(&self, code == TO_DRIVER);
    return command_admitted(code);
}
