#include "libclient/nccl/net/ordered_copy.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#define LL128_LINE_BYTES 128

void ordered_copy(void *to, const void *from, size_t bytes)
{
	const char *source = from;
	char *target = to;
	size_t at = 0;
	uint64_t word;

	for (; at < bytes && (uintptr_t)(target + at) % sizeof(word); at++)
		atomic_store_explicit((_Atomic char *)(target + at), source[at],
				      memory_order_release);
	for (; bytes - at >= sizeof(word); at += sizeof(word)) {
		memcpy(&word, source + at, sizeof(word));
		atomic_store_explicit((_Atomic uint64_t *)(target + at), word,
				      memory_order_release);
	}
	for (; at < bytes; at++)
		atomic_store_explicit((_Atomic char *)(target + at), source[at],
				      memory_order_release);
}

void invert_line_flags(void *message, size_t bytes)
{
	uint64_t flag;

	for (size_t end = LL128_LINE_BYTES; end <= bytes; end += LL128_LINE_BYTES) {
		char *place = (char *)message + end - sizeof(flag);

		memcpy(&flag, place, sizeof(flag));
		flag = ~flag;
		memcpy(place, &flag, sizeof(flag));
	}
}
