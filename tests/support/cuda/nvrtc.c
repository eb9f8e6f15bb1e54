/* A test double of NVRTC, for machines without a toolkit and for releases that are not installed.
 * It compiles nothing: its images only name the release, for the driver's double to judge. The
 * build defines VERSION and the range of architectures, OLDEST and NEWEST. */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "double.h"

#define QUOTE_AS_IS(words) #words
#define QUOTE(words) QUOTE_AS_IS(words)

static const int architectures[] = {35, 50, 60, 70, 75, 80, 86, 90, 100, 120};
static const char machine_code[] = DOUBLE_IMAGE " " QUOTE(VERSION);
static const char ptx[] =
    DOUBLE_IMAGE " " QUOTE(VERSION) " PTX\n.version 7.0\n.target sm_50\n.address_size 64\n";
static _Thread_local char log_text[4096];

int nvrtcVersion(int *major, int *minor) {
    *major = VERSION / 1000;
    *minor = VERSION % 1000 / 10;
    return 0;
}

static int list_architectures(int *list) {
    int count = 0;
    for (size_t i = 0; i < sizeof architectures / sizeof *architectures; i++) {
        if (architectures[i] < OLDEST || architectures[i] > NEWEST)
            continue;
        if (list)
            list[count] = architectures[i];
        count++;
    }
    return count;
}

int nvrtcGetNumSupportedArchs(int *count) {
    *count = list_architectures(NULL);
    return 0;
}

int nvrtcGetSupportedArchs(int *list) {
    list_architectures(list);
    return 0;
}

int nvrtcCreateProgram(void **program, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names) {
    *program = NULL;
    return 0;
}

int nvrtcDestroyProgram(void **program) {
    return 0;
}

int nvrtcAddNameExpression(void *program, const char *expression) {
    return 0;
}

/* Right for kernels that are `extern "C"`. */
int nvrtcGetLoweredName(void *program, const char *expression, const char **lowered) {
    *lowered = expression;
    return 0;
}

/* Release 11 knows `constexpr`, which every rewritten kernel has, only if a dialect is named. The
 * option --fail is the double's own. After a failure, the log lists the options. */
int nvrtcCompileProgram(void *program, int count, const char *const *options) {
    enum {
        COMPILATION_ERROR = 6
    };
    bool names_dialect = false, fails = false;
    for (int i = 0; i < count; i++) {
        names_dialect |= strstr(options[i], "-std=") != NULL;
        fails |= strcmp(options[i], "--fail") == 0;
    }
    fails |= !names_dialect && VERSION < 12000;
    log_text[0] = '\0';
    for (int i = 0; fails && i < count; i++) {
        size_t length = strlen(log_text);
        (void)snprintf(log_text + length, sizeof log_text - length, "%s\n", options[i]);
    }
    return fails ? COMPILATION_ERROR : 0;
}

#define RESULT(kind, string)                                                                       \
    int nvrtcGet##kind##Size(void *program, size_t *bytes) {                                       \
        *bytes = strlen(string) + 1;                                                               \
        return 0;                                                                                  \
    }                                                                                              \
    int nvrtcGet##kind(void *program, char *to) {                                                  \
        memcpy(to, string, strlen(string) + 1);                                                    \
        return 0;                                                                                  \
    }

RESULT(ProgramLog, log_text)
RESULT(CUBIN, machine_code)
RESULT(PTX, ptx)
