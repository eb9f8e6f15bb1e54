#include "interpose/spill/user_events.h"

#include <stdatomic.h>

#include "interpose/guard.h"
#include "interpose/handles.h"
#include "interpose/spill/install.h"

enum {
    /* Every command is compared with each blocker. Further ones would mostly block queues that are
     * known to be blocked already. */
    MOST_BLOCKERS = 64
};

/* An unset user event that a command waits for. `blocked` holds that event, the events of the
 * commands behind it, and their queues. The driver keeps all of these alive until it is set. */
typedef struct blocker {
    cl_event event;
    handles blocked;
} blocker;

static cl_icd_dispatch inner;
static handles unset;
/* Mirrors `unset.count`, so that programs without user events never take the lock here. */
static atomic_size_t unset_count;
static blocker blockers[MOST_BLOCKERS];
static size_t blocker_count;

bool user_events_are_unset(void) {
    return unset.count > 0;
}

bool user_events_block(cl_command_queue queue) {
    for (size_t i = 0; i < blocker_count; i++)
        if (handles_find(&blockers[i].blocked, queue))
            return true;
    return false;
}

static blocker *find_blocker(cl_event event) {
    for (size_t i = 0; i < blocker_count; i++)
        if (blockers[i].event == event)
            return &blockers[i];
    return NULL;
}

/* Without memory the dependence stays unknown, which only costs a brief wait. */
static void block(blocker *self, void *handle) {
    (void)handles_put(&self->blocked, handle, handle);
}

static bool is_in_order(cl_command_queue queue) {
    cl_command_queue_properties properties;
    return driver.clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties,
                                        NULL) == CL_SUCCESS &&
           !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
}

static void note_command(cl_command_queue queue, cl_uint wait_count, const cl_event *waits,
                         const cl_event *event) {
    wait_count = waits ? wait_count : 0;
    lock();
    for (cl_uint i = 0; i < wait_count && blocker_count < MOST_BLOCKERS; i++) {
        if (handles_find(&unset, waits[i]) && !find_blocker(waits[i])) {
            blockers[blocker_count] = (blocker){.event = waits[i]};
            block(&blockers[blocker_count++], waits[i]);
        }
    }
    bool follows_queue = event && user_events_block(queue) && is_in_order(queue);
    for (blocker *each = blockers; each < blockers + blocker_count; each++) {
        bool is_blocked = follows_queue && handles_find(&each->blocked, queue);
        for (cl_uint i = 0; !is_blocked && i < wait_count; i++)
            is_blocked = handles_find(&each->blocked, waits[i]) != NULL;
        if (is_blocked)
            block(each, queue);
        if (is_blocked && event)
            block(each, *event);
    }
    unlock();
}

static cl_event CL_API_CALL create_user_event(cl_context context, cl_int *code) {
    cl_event event = driver.clCreateUserEvent(context, code);
    lock();
    bool followed = !event || handles_put(&unset, event, event);
    unset_count = unset.count;
    unlock();
    if (followed)
        return event;
    (void)driver.clReleaseEvent(event);
    return created(NULL, CL_OUT_OF_HOST_MEMORY, code);
}

static void note_set(cl_event event) {
    lock();
    handles_remove(&unset, event);
    unset_count = unset.count;
    blocker *gone = find_blocker(event);
    if (gone) {
        handles_clear(&gone->blocked);
        *gone = blockers[--blocker_count];
    }
    unlock();
}

/* Retained, lest another user event take its address before it is struck off. */
static cl_int CL_API_CALL set_user_event(cl_event event, cl_int status) {
    cl_int code = driver.clRetainEvent(event);
    if (code != CL_SUCCESS)
        return code;
    code = driver.clSetUserEventStatus(event, status);
    if (code == CL_SUCCESS)
        note_set(event);
    (void)driver.clReleaseEvent(event);
    return code;
}

/* A command returns a code, or the address of a mapping. */
#define WAS_ACCEPTED(result) _Generic(result, cl_int : !(result), default : !!(result))

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ENTRY(version, type, name, parameters, arguments)
#define VOID_ENTRY(version, name, parameters, arguments)
#define COMMAND_ENTRY(version, type, name, parameters, arguments)                                  \
    static type CL_API_CALL follow_##name parameters {                                             \
        type result = inner.name arguments;                                                        \
        if (unset_count && WAS_ACCEPTED(result))                                                   \
            note_command(queue, wait_count, waits, event);                                         \
        return result;                                                                             \
    }
#include "interpose/opencl/entries.def"
// NOLINTEND(bugprone-macro-parentheses)

void user_events_install(cl_icd_dispatch *table) {
    inner = *table;
    table->clCreateUserEvent = create_user_event;
    table->clSetUserEventStatus = set_user_event;
#define COMMAND_ENTRY(version, type, name, parameters, arguments)                                  \
    table->name = inner.name ? follow_##name : NULL;
#include "interpose/opencl/entries.def"
}
