/* Chooses an operation's algorithm, window and depth. Every site comes to the same choice. */
#include "plan/algorithms.h"

#define SCRATCH_BYTES (16 * MIB)
#define SMALLEST_WINDOW 256 /* what is left of a window in the largest communicators */
#define LOCAL_WINDOW_FLOOR (16 * KIB)
#define DOUBLING_SITES 4 /* with fewer, going direct takes no more hops */

/* No site has more windows of scratch than this in one round, whichever buffers are private. */
static uint64_t most_windows(const struct topology *topology, enum operation_kind kind, bool exact)
{
	uint64_t members = topology->widest_site, ranks = topology->ranks, sites = topology->sites;
	uint64_t hops = 2 * (uint64_t)(32 - __builtin_clz(topology->sites));
	/* For each shard that a site owns: an operand, and perhaps a factor, from everyone else. */
	uint64_t operands = exact ? 2 * ranks : sites;

	switch (kind) {
	case OP_ALLREDUCE:
		return (members + 2) * sites + operands;
	case OP_REDUCE:
		return members + 1 + (exact ? operands : hops);
	case OP_BROADCAST:
		return 1;
	case OP_REDUCE_SCATTER:
		return (members + 1) * ranks + members * operands;
	case OP_ALLTOALL:
	case OP_ALLTOALLV:
		return 2 * members * ranks;
	default:
		return ranks + members;
	}
}

uint64_t plan_collective_scratch(const struct topology *topology)
{
	uint64_t windows = most_windows(topology, OP_REDUCE_SCATTER, true);

	return MAX(SCRATCH_BYTES, round_up(PLAN_NETWORK_DEPTH * windows * SMALLEST_WINDOW, MIB));
}

uint64_t plan_message_scratch(const struct tuning *tuning)
{
	return (uint64_t)PLAN_NETWORK_DEPTH * MAX(tuning->local_window, tuning->network_window);
}

/* Within a site, cuts a stream into a piece for each worker if they are not too small. Between
 * sites a round costs a round trip, which is more than smaller pieces could gain. */
static uint64_t preferred_window(const struct tuning *tuning, bool local, uint64_t stream_bytes,
				 uint32_t workers)
{
	uint64_t piece = round_up(div_round_up(stream_bytes, workers), CACHE_LINE);

	if (!local)
		return tuning->network_window;
	return MIN(MAX(piece, LOCAL_WINDOW_FLOOR), tuning->local_window);
}

static void begin_streams(struct builder *b, const struct tuning *tuning, uint64_t stream_bytes,
			  bool exact)
{
	enum operation_kind kind = b->request->signature.kind;
	uint64_t fits = plan_collective_scratch(b->topology) / PLAN_NETWORK_DEPTH /
			most_windows(b->topology, kind, exact) / CACHE_LINE * CACHE_LINE;
	uint64_t window = preferred_window(
		tuning, b->sites == 1, operation_has_table(kind) ? MAX_BUFFER_BYTES : stream_bytes,
		b->members);

	builder_begin(b, MIN(window, fits));
}

static enum tree_shape tree_shape(const struct builder *b)
{
	return b->block_bytes / b->plan->window >= b->sites ? TREE_CHAIN : TREE_BINOMIAL;
}

static void plan_streams(struct builder *b, bool exact)
{
	switch (b->request->signature.kind) {
	case OP_ALLREDUCE:
		plan_allreduce_by_shards(b, exact);
		break;
	case OP_REDUCE_SCATTER:
		plan_reduce_scatter_by_shards(b, exact);
		break;
	case OP_REDUCE:
		if (exact)
			plan_reduce_at_root(b, exact);
		else
			plan_reduce_by_tree(b, tree_shape(b));
		break;
	case OP_BROADCAST:
		plan_broadcast_by_tree(b, tree_shape(b));
		break;
	case OP_ALLGATHER:
	case OP_ALLGATHERV:
		plan_allgather_directly(b);
		break;
	case OP_ALLTOALL:
	case OP_ALLTOALLV:
		plan_alltoall(b);
		break;
	case OP_GATHER:
		plan_gather(b);
		break;
	case OP_SCATTER:
		plan_scatter(b);
		break;
	default:
		b->error = -EINVAL;
	}
}

typedef void algorithm(struct builder *b);

