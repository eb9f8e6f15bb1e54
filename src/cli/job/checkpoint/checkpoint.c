#include "cli/job/checkpoint/checkpoint.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/system.h"
#include "cli/job/checkpoint/fingerprint.h"
#include "cli/job/checkpoint/folder.h"
#include "cli/job/checkpoint/schedule.h"
#include "cli/job/outputs.h"
#include "cli/job/signals.h"
#include "cli/job/values.h"
#include "cli/output/json.h"

#define FORMAT_NAME "spillway checkpoint"
#define FORMAT_VERSION 1
#define MOST_MANIFEST_BYTES (16 * MIB)

struct checkpointer {
    checkpoint_folder folder;
    json_t *found; /* the manifest, or JSON file, that the run resumes from; or NULL */
    json_t *fingerprint;
    unsigned next_slot;
    uint64_t every; /* 0 leaves the intervals to the schedule */
    uint64_t steps_run;
    schedule schedule;
};

/* ---- The manifest */

static uint64_t hash_member(uint64_t hash, const json_t *object, const char *key) {
    const char *value = text_at(object, key);
    return hash_bytes(hash + strlen(value), value, strlen(value));
}

/* Covers what nothing else would show to be wrong: the step, and which array goes where. */
static phrase hash_manifest(const json_t *manifest) {
    const json_t *arrays = json_object_get(manifest, "arrays");
    uint64_t step = number_at(manifest, "step"), hash = hash_bytes(0, &step, sizeof step);
    hash = hash_member(hash, manifest, "slot");
    for (size_t i = 0; i < json_array_size(arrays); i++) {
        const json_t *entry = json_array_get(arrays, i);
        hash = hash_member(hash_member(hash, entry, "name"), entry, "origin");
        hash = hash_member(hash, entry, "hash");
    }
    return hash_phrase(hash);
}

static unsigned slot_of(const json_t *manifest) {
    return same_string(text_at(manifest, "slot"), "b");
}

static outcome fail_as_damaged(const checkpointer *self, const char *path, const char *why) {
    return say_error(FAILURE,
                     "the checkpoint in %s is damaged: %s: %s\n  Restore it from a copy, or remove "
                     "%s/" MANIFEST_NAME " to start again",
                     self->folder.path, path, why, self->folder.path);
}

static outcome check_manifest(const checkpointer *self, const char *path) {
    const json_t *found = self->found;
    if (!same_string(text_at(found, "format"), FORMAT_NAME))
        return say_error(FAILURE, "%s is no checkpoint of Spillway's; choose another folder", path);
    if (number_at(found, "version") > FORMAT_VERSION)
        return say_error(FAILURE,
                         "%s has version %" PRIu64 ", and this Spillway reads up to version %d; "
                         "resume with a newer Spillway",
                         path, number_at(found, "version"), FORMAT_VERSION);
    if (!number_at(found, "version") || !json_is_object(json_object_get(found, "arguments")) ||
        !same_string(text_at(found, "hash"), hash_manifest(found).text))
        return fail_as_damaged(self, path, "it is not as it was written");
    return SUCCESS;
}

