/* Fails the calls of one kind, each in its turn, and counts what is held meanwhile.
 *
 * The linker's --wrap sends the library's and the command's own calls here, and not the driver's.
 * All turns run in one process, since starting a driver takes far longer than a run. */
#ifndef SPW_TESTS_TURNS_H
#define SPW_TESTS_TURNS_H

#include <stdatomic.h>
#include <stdbool.h>

typedef enum call_kind {
    CALL_MEMORY,
    CALL_DEVICE,
    CALL_FILE
} call_kind;

/* Counts a call, and tells whether it is the one to fail. */
bool is_its_turn(call_kind kind, const char *function);

/* For the test's own calls, which are neither counted nor failed. */
void turns_pause(bool paused);

/* Blocks of memory and mappings, and the driver's objects. */
extern atomic_long blocks_held, objects_held;

/* Declares real_NAME, and begins the definition of what is called in its place. */
#define WRAPPED(type, name, parameters)                                                            \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type wrap_##name parameters __asm__("__wrap_" #name);                                          \
    type wrap_##name parameters

_Noreturn void give_up(const char *condition, const char *file, int line);
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))

#endif
