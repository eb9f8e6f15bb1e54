/* Building and querying a kernel description, and keeping its per-device programs. */
#include "access/description.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "base/types.h"

typedef struct device_programs {
    device *device;
    program built[3][VARIANT_COUNT]; /* by cut and variant; a handle is NULL until its program is
                                        needed */
    struct device_programs *next;
} device_programs;

spw_status description_add_parameter(kernel_description *self, const parameter *added) {
    if (!APPEND(self->parameters, self->parameter_count, self->parameter_capacity, *added))
        return fail_no_memory();
    parameter *copy = &self->parameters[self->parameter_count - 1];
    copy->info.name = strdup(added->info.name);
    copy->info.type_name = strdup(added->info.type_name);
    return copy->info.name && copy->info.type_name ? SPW_OK : fail_no_memory();
}

spw_status description_add_implied(kernel_description *self) {
    access_model *access = &self->access;
    for (size_t index = 0; index < self->parameter_count; index++) {
        parameter *array = &self->parameters[index];
        if (array->info.kind != SPW_PARAMETER_ARRAY)
            continue;
        bool is_declared = false;
        for (size_t i = 0; i < access->count; i++)
            is_declared |= access->clauses[i].parameter == index;
        const clause implied = {array->is_const ? ACCESS_READ : ACCESS_WRITE, index, .whole = true,
                                .implied = true};
        if (!is_declared && !APPEND(access->clauses, access->count, access->capacity, implied))
            return fail_no_memory();
        array->info.cut = true;
    }
    for (size_t i = 0; i < access->count; i++) {
        spw_parameter *array = &self->parameters[access->clauses[i].parameter].info;
        array->written |= access_writes(access->clauses[i].mode);
        array->cut &= !access->clauses[i].whole;
    }
    return SPW_OK;
}

unsigned description_likely_cut(const kernel_description *self) {
    if (self->access.has_index || self->access.has_extent)
        return self->access.dimension;
    return self->traits.dimensions & 4 ? 2 : self->traits.dimensions >> 1 & 1;
}

spw_status description_complete(kernel_description *self, device *device) {
    const program *unguarded;
    self->device = device;
    spw_status status = description_add_implied(self);
    if (!status)
        status = description_program(self, device, description_likely_cut(self), 0, &unguarded);
    if (!status)
        self->facts = unguarded->facts;
    return status;
}

void description_finish(kernel_description *self) {
    for (device_programs *each = self->programs, *next; each; each = next) {
        for (size_t cut = 0; cut < COUNT_OF(each->built); cut++)
            for (size_t variant = 0; variant < COUNT_OF(each->built[cut]); variant++)
                if (each->built[cut][variant].handle)
                    each->device->hooks->unload(each->device, each->built[cut][variant].handle);
        next = each->next;
        free(each);
    }
    if (self->code)
        self->hooks->destroy(self->code);
    for (size_t i = 0; i < self->parameter_count; i++) {
        free((char *)self->parameters[i].info.name);
        free((char *)self->parameters[i].info.type_name);
    }
    free(self->parameters);
    free(self->name);
    access_finish(&self->access);
    *self = (kernel_description){0};
}

spw_status description_program(kernel_description *self, device *device, unsigned cut,
                               unsigned variant, const program **result) {
    device_programs **link = &self->programs;
    while (*link && (*link)->device != device)
        link = &(*link)->next;
    if (!*link) {
        if (!(*link = calloc(1, sizeof **link)))
            return fail_no_memory();
        (*link)->device = device;
    }
    program *wanted = &(*link)->built[cut][variant];
    spw_status status =
        wanted->handle ? SPW_OK : self->hooks->build(self, device, cut, variant, wanted);
    if (!status)
        *result = wanted;
    return status;
}

size_t description_find(const kernel_description *self, const char *name) {
    size_t i = 0;
    while (i < self->parameter_count && strcmp(self->parameters[i].info.name, name) != 0)
        i++;
    return i;
}

void description_suggest(const kernel_description *self, const char *name, text *advice) {
    for (size_t i = 0; i < self->parameter_count; i++)
        if (is_near_miss(name, self->parameters[i].info.name)) {
            text_printf(advice, "did you mean '%s'? ", self->parameters[i].info.name);
            break;
        }
    text_printf(advice, "%s takes %s", self->name, self->parameter_count ? "" : "no arguments");
    for (size_t i = 0; i < self->parameter_count; i++)
        text_printf(advice, "%s%s", i ? ", " : "", self->parameters[i].info.name);
}

spw_type description_accumulator_type(const kernel_description *self, size_t parameter) {
    spw_type type = self->parameters[parameter].info.type;
    return self->traits.swaps && type_is_integer(type) ? SPW_TYPE_STRUCT : type;
}

bool descriptions_agree(const kernel_description *a, const kernel_description *b) {
    bool agree = a->parameter_count == b->parameter_count && a->traits.prints == b->traits.prints &&
                 a->traits.uses_groups == b->traits.uses_groups &&
                 access_equals(&a->access, &b->access);
    for (size_t i = 0; agree && i < a->parameter_count; i++) {
        const spw_parameter *own = &a->parameters[i].info, *other = &b->parameters[i].info;
        agree = own->kind == other->kind && own->type == other->type &&
                own->element_bytes == other->element_bytes && same_string(own->name, other->name) &&
                a->parameters[i].is_constant == b->parameters[i].is_constant;
    }
    return agree;
}
