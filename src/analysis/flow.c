/* The shape of a graph: its blocks, the slice of it that bears on accesses to arrays, its loops,
 * and the registers that are live. Most of a kernel computes values that only get stored, so the
 * slice is small, and running it for each launch is cheap. */
#include <stdlib.h>
#include <string.h>

#include "analysis/graph.h"

enum {
    MOST_LOOP_DEPTH = 12
};

/* Counted in nodes, blocks or words that are visited. */
#define MOST_STEPS (UINT64_C(1) << 26)
#define MOST_LIVE_WORDS (UINT64_C(1) << 21)

typedef struct flow_finder {
    graph *graph;
    uint64_t steps;
    uint32_t exit; /* the block at the kernel's end */
    bool *needs_node, *needs_register, *needs_block;
    bool needs_private; /* some value that is loaded from private memory is needed */
} flow_finder;

static bool spend(flow_finder *self, uint64_t steps) {
    self->steps += steps;
    self->graph->is_too_large |= self->steps > MOST_STEPS;
    return !self->graph->is_too_large;
}

/* ---- Blocks */

static spw_status split_into_blocks(flow_finder *self) {
    graph *graph = self->graph;
    uint32_t *labelled = calloc(graph->label_count + 1, sizeof *labelled);
    graph->blocks = calloc(graph->node_count + 1, sizeof *graph->blocks);
    for (uint32_t i = 0; labelled && graph->blocks && i < graph->node_count; i++) {
        const node *each = &graph->nodes[i];
        if (i == 0 || each->kind == NODE_LABEL || each[-1].kind == NODE_BRANCH) {
            uint32_t next = (uint32_t)graph->block_count + 1;
            graph->blocks[graph->block_count++] = (block){
                .first_node = i, .end_node = i, .next = next, .taken = NO_INDEX, .loop = NO_INDEX};
        }
        graph->blocks[graph->block_count - 1].end_node++;
        if (each->kind == NODE_LABEL)
            labelled[each->detail] = (uint32_t)graph->block_count - 1;
    }
    if (!labelled || !graph->blocks) {
        free(labelled);
        return fail_no_memory();
    }
    self->exit = (uint32_t)graph->block_count - 1;
    graph->blocks[self->exit].next = NO_INDEX;
    for (block *each = graph->blocks; each < graph->blocks + self->exit; each++) {
        const node *last = &graph->nodes[each->end_node - 1];
        if (last->kind == NODE_BRANCH && last->inputs[0].source != NO_INDEX)
            each->taken = labelled[last->detail];
        else if (last->kind == NODE_BRANCH && last->inputs[0].number & 1)
            each->next = labelled[last->detail];
    }
    free(labelled);
    return SPW_OK;
}

/* Keeps only the blocks that can be reached, in reverse postorder. */
static spw_status order_blocks(flow_finder *self) {
    graph *graph = self->graph;
    size_t count = graph->block_count, depth = 0, left = count;
    uint32_t *stack = calloc(count, sizeof *stack), *place = calloc(count, sizeof *place);
    unsigned char *visits = calloc(count, 1);
    block *ordered = calloc(count, sizeof *ordered);
    bool has_memory = stack && place && visits && ordered;
    if (has_memory)
        visits[stack[depth++]] = 1;
    while (depth) {
        uint32_t at = stack[depth - 1];
        const block *top = &graph->blocks[at];
        uint32_t successor = visits[at] == 1 ? top->taken : top->next;
        if (visits[at]++ > 2) {
            place[at] = (uint32_t)--left;
            ordered[left] = *top;
            depth--;
        } else if (successor != NO_INDEX && !visits[successor]) {
            visits[stack[depth++] = successor] = 1;
        }
    }
    for (size_t i = left; has_memory && i < count; i++) {
        block *each = &graph->blocks[i - left];
        *each = ordered[i];
        each->next = each->next == NO_INDEX ? NO_INDEX : place[each->next] - (uint32_t)left;
        each->taken = each->taken == NO_INDEX ? NO_INDEX : place[each->taken] - (uint32_t)left;
    }
    if (has_memory) {
        bool is_reached = self->exit != NO_INDEX && visits[self->exit];
        self->exit = is_reached ? place[self->exit] - (uint32_t)left : NO_INDEX;
        graph->block_count = count - left;
    }
    free(stack);
    free(place);
    free(visits);
    free(ordered);
    return has_memory ? SPW_OK : fail_no_memory();
}

