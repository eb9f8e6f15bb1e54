/* What the fuzz targets share. Each fuzz_NAME.c defines `fuzz_one`, and starts from seeds/NAME. */
#ifndef SPW_TESTS_FUZZ_H
#define SPW_TESTS_FUZZ_H

#include <stddef.h>
#include <stdint.h>

/* A NUL follows the `size` bytes, which the target may change. */
void fuzz_one(char *input, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))

#endif
