/* Editing a kernel's PTX. Only loads and comparisons of pointers, and reads of the block's place,
 * change, so that the assembler finds the same floating-point arithmetic in the same blocks as
 * before. */
#ifndef SPW_BINARY_EDITOR_H
#define SPW_BINARY_EDITOR_H

#include "binary/kernel.h"
#include "ptx/lexer.h"
#include "ptx/ptx.h"

/* Appends the PTX with an explicit rounding on each sum and product that has none. The assembler
 * never fuses those. */
void editor_forbid_fusing(const text *ptx, text *result);

/* One kernel with all that it needs, as extract.h gives it. */
typedef struct kernel_module {
    text code;
    ptx_module module; /* read from `code` */
    const ptx_function *entry;
    pointer_place *pointers;
    size_t pointer_count;
    unsigned most_registers; /* as in a binary_request */
    /* As in kernel_facts, for the instructions that the editor writes with NO_CUT. It is NULL until
     * those have been analysed. */
    bool *orders_pointers;
} kernel_module;

/* For `cut`: the kernel keeps the ids of a plain launch. */
#define NO_CUT 3U

/* Appends the module with a further parameter for each pointer, which the kernel loads in place of
 * the pointer's own bytes. A load that is not recognised still gets the program's address. With a
 * cut, the kernel also learns its tile's place, as device_tile describes. */
MUST_CHECK spw_status editor_write(const kernel_module *kernel, unsigned cut, text *result);

/* Whether the editor declares names like this one. */
bool editor_reserves(substring name);

#endif
