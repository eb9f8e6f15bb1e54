/* Asking the CUDA driver and NVRTC about themselves. */
#include "device/survey.h"

#include "device/cuda/cuda.h"

spw_status cuda_survey_driver(bool *installed, int *version) {
    spw_status status = cuda_load();
    *installed = cu.cuInit != NULL;
    return status ? status : cuda_check(cu.cuDriverGetVersion(version), "cuDriverGetVersion");
}

spw_status cuda_survey_compiler(int *version) {
    int major = 0, minor = 0;
    spw_status status = nvrtc_version(&major, &minor);
    *version = 1000 * major + 10 * minor;
    return status;
}
