/* The framing of the stream transport. Owning proxy thread only. */
#include "proxy/transport/tcp_stream.h"

#include <errno.h>
#include <string.h>

#define COPY_BYTES 512 /* a body this short is cheaper to copy than to gather */
/* Read past the present record while a chunk may follow, since that much of it is copied twice. */
#define LOOK_AHEAD_BYTES (8 * KIB)
#define LONGEST_FRAME_RECORD ((size_t)2 * CACHE_LINE + TRANSPORT_FRAME_BYTES)

void tcp_output_init(struct tcp_output *output)
{
	output->first = output->count = output->staged_bytes = 0;
}

static void add_part(struct tcp_output *output, const void *data, size_t bytes)
{
	if (output->count > output->first) {
		struct iovec *last = &output->parts[output->count - 1];

		if ((char *)last->iov_base + last->iov_len == data) {
			last->iov_len += bytes;
			return;
		}
	}
	output->parts[output->count++] = (struct iovec){ (void *)data, bytes };
}

/* Copies the bytes, or with NULL zeros. */
static void stage(struct tcp_output *output, const void *data, size_t bytes)
{
	char *at = output->staged + output->staged_bytes;

	if (!bytes)
		return;
	if (data)
		memcpy(at, data, bytes);
	else
		memset(at, 0, bytes);
	add_part(output, at, bytes);
	output->staged_bytes += (uint32_t)bytes;
}

static uint32_t header_bytes(struct tcp_record record)
{
	return record.bytes & TCP_RECORD_CHUNK ? CACHE_LINE : sizeof(record);
}

bool tcp_output_add(struct tcp_output *output, struct tcp_record record, const void *head,
		    size_t head_bytes, const void *body, size_t body_bytes)
{
	size_t most_staged = (size_t)2 * CACHE_LINE + head_bytes + COPY_BYTES;

	if (output->count + 3 > TCP_OUTPUT_PARTS ||
	    output->staged_bytes + most_staged > TCP_OUTPUT_BYTES)
		return false;
	stage(output, &record, sizeof(record));
	stage(output, NULL, header_bytes(record) - sizeof(record));
	stage(output, head, head_bytes);
	if (body_bytes <= COPY_BYTES)
		stage(output, body, body_bytes);
	else
		add_part(output, body, body_bytes);
	stage(output, NULL, -(header_bytes(record) + head_bytes + body_bytes) % CACHE_LINE);
	return true;
}

bool tcp_output_gather(struct tcp_output *output, struct msghdr *message)
{
	message->msg_iov = output->parts + output->first;
	message->msg_iovlen = output->count - output->first;
	return message->msg_iovlen > 0;
}

void tcp_output_advance(struct tcp_output *output, size_t bytes)
{
	for (; output->first < output->count; output->first++) {
		struct iovec *part = &output->parts[output->first];

		if (bytes < part->iov_len) {
			part->iov_base = (char *)part->iov_base + bytes;
			part->iov_len -= bytes;
			return;
		}
		bytes -= part->iov_len;
	}
	output->first = output->count = output->staged_bytes = 0;
}

void tcp_input_init(struct tcp_input *input)
{
	input->begin = input->end = input->target_bytes = 0;
}

/* The next record's header, and the offset of its bytes; zero if the header is not all there. */
static uint32_t peek(const struct tcp_input *input, struct tcp_record *record)
{
	uint32_t start = (uint32_t)round_up(input->begin, CACHE_LINE);

	if (start + sizeof(*record) > input->end)
		return 0;
	memcpy(record, input->buffer + start, sizeof(*record));
	start += header_bytes(*record);
	return start <= input->end ? start : 0;
}

static void compact(struct tcp_input *input)
{
	uint32_t shift = input->begin - input->begin % CACHE_LINE;

	if (round_up(input->begin, CACHE_LINE) < input->end &&
	    input->begin + LONGEST_FRAME_RECORD <= TCP_INPUT_BYTES)
		return;
	memmove(input->buffer + input->begin - shift, input->buffer + input->begin,
		input->end - input->begin);
	input->begin -= shift;
	input->end -= shift;
}

size_t tcp_input_scatter(struct tcp_input *input, bool expects_writes, struct msghdr *message)
{
	size_t limit = TCP_INPUT_BYTES;

	compact(input);
	if (expects_writes || input->target_bytes) {
		struct tcp_record record;
		uint32_t start = peek(input, &record);

		limit = MIN(limit, (start ? start + record.bytes : input->end) + LOOK_AHEAD_BYTES);
	}
	input->parts[0] =
		(struct iovec){ input->target_bytes ? input->target : NULL, input->target_bytes };
	input->parts[1] = (struct iovec){ input->buffer + input->end, limit - input->end };
	message->msg_iovlen = input->target_bytes ? 2 : 1;
	message->msg_iov = input->parts + 2 - message->msg_iovlen;
	return input->target_bytes + limit - input->end;
}

bool tcp_input_is_midway(const struct tcp_input *input)
{
	return input->target_bytes || round_up(input->begin, CACHE_LINE) < input->end;
}

static int take_chunk(struct tcp_input *input, struct tcp_record record, uint32_t start,
		      struct transport_conn *conn)
{
	uint32_t bytes = record.bytes & ~TCP_RECORD_CHUNK;
	uint32_t present = MIN(bytes, input->end - start);
	char *target = conn->upcalls->locate(conn->owner, record.tag, bytes);

	if (!target)
		return -EPROTO;
	memcpy(target, input->buffer + start, present);
	if (present == bytes) {
		input->begin = start + bytes;
		conn->upcalls->landed(conn->owner, record.tag);
		return 0;
	}
	input->target = target + present;
	input->target_bytes = bytes - present;
	input->tag = record.tag;
	input->begin = input->end = bytes % CACHE_LINE;
	return 0;
}

int tcp_input_advance(struct tcp_input *input, size_t bytes, struct transport_conn *conn,
		      const bool *stop)
{
	uint32_t direct = (uint32_t)MIN(bytes, input->target_bytes), start;
	struct tcp_record record;

	input->end += (uint32_t)(bytes - direct);
	if (direct) {
		input->target += direct;
		input->target_bytes -= direct;
		if (!input->target_bytes)
			conn->upcalls->landed(conn->owner, input->tag);
	}
	while (!*stop && (start = peek(input, &record))) {
		if (record.bytes & TCP_RECORD_CHUNK) {
			if (take_chunk(input, record, start, conn) < 0)
				return -EPROTO;
			continue;
		}
		if (record.bytes > TRANSPORT_FRAME_BYTES)
			return -EPROTO;
		if (record.bytes > input->end - start)
			break;
		input->begin = start + record.bytes;
		conn->upcalls->frame(conn->owner, input->buffer + start, record.bytes);
	}
	return 0;
}
