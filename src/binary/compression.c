#include "binary/compression.h"

#include <pthread.h>

#include "base/libraries.h"

static int (*lz4_decompress)(const char *from, char *to, int from_bytes, int to_bytes);
static size_t (*zstd_decompress)(void *to, size_t to_bytes, const void *from, size_t from_bytes);

/* The function stays NULL if its library is missing. */
static void load_function(const char *library, const char *name, void *function) {
    spw_status ignored = library_load("", (const char *const[]){library, NULL},
                                      &(library_symbol){.name = name}, 1, function);
    (void)ignored;
}

static void load_lz4(void) {
    load_function("liblz4.so.1", "LZ4_decompress_safe", (void *)&lz4_decompress);
}

static void load_zstd(void) {
    load_function("libzstd.so.1", "ZSTD_decompress", (void *)&zstd_decompress);
}

static spw_status refuse_without(const char *library, const char *package) {
    return fail(SPW_ERROR_SOURCE,
                "its PTX is compressed, and %s is missing; install it (on Debian and Ubuntu: %s)",
                library, package);
}

spw_status decompress(compression method, substring packed, char *to, size_t bytes) {
    static pthread_once_t lz4_once = PTHREAD_ONCE_INIT, zstd_once = PTHREAD_ONCE_INIT;
    bool is_whole;
    if (method == COMPRESSION_LZ4) {
        if (pthread_once(&lz4_once, load_lz4) || !lz4_decompress)
            return refuse_without("liblz4.so.1", "liblz4-1");
        is_whole = packed.length <= INT_MAX && bytes <= INT_MAX &&
                   lz4_decompress(packed.start, to, (int)packed.length, (int)bytes) == (int)bytes;
    } else {
        if (pthread_once(&zstd_once, load_zstd) || !zstd_decompress)
            return refuse_without("libzstd.so.1", "libzstd1");
        is_whole = zstd_decompress(to, bytes, packed.start, packed.length) == bytes;
    }
    return is_whole ? SPW_OK : fail(SPW_ERROR_SOURCE, "its compressed PTX is damaged");
}
