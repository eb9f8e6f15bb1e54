/* Describing a kernel that the library writes, and completing its code for a device. */
#include "source/generated.h"

#include <assert.h>
#include <stdlib.h>

#include "base/types.h"
#include "source/compiler.h"

/* The `code` of a generated kernel's description. */
typedef struct generated_code {
    text functions, body;
    spw_report *report;
    const device_facts *target; /* stands for the description's own device */
} generated_code;

static const struct {
    const char *name, *least, *greatest;
} type_code[] = {
    [SPW_TYPE_INT8] = {"signed char", "-128", "127"},
    [SPW_TYPE_UINT8] = {"unsigned char", "0", "255"},
    [SPW_TYPE_INT16] = {"short", "-32768", "32767"},
    [SPW_TYPE_UINT16] = {"unsigned short", "0", "65535"},
    [SPW_TYPE_INT32] = {"int", "(-2147483647 - 1)", "2147483647"},
    [SPW_TYPE_UINT32] = {"unsigned int", "0u", "4294967295u"},
    [SPW_TYPE_INT64] = {"long", "(-9223372036854775807l - 1)", "9223372036854775807l"},
    [SPW_TYPE_UINT64] = {"unsigned long", "0ul", "18446744073709551615ul"},
    [SPW_TYPE_FLOAT16] = {"unsigned short"},
    [SPW_TYPE_FLOAT32] = {"float", "FLOAT_OF(0xff800000u)", "FLOAT_OF(0x7f800000u)"},
    [SPW_TYPE_FLOAT64] = {"double", "FLOAT_OF(0xff800000u)", "FLOAT_OF(0x7f800000u)"},
    [SPW_TYPE_BOOL] = {"unsigned char", "0", "1"},
};

const char *type_spelling(spw_type type) {
    return (size_t)type < COUNT_OF(type_code) ? type_code[type].name : NULL;
}

const char *type_limit(spw_type type, bool greatest) {
    return greatest ? type_code[type].greatest : type_code[type].least;
}

/* ---- The description */

void generated_init(generated_kernel *self, const char *name, unsigned cut) {
    *self = (generated_kernel){
        .description = {
            .name = strdup(name),
            .traits = {.uses_groups = true, .group_word = "GROUP_INDEX", .generated = true},
            .access = {.has_index = true, .dimension = cut}}};
    self->body.failed = !self->description.name;
}

void generated_finish(generated_kernel *self) {
    description_finish(&self->description);
    text_free(&self->functions);
    text_free(&self->body);
}

static void add_parameter(generated_kernel *self, const char *name, spw_parameter_kind kind,
                          spw_type type, bool is_const) {
    const parameter added = {.info = {name, type_spelling(type), kind,
                                      type == SPW_TYPE_BOOL ? SPW_TYPE_UINT8 : type, .width = 1,
                                      .element_bytes = type_bytes(type)},
                             .is_const = is_const};
    if (!self->body.failed && description_add_parameter(&self->description, &added))
        self->body.failed = true;
}

void generated_add_scalar(generated_kernel *self, const char *name, spw_type type) {
    add_parameter(self, name, SPW_PARAMETER_SCALAR, type, false);
}

void generated_add_longs(generated_kernel *self, const char *const *names) {
    for (; *names; names++)
        generated_add_scalar(self, *names, SPW_TYPE_INT64);
}

static void push(generated_kernel *self, expression *formula, operation operation,
                 int64_t operand) {
    self->body.failed |=
        !APPEND(formula->steps, formula->count, formula->capacity, (step){operation, operand});
}

static void push_scaled(generated_kernel *self, expression *formula, scaled value) {
    push(self, formula, PUSH_NUMBER, value.times);
    if (!value.parameter)
        return;
    size_t index = description_find(&self->description, value.parameter);
    assert(index < self->description.parameter_count);
    push(self, formula, PUSH_VALUE, (int64_t)index);
    push(self, formula, MULTIPLY, 0);
}

/* Returns NULL if there is no memory. */
static clause *add_clause(generated_kernel *self, const char *name, spw_type type,
                          access_mode mode) {
    add_parameter(self, name, SPW_PARAMETER_ARRAY, type, mode == ACCESS_READ);
    clause *added = self->body.failed ? NULL : access_add_clause(&self->description.access, mode);
    if (!added || !(added->text = strdup(name))) {
        self->body.failed = true;
        return NULL;
    }
    added->parameter = self->description.parameter_count - 1;
    return added;
}

static spw_status resolve_in_bound(void *user, const char *name, step *resolved) {
    kernel_description *description = user;
    size_t index = description_find(description, name);
    bool is_group = !strcmp(name, "g"), is_item = !strcmp(name, "i");
    assert(is_group || is_item || index < description->parameter_count);
    description->access.uses_group_index |= is_group;
    *resolved = is_group  ? (step){PUSH_GROUP, 0}
                : is_item ? (step){PUSH_ITEM, 0}
                          : (step){PUSH_VALUE, (int64_t)index};
    return SPW_OK;
}

