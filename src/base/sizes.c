#include "base/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_text sized(uint64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        value /= 1024;
    size_text result;
    (void)snprintf(result.text, sizeof result.text, "%.4g %s", value, units[unit]);
    return result;
}

void *room_for_one(void *items, size_t count, size_t *capacity, size_t item_bytes) {
    if (count < *capacity)
        return items;
    size_t larger = count < 4 ? 8 : count * 2;
    void *moved = reallocarray(items, larger, item_bytes);
    if (moved)
        *capacity = larger;
    return moved;
}

bool grow_in_place(void *address, size_t count, size_t *capacity, size_t item_bytes) {
    void *items;
    memcpy(&items, address, sizeof items);
    items = room_for_one(items, count, capacity, item_bytes);
    if (items)
        memcpy(address, &items, sizeof items);
    return items != NULL;
}
