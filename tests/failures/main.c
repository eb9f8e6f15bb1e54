/*     fail_in_turn library|stores|command|dataset memory|device|file|cache [FIRST_TURN]
 *
 * `cache` fails file calls too, in runs that start with an empty compile cache. The run is
 * a typical one: a stencil with a header and a macro, streamed, with several steps a pass.
 * `dataset` only copies a chunked HDF5 dataset within its file. */
#include <dirent.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hdf5_module.h"
#include "cli/commands/commands.h"
#include "turns.h"

/* The file to which `stderr` appends. */
#define MESSAGES "messages"

enum {
    CELLS = 12 << 10,
    STEPS = 3,
    MOST_FILE_BYTES = 1 << 17,
    LEAST_FAILED_RUNS = 3
};

static call_kind failing_kind;
static atomic_long calls, failing_call;
static atomic_bool is_paused; /* for the test's own calls, which are neither counted nor failed */
static const char *_Atomic failed_function;
static _Atomic uint64_t stored_cells;
static int open_stores;

bool is_its_turn(call_kind kind, const char *function) {
    if (kind != failing_kind || is_paused || ++calls != failing_call)
        return false;
    failed_function = function;
    return true;
}

/* A failed requirement aborts, and the turn tells how to repeat it. */
static void name_the_turn(int signal_number) {
    (void)signal_number;
    (void)dprintf(STDERR_FILENO, "turn %ld failed %s\n", (long)failing_call,
                  failed_function ? failed_function : "nothing");
}

static const char source[] =
    "#include \"factor.h\"\n"
    "// spillway: read in[i0-1 ... i0+1], overwrite out[i0]\n"
    "kernel void blend(global const uint *in, global uint *out, long n) {\n"
    "    long i = get_global_id(0);\n"
    "    out[i] = i && i < n - 1 ? in[i - 1] + FACTOR * in[i + 1] : 7;\n"
    "}\n";
static const char stale[] = "an earlier result";

static uint32_t start[CELLS], expected[CELLS];

static void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0);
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

