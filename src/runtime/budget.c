/* The context's budget of device memory: whether a launch fits it, which budget to name if not, and
 * how shared regions and the engine's owner change it. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/settings.h"
#include "runtime/recording.h"
#include "stream/resident_buffers.h"
#include "verify/verify.h"

/* Each raise of the budget only adds a rounding or moves an array out of host memory, so few are
 * ever needed. */
enum {
    MOST_RAISES = 16
};

/* What must fit: a launch and, unless `verified` is NULL, the samples that verify that call. */
typedef struct demand {
    spw_context *context;
    const launch *launch;
    const call *verified;
    bool avoids_host; /* no whole array may lie in host memory */
} demand;

/* `least` is 0 if the demand fits the limits, and UINT64_MAX if no budget would do. */
static spw_status measure(const demand *self, const limits *limits, uint64_t for_arrays,
                          uint64_t *least) {
    uint64_t for_samples = 0;
    struct limits allowed = *limits;
    allowed.host_block = self->avoids_host ? 0 : limits->host_block;
    spw_status status = plan_check(self->launch, &allowed, least);
    if (status && status != SPW_ERROR_DEVICE_MEMORY)
        return status;
    if (!status)
        *least = 0;
    if (!self->verified)
        return SPW_OK;
    uint64_t host_room = subtract_or_zero(for_arrays, self->context->tier.used);
    status = verify_least_budget(self->verified, self->launch, limits, host_room, &for_samples);
    *least = max_u64(*least, for_samples);
    return status;
}

/* What shared regions take of the budget that the user gave. */
static uint64_t reserved_bytes(const spw_context *context) {
    return context->stream.pool.reserved
               ? subtract_or_zero(context->options.memory, context->stream.pool.full_limits.budget)
               : 0;
}

/* Raises `least` until the demand fits it. One step may not do, because a larger budget changes
 * other limits: it may count the driver's rounding of buffers, and where the device's memory is the
 * host's, it leaves less host memory for whole arrays. */
static spw_status raise_until_it_fits(const demand *self, uint64_t *least) {
    const spw_context *context = self->context;
    spw_status status = SPW_OK;
    uint64_t more = *least;
    for (unsigned raises = 0; !status && more && raises < MOST_RAISES; raises++) {
        *least = more;
        if (more == UINT64_MAX)
            break;
        uint64_t for_arrays, memory = add_or_max(more, reserved_bytes(context));
        limits raised =
            budget_decide(context->device, memory, context->options.host_memory, &for_arrays);
        raised.budget = more;
        status = measure(self, &raised, for_arrays, &more);
    }
    return status;
}

spw_status budget_refuse(const spw_context *context, const launch *launch, uint64_t memory) {
    const pool *pool = &context->stream.pool;
    uint64_t free_bytes = context->device->hooks->free_bytes(context->device);
    uint64_t capacity =
        min_u64(free_bytes + pool->used + pool->reserved, context->report.device->global_bytes);
    text remedy = {0};
    if (memory <= capacity) {
        char digits[sizeof "18446744073709551615"];
        (void)snprintf(digits, sizeof digits, "%" PRIu64, memory);
        text_printf(&remedy, "the least that works is ");
        setting_with_value(SETTING_MEMORY, digits, false, &remedy);
        text_printf(&remedy, " (%s)", sized(memory).text);
    } else {
        text_printf(&remedy, "it needs %s, and %s has only %s", sized(memory).text,
                    context->report.device->id, sized(capacity).text);
    }
    spw_status status = text_status(&remedy);
    const uint64_t in_panels = ((const record *)launch)->least_in_panels;
    if (!status && in_panels && in_panels <= memory && memory != UINT64_MAX)
        status = fail(SPW_ERROR_DEVICE_MEMORY,
                      "%s of device memory is too little for %s, even in the narrowest panels: %s. "
                      "Smaller groups would need less",
                      sized(pool->full_limits.budget).text, launch->name, text_string(&remedy));
    else if (!status)
        status =
            plan_refuse(launch, &context->stream.pool.full_limits, memory, text_string(&remedy));
    text_free(&remedy);
    return status;
}

