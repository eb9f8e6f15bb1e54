/* Which launch ended each pass, and why: for the report, and as a note where the user can act. */
#include <inttypes.h>
#include <stdlib.h>

#include "runtime/runtime.h"

enum {
    /* A context may live for ever, and its later passes repeat the earlier ones. */
    MOST_PASS_ENDS = 1000
};

static void word_use(const obstacle *self, text *out) {
    const use *use = self->use;
    if (self->kind == OBSTACLE_LAYERS)
        text_printf(
            out,
            "it divides %s into other layers than the launches before it, or wraps it differently",
            use->name);
    else if (self->kind == OBSTACLE_FIXED_WINDOW)
        text_printf(out,
                    "all of its groups use one part of %s, while another launch sweeps that array",
                    use->name);
    else if (access_accumulates(use->accumulates))
        text_printf(out, "it accumulates into %s, which another launch uses in another way",
                    use->name);
    else
        text_printf(out, "it %s %s %s, and another launch %s that array",
                    use->writes ? "writes" : "reads", use->name,
                    use->falls ? "backwards" : "anywhere", use->writes ? "uses" : "writes");
    const clause *clause = use->clause;
    if (clause && (clause->cause || clause->text))
        text_printf(out, " (%s)", clause->cause ? clause->cause : clause->text);
    else if (clause && clause->implied)
        text_printf(out, " (%s is not declared)", use->name);
}

/* Why the planner was given no further launch. */
static const char *end_of_due(const launch *last) {
    const spw_context *context = kernel_of(last)->context;
    if (last->grid.panel.group_count)
        return "it is cut into panels, and each has a pass of its own";
    for (size_t k = 1; k < context->chain_count; k++)
        if (context->chain[k - 1] == last && ((const record *)context->chain[k])->panels)
            return "the next launch is cut into panels";
    return "it is the last launch that had to run";
}

static const char *plain_reason(const obstacle *self) {
    switch (self->kind) {
    case OBSTACLE_NONE:
        return end_of_due(self->launch);
    case OBSTACLE_LIMIT:
        return "a pass can take no more launches, arrays or recomputed rows";
    case OBSTACLE_BUDGET:
        return "the budget has too little room for a deeper pass";
    case OBSTACLE_DRIVER:
        return "the driver had no memory left for it";
    case OBSTACLE_DEVICES:
        return "the work is divided among the devices anew";
    case OBSTACLE_ALONE:
        return kernel_of(self->launch)->description.traits.prints
                   ? "it prints"
                   : "it wraps, and writes an array that does not wrap";
    case OBSTACLE_FRAME:
        return "it differs from the launches before it in its extent, its groups or its wrap";
    case OBSTACLE_LAYERS:
    case OBSTACLE_DEPENDENCE:
    case OBSTACLE_FIXED_WINDOW:
        break;
    }
    return NULL;
}

/* The end may outlive the kernel, so its strings are copied behind it. */
static spw_status keep_end(spw_context *context, const launch *launch, const text *why) {
    const size_t name_bytes = strlen(launch->name) + 1;
    spw_pass_end *end = malloc(sizeof *end + name_bytes + why->length + 1);
    if (!end ||
        !APPEND(context->pass_ends, context->pass_end_count, context->pass_end_capacity, end)) {
        free(end);
        return fail_no_memory();
    }
    char *strings = (char *)(end + 1);
    *end = (spw_pass_end){launch->number, memcpy(strings, launch->name, name_bytes),
                          memcpy(strings + name_bytes, text_string(why), why->length + 1)};
    return SPW_OK;
}

spw_status context_end_pass(spw_context *context, obstacle obstacle) {
    chunk_cache_end_sweep(context->tier.chunks, &context->notes);
    const launch *launch = obstacle.launch;
    if (!obstacle.kind && context->is_chain_full)
        obstacle.kind = OBSTACLE_LIMIT;
    /* The user cannot change the library's own kernels, so they get no note. */
    bool needs_note = obstacle.kind >= OBSTACLE_ALONE && !obstacle.is_in_core &&
                      !launch->generated && !kernel_of(launch)->noted_obstacle;
    bool is_kept = ++context->report.passes <= MOST_PASS_ENDS;
    if (!needs_note && !is_kept)
        return SPW_OK;
    text why = {0};
    if (plain_reason(&obstacle))
        text_printf(&why, "%s", plain_reason(&obstacle));
    else
        word_use(&obstacle, &why);
    spw_status status = text_status(&why);
    if (!status && needs_note) {
        kernel_of(launch)->noted_obstacle = true;
        note(&context->notes, "launch %" PRIu64 " (%s) ends a pass over the data, because %s",
             launch->number, launch->name, text_string(&why));
    }
    if (!status && is_kept)
        status = keep_end(context, launch, &why);
    text_free(&why);
    return status;
}

void context_free_pass_ends(spw_context *context) {
    while (context->pass_end_count)
        free(context->pass_ends[--context->pass_end_count]);
    free((void *)context->pass_ends);
}

const spw_pass_end *spw_context_pass_end(const spw_context *context, size_t index) {
    return context && index < context->pass_end_count ? context->pass_ends[index] : NULL;
}
