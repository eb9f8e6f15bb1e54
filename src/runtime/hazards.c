#include "runtime/hazards.h"

#include <inttypes.h>

#include "base/settings.h"

#define MOST_NARROW_ELEMENTS (UINT64_C(1) << 31)

/* The launch's use of the parameter's array, or NULL unless the parameter is cut. */
static const use *cut_use(const spw_kernel *kernel, const launch *launch, size_t parameter) {
    const spw_array *array = kernel->bindings[parameter].array;
    return array && kernel->parameters[parameter]->cut
               ? launch_use_of(launch, &array->storage.place)
               : NULL;
}

static const token *find_overflow(const indices *seen, const grid *grid, size_t parameter) {
    if (seen->narrow_position && grid->global[grid->cut] > MOST_NARROW_ELEMENTS)
        return seen->narrow_position;
    return seen->narrow_offset[parameter] ? seen->narrow_offset[parameter]
                                          : seen->narrow_offset_anywhere;
}

spw_status hazards_check_indices(const spw_kernel *kernel, const launch *launch) {
    if (kernel->kernel.declaration.has_extent)
        return SPW_OK;
    for (size_t i = 0; i < kernel->signature.parameter_count; i++) {
        const spw_parameter *parameter = kernel->parameters[i];
        if (!cut_use(kernel, launch, i))
            continue;
        uint64_t elements = kernel->bindings[i].array->layout.bytes / parameter->element_bytes;
        const token *culprit = find_overflow(&kernel->kernel.indices, &launch->grid, i);
        if (elements <= MOST_NARROW_ELEMENTS || !culprit)
            continue;
        set_message("this 32-bit index would overflow, since %s has %" PRIu64
                    " elements. Widen it, as in `long i = %s`, or declare `extent`, which keeps "
                    "indices small. If it cannot overflow, give %s",
                    parameter->name, elements,
                    kernel->kernel.source.language == LANGUAGE_CUDA
                        ? "(long)blockIdx.x * blockDim.x + threadIdx.x"
                        : "get_global_id(0)",
                    setting_name(SETTING_NARROW_INDICES));
        return source_blame(&kernel->kernel.source, culprit);
    }
    return SPW_OK;
}

/* Where the launch covers its arrays, the loop runs once and the declaration holds. */
void hazards_note_grid_stride(spw_kernel *kernel, const launch *launch) {
    const token *loop = kernel->kernel.indices.grid_stride;
    if (!loop || kernel->kernel.declaration.has_extent)
        return;
    for (size_t i = 0; !kernel->noted_stride && i < kernel->signature.parameter_count; i++) {
        const use *use = cut_use(kernel, launch, i);
        if (!use || use->whole || use_span(launch, use, TOUCHED).end >= use->array->bytes)
            continue;
        text line = {0};
        source_name_line(&kernel->kernel.source, loop, &line);
        note(&kernel->context->notes,
             "%s: this grid-stride loop takes each work-item of %s beyond its declared part of %s; "
             "give a %s that covers the array, or declare %s[*]",
             text_string(&line), launch->name, use->name, setting_name(SETTING_GLOBAL), use->name);
        text_free(&line);
        kernel->noted_stride = true;
    }
}
