#include "plan/builder.h"

#include <stdlib.h>

/* Past this many bytes of output on a site, results would only push each other out of the cache. */
#define STREAMING_BYTES (24 * MIB)

/* Returns the array with room for one more item, or NULL. */
static void *grow(struct builder *b, void *items, uint32_t count, uint32_t *capacity, size_t size)
{
	uint32_t larger = MAX(*capacity * 2, 4);

	if (b->error)
		return NULL;
	if (count < *capacity)
		return items;
	items = reallocarray(items, larger, size);
	if (items)
		*capacity = larger;
	else
		b->error = -ENOMEM;
	return items;
}

static void append_operand(struct builder *b, struct operand_list *list, struct operand operand)
{
	struct operand *items = grow(b, list->items, list->count, &list->capacity, sizeof(*items));

	if (items) {
		list->items = items;
		items[list->count++] = operand;
	}
}

/* The step's operands must be added before the next step is. */
static struct step *add_step(struct builder *b, enum phase phase, enum step_kind kind,
			     uint64_t bytes)
{
	static _Thread_local struct step discarded;
	struct step_list *list = &b->plan->steps[phase];
	struct step *items = grow(b, list->items, list->count, &list->capacity, sizeof(*items));

	if (!items)
		return &discarded;
	list->items = items;
	items[list->count] =
		(struct step){ .kind = kind, .operands = b->plan->operands.count, .bytes = bytes };
	return &items[list->count++];
}

static void note_extent(struct plan *plan, struct ref ref, uint64_t bytes)
{
	uint64_t *extents = ref.place == PLACE_INPUT ? plan->input_extent : plan->output_extent;

	if (!bytes || (ref.place != PLACE_INPUT && ref.place != PLACE_OUTPUT))
		return;
	plan->members |= BIT(ref.member);
	extents[ref.member] = MAX(extents[ref.member], ref.offset + bytes);
}

static void add_source(struct builder *b, struct step *step, struct operand source)
{
	note_extent(b->plan, source.data, step->bytes);
	append_operand(b, &b->plan->operands, source);
	step->sources++;
	b->plan->widest_fold = MAX(b->plan->widest_fold, step->sources);
}

static void add_target(struct builder *b, struct step *step, struct ref target)
{
	note_extent(b->plan, target, step->bytes);
	append_operand(b, &b->plan->operands, (struct operand){ .data = target });
	step->targets++;
}

struct block_row builder_row(struct builder *b, uint32_t member, uint32_t block)
{
	uint64_t size = element_bytes(b->request->signature.type), most = MAX_BUFFER_BYTES / size;
	struct block_row row;

	if (!operation_has_table(b->request->signature.kind))
		return (struct block_row){ b->block_bytes, block * b->block_bytes, b->block_bytes,
					   block * b->block_bytes };
	row = *(const volatile struct block_row *)&b->request->tables[member][block];
	if (row.send_count > most || row.send_offset > most || row.recv_count > most ||
	    row.recv_offset > most) {
		b->error = -EINVAL;
		return (struct block_row){ 0 };
	}
	return (struct block_row){ row.send_count * size, row.send_offset * size,
				   row.recv_count * size, row.recv_offset * size };
}

static struct ref output_of(struct builder *b, uint32_t member, struct destination to)
{
	return (struct ref){ builder_row(b, member, to.block).recv_offset + to.offset, PLACE_OUTPUT,
			     (uint16_t)member };
}

struct ref builder_scratch(struct builder *b, uint64_t bytes)
{
	struct ref ref = { b->plan->scratch_bytes, PLACE_SCRATCH, 0 };

	b->plan->scratch_bytes += round_up(MIN(bytes, b->plan->window), CACHE_LINE);
	return ref;
}

struct step *builder_copy(struct builder *b, enum phase phase, struct ref from, struct ref to,
			  uint64_t bytes)
{
	struct step *step = add_step(b, phase, STEP_COPY, bytes);

	step->owner = (uint8_t)(phase == PHASE_LOAD ? from.member : to.member);
	step->last_use = to.place == PLACE_OUTPUT;
	add_source(b, step, (struct operand){ .data = from });
	add_target(b, step, to);
	return step;
}

struct ref builder_input(struct builder *b, uint32_t member, uint64_t offset, uint64_t bytes)
{
	struct ref input = { offset, PLACE_INPUT, (uint16_t)member }, copy;

