/*
 * Gets the proxies their connections. Only the node with the lower id dials, each time with a
 * higher epoch; the other asks it to. A link to this very node is a socketpair.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/log.h"
#include "daemon/peers/peer.h"

#define RETRY_MOST_NS (500 * NS_PER_MS)

static bool dials(const struct peer *peer)
{
	return peer->peers->card.node < peer->card.node;
}

static void retry_later(struct data_link *link)
{
	timer_back_off(&link->retry, &link->retry_ns, RETRY_MOST_NS);
}

static void attach(struct data_link *link, uint32_t epoch, int read_fd, int write_fd)
{
	const struct peers_host *host = &link->peer->peers->host;

	link->epoch = epoch;
	link->tried_epoch = MAX(link->tried_epoch, epoch);
	timer_cancel(&link->retry);
	/* The listener may have lost the connection, and said so, before the dial was over. */
	if (host->attach_link(host->context, link->peer->card.node, link->rail, epoch, read_fd,
			      write_fd) < 0 ||
	    epoch <= link->lost_epoch) {
		retry_later(link);
		return;
	}
	link->retry_ns = 0;
	link->warned = false;
}

/* A side that only awaits an acknowledgement sends nothing, so TCP must probe for it. */
static void probe_when_quiet(int fd, const struct config *config)
{
	int quiet_s = (int)div_round_up(connection_patience_ns(config), NS_PER_S);

	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &quiet_s, sizeof(quiet_s));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ 1 }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
}

void data_link_attach(struct data_link *link, uint32_t epoch, int fd)
{
	probe_when_quiet(fd, link->peer->peers->config);
	attach(link, epoch, fd, fd);
}

static void on_dialled(struct greeting *greeting)
{
	struct data_link *link = CONTAINER_OF(greeting, struct data_link, dial);
	enum dial_outcome outcome = peer_judge_dial(link->peer, greeting);

	if (outcome == DIAL_ACCEPTED) {
		data_link_attach(link, greeting->mine.epoch, greeting_take_socket(greeting));
	} else if (outcome == DIAL_FAILED) {
		if (!link->warned && greeting->fault.code)
			log_warning("rail %u to node %s is down, and will be tried again: %s",
				    link->rail, link->peer->card.name, greeting->fault.text);
		link->warned = true;
		retry_later(link);
	}
}

static void pursue(struct timer *timer)
{
	struct data_link *link = CONTAINER_OF(timer, struct data_link, retry);
	struct link_wanted_message wanted = { link->rail, link->tried_epoch };
	struct peer *peer = link->peer;
	int ends[2];

	if (dials(peer))
		peer_dial(peer, &link->dial, PURPOSE_DATA, link->rail, ++link->tried_epoch,
			  on_dialled);
	else if (!peer_is_self(peer))
		peers_send(peer->peers, peer->card.node, PEER_LINK_WANTED, &wanted, sizeof(wanted));
	else if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0)
		attach(link, link->tried_epoch + 1, ends[0], ends[1]);
	else
		retry_later(link);
}

void peers_want_link(struct peers *peers, uint64_t node, uint32_t rail, uint32_t epoch)
{
	struct peer *peer = map_get(&peers->by_node, node);
	struct data_link *link;

	if (!peer || rail >= MAX(peer->card.rail_count, 1))
		return;
	link = &peer->links[rail];
	link->tried_epoch = MAX(link->tried_epoch, epoch);
	link->lost_epoch = MAX(link->lost_epoch, epoch);
	/* The request may have crossed the connection that answers it. */
	if (link->epoch <= epoch && !greeting_active(&link->dial) && !timer_pending(&link->retry))
		timer_set_after(&link->retry, 0);
}

bool data_link_accepts(const struct peer *peer, uint32_t rail, uint32_t epoch)
{
	return !dials(peer) && rail < peer->peers->card.rail_count &&
	       epoch > peer->links[rail].epoch;
}

void data_link_init(struct data_link *link, struct peer *peer, uint32_t rail)
{
	*link = (struct data_link){ .peer = peer, .rail = rail };
	timer_init(&link->retry, peer->peers->loop, pursue);
}

void data_link_fini(struct data_link *link)
{
	greeting_close(&link->dial);
	timer_cancel(&link->retry);
}
