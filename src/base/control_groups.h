/* Linux's control groups, through which containers and batch systems limit a process's memory. */
#ifndef SPW_BASE_CONTROL_GROUPS_H
#define SPW_BASE_CONTROL_GROUPS_H

#include <stdint.h>

/* The memory that this process's control groups leave it, or UINT64_MAX if they set no limit.
 * `root` is the folder that holds proc and sys, which is "" except in tests. */
uint64_t control_group_room(const char *root);

#endif