/* ---- The slice */

static bool has_effect(const flow_finder *self, const node *each) {
    const graph *graph = self->graph;
    origin_set reach = each->kind == NODE_ESCAPE ? each->origins : node_reach(each);
    if (each->kind != NODE_ESCAPE && !node_is_access(each))
        return false;
    uint32_t stored = each->inputs[2].source;
    if (stored != NO_INDEX && reach != ORIGIN_BIT(ORIGIN_PRIVATE))
        reach |= graph->register_origins[stored] & ARRAY_ORIGINS;
    /* A loop that polls a variable must stay, to show that the kernel waits. */
    return reach & (each->is_volatile ? GLOBAL_ORIGINS : ARRAY_ORIGINS) ||
           (each->kind != NODE_LOAD && self->needs_private && reach & ORIGIN_BIT(ORIGIN_PRIVATE));
}

/* Returns whether that is news. */
static bool need_node(flow_finder *self, uint32_t block, uint32_t index) {
    const node *each = &self->graph->nodes[index];
    bool is_used = each->result != NO_INDEX && self->needs_register[each->result];
    bool is_news = is_used && !self->needs_private && node_is_access(each) &&
                   each->origins & ORIGIN_BIT(ORIGIN_PRIVATE);
    self->needs_private |= is_news;
    is_news |= !self->needs_node[index];
    self->needs_node[index] = self->needs_block[block] = true;
    for (size_t i = 0; i < COUNT_OF(each->inputs); i++)
        if (node_needs_input(self->graph, each, i))
            self->needs_register[each->inputs[i].source] = true;
    return is_news;
}

static void need_values(flow_finder *self) {
    const graph *graph = self->graph;
    for (bool has_news = true; has_news && spend(self, graph->node_count);) {
        has_news = false;
        for (uint32_t b = (uint32_t)graph->block_count; b-- > 0;) {
            for (uint32_t i = graph->blocks[b].end_node; i-- > graph->blocks[b].first_node;) {
                const node *each = &graph->nodes[i];
                if ((each->result != NO_INDEX && self->needs_register[each->result]) ||
                    has_effect(self, each))
                    has_news |= need_node(self, b, i);
            }
        }
    }
}

/* The first needed block that control reaches from `block` on, or NO_INDEX if none is known. */
static uint32_t arrival(const flow_finder *self, const uint32_t *onward, uint32_t block) {
    return block == NO_INDEX || self->needs_block[block] ? block : onward[block];
}

/* A branch is needed if its two ways lead to different needed blocks. Sets where each other block
 * leads, and returns whether it has found a further branch. */
static bool need_branches(flow_finder *self, uint32_t *onward) {
    const graph *graph = self->graph;
    bool has_news = false, has_changed = true;
    memset(onward, 0xff, graph->block_count * sizeof *onward);
    while (has_changed && !has_news && spend(self, graph->block_count)) {
        has_changed = false;
        for (uint32_t b = (uint32_t)graph->block_count; b-- > 0;) {
            const block *each = &graph->blocks[b];
            uint32_t next = arrival(self, onward, each->next);
            uint32_t taken = arrival(self, onward, each->taken);
            if (next != NO_INDEX && taken != NO_INDEX && next != taken)
                has_news |= need_node(self, b, each->end_node - 1);
            has_changed |= onward[b] != (next == NO_INDEX ? taken : next);
            onward[b] = next == NO_INDEX ? taken : next;
        }
    }
    return has_news;
}

static void drop_nodes(flow_finder *self, const uint32_t *onward, uint32_t *moved) {
    graph *graph = self->graph;
    for (uint32_t b = 0; b < graph->block_count; b++) {
        block *each = &graph->blocks[b];
        bool branches = each->taken != NO_INDEX && self->needs_node[each->end_node - 1];
        each->taken = branches ? arrival(self, onward, each->taken) : NO_INDEX;
        each->next = branches ? arrival(self, onward, each->next) : onward[b];
    }
    uint32_t count = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        moved[i] = count;
        if (self->needs_node[i])
            graph->nodes[count++] = graph->nodes[i];
    }
    moved[graph->node_count] = count;
    graph->node_count = count;
    for (block *each = graph->blocks; each < graph->blocks + graph->block_count; each++) {
        each->first_node = moved[each->first_node];
        each->end_node = moved[each->end_node];
    }
}

