/* Writing findings into the journal. Each is written at once, since the driver may crash next. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "interpose/check/check.h"

typedef struct known_finding {
    struct finding_key {
        const char *format;
        record_id site, kernel, argument, mistake, line, gap;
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
    /* The fix of a mistake may hold sizes, which must not make each repeat a finding of its own. */
    known_finding wanted = {.key = {format, call_site(), journal_text(what->kernel),
                                    journal_text(what->argument), what->mistake, what->line,
                                    what->mistake == COVERAGE ? journal_text(what->fix) : 0}};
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
                                          .other_role = journal_text(what->other_role),
                                          .kernel_line = what->line,
                                          .kernel_source = journal_line(what->source_line)};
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
