/* Which directory holds the sockets of this user's daemon. The library and railctl agree on it. */
#pragma once

#include <limits.h>

#include "base/fault.h"

enum run_dir_kind {
	RUN_DIR_CHOSEN, /* by the caller or by RAIL_DIR */
	RUN_DIR_SYSTEM,
	RUN_DIR_PER_USER, /* which may not exist yet */
};

/* Returns the kind, or an error. `chosen` may be NULL. */
int run_dir_find(const char *chosen, char dir[PATH_MAX], struct fault *fault);
