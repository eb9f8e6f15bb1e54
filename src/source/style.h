/* The first lines of a kernel that the library writes. They suit its loops to one kind of device,
 * and never change its results.
 *
 *     SPW_SERIAL   1 if one work-item should do its whole group's work, in loops that vectorise
 *     EACH(k, n)   a short loop
 */
#ifndef SPW_SOURCE_STYLE_H
#define SPW_SOURCE_STYLE_H

#include "base/text.h"

typedef struct style {
    bool unrolls, is_serial;
} style;

style style_for(const spw_device_info *device);
void style_write(style self, text *out);
/* Appends the source in this style. One without such lines stays as it is. */
void style_apply(style self, const char *source, text *out);

#endif
