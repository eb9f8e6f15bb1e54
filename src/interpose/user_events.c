/* Following which commands wait for unset user events. */

#include <stdatomic.h>

#include "interpose/tracker.h"

enum {
    /* Every command is compared with each blocker. Further blockers would mostly block queues that
     * are known to be blocked already. */
    MOST_BLOCKERS = 64
};

/* An unset user event that a command waits for. `blocked` holds that event, the events of the
 * commands behind it, and their queues. The driver keeps all of these alive until the event is set.
 */
typedef struct blocker {
    void *event;
    handles blocked;
} blocker;

static handles unset;
/* Mirrors `unset.count`, so that it can be read without the lock. */
static atomic_size_t unset_count;
static blocker blockers[MOST_BLOCKERS];
static size_t blocker_count;

bool user_events_are_unset(void) {
    return unset_count > 0;
}

bool user_events_may_block(void) {
    return unset_count > 0 && (blocker_count > 0 || objects_escaped(EVENT));
}

bool user_events_block(const void *queue) {
    for (size_t i = 0; i < blocker_count; i++)
        if (handles_find(&blockers[i].blocked, queue))
            return true;
    return false;
}

bool user_events_block_any(void *const *events, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (handles_find(&unset, events[i]) || user_events_block(events[i]))
            return true;
    return false;
}

static blocker *find_blocker(const void *event) {
    for (size_t i = 0; i < blocker_count; i++)
        if (blockers[i].event == event)
            return &blockers[i];
    return NULL;
}

/* Without memory the dependence stays unknown, which only costs a brief wait. */
static void block(blocker *self, void *handle) {
    (void)handles_put(&self->blocked, handle, handle);
}

void user_events_follow(void *queue, void *const *waits, size_t wait_count, void *event) {
    for (size_t i = 0; i < wait_count && blocker_count < MOST_BLOCKERS; i++) {
        if (handles_find(&unset, waits[i]) && !find_blocker(waits[i])) {
            blockers[blocker_count] = (blocker){.event = waits[i]};
            block(&blockers[blocker_count++], waits[i]);
        }
    }
    const object *known = object_as(queue, QUEUE);
    bool follows_queue = event && known && known->queue.is_in_order;
    for (blocker *each = blockers; each < blockers + blocker_count; each++) {
        bool is_blocked = follows_queue && handles_find(&each->blocked, queue);
        for (size_t i = 0; !is_blocked && i < wait_count; i++)
            is_blocked = handles_find(&each->blocked, waits[i]) != NULL;
        if (is_blocked)
            block(each, queue);
        if (is_blocked && event)
            block(each, event);
    }
}

bool user_event_add(void *event) {
    bool added = handles_put(&unset, event, event);
    unset_count = unset.count;
    return added;
}

bool user_event_remove(void *event) {
    if (!handles_find(&unset, event))
        return false;
    handles_remove(&unset, event);
    unset_count = unset.count;
    blocker *gone = find_blocker(event);
    if (gone) {
        handles_clear(&gone->blocked);
        *gone = blockers[--blocker_count];
    }
    return true;
}
