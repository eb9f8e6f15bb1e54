#include "cli/job/snapshots.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/job/checkpoint/checkpoint.h"
#include "cli/job/cluster.h"
#include "cli/job/outputs.h"
#include "cli/job/signals.h"
#include "cli/job/values.h"
#include "cli/output/destinations.h"

enum {
    /* Looking a name up can be slow on a shared file system, so later names are checked when their
     * turn comes. */
    STEPS_CHECKED_AHEAD = 4096,
    LEAST_SNAPSHOTS_A_PASS = 8
};

/* FILE or raw:FILE, with a number in place of each @step. */
typedef struct snapshot_name {
    char value[PATH_MAX];
} snapshot_name;

/* ---- Names */

static outcome name_at(const pair *output, uint64_t step, snapshot_name *name) {
    text spelt = {0};
    const char *rest = output->value;
    for (const char *word; (word = strstr(rest, STEP_WORD)); rest = word + strlen(STEP_WORD))
        text_printf(&spelt, "%.*s%" PRIu64, (int)(word - rest), rest, step);
    text_printf(&spelt, "%s", rest);
    outcome result = spelt.failed ? say_no_memory()
                     : spelt.length >= sizeof name->value
                         ? say_error(WRONG_COMMAND, "-o %s: the name is too long", output->name)
                         : SUCCESS;
    copy_string(name->value, sizeof name->value, text_string(&spelt));
    text_free(&spelt);
    return result;
}

static outcome reserve(void *reserved, const char *path, const char *destination, bool is_input) {
    (void)path;
    if (json_object_get(reserved, destination))
        return SUCCESS;
    return json_object_set_new_nocheck(reserved, destination, json_boolean(is_input)) == 0
               ? SUCCESS
               : say_no_memory();
}

static outcome check_name(const snapshots *self, const json_t *reserved, const char *value,
                          uint64_t bytes, char destination[PATH_MAX]) {
    outcome result = outputs_check_file(value, bytes, destination);
    const json_t *is_input = result ? NULL : json_object_get(reserved, destination);
    if (is_input)
        return say_error(WRONG_COMMAND, "the snapshot %s would replace %s; give it another name",
                         value, json_is_true(is_input) ? "an input" : "another output of this run");
    return result || !self->job->checkpoint
               ? result
               : checkpoint_check_path(self->job->checkpoint, value, destination);
}

/* Whether an earlier series has other datasets in the same files. */
static bool shares_files(const pair_list *outputs, size_t index) {
    array_path own, other;
    const char *file = file_behind_value(outputs->items[index].value, &own);
    bool shares = false;
    for (size_t i = 0; *own.dataset && i < index; i++)
        if (same_string(file_behind_value(outputs->items[i].value, &other), file)) {
            if (datasets_check_distinct(other.dataset, own.dataset, file))
                return false;
            shares = true;
        }
    return shares;
}

/* Saving a dataset copies its file, so a series in one file would take quadratic time. */
static outcome check_series(const request *asked, const pair *output) {
    array_path parts;
    if (strstr(file_behind_value(output->value, &parts), STEP_WORD))
        return outputs_check_ranks(asked, output->value);
    return say_error(WRONG_COMMAND,
                     "-o %s=%s would copy the whole file for each snapshot; put @step in the "
                     "file's name, as in %s-@step.h5:/%s",
                     output->name, output->value, output->name, output->name);
}

/* Two series can meet at different steps, as u1@step and u@step do. */
static outcome check_names_ahead(const snapshots *self, uint64_t steps) {
    const pair_list *outputs = &self->job->request->snapshots;
    json_t *reserved = json_copy(self->reserved);
    outcome result = reserved ? SUCCESS : say_no_memory();
    uint64_t step = self->job->first_step;
    for (size_t checked = 0; !result && step < steps; checked++) {
        uint64_t next = add_or_max(step - step % self->every, self->every);
        step = checked < STEPS_CHECKED_AHEAD ? min_u64(next, steps) : steps;
        for (size_t i = 0; !result && i < outputs->count; i++) {
            snapshot_name name;
            char destination[PATH_MAX];
            result = signals_interrupted() ? INTERRUPTED : name_at(&outputs->items[i], step, &name);
            if (!result)
                result = check_name(self, shares_files(outputs, i) ? self->reserved : reserved,
                                    name.value, SIZE_NOT_YET_KNOWN, destination);
            if (!result && *destination)
                result = reserve(reserved, name.value, destination, false);
        }
    }
    json_decref(reserved);
    return result;
}

static void note_literal_names(const request *asked) {
    for (size_t i = 0; !asked->quiet && i < asked->outputs.count; i++) {
        const pair *each = &asked->outputs.items[i];
        if (strstr(each->value, STEP_WORD))
            say("note: -o %s=%s names one file, with @step in its name; --every N would save a "
                "series",
                each->name, each->value);
    }
}

outcome snapshots_init(snapshots *self, job *job, uint64_t steps, bool will_save) {
    *self = (snapshots){.job = job};
    const request *asked = job->request;
    if (!asked->every) {
        note_literal_names(asked);
        return SUCCESS;
    }
    outcome result = evaluate_count(&(scope){job, NULL, "--every"}, asked->every, 1, &self->every);
    for (size_t i = 0; !result && i < asked->snapshots.count; i++) {
        result = check_series(asked, &asked->snapshots.items[i]);
        self->has_shared_files |= shares_files(&asked->snapshots, i);
    }
    if (result || !will_save)
        return result;
    self->reserved = json_object();
    result = self->reserved ? outputs_visit_paths(asked, reserve, self->reserved) : say_no_memory();
    return result ? result : check_names_ahead(self, steps);
}

