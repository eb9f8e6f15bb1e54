/* Builds: their logs when they fail, and their sources for the other checks. */
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "interpose/check/calls.h"
#include "interpose/check/source.h"
#include "interpose/guard.h"

/* Without it drivers need not tell the names and types of parameters. */
#define ARGUMENT_INFO " -cl-kernel-arg-info"

enum {
    MOST_DEVICES = 64
};

typedef void(CL_CALLBACK *build_callback)(cl_program, void *);

static finding_record *last_failure;
static bool any_built;

/* To be freed. NULL if the driver has none. A device selects the query about the build. */
static char *text_about(cl_program program, cl_device_id target, cl_uint name) {
    size_t bytes = 0;
    cl_int code = target ? driver.clGetProgramBuildInfo(program, target, name, 0, NULL, &bytes)
                         : driver.clGetProgramInfo(program, name, 0, NULL, &bytes);
    char *found = code == CL_SUCCESS && bytes > 1 ? calloc(1, bytes + 1) : NULL;
    if (!found)
        return NULL;
    code = target ? driver.clGetProgramBuildInfo(program, target, name, bytes, found, NULL)
                  : driver.clGetProgramInfo(program, name, bytes, found, NULL);
    if (code == CL_SUCCESS)
        return found;
    free(found);
    return NULL;
}

static char *failure_log(cl_program program) {
    cl_device_id targets[MOST_DEVICES];
    size_t bytes = 0;
    if (!program || driver.clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof targets, targets,
                                            &bytes) != CL_SUCCESS)
        return NULL;
    char *log = NULL;
    for (size_t i = 0; !log && i < bytes / sizeof(cl_device_id); i++)
        log = text_about(program, targets[i], CL_PROGRAM_BUILD_LOG);
    return log;
}

/* Programs try a newer language or an extension and fall back, so a failure is certain to be a
 * mistake only if nothing builds, or the failed program is used. */
static finding_record *report_build(cl_program program, const char *options, cl_int code) {
    char *log = failure_log(program);
    last_failure = report(&(diagnosis){BUILD_FAILURE, any_built ? SUSPECT : PROVEN,
                                       .fix = "Correct what the log names. Check the result of "
                                              "each build, and print CL_PROGRAM_BUILD_LOG."},
                          "%s with options \"%s\" failed with %s (%d):\n%s",
                          current_call->entry->name, options ? options : "", code_name(code), code,
                          log ? log : "the driver gives no log");
    free(log);
    return last_failure;
}

static void note_build(cl_program program, const char *source_code, const char *options,
                       cl_int code) {
    lock();
    finding_record *failure = code == CL_SUCCESS ? NULL : report_build(program, options, code);
    object *self = object_as(program, PROGRAM);
    if (self) {
        self->program.source =
            source_code ? source_keep(source_code, options ? options : "") : NULL;
        self->program.failure = failure;
    }
    if (!failure && !any_built && last_failure && last_failure->certainty == PROVEN)
        last_failure->certainty = SUSPECT;
    any_built |= !failure;
    unlock();
}

static char *with_argument_info(const char *options) {
    char *longer;
    return asprintf(&longer, "%s" ARGUMENT_INFO, options ? options : "") < 0 ? NULL : longer;
}

static cl_int CL_API_CALL build_program(cl_program program, cl_uint count,
                                        const cl_device_id *targets, const char *options,
                                        build_callback notify, void *user) {
    char *source_code = text_about(program, NULL, CL_PROGRAM_SOURCE);
    char *longer = source_code ? with_argument_info(options) : NULL;
    cl_int code =
        below.clBuildProgram(program, count, targets, longer ? longer : options, notify, user);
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
    char *source_code = text_about(program, NULL, CL_PROGRAM_SOURCE);
    char *longer = with_argument_info(options);
    cl_int code = below.clCompileProgram(program, count, targets, longer ? longer : options,
                                         header_count, headers, header_names, notify, user);
    note_build(program, source_code, options, code);
    free(longer);
    free(source_code);
    return code;
}

