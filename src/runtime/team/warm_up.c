/* Both sides of a request to warm up. The request has a line for each of its `fields`, and then the
 * kernel's code. It is also the key of its mark in the cache. */
#include "runtime/team/warm_up.h"

#include <dirent.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cache.h"
#include "base/child.h"
#include "base/files.h"
#include "base/libraries.h"
#include "base/sizes.h"
#include "source/compiler.h"
#include "source/generated.h"

enum fields {
    /* Empty if the device is not open. Its compiler's name is not known before then. */
    FIELD_COMPILER,
    FIELD_DEVICE,
    FIELD_ENTRY,
    FIELD_FLAGS,
    /* The grid's dimensions, cut and group size, and the bytes of each parameter; 0 is an array. */
    FIELD_NUMBERS,
    FIELD_COUNT
};

enum {
    SECONDS_TO_START = 2,
    SECONDS_TO_SERVE = 60,
    LOWEST_PRIORITY = 19,
    MOST_INSTANCES = 64,
    /* PoCL compiles a kernel once for tiles with fewer work-items in each dimension than this, and
     * once for other tiles. */
    LEAST_ITEMS_OF_LARGE_TILES = 1 << 16,
    /* With all scalars 0, a kernel has no elements, and writes at most a state for each lane. */
    BUFFER_BYTES = 1 << 16
};

static void write_device(const spw_device_info *info, text *out) {
    text_printf(out, "spillway %s|%s|%s|%s|%s", spw_version(), info->platform, info->name,
                info->version, info->driver);
}

/* ---- The library's side */

void warm_up_write(const kernel_description *kernel, const grid *grid, const device_facts *cpu,
                   const device *opened, text *request) {
    translation whole = generated_translate(kernel, &cpu->info, grid->cut);
    text_printf(request, "%s\n", opened ? opened->compiler : "");
    write_device(&cpu->info, request);
    text_printf(request, "\n%s\n%s\n%u %u", whole.request.entry, whole.request.flags,
                grid->dimensions, grid->cut);
    for (unsigned d = 0; d < 3; d++)
        text_printf(request, " %" PRIu64, grid->local[d]);
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        const spw_parameter *each = &kernel->parameters[i].info;
        text_printf(request, " %zu", each->kind == SPW_PARAMETER_ARRAY ? 0 : each->element_bytes);
    }
    text_printf(request, "\n%s", text_string(&whole.code));
    request->failed |= whole.code.failed;
    text_free(&whole.code);
}

bool warm_up_is_done(const text *request) {
    text mark = {0};
    bool found = cache_find(request, &mark);
    text_free(&mark);
    return found;
}

spw_status warm_up_start(const text *request) {
    text examiner = {0}, output = {0}, log = {0};
    child_end end = {0};
    spw_status status = text_status(request);
    if (!status)
        status = path_beside_this_code(EXAMINER_PATH, &examiner);
    if (!status)
        status = child_filter((const char *const[]){examiner.bytes, "warm-up", "", NULL},
                              SECONDS_TO_START, request->bytes, &output, &log, &end);
    if (!status && (end.timed_out || end.signal || end.code))
        status = fail(SPW_ERROR_FILE, "%s could not start a process to compile in", examiner.bytes);
    text_free(&examiner);
    text_free(&output);
    text_free(&log);
    return status;
}

/* ---- The examiner's side */

/* Linux before 5.9, which many clusters run, has no close_range. */
static spw_status close_inherited(void) {
    DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return fail_with_errno("list", "/proc/self/fd");
    for (const struct dirent *each; (each = readdir(listing));) {
        int descriptor = (int)strtol(each->d_name, NULL, 10);
        if (descriptor > STDERR_FILENO && descriptor != dirfd(listing))
            (void)close(descriptor);
    }
    (void)closedir(listing);
    return SPW_OK;
}

