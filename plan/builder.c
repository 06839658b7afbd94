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
		(struct step){ .kind = kind,
			       .operands = b->plan->operands.count,
			       .width = b->slice_width ? b->slice_width : (uint32_t)b->plan->window,
			       .bytes = bytes };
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

void builder_add_target(struct builder *b, struct step *step, struct ref target)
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

static struct ref take_scratch(struct builder *b, uint64_t bytes)
{
	struct ref ref = { b->plan->scratch_bytes, PLACE_SCRATCH, 0 };

	b->plan->scratch_bytes += round_up(MIN(bytes, b->plan->window), CACHE_LINE);
	return ref;
}

struct ref builder_scratch(struct builder *b, uint64_t bytes)
{
	b->plan->computes_in_scratch = true;
	return take_scratch(b, bytes);
}

/* Its homes are those from `first_home` on. It takes the place of `over` if that is scratch. */
static struct ref add_bounce(struct builder *b, uint32_t first_home, uint64_t bytes,
			     struct ref over)
{
	struct plan *plan = b->plan;
	struct plan_bounce *bounces = grow(b, plan->bounces, plan->bounce_count,
					   &plan->bounce_capacity, sizeof(*bounces));

	if (!bounces)
		return (struct ref){ 0 };
	plan->bounces = bounces;
	if (over.place == PLACE_BOUNCE)
		over = plan_bounce_scratch(plan, over);
	else if (over.place != PLACE_SCRATCH)
		over = take_scratch(b, bytes);
	bounces[plan->bounce_count] =
		(struct plan_bounce){ over.offset, first_home, plan->homes.count - first_home };
	return (struct ref){ plan->bounce_count++, PLACE_BOUNCE, 0 };
}

static struct ref bounce_for_outputs(struct builder *b, uint64_t bytes, struct destination to)
{
	uint32_t first_home = b->plan->homes.count;

	for_each_bit(member, to.members)
		append_operand(b, &b->plan->homes,
			       (struct operand){ .data = output_of(b, member, to) });
	return add_bounce(b, first_home, bytes, to.over);
}

static struct ref bounce_input(struct builder *b, struct ref input, uint64_t bytes)
{
	struct bounced *last = &b->bounced[input.member];
	struct ref bounce = { last->bounce, PLACE_BOUNCE, 0 };
	uint32_t first_home = b->plan->homes.count;

	if (last->offset == input.offset && last->bytes == bytes)
		return bounce;
	append_operand(b, &b->plan->homes, (struct operand){ .data = input });
	bounce = add_bounce(b, first_home, bytes, (struct ref){ 0 });
	builder_copy(b, PHASE_GATHER, input, bounce, bytes);
	*last = (struct bounced){ input.offset, bytes, (uint32_t)bounce.offset };
	return bounce;
}

struct step *builder_copy(struct builder *b, enum phase phase, struct ref from, struct ref to,
			  uint64_t bytes)
{
	struct step *step = add_step(b, phase, STEP_COPY, bytes);

	step->owner = (uint8_t)(phase == PHASE_LOAD ? from.member : to.member);
	step->last_use = to.place == PLACE_OUTPUT;
	add_source(b, step, (struct operand){ .data = from });
	builder_add_target(b, step, to);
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

void builder_copy_input(struct builder *b, uint32_t member, uint64_t offset, struct ref to,
			uint64_t bytes)
{
	builder_copy(b, b->request->private_inputs & BIT(member) ? PHASE_LOAD : PHASE_GATHER,
		     (struct ref){ offset, PLACE_INPUT, (uint16_t)member }, to, bytes);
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
			builder_add_target(b, step, output_of(b, member, to));
	}
	for_each_bit(member, to.members & ~shared)
		builder_copy(b, PHASE_STORE, value, output_of(b, member, to), bytes);
}

struct ref builder_deliver_input(struct builder *b, uint32_t member, uint64_t offset,
				 uint64_t bytes, struct destination to, bool is_wanted)
{
	struct ref value = { offset, PLACE_INPUT, (uint16_t)member };

	/* From one private buffer to the other is one copy, and none in place. */
	if (bytes && to.members & b->request->private_outputs & BIT(member)) {
		builder_copy(b, PHASE_STORE, value, output_of(b, member, to), bytes);
		to.members &= ~BIT(member);
	}
	if (to.members || is_wanted)
		value = builder_input(b, member, offset, bytes);
	builder_deliver(b, value, bytes, to);
	return value;
}