/* The parts as one text, each counting its own lines. NULL unless their options agree. */
static const source *join_sources(cl_uint count, const cl_program *parts) {
    text joined = {0};
    const char *options = NULL;
    cl_uint done = 0;
    for (; done < count; done++) {
        const object *part = object_as(parts[done], PROGRAM);
        const source *own = part ? part->program.source : NULL;
        if (!own || (options && strcmp(options, own->options) != 0))
            break;
        options = own->options;
        text_printf(&joined, "%s%s", done ? "\n#line 1\n" : "", own->code);
    }
    const source *whole = options && done == count && !joined.failed
                              ? source_keep(text_string(&joined), options)
                              : NULL;
    text_free(&joined);
    return whole;
}

static bool blame_failed_build(cl_program program) {
    lock();
    const object *self = object_as(program, PROGRAM);
    bool failed = self && self->program.failure;
    if (failed) {
        blame(self->program.failure);
        /* Proven: no later build can excuse it. */
        last_failure = NULL;
    }
    unlock();
    return failed;
}

static cl_program CL_API_CALL link_program(cl_context context, cl_uint count,
                                           const cl_device_id *targets, const char *options,
                                           cl_uint part_count, const cl_program *parts,
                                           build_callback notify, void *user, cl_int *code) {
    cl_program program = below.clLinkProgram(context, count, targets, options, part_count, parts,
                                             notify, user, code);
    object *self = program ? object_add(PROGRAM, program) : NULL;
    for (cl_uint i = 0; *code != CL_SUCCESS && parts && i < part_count; i++)
        if (blame_failed_build(parts[i]))
            return program;
    note_build(program, NULL, options, *code);
    lock();
    if (self && parts)
        self->program.source = join_sources(part_count, parts);
    unlock();
    return program;
}

static cl_int CL_API_CALL get_build_info(cl_program program, cl_device_id target, cl_uint name,
                                         size_t capacity, void *value, size_t *bytes) {
    lock();
    const object *self = object_as(program, PROGRAM);
    const source *built = self && name == CL_PROGRAM_BUILD_OPTIONS ? self->program.source : NULL;
    unlock();
    return built ? answer(built->options, strlen(built->options) + 1, capacity, value, bytes)
                 : below.clGetProgramBuildInfo(program, target, name, capacity, value, bytes);
}

static void report_name(cl_program program, const char *name) {
    char *names = text_about(program, NULL, CL_PROGRAM_KERNEL_NAMES);
    report(&(diagnosis){API_ERROR, current_call->sees_code ? SUSPECT : PROVEN, .kernel = name,
                        .fix = "Use the name of a function that is declared `kernel`."},
           "clCreateKernel failed with CL_INVALID_KERNEL_NAME: there is no kernel '%s'; the "
           "program has %s",
           name, names ? names : "none");
    free(names);
}

static cl_kernel CL_API_CALL create_kernel(cl_program program, const char *name, cl_int *code) {
    cl_kernel kernel = below.clCreateKernel(program, name, code);
    if (!kernel && !blame_failed_build(program) && *code == CL_INVALID_KERNEL_NAME && name)
        report_name(program, name);
    return kernel;
}

static cl_int CL_API_CALL create_kernels(cl_program program, cl_uint capacity, cl_kernel *kernels,
                                         cl_uint *count) {
    cl_uint own_count = 0;
    count = count ? count : &own_count;
    cl_int code = below.clCreateKernelsInProgram(program, capacity, kernels, count);
    for (size_t i = 0; code == CL_SUCCESS && kernels && i < min_u64(capacity, *count); i++)
        (void)object_add(KERNEL, kernels[i]);
    if (code != CL_SUCCESS && blame_failed_build(program)) {
        lock();
        objects_note_failure(KERNEL, current_call->explanation);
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
