/* Making room for a verification, and giving it the arrays' present values. */
#include "launch/grid.h"
#include "runtime/fitting.h"
#include "stream/resident_buffers.h"
#include "verify/verify.h"

static spw_status settle_arrays(spw_context *context, const launch *launch) {
    spw_array *arrays[MAX_ARGUMENTS];
    for (size_t i = 0; i < launch->use_count; i++) {
        spw_status status =
            delegate_settle(context, array_of(launch->uses[i].array), SPW_ACCESS_READ);
        if (status)
            return status;
    }
    size_t needed = 0;
    for (size_t i = 0; i < launch->use_count; i++) {
        arrays[i] = array_of(launch->uses[i].array);
        needed = max_u64(needed, chain_needed_for(context, arrays[i], SPW_ACCESS_READ));
    }
    return chain_download(context, needed, arrays, launch->use_count);
}

static spw_status clear_device(spw_context *context) {
    for (size_t i = 0; i < context->array_count; i++) {
        storage *storage = &context->arrays[i]->storage;
        spw_status status = resident_write_back(&context->stream.transfers, storage,
                                                placement_all(&storage->place));
        if (status)
            return status == SPW_ERROR_DEVICE ? chain_abandon(context, status) : status;
        resident_release(&context->stream.pool, storage);
    }
    return SPW_OK;
}

static spw_status verify_launch(spw_context *context, const call *call, const launch *launch) {
    spw_status status = fitting_check(context, launch, call);
    if (!status)
        status = settle_arrays(context, launch);
    if (!status)
        status = clear_device(context);
    if (status)
        return status;
    verify_site site = {&context->stream.pool,
                        subtract_or_zero(context->tier.budget, context->tier.used), context_proceed,
                        context};
    bool faulted;
    status = verify(&site, call, launch, &context->notes, &faulted);
    if (!faulted)
        return status;
    (void)chain_abandon(context, SPW_ERROR_DEVICE);
    return status;
}

spw_status spw_verify(spw_kernel *kernel, const spw_launch_options *options) {
    if (!kernel)
        return fail(SPW_ERROR_ARGUMENT, "spw_verify needs a kernel");
    if (!context_has_values(kernel->context))
        return fail(SPW_ERROR_ARGUMENT, "a dry run has no results to verify; use a real context");
    if (kernel->context->broken.status)
        return failure_repeat(&kernel->context->broken);
    bound_call call;
    record *record = NULL;
    spw_status status = bound_call_init(&call, kernel, options, true);
    if (!status)
        status = record_create(kernel, &call, &record);
    if (!status && !grid_is_empty(&call.grid))
        status = verify_launch(kernel->context, &call.call, &record->launch);
    if (record)
        record_free(record);
    bound_call_finish(&call);
    return status;
}
