/* Fails the calls of one kind, each in its turn, and counts what is held meanwhile.
 *
 * The linker's --wrap sends the library's and the command's own calls here, and not the driver's.
 * All turns run in one process, since starting a driver takes far longer than a run. */
#ifndef SPW_TESTS_TURNS_H
#define SPW_TESTS_TURNS_H

#include <stdatomic.h>

#include "support/rig.h"

typedef enum call_kind {
    CALL_MEMORY,
    CALL_DEVICE,
    CALL_FILE
} call_kind;

/* Counts a call, and tells whether it is the one to fail. */
bool is_its_turn(call_kind kind, const char *function);

/* Blocks of memory and mappings, and the driver's objects. */
extern atomic_long blocks_held, objects_held;

#endif