static outcome read_manifest(checkpointer *self) {
    char path[PATH_MAX];
    struct stat facts;
    outcome result = folder_path(&self->folder, MANIFEST_NAME, path);
    if (result || (lstat(path, &facts) != 0 && errno == ENOENT))
        return result;
    text contents = {0};
    json_error_t error;
    result = check_base(file_read_whole(path, MOST_MANIFEST_BYTES, &contents));
    if (!result) {
        const char *start = text_string(&contents);
        size_t skipped = starts_with(start, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
        self->found = json_loadb(start + skipped, contents.length - skipped, 0, &error);
        result = self->found ? check_manifest(self, path) : fail_as_damaged(self, path, error.text);
    }
    text_free(&contents);
    return result;
}

/* ---- Opening */

outcome checkpoint_open(const request *asked, checkpointer **opened) {
    checkpointer *self = *opened = calloc(1, sizeof *self);
    outcome result = self ? folder_open(&self->folder, asked->checkpoint) : say_no_memory();
    if (!result)
        result = read_manifest(self);
    if (result || !self->found)
        return result;
    self->next_slot = !slot_of(self->found);
    return asked->resume ? SUCCESS
                         : say_error(WRONG_COMMAND,
                                     "%s holds a checkpoint after step %" PRIu64 "; add --resume "
                                     "to continue it, or choose another folder",
                                     asked->checkpoint, number_at(self->found, "step"));
}

void checkpoint_close(checkpointer *self) {
    if (!self)
        return;
    folder_close(&self->folder);
    json_decref(self->found);
    json_decref(self->fingerprint);
    free(self);
}

outcome checkpoint_check_path(const checkpointer *self, const char *path, const char *destination) {
    if (!folder_owns(&self->folder, destination))
        return SUCCESS;
    return say_error(WRONG_COMMAND,
                     "checkpoints in %s would replace %s; give that file another name or folder",
                     self->folder.path, path);
}

static outcome check_other_path(void *self, const char *path, const char *destination,
                                bool is_input) {
    (void)is_input;
    return checkpoint_check_path(self, path, destination);
}

static outcome check_same_job(const checkpointer *self, uint64_t steps) {
    text differences = {0};
    fingerprint_compare(json_object_get(self->found, "arguments"), self->fingerprint, &differences);
    outcome result = differences.failed ? say_no_memory() : SUCCESS;
    if (!result && differences.length)
        result = say_error(WRONG_COMMAND,
                           "the checkpoint in %s is of another run; undo these changes, or choose "
                           "another folder:%s",
                           self->folder.path, differences.bytes);
    text_free(&differences);
    uint64_t done = number_at(self->found, "step");
    if (!result && done > steps)
        return say_error(WRONG_COMMAND,
                         "the checkpoint in %s is after step %" PRIu64 ", but --steps is %" PRIu64
                         "; a run cannot go back",
                         self->folder.path, done, steps);
    return result;
}

static outcome check_stateless(const job *job) {
    for (size_t i = 0; i < job->kernel_count; i++)
        if (job->kernels[i].signature->keeps_state)
            return say_error(WRONG_COMMAND,
                             "--checkpoint: %s may write a global or static variable, which a "
                             "checkpoint cannot save; make the variable a pointer parameter, or "
                             "constant if it is only read",
                             job->kernels[i].signature->name);
    return SUCCESS;
}

outcome checkpoint_match(job *job, uint64_t steps) {
    checkpointer *self = job->checkpoint;
    const request *asked = job->request;
    outcome result = check_stateless(job);
    if (!result)
        result = outputs_visit_paths(asked, check_other_path, self);
    if (!result && asked->checkpoint_every)
        result = evaluate_count(&(scope){job, NULL, "--checkpoint-every"}, asked->checkpoint_every,
                                1, &self->every);
    if (!result)
        result = fingerprint_take(job, &self->fingerprint);
    if (!result && self->found)
        result = check_same_job(self, steps);
    if (result)
        return result;
    self->steps_run = job->first_step = number_at(self->found, "step");
    if (!self->found && asked->resume && !asked->quiet)
        say("note: %s holds no checkpoint yet, so the run starts at its first step",
            self->folder.path);
    return SUCCESS;
}

/* ---- Restoring */

/* Removes this job's files from a slot. */
static outcome clear_slot(const job *job, unsigned slot) {
    outcome result = SUCCESS;
    char path[PATH_MAX];
    for (size_t i = 0; !result && i < job->binding_count; i++) {
        if (!job->bindings[i].created)
            continue;
        result = folder_array_path(&job->checkpoint->folder, slot, job->bindings[i].name, path);
        if (!result && unlink(path) != 0 && errno != ENOENT)
            result = check_base(fail_with_errno("remove", path));
    }
    return result;
}

/* The values are copied, since an array that kept its file open would hold on to that room on the
 * disk after later checkpoints have removed the file. Only an array that this run has made to
 * another measure is replaced by its file. */
static outcome restore_values(const job *job, const char *path, const char *expected,
                              job_binding *origin) {
    spw_array *saved = NULL;
    spw_status status = spw_array_load(job->context, path, NULL, &saved);
    if (status == SPW_ERROR_FILE || status == SPW_ERROR_ARGUMENT)
        return fail_as_damaged(job->checkpoint, path, spw_error_message());
    if (status)
        return check(status, NULL);
    bool fills =
        spw_array_description(origin->created)->bytes == spw_array_description(saved)->bytes;
    uint64_t hash;
    outcome result = hash_array(saved, fills ? origin->created : NULL, &hash);
    if (result)
        return result;
    if (!same_string(hash_phrase(hash).text, expected))
        return fail_as_damaged(job->checkpoint, path, "it is not as it was written");
    spw_array *spare = fills ? saved : origin->created;
    origin->created = fills ? origin->created : saved;
    origin->restored = true;
    return check(spw_array_destroy(spare), NULL);
}

static job_binding *find_holder(const job *job, const char *name) {
    for (size_t i = 0; i < job->binding_count; i++)
        if (job->bindings[i].created && same_string(job->bindings[i].name, name))
            return &job->bindings[i];
    return NULL;
}

static outcome restore_array(const job *job, const json_t *entry) {
    const checkpointer *self = job->checkpoint;
    job_binding *holder = find_holder(job, text_at(entry, "name"));
    job_binding *origin = find_holder(job, text_at(entry, "origin"));
    if (!holder || !origin || origin->restored)
        return fail_as_damaged(self, MANIFEST_NAME, "its arrays are not this run's");
    char path[PATH_MAX];
    outcome result = folder_array_path(&self->folder, slot_of(self->found), holder->name, path);
    if (!result && *text_at(entry, "hash"))
        result = restore_values(job, path, text_at(entry, "hash"), origin);
    holder->held = origin->created;
    return result;
}

outcome checkpoint_restore(job *job) {
    const checkpointer *self = job->checkpoint;
    const json_t *arrays = json_object_get(self->found, "arrays");
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < json_array_size(arrays); i++)
        result = restore_array(job, json_array_get(arrays, i));
    /* A kill may have left the slot before this one behind. */
    if (!result)
        result = clear_slot(job, self->next_slot);
    if (result || job->request->quiet)
        return result;
    say("resuming after step %" PRIu64 " from %s", job->first_step, self->folder.path);
    json_t *device = as_json_string(spw_context_report(job->context)->device->name);
    if (device && !json_equal(device, json_object_get(self->found, "device")))
        say("note: the checkpoint was made on %s; another kind of device may round differently",
            text_at(self->found, "device"));
    json_decref(device);
    return SUCCESS;
}

