#include "interpose/check/findings.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "interpose/check/calls.h"
#include "interpose/guard.h"
#include "interpose/journal.h"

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

static finding_record *add(const diagnosis *what, const struct finding_key *key) {
    static finding_record lost;
    finding_record *added = journal_add(RECORD_FINDING, sizeof *added);
    if (!added)
        return &lost;
    *added = (finding_record){.head = added->head,
                              .certainty = what->certainty,
                              .mistake = what->mistake,
                              .site = key->site,
                              .call = journal_text(current_call->entry->name),
                              .fix = journal_text(what->fix),
                              .kernel = key->kernel,
                              .argument = key->argument,
                              .other_site = what->other_site,
                              .other_role = journal_text(what->other_role)};
    known_finding *known = malloc(sizeof *known);
    if (known)
        *known = (known_finding){*key, added};
    if (known && !tsearch(known, &known_findings, compare_keys))
        free(known);
    return added;
}

finding_record *report(const diagnosis *what, const char *format, ...) {
    lock();
    struct finding_key key = {format,
                              what->fix,
                              call_site(),
                              journal_text(what->kernel),
                              journal_text(what->argument),
                              what->mistake};
    known_finding **known = tfind(&key, &known_findings, compare_keys);
    finding_record *found = known ? (*known)->record : add(what, &key);
    if (!known) {
        char *message;
        va_list values;
        va_start(values, format);
        bool formatted = vasprintf(&message, format, values) >= 0;
        va_end(values);
        found->message = journal_text(formatted ? message : format);
        if (formatted)
            free(message);
    }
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

/* The reason serves as the format's stand-in in the key, so that two gaps of one site both show. */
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