void builder_push(struct builder *b, struct operand source)
{
	append_operand(b, &b->plan->pending, source);
}

struct operand builder_own_raw(const struct builder *b, uint32_t member, uint64_t offset)
{
	struct operand raw = { .data = { offset, PLACE_INPUT, (uint16_t)member }, .weight = 1 };

	if (b->request->signature.op == REDUCE_PREMUL_SUM)
		raw.factor = (struct ref){ 0, PLACE_SCALAR, (uint16_t)member };
	return raw;
}

struct operand builder_raw(struct builder *b, uint32_t member, uint64_t offset, uint64_t bytes)
{
	struct operand raw = builder_own_raw(b, member, offset);

	raw.data = builder_input(b, member, offset, bytes);
	return raw;
}

void builder_push_members(struct builder *b, uint64_t offset, uint64_t bytes)
{
	for (uint32_t member = 0; member < b->members; member++)
		builder_push(b, builder_raw(b, member, offset, bytes));
}

/* The sources stay pending. */
static struct step *add_with_sources(struct builder *b, enum phase phase, enum step_kind kind,
				     uint64_t bytes)
{
	struct step *step = add_step(b, phase, kind, bytes);

	for (uint32_t i = 0; i < b->plan->pending.count; i++)
		add_source(b, step, b->plan->pending.items[i]);
	return step;
}

struct step *builder_take_pending(struct builder *b, enum phase phase, enum step_kind kind,
				  uint64_t bytes)
{
	struct step *step = add_with_sources(b, phase, kind, bytes);

	b->plan->pending.count = 0;
	return step;
}

static struct ref fold(struct builder *b, enum phase phase, uint64_t bytes, struct destination to,
		       bool last_use)
{
	uint64_t shared = shared_members(b, to);
	struct step *step = builder_take_pending(b, phase, STEP_REDUCE, bytes);
	bool is_bounced = b->request->on_device && shared && !last_use;
	struct ref result =
		is_bounced ? bounce_for_outputs(b, bytes, to) : landing_place(b, bytes, to);

	step->last_use = last_use && shared == to.members;
	builder_add_target(b, step, result);
	for_each_bit(member, is_bounced ? shared : shared & (shared - 1))
		builder_add_target(b, step, output_of(b, member, to));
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
		struct step *step = add_with_sources(b, PHASE_STORE, STEP_REDUCE, bytes);

		step->owner = (uint8_t)member;
		step->last_use = true;
		builder_add_target(b, step, output_of(b, member, to));
	}
	b->plan->pending.count = 0;
}

