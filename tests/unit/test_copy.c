#include "unit.h"

#include "base/system.h"

enum {
    ROOM = 512,
    UNTOUCHED = 0x55
};

TEST(copies_as_memcpy_does_at_any_alignment) {
    char from[ROOM], actual[ROOM], expected[ROOM];
    for (size_t i = 0; i < ROOM; i++)
        from[i] = (char)(i * 7 + i / 256);
    for (size_t offset = 0; offset < 130; offset++) {
        for (size_t bytes = 0; bytes < 300; bytes++) {
            memset(actual, UNTOUCHED, ROOM);
            memset(expected, UNTOUCHED, ROOM);
            copy_past_cache(actual + offset, from + offset % 19, bytes);
            memcpy(expected + offset, from + offset % 19, bytes);
            assert_memory_equal(actual, expected, ROOM);
        }
    }
}
