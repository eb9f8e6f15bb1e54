#include "base/copy.h"

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>

#include "base/sizes.h"

enum {
    LINE_BYTES = 64
};

static void stream_lines(char *to, const char *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(__m128i))
        _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
    /* Atomics alone do not order such stores. */
    _mm_sfence();
}

void copy_past_cache(char *to, const char *from, size_t bytes) {
    size_t head = min_u64(round_up((uintptr_t)to, LINE_BYTES) - (uintptr_t)to, bytes);
    size_t tail = head + round_down(bytes - head, LINE_BYTES);
    memcpy(to, from, head);
    stream_lines(to + head, from + head, tail - head);
    memcpy(to + tail, from + tail, bytes - tail);
}
#else
void copy_past_cache(char *to, const char *from, size_t bytes) {
    memcpy(to, from, bytes);
}
#endif
