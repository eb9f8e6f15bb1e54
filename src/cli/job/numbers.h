/* Single numbers in a device's layout, which is little-endian. */
#ifndef SPW_CLI_JOB_NUMBERS_H
#define SPW_CLI_JOB_NUMBERS_H

#include <spillway.h>

#include "cli/units.h"

/* Any 64-bit integer, signed or not. */
typedef struct integer {
    uint64_t bits;
    bool negative;
} integer;

bool is_real_type(spw_type type);

/* Both return false if the type, which takes `bytes`, cannot hold the value. */
bool store_integer(integer value, spw_type type, size_t bytes, void *to);
bool store_real(double value, spw_type type, void *to);

/* A real number gets enough digits to read back exactly, and a complex one Python's form. */
phrase number_phrase(spw_type type, size_t bytes, const void *from);

#endif
