/* The subcommands. Each gets the words behind its name, ended by NULL, and may change them. */
#ifndef SPW_CLI_COMMANDS_COMMANDS_H
#define SPW_CLI_COMMANDS_COMMANDS_H

#include "cli/output/messages.h"

outcome command_check(char **words);
outcome command_devices(char **words);
outcome command_doctor(char **words);
outcome command_exec(char **words);
outcome command_infer(char **words);
outcome command_plan(char **words);
outcome command_probe(char **words);
outcome command_map(char **words);
outcome command_reduce(char **words);
outcome command_run(char **words);

/* Reads what `spillway devices --json` printed on another machine. The list ends with NULL, and is
 * one allocation with its devices. Free it after a failure too. */
outcome recorded_devices_read(const char *path, const spw_device_info ***list);

#endif
