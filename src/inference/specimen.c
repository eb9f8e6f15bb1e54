#include "inference/specimen.h"

#include "base/types.h"
#include "inference/fit.h"
#include "inference/steps.h"
#include "launch/grid.h"

enum {
    /* A guard this close below a length only spares a border. */
    WIDEST_BORDER = 32,
    SHORTEST_LENGTH = 32
};

/* Stand-ins whose products pass this are too large, even for 64-bit indices. */
#define LARGEST_ARRAY ((wide)1 << 44)

/* A call of the kernel with stand-ins, and what it touches. Its fields point at each other. */
typedef struct made_call {
    const stand_ins *setting;
    text scalar_bytes;
    const void *scalars[MAX_ARGUMENTS];
    placement *arrays[MAX_ARGUMENTS];
    bool is_region[MAX_ARGUMENTS];
    spw_launch_options options;
    access_model undeclared;
    device_facts device;
    call call;
    inference_request request;
    inquiry asked;
    survey seen;
    size_t range_arguments[3];
} made_call;

/* ---- Arguments */

/* A struct is filled as if it held only `int`s. */
static bool fill_scalar(const stand_ins *setting, size_t index, char *bytes) {
    const spw_parameter *info = &stand_ins_kernel(setting)->parameters[index].info;
    const spw_type type = info->type == SPW_TYPE_STRUCT ? SPW_TYPE_INT32 : info->type;
    const size_t size = type_bytes(type), distinct_words = 16;
    bool fits = true;
    memset(bytes, 0, info->element_bytes);
    for (size_t word = 0; word < info->element_bytes / size; word++) {
        int64_t value = setting->values[index] + (int64_t)(word % distinct_words) * setting->unit;
        fits &=
            number_store((number){NUMBER_SIGNED, .as_signed = value}, type, bytes + word * size);
    }
    return fits || setting->roles[index] == ROLE_OPAQUE;
}

static spw_status make_scalars(made_call *self) {
    const stand_ins *setting = self->setting;
    const kernel_description *kernel = stand_ins_kernel(setting);
    size_t total = 0;
    for (size_t i = 0; i < kernel->parameter_count; i++)
        total += setting->roles[i] ? kernel->parameters[i].info.element_bytes : 0;
    char *next = text_extend(&self->scalar_bytes, total);
    if (!next)
        return fail_no_memory();
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        const void *given = setting->given->scalars[i];
        if (setting->roles[i] == ROLE_IDLE)
            continue;
        /* An unsigned value past 2^63 is only in the given bytes. */
        bool is_given = setting->roles[i] == ROLE_OPAQUE
                            ? !setting->values[i]
                            : given && setting->values[i] == setting->given->call->values[i];
        if (!is_given && !fill_scalar(setting, i, next))
            return fail(SPW_ERROR_ARGUMENT, "no stand-in value fits %s; give it a value",
                        kernel->parameters[i].info.name);
        self->scalars[i] = is_given ? given : next;
        next += kernel->parameters[i].info.element_bytes;
    }
    return SPW_OK;
}

/* ---- The range */

static bool is_length(const stand_ins *setting, size_t index) {
    return setting->roles[index] == ROLE_LENGTH ||
           (setting->roles[index] == ROLE_FIXED && setting->values[index] >= SHORTEST_LENGTH);
}

/* The argument with the least length from `least` on that no dimension has yet. */
static size_t find_length(const made_call *self, uint64_t least) {
    const stand_ins *setting = self->setting;
    const uint64_t *taken = self->options.global;
    size_t found = NO_ARGUMENT;
    for (size_t i = 0; i < self->call.kernel->parameter_count; i++) {
        uint64_t value = (uint64_t)setting->values[i];
        if (is_length(setting, i) && value >= least && value != taken[0] && value != taken[1] &&
            value != taken[2] &&
            (found == NO_ARGUMENT || setting->values[i] < setting->values[found]))
            found = i;
    }
    return found;
}

static uint64_t with_border(const made_call *self, uint64_t length) {
    const stand_ins *setting = self->setting;
    uint64_t border = min_u64(WIDEST_BORDER, length / 8), whole = UINT64_MAX;
    for (size_t i = 0; i < self->call.kernel->parameter_count; i++)
        if (is_length(setting, i) && (uint64_t)setting->values[i] - length <= border)
            whole = min_u64(whole, (uint64_t)setting->values[i]);
    return whole == UINT64_MAX ? length : whole;
}

/* A kernel without a guard may still clamp or wrap at the end of its range, and a range of another
 * length would then give a window that is too wide or too narrow. */
