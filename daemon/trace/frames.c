#include "daemon/trace/frames.h"

#include <stdlib.h>

void *frames_extend(struct frames *frames, size_t bytes)
{
	if (!frames->has_failed && (!frames->data || bytes > frames->capacity - frames->bytes)) {
		size_t capacity = MAX(2 * frames->capacity, frames->bytes + bytes + KIB);
		char *larger = realloc(frames->data, capacity);

		frames->has_failed = !larger;
		if (larger) {
			frames->data = larger;
			frames->capacity = capacity;
		}
	}
	if (frames->has_failed)
		return NULL;
	frames->bytes += bytes;
	return frames->data + frames->bytes - bytes;
}

void *frames_add(struct frames *frames, struct trace_frame header)
{
	struct trace_frame *frame = frames_extend(frames, sizeof(header) + header.bytes);

	if (!frame)
		return NULL;
	*frame = header;
	return frame + 1;
}

void frames_append(struct frames *frames, const void *data, size_t bytes)
{
	void *room = bytes ? frames_extend(frames, bytes) : NULL;

	if (room)
		memcpy(room, data, bytes);
}

void frames_put(struct frames *frames, uint64_t node, enum trace_frame_kind kind, const void *body,
		size_t bytes)
{
	void *room = frames_add(
		frames,
		(struct trace_frame){ .node = node, .kind = kind, .bytes = (uint32_t)bytes });

	if (room && bytes)
		memcpy(room, body, bytes);
}

void frames_consume(struct frames *frames, size_t bytes)
{
	frames->bytes -= bytes;
	if (bytes && frames->bytes)
		memmove(frames->data, frames->data + bytes, frames->bytes);
}

size_t frames_prefix(const struct frames *frames, size_t most)
{
	size_t at = 0;

	while (at < frames->bytes) {
		const struct trace_frame *frame = (const void *)(frames->data + at);
		size_t end = at + sizeof(*frame) + frame->bytes;

		if (at && end > most)
			break;
		at = end;
	}
	return at;
}

void frames_clear(struct frames *frames)
{
	free(frames->data);
	*frames = (struct frames){ 0 };
}
