/* Named in OPENCL_LAYERS, this shows whether the loader opens layers. It is none, so the loader
 * then drops it. */
#include <stdlib.h>

#include "inspect/answers.h"

__attribute__((constructor)) static void testify(void) {
    (void)setenv(WITNESS_VARIABLE, "1", 1);
}
