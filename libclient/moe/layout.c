/* Who is whose gateway, and where everything lies in the window and in a rank's own memory. */
#include "libclient/moe/moe.h"

#define STAMP_BYTES sizeof(uint64_t)

_Static_assert(MOE_MAX_TOP_K == RAIL_MOE_MAX_TOP_K, "the kernels' limit is the interface's");
_Static_assert(MOE_SCALE_GROUP == RAIL_MOE_SCALE_GROUP, "the kernels' groups are the interface's");

static uint32_t gateway_member(const struct topology *topology, uint32_t source, uint32_t node)
{
	return topology->local_of[source] % topology_site_size(topology, node);
}

static uint32_t seats_of(const struct topology *topology, uint32_t node, uint32_t member)
{
	uint32_t members = topology_site_size(topology, node), seats = 0;

	for (uint32_t other = 0; other < topology->sites; other++)
		seats += (topology_site_size(topology, other) + members - 1 - member) / members;
	return seats;
}

static uint32_t record_bytes(uint64_t element_bytes, uint64_t floats)
{
	return (uint32_t)round_up(element_bytes + floats * sizeof(float) + STAMP_BYTES, CACHE_LINE);
}

/* Ranks put to the offsets that they work out themselves, so these are those of the neediest. */
static struct moe_layout layout_of(const struct moe_shape *shape, const struct topology *topology)
{
	uint64_t hidden = shape->hidden, chunk = shape->chunk_tokens, seats = 0, handed_in = 0;
	struct moe_layout layout = {
		.first_stage = round_up(moe_gates(shape) * sizeof(uint32_t), CACHE_LINE),
		.table_bytes = round_up(moe_table_bytes(shape, shape->max_tokens), CACHE_LINE),
		.bf16_record = record_bytes(hidden * 2, 0),
		.fp8_record = record_bytes(hidden, hidden / MOE_SCALE_GROUP),
		.partial_record = record_bytes(hidden * 4, shape->top_k),
		.sum_record = record_bytes(hidden * 2, shape->top_k),
		.ahead = shape->max_tokens > chunk,
	};

	for (uint32_t node = 0; node < shape->nodes; node++) {
		uint64_t most = seats_of(topology, node, 0);

		seats = MAX(seats, most);
		handed_in = MAX(handed_in, most * (topology_site_size(topology, node) - 1));
	}
	layout.handed_in = layout.weighed + shape->ranks * chunk * layout.partial_record;
	layout.reduced = layout.handed_in + handed_in * chunk * layout.partial_record;
	layout.came_home = layout.reduced + (seats - 1) * chunk * layout.sum_record;
	/* Outward records are no larger than the partial sums of the same tokens. */
	layout.stage_bytes = MAX(layout.came_home + (shape->nodes - 1) * chunk * layout.sum_record,
				 shape->ranks * layout.table_bytes);
	layout.stages = 2 * (layout.ahead + 1);
	return layout;
}

void moe_lay_out(struct moe_arguments *common, const rail_moe_options *options,
		 const struct topology *topology, uint32_t rank)
{
	uint32_t node = topology->site_of[rank], member = topology->local_of[rank];

	common->shape = (struct moe_shape){
		.experts = options->experts,
		.local_experts = options->experts / topology->ranks,
		.top_k = options->top_k,
		.hidden = options->hidden,
		.max_tokens = options->max_tokens,
		.chunk_tokens = options->chunk_tokens,
		.alignment = options->expert_alignment,
		.ranks = topology->ranks,
		.nodes = topology->sites,
		.widest_node = topology->widest_site,
		.rank = rank,
		.node = node,
		.member = member,
		.members = topology_site_size(topology, node),
		.seats = seats_of(topology, node, member),
		.uses_flags = options->gate == RAIL_MOE_GATE_FLAG,
	};
	common->layout = layout_of(&common->shape, topology);
}

uint64_t moe_window_bytes(const struct moe_layout *layout)
{
	return layout->first_stage + layout->stages * layout->stage_bytes;
}

struct cutter {
	char *memory;
	size_t used;
};

static void *cut(struct cutter *cutter, size_t bytes)
{
	void *part = cutter->memory ? cutter->memory + cutter->used : NULL;

	cutter->used += round_up(bytes, CACHE_LINE);
	return part;
}

#define CUT(cutter, array, count) ((array) = cut(cutter, (size_t)(count) * sizeof(*(array))))

size_t moe_place_common(struct moe_arguments *common, void *memory)
{
	const struct moe_shape *shape = &common->shape;
	struct moe_scratch *scratch = &common->scratch;
	struct cutter cutter = { .memory = memory };
	size_t tiles = moe_tiles(shape->max_tokens);

	CUT(&cutter, common->state, 1);
	CUT(&cutter, common->places, shape->ranks);
	CUT(&cutter, common->gateways, shape->nodes);
	CUT(&cutter, common->served, shape->seats);
	CUT(&cutter, scratch->tallies, tiles * shape->experts);
	CUT(&cutter, scratch->ordinals, (size_t)shape->max_tokens * shape->top_k);
	CUT(&cutter, scratch->bad_choices, tiles);
	CUT(&cutter, scratch->totals, shape->experts);
	CUT(&cutter, scratch->earlier, shape->experts);
	CUT(&cutter, scratch->first_rows, shape->local_experts);
	CUT(&cutter, scratch->verdicts, shape->ranks);
	return cutter.used;
}

size_t moe_place_routing(struct moe_routing *routing, const struct moe_shape *shape, void *memory)
{
	size_t all_tokens = (size_t)shape->ranks * shape->max_tokens;
	struct cutter cutter = { .memory = memory };

	CUT(&cutter, routing->head, 1);
	CUT(&cutter, routing->tokens, shape->ranks);
	CUT(&cutter, routing->takers, all_tokens);
	CUT(&cutter, routing->own_takers, (size_t)shape->nodes * shape->max_tokens);
	CUT(&cutter, routing->share_counts, all_tokens);
	CUT(&cutter, routing->shares, all_tokens * shape->top_k);
	return cutter.used;
}

void moe_start(const struct moe_arguments *common, const struct topology *topology)
{
	const struct moe_shape *shape = &common->shape;
	uint32_t *flags = (uint32_t *)common->window_memory;
	uint32_t guests[SITE_MAX_RANKS] = { 0 };

	for (uint32_t rank = 0; rank < shape->ranks; rank++) {
		struct moe_place *place = &common->places[rank];

		place->node = topology->site_of[rank];
		place->member = topology->local_of[rank];
		place->gateway = gateway_member(topology, rank, shape->node);
		place->seat = place->node == shape->node ? 0 : ++guests[place->gateway];
		if (place->gateway == shape->member)
			common->served[place->seat] = rank;
	}
	for (uint32_t node = 0; node < shape->nodes; node++)
		common->gateways[node] =
			topology_rank(topology, node, gateway_member(topology, shape->rank, node));
	for (uint32_t gate = 0; gate < moe_gates(shape); gate++)
		flags[gate] = MOE_FIRST_FLAG;
}
