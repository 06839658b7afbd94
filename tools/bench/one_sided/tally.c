#include "tools/bench/one_sided/tally.h"

#include "base/clock.h"

#define SUMS_AT offsetof(struct tally, messages)

void tally_sample(struct tally *tally, uint64_t ns)
{
	uint64_t kept = MIN(ns, low_bits(TALLY_MOST_BITS));
	int shift = 63 - __builtin_clzll(kept | BIT(TALLY_STEP_BITS)) - TALLY_STEP_BITS;

	tally->buckets[((uint64_t)shift << TALLY_STEP_BITS) + (kept >> shift)]++;
	tally->samples++;
	tally->sampled_ns += ns;
}

static uint64_t middle_of(unsigned bucket)
{
	unsigned shift = MAX(bucket >> TALLY_STEP_BITS, 1) - 1;

	return ((uint64_t)(bucket - (shift << TALLY_STEP_BITS)) << shift) + BIT(shift) / 2;
}

void tally_merge(struct tally *sum, const struct tally *part)
{
	sum->elapsed_ns = MAX(sum->elapsed_ns, part->elapsed_ns);
	sum->messages += part->messages;
	sum->bytes += part->bytes;
	sum->wrong += part->wrong;
	sum->samples += part->samples;
	sum->sampled_ns += part->sampled_ns;
	for (unsigned bucket = 0; bucket < TALLY_BUCKETS; bucket++)
		sum->buckets[bucket] += part->buckets[bucket];
}

int tally_share(struct tally *tally, rail_comm *comm)
{
	char *sums = (char *)tally + SUMS_AT;
	int r = rail_allreduce(comm, &tally->elapsed_ns, &tally->elapsed_ns, 1, RAIL_U64, RAIL_MAX,
			       NULL, NULL);

	if (r < 0)
		return r;
	return rail_allreduce(comm, sums, sums, (sizeof(*tally) - SUMS_AT) / sizeof(uint64_t),
			      RAIL_U64, RAIL_SUM, NULL, NULL);
}

double tally_percentile_us(const struct tally *tally, unsigned percent)
{
	uint64_t wanted = div_round_up(tally->samples * percent, 100), seen = 0;
	unsigned bucket = 0;

	while ((seen += tally->buckets[bucket]) < wanted)
		bucket++;
	return (double)middle_of(bucket) / NS_PER_US;
}
