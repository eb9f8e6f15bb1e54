/* Runs a launch of a PTX kernel: block after block, and each thread of a block up to its next
 * barrier. What it does not know ends the process, with the instruction's name. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "steps.h"

enum {
    MOST_CALLS = 16,
    WARP = 32
};

/* Where shared and private memory lie among generic addresses. */
#define SHARED_WINDOW (UINT64_C(0x51) << 56)
#define PRIVATE_WINDOW (UINT64_C(0x52) << 56)
#define WINDOW_BYTES (UINT64_C(1) << 32)

typedef enum thread_state {
    RUNNING,
    AT_BARRIER,
    ENDED,
    FAULTED
} thread_state;

typedef struct frame {
    const ptx_function *function;
    uint64_t *registers;
    uint32_t next;
} frame;

typedef struct block {
    const launch *launch;
    const module *module;
    unsigned index[3];
    char *shared;
    size_t shared_bytes;
} block;

typedef struct thread {
    const block *block;
    const ptx_module *ptx;
    unsigned index[3], number;
    thread_state state;
    frame frames[MOST_CALLS], *top;
    const ptx_instruction *instruction;
    uint64_t *registers;
    char *private_memory; /* parameters and local variables */
} thread;

static _Noreturn void give_up(const thread *self, const char *what) {
    substring opcode = self->instruction->opcode;
    (void)fprintf(stderr, DOUBLE_NAME ": %s `%.*s` in %s\n", what, (int)opcode.length, opcode.start,
                  self->block->launch->function->name);
    abort();
}

/* ---- Operands */

static uint64_t read_special(const thread *self, substring name) {
    const launch *whole = self->block->launch;
    const struct {
        const char *prefix;
        const unsigned *values;
    } vectors[] = {{"%tid.", self->index},
                   {"%ntid.", whole->block},
                   {"%ctaid.", self->block->index},
                   {"%nctaid.", whole->grid}};
    unsigned axis = (unsigned)(name.start[name.length - 1] - 'x');
    for (size_t i = 0; axis < 3 && i < COUNT_OF(vectors); i++)
        if (name.start[1] == vectors[i].prefix[1] && starts_with(name.start, vectors[i].prefix))
            return vectors[i].values[axis];
    if (substring_is(name, "%laneid"))
        return self->number % WARP;
    if (substring_is(name, "WARP_SZ"))
        return WARP;
    give_up(self, "unknown special register of");
}

static uint64_t read_operand(const thread *self, const ptx_operand *operand) {
    switch (operand->kind) {
    case PTX_REGISTER:
        return (self->top->registers[operand->index] ^ operand->is_negated) +
               (uint64_t)operand->value;
    case PTX_INTEGER:
    case PTX_FLOAT:
        return (uint64_t)operand->value;
    case PTX_VARIABLE:
        if (self->ptx->variables[operand->index].holds_addresses ||
            self->ptx->variables[operand->index].space == PTX_SPACE_REGISTER)
            give_up(self, "unsupported variable of");
        return self->block->module->addresses[operand->index] + (uint64_t)operand->value;
    case PTX_SPECIAL:
        return read_special(self, operand->name);
    default:
        give_up(self, "unknown operand of");
    }
}

static void write_operand(thread *self, const ptx_operand *operand, uint64_t value) {
    if (operand->kind == PTX_REGISTER)
        self->top->registers[operand->index] = value;
    else if (operand->kind != PTX_OTHER || operand->items.count) /* the sink has no items */
        give_up(self, "unknown destination of");
}

/* An operand that is no list is its own only item. */
static const ptx_operand *items_of(const thread *self, const ptx_operand *operand, size_t *count) {
    *count = operand->kind == PTX_LIST ? operand->items.count : 1;
    return operand->kind == PTX_LIST ? &self->ptx->operands[operand->items.first] : operand;
}

/* Braces pack or unpack the parts of a value. */
static void move(thread *self, const step *action, const ptx_operand *operands) {
    size_t from_count, to_count;
    const ptx_operand *to = items_of(self, &operands[0], &to_count),
                      *from = items_of(self, &operands[1], &from_count);
    value_type part = {'b', (unsigned char)(action->type.bits / from_count)};
    uint64_t value = 0;
    for (size_t i = 0; i < from_count; i++)
        value |= as_type(read_operand(self, &from[i]), part) << i * part.bits;
    part.bits = (unsigned char)(action->type.bits / to_count);
    for (size_t i = 0; i < to_count; i++)
        write_operand(self, &to[i], as_type(value >> i * part.bits, part));
}

/* ---- Memory */

static uint64_t window_of(const step *action) {
    return HAS(action, shared)                        ? SHARED_WINDOW
           : HAS(action, local) || HAS(action, param) ? PRIVATE_WINDOW
                                                      : 0;
}

static char *locate_global(uint64_t address, size_t bytes, int rights) {
    const void *start = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
    const region *found = region_at(start);
    if (!found || (found->device_rights & rights) != rights || bytes > region_rest(found, start))
        return NULL;
    *(found->is_on_host ? &counts.kernel_host_bytes : &counts.kernel_device_bytes) += bytes;
    return region_data(found, start);
}

