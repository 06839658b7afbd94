#include "ipc/domain.h"

#include <inttypes.h>

_Static_assert(sizeof(struct rail_entry) == RAIL_LINE, "layout");
_Static_assert(sizeof(struct rail_area_head) == (size_t)4 * RAIL_LINE, "layout");
_Static_assert(RAIL_NODE_TEAM_ROOM == SITE_MAX_RANKS, "layout");

static int check_count(const char *field, uint32_t count, uint32_t least, uint32_t most,
		       struct fault *fault)
{
	if (count >= least && count <= most)
		return 0;
	return fault_set(fault, -EINVAL, "rail_rma_options.%s is %u; use %u to %u", field, count,
			 least, most);
}

int shape_check(const rail_shape *shape, struct fault *fault)
{
	if (check_count("contexts", shape->contexts, 1, RAIL_MAX_CONTEXTS, fault) < 0 ||
	    check_count("signals", shape->signals, 0, RAIL_MAX_SIGNALS, fault) < 0 ||
	    check_count("counters", shape->counters, 0, RAIL_MAX_SIGNALS, fault) < 0 ||
	    check_count("barriers", shape->barriers, 0, RAIL_MAX_BARRIERS, fault) < 0 ||
	    check_count("ring_entries", shape->ring_entries, 1, RAIL_MAX_RING_ENTRIES, fault) < 0)
		return -EINVAL;
	if (shape->ring_entries & (shape->ring_entries - 1))
		return fault_set(fault, -EINVAL,
				 "rail_rma_options.ring_entries is %u; use a power of two",
				 shape->ring_entries);
	return 0;
}

static uint32_t lane_bytes(const rail_shape *shape)
{
	return RAIL_LINE + rail_words_in_lines(rail_shape_slots(shape)) +
	       shape->ring_entries * RAIL_LINE;
}

static uint32_t cursor_bytes(const rail_shape *shape)
{
	return RAIL_LINE + rail_words_in_lines(rail_shape_slots(shape) + shape->signals);
}

static uint64_t state_offset(const rail_shape *shape, const struct topology *topology)
{
	return sizeof(struct rail_area_head) + (uint64_t)shape->contexts * lane_bytes(shape) +
	       round_up(topology->ranks * sizeof(uint32_t), RAIL_LINE);
}

uint64_t domain_area_bytes(const rail_shape *shape, const struct topology *topology)
{
	return state_offset(shape, topology) + RAIL_LINE +
	       (uint64_t)shape->contexts * cursor_bytes(shape) +
	       (RAIL_NODE_TEAM_ROOM + topology->sites) * sizeof(uint32_t);
}

rail_dev domain_view(const rail_shape *shape, const struct topology *topology, uint32_t rank,
		     void *area)
{
	rail_dev view = { .size = sizeof(view),
			  .shape = *shape,
			  .lane_bytes = lane_bytes(shape),
			  .cursor_bytes = cursor_bytes(shape),
			  .area = area,
			  .state = (char *)area + state_offset(shape, topology) };

	for (rail_team team = 0; team < RAIL_TEAMS; team++) {
		view.team_size[team] = team_size(topology, rank, team);
		view.team_index[team] = team_index(topology, rank, team);
	}
	return view;
}

void domain_format(const rail_dev *view, const struct topology *topology)
{
	uint32_t rank = view->team_index[RAIL_TEAM_WORLD];

	for (rail_team team = RAIL_TEAM_NODE; team < RAIL_TEAMS; team++) {
		uint32_t *next = rail_ranks_of(view, team);

		for (uint32_t site = 0; site < topology->sites; site++)
			for_each_bit(local, team_members_at(topology, rank, team, site))
				*next++ = topology_rank(topology, site, (uint32_t)local);
	}
}

const char *entry_name(uint32_t kind)
{
	static const char *const names[] = {
		[RAIL_ENTRY_PUT] = "put",	  [RAIL_ENTRY_VALUE] = "put of a value",
		[RAIL_ENTRY_GET] = "get",	  [RAIL_ENTRY_SIGNAL] = "signal",
		[RAIL_ENTRY_BARRIER] = "barrier",
	};

	return kind && kind < ARRAY_SIZE(names) ? names[kind] : "transfer";
}

static void append_bad_id(struct fault *fault, const char *what, uint32_t id, uint32_t count)
{
	fault_append(fault, "%s %u is out of range; ", what, id);
	if (count)
		fault_append(fault, "use 0 to %u, or raise", count - 1);
	else
		fault_append(fault, "the domain has none, so set");
	fault_append(fault, " rail_rma_options.%ss", what);
}

static int check_id(const char *what, uint32_t id, uint32_t count, struct fault *fault)
{
	if (id < count)
		return 0;
	fault_set(fault, -EINVAL, "%s", "");
	append_bad_id(fault, what, id, count);
	return -EINVAL;
}

static int check_barrier(const rail_shape *shape, const struct rail_entry *entry,
			 struct fault *fault)
{
	if (entry->add > RAIL_BARRIER_RELEASE || entry->flags || entry->bytes)
		return fault_set(fault, -EINVAL,
				 "its kind is unknown; use RAIL_BARRIER_COUNTING or "
				 "RAIL_BARRIER_RELEASE");
	return check_id("barrier", entry->signal, shape->barriers, fault);
}

