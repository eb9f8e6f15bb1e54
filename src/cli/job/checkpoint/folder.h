/* The folder of a checkpoint: its lock, and the names in it that are Spillway's. */
#ifndef SPW_CLI_JOB_CHECKPOINT_FOLDER_H
#define SPW_CLI_JOB_CHECKPOINT_FOLDER_H

#include "base/files.h"
#include "cli/output/messages.h"

#define MANIFEST_NAME "checkpoint.json"

/* A zeroed folder is closed. */
typedef struct checkpoint_folder {
    const char *path;
    char absolute[PATH_MAX];
    file lock;
    bool is_new;
} checkpoint_folder;

/* Makes the folder if need be, and fails if another run has it. Close it after a failure too. */
outcome folder_open(checkpoint_folder *self, const char *path);
/* A folder that was made for this run goes again if it is empty. */
void folder_close(checkpoint_folder *self);

outcome folder_path(const checkpoint_folder *self, const char *name, char path[PATH_MAX]);
/* The path of an array in slot 0 or 1. */
outcome folder_array_path(const checkpoint_folder *self, unsigned slot, const char *array,
                          char path[PATH_MAX]);
/* Whether an absolute path has one of the names that checkpoints use in this folder. */
bool folder_owns(const checkpoint_folder *self, const char *destination);

/* Replaces the JSON file, once the folder's other names are on the disk, and waits for that too. */
outcome folder_commit(const checkpoint_folder *self, const char *manifest);

#endif
