#include "plan/packed/gpus.h"

#include <stdlib.h>

#include "plan/builder.h"
#include "plan/packed/shape.h"
#include "plan/packed/slices.h"

/* In local windows. A launch costs a GPU as much time as moving a few MiB, but a round must be
 * short, since the daemon's turn holds up the job's own kernels. */
#define LEAST_WINDOW 4
#define LARGEST_WINDOW 32
#define LEAST_PACKED 32
#define WANTED_ROUNDS 16
#define SLICE_UNIT 256

/* A value in some GPU's memory, and the first stage that may read it. */
struct value {
	struct operand operand;
	uint32_t stage;
};

struct layout {
	struct builder b;
	struct gpu_plan *plan;
	const struct gpu_request *request;
	uint32_t member_ends;
	uint64_t members_at[WIRING_MAX_ENDS], scratch_taken[WIRING_MAX_ENDS];

	/* Of the tree at hand. */
	struct sliced_tree tree;
	uint8_t order[WIRING_MAX_ENDS]; /* parents first */
	uint32_t end_count;
	struct ref first_room[WIRING_MAX_ENDS];
	uint32_t stage; /* of the step whose sources are pending */
};

bool gpu_operation_may_pack(const struct tuning *tuning, const struct signature *signature)
{
	return packed_kind_of(signature) != PACKED_KINDS && !signature->is_meeting &&
	       signature->count * element_bytes(signature->type) >=
		       (uint64_t)LEAST_PACKED * tuning->local_window;
}

static bool folds_once(const struct signature *signature)
{
	return operation_reduces(signature->kind) &&
	       (signature_needs_raw_operands(signature) || packed_partials_round(signature));
}

struct flow gpu_flow(const struct gpu_request *request)
{
	const struct signature *signature = &request->signature;
	const uint8_t *end_of = request->end_of;

	switch (signature->kind) {
	case OP_ALLREDUCE:
		return (struct flow){ .kind = FLOW_ALLREDUCE, .exact = folds_once(signature) };
	case OP_REDUCE:
		return (struct flow){ .kind = FLOW_REDUCE,
				      .root = end_of[signature->root],
				      .exact = folds_once(signature) };
	case OP_BROADCAST:
		return (struct flow){ .kind = FLOW_BROADCAST, .root = end_of[signature->root] };
	default:
		return (struct flow){ .kind = FLOW_SEND,
				      .root = end_of[MESSAGE_SENDER],
				      .target = end_of[MESSAGE_RECEIVER] };
	}
}

static uint64_t stream_bytes(const struct layout *l)
{
	return l->b.block_bytes - l->tree.offset;
}

static struct value input_of(struct layout *l, uint32_t member)
{
	return (struct value){ builder_raw(&l->b, member, l->tree.offset, stream_bytes(l)), 0 };
}

static struct ref take_room(struct layout *l, uint32_t end)
{
	struct ref room = { l->scratch_taken[end], PLACE_SCRATCH, (uint16_t)end };

	l->scratch_taken[end] += l->tree.width;
	l->b.plan->scratch_bytes = MAX(l->b.plan->scratch_bytes, l->scratch_taken[end]);
	l->plan->scratch_ends |= 1U << end;
	if (l->first_room[end].place == PLACE_NONE)
		l->first_room[end] = room;
	return room;
}

static void push(struct layout *l, struct value source)
{
	builder_push(&l->b, source.operand);
	l->stage = MAX(l->stage, source.stage);
}

/* Runs a step on what is pending. Its targets are these members' outputs, or else `room`. */
static struct value emit(struct layout *l, enum step_kind kind, uint32_t end, uint64_t outputs,
			 struct ref room)
{
	struct step *step = builder_take_pending(&l->b, PHASE_GATHER, kind, stream_bytes(l));
	struct value made = { .operand.data = room, .stage = l->stage + 1 };

	step->owner = (uint8_t)end;
	step->tag = l->stage;
	l->stage = 0;
	l->plan->ends |= 1U << end;
	for_each_bit(member, outputs) {
		made.operand.data = (struct ref){ l->tree.offset, PLACE_OUTPUT, (uint16_t)member };
		builder_add_target(&l->b, step, made.operand.data);
	}
	if (!outputs)
		builder_add_target(&l->b, step, room);
	return made;
}

