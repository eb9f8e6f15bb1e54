/* NVRTC, which compiles CUDA C++ and needs no device. Versions are 1000 * major + 10 * minor, as
 * the driver gives its own, and architectures are 90 for compute capability 9.0. */
#ifndef SPW_DEVICE_CUDA_NVRTC_H
#define SPW_DEVICE_CUDA_NVRTC_H

#include "device/backend.h"

typedef struct nvrtc_program *nvrtc_program;

#define NVRTC_FUNCTIONS(X)                                                                         \
    X(nvrtcVersion, int *, int *)                                                                  \
    X(nvrtcGetNumSupportedArchs, int *)                                                            \
    X(nvrtcGetSupportedArchs, int *)                                                               \
    X(nvrtcCreateProgram, nvrtc_program *, const char *, const char *, int, const char *const *,   \
      const char *const *)                                                                         \
    X(nvrtcDestroyProgram, nvrtc_program *)                                                        \
    X(nvrtcAddNameExpression, nvrtc_program, const char *)                                         \
    X(nvrtcCompileProgram, nvrtc_program, int, const char *const *)                                \
    X(nvrtcGetProgramLogSize, nvrtc_program, size_t *)                                             \
    X(nvrtcGetProgramLog, nvrtc_program, char *)                                                   \
    X(nvrtcGetLoweredName, nvrtc_program, const char *, const char **)                             \
    X(nvrtcGetCUBINSize, nvrtc_program, size_t *)                                                  \
    X(nvrtcGetCUBIN, nvrtc_program, char *)                                                        \
    X(nvrtcGetPTXSize, nvrtc_program, size_t *)                                                    \
    X(nvrtcGetPTX, nvrtc_program, char *)

typedef struct nvrtc_functions {
#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
    NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
} nvrtc_functions;

/* From the worst to the best. */
typedef enum nvrtc_fit {
    NVRTC_TOO_NEW_FOR_CARD,
    NVRTC_TOO_NEW_FOR_DRIVER,
    NVRTC_FITS
} nvrtc_fit;

/* One of the machine's NVRTC libraries, as it serves one card. It holds nothing to be freed. */
typedef struct nvrtc {
    nvrtc_functions call;
    const char *path; /* NULL if there is no library */
    int version;
    int architecture, driver; /* of the card; the driver is 0 if the card is on another machine */
    int target; /* the newest architecture that this NVRTC knows and the card runs, or 0 */
    nvrtc_fit fit;
} nvrtc;

/* Fails only if there is no NVRTC at all, with a message that gives the cause but no advice.
 * `chosen` is written even then. Architecture 0 stands for any card. */
MUST_CHECK spw_status nvrtc_choose(int architecture, int driver, nvrtc *chosen);
/* Fails unless the library fits, with a message that gives the cause but no advice. */
MUST_CHECK spw_status nvrtc_require_fit(const nvrtc *self);
/* What the user can do after nvrtc_choose or nvrtc_require_fit has failed. */
void nvrtc_advise(const nvrtc *self, char *advice, size_t capacity);
/* Adds that advice to the current message. */
MUST_CHECK spw_status nvrtc_fail_with_advice(const nvrtc *self);

/* The description changes whenever the same source might compile differently. */
void nvrtc_describe(const nvrtc *self, char *description, size_t capacity);
MUST_CHECK spw_status nvrtc_compile(const nvrtc *self, const compile_request *request,
                                    text *binary);
MUST_CHECK spw_status nvrtc_compile_ptx(const nvrtc *self, const compile_request *request,
                                        text *symbols, text *ptx);
MUST_CHECK spw_status nvrtc_read_data(const nvrtc *self, const compile_request *request,
                                      text *data);

#endif
