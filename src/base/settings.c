#include "base/settings.h"

#include <string.h>

/* Where Python's spellings take a value. */
#define HOLE "..."

/* The only place in the library that may spell a flag of the command. The columns follow
 * spw_caller: C, Python, the command. */
static const char *const spellings[SETTING_COUNT][SPW_CALLER_COMMAND + 1] = {
    [SETTING_DEVICE] = {"spw_options.device", "Context(device=...)", "--device"},
    [SETTING_MEMORY] = {"spw_options.memory", "Context(memory=...)", "--memory"},
    [SETTING_HOST_MEMORY] = {"spw_options.host_memory", "Context(host_memory=...)",
                             "--host-memory"},
    [SETTING_GLOBAL] = {"spw_launch_options.global", "Grid(global_size=...)", "--global"},
    [SETTING_LOCAL] = {"spw_launch_options.local", "Grid(local_size=...)", "--local"},
    [SETTING_PAD] = {"spw_launch_options.pad", "Grid(pad=True)", "--pad"},
    [SETTING_SHARED] = {"spw_launch_options.shared_bytes", "Grid(shared_bytes=...)", "--shared"},
    [SETTING_NARROW_INDICES] = {"spw_launch_options.allow_narrow_indices",
                                "Grid(allow_narrow_indices=True)", "--allow-narrow-indices"},
    [SETTING_ACCESS] = {"spw_kernel_options.access", "access=...", "--access"},
    [SETTING_DEFINES] = {"spw_kernel_options.defines", "defines=...", "-D"},
    [SETTING_INCLUDE_DIRS] = {"spw_kernel_options.include_dirs", "include_dirs=...", "-I"},
    [SETTING_LANES] = {"spw_formula.lanes", "lanes=...", "--lanes"},
    [SETTING_AXIS] = {"spw_formula.axes", "axis=...", "--axis"},
    [SETTING_VERIFY] = {"spw_verify", "Launch.verify", "--verify"},
    [SETTING_TRUST] = {"spw_kernel_options.trust", "Context.kernel(trust=True)", "--trust"},
    [SETTING_MPI] = {"spw_mpi_attach", "spw_mpi_attach", "--mpi"},
    [ADVICE_CAST] = {"convert it, for example with spw_load_options.cast",
                     "convert it, for example with astype or Context.load(dtype=...)",
                     "convert it, for example with --cast"},
    [ADVICE_SWAP] = {"bind them the other way round for every second launch",
                     "bind them the other way round for every second launch", "--swap"},
    [ADVICE_RAW] = {"load it with SPW_FORMAT_RAW", "load it with a dtype and offset=0",
                    "bind it as raw:FILE"},
    [ADVICE_BIND_LOCAL] = {"bind a local pointer with spw_bind_local",
                           "give a local pointer its number of elements, as in NAME=COUNT",
                           "bind a local pointer, as in NAME=local:COUNT"},
    [ADVICE_NO_SAMPLE] = {"spw_dry_options.skip_sample plans without one", "plan without one",
                          "--no-sample plans without one"},
    [ADVICE_LIST_DEVICES] = {"spw_device_list_create", "spillway.devices()", "`spillway devices`"},
    [ADVICE_RECORD_DEVICE] = {"record it again with spw_device_list_get", "record it again",
                              "record it again with `spillway devices --json`"},
    [ADVICE_LONGER_TIMEOUT] = {"reboot or update the driver; on a slow machine, raise "
                               "spw_doctor_options.timeout_seconds",
                               "reboot or update the driver",
                               "reboot or update the driver; on a slow machine, raise --timeout"},
};

static _Thread_local spw_caller current = SPW_CALLER_C;

spw_caller set_current_caller(spw_caller caller) {
    spw_caller before = current;
    current = caller == SPW_CALLER_PYTHON || caller == SPW_CALLER_COMMAND ? caller : SPW_CALLER_C;
    return before;
}

spw_caller current_caller(void) {
    return current;
}

const char *setting_name(setting which) {
    return spellings[which][current];
}

void setting_with_value(setting which, const char *value, bool is_quoted, text *out) {
    const char *quote = !is_quoted ? "" : current == SPW_CALLER_COMMAND ? "'" : "\"";
    const char *name = setting_name(which), *hole = strstr(name, HOLE);
    const char *joint = current == SPW_CALLER_COMMAND ? " " : " = ";
    text_append(out, name, hole ? (size_t)(hole - name) : strlen(name));
    text_printf(out, "%s%s%s%s%s", hole ? "" : joint, quote, value, quote,
                hole ? hole + strlen(HOLE) : "");
}
