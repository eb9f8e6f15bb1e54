/* Queries: room for the answer, the handles that they lend, and functions that bypass the
 * interposer. */
#include "interpose/check/host_access.h"

static void study_answer(const void *subject, cl_uint name, void *value) {
    device_adjust_answer(name, value);
    if (name == CL_EVENT_COMMAND_EXECUTION_STATUS && *(cl_int *)value <= CL_COMPLETE)
        pending_settle_event(subject);
    bool lends_object = name == CL_QUEUE_CONTEXT || name == CL_MEM_CONTEXT ||
                        name == CL_PROGRAM_CONTEXT || name == CL_KERNEL_CONTEXT ||
                        name == CL_EVENT_CONTEXT || name == CL_SAMPLER_CONTEXT ||
                        name == CL_MEM_ASSOCIATED_MEMOBJECT || name == CL_IMAGE_BUFFER ||
                        name == CL_KERNEL_PROGRAM || name == CL_EVENT_COMMAND_QUEUE ||
                        name == CL_QUEUE_DEVICE_DEFAULT;
    if (!lends_object)
        return;
    lock();
    object *lent = object_find(*(void **)value);
    if (lent && !lent->references)
        lent->is_borrowed = true;
    unlock();
}

/* A text may be asked for with growing room, which a program does by looking at the result. */
static void report_room(cl_uint name, size_t capacity, size_t needed) {
    report(&(diagnosis){API_ERROR, needed <= sizeof(cl_ulong) ? PROVEN : SUSPECT,
                        .fix = "Use the type that the specification gives for this query, or ask "
                               "for the size first."},
           "%s(0x%X) failed with CL_INVALID_VALUE: the answer has %zu bytes, and there is room for "
           "%zu",
           current_call->name, name, needed, capacity);
}

#define QUERIES(X)                                                                                 \
    X(clGetPlatformInfo, cl_platform_id)                                                           \
    X(clGetDeviceInfo, cl_device_id)                                                               \
    X(clGetContextInfo, cl_context)                                                                \
    X(clGetCommandQueueInfo, cl_command_queue)                                                     \
    X(clGetMemObjectInfo, cl_mem)                                                                  \
    X(clGetImageInfo, cl_mem)                                                                      \
    X(clGetSamplerInfo, cl_sampler)                                                                \
    X(clGetProgramInfo, cl_program)                                                                \
    X(clGetKernelInfo, cl_kernel)                                                                  \
    X(clGetEventInfo, cl_event)

#define DEFINE_QUERY(function, type)                                                               \
    static cl_int CL_API_CALL function##_studied(type subject, cl_uint name, ANSWER_PARAMETERS) {  \
        cl_int code = tracked.function(subject, name, ANSWER_ARGUMENTS);                           \
        size_t needed = 0;                                                                         \
        if (code == CL_SUCCESS && value)                                                           \
            study_answer(subject, name, value);                                                    \
        else if (code == CL_INVALID_VALUE && value &&                                              \
                 tracked.function(subject, name, 0, NULL, &needed) == CL_SUCCESS && needed > size) \
            report_room(name, size, needed);                                                       \
        return code;                                                                               \
    }
QUERIES(DEFINE_QUERY)

static cl_int CL_API_CALL get_group_info(cl_kernel kernel, cl_device_id target, cl_uint name,
                                         ANSWER_PARAMETERS) {
    cl_int code = tracked.clGetKernelWorkGroupInfo(kernel, target, name, ANSWER_ARGUMENTS);
    if (code == CL_SUCCESS)
        device_adjust_answer(name, value);
    return code;
}

static cl_int CL_API_CALL get_profiling_info(cl_event event, cl_uint name, ANSWER_PARAMETERS) {
    cl_int code = tracked.clGetEventProfilingInfo(event, name, ANSWER_ARGUMENTS);
    if (code == CL_SUCCESS)
        pending_settle_event(event);
    else if (code == CL_PROFILING_INFO_NOT_AVAILABLE)
        report(&(diagnosis){API_ERROR, .fix = "Create the queue with CL_QUEUE_PROFILING_ENABLE, "
                                              "and wait for the event first."},
               "clGetEventProfilingInfo failed with CL_PROFILING_INFO_NOT_AVAILABLE: the queue "
               "does not profile, or the command has not ended");
    return code;
}

static object_kind kind_made_by(const char *function) {
    if (starts_with(function, "clEnqueue") || strstr(function, "Event"))
        return EVENT;
    if (!starts_with(function, "clCreate") && !starts_with(function, "clImport"))
        return NO_OBJECT;
    if (strstr(function, "CommandBuffer") || strstr(function, "Semaphore") ||
        strstr(function, "SubDevices"))
        return NO_OBJECT;
    return strstr(function, "Queue") ? QUEUE : strstr(function, "Program") ? PROGRAM : MEMORY;
}

static void *note_extension(const char *name, void *function) {
    object_kind kind = function ? kind_made_by(name) : NO_OBJECT;
    if (kind == NO_OBJECT)
        return function;
    lock();
    if (!objects_escaped(kind))
        report_gap(NULL, "the program asked for extension functions, whose calls are not seen; "
                         "the kinds of object that they make are checked only in part");
    objects_escape(kind);
    unlock();
    return function;
}

static void *CL_API_CALL get_extension(const char *name) {
    return note_extension(name, tracked.clGetExtensionFunctionAddress(name));
}

static void *CL_API_CALL get_platform_extension(cl_platform_id platform, const char *name) {
    return note_extension(name, tracked.clGetExtensionFunctionAddressForPlatform(platform, name));
}

void check_queries(cl_icd_dispatch *table) {
#define INSTALL_QUERY(function, type) table->function = function##_studied;
    QUERIES(INSTALL_QUERY)
    table->clGetKernelWorkGroupInfo = get_group_info;
    table->clGetEventProfilingInfo = get_profiling_info;
    table->clGetExtensionFunctionAddress = get_extension;
    table->clGetExtensionFunctionAddressForPlatform = get_platform_extension;
}
