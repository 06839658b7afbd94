/*
 * Runs a lane of a compiled graph: posts its steps in order, each once its edges are met, and marks
 * their nodes done. The ordinary rings, matching and runs do all that lies between.
 */
#include "ipc/lane.h"
#include "ipc/member.h"
#include "proxy/engine/after/parts.h"

#define STARTS_PER_ROUND 64
#define ENTRIES_END (LANE_EAGER_ENTRIES + MEMBER_MAX_MESSAGES)

_Static_assert(ARENA_BYTES / MESSAGE_EAGER_BYTES >= LANE_EAGER_ENTRIES, "each has its own cells");

/* A lane for the length of one look: its spec has been copied, and found to fit its program. */
struct view {
	struct hosted *hosted;
	struct site *site;
	uint32_t member, rank;
	struct member_area *area;
	struct lane_cursor *cursor;
	struct lane_spec spec;
	char *base;
	struct program_head *program;
	uint64_t launch;
};

static bool fits(const struct lane_spec *spec, uint64_t offset, uint64_t count, uint64_t size)
{
	return offset % sizeof(uint64_t) == 0 && offset <= spec->bytes &&
	       count * size <= spec->bytes - offset;
}

static bool refuse(const struct view *view, const char *what)
{
	site_fail_corrupt(view->site, what);
	return false;
}

static bool open_view(struct view *view, struct hosted *hosted, uint32_t member)
{
	struct site *site = &hosted->site;
	const struct lane_spec *spec = &view->spec;
	struct buffer_ref program = { .access = BUFFER_SHARED };

	*view = (struct view){ .hosted = hosted,
			       .site = site,
			       .member = member,
			       .rank = site_rank(site, member),
			       .area = &site->members[member],
			       .cursor = &site->members[member].lane_cursor };
	read_once(&view->spec, &view->area->lane, sizeof(view->spec));
	program.handle = spec->handle;
	if (regions_resolve(site, member, &program, spec->bytes, &view->base) < 0 ||
	    !fits(spec, sizeof(struct program_head), spec->node_count, sizeof(uint64_t)) ||
	    !fits(spec, spec->edges, spec->edge_count, sizeof(uint32_t)) ||
	    !fits(spec, spec->steps, spec->step_count, sizeof(struct lane_step)))
		return false;
	view->program = (struct program_head *)view->base;
	view->launch = atomic_load(&view->program->launched);
	return true;
}

static bool read_step(const struct view *view, uint32_t index, struct lane_step *step)
{
	const struct lane_spec *spec = &view->spec;
	struct fault ignored;

	if (index >= spec->step_count)
		return refuse(view, "a step that its graph does not have");
	read_once(step, view->base + spec->steps + index * sizeof(*step), sizeof(*step));
	if (step->node >= spec->node_count || step->first_edge > spec->edge_count ||
	    step->edge_count > spec->edge_count - step->first_edge)
		return refuse(view, "a graph's step that is out of bounds");
	if (lane_check_descriptor(&step->descriptor, view->site->topology->ranks, &ignored) < 0)
		return refuse(view, "a graph's step with impossible arguments");
	return true;
}

static uint32_t read_edge(const struct view *view, const struct lane_step *step, uint32_t index)
{
	return ((const volatile uint32_t *)(view->base +
					    view->spec.edges))[step->first_edge + index];
}

/* ---- Ends ---- */

/* The counts that a member keeps for status. */
static void count_step(const struct view *view, const struct lane_step *step,
		       const struct underway *underway)
{
	bool is_message = step->descriptor.signature.kind >= OP_SEND;
	enum latency_class which = is_message ? LATENCY_MESSAGE : LATENCY_COLLECTIVE;
	uint64_t took_ns = view->hosted->engine->now_ns - atomic_load(&underway->began_ns);
	struct timings *timings = &view->area->timings;

	atomic_fetch_add(&view->area->messages_done, is_message);
	atomic_fetch_add(&timings->input_bytes, step->input_bytes);
	atomic_fetch_add(&timings->latency[which].buckets[latency_bucket(took_ns)], 1);
	atomic_fetch_add(&timings->latency[which].sum_ns, took_ns);
}

