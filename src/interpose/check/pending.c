#include "interpose/check/pending.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/sizes.h"
#include "interpose/check/calls.h"
#include "interpose/check/memory.h"
#include "interpose/check/source.h"
#include "interpose/check/tripwires.h"
#include "interpose/guard.h"

#define WAIT_FIRST "Wait first, with clFinish or clWaitForEvents, or make the call blocking."

enum {
    MOST_WATCHED = 32,
    MOST_GATES = 8,
    PIECE_BYTES = 4096,
    HASHED_PIECES = 64
};

typedef struct transfer {
    bool active, orphaned;
    host_role direction;
    const object *memory;
    span addresses;
    uint64_t hash;
    /* It has ended once any of these commands has, or a later one of the same queue. */
    position gates[MOST_GATES];
    size_t gate_count;
    finding_record *touched, *freed, *unfinished;
} transfer;

static transfer transfers[MOST_WATCHED];
/* Bounds on all that non-blocking reads were to write, watched or not, by queue. */
static struct receiver {
    position last;
    span addresses;
} receivers[MOST_GATES];
static size_t active_count, unset_user_events;

/* Of evenly spread pieces. Read through the kernel, since the memory may be gone: false if so. */
static bool hash_host(span addresses, uint64_t *hash) {
    char piece[PIECE_BYTES];
    uint64_t step = max_u64(PIECE_BYTES, (addresses.end - addresses.begin) / HASHED_PIECES);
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

/* Sandboxes may forbid the system call. */
static void take_hash(transfer *self) {
    errno = 0;
    if (hash_host(self->addresses, &self->hash))
        return;
    self->hash = 0;
    if (errno == EPERM || errno == ENOSYS)
        report_gap(NULL, "this system forbids process_vm_readv, so memory that was being sent was "
                         "not compared by checksum");
}

static void drop(transfer *self) {
    tripwires_lift(self);
    if (!self->orphaned)
        self->unfinished->certainty = DORMANT;
    self->active = false;
    active_count--;
}

static void compare_contents(transfer *self) {
    uint64_t hash;
    size_t bytes = self->addresses.end - self->addresses.begin;
    if (self->direction != HOST_SENDS || !self->hash || self->freed->certainty == PROVEN ||
        memory_backs_buffer(as_pointer(self->addresses.begin), bytes))
        return;
    if (!hash_host(self->addresses, &hash))
        self->freed->certainty = PROVEN;
    else if (hash != self->hash)
        self->touched->certainty = PROVEN;
}

static finding_record *prepare_touched(host_role direction, size_t bytes) {
    return report(&(diagnosis){HOST_SYNC, DORMANT, .fix = WAIT_FIRST},
                  "the host %s the %zu bytes of a non-blocking %s before it had waited for it",
                  direction == HOST_SENDS ? "changed" : "used", bytes, current_call->entry->name);
}

static void prepare_others(transfer *self) {
    const char *name = current_call->entry->name;
    self->freed =
        report(&(diagnosis){HOST_SYNC, DORMANT, .fix = WAIT_FIRST},
               "the host freed the memory of a non-blocking %s before it had waited for it", name);
    self->unfinished = report(&(diagnosis){HOST_SYNC, DORMANT, .fix = WAIT_FIRST},
                              "a non-blocking %s had not been waited for when the program released "
                              "its buffer or ended",
                              name);
}

static transfer *free_slot(void) {
    for (size_t i = 0; i < MOST_WATCHED; i++)
        if (!transfers[i].active)
            return &transfers[i];
    return NULL;
}

static bool is_being_received(span addresses) {
    for (size_t i = 0; i < COUNT_OF(receivers); i++)
        if (receivers[i].last.queue && spans_overlap(receivers[i].addresses, addresses))
            return true;
    return false;
}

static void note_receiver(position command, span addresses) {
    struct receiver *self = receivers;
    while (self->last.queue && self->last.queue != command.queue &&
           self < &receivers[COUNT_OF(receivers) - 1])
        self++;
    if (self->last.queue)
        addresses = (span){min_u64(addresses.begin, self->addresses.begin),
                           max_u64(addresses.end, self->addresses.end)};
    *self = (struct receiver){command, addresses};
}

void pending_add(host_role direction, const object *memory, const void *start, size_t bytes) {
    /* Commands of extensions may wait unseen. */
    if (!current_call->position.queue || !bytes || objects_escaped(EVENT) ||
        !tripwires_affordable())
        return;
    finding_record *touched = prepare_touched(direction, bytes);
    transfer *self = tripwire_is_due(touched) ? free_slot() : NULL;
    if (!self)
        return;
    *self = (transfer){.active = true,
                       .direction = direction,
                       .memory = memory,
                       .addresses = {(uintptr_t)start, (uintptr_t)start + bytes},
                       .gates = {current_call->position},
                       .gate_count = 1,
                       .touched = touched};
    active_count++;
    prepare_others(self);
    if (direction == HOST_SENDS && !is_being_received(self->addresses))
        take_hash(self);
    bool watched = tripwires_lay(&(watch){self, start, bytes, direction == HOST_SENDS, touched,
                                          direction == HOST_RECEIVES_MAPPING ? NULL : self->freed});
    self->unfinished->certainty = watched || direction == HOST_SENDS ? IF_CRASHED : SUSPECT;
}

void pending_excuse_senders(const void *start, size_t bytes) {
    span addresses = {(uintptr_t)start, (uintptr_t)start + bytes};
    note_receiver(current_call->position, addresses);
    for (size_t i = 0; active_count && i < MOST_WATCHED; i++)
        if (spans_overlap(transfers[i].addresses, addresses))
            transfers[i].hash = 0;
}

void pending_drop(const void *start, size_t bytes) {
    span addresses = {(uintptr_t)start, (uintptr_t)start + bytes};
    for (size_t i = 0; active_count && i < MOST_WATCHED; i++)
        if (transfers[i].active && spans_overlap(transfers[i].addresses, addresses))
            drop(&transfers[i]);
}

/* An out-of-order queue counts as in order, which can only hide a mistake. */
static bool ends_by(const transfer *self, position ended) {
    for (size_t i = 0; self->active && i < self->gate_count; i++)
        if (self->gates[i].queue == ended.queue && self->gates[i].number <= ended.number)
            return true;
    return false;
}

void pending_follow(const object *event, position waiter) {
    for (size_t i = 0; event && active_count && i < MOST_WATCHED; i++) {
        transfer *self = &transfers[i];
        if (!ends_by(self, event->event.position) || ends_by(self, waiter))
            continue;
        if (self->gate_count < MOST_GATES)
            self->gates[self->gate_count++] = waiter;
        else
            drop(self);
    }
}

/* Without watchpoints, letting go of the buffer first is the only sign of a missing wait. */
void pending_note_release(const object *released) {
    for (size_t i = 0; active_count && i < MOST_WATCHED; i++)
        if (transfers[i].active && transfers[i].memory == released)
            transfers[i].orphaned = transfers[i].unfinished->certainty == SUSPECT;
}

void pending_settle(position ended) {
    lock();
    objects_note_work();
    for (size_t i = 0; i < COUNT_OF(receivers); i++)
        if (receivers[i].last.queue == ended.queue && receivers[i].last.number <= ended.number)
            receivers[i].last.queue = NULL;
    for (size_t i = 0; active_count && i < MOST_WATCHED; i++) {
        if (ends_by(&transfers[i], ended)) {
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
        pending_settle(known->event.position);
    unlock();
}

bool pending_user_events(void) {
    return unset_user_events > 0;
}

static cl_int CL_API_CALL finish(cl_command_queue queue) {
    cl_int code = below.clFinish(queue);
    lock();
    pending_settle((position){object_as(queue, QUEUE), UINT64_MAX});
    unlock();
    return code;
}

static cl_int CL_API_CALL wait_for_events(cl_uint count, const cl_event *events) {
    cl_int code = below.clWaitForEvents(count, events);
    for (cl_uint i = 0; events && i < count; i++)
        pending_settle_event(events[i]);
    return code;
}

/* The callback may tell any thread at any time, and may use the event after its release. */
static cl_int CL_API_CALL set_event_callback(cl_event event, cl_int when,
                                             void(CL_CALLBACK *function)(cl_event, cl_int, void *),
                                             void *user) {
    lock();
    object *known = object_as(event, EVENT);
    if (known)
        known->lent = true;
    pending_settle_event(event);
    unlock();
    return below.clSetEventCallback(event, when, function, user);
}

static cl_event CL_API_CALL create_user_event(cl_context context, cl_int *code) {
    cl_event event = below.clCreateUserEvent(context, code);
    object *added = event ? object_add(EVENT, event) : NULL;
    lock();
    unset_user_events += event != NULL;
    if (added)
        added->event.unset = true;
    unlock();
    return event;
}

static cl_int CL_API_CALL set_user_event_status(cl_event event, cl_int status) {
    lock();
    object *known = object_as(event, EVENT);
    if (known && known->event.unset && status <= CL_COMPLETE) {
        known->event.unset = false;
        unset_user_events--;
    }
    unlock();
    return below.clSetUserEventStatus(event, status);
}

void check_pending(cl_icd_dispatch *table) {
    table->clFinish = finish;
    table->clWaitForEvents = wait_for_events;
    table->clSetEventCallback = set_event_callback;
    table->clCreateUserEvent = create_user_event;
    table->clSetUserEventStatus = set_user_event_status;
}
