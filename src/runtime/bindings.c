/* The public calls for launches. Arguments are bound by name and checked against the
 * kernel's signature, and a launch passes the bound arguments to the engine by index. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/types.h"
#include "runtime/runtime.h"

/* A __constant__ variable with an initialiser starts out bound to it. */
static spw_status bind_initial_values(spw_kernel *self) {
    const program_facts *facts = &self->description.facts;
    size_t offset = 0;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->signature.parameter_count; i++) {
        const spw_parameter *each = self->parameters[i];
        if (!self->description.parameters[i].is_variable)
            continue;
        if (each->element_bytes > facts->initial_bytes - offset)
            return fail(SPW_ERROR_DEVICE, "the driver and the compiler disagree on the size of %s",
                        each->name);
        if (each->optional)
            status = spw_bind_bytes(self, each->name, facts->initial_values + offset,
                                    each->element_bytes);
        offset += each->element_bytes;
    }
    if (!status && offset != facts->initial_bytes)
        return fail(SPW_ERROR_DEVICE, "the driver and the compiler disagree on the variables of %s",
                    self->signature.name);
    return status;
}

spw_status bindings_init(spw_kernel *self) {
    size_t count = self->description.parameter_count;
    self->parameters = calloc(count + 1, sizeof(const spw_parameter *));
    self->bindings = calloc(count + 1, sizeof *self->bindings);
    self->scalars = malloc(kernel_scalar_bytes(self) + 1);
    if (!self->parameters || !self->bindings || !self->scalars)
        return fail_no_memory();
    for (size_t i = 0; i < count; i++)
        self->parameters[i] = &self->description.parameters[i].info;
    self->signature = (spw_signature){self->description.name, count, self->parameters,
                                      self->description.traits.keeps_state};
    return bind_initial_values(self);
}

const spw_signature *spw_kernel_signature(const spw_kernel *self) {
    return self ? &self->signature : NULL;
}

void kernels_unbind(spw_context *context, const spw_array *array) {
    for (spw_kernel *kernel = context->kernels; kernel; kernel = kernel->next)
        for (size_t i = 0; i < kernel->signature.parameter_count; i++)
            if (kernel->bindings[i].array == array)
                kernel->bindings[i] = (engine_argument){0};
}

spw_status kernel_find_parameter(const spw_kernel *self, const char *name, spw_parameter_kind kind,
                                 size_t *index) {
    static const char *const kinds[] = {[SPW_PARAMETER_SCALAR] = "a scalar",
                                        [SPW_PARAMETER_ARRAY] = "an array",
                                        [SPW_PARAMETER_LOCAL] = "local memory"};
    if (!self || !name)
        return fail(SPW_ERROR_ARGUMENT, "a binding needs a kernel and a name");
    *index = description_find(&self->description, name);
    if (*index == self->signature.parameter_count) {
        text advice = {0};
        description_suggest(&self->description, name, &advice);
        set_message("%s has no parameter '%s'; %s", self->signature.name, name,
                    text_string(&advice));
        text_free(&advice);
        return SPW_ERROR_ARGUMENT;
    }
    if (self->parameters[*index]->kind != kind)
        return fail(SPW_ERROR_ARGUMENT, "%s of %s is %s, not %s", name, self->signature.name,
                    kinds[self->parameters[*index]->kind], kinds[kind]);
    return SPW_OK;
}

static bool has_type_of(const layout *array, const spw_parameter *parameter) {
    if (parameter->type == SPW_TYPE_STRUCT)
        return array->type == SPW_TYPE_UINT8 ||
               (array->type == SPW_TYPE_STRUCT &&
                (array->item_bytes == 1 || array->item_bytes == parameter->element_bytes));
    if (array->type == SPW_TYPE_BOOL && type_bytes(parameter->type) == 1)
        return true;
    return type_component(array->type) == parameter->type;
}

static spw_status check_array(const layout *array, const spw_parameter *parameter) {
    if (!has_type_of(array, parameter) && parameter->type == SPW_TYPE_STRUCT)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s points to %s, of %zu bytes, but its array holds %s of %zu; bind records of "
                    "that size, or raw bytes",
                    parameter->name, parameter->type_name, parameter->element_bytes,
                    type_name(array->type), array->item_bytes);
    if (!has_type_of(array, parameter))
        return fail(SPW_ERROR_ARGUMENT,
                    "%s points to %s and needs %s elements, but its array holds %s; %s",
                    parameter->name, parameter->type_name, type_name(parameter->type),
                    type_name(array->type), setting_name(ADVICE_CAST));
    if (parameter->width == 4 && parameter->type != SPW_TYPE_STRUCT &&
        array->type == parameter->type && array->rank > 1 && array->shape[array->rank - 1] == 3)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s points to %s, which has room for 4 components, but its array's last axis "
                    "has 3; pad that to 4, or take a plain pointer and use vload3",
                    parameter->name, parameter->type_name);
    if (array->bytes % parameter->element_bytes)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s points to %s, of %zu bytes, but its array's %" PRIu64
                    " bytes are no whole number of those",
                    parameter->name, parameter->type_name, parameter->element_bytes, array->bytes);
    return SPW_OK;
}

