/* The program's waits, and the non-blocking transfers that it has yet to wait for. */
#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "interpose/check/examination.h"
#include "interpose/check/host_access.h"
#include "interpose/check/order.h"

#define WAIT_FIRST "Wait first, with clFinish or clWaitForEvents, or make the call blocking."

enum {
    MOST_WATCHED = 32,
    MOST_RECEIVERS = 8,
    PIECE_BYTES = 4096,
    HASHED_PIECES = 64
};

typedef struct pending_transfer {
    bool active, orphaned;
    host_role direction;
    const object *memory;
    span addresses;
    uint64_t hash;
    uint64_t command;
    finding_record *touched, *freed, *unfinished;
} pending_transfer;

static pending_transfer transfers[MOST_WATCHED];
/* For each queue, the hull of the addresses that its unfinished reads write, watched or not. */
static struct receiver {
    const object *queue; /* only ever compared; NULL if the entry is free */
    uint64_t last;
    bool is_in_order;
    span addresses;
} receivers[MOST_RECEIVERS];
static size_t active_count;

/* Hashes evenly spread pieces. They are read by a system call, which fails if the memory is gone.
 */
static bool hash_host(span addresses, uint64_t *hash) {
    char piece[PIECE_BYTES];
    uint64_t step = max_u64(PIECE_BYTES, span_bytes(addresses) / HASHED_PIECES);
    *hash = 0;
    for (uint64_t at = addresses.begin; at < addresses.end; at += step) {
        size_t bytes = min_u64(PIECE_BYTES, addresses.end - at);
        struct iovec to = {piece, bytes}, from = {as_pointer(at), bytes};
        if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) != (ssize_t)bytes)
            return false;
        *hash = hash_bytes(*hash, piece, bytes);
    }
    return true;
}

static void drop(pending_transfer *self) {
    watchpoints_clear(self);
    if (!self->orphaned)
        self->unfinished->certainty = DORMANT;
    self->active = false;
    active_count--;
}

static void compare_contents(pending_transfer *self) {
    uint64_t hash;
    if (self->direction != HOST_SENDS || !self->hash || self->freed->certainty == PROVEN ||
        memory_is_used_in_place(self->addresses))
        return;
    if (!hash_host(self->addresses, &hash))
        self->freed->certainty = PROVEN;
    else if (hash != self->hash)
        self->touched->certainty = PROVEN;
}

static bool is_being_received(span addresses) {
    for (size_t i = 0; i < COUNT_OF(receivers); i++)
        if (receivers[i].queue && spans_overlap(receivers[i].addresses, addresses))
            return true;
    return false;
}

void pending_add(host_role direction, const object *memory, span addresses) {
    /* Commands of extensions may wait unseen. */
    if (!current_call->command || span_is_empty(addresses) || objects_escaped(EVENT) ||
        !watchpoints_affordable())
        return;
    const diagnosis early = {HOST_SYNC, DORMANT, .fix = WAIT_FIRST};
    const char *name = current_call->name;
    bool sends = direction == HOST_SENDS;
    finding_record *touched =
        report(&early,
               "the host %s the %" PRIu64 " bytes of a non-blocking %s before it had waited for it",
               sends ? "changed" : "used", span_bytes(addresses), name);
    if (!watchpoint_is_due(touched) || active_count == MOST_WATCHED)
        return;
    pending_transfer *self = transfers;
    while (self->active)
        self++;
    *self = (pending_transfer){.active = true,
                               .direction = direction,
                               .memory = memory,
                               .addresses = addresses,
                               .command = current_call->command,
                               .touched = touched};
    active_count++;
    self->freed = report(
        &early, "the host freed the memory of a non-blocking %s before it had waited for it", name);
    self->unfinished = report(&early,
                              "a non-blocking %s had not been waited for when the program released "
                              "its buffer or ended",
                              name);
    errno = 0;
    if (sends && !is_being_received(addresses) && !hash_host(addresses, &self->hash)) {
        self->hash = 0;
        if (errno == EPERM || errno == ENOSYS)
            report_gap(NULL,
                       "this system forbids process_vm_readv, so memory that was being sent was "
                       "not compared by checksum");
    }
    bool watched = watchpoints_set(&(watched_range){
        self, addresses, sends, touched, direction == HOST_RECEIVES_MAPPING ? NULL : self->freed});
    self->unfinished->certainty = watched || sends ? IF_CRASHED : SUSPECT;
}