/* ---- Saving */

void checkpoint_start(checkpointer *self) {
    schedule_init(&self->schedule, system_seconds());
    signals_defer_termination(true);
}

outcome checkpoint_after_step(job *job, uint64_t done, bool *is_due) {
    checkpointer *self = job->checkpoint;
    uint64_t waiting = done - self->steps_run;
    *is_due = signals_termination_is_deferred() || (self->every && done % self->every == 0);
    if (!*is_due && waiting < self->schedule.batch_steps)
        return SUCCESS;
    outcome result = check(spw_finish(job->context), NULL);
    double now = system_seconds();
    schedule_end_batch(&self->schedule, waiting, job_streams(job), now);
    self->steps_run = done;
    *is_due |=
        signals_termination_is_deferred() || (!self->every && now >= self->schedule.next_save);
    return result;
}

/* The binding that brought the array, which swaps have since passed to the holder. */
static const job_binding *origin_of(const job *job, const job_binding *holder) {
    const job_binding *origin = job->bindings;
    while (origin->created != holder->held)
        origin++;
    return origin;
}

/* An array that no launch has written is not saved, since the command line gives it again. The
 * launches know that better than the parameters do, whose declaration may be false. */
static outcome save_array(const job *job, const job_binding *holder, json_t **entries) {
    const checkpointer *self = job->checkpoint;
    const job_binding *origin = origin_of(job, holder);
    json_t *entry = json_pack("{ss ss}", "name", holder->name, "origin", origin->name);
    outcome result = SUCCESS;
    if (origin->restored || spw_array_description(holder->held)->written) {
        char path[PATH_MAX];
        uint64_t hash = 0;
        result = folder_array_path(&self->folder, self->next_slot, holder->name, path);
        if (!result)
            result = check(spw_array_save(holder->held, path), NULL);
        if (!result)
            result = hash_array(holder->held, NULL, &hash);
        if (!result)
            result = check_base(path_sync(path));
        entry = with_member(entry, "hash", json_string(hash_phrase(hash).text));
    }
    *entries = with_item(*entries, entry);
    return result;
}

/* Takes the entries over. */
static outcome write_manifest(const job *job, uint64_t done, json_t *entries) {
    const checkpointer *self = job->checkpoint;
    // clang-format off
    json_t *manifest = json_pack("{ss si sI ss so sO so}",
        "format", FORMAT_NAME,
        "version", FORMAT_VERSION,
        "step", as_json_int(done),
        "slot", self->next_slot ? "b" : "a",
        "device", as_json_string(spw_context_report(job->context)->device->name),
        "arguments", self->fingerprint,
        "arrays", entries);
    // clang-format on
    manifest = with_member(manifest, "hash", json_string(hash_manifest(manifest).text));
    char *spelt = manifest ? json_dumps(manifest, JSON_INDENT(2)) : NULL;
    outcome result = spelt ? folder_commit(&self->folder, spelt) : say_no_memory();
    free(spelt);
    json_decref(manifest);
    return result;
}

outcome checkpoint_save(job *job, uint64_t done) {
    checkpointer *self = job->checkpoint;
    double began = system_seconds();
    json_t *entries = json_array();
    outcome result = clear_slot(job, self->next_slot);
    for (size_t i = 0; !result && i < job->binding_count; i++)
        if (job->bindings[i].held)
            result = save_array(job, &job->bindings[i], &entries);
    if (result) {
        json_decref(entries);
        (void)clear_slot(job, self->next_slot);
        return result;
    }
    /* After a failure here, either slot may be the current one, so both stay. */
    result = write_manifest(job, done, entries);
    if (result)
        return result;
    self->next_slot = !self->next_slot;
    result = clear_slot(job, self->next_slot);
    schedule_end_save(&self->schedule, began, system_seconds());
    if (result || !signals_termination_is_deferred())
        return result;
    say("saved a checkpoint after step %" PRIu64 " in %s; --resume continues from there", done,
        self->folder.path);
    return INTERRUPTED;
}
