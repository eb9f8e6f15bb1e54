#include "source/to_ptx.h"

#include "source/portable.h"

/* Whether another compiler is worth a try after this outcome. */
static bool has_no_ptx(spw_status status) {
    return status && status != SPW_ERROR_HOST_MEMORY;
}

static spw_status by_device(const compiler *compiler, const outline *outline,
                            const signature *kernel, kernel_ptx *result) {
    translation plain = translation_for(outline->source);
    rewrite_as_written(outline, kernel, &plain);
    spw_status status = compiler_make_ptx(compiler, NULL, &plain, result);
    text_free(&plain.code);
    return status;
}

/* Clang would copy another processor's assembly code into the PTX unchecked. */
static spw_status refuse_assembly(const outline *outline) {
    for (const token *at = outline->source->code.first; at->kind; at++)
        if (token_among(at, "asm __asm __asm__") && outline_is_needed(outline, at)) {
            code_place place = source_code_place(outline->source, at);
            return fail(SPW_ERROR_SOURCE, "%s:%u: clang cannot read the device's assembly code",
                        place.file, place.line);
        }
    return SPW_OK;
}

static spw_status by_clang(const compiler *compiler, const outline *outline,
                           const signature *kernel, kernel_ptx *result) {
    clang found;
    spw_status status = portable_check(outline);
    if (!status)
        status = refuse_assembly(outline);
    if (!status)
        status = clang_find(&found);
    if (status)
        return status;
    translation expanded = translation_for(outline->source);
    rewrite_for_clang(outline, kernel, &expanded);
    status = compiler_make_ptx(compiler, &found, &expanded, result);
    text_free(&expanded.code);
    return status;
}

/* A compiler's log has many lines, and a note has room for the first. */
static spw_status summarise(spw_status status) {
    const char *message = current_message();
    return has_no_ptx(status) ? fail(SPW_ERROR_SOURCE, "%.*s", (int)strcspn(message, "\n"), message)
                              : status;
}

spw_status source_to_ptx(const compiler *compiler, const outline *outline, const signature *kernel,
                         kernel_ptx *result) {
    spw_status status = compiler->device->facts.gives_ptx
                            ? by_device(compiler, outline, kernel, result)
                            : fail(SPW_ERROR_SOURCE, "the device's compiler gives no PTX");
    if (has_no_ptx(status) && outline->source->language == LANGUAGE_OPENCL)
        status = by_clang(compiler, outline, kernel, result);
    return summarise(status);
}

spw_status source_survey_ptx(device *device, text *compiler_name) {
    bool is_cuda = device->hooks->language == LANGUAGE_CUDA;
    const compile_request request = {
        .source = is_cuda ? "extern \"C\" __global__ void trial(int *y) { y[threadIdx.x] = 1; }"
                          : "__kernel void trial(__global int *y) { y[get_global_id(0)] = 1; }",
        .path = is_cuda ? "trial.cu" : "trial.cl",
        .entry = "trial",
        .include_dirs = (const char *const[]){NULL},
        .flags = ""};
    kernel_ptx made = {0};
    clang found;
    const char *name = is_cuda ? "NVRTC" : "the driver's compiler";
    spw_status status =
        device->facts.gives_ptx
            ? device->hooks->compile_ptx(device, &request, &made.symbols, &made.code)
            : fail(SPW_ERROR_SOURCE, "the device's compiler gives no PTX");
    if (has_no_ptx(status) && !is_cuda) {
        status = clang_find(&found);
        if (!status)
            status = clang_compile(&found, &device->facts, &request, &made.code);
        name = found.path;
    }
    text_free(&made.symbols);
    text_free(&made.code);
    if (status)
        return summarise(status);
    text_printf(compiler_name, "%s", name);
    return text_status(compiler_name);
}
