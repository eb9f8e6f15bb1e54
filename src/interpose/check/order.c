/* Each command has the set of all commands that come before it, so no question needs a search. */
#include "interpose/check/order.h"

enum {
    SET_WORDS = ORDER_WINDOW / 64
};

/* A set belongs to one command, and its bit `age` stands for the command that many before it. */
typedef struct command_set {
    uint64_t words[SET_WORDS];
} command_set;

typedef struct ordered_command {
    uint64_t queue;     /* its `id` */
    command_set before; /* with the command itself */
} ordered_command;

static ordered_command commands[ORDER_WINDOW];
static uint64_t newest, queue_count;
static size_t live_queues;
static bool has_unordered_queue;
/* These belong to the newest command. */
static command_set open_commands, gated;

/* The same commands, as a set that belongs to a command `distance` later. */
static command_set aged(const command_set *self, uint64_t distance) {
    command_set result = {0};
    const uint64_t words = distance / 64, bits = distance % 64;
    for (uint64_t w = words; w < SET_WORDS; w++)
        result.words[w] = self->words[w - words] << bits |
                          (bits && w > words ? self->words[w - words - 1] >> (64 - bits) : 0);
    return result;
}

static bool set_has(const command_set *self, uint64_t age) {
    return age < ORDER_WINDOW && self->words[age / 64] >> age % 64 & 1;
}

static void set_put(command_set *self, uint64_t age, bool is_member) {
    if (age < ORDER_WINDOW)
        self->words[age / 64] =
            (self->words[age / 64] & ~(UINT64_C(1) << age % 64)) | (uint64_t)is_member << age % 64;
}

static void set_remove(command_set *self, const command_set *removed) {
    for (size_t w = 0; w < SET_WORDS; w++)
        self->words[w] &= ~removed->words[w];
}

/* The least member from `age` on, or ORDER_WINDOW. */
static uint64_t set_next(const command_set *self, uint64_t age) {
    for (; age < ORDER_WINDOW; age = (age / 64 + 1) * 64) {
        uint64_t rest = self->words[age / 64] >> age % 64;
        if (rest)
            return age + (uint64_t)__builtin_ctzll(rest);
    }
    return ORDER_WINDOW;
}

static ordered_command *command_at(uint64_t command) {
    return &commands[command % ORDER_WINDOW];
}

/* The command and all before it, as a set that belongs to the newest. */
static command_set up_to(uint64_t command) {
    return aged(&command_at(command)->before, newest - command);
}

bool order_is_open(uint64_t command) {
    return command && set_has(&open_commands, newest - command);
}

bool order_is_idle(void) {
    return set_next(&open_commands, 0) == ORDER_WINDOW;
}

bool order_has_choices(void) {
    return live_queues > 1 || has_unordered_queue;
}

void order_add_queue(const object *queue) {
    checked(queue)->queue.id = ++queue_count;
    live_queues++;
    has_unordered_queue |= !queue->queue.is_in_order;
}

void order_release_queue(const object *queue) {
    live_queues -= checked(queue)->queue.id && !queue->is_borrowed;
}

/* Puts the newest command after another. */
static void follow(uint64_t earlier) {
    if (!earlier)
        return;
    const command_set added = up_to(earlier);
    for (size_t w = 0; w < SET_WORDS; w++) {
        command_at(newest)->before.words[w] |= added.words[w];
        gated.words[0] |= (added.words[w] & gated.words[w]) != 0;
    }
}

static void for_open_commands(uint64_t queue, void (*visit)(uint64_t command)) {
    for (uint64_t age = 0; (age = set_next(&open_commands, age)) < ORDER_WINDOW; age++)
        if (command_at(newest - age)->queue == queue)
            visit(newest - age);
}

uint64_t order_add(const order_request *request) {
    if (!request->queue)
        return 0;
    struct checked_queue *queue = &checked(request->queue)->queue;
    const bool is_in_order = request->queue->queue.is_in_order;
    newest++;
    open_commands = aged(&open_commands, 1);
    gated = aged(&gated, 1);
    *command_at(newest) = (ordered_command){queue->id, {{1}}};
    follow(queue->barrier);
    if (request->is_marker && !request->wait_count && !is_in_order)
        for_open_commands(queue->id, follow);
    for (size_t i = 0; i < request->wait_count; i++) {
        const object *event = object_as(request->waits[i], EVENT);
        follow(event ? checked(event)->command : 0);
    }
    if (user_events_block_any(request->waits, request->wait_count))
        set_put(&gated, 0, true);
    set_put(&open_commands, 0, true);
    if (is_in_order || request->is_barrier)
        queue->barrier = newest;
    return newest;
}

void order_withdraw(uint64_t command) {
    if (command)
        set_put(&open_commands, newest - command, false);
}

void order_end(uint64_t command) {
    if (!command)
        return;
    const command_set ended = up_to(command);
    set_remove(&open_commands, &ended);
    set_remove(&gated, &ended);
}

void order_end_queue(const object *queue) {
    if (!queue)
        return;
    order_end(checked(queue)->queue.barrier);
    for_open_commands(checked(queue)->queue.id, order_end);
}

bool order_next_concurrent(uint64_t command, uint64_t *other) {
    if (!order_is_open(command) || set_has(&gated, newest - command))
        return false;
    command_set candidates = open_commands;
    const command_set earlier = up_to(command);
    set_remove(&candidates, &earlier);
    set_remove(&candidates, &gated);
    for (uint64_t age = *other ? newest - *other + 1 : 0;
         (age = set_next(&candidates, age)) < ORDER_WINDOW; age++) {
        *other = newest - age;
        if (*other < command || !set_has(&command_at(*other)->before, *other - command))
            return true;
    }
    return false;
}

uint64_t order_ungate(void) {
    uint64_t oldest = ORDER_WINDOW;
    for (uint64_t age = 0; (age = set_next(&gated, age)) < ORDER_WINDOW; age++)
        oldest = age;
    set_put(&gated, oldest, false);
    return oldest < ORDER_WINDOW ? newest - oldest : 0;
}
