#include "proxy/link/gate.h"

#include "base/clock.h"
#include "proxy/link/state.h"

/* When nothing has got through for two windows' time, what is under way is stuck elsewhere. */
#define PATIENCE_WINDOWS 2
#define LEAST_PATIENCE_NS (2 * NS_PER_MS)
#define MOST_PATIENCE_NS (50 * NS_PER_MS)
#define TIMING_INTERVAL_NS NS_PER_MS

static void gate_init(struct gate *gate, enum share_resource resource)
{
	*gate = (struct gate){ .resource = resource };
	list_init(&gate->busy);
	list_init(&gate->queue);
	window_init(&gate->window, 0);
}

void link_gates_init(struct link_gates *gates)
{
	gate_init(&gates->outbound, SHARE_SEND);
	gate_init(&gates->inbound, SHARE_RECEIVE);
}

void link_gates_count(struct link_gates *gates, int change)
{
	gates->outbound.communicators += (uint32_t)change;
	gates->inbound.communicators += (uint32_t)change;
}

void gate_join(struct gate_seat *seat, struct gate *gate, uint64_t bits_per_s)
{
	seat->gate = gate;
	if (bits_per_s <= gate->bits_per_s)
		return;
	gate->bits_per_s = bits_per_s;
	window_init(&gate->window, bits_per_s);
}

void gate_leave(struct gate_seat *seat)
{
	list_remove(&seat->in_busy);
	list_remove(&seat->in_queue);
}

static bool is_shared(const struct gate_seat *seat)
{
	const struct gate *gate = seat->gate;

	if (!gate || !list_empty(&gate->queue))
		return gate;
	return !list_empty(&gate->busy) &&
	       (gate->busy.next != &seat->in_busy || gate->busy.prev != &seat->in_busy);
}

static bool has_room(const struct gate *gate)
{
	return gate->issued - gate->passed < gate->window.bytes;
}

/* The links of one job take turns. */
static bool goes_before(const struct gate_seat *a, const struct share *first,
			const struct gate_seat *b, const struct share *second)
{
	return first == second ? a->turn < b->turn
			       : share_precedes(first, second, a->gate->resource);
}

static struct gate_seat *first_in_queue(struct gate *gate, const struct share **share)
{
	struct gate_seat *best = NULL;

	list_for_each_safe(seat, &gate->queue, struct gate_seat, in_queue) {
		const struct share *candidate = seat->candidate(seat->link, true);

		if (!candidate) {
			list_remove(&seat->in_queue);
		} else if (!best || goes_before(seat, candidate, best, *share)) {
			best = seat;
			*share = candidate;
		}
	}
	return best;
}

/* Those in the queue have been weighed already. */
static bool must_leave_room(const struct gate_seat *seat, const struct share *share)
{
	const struct gate *gate = seat->gate;

	if (!saturation_is_full(&gate->saturation) || !share_has_rivals(share))
		return false;
	list_for_each(other, &gate->busy, struct gate_seat, in_busy) {
		const struct share *rival = other == seat || gate_holds_back(other)
						    ? NULL
						    : other->candidate(other->link, false);

		if (rival && share_precedes(rival, share, gate->resource))
			return true;
	}
	return false;
}

/* A link that turns out to be unable to issue must not stay at the head of the queue. */
bool gate_approach(struct gate_seat *seat)
{
	bool was_held_back = gate_holds_back(seat);

	list_remove(&seat->in_queue);
	return was_held_back;
}

/* In a tie the asker goes, or two links could each wait for the other. */
static bool is_next(struct gate_seat *seat, const struct share *share)
{
	const struct share *first_share = NULL;
	const struct gate_seat *first = first_in_queue(seat->gate, &first_share);

	return (!first || !goes_before(first, first_share, seat, share)) &&
	       !must_leave_room(seat, share);
}

bool gate_admits(struct gate_seat *seat, const struct share *share)
{
	if (!is_shared(seat) || (has_room(seat->gate) && is_next(seat, share)))
		return true;
	list_append(&seat->gate->queue, &seat->in_queue);
	return false;
}

uint32_t gate_chunk_bytes(const struct gate_seat *seat, uint32_t link_chunk_bytes)
{
	return is_shared(seat) ? MIN(link_chunk_bytes, window_chunk_bytes(&seat->gate->window))
			       : link_chunk_bytes;
}

bool gate_is_idle(const struct gate_seat *seat)
{
	return !seat->gate || (!is_shared(seat) && has_room(seat->gate));
}

void gate_charge(struct gate_seat *seat, struct share *share, uint32_t bytes)
{
	if (!seat->gate)
		return;
	share_charge(share, seat->gate->resource, bytes);
	seat->turn = ++seat->gate->turns;
}

uint64_t gate_issue(struct gate_seat *seat, struct share *share, uint32_t bytes)
{
	gate_charge(seat, share, bytes);
	return seat->gate ? seat->gate->issued += bytes : 0;
}

void gate_pass(struct gate_seat *seat, uint64_t ticket, uint32_t delivered)
{
	if (!seat->gate)
		return;
	seat->gate->passed = MAX(seat->gate->passed, ticket);
	seat->gate->window.delivered += delivered;
	seat->gate->saturation.delivered += delivered;
}

static uint64_t patience_ends_ns(const struct gate *gate)
{
	uint64_t window_ns = gate->window.bytes * NS_PER_MS / MAX(gate->window.bytes_per_ms, 1);

	return gate->seen_ns +
	       CLAMP(PATIENCE_WINDOWS * window_ns, LEAST_PATIENCE_NS, MOST_PATIENCE_NS);
}

/* The least, since a link that opened beside a full queue has that in its own. The chunks of one
 * that really is farther are overtaken, and so need no room. */
static void time_busy_links(struct gate *gate, uint64_t now_ns)
{
	uint64_t least_ns = NEVER;

	list_for_each(seat, &gate->busy, struct gate_seat, in_busy)
		least_ns = MIN(least_ns, seat->round_trip_ns);
	gate->round_trip_ns = least_ns;
	gate->timed_ns = now_ns;
}

void gate_settle(struct gate_seat *seat, bool busy, uint64_t round_trip_ns, uint64_t now_ns)
{
	struct gate *gate = seat->gate;
	const struct share *share = NULL;
	struct gate_seat *next;

	if (!gate)
		return;
	if (gate->passed != gate->seen_passed || !gate->window.was_busy) {
		gate->seen_ns = now_ns;
	} else if (now_ns >= patience_ends_ns(gate)) {
		gate->passed = gate->issued;
		gate->seen_ns = now_ns;
	}
	gate->seen_passed = gate->passed;
	if (!busy)
		list_remove(&seat->in_busy);
	else if (!list_linked(&seat->in_busy))
		list_append(&gate->busy, &seat->in_busy);
	saturation_update(&gate->saturation, !list_empty(&gate->busy), now_ns);
	gate->window.in_flight = !list_empty(&gate->busy);
	seat->round_trip_ns = round_trip_ns ? round_trip_ns : gate->round_trip_ns;
	if (busy && now_ns - gate->timed_ns >= TIMING_INTERVAL_NS)
		time_busy_links(gate, now_ns);
	gate->window.is_private = gate_is_private(seat);
	window_update(&gate->window, gate->round_trip_ns, now_ns);
	next = has_room(gate) ? first_in_queue(gate, &share) : NULL;
	if (next && !must_leave_room(next, share))
		link_wake(next->link);
}

uint64_t gate_deadline(const struct gate_seat *seat)
{
	return gate_holds_back(seat) ? patience_ends_ns(seat->gate) : NEVER;
}
