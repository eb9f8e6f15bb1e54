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

/* Writes and seals the whole file. No byte of the array may be dirty. `proceed` is asked now and
 * then whether to go on. */
MUST_CHECK spw_status array_file_write(atomic_file *file, spw_format format, const layout *layout,
                                       array_state *state, spw_status (*proceed)(void *user),
                                       void *user);

/* Writes the header, and makes the rest of the file the own store of a new array, so that
 * downloads go straight there. The file must be no pipe, and must stay open as long as the array
 * is used. Such an array cannot be viewed. */
MUST_CHECK spw_status array_file_back(atomic_file *file, spw_format format, const layout *layout,
                                      array_state *state);

#endif
