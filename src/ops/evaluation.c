/* Checking a formula's operands, noting what may surprise the user, and binding the operands to a
 * kernel. */
#include "ops/evaluation.h"

#include "access/lexer.h"
#include "base/settings.h"
#include "base/types.h"

enum {
    BEST_GROUP = 256
};

static spw_status check_type(spw_type type, const char *subject) {
    if (type_spelling(type))
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT,
                "%s is of type %s, but expressions take integers, bool and reals; "
                "convert it, or write a kernel",
                subject, type_name(type));
}

static spw_status check_array(const evaluation *self, const spw_array *array, const char *name) {
    if (array->context != self->context)
        return fail(SPW_ERROR_ARGUMENT, "%s is an array of another context", name);
    if (array->acquired)
        return fail(SPW_ERROR_ARGUMENT, "the array for %s is acquired; release it first", name);
    return array_check_contents(array);
}

static spw_status take_operand(evaluation *self, const spw_operand *operand) {
    const char *name = operand->name ? operand->name : "";
    if (!*name || name[identifier_length(name)])
        return fail(SPW_ERROR_ARGUMENT, "'%s' cannot name an operand; use a C identifier", name);
    if (formula_find_input(&self->formula, name))
        return fail(SPW_ERROR_ARGUMENT, "%s names two operands; rename one", name);
    if (!operand->array == !operand->value)
        return fail(SPW_ERROR_ARGUMENT, "the operand %s needs either an array or a value", name);
    spw_type type = operand->array ? operand->array->layout.type : operand->type;
    self->formula.inputs[self->formula.input_count++] =
        (input){name, type, .is_array = operand->array != NULL};
    spw_status status = check_type(type, name);
    return status || !operand->array ? status : check_array(self, operand->array, name);
}

static spw_status take_result(evaluation *self) {
    spw_formula *asked = &self->asked;
    if (!asked->into)
        return asked->type ? check_type(asked->type, "the result") : SPW_OK;
    if (asked->type && asked->type != asked->into->layout.type)
        return fail(SPW_ERROR_ARGUMENT, "`type` is %s, but `into` holds %s; leave `type` out",
                    type_name(asked->type), type_name(asked->into->layout.type));
    asked->type = asked->into->layout.type;
    spw_status status = check_type(asked->type, "the result");
    return status ? status : check_array(self, asked->into, "the result");
}

static spw_status take_request(evaluation *self) {
    const spw_formula *asked = &self->asked;
    if (!self->context || !asked->expression)
        return fail(SPW_ERROR_ARGUMENT, "a context and a formula with an expression are needed");
    if (asked->operand_count > MOST_INPUTS)
        return fail(SPW_ERROR_ARGUMENT, "an expression takes at most %d operands; split it",
                    MOST_INPUTS);
    if (asked->operand_count && !asked->operands)
        return fail(SPW_ERROR_ARGUMENT, "the formula counts operands, but points to none");
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < asked->operand_count; i++)
        status = take_operand(self, &asked->operands[i]);
    if (!status)
        status = take_result(self);
    return status ? status : evaluation_find_shape(self);
}

/* An array that the expression never names may still be there to give the shape. It does not if an
 * array that is used, or comes before it, has as many axes and all of the elements. */
static bool gives_the_shape(const evaluation *self, size_t index) {
    const spw_operand *operands = self->asked.operands;
    for (size_t i = 0; operands[index].array && i < self->formula.input_count; i++) {
        const spw_array *other = operands[i].array;
        if (other && (self->formula.inputs[i].used || i < index) &&
            other->layout.items == self->count &&
            other->layout.rank >= operands[index].array->layout.rank)
            return false;
    }
    return operands[index].array != NULL;
}

