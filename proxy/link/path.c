/* A link's connections on one rail: their start, what arrives on them, and their fence. */
#include <errno.h>

#include "base/log.h"
#include "proxy/link/state.h"

void path_fence(struct link_path *path)
{
	struct link *link = path->link;
	uint32_t others = ~rail_bit(path->rail);

	if (!(link->connected & ~others))
		return;
	link->connected &= others;
	link->live &= others;
	link->writable &= others;
	link->probing &= others;
	link->answered &= others;
	link->watch.awaited &= others;
	link->watch.stalled &= others;
	/* It was dead, not slow. */
	if (path->strikes)
		pace_init(&path->pace);
	path->strikes = 0;
	/* Time without a connection says nothing about the rate. */
	window_pause(&path->inbound);
	window_pause(&path->outbound);
	path->pace.was_busy = false;
	channel_abandon(&link->channel, &path->lane);
	path->lane.conn->ops->close(path->lane.conn);
	link_wake(link);
}

static void reject(struct link_path *path, const char *what)
{
	log_warning("closing a %s link on rail %u in epoch %u: the peer sent %s", path->transport,
		    path->rail, path->conn_epoch, what);
	path->link->has_rejected = true;
	path->link->rejections.rail = path->rail;
	path_fence(path);
}

/* The peer's RESUMED may come on another rail, even before this end has the connection. */
static void allow_writes_if_resumed(struct link_path *path)
{
	if (path->peer_resumed_epoch == path->conn_epoch)
		path->link->writable |= path->link->live & rail_bit(path->rail);
}

static void take_fenced(struct link_path *path, uint32_t epoch)
{
	path->peer_fenced_epoch = MAX(path->peer_fenced_epoch, epoch);
	/* Through a black hole, this is the only word of the break. */
	if (path->conn_epoch <= epoch)
		path_fence(path);
	sender_reclaim(path);
}

static int take_resumed(struct link_path *path, uint32_t epoch)
{
	if (epoch <= path->peer_resumed_epoch)
		return -EPROTO;
	take_fenced(path, epoch - 1);
	path->peer_resumed_epoch = epoch;
	allow_writes_if_resumed(path);
	return 0;
}

static int take_rail_note(struct link *link, enum link_kind kind, const struct link_note *note)
{
	if (note->rail >= MAX_RAILS || !(link->rails & rail_bit(note->rail)))
		return -EPROTO;
	if (kind == LINK_RESUMED)
		return take_resumed(&link->paths[note->rail], note->epoch);
	if (kind == LINK_FENCED)
		take_fenced(&link->paths[note->rail], note->epoch);
	else
		receiver_under_way(link, note->tag, note->rail);
	return 0;
}

static int dispatch(struct link_path *path, const struct channel_message *message)
{
	const struct link_note *note = message->data;
	struct link *link = path->link;

	switch (message->kind) {
	case LINK_HOST:
		path->bytes_received += message->bytes;
		link->host.message(link->host.context, message->data, message->bytes);
		return 0;
	case LINK_GRANT:
		return sender_granted(link, message->data, message->bytes);
	case LINK_PUSH:
		return push_arrived(link, message->data, message->bytes);
	case LINK_TAKEN:
		return push_taken(link, message->data);
	case LINK_MOVED:
		return sender_moved(link, message->data, message->bytes);
	case LINK_ACK:
		return sender_acked(link, note->tag);
	case LINK_DECLINE:
		return receiver_declined(link, note->tag);
	case LINK_REVOKE:
		sender_revoked(link, note->tag);
		return 0;
	default:
		return take_rail_note(link, message->kind, note);
	}
}

/* Frames overtake each other, so whichever comes first serves as the greeting. */
static void take_flags(struct link_path *path, uint16_t flags)
{
	struct link *link = path->link;
	uint32_t bit = rail_bit(path->rail);

	if (!(link->live & bit)) {
		link->live |= bit;
		link->watch.proven |= bit;
		allow_writes_if_resumed(path);
	}
	if (flags & LINK_PROBE)
		path->lane.flags |= LINK_ANSWER;
	if (flags & LINK_ANSWER) {
		link->answered |= link->probing & bit;
		link->watch.proven |= bit;
	}
}

