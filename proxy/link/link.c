/* A link's life and its round of progress. */
#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "proxy/link/state.h"

/* Once this much is written, acknowledgements get their turn, so that more can be offered. */
#define ROUND_BYTES (512 * KIB)
#define TIMING_INTERVAL_NS (20 * NS_PER_MS)

int link_new(const struct link_host *host, uint32_t rails, uint64_t bits_per_s, struct link **link)
{
	size_t rail_count = (size_t)__builtin_popcount(rails);
	struct link *made;

	if (!rails || rails >> MAX_RAILS)
		return -EINVAL;
	made = calloc(1, sizeof(*made));
	if (!made)
		return -ENOMEM;
	list_init(&made->eager_queue);
	if (channel_init(&made->channel) < 0) {
		link_free(made);
		return -ENOMEM;
	}
	made->host = *host;
	made->bits_per_s = bits_per_s;
	made->rails = rails;
	made->is_striped = rail_count > 1;
	made->placed_grant_bytes =
		(uint32_t)(sizeof(struct link_grant) + rail_count * sizeof(struct transport_place));
	made->carrier = made->heard_on = link_first_path(made, rails);
	list_init(&made->receiver.wanting);
	list_init(&made->receiver.granted);
	list_init(&made->sender.sources);
	made->receiver.seat = (struct gate_seat){ .link = made, .candidate = receiver_candidate };
	made->sender.seat = (struct gate_seat){ .link = made, .candidate = sender_candidate };
	for_each_bit(rail, rails)
		path_init(made, (uint32_t)rail, bits_per_s);
	*link = made;
	return 0;
}

void link_share_gates(struct link *link, struct link_gates *gates)
{
	uint64_t bits_per_s = link->bits_per_s * (uint64_t)__builtin_popcount(link->rails);

	if (link->is_dedicated)
		return;
	gate_join(&link->receiver.seat, &gates->inbound, bits_per_s);
	gate_join(&link->sender.seat, &gates->outbound, bits_per_s);
}

static void rate_window(struct window *window, uint64_t bits_per_s, uint64_t round_trip_ns)
{
	uint64_t in_flight = window->in_flight;

	window_init(window, bits_per_s);
	window_update(window, round_trip_ns, 0);
	window->in_flight = in_flight;
}

void link_dedicate(struct link *link, uint64_t bits_per_s)
{
	link->is_dedicated = true;
	link->bits_per_s = bits_per_s;
	gate_leave(&link->receiver.seat);
	gate_leave(&link->sender.seat);
	link->receiver.seat.gate = link->sender.seat.gate = NULL;
	for_each_path(path, link, link->rails) {
		rate_window(&path->inbound, bits_per_s, path->round_trip_ns);
		rate_window(&path->outbound, bits_per_s, path->round_trip_ns);
	}
}

void link_free(struct link *link)
{
	if (!link)
		return;
	gate_leave(&link->receiver.seat);
	gate_leave(&link->sender.seat);
	list_for_each_safe(stake, &link->eager_queue, struct link_stake, node)
		list_remove(&stake->node);
	channel_destroy(&link->channel);
	free(link->held.data);
	free(link);
}

void link_attach(struct link *link, uint32_t rail, struct transport_conn *conn, uint32_t epoch)
{
	struct link_path *path = &link->paths[rail];

	assert(link->rails & rail_bit(rail));
	if (link->closing || epoch <= path->epoch) {
		transport_discard(conn);
		return;
	}
	path->epoch = epoch;
	path->transport = conn->ops->name;
	link->wanted &= ~rail_bit(rail);
	path_replace(path, conn);
}

void link_close(struct link *link)
{
	if (link->closing)
		return;
	link->closing = true;
	link->host_due = link->host_refused;
	for_each_path(path, link, link->rails)
		path_replace(path, NULL);
}

bool link_is_closed(const struct link *link)
{
	return link->closed;
}

static bool pay_receiver(struct link *link)
{
	return !(link->receiver.owes_ack | link->receiver.owes_revoke) || receiver_pay(link);
}

