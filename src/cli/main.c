/* The `spillway` command: it picks the subcommand, and turns the outcome into an exit status. */
#include <stdio.h>

#include "base/settings.h"
#include "cli/commands/commands.h"
#include "cli/job/cluster.h"
#include "cli/job/signals.h"
#include "cli/output/report.h"

static const struct subcommand {
    const char *name;
    outcome (*perform)(char **words);
    const char *summary;
} commands[] = {
    {"run", command_run, "run kernels on arrays of any size"},
    {"plan", command_plan, "explain and forecast a run without making it"},
    {"infer", command_infer, "print the declaration that a kernel's code gives"},
    {"map", command_map, "compute an expression for every element"},
    {"reduce", command_reduce, "sum an expression, or find its extremes"},
    {"exec", command_exec, "run a CUDA or OpenCL program past the device, and show its memory"},
    {"check", command_check, "find the mistakes in an OpenCL program, on the host and in kernels"},
    {"devices", command_devices, "list the devices and their limits"},
    {"doctor", command_doctor, "find out why a device is missing or does not work"},
    {"probe", command_probe, "measure how much memory a device really gives, and how fast"},
};

static void print_usage(FILE *stream) {
    (void)fputs("Spillway runs OpenCL and CUDA kernels on data larger than the device.\n\n"
                "usage: spillway COMMAND [ARGUMENT ...]\n"
                "       spillway --help | --version\n\n",
                stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        (void)fprintf(stream, "  %-9s %s\n", commands[i].name, commands[i].summary);
    (void)fputs("\n`spillway COMMAND --help` describes a command.\n", stream);
}

static outcome dispatch(char **words) {
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (same_string(words[0], commands[i].name))
            return commands[i].perform(words + 1);
    if (same_string(words[0], "--version"))
        (void)printf("spillway %s\n", spw_version());
    else if (asks_for_help(words[0]) || same_string(words[0], "help"))
        print_usage(stdout);
    else
        return say_error(WRONG_COMMAND, "'%s' is no command; `spillway --help` lists them",
                         words[0]);
    return flush_standard_output();
}

int main(int count, char **words) {
    report_start_clock();
    if (count < 2) {
        print_usage(stderr);
        return WRONG_COMMAND;
    }
    /* The library and the command's own copy of `base` each keep a caller. */
    spw_set_caller(SPW_CALLER_COMMAND);
    set_current_caller(SPW_CALLER_COMMAND);
    /* The user's program must inherit the signals as the user's shell left them. */
    bool runs_program = same_string(words[1], "exec") || same_string(words[1], "check");
    outcome result = runs_program ? SUCCESS : signals_install();
    if (!result && (same_string(words[1], "run") || same_string(words[1], "map") ||
                    same_string(words[1], "reduce")))
        result = cluster_join(words + 1);
    if (!result)
        result = dispatch(words + 1);
    result = cluster_leave(result);
    status_line_clear();
    if (signals_interrupted())
        signals_die_interrupted();
    return (int)result;
}