/* Where the device's memory is the host's, the default budget is only a preference. */
static bool grow_default_budget(spw_context *context, uint64_t least) {
    uint64_t ceiling = budget_ceiling(context->device);
    if (context->options.memory || context->options.host_memory ||
        !context->report.device->unified_memory || least > ceiling)
        return false;
    pool_set_budget(&context->stream.pool, min_u64(2 * least, ceiling));
    return true;
}

/* A whole array can stay in host memory, where a window cannot. So a launch whose inferred windows
 * are too large may still run as it would without inference. It is changed only if it then fits. */
static spw_status widen_until_it_fits(demand demand, launch *launch, bool *fits) {
    const spw_context *context = demand.context;
    use uses[MAX_ARGUMENTS];
    struct launch widened = *launch;
    widened.uses = memcpy(uses, launch->uses, launch->use_count * sizeof *uses);
    demand.launch = &widened;
    uint64_t least = UINT64_MAX;
    spw_status status = SPW_OK;
    while (!status && least && launch_widen_inferred(&widened))
        status = measure(&demand, &context->stream.pool.full_limits, context->tier.budget, &least);
    *fits = !status && !least;
    if (*fits)
        memcpy(launch->uses, uses, launch->use_count * sizeof *uses);
    return status;
}

spw_status budget_least_for(spw_context *context, launch *launch, const call *verified,
                            uint64_t *memory) {
    const demand demand = {context, launch, .verified = verified};
    const record *whole = (const record *)launch;
    if (whole->panels && !verified) {
        *memory = 0;
        return SPW_OK;
    }
    uint64_t least;
    spw_status status =
        measure(&demand, &context->stream.pool.full_limits, context->tier.budget, &least);
    bool fits = !status && (!least || grow_default_budget(context, least));
    if (!status && !fits)
        status = widen_until_it_fits(demand, launch, &fits);
    if (!status && !fits)
        status = raise_until_it_fits(&demand, &least);
    if (!status)
        *memory = fits ? 0 : add_or_max(least, reserved_bytes(context));
    if (!status && !verified && whole->least_in_panels)
        *memory = min_u64(*memory, whole->least_in_panels);
    return status;
}

spw_status budget_least_on_device(spw_context *context, const launch *launch, uint64_t *memory) {
    const demand demand = {context, launch, .avoids_host = true};
    uint64_t least;
    spw_status status =
        measure(&demand, &context->stream.pool.full_limits, context->tier.budget, &least);
    if (!status && least)
        status = raise_until_it_fits(&demand, &least);
    if (!status)
        *memory = least ? add_or_max(least, reserved_bytes(context)) : 0;
    return status;
}

spw_status budget_check_launch(spw_context *context, launch *launch, const call *verified) {
    uint64_t memory = 0;
    spw_status status = budget_least_for(context, launch, verified, &memory);
    return status || !memory ? status : budget_refuse(context, launch, memory);
}

static spw_status blame_whole(const use *self) {
    const char *cause = self->clause->cause ? self->clause->cause : "it may be used anywhere";
    for (size_t i = 1; (self->conflicts || self->opposed) && i < self->rule_count; i++)
        if (self->rules[i].clause->parameter != self->rules[0].clause->parameter)
            return fail(SPW_ERROR_ARGUMENT,
                        "%s shares its buffer with another argument, and no window suits both: %s",
                        self->name, cause);
    if (self->conflicts)
        return fail(SPW_ERROR_ARGUMENT,
                    "the array %s has no window, since groups may write what others touch: %s",
                    self->name, cause);
    if (self->opposed)
        return fail(SPW_ERROR_ARGUMENT,
                    "the array %s has no window, since its indices run both ways: %s", self->name,
                    cause);
    return fail(SPW_ERROR_ARGUMENT, "the array %s has no window: %s", self->name, cause);
}

