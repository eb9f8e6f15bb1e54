/* Runs a target on the files that are named, for builds without libFuzzer. */
#include "base/files.h"
#include "base/sizes.h"
#include "fuzz.h"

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
