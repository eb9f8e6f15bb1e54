/* What the parts of the doctor share. doctor.c has the order of the examination. */
#ifndef SPW_INSPECT_DOCTOR_H
#define SPW_INSPECT_DOCTOR_H

#include <limits.h>

#include "base/child.h"

#define VENDORS_FOLDER "/etc/OpenCL/vendors"

/* One line of the examiner's answer, as examiner/protocol.h lists them. Absent fields are NULL. */
typedef struct answer_line {
    char letter;
    const char *fields[4];
} answer_line;

/* All that one run of the examiner left. A zeroed transcript is empty. */
typedef struct transcript {
    answer_line *lines;
    size_t count, capacity;
    text answers; /* holds the fields */
    text log;     /* what drivers, compilers and linkers printed */
    child_end end;
} transcript;

typedef struct found_device {
    char id[24], name[128], platform[128];
    bool is_gpu;
    uint32_t vendor;
} found_device;

/* A driver that offers no platform, or a platform that has no devices. */
typedef struct empty_driver {
    const char *topic;
    text message, fix;
} empty_driver;

/* Why a folder cannot be used, and the fix. Both are empty if it can be used. */
typedef struct folder_fault {
    text message, fix;
} folder_fault;

typedef struct pocl_cache {
    folder_fault fault;
    bool stops_pocl; /* the fault hits every kernel, and not only some */
    bool is_reported;
    text setting; /* gives PoCL the private folder, if there is one */
    char private_folder[PATH_MAX];
    int lock;
} pocl_cache;

typedef struct doctor {
    spw_doctor_options options;
    const char *root; /* holds sys and dev; "" is the real root */
    text examiner;    /* the path of the child's program */
    bool cannot_start_examiner;
    pocl_cache pocl;
    transcript loader;     /* of the task that starts the OpenCL loader */
    text loader_folder;    /* where the loader looks for .icd files unless a variable moves it */
    text registered;       /* the libraries that the loader is told of, a line each */
    found_device *devices; /* those that OpenCL and CUDA offer */
    size_t device_count, device_capacity;
    empty_driver *empties;
    size_t empty_count, empty_capacity;
    bool has_working_device;
    bool has_broken_driver, has_unseen_driver;
    /* An earlier finding may explain why a GPU is not offered. */
    bool may_hide_gpu;
    unsigned card_count; /* of GPUs on the PCI bus */
} doctor;

/* ---- findings.c */

/* Tells the caller of a finding. The fix is NULL if the finding is no problem. */
PRINTF_LIKE(4)
MUST_CHECK spw_status doctor_report(const doctor *self, const char *topic, const char *fix,
                                    const char *format, ...);

/* What a run of the examiner is about. */
typedef struct examination {
    const char *task, *subject;
    const char *topic;
    const char *origin;         /* optional: the findings begin with it */
    const char *driver;         /* optional: the library or platform that the task tries */
    const char *fix_if_missing; /* optional: better than the examiner's own */
    const char *settings[2];    /* optional: NAME=VALUE for the examiner */
} examination;

/* Fills the empty transcript, which must be freed after a failure too. */
MUST_CHECK spw_status transcript_take(doctor *self, const examination *asked, transcript *taken);
/* The first line with this letter, or NULL. */
const answer_line *transcript_find(const transcript *self, char letter);
void transcript_free(transcript *self);
/* Reports the findings, and records the devices and the empty drivers. */
MUST_CHECK spw_status transcript_report(doctor *self, const examination *asked,
                                        const transcript *taken);
/* Takes a transcript and reports it. */
MUST_CHECK spw_status doctor_examine(doctor *self, const examination *asked);
/* Call it once every device has been tried. */
MUST_CHECK spw_status doctor_report_empty_drivers(doctor *self);

/* ---- causes.c and limits.c */

typedef struct driver_symptom {
    const char *driver; /* its library or platform, or "" */
    const char *words;  /* the error's message, and what was printed */
    child_end end;      /* zeroed unless the examiner died */
    /* The failure has no plain cause of its own, so a folder or a low limit may be to blame. */
    bool is_unexplained;
    const char *specific_fix; /* optional: the fix for a likely cause that is already known */
} driver_symptom;

/* Both return false if they find no cause. Otherwise they append the cause to `message`, if it adds
 * to the symptom, and fill the empty `fix`. */
bool doctor_find_cause(doctor *self, const driver_symptom *seen, text *message, text *fix);
/* With `needs_sign`, only a limit counts that the symptom points to. Otherwise a limit also counts
 * if it is lower than what drivers need. */
bool doctor_find_limit(const doctor *self, const driver_symptom *seen, bool needs_sign,
                       text *message, text *fix);
/* Appends what chooses a linker other than the system's, if anything does. */
void name_other_linker(text *fix);
/* Whether the name of a library or a platform, or a log, is PoCL's. */
bool is_of_pocl(const char *name);

/* ---- folders.c */

/* Checks PoCL's cache folder, and makes an empty private folder there. Finish after a failure too.
 */
MUST_CHECK spw_status pocl_cache_init(pocl_cache *self);
void pocl_cache_finish(pocl_cache *self);
/* NAME=VALUE that turns off the cache of another driver, or NULL past the last such driver. */
const char *cache_switch(size_t index);
MUST_CHECK spw_status doctor_check_own_folders(const doctor *self);
/* Call it once every device has been tried. */
MUST_CHECK spw_status doctor_check_driver_caches(const doctor *self);

/* ---- drivers.c, unseen.c and hardware.c */

MUST_CHECK spw_status doctor_report_variables(const doctor *self);
/* Checks each driver and layer that the loader is told of. Needs the loader's transcript. */
MUST_CHECK spw_status doctor_check_drivers(doctor *self);
/* The folder of .icd files that the loader reads, or whatever else OCL_ICD_VENDORS names. */
const char *vendors_in_use(const doctor *self);
/* Finds the library that an .icd file of conda or pip means, if it is not where the file says. */
bool find_misplaced_library(const char *icd_file, const char *named, char meant[PATH_MAX]);
/* The path under which the loader has loaded this library, or NULL. */
const char *find_loaded_library(const doctor *self, const char *library);

/* Names the drivers that the loader does not see. Call it once every device has been tried. */
MUST_CHECK spw_status doctor_check_unseen_drivers(doctor *self);
/* Names a loader of conda or pip, where none is in use. */
MUST_CHECK spw_status doctor_check_unseen_loaders(doctor *self);

MUST_CHECK spw_status doctor_check_hardware(doctor *self);

#endif
