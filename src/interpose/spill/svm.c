#include "interpose/spill/svm.h"

#include <search.h>
#include <stdlib.h>

#include "interpose/sites.h"
#include "interpose/spill/commands.h"
#include "interpose/spill/install.h"
#include "interpose/spill/room.h"

static void *by_address;

/* Ranges that overlap compare equal. */
static int compare_ranges(const void *first, const void *second) {
    const allocation *a = first, *b = second;
    uintptr_t a_start = (uintptr_t)a->host_pointer, b_start = (uintptr_t)b->host_pointer;
    if (a_start < b_start)
        return b_start - a_start < a->bytes ? 0 : -1;
    return a_start - b_start < b->bytes ? 0 : 1;
}

allocation *svm_find(const void *address) {
    if (!by_address)
        return NULL;
    allocation key = {.host_pointer = (void *)address, .bytes = 1};
    allocation **found = tfind(&key, &by_address, compare_ranges);
    return found ? *found : NULL;
}

bool is_svm(const void *address) {
    lock();
    bool found = svm_find(address) != NULL;
    unlock();
    return found;
}

static void forget(const void *address) {
    lock();
    allocation *self = svm_find(address);
    if (self) {
        (void)tdelete(self, &by_address, compare_ranges);
        ledger_strike(self);
    }
    unlock();
}

/* The call gives no reason for failing, so only a request that looks valid makes room. */
static bool looks_valid(const allocation *self, cl_svm_mem_flags flags, cl_uint alignment) {
    cl_ulong most;
    if (driver.clGetDeviceInfo(self->realm->device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof most,
                               &most, NULL) != CL_SUCCESS ||
        self->bytes > most || self->bytes == 0)
        return false;
    void *tiny = driver.clSVMAlloc(self->realm->context, flags, 1, alignment);
    if (tiny)
        driver.clSVMFree(self->realm->context, tiny);
    return tiny != NULL;
}

static void *provide(allocation *self, cl_svm_mem_flags flags, cl_uint alignment, record_id site) {
    void *address = NULL;
    claim room = {.memory = pool_for(self), .bytes = self->bytes};
    while (claim_attempt(&room)) {
        address = driver.clSVMAlloc(self->realm->context, flags, self->bytes, alignment);
        bool is_full = !address && looks_valid(self, flags, alignment);
        room.code = is_full ? CL_MEM_OBJECT_ALLOCATION_FAILURE : CL_SUCCESS;
    }
    if (is_shortage(room.code) && looks_valid(self, flags, alignment))
        ledger_note_shortage(room.memory, room.bytes, site);
    return address;
}

/* The handle is no address that the program has, lest a pointer pass for a memory object. */
static bool enter(allocation *self, void *address, record_id site) {
    self->host_pointer = address;
    self->storage.pin = PIN_SVM;
    if (ledger_enter(self, &self->host_pointer, KIND_SVM, site) != CL_SUCCESS)
        return false;
    ledger_set_place(self, LOCATION_DEVICE);
    allocation **entry = tsearch(self, &by_address, compare_ranges);
    return entry && *entry == self;
}

static void *CL_API_CALL allocate(cl_context context, cl_svm_mem_flags flags, size_t bytes,
                                  cl_uint alignment) {
    record_id site = site_here();
    allocation *self;
    void *address = NULL;
    lock();
    if (ledger_draft(context, bytes, &self) == CL_SUCCESS) {
        address = provide(self, flags, alignment, site);
        if (!address || !enter(self, address, site))
            ledger_strike(self);
    }
    unlock();
    return address;
}

static void CL_API_CALL free_now(cl_context context, void *address) {
    forget(address);
    driver.clSVMFree(context, address);
}

typedef void(CL_CALLBACK *free_function)(cl_command_queue, cl_uint, void *[], void *);

typedef struct free_callback {
    callback base;
    free_function function;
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

static cl_int CL_API_CALL free_later(cl_command_queue queue, cl_uint count, void *addresses[],
                                     free_function function, void *user, cl_uint wait_count,
                                     const cl_event *waits, cl_event *event) {
    if (!function || !addresses) {
        cl_int code = driver.clEnqueueSVMFree(queue, count, addresses, function, user, wait_count,
                                              waits, event);
        for (cl_uint i = 0; code == CL_SUCCESS && addresses && i < count; i++)
            forget(addresses[i]);
        return code;
    }
    free_callback *later = malloc(sizeof *later + count * sizeof(void *));
    if (!later)
        return CL_OUT_OF_HOST_MEMORY;
    *later = (free_callback){{.run = run_free_callback}, function, queue, user, count};
    memcpy(later->addresses, addresses, count * sizeof(void *));
    cl_int code =
        driver.clEnqueueSVMFree(queue, count, addresses, on_free, later, wait_count, waits, event);
    if (code != CL_SUCCESS)
        free(later);
    return code;
}

static use use_of(const void *address, uint64_t written_bytes, uint64_t read_bytes) {
    lock();
    const allocation *self = svm_find(address);
    void *handle = self ? self->handle : NULL;
    unlock();
    return (use){.handle = handle, .written_bytes = written_bytes, .read_bytes = read_bytes};
}

static cl_int CL_API_CALL copy(cl_command_queue queue, cl_bool blocking, void *to, const void *from,
                               size_t bytes, cl_uint wait_count, const cl_event *waits,
                               cl_event *event) {
    use uses[] = {use_of(to, bytes, 0), use_of(from, 0, bytes)};
    command call = {.queue = queue, .uses = uses, .count = 2, .blocking = blocking};
    while (command_attempt(&call))
        call.code =
            driver.clEnqueueSVMMemcpy(queue, blocking, to, from, bytes, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL fill(cl_command_queue queue, void *to, const void *pattern,
                               size_t pattern_bytes, size_t bytes, cl_uint wait_count,
                               const cl_event *waits, cl_event *event) {
    use item = use_of(to, 0, 0);
    command call = {.queue = queue, .uses = &item, .count = 1};
    while (command_attempt(&call))
        call.code = driver.clEnqueueSVMMemFill(queue, to, pattern, pattern_bytes, bytes, wait_count,
                                               waits, event);
    return call.code;
}

static cl_int CL_API_CALL map(cl_command_queue queue, cl_bool blocking, cl_map_flags flags,
                              void *address, size_t bytes, cl_uint wait_count,
                              const cl_event *waits, cl_event *event) {
    use item = use_of(address, flags == CL_MAP_READ ? 0 : bytes, flags & CL_MAP_READ ? bytes : 0);
    command call = {.queue = queue, .uses = &item, .count = 1, .blocking = blocking};
    while (command_attempt(&call))
        call.code = driver.clEnqueueSVMMap(queue, blocking, flags, address, bytes, wait_count,
                                           waits, event);
    return call.code;
}

void svm_install(cl_icd_dispatch *table) {
    table->clSVMAlloc = allocate;
    table->clSVMFree = free_now;
    table->clEnqueueSVMFree = free_later;
    table->clEnqueueSVMMemcpy = copy;
    table->clEnqueueSVMMemFill = fill;
    table->clEnqueueSVMMap = map;
}