static void on_frame(void *owner, const void *data, size_t bytes)
{
	const struct link_header *header = data;
	struct link_path *path = owner;
	struct link *link = path->link;
	struct channel_message message;
	uint32_t acked = link->channel.acked;
	int r = channel_accept(&link->channel, data, bytes, &message);

	link_wake(link);
	if (link->host_refused && link->channel.acked != acked)
		link->host_due = true;
	if (r < 0) {
		reject(path, "a malformed frame");
		return;
	}
	if (header->flags || link->live != link->connected)
		take_flags(path, header->flags);
	if (!r)
		return;
	link->heard_on = path;
	do {
		if (dispatch(path, &message) < 0) {
			link->rejections.lost_message = true;
			reject(path, "a message that fits no grant and no rail");
		}
	} while (link->channel.early_count && channel_take_early(&link->channel, &message));
}

static void *on_locate(void *owner, uint32_t tag, size_t bytes)
{
	struct link_path *path = owner;
	void *memory = receiver_locate(path->link, tag, bytes);

	if (!memory)
		reject(path, "a chunk that was not granted");
	return memory;
}

static void on_landed(void *owner, uint32_t tag)
{
	struct link_path *path = owner;

	link_wake(path->link);
	if (receiver_landed(path, tag) < 0)
		reject(path, "a chunk that was not granted");
}

static void on_writable(void *owner)
{
	struct link_path *path = owner;

	link_wake(path->link);
}

static void on_broken(void *owner)
{
	path_fence(owner);
}

static void on_closed(void *owner);

static const struct transport_upcalls upcalls = {
	.frame = on_frame,
	.locate = on_locate,
	.landed = on_landed,
	.writable = on_writable,
	.broken = on_broken,
	.closed = on_closed,
};

static void start_successor(struct link_path *path)
{
	struct link *link = path->link;
	struct transport_conn *conn = path->successor;

	path->successor = NULL;
	if (path->epoch <= path->peer_fenced_epoch) {
		transport_discard(conn);
		return;
	}
	path->lane.conn = conn;
	path->lane.flags = LINK_GREETING;
	path->conn_epoch = path->epoch;
	link->attached |= rail_bit(path->rail);
	link->connected |= rail_bit(path->rail);
	transport_start(conn, &upcalls, path);
}

/* With no connection left: starts the next one, or ends the link if it is closing. */
static void move_on(struct link_path *path)
{
	struct link *link = path->link;

	if (path->successor) {
		start_successor(path);
	} else if (link->closing && !link->attached) {
		link_cancel_all(link);
		link->closed = true;
	}
	link_wake(link);
}

static void on_closed(void *owner)
{
	struct link_path *path = owner;
	struct link *link = path->link;

	path->lane.conn = NULL;
	path->fenced_epoch = path->conn_epoch;
	link->attached &= ~rail_bit(path->rail);
	link->invited &= ~rail_bit(path->rail);
	link->owes_fenced |= rail_bit(path->rail);
	link_drop_holds(link, path->rail);
	sender_reclaim(path);
	move_on(path);
}

void path_replace(struct link_path *path, struct transport_conn *successor)
{
	if (path->successor)
		transport_discard(path->successor);
	path->successor = successor;
	if (path->lane.conn)
		path_fence(path);
	else
		move_on(path);
}

bool path_pay(struct link_path *path)
{
	struct link *link = path->link;
	uint32_t bit = rail_bit(path->rail);

	if (link->live & ~link->invited & bit) {
		if (!channel_post(&link->channel, LINK_RESUMED, path->conn_epoch, path->rail))
			return false;
		link->invited |= bit;
	} else if (!channel_post(&link->channel, LINK_FENCED, path->fenced_epoch, path->rail)) {
		return false;
	}
	link->owes_fenced &= ~bit;
	return true;
}

void path_probe(struct link_path *path, uint64_t now_ns)
{
	if (path->link->probing & rail_bit(path->rail))
		return;
	path->link->probing |= rail_bit(path->rail);
	path->lane.flags |= LINK_PROBE;
	path->probed_ns = now_ns;
}

void path_time_answer(struct link_path *path, uint64_t now_ns)
{
	uint64_t took_ns = MAX(now_ns - path->probed_ns, 1);

	if (!path->round_trip_ns || took_ns < path->round_trip_ns)
		path->round_trip_ns = took_ns;
	path->link->probing &= ~rail_bit(path->rail);
	path->link->answered &= ~rail_bit(path->rail);
	window_update(&path->inbound, path->round_trip_ns, now_ns);
	window_update(&path->outbound, path->round_trip_ns, now_ns);
}

void path_init(struct link *link, uint32_t rail, uint64_t bits_per_s)
{
	struct link_path *path = &link->paths[rail];

	*path = (struct link_path){ .link = link, .rail = rail, .transport = "none" };
	window_init(&path->outbound, bits_per_s);
	if (link->is_striped)
		window_start_small(&path->outbound);
	path->inbound = path->outbound;
	pace_init(&path->pace);
}