/* A copy still has its factor to be applied, and its weight. */
static struct value copy(struct layout *l, struct value value, uint32_t end, uint64_t outputs,
			 struct ref room)
{
	struct value made;

	push(l, (struct value){ { .data = value.operand.data }, value.stage });
	made = emit(l, STEP_COPY, end, outputs, room);
	made.operand.factor = value.operand.factor;
	made.operand.weight = value.operand.weight;
	return made;
}

static uint64_t outputs_at(const struct layout *l, uint32_t end)
{
	const struct signature *signature = &l->request->signature;

	if (signature->kind == OP_REDUCE)
		return l->members_at[end] & BIT(signature->root);
	return l->members_at[end] & (signature->kind == OP_SEND ? BIT(MESSAGE_RECEIVER) : ~0ULL);
}

/* Each operand is copied along until it is next to the root, whose fold reads it from there. */
static struct value reduce_once(struct layout *l)
{
	struct value values[SITE_MAX_RANKS];
	uint32_t root = l->tree.root;

	for (uint32_t member = 0; member < l->request->members; member++) {
		uint32_t end = l->request->end_of[member];

		values[member] = input_of(l, member);
		while (end != root && (end = l->tree.parent[end]) != root)
			values[member] = copy(l, values[member], end, 0, take_room(l, end));
	}
	for (uint32_t member = 0; member < l->request->members; member++)
		push(l, values[member]);
	return emit(l, STEP_REDUCE, root, outputs_at(l, root), (struct ref){ 0 });
}

/* The reduction of an end's subtree, in that end's memory, given those of its children. */
static struct value reduce_below(struct layout *l, uint32_t end, const struct value *partials)
{
	uint64_t members = l->members_at[end], children = sliced_children(&l->tree, end);
	uint32_t weight = (uint32_t)__builtin_popcountll(members);
	struct value partial;

	if (end != l->tree.root && weight + __builtin_popcountll(children) == 1)
		return members ? input_of(l, (uint32_t)__builtin_ctzll(members))
			       : copy(l, partials[__builtin_ctzll(children)], end, 0,
				      take_room(l, end));
	for_each_bit(member, members)
		push(l, input_of(l, (uint32_t)member));
	for_each_bit(child, children) {
		push(l, partials[child]);
		weight += partials[child].operand.weight;
	}
	if (end == l->tree.root)
		return emit(l, STEP_REDUCE, end, outputs_at(l, end), (struct ref){ 0 });
	partial = emit(l, STEP_REDUCE, end, 0, take_room(l, end));
	partial.operand.weight = weight;
	return partial;
}

static struct value reduce_on_the_way(struct layout *l)
{
	struct value partials[WIRING_MAX_ENDS] = { 0 };

	for (uint32_t i = l->end_count; i--;)
		partials[l->order[i]] = reduce_below(l, l->order[i], partials);
	return partials[l->tree.root];
}

/* A relay's room is free again, since the root has read all that went up. */
static void spread(struct layout *l, struct value result)
{
	struct value results[WIRING_MAX_ENDS] = { 0 };

	results[l->tree.root] = result;
	for (uint32_t i = 1; i < l->end_count; i++) {
		uint32_t end = l->order[i];

		if (!outputs_at(l, end) && l->first_room[end].place == PLACE_NONE)
			take_room(l, end);
		results[end] = copy(l, results[l->tree.parent[end]], end, outputs_at(l, end),
				    l->first_room[end]);
	}
}

static void add_tree(struct layout *l)
{
	const struct signature *signature = &l->request->signature;
	uint32_t root = l->tree.root;
	struct value result;

	l->end_count = sliced_order(&l->tree, l->order);
	l->b.slice_width = (uint32_t)l->tree.width;
	memset(l->first_room, 0, sizeof(l->first_room));
	if (operation_reduces(signature->kind)) {
		result = folds_once(signature) ? reduce_once(l) : reduce_on_the_way(l);
	} else {
		result = input_of(l, signature->kind == OP_SEND ? MESSAGE_SENDER : signature->root);
		if (outputs_at(l, root))
			copy(l, result, root, outputs_at(l, root), (struct ref){ 0 });
	}
	if (signature->kind != OP_REDUCE)
		spread(l, result);
}

