#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char current[MESSAGE_BYTES];

static void format_message(char out[MESSAGE_BYTES], const char *format, va_list arguments) {
    static const char cut_off[] = " [...]";
    int length = vsnprintf(out, MESSAGE_BYTES, format, arguments);
    if (length < 0)
        out[0] = '\0';
    else if (length >= MESSAGE_BYTES)
        memcpy(out + MESSAGE_BYTES - sizeof cut_off, cut_off, sizeof cut_off);
}

void set_message(const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    format_message(message, format, arguments);
    va_end(arguments);
    memcpy(current, message, strlen(message) + 1);
}

const char *current_message(void) {
    return current;
}

void failure_keep(failure *kept, spw_status status) {
    if (status && !kept->status)
        *kept = (failure){status, strdup(current)};
}

spw_status failure_repeat(const failure *kept) {
    if (kept->status)
        set_message("%s", kept->message ? kept->message : "an earlier call failed");
    return kept->status;
}

void failure_clear(failure *kept) {
    free(kept->message);
    *kept = (failure){0};
}

spw_status failure_take(failure *kept) {
    spw_status status = failure_repeat(kept);
    failure_clear(kept);
    return status;
}

void note(const notes *sink, const char *format, ...) {
    if (!sink->deliver)
        return;
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    format_message(message, format, arguments);
    va_end(arguments);
    sink->deliver(sink->user, message);
}
