/*
 * One-sided puts and signals from kernels. nvcc builds this for a GPU (sm_70 and later); a C or C++
 * compiler builds it for host threads. Nothing needs linking.
 *
 *	__global__ void ping(rail_dev dev, rail_window window, uint32_t peer)
 *	{
 *		rail_dev_put(&dev, 0, rail_in_world(peer), rail_at(window, 0),
 *			     rail_at(window, 4096), 4096, rail_weak(0, 1));
 *		rail_dev_signal_wait(&dev, 0, 0, 1, 64);
 *	}
 *
 * Each call is one thread's, and any number of threads may share a context. A thread that posts
 * what others wrote, or waits on their behalf, synchronises with them as usual (__syncthreads()).
 * The calls mean what those of rma.h do, and its memory model holds. A kernel needs a domain that
 * was created with RAIL_ON_GPU for its device.
 *
 * A call returns zero or a negative errno. Any error fails the communicator, an argument out of
 * range included, so a kernel that ignores one does not leave its peers waiting. The daemon checks
 * a transfer's arguments, so their error shows in a later call. rail_rma_disarm() gives the text.
 */
#ifndef RAILYARD_DEVICE_H
#define RAILYARD_DEVICE_H

#include <errno.h>

#include <railyard/device_port.h>
#include <railyard/rma_types.h>

#define RAIL_STALL_NS 200000000u
#define RAIL_SUSPENDED_NS 700000000u /* a waiter that looks this late was itself stopped */

/* Zero, or the error that has failed the communicator. */
RAIL_DEVICE int rail_dev_error(const rail_dev *dev)
{
	return -(int)rail_load32(&rail_head_of(dev)->error);
}

/* The world rank of a team's member, or RAIL_ANYONE if there is no such member. */
RAIL_DEVICE uint32_t rail_dev_world_rank(const rail_dev *dev, rail_peer peer)
{
	if (peer.team >= RAIL_TEAMS || peer.index >= dev->team_size[peer.team])
		return RAIL_ANYONE;
	return peer.team == RAIL_TEAM_WORLD ? peer.index
					    : rail_ranks_of(dev, (rail_team)peer.team)[peer.index];
}

/* ---- The workings. The calls for programs resume at "Transfers". ---- */

RAIL_DEVICE struct rail_wait rail_wait_of(enum rail_wait_kind kind, uint32_t context,
					  uint32_t index, uint64_t least, uint32_t bits)
{
	struct rail_wait wait = {
		least, 0, 0, context, index, bits, RAIL_ANYONE, 0, (uint32_t)kind
	};

	return wait;
}

RAIL_DEVICE void rail_wait_publish(struct rail_wait *shared, struct rail_wait wait)
{
	uint32_t kind = wait.kind;

	wait.kind = 0;
	*shared = wait;
	rail_store32(&shared->kind, kind);
}

/* Whether the ranks that could end a slow wait have gone. Ask before reading the wait's word. */
RAIL_DEVICE int rail_wait_is_forsaken(const rail_dev *dev, const struct rail_wait *wait)
{
	if (wait->waited_ns < RAIL_STALL_NS ||
	    (wait->kind != RAIL_WAIT_SIGNAL && wait->kind != RAIL_WAIT_VALUE))
		return 0;
	if (wait->from < dev->team_size[RAIL_TEAM_WORLD])
		return rail_load32(rail_gone_of(dev) + wait->from) != 0;
	if (!rail_load32(&rail_head_of(dev)->is_alone))
		return 0;
	/* What the rank has sent to itself may still come. */
	for (uint32_t context = 0; context < dev->shape.contexts; context++)
		if (rail_load64(&rail_progress_of(dev, context)->completed) <
		    rail_load64(&rail_cursor_of(dev, context)->reserved))
			return 0;
	return 1;
}

/* The daemon puts the first complaint into words, since it knows who has sent what. */
RAIL_DEVICE int rail_dev_complain(const rail_dev *dev, struct rail_wait wait)
{
	uint32_t error = rail_wait_is_forsaken(dev, &wait) ? EOWNERDEAD : ETIMEDOUT;

	if (wait.is_refused)
		error = EINVAL;
	if (!rail_fetch_add((uint64_t *)dev->state, 1)) {
		rail_wait_publish(&rail_head_of(dev)->complaint, wait);
		rail_store32(&rail_head_of(dev)->error, error);
	}
	return -(int)error;
}

