/* Builds: their logs when they fail, and their sources for the other checks. */
#include <stdio.h>
#include <stdlib.h>

#include "interpose/check/objects.h"
#include "interpose/opencl/recipes.h"

/* Without this option, drivers need not tell the names and types of parameters. */
#define ARGUMENT_INFO " -cl-kernel-arg-info"

enum {
    MOST_DEVICES = 64
};

typedef void(CL_CALLBACK *build_callback)(cl_program, void *);

static finding_record *last_failure;
static bool any_built;
static void *sources;

static int compare_sources(const void *a, const void *b) {
    const text *first = &((const program_source *)a)->recipe;
    const text *second = &((const program_source *)b)->recipe;
    if (first->length != second->length)
        return first->length < second->length ? -1 : 1;
    return memcmp(first->bytes, second->bytes, first->length);
}

/* NULL without memory. */
static program_source *source_keep(const char *code, const char *options) {
    program_source wanted = {0};
    recipe_write(code, options, &wanted.recipe);
    if (!(wanted.code = recipe_source(&wanted.recipe)))
        return NULL;
    wanted.options = recipe_options(&wanted.recipe);
    program_source *kept = tree_keep(&sources, &wanted, sizeof wanted, compare_sources);
    if (!kept || kept->code != wanted.code)
        text_free(&wanted.recipe);
    return kept;
}

static char *failure_log(cl_program program) {
    cl_device_id targets[MOST_DEVICES];
    size_t bytes = 0;
    if (!program || driver.clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof targets, targets,
                                            &bytes) != CL_SUCCESS)
        return NULL;
    char *log = NULL;
    for (size_t i = 0; !log && i < bytes / sizeof(cl_device_id); i++)
        log = program_text(program, targets[i], CL_PROGRAM_BUILD_LOG);
    return log;
}

/* Programs try a newer language or an extension and fall back, so a failure is certain to be a
 * mistake only if nothing builds, or the failed program is used. */
static void note_build(cl_program program, const char *source_code, const char *options,
                       cl_int code) {
    options = options ? options : "";
    lock();
    if (code != CL_SUCCESS) {
        char *log = failure_log(program);
        last_failure =
            report(&(diagnosis){BUILD_FAILURE, any_built ? SUSPECT : PROVEN,
                                .fix = "Correct what the log names. Check the result of "
                                       "each build, and print CL_PROGRAM_BUILD_LOG."},
                   "%s with options \"%s\" failed with %s (%d):\n%s", current_call->name, options,
                   code_name(code), code, log ? log : "the driver gives no log");
        free(log);
    } else if (!any_built && last_failure && last_failure->certainty == PROVEN) {
        last_failure->certainty = SUSPECT;
    }
    any_built |= code == CL_SUCCESS;
    const object *self = object_as(program, PROGRAM);
    if (self) {
        const program_source *earlier = checked(self)->source;
        checked(self)->source = source_code ? source_keep(source_code, options) : NULL;
        /* The earlier build may still serve another device. */
        checked(self)->source_is_inexact |= earlier && earlier != checked(self)->source &&
                                            self->context && self->context->devices.count > 1;
        checked(self)->build_failure = code == CL_SUCCESS ? NULL : last_failure;
    }
    unlock();
}

static char *with_argument_info(const char *options) {
    char *longer;
    return asprintf(&longer, "%s" ARGUMENT_INFO, options ? options : "") < 0 ? NULL : longer;
}

static cl_int CL_API_CALL build_program(cl_program program, cl_uint count,
                                        const cl_device_id *targets, const char *options,
                                        build_callback notify, void *user) {
    char *source_code = program_text(program, NULL, CL_PROGRAM_SOURCE);
    char *longer = source_code ? with_argument_info(options) : NULL;
    cl_int code =
        tracked.clBuildProgram(program, count, targets, longer ? longer : options, notify, user);
    note_build(program, source_code, options, code);
    free(longer);
    free(source_code);
    return code;
}

static cl_int CL_API_CALL compile_program(cl_program program, cl_uint count,
                                          const cl_device_id *targets, const char *options,
                                          cl_uint header_count, const cl_program *headers,
                                          const char **header_names, build_callback notify,
                                          void *user) {
    char *source_code = program_text(program, NULL, CL_PROGRAM_SOURCE);
    char *longer = with_argument_info(options);
    cl_int code = tracked.clCompileProgram(program, count, targets, longer ? longer : options,
                                           header_count, headers, header_names, notify, user);
    note_build(program, source_code, options, code);
    free(longer);
    free(source_code);
    return code;
}