/* Writes the inputs, and stale outputs, into the current folder. */
static void prepare_folder(void) {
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
    is_paused = true;
    json_t *document = json_loads(read_file(path, &count), 0, NULL);
    REQUIRE(json_array_size(json_object_get(document, last_key)) >= 2);
    json_decref(document);
    is_paused = false;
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

static bool read_start(void *user, const uint64_t *first, const uint64_t *count, void *to,
                       const char **why) {
    (void)user;
    (void)why;
    memcpy(to, start + *first, *count * sizeof *start);
    return true;
}

static bool write_result(void *user, const uint64_t *first, const uint64_t *count, const void *from,
                         const char **why) {
    (void)user;
    (void)why;
    REQUIRE(!memcmp(from, expected + *first, *count * sizeof *expected));
    stored_cells += *count;
    return true;
}

static void close_store(void *user) {
    (void)user;
    open_stores--;
}

static spw_status simulate_between_stores(spw_context *context) {
    const spw_store store = {
        sizeof store,       .type = SPW_TYPE_UINT32, .rank = 1,           (const uint64_t[]){CELLS},
        .read = read_start, .write = write_result,   .close = close_store};
    spw_array *grids[2] = {NULL, NULL};
    spw_snapshot *snapshot = NULL;
    stored_cells = 0;
    open_stores++;
    spw_status status = spw_array_open(context, &store, &grids[0]);
    if (!status)
        status = spw_array_like(grids[0], &grids[1]);
    if (!status)
        status = record_steps(context, grids);
    open_stores += !status;
    if (!status)
        status = spw_snapshot_create_in(grids[STEPS % 2], &store, &snapshot);
    if (!status)
        status = spw_snapshot_add(snapshot, &(spw_output){grids[STEPS % 2], .path = "out.npy"});
    if (!status)
        status = spw_snapshot_save(snapshot);
    check_result(!status);
    REQUIRE(status || stored_cells == CELLS);
    return status;
}

/* A run returns whether it succeeded, having required the right result or else a clean failure. */
static bool run_in_context(spw_status (*work)(spw_context *)) {
    const spw_options options = {.size = sizeof options, .device = "cpu", .memory = 80 << 10};
    spw_context *context = NULL;
    spw_status status = spw_context_create(&options, &context);
    if (!status)
        status = work(context);
    /* The user must not be sent to look for a mistake of their own. */
    REQUIRE(status != SPW_ERROR_ARGUMENT && status != SPW_ERROR_SOURCE);
    REQUIRE(!status || *spw_error_message());
    spw_context_destroy(context);
    REQUIRE(open_stores == 0);
    return !status;
}

static bool run_library(void) {
    return run_in_context(simulate);
}

static bool run_stores(void) {
    return run_in_context(simulate_between_stores);
}

static bool run_command(void) {
    char line[] = "source/blend.cl in=in.npy n=in.size --steps 3 --swap in,out -o out=out.npy "
                  "--device cpu --memory 80K --host-memory 32K --report report.json "
                  "--trace trace.json -I headers";
    char *words[32] = {0}, *rest = line;
    for (size_t i = 0; rest; i++)
        words[i] = strsep(&rest, " ");
    REQUIRE(fflush(stderr) == 0 && truncate(MESSAGES, 0) == 0);
    outcome result = command_run(words);
    size_t count;
    REQUIRE(fflush(stderr) == 0);
    bool explained = strstr(read_file(MESSAGES, &count), "spillway: error: ") != NULL;
    REQUIRE(result == (explained ? FAILURE : SUCCESS));
    check_result(!result);
    check_json("report.json", !result, "arrays");
    check_json("trace.json", !result, "traceEvents");
    return !result;
}

/* Makes a file with a chunked dataset, which the library can only do by example. */
static void write_dataset(void) {
    const hdf5_array array = {SPW_TYPE_UINT32, 1, {CELLS}, .storage.chunk_shape = {1000}};
    const hdf5_module *module;
    hdf5_opened opened;
    const char *why;
    file output;
    is_paused = true;
    REQUIRE(!hdf5_module_load(source, "d.h5", &module));
    REQUIRE(!file_adopt(open("d.h5", O_RDWR | O_CREAT | O_TRUNC, 0600), "make", "d.h5", &output));
    REQUIRE(!module->create(&output, "/x", &array, &opened));
    REQUIRE(module->write(opened.dataset, (uint64_t[]){0}, array.shape, start, &why));
    REQUIRE(!module->close(opened.dataset));
    file_close(&output);
    is_paused = false;
}

static void check_dataset_copy(spw_context *context, const char *path, bool was_saved) {
    static uint32_t found[CELLS];
    spw_array *array = NULL;
    REQUIRE((spw_array_load(context, path, NULL, &array) == SPW_OK) == was_saved);
    REQUIRE(!array || (spw_array_read(array, 0, sizeof found, found) == SPW_OK &&
                       !memcmp(found, start, sizeof found)));
}

static bool run_dataset(void) {
    const spw_options options = {.size = sizeof options, .device = "cpu"};
    spw_context *context = NULL;
    spw_array *chunked = NULL, *plain = NULL;
    write_dataset();
    REQUIRE(directory_create("cache"));
    is_paused = true;
    REQUIRE(!spw_context_create(&options, &context));
    REQUIRE(!spw_array_load(context, "in.npy", NULL, &plain));
    is_paused = false;
    spw_status status = spw_array_save(plain, "d.h5:/plain");
    const bool has_plain = !status;
    if (!status)
        status = spw_array_load(context, "d.h5:/plain", NULL, &plain);
    if (!status)
        status = spw_array_load(context, "d.h5:/x", NULL, &chunked);
    if (!status)
        status = spw_arrays_save((spw_output[]){{chunked, "d.h5:/a", SPW_FORMAT_BY_NAME},
                                                {plain, "d.h5:/b", SPW_FORMAT_BY_NAME}},
                                 2);
    REQUIRE(status != SPW_ERROR_ARGUMENT && (!status || *spw_error_message()));
    is_paused = true;
    check_dataset_copy(context, "d.h5:/x", true);
    check_dataset_copy(context, "d.h5:/plain", has_plain);
    check_dataset_copy(context, "d.h5:/a", !status);
    check_dataset_copy(context, "d.h5:/b", !status);
    spw_context_destroy(context);
    is_paused = false;
    return !status;
}

static long count_entries(const char *folder, const char *prefix) {
    DIR *listing = opendir(folder);
    long count = 0;
    REQUIRE(listing);
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;)
        count += starts_with(entry->d_name, prefix);
    REQUIRE(closedir(listing) == 0);
    return count;
}