RAIL_DEVICE uint64_t rail_wait_read(const struct rail_wait *wait, const void *word, uint64_t base)
{
	if (wait->kind == RAIL_WAIT_VALUE && wait->bits <= 32)
		return rail_load32((const uint32_t *)word);
	return rail_load64((const uint64_t *)word) - base;
}

RAIL_DEVICE int rail_dev_poll(const rail_dev *dev, const void *word, uint64_t base,
			      struct rail_wait wait)
{
	uint64_t now_ns = rail_clock_ns(), since_ns = now_ns, next_note_ns = RAIL_STALL_NS;
	int r = 0;

	while (!r) {
		int is_forsaken = rail_wait_is_forsaken(dev, &wait);
		uint64_t seen, polled_ns = now_ns;

		/* The error is read first, so that what came before it still counts. */
		r = rail_is_keen(wait.waited_ns) ? 0 : rail_dev_error(dev);
		seen = rail_wait_read(&wait, word, base);
		if (rail_reached(seen, wait.least, wait.bits)) {
			r = 0;
			break;
		}
		now_ns = rail_clock_ns();
		if (seen != wait.seen && !is_forsaken)
			since_ns = now_ns;
		else if (now_ns - polled_ns >= RAIL_SUSPENDED_NS)
			since_ns += now_ns - polled_ns;
		wait.seen = seen;
		wait.waited_ns = now_ns - since_ns;
		if (!r && (is_forsaken || wait.waited_ns >= dev->timeout_ns))
			r = rail_dev_complain(dev, wait);
		if (!wait.waited_ns && next_note_ns != RAIL_STALL_NS) {
			rail_store32(&rail_head_of(dev)->stall.kind, 0);
			next_note_ns = RAIL_STALL_NS;
		}
		if (wait.waited_ns >= next_note_ns) {
			rail_wait_publish(&rail_head_of(dev)->stall, wait);
			next_note_ns = wait.waited_ns + RAIL_STALL_NS;
		}
		rail_pause(wait.waited_ns);
	}
	if (next_note_ns != RAIL_STALL_NS)
		rail_store32(&rail_head_of(dev)->stall.kind, 0);
	return r;
}

/* librail builds this file with waits that sleep, posts that ring the daemon, and refusals that
 * fail nothing. */
#ifndef RAIL_DEV_AWAIT
#define RAIL_DEV_AWAIT rail_dev_poll
#define RAIL_DEV_REFUSE rail_dev_complain
#define RAIL_DEV_POSTED(dev) ((void)0)
#endif

RAIL_DEVICE int rail_dev_await(const rail_dev *dev, const void *word, uint64_t base,
			       struct rail_wait wait)
{
	wait.seen = rail_wait_read(&wait, word, base);
	return rail_reached(wait.seen, wait.least, wait.bits)
		       ? 0
		       : RAIL_DEV_AWAIT(dev, word, base, wait);
}

/* Returns the index of the wait's slot in its context, or an error. Each kind of slot has ids of
 * its own, so no id of a signal names a barrier. */
RAIL_DEVICE int rail_dev_find(const rail_dev *dev, struct rail_wait wait)
{
	const rail_shape *shape = &dev->shape;
	uint32_t first = 0, count = 1;

	if (wait.kind == RAIL_WAIT_SIGNAL) {
		count = shape->signals;
	} else if (wait.kind == RAIL_WAIT_COUNTER) {
		first = shape->signals;
		count = shape->counters;
	} else if (wait.kind == RAIL_WAIT_BARRIER) {
		first = shape->signals + shape->counters;
		count = shape->barriers;
	}
	wait.is_refused =
		wait.context >= shape->contexts || wait.index >= count || wait.bits < 2 ||
		wait.bits > 64 ||
		(wait.from != RAIL_ANYONE && wait.from >= dev->team_size[RAIL_TEAM_WORLD]);
	return wait.is_refused ? RAIL_DEV_REFUSE(dev, wait) : (int)(first + wait.index);
}

