#include "interpose/check/arguments.h"

#include <stdio.h>

#include "base/sizes.h"
#include "interpose/check/calls.h"
#include "interpose/check/memory.h"

void *handle_in(size_t bytes, const void *value) {
    void *handle = NULL;
    if (value && bytes == sizeof handle)
        memcpy(&handle, value, sizeof handle);
    return handle;
}

static const char *space_of(const argument *self) {
    return self->takes == TAKES_LOCAL    ? "local "
           : self->takes != TAKES_BUFFER ? ""
           : self->constant              ? "constant "
                                         : "global ";
}

static void report_mismatch(const kernel *owner, cl_uint index, const char *given,
                            const char *fix) {
    const argument *self = &owner->arguments[index];
    if (owner->misnumbered) {
        blame(NULL);
        return;
    }
    report(&(diagnosis){ARGUMENT, .fix = fix, .kernel = owner->name, .argument = self->name},
           "%s: argument %u of %s is `%s%s %s`, but was given %s", current_call->entry->name, index,
           owner->name, space_of(self), self->type, self->name, given);
}

static void report_size(const kernel *owner, cl_uint index, size_t bytes, size_t needed) {
    char given[96];
    (void)snprintf(given, sizeof given, "%zu bytes where it takes %zu", bytes, needed);
    report_mismatch(owner, index, given,
                    owner->arguments[index].takes == TAKES_VALUE
                        ? "Pass a variable of the matching cl_ type, and its sizeof."
                        : "Pass the address of the handle, and the handle's own sizeof.");
}

/* Numbering that runs past the end has put the earlier arguments in the wrong places too. */
static cl_int report_index(kernel *owner, cl_uint index) {
    text list = {0};
    for (cl_uint i = 0; i < owner->count; i++) {
        argument *self = &owner->arguments[i];
        text_printf(&list, "%s%u %s%s", i ? ", " : ": ", i, self->name,
                    self->state == UNSET ? " (not set)" : "");
        if (self->state == SPOILED && self->finding && self->finding->mistake == ARGUMENT)
            self->finding->certainty = DORMANT;
    }
    if (owner->misnumbered)
        blame(NULL);
    else
        report(&(diagnosis){ARGUMENT, .kernel = owner->name,
                            .fix = "Number the arguments from 0 without gaps, in the order of the "
                                   "kernel's parameters."},
               "%s: index %u is out of range (CL_INVALID_ARG_INDEX); %s has %u parameters%s",
               current_call->entry->name, index, owner->name, owner->count, text_string(&list));
    text_free(&list);
    owner->misnumbered = true;
    return CL_INVALID_ARG_INDEX;
}

/* Small integers read as floats are denormal, which no program passes on purpose. */
static bool integer_as_real(const argument *self, const void *value, char *given, size_t room) {
    uint64_t bits = 0;
    if (strcmp(self->type, "float") == 0) {
        uint32_t narrow;
        memcpy(&narrow, value, sizeof narrow);
        bits = narrow;
    } else if (strcmp(self->type, "double") == 0) {
        memcpy(&bits, value, sizeof bits);
    }
    (void)snprintf(given, room, "the bits of the integer %" PRIu64, bits);
    return bits > 0 && bits <= MIB;
}

