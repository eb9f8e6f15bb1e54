/* Choosing devices by the user's `device` option, which is called the choice here. */
#ifndef SPW_DEVICE_CHOOSE_H
#define SPW_DEVICE_CHOOSE_H

#include "device/device.h"

enum {
    MOST_DEVICES_TOGETHER = 16
};

/* Checks the form of a choice such as "gpu,opencl:1". If it is one device's id, `only` is set to
 * that device's back end, else to NULL. */
MUST_CHECK spw_status device_choice_check(const char *choice, const backend **only);

/* Picks as device_choose does, but from a given list of devices that all run the language. */
MUST_CHECK spw_status device_pick(const char *choice, language language, const device_list *list,
                                  const notes *notes, const device_facts **picked);

/* Opens the best device for the language among those that `choice` allows. NULL allows all, with a
 * note if there is no GPU among them. */
MUST_CHECK spw_status device_choose(const char *choice, language language, device_tracer tracer,
                                    const notes *notes, device **opened);

/* As device_choose, and also fills the empty `peers` with the devices that may work beside the
 * opened one, each card once. Free that list even after a failure. */
MUST_CHECK spw_status device_choose_several(const char *choice, language language,
                                            device_tracer tracer, const notes *notes,
                                            device **opened, device_list *peers);

/* The language of the best device that `choice` allows. OpenCL wins a tie: it needs no NVRTC. */
MUST_CHECK spw_status device_best_language(const char *choice, language *best);

#endif
