#include "libclient/timing.h"

/* Samples that come closer together than this are thinned out. */
#define SAMPLE_GAP_NS (100 * NS_PER_US)

struct sample timing_take_sample(struct sampler *sampler)
{
	/* Primes, so that a loop of several operations is not always caught at the same one. */
	static const uint32_t strides[] = { 1, 3, 7, 13, 31, 61 };
	uint64_t now_ns = clock_now_ns();
	struct sample sample = { now_ns, strides[sampler->level] };

	if (now_ns - sampler->sampled_ns >= SAMPLE_GAP_NS)
		sampler->level = 0;
	else if (sampler->level + 1 < ARRAY_SIZE(strides))
		sampler->level++;
	sampler->skips_left = strides[sampler->level] - 1;
	sampler->sampled_ns = now_ns;
	return sample;
}

void timing_record(struct member *member, struct sample sample, enum operation_kind kind,
		   uint64_t sequence)
{
	enum latency_class which = kind >= OP_SEND ? LATENCY_MESSAGE : LATENCY_COLLECTIVE;
	uint64_t now_ns = clock_now_ns(), took_ns = now_ns - sample.began_ns;
	struct timings *timings = &member->area->timings;

	if (which == LATENCY_COLLECTIVE)
		wait_board_add_lap(&member->area->waits, sequence, kind, took_ns, now_ns);
	if (!sample.weight)
		return;
	counter_add(&timings->latency[which].buckets[latency_bucket(took_ns)], sample.weight);
	counter_add(&timings->latency[which].sum_ns, took_ns * sample.weight);
}