/* Numbers the needed registers from 0, and makes the inputs that are not needed absent. */
static spw_status drop_registers(flow_finder *self) {
    graph *graph = self->graph;
    uint32_t *numbers = calloc(graph->register_count + 1, sizeof *numbers), count = 0;
    graph->register_bits = calloc(graph->register_count + 1, 1);
    if (!numbers || !graph->register_bits) {
        free(numbers);
        return fail_no_memory();
    }
    for (uint32_t i = 0; i < graph->register_count; i++)
        numbers[i] = self->needs_register[i] ? count++ : NO_INDEX;
    for (node *each = graph->nodes; each < graph->nodes + graph->node_count; each++) {
        each->result = each->result == NO_INDEX ? NO_INDEX : numbers[each->result];
        for (size_t i = 0; i < COUNT_OF(each->inputs); i++) {
            node_input *in = &each->inputs[i];
            in->source = node_needs_input(graph, each, i) ? numbers[in->source] : NO_INDEX;
            if (in->source != NO_INDEX && graph->register_bits[in->source] < in->bits)
                graph->register_bits[in->source] = (unsigned char)in->bits;
        }
    }
    for (uint32_t i = 0; i < graph->register_count; i++)
        if (numbers[i] != NO_INDEX)
            graph->register_origins[numbers[i]] = graph->register_origins[i];
    graph->register_count = count;
    free(numbers);
    return SPW_OK;
}

static spw_status take_slice(flow_finder *self) {
    graph *graph = self->graph;
    uint32_t *onward = calloc(graph->block_count, sizeof *onward);
    uint32_t *moved = calloc(graph->node_count + 1, sizeof *moved);
    self->needs_node = calloc(graph->node_count + 1, sizeof(bool));
    self->needs_register = calloc(graph->register_count + 1, sizeof(bool));
    self->needs_block = calloc(graph->block_count, sizeof(bool));
    spw_status status = SPW_OK;
    if (onward && moved && self->needs_node && self->needs_register && self->needs_block) {
        if (self->exit != NO_INDEX)
            self->needs_block[self->exit] = true;
        do
            need_values(self);
        while (need_branches(self, onward));
        drop_nodes(self, onward, moved);
        status = drop_registers(self);
    } else {
        status = fail_no_memory();
    }
    free(onward);
    free(moved);
    free(self->needs_node);
    free(self->needs_register);
    free(self->needs_block);
    return status;
}

/* ---- Loops */

bool block_is_in_loop(const graph *self, uint32_t block, uint32_t header) {
    while (block != NO_INDEX && block > header)
        block = self->blocks[block].loop;
    return block == header;
}

static bool leads_into(const bool *members, uint32_t successor, uint32_t header) {
    return successor != NO_INDEX && successor > header && members[successor];
}

/* A loop is all that leads back to its header without passing it. A loop that can be entered
 * elsewhere too is not followed. */
static void find_loop(flow_finder *self, uint32_t header, bool *members) {
    graph *graph = self->graph;
    uint32_t count = (uint32_t)graph->block_count;
    memset(members, 0, count);
    for (bool has_news = true; has_news && spend(self, count);) {
        has_news = false;
        for (uint32_t b = count; b-- > 0;) {
            const block *each = &graph->blocks[b];
            bool closes = b >= header && (each->next == header || each->taken == header);
            bool is_member = closes || leads_into(members, each->next, header) ||
                             leads_into(members, each->taken, header);
            has_news |= is_member && !members[b];
            members[b] |= is_member;
        }
    }
    graph->blocks[header].last_member = header;
    for (uint32_t b = 0; b < count; b++) {
        graph->is_too_large |= members[b] && b < header;
        if (!members[b] || b <= header)
            continue;
        graph->blocks[b].loop = header;
        graph->blocks[header].last_member = b;
    }
    unsigned depth = 0;
    for (uint32_t b = header; b != NO_INDEX; b = graph->blocks[b].loop)
        graph->is_too_large |= ++depth > MOST_LOOP_DEPTH;
}

