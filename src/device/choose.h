/* Finding devices, and choosing one from the user's words. */
#ifndef SPW_DEVICE_CHOOSE_H
#define SPW_DEVICE_CHOOSE_H

#include "device/device.h"

enum {
    MOST_DEVICES_TOGETHER = 16
};

/* Every device of every back end. */
MUST_CHECK spw_status device_list_all(device_list *list);
void device_list_free(device_list *list);

/* Checks the form of a choice such as "gpu,opencl:1". If it is one device's id, `only` is set to
 * that device's back end, else to NULL. */
MUST_CHECK spw_status device_choice_check(const char *choice, const backend **only);

/* As device_choose, from a list of devices that all run the language. */
MUST_CHECK spw_status device_pick(const char *choice, language language, const device_list *list,
                                  const notes *notes, const device_facts **picked);

/* Opens the best device for the language among those that `choice` allows. NULL allows all, with a
 * note if there is no GPU among them. */
MUST_CHECK spw_status device_choose(const char *choice, language language, device_tracer tracer,
                                    const notes *notes, device **opened);

/* Likewise, and lists in the empty `mates` the devices that may work beside it, each card once.
 * Free those, failed or not. */
MUST_CHECK spw_status device_choose_several(const char *choice, language language,
                                            device_tracer tracer, const notes *notes,
                                            device **opened, device_list *mates);

/* The language of the best device that `choice` allows. OpenCL wins a tie, since it needs no NVRTC.
 */
MUST_CHECK spw_status device_best_language(const char *choice, language *best);

#endif
