#include "binary/traits.h"

#include <string.h>

#include "analysis/footprint.h"
#include "analysis/lowering.h"

static const char clusters[] = "it uses clusters of blocks, or instructions for them";
static const char textures[] = "it uses a texture or a surface";

static bool contains(substring self, const char *part) {
    return memmem(self.start, self.length, part, strlen(part));
}

static bool is_place_register(substring name) {
    return contains(name, "%ctaid") || contains(name, "%nctaid");
}

/* ---- Instructions */

/* A register is refused unless it is known to be the same in a tile, or arbitrary anyway. */
static const char *read_special(substring name, kernel_traits *traits) {
    if (is_among(name, "%tid.x %ntid.x %ctaid.x %nctaid.x %tid.y %ntid.y %ctaid.y %nctaid.y "
                       "%tid.z %ntid.z %ctaid.z %nctaid.z")) {
        traits->dimensions |= 1U << (name.start[name.length - 1] - 'x');
        return NULL;
    }
    if (is_among(name, "%laneid %warpid %nwarpid %smid %nsmid %lanemask_eq %lanemask_le "
                       "%lanemask_lt %lanemask_ge %lanemask_gt %clock %clock_hi %clock64 "
                       "%globaltimer %globaltimer_lo %globaltimer_hi %dynamic_smem_size "
                       "%total_smem_size"))
        return NULL;
    return contains(name, "cluster")   ? clusters
           : contains(name, "%envreg") ? "it may synchronise the whole grid"
                                       : "it reads a special register that would differ in a tile";
}

static const char *read_call(const ptx_module *module, ptx_run operands, kernel_traits *traits) {
    bool has_results = ptx_operand_at(module, operands, 0)->kind == PTX_LIST;
    const ptx_operand *target = ptx_operand_at(module, operands, has_results);
    if (target->kind != PTX_FUNCTION)
        return "it calls a function through a pointer";
    const ptx_function *callee = &module->functions[target->index];
    traits->prints |= substring_is(callee->name, "vprintf");
    if (callee->is_defined || is_among(callee->name, "vprintf __assertfail"))
        return NULL;
    set_message("it calls %.*s, which is not in its PTX", PTX_QUOTED(callee->name));
    return current_message();
}

static const char *read_opcode(const opcode *code, kernel_traits *traits) {
    traits->swaps |= opcode_is(code, "atom") && opcode_has(code, "cas");
    if (opcode_is(code, "tex tld4 txq suld sust sured suq istypep"))
        return textures;
    if (opcode_is(code, "tensormap") || opcode_has(code, "tensor tensormap"))
        return "it uses a tensor map";
    if (opcode_is(code, "mapa getctarank clusterlaunchcontrol") ||
        opcode_has(code, "cluster shared::cluster"))
        return clusters;
    return NULL;
}

/* `place_reads` counts the operands that the editor will replace. */
static spw_status read_function(const ptx_module *module, const ptx_function *function,
                                size_t *place_reads, kernel_traits *traits) {
    /* With a fence in a loop, even a plain load may poll, which the analysis does not expect. */
    uint32_t behind_fence = 0;
    for (uint32_t i = 0; i < function->instructions.count; i++) {
        const ptx_instruction *each = &module->instructions[function->instructions.first + i];
        const opcode code = opcode_read(each->opcode);
        const bool is_call = opcode_is(&code, "call");
        const char *objection =
            is_call ? read_call(module, each->operands, traits) : read_opcode(&code, traits);
        bool is_fence = opcode_is(&code, "nanosleep") ||
                        (opcode_is(&code, "membar fence") && opcode_has(&code, "gl gpu sys"));
        behind_fence = is_fence ? i + 1 : behind_fence;
        bool may_poll = is_fence && !function->is_entry;
        for (uint32_t k = 0; !objection && k < each->operands.count; k++) {
            const ptx_operand *operand = ptx_operand_at(module, each->operands, k);
            may_poll |= operand->kind == PTX_LABEL && operand->index < behind_fence;
            /* The edited module has its own copy of each function. */
            if (operand->kind == PTX_FUNCTION && !is_call)
                objection = "it takes the address of a function";
            if (operand->kind != PTX_SPECIAL)
                continue;
            objection = read_special(operand->name, traits);
            *place_reads += is_place_register(operand->name);
        }
        if (!objection && may_poll)
            objection = "it may wait for other blocks";
        if (objection)
            return fail_at_line(SPW_ERROR_SOURCE, objection,
                                source_line_at(module, each->location));
    }
    return SPW_OK;
}

/* ---- What the reader passes over: the directives of functions, and the inside of odd operands */

static spw_status read_tokens(const text *code, size_t place_reads) {
    ptx_lexer lexer;
    ptx_lexer_init(&lexer, code->bytes, code->length);
    while (lexer.token.kind != PTX_TOKEN_END) {
        const ptx_token token = ptx_take(&lexer);
        if (is_among(token.text, ".explicitcluster .reqnctapercluster .maxclusterrank "
                                 ".blocksareclusters"))
            return fail(SPW_ERROR_SOURCE, "%s", clusters);
        if (is_among(token.text, ".texref .samplerref .surfref"))
            return fail(SPW_ERROR_SOURCE, "%s", textures);
        if (token.kind != PTX_TOKEN_WORD)
            continue;
        if (editor_reserves(token.text))
            return fail(SPW_ERROR_SOURCE, "it uses the name %.*s, which Spillway needs for itself",
                        PTX_QUOTED(token.text));
        if (is_place_register(token.text) && !place_reads--)
            return fail(SPW_ERROR_SOURCE, "it reads %.*s in a way that is not understood",
                        PTX_QUOTED(token.text));
    }
    return SPW_OK;
}

spw_status binary_find_traits(const kernel_module *kernel, kernel_traits *result) {
    const ptx_module *module = &kernel->module;
    *result = (kernel_traits){
        .uses_groups = true, .group_word = "blockIdx", .has_guessed_pointers = true};
    size_t place_reads = 0;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < module->function_count; i++) {
        const ptx_function *each = &module->functions[i];
        status = each->is_entry && each != kernel->entry
                     ? fail(SPW_ERROR_SOURCE, "it launches other kernels")
                     : read_function(module, each, &place_reads, result);
    }
    return status ? status : read_tokens(&kernel->code, place_reads);
}
