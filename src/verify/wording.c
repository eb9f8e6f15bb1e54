#include "verify/wording.h"

#include <inttypes.h>

static const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

static void word_access(const finding *found, text *out) {
    const char *name = found->use->name, *verb = found->writes ? "writes" : "reads";
    bool before = found->side == SIDE_BEFORE;
    if (found->kind == FOUND_RING) {
        text_printf(out, "it %s %s at the other end of the extent, so wrap is missing", verb, name);
        return;
    }
    text_printf(out, "it %s %s up to %" PRIu64 " %s%s ", verb, name, found->rows,
                found->row_elements > 1 ? "row" : "element", plural(found->rows));
    if (found->kind == FOUND_OUT_OF_BOUNDS)
        text_printf(out, "%s of the array", before ? "before the start" : "after the end");
    else
        text_printf(out, "%s the declared range", before ? "before" : "after");
}

static void word_array(const finding *found, text *out) {
    const char *name = found->use->name;
    if (found->kind == FOUND_WRITE_TO_READ)
        text_printf(out, "it writes %s, which is declared read", name);
    else if (found->kind == FOUND_SKIP)
        text_printf(out,
                    "it skips %" PRIu64 " element%s of %s, first element %" PRIu64
                    ", so that is no overwrite",
                    found->skipped, plural(found->skipped), name, found->first_skipped);
    else if (found->kind == FOUND_EARLY_READ)
        text_printf(out, "it reads %s before writing it, so that is no overwrite", name);
    else if (found->kind == FOUND_NO_REDUCTION)
        text_printf(out, "it does more with %s than combine into it as its reduce says", name);
    else
        word_access(found, out);
}

void word_finding(const finding *found, const call *call, text *out) {
    const kernel_description *kernel = call->kernel;
    const char *extent = kernel->parameters[kernel->access.extent].info.name;
    if (found->kind == FOUND_POSITION)
        text_printf(out,
                    "its results depend on its absolute position or on the value of %s, so that is "
                    "no extent",
                    extent);
    else if (found->kind == FOUND_EDGE)
        text_printf(out, "it treats the ends of %s as edges, so wrap is false", extent);
    else
        word_array(found, out);
    if (found->stirred)
        text_printf(out, ", given made-up values where the data is zero or constant");
}

void word_groups(span groups, text *out) {
    text_printf(out, "%" PRIu64, groups.begin);
    if (span_bytes(groups) > 1)
        text_printf(out, "-%" PRIu64, groups.end - 1);
}
