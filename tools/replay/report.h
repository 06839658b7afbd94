/* What rank 0 prints at the end of a replay, on standard output. */
#pragma once

#include "tools/replay/schedule.h"
#include "tools/replay/traces.h"

/* `tallies` has one for each rank, or is NULL if the traces were only checked. */
void report_text(const struct traces *traces, const struct tally *tallies);
int report_json(const struct traces *traces, const struct tally *tallies, struct fault *fault);
