/* Whether an argument suits its parameter. */
#include <stdio.h>

#include "interpose/check/causes.h"
#include "interpose/check/examination.h"

static const char *space_of(const kernel_argument *self) {
    return self->takes == TAKES_LOCAL    ? "local "
           : self->takes != TAKES_BUFFER ? ""
           : self->is_constant           ? "constant "
                                         : "global ";
}

static void report_mismatch(const argument_change *change, const char *given, const char *fix) {
    const kernel_argument *self = change->argument;
    const char *kernel = change->kernel->kernel.name;
    if (checked(change->kernel)->kernel.misnumbered)
        blame(NULL);
    else
        report(&(diagnosis){ARGUMENT, .fix = fix, .kernel = kernel, .argument = self->name},
               "%s: argument %u of %s is `%s%s %s`, but was given %s", current_call->name,
               change->index, kernel, space_of(self), self->type, self->name, given);
}

static cl_int refuse_size(const argument_change *change, size_t needed) {
    char given[96];
    (void)snprintf(given, sizeof given, "%zu bytes where it takes %zu", change->bytes, needed);
    const kernel_argument *self = change->argument;
    text fix = {0};
    if (self->takes != TAKES_VALUE)
        text_printf(&fix, "Pass the address of the handle, and the handle's own sizeof.");
    else if (ends_with(self->type, "3") && change->bytes == needed / 4 * 3)
        layout_append_fix(self->type, needed, change->bytes, &fix);
    else
        text_printf(&fix, "Pass a variable of the matching cl_ type, and its sizeof.");
    report_mismatch(change, given, text_string(&fix));
    text_free(&fix);
    return CL_INVALID_ARG_SIZE;
}

/* Some drivers take a struct of any size, and then read past its end. */
cl_int argument_admit_layout(const checked_launch *launch, cl_uint index) {
    const tracked_kernel *kernel = launch->kernel;
    const size_t device_bytes = argument_element_bytes(launch, index);
    const kernel_argument *self = &kernel->arguments[index];
    if (self->takes != TAKES_VALUE || self->state != HOLDS_BYTES || !device_bytes ||
        self->bytes == device_bytes)
        return CL_SUCCESS;
    text fix = {0};
    layout_append_fix(self->type, device_bytes, self->bytes, &fix);
    report(&(diagnosis){ARGUMENT, .fix = text_string(&fix), .kernel = kernel->name,
                        .argument = self->name},
           "argument %u of %s is `%s %s`, but was given %zu bytes where it takes %zu", index,
           kernel->name, self->type, self->name, self->bytes, device_bytes);
    text_free(&fix);
    return CL_INVALID_KERNEL_ARGS;
}

/* Numbering that runs past the end has put the earlier arguments in the wrong places too. */
static cl_int refuse_index(const object *kernel, cl_uint index) {
    const tracked_kernel *owner = &kernel->kernel;
    text list = {0};
    for (cl_uint i = 0; i < owner->count; i++) {
        const kernel_argument *self = &owner->arguments[i];
        finding_record *refusal = self->state == HOLDS_REFUSED ? self->refusal : NULL;
        text_printf(&list, "%s%u %s%s", i ? ", " : ": ", i, self->name,
                    self->state == HOLDS_NOTHING ? " (not set)" : "");
        if (refusal && refusal->mistake == ARGUMENT)
            refusal->certainty = DORMANT;
    }
    if (checked(kernel)->kernel.misnumbered)
        blame(NULL);
    else
        report(&(diagnosis){ARGUMENT, .kernel = owner->name,
                            .fix = "Number the arguments from 0 without gaps, in the order of the "
                                   "kernel's parameters."},
               "%s: index %u is out of range (CL_INVALID_ARG_INDEX); %s has %u parameters%s",
               current_call->name, index, owner->name, owner->count, text_string(&list));
    text_free(&list);
    checked(kernel)->kernel.misnumbered = true;
    return CL_INVALID_ARG_INDEX;
}

/* Small integers read as floats are denormal, which no program passes on purpose. */
static bool integer_as_real(const kernel_argument *self, const void *value, char *given,
                            size_t room) {
    uint64_t bits = 0;
    if (same_string(self->type, "float")) {
        uint32_t narrow;
        memcpy(&narrow, value, sizeof narrow);
        bits = narrow;
    } else if (same_string(self->type, "double")) {
        memcpy(&bits, value, sizeof bits);
    }
    (void)snprintf(given, room, "the bits of the integer %" PRIu64, bits);
    return bits > 0 && bits <= MIB;
}

/* Round floats read as integers lie just above a billion; 2^30 itself is too common a size. */
static bool real_as_integer(const kernel_argument *self, const void *value, char *given,
                            size_t room) {
    if (!same_string(self->type, "int"))
        return false;
    uint32_t bits;
    float real;
    memcpy(&bits, value, sizeof bits);
    memcpy(&real, value, sizeof real);
    if (bits % 65536 != 0 || bits == GIB || !(real >= 0.25f && real <= 4096) ||
        memory_largest_bytes() >= bits / 2)
        return false;
    (void)snprintf(given, room, "the bits of the float %g, which it reads as %u", (double)real,
                   bits);
    return true;
}

