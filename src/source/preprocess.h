/* Preprocessing, done by the device's own compiler. */
#ifndef SPW_SOURCE_PREPROCESS_H
#define SPW_SOURCE_PREPROCESS_H

#include "source/compiler.h"

/* Fills in the rest of a source that was just read. One without conditionals, and whose macros are
 * plain numbers, needs no compiling. */
MUST_CHECK spw_status preprocess(const compiler *compiler, source *source);

#endif
