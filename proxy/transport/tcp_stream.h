/*
 * Frames and chunks as a byte stream, with no I/O: what to write next, and where to read to.
 * Each record is a header and its bytes. Records, and a chunk's bytes, start on a cache line of the
 * stream: the kernel's copy is three times slower on some CPUs when it is a few bytes out of step.
 */
#pragma once

#include <sys/socket.h>

#include "proxy/transport/transport.h"

#define TCP_RECORD_CHUNK UINT32_C(0x80000000)

struct tcp_record {
	uint32_t bytes; /* with TCP_RECORD_CHUNK for a write */
	uint32_t tag;
};

#define TCP_OUTPUT_PARTS 256
#define TCP_OUTPUT_BYTES (32 * KIB)
#define TCP_INPUT_BYTES (96 * KIB)

/* Headers and short bodies are copied into `staged`; long ones are sent from where they lie. */
struct tcp_output {
	uint32_t first, count; /* parts[first, count) are unsent */
	uint32_t staged_bytes;
	struct iovec parts[TCP_OUTPUT_PARTS];
	char staged[TCP_OUTPUT_BYTES];
};

/* An offset in `buffer` equals its offset in the stream, modulo a cache line. */
struct tcp_input {
	uint32_t begin, end;
	char *target; /* of the chunk under way */
	uint32_t target_bytes, tag;
	struct iovec parts[2];
	_Alignas(8) char buffer[TCP_INPUT_BYTES];
};

void tcp_output_init(struct tcp_output *output);
/* False if there is no room until everything has been sent. */
bool tcp_output_add(struct tcp_output *output, struct tcp_record record, const void *head,
		    size_t head_bytes, const void *body, size_t body_bytes);
/* Points the message at all that is unsent. False if that is nothing. */
bool tcp_output_gather(struct tcp_output *output, struct msghdr *message);
void tcp_output_advance(struct tcp_output *output, size_t bytes);

void tcp_input_init(struct tcp_input *input);
/* Points the message at where the next bytes belong, and returns how many fit. */
size_t tcp_input_scatter(struct tcp_input *input, bool expects_writes, struct msghdr *message);
/* Whether a record has begun to arrive, and has not ended. */
bool tcp_input_is_midway(const struct tcp_input *input);
/* Accounts for bytes read there, and makes the upcalls until `*stop`. Zero or -EPROTO. */
int tcp_input_advance(struct tcp_input *input, size_t bytes, struct transport_conn *conn,
		      const bool *stop);
