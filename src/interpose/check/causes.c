#include "interpose/check/causes.h"

#include <inttypes.h>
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
    return self->reach ? divide_up(self->reach, self->element_bytes) : self->items;
}

/* The size that the host seems to give each element, if that is less than the device's, or else 0.
 * A launch may be rounded up, which hides the count, but a size that holds no whole number of the
 * device's elements is telling enough. */
static uint64_t host_element_bytes(const stray_access *self) {
    if (self->element_bytes < 2)
        return 0;
    const uint64_t count = needed_elements(self), each = divide_up(self->bytes, count);
    const bool is_telling =
        self->bytes == each * count || (self->bytes % self->element_bytes != 0 &&
                                        self->bytes % each == 0 && self->bytes / each > count / 2);
    return is_telling && each < self->element_bytes ? each : 0;
}

static bool is_below_zero(const stray_access *self) {
    const uint64_t index = (uint64_t)self->offset / max_u64(self->element_bytes, 1);
    return self->offset < 0 || (index <= UINT32_MAX && index > UINT32_MAX - MOST_WRAPPED_ELEMENTS &&
                                self->items < UINT32_MAX / 2);
}

stray_cause stray_find_cause(const stray_access *self) {
    if (self->index_source)
        return CAUSE_DATA;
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
    if (self->is_shifted)
        return self->has_global_offset && self->unguarded ? CAUSE_GLOBAL_OFFSET
                                                          : CAUSE_SHIFTED_INDEX;
    /* A grid has surplus work-items only if it is larger than its array, and then whole rows. */
    if (self->unguarded && (self->dimensions == 1 || self->items > self->bytes / element + 1))
        return CAUSE_NO_GUARD;
    return self->reach && self->reach <= self->bytes + element ? CAUSE_ONE_TOO_MANY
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
    text_printf(fix, "Nothing keeps surplus work-items from this line");
    if (self->dimensions > 1 && __builtin_popcount(self->unguarded) == 1)
        text_printf(fix, " in dimension %d", __builtin_ctz(self->unguarded));
    text_printf(fix,
                ". Pass the true size, and guard the line with a test such as `if (i < n)`; or "
                "create %s with %" PRIu64 " bytes.",
                self->name, self->reach);
}

static void append_too_short(const stray_access *self, uint64_t elements, text *fix) {
    if (self->is_local)
        text_printf(fix,
                    "Give %s room for all that one group of %" PRIu64
                    " work-items uses, and index it by the local id.",
                    self->name, self->items);
    else if (self->reach)
        text_printf(fix,
                    "The launch's sizes and arguments need %" PRIu64 " bytes of %s. Create it that "
                    "large, or correct the count or the row length that the kernel is given.",
                    self->reach, self->name);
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
    case CAUSE_BELOW_ZERO:
        text_printf(fix,
                    "The index falls below zero. Clamp it, or leave out the work-items at that "
                    "edge. Test before subtracting, since an unsigned index wraps round.");
        break;
    case CAUSE_SIZE_IN_ELEMENTS:
        text_printf(fix,
                    "The size of %s seems to count elements, but must count bytes. Multiply it by "
                    "%" PRIu64 ", the size of %.*s.",
                    self->name, self->element_bytes, type_length, self->type);
        break;
    case CAUSE_LAYOUT:
        layout_append_fix(self->type, self->element_bytes, host_element_bytes(self), fix);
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
                    self->name, self->reach);
        break;
    case CAUSE_NO_GUARD:
        append_missing_guard(self, fix);
        break;
    case CAUSE_ONE_TOO_MANY:
        text_printf(fix,
                    "Exactly one element too many is used, since the last index of %s is %" PRId64
                    ". Look for a `<=`, a count that is one too high, or a buffer one too short.",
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
