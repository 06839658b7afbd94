/* A link's connections, what arrives on them, and its round of progress. */
#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "proxy/link/state.h"

/* Once this much is written, acknowledgements get their turn, so that more can be offered. */
#define ROUND_BYTES (512 * KIB)

static bool is_connected(const struct link *link)
{
	return link->conn && !link->fencing;
}

static void fence(struct link *link)
{
	if (!is_connected(link))
		return;
	link->fencing = true;
	link->conn->ops->close(link->conn);
}

static void reject(struct link *link, const char *what)
{
	log_warning("closing a %s link in epoch %u: the peer sent %s", link->transport, link->epoch,
		    what);
	fence(link);
}

static int dispatch(struct link *link, const struct channel_message *message)
{
	const uint32_t *word = message->data;

	switch (message->kind) {
	case LINK_HOST:
		link->bytes_received += message->bytes;
		link->host.message(link->host.context, message->data, message->bytes);
		return 0;
	case LINK_GRANT:
		return sender_granted(link, message->data);
	case LINK_ACK:
		return sender_acked(link, *word);
	case LINK_DECLINE:
		return receiver_declined(link, *word);
	case LINK_REVOKE:
		sender_revoked(link, *word);
		return 0;
	default:
		/* The marker of an earlier epoch is replayed like any other message. */
		if (*word != link->epoch)
			return 0;
		if (link->sender.resumed)
			return -EPROTO;
		sender_resume(link);
		return 0;
	}
}

static void on_frame(void *owner, const void *data, size_t bytes)
{
	struct link *link = owner;
	struct channel_message message;
	uint32_t acked = link->channel.acked;
	int r = channel_accept(&link->channel, data, bytes, &message);

	link_wake(link);
	if (link->host_refused && link->channel.acked != acked)
		link->host_due = true;
	if (r < 0)
		reject(link, "a malformed frame");
	if (r <= 0)
		return;
	do {
		if (dispatch(link, &message) < 0)
			reject(link, "a message that fits no grant");
	} while (is_connected(link) && channel_take_early(&link->channel, &message));
}

static void *on_locate(void *owner, uint32_t tag, size_t bytes)
{
	void *memory = receiver_locate(owner, tag, bytes);

	if (!memory)
		reject(owner, "a chunk that was not granted");
	return memory;
}

static void on_landed(void *owner, uint32_t tag)
{
	link_wake(owner);
	if (receiver_landed(owner, tag) < 0)
		reject(owner, "a chunk that was not granted");
}

static void on_writable(void *owner)
{
	link_wake(owner);
}

