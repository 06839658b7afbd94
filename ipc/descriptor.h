/* An operation as a rank posts it: one type for sends, receives and collectives. */
#pragma once

#include "plan/signature.h"

enum buffer_access {
	BUFFER_PRIVATE, /* only its owner can touch it */
	BUFFER_SHARED,	/* at `offset` in the allocation `handle` */
	BUFFER_INLINE,	/* copied into the segment when it was posted */
};

enum memory_kind {
	MEMORY_HOST,
	MEMORY_DEVICE, /* always BUFFER_SHARED, and only the daemon works on it */
};

struct buffer_ref {
	uint64_t offset;
	uint32_t handle;
	uint8_t access, memory_kind;
	uint16_t reserved;
};

#define DESCRIPTOR_ALLOW_SHORT 1U
#define ANY_SOURCE (-1)

struct descriptor {
	struct buffer_ref input;
	union {
		struct buffer_ref output;
		uint64_t trace_mark; /* a send's, which has no output; see trace_ring.h */
	};
	union {
		uint64_t scalar; /* one element, for a pre-multiplied sum */
		uint64_t tag;
	};
	uint64_t
		gate; /* a word to wait for before starting; zero for none, the only value in use */
	uint64_t dependency; /* see tie_layout.h; zero by the time that it starts */
	uint32_t flags;
	int32_t peer;
	/* Last, so that it shares a cache line with what follows the descriptor in a ring. */
	struct signature signature;
};

_Static_assert(offsetof(struct descriptor, signature) == CACHE_LINE, "layout");
_Static_assert(sizeof(struct descriptor) == 80, "layout");

static inline uint64_t descriptor_bytes(const struct descriptor *descriptor)
{
	return descriptor->signature.count * element_bytes(descriptor->signature.type);
}

static inline bool buffer_is_on_device(const struct buffer_ref *buffer)
{
	return buffer->memory_kind == MEMORY_DEVICE && buffer->access == BUFFER_SHARED;
}

/* Whether this release can honour it. The signature has a check of its own. */
static inline bool descriptor_supported(const struct descriptor *descriptor)
{
	return !descriptor->gate && !descriptor->dependency &&
	       !(descriptor->flags & ~DESCRIPTOR_ALLOW_SHORT) &&
	       descriptor->input.access <= BUFFER_INLINE &&
	       descriptor->output.access <= BUFFER_SHARED &&
	       (descriptor->input.memory_kind == MEMORY_HOST ||
		buffer_is_on_device(&descriptor->input)) &&
	       (descriptor->output.memory_kind == MEMORY_HOST ||
		buffer_is_on_device(&descriptor->output));
}

/* Its writer may still be scribbling: copy once, then check and use only the copy. */
static inline void read_once(void *copy, const void *shared, size_t bytes)
{
	memcpy(copy, shared, bytes);
	__asm__ volatile("" : : "r"(copy) : "memory");
}
