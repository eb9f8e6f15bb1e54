/* What the test programs share, whether or not they use cmocka. */
#ifndef SPW_TESTS_RIG_H
#define SPW_TESTS_RIG_H

#include "access/description.h"
#include "base/sizes.h"

/* The exit status of a test for which this machine lacks something. */
#define SKIPPED 77

/* Unless the condition holds, prints it with the library's latest message, and aborts. */
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
_Noreturn void give_up(const char *condition, const char *file, int line);

/* Declares real_NAME, and begins the definition of what the library calls in place of NAME. The
 * build looks for this macro at the start of a line, and tells the linker. */
#define WRAPPED(type, name, parameters)                                                            \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type wrap_##name parameters __asm__("__wrap_" #name);                                          \
    type wrap_##name parameters

/* Names a cache folder that cannot exist, so that every kernel is compiled. */
void disable_cache(void);
void remove_tree(const char *folder);

/* Devices that have only a compiler. The first two accept every source at once, so that only
 * Spillway's own reading counts. `echo_device` takes every conditional, leaves macros as they are,
 * and gives every unknown type 4 bytes. `silent_device` fails when it is asked anything. */
extern device echo_device, silent_device;
/* This device compiles with NVRTC. Without NVRTC, the process exits with SKIPPED. */
device *nvrtc_device(int architecture);
/* The names that the binary which any of these devices loaded last starts with. */
extern char loaded_names[];
/* Whether that binary has a symbol for the tile's place, which costs a command for each tile. */
extern bool loaded_tile_variable;

/* Finish the description, whether this fails or not. */
spw_status describe_source(device *device, const char *path, const char *name, const char *source,
                           const char *access, kernel_description *result);

#endif
