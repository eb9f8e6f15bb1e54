/* Feeding the tracker from the calls that create, retain and release objects. */
#include <stdlib.h>

#include "interpose/opencl/front.h"

static cl_int describe_context(cl_context handle, object *self) {
    size_t bytes;
    cl_int code = driver.clGetContextInfo(handle, CL_CONTEXT_DEVICES, 0, NULL, &bytes);
    if (code != CL_SUCCESS || bytes < sizeof(cl_device_id))
        return code ? code : CL_INVALID_CONTEXT;
    if (!(self->devices.handles = malloc(bytes)))
        return CL_OUT_OF_HOST_MEMORY;
    self->devices.count = bytes / sizeof(cl_device_id);
    return driver.clGetContextInfo(handle, CL_CONTEXT_DEVICES, bytes, self->devices.handles, NULL);
}

static cl_int describe_queue(cl_command_queue handle, object *self) {
    cl_command_queue_properties properties = 0;
    cl_int code = driver.clGetCommandQueueInfo(handle, CL_QUEUE_PROPERTIES, sizeof properties,
                                               &properties, NULL);
    self->queue.is_in_order = !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    return code ? code
                : driver.clGetCommandQueueInfo(handle, CL_QUEUE_DEVICE, sizeof(cl_device_id),
                                               &self->queue.device, NULL);
}

static cl_int describe_memory(cl_mem handle, object *self) {
    tracked_memory *memory = &self->memory;
    cl_mem_object_type type = CL_MEM_OBJECT_BUFFER;
    cl_mem parent = NULL;
    size_t bytes, offset;
    if (!query_memory(handle, CL_MEM_SIZE, sizeof bytes, &bytes))
        return CL_INVALID_MEM_OBJECT;
    (void)query_memory(handle, CL_MEM_TYPE, sizeof type, &type);
    (void)query_memory(handle, CL_MEM_FLAGS, sizeof memory->flags, &memory->flags);
    (void)query_memory(handle, CL_MEM_HOST_PTR, sizeof(void *), &memory->host_pointer);
    (void)query_memory(handle, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem), &parent);
    memory->bytes = bytes;
    memory->type = type == CL_MEM_OBJECT_BUFFER ? KIND_BUFFER
                   : type == CL_MEM_OBJECT_PIPE ? KIND_PIPE
                                                : KIND_IMAGE;
    memory->is_view = parent != NULL;
    object *known = object_as(parent, MEMORY);
    if (known && query_memory(handle, CL_MEM_OFFSET, sizeof offset, &offset))
        object_set_parent(self, known, offset);
    return CL_SUCCESS;
}

/* Describes and publishes an object from object_create, or NULL. A failure gives the object up. */
static cl_int enter(object *self, void *handle, record_id site) {
    if (!self)
        return CL_OUT_OF_HOST_MEMORY;
    self->site = site;
    cl_int code = self->kind == CONTEXT  ? describe_context(handle, self)
                  : self->kind == QUEUE  ? describe_queue(handle, self)
                  : self->kind == MEMORY ? describe_memory(handle, self)
                  : self->kind == KERNEL ? describe_kernel(handle, &self->kernel)
                                         : CL_SUCCESS;
    if (code == CL_SUCCESS && !(object_publish(self, handle) && active_policy->added(self)))
        code = CL_OUT_OF_HOST_MEMORY;
    if (code != CL_SUCCESS)
        object_release(self);
    return code;
}

cl_int find_or_adopt(void *handle, object_kind kind, object **found) {
    if ((*found = object_as(handle, kind)) || !active_policy->adopts_unknown)
        return CL_SUCCESS;
    cl_context context = NULL;
    if (kind == QUEUE)
        (void)driver.clGetCommandQueueInfo(handle, CL_QUEUE_CONTEXT, sizeof(cl_context), &context,
                                           NULL);
    object *self = object_create(kind, object_as(context, CONTEXT));
    cl_int code = enter(self, handle, 0);
    if (code != CL_SUCCESS)
        return code;
    /* An unknown queue or kernel comes from an extension, and has its creator's reference. An
     * unknown context was released and then got from a query, so only its objects keep it. */
    self->references = kind != CONTEXT;
    *found = self;
    return CL_SUCCESS;
}

/* Memory is accounted to its context, so for memory an unknown context is adopted. */
static object *create_for(object_kind kind, void *owner) {
    object *known = object_find(owner);
    if (known)
        known = object_as(owner, known->kind);
    else if (kind == MEMORY || kind == SVM)
        (void)find_or_adopt(owner, CONTEXT, &known);
    return object_create(kind, known ? known->context : NULL);
}

/* An object that cannot be tracked still works, since its handle is the driver's. */
object *track(object_kind kind, void *handle, void *owner, memory_maker maker) {
    if (!handle || active_policy->ignores[kind])
        return NULL;
    record_id site = kind == MEMORY || active_policy->wants_details ? site_here() : 0;
    lock();
    object *self = create_for(kind, owner);
    if (self && kind == MEMORY)
        self->memory.maker = maker;
    if (enter(self, handle, site) != CL_SUCCESS) {
        objects_escape(kind);
        self = NULL;
    }
    unlock();
    return self;
}

#define KIND_OF(handle)                                                                            \
    _Generic(handle, cl_context                                                                    \
             : CONTEXT, cl_command_queue                                                           \
             : QUEUE, cl_mem                                                                       \
             : MEMORY, cl_program                                                                  \
             : PROGRAM, cl_kernel                                                                  \
             : KERNEL, cl_event                                                                    \
             : EVENT, cl_sampler                                                                   \
             : SAMPLER)
