/*
 * A communicator's staging memory. A block serves one line of work at a time, whose own order keeps
 * its users apart; once they have all ended, any other may have it.
 */
#pragma once

#include "libclient/comm.h"
#include "libclient/device/memory.h"

/* Work that the driver runs in order: a stream's, or what one capture took from a stream. */
struct line {
	struct device *device;
	uint64_t stream;
	uint64_t capture;
	bool is_captured;
};

static inline bool line_equal(const struct line *a, const struct line *b)
{
	return a->device == b->device && a->stream == b->stream && a->capture == b->capture &&
	       a->is_captured == b->is_captured;
}

enum staging_kind {
	STAGING_DEVICE,	 /* a struct device_memory */
	STAGING_PINNED,	 /* a struct pinned_memory, as the next is */
	STAGING_SCRATCH, /* the start of the site's scratch, which a loan guards in place of a line
			  */
	STAGING_KINDS,
};

struct staging {
	pthread_mutex_t lock; /* never held in a call to the driver */
	struct list blocks;
};

void staging_init(struct staging *staging);
void staging_clear(struct staging *staging);
/* Yields a reference. The caller alone is queueing work on the line. */
int staging_take(struct staging *staging, struct rail_comm *comm, const struct line *line,
		 enum staging_kind kind, uint64_t bytes, struct resource **memory);
