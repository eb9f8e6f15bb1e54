/* Whether a transfer's offsets, regions and pitches fit its memory, and if not, which unit is
 * wrong.
 */
#include "interpose/check/objects.h"

#define PITCH_FIX                                                                                  \
    "Pitches count bytes, not elements or pixels. Give the distance from one row to the next."

enum {
    LARGEST_ELEMENT_BYTES = 16
};

/* The size of the elements that the host may have counted in place of bytes, or else 0. */
static uint64_t likely_element_bytes(uint64_t count, uint64_t bytes) {
    for (uint64_t each = 2; count && each <= LARGEST_ELEMENT_BYTES; each *= 2)
        if (multiply_or_max(count, each) == bytes)
            return each;
    return 0;
}

bool memory_admit_span(const object *self, span part) {
    if (part.end <= self->memory.bytes)
        return true;
    const char *fix = "Keep offset + size within the allocation, or make it larger.";
    if (likely_element_bytes(self->memory.bytes, part.end))
        fix =
            "Compare the two sizes: both count bytes, so each needs the same sizeof exactly once.";
    else if (part.begin && span_bytes(part) <= self->memory.bytes)
        fix = "The size counts from the offset, so subtract the offset from it, or make the "
              "allocation larger.";
    report(
        &(diagnosis){OUT_OF_BOUNDS, .fix = fix, .other_site = self->site, .other_role = "created"},
        "%s reaches %" PRIu64 " bytes from offset %" PRIu64 ", but the %s has only %" PRIu64
        " (CL_INVALID_VALUE)",
        current_call->name, span_bytes(part), part.begin,
        self->kind == SVM ? "allocation" : "buffer", self->memory.bytes);
    return false;
}

static bool admit_nonempty(const size_t *region) {
    if (region[0] && region[1] && region[2])
        return true;
    report(&(diagnosis){API_ERROR, .fix = "Give 1, not 0, for a dimension that is not used."},
           "%s has the region {%zu, %zu, %zu}, which is empty (CL_INVALID_VALUE)",
           current_call->name, region[0], region[1], region[2]);
    return false;
}

/* `side` names the memory that the pitches describe. */
static bool admit_pitches(const char *side, uint64_t row_bytes, const size_t *region,
                          box_pitches pitches) {
    if (pitches.row < row_bytes) {
        report(&(diagnosis){OUT_OF_BOUNDS, .fix = PITCH_FIX},
               "%s has the region {%zu, %zu, %zu} with rows of %" PRIu64
               " bytes, but the %s row pitch is only %" PRIu64 " (CL_INVALID_VALUE)",
               current_call->name, region[0], region[1], region[2], row_bytes, side, pitches.row);
        return false;
    }
    if (pitches.slice >= multiply_or_max(pitches.row, region[1]))
        return true;
    report(&(diagnosis){OUT_OF_BOUNDS,
                        .fix = "Only the first value of a region counts bytes, and the second "
                               "counts rows. A slice pitch counts bytes, or is 0 for one slice."},
           "%s has the region {%zu, %zu, %zu} with rows %" PRIu64
           " bytes apart, but the %s slice pitch is only %" PRIu64 " (CL_INVALID_VALUE)",
           current_call->name, region[0], region[1], region[2], pitches.row, side, pitches.slice);
    return false;
}

/* Whether the box would fit, had its rows and slices been multiplied by an element's size. */
static bool counts_all_in_bytes(const memory_use *use) {
    const size_t *origin = use->origin, *region = use->region;
    for (uint64_t each = 2; each <= LARGEST_ELEMENT_BYTES && region[0] % each == 0; each *= 2) {
        uint64_t last[3];
        for (size_t d = 1; d < 3; d++)
            last[d] = add_or_max(origin[d] % each ? origin[d] : origin[d] / each,
                                 region[d] % each ? region[d] : region[d] / each) -
                      1;
        const uint64_t rows = add_or_max(multiply_or_max(last[1], use->pitches.row),
                                         multiply_or_max(last[2], use->pitches.slice / each));
        /* A box that is only a little too large was more likely misplaced. */
        if (add_or_max(rows, add_or_max(origin[0], region[0])) <= use->memory->memory.bytes &&
            use->bytes.end / 3 * 2 > use->memory->memory.bytes)
            return true;
    }
    return false;
}

