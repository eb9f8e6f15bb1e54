/* The driver as a linked library. */
#include "client.h"

void find_driver(void) {
#define TAKE(name, version, ...) cu.name = name##version;
    PLAIN_CALLS(TAKE)
    STREAM_CALLS(TAKE)
}
