/* The steps from a module's PTX to a description, in order, and the description's hooks. */
#include "binary/kernel.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/analysis.h"
#include "binary/extract.h"
#include "binary/traits.h"

/* Each recorded launch keeps a copy of the variables. */
#define MOST_VARIABLE_BYTES (64 * KIB)

typedef struct binary_kernel {
    kernel_module read;
    text symbols; /* of the entry and then of the variables that are parameters */
} binary_kernel;

/* ---- The hooks */

static spw_status build(const kernel_description *kernel, device *device, unsigned cut,
                        unsigned variant, program *result) {
    const binary_kernel *self = kernel->code;
    if (variant)
        return fail(SPW_ERROR_ARGUMENT, "%s is compiled, so it runs only in whole blocks",
                    kernel->name);
    text binary = {0};
    size_t image_at = cuda_image_offset(self->symbols.length);
    char *names = text_extend(&binary, image_at);
    if (names)
        strncpy(names, self->symbols.bytes, image_at);
    spw_status status = editor_write(&self->read, cut, &binary);
    if (!status)
        status = device->hooks->load(device, &binary, &(compile_request){.entry = kernel->name},
                                     &result->facts, &result->handle);
    text_free(&binary);
    return status == SPW_ERROR_DEVICE
               ? fail(SPW_ERROR_SOURCE, "the driver does not compile its PTX: %s",
                      current_message())
               : status;
}

static spw_status compile_ptx(const kernel_description *kernel, kernel_ptx *result) {
    const binary_kernel *self = kernel->code;
    result->is_cuda = true;
    text_append(&result->symbols, self->symbols.bytes, self->symbols.length);
    spw_status status = text_status(&result->symbols);
    return status ? status : editor_write(&self->read, NO_CUT, &result->code);
}

static void destroy(void *code) {
    binary_kernel *self = code;
    ptx_finish(&self->read.module);
    text_free(&self->read.code);
    free(self->read.pointers);
    free(self->read.orders_pointers);
    text_free(&self->symbols);
    free(self);
}

/* ---- Reading */

static spw_status read_kernel(const binary_request *request, kernel_module *self) {
    bool was_debug = false;
    spw_status status = extract_kernel(request->ptx, request->entry, &self->code, &was_debug);
    /* Code for debugging was assembled without optimisation, and so rounds each product. */
    if (!status && was_debug) {
        text extracted = self->code;
        self->code = (text){0};
        editor_forbid_fusing(&extracted, &self->code);
        text_free(&extracted);
        status = text_status(&self->code);
    }
    if (!status)
        status = ptx_read(text_string(&self->code), self->code.length, &self->module);
    if (status)
        return status == SPW_ERROR_SOURCE
                   ? fail(status, "its PTX cannot be read: %s", current_message())
                   : status;
    self->entry =
        ptx_find_function(&self->module, (substring){request->entry, strlen(request->entry)});
    if (!self->entry || !self->entry->is_entry || !self->entry->is_defined)
        return fail(SPW_ERROR_SOURCE, "its module's PTX does not define it");
    if (self->module.address_bits != 64)
        return fail(SPW_ERROR_SOURCE, "its addresses have 32 bits");
    self->most_registers = request->most_registers;
    if (!(self->pointers = calloc(request->pointer_count + 1, sizeof *self->pointers)))
        return fail_no_memory();
    for (; self->pointer_count < request->pointer_count; self->pointer_count++)
        self->pointers[self->pointer_count] = request->pointers[self->pointer_count];
    return SPW_OK;
}

/* ---- Parameters */

/* Frees the name. */
static spw_status add_parameter(kernel_description *self, text *name, parameter added) {
    added.info.name = text_string(name);
    added.info.type_name = "bytes";
    added.info.width = 1;
    spw_status status =
        self->parameter_count == MAX_ARGUMENTS
            ? fail(SPW_ERROR_SOURCE, "it has more than %d arguments, pointers and variables in all",
                   MAX_ARGUMENTS)
            : text_status(name);
    if (!status)
        status = description_add_parameter(self, &added);
    text_free(name);
    return status;
}

static parameter scalar_of(const ptx_variable *variable) {
    return (parameter){.info = {.kind = SPW_PARAMETER_SCALAR,
                                .type = SPW_TYPE_STRUCT,
                                .element_bytes = variable->bytes},
                       .is_variable = variable->is_in_module};
}

static spw_status add_arguments(const kernel_module *kernel, kernel_description *result) {
    const ptx_run own = kernel->entry->parameters;
    spw_status status = SPW_OK;
    text name = {0};
    for (uint32_t i = 0; !status && i < own.count; i++) {
        text_printf(&name, "the value of argument %" PRIu32, i + 1);
        status = add_parameter(result, &name, scalar_of(&kernel->module.variables[own.first + i]));
    }
    const parameter array = {
        .info = {.kind = SPW_PARAMETER_ARRAY, .type = SPW_TYPE_UINT8, .element_bytes = 1},
        .gives_index = true};
    for (size_t i = 0; !status && i < kernel->pointer_count; i++) {
        const pointer_place place = kernel->pointers[i];
        uint64_t bytes = place.parameter < own.count
                             ? kernel->module.variables[own.first + place.parameter].bytes
                             : 0;
        if (place.offset + sizeof(uint64_t) > bytes)
            return fail(SPW_ERROR_SOURCE, "its PTX has other parameters than its machine code");
        text_printf(&name, "argument %" PRIu32, place.parameter + 1);
        if (bytes > sizeof(uint64_t))
            text_printf(&name, " (byte %" PRIu32 ")", place.offset);
        status = add_parameter(result, &name, array);
    }
    return status;
}