/* NULL, and the thread has faulted, if the address is illegal or misaligned. */
static char *locate(thread *self, const step *action, const ptx_operand *operand, size_t bytes,
                    int rights) {
    uint64_t window = window_of(action), address = read_operand(self, operand);
    address = window ? window + address % WINDOW_BYTES : address;
    uint64_t offset = address % WINDOW_BYTES;
    char *found;
    if (address - offset == SHARED_WINDOW)
        found = offset + bytes <= self->block->shared_bytes ? self->block->shared + offset : NULL;
    else if (address - offset == PRIVATE_WINDOW)
        found = offset + bytes <= self->block->module->private_bytes ? self->private_memory + offset
                                                                     : NULL;
    else
        found = locate_global(address, bytes, rights);
    if (found && address % bytes == 0)
        return found;
    substring opcode = self->instruction->opcode;
    (void)fprintf(stderr, DOUBLE_NAME ": illegal address 0x%" PRIx64 " of `%.*s` in %s\n", address,
                  (int)opcode.length, opcode.start, self->block->launch->function->name);
    self->state = FAULTED;
    return NULL;
}

static void load(thread *self, const step *action, const ptx_operand *operands) {
    size_t count, bytes = action->type.bits / 8U;
    const ptx_operand *to = items_of(self, &operands[0], &count);
    const char *from = locate(self, action, &operands[1], count * bytes, MAY_READ);
    for (size_t i = 0; from && i < count; i++) {
        uint64_t value = 0;
        memcpy(&value, from + i * bytes, bytes);
        write_operand(self, &to[i], as_type(value, action->type));
    }
}

static void store(thread *self, const step *action, const ptx_operand *operands) {
    size_t count, bytes = action->type.bits / 8U;
    const ptx_operand *from = items_of(self, &operands[1], &count);
    char *to = locate(self, action, &operands[0], count * bytes, MAY_READ_AND_WRITE);
    for (size_t i = 0; to && i < count; i++) {
        uint64_t value = read_operand(self, &from[i]);
        memcpy(to + i * bytes, &value, bytes);
    }
}

static void update(thread *self, const step *action, const ptx_operand *operands, size_t count) {
    size_t first = action->operation == OP_atom, bytes = action->type.bits / 8U;
    char *place = locate(self, action, &operands[first], bytes, MAY_READ_AND_WRITE);
    if (!place)
        return;
    uint64_t in[4] = {0}, result;
    memcpy(in, place, bytes);
    for (size_t i = 1; first + i < count && i < COUNT_OF(in); i++)
        in[i] = read_operand(self, &operands[first + i]);
    if (!compute(action, action->inner, in, &result))
        give_up(self, "unknown instruction");
    memcpy(place, &result, bytes);
    if (first)
        write_operand(self, &operands[0], in[0]);
}

/* ---- Calls */

static void enter(thread *self, frame *place, size_t index) {
    *place = (frame){&self->ptx->functions[index],
                     self->registers + self->block->module->first_registers[index], 0};
    self->top = place;
}

/* Copies between the caller's list and the callee's variables. */
static void pass(thread *self, const ptx_operand *list, ptx_run variables, bool to_callee) {
    size_t count;
    const ptx_operand *items = items_of(self, list, &count);
    for (size_t i = 0; i < count && i < variables.count; i++) {
        if (items[i].kind != PTX_VARIABLE)
            give_up(self, "unsupported argument of");
        char *callers = self->private_memory + read_operand(self, &items[i]);
        char *callees = self->private_memory + self->block->module->addresses[variables.first + i];
        memcpy(to_callee ? callees : callers, to_callee ? callers : callees,
               self->ptx->variables[variables.first + i].bytes);
    }
}

static void call(thread *self, const ptx_operand *operands, size_t count) {
    size_t at = operands[0].kind == PTX_LIST;
    if (operands[at].kind != PTX_FUNCTION || !self->ptx->functions[operands[at].index].is_defined)
        give_up(self, "unknown function of");
    const ptx_function *callee = &self->ptx->functions[operands[at].index];
    for (const frame *each = self->frames; each <= self->top; each++)
        if (each->function == callee || each == &self->frames[MOST_CALLS - 1])
            give_up(self, "recursion by");
    if (at + 1 < count)
        pass(self, &operands[at + 1], callee->parameters, true);
    enter(self, self->top + 1, operands[at].index);
}

static void leave(thread *self) {
    if (self->top == self->frames) {
        self->state = ENDED;
        return;
    }
    const ptx_function *callee = self->top->function;
    const frame *caller = --self->top;
    const ptx_instruction *site =
        &self->ptx->instructions[caller->function->instructions.first + caller->next - 1];
    if (callee->results.count)
        pass(self, &self->ptx->operands[site->operands.first], callee->results, false);
}

/* ---- Threads and blocks */

