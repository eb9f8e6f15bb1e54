/* Child processes, for work that may crash or hang. */
#ifndef SPW_BASE_CHILD_H
#define SPW_BASE_CHILD_H

#include "base/text.h"

typedef struct child_end {
    bool timed_out;
    int signal; /* that ended it, or 0 */
} child_end;

/* Runs the program `words[0]`, which is killed after `seconds`, and appends what it passes to
 * child_answer. What it prints is dropped. `words` ends with NULL. */
MUST_CHECK spw_status child_run(const char *const *words, double seconds, text *answers,
                                child_end *end);

/* For the child itself: first, so that it dies with its parent and leaves no core file. */
void child_begin(void);
/* Ends the child if the parent cannot be told. */
void child_answer(const text *answer);
/* Skips exit handlers, which are the drivers' and have no bearing on the answers. */
_Noreturn void child_exit(void);

/* Appends the path of a file in the folder of the library or program that holds this code. */
MUST_CHECK spw_status path_beside_this_code(const char *name, text *path);

#endif
