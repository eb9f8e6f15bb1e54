#include "interpose/check/causes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

#define SCALAR_TYPES "char uchar short ushort int uint long ulong half float double"

enum {
    /* An unsigned index this close below 2^32 was meant to be negative. */
    MOST_WRAPPED_ELEMENTS = 1 << 20
};

/* The number of components of a built-in type, which is 1 for a scalar, or 0 for any other type. */
static uint64_t components_of(const char *type) {
    if (starts_with(type, "unsigned"))
        return 1;
    const substring scalar = {type, strcspn(type, DIGITS "*")};
    const size_t length = identifier_length(type);
    if (!is_among(scalar, SCALAR_TYPES) && !is_among((substring){type, length}, SCALAR_TYPES))
        return 0;
    if (length <= scalar.length)
        return 1;
    return is_among((substring){type + scalar.length, length - scalar.length}, "2 3 4 8 16")
               ? strtoull(type + scalar.length, NULL, 10)
               : 0;
}

static uint64_t needed_elements(const stray_access *self) {
    return self->signs.reach ? divide_up(self->signs.reach, self->element_bytes) : self->items;
}

/* Whether the launch may have been rounded up to whole groups from so many elements. */
static bool is_rounded_from(const stray_access *self, uint64_t elements) {
    return self->signs.unguarded && needed_elements(self) - elements < self->group_items;
}

/* The size that the host seems to give each element, if that is less than the device's, or else 0.
 * Rounding hides the count of elements, and is believed only if it cannot explain the access alone.
 */
static uint64_t host_element_bytes(const stray_access *self) {
    const uint64_t element = self->element_bytes, bytes = self->bytes;
    if (element < 2 || !bytes)
        return 0;
    const uint64_t count = needed_elements(self), each = divide_up(bytes, count);
    const bool is_likely =
        bytes == each * count || (bytes % element != 0 && bytes / each > count / 2) ||
        (is_rounded_from(self, bytes / each) && !is_rounded_from(self, bytes / element));
    return is_likely && bytes % each == 0 && each < element ? each : 0;
}

static bool is_below_zero(const stray_access *self) {
    const uint64_t index = (uint64_t)self->offset / max_u64(self->element_bytes, 1);
    return self->offset < 0 || (index <= UINT32_MAX && index > UINT32_MAX - MOST_WRAPPED_ELEMENTS &&
                                self->items < UINT32_MAX / 2);
}

stray_cause stray_find_cause(const stray_access *self) {
    if (self->index_source)
        return CAUSE_DATA;
    if (self->signs.overflows &&
        self->offset <= INT8_MIN * (int64_t)max_u64(self->element_bytes, 1))
        return CAUSE_OVERFLOW;
    if (is_below_zero(self))
        return CAUSE_BELOW_ZERO;
    const uint64_t each = host_element_bytes(self), components = components_of(self->type);
    const uint64_t element = max_u64(self->element_bytes, 1);
    if (each == 1 && (components < 2 || element > components))
        return CAUSE_SIZE_IN_ELEMENTS;
    if (each && (!components || (components == 3 && each == element / 4 * 3) ||
                 (components == 1 && element == 8 && each == 4)))
        return CAUSE_LAYOUT;
    if (each && components > 1 && each * (components + (components == 3)) == element)
        return CAUSE_VECTOR_COUNT;
    if (self->signs.is_per_group)
        return CAUSE_GROUP_COUNT;
    if (self->signs.is_shifted)
        return self->has_global_offset && self->signs.unguarded ? CAUSE_GLOBAL_OFFSET
                                                                : CAUSE_SHIFTED_INDEX;
    /* A grid has surplus work-items only if it is larger than its array, and then whole rows. */
    if (self->signs.unguarded && (self->dimensions == 1 || self->items > self->bytes / element + 1))
        return CAUSE_NO_GUARD;
    return self->signs.reach && self->signs.reach <= self->bytes + element ? CAUSE_ONE_TOO_MANY
                                                                           : CAUSE_TOO_SHORT;
}

void layout_append_fix(const char *type, uint64_t device_bytes, uint64_t host_bytes, text *fix) {
    const int length = (int)strcspn(type, "*");
    const uint64_t components = components_of(type);
    text_printf(fix,
                "The host's and the device's layouts differ: %.*s takes %" PRIu64
                " bytes on the device, but the host gives it %" PRIu64 ". ",
                length, type, device_bytes, host_bytes);
    if (components == 3)
        text_printf(fix,
                    "A vector of three is padded to four. Use cl_%.*s on the host, or pass packed "
                    "components and use vload3 and vstore3.",
                    length, type);
    else if (components)
        text_printf(fix, "Use the matching cl_ type on the host, and its sizeof.");
    else
        text_printf(fix,
                    "Declare the host's type with the same cl_ types, and compare the padding: "
                    "each member is aligned to its size, and a float3 takes 16 bytes.");
}

static void append_missing_guard(const stray_access *self, text *fix) {
    text_printf(fix, self->signs.is_conditional
                         ? "The test before this access lets surplus work-items through"
                         : "Nothing keeps surplus work-items from this line");
    if (self->dimensions > 1 && __builtin_popcount(self->signs.unguarded) == 1)
        text_printf(fix, " in dimension %d", __builtin_ctz(self->signs.unguarded));
    text_printf(fix,
                self->signs.is_conditional
                    ? ". It must turn away every id that passes the true size, in any one dimension"
                    : ". Pass the true size, and guard the line with a test such as `if (i < n)`");
    text_printf(fix, "; or create %s with %" PRIu64 " bytes.", self->name, self->signs.reach);
}