/* No program can name these, so they keep their initialisers. */
static bool is_compilers_constant(const char *symbol) {
    static const char *const prefixes[] = {
        "$str",     "_$_str",   "__unnamed_",          "__cudart_",
        "__const_", "__const$", "__PRETTY_FUNCTION__", "__func__"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (starts_with(symbol, prefixes[i]))
            return true;
    return false;
}

static const char *find_objection(const ptx_variable *variable) {
    return variable->is_managed                 ? "is managed memory"
           : variable->is_extern                ? "is defined in another file"
           : variable->holds_addresses          ? "holds addresses"
           : variable->space == PTX_SPACE_OTHER ? "is a texture or a surface"
           : !variable->is_in_module            ? "is declared inside a function"
                                                : NULL;
}

/* `total` counts the bytes of those that are parameters. */
static spw_status add_variable(const binary_request *request, const ptx_variable *variable,
                               uint64_t *total, kernel_description *result) {
    binary_kernel *self = result->code;
    text name = {0};
    text_append(&name, variable->name.start, variable->name.length);
    const char *symbol = text_string(&name), *objection = find_objection(variable);
    bool is_fixed = is_compilers_constant(symbol);
    if (!objection && !is_fixed && !name.failed &&
        !(request->has_variable && request->has_variable(request->user, symbol)))
        objection = "the driver does not find";
    spw_status status =
        objection ? fail(SPW_ERROR_SOURCE, "it uses the variable %s, which %s", symbol, objection)
                  : text_status(&name);
    if (!status && !is_fixed) {
        *total += variable->bytes;
        text_printf(&self->symbols, " %s", symbol);
        status = *total > MOST_VARIABLE_BYTES
                     ? fail(SPW_ERROR_SOURCE,
                            "its __device__ and __constant__ variables take more than %s",
                            sized(MOST_VARIABLE_BYTES).text)
                     : add_parameter(result, &name, scalar_of(variable));
    }
    text_free(&name);
    return status;
}

static spw_status add_variables(const binary_request *request, kernel_description *result) {
    binary_kernel *self = result->code;
    const ptx_module *module = &self->read.module;
    text_printf(&self->symbols, "%s", request->entry);
    spw_status status = SPW_OK;
    uint64_t total = 0;
    for (size_t i = 0; !status && i < module->variable_count; i++) {
        const ptx_variable *each = &module->variables[i];
        if (each->space == PTX_SPACE_CONST || each->space == PTX_SPACE_GLOBAL ||
            each->space == PTX_SPACE_OTHER)
            status = add_variable(request, each, &total, result);
    }
    return status ? status : text_status(&self->symbols);
}

/* ---- What only the analysis can tell */

/* An array keeps its bytes for elements. The type only says how its atomics combine. */
static spw_status apply_facts(const kernel_facts *facts, kernel_description *result) {
    if (!facts->is_complete)
        return fail(SPW_ERROR_SOURCE, "it is too large or too tangled for the analysis");
    if (facts->waits)
        return fail_at_line(SPW_ERROR_SOURCE, "it may wait for other blocks", facts->wait_line);
    if (facts->changes_variable)
        return fail_at_line(SPW_ERROR_SOURCE,
                            "it may write a __device__ variable, or store a variable's address",
                            facts->variable_line);
    result->traits.is_confined = facts->is_confined;
    result->traits.needs_whole_planes = true;
    for (size_t i = 0; i < result->parameter_count; i++)
        if (facts->parameters[i].atomic_type)
            result->parameters[i].info.type = facts->parameters[i].atomic_type;
    kernel_module *read = &((binary_kernel *)result->code)->read;
    size_t bytes = (facts->instruction_count + 1) * sizeof(bool);
    if (!(read->orders_pointers = malloc(bytes)))
        return fail_no_memory();
    memcpy(read->orders_pointers, facts->orders_pointers, bytes);
    return SPW_OK;
}

static spw_status analyse(kernel_description *result) {
    kernel_ptx code = {0};
    analysis *found = NULL;
    spw_status status = compile_ptx(result, &code);
    if (!status)
        status = analysis_create(&code, result->parameters, result->parameter_count, &found);
    if (!status)
        status = apply_facts(analysis_facts(found), result);
    analysis_destroy(found);
    text_free(&code.code);
    text_free(&code.symbols);
    return status;
}

spw_status binary_describe(device *device, const binary_request *request,
                           kernel_description *result) {
    static const program_hooks hooks = {build, compile_ptx, destroy};
    binary_kernel *self = calloc(1, sizeof *self);
    *result =
        (kernel_description){strdup(request->entry), LANGUAGE_CUDA, .hooks = &hooks, .code = self};
    spw_status status = self && result->name ? read_kernel(request, &self->read) : fail_no_memory();
    if (!status)
        status = binary_find_traits(&self->read, &result->traits);
    if (!status)
        status = add_arguments(&self->read, result);
    if (!status)
        status = add_variables(request, result);
    if (!status)
        status = analyse(result);
    return status ? status : description_complete(result, device);
}
