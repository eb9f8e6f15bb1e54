#include "cli/job/outputs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/job/cluster.h"
#include "cli/job/formulas.h"
#include "cli/job/signals.h"
#include "cli/job/values.h"
#include "cli/output/json.h"

bool outputs_is_printed(const pair *output) {
    return same_string(output->value, "-");
}

/* The index counts the arrays' files, then the report and the trace. Returns NULL for a report or a
 * trace that was not asked for. */
static const char *written_path(const request *request, size_t index, array_path *parts) {
    parts->dataset[0] = '\0';
    if (index < request->outputs.count)
        return file_behind_value(request->outputs.items[index].value, parts);
    return index == request->outputs.count ? request->report : request->trace;
}

outcome outputs_visit_paths(const request *request, path_visitor *visit, void *user) {
    char destination[PATH_MAX];
    array_path parts;
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i <= request->bindings.count; i++) {
        const char *path =
            i ? file_behind_value(request->bindings.items[i - 1].value, &parts) : request->source;
        if (file_exists(path) && realpath(path, destination))
            result = visit(user, path, destination, true);
    }
    for (size_t i = 0; !result && i < request->outputs.count + 2; i++) {
        const char *path = written_path(request, i, &parts);
        if (path && !(result = find_destination(path, destination)) && *destination)
            result = visit(user, path, destination, false);
    }
    return result;
}

outcome outputs_check_file(const char *value, uint64_t bytes, char destination[PATH_MAX]) {
    spw_format format;
    const char *path = file_of_value(value, &format);
    if (has_raw_options(value))
        return say_error(WRONG_COMMAND,
                         "-o %s: a raw output has no offset, and is little-endian; write raw:%s",
                         value, path);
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
        array_path parts;
        if (request->form != FORM_RUN)
            value = operand_without_type(value);
        if (names_a_file(value))
            result = check_not_replaced(file_behind_value(value, &parts), destination);
    }
    return result ? result : find_document(path, FILE_JSON, destination);
}

outcome outputs_check_ranks(const request *request, const char *value) {
    spw_format format;
    const char *path = file_of_value(value, &format);
    return request->mpi ? check_base(format_check_in_parts(path, format)) : SUCCESS;
}

typedef struct written_file {
    array_path parts;
    char destination[PATH_MAX];
} written_file;

outcome outputs_check_paths(const request *request) {
    const pair_list *arrays = &request->outputs;
    written_file *files = calloc(arrays->count + 2, sizeof *files);
    outcome result = files ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < arrays->count + 2; i++) {
        written_file *own = &files[i];
        const char *path = written_path(request, i, &own->parts);
        if (!path)
            continue;
        const char *value = i < arrays->count ? arrays->items[i].value : NULL;
        result = value ? outputs_check_file(value, SIZE_NOT_YET_KNOWN, own->destination)
                       : check_json_file(request, path, own->destination);
        if (!result && value)
            result = outputs_check_ranks(request, value);
        for (const written_file *other = files; !result && other < own; other++)
            if (*own->destination && same_string(own->destination, other->destination))
                result = check_base(datasets_check_distinct(
                    other->parts.dataset, own->parts.dataset, *own->parts.dataset ? value : path));
    }
    free(files);
    return result;
}

const pair *outputs_at(const request *request, size_t index) {
    if (index < request->outputs.count)
        return &request->outputs.items[index];
    index -= request->outputs.count;
    return index < request->snapshots.count ? &request->snapshots.items[index] : NULL;
}

outcome outputs_check_names(const job *job) {
    outcome result = SUCCESS;
    job_binding *found;
    for (size_t i = 0; !result && outputs_at(job->request, i); i++)
        result = job_find_array(job, NULL, outputs_at(job->request, i)->name, "-o", &found);
    return result;
}

spw_array *outputs_array(const job *job, const pair *output) {
    return job_find(job, NULL, output->name)->holder->held;
}

spw_output outputs_file(const job *job, const pair *output) {
    spw_output file = {.array = outputs_array(job, output)};
    file.path = file_of_value(output->value, &file.format);
    return file;
}

outcome outputs_check_sizes(const job *job) {
    const pair_list *outputs = &job->request->outputs;
    outcome result = SUCCESS;
    char destination[PATH_MAX];
    for (size_t i = 0; !result && i < outputs->count; i++) {
        const pair *each = &outputs->items[i];
        const spw_array_info *info = spw_array_description(outputs_array(job, each));
        spw_format format;
        const char *path = file_of_value(each->value, &format);
        result = outputs_check_file(each->value, info->bytes, destination);
        if (!result)
            result = check_dataset(path, format, destination, info);
    }
    return result;
}

