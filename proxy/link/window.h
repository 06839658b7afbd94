/* How many bytes may be under way in one direction of a path: its rate times a short delay. */
#pragma once

#include "base/util.h"

struct window {
	uint64_t bytes;
	uint64_t in_flight; /* kept by the owner */
	uint64_t delivered; /* raised by the owner; reset with each sample */

	uint64_t bytes_per_ms;
	uint64_t shown_bytes_per_ms; /* the best that it has really delivered */
	uint64_t busy_ns, updated_ns;
	uint64_t sampled_ns; /* in all */
	bool measures, was_busy;
	bool is_private; /* set by the owner: only one communicator can wait in its queue */
};

/* `bits_per_s` is the rail's rate, or zero to measure it. */
void window_init(struct window *window, uint64_t bits_per_s);
/* For a rail beside others: it must show its rate before it is trusted with much. */
void window_start_small(struct window *window);
/* Call soon after `in_flight` changes. Only time with bytes in flight counts toward the rate. */
void window_update(struct window *window, uint64_t round_trip_ns, uint64_t now_ns);
/* Time without a connection says nothing about the rate. */
void window_pause(struct window *window);
uint32_t window_chunk_bytes(const struct window *window);
