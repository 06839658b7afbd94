/* The files of a trace: PREFIX.json and PREFIX.RANK.et. */
#pragma once

#include <stdio.h>

#include "tools/trace/recording.h"

struct outputs {
	const char *prefix;
	bool has_timeline, has_chakra;
	bool gzip, group_deps, may_replace;
};

/* Before recording, so that no trace is made in vain. */
int outputs_check(const struct outputs *outputs, struct fault *fault);
/* The recording has been arranged. A file that could not be finished is removed. */
int outputs_write(const struct outputs *outputs, const struct recording *recording,
		  struct fault *fault);

/* timeline.c. Errors of the stream are the caller's to find. */
int timeline_write(FILE *stream, const struct recording *recording);
/* execution.c */
struct chakra_writer;
int execution_write(struct chakra_writer *writer, const struct job_rank *rank, bool group_deps,
		    struct fault *fault);
/* summary.c */
void summary_print(const struct recording *recording, const struct outputs *outputs, bool as_json);