/* The algorithm that does the operation in one round and few hops, if it is small enough. */
static algorithm *short_algorithm(const struct builder *b, const struct tuning *tuning, bool exact)
{
	enum operation_kind kind = b->request->signature.kind;
	bool whole_is_short = b->sites >= DOUBLING_SITES &&
			      b->block_bytes * b->topology->ranks <= tuning->short_bytes;

	if (kind == OP_ALLREDUCE && !exact && b->sites > 1 && b->block_bytes <= tuning->short_bytes)
		return plan_allreduce_by_doubling;
	if (kind == OP_REDUCE_SCATTER && !exact && whole_is_short)
		return plan_reduce_scatter_by_doubling;
	if (kind == OP_ALLGATHER && whole_is_short)
		return plan_allgather_by_doubling;
	return NULL;
}

/* Enough rounds at once to keep every member busy, within the scratch that there is. */
static uint32_t local_depth(const struct plan *plan, uint32_t members, uint64_t scratch)
{
	uint64_t busy = CLAMP(members * 2, PLAN_NETWORK_DEPTH, PLAN_MAX_DEPTH);

	return plan->scratch_bytes ? (uint32_t)MIN(busy, scratch / plan->scratch_bytes)
				   : PLAN_MAX_DEPTH;
}

int plan_collective(struct plan *plan, const struct topology *topology, uint32_t site,
		    const struct tuning *tuning, const struct plan_request *request,
		    struct count_conflict *conflict)
{
	const struct signature *signature = &request->signature;
	struct builder b = {
		.plan = plan,
		.topology = topology,
		.request = request,
		.conflict = conflict,
		.site = site,
		.sites = topology->sites,
		.members = topology_site_size(topology, site),
		.everyone = low_bits(topology_site_size(topology, site)),
		.block_bytes = signature->kind == OP_BARRIER
				       ? 0
				       : signature->count * element_bytes(signature->type),
	};
	/* A sum of integers cannot leave a node in their own width without overflowing. */
	bool exact = signature->exact ||
		     (signature->op == REDUCE_AVG && !element_is_float(signature->type));
	algorithm *in_one_round = short_algorithm(&b, tuning, exact);
	uint64_t scratch = plan_collective_scratch(topology);
	int r;

	if (!b.block_bytes && !operation_has_table(signature->kind)) {
		builder_begin(&b, tuning->short_bytes);
		plan_allreduce_by_doubling(&b);
	} else if (in_one_round) {
		builder_begin(&b, tuning->short_bytes);
		in_one_round(&b);
	} else {
		begin_streams(&b, tuning,
			      signature->kind == OP_ALLREDUCE
				      ? plan_shard_bytes(b.block_bytes, b.sites)
				      : b.block_bytes,
			      exact);
		plan_streams(&b, exact);
	}
	r = builder_finish(&b);
	if (r < 0)
		return r;
	plan->depth = b.sites > 1 ? PLAN_NETWORK_DEPTH : local_depth(plan, b.members, scratch);
	return plan->scratch_bytes * PLAN_NETWORK_DEPTH <= scratch ? 0 : -EINVAL;
}

int plan_message(struct plan *plan, const struct tuning *tuning, uint64_t bytes,
		 enum message_end sender, enum message_end receiver, uint32_t peer_site)
{
	struct plan_request request = {
		.signature = { .kind = OP_SEND, .type = ELEMENT_U8, .count = bytes },
		.private_inputs = sender == END_PRIVATE ? BIT(MESSAGE_SENDER) : 0,
		.private_outputs = receiver == END_PRIVATE ? BIT(MESSAGE_RECEIVER) : 0,
	};
	bool local = sender != END_REMOTE && receiver != END_REMOTE;
	struct builder b = { .plan = plan, .request = &request, .sites = local ? 1 : 2 };
	struct destination to = { .members = BIT(MESSAGE_RECEIVER) };
	struct route route = { .peer = peer_site };

	builder_begin(&b, preferred_window(tuning, local, bytes, PLAN_NETWORK_DEPTH));
	if (sender == END_REMOTE)
		builder_receive(&b, route, bytes, to);
	else if (receiver == END_REMOTE)
		builder_send(&b, route, builder_input(&b, MESSAGE_SENDER, 0, bytes), bytes);
	else if (sender == END_PRIVATE && receiver == END_SHARED)
		builder_copy(&b, PHASE_LOAD, (struct ref){ 0, PLACE_INPUT, MESSAGE_SENDER },
			     (struct ref){ 0, PLACE_OUTPUT, MESSAGE_RECEIVER }, bytes);
	else
		builder_deliver(&b, builder_input(&b, MESSAGE_SENDER, 0, bytes), bytes, to);
	plan->depth = PLAN_NETWORK_DEPTH;
	return builder_finish(&b);
}
