#include "cli/job/outputs.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/job/cluster.h"
#include "cli/job/numbers.h"
#include "cli/job/operands.h"
#include "cli/job/signals.h"
#include "cli/job/values.h"
#include "cli/output/destinations.h"

static bool is_printed(const pair *output) {
    return same_string(output->value, "-");
}

/* The index counts the arrays' files, then the report and the trace. Returns NULL for a report or a
 * trace that was not asked for. */
static const char *written_path(const request *request, size_t index) {
    spw_format format;
    if (index < request->outputs.count)
        return file_of_value(request->outputs.items[index].value, &format);
    return index == request->outputs.count ? request->report : request->trace;
}

static outcome check_array_file(const char *value, uint64_t bytes, char destination[PATH_MAX]) {
    spw_format format;
    const char *path = file_of_value(value, &format);
    return *path ? find_array_file(path, format, bytes, destination)
                 : say_error(WRONG_COMMAND, "-o: a file's name is missing");
}

/* An output array may replace an input, but a report or a trace must not. */
static outcome check_json_file(const request *request, const char *path,
                               char destination[PATH_MAX]) {
    outcome result = find_destination(path, destination);
    if (!result && request->form == FORM_RUN)
        result = check_not_replaced(request->source, destination);
    for (size_t i = 0; !result && i < request->bindings.count; i++) {
        const char *value = request->bindings.items[i].value;
        spw_format format;
        if (request->form != FORM_RUN)
            value = operand_without_type(value);
        if (names_a_file(value))
            result = check_not_replaced(file_of_value(value, &format), destination);
    }
    return result ? result : find_document(path, FILE_JSON, destination);
}

static outcome check_path(const request *request, atomic_file *files, size_t index) {
    const char *path = written_path(request, index);
    char *destination = files[index].destination;
    outcome result =
        index < request->outputs.count
            ? check_array_file(request->outputs.items[index].value, SIZE_NOT_YET_KNOWN, destination)
            : check_json_file(request, path, destination);
    return result ? result : check_base(atomic_files_check_distinct(files, index, path), NULL);
}

outcome outputs_check_paths(const request *request) {
    size_t count = request->outputs.count + 2;
    atomic_file *files = calloc(count, sizeof *files);
    outcome result = files ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < count; i++)
        if (written_path(request, i))
            result = check_path(request, files, i);
    free(files);
    return result;
}

outcome outputs_check_names(const job *job) {
    const pair_list *outputs = &job->request->outputs;
    outcome result = SUCCESS;
    job_binding *holder;
    for (size_t i = 0; !result && i < outputs->count; i++)
        result = job_find_holder(job, outputs->items[i].name, "-o", &holder);
    return result;
}

static spw_array *array_of(const job *job, const pair *output) {
    return job_find(job, NULL, output->name)->holder->held;
}

outcome outputs_check_sizes(const job *job) {
    const pair_list *outputs = &job->request->outputs;
    outcome result = SUCCESS;
    char destination[PATH_MAX];
    for (size_t i = 0; !result && i < outputs->count; i++) {
        const pair *each = &outputs->items[i];
        result = check_array_file(each->value, spw_array_description(array_of(job, each))->bytes,
                                  destination);
    }
    return result;
}

static bool is_output(const job *job, const spw_array *array) {
    const pair_list *outputs = &job->request->outputs;
    for (size_t i = 0; i < outputs->count; i++)
        if (array_of(job, &outputs->items[i]) == array)
            return true;
    return false;
}

outcome outputs_announce(const job *job) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < job->binding_count; i++) {
        const job_binding *each = &job->bindings[i];
        if (each->created && is_output(job, each->created))
            result = check(spw_array_prefetch(each->created), each->name);
        else if (each->created)
            result = check(spw_array_discard(each->created), each->name);
    }
    return result;
}

static void print_item(const spw_array_info *info, const unsigned char *item) {
    if (info->type != SPW_TYPE_STRUCT) {
        (void)fputs(number_phrase(info->type, item).text, stdout);
        return;
    }
    for (size_t i = 0; i < info->item_bytes; i++)
        (void)printf("%02x", item[i]);
}

/* Prints a line for each row of the last axis, which is what numpy.loadtxt reads. */
static outcome print_items(const spw_array_info *info, const unsigned char *data) {
    uint64_t columns = info->rank > 1 ? info->shape[info->rank - 1] : 1;
    for (uint64_t i = 0; i < info->items && !ferror(stdout); i++) {
        if (signals_interrupted())
            return INTERRUPTED;
        print_item(info, data + i * info->item_bytes);
        (void)putchar((i + 1) % columns ? ' ' : '\n');
    }
    return flush_standard_output();
}

static outcome print_array(spw_array *array, const char *name, bool with_heading) {
    void *data = NULL;
    outcome result = check(spw_array_acquire(array, SPW_ACCESS_READ, &data), name);
    if (result)
        return result;
    status_line_clear();
    if (with_heading)
        (void)printf("# %s\n", name);
    result = print_items(spw_array_description(array), data);
    spw_status released = spw_array_release(array);
    return result ? result : check(released, name);
}

static outcome print_arrays(const job *job) {
    const pair_list *outputs = &job->request->outputs;
    size_t printed = 0;
    for (size_t i = 0; i < outputs->count; i++)
        printed += is_printed(&outputs->items[i]);
    outcome result = SUCCESS;
    for (size_t i = 0; !result && !ferror(stdout) && i < outputs->count; i++) {
        const pair *each = &outputs->items[i];
        if (is_printed(each))
            result = print_array(array_of(job, each), each->name, printed > 1);
    }
    return result;
}

static outcome save_arrays(const job *job, bool with_printed) {
    const pair_list *outputs = &job->request->outputs;
    spw_output *files = calloc(outputs->count + 1, sizeof *files);
    if (!files)
        return say_no_memory();
    size_t count = 0;
    for (size_t i = 0; i < outputs->count; i++) {
        if (is_printed(&outputs->items[i]) && !with_printed)
            continue;
        spw_output *file = &files[count++];
        file->array = array_of(job, &outputs->items[i]);
        file->path = file_of_value(outputs->items[i].value, &file->format);
    }
    outcome result = count ? cluster_save(files, count) : SUCCESS;
    free(files);
    return result;
}

static outcome keep_old_files(const request *request) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < request->outputs.count + 2; i++)
        if (written_path(request, i))
            result = undo_keep(written_path(request, i));
    return result;
}

outcome outputs_deliver(const job *job) {
    outcome result = print_arrays(job);
    if (result)
        return result;
    if (signals_interrupted())
        return INTERRUPTED;
    signals_enter(PHASE_SAVING);
    if (cluster_leads())
        result = keep_old_files(job->request);
    return result ? result : save_arrays(job, false);
}

outcome outputs_count_downloads(const job *job) {
    return save_arrays(job, true);
}