	if (!bytes || !(b->request->private_inputs & BIT(member)))
		return input;
	copy = builder_scratch(b, bytes);
	builder_copy(b, PHASE_LOAD, input, copy, bytes);
	return copy;
}

static enum phase delivery_phase(const struct builder *b)
{
	return b->sites > 1 ? PHASE_SPREAD : PHASE_GATHER;
}

static uint64_t shared_members(const struct builder *b, struct destination to)
{
	return to.members & ~b->request->private_outputs;
}

/* Where a result is first written. */
static struct ref landing_place(struct builder *b, uint64_t bytes, struct destination to)
{
	uint64_t shared = shared_members(b, to);

	if (shared)
		return output_of(b, (uint32_t)__builtin_ctzll(shared), to);
	return to.over.place == PLACE_SCRATCH ? to.over : builder_scratch(b, bytes);
}

void builder_deliver(struct builder *b, struct ref value, uint64_t bytes, struct destination to)
{
	uint64_t shared = shared_members(b, to);

	if (!bytes)
		return;
	if (shared) {
		struct step *step = add_step(b, delivery_phase(b), STEP_COPY, bytes);

		step->last_use = true;
		add_source(b, step, (struct operand){ .data = value });
		for_each_bit(member, shared)
			add_target(b, step, output_of(b, member, to));
	}
	for_each_bit(member, to.members & ~shared)
		builder_copy(b, PHASE_STORE, value, output_of(b, member, to), bytes);
}

void builder_push(struct builder *b, struct operand source)
{
	append_operand(b, &b->plan->pending, source);
}

struct operand builder_raw(struct builder *b, uint32_t member, uint64_t offset, uint64_t bytes)
{
	struct operand raw = { .data = builder_input(b, member, offset, bytes), .weight = 1 };

	if (b->request->signature.op == REDUCE_PREMUL_SUM)
		raw.factor = (struct ref){ 0, PLACE_SCALAR, (uint16_t)member };
	return raw;
}

void builder_push_members(struct builder *b, uint64_t offset, uint64_t bytes)
{
	for (uint32_t member = 0; member < b->members; member++)
		builder_push(b, builder_raw(b, member, offset, bytes));
}

static struct step *add_fold(struct builder *b, enum phase phase, uint64_t bytes)
{
	struct step *step = add_step(b, phase, STEP_REDUCE, bytes);

	for (uint32_t i = 0; i < b->plan->pending.count; i++)
		add_source(b, step, b->plan->pending.items[i]);
	return step;
}

static struct ref fold(struct builder *b, enum phase phase, uint64_t bytes, struct destination to,
		       bool last_use)
{
	uint64_t shared = shared_members(b, to);
	struct step *step = add_fold(b, phase, bytes);
	struct ref result = landing_place(b, bytes, to);

	b->plan->pending.count = 0;
	step->last_use = last_use && shared == to.members;
	add_target(b, step, result);
	for_each_bit(member, shared & (shared - 1))
		add_target(b, step, output_of(b, member, to));
	to.members &= ~shared;
	builder_deliver(b, result, bytes, to);
	return result;
}

struct ref builder_fold(struct builder *b, enum phase phase, uint64_t bytes, struct destination to)
{
	return fold(b, phase, bytes, to, false);
}

void builder_fold_last(struct builder *b, uint64_t bytes, struct destination to)
{
	/* For one or two private outputs, folding twice is cheaper than folding once and copying.
	 */
	if (shared_members(b, to) ||
	    (__builtin_popcountll(to.members) > 2 && !b->request->all_small)) {
		fold(b, delivery_phase(b), bytes, to, true);
		return;
	}
	for_each_bit(member, to.members) {
		struct step *step = add_fold(b, PHASE_STORE, bytes);

		step->owner = (uint8_t)member;
		step->last_use = true;
		add_target(b, step, output_of(b, member, to));
	}
	b->plan->pending.count = 0;
}

struct ref builder_site_partial(struct builder *b, uint64_t offset, uint64_t bytes)
{
	if (!bytes || (b->members == 1 && b->request->signature.op != REDUCE_PREMUL_SUM))
		return builder_input(b, 0, offset, bytes);
	builder_push_members(b, offset, bytes);
	return builder_fold(b, PHASE_GATHER, bytes, NOWHERE);
}

