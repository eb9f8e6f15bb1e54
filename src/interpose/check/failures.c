#include "interpose/check/failures.h"

#include "base/sizes.h"

typedef struct advice {
    cl_int code;
    mistake mistake;
    bool probed; /* programs find out what a device can do by provoking it */
    const char *fix;
} advice;

static const advice advices[] = {
    {CL_MEM_OBJECT_ALLOCATION_FAILURE, OVER_ALLOCATION, true,
     "Release buffers sooner or work in pieces; `spillway exec` shows what holds the memory."},
    {CL_OUT_OF_RESOURCES, API_ERROR, true,
     "Ask for less. On NVIDIA this also follows an earlier kernel's stray access."},
    {CL_OUT_OF_HOST_MEMORY, OVER_ALLOCATION, true, "Use less host memory."},
    {CL_IMAGE_FORMAT_NOT_SUPPORTED, API_ERROR, true,
     "Choose a format that clGetSupportedImageFormats lists."},
    {CL_INVALID_IMAGE_SIZE, API_ERROR, true,
     "Keep within the device's CL_DEVICE_IMAGE*_MAX_* sizes."},
    {CL_INVALID_QUEUE_PROPERTIES, API_ERROR, true,
     "Ask only for what CL_DEVICE_QUEUE_PROPERTIES offers."},
    {CL_INVALID_BINARY, BUILD_FAILURE, true, "Build from source: a binary suits only one driver."},
    {CL_INVALID_OPERATION, API_ERROR, true,
     "Check that the device has the feature, and that the object's state allows the call."},
    {CL_DEVICE_PARTITION_FAILED, API_ERROR, true, "Ask for a partition that the device offers."},
    {CL_DEVICE_NOT_AVAILABLE, NO_DEVICE, true, "Choose a device that is free."},
    {CL_INVALID_HOST_PTR, API_ERROR, false,
     "Pass a host pointer exactly when the flags have CL_MEM_COPY_HOST_PTR or "
     "CL_MEM_USE_HOST_PTR."},
    {CL_INVALID_EVENT_WAIT_LIST, API_ERROR, false,
     "Pass a count of zero with a null list, or else that many events."},
    {CL_MEM_COPY_OVERLAP, API_ERROR, false, "Copy through a second buffer."},
    {CL_INVALID_PROGRAM_EXECUTABLE, BUILD_FAILURE, false,
     "Build the program for this device first."},
    {CL_INVALID_ARG_SIZE, ARGUMENT, false, "Pass the size of the parameter's type."},
    {CL_INVALID_ARG_VALUE, ARGUMENT, false, "Pass a value of the parameter's type."},
    {CL_INVALID_KERNEL_ARGS, ARGUMENT, false, "Set every argument before the launch."},
    {CL_INVALID_WORK_GROUP_SIZE, LAUNCH_SIZE, false, "Choose a local size that the kernel allows."},
    {CL_INVALID_GLOBAL_WORK_SIZE, LAUNCH_SIZE, false, "Pass a global size that the device allows."},
};

static advice advice_for(cl_int code) {
    for (size_t i = 0; i < COUNT_OF(advices); i++)
        if (advices[i].code == code)
            return advices[i];
    return (advice){code, API_ERROR, false,
                    "Compare these values with the call's list of errors in the OpenCL "
                    "specification, and check its result."};
}

static certainty certainty_for(const call *failed, cl_int code, const advice *known) {
    const entry *function = failed->entry;
    if (function->queries || code == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
        return NOTE;
    bool asks_for_feature =
        function->creates == QUEUE || starts_with(function->name, "clCreateSubDevices");
    bool looks = function->returns_code ? asks_for_feature : failed->sees_code;
    return looks && (known->probed || asks_for_feature) ? SUSPECT : PROVEN;
}

void explain_failure(const call *failed, cl_int code) {
    advice known = advice_for(code);
    text made = {0};
    entry_describe(failed->entry, failed->values, &made);
    report(&(diagnosis){known.mistake, certainty_for(failed, code, &known), .fix = known.fix},
           "%s failed with %s (%d)", text_string(&made), code_name(code), code);
    text_free(&made);
}
