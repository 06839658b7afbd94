/* Asks the daemon for a trace, and reads it until it ends. */
#pragma once

#include "tools/trace/recording.h"

struct capture_order {
	const char *dir, *job;
	const char *tenant; /* or NULL */
	int64_t uid;	    /* or -1 */
	unsigned timeout_s;
	uint64_t duration_ns; /* or NEVER */
};

/*
 * Fails only if the trace never began; after that it ends with what there is. From then on SIGINT
 * and SIGTERM stay blocked, so that a second one does not spoil the files.
 */
int capture(const struct capture_order *order, struct recording *recording, struct fault *fault);