static void end_step(const struct view *view, const struct lane_step *step,
		     const struct underway *underway)
{
	count_step(view, step, underway);
	atomic_store(&view->program->done[step->node], view->launch);
	if (step->is_awaited_elsewhere)
		follow_announce(view->hosted, view->member);
	site_wake(view->site, BIT(view->member));
}

static void show_rounds(struct underway *underway, const struct run *run)
{
	uint64_t progress = (uint64_t)run->plan->rounds << 32 | run->through[PHASE_STORE];

	if (atomic_load_explicit(&underway->progress, memory_order_relaxed) != progress)
		atomic_store_explicit(&underway->progress, progress, memory_order_relaxed);
}

static bool end_collectives(const struct view *view)
{
	const struct collective *head = &view->hosted->head;
	struct member_area *area = view->area;
	bool moved = false;

	for (int i = 0; i < RING_DEPTH; i++) {
		uint64_t sequence = atomic_load(&area->collectives_done) + 1;
		uint32_t index = atomic_load(&area->lane_steps[tie_slot_of_collective(sequence)]);
		struct lane_step step;

		if (sequence == head->sequence && head->run.plan)
			show_rounds(&area->collectives_underway[sequence % RING_DEPTH], &head->run);
		if (sequence >= head->sequence || !read_step(view, index - 1, &step))
			break;
		/* Its rank may leave as soon as the node is done, and is then judged by this. */
		atomic_store(&area->collectives_done, sequence);
		end_step(view, &step, &area->collectives_underway[sequence % RING_DEPTH]);
		moved = true;
	}
	return moved;
}

static _Atomic uint32_t *pending_count(const struct view *view, const struct descriptor *descriptor)
{
	return descriptor->signature.kind == OP_SEND ? &view->area->sends_pending
						     : &view->area->receives_pending;
}

static bool end_message(const struct view *view, uint32_t slot, uint32_t index)
{
	struct message_entry *entry = &view->site->mailboxes[view->rank].entries[slot];
	uint32_t state = atomic_load(&entry->state);
	struct lane_step step;

	if ((state != MESSAGE_ARRIVED && state != MESSAGE_DONE) || !read_step(view, index, &step))
		return false;
	if (state == MESSAGE_ARRIVED &&
	    !follow_store_payload(view->hosted, view->member, entry, &step.descriptor,
				  &step.descriptor.output))
		return false;
	atomic_store(&view->area->lane_steps[slot], 0);
	atomic_store(&entry->state, MESSAGE_FREE);
	atomic_fetch_sub(pending_count(view, &step.descriptor), 1);
	end_step(view, &step, &view->area->messages_underway[slot]);
	return true;
}

static void show_message_rounds(const struct view *view)
{
	for_each_slot_run(run, view->hosted) {
		uint32_t ends[] = { run->pair.pair.send, run->pair.pair.receive };

		for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
			if (message_rank(ends[i]) == view->rank)
				show_rounds(&view->area->messages_underway[message_index(ends[i])],
					    &run->pair.run);
	}
}

static bool end_messages(const struct view *view)
{
	uint32_t end = atomic_load(&view->cursor->entries_end), new_end = 0;
	bool moved = false;

	for (uint32_t slot = LANE_EAGER_ENTRIES; slot < MIN(end, ENTRIES_END); slot++) {
		uint32_t step = atomic_load(&view->area->lane_steps[slot]);

		view->hosted->after.looks++;
		if (step && end_message(view, slot, step - 1))
			moved = true;
		else if (step)
			new_end = slot + 1;
	}
	if (new_end != end)
		atomic_store(&view->cursor->entries_end, new_end);
	if (new_end)
		show_message_rounds(view);
	return moved;
}

/* ---- Starts. Each returns false if the step must wait its turn. ---- */

