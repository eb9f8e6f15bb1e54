/* Preprocessing, done by the device's own compiler. */
#ifndef SPW_SOURCE_PREPROCESS_H
#define SPW_SOURCE_PREPROCESS_H

#include "source/compiler.h"

/* Fills in the joined text and the code of a source that was just read. Nothing is compiled if the
 * source has no conditionals and all its macros are plain numbers. */
MUST_CHECK spw_status preprocess(const compiler *compiler, source *source);

#endif