/* The library wrote the bound, so only a lack of memory can fail this. */
static void parse_bound(generated_kernel *self, const char *bound, expression *result) {
    token_list tokens;
    if (tokenize(bound, &tokens)) {
        self->body.failed = true;
        return;
    }
    expression_parser parser = {tokens.first, resolve_in_bound, &self->description,
                                SPW_ERROR_SOURCE};
    self->body.failed |= expression_parse(&parser, result) != SPW_OK;
    token_list_free(&tokens);
}

void generated_add_bounded_array(generated_kernel *self, const char *name, spw_type type,
                                 access_mode mode, const char *first, const char *end) {
    clause *added = add_clause(self, name, type, mode);
    if (!added)
        return;
    parse_bound(self, first, &added->low);
    parse_bound(self, end, &added->high);
    push(self, &added->high, PUSH_NUMBER, 1);
    push(self, &added->high, SUBTRACT, 0);
}

void generated_add_array(generated_kernel *self, const char *name, spw_type type, access_mode mode,
                         const strided_range *range) {
    access_model *access = &self->description.access;
    clause *added = add_clause(self, name, type, mode);
    if (!added)
        return;
    access->uses_group_index |= range->by_group;
    expression *bounds[] = {&added->low, &added->high};
    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        push(self, bounds[i], range->by_group ? PUSH_GROUP : PUSH_ITEM, 0);
        push_scaled(self, bounds[i], range->step);
        push(self, bounds[i], MULTIPLY, 0);
        push_scaled(self, bounds[i], range->first);
        push(self, bounds[i], ADD, 0);
    }
    push_scaled(self, &added->high, range->length);
    push(self, &added->high, ADD, 0);
    push(self, &added->high, PUSH_NUMBER, 1);
    push(self, &added->high, SUBTRACT, 0);
    added->mapped = range->mapped;
    if (range->layers.times) {
        push_scaled(self, &added->plain[added->plain_count++], range->layers);
        added->outer_count = 1;
    }
    if (range->row.times)
        push_scaled(self, &added->plain[added->plain_count++], range->row);
}

void generated_set_extent(generated_kernel *self, const char *name, bool wraps) {
    access_model *access = &self->description.access;
    access->has_extent = true;
    access->wraps = wraps;
    access->extent = description_find(&self->description, name);
}

bool generated_matches(const generated_kernel *self, const kernel_description *known) {
    const generated_code *code = known->code;
    return known->traits.generated && !self->functions.failed && !self->body.failed &&
           !strcmp(text_string(&self->functions), text_string(&code->functions)) &&
           !strcmp(text_string(&self->body), text_string(&code->body)) &&
           !strcmp(self->description.name, known->name) &&
           self->description.access.dimension == known->access.dimension &&
           descriptions_agree(&self->description, known);
}

/* ---- The code. Both preludes receive the tile's place as device_tile describes it. */

/* Without contraction every operation rounds once, as it does in NumPy. */
static const char opencl_prelude[] = OPENCL_PLACE_TYPE
    "#pragma OPENCL FP_CONTRACT OFF\n"
    "#define GROUP_INDEX(d) ((uint)get_group_id(d) + (d == CUT ? spw_place.spw_first_group : 0u))\n"
    "#define ITEM_INDEX get_local_id(0)\n"
    "#define ITEM_ROW get_local_id(1)\n"
    "#define FUNCTION static inline\n"
    "#define GLOBAL __global\n"
    "#define SHARED __local\n"
    "#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)\n"
    "#define FLOAT_OF(bits) as_float(bits)\n"
    "#define DOUBLE_OF(bits) as_double(bits)\n";

static const char opencl_halves[] =
    "FUNCTION float HALF_VALUE(ushort bits) { return vload_half(0, (const half *)&bits); }\n"
    "#define HALF_OF(name, type) FUNCTION ushort name(type x) "
    "{ ushort bits; vstore_half_rte(x, 0, (half *)&bits); return bits; }\n"
    "HALF_OF(HALF_OF_FLOAT, float)\n";

static const char cuda_prelude[] = CUDA_TILE_TYPE
    "#define GROUP_INDEX(d) ((d ? blockIdx.y : blockIdx.x) + (d == CUT ? spw_tile.first : 0u))\n"
    "#define ITEM_INDEX threadIdx.x\n"
    "#define ITEM_ROW threadIdx.y\n"
    "#define FUNCTION static __device__ __forceinline__\n"
    "#define GLOBAL\n"
    "#define SHARED __shared__\n"
    "#define BARRIER __syncthreads()\n"
    "#define FLOAT_OF(bits) __uint_as_float(bits)\n"
    "#define DOUBLE_OF(bits) __longlong_as_double((long long)(bits))\n";