static bool ring_has_room(const struct site *site, uint64_t sequence)
{
	for (uint32_t member = 0; member < site->member_count; member++)
		if (atomic_load(&site->members[member].collectives_done) + RING_DEPTH < sequence)
			return false;
	return true;
}

static bool copy_table(const struct view *view, const struct lane_step *step, uint64_t sequence)
{
	uint64_t bytes = view->site->topology->ranks * sizeof(struct block_row);

	if (!fits(&view->spec, step->table, 1, bytes))
		return refuse(view, "a graph's table that is out of bounds");
	if (!terms_may_work(view->hosted, bytes))
		return false;
	memcpy(site_table(view->site, view->member, sequence), view->base + step->table, bytes);
	terms_charge_work(view->hosted, 2 * bytes);
	return true;
}

static bool start_collective(const struct view *view, const struct lane_step *step, uint32_t index)
{
	struct member_area *area = view->area;
	uint64_t sequence = atomic_load(&area->collectives_posted) + 1;
	struct ring_entry *entry = site_ring_entry(view->site, view->member, sequence);

	if (!ring_has_room(view->site, sequence) ||
	    (operation_has_table(step->descriptor.signature.kind) &&
	     !copy_table(view, step, sequence)))
		return false;
	if (!view->member)
		run_board_reset(&entry->board, (uint32_t)sequence);
	run_marks_reset(&entry->marks);
	entry->descriptor = step->descriptor;
	atomic_store(&area->collectives_underway[sequence % RING_DEPTH].progress, 0);
	atomic_store(&area->lane_steps[tie_slot_of_collective(sequence)], index + 1);
	atomic_store(&area->collectives_posted, sequence);
	follow_post_collective(view->hosted, view->member, sequence);
	return true;
}

static void post_message(const struct view *view, uint32_t slot,
			 const struct descriptor *descriptor)
{
	struct message_entry *entry = &view->site->mailboxes[view->rank].entries[slot];

	entry->descriptor = *descriptor;
	atomic_store(&view->area->messages_underway[slot].progress, 0);
	if (atomic_load(&view->area->entries_used) <= slot)
		atomic_store(&view->area->entries_used, slot + 1);
	follow_post_message(view->hosted, view->member, message_id(view->rank, slot), descriptor);
}

/* An entry whose last message has been received, or LANE_EAGER_ENTRIES. A send to a rank that has
 * gone gets none, so that it is still there for its own rank to fail. */
static uint32_t find_eager_entry(const struct view *view, const struct descriptor *descriptor)
{
	const struct message_entry *entries = view->site->mailboxes[view->rank].entries;
	uint32_t slot = 0;

	if (descriptor->signature.kind != OP_SEND || view->spec.is_never_eager ||
	    descriptor_bytes(descriptor) > MESSAGE_EAGER_BYTES ||
	    descriptor->input.memory_kind != MEMORY_HOST ||
	    atomic_load(&view->site->departures[descriptor->peer].kind) != RANK_PRESENT)
		return LANE_EAGER_ENTRIES;
	while (slot < LANE_EAGER_ENTRIES && atomic_load(&entries[slot].state) != MESSAGE_FREE &&
	       atomic_load(&entries[slot].state) != MESSAGE_DONE)
		slot++;
	return slot;
}

static bool send_eagerly(const struct view *view, const struct lane_step *step, uint32_t slot)
{
	struct descriptor send = step->descriptor;

	send.input = (struct buffer_ref){ .offset = slot * MESSAGE_EAGER_BYTES,
					  .access = BUFFER_INLINE };
	atomic_store(&view->site->mailboxes[view->rank].entries[slot].early, 0);
	if (!follow_load_payload(view->hosted, view->member, message_id(view->rank, slot), &send,
				 &step->descriptor.input))
		return false;
	post_message(view, slot, &send);
	end_step(view, step, &view->area->messages_underway[slot]);
	return true;
}