/* Whether the box would be whole rows of the buffer with its width and its height exchanged. */
static bool is_transposed(const memory_use *use) {
    const uint64_t each = use->pitches.row / use->region[1];
    return use->region[0] != use->region[1] && each && each <= LARGEST_ELEMENT_BYTES &&
           each * use->region[1] == use->pitches.row &&
           multiply_or_max(use->region[0] / each, use->pitches.row) <= use->memory->memory.bytes;
}

static bool admit_box(const memory_use *use) {
    const object *self = use->memory;
    const size_t *origin = use->origin, *region = use->region;
    if (use->bytes.end <= self->memory.bytes)
        return admit_pitches("buffer's", region[0], region, use->pitches);
    report(&(diagnosis){OUT_OF_BOUNDS, .other_site = self->site, .other_role = "created",
                        .fix = counts_all_in_bytes(use) && !is_transposed(use)
                                   ? "Only the first value of a region or an origin counts bytes. "
                                     "Give the second in rows, and the third in slices."
                                   : "Keep origin + region within the buffer. Each gives the width "
                                     "in bytes first, and then the height in rows."},
           "%s has the region {%zu, %zu, %zu} at {%zu, %zu, %zu} with rows %" PRIu64
           " bytes apart, which ends at byte %" PRIu64 ", but the buffer has only %" PRIu64
           " (CL_INVALID_VALUE)",
           current_call->name, region[0], region[1], region[2], origin[0], origin[1], origin[2],
           use->pitches.row, use->bytes.end, self->memory.bytes);
    return false;
}

static bool admit_pixels(const memory_use *use) {
    const struct checked_image *image = &checked(use->memory)->memory.image;
    const size_t *origin = use->origin, *region = use->region, *all = image->pixels;
    for (size_t d = 0; all[0] && d < 3; d++) {
        const uint64_t end = add_or_max(origin[d], region[d]), each = image->pixel_bytes;
        if (end <= all[d])
            continue;
        const bool is_swapped = region[0] <= all[1] && region[1] <= all[0] && d < 2;
        const bool counts_bytes = !is_swapped && each > 1 && region[d] % each == 0 &&
                                  end / each <= all[d] && end / 3 * 2 > all[d];
        report(&(diagnosis){OUT_OF_BOUNDS, .other_site = use->memory->site, .other_role = "created",
                            .fix = counts_bytes
                                       ? "An image's origin and region count pixels, not "
                                         "bytes. Only its pitches count bytes."
                                       : "Keep origin + region within the image. Both give "
                                         "the width first, and then the height."},
               "%s has the region {%zu, %zu, %zu} at {%zu, %zu, %zu}, but the image has only {%zu, "
               "%zu, %zu} pixels (CL_INVALID_VALUE)",
               current_call->name, region[0], region[1], region[2], origin[0], origin[1], origin[2],
               all[0], all[1], all[2]);
        return false;
    }
    return true;
}

/* Some drivers accept such an image. Of one that was refused, the size of a pixel is not known. */
void region_check_new_image(cl_mem image, size_t width, size_t row_pitch) {
    const uint64_t row_bytes =
        image ? multiply_or_max(width, image_size(image, CL_IMAGE_ELEMENT_SIZE)) : 0;
    if (row_pitch && (image ? row_pitch < row_bytes : row_pitch <= width))
        report(&(diagnosis){OUT_OF_BOUNDS, image ? PROVEN : SUSPECT, .fix = PITCH_FIX},
               "%s has a row pitch of only %zu bytes for rows of %zu pixels", current_call->name,
               row_pitch, width);
}

bool region_admit(const submission *call, const memory_use *use) {
    if (!use->origin || !use->region)
        return memory_admit_span(use->memory, use->bytes);
    if (!admit_nonempty(use->region) || !(use->is_image ? admit_pixels(use) : admit_box(use)))
        return false;
    /* With a single slice of an image, drivers ignore the slice pitch. */
    box_pitches pitches = call->host.pitches;
    pitches.slice = use->is_image && use->region[2] == 1 ? UINT64_MAX : pitches.slice;
    return call->operation != OPERATION_TRANSFER || !call->host.row_bytes ||
           admit_pitches("host's", call->host.row_bytes, use->region, pitches);
}
