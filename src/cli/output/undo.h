/* Putting back the files that a run has replaced, if it fails after all. The arrays, the report and
 * the trace are put in place one after another, and a signal can come at any time. */
#ifndef SPW_CLI_OUTPUT_UNDO_H
#define SPW_CLI_OUTPUT_UNDO_H

#include "cli/output/messages.h"

/* Keeps what is now at `path`. */
outcome undo_keep(const char *path);

/* Returns whether every file is as it was. Safe in a signal handler. */
bool undo_restore(void);

/* Gives the old files up. After a failure it first puts them back, and notes if it cannot. */
void undo_finish(bool failed);

#endif
