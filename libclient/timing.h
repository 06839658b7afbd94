/*
 * Times operations for status. Two clock reads would show in a small operation's time, so a quick
 * succession of those is sampled. All of it needs the communicator's lock.
 */
#pragma once

#include "base/clock.h"
#include "ipc/member.h"

/* Zeroed, it takes the next operation. */
struct sampler {
	uint32_t skips_left, level;
	uint64_t sampled_ns;
};

/* Zeroed for an operation that is not timed. */
struct sample {
	uint64_t began_ns;
	uint32_t weight; /* how many operations it stands for */
};

struct sample timing_take_sample(struct sampler *sampler);
void timing_record(struct member *member, struct sample sample, enum operation_kind kind,
		   uint64_t sequence);

/* Before an operation is posted. `bytes` is how far its larger buffer reaches. */
static inline struct sample timing_sample(struct sampler *sampler, uint64_t bytes)
{
	if (bytes > INLINE_BYTES)
		return (struct sample){ clock_now_ns(), 1 };
	if (!sampler->skips_left)
		return timing_take_sample(sampler);
	sampler->skips_left--;
	return (struct sample){ 0 };
}

static inline void timing_begin(struct operation *operation, struct sample sample)
{
	operation->began_ns = sample.began_ns;
	operation->weight = sample.weight;
}

/* For a posted operation that did not end at once. Sampled or not, it has an age from now on. */
static inline void timing_note_pending(struct member *member, struct operation *operation)
{
	if (!operation->began_ns && list_linked(&operation->node))
		member_date(member, operation, clock_now_ns());
}

static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

/* For an operation that has succeeded. `sequence` is a collective's. */
static inline void timing_count(struct member *member, struct sample sample,
				enum operation_kind kind, uint64_t sequence, uint64_t input_bytes)
{
	counter_add(&member->area->timings.input_bytes, input_bytes);
	if (sample.began_ns)
		timing_record(member, sample, kind, sequence);
}

static inline void timing_end(struct member *member, const struct operation *operation)
{
	if (!operation->result)
		timing_count(member, (struct sample){ operation->began_ns, operation->weight },
			     operation->descriptor.signature.kind, operation->sequence,
			     operation->input_bytes);
}
