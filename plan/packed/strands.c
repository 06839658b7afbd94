/*
 * The network phase of a packed plan: a strand for each tree that passes through the site. Members
 * and relays differ only in that a relay has no values of its own and no place for the result.
 */
#include "plan/builder.h"
#include "plan/packed/shape.h"
#include "plan/packed/slices.h"
#include "plan/packing/tree.h"

/* Within a tree. A rank's raw operand has twice its number, and its factor one more. */
#define TAG_PARTIAL (2 * COMM_MAX_RANKS)
#define TAG_RESULT (TAG_PARTIAL + 1)
#define TAGS_PER_TREE (TAG_RESULT + 1)

struct strand {
	struct builder *b;
	const struct packed_frame *frame;
	struct sliced_tree tree;
	uint32_t children;
	uint64_t bytes;		/* from the slice to the end of the buffer */
	uint64_t scratch_taken; /* by all strands so far */
	struct ref first_room;	/* the first scratch that this one took */
};

static bool is_root(const struct strand *s)
{
	return s->tree.root == s->b->site;
}

static struct route route_with(const struct strand *s, uint32_t peer, uint32_t tag)
{
	return (struct route){ .peer = peer, .tag = s->tree.number * TAGS_PER_TREE + tag };
}

static struct route upward(const struct strand *s, uint32_t tag)
{
	return route_with(s, s->tree.parent[s->b->site], tag);
}

static struct ref take_room(struct strand *s)
{
	struct ref room = { s->frame->strands_at + s->scratch_taken, PLACE_SCRATCH, 0 };

	s->scratch_taken += s->tree.width;
	if (room.offset + s->tree.width > s->frame->factors_at && !s->b->error)
		s->b->error = -EINVAL;
	if (s->first_room.place == PLACE_NONE)
		s->first_room = room;
	return room;
}

/* For a value that replaces what the strand has received, or is the first that it needs room for.
 */
static struct ref reuse_room(struct strand *s)
{
	return s->first_room.place == PLACE_NONE ? take_room(s) : s->first_room;
}

static struct operand own_value(struct strand *s, uint32_t index, bool to_send)
{
	const struct packed_frame *frame = s->frame;
	struct operand value =
		s->b->plan->operands
			.items[frame->first_value + to_send * frame->value_count + index];

	value.data = builder_slice(s->b, value.data, s->tree.offset);
	return value;
}

static struct ref result_place(struct strand *s)
{
	if (s->frame->result.place == PLACE_NONE)
		return reuse_room(s);
	return builder_slice(s->b, s->frame->result, s->tree.offset);
}

static uint32_t ranks_below(const struct strand *s, uint32_t end)
{
	uint32_t ranks = 0;

	for_each_bit(site, s->tree.below[end])
		ranks += topology_site_size(s->b->topology, (uint32_t)site);
	return ranks;
}

/* Leaves pending the site's own values and a partial result from each child. */
static void collect_partials(struct strand *s)
{
	for (uint32_t i = 0; i < s->frame->value_count; i++)
		builder_push(s->b, own_value(s, i, false));
	for_each_bit(child, s->children) {
		struct operand partial = { .data = take_room(s),
					   .weight = ranks_below(s, (uint32_t)child) };

		builder_receive_at(s->b, route_with(s, (uint32_t)child, TAG_PARTIAL), partial.data,
				   s->bytes);
		builder_push(s->b, partial);
	}
	if (s->children)
		builder_wait(s->b, STEP_WAIT);
}

static void pass_partial_up(struct strand *s)
{
	struct operand_list *pending = &s->b->plan->pending;
	struct ref partial;

	collect_partials(s);
	if (pending->count == 1 && pending->items[0].factor.place == PLACE_NONE) {
		partial = s->children ? pending->items[0].data : own_value(s, 0, true).data;
		pending->count = 0;
	} else {
		partial = reuse_room(s);
		builder_fold_at(s->b, s->bytes, partial);
	}
	builder_send(s->b, upward(s, TAG_PARTIAL), partial, s->bytes);
}

