/* What the analysis tells the checks about a program's kernels and their launches. */
#ifndef SPW_INTERPOSE_CHECK_EXAMINATION_H
#define SPW_INTERPOSE_CHECK_EXAMINATION_H

#include "analysis/examples.h"
#include "interpose/check/objects.h"
#include "source/images.h"

/* Analyses may take only so long, with a little more for each command. */
typedef struct work_account {
    const char *kernel;      /* for the note; may be NULL */
    uint64_t commands, work; /* the latter as a footprint set counts it */
} work_account;

/* A kernel as one device's compiler sees it. It is kept for as long as the process runs. */
struct examined_kernel {
    struct examined_kernel *next; /* of the same source */
    const checked_device *device;
    kernel_description description; /* without code, and without parameters if it is unreadable */
    analysis *analysis;             /* NULL if there is none */
    image_calls images;
    work_account account;
};

/* A launch as the analysis takes it, with copies of its scalars. */
typedef struct examined_launch {
    examined_kernel *kernel;
    analysed_launch analysed;
    grid grid;
    const void *scalars[];
} examined_launch;

/* ---- examination.c */

/* NULL if the source is unknown. The lock is released while a kernel is first examined. */
examined_kernel *examine_kernel(const checked_launch *launch);
/* To be freed. NULL if the analysis cannot follow the launch, and then a note says why. */
examined_launch *examine_launch(const checked_launch *launch);
/* If not, a note says so. */
bool account_has_credit(const work_account *self);

/* These take the analysis where there is one, and otherwise the parameter's declaration. */
typedef enum writing {
    NO_WRITES,
    MAY_WRITE,
    WRITES
} writing;

writing argument_writing(const checked_launch *launch, size_t index);
/* Of a value, or of what a pointer points to. Zero if unknown. */
size_t argument_element_bytes(const checked_launch *launch, size_t index);
/* NULL without an analysis, and for an image. */
const parameter_facts *argument_facts(const checked_launch *launch, size_t index);

/* Puts a line of the main source into the diagnosis. */
void diagnosis_set_line(diagnosis *self, const program_source *source, unsigned line);

/* ---- bounds.c and images.c */

/* Returns a bit for each of the first 64 arguments that it has reported. */
uint64_t bounds_check(const checked_launch *launch, const examined_launch *examined);
void images_check(const checked_launch *launch);

/* ---- races.c: commands that nothing orders. Each function compares the call in progress with the
 * commands that may run beside it, and keeps it for comparing with later ones. */

/* Takes over `examined`, which may be NULL. */
void races_add_launch(const checked_launch *launch, examined_launch *examined);
void races_add_transfer(const submission *call);
/* The program has set a user event to this status. */
void races_note_user_event(cl_int status);

#endif
