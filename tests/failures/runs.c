#include "runs.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "turns.h"

enum {
    CELLS = 12 << 10,
    STEPS = 3,
    MOST_FILE_BYTES = 1 << 17
};

static const char source[] =
    "#include \"factor.h\"\n"
    "// spillway: read in[i0-1 ... i0+1], overwrite out[i0]\n"
    "kernel void blend(global const uint *in, global uint *out, long n) {\n"
    "    long i = get_global_id(0);\n"
    "    out[i] = i && i < n - 1 ? in[i - 1] + FACTOR * in[i + 1] : 7;\n"
    "}\n";
static const char stale[] = "an earlier result";

static uint32_t start[CELLS], expected[CELLS];

static void write_file(const char *path, const void *bytes, size_t count) {
    FILE *file = fopen(path, "w");
    REQUIRE(file && fwrite(bytes, 1, count, file) == count && fclose(file) == 0);
}

static void write_text(const char *path, const char *text) {
    write_file(path, text, strlen(text));
}

/* The contents last until the next call. */
static const char *read_file(const char *path, size_t *count) {
    static char contents[MOST_FILE_BYTES + 1];
    FILE *file = fopen(path, "r");
    REQUIRE(file);
    *count = fread(contents, 1, MOST_FILE_BYTES, file);
    contents[*count] = '\0';
    REQUIRE(fclose(file) == 0);
    return contents;
}

static void compute_expected(void) {
    static uint32_t before[CELLS];
    for (uint32_t i = 0; i < CELLS; i++)
        start[i] = expected[i] = i * 2654435761u;
    for (int step = 0; step < STEPS; step++) {
        memcpy(before, expected, sizeof before);
        for (size_t i = 0; i < CELLS; i++)
            expected[i] = i && i < CELLS - 1 ? before[i - 1] + 3 * before[i + 1] : 7;
    }
}

static void write_input(void) {
    char header[128];
    FILE *file = fopen("in.npy", "w");
    (void)snprintf(header, sizeof header, "{'descr':'<u4','fortran_order':False,'shape':(%d,)}",
                   CELLS);
    REQUIRE(file && fprintf(file, "\x93NUMPY\1%c%c%c%-117s\n", 0, 118, 0, header) == 128);
    REQUIRE(fwrite(start, sizeof start, 1, file) == 1 && fclose(file) == 0);
}

void runs_prepare(void) {
    compute_expected();
    write_input();
    REQUIRE(mkdir("source", 0700) == 0 && mkdir("headers", 0700) == 0);
    write_text("source/blend.cl", source);
    write_text("headers/factor.h", "#define FACTOR 3\n");
    /* Further along the search path, for a run that overlooks the right one. */
    write_text("factor.h", "#define FACTOR 5\n");
    write_text("out.npy", stale);
    write_text("report.json", stale);
    write_text("trace.json", stale);
}

static bool is_stale(const char *path) {
    size_t count;
    return !strcmp(read_file(path, &count), stale);
}

/* A file is whole and right after a success, and is then made stale again; else it is as it was. */
static void check_result(bool succeeded) {
    REQUIRE(is_stale("out.npy") == !succeeded);
    if (!succeeded)
        return;
    size_t count;
    const char *contents = read_file("out.npy", &count);
    REQUIRE(count == 128 + sizeof expected && !memcmp(contents + 128, expected, sizeof expected));
    REQUIRE(strstr(contents + 10, "'<u4'"));
    write_text("out.npy", stale);
}

static void check_json(const char *path, bool succeeded, const char *last_key) {
    REQUIRE(is_stale(path) == !succeeded);
    if (!succeeded)
        return;
    size_t count;
    turns_pause(true);
    json_t *document = json_loads(read_file(path, &count), 0, NULL);
    REQUIRE(json_array_size(json_object_get(document, last_key)) >= 2);
    json_decref(document);
    turns_pause(false);
    write_text(path, stale);
}

static spw_status record_steps(spw_context *context, spw_array *const grids[2]) {
    const spw_kernel_options options = {.size = sizeof options,
                                        .include_dirs = (const char *[]){"headers", NULL}};
    spw_kernel *blend = NULL;
    spw_status status = spw_kernel_load(context, "source/blend.cl", NULL, &options, &blend);
    if (!status)
        status = spw_bind_int(blend, "n", CELLS);
    for (int step = 0; !status && step < STEPS; step++) {
        status = spw_bind_array(blend, "in", grids[step % 2]);
        if (!status)
            status = spw_bind_array(blend, "out", grids[1 - step % 2]);
        if (!status)
            status = spw_launch(blend, NULL);
    }
    return status;
}

/* Even after a failure, what can be read must be right. */
static spw_status read_back(spw_array *result) {
    void *data = NULL;
    spw_status status = spw_array_acquire(result, SPW_ACCESS_READ, &data);
    REQUIRE(status || !memcmp(data, expected, sizeof expected));
    return status ? status : spw_array_release(result);
}

static spw_status simulate(spw_context *context) {
    static uint32_t memory[CELLS];
    spw_array *grids[2] = {NULL, NULL};
    memcpy(memory, start, sizeof memory);
    spw_status status =
        spw_array_wrap(context, memory, SPW_TYPE_UINT32, 1, (const uint64_t[]){CELLS}, &grids[0]);
    if (!status)
        status = spw_array_like(grids[0], &grids[1]);
    if (!status)
        status = record_steps(context, grids);
    if (status)
        return status;
    spw_status saved = spw_array_save(grids[STEPS % 2], "out.npy");
    status = read_back(grids[STEPS % 2]);
    check_result(!saved);
    const spw_report *report = spw_context_report(context);
    REQUIRE(saved || (report->tiles > STEPS && report->passes <= STEPS));
    return saved ? saved : status;
}

bool run_library(void) {
    const spw_options options = {.size = sizeof options, .device = "cpu", .memory = 80 << 10};
    spw_context *context = NULL;
    spw_status status = spw_context_create(&options, &context);
    if (!status)
        status = simulate(context);
    /* The user must not be sent to look for a mistake of their own. */
    REQUIRE(status != SPW_ERROR_ARGUMENT && status != SPW_ERROR_SOURCE);
    REQUIRE(!status || *spw_error_message());
    spw_context_destroy(context);
    return !status;
}

static outcome call_command(void) {
    char line[] = "source/blend.cl in=in.npy n=in.size --steps 3 --swap in,out -o out=out.npy "
                  "--device cpu --memory 80K --host-memory 32K --report report.json "
                  "--trace trace.json -I headers";
    char *words[32] = {0}, *rest = line;
    for (size_t i = 0; rest; i++)
        words[i] = strsep(&rest, " ");
    REQUIRE(fflush(stderr) == 0 && truncate(MESSAGES, 0) == 0);
    return command_run(words);
}

bool run_command(void) {
    outcome result = call_command();
    size_t count;
    REQUIRE(fflush(stderr) == 0);
    bool explained = strstr(read_file(MESSAGES, &count), "spillway: error: ") != NULL;
    REQUIRE(result == (explained ? FAILURE : SUCCESS));
    check_result(!result);
    check_json("report.json", !result, "arrays");
    check_json("trace.json", !result, "traceEvents");
    return !result;
}
