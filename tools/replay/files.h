/* Finds the files of a set of traces, and names their nodes in errors. */
#pragma once

#include <limits.h>

#include "base/fault.h"

/* The number of ranks, if PREFIX.RANK.et or .et.gz is there for each. Otherwise negative. */
int files_count(const char *prefix, struct fault *fault);
int files_find(const char *prefix, uint32_t rank, char path[PATH_MAX], struct fault *fault);

/* Appends "run.1.et, offset 57: node 4 'name'". It reads the file again, so that ids, names and
 * offsets take no memory in a run that goes well. */
void files_name_node(const char *prefix, uint32_t rank, uint32_t step, struct fault *fault);
/* Sets the fault to the node's name, a space and the complaint. Returns `code`. */
int files_blame(const char *prefix, uint32_t rank, uint32_t step, struct fault *fault, int code,
		const char *format, ...) PRINTF_LIKE(6, 7);
