/* Every OpenCL call. The library looks them up by name, and is given these. */
#include "interpose/opencl/opencl.h"
#include "turns.h"

atomic_long objects_held;

/* In a function that has a parameter of either name, that parameter is meant instead. */
static cl_int *const code = NULL;
static cl_event *const event = NULL;

/* If these failed without doing their work, no program could clean up. */
static bool works_even_so(const char *name) {
    return starts_with(name, "clRelease") || !strcmp(name, "clFinish") ||
           !strcmp(name, "clWaitForEvents");
}

static void count_objects(const char *name, bool gives_event) {
    objects_held += starts_with(name, "clCreate") || starts_with(name, "clRetain") ||
                    (starts_with(name, "clEnqueue") && gives_event);
    objects_held -= starts_with(name, "clRelease");
}

static void report_failure(cl_int *to) {
    if (to)
        *to = CL_OUT_OF_RESOURCES;
}

#define FAILURE_OF(result) _Generic((result), cl_int : CL_OUT_OF_RESOURCES, default : NULL)
#define SUCCEEDED(result) (_Generic((result), cl_int : true, default : false) == !(result))

/* NOLINTBEGIN(bugprone-macro-parentheses): `parameters` brings its own. */
#define VOID_ENTRY(version, name, parameters, arguments)
#define ENTRY(version, type, name, parameters, arguments)                                          \
    static type(*real_##name) parameters;                                                          \
    static type failing_##name parameters {                                                        \
        bool fails = is_its_turn(CALL_DEVICE, #name);                                              \
        type result = FAILURE_OF((type)0);                                                         \
        if (!fails || works_even_so(#name))                                                        \
            result = real_##name arguments;                                                        \
        if (SUCCEEDED(result))                                                                     \
            count_objects(#name, event != NULL);                                                   \
        report_failure(fails ? code : NULL);                                                       \
        return fails ? FAILURE_OF(result) : result;                                                \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#include "interpose/opencl/entries.def"

typedef void (*any_function)(void);

static const struct {
    const char *name;
    void *real;
    any_function failing;
} entries[] = {
#define VOID_ENTRY(version, name, parameters, arguments)
#define ENTRY(version, type, name, parameters, arguments)                                          \
    {#name, &real_##name, (any_function)failing_##name},
#include "interpose/opencl/entries.def"
};

WRAPPED(void *, dlsym, (void *library, const char *name)) {
    void *address = real_dlsym(library, name);
    for (size_t i = 0; address && i < sizeof entries / sizeof *entries; i++) {
        if (strcmp(entries[i].name, name) != 0)
            continue;
        memcpy(entries[i].real, &address, sizeof address);
        memcpy(&address, &entries[i].failing, sizeof address);
    }
    return address;
}