#define FIRST(first, ...) first

/* The first argument of each of these calls is the owner. A failed link leaves a program that has
 * the log, but other results of failed calls are dummies, such as PoCL's context without devices.
 */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CREATE_ENTRY(version, type, name, parameters, arguments)                                   \
    static type CL_API_CALL track_##name parameters {                                              \
        cl_int own_code = CL_SUCCESS;                                                              \
        code = code ? code : &own_code;                                                            \
        type made = driver.name arguments;                                                         \
        if (*code == CL_SUCCESS || KIND_OF(made) == PROGRAM)                                       \
            (void)track(KIND_OF(made), made, (void *)FIRST arguments,                              \
                        strstr(#name, "GL") ? MADE_BY_GRAPHICS : MADE_BY_CORE_API);                \
        return made;                                                                               \
    }
#include "interpose/opencl/entries.def"
// NOLINTEND(bugprone-macro-parentheses)

/* Returns whether the driver must be told too. A release is counted before the driver hears of it,
 * because the driver may give the same handle to another thread at once. */
static bool count_reference(void *handle, object_kind kind, bool retains) {
    lock();
    object *self = object_find(handle);
    /* A kernel that is adopted only after this retain would lose its arguments too early. */
    if (!self && retains && kind == KERNEL)
        (void)find_or_adopt(handle, KERNEL, &self);
    bool is_known = self && self->kind == kind, is_proxy = is_known && self->is_proxy;
    if (is_known && retains)
        self->references++;
    else if (is_known)
        object_release(self);
    unlock();
    return !is_proxy;
}

#define COUNTED_TYPES(X)                                                                           \
    X(Context, cl_context)                                                                         \
    X(CommandQueue, cl_command_queue)                                                              \
    X(MemObject, cl_mem)                                                                           \
    X(Program, cl_program)                                                                         \
    X(Kernel, cl_kernel)                                                                           \
    X(Event, cl_event)                                                                             \
    X(Sampler, cl_sampler)

#define DEFINE_COUNTERS(noun, type)                                                                \
    static cl_int CL_API_CALL retain_##type(type handle) {                                         \
        return count_reference(handle, KIND_OF(handle), true) ? driver.clRetain##noun(handle)      \
                                                              : CL_SUCCESS;                        \
    }                                                                                              \
    static cl_int CL_API_CALL release_##type(type handle) {                                        \
        return count_reference(handle, KIND_OF(handle), false) ? driver.clRelease##noun(handle)    \
                                                               : CL_SUCCESS;                       \
    }
COUNTED_TYPES(DEFINE_COUNTERS)

static void *CL_API_CALL allocate_svm(cl_context context, cl_svm_mem_flags flags, size_t bytes,
                                      cl_uint alignment) {
    void *address = driver.clSVMAlloc(context, flags, bytes, alignment);
    if (!address)
        return NULL;
    record_id site = site_here();
    lock();
    object *self = create_for(SVM, context);
    if (self) {
        self->memory.host_pointer = address;
        self->memory.bytes = bytes;
        self->memory.flags = flags;
    }
    if (enter(self, address, site) != CL_SUCCESS)
        objects_escape(SVM);
    unlock();
    return address;
}

static void CL_API_CALL free_svm(cl_context context, void *address) {
    (void)count_reference(address, SVM, false);
    driver.clSVMFree(context, address);
}

typedef struct free_callback {
    callback base;
    svm_free_function function;
    cl_command_queue queue;
    void *user;
    cl_uint count;
    void *addresses[];
} free_callback;

static void run_free_callback(callback *base) {
    free_callback *self = (free_callback *)base;
    self->function(self->queue, self->count, self->addresses, self->user);
}

static void CL_CALLBACK on_free(cl_command_queue queue, cl_uint count, void *addresses[],
                                void *argument) {
    (void)queue, (void)count, (void)addresses;
    callback_deliver(argument);
}

/* A program that gives a function frees the memory there. Without a function, the lock keeps other
 * threads from entering a reused address before the old allocation is released. */
static cl_int CL_API_CALL enqueue_svm_free(cl_command_queue queue, cl_uint count, void *addresses[],
                                           svm_free_function function, void *user,
                                           WAIT_PARAMETERS) {
    if (!function || !addresses) {
        lock();
        cl_int code =
            driver.clEnqueueSVMFree(queue, count, addresses, function, user, WAIT_ARGUMENTS);
        for (cl_uint i = 0; code == CL_SUCCESS && addresses && i < count; i++)
            (void)count_reference(addresses[i], SVM, false);
        unlock();
        return code;
    }
    free_callback *later = malloc(sizeof *later + count * sizeof(void *));
    if (!later)
        return CL_OUT_OF_HOST_MEMORY;
    *later = (free_callback){{.run = run_free_callback}, function, queue, user, count};
    memcpy(later->addresses, addresses, count * sizeof(void *));
    cl_int code = driver.clEnqueueSVMFree(queue, count, addresses, on_free, later, WAIT_ARGUMENTS);
    if (code != CL_SUCCESS)
        free(later);
    return code;
}

void install_object_calls(void) {
#define CREATE_ENTRY(version, type, name, parameters, arguments) tracked.name = track_##name;
#include "interpose/opencl/entries.def"
#define INSTALL_COUNTERS(noun, type)                                                               \
    tracked.clRetain##noun = retain_##type;                                                        \
    tracked.clRelease##noun = release_##type;
    COUNTED_TYPES(INSTALL_COUNTERS)
    tracked.clSVMAlloc = allocate_svm;
    tracked.clSVMFree = free_svm;
    tracked.clEnqueueSVMFree = enqueue_svm_free;
}
