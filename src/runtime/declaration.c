/* spw_infer: the declaration that a kernel's code gives. */
#include "inference/declaration.h"
#include "runtime/recording.h"

spw_status spw_infer(spw_kernel *kernel, const spw_launch_options *given, const char **comment) {
    if (!kernel || !comment)
        return fail(SPW_ERROR_ARGUMENT, "spw_infer needs a kernel and room for a string");
    bound_call call;
    spw_status status = bound_call_from_bindings(&call, kernel, given);
    if (!status && call.options.dimensions > 3)
        status = fail(SPW_ERROR_ARGUMENT, "a range has at most 3 dimensions");
    /* Loading only noted why there is no analysis, so another attempt gives the message. */
    if (!status && !kernel->inference)
        status = kernel_analyse(kernel);
    if (status == SPW_ERROR_SOURCE)
        set_message("%s cannot be analysed: %s", kernel->signature.name, current_message());
    const void *scalars[MAX_ARGUMENTS];
    for (size_t i = 0; i < kernel->description.parameter_count; i++)
        scalars[i] = kernel->bindings[i].value;
    const inference_request request = {&call.call, scalars,
                                       .device = &kernel->context->device->facts};
    text_free(&kernel->inferred_comment);
    if (!status)
        status = inference_declare(kernel->inference, &request, &kernel->inferred_comment);
    if (!status)
        *comment = text_string(&kernel->inferred_comment);
    bound_call_finish(&call);
    return status;
}