RAIL_DEVICE int rail_dev_slot_wait(const rail_dev *dev, struct rail_wait wait)
{
	int slot = rail_dev_find(dev, wait);

	return slot < 0 ? slot
			: rail_dev_await(dev, rail_slots_of(dev, wait.context) + slot,
					 rail_bases_of(dev, wait.context)[slot], wait);
}

RAIL_DEVICE int rail_dev_slot_read(const rail_dev *dev, struct rail_wait wait, uint64_t *value)
{
	int slot = rail_dev_find(dev, wait);

	if (slot < 0)
		return slot;
	*value = rail_load64(rail_slots_of(dev, wait.context) + slot) -
		 rail_bases_of(dev, wait.context)[slot];
	return 0;
}

RAIL_DEVICE int rail_dev_slot_reset(const rail_dev *dev, struct rail_wait wait, uint64_t value)
{
	int slot = rail_dev_find(dev, wait);

	if (slot < 0)
		return slot;
	rail_bases_of(dev, wait.context)[slot] =
		rail_load64(rail_slots_of(dev, wait.context) + slot) - value;
	return 0;
}

RAIL_DEVICE uint64_t *rail_shadow_of(const rail_dev *dev, uint32_t context, uint32_t signal)
{
	return rail_bases_of(dev, context) + rail_shape_slots(&dev->shape) + signal;
}

RAIL_DEVICE struct rail_entry rail_entry_for(enum rail_entry_kind kind, rail_peer peer,
					     rail_place remote, rail_place local, uint64_t bytes,
					     rail_notify notify)
{
	struct rail_entry entry;

	entry.remote_offset = remote.offset;
	entry.local_offset = local.offset;
	entry.bytes = bytes;
	entry.add = notify.add;
	entry.remote_window = remote.window;
	entry.local_window = local.window;
	entry.peer = peer.index;
	entry.signal = notify.signal;
	entry.counter = notify.counter;
	entry.kind = (uint16_t)kind;
	entry.flags = (uint8_t)(notify.flags < 255 ? notify.flags : 255);
	entry.team = (uint8_t)(peer.team < 255 ? peer.team : 255);
	entry.turn = 0;
	return entry;
}

/* A ticket whose wait fails is never written, but by then the ring is of no more use. */
RAIL_DEVICE int rail_dev_post(const rail_dev *dev, uint32_t context, struct rail_entry entry)
{
	struct rail_wait room = rail_wait_of(RAIL_WAIT_ROOM, context, 0, 0, 64);
	int r = rail_dev_find(dev, room);
	struct rail_cursor *cursor;
	struct rail_entry *place;
	uint64_t ticket;

	if (r < 0)
		return r;
	cursor = rail_cursor_of(dev, context);
	ticket = rail_fetch_add(&cursor->reserved, 1);
	room.least = ticket + 1 - dev->shape.ring_entries;
	if (!rail_reached(rail_load64(&cursor->known_taken), room.least, 64)) {
		const uint64_t *taken = &rail_progress_of(dev, context)->taken;

		r = rail_dev_await(dev, taken, 0, room);
		if (r < 0)
			return r;
		rail_store64(&cursor->known_taken, rail_load64(taken));
	}
	place = rail_entry_of(dev, context, ticket);
	*place = entry;
	rail_store64(&place->turn, ticket + 1);
	rail_prefetch(rail_entry_of(dev, context, ticket + 8));
	RAIL_DEV_POSTED(dev);
	return 0;
}

/* ---- Transfers ---- */

RAIL_DEVICE int rail_dev_put(const rail_dev *dev, uint32_t context, rail_peer peer, rail_place to,
			     rail_place from, uint64_t bytes, rail_notify notify)
{
	return rail_dev_post(dev, context,
			     rail_entry_for(RAIL_ENTRY_PUT, peer, to, from, bytes, notify));
}

RAIL_DEVICE int rail_dev_put_value(const rail_dev *dev, uint32_t context, rail_peer peer,
				   rail_place to, uint64_t value, uint32_t bytes,
				   rail_notify notify)
{
	return rail_dev_post(
		dev, context,
		rail_entry_for(RAIL_ENTRY_VALUE, peer, to, rail_at(0, value), bytes, notify));
}

