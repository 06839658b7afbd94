/* Rank 0's output: nccl-tests' table, JSON, or both. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "tools/bench/measure.h"

struct report {
	const struct settings *settings;
	int ranks;
	const char *gpu_name; /* NULL on host memory */
	FILE *file;	      /* -J */
	json_t *rows;	      /* NULL unless JSON is wanted */
	uint64_t wrong;
	double busbw_sum;
	uint64_t busbw_count;
};

/* Errors have been printed. */
int report_begin(struct report *report, const struct settings *settings, int ranks,
		 const char *gpu_name);
/* `in_place` is NULL for an operation with no such form. */
void report_row(struct report *report, const struct call *call,
		const struct measurement *out_of_place, const struct measurement *in_place);
/* A count of wrong values, or a sign that nothing was checked. */
void report_print_wrong(const struct report *report, uint64_t wrong);
json_t *report_wrong_as_json(const struct report *report, uint64_t wrong);
int report_end(struct report *report);
/* Accepts a report that is zeroed, or was never ended. */
void report_release(struct report *report);
