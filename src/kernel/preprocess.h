/* Preprocessing, done by the device's own compiler. */
#ifndef SPW_KERNEL_PREPROCESS_H
#define SPW_KERNEL_PREPROCESS_H

#include "kernel/compiler.h"

/* Fills in the rest of a source that was just read. One without conditionals, and whose macros are
 * plain numbers, needs no compiling. */
MUST_CHECK spw_status preprocess(const compiler *compiler, source *source);

#endif
