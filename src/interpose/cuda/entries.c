/* The stand-in's exported functions, and its start.
 *
 * The stand-in depends on the real driver under another name, which `exec` provides as a link. So
 * the dynamic linker finds in the driver every function that is not defined here. */
#include <dlfcn.h>

#include "base/system.h"
#include "interpose/cuda/kernels.h"

typedef void any_function(void);

struct driver_functions driver;
static void *driver_library;
/* CUDA cannot be used in a child that was forked after its start, and the lock may be taken for
 * good. */
static bool is_forked;

/* By this symbol, `exec` inside `exec` knows that it has found a stand-in. */
extern const char spillway_stand_in;
const char spillway_stand_in = 1;

#define ALONE(form, name, ...) form(name, LEGACY_STREAM, __VA_ARGS__)
#define PTSZ(form, name, ...)                                                                      \
    ALONE(form, name, __VA_ARGS__) form(name##_ptsz, PER_THREAD_STREAM, __VA_ARGS__)
#define PTDS(form, name, ...)                                                                      \
    ALONE(form, name, __VA_ARGS__) form(name##_ptds, PER_THREAD_STREAM, __VA_ARGS__)
#define CALL(twin, ...) twin(CALL_FORM, __VA_ARGS__)
#define RETRIED(...) ALONE(RETRIED_FORM, __VA_ARGS__)
#define COMMAND(twin, ...) twin(COMMAND_FORM, __VA_ARGS__)

/* ---- The functions */

#define STREAM(handle) ((handle) ? (handle) : null_stream)
#define OR_ELSE(own, drivers) ((code = (own)) == TO_DRIVER ? (drivers) : code)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FUNCTION_START(name, default_stream, parameters)                                           \
    static any_function *real_##name;                                                              \
    int name parameters;                                                                           \
    int name parameters {                                                                          \
        int(*real) parameters = (int(*) parameters)real_##name;                                    \
        __attribute__((unused)) cuda_stream null_stream = default_stream;                          \
        __attribute__((unused)) int code;                                                          \
        if (!real || is_forked)                                                                    \
            return is_forked ? CUDA_NOT_INITIALIZED : CUDA_NOT_SUPPORTED;

#define CALL_FORM(name, default_stream, parameters, expression)                                    \
    FUNCTION_START(name, default_stream, parameters)                                               \
    return expression;                                                                             \
    }

#define RETRIED_FORM(name, default_stream, parameters, arguments, expression)                      \
    FUNCTION_START(name, default_stream, parameters)                                               \
    do                                                                                             \
        code = real arguments;                                                                     \
    while (call_must_retry(code));                                                                 \
    return expression;                                                                             \
    }

#define COMMAND_FORM(name, default_stream, parameters, arguments, admission)                       \
    FUNCTION_START(name, default_stream, parameters)                                               \
    if ((code = admission) != TO_DRIVER)                                                           \
        return code;                                                                               \
    do                                                                                             \
        code = real arguments;                                                                     \
    while (command_must_retry(code));                                                              \
    return code;                                                                                   \
    }
// NOLINTEND(bugprone-macro-parentheses)

#include "interpose/cuda/entries.def"

#undef CALL_FORM
#undef RETRIED_FORM
#undef COMMAND_FORM

/* ---- The table of those functions */

static const struct replacement {
    const char *name;
    any_function *own, **real;
} replacements[] = {
#define CALL_FORM(name, ...) {#name, (any_function *)(name), &real_##name},
#define RETRIED_FORM CALL_FORM
#define COMMAND_FORM CALL_FORM
#include "interpose/cuda/entries.def"
};

/* A search that starts in the driver does not come back to the stand-in. */
void *find_in_driver(const char *name) {
    return driver_library ? dlsym(driver_library, name) : NULL;
}

/* For every name, version and kind of stream, the driver hands out one of its exported functions.
 */
int substitute(int code, void **function) {
    for (size_t i = 0; !code && function && *function && i < COUNT_OF(replacements); i++) {
        if (memcmp(function, replacements[i].real, sizeof *function) == 0) {
            memcpy(function, &replacements[i].own, sizeof *function);
            break;
        }
    }
    return code;
}

__attribute__((constructor)) static void find_driver(void) {
    driver_library = dlopen(CUDA_DRIVER_LINK, RTLD_LAZY | RTLD_NOLOAD);
    for (size_t i = 0; i < COUNT_OF(replacements); i++)
        (void)library_function(driver_library, replacements[i].name, replacements[i].real);
#define FIND(name, suffix, ...) (void)library_function(driver_library, #name suffix, &driver.name);
    DRIVER_FUNCTIONS(FIND)
    cuda_supply(find_in_driver);
    spill_settings_read();
    sites_start();
}

/* ---- The policy */

static void ended(object *self) {
    if (self->kind == MEMORY)
        allocation_ended(allocation_in(self));
    else
        program_or_kernel_ended(self);
}

typedef union stand_in_state {
    tracked_context context;
    cuda_allocation allocation;
    loaded_image image;
    cuda_kernel kernel;
    served_command event;
} stand_in_state;

static const policy stand_in_policy = {.state_bytes = sizeof(stand_in_state), .ended = ended};
const policy *active_policy = &stand_in_policy;

static void note_fork(void) {
    is_forked = true;
}

int driver_started(int code) {
    if (!code)
        ensure_started();
    return code;
}

/* Many programs load the driver and never use it, and those should leave no journal. */
void enter(void) {
    static bool has_started;
    lock();
    if (has_started)
        return;
    has_started = true;
    (void)pthread_atfork(NULL, NULL, note_fork);
    host_memory.limit =
        spill_settings.host_bytes ? spill_settings.host_bytes : system_available_memory() / 5 * 4;
    const char *folder = system_variable(SETTING_JOURNALS);
    if (folder)
        journal_open(folder, true);
}
