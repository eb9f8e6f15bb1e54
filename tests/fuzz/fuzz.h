/* What the fuzz targets share. Each fuzz_NAME.c defines `fuzz_one`, and starts from seeds/NAME. */
#ifndef SPW_TESTS_FUZZ_H
#define SPW_TESTS_FUZZ_H

#include "support/rig.h"

/* A NUL follows the `size` bytes, which the target may change. */
void fuzz_one(char *input, size_t size);

#endif