static spw_status note_surprises(const evaluation *self) {
    const formula *formula = &self->formula;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < formula->pitfall_count; i++) {
        set_message("%s", formula->pitfalls[i].explanation);
        point_at("expression", self->asked.expression, formula->pitfalls[i].at);
        status = context_note_once(self->context);
    }
    for (size_t i = 0; !status && i < formula->input_count; i++) {
        const char *name = formula->inputs[i].name;
        if (formula->inputs[i].used || gives_the_shape(self, i))
            continue;
        set_message("%s is taken for an operand, and has no effect since the expression does not "
                    "use it",
                    name);
        const token word = token_of(name);
        if (token_among(&word, "axis dim"))
            set_message("%s; a reduction takes its axis from %s", current_message(),
                        setting_name(SETTING_AXIS));
        if (token_among(&word, "lane lanes"))
            set_message("%s; a reduction gives a result for each column with %s", current_message(),
                        setting_name(SETTING_LANES));
        status = context_note_once(self->context);
    }
    return status;
}

spw_status evaluation_init(evaluation *self, spw_context *context, const spw_formula *given) {
    *self = (evaluation){.context = context};
    spw_status status = options_read(given, &self->asked, sizeof self->asked);
    if (!status)
        status = take_request(self);
    if (!status)
        status = context_need_any_device(context);
    if (status)
        return status;
    const spw_device_info *device = &context->device->facts.info;
    self->target =
        (kernel_target){device->doubles, max_u64(min_u64(device->max_group_size, BEST_GROUP), 1)};
    status = formula_parse(&self->formula, self->asked.expression, self->asked.type, &self->target);
    if (!status && self->formula.narrowed)
        note(&context->notes, "%s has no doubles, so the expression's numbers are floats",
             context->report.device->id);
    if (status)
        return status;
    evaluation_simplify(self);
    return note_surprises(self);
}

void evaluation_finish(evaluation *self) {
    for (size_t i = 0; i < self->formula.input_count; i++)
        (void)spw_array_destroy(self->copies[i]);
    formula_finish(&self->formula);
}

spw_status evaluation_load(evaluation *self, generated_kernel *written, spw_kernel **kernel) {
    written->rounds_exactly = !self->formula.terms.depends_on_device;
    spw_status status = kernel_generate(self->context, written, kernel);
    if (!status && max_u64((*kernel)->description.facts.max_group_size, 1) < self->target.group) {
        self->target.group = max_u64((*kernel)->description.facts.max_group_size, 1);
        *kernel = NULL;
    }
    return status;
}

static spw_status bind_input(const evaluation *self, size_t index, spw_kernel *kernel) {
    const spw_operand *operand = &self->asked.operands[index];
    const input_name parameter = input_parameter(index);
    const char *name = parameter.text;
    if (self->copies[index])
        return spw_bind_array(kernel, name, self->copies[index]);
    if (operand->array) {
        /* The trace would otherwise show the generated parameter's name. */
        array_state *state = &operand->array->state;
        if (!state->name[0])
            copy_string(state->name, sizeof state->name, operand->name);
        return spw_bind_array(kernel, name, operand->array);
    }
    if (formula_held_as(&self->formula, operand->type) == operand->type)
        return spw_bind_bytes(kernel, name, operand->value, type_bytes(operand->type));
    spw_status status =
        spw_bind_float(kernel, name, number_as_real(number_load(operand->type, operand->value)));
    return status ? fail(status, "%s does not fit a float, and the device has no doubles",
                         operand->name)
                  : SPW_OK;
}

spw_status evaluation_bind(const evaluation *self, spw_kernel *kernel, uint64_t start,
                           spw_array *in, spw_array *out, const named_size *sizes,
                           size_t size_count) {
    spw_status status =
        in ? spw_bind_array(kernel, "in", in) : formula_bind_sizes(&self->formula, start, kernel);
    for (size_t i = 0; !status && !in && i < self->formula.input_count; i++)
        if (self->formula.inputs[i].used)
            status = bind_input(self, i, kernel);
    for (size_t i = 0; !status && i < size_count; i++)
        status = spw_bind_uint(kernel, sizes[i].name, sizes[i].value);
    if (!status)
        status = spw_bind_uint(kernel, "origin", self->asked.origin);
    return status ? status : spw_bind_array(kernel, "out", out);
}
