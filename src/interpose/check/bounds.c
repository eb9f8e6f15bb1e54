/* Launches that the analysis proves to leave their buffers, or to access them misaligned. */
#include <stdlib.h>

#include "base/types.h"
#include "interpose/check/causes.h"
#include "interpose/check/examination.h"
#include "interpose/opencl/recipes.h"

enum {
    REMEMBERED_LAUNCHES = 4096
};

/* The hashes of launches in which nothing was found. A new one displaces an older one. */
static uint64_t cleared[REMEMBERED_LAUNCHES];

static pointer_target place_of(const kernel_argument *given) {
    const object *memory = argument_memory(given);
    return memory ? (pointer_target){memory->kind == SVM ? given->bytes : 0, memory->memory.bytes}
                  : (pointer_target){0};
}

static uint64_t hash_launch(const checked_launch *launch, const examined_launch *examined) {
    const parameter_facts *facts = analysis_facts(examined->kernel->analysis)->parameters;
    uint64_t hash = hash_bytes((uintptr_t)examined->kernel, &launch->shape, sizeof launch->shape);
    for (size_t i = 0; i < launch->kernel->count; i++) {
        const kernel_argument *given = &launch->kernel->arguments[i];
        const pointer_target place = place_of(given);
        hash = facts[i].steers && examined->scalars[i]
                   ? hash_bytes(hash, given->value, given->bytes)
                   : hash_bytes(hash, &place, sizeof place);
    }
    return hash;
}

static void append_access(const checked_launch *launch, const spw_parameter *pointer,
                          const access_example *example, text *out) {
    text_printf(out, "in %s, work-item %s %s ", launch->kernel->name,
                name_item(example->item, launch->shape.dimensions).text,
                example->writes ? "writes" : "reads");
    stray_append_element(pointer->name, pointer->element_bytes, example->offset, out);
}

/* A line in a header is left out, since it would be taken for one of the main source. */
static diagnosis diagnose_at(const checked_launch *launch, const spw_parameter *pointer,
                             source_line line) {
    diagnosis about = {OUT_OF_BOUNDS, .kernel = launch->kernel->name, .argument = pointer->name};
    if (line.file && recipe_is_main_file(line.file))
        diagnosis_set_line(&about, launch->source, line.line);
    return about;
}

static void report_misaligned(const checked_launch *launch, const spw_parameter *pointer,
                              const pointer_strays *found) {
    const access_example *example = &found->misaligned;
    diagnosis about = diagnose_at(launch, pointer, example->line);
    text access = {0}, fix = {0};
    append_access(launch, pointer, example, &access);
    misalignment_append_fix(
        about.source_line,
        pointer->type == SPW_TYPE_STRUCT ? 0 : found->alignment / type_bytes(pointer->type),
        example->writes, &fix);
    about.fix = text_string(&fix);
    report(&about,
           "%s misaligned: an access of %u bytes must start at a multiple of %u, not at "
           "byte %" PRId64,
           text_string(&access), found->alignment, found->alignment, example->offset);
    text_free(&access);
    text_free(&fix);
}

static stray_access describe_stray(const checked_launch *launch, const examined_launch *examined,
                                   size_t index, const pointer_strays *found) {
    const kernel_description *kernel = &examined->kernel->description;
    const spw_parameter *pointer = &kernel->parameters[index].info;
    const pointer_target place = place_of(&launch->kernel->arguments[index]);
    const grid *grid = &examined->grid;
    stray_signs signs = found->signs;
    signs.is_per_group &= kernel->traits.uses_groups;
    /* A guard whose count is far too large turns away no work-item even of the wider launch. */
    const substring line = diagnose_at(launch, pointer, found->outside.line).source_line;
    signs.is_conditional |= line.length && (memmem(line.start, line.length, "if (", 4) ||
                                            memmem(line.start, line.length, "if(", 3));
    return (stray_access){pointer->name,
                          pointer->type_name,
                          pointer->element_bytes,
                          place.array_bytes - place.start,
                          found->outside.offset,
                          product_or_max(grid->global),
                          .signs = signs,
                          .group_items = product_or_max(grid->local),
                          .dimensions = grid->dimensions,
                          .has_global_offset =
                              grid->offset[0] || grid->offset[1] || grid->offset[2]};
}

