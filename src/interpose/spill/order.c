/* A served command's place among the driver's commands. The driver gets a marker in its stead,
 * which waits for what the command would have waited for, and whose event the program gets. */
#include "interpose/spill/streaming.h"

/* In an out-of-order queue a marker may wait for all earlier commands, which on PoCL it does even
 * if it has events of its own. That matters only if one of those may wait for the program. A small
 * fill then takes the marker's place. */
cl_int enqueue_stand_in(cl_command_queue queue, cl_uint wait_count, const cl_event *waits,
                        cl_event *marker) {
    lock();
    const object *known = user_events_may_block() ? object_as(queue, QUEUE) : NULL;
    cl_context context =
        known && known->context && !known->queue.is_in_order ? known->context->handle : NULL;
    unlock();
    if (!context)
        return driver.clEnqueueMarkerWithWaitList(queue, wait_count, waits, marker);
    cl_int code;
    static const cl_uint zero = 0;
    cl_mem small = driver.clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof zero, NULL, &code);
    if (!small)
        return code;
    code = driver.clEnqueueFillBuffer(queue, small, &zero, sizeof zero, 0, sizeof zero, wait_count,
                                      waits, marker);
    (void)driver.clReleaseMemObject(small);
    return code;
}

bool waits_for_user_event(const submission *call) {
    const command_order *order = &call->order;
    return user_events_block(call->queue) ||
           (order->waits && user_events_block_any(order->waits, order->wait_count));
}

static bool follows_failure(const command_order *order) {
    for (uint32_t i = 0; i < order->wait_count; i++)
        if (event_status(((const cl_event *)order->waits)[i]) < CL_COMPLETE)
            return true;
    return false;
}

/* Other threads may move the buffers meanwhile, since the driver has no command on them. They may
 * release them too, so the command keeps a reference until it is concluded. */
static bool await_unlocked(submission *call, cl_event marker) {
    queues_flush();
    for (const memory_use *use = call->uses; use < call->uses + call->count; use++) {
        use->memory->references += !call->holds_references;
        allocation_of(use->memory->memory.root)->commands -= use->is_first;
    }
    call->holds_references = true;
    unlock();
    cl_int code = driver.clWaitForEvents(1, &marker);
    lock();
    for (const memory_use *use = call->uses; use < call->uses + call->count; use++)
        allocation_of(use->memory->memory.root)->commands += use->is_first;
    prepare_to_wait();
    return code == CL_SUCCESS;
}

/* A transfer waits for its turn, since earlier commands may yet use its host memory. Other commands
 * share no memory with the driver's, so it is enough that their turn is sure to come. A command
 * with an oversized buffer has no other way to run, so it never gives up. */
bool await_turn(submission *call, cl_event marker) {
    bool is_due = call->operation != OPERATION_TRANSFER && !user_events_may_block();
    if (!is_due)
        is_due = call->is_blocking || find_oversized(call) ? await_unlocked(call, marker)
                                                           : queues_await(marker);
    return is_due && !follows_failure(&call->order);
}