/* NVRTC has no header for float16. */
static const char cuda_halves[] =
    "FUNCTION float HALF_VALUE(unsigned short bits) "
    "{ float x; asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(x) : \"h\"(bits)); return x; }\n"
    "FUNCTION unsigned short HALF_OF_FLOAT(float x) { unsigned short bits; "
    "asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(bits) : \"f\"(x)); return bits; }\n"
    "FUNCTION unsigned short HALF_OF_DOUBLE(double x) { unsigned short bits; "
    "asm(\"cvt.rn.f16.f64 %0, %1;\" : \"=h\"(bits) : \"d\"(x)); return bits; }\n";

/* These choices never change a result. On a CPU, unrolling only makes compiling slow, and drivers
 * other than PoCL vectorise across work-items by themselves. */
static void write_prelude(const kernel_description *kernel, const spw_device_info *device,
                          unsigned cut, text *out) {
    bool is_cpu = device->type == SPW_DEVICE_CPU, is_cuda = kernel->language == LANGUAGE_CUDA;
    text_printf(out,
                "#define CUT %u\n#define SPW_SERIAL %d\n"
                "#define EACH(k, count) %sfor (long k = 0; k < (count); k++)\n",
                cut, is_cpu && device_is_pocl(device), is_cpu ? "" : "_Pragma(\"unroll\") ");
    if (!is_cuda && device->doubles)
        text_printf(out, "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n");
    text_printf(out, "%s", is_cuda ? cuda_prelude : opencl_prelude);
    const generated_code *code = kernel->code;
    if (!strstr(text_string(&code->functions), "HALF_"))
        return;
    text_printf(out, "%s", is_cuda ? cuda_halves : opencl_halves);
    if (!is_cuda && device->doubles)
        text_printf(out, "HALF_OF(HALF_OF_DOUBLE, double)\n");
}

static void write_head(const kernel_description *kernel, text *out) {
    const parameter *end = kernel->parameters + kernel->parameter_count;
    bool is_cuda = kernel->language == LANGUAGE_CUDA;
    text_printf(out, "%s void %s(", is_cuda ? "__global__" : "__kernel", kernel->name);
    for (const parameter *each = kernel->parameters; each < end; each++)
        text_printf(out, each->info.kind == SPW_PARAMETER_ARRAY ? "GLOBAL %s%s *%s, " : "%s%s %s, ",
                    each->is_const ? "const " : "", each->info.type_name, each->info.name);
    if (is_cuda) {
        text_printf(out, "const spw_tile_t spw_tile) {\n");
        return;
    }
    for (const parameter *each = kernel->parameters; each < end; each++)
        if (each->info.kind == SPW_PARAMETER_ARRAY)
            text_printf(out, "long spw_shift_%s, ", each->info.name);
    text_printf(out, "spw_place_t spw_place) {\n");
    for (const parameter *each = kernel->parameters; each < end; each++)
        if (each->info.kind == SPW_PARAMETER_ARRAY)
            text_printf(out, "    %s = (GLOBAL void *)((GLOBAL char *)%s + spw_shift_%s);\n",
                        each->info.name, each->info.name, each->info.name);
}

translation generated_translate(const kernel_description *kernel, const spw_device_info *target,
                                unsigned cut) {
    const generated_code *code = kernel->code;
    bool is_cuda = kernel->language == LANGUAGE_CUDA;
    /* PoCL prints a count of its warnings, which here are about tests for NaN in integers. */
    translation whole = {.request = {.path = is_cuda ? "expression.cu" : "expression.cl",
                                     .flags = is_cuda ? "--fmad=false" : "-w",
                                     .entry = kernel->name}};
    write_prelude(kernel, target, cut, &whole.code);
    text_printf(&whole.code, "%s", text_string(&code->functions));
    write_head(kernel, &whole.code);
    text_printf(&whole.code, "%s}\n", text_string(&code->body));
    return whole;
}

/* A kernel that uses groups is never guarded, and the library gives no offsets. */
static spw_status build(const kernel_description *kernel, device *device, unsigned cut,
                        unsigned variant, program *result) {
    (void)variant;
    const generated_code *code = kernel->code;
    const device_facts *target = device == kernel->device ? code->target : &device->facts;
    translation whole = generated_translate(kernel, &target->info, cut);
    return compiler_build(&(compiler){device, code->report}, kernel->name, &whole, result);
}

static void destroy(void *state) {
    generated_code *code = state;
    text_free(&code->functions);
    text_free(&code->body);
    free(code);
}

spw_status generated_describe(generated_kernel *self, const compiler *compiler,
                              const device_facts *target, kernel_description *result) {
    static const program_hooks hooks = {build, .destroy = destroy};
    generated_code *code =
        self->functions.failed || self->body.failed ? NULL : malloc(sizeof *code);
    if (!code) {
        *result = (kernel_description){0};
        return fail_no_memory();
    }
    *code = (generated_code){self->functions, self->body, compiler->report, target};
    *result = self->description;
    *self = (generated_kernel){.rounds_exactly = self->rounds_exactly};
    result->language = target->backend->language;
    result->hooks = &hooks;
    result->code = code;
    return description_complete(result, compiler->device);
}