static uint64_t factor_bytes(const struct strand *s)
{
	const struct signature *signature = &s->b->plan->signature;

	return signature->op == REDUCE_PREMUL_SUM ? element_bytes(signature->type) : 0;
}

static struct operand receive_raw(struct strand *s, uint32_t rank)
{
	const struct topology *topology = s->b->topology;
	struct operand raw = { .data = take_room(s), .weight = 1 };
	uint64_t place = (uint64_t)s->tree.number * topology->ranks + rank;
	uint32_t child = topology->site_of[rank];

	while (s->tree.parent[child] != s->b->site)
		child = s->tree.parent[child];
	builder_receive_at(s->b, route_with(s, child, 2 * rank), raw.data, s->bytes);
	if (factor_bytes(s)) {
		raw.factor = (struct ref){ s->frame->factors_at + place * FACTOR_BYTES,
					   PLACE_SCRATCH, 0 };
		builder_receive_at(s->b, route_with(s, child, 2 * rank + 1), raw.factor,
				   factor_bytes(s))
			->every_round = true;
	}
	return raw;
}

static void send_raw(struct strand *s, uint32_t rank, struct operand raw)
{
	builder_send(s->b, upward(s, 2 * rank), raw.data, s->bytes);
	if (factor_bytes(s))
		builder_send(s->b, upward(s, 2 * rank + 1), raw.factor, factor_bytes(s))
			->every_round = true;
}

/* Leaves every rank's operand pending, in rank order. */
static void collect_raw(struct strand *s)
{
	const struct topology *topology = s->b->topology;

	for (uint32_t rank = 0; rank < topology->ranks; rank++)
		builder_push(s->b, builder_member_bit(s->b, rank)
					   ? own_value(s, topology->local_of[rank], false)
					   : receive_raw(s, rank));
	builder_wait(s->b, STEP_WAIT);
}

/* Each operand goes on as soon as it and those before it are here. */
static void pass_raw_up(struct strand *s)
{
	struct builder *b = s->b;

	for (uint32_t member = 0; member < s->frame->value_count; member++)
		send_raw(s, builder_rank(b, member), own_value(s, member, true));
	for_each_bit(site, s->tree.below[b->site] & ~BIT(b->site)) {
		for (uint32_t i = 0; i < topology_site_size(b->topology, (uint32_t)site); i++) {
			uint32_t rank = topology_rank(b->topology, (uint32_t)site, i);
			struct operand raw = receive_raw(s, rank);

			builder_wait(b, STEP_WAIT);
			send_raw(s, rank, raw);
		}
	}
}

static void pass_up(struct strand *s)
{
	if (signature_needs_raw_operands(&s->b->plan->signature))
		pass_raw_up(s);
	else
		pass_partial_up(s);
}

static struct ref reduce_at_root(struct strand *s)
{
	struct ref result = result_place(s);

	if (signature_needs_raw_operands(&s->b->plan->signature))
		collect_raw(s);
	else
		collect_partials(s);
	builder_fold_at(s->b, s->bytes, result);
	return result;
}

/* It may overwrite what went up, because the root has had all of that by then. */
static struct ref receive_result(struct strand *s)
{
	struct ref result = result_place(s);

	builder_receive_at(s->b, upward(s, TAG_RESULT), result, s->bytes);
	if (s->children)
		builder_wait(s->b, STEP_WAIT);
	return result;
}

static void add_strand(struct strand *s)
{
	enum operation_kind kind = s->b->plan->signature.kind;
	struct ref result = { 0 };

	if (is_root(s))
		result = operation_reduces(kind) ? reduce_at_root(s) : own_value(s, 0, true).data;
	else if (operation_reduces(kind))
		pass_up(s);
	if (kind == OP_REDUCE)
		return;
	if (!is_root(s))
		result = receive_result(s);
	for_each_bit(child, s->children)
		builder_send(s->b, route_with(s, (uint32_t)child, TAG_RESULT), result, s->bytes);
}

