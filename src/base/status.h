/* Failures: a status to return and a message for the calling thread.
 *
 * The library, the command, the MPI library and the interposer each link their own copy of `base`,
 * so each has its own message. spw_error_message returns the library's. */
#ifndef SPW_BASE_STATUS_H
#define SPW_BASE_STATUS_H

#include "spillway.h"

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))
#define MUST_CHECK __attribute__((warn_unused_result))

enum {
    MESSAGE_BYTES = 8192
};

/* The arguments may include the current message. */
void set_message(const char *format, ...) PRINTF_LIKE(1);
const char *current_message(void);

/* These are macros, so that compilers and analysers see which status comes back. */
#define fail(status, ...) (set_message(__VA_ARGS__), (spw_status)(status))
#define fail_no_memory() fail(SPW_ERROR_HOST_MEMORY, "out of host memory")

/* A failure put aside, to be returned after clean-up or by a later call. */
typedef struct failure {
    spw_status status;
    char *message;
} failure;

/* Keeps `status` with the current message, unless it is SPW_OK or a failure is kept already. */
void failure_keep(failure *kept, spw_status status);
/* Makes the kept message current and returns its status. */
spw_status failure_repeat(const failure *kept);
void failure_clear(failure *kept);
/* Repeats the failure, if there is one, and then clears it. */
spw_status failure_take(failure *kept);

/* Where notes for the user go. */
typedef struct notes {
    void (*deliver)(void *user, const char *message);
    void *user;
} notes;

void note(const notes *sink, const char *format, ...) PRINTF_LIKE(2);

#endif