RAIL_DEVICE int rail_dev_get(const rail_dev *dev, uint32_t context, rail_peer peer, rail_place to,
			     rail_place from, uint64_t bytes, rail_notify notify)
{
	return rail_dev_post(dev, context,
			     rail_entry_for(RAIL_ENTRY_GET, peer, from, to, bytes, notify));
}

RAIL_DEVICE int rail_dev_signal(const rail_dev *dev, uint32_t context, rail_peer peer,
				rail_notify notify)
{
	return rail_dev_post(
		dev, context,
		rail_entry_for(RAIL_ENTRY_SIGNAL, peer, rail_at(0, 0), rail_at(0, 0), 0, notify));
}

RAIL_DEVICE int rail_dev_flush(const rail_dev *dev, uint32_t context)
{
	struct rail_wait wait = rail_wait_of(RAIL_WAIT_FLUSH, context, 0, 0, 64);
	int r = rail_dev_find(dev, wait);

	if (r < 0)
		return r;
	wait.least = rail_load64(&rail_cursor_of(dev, context)->reserved);
	return rail_dev_await(dev, &rail_progress_of(dev, context)->completed, 0, wait);
}

RAIL_DEVICE int rail_dev_try_flush(const rail_dev *dev, uint32_t context, uint64_t *mark)
{
	int r = rail_dev_find(dev, rail_wait_of(RAIL_WAIT_FLUSH, context, 0, 0, 64));
	uint64_t least;

	if (r < 0)
		return r;
	least = mark && *mark ? *mark - 1 : rail_load64(&rail_cursor_of(dev, context)->reserved);
	if (mark)
		*mark = least + 1;
	r = rail_dev_error(dev);
	return rail_load64(&rail_progress_of(dev, context)->completed) >= least ? 1 : r;
}

/* ---- Signals, counters and values ---- */

RAIL_DEVICE int rail_dev_signal_read(const rail_dev *dev, uint32_t context, uint32_t signal,
				     uint64_t *value)
{
	return rail_dev_slot_read(dev, rail_wait_of(RAIL_WAIT_SIGNAL, context, signal, 0, 64),
				  value);
}

RAIL_DEVICE int rail_dev_signal_wait_from(const rail_dev *dev, uint32_t context, uint32_t signal,
					  uint64_t least, uint32_t bits, uint32_t from)
{
	struct rail_wait wait = rail_wait_of(RAIL_WAIT_SIGNAL, context, signal, least, bits);

	wait.from = from;
	return rail_dev_slot_wait(dev, wait);
}

RAIL_DEVICE int rail_dev_signal_wait(const rail_dev *dev, uint32_t context, uint32_t signal,
				     uint64_t least, uint32_t bits)
{
	return rail_dev_signal_wait_from(dev, context, signal, least, bits, RAIL_ANYONE);
}

RAIL_DEVICE int rail_dev_signal_reset(const rail_dev *dev, uint32_t context, uint32_t signal,
				      uint64_t value)
{
	int r = rail_dev_slot_reset(dev, rail_wait_of(RAIL_WAIT_SIGNAL, context, signal, 0, 64),
				    value);

	if (r >= 0)
		*rail_shadow_of(dev, context, signal) = value;
	return r;
}

RAIL_DEVICE int rail_dev_shadow_add(const rail_dev *dev, uint32_t context, uint32_t signal,
				    uint64_t add, uint64_t *shadow)
{
	int r = rail_dev_find(dev, rail_wait_of(RAIL_WAIT_SIGNAL, context, signal, 0, 64));
	uint64_t sum;

	if (r < 0)
		return r;
	sum = rail_fetch_add(rail_shadow_of(dev, context, signal), add) + add;
	if (shadow)
		*shadow = sum;
	return 0;
}

RAIL_DEVICE int rail_dev_shadow_wait(const rail_dev *dev, uint32_t context, uint32_t signal,
				     uint32_t bits)
{
	uint64_t shadow = 0;
	int r = rail_dev_shadow_add(dev, context, signal, 0, &shadow);

	return r < 0 ? r : rail_dev_signal_wait(dev, context, signal, shadow, bits);
}