/* An outer loop's header comes first, so the innermost loop round a block claims it last. */
static spw_status find_loops(flow_finder *self) {
    graph *graph = self->graph;
    bool *members = calloc(graph->block_count, sizeof *members);
    if (!members)
        return fail_no_memory();
    for (uint32_t b = 0; b < graph->block_count; b++) {
        if (graph->blocks[b].next <= b)
            graph->blocks[graph->blocks[b].next].is_header = true;
        if (graph->blocks[b].taken <= b)
            graph->blocks[graph->blocks[b].taken].is_header = true;
    }
    for (uint32_t b = 0; b < graph->block_count && !graph->is_too_large; b++)
        if (graph->blocks[b].is_header)
            find_loop(self, b, members);
    free(members);
    return SPW_OK;
}

/* ---- Live registers, as a set of bits for each block */

/* Returns whether the block's set has grown. */
static bool update_live(const graph *self, uint64_t *sets, size_t words, uint32_t index) {
    const block *each = &self->blocks[index];
    uint64_t *live = sets + self->block_count * words, *own = sets + index * words;
    for (size_t w = 0; w < words; w++)
        live[w] = (each->next == NO_INDEX ? 0 : sets[each->next * words + w]) |
                  (each->taken == NO_INDEX ? 0 : sets[each->taken * words + w]);
    for (uint32_t n = each->end_node; n-- > each->first_node;) {
        const node *at = &self->nodes[n];
        if (at->result != NO_INDEX)
            live[at->result / 64] &= ~(UINT64_C(1) << at->result % 64);
        for (const node_input *in = at->inputs; in < at->inputs + COUNT_OF(at->inputs); in++)
            if (in->source != NO_INDEX)
                live[in->source / 64] |= UINT64_C(1) << in->source % 64;
    }
    bool has_grown = memcmp(live, own, words * sizeof *own) != 0;
    memcpy(own, live, words * sizeof *own);
    return has_grown;
}

static spw_status list_live(flow_finder *self, block *each, const uint64_t *set, size_t words) {
    size_t count = 0;
    for (size_t w = 0; w < words; w++)
        count += (size_t)__builtin_popcountll(set[w]);
    if (!count || !spend(self, 8 * count))
        return SPW_OK;
    if (!(each->live = calloc(count, sizeof *each->live)))
        return fail_no_memory();
    for (size_t w = 0; w < words; w++)
        for (uint64_t bits = set[w]; bits; bits &= bits - 1)
            each->live[each->live_count++] = (uint32_t)(64 * w) + (uint32_t)__builtin_ctzll(bits);
    return SPW_OK;
}

static spw_status find_live_registers(flow_finder *self) {
    graph *graph = self->graph;
    size_t words = graph->register_count / 64 + 1, all = (graph->block_count + 1) * words;
    graph->is_too_large |= all > MOST_LIVE_WORDS;
    uint64_t *sets = graph->is_too_large ? NULL : calloc(all, sizeof *sets);
    if (!sets)
        return graph->is_too_large ? SPW_OK : fail_no_memory();
    for (bool has_grown = true; has_grown && spend(self, all + graph->node_count);) {
        has_grown = false;
        for (uint32_t b = (uint32_t)graph->block_count; b-- > 0;)
            has_grown |= update_live(graph, sets, words, b);
    }
    spw_status status = SPW_OK;
    for (size_t b = 0; !status && b < graph->block_count; b++)
        status = list_live(self, &graph->blocks[b], sets + b * words, words);
    free(sets);
    return status;
}

spw_status graph_find_flow(graph *self) {
    static spw_status (*const steps[])(flow_finder *) = {
        split_into_blocks, order_blocks, take_slice, order_blocks, find_loops, find_live_registers};
    flow_finder finder = {.graph = self};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && !self->is_too_large && i < COUNT_OF(steps); i++)
        status = steps[i](&finder);
    return status;
}
