/* Fat binaries. The driver has accepted an image's own size, so only that is made true. */
#include <stdlib.h>
#include <string.h>

#include "binary/image.h"
#include "fuzz.h"

void fuzz_one(char *input, size_t size) {
    enum {
        HEADER_BYTES = 16
    };
    if (size < HEADER_BYTES)
        return;
    /* The copy has no NUL behind it, so the sanitizer sees a read past the length. */
    char *exact = malloc(size);
    REQUIRE(exact != NULL);
    const uint64_t header[] = {UINT64_C(0x00100001ba55ed50), size - HEADER_BYTES};
    memcpy(exact, input, size);
    memcpy(exact, header, sizeof header);
    kept_image kept[2] = {{.lasting = exact}};
    REQUIRE(image_keep(exact, &kept[1]) == SPW_OK);
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        text ptx = {0};
        spw_status status = image_ptx(&kept[i], "mark", 90, &ptx);
        REQUIRE(status == SPW_ERROR_SOURCE || (!status && strstr(text_string(&ptx), "mark")));
        text_free(&ptx);
        image_finish(&kept[i]);
    }
    free(exact);
}