/* The parts as one text, each counting its own lines. NULL unless their options agree. */
static program_source *join_sources(cl_uint count, const cl_program *parts, bool *is_inexact) {
    text joined = {0};
    const char *options = NULL;
    cl_uint done = 0;
    for (; done < count; done++) {
        const object *part = object_as(parts[done], PROGRAM);
        const program_source *own = part ? checked(part)->source : NULL;
        if (!own || (options && !same_string(options, own->options)))
            break;
        options = own->options;
        /* The macros of one part would leak into the next. */
        const char *earlier = text_string(&joined);
        *is_inexact |= checked(part)->source_is_inexact || mentions_identifier(earlier, "define") ||
                       mentions_identifier(earlier, "undef") ||
                       mentions_identifier(earlier, "include");
        text_printf(&joined, "%s%s", done ? "\n#line 1\n" : "", own->code);
    }
    program_source *whole = options && done == count && !joined.failed
                                ? source_keep(text_string(&joined), options)
                                : NULL;
    text_free(&joined);
    return whole;
}

static bool blame_failed_build(cl_program program) {
    lock();
    const object *self = object_as(program, PROGRAM);
    bool failed = self && checked(self)->build_failure;
    if (failed) {
        blame(checked(self)->build_failure);
        /* The failure is proven now, so no later build can excuse it. */
        last_failure = NULL;
    }
    unlock();
    return failed;
}

static cl_program CL_API_CALL link_program(cl_context context, cl_uint count,
                                           const cl_device_id *targets, const char *options,
                                           cl_uint part_count, const cl_program *parts,
                                           build_callback notify, void *user, cl_int *code) {
    cl_program program = tracked.clLinkProgram(context, count, targets, options, part_count, parts,
                                               notify, user, code);
    for (cl_uint i = 0; *code != CL_SUCCESS && parts && i < part_count; i++)
        if (blame_failed_build(parts[i]))
            return program;
    note_build(program, NULL, options, *code);
    lock();
    const object *self = object_as(program, PROGRAM);
    if (self && parts)
        checked(self)->source = join_sources(part_count, parts, &checked(self)->source_is_inexact);
    unlock();
    return program;
}

static cl_int CL_API_CALL get_build_info(cl_program program, cl_device_id target, cl_uint name,
                                         ANSWER_PARAMETERS) {
    lock();
    const object *self = object_as(program, PROGRAM);
    const program_source *built =
        self && name == CL_PROGRAM_BUILD_OPTIONS ? checked(self)->source : NULL;
    unlock();
    return built ? answer(built->options, strlen(built->options) + 1, ANSWER_ARGUMENTS)
                 : tracked.clGetProgramBuildInfo(program, target, name, ANSWER_ARGUMENTS);
}

static cl_kernel CL_API_CALL create_kernel(cl_program program, const char *name, cl_int *code) {
    cl_kernel kernel = tracked.clCreateKernel(program, name, code);
    if (kernel || blame_failed_build(program) || *code != CL_INVALID_KERNEL_NAME || !name)
        return kernel;
    char *names = program_text(program, NULL, CL_PROGRAM_KERNEL_NAMES);
    report(&(diagnosis){API_ERROR, current_call->ignores_code ? PROVEN : SUSPECT, .kernel = name,
                        .fix = "Use the name of a function that is declared `kernel`."},
           "clCreateKernel failed with CL_INVALID_KERNEL_NAME: there is no kernel '%s'; the "
           "program has %s",
           name, names ? names : "none");
    free(names);
    return NULL;
}

static cl_int CL_API_CALL create_kernels(cl_program program, cl_uint capacity, cl_kernel *kernels,
                                         cl_uint *count) {
    cl_int code = tracked.clCreateKernelsInProgram(program, capacity, kernels, count);
    if (code != CL_SUCCESS && blame_failed_build(program)) {
        lock();
        objects_note_failure(KERNEL);
        unlock();
    }
    return code;
}

void check_programs(cl_icd_dispatch *table) {
    table->clBuildProgram = build_program;
    table->clCompileProgram = compile_program;
    table->clLinkProgram = link_program;
    table->clGetProgramBuildInfo = get_build_info;
    table->clCreateKernel = create_kernel;
    table->clCreateKernelsInProgram = create_kernels;
}