struct flow packed_flow(const struct topology *topology, const struct signature *signature)
{
	struct flow flow = { .kind = FLOW_ALLREDUCE,
			     .exact = operation_reduces(signature->kind) &&
				      signature_needs_raw_operands(signature) };

	if (signature->kind != OP_ALLREDUCE) {
		flow.kind = signature->kind == OP_REDUCE ? FLOW_REDUCE : FLOW_BROADCAST;
		flow.root = topology->site_of[signature->root];
	}
	return flow;
}

void forest_chain(const struct flow *flow, uint32_t members, struct forest *forest)
{
	struct forest_tree *chain = forest->trees;

	*forest = (struct forest){ .count = 1 };
	*chain = tree_seed(flow->root);
	chain->share = FOREST_WHOLE;
	for (uint32_t i = 1; i < members; i++)
		chain->parent[(flow->root + i) % members] =
			(uint8_t)((flow->root + i - 1) % members);
}

/* Whether the site has the part in the tree that its ranks' phases were made for. */
static bool suits_site(const struct strand *s)
{
	const struct signature *signature = &s->b->plan->signature;
	const struct topology *topology = s->b->topology;
	bool has_values = s->frame->value_count, wants_result = s->frame->result.place;

	if ((s->b->site < topology->sites) != (has_values || wants_result))
		return false;
	return signature->kind == OP_ALLREDUCE ? s->tree.root < topology->sites
					       : s->tree.root == topology->site_of[signature->root];
}

static int add_strands(struct builder *b, const struct forest *forest)
{
	struct plan *plan = b->plan;
	struct strand s = { .b = b, .frame = &plan->frame };

	if (!forest_is_whole(forest) || b->site >= WIRING_MAX_ENDS ||
	    b->topology->sites > WIRING_MAX_ENDS)
		return -EINVAL;
	for (uint32_t i = 0; i < forest->count; i++) {
		if (!forest_slice(forest, i, (uint32_t)low_bits(b->topology->sites), plan->window,
				  CACHE_LINE, &s.tree) ||
		    !suits_site(&s))
			return -EINVAL;
		if (!s.tree.width || !s.tree.below[b->site])
			continue;
		s.children = sliced_children(&s.tree, b->site);
		s.bytes = plan->frame.bytes - s.tree.offset;
		s.first_room = (struct ref){ 0 };
		b->slice_width = (uint32_t)s.tree.width;
		add_strand(&s);
		plan->strand_start[++plan->strand_count] = plan->steps[PHASE_NETWORK].count;
	}
	return b->error;
}

static void drop_forest(struct plan *plan)
{
	plan->steps[PHASE_NETWORK].count = plan->receive_count = plan->pending.count = 0;
	plan->operands.count = plan->frame.operand_count;
	plan->homes.count = plan->frame.home_count;
	plan->bounce_count = plan->frame.bounce_count;
	plan->strand_count = 0;
	plan->forest_key = 0;
}

int plan_take_forest(struct plan *plan, const struct topology *topology, uint32_t site,
		     const struct forest *forest, uint64_t key)
{
	struct plan_request request = { .signature = plan->signature };
	struct builder b = {
		.plan = plan, .topology = topology, .request = &request, .site = site
	};
	int r;

	if (!plan->is_packed)
		return -EINVAL;
	drop_forest(plan);
	r = add_strands(&b, forest);
	if (r < 0) {
		drop_forest(plan);
		/* The list has had room for this step since the plan was made. */
		b.error = 0;
		builder_wait(&b, STEP_WAIT);
		return r;
	}
	builder_index_receives(&b);
	plan->forest_key = key;
	return 0;
}