/* Leaves the parent nothing to wait for, whether a process or a pipe that was inherited. */
static spw_status go_to_background(void) {
    spw_status status = close_inherited();
    if (status)
        return status;
    pid_t child = fork();
    if (child != 0)
        _exit(child > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    (void)setpriority(PRIO_PROCESS, 0, LOWEST_PRIORITY);
    sigset_t none;
    sigemptyset(&none);
    (void)pthread_sigmask(SIG_SETMASK, &none, NULL);
    (void)signal(SIGALRM, SIG_DFL);
    (void)alarm(SECONDS_TO_SERVE);
    /* Listing the devices starts every driver, and NVIDIA's need not touch a card that is busy. */
    return setenv("CUDA_VISIBLE_DEVICES", "", 1) == 0 ? SPW_OK : fail_no_memory();
}

/* Each further opening of a PoCL device gives it another compiler name. So this opens the device
 * until it has the name that it has in the library's process. */
static spw_status open_cpu(const char *wanted, const char *compiler_name, device **opened) {
    device_list list = {0};
    const device_facts *cpu = NULL;
    spw_status status = device_list_language(&list, LANGUAGE_OPENCL);
    for (size_t i = 0; !status && !cpu && i < list.count; i++) {
        text name = {0};
        write_device(&list.items[i].info, &name);
        if (list.items[i].info.type == SPW_DEVICE_CPU && same_string(text_string(&name), wanted))
            cpu = &list.items[i];
        text_free(&name);
    }
    bool found = false;
    for (unsigned i = 0; !status && cpu && !found && i < MOST_INSTANCES; i++) {
        status = cpu->backend->open(cpu, NULL, (device_tracer){0}, opened);
        found = !status && (!*compiler_name || same_string((*opened)->compiler, compiler_name));
    }
    device_list_free(&list);
    return status || found ? status : fail(SPW_ERROR_NO_DEVICE, "there is no such CPU");
}

static spw_status launch_idly(device *cpu, device_program *program, char *numbers) {
    static const uint64_t zero = 0;
    grid shape = {.groups = {1, 1, 1}};
    shape.dimensions = (unsigned)strtoul(numbers, &numbers, 10);
    shape.cut = (unsigned)strtoul(numbers, &numbers, 10);
    for (unsigned d = 0; d < 3; d++)
        shape.local[d] = max_u64(strtoull(numbers, &numbers, 10), 1);
    if (shape.dimensions > 3 || shape.cut >= shape.dimensions)
        return fail(SPW_ERROR_ARGUMENT, "the request has no grid");
    shape.groups[shape.cut] = divide_up(LEAST_ITEMS_OF_LARGE_TILES, shape.local[shape.cut]);
    device_argument arguments[MAX_ARGUMENTS] = {0};
    device_tile tile = {program, &shape, .arguments = arguments};
    spw_status status = SPW_OK;
    while (!status && *numbers && tile.argument_count < MAX_ARGUMENTS) {
        device_argument *added = &arguments[tile.argument_count++];
        added->bytes = min_u64(strtoull(numbers, &numbers, 10), sizeof zero);
        added->kind = added->bytes ? SPW_PARAMETER_SCALAR : SPW_PARAMETER_ARRAY;
        added->value = added->bytes ? &zero : NULL;
        if (!added->bytes)
            status = cpu->hooks->allocate(cpu, BUFFER_BYTES, false, &added->buffer);
    }
    const uint64_t sizes[] = {1, shape.groups[shape.cut]};
    for (size_t i = 0; !status && i < COUNT_OF(sizes); i++) {
        tile.group_count = sizes[i];
        status = cpu->hooks->submit(cpu, &(command){COMMAND_LAUNCH, .tile = &tile, .name = ""});
    }
    return status ? status : cpu->hooks->wait(cpu, NULL);
}

static void leave_mark(const char *compiler_name, const char *other_lines) {
    text key = {0}, mark = {0};
    text_printf(&key, "%s%s", compiler_name, other_lines);
    text_printf(&mark, "warm");
    cache_keep(&key, &mark);
    text_free(&key);
    text_free(&mark);
}

static spw_status serve(const text *request) {
    text copy = {0};
    text_append(&copy, request->bytes, request->length);
    char *fields[FIELD_COUNT], *code = copy.bytes;
    for (size_t i = 0; i < FIELD_COUNT; i++)
        fields[i] = strsep(&code, "\n");
    if (!code)
        return fail(SPW_ERROR_ARGUMENT, "the request is cut short");
    device *cpu = NULL;
    program built;
    translation whole = {.request = {.path = "expression.cl",
                                     .entry = fields[FIELD_ENTRY],
                                     .flags = fields[FIELD_FLAGS]}};
    text_printf(&whole.code, "%s", code);
    spw_status status = open_cpu(fields[FIELD_DEVICE], fields[FIELD_COMPILER], &cpu);
    if (!status)
        status =
            compiler_build(&(compiler){cpu, &(spw_report){0}}, fields[FIELD_ENTRY], &whole, &built);
    if (!status)
        status = launch_idly(cpu, built.handle, fields[FIELD_NUMBERS]);
    if (status)
        return status;
    const char *other_lines = request->bytes + strlen(fields[FIELD_COMPILER]);
    leave_mark(cpu->compiler, other_lines);
    leave_mark("", other_lines);
    return SPW_OK;
}

spw_status warm_up_serve(void) {
    text request = {0};
    spw_status status = file_read_whole("/dev/stdin", GIB, &request);
    if (!status)
        status = go_to_background();
    if (status)
        return status;
    int lock = cache_lock(&request);
    /* Without a cache, there would be nowhere to leave the work. */
    if (lock >= 0 && !warm_up_is_done(&request))
        status = serve(&request);
    cache_unlock(lock);
    return status;
}
