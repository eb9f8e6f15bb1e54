/* Where libFuzzer hands over an input, or else `main` does for each file that is named. */
#include <stdlib.h>

#include "base/files.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    disable_cache();
    char *input = calloc(size + 1, 1);
    REQUIRE(input);
    memcpy(input, data, size);
    fuzz_one(input, size);
    free(input);
    return 0;
}

#ifdef REPLAY
int main(int count, char **paths) {
    REQUIRE(count > 1);
    for (int i = 1; i < count; i++) {
        text input = {0};
        REQUIRE(file_read_whole(paths[i], MIB, &input) == SPW_OK);
        (void)LLVMFuzzerTestOneInput((const uint8_t *)input.bytes, input.length);
        text_free(&input);
    }
    return 0;
}
#endif