void builder_fold_by_owner(struct builder *b, uint64_t bytes, struct destination to)
{
	struct step *step = add_with_sources(b, PHASE_GATHER, STEP_REDUCE, bytes);

	b->plan->pending.count = 0;
	b->plan->owners[PHASE_GATHER] |= to.members;
	step->owner = (uint8_t)__builtin_ctzll(to.members);
	builder_add_target(b, step, output_of(b, step->owner, to));
	builder_add_target(b, step, to.over);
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

struct ref builder_sendable(struct builder *b, struct ref value, uint64_t bytes)
{
	if (b->request->on_device && value.place == PLACE_INPUT && bytes)
		return bounce_input(b, value, bytes);
	return value;
}

struct step *builder_send(struct builder *b, struct route route, struct ref value, uint64_t bytes)
{
	struct step *step;

	value = builder_sendable(b, value, bytes);
	step = add_transfer(b, STEP_SEND, route, bytes);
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
	builder_add_target(b, step, at);
	return step;
}

struct ref builder_landing(struct builder *b, uint64_t bytes, struct destination to,
			   uint64_t spared)
{
	struct destination first = { to.members & ~spared, to.block, to.offset, to.over };
	uint64_t shared = shared_members(b, first);
	bool is_bounced = b->request->on_device && shared && bytes;
	struct ref at =
		is_bounced ? bounce_for_outputs(b, bytes, first) : landing_place(b, bytes, first);

	note_extent(b->plan, at, bytes);
	if (!is_bounced)
		to.members &= ~(shared & -shared);
	builder_deliver(b, at, bytes, to);
	return at;
}

struct ref builder_receive(struct builder *b, struct route route, uint64_t bytes,
			   struct destination to)
{
	struct ref at = builder_landing(b, bytes, to, 0);

	builder_receive_at(b, route, at, bytes);
	return at;
}

struct ref builder_receive_operand(struct builder *b, struct route route, uint64_t offset,
				   uint64_t bytes)
{
	bool is_spare = b->request->has_spare_output && !b->request->on_device;

	return builder_receive(
		b, route, bytes,
		(struct destination){ .members = is_spare ? BIT(0) : 0, .offset = offset });
}

struct step *builder_wait(struct builder *b, enum step_kind kind)
{
	return add_step(b, PHASE_NETWORK, kind, 0);
}

void builder_keep_pending(struct builder *b, uint64_t bytes)
{
	struct plan *plan = b->plan;

	for (uint32_t i = 0; i < plan->pending.count; i++) {
		note_extent(plan, plan->pending.items[i].data, bytes);
		append_operand(b, &plan->operands, plan->pending.items[i]);
	}
	plan->pending.count = 0;
}

struct ref builder_slice(struct builder *b, struct ref ref, uint64_t offset)
{
	struct plan *plan = b->plan;
	uint32_t first_home = plan->homes.count;
	struct plan_bounce whole;

	if (ref.place != PLACE_BOUNCE)
		return ref_at(ref, offset);
	whole = plan->bounces[ref.offset];
	for (uint32_t i = 0; i < whole.home_count; i++) {
		struct ref home = plan->homes.items[whole.first_home + i].data;

		append_operand(b, &plan->homes, (struct operand){ .data = ref_at(home, offset) });
	}
	return add_bounce(b, first_home, 0, ref_at(plan_bounce_scratch(plan, ref), offset));
}

void builder_fold_at(struct builder *b, uint64_t bytes, struct ref at)
{
	struct plan *plan = b->plan;
	struct step *step = builder_take_pending(b, PHASE_NETWORK, STEP_REDUCE, bytes);

	builder_add_target(b, step, at);
	/* As in any fold, a bounce's homes are targets too: one of them may stand in for it. */
	for (uint32_t i = 0; at.place == PLACE_BOUNCE && i < plan->bounces[at.offset].home_count;
	     i++)
		builder_add_target(b, step,
				   plan->homes.items[plan->bounces[at.offset].first_home + i].data);
}

void builder_begin(struct builder *b, uint64_t window)
{
	struct plan *plan = b->plan;

	for (enum phase phase = 0; phase < PHASES; phase++)
		plan->steps[phase].count = 0;
	for_each_bit(member, plan->members)
		plan->input_extent[member] = plan->output_extent[member] = 0;
	plan->operands.count = plan->pending.count = plan->receive_count = plan->widest_fold = 0;
	plan->scratch_bytes = plan->mirror = plan->members = 0;
	memset(plan->owners, 0, sizeof(plan->owners));
	plan->homes.count = plan->bounce_count = 0;
	plan->computes_in_scratch = plan->is_packed = false;
	plan->forest_key = 0;
	plan->on_device = b->request->on_device;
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

void builder_index_receives(struct builder *b)
{
	struct plan *plan = b->plan;

	if (plan->receive_count > 1)
		qsort(plan->receives, plan->receive_count, sizeof(*plan->receives),
		      compare_receives);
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
			if (phase == PHASE_LOAD || phase == PHASE_STORE)
				plan->owners[phase] |= BIT(step->owner);
		}
	}
	if (longest / plan->window >= UINT32_MAX / 2)
		return FAULT_LIMIT;
	plan->rounds = (uint32_t)div_round_up(longest, plan->window);
	for_each_bit(member, plan->members)
		output_bytes += plan->output_extent[member];
	plan->streaming = output_bytes > STREAMING_BYTES;
	plan->strand_count = 1;
	plan->strand_start[1] = plan->steps[PHASE_NETWORK].count;
	builder_index_receives(b);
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
	free(plan->homes.items);
	free(plan->bounces);
	free(plan->receives);
	*plan = (struct plan){ 0 };
}