RAIL_DEVICE int rail_dev_shadow_follow(const rail_dev *dev, uint32_t context, uint32_t signal,
				       uint64_t least_gain, uint32_t bits, uint64_t *gain)
{
	uint64_t shadow = 0, value = 0;
	int r = rail_dev_shadow_add(dev, context, signal, 0, &shadow);

	if (r >= 0)
		r = rail_dev_signal_wait(dev, context, signal, shadow + least_gain, bits);
	if (r >= 0)
		r = rail_dev_signal_read(dev, context, signal, &value);
	if (r < 0)
		return r;
	*rail_shadow_of(dev, context, signal) = value;
	if (gain)
		*gain = (value - shadow) & ~(uint64_t)0 >> (64 - bits);
	return 0;
}

RAIL_DEVICE int rail_dev_counter_read(const rail_dev *dev, uint32_t context, uint32_t counter,
				      uint64_t *value)
{
	return rail_dev_slot_read(dev, rail_wait_of(RAIL_WAIT_COUNTER, context, counter, 0, 64),
				  value);
}

RAIL_DEVICE int rail_dev_counter_wait(const rail_dev *dev, uint32_t context, uint32_t counter,
				      uint64_t least, uint32_t bits)
{
	return rail_dev_slot_wait(dev,
				  rail_wait_of(RAIL_WAIT_COUNTER, context, counter, least, bits));
}

RAIL_DEVICE int rail_dev_counter_reset(const rail_dev *dev, uint32_t context, uint32_t counter,
				       uint64_t value)
{
	return rail_dev_slot_reset(dev, rail_wait_of(RAIL_WAIT_COUNTER, context, counter, 0, 64),
				   value);
}

RAIL_DEVICE int rail_dev_value_wait(const rail_dev *dev, const void *word, uint64_t least,
				    uint32_t bits, uint32_t from)
{
	struct rail_wait wait = rail_wait_of(RAIL_WAIT_VALUE, 0, 0, least, bits);
	int r;

	wait.from = from;
	r = rail_dev_find(dev, wait);
	return r < 0 ? r : rail_dev_await(dev, word, 0, wait);
}

/* ---- Barriers ---- */

/* A barrier's base is the value at which its slot lets this rank go. */
RAIL_DEVICE int rail_dev_barrier_arrive(const rail_dev *dev, uint32_t context, uint32_t barrier,
					rail_team team, rail_barrier_kind kind)
{
	int slot = rail_dev_find(dev, rail_wait_of(RAIL_WAIT_BARRIER, context, barrier, 0, 64));
	rail_notify arrival = { 0, barrier, 0, (uint64_t)kind };

	if (slot < 0)
		return slot;
	rail_bases_of(dev, context)[slot] +=
		kind == RAIL_BARRIER_COUNTING && (uint32_t)team < RAIL_TEAMS ? dev->team_size[team]
									     : 1;
	return rail_dev_post(dev, context,
			     rail_entry_for(RAIL_ENTRY_BARRIER, rail_in_team(team, 0),
					    rail_at(0, 0), rail_at(0, 0), 0, arrival));
}

RAIL_DEVICE int rail_dev_barrier_wait(const rail_dev *dev, uint32_t context, uint32_t barrier)
{
	struct rail_wait wait = rail_wait_of(RAIL_WAIT_BARRIER, context, barrier, 0, 64);
	int slot = rail_dev_find(dev, wait);

	if (slot < 0)
		return slot;
	wait.least = rail_bases_of(dev, context)[slot];
	return rail_dev_await(dev, rail_slots_of(dev, context) + slot, 0, wait);
}

RAIL_DEVICE int rail_dev_barrier(const rail_dev *dev, uint32_t context, uint32_t barrier,
				 rail_team team, rail_barrier_kind kind)
{
	int r = rail_dev_barrier_arrive(dev, context, barrier, team, kind);

	if (r >= 0)
		r = rail_dev_barrier_wait(dev, context, barrier);
	return r >= 0 && kind == RAIL_BARRIER_RELEASE ? rail_dev_flush(dev, context) : r;
}

#endif
