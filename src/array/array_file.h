/* Loading and saving arrays: choosing a file's format, whose store then does the work. */
#ifndef SPW_ARRAY_ARRAY_FILE_H
#define SPW_ARRAY_ARRAY_FILE_H

#include "array/array_state.h"
#include "array/layout.h"
#include "base/atomic_file.h"

/* `layout` and `state` start as zero, and must be finished whether or not this fails. */
MUST_CHECK spw_status array_file_load(const char *path, const spw_load_options *options,
                                      const notes *sink, host_tier *tier, layout *layout,
                                      array_state *state);

/* Appends all that comes before the elements. */
MUST_CHECK spw_status array_file_header(const char *path, spw_format format, const layout *layout,
                                        text *header);

/* Starts an output in a file that must outlive it. Datasets may share a file. */
MUST_CHECK spw_status array_file_create(atomic_file *file, const char *path, spw_format format,
                                        host_tier *tier, const layout *layout, store **output);

#endif
