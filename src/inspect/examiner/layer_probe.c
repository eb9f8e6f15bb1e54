/* The layer probe. The examiner names this library in OPENCL_LAYERS to learn whether the OpenCL
 * loader opens layers. The library is no real layer, so the loader then drops it. */
#include <stdlib.h>

#include "inspect/examiner/protocol.h"

__attribute__((constructor)) static void announce_loading(void) {
    (void)setenv(LAYER_PROBE_VARIABLE, "1", 1);
}
