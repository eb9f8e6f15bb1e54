#include "cli/job/checkpoint/fingerprint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/job/signals.h"
#include "cli/job/values.h"
#include "cli/output/json.h"

/* The hash depends on this size. */
#define HASHED_AT_ONCE (8 * MIB)
#define CONTENTS "contents "

phrase hash_phrase(uint64_t hash) {
    return phrase_printf("%016" PRIx64, hash);
}

outcome hash_array(spw_array *array, spw_array *copy, uint64_t *hash) {
    const spw_array_info info = *spw_array_description(array);
    /* Raw structs are saved as bytes, and so come back as bytes. */
    const uint64_t type[] = {info.type == SPW_TYPE_STRUCT ? SPW_TYPE_UINT8 : info.type,
                             info.item_bytes};
    *hash = hash_bytes(hash_bytes(0, type, sizeof type), info.shape, info.rank * sizeof(uint64_t));
    char *part = malloc(HASHED_AT_ONCE);
    outcome result = part ? SUCCESS : say_no_memory();
    for (uint64_t at = 0; !result && at < info.bytes; at += HASHED_AT_ONCE) {
        uint64_t bytes = min_u64(HASHED_AT_ONCE, info.bytes - at);
        result = signals_interrupted() ? INTERRUPTED
                                       : check(spw_array_read(array, at, bytes, part), NULL);
        if (!result)
            *hash = hash_bytes(*hash, part, bytes);
        if (!result && copy)
            result = check(spw_array_write(copy, at, bytes, part), NULL);
    }
    free(part);
    return result;
}

/* JSON holds only UTF-8, and a command line may hold any bytes. */
static void append_ascii(text *out, const char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        text_printf(out, (unsigned char)bytes[i] > 127 ? "\\x%02x" : "%c", (unsigned char)bytes[i]);
}

/* The values of a key that comes again are joined in order. Without memory `self` becomes NULL. */
static void add(json_t **self, const char *kind, const char *name, const char *value) {
    if (!value)
        return;
    text key = {0}, joined = {0};
    text_printf(&key, "%s%s", kind, *kind && name ? " " : "");
    append_ascii(&key, name, name ? strlen(name) : 0);
    const char *earlier = text_at(*self, text_string(&key));
    text_printf(&joined, "%s%s", earlier, *earlier ? " " : "");
    append_ascii(&joined, value, strlen(value));
    *self = with_member(*self, text_string(&key),
                        key.failed || joined.failed ? NULL : json_string(text_string(&joined)));
    text_free(&key);
    text_free(&joined);
}

static void add_contents(json_t **self, const char *kind, const char *name, uint64_t hash) {
    add(self, kind, name, phrase_printf(CONTENTS "%s", hash_phrase(hash).text).text);
}

/* A file counts by its contents, so that a job may move to another folder or machine. */
static outcome add_binding(json_t **self, const job *job, const job_binding *binding) {
    const spw_parameter *parameter = binding->parameter;
    const char *value = binding->value;
    bool is_scalar_file = parameter->kind == SPW_PARAMETER_SCALAR &&
                          (parameter->type == SPW_TYPE_STRUCT || names_a_file(value));
    if (!is_scalar_file && (!binding->created || starts_with(value, "zeros:"))) {
        add(self, "", binding->name, value);
        return SUCCESS;
    }
    job_binding source = *binding;
    uint64_t hash = 0;
    outcome result = is_scalar_file ? array_load(job, &source, job->request->cast) : SUCCESS;
    if (!result)
        result = hash_array(source.created, NULL, &hash);
    add_contents(self, "", binding->name, hash);
    spw_status destroyed = is_scalar_file ? spw_array_destroy(source.created) : SPW_OK;
    return result ? result : check(destroyed, binding->name);
}

static outcome add_defines(json_t **self, const word_list *defines) {
    for (size_t i = 0; i < defines->count; i++) {
        const char *define = defines->items[i], *equals = strchr(define, '=');
        char *name = strndup(define, strcspn(define, "="));
        if (!name)
            return say_no_memory();
        add(self, "-D", name, equals ? equals + 1 : "1");
        free(name);
    }
    return SUCCESS;
}

static void add_options(json_t **self, const request *asked) {
    const struct {
        const char *name;
        const pair_list *values;
    } options[] = {{"--access", &asked->access},
                   {"--global", &asked->global},
                   {"--local", &asked->local},
                   {"--shared", &asked->shared}};
    for (size_t i = 0; i < COUNT_OF(options); i++)
        for (size_t k = 0; k < options[i].values->count; k++)
            add(self, options[i].name, options[i].values->items[k].name,
                options[i].values->items[k].value);
    for (size_t i = 0; i < asked->swaps.count; i++) {
        add(self, "--swap", NULL, asked->swaps.items[i].name);
        add(self, "--swap", NULL, asked->swaps.items[i].value);
    }
    add(self, "--compiler-flags", NULL, asked->compiler_flags);
    add(self, "--pad", NULL, asked->pad ? "given" : NULL);
}

outcome fingerprint_take(const job *job, json_t **self) {
    *self = json_object();
    /* A signature's name lacks the namespace and the template's arguments. */
    const word_list *named = &job->request->kernels;
    for (size_t i = 0; i < job->kernel_count; i++)
        add(self, "the kernels", NULL,
            named->count ? named->items[i] : job->kernels[i].signature->name);
    for (size_t i = 0; i < job->source_count; i++)
        add_contents(self, i ? "the header" : "the source", i ? job->sources[i].name : NULL,
                     job->sources[i].hash);
    add_options(self, job->request);
    outcome result = add_defines(self, &job->request->defines);
    for (size_t i = 0; !result && i < job->binding_count; i++)
        if (job->bindings[i].value)
            result = add_binding(self, job, &job->bindings[i]);
    return result || *self ? result : say_no_memory();
}

static void describe_value(const char *value, text *out) {
    if (!value)
        text_printf(out, "absent");
    else if (starts_with(value, CONTENTS))
        text_printf(out, "a file");
    else
        text_printf(out, "'%s'", value);
}

static void compare_key(const char *key, const json_t *saved, const json_t *present, text *out) {
    const char *then = json_string_value(json_object_get(saved, key));
    const char *now = json_string_value(json_object_get(present, key));
    if (then && now && same_string(then, now))
        return;
    text_printf(out, "\n  %s: ", key);
    if (then && now && starts_with(then, CONTENTS) && starts_with(now, CONTENTS)) {
        text_printf(out, "the file's contents differ");
        return;
    }
    describe_value(then, out);
    text_printf(out, " in the checkpoint, ");
    describe_value(now, out);
    text_printf(out, " now");
}

void fingerprint_compare(json_t *saved, json_t *present, text *differences) {
    for (void *at = json_object_iter(present); at; at = json_object_iter_next(present, at))
        compare_key(json_object_iter_key(at), saved, present, differences);
    for (void *at = json_object_iter(saved); at; at = json_object_iter_next(saved, at))
        if (!json_object_get(present, json_object_iter_key(at)))
            compare_key(json_object_iter_key(at), saved, present, differences);
}
