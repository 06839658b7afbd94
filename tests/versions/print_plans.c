/* Prints a digest of what sites send each other for each kind of collective, which all must share.
 */
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

#include "plan/plan.h"

#define MOST_RANKS 80

/* A join fixes these, so other defaults would need no new version. */
static const struct tuning tuning = {
	.planner_version = PLANNER_VERSION,
	.slots = 8,
	.local_window = 256 * KIB,
	.network_window = 512 * KIB,
	.short_bytes = 32 * KIB,
	.eager_bytes = 32 * KIB,
};

/* A sum, since a site may order its own steps as it likes. */
static uint64_t digest_of(const struct plan *plan, uint32_t site)
{
	static const uint8_t key[crypto_shorthash_KEYBYTES];
	const struct step_list *steps = &plan->steps[PHASE_NETWORK];
	uint64_t sum = 0;

	for (uint32_t at = 0; at < steps->count; at++) {
		const struct step *step = &steps->items[at];
		uint64_t facts[] = { site,
				     plan->signature.count,
				     plan->window,
				     plan->depth,
				     step->kind,
				     step->peer,
				     step->tag,
				     step->width,
				     step->every_round,
				     step->bytes };
		uint64_t hash;

		if (step->kind != STEP_SEND && step->kind != STEP_RECV)
			continue;
		crypto_shorthash((uint8_t *)&hash, (const uint8_t *)facts, sizeof(facts), key);
		sum += hash;
	}
	return sum;
}

static uint64_t digest_sites(const struct topology *topology, struct signature signature)
{
	const struct block_row *tables[SITE_MAX_RANKS];
	struct plan_request request = { .signature = signature };
	struct block_row rows[MOST_RANKS];
	struct count_conflict conflict;
	uint64_t count = signature.count, sum = 0;
	struct plan plan = { 0 };

	if (operation_has_table(signature.kind)) {
		for (uint32_t rank = 0; rank < topology->ranks; rank++)
			rows[rank] = (struct block_row){ count, 0, count, rank * count };
		for (uint32_t local = 0; local < SITE_MAX_RANKS; local++)
			tables[local] = rows;
		request.signature.count = 0;
		request.tables = tables;
	}
	for (uint32_t site = 0; site < topology->sites; site++) {
		if (plan_collective(&plan, topology, site, &tuning, &request, &conflict) < 0)
			abort();
		sum += digest_of(&plan, site);
	}
	plan_clear(&plan);
	return sum;
}

static uint64_t digest_roots(const struct topology *topology, struct signature signature)
{
	const uint32_t roots[] = { 0, topology->ranks / 3, topology->ranks - 1 };
	bool has_root = signature.kind == OP_REDUCE || signature.kind == OP_BROADCAST ||
			signature.kind == OP_GATHER || signature.kind == OP_SCATTER;
	uint64_t sum = 0;

	for (size_t i = 0; i < (has_root ? ARRAY_SIZE(roots) : 1); i++) {
		signature.root = roots[i];
		sum = 3 * sum + digest_sites(topology, signature);
	}
	return sum;
}

static uint64_t digest_kind(const struct topology *topology, enum operation_kind kind)
{
	static const uint64_t counts[] = { 0, 1, 2001, 9001, 300007, 20000003 };
	static const struct signature ways[] = {
		{ .type = ELEMENT_F32 },
		{ .type = ELEMENT_BF16, .op = REDUCE_AVG },
		{ .type = ELEMENT_F64, .op = REDUCE_PREMUL_SUM, .exact = true },
	};
	uint64_t sum = 0;

	for (size_t i = 0; i < (kind == OP_BARRIER ? 1 : ARRAY_SIZE(counts)); i++) {
		for (size_t way = 0; way < (operation_reduces(kind) ? ARRAY_SIZE(ways) : 1);
		     way++) {
			struct signature signature = ways[way];

			signature.kind = kind;
			signature.count = counts[i];
			sum += digest_roots(topology, signature);
		}
	}
	return sum;
}

static void print(uint32_t sites, uint32_t ranks)
{
	uint32_t site_of[MOST_RANKS];
	struct topology *topology;

	for (uint32_t rank = 0; rank < ranks; rank++)
		site_of[rank] = rank % sites;
	if (topology_new(ranks, site_of, &topology) < 0)
		abort();
	for (enum operation_kind kind = 0; kind < OP_SEND; kind++)
		printf("%s of %u ranks on %u sites = %016" PRIx64 "\n", operation_name(kind), ranks,
		       sites, digest_kind(topology, kind));
	topology_free(topology);
}

int main(void)
{
	print(2, 2);
	print(3, 7);
	print(8, 16);
	print(40, MOST_RANKS);
	return EXIT_SUCCESS;
}