static bool has_cpu_device(void) {
    spw_device_list *list = NULL;
    bool found = false;
    REQUIRE(spw_device_list_create(&list) == SPW_OK);
    for (size_t i = 0; spw_device_list_get(list, i); i++)
        found |= spw_device_list_get(list, i)->type == SPW_DEVICE_CPU;
    spw_device_list_destroy(list);
    return found;
}

/* Returns whether the run succeeded. Turn 0 fails nothing. */
static bool take_turn(bool (*run)(void), long turn) {
    long blocks = blocks_held, objects = objects_held, files = count_entries("/proc/self/fd", "");
    calls = 0;
    failing_call = turn;
    failed_function = NULL;
    bool succeeded = run();
    REQUIRE(succeeded || failed_function);
    REQUIRE(blocks_held == blocks);
    REQUIRE(objects_held == objects);
    REQUIRE(count_entries("/proc/self/fd", "") == files);
    REQUIRE(count_entries(".", ".spillway") + count_entries("cache", ".spillway") == 0);
    return succeeded;
}

static void take_turns(bool (*run)(void), long first, bool empties_cache) {
    /* The first run loads the driver, which stays, and fills the cache. */
    REQUIRE(run());
    long failures = 0, turn = first;
    for (bool failed_a_call = true; failed_a_call;) {
        if (empties_cache) {
            remove_tree("cache");
            REQUIRE(mkdir("cache", 0700) == 0);
        }
        failures += !take_turn(run, turn++);
        failed_a_call = failed_function != NULL;
        /* Whatever the failure left in the cache must do no harm. */
        if (empties_cache)
            REQUIRE(take_turn(run, 0));
    }
    (void)printf("%ld turns, of which %ld ended in an error\n", turn - first, failures);
    REQUIRE(take_turn(run, 0) && (first > 1 || failures >= LEAST_FAILED_RUNS));
}

int main(int count, char **words) {
    char folder[64];
    REQUIRE(count >= 3 &&
            sigaction(SIGABRT, &(struct sigaction){.sa_handler = name_the_turn}, NULL) == 0);
    if (!has_cpu_device())
        return SKIPPED;
    /* The driver's own cache goes by the header's path, so the name stays the same. */
    (void)snprintf(folder, sizeof folder, "turns-%s-%s", words[1], words[2]);
    if (access(folder, F_OK) == 0)
        remove_tree(folder);
    REQUIRE(mkdir(folder, 0700) == 0 && chdir(folder) == 0);
    REQUIRE(!setenv("SPILLWAY_CACHE_DIR", "cache", 1) && !setenv("SPILLWAY_SCRATCH_DIR", ".", 1));
    /* Not freopen, which would take the sanitizers' reports along. */
    REQUIRE((stderr = fopen(MESSAGES, "a")) != NULL);
    failing_kind = !strcmp(words[2], "memory")   ? CALL_MEMORY
                   : !strcmp(words[2], "device") ? CALL_DEVICE
                                                 : CALL_FILE;
    prepare_folder();
    take_turns(!strcmp(words[1], "command")   ? run_command
               : !strcmp(words[1], "stores")  ? run_stores
               : !strcmp(words[1], "dataset") ? run_dataset
                                              : run_library,
               count > 3 ? strtol(words[3], NULL, 10) : 1, !strcmp(words[2], "cache"));
    REQUIRE(chdir("..") == 0);
    remove_tree(folder);
    return 0;
}
