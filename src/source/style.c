#include "source/style.h"

#include <string.h>

#include "device/device.h"

static const char opening[] = "#define SPW_SERIAL ", closing[] = "k < (count); k++)\n";

/* On a CPU, unrolling only makes compiling slow. Drivers other than PoCL vectorise across
 * work-items by themselves. */
style style_for(const spw_device_info *device) {
    bool is_cpu = device->type == SPW_DEVICE_CPU;
    return (style){!is_cpu, is_cpu && device_is_pocl(device)};
}

void style_write(style self, text *out) {
    text_printf(out, "%s%d\n#define EACH(k, count) %sfor (long k = 0; %s", opening, self.is_serial,
                self.unrolls ? "_Pragma(\"unroll\") " : "", closing);
}

void style_apply(style self, const char *source, text *out) {
    const char *end = strncmp(source, opening, strlen(opening)) ? NULL : strstr(source, closing);
    if (end)
        style_write(self, out);
    text_printf(out, "%s", end ? end + strlen(closing) : source);
}