static int check_notify(const rail_shape *shape, const struct rail_entry *entry,
			struct fault *fault)
{
	if (entry->flags & ~(NOTIFY_SIGNAL | RAIL_NOTIFY_COUNTER))
		return fault_set(fault, -EINVAL,
				 "its rail_notify has an unknown flag; make one with rail_quiet(), "
				 "rail_weak() or rail_strong()");
	if (entry->kind == RAIL_ENTRY_GET && entry->flags & NOTIFY_SIGNAL)
		return fault_set(fault, -EINVAL, "it cannot carry a signal; use a counter");
	if (entry->kind == RAIL_ENTRY_SIGNAL && (!(entry->flags & NOTIFY_SIGNAL) || entry->bytes))
		return fault_set(fault, -EINVAL,
				 "it names no signal; use rail_weak() or rail_strong()");
	if (entry->flags & NOTIFY_SIGNAL &&
	    check_id("signal", entry->signal, shape->signals, fault) < 0)
		return -EINVAL;
	return entry->flags & RAIL_NOTIFY_COUNTER
		       ? check_id("counter", entry->counter, shape->counters, fault)
		       : 0;
}

int entry_check(const rail_shape *shape, const struct rail_entry *entry, struct fault *fault)
{
	uint64_t bytes = entry->bytes;

	if (entry->kind < RAIL_ENTRY_PUT || entry->kind > RAIL_ENTRY_BARRIER)
		return fault_set(
			fault, -EINVAL,
			"its entry in the ring is of no known kind; look for a stray write");
	if (entry->kind == RAIL_ENTRY_BARRIER)
		return check_barrier(shape, entry, fault);
	if (entry->kind == RAIL_ENTRY_VALUE &&
	    (!bytes || bytes > 8 || (bytes | entry->remote_offset) & (bytes - 1)))
		return fault_set(fault, -EINVAL,
				 "it has %" PRIu64 " bytes at offset %" PRIu64
				 "; use 1, 2, 4 or 8, at a multiple of that",
				 bytes, entry->remote_offset);
	return check_notify(shape, entry, fault);
}

int entry_refuse_peer(const rail_dev *view, rail_peer peer, struct fault *fault)
{
	if (peer.team >= RAIL_TEAMS)
		return fault_set(fault, -EINVAL,
				 "its team is unknown; use RAIL_TEAM_WORLD, RAIL_TEAM_NODE or "
				 "RAIL_TEAM_RAIL");
	return fault_set(fault, -EINVAL, "peer %u is not in the %s team; use 0 to %u", peer.index,
			 team_name(peer.team), view->team_size[peer.team] - 1);
}

int entry_refuse_range(uint64_t offset, uint64_t bytes, uint64_t room, uint32_t rank,
		       struct fault *fault)
{
	return fault_set(fault, -EINVAL,
			 "%" PRIu64 " bytes at offset %" PRIu64
			 " run past the end of the window, which has %" PRIu64 " on rank %u",
			 bytes, offset, room, rank);
}

void wait_append_refusal(struct fault *fault, const rail_shape *shape, const struct rail_wait *wait)
{
	if (wait->context >= shape->contexts)
		append_bad_id(fault, "context", wait->context, shape->contexts);
	else if (wait->bits < 2 || wait->bits > 64)
		fault_append(fault, "a wait cannot compare %u bits; use 2 to 64", wait->bits);
	else if (wait->kind == RAIL_WAIT_VALUE ||
		 (wait->kind == RAIL_WAIT_SIGNAL && wait->index < shape->signals))
		fault_append(fault,
			     "a wait expects rank %u, and there is none; use a world rank or "
			     "RAIL_ANYONE",
			     wait->from);
	else if (wait->kind == RAIL_WAIT_SIGNAL)
		append_bad_id(fault, "signal", wait->index, shape->signals);
	else if (wait->kind == RAIL_WAIT_COUNTER)
		append_bad_id(fault, "counter", wait->index, shape->counters);
	else
		append_bad_id(fault, "barrier", wait->index, shape->barriers);
}

void wait_append_goal(struct fault *fault, const struct rail_wait *wait)
{
	uint64_t mask = low_bits(wait->bits);

	switch (wait->kind) {
	case RAIL_WAIT_SIGNAL:
	case RAIL_WAIT_COUNTER:
		fault_append(fault, "%s %u of context %u",
			     wait->kind == RAIL_WAIT_SIGNAL ? "signal" : "counter", wait->index,
			     wait->context);
		break;
	case RAIL_WAIT_VALUE:
		fault_append(fault, "a value");
		break;
	case RAIL_WAIT_BARRIER:
		fault_append(fault, "barrier %u of context %u", wait->index, wait->context);
		return;
	default:
		fault_append(fault, "%s of context %u",
			     wait->kind == RAIL_WAIT_ROOM ? "room in the ring" : "a flush",
			     wait->context);
		return;
	}
	fault_append(fault, " to reach %" PRIu64 " (it is at %" PRIu64 ")", wait->least & mask,
		     wait->seen & mask);
}