static bool start_message(const struct view *view, const struct lane_step *step, uint32_t index)
{
	struct descriptor descriptor = step->descriptor;
	uint32_t slot = find_eager_entry(view, &descriptor);

	if (slot < LANE_EAGER_ENTRIES)
		return send_eagerly(view, step, slot);
	while (slot < ENTRIES_END && atomic_load(&view->area->lane_steps[slot]))
		slot++;
	if (slot == ENTRIES_END)
		return false;
	/* It waits for its receive, but has nothing to move. */
	if (descriptor.signature.kind == OP_SEND && !descriptor_bytes(&descriptor))
		descriptor.input = (struct buffer_ref){ .access = BUFFER_INLINE };
	atomic_store(&view->site->mailboxes[view->rank].entries[slot].early, 0);
	post_message(view, slot, &descriptor);
	atomic_fetch_add(pending_count(view, &descriptor), 1);
	atomic_store(&view->area->lane_steps[slot], index + 1);
	if (atomic_load(&view->cursor->entries_end) <= slot)
		atomic_store(&view->cursor->entries_end, slot + 1);
	return true;
}

static bool pass_met_edges(const struct view *view, const struct lane_step *step)
{
	volatile uint32_t *cursor = &view->cursor->edges_met;

	for (uint32_t met = *cursor; met < step->edge_count; *cursor = ++met) {
		uint32_t node = read_edge(view, step, met);

		if (node >= step->node)
			return refuse(view, "a graph's node that waits for a later one");
		if (atomic_load(&view->program->done[node]) != view->launch) {
			follow_await(view->hosted, view->member);
			if (atomic_load(&view->program->done[node]) != view->launch)
				return false;
		}
		if (!view->hosted->after.edges_left)
			return false;
		follow_count_edge(view->hosted);
	}
	return true;
}

static bool start_next(const struct view *view)
{
	uint32_t index = atomic_load(&view->cursor->started);
	struct lane_step step;

	if (index >= view->spec.step_count || !read_step(view, index, &step) ||
	    !pass_met_edges(view, &step))
		return false;
	if (step.descriptor.signature.kind < OP_SEND ? !start_collective(view, &step, index)
						     : !start_message(view, &step, index))
		return false;
	terms_charge_work(view->hosted, sizeof(step));
	view->cursor->edges_met = 0;
	atomic_store(&view->cursor->started, index + 1);
	return true;
}

static bool is_finished(const struct view *view)
{
	return atomic_load(&view->cursor->started) >= view->spec.step_count &&
	       !atomic_load(&view->cursor->entries_end) &&
	       atomic_load(&view->area->collectives_done) ==
		       atomic_load(&view->area->collectives_posted);
}

bool lane_run(struct hosted *hosted, uint32_t member)
{
	struct view view;
	bool moved;

	if (!open_view(&view, hosted, member))
		return refuse(&view, "a graph that lies outside its allocation");
	if (view.launch == atomic_load(&view.cursor->finished_launch))
		return false;
	if (view.launch != atomic_load(&view.cursor->launch)) {
		atomic_store(&view.cursor->started, 0);
		atomic_store(&view.cursor->launch, view.launch);
	}
	moved = end_collectives(&view);
	moved |= end_messages(&view);
	for (int i = 0; i < STARTS_PER_ROUND && start_next(&view); i++)
		moved = true;
	if (!is_finished(&view) || site_failed(view.site))
		return moved;
	atomic_store(&view.cursor->finished_launch, view.launch);
	site_wake(view.site, BIT(member));
	return true;
}

bool lane_is_waiting(struct hosted *hosted, uint32_t member, struct lane_step *step,
		     uint32_t *awaited)
{
	struct view view;
	uint32_t index, met;

	if (!atomic_load(&hosted->site.members[member].has_lane) ||
	    !open_view(&view, hosted, member))
		return false;
	index = atomic_load(&view.cursor->started);
	met = *(volatile uint32_t *)&view.cursor->edges_met;
	if (view.launch == atomic_load(&view.cursor->finished_launch) ||
	    index >= view.spec.step_count || !read_step(&view, index, step) ||
	    met >= step->edge_count)
		return false;
	*awaited = read_edge(&view, step, met);
	return true;
}
