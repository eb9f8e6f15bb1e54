/* The source behind each kernel, and the engine's version of that kernel.
 *
 * A program that caches its binaries shows no source on its next run. So when it asks for a binary,
 * the recipe goes into Spillway's cache with that binary as the key. */
#include <stdlib.h>

#include "base/cache.h"
#include "interpose/opencl/recipes.h"
#include "interpose/spill/streaming.h"

typedef void(CL_CALLBACK *build_function)(cl_program, void *);

/* Programs make a kernel anew for each launch, so the program keeps what was made of it. */
typedef struct engine_kernel {
    struct engine_kernel *next;
    spw_kernel *kernel;
    failure refusal;
    char name[];
} engine_kernel;

static program_state *state_of(const object *program) {
    return (void *)program->state;
}

void program_ended(object *program) {
    program_state *self = state_of(program);
    for (engine_kernel *each; (each = self->kernels) != NULL;) {
        self->kernels = each->next;
        spw_kernel_destroy(each->kernel);
        failure_clear(&each->refusal);
        free(each);
    }
    text_free(&self->recipe);
}

/* ---- Kernels */

/* The driver keeps a program alive for its kernels, and so does the tracker. */
void kernel_added(object *kernel) {
    cl_program handle = NULL;
    (void)driver.clGetKernelInfo(kernel->handle, CL_KERNEL_PROGRAM, sizeof(cl_program), &handle,
                                 NULL);
    object *program = kernel_state_of(kernel)->program = object_as(handle, PROGRAM);
    if (program)
        program->references++;
    object_hold(program);
}

void kernel_ended(object *kernel) {
    object *program = kernel_state_of(kernel)->program;
    kernel_state_of(kernel)->program = NULL;
    if (program)
        object_release(program);
    object_let_go(program);
}

static spw_status load(const object *program, const char *name, spw_kernel **kernel) {
    streamer *owner = streamer_of(program);
    kernel_description description;
    spw_status status =
        recipe_describe(&state_of(program)->recipe, name, owner->engine, &description);
    if (!status)
        status = streamer_add_kernel(owner, &description, kernel);
    description_finish(&description);
    return status;
}

spw_status kernel_for_engine(const object *kernel, spw_kernel **result) {
    const object *program = kernel_state_of(kernel)->program;
    if (!program || program->has_ended || !recipe_source(&state_of(program)->recipe))
        return fail(SPW_ERROR_SOURCE,
                    "it was linked from parts, or comes from a binary whose source "
                    "was not seen; if the program caches its binaries, empty that cache once");
    const char *name = kernel->kernel.name;
    engine_kernel *found = state_of(program)->kernels;
    while (found && !same_string(found->name, name))
        found = found->next;
    if (!found) {
        if (!(found = calloc(1, sizeof *found + strlen(name) + 1)))
            return fail_no_memory();
        memcpy(found->name, name, strlen(name) + 1);
        failure_keep(&found->refusal, load(program, name, &found->kernel));
        found->next = state_of(program)->kernels;
        state_of(program)->kernels = found;
    }
    *result = found->kernel;
    return failure_repeat(&found->refusal);
}

void kernel_explain(const object *kernel) {
    const kernel_state *self = kernel_state_of(kernel);
    const text *recipe = self->program ? &state_of(self->program)->recipe : &(text){0};
    text path = {0};
    if (recipe_source(recipe))
        recipe_path(recipe, &path);
    if (self->record)
        kernel_record_explain(self->record, text_string(&path),
                              path.length ? recipe_source(recipe) : NULL);
    text_free(&path);
}

/* ---- Builds */

/* Takes the recipe over, in place of what an earlier build has left. */
static void set_recipe(cl_program handle, text *recipe) {
    lock();
    object *program = object_as(handle, PROGRAM);
    if (program) {
        program_ended(program);
        state_of(program)->recipe = *recipe;
    } else {
        text_free(recipe);
    }
    unlock();
}

/* A build may be for some of a context's devices, and only the first device streams. */
static bool builds_for_first_device(cl_program handle, cl_uint count, const cl_device_id *devices) {
    lock();
    const object *program = object_as(handle, PROGRAM);
    bool found = program && program->context && !devices;
    for (cl_uint i = 0; program && program->context && devices && i < count; i++)
        found |= devices[i] == program->context->devices.handles[0];
    unlock();
    return found;
}

/* A program from a binary keeps the recipe of the build that made the binary. */
static cl_int CL_API_CALL build(cl_program program, cl_uint count, const cl_device_id *devices,
                                const char *options, build_function notify, void *user) {
    cl_int code = tracked.clBuildProgram(program, count, devices, options, notify, user);
    if (code != CL_SUCCESS || !builds_for_first_device(program, count, devices))
        return code;
    char *source = program_text(program, NULL, CL_PROGRAM_SOURCE);
    if (source) {
        text recipe = {0};
        recipe_write(source, options, &recipe);
        set_recipe(program, &recipe);
    }
    free(source);
    return code;
}

/* ---- Binaries */

static text key_for(const unsigned char *binary, size_t bytes) {
    text key = {0};
    text_printf(&key, "recipe\n");
    text_append(&key, binary, bytes);
    return key;
}

static void keep_recipe(cl_program handle, const unsigned char *binary, size_t bytes) {
    text recipe = {0}, key = key_for(binary, bytes);
    lock();
    const object *program = object_as(handle, PROGRAM);
    if (program)
        text_append(&recipe, text_string(&state_of(program)->recipe),
                    state_of(program)->recipe.length);
    unlock();
    if (recipe.length && !recipe.failed)
        cache_keep(&key, &recipe);
    text_free(&recipe);
    text_free(&key);
}

static cl_int CL_API_CALL get_info(cl_program program, cl_program_info name, ANSWER_PARAMETERS) {
    cl_int code = tracked.clGetProgramInfo(program, name, ANSWER_ARGUMENTS);
    if (code != CL_SUCCESS || name != CL_PROGRAM_BINARIES || !value || size < sizeof(void *))
        return code;
    const unsigned char *first = *(unsigned char **)value;
    size_t *sizes = first ? calloc(size / sizeof(void *), sizeof *sizes) : NULL;
    if (sizes && !driver.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES,
                                          size / sizeof(void *) * sizeof *sizes, sizes, NULL))
        keep_recipe(program, first, sizes[0]);
    free(sizes);
    return code;
}

static cl_program CL_API_CALL create_from_binary(cl_context context, cl_uint count,
                                                 const cl_device_id *devices, const size_t *sizes,
                                                 const unsigned char **binaries, cl_int *statuses,
                                                 cl_int *code) {
    cl_program program =
        tracked.clCreateProgramWithBinary(context, count, devices, sizes, binaries, statuses, code);
    if (!program || !builds_for_first_device(program, 1, devices))
        return program;
    text recipe = {0}, key = key_for(binaries[0], sizes[0]);
    if (cache_find(&key, &recipe))
        set_recipe(program, &recipe);
    text_free(&key);
    return program;
}

void spill_programs(cl_icd_dispatch *table) {
    table->clBuildProgram = build;
    table->clGetProgramInfo = get_info;
    table->clCreateProgramWithBinary = create_from_binary;
}
