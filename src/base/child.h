/* Child processes, for work that may crash or hang. */
#ifndef SPW_BASE_CHILD_H
#define SPW_BASE_CHILD_H

#include "base/text.h"

typedef struct child_end {
    bool timed_out;
    int signal; /* that ended the child, or 0 */
} child_end;

/* Runs the program `words[0]`, which is killed after `seconds`, and appends what the program passes
 * to child_answer. What the program prints is dropped. `words` ends with NULL. */
MUST_CHECK spw_status child_run(const char *const *words, double seconds, text *answers,
                                child_end *end);

/* The child calls this first, so that it dies with its parent and leaves no core file. */
void child_begin(void);
/* Sends text to the parent, and ends the child if that fails. */
void child_answer(const text *answer);
/* Skips exit handlers, which are the drivers' and have no bearing on the answers. */
_Noreturn void child_exit(void);

#endif
