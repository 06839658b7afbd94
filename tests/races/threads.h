/* Runs a scenario with its daemons and ranks as threads of one process. */
#pragma once

#include "tests/system/harness/job.h"

/* Returns that process once it has ended. Unless `may_fail`, it must have ended well. */
const struct process *threads_run(const struct scenario *scenario, bool may_fail);
