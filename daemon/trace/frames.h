/* A growing run of bytes, for the frames of ipc/trace_stream.h. Zeroed is empty. */
#pragma once

#include "base/fault.h"
#include "ipc/trace_stream.h"

struct frames {
	char *data;
	size_t bytes, capacity;
	bool has_failed; /* memory ran out, and nothing has been added since */
};

/* These two return where the new bytes go, until the next call; or NULL. */
void *frames_extend(struct frames *frames, size_t bytes);
void *frames_add(struct frames *frames, struct trace_frame header);

void frames_append(struct frames *frames, const void *data, size_t bytes);
void frames_put(struct frames *frames, uint64_t node, enum trace_frame_kind kind, const void *body,
		size_t bytes);
/* Forgets the first `bytes`. */
void frames_consume(struct frames *frames, size_t bytes);
/* How many bytes the first frames take: as many frames as fit in `most`, but at least one. */
size_t frames_prefix(const struct frames *frames, size_t most);
void frames_clear(struct frames *frames);