static int compare_stages(const void *left, const void *right)
{
	const struct step *a = left, *b = right;

	if (a->tag != b->tag)
		return a->tag < b->tag ? -1 : 1;
	return (a->operands > b->operands) - (a->operands < b->operands);
}

/* A step's tag is its stage. No stage is empty, since each step follows one of its sources. */
static void sort_by_stage(struct gpu_plan *plan)
{
	struct step_list *steps = &plan->plan.steps[PHASE_GATHER];

	qsort(steps->items, steps->count, sizeof(*steps->items), compare_stages);
	for (uint32_t i = 0; i < steps->count; i++) {
		plan->stage_count = steps->items[i].tag + 1;
		plan->stage_start[plan->stage_count] = i + 1;
	}
}

static int lay_out(struct layout *l, const struct forest *forest, uint64_t window)
{
	struct flow flow = gpu_flow(l->request);
	int r;

	builder_begin(&l->b, window);
	l->plan->ends = l->plan->scratch_ends = 0;
	memset(l->scratch_taken, 0, sizeof(l->scratch_taken));
	for (uint32_t i = 0; i < forest->count; i++) {
		if (!forest_slice(forest, i, l->member_ends, window, SLICE_UNIT, &l->tree) ||
		    (flow.kind == FLOW_ALLREDUCE ? !l->members_at[l->tree.root]
						 : l->tree.root != flow.root))
			return -EINVAL;
		if (l->tree.width)
			add_tree(l);
	}
	r = builder_finish(&l->b);
	if (r >= 0)
		sort_by_stage(l->plan);
	return r;
}

/* Cuts the stream into even rounds of no more than about `most`. */
static uint64_t even_window(uint64_t bytes, uint64_t most)
{
	uint64_t rounds = div_round_up(bytes, MAX(most / SLICE_UNIT, 1) * SLICE_UNIT);

	return round_up(div_round_up(bytes, rounds), SLICE_UNIT);
}

/* What a forest needs is known once it is laid out. The window shrinks until a round fits in each
 * stage, with one to spare. */
static int fit(struct layout *l, const struct forest *forest, uint64_t window)
{
	struct plan *plan = l->b.plan;
	uint64_t room = l->request->scratch_bytes;

	for (;;) {
		int r = lay_out(l, forest, even_window(l->b.block_bytes, window));
		uint64_t needed;

		if (r < 0)
			return r;
		plan->depth = MIN(l->plan->stage_count + 1, PLAN_MAX_DEPTH);
		needed = plan->scratch_bytes * MIN(plan->depth, plan->rounds);
		if (needed <= room)
			return 0;
		if (plan->window == SLICE_UNIT)
			break;
		window = plan->window * room / needed;
	}
	plan->depth = (uint32_t)(room / plan->scratch_bytes);
	return plan->depth ? 0 : -EINVAL;
}

int plan_on_gpus(struct gpu_plan *plan, const struct tuning *tuning,
		 const struct gpu_request *request, const struct forest *forest)
{
	const struct signature *signature = &request->signature;
	struct plan_request asked = { .signature = *signature, .on_device = true };
	uint64_t bytes = signature->count * element_bytes(signature->type);
	struct layout l = { .b = { .plan = &plan->plan, .request = &asked, .block_bytes = bytes },
			    .plan = plan,
			    .request = request };

	if (!bytes || packed_kind_of(signature) == PACKED_KINDS || !forest_is_whole(forest) ||
	    signature->root >= request->members)
		return -EINVAL;
	for (uint32_t member = 0; member < request->members; member++) {
		if (request->end_of[member] >= WIRING_MAX_ENDS)
			return -EINVAL;
		l.members_at[request->end_of[member]] |= BIT(member);
		l.member_ends |= 1U << request->end_of[member];
	}
	return fit(&l, forest,
		   CLAMP(bytes / WANTED_ROUNDS, (uint64_t)LEAST_WINDOW * tuning->local_window,
			 (uint64_t)LARGEST_WINDOW * tuning->local_window));
}