static void on_broken(void *owner)
{
	fence(owner);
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

/* With no connection left: ends the link if it is closing, or starts the next one. */
static void move_on(struct link *link)
{
	if (link->closing) {
		link_cancel_all(link);
		link->closed = true;
	} else if (link->successor) {
		link->conn = link->successor;
		link->successor = NULL;
		link->owes_resumed = true;
		channel_restart(&link->channel);
		transport_start(link->conn, &upcalls, link);
	}
	link_wake(link);
}

static void on_closed(void *owner)
{
	struct link *link = owner;

	link->conn = NULL;
	receiver_fenced(link);
	sender_fenced(link);
	link->fencing = false;
	move_on(link);
}

int link_new(const struct link_host *host, uint64_t bits_per_s, struct link **link)
{
	struct link *made = calloc(1, sizeof(*made));

	if (!made)
		return -ENOMEM;
	made->discard = malloc(LINK_MESSAGE_BYTES);
	if (!made->discard || channel_init(&made->channel) < 0) {
		link_free(made);
		return -ENOMEM;
	}
	made->host = *host;
	made->transport = "none";
	list_init(&made->receiver.wanting);
	list_init(&made->receiver.granted);
	list_init(&made->sender.sources);
	window_init(&made->receiver.window, bits_per_s);
	window_init(&made->sender.window, bits_per_s);
	*link = made;
	return 0;
}

void link_free(struct link *link)
{
	if (!link)
		return;
	channel_destroy(&link->channel);
	free(link->discard);
	free(link);
}

static void replace_connection(struct link *link, struct transport_conn *successor)
{
	if (link->successor)
		transport_discard(link->successor);
	link->successor = successor;
	fence(link);
	if (!link->fencing)
		move_on(link);
}

void link_attach(struct link *link, struct transport_conn *conn, uint32_t epoch)
{
	if (link->closing || epoch <= link->epoch) {
		transport_discard(conn);
		return;
	}
	link->epoch = epoch;
	link->transport = conn->ops->name;
	link->wanted = false;
	replace_connection(link, conn);
}

void link_close(struct link *link)
{
	if (link->closing)
		return;
	link->closing = true;
	link->host_due = link->host_refused;
	replace_connection(link, NULL);
}

bool link_is_closed(const struct link *link)
{
	return link->closed;
}

void *link_reserve(struct link *link, size_t bytes)
{
	void *room = NULL;

	assert(bytes <= LINK_MESSAGE_BYTES);
	if (link->closing)
		return link->discard;
	if (receiver_pay(link))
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

static void queue_control(struct link *link)
{
	if (!receiver_pay(link) || !sender_pay(link))
		return;
	if (link->owes_resumed && !channel_post(&link->channel, LINK_RESUMED, link->epoch))
		return;
	link->owes_resumed = false;
	receiver_grant(link);
}

/* Messages go first. While they alone fill the transport, they take turns with chunks. */
static bool transmit(struct link *link, uint64_t now_ns)
{
	struct channel *channel = &link->channel;
	bool wrote = link->chunks_turn && sender_write(link, 1);
	bool sent = channel_transmit(channel, link->conn, now_ns);

	if (wrote || sent)
		link->chunks_turn = sent && channel->next != channel->queued;
	link->unfinished = false;
	return sender_write(link, ROUND_BYTES) || wrote || sent;
}

static bool exchange(struct link *link, uint64_t now_ns)
{
	struct transport_conn *conn = link->conn;
	bool moved;

	queue_control(link);
	conn->expects_writes = link->receiver.open != 0;
	moved = transmit(link, now_ns);
	if (moved)
		conn->ops->flush(conn);
	window_update(&link->receiver.window, link->channel.round_trip_ns, now_ns);
	window_update(&link->sender.window, link->channel.round_trip_ns, now_ns);
	if (link->unfinished)
		link_wake(link);
	return moved;
}

static bool has_traffic(const struct link *link)
{
	const struct link_receiver *receiver = &link->receiver;
	const struct link_sender *sender = &link->sender;

	return link->channel.acked != link->channel.queued || !list_empty(&receiver->wanting) ||
	       receiver->open || receiver->owes_ack || sender->waiting || sender->written ||
	       sender->owes_decline;
}

bool link_progress(struct link *link, uint64_t now_ns)
{
	bool moved = link->host_due;

	if (link->host_due) {
		link->host_due = link->host_refused = false;
		link->host.writable(link->host.context);
	}
	link_time_cancels(link, now_ns);
	if (now_ns >= link_cancel_deadline(link))
		fence(link);
	if (is_connected(link))
		return exchange(link, now_ns) || moved;
	if (!link->conn && !link->closing && !link->wanted && has_traffic(link)) {
		link->wanted = true;
		link->host.wanted(link->host.context, link->epoch);
		return true;
	}
	return moved;
}

uint64_t link_deadline(const struct link *link)
{
	uint64_t cancel_ns = link_cancel_deadline(link);

	if (!is_connected(link))
		return NEVER;
	return link->unfinished ? 0 : MIN(link->channel.receipt_due_ns, cancel_ns);
}

void link_get_stats(const struct link *link, struct link_stats *stats)
{
	const struct channel *channel = &link->channel;

	*stats = (struct link_stats){
		.transport = link->transport,
		.epoch = link->epoch,
		.up = is_connected(link),
		.bytes_sent = channel->bytes_sent + link->bytes_written,
		.bytes_received = link->bytes_received,
		.bytes_unacknowledged =
			channel->bytes_unacknowledged + link->sender.window.in_flight,
		.bytes_resent = channel->bytes_resent + link->bytes_rewritten,
		.window_bytes = link->sender.window.bytes,
	};
}
