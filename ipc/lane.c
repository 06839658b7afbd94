#include "ipc/lane.h"

#include <stdlib.h>

#include "ipc/member_internal.h"

#define OVERDUE_GRACE_NS (1500 * NS_PER_MS)
#define SUSPENDED_NS (700 * NS_PER_MS) /* a watch that comes this late */

struct mirror {
	struct operation operation;
	uint64_t launch, progress;
	uint32_t step;
};

int lane_check_descriptor(const struct descriptor *descriptor, uint32_t ranks, struct fault *fault)
{
	if (signature_check(&descriptor->signature, ranks, fault) < 0)
		return fault->code;
	if (!descriptor_supported(descriptor) || descriptor->flags ||
	    descriptor->input.access == BUFFER_INLINE || descriptor->signature.is_meeting)
		return fault_set(fault, -EINVAL, "it has a flag that graphs do not take");
	if (descriptor->signature.kind >= OP_SEND && (uint32_t)descriptor->peer >= ranks)
		return fault_set(fault, -EINVAL, "peer %d is not a rank; use 0 to %u",
				 descriptor->peer, ranks - 1);
	return 0;
}

int lane_install(struct lane *lane)
{
	struct member *member = lane->member;

	lane->mirrors = calloc(TIE_SLOTS, sizeof(*lane->mirrors));
	if (!lane->mirrors)
		return -ENOMEM;
	member->area->lane = lane->spec;
	atomic_store(&member->area->has_lane, 1);
	atomic_fetch_or(&member->site.header->followed, BIT(member->site.self));
	return 0;
}

void lane_remove(struct lane *lane)
{
	struct member *member = lane->member;

	atomic_fetch_and(&member->site.header->followed, ~BIT(member->site.self));
	atomic_store(&member->area->has_lane, 0);
}

void lane_destroy(struct lane *lane)
{
	free(lane->mirrors);
}

void lane_expect(struct lane *lane, uint64_t launch)
{
	lane->launch = launch;
	lane->overdue_since_ns = 0;
	lane->member->launched = lane;
}

static void unlink_mirrors(struct member *member)
{
	list_for_each_safe(operation, &member->collectives, struct operation, node)
		list_remove(&operation->node);
	list_for_each_safe(operation, &member->messages, struct operation, node)
		list_remove(&operation->node);
}

void lane_end(struct lane *lane, const struct fault *failure)
{
	unlink_mirrors(lane->member);
	lane->member->complained_of = NULL;
	lane->member->launched = NULL;
	lane->ended(lane, failure);
}

bool lane_progress(struct lane *lane)
{
	if (atomic_load(&lane->member->area->lane_cursor.finished_launch) != lane->launch)
		return false;
	lane_end(lane, NULL);
	return true;
}

static const struct lane_step *step_at(const struct lane *lane, uint32_t index)
{
	return (const struct lane_step *)((const char *)lane->program + lane->spec.steps) + index;
}

/* `sequence` is zero for a message. */
static void reflect(struct lane *lane, uint32_t slot, uint64_t sequence)
{
	struct member *member = lane->member;
	uint32_t step = atomic_load(&member->area->lane_steps[slot]);
	struct mirror *mirror = &lane->mirrors[slot];
	struct operation *operation = &mirror->operation;
	uint64_t progress;

	if (!step || step > lane->spec.step_count)
		return;
	if (mirror->launch != lane->launch || mirror->step != step ||
	    operation->sequence != sequence) {
		*mirror = (struct mirror){ .launch = lane->launch, .step = step };
		operation->descriptor = step_at(lane, step - 1)->descriptor;
		operation->sequence = sequence;
		operation->entry = sequence ? 0 : message_id(member->rank, slot);
	}
	progress = atomic_load(&member_underway(member, operation)->progress);
	if (progress != mirror->progress)
		operation->stalled_since_ns = 0;
	mirror->progress = progress;
	list_append(sequence ? &member->collectives : &member->messages, &operation->node);
}

void lane_mirror(struct lane *lane)
{
	const struct member_area *area = lane->member->area;
	uint64_t done = atomic_load(&area->collectives_done);
	uint64_t posted = atomic_load(&area->collectives_posted);
	uint32_t end = atomic_load(&area->lane_cursor.entries_end);

	unlink_mirrors(lane->member);
	for (uint64_t sequence = done + 1; sequence <= MIN(posted, done + RING_DEPTH); sequence++)
		reflect(lane, tie_slot_of_collective(sequence), sequence);
	for (uint32_t slot = LANE_EAGER_ENTRIES; slot < MIN(end, MAILBOX_ENTRIES); slot++)
		reflect(lane, slot, 0);
}

static bool next_step_is_ready(const struct lane *lane)
{
	const struct lane_cursor *cursor = &lane->member->area->lane_cursor;
	const uint32_t *edges = (const uint32_t *)((const char *)lane->program + lane->spec.edges);
	uint32_t next = atomic_load(&cursor->launch) == lane->launch ? cursor->started : 0;
	const struct lane_step *step = step_at(lane, next);

	for (uint32_t i = 0; next < lane->spec.step_count && i < step->edge_count; i++)
		if (atomic_load(&lane->program->done[edges[step->first_edge + i]]) != lane->launch)
			return false;
	return true;
}

/* Which of them the rank needs next is not known, so any one's end may release it. */
static void show_attention(struct lane *lane)
{
	struct list *lists[] = { &lane->member->collectives, &lane->member->messages };
	enum waiter waiter =
		lane->is_blocked && lane->is_blocked(lane) ? WAITER_FOR_ANY : WAITER_NONE;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_for_each(operation, lists[i], struct operation, node)
			operation->attention.waiter = waiter;
}

/* A receive may be posted at the launch and be due at its end, so it is not late while the rest of
 * the program moves. That has only so many nodes, and so the wait still ends. */
static void restart_timeouts_on_progress(struct lane *lane)
{
	struct list *lists[] = { &lane->member->collectives, &lane->member->messages };
	uint32_t ended = 0;

	for (uint32_t node = 0; node < lane->spec.node_count; node++)
		ended += atomic_load(&lane->program->done[node]) == lane->launch;
	for (size_t i = 0; ended != lane->ended_seen && i < ARRAY_SIZE(lists); i++)
		list_for_each(operation, lists[i], struct operation, node)
			operation->timed_since_ns = 0;
	lane->ended_seen = ended;
}

/* With nothing posted there is no operation to time out. */
void lane_watch(struct lane *lane, uint64_t now_ns, uint64_t due_ns)
{
	struct member *member = lane->member;
	uint32_t started = atomic_load(&member->area->lane_cursor.started);

	if (!list_empty(&member->collectives) || !list_empty(&member->messages) ||
	    !next_step_is_ready(lane)) {
		lane->overdue_since_ns = 0;
	} else if (!lane->overdue_since_ns || started != lane->started_seen ||
		   now_ns >= due_ns + SUSPENDED_NS) {
		lane->overdue_since_ns = now_ns;
	} else if (now_ns >=
		   clock_after(lane->overdue_since_ns + OVERDUE_GRACE_NS, member->timeout_ns)) {
		site_fail_as(&member->site, FAULT_DAEMON_LOST,
			     "a graph timed out on rank %u, and this node's daemon does not start "
			     "its operations; raild may be stopped",
			     member->rank);
	}
	lane->started_seen = started;
	restart_timeouts_on_progress(lane);
	show_attention(lane);
}