void *link_reserve(struct link *link, size_t bytes)
{
	static _Thread_local _Alignas(8) char discard[LINK_MESSAGE_BYTES];
	void *room = NULL;

	assert(bytes <= LINK_MESSAGE_BYTES);
	if (link->closing)
		return discard;
	if (pay_receiver(link))
		room = channel_reserve(&link->channel, LINK_HOST, bytes);
	if (!room)
		link->host_refused = true;
	return room;
}

void link_commit(struct link *link, size_t bytes)
{
	if (link->closing)
		return;
	channel_commit(&link->channel, LINK_HOST, bytes);
	link_wake(link);
}

static bool pay_debts(struct link *link)
{
	if (!pay_receiver(link))
		return false;
	if (link->sender.owes_decline | link->sender.owes_under_way && !sender_pay(link))
		return false;
	if (link->is_suspended || (link->receiver.owes_moved && !receiver_tell_moves(link)))
		return false;
	for_each_path(path, link, link->owes_fenced | (link->live & ~link->invited))
		if (!path_pay(path))
			return false;
	return true;
}

static void queue_control(struct link *link)
{
	if (pay_debts(link) && !list_empty(&link->receiver.wanting))
		receiver_grant(link);
	else if (gate_holds_back(&link->receiver.seat))
		gate_approach(&link->receiver.seat);
}

static uint32_t send_messages(struct link *link, uint64_t now_ns)
{
	struct link_path *path;

	if (link->channel.next == link->channel.queued)
		return 0;
	if (link->is_striped)
		link->carrier = stripe_carrier(link);
	path = link->carrier;
	if (now_ns - path->probed_ns >= TIMING_INTERVAL_NS)
		path_probe(path, now_ns);
	return channel_send_messages(&link->channel, &path->lane) ? rail_bit(path->rail) : 0;
}

/* The count goes back the way that the messages came, which the peer is watching. */
static uint32_t send_count(struct link *link, uint64_t now_ns)
{
	struct link_path *path = link->heard_on;

	if (!link->channel.untold_count || !channel_owes_receipt(&link->channel, now_ns))
		return 0;
	if (!(link->live & rail_bit(path->rail)))
		path = link_first_path(link, link->live);
	return channel_send_receipt(&link->channel, &path->lane) ? rail_bit(path->rail) : 0;
}

static uint32_t send_flags(struct link *link, uint64_t now_ns)
{
	uint32_t used = 0;

	for_each_path(path, link, link->connected) {
		if (!path->round_trip_ns && link->live & rail_bit(path->rail))
			path_probe(path, now_ns);
		if (path->lane.flags && channel_send_receipt(&link->channel, &path->lane))
			used |= rail_bit(path->rail);
	}
	return used;
}

/*
 * Messages go first. While they alone fill the transport, they take turns with chunks. Returns the
 * rails that took anything.
 */
static uint32_t transmit(struct link *link, uint64_t now_ns)
{
	uint32_t wrote = 0, sent;

	queue_control(link);
	if (link->chunks_turn && link->sender.waiting)
		wrote = sender_write(link, 1, now_ns);
	sent = send_messages(link, now_ns);
	sent |= send_flags(link, now_ns);
	sent |= send_count(link, now_ns);
	if (wrote | sent)
		link->chunks_turn = sent && link->channel.next != link->channel.queued;
	link->unfinished = false;
	if (link->sender.waiting)
		wrote |= sender_write(link, ROUND_BYTES, now_ns);
	return wrote | sent;
}

static void measure(struct link_path *path, uint64_t now_ns)
{
	path->inbound.is_private = path->outbound.is_private =
		!path->link->is_striped && gate_is_private(&path->link->sender.seat);
	path->inbound.in_flight = path->link->receiver.open_bytes;
	if (path->inbound.in_flight || path->inbound.was_busy)
		window_update(&path->inbound, path->round_trip_ns, now_ns);
	if (path->outbound.in_flight || path->outbound.was_busy)
		window_update(&path->outbound, path->round_trip_ns, now_ns);
	if (path->link->is_striped)
		pace_update(path, now_ns);
}

