/* What the doctor's files share. */
#ifndef SPW_INSPECT_DOCTOR_H
#define SPW_INSPECT_DOCTOR_H

#include "base/text.h"

typedef struct patient {
    char id[24], name[128];
    bool is_gpu;
    uint32_t vendor;
} patient;

typedef struct doctor {
    spw_doctor_options options;
    text examiner; /* its path */
    patient *devices;
    size_t device_count, device_capacity;
} doctor;

/* The fix is NULL for what is no problem. */
MUST_CHECK spw_status doctor_report(const doctor *self, const char *topic, const char *fix,
                                    const char *format, ...) PRINTF_LIKE(4);

/* Has a child do one of the examiner's tasks. Its findings begin with `origin`, if given. */
MUST_CHECK spw_status doctor_delegate(doctor *self, const char *topic, const char *origin,
                                      const char *task, const char *subject);

/* The .icd files, the variables that override them, and the layers. */
MUST_CHECK spw_status doctor_check_registry(doctor *self);
/* Compares the hardware with the devices that were found. */
MUST_CHECK spw_status doctor_check_hardware(const doctor *self);

#endif