static void report_outside(const checked_launch *launch, const spw_parameter *pointer,
                           const access_example *example, const stray_access *stray) {
    diagnosis about = diagnose_at(launch, pointer, example->line);
    text access = {0}, fix = {0};
    append_access(launch, pointer, example, &access);
    stray_append_fix(stray, &fix);
    about.fix = text_string(&fix);
    report(&about, "%s, outside the %" PRIu64 " bytes of %s", text_string(&access), stray->bytes,
           pointer->name);
    text_free(&access);
    text_free(&fix);
}

/* One wrong size sends the launch beyond all arrays alike, so each cause is reported once. */
static uint64_t report_strays(const checked_launch *launch, const examined_launch *examined,
                              const pointer_strays *found) {
    uint64_t reported = 0;
    unsigned causes = 0;
    for (size_t i = 0; i < launch->kernel->count; i++) {
        const spw_parameter *pointer = &launch->examined->description.parameters[i].info;
        if (found[i].misaligned.is_found) {
            report_misaligned(launch, pointer, &found[i]);
        } else if (found[i].outside.is_found) {
            const stray_access stray = describe_stray(launch, examined, i, &found[i]);
            const unsigned cause = 1U << stray_find_cause(&stray);
            if (!(causes & cause))
                report_outside(launch, pointer, &found[i].outside, &stray);
            causes |= cause;
        } else {
            continue;
        }
        reported |= UINT64_C(1) << min_u64(i, 63);
    }
    return reported;
}

/* Where the host's struct is the larger, the launch stays inside its buffer and reads nonsense. A
 * buffer may also be larger on purpose, so this is only a suspicion. */
static void suspect_layouts(const checked_launch *launch, const pointer_target *places) {
    const uint64_t items = product_or_max(launch->shape.global);
    for (size_t i = 0; i < launch->kernel->count; i++) {
        const spw_parameter *pointer = &launch->examined->description.parameters[i].info;
        const uint64_t bytes = places[i].array_bytes, each = bytes / items;
        if (pointer->kind != SPW_PARAMETER_ARRAY || pointer->type != SPW_TYPE_STRUCT ||
            pointer->element_bytes < 2 || bytes % items != 0 || each % 4 != 0 ||
            each <= pointer->element_bytes || each >= 2 * pointer->element_bytes)
            continue;
        text fix = {0};
        layout_append_fix(pointer->type_name, pointer->element_bytes, each, &fix);
        report(&(diagnosis){ARGUMENT, SUSPECT, text_string(&fix), launch->kernel->name,
                            .argument = pointer->name},
               "%s of %s has %" PRIu64 " bytes for each work-item, but one %s takes %zu",
               pointer->name, launch->kernel->name, each, pointer->type_name,
               pointer->element_bytes);
        text_free(&fix);
    }
}

uint64_t bounds_check(const checked_launch *launch, const examined_launch *examined) {
    const size_t count = launch->kernel->count;
    const uint64_t hash = hash_launch(launch, examined);
    uint64_t *remembered = &cleared[hash % REMEMBERED_LAUNCHES], reported = 0;
    if (!count || *remembered == hash || !account_has_credit(&examined->kernel->account))
        return 0;
    pointer_target *places = calloc(count, sizeof *places);
    pointer_strays *found = calloc(count, sizeof *found);
    for (size_t i = 0; places && i < count; i++)
        places[i] = place_of(&launch->kernel->arguments[i]);
    if (!places || !found ||
        analysis_find_strays(&examined->analysed, places, found, &examined->kernel->account.work)) {
        report_gap(launch->kernel->name, "not analysed: out of memory");
    } else if (!(reported = report_strays(launch, examined, found))) {
        suspect_layouts(launch, places);
        *remembered = hash;
    }
    free(places);
    free(found);
    return reported;
}