spw_status spw_bind_array(spw_kernel *self, const char *name, spw_array *array) {
    size_t index;
    spw_status status = kernel_find_parameter(self, name, SPW_PARAMETER_ARRAY, &index);
    if (status)
        return status;
    if (!array || array->context != self->context)
        return fail(SPW_ERROR_ARGUMENT, "%s needs an array of its kernel's context", name);
    status = check_array(&array->layout, self->parameters[index]);
    if (!status)
        self->bindings[index] = (engine_argument){.array = array};
    return status;
}

static void set_scalar(spw_kernel *self, size_t index, const void *bytes) {
    self->bindings[index].value = memcpy(self->scalars + self->scalar_offsets[index], bytes,
                                         self->parameters[index]->element_bytes);
}

static spw_status bind_number(spw_kernel *self, const char *name, number value) {
    size_t index;
    spw_status status = kernel_find_parameter(self, name, SPW_PARAMETER_SCALAR, &index);
    if (status)
        return status;
    const spw_parameter *parameter = self->parameters[index];
    if (parameter->type == SPW_TYPE_STRUCT ||
        parameter->element_bytes != type_bytes(parameter->type))
        return fail(SPW_ERROR_ARGUMENT, "%s is a %s, which one number does not fill", name,
                    parameter->type_name);
    bool is_whole = value.kind != NUMBER_REAL || value.as_real == trunc(value.as_real);
    bool is_bit = number_as_real(value) == 0 || number_as_real(value) == 1;
    char bytes[sizeof(uint64_t)];
    if ((type_letter(parameter->type) == 'f' || is_whole) &&
        (parameter->type != SPW_TYPE_BOOL || is_bit) &&
        number_store(value, parameter->type, bytes)) {
        set_scalar(self, index, bytes);
        return SPW_OK;
    }
    if (value.kind == NUMBER_REAL)
        set_message("%.15g", value.as_real);
    else if (value.kind == NUMBER_SIGNED)
        set_message("%" PRId64, value.as_signed);
    else
        set_message("%" PRIu64, value.as_unsigned);
    return fail(SPW_ERROR_ARGUMENT, "%s does not fit %s, whose type is %s", current_message(), name,
                parameter->type_name);
}

spw_status spw_bind_int(spw_kernel *self, const char *name, int64_t value) {
    return bind_number(self, name, (number){NUMBER_SIGNED, .as_signed = value});
}

spw_status spw_bind_uint(spw_kernel *self, const char *name, uint64_t value) {
    return bind_number(self, name, (number){NUMBER_UNSIGNED, .as_unsigned = value});
}

spw_status spw_bind_float(spw_kernel *self, const char *name, double value) {
    return bind_number(self, name, (number){NUMBER_REAL, .as_real = value});
}

spw_status spw_bind_bytes(spw_kernel *self, const char *name, const void *value, size_t size) {
    size_t index;
    spw_status status = kernel_find_parameter(self, name, SPW_PARAMETER_SCALAR, &index);
    if (status)
        return status;
    const spw_parameter *parameter = self->parameters[index];
    if (!value || size != parameter->element_bytes)
        return fail(SPW_ERROR_ARGUMENT, "%s is a %s and needs %zu bytes, not %zu", name,
                    parameter->type_name, parameter->element_bytes, value ? size : 0);
    set_scalar(self, index, value);
    return SPW_OK;
}

spw_status spw_bind_local(spw_kernel *self, const char *name, uint64_t elements) {
    size_t index;
    spw_status status = kernel_find_parameter(self, name, SPW_PARAMETER_LOCAL, &index);
    if (status)
        return status;
    if (elements == 0)
        return fail(SPW_ERROR_ARGUMENT, "%s needs at least one element of local memory", name);
    uint64_t bytes = multiply_or_max(elements, self->parameters[index]->element_bytes);
    self->bindings[index].local_bytes = bytes;
    return SPW_OK;
}

spw_status spw_launch(spw_kernel *kernel, const spw_launch_options *given) {
    spw_launch_options options;
    spw_status status = kernel ? options_read(given, &options, sizeof options)
                               : fail(SPW_ERROR_ARGUMENT, "spw_launch needs a kernel");
    return status ? status : engine_launch(kernel, kernel->bindings, &options, NULL);
}
