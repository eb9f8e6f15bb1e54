/* How a message names a setting: as the command, Python or C spells it, whichever is calling. */
#ifndef SPW_BASE_SETTINGS_H
#define SPW_BASE_SETTINGS_H

#include "base/text.h"

typedef enum setting {
    SETTING_DEVICE,
    SETTING_MEMORY,
    SETTING_HOST_MEMORY,
    SETTING_GLOBAL,
    SETTING_LOCAL,
    SETTING_PAD,
    SETTING_SHARED,
    SETTING_NARROW_INDICES,
    SETTING_ACCESS,
    SETTING_DEFINES,
    SETTING_INCLUDE_DIRS,
    SETTING_LANES,
    SETTING_AXIS,
    SETTING_VERIFY,
    SETTING_TRUST,
    SETTING_MPI,
    /* Some callers lack the following settings, or spell them in another way, so each entry is a
     * whole piece of advice. */
    ADVICE_CAST,
    ADVICE_SWAP,
    ADVICE_RAW,
    ADVICE_BIND_LOCAL,
    ADVICE_NO_SAMPLE,
    ADVICE_LIST_DEVICES,
    ADVICE_RECORD_DEVICE,
    ADVICE_LONGER_TIMEOUT,
    SETTING_COUNT
} setting;

/* Each thread has its own caller, which the library's threads inherit. Setting the caller returns
 * the previous caller. */
spw_caller current_caller(void);
spw_caller set_current_caller(spw_caller caller);

/* Such as `--local`, `Grid(local_size=...)` or `spw_launch_options.local`. The string is static. */
const char *setting_name(setting which);

/* Appends the setting and a value, as the caller would type them. */
void setting_with_value(setting which, const char *value, bool is_quoted, text *out);

#endif
