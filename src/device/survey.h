/* What drivers say about their own installation, for `spillway doctor`. Any of these calls may
 * crash or hang. */
#ifndef SPW_DEVICE_SURVEY_H
#define SPW_DEVICE_SURVEY_H

#include "device/device.h"

/* The loader's path, and the name and version that it gives, or "" if it gives none. */
MUST_CHECK spw_status opencl_survey_loader(const char **path, char *name, size_t capacity);
/* Calls `visit` for each platform. Needs the loader. Returns their number. */
unsigned opencl_survey_platforms(void (*visit)(const char *name, unsigned devices));
/* Asks one driver's library for its platforms, past the loader. Fails if it is no driver. */
MUST_CHECK spw_status opencl_survey_driver(const char *library, unsigned *platforms);

/* Versions are 1000 * major + 10 * minor. `installed` is set even if the driver does not start. */
MUST_CHECK spw_status cuda_survey_driver(bool *installed, int *version);

typedef struct compiler_survey {
    int version; /* 0 if there is no NVRTC */
    const char *path;
    char advice[256]; /* for a failure */
} compiler_survey;

/* Describes the NVRTC that would be chosen for the card, or for any card if `card` is NULL. Fails
 * unless that NVRTC serves both the card and the driver. */
MUST_CHECK spw_status cuda_survey_compiler(const device_facts *card, int driver,
                                           compiler_survey *found);

#endif