void snapshots_finish(snapshots *self) {
    json_decref(self->reserved);
}

/* ---- Saving */

/* `file` points into `name`. */
static outcome describe(const snapshots *self, const pair *output, uint64_t step,
                        snapshot_name *name, spw_output *file) {
    char destination[PATH_MAX];
    outcome result = name_at(output, step, name);
    file->array = outputs_array(self->job, output);
    file->path = file_of_value(name->value, &file->format);
    return result || !self->reserved
               ? result
               : check_name(self, self->reserved, name->value,
                            spw_array_description(file->array)->bytes, destination);
}

/* A checkpoint that outlasts a power cut must not lie ahead of snapshots that do not. */
static outcome sync_for_checkpoint(const snapshots *self, const pair *output, uint64_t step) {
    if (!self->job->checkpoint)
        return SUCCESS;
    snapshot_name name;
    array_path parts;
    char destination[PATH_MAX], folder[PATH_MAX];
    outcome result = name_at(output, step, &name);
    if (!result)
        result = find_destination(file_behind_value(name.value, &parts), destination);
    if (result || !*destination)
        return result;
    result = check_base(path_sync(destination));
    return result || !path_beside(destination, ".", folder) ? result
                                                            : check_base(path_sync(folder));
}

static outcome put_in_place(snapshots *self, size_t index) {
    const pending_snapshot taken = self->pending[index];
    memmove(self->pending + index, self->pending + index + 1,
            (--self->pending_count - index) * sizeof taken);
    outcome result = check(spw_snapshot_save(taken.handle), NULL);
    return result ? result : sync_for_checkpoint(self, taken.output, taken.step);
}

static outcome collect_finished(snapshots *self) {
    const spw_report *report = spw_context_report(self->job->context);
    outcome result = SUCCESS;
    while (!result && self->pending_count &&
           (double)self->pending[0].launch <= report->launches_done)
        result = put_in_place(self, 0);
    return result;
}

/* Saving the newest of these first runs all of their launches together. */
static outcome collect_oldest(snapshots *self, size_t count) {
    outcome result = put_in_place(self, count - 1);
    while (!result && --count)
        result = put_in_place(self, 0);
    return result;
}

outcome snapshots_flush(snapshots *self) {
    outcome result = collect_finished(self);
    return result || !self->pending_count ? result : collect_oldest(self, self->pending_count);
}

/* How many snapshots a pass has room for, beside the job's own arrays. */
static size_t snapshots_a_pass(const job *job) {
    size_t room = MOST_PENDING_SNAPSHOTS / 2;
    for (size_t i = 0; room > LEAST_SNAPSHOTS_A_PASS && i < job->binding_count; i++)
        room -= job->bindings[i].created != NULL;
    return room;
}

static outcome record_copy(snapshots *self, const pair *output, uint64_t step) {
    job *job = self->job;
    const spw_report *report = spw_context_report(job->context);
    outcome result = self->pending_count == MOST_PENDING_SNAPSHOTS
                         ? collect_oldest(self, snapshots_a_pass(job))
                         : SUCCESS;
    snapshot_name name;
    spw_output file;
    spw_snapshot *handle = NULL;
    if (!result)
        result = describe(self, output, step, &name, &file);
    if (!result)
        result = job_add_to_snapshot(job, &file, &handle);
    if (!result)
        self->pending[self->pending_count++] =
            (pending_snapshot){handle, output, step, report->launches_recorded};
    return result;
}

static outcome save_now(snapshots *self, uint64_t step) {
    const pair_list *outputs = &self->job->request->snapshots;
    snapshot_name *names = calloc(outputs->count, sizeof *names);
    spw_output *files = calloc(outputs->count, sizeof *files);
    outcome result = names && files ? snapshots_flush(self) : say_no_memory();
    for (size_t i = 0; !result && i < outputs->count; i++)
        result = describe(self, &outputs->items[i], step, &names[i], &files[i]);
    if (!result)
        result = cluster_save(files, outputs->count);
    for (size_t i = 0; !result && i < outputs->count; i++)
        result = sync_for_checkpoint(self, &outputs->items[i], step);
    free(names);
    free(files);
    return result;
}

/* Arrays that stay on the device lose nothing when their pass ends, whereas copies of them could
 * crowd them out. The ranks of an MPI job cannot record copies, and datasets of one file must be
 * saved together. */
outcome snapshots_after_step(snapshots *self, uint64_t done) {
    const request *asked = self->job->request;
    outcome result = collect_finished(self);
    if (result || !self->every || done % self->every)
        return result;
    if (asked->mpi || self->has_shared_files || !job_streams(self->job))
        return save_now(self, done);
    for (size_t i = 0; !result && i < asked->snapshots.count; i++)
        result = record_copy(self, &asked->snapshots.items[i], done);
    return result;
}

outcome snapshots_take_last(snapshots *self, uint64_t steps) {
    return self->every ? save_now(self, steps) : SUCCESS;
}