spw_status budget_check_streaming(const spw_context *context, const launch *launch,
                                  uint64_t budget) {
    const use *largest_whole = NULL, *widest = NULL;
    uint64_t whole_bytes = 0, window_bytes = 0, least;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
        uint64_t bytes = use_group_bytes(launch, use);
        if (use->whole && (!largest_whole || bytes > largest_whole->array->bytes))
            largest_whole = use;
        if (use->whole) {
            whole_bytes += bytes;
        } else if (!widest || bytes > window_bytes) {
            widest = use;
            window_bytes = bytes;
        }
    }
    limits limits = context->stream.pool.full_limits;
    limits.budget = budget;
    limits.host_block = 0;
    spw_status status = widest ? plan_check(launch, &limits, &least) : SPW_ERROR_DEVICE_MEMORY;
    if (status != SPW_ERROR_DEVICE_MEMORY)
        return status;
    if (largest_whole && (!widest || whole_bytes >= window_bytes))
        return blame_whole(largest_whole);
    if (!widest)
        return fail(SPW_ERROR_ARGUMENT, "it touches none of its buffers");
    return fail(status, "one group needs %s of %s, which the budget has no room for: %s",
                sized(window_bytes).text, widest->name,
                widest->clause->cause ? widest->clause->cause : "see its index");
}

/* ---- Changing the budget */

/* Recorded launches were checked against the present budget, so they run first. */
static spw_status shrink_to(spw_context *self, uint64_t budget) {
    pool *pool = &self->stream.pool;
    spw_status status = spw_finish(self);
    if (!status)
        pool_trim(pool, budget);
    for (size_t i = 0; !status && pool->used > budget && i < self->array_count; i++) {
        array_state *state = &self->arrays[i]->state;
        if (state->buffer_count)
            status = resident_shrink(&self->stream.transfers,
                                     &(resident_change){.array = &state->place});
        pool_trim(pool, budget);
    }
    return status;
}

spw_status context_evict_all(spw_context *context) {
    for (size_t i = 0; i < context->array_count; i++) {
        array_state *state = &context->arrays[i]->state;
        spw_status status =
            resident_write_back(&context->stream.transfers, state, placement_all(&state->place));
        if (status)
            return status == SPW_ERROR_DEVICE ? chain_abandon(context, status) : status;
        resident_release(&context->stream.pool, state);
    }
    return SPW_OK;
}

/* Recorded launches cannot be taken back, so the device must not turn out to be too small for them.
 */
spw_status engine_set_budget(spw_context *engine, uint64_t bytes, uint64_t *granted) {
    pool *pool = &engine->stream.pool;
    spw_status status = bytes < pool->full_limits.budget ? shrink_to(engine, bytes) : SPW_OK;
    if (status == SPW_ERROR_DEVICE)
        status = chain_abandon(engine, status);
    if (!status)
        status = pool_try_budget(pool, bytes);
    *granted = engine->options.memory = pool->full_limits.budget;
    return status;
}

uint64_t engine_device_bytes(const spw_context *engine) {
    return engine->stream.pool.used;
}

/* ---- Device memory that plans do not manage, but that counts against the budget */

/* Where the device's memory is the host's, the default budget only keeps arrays from being held
 * twice, which shared memory never is. */
static uint64_t charge_for(const spw_context *self, uint64_t bytes) {
    bool is_preference = self->report.device->unified_memory && !self->options.memory;
    return is_preference ? 0 : limits_charge(&self->stream.pool.full_limits, bytes);
}

spw_status context_reserve(spw_context *self, uint64_t bytes) {
    pool *pool = &self->stream.pool;
    uint64_t charge = charge_for(self, bytes), budget = pool->full_limits.budget;
    if (charge >= budget)
        return fail(SPW_ERROR_DEVICE_MEMORY, "the budget has %s left, which is too little for %s",
                    sized(budget).text, sized(bytes).text);
    spw_status status = shrink_to(self, budget - charge);
    if (status)
        return status;
    pool->reserved += bytes;
    pool_set_budget(pool, pool->full_limits.budget - charge);
    return SPW_OK;
}

void context_unreserve(spw_context *self, uint64_t bytes) {
    pool *pool = &self->stream.pool;
    pool->reserved -= bytes;
    pool_set_budget(pool, pool->full_limits.budget + charge_for(self, bytes));
}
