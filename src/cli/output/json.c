#include "cli/output/json.h"

#include <stdlib.h>
#include <string.h>

json_int_t as_json_int(uint64_t figure) {
    return figure > INT64_MAX ? INT64_MAX : (json_int_t)figure;
}

json_t *as_json_figure(uint64_t figure, bool is_known) {
    return is_known ? json_integer(as_json_int(figure)) : json_null();
}

json_t *as_json_list(const uint64_t *figures, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = with_item(list, json_integer(as_json_int(figures[i])));
    return list;
}

json_t *as_json_string(const char *text) {
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    char *ascii = string ? NULL : strdup(text);
    if (!ascii)
        return string;
    for (char *at = ascii; *at; at++)
        if ((unsigned char)*at > 127)
            *at = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

json_t *with_item(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

json_t *with_member(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

uint64_t number_at(const json_t *object, const char *key) {
    return (uint64_t)max_i64(json_integer_value(json_object_get(object, key)), 0);
}

double real_at(const json_t *object, const char *key) {
    return json_real_value(json_object_get(object, key));
}

const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

outcome commit_json(const json_t *document, atomic_file *file) {
    if (!document)
        return say_no_memory();
    bool written =
        json_dumpf(document, file->stream, JSON_INDENT(2) | JSON_REAL_PRECISION(9)) == 0 &&
        fputc('\n', file->stream) != EOF;
    return written ? document_commit(file) : document_fail(file);
}

outcome save_json(json_t *document, const char *path) {
    atomic_file file;
    outcome result = document_open(&file, path, FILE_JSON);
    if (!result)
        result = commit_json(document, &file);
    atomic_file_close(&file);
    json_decref(document);
    return result;
}