static struct step *add_transfer(struct builder *b, enum step_kind kind, struct route route,
				 uint64_t bytes)
{
	struct step *step = add_step(b, PHASE_NETWORK, kind, bytes);

	step->peer = route.peer;
	step->tag = route.tag;
	step->from_rank = route.from_rank;
	step->to_rank = route.to_rank;
	return step;
}

struct step *builder_send(struct builder *b, struct route route, struct ref value, uint64_t bytes)
{
	struct step *step = add_transfer(b, STEP_SEND, route, bytes);

	add_source(b, step, (struct operand){ .data = value });
	return step;
}

struct step *builder_receive_at(struct builder *b, struct route route, struct ref at,
				uint64_t bytes)
{
	struct plan *plan = b->plan;
	struct receive_key *keys = grow(b, plan->receives, plan->receive_count,
					&plan->receive_capacity, sizeof(*keys));
	struct step *step;

	if (keys) {
		plan->receives = keys;
		keys[plan->receive_count++] =
			(struct receive_key){ route.peer, route.tag,
					      plan->steps[PHASE_NETWORK].count };
	}
	step = add_transfer(b, STEP_RECV, route, bytes);
	add_target(b, step, at);
	return step;
}

struct ref builder_receive(struct builder *b, struct route route, uint64_t bytes,
			   struct destination to)
{
	uint64_t shared = shared_members(b, to);
	struct ref at = landing_place(b, bytes, to);

	builder_receive_at(b, route, at, bytes);
	to.members &= ~(shared & -shared);
	builder_deliver(b, at, bytes, to);
	return at;
}

void builder_wait(struct builder *b, enum step_kind kind)
{
	add_step(b, PHASE_NETWORK, kind, 0);
}

void builder_begin(struct builder *b, uint64_t window)
{
	struct plan *plan = b->plan;

	for (enum phase phase = 0; phase < PHASES; phase++)
		plan->steps[phase].count = 0;
	for_each_bit(member, plan->members)
		plan->input_extent[member] = plan->output_extent[member] = 0;
	plan->operands.count = plan->pending.count = plan->receive_count = plan->widest_fold = 0;
	plan->scratch_bytes = plan->loaders = plan->storers = plan->members = 0;
	plan->signature = b->request->signature;
	plan->window = window;
}

static int compare_receives(const void *left, const void *right)
{
	const struct receive_key *a = left, *b = right;

	if (a->peer != b->peer)
		return a->peer < b->peer ? -1 : 1;
	return (a->tag > b->tag) - (a->tag < b->tag);
}

int builder_finish(struct builder *b)
{
	struct plan *plan = b->plan;
	uint64_t longest = 1, output_bytes = 0;

	if (b->error)
		return b->error;
	for (enum phase phase = 0; phase < PHASES; phase++) {
		for (uint32_t i = 0; i < plan->steps[phase].count; i++) {
			const struct step *step = &plan->steps[phase].items[i];

			longest = MAX(longest, step->bytes);
			plan->loaders |= phase == PHASE_LOAD ? BIT(step->owner) : 0;
			plan->storers |= phase == PHASE_STORE ? BIT(step->owner) : 0;
		}
	}
	if (longest / plan->window >= UINT32_MAX / 2)
		return -EINVAL;
	plan->rounds = (uint32_t)div_round_up(longest, plan->window);
	for_each_bit(member, plan->members)
		output_bytes += plan->output_extent[member];
	plan->streaming = output_bytes > STREAMING_BYTES;
	if (plan->receive_count > 1)
		qsort(plan->receives, plan->receive_count, sizeof(*plan->receives),
		      compare_receives);
	return 0;
}

int plan_find_receive(const struct plan *plan, uint32_t peer, uint32_t tag)
{
	struct receive_key wanted = { peer, tag, 0 };
	const struct receive_key *found = NULL;

	if (plan->receive_count)
		found = bsearch(&wanted, plan->receives, plan->receive_count, sizeof(wanted),
				compare_receives);
	return found ? (int)found->step : -ENOENT;
}

void plan_clear(struct plan *plan)
{
	for (enum phase phase = 0; phase < PHASES; phase++)
		free(plan->steps[phase].items);
	free(plan->operands.items);
	free(plan->pending.items);
	free(plan->receives);
	*plan = (struct plan){ 0 };
}
