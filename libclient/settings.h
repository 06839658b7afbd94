/* A client's settings: its options, then the environment, then the defaults. */
#pragma once

#include <railyard/rail.h>
#include <stdbool.h>

struct settings {
	const char *job;
	uint32_t weight;
	bool is_unnamed, claims, exact;
	uint64_t timeout_ns;
	uint64_t slice_bytes;
};

int settings_read(struct settings *settings, const rail_attach_options *options);
