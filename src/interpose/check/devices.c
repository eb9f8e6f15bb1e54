/* Devices, their limits, and the program's search for a device. */
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "interpose/check/objects.h"

enum {
    MOST_LISTED = 64
};

/* The limits of a recorded device, in the order of SETTING_LIMITS. */
static const cl_uint recorded_queries[] = {
    CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_MAX_MEM_ALLOC_SIZE, CL_DEVICE_LOCAL_MEM_SIZE,
    CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE, CL_DEVICE_MAX_WORK_GROUP_SIZE};
static uint64_t recorded_values[COUNT_OF(recorded_queries)];
static char recorded_name[160];

static handles devices, offered;
static finding_record *failed_search;
static bool has_context;

/* Zero if no device is recorded, or if the query is not for one of its limits. */
static uint64_t recorded_limit(cl_uint name) {
    name = name == CL_KERNEL_WORK_GROUP_SIZE ? CL_DEVICE_MAX_WORK_GROUP_SIZE : name;
    for (size_t i = 0; i < COUNT_OF(recorded_queries); i++)
        if (recorded_queries[i] == name)
            return recorded_values[i];
    return 0;
}

void device_adjust_answer(cl_uint name, void *value) {
    uint64_t most = recorded_limit(name);
    if (!most || !value)
        return;
    if (name == CL_DEVICE_MAX_WORK_GROUP_SIZE || name == CL_KERNEL_WORK_GROUP_SIZE)
        *(size_t *)value = min_u64(*(size_t *)value, most);
    else
        *(cl_ulong *)value = min_u64(*(cl_ulong *)value, most);
}

/* Zero if the device does not say. */
static uint64_t number_of(cl_device_id handle, cl_device_info name) {
    union {
        cl_uint narrow;
        cl_ulong wide;
    } value = {.wide = 0};
    size_t bytes = 0;
    if (driver.clGetDeviceInfo(handle, name, sizeof value, &value, &bytes) != CL_SUCCESS)
        return 0;
    return bytes == sizeof value.narrow ? value.narrow : value.wide;
}

static device_limit limit_of(const checked_device *self, cl_device_info name) {
    uint64_t own = number_of(self->handle, name), other = recorded_limit(name);
    own = own ? own : UINT64_MAX;
    return other && other < own ? (device_limit){other, recorded_name, true}
                                : (device_limit){own, self->name, false};
}

static void name_device(cl_device_id handle, char *name, size_t capacity) {
    if (!query_device(handle, CL_DEVICE_NAME, capacity, name))
        copy_string(name, capacity, "the device");
}

static bool allows_uneven_groups(cl_device_id handle) {
    char version[256] = "";
    (void)query_device(handle, CL_DEVICE_VERSION, sizeof version, version);
    return starts_with(version, "OpenCL 2") ||
           number_of(handle, CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT);
}

/* Other drivers may map through a temporary copy, whose memory is anybody's after the unmap. */
static bool maps_in_place(cl_device_id handle) {
    char name[256] = "";
    cl_platform_id platform = as_pointer(number_of(handle, CL_DEVICE_PLATFORM));
    (void)driver.clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name, name, NULL);
    return starts_with(name, "Portable") && number_of(handle, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
}