static void close_range(made_call *self) {
    const stand_ins *setting = self->setting;
    uint64_t *global = self->options.global;
    for (unsigned d = 0; d < 3 && !setting->is_real; d++)
        global[d] = with_border(self, global[d]);
    for (unsigned d = 0; d < 3; d++) {
        if (global[d])
            continue;
        size_t argument = self->range_arguments[d] =
            setting->guesses_range_arguments ? find_length(self, 0) : setting->range_arguments[d];
        global[d] = argument == NO_ARGUMENT ? setting->open_lengths[d]
                                            : (uint64_t)max_i64(setting->values[argument], 0);
    }
}

/* Leaves 0 for each length that no guard and no stride shows. */
static spw_status infer_range(made_call *self) {
    const kernel_traits *traits = &self->call.kernel->traits;
    const size_t given = max_u64(self->setting->given->call->options->dimensions, 1);
    spw_launch_options told = self->options;
    bool follows_arrays;
    spw_status status = range_infer(&self->asked, &told, &follows_arrays);
    for (unsigned d = 0; d < 3; d++) {
        bool is_used = traits->dimensions >> d & 1 || (traits->any_dimension && d < given);
        bool is_told = !status && told.global[d] != UINT64_MAX;
        self->options.global[d] = !is_used ? self->options.local[d] : is_told ? told.global[d] : 0;
    }
    return status == SPW_ERROR_ARGUMENT ? SPW_OK : status;
}

static spw_status find_range(made_call *self) {
    const stand_ins *setting = self->setting;
    const spw_launch_options *given = setting->given->call->options;
    spw_launch_options *options = &self->options;
    spw_status status = SPW_OK;
    if (setting->global[0]) {
        memcpy(options->global, setting->global, sizeof options->global);
    } else if (setting->is_real && given->dimensions) {
        for (unsigned d = 0; d < 3; d++)
            options->global[d] = d < given->dimensions ? given->global[d] : 1;
    } else {
        status = infer_range(self);
        close_range(self);
    }
    options->dimensions = 1;
    for (unsigned d = 1; d < 3; d++)
        if (self->call.kernel->traits.dimensions >> d & 1 || options->global[d] != 1 ||
            options->local[d] > 1)
            options->dimensions = d + 1;
    return status;
}

static spw_status survey_range(made_call *self) {
    spw_status status = find_range(self);
    if (status)
        return status;
    if (self->setting->has_cut) {
        grid chosen;
        self->undeclared.dimension = self->setting->cut;
        status = grid_choose(&self->call, &self->device, &chosen);
        if (!status)
            status = survey_take(&self->seen, &self->asked, &chosen);
    } else {
        status = cut_choose(&self->asked, &self->options, &self->seen);
    }
    return status || !grid_is_empty(&self->seen.grid)
               ? status
               : fail(SPW_ERROR_ARGUMENT, "with these arguments, the range of %s is empty",
                      self->call.kernel->name);
}

/* ---- The call */

/* Finish the call, failed or not. SPW_ERROR_ARGUMENT means that the values fit no launch. */
static spw_status made_call_init(made_call *self, const stand_ins *setting) {
    const inference_request *given = setting->given;
    *self = (made_call){setting, .device = *given->device,
                        .options = {.pad = true, .allow_narrow_indices = true},
                        .range_arguments = {NO_ARGUMENT, NO_ARGUMENT, NO_ARGUMENT}};
    self->call = (call){.kernel = given->call->kernel,
                        .access = &self->undeclared,
                        .values = setting->values,
                        .arrays = self->arrays,
                        .options = &self->options,
                        .tables = given->call->tables,
                        .layouts = given->call->layouts};
    self->request = (inference_request){&self->call, self->scalars, self->is_region, &self->device,
                                        .corrections = CORRECT_NOTHING};
    self->asked = inquiry_make(setting->inference, &self->request);
    self->asked.leaves_range_open = self->asked.has_stand_ins = true;
    self->asked.work = setting->work;
    /* The declaration is not for one device. */
    self->device.info.address_bits = 64;
    for (unsigned d = 0; d < 3; d++) {
        self->options.local[d] = setting->local[d];
        self->device.info.max_groups[d] = self->device.info.max_local_size[d] = MAX_GROUPS;
    }
    for (size_t i = 0; setting->is_real && i < self->call.kernel->parameter_count; i++)
        self->arrays[i] = given->call->arrays[i];
    spw_status status = stand_ins_are_exhausted(setting) ? SPW_ERROR_ARGUMENT : make_scalars(self);
    return status ? status : survey_range(self);
}

static void made_call_finish(made_call *self) {
    footprint_set_finish(&self->seen.footprints);
    text_free(&self->scalar_bytes);
}