void pending_excuse_senders(span addresses) {
    struct receiver *own = receivers;
    const object *queue = current_call->queue;
    while (own->queue && own->queue != queue && own < &receivers[COUNT_OF(receivers) - 1])
        own++;
    *own = (struct receiver){queue, current_call->command,
                             queue && queue->queue.is_in_order &&
                                 (!own->queue || (own->queue == queue && own->is_in_order)),
                             own->queue ? span_hull(addresses, own->addresses) : addresses};
    for (size_t i = 0; active_count && i < MOST_WATCHED; i++)
        if (spans_overlap(transfers[i].addresses, addresses))
            transfers[i].hash = 0;
}

void pending_drop(span addresses) {
    for (size_t i = 0; active_count && i < MOST_WATCHED; i++)
        if (transfers[i].active && spans_overlap(transfers[i].addresses, addresses))
            drop(&transfers[i]);
}

/* Without watchpoints, letting go of the buffer first is the only sign of a missing wait. */
void pending_note_release(const object *released) {
    for (size_t i = 0; active_count && i < MOST_WATCHED; i++)
        if (transfers[i].active && transfers[i].memory == released)
            transfers[i].orphaned = transfers[i].unfinished->certainty == SUSPECT;
}

void pending_settle(uint64_t ended) {
    lock();
    objects_note_work();
    order_end(ended);
    for (struct receiver *each = receivers; each < receivers + COUNT_OF(receivers); each++)
        if (each->queue && (each->is_in_order ? !order_is_open(each->last) : order_is_idle()))
            each->queue = NULL;
    for (size_t i = 0; active_count && i < MOST_WATCHED; i++) {
        if (transfers[i].active && !order_is_open(transfers[i].command)) {
            compare_contents(&transfers[i]);
            drop(&transfers[i]);
        }
    }
    unlock();
}

void pending_settle_event(const void *event) {
    lock();
    const object *known = object_as(event, EVENT);
    if (known)
        pending_settle(checked(known)->command);
    unlock();
}

static cl_int CL_API_CALL finish(cl_command_queue queue) {
    cl_int code = tracked.clFinish(queue);
    lock();
    order_end_queue(object_as(queue, QUEUE));
    pending_settle(0);
    unlock();
    return code;
}

static cl_int CL_API_CALL wait_for_events(cl_uint count, const cl_event *events) {
    cl_int code = tracked.clWaitForEvents(count, events);
    for (cl_uint i = 0; events && i < count; i++)
        pending_settle_event(events[i]);
    return code;
}

/* The callback may tell any thread at any time, and may use the event after its release. */
static cl_int CL_API_CALL set_event_callback(cl_event event, cl_int when, event_function function,
                                             void *user) {
    lock();
    object *known = object_as(event, EVENT);
    if (known)
        known->is_borrowed = true;
    if (known && order_has_choices() && order_is_open(checked(known)->command))
        report_gap(NULL, "a command whose event has a callback counts as waited for, so its races "
                         "with later commands are not found");
    pending_settle_event(event);
    unlock();
    return tracked.clSetEventCallback(event, when, function, user);
}

static cl_int CL_API_CALL set_user_event(cl_event event, cl_int status) {
    cl_int code = tracked.clSetUserEventStatus(event, status);
    lock();
    if (code == CL_SUCCESS)
        races_note_user_event(status);
    unlock();
    return code;
}

void check_pending(cl_icd_dispatch *table) {
    table->clFinish = finish;
    table->clWaitForEvents = wait_for_events;
    table->clSetEventCallback = set_event_callback;
    table->clSetUserEventStatus = set_user_event;
}
