/* Whether the image functions that a kernel calls suit the formats of its images. */
#include <stdio.h>

#include "interpose/check/examination.h"

typedef struct channel_type {
    cl_channel_type type;
    const char *name;
    const char *suffix; /* of the image functions that it suits; `h` goes with `f` */
} channel_type;

#define CHANNEL_TYPE(type, suffix)                                                                 \
    { type, #type, suffix }

static const channel_type channel_types[] = {CHANNEL_TYPE(CL_SNORM_INT8, "f"),
                                             CHANNEL_TYPE(CL_SNORM_INT16, "f"),
                                             CHANNEL_TYPE(CL_UNORM_INT8, "f"),
                                             CHANNEL_TYPE(CL_UNORM_INT16, "f"),
                                             CHANNEL_TYPE(CL_UNORM_SHORT_565, "f"),
                                             CHANNEL_TYPE(CL_UNORM_SHORT_555, "f"),
                                             CHANNEL_TYPE(CL_UNORM_INT_101010, "f"),
                                             CHANNEL_TYPE(CL_HALF_FLOAT, "f"),
                                             CHANNEL_TYPE(CL_FLOAT, "f"),
                                             CHANNEL_TYPE(CL_SIGNED_INT8, "i"),
                                             CHANNEL_TYPE(CL_SIGNED_INT16, "i"),
                                             CHANNEL_TYPE(CL_SIGNED_INT32, "i"),
                                             CHANNEL_TYPE(CL_UNSIGNED_INT8, "ui"),
                                             CHANNEL_TYPE(CL_UNSIGNED_INT16, "ui"),
                                             CHANNEL_TYPE(CL_UNSIGNED_INT32, "ui")};

/* NULL unless the argument is an image of a known type. */
static const channel_type *channel_type_of(const object *image) {
    for (size_t i = 0; image && image->memory.type == KIND_IMAGE && i < COUNT_OF(channel_types);
         i++)
        if (channel_types[i].type == checked(image)->memory.image.format.image_channel_data_type)
            return &channel_types[i];
    return NULL;
}

static const char *suffix_of(const image_call *call) {
    const char *suffix = strstr(call->function, "image") + strlen("image");
    return same_string(suffix, "h") ? "f" : suffix;
}

/* A kernel may choose among several functions by an argument, so one that suits excuses the rest.
 */
static bool has_suitable_call(const image_calls *calls, size_t image, const channel_type *type) {
    for (const image_call *each = calls->items; each < calls->items + calls->count; each++)
        if (each->image == image && same_string(suffix_of(each), type->suffix))
            return true;
    return false;
}

static diagnosis diagnose_call(const checked_launch *launch, const image_call *call) {
    const kernel_argument *given = &launch->kernel->arguments[call->image];
    diagnosis about = {ARGUMENT,
                       call->is_optional ? SUSPECT : PROVEN,
                       .kernel = launch->kernel->name,
                       .argument = given->name,
                       .other_site = given->object->site,
                       .other_role = "image created"};
    diagnosis_set_line(&about, launch->source, call->line);
    return about;
}

static void report_function(const checked_launch *launch, const image_call *call,
                            const channel_type *type) {
    const char *suffix = suffix_of(call);
    const char *needed = same_string(suffix, "f")   ? "a normalised format such as CL_UNORM_INT8, "
                                                      "or a float format"
                         : same_string(suffix, "i") ? "a format from CL_SIGNED_INT8 to "
                                                      "CL_SIGNED_INT32"
                                                    : "a format from CL_UNSIGNED_INT8 to "
                                                      "CL_UNSIGNED_INT32";
    char fix[160];
    (void)snprintf(fix, sizeof fix, "Use %s_image%s, or create the image with %s.",
                   starts_with(call->function, "read") ? "read" : "write", type->suffix, needed);
    diagnosis about = diagnose_call(launch, call);
    about.fix = fix;
    if (has_suitable_call(&launch->examined->images, call->image, type))
        about.certainty = SUSPECT;
    report(&about, "%s calls %s on %s, which holds %s; the result is undefined, since %s needs %s",
           about.kernel, call->function, about.argument, type->name, call->function, needed);
}

static bool filters_linearly(const checked_launch *launch, const image_call *call) {
    const object *sampler =
        call->sampler == SIZE_MAX ? NULL : launch->kernel->arguments[call->sampler].object;
    cl_filter_mode mode = call->is_linear ? CL_FILTER_LINEAR : CL_FILTER_NEAREST;
    if (sampler && sampler->kind == SAMPLER && sampler->handle)
        (void)driver.clGetSamplerInfo(sampler->handle, CL_SAMPLER_FILTER_MODE, sizeof mode, &mode,
                                      NULL);
    return mode == CL_FILTER_LINEAR;
}

void images_check(const checked_launch *launch) {
    const image_calls *calls = &launch->examined->images;
    for (size_t i = 0; i < calls->count; i++) {
        const image_call *call = &calls->items[i];
        const channel_type *type =
            channel_type_of(argument_memory(&launch->kernel->arguments[call->image]));
        if (type && !same_string(suffix_of(call), type->suffix)) {
            report_function(launch, call, type);
        } else if (type && !same_string(type->suffix, "f") && filters_linearly(launch, call)) {
            diagnosis about = diagnose_call(launch, call);
            about.fix = "Use CLK_FILTER_NEAREST, or read_imagef on a normalised or float format.";
            report(&about,
                   "%s calls %s on %s with a linear filter, whose result is undefined for %s",
                   about.kernel, call->function, about.argument, type->name);
        }
    }
}