checked_device *device_of(cl_device_id handle) {
    checked_device *self = handles_find(&devices, handle);
    if (self || !(self = handles_add_zeroed(&devices, handle, sizeof *self)))
        return self;
    self->handle = handle;
    name_device(handle, self->name, sizeof self->name);
    self->global = limit_of(self, CL_DEVICE_GLOBAL_MEM_SIZE);
    self->allocation = limit_of(self, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    self->local = limit_of(self, CL_DEVICE_LOCAL_MEM_SIZE);
    self->constant = limit_of(self, CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE);
    self->group = limit_of(self, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    if (!query_device(handle, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof self->items, self->items))
        self->items[0] = self->items[1] = self->items[2] = SIZE_MAX;
    self->alignment = max_u64(number_of(handle, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8, 1);
    self->constant_arguments = number_of(handle, CL_DEVICE_MAX_CONSTANT_ARGS);
    self->uneven_groups = allows_uneven_groups(handle);
    self->maps_in_place = maps_in_place(handle);
    return self;
}

checked_device *device_of_queue(const void *queue) {
    const object *known = object_as(queue, QUEUE);
    return known ? checked(known)->device : NULL;
}

void context_added(object *context) {
    checked_object *state = checked(context);
    for (size_t i = 0; i < context->devices.count; i++) {
        checked_device *member = device_of(context->devices.handles[i]);
        if (!member)
            continue;
        if (!state->device)
            state->device = member;
        state->context.global_bytes = add_or_max(state->context.global_bytes, member->global.value);
        state->context.allocation_bytes =
            max_u64(state->context.allocation_bytes, member->allocation.value);
    }
    if (failed_search && failed_search->certainty == SUSPECT)
        failed_search->certainty = NOTE;
    has_context = true;
}

bool device_search_explains(void) {
    if (!failed_search || has_context)
        return false;
    blame(failed_search);
    return true;
}

/* Devices reach a program in many ways, so a strange handle counts only after a failed search. */
bool device_admit(cl_device_id handle) {
    if (handle && (has_context || !failed_search || handles_find(&offered, handle)))
        return true;
    current_call->refusal = CL_INVALID_DEVICE;
    if (failed_search)
        blame(failed_search);
    else
        report(&(diagnosis){NO_DEVICE, .fix = "Pass a device that clGetDeviceIDs returned."},
               "%s was given a null device", current_call->name);
    return false;
}

static const char *device_type_name(cl_device_type type) {
    if (type == CL_DEVICE_TYPE_ALL)
        return "any";
    return type & CL_DEVICE_TYPE_GPU           ? "GPU"
           : type & CL_DEVICE_TYPE_CPU         ? "CPU"
           : type & CL_DEVICE_TYPE_ACCELERATOR ? "accelerator"
                                               : "other";
}

static void report_search(cl_device_type wanted) {
    cl_platform_id platforms[MOST_LISTED];
    cl_uint count = 0;
    text present = {0};
    if (driver.clGetPlatformIDs(MOST_LISTED, platforms, &count) != CL_SUCCESS)
        count = 0;
    for (cl_uint i = 0; i < min_u64(count, MOST_LISTED); i++) {
        cl_device_id found[MOST_LISTED];
        cl_uint found_count = 0;
        if (driver.clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_LISTED, found,
                                  &found_count))
            continue;
        for (size_t j = 0; j < min_u64(found_count, MOST_LISTED); j++) {
            char name[128];
            name_device(found[j], name, sizeof name);
            text_printf(&present, "%s%s device %s on platform %u", present.length ? ", " : "",
                        device_type_name(number_of(found[j], CL_DEVICE_TYPE)), name, i);
        }
    }
    lock();
    diagnosis none = {NO_DEVICE, has_context ? NOTE : SUSPECT,
                      .fix = present.length ? "Try every platform, and fall back to "
                                              "CL_DEVICE_TYPE_ALL; or install the GPU's driver."
                                            : "Install an OpenCL driver; PoCL runs on any CPU."};
    failed_search = report(&none, "%s found no device of type %s; this machine has %s",
                           current_call->name, device_type_name(wanted),
                           present.length ? text_string(&present) : "no OpenCL device");
    unlock();
    text_free(&present);
}

static cl_int CL_API_CALL get_platform_ids(cl_uint capacity, cl_platform_id *found,
                                           cl_uint *count) {
    cl_int code = tracked.clGetPlatformIDs(capacity, found, count);
    if (code == CL_PLATFORM_NOT_FOUND_KHR)
        report_search(CL_DEVICE_TYPE_ALL);
    return code;
}

static cl_int CL_API_CALL get_device_ids(cl_platform_id platform, cl_device_type type,
                                         cl_uint capacity, cl_device_id *found, cl_uint *count) {
    cl_uint own_count = 0;
    count = count || !found ? count : &own_count;
    cl_int code = tracked.clGetDeviceIDs(platform, type, capacity, found, count);
    if (code == CL_DEVICE_NOT_FOUND)
        report_search(type);
    lock();
    for (size_t i = 0; code == CL_SUCCESS && found && i < min_u64(capacity, *count); i++)
        has_context |= !handles_put(&offered, found[i], found[i]);
    unlock();
    return code;
}

static cl_int CL_API_CALL create_sub_devices(cl_device_id whole,
                                             const cl_device_partition_property *how,
                                             cl_uint capacity, cl_device_id *parts,
                                             cl_uint *count) {
    lock();
    failed_search = NULL;
    unlock();
    return tracked.clCreateSubDevices(whole, how, capacity, parts, count);
}

static cl_context CL_API_CALL
create_context_from_type(const cl_context_properties *properties, cl_device_type type,
                         void(CL_CALLBACK *notify)(const char *, const void *, size_t, void *),
                         void *user, cl_int *code) {
    cl_context context = tracked.clCreateContextFromType(properties, type, notify, user, code);
    if (*code == CL_DEVICE_NOT_FOUND)
        report_search(type);
    return context;
}

void check_devices(cl_icd_dispatch *table) {
    char *at = (char *)system_variable(SETTING_LIMITS);
    for (size_t i = 0; at && i < COUNT_OF(recorded_values); i++)
        recorded_values[i] = strtoull(at, &at, 10);
    if (at)
        (void)snprintf(recorded_name, sizeof recorded_name, "the recorded%s", at);
    table->clGetPlatformIDs = get_platform_ids;
    table->clGetDeviceIDs = get_device_ids;
    table->clCreateSubDevices = create_sub_devices;
    table->clCreateContextFromType = create_context_from_type;
}