/* Round floats read as integers lie just above a billion; 2^30 itself is too common a size. */
static bool real_as_integer(const argument *self, const void *value, char *given, size_t room) {
    if (strcmp(self->type, "int") != 0)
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

static cl_int check_value(const kernel *owner, cl_uint index, size_t bytes, const void *value) {
    const argument *self = &owner->arguments[index];
    char given[96];
    if (!value) {
        report_mismatch(owner, index, "a null pointer", "Pass the address of the value.");
        return CL_INVALID_ARG_VALUE;
    }
    if (object_as(handle_in(bytes, value), MEMORY)) {
        report_mismatch(owner, index, "a memory object",
                        "Check the index, or declare the parameter as a global pointer.");
        return CL_INVALID_ARG_VALUE;
    }
    if (self->element_bytes && bytes != self->element_bytes) {
        report_size(owner, index, bytes, self->element_bytes);
        return CL_INVALID_ARG_SIZE;
    }
    if (self->state == UNSET && (integer_as_real(self, value, given, sizeof given) ||
                                 real_as_integer(self, value, given, sizeof given)))
        report_mismatch(owner, index, given, "Pass a variable of the parameter's own type.");
    return CL_SUCCESS;
}

static cl_int check_local(const kernel *owner, cl_uint index, size_t bytes, const void *value) {
    if (!value && bytes)
        return CL_SUCCESS;
    report_mismatch(owner, index, value ? "a value" : "a size of zero",
                    "For local memory pass the size in bytes, and NULL as the value.");
    return value ? CL_INVALID_ARG_VALUE : CL_INVALID_ARG_SIZE;
}

static cl_int check_memory_type(const kernel *owner, cl_uint index, const object *memory) {
    bool is_buffer = memory->memory.type == CL_MEM_OBJECT_BUFFER;
    if (is_buffer == (owner->arguments[index].takes == TAKES_BUFFER))
        return CL_SUCCESS;
    report_mismatch(owner, index, is_buffer ? "a buffer" : "an image",
                    "Pass a buffer for a pointer, and an image for an image.");
    return CL_INVALID_MEM_OBJECT;
}

static cl_int check_handle(const kernel *owner, cl_uint index, size_t bytes, const void *value) {
    const argument *self = &owner->arguments[index];
    object_kind kind = self->takes == TAKES_SAMPLER ? SAMPLER : MEMORY;
    void *handle = handle_in(bytes, value);
    if (bytes != sizeof handle) {
        report_size(owner, index, bytes, sizeof handle);
        return CL_INVALID_ARG_SIZE;
    }
    /* A null buffer is allowed, unless it is what a failed creation left. */
    if (!handle && self->takes == TAKES_BUFFER)
        return value && objects_blame_fresh_failure(MEMORY) ? CL_INVALID_MEM_OBJECT : CL_SUCCESS;
    const object *known = object_find(handle);
    if (handle && (!known || known->kind != kind) && !objects_escaped(kind)) {
        report_mismatch(owner, index, kind == SAMPLER ? "no sampler" : "no memory object",
                        "Pass the address of the handle; host data must go into a buffer first.");
        return kinds[kind].invalid;
    }
    char role[sizeof self->name + sizeof owner->name + 32] = "";
    if (!known || !known->references || known->context != current_call->context)
        (void)snprintf(role, sizeof role, "argument %s of %s", self->name, owner->name);
    if (!object_admit(handle, kind, role))
        return current_call->refusal;
    known = object_as(handle, MEMORY);
    return known ? check_memory_type(owner, index, known) : CL_SUCCESS;
}

cl_int check_argument(kernel *owner, cl_uint index, size_t bytes, const void *value) {
    if (index >= owner->count)
        return report_index(owner, index);
    switch (owner->arguments[index].takes) {
    case TAKES_UNKNOWN:
        return CL_SUCCESS;
    case TAKES_VALUE:
        return check_value(owner, index, bytes, value);
    case TAKES_LOCAL:
        return check_local(owner, index, bytes, value);
    default:
        return check_handle(owner, index, bytes, value);
    }
}

cl_int check_shared_argument(kernel *owner, cl_uint index, const void *pointer) {
    if (index >= owner->count)
        return report_index(owner, index);
    parameter_kind takes = owner->arguments[index].takes;
    if (takes != TAKES_BUFFER && takes != TAKES_UNKNOWN) {
        report_mismatch(owner, index, "a shared pointer", "Set it with clSetKernelArg.");
        return CL_INVALID_ARG_VALUE;
    }
    return svm_admit(pointer, 0) ? CL_SUCCESS : CL_INVALID_ARG_VALUE;
}

void report_refused_argument(const kernel *owner, cl_uint index, size_t bytes, cl_int code) {
    char given[128];
    (void)snprintf(given, sizeof given, "%zu bytes, which the driver refuses with %s", bytes,
                   code_name(code));
    report_mismatch(owner, index, given, "Pass a value with the parameter's size and layout.");
}
