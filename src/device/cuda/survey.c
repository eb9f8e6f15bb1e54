/* Asking the CUDA driver and NVRTC about themselves. */
#include "device/survey.h"

#include "device/cuda/cuda.h"

spw_status cuda_survey_driver(bool *installed, int *version) {
    spw_status status = cuda_load();
    *installed = cu.cuInit != NULL;
    return status ? status : cuda_check(cu.cuDriverGetVersion(version), "cuDriverGetVersion");
}

spw_status cuda_survey_compiler(const device_facts *card, int driver, compiler_survey *found) {
    nvrtc chosen;
    spw_status status =
        nvrtc_choose(card ? cuda_architecture(card->handle.number) : 0, driver, &chosen);
    *found = (compiler_survey){.version = chosen.version, .path = chosen.path};
    nvrtc_advise(&chosen, found->advice, sizeof found->advice);
    return status ? status : nvrtc_require_fit(&chosen);
}