static bool exchange(struct link *link, uint64_t now_ns)
{
	uint32_t used;

	for_each_path(path, link, link->answered)
		path_time_answer(path, now_ns);
	/* Until the peer has been heard, there is no telling which messages it lacks. */
	used = link->live ? transmit(link, now_ns) : send_flags(link, now_ns);
	for_each_path(path, link, link->connected) {
		struct transport_conn *conn = path->lane.conn;

		conn->expects_writes = link->receiver.open != 0;
		if (used & rail_bit(path->rail))
			conn->ops->flush(conn);
		if (link->writable & rail_bit(path->rail))
			measure(path, now_ns);
	}
	if (link->unfinished)
		link_wake(link);
	return used != 0;
}

static void settle_gates(struct link *link, uint64_t now_ns)
{
	struct gate_seat *inbound = &link->receiver.seat, *outbound = &link->sender.seat;
	uint64_t round_trip_ns = link->carrier->round_trip_ns;

	if (link->receiver.open || gate_concerns(inbound))
		gate_settle(inbound, link->receiver.open, round_trip_ns, now_ns);
	if (link->sender.written || gate_concerns(outbound))
		gate_settle(outbound, link->sender.written, round_trip_ns, now_ns);
}

static bool has_holds(const struct link *link)
{
	return link->receiver.cancelled | link->sender.cancelled;
}

/* A new connection mends a damaged frame. It does not mend a wrong one that was believed, such as
 * the ACK of another chunk: the ends' records then differ, and each replays what the other rejects.
 */
static OUT_OF_LINE void count_rejection(struct link *link, uint64_t now_ns)
{
	struct link_rejections *rejections = &link->rejections;

	if (now_ns - rejections->latest_ns > LINK_REJECTION_GAP_NS)
		rejections->in_a_row = 0;
	rejections->latest_ns = now_ns;
	link->has_rejected = false;
	if (++rejections->in_a_row >= LINK_MOST_REJECTIONS || rejections->lost_message)
		link->host.hopeless(link->host.context, rejections->rail);
}

bool link_progress(struct link *link, uint64_t now_ns)
{
	bool moved = link->host_due;

	if (link->host_due) {
		link->host_due = link->host_refused = false;
		link->host.writable(link->host.context);
	}
	if (link->has_rejected)
		count_rejection(link, now_ns);
	if (has_holds(link))
		link_enforce_cancels(link, now_ns);
	if (link->is_striped)
		watch_silence(link, now_ns);
	if (!link->live)
		link->unfinished = false;
	if (link->connected)
		moved |= exchange(link, now_ns);
	if (link->rails != (link->attached | link->wanted))
		moved |= watch_want(link, now_ns);
	settle_gates(link, now_ns);
	if (!list_empty(&link->eager_queue) && eager_call_next(link)) {
		link_wake(link);
		moved = true;
	}
	return moved;
}

uint64_t link_deadline(const struct link *link)
{
	uint64_t due_ns = NEVER;

	if (link->live)
		due_ns = link->unfinished ? 0 : link->channel.receipt_due_ns;
	if (has_holds(link)) {
		uint64_t cancel_ns = link_cancel_deadline(link);

		due_ns = MIN(due_ns, cancel_ns);
	}
	if (gate_holds_back(&link->receiver.seat) || gate_holds_back(&link->sender.seat)) {
		uint64_t inbound_ns = gate_deadline(&link->receiver.seat);
		uint64_t outbound_ns = gate_deadline(&link->sender.seat);

		due_ns = MIN(due_ns, MIN(inbound_ns, outbound_ns));
	}
	if (link->is_striped) {
		uint64_t watch_ns = watch_deadline(link);

		due_ns = MIN(due_ns, watch_ns);
	}
	return due_ns;
}

void link_get_stats(const struct link *link, uint32_t rail, struct link_stats *stats)
{
	const struct link_path *path = &link->paths[rail];

	*stats = (struct link_stats){
		.transport = path->transport,
		.epoch = path->epoch,
		.up = link->connected & rail_bit(rail),
		.is_heard = link->live & rail_bit(rail),
		.bytes_sent = path->lane.bytes_sent + path->bytes_written,
		.bytes_received = path->bytes_received,
		.bytes_unacknowledged = path->outbound.in_flight,
		.bytes_resent = path->lane.bytes_resent + path->bytes_rewritten,
		.window_bytes = path->outbound.bytes,
	};
	if (path == link->carrier)
		stats->bytes_unacknowledged += link->channel.bytes_unacknowledged;
}
