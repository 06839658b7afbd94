/* Times and checks one call on every rank together. Errors are the library's or the device's. */
#pragma once

#include "tools/bench/device.h"
#include "tools/bench/settings.h"

#define WINDOW_BYTES (4 * MIB)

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
	struct device device;
	rail_options on_stream;
	char *window; /* WINDOW_BYTES of host memory, through which the GPU's is filled and checked
		       */
	struct measurement *gathered; /* one for each rank */
	bool saw_wrong;		      /* known without trusting the library */
};

/* The call has been laid out and the pattern prepared. Every rank gets the same result. */
int measure(struct rig *rig, bool in_place, struct measurement *result);
