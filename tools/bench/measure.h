/* Times and checks one call on every rank together. Errors are the library's. */
#pragma once

#include "tools/bench/settings.h"

struct measurement {
	double time_us;
	uint64_t wrong; /* elements */
};

/* One rank's equipment. */
struct rig {
	const struct settings *settings;
	struct call call;
	struct pattern pattern;
	char *buffers[2];
	struct measurement *gathered; /* one for each rank */
	bool saw_wrong;		      /* known without trusting the library */
};

/* The call has been laid out and the pattern prepared. Every rank gets the same result. */
int measure(struct rig *rig, bool in_place, struct measurement *result);
