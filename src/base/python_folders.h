/* The folders in which pip installs packages, some of which hold vendors' libraries. */
#ifndef SPW_BASE_PYTHON_FOLDERS_H
#define SPW_BASE_PYTHON_FOLDERS_H

#include "base/status.h"

/* Calls `visit` for each folder, until it fails. A folder may come twice, or not exist. */
MUST_CHECK spw_status python_folders_visit(spw_status (*visit)(void *user, const char *folder),
                                           void *user);

#endif