/* Prints a line for each row of the last axis, which is what numpy.loadtxt reads. */
static outcome print_rows(const spw_array_info *info, const unsigned char *data) {
    uint64_t columns = info->rank > 1 ? info->shape[info->rank - 1] : 1;
    for (uint64_t i = 0; i < info->items && !ferror(stdout); i++, data += info->item_bytes) {
        if (signals_interrupted())
            return INTERRUPTED;
        if (info->type != SPW_TYPE_STRUCT)
            (void)fputs(number_phrase(info->type, data).text, stdout);
        for (size_t k = 0; info->type == SPW_TYPE_STRUCT && k < info->item_bytes; k++)
            (void)printf("%02x", data[k]);
        (void)putchar((i + 1) % columns ? ' ' : '\n');
    }
    return flush_standard_output();
}

/* Readers of JSON take a real for a double, so a float is printed as the double that equals it. */
static phrase json_number(spw_type type, const void *item) {
    if (!is_real_type(type))
        return number_phrase(type, item);
    double value = number_load(type, item).as_real;
    if (!isfinite(value))
        return phrase_printf("\"%s\"", isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
    phrase spelt = number_phrase(SPW_TYPE_FLOAT64, &value);
    return strpbrk(spelt.text, ".e") ? spelt : phrase_printf("%s.0", spelt.text);
}

/* The JSON is written by hand, since Jansson has no unsigned 64-bit integers. */
static outcome print_json(const spw_array_info *info, const unsigned char *data) {
    (void)printf("{\"schema\": %d, \"type\": \"%s\", \"result\": [", SCHEMA_VERSION,
                 spw_type_name(info->type));
    for (uint64_t i = 0; i < info->items; i++)
        (void)printf("%s%s", i ? ", " : "",
                     json_number(info->type, data + i * info->item_bytes).text);
    (void)puts("]}");
    return flush_standard_output();
}

static outcome print_array(spw_array *array, const char *name, bool with_heading,
                           outcome (*print)(const spw_array_info *, const unsigned char *)) {
    void *data = NULL;
    outcome result = check(spw_array_acquire(array, SPW_ACCESS_READ, &data), name);
    if (result)
        return result;
    status_line_clear();
    if (with_heading)
        (void)printf("# %s\n", name);
    result = print(spw_array_description(array), data);
    spw_status released = spw_array_release(array);
    return result ? result : check(released, name);
}

static outcome print_arrays(const job *job) {
    const pair_list *outputs = &job->request->outputs;
    size_t printed = 0;
    for (size_t i = 0; i < outputs->count; i++)
        printed += outputs_is_printed(&outputs->items[i]);
    outcome result = SUCCESS;
    for (size_t i = 0; !result && !ferror(stdout) && i < outputs->count; i++) {
        const pair *each = &outputs->items[i];
        if (outputs_is_printed(each))
            result = print_array(outputs_array(job, each), each->name, printed > 1, print_rows);
    }
    return result;
}

static bool was_sent(const job *job, const spw_array *array) {
    bool is_sent = false;
    for (size_t i = 0; i < job->binding_count; i++)
        is_sent |= job->bindings[i].created == array && job->bindings[i].is_sent;
    return is_sent;
}

outcome outputs_save(job *job, bool with_printed) {
    const pair_list *outputs = &job->request->outputs;
    if (outputs->count == 0)
        return SUCCESS;
    spw_output *files = calloc(outputs->count, sizeof *files);
    if (!files)
        return say_no_memory();
    size_t count = 0;
    for (const pair *each = outputs->items; each < outputs->items + outputs->count; each++)
        if ((with_printed || !outputs_is_printed(each)) && !was_sent(job, outputs_array(job, each)))
            files[count++] = outputs_file(job, each);
    outcome result = count && !job->saving ? cluster_save(files, count) : SUCCESS;
    for (size_t i = 0; !result && job->saving && i < count; i++)
        result = job_add_to_snapshot(job, &files[i], &job->saving);
    if (!result && job->saving)
        result = check(spw_snapshot_save(job->saving), NULL);
    job->saving = NULL;
    free(files);
    return result;
}

outcome outputs_deliver(job *job) {
    const request *asked = job->request;
    outcome result =
        asked->json ? print_array(job_find(job, NULL, RESULT_NAME)->held, NULL, false, print_json)
                    : print_arrays(job);
    if (result || signals_interrupted())
        return result ? result : INTERRUPTED;
    signals_enter(PHASE_SAVING);
    bool has_dataset = false;
    for (size_t i = 0; !result && cluster_leads() && i < asked->outputs.count + 2; i++) {
        array_path parts;
        const char *path = written_path(asked, i, &parts);
        has_dataset |= *parts.dataset != '\0';
        if (path)
            result = undo_keep(path);
    }
    if (!result)
        result = outputs_save(job, false);
    /* A failed save has changed nothing. If an HDF5 file has changed, that is another program's
     * work, which putting the old file back would destroy. */
    if (result && has_dataset)
        undo_finish(false);
    return result;
}
