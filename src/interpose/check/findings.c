/* Writing findings into the journal. Each is written at once, since the driver may crash next. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "interpose/check/check.h"

typedef struct known_finding {
    struct finding_key {
        const char *format, *fix;
        record_id site, kernel, argument, mistake;
    } key;
    finding_record *record;
} known_finding;

static void *known_findings;

static int compare_keys(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct finding_key));
}

finding_record *report(const diagnosis *what, const char *format, ...) {
    static finding_record lost;
    lock();
    known_finding wanted = {.key = {format, what->fix, call_site(), journal_text(what->kernel),
                                    journal_text(what->argument), what->mistake}};
    known_finding *known = tree_keep(&known_findings, &wanted, sizeof wanted, compare_keys);
    if (known && !known->record && (known->record = journal_add(RECORD_FINDING, sizeof lost))) {
        char *message;
        va_list values;
        va_start(values, format);
        bool formatted = vasprintf(&message, format, values) >= 0;
        va_end(values);
        *known->record = (finding_record){.head = known->record->head,
                                          .certainty = what->certainty,
                                          .mistake = what->mistake,
                                          .site = wanted.key.site,
                                          .call = journal_text(current_call->name),
                                          .message = journal_text(formatted ? message : format),
                                          .fix = journal_text(what->fix),
                                          .kernel = wanted.key.kernel,
                                          .argument = wanted.key.argument,
                                          .other_site = what->other_site,
                                          .other_role = journal_text(what->other_role)};
        if (formatted)
            free(message);
    }
    finding_record *found = known && known->record ? known->record : &lost;
    if (what->certainty < found->certainty)
        found->certainty = what->certainty;
    if (what->certainty <= NOTE && what->mistake != COVERAGE) {
        found->times++;
        current_call->explanation = found;
        current_call->explained = true;
    }
    unlock();
    return found;
}

/* The reason enters the key as the fix, so that two different gaps of one site both show. */
void report_gap(const char *kernel, const char *reason) {
    lock();
    diagnosis gap = {COVERAGE, NOTE, .fix = reason, .kernel = kernel};
    finding_record *note = report(&gap, "%s", reason);
    note->fix = 0;
    note->times++;
    unlock();
}

void blame(finding_record *cause) {
    if (cause && cause->certainty != DORMANT)
        cause->certainty = PROVEN;
    current_call->explanation = cause;
    current_call->explained = true;
}

const char *code_name(cl_int code) {
#define NAMED(code)                                                                                \
    { code, #code }
    static const struct {
        cl_int code;
        const char *name;
    } names[] = {
        NAMED(CL_DEVICE_NOT_FOUND),
        NAMED(CL_DEVICE_NOT_AVAILABLE),
        NAMED(CL_COMPILER_NOT_AVAILABLE),
        NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE),
        NAMED(CL_OUT_OF_RESOURCES),
        NAMED(CL_OUT_OF_HOST_MEMORY),
        NAMED(CL_PROFILING_INFO_NOT_AVAILABLE),
        NAMED(CL_MEM_COPY_OVERLAP),
        NAMED(CL_IMAGE_FORMAT_MISMATCH),
        NAMED(CL_IMAGE_FORMAT_NOT_SUPPORTED),
        NAMED(CL_BUILD_PROGRAM_FAILURE),
        NAMED(CL_MAP_FAILURE),
        NAMED(CL_MISALIGNED_SUB_BUFFER_OFFSET),
        NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
        NAMED(CL_COMPILE_PROGRAM_FAILURE),
        NAMED(CL_LINKER_NOT_AVAILABLE),
        NAMED(CL_LINK_PROGRAM_FAILURE),
        NAMED(CL_DEVICE_PARTITION_FAILED),
        NAMED(CL_KERNEL_ARG_INFO_NOT_AVAILABLE),
        NAMED(CL_INVALID_VALUE),
        NAMED(CL_INVALID_DEVICE_TYPE),
        NAMED(CL_INVALID_PLATFORM),
        NAMED(CL_INVALID_DEVICE),
        NAMED(CL_INVALID_CONTEXT),
        NAMED(CL_INVALID_QUEUE_PROPERTIES),
        NAMED(CL_INVALID_COMMAND_QUEUE),
        NAMED(CL_INVALID_HOST_PTR),
        NAMED(CL_INVALID_MEM_OBJECT),
        NAMED(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR),
        NAMED(CL_INVALID_IMAGE_SIZE),
        NAMED(CL_INVALID_SAMPLER),
        NAMED(CL_INVALID_BINARY),
        NAMED(CL_INVALID_BUILD_OPTIONS),
        NAMED(CL_INVALID_PROGRAM),
        NAMED(CL_INVALID_PROGRAM_EXECUTABLE),
        NAMED(CL_INVALID_KERNEL_NAME),
        NAMED(CL_INVALID_KERNEL_DEFINITION),
        NAMED(CL_INVALID_KERNEL),
        NAMED(CL_INVALID_ARG_INDEX),
        NAMED(CL_INVALID_ARG_VALUE),
        NAMED(CL_INVALID_ARG_SIZE),
        NAMED(CL_INVALID_KERNEL_ARGS),
        NAMED(CL_INVALID_WORK_DIMENSION),
        NAMED(CL_INVALID_WORK_GROUP_SIZE),
        NAMED(CL_INVALID_WORK_ITEM_SIZE),
        NAMED(CL_INVALID_GLOBAL_OFFSET),
        NAMED(CL_INVALID_EVENT_WAIT_LIST),
        NAMED(CL_INVALID_EVENT),
        NAMED(CL_INVALID_OPERATION),
        NAMED(CL_INVALID_GL_OBJECT),
        NAMED(CL_INVALID_BUFFER_SIZE),
        NAMED(CL_INVALID_MIP_LEVEL),
        NAMED(CL_INVALID_GLOBAL_WORK_SIZE),
        NAMED(CL_INVALID_PROPERTY),
        NAMED(CL_INVALID_IMAGE_DESCRIPTOR),
        NAMED(CL_INVALID_COMPILER_OPTIONS),
        NAMED(CL_INVALID_LINKER_OPTIONS),
        NAMED(CL_INVALID_DEVICE_PARTITION_COUNT),
        NAMED(CL_INVALID_PIPE_SIZE),
        NAMED(CL_INVALID_DEVICE_QUEUE),
        NAMED(CL_PLATFORM_NOT_FOUND_KHR),
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].code == code)
            return names[i].name;
    return "a vendor's own error";
}
