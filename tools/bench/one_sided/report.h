/* The one-sided operations' part of rank 0's output. */
#pragma once

#include "tools/bench/one_sided/tally.h"
#include "tools/bench/report.h"

/* The settings that the operation has a use for, or NULL without memory. */
json_t *report_parameters(const struct settings *settings);
void report_tally_header(const struct settings *settings, int ranks);
void report_tally(struct report *report, const char *name, uint64_t size,
		  const struct tally *tally);