static void append_too_short(const stray_access *self, uint64_t elements, text *fix) {
    if (self->is_local)
        text_printf(fix,
                    "Give %s room for all that one group of %" PRIu64
                    " work-items uses, and index it by the local id.",
                    self->name, self->items);
    else if (self->signs.reach)
        text_printf(fix,
                    "Check the index and the sizes that the kernel is given: the length of a row, "
                    "the order of the dimensions, a window at the edge, and that vloadN counts "
                    "whole vectors. If they are right, create %s with %" PRIu64 " bytes.",
                    self->name, self->signs.reach);
    else if (self->element_bytes)
        text_printf(fix,
                    "%s holds %" PRIu64
                    " elements. Make it longer, or correct the global size, the "
                    "limits or the index that let this work-item go further.",
                    self->name, elements);
    else
        text_printf(fix,
                    "Make %s longer, or correct the global size, the limits or the index. Compare "
                    "the size of its elements on the host and on the device.",
                    self->name);
}

void stray_append_fix(const stray_access *self, text *fix) {
    const uint64_t elements = self->bytes / max_u64(self->element_bytes, 1);
    const int type_length = (int)strcspn(self->type, "*");
    switch (stray_find_cause(self)) {
    case CAUSE_OVERFLOW:
        text_printf(
            fix, "The index overflows its type and turns negative. Compute it in size_t or long.");
        break;
    case CAUSE_BELOW_ZERO:
        text_printf(fix, "The index falls below zero. Clamp it, leave out the work-items at that "
                         "edge, or add the length before a `%%`. Test before subtracting, since an "
                         "unsigned index wraps round.");
        break;
    case CAUSE_SIZE_IN_ELEMENTS:
        text_printf(fix,
                    "The launch uses one %.*s for each byte of %s. If that size counts elements, "
                    "multiply it by %" PRIu64 ". Otherwise the global size or a count was given in "
                    "bytes, or the data is really uchar.",
                    type_length, self->type, self->name, self->element_bytes);
        break;
    case CAUSE_GROUP_COUNT:
        text_printf(fix,
                    "Each group uses one element here. Index %s by get_group_id, and give it room "
                    "for all %" PRIu64 " groups, rounding their number up.",
                    self->name, self->items / self->group_items);
        break;
    case CAUSE_LAYOUT:
        layout_append_fix(self->type, self->element_bytes, host_element_bytes(self), fix);
        text_printf(fix, " If the two types do agree, %s is too short.", self->name);
        break;
    case CAUSE_VECTOR_COUNT:
        text_printf(
            fix,
            "The launch seems to count components, but each index of %s takes a whole %.*s. "
            "Launch and count only the %" PRIu64 " vectors that it holds.",
            self->name, type_length, self->type, elements);
        break;
    case CAUSE_GLOBAL_OFFSET:
        text_printf(fix, "The global offset is added to every id. Pass the number of work-items as "
                         "the global size, not their end.");
        break;
    case CAUSE_SHIFTED_INDEX:
        text_printf(fix,
                    "The index reaches past the work-item's own element. Clamp it, leave out the "
                    "work-items at that edge, or create %s with %" PRIu64 " bytes.",
                    self->name, self->signs.reach);
        break;
    case CAUSE_NO_GUARD:
        append_missing_guard(self, fix);
        break;
    case CAUSE_ONE_TOO_MANY:
        text_printf(fix,
                    "Exactly one element too many is used, since the last index of %s is %" PRId64
                    ". Look for a `<=`, for `n` in place of `n - 1`, or for a buffer that is one "
                    "too short.",
                    self->name, (int64_t)elements - 1);
        break;
    case CAUSE_DATA:
        text_printf(fix,
                    "The index may come from the values in %s. Correct those on the host, or "
                    "compare each with the length of %s before using it.",
                    self->index_source, self->name);
        break;
    case CAUSE_TOO_SHORT:
        append_too_short(self, elements, fix);
        break;
    }
}

item_name name_item(const uint64_t id[3], uint64_t dimensions) {
    item_name name;
    if (dimensions > 1)
        (void)snprintf(name.text, sizeof name.text, "(%" PRIu64 ",%" PRIu64 ",%" PRIu64 ")", id[0],
                       id[1], id[2]);
    else
        (void)snprintf(name.text, sizeof name.text, "%" PRIu64, id[0]);
    return name;
}

substring program_line(const char *code, unsigned number) {
    return line_at(code, strstr(code, "#line") ? 0 : number);
}

void stray_append_element(const char *name, uint64_t element_bytes, int64_t offset, text *out) {
    const int64_t step = (int64_t)element_bytes;
    if (step > 0)
        text_printf(out, "%s[%" PRId64 "]", name, offset / step - (offset % step < 0));
    else
        text_printf(out, "byte %" PRId64 " of %s", offset, name);
}

void misalignment_append_fix(substring line, uint64_t components, bool writes, text *fix) {
    for (const char *at = line.start; at && at < line.start + line.length;) {
        const size_t length = identifier_length(at);
        char word[16];
        copy_string(word, min_u64(length + 1, sizeof word), at);
        if (components_of(word) > 1 && at[length + strspn(at + length, " ")] == '*')
            components = components_of(word);
        at += max_u64(length, 1);
    }
    text_printf(fix,
                "A pointer that is cast to a wider type must be aligned to that type's size. ");
    text_printf(fix, components > 1 ? "Use v%s%" PRIu64 : "Use v%sN", writes ? "store" : "load",
                components);
    text_printf(fix,
                " on the original pointer, which needs no such alignment, or keep the offset a "
                "multiple of that size.");
}