static cl_int admit_value(const argument_change *change) {
    const kernel_argument *self = change->argument;
    const void *value = change->value;
    char given[96];
    if (!value) {
        report_mismatch(change, "a null pointer", "Pass the address of the value.");
        return CL_INVALID_ARG_VALUE;
    }
    if (object_as(handle_in(change->bytes, value), MEMORY)) {
        report_mismatch(change, "a memory object",
                        "Check the index, or declare the parameter as a global pointer.");
        return CL_INVALID_ARG_VALUE;
    }
    if (self->element_bytes && change->bytes != self->element_bytes)
        return refuse_size(change, self->element_bytes);
    if (self->state == HOLDS_NOTHING && (integer_as_real(self, value, given, sizeof given) ||
                                         real_as_integer(self, value, given, sizeof given)))
        report_mismatch(change, given, "Pass a variable of the parameter's own type.");
    return CL_SUCCESS;
}

static cl_int admit_image(const argument_change *change, const object *image) {
    static const char *const types[] = {
        [CL_MEM_OBJECT_IMAGE1D - CL_MEM_OBJECT_BUFFER] = "image1d_t",
        [CL_MEM_OBJECT_IMAGE1D_ARRAY - CL_MEM_OBJECT_BUFFER] = "image1d_array_t",
        [CL_MEM_OBJECT_IMAGE1D_BUFFER - CL_MEM_OBJECT_BUFFER] = "image1d_buffer_t",
        [CL_MEM_OBJECT_IMAGE2D - CL_MEM_OBJECT_BUFFER] = "image2d_t",
        [CL_MEM_OBJECT_IMAGE2D_ARRAY - CL_MEM_OBJECT_BUFFER] = "image2d_array_t",
        [CL_MEM_OBJECT_IMAGE3D - CL_MEM_OBJECT_BUFFER] = "image3d_t"};
    const char *wanted = change->argument->type;
    const size_t index = checked(image)->memory.image.type - CL_MEM_OBJECT_BUFFER;
    if (index >= COUNT_OF(types) || !types[index] || same_string(types[index], wanted) ||
        strstr(wanted, "depth") || strstr(wanted, "msaa"))
        return CL_SUCCESS;
    char given[32];
    (void)snprintf(given, sizeof given, "an %s", types[index]);
    report_mismatch(change, given, "Declare the parameter with the image's own dimensions.");
    return CL_INVALID_ARG_VALUE;
}

static cl_int admit_handle(const argument_change *change) {
    const kernel_argument *self = change->argument;
    object_kind kind = self->takes == TAKES_SAMPLER ? SAMPLER : MEMORY;
    void *handle = handle_in(change->bytes, change->value);
    if (change->bytes != sizeof handle)
        return refuse_size(change, sizeof handle);
    /* A null buffer is allowed, unless it is what a failed creation left. */
    if (!handle && self->takes == TAKES_BUFFER)
        return change->value && objects_blame_fresh_failure(MEMORY) ? CL_INVALID_MEM_OBJECT
                                                                    : CL_SUCCESS;
    const object *known = object_find(handle);
    if (handle && (!known || known->kind != kind) && !objects_escaped(kind)) {
        report_mismatch(change, kind == SAMPLER ? "no sampler" : "no memory object",
                        "Pass the address of the handle; host data must go into a buffer first.");
        return kinds[kind].invalid;
    }
    char role[sizeof self->name + NAME_BYTES + 32] = "";
    if (!known || !known->references || known->context != current_call->context)
        (void)snprintf(role, sizeof role, "argument %s of %s", self->name,
                       change->kernel->kernel.name);
    if (!object_admit(handle, kind, role))
        return current_call->refusal;
    known = object_as(handle, MEMORY);
    bool is_buffer = known && known->memory.type == KIND_BUFFER;
    if (!known || is_buffer == (self->takes == TAKES_BUFFER))
        return known && !is_buffer ? admit_image(change, known) : CL_SUCCESS;
    report_mismatch(change, is_buffer ? "a buffer" : "an image",
                    "Pass a buffer for a pointer, and an image for an image.");
    return CL_INVALID_MEM_OBJECT;
}

cl_int argument_admit(const argument_change *change) {
    if (!change->argument)
        return refuse_index(change->kernel, change->index);
    parameter_kind takes = change->argument->takes;
    if (change->is_address) {
        if (takes == TAKES_BUFFER || takes == TAKES_UNKNOWN)
            return svm_admit(change->value, 0) ? CL_SUCCESS : CL_INVALID_ARG_VALUE;
        report_mismatch(change, "a shared pointer", "Set it with clSetKernelArg.");
        return CL_INVALID_ARG_VALUE;
    }
    if (takes == TAKES_LOCAL && (change->value || !change->bytes)) {
        report_mismatch(change, change->value ? "a value" : "a size of zero",
                        "For local memory pass the size in bytes, and NULL as the value.");
        return change->value ? CL_INVALID_ARG_VALUE : CL_INVALID_ARG_SIZE;
    }
    if (takes == TAKES_LOCAL || takes == TAKES_UNKNOWN)
        return CL_SUCCESS;
    return takes == TAKES_VALUE ? admit_value(change) : admit_handle(change);
}

/* The mark keeps a launch from reporting the same mistake again as an unset argument. */
void argument_refused(const argument_change *change, cl_int code) {
    if (!change->argument)
        return;
    if (!current_call->explained && !change->is_address) {
        char given[128];
        (void)snprintf(given, sizeof given, "%zu bytes, which the driver refuses with %s",
                       change->bytes, code_name(code));
        const kernel_argument *self = change->argument;
        report_mismatch(
            change, given,
            self->takes == TAKES_IMAGE
                ? "Create the image with flags that allow what the parameter's qualifier says."
                : "Pass a value with the parameter's size and layout. In a struct, use the same "
                  "cl_ "
                  "types on the host, and compare the padding: a float3 takes 16 bytes.");
    }
    argument_set(change->argument, HOLDS_REFUSED, 0, NULL, NULL);
    change->argument->refusal = current_call->explanation;
}