/* ---- Inferring */

static uint64_t hash_band(uint64_t hash, const band *self) {
    const wide facts[] = {self->first_group,  self->last_group,  self->low.slope,
                          self->low.divisor,  self->low.offset,  self->high.slope,
                          self->high.divisor, self->high.offset, self->writes};
    return hash_bytes(hash, facts, sizeof facts);
}

/* An overflow is not blamed if the index also has a small part that is not linear. */
static bool seems_to_overflow(const band *self) {
    if (self->doubt == DOUBT_ARITHMETIC)
        return band_width(self) >= MOST_NARROW_ELEMENTS;
    return self->doubt ? self->doubt == DOUBT_OVERFLOW
                       : wide_max(band_highest(self), -band_lowest(self)) > LARGEST_ARRAY;
}

/* Returns a size for the array. It is a little more than the launch reaches, since an array that
 * ended sooner than the range would make a partial write count as an overwrite. */
static uint64_t measure_pointer(const pointer_footprint *footprint, specimen *result) {
    wide end = 1;
    bool overflows = false;
    for (const band *each = footprint->bands; each < footprint->bands + footprint->band_count;
         each++) {
        result->fingerprint = hash_band(result->fingerprint, each);
        overflows |= seems_to_overflow(each);
        if (band_is_bounded(each))
            end = wide_max(end, band_highest(each) + 1);
    }
    result->overflowing += overflows;
    result->unused += !footprint->band_count;
    return (uint64_t)wide_min(end + end / 16, MAX_ARRAY_BYTES);
}

/* Stand-ins are small, so they are tried with the smallest granule. */
static bool is_mappable(made_call *self, size_t parameter) {
    self->device.sparse_granule = 1;
    self->request.may_map_layers = self->call.kernel->language == LANGUAGE_CUDA;
    bool has_layers = layers_find(&self->asked, &self->seen, parameter).stride;
    self->request.may_map_layers = false;
    return has_layers;
}

/* Gives the arrays that have come out whole their clauses for panels, where they can have any. */
static spw_status derive_panels(made_call *self, specimen *result) {
    call_model model = {.access = result->access};
    declaration_check unused = {0};
    self->request.wants_panels = true;
    spw_status status = panels_find(&self->asked, &self->seen, &model, &unused);
    result->access = model.access;
    return status;
}

static spw_status derive_all(made_call *self, specimen *result) {
    const footprint_set *footprints = &self->seen.footprints;
    result->is_valid = true;
    result->grid = self->seen.grid;
    result->access.dimension = result->grid.cut;
    result->fingerprint = hash_bytes(0, footprints->work_end, sizeof footprints->work_end);
    memcpy(result->range_arguments, self->range_arguments, sizeof self->range_arguments);
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < footprints->count; i++) {
        if (inquiry_parameter(&self->asked, i)->info.kind != SPW_PARAMETER_ARRAY)
            continue;
        placement *given = self->arrays[i];
        placement made = {.bytes = measure_pointer(&footprints->pointers[i], result)};
        result->reach += (double)made.bytes;
        self->arrays[i] = given ? given : &made;
        status = derive_clauses(&self->asked, &self->seen, i, &result->access);
        if (!status && i < 64 && result->access.clauses[result->access.count - 1].whole)
            result->mappable |= (uint64_t)is_mappable(self, i) << i;
        self->arrays[i] = given;
    }
    return status ? status : derive_panels(self, result);
}

spw_status specimen_take(const stand_ins *setting, specimen *result) {
    *result = (specimen){0};
    made_call made;
    spw_status status = made_call_init(&made, setting);
    if (!status)
        status = derive_all(&made, result);
    made_call_finish(&made);
    return status == SPW_ERROR_ARGUMENT ? SPW_OK : status;
}

/* ---- Checking */

spw_status specimen_check(const stand_ins *setting, const access_model *declared,
                          specimen_verdict *result) {
    *result = (specimen_verdict){0};
    made_call made;
    call_model checked = {0};
    declaration_check ranges;
    spw_status status = made_call_init(&made, setting);
    made.call.access = declared;
    if (!status)
        status = check_declaration(&made.asked, &made.seen, &checked, &ranges);
    if (!status)
        status = panels_find(&made.asked, &made.seen, &checked, &ranges);
    result->is_refuted = checked.findings.length > 0;
    for (size_t i = 0; i < checked.access.count; i++)
        result->unproved += checked.access.clauses[i].evidence == EVIDENCE_NONE;
    access_finish(&checked.access);
    text_free(&checked.findings);
    made_call_finish(&made);
    return status == SPW_ERROR_ARGUMENT ? SPW_OK : status;
}
