/* Chooses an operation's algorithm, window and depth. Every site comes to the same choice. */
#include "plan/algorithms.h"
#include "plan/packed/packed.h"

#define SCRATCH_BYTES (16 * MIB)
#define SMALLEST_WINDOW 256 /* what is left of a window in the largest communicators */
#define LOCAL_WINDOW_FLOOR (4 * KIB)
#define STAGED_WINDOW (64 * KIB)
#define STAGED_ROUNDS 32 /* before the window grows */
/* A GPU has no cache to fit, and a launch costs it as much time as moving a few MiB. A round must
 * still be short, since the daemon's turn on the GPU holds up the job's own kernels. */
#define DEVICE_WINDOW_FACTOR 32
#define DEVICE_ALIGNMENT 256
/* An all-reduce by owners has a step for each pair of members. */
#define MOST_OWNERS 16
#define DOUBLING_SITES 4 /* with fewer, going direct takes no more hops */

static bool goes_by_tiers(const struct topology *topology, enum operation_kind kind, bool exact)
{
	return topology->sites > PLAN_DIRECT_SITES && !exact &&
	       (kind == OP_ALLREDUCE || kind == OP_REDUCE_SCATTER || kind == OP_ALLGATHER);
}

/* No site has more windows of scratch than this in one round, whichever buffers are private. */
static uint64_t most_windows(const struct topology *topology, enum operation_kind kind, bool exact)
{
	uint64_t members = topology->widest_site, ranks = topology->ranks, sites = topology->sites;
	uint64_t hops = 2 * (uint64_t)(32 - __builtin_clz(topology->sites));
	/* For each shard that a site owns: an operand, and perhaps a factor, from everyone else. */
	uint64_t operands = exact ? 2 * ranks : sites;

	if (goes_by_tiers(topology, kind, exact) && kind == OP_ALLREDUCE)
		return (members + 2) * plan_tier_columns(topology->sites) + hops;
	if (goes_by_tiers(topology, kind, exact))
		operands = 2 * sites;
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

/* Within a site, scratch shares the cache with the buffers, unless they are far too long for it. */
static uint64_t staged_window(uint64_t window, uint64_t stream_bytes)
{
	return MIN(window,
		   MAX(STAGED_WINDOW, round_up(stream_bytes / STAGED_ROUNDS, STAGED_WINDOW)));
}

/* For a run that needs no scratch: a piece for each member's GPU. */
static uint64_t device_window(const struct tuning *tuning, uint64_t stream_bytes, uint32_t members)
{
	uint64_t piece = round_up(div_round_up(stream_bytes, members), DEVICE_ALIGNMENT);

	return CLAMP(piece, tuning->local_window,
		     (uint64_t)tuning->local_window * DEVICE_WINDOW_FACTOR);
}

static bool is_exchange(enum operation_kind kind)
{
	return kind == OP_ALLGATHER || kind == OP_ALLTOALL || kind == OP_REDUCE_SCATTER;
}

static void begin_streams(struct builder *b, const struct tuning *tuning, uint64_t stream_bytes,
			  bool exact)
{
	enum operation_kind kind = b->request->signature.kind;
	uint64_t fits = plan_collective_scratch(b->topology) / PLAN_NETWORK_DEPTH /
			most_windows(b->topology, kind, exact) / CACHE_LINE * CACHE_LINE;
	uint64_t longest = operation_has_table(kind) ? MAX_BUFFER_BYTES : stream_bytes;
	/* Where each member writes all of its own output, pieces would give none of them more to
	 * do. */
	uint32_t workers =
		is_exchange(kind) && b->request->private_outputs == b->everyone ? 1 : b->members;
	uint64_t window = preferred_window(tuning, b->sites == 1, longest, workers);

	if (b->sites == 1 && b->request->private_inputs)
		window = staged_window(window, longest);
	if (b->request->on_device && b->sites == 1)
		builder_begin(b, device_window(tuning, longest, b->members));
	else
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

static void plan_tiers(struct builder *b, const struct tuning *tuning)
{
	enum operation_kind kind = b->request->signature.kind;

	begin_streams(b, tuning, b->block_bytes, false);
	if (kind == OP_ALLREDUCE)
		plan_allreduce_by_tiers(b);
	else if (kind == OP_REDUCE_SCATTER)
		plan_reduce_scatter_by_tiers(b, tuning);
	else
		plan_allgather_by_tiers(b, tuning);
}

/* Scratch must hold a bundle to each site and one from it, and the blocks that stay here. */
static bool bundles_fit(const struct builder *b, const struct tuning *tuning)
{
	uint64_t pairs = (uint64_t)b->topology->widest_site * b->topology->widest_site;
	uint64_t bundle = pairs * b->block_bytes;

	return b->sites > PLAN_DIRECT_SITES && pairs > 1 && bundle <= tuning->short_bytes &&
	       round_up(bundle, CACHE_LINE) * 2 * b->sites + pairs * CACHE_LINE <=
		       plan_collective_scratch(b->topology) / PLAN_NETWORK_DEPTH;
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
	if (kind == OP_ALLTOALL && bundles_fit(b, tuning))
		return plan_alltoall_by_bundles;
	return NULL;
}

/* Each member folds a part, if the inputs and the outputs that it involves are all private. */
static bool plan_by_owners(struct builder *b, const struct tuning *tuning)
{
	const struct plan_request *request = b->request;
	enum operation_kind kind = request->signature.kind;
	uint64_t wanting =
		kind == OP_REDUCE ? builder_member_bit(b, request->signature.root) : b->everyone;
	uint64_t shard = plan_shard_bytes(b->block_bytes, b->members);

	if (b->sites > 1 || b->members == 1 || !operation_reduces(kind) ||
	    request->private_inputs != b->everyone || wanting & ~request->private_outputs)
		return false;
	if (kind != OP_ALLREDUCE) {
		begin_streams(b, tuning, b->block_bytes, false);
		(kind == OP_REDUCE ? plan_reduce_by_owner : plan_reduce_scatter_by_owners)(b);
		return true;
	}
	if (b->members > MOST_OWNERS || (b->members > 2 && shard < tuning->short_bytes))
		return false;
	builder_begin(b, MIN(plan_shard_bytes(tuning->local_window, b->members),
			     plan_collective_scratch(b->topology) / PLAN_NETWORK_DEPTH /
				     b->members / b->members / CACHE_LINE * CACHE_LINE));
	plan_allreduce_by_owners(b);
	return true;
}

/* Whether all of its scratch is whole blocks that members load, and that others only read. */
static bool stages_for_each_other(const struct builder *b)
{
	return b->sites == 1 && b->plan->owners[PHASE_LOAD] == b->everyone &&
	       !b->plan->steps[PHASE_GATHER].count && is_exchange(b->request->signature.kind);
}

/* A swap saves a hop and folds twice as much. Past a window, the fold costs more. */
static bool is_swapped(const struct builder *b, const struct tuning *tuning, bool exact)
{
	return b->request->signature.kind == OP_ALLREDUCE && !exact && b->sites == 2 &&
	       b->block_bytes <= tuning->network_window;
}

/* If all of it can be under way in pieces that travel with their offers, it needs no grant. */
static void begin_swap(struct builder *b, const struct tuning *tuning)
{
	if (b->block_bytes <= (uint64_t)PLAN_NETWORK_DEPTH * tuning->short_bytes)
		builder_begin(b, tuning->short_bytes);
	else
		begin_streams(b, tuning, b->block_bytes, false);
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
	struct bounced bounced[SITE_MAX_RANKS];
	struct builder b = {
		.plan = plan,
		.bounced = bounced,
		.topology = topology,
		.request = request,
		.conflict = conflict,
		.site = site,
		.sites = topology->sites,
		.members = topology_site_size(topology, site),
		.everyone = low_bits(topology_site_size(topology, site)),
		.block_bytes = signature->kind == OP_BARRIER || signature->is_meeting
				       ? 0
				       : signature->count * element_bytes(signature->type),
	};
	bool exact = signature_needs_raw_operands(signature);
	algorithm *in_one_round = short_algorithm(&b, tuning, exact);
	uint64_t scratch = plan_collective_scratch(topology);
	int r;

	if (request->on_device)
		memset(bounced, 0, sizeof(bounced));
	if (operation_is_packed(tuning, signature))
		return plan_packed_collective(&b, tuning);
	if (signature->is_meeting || (!b.block_bytes && !operation_has_table(signature->kind))) {
		builder_begin(&b, tuning->short_bytes);
		plan_allreduce_by_doubling(&b);
	} else if (in_one_round) {
		builder_begin(&b, tuning->short_bytes);
		in_one_round(&b);
	} else if (is_swapped(&b, tuning, exact)) {
		begin_swap(&b, tuning);
		plan_allreduce_by_swap(&b);
	} else if (goes_by_tiers(topology, signature->kind, exact)) {
		plan_tiers(&b, tuning);
	} else if (!plan_by_owners(&b, tuning)) {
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
	if (stages_for_each_other(&b))
		plan->mirror = plan->scratch_bytes -
			       round_up(MIN(b.block_bytes, plan->window), CACHE_LINE);
	plan->depth = b.sites > 1 ? PLAN_NETWORK_DEPTH : local_depth(plan, b.members, scratch);
	return plan->scratch_bytes * PLAN_NETWORK_DEPTH <= scratch ? 0 : -EINVAL;
}

/* A GPU reaches no host memory but scratch, so a host's end copies for itself. */
static bool is_private(enum message_end end, bool on_device)
{
	return end == END_PRIVATE || (end == END_SHARED && on_device);
}

static struct ref input_on_host(struct builder *b, uint64_t bytes)
{
	struct ref copy = builder_scratch(b, bytes);

	builder_copy(b, PHASE_GATHER, builder_input(b, MESSAGE_SENDER, 0, bytes), copy, bytes);
	return copy;
}

int plan_message(struct plan *plan, const struct tuning *tuning, uint64_t bytes,
		 enum message_end sender, enum message_end receiver, uint32_t peer_site)
{
	bool on_device = sender == END_DEVICE || receiver == END_DEVICE;
	struct plan_request request = {
		.signature = { .kind = OP_SEND, .type = ELEMENT_U8, .count = bytes },
		.private_inputs = is_private(sender, on_device) ? BIT(MESSAGE_SENDER) : 0,
		.private_outputs = is_private(receiver, on_device) ? BIT(MESSAGE_RECEIVER) : 0,
		.on_device = on_device,
	};
	bool local = sender != END_REMOTE && receiver != END_REMOTE;
	struct bounced bounced = { 0 };
	struct builder b = {
		.plan = plan, .request = &request, .sites = local ? 1 : 2, .bounced = &bounced
	};
	struct destination to = { .members = BIT(MESSAGE_RECEIVER) };
	struct route route = { .peer = peer_site };
	uint64_t window = preferred_window(tuning, local && !on_device, bytes, PLAN_NETWORK_DEPTH);

	if (sender == END_DEVICE && receiver == END_DEVICE)
		window = device_window(tuning, bytes, 1);
	else if (sender == END_PRIVATE && receiver == END_PRIVATE)
		window = staged_window(window, bytes);
	builder_begin(&b, window);
	if (sender == END_REMOTE)
		builder_receive(&b, route, bytes, to);
	else if (receiver == END_REMOTE)
		builder_send(&b, route, builder_input(&b, MESSAGE_SENDER, 0, bytes), bytes);
	else if (sender == END_PRIVATE && receiver == END_SHARED)
		builder_copy(&b, PHASE_LOAD, (struct ref){ 0, PLACE_INPUT, MESSAGE_SENDER },
			     (struct ref){ 0, PLACE_OUTPUT, MESSAGE_RECEIVER }, bytes);
	else if (on_device && request.private_outputs)
		builder_deliver(&b, input_on_host(&b, bytes), bytes, to);
	else
		builder_deliver(&b, builder_input(&b, MESSAGE_SENDER, 0, bytes), bytes, to);
	plan->depth = PLAN_NETWORK_DEPTH;
	return builder_finish(&b);
}