static void calculate(thread *self, const step *action, const ptx_operand *operands, size_t count) {
    uint64_t in[4] = {0}, result;
    if (!action->operation)
        give_up(self, "unknown instruction");
    for (size_t i = 1; i < count && i <= COUNT_OF(in); i++)
        in[i - 1] = read_operand(self, &operands[i]);
    if (!compute(action, action->operation, in, &result))
        give_up(self, "unknown instruction");
    write_operand(self, &operands[0], result);
}

static void execute(thread *self, const step *action) {
    const ptx_operand *operands = &self->ptx->operands[self->instruction->operands.first];
    size_t count = self->instruction->operands.count;
    switch (action->operation) {
    case OP_mov:
        move(self, action, operands);
        break;
    case OP_ld:
    case OP_ldu:
        load(self, action, operands);
        break;
    case OP_st:
        store(self, action, operands);
        break;
    case OP_atom:
    case OP_red:
        update(self, action, operands, count);
        break;
    case OP_cvta:
        write_operand(self, operands,
                      read_operand(self, &operands[1]) +
                          (HAS(action, to) ? 0 - window_of(action) : window_of(action)));
        break;
    case OP_bra:
        self->top->next = operands[0].index;
        break;
    case OP_brx:
        self->top->next =
            items_of(self, &operands[1], &count)[(uint32_t)read_operand(self, operands)].index;
        break;
    case OP_call:
        call(self, operands, count);
        break;
    case OP_ret:
        leave(self);
        break;
    case OP_exit:
        self->state = ENDED;
        break;
    case OP_trap:
        self->state = FAULTED;
        break;
    case OP_bar:
    case OP_barrier:
        if (action->inner || count != 1)
            give_up(self, "unknown instruction");
        self->state = AT_BARRIER;
        break;
    case OP_membar:
    case OP_fence:
        break;
    default:
        calculate(self, action, operands, count);
    }
}

static void resume(thread *self) {
    for (self->state = RUNNING; self->state == RUNNING;) {
        frame *top = self->top;
        if (top->next == top->function->instructions.count) {
            leave(self);
            continue;
        }
        size_t index = top->function->instructions.first + top->next++;
        const ptx_instruction *next = self->instruction = &self->ptx->instructions[index];
        if (next->guard == PTX_NONE || (top->registers[next->guard] & 1) != next->guard_negated)
            execute(self, &self->block->module->steps[index]);
    }
}

static void start(thread *self, const block *group, unsigned number) {
    const module *owner = group->module;
    const function *kernel = group->launch->function;
    size_t entry = (size_t)(kernel - owner->functions);
    if (!self->block) {
        self->block = group;
        self->ptx = &owner->ptx;
        self->registers = zeroed(owner->register_count * sizeof *self->registers);
        self->private_memory = zeroed(owner->private_bytes);
        const uint64_t *places = &owner->addresses[owner->ptx.functions[entry].parameters.first];
        for (size_t i = 0; i < kernel->parameter_count; i++)
            memcpy(self->private_memory + places[i],
                   group->launch->arguments + kernel->parameters[i].offset,
                   kernel->parameters[i].bytes);
    }
    const unsigned *size = group->launch->block;
    self->number = number;
    self->index[0] = number % size[0];
    self->index[1] = number / size[0] % size[1];
    self->index[2] = number / size[0] / size[1];
    enter(self, self->frames, entry);
}

/* A thread that ends before any barrier hands its memory on to the next. */
static bool run_block(const block *self, thread *threads, unsigned count) {
    size_t waiting = 0;
    memset(self->shared, JUNK, self->shared_bytes);
    for (unsigned number = 0; number < count; number++) {
        thread *each = &threads[waiting];
        start(each, self, number);
        resume(each);
        if (each->state == FAULTED)
            return false;
        waiting += each->state == AT_BARRIER;
    }
    for (bool goes_on = waiting; goes_on;) {
        goes_on = false;
        for (thread *each = threads; each < threads + waiting; each++) {
            if (each->state == AT_BARRIER)
                resume(each);
            if (each->state == FAULTED)
                return false;
            goes_on |= each->state == AT_BARRIER;
        }
    }
    return true;
}

bool interpret(const launch *self) {
    const module *owner = self->function->module;
    block group = {self, owner, .shared_bytes = owner->shared_bytes + self->shared_bytes};
    group.shared = zeroed(group.shared_bytes);
    unsigned count = self->block[0] * self->block[1] * self->block[2], *at = group.index;
    thread *threads = zeroed(count * sizeof *threads);
    bool is_legal = true;
    for (at[2] = 0; at[2] < self->grid[2]; at[2]++)
        for (at[1] = 0; at[1] < self->grid[1]; at[1]++)
            for (at[0] = 0; is_legal && at[0] < self->grid[0]; at[0]++)
                is_legal = run_block(&group, threads, count);
    for (unsigned i = 0; i < count; i++) {
        free(threads[i].registers);
        free(threads[i].private_memory);
    }
    free(threads);
    free(group.shared);
    return is_legal;
}
