/*
 * Gets the proxies their connections. Only the node with the lower id dials, each time with a
 * higher epoch; the other asks it to. Over a fabric it offers a queue pair instead. A link to this
 * very node is a socketpair.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/log.h"
#include "daemon/peers/cables.h"
#include "daemon/peers/queue_pair.h"
#include "daemon/peers/route.h"

#define RETRY_MOST_NS (500 * NS_PER_MS)
/* A queue pair connects even on a dead rail. It is taken to work if it lasts this long. */
#define PROVEN_NS (3 * NS_PER_S)
/* Ends that reject each other's frames would otherwise reconnect as fast as they can. */
#define STILLBORN_NS (5 * NS_PER_MS)
#define MOST_STILLBORN 16

static bool dials(const struct peer *peer)
{
	return peer->peers->card.node < peer->card.node;
}

bool data_link_uses_fabric(const struct data_link *link)
{
	struct fault why;

	return route_transport(&link->peer->peers->card, &link->peer->card, link->rail, &why) >
	       TRANSPORT_TCP;
}

void data_link_retry(struct data_link *link)
{
	timer_back_off(&link->retry, &link->retry_ns, RETRY_MOST_NS);
}

void data_link_hurry(struct data_link *link)
{
	if (link->trouble[0] || !timer_pending(&link->retry))
		return;
	link->retry_ns = 0;
	data_link_retry(link);
}

bool data_link_is_pursued(const struct data_link *link)
{
	return greeting_active(&link->dial) || queue_pair_is_forming(link) ||
	       timer_pending(&link->retry);
}

static void forget_trouble(struct data_link *link)
{
	link->retry_ns = 0;
	link->trouble[0] = '\0';
}

static bool has_recovered(const struct data_link *link)
{
	return clock_now_ns() - link->troubled_ns > PROVEN_NS &&
	       link->attached_ns > link->troubled_ns;
}

/* `trouble` is NULL for a link that is up. */
static void announce(struct data_link *link, const char *trouble)
{
	const struct peers *peers = link->peer->peers;
	struct fault sentence;

	link->is_announced = !trouble;
	if (!peers->link_changed || peer_is_self(link->peer))
		return;
	fault_set(&sentence, 0, "rail %u to node %s is %s%s", link->rail, link->peer->card.name,
		  trouble ? "down: " : "up", trouble ? trouble : "");
	peers->link_changed(peers->host.context, !trouble, &sentence);
}

void data_link_complain(struct data_link *link, const char *trouble)
{
	if (!link->trouble[0] || has_recovered(link)) {
		log_warning("rail %u to node %s is down, and will be tried again: %s", link->rail,
			    link->peer->card.name, trouble);
		announce(link, trouble);
	}
	text_copy(link->trouble, sizeof(link->trouble), trouble);
	link->troubled_ns = clock_now_ns();
	link->over_budget = false;
}

static void attach(struct data_link *link, uint32_t epoch, struct transport_conn *conn, int read_fd,
		   int write_fd)
{
	const struct peer *peer = link->peer;
	const struct peers_host *host = &peer->peers->host;
	struct engine_command command = {
		.kind = ENGINE_ATTACH_LINK,
		.node = peer->card.node,
		.rails = route_rails(&peer->peers->card, &peer->card, link->rail),
		.rail = link->rail,
		.epoch = epoch,
		.conn = conn,
	};
	struct cable cable;

	if (peer->card.is_cabled && cable_to(peer->peers, peer->card.name, &cable))
		command.bits_per_s = cable.bits_per_s;
	link->epoch = epoch;
	link->tried_epoch = MAX(link->tried_epoch, epoch);
	link->attached_ns = clock_now_ns();
	timer_cancel(&link->retry);
	/* The listener may have lost the connection, and said so, before the dial was over. */
	if (host->attach_link(host->context, &command, read_fd, write_fd) < 0 ||
	    epoch <= link->lost_epoch) {
		data_link_retry(link);
	} else if (!conn || !link->trouble[0] || has_recovered(link)) {
		forget_trouble(link);
		if (!link->is_announced)
			announce(link, NULL);
	}
}

void data_link_attach_conn(struct data_link *link, uint32_t epoch, struct transport_conn *conn)
{
	attach(link, epoch, conn, -1, -1);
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
	attach(link, epoch, NULL, fd, fd);
}

static void on_dialled(struct greeting *greeting)
{
	struct data_link *link = CONTAINER_OF(greeting, struct data_link, dial);
	enum dial_outcome outcome = peer_judge_dial(link->peer, greeting);

	if (outcome == DIAL_ACCEPTED) {
		data_link_attach(link, greeting->mine.epoch, greeting_take_socket(greeting));
	} else if (outcome == DIAL_FAILED) {
		if (greeting->fault.code && !dial_was_cut_short(greeting, link->retry_ns))
			data_link_complain(link, greeting->fault.text);
		data_link_retry(link);
	}
}

static void pursue(struct timer *timer)
{
	struct data_link *link = CONTAINER_OF(timer, struct data_link, retry);
	struct link_wanted_message wanted = { link->rail, link->tried_epoch };
	struct peer *peer = link->peer;
	int ends[2];

	if (dials(peer) && data_link_uses_fabric(link))
		queue_pair_offer(link, ++link->tried_epoch);
	else if (dials(peer))
		peer_dial(peer, &link->dial, PURPOSE_DATA, link->rail, ++link->tried_epoch,
			  on_dialled);
	else if (!peer_is_self(peer))
		peers_send(peer->peers, peer->card.node, PEER_LINK_WANTED, &wanted, sizeof(wanted));
	else if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0)
		attach(link, link->tried_epoch + 1, NULL, ends[0], ends[1]);
	else
		data_link_retry(link);
}

void peers_want_link(struct peers *peers, uint64_t node, uint32_t rail, uint32_t epoch)
{
	struct peer *peer = peer_reach(peers, node);
	struct data_link *link;

	if (!peer || rail >= MAX(peer->card.rail_count, 1))
		return;
	link = &peer->links[rail];
	link->tried_epoch = MAX(link->tried_epoch, epoch);
	if (link->lost_epoch < link->epoch && epoch >= link->epoch)
		link->stillborn =
			clock_now_ns() - link->attached_ns < STILLBORN_NS ? link->stillborn + 1 : 0;
	link->lost_epoch = MAX(link->lost_epoch, epoch);
	/* The request may have crossed the connection that answers it. */
	if (link->epoch > link->lost_epoch || data_link_is_pursued(link))
		return;
	if (link->trouble[0] && !has_recovered(link))
		data_link_retry(link);
	else if (link->stillborn > MOST_STILLBORN)
		timer_set_after(&link->retry, MIN((link->stillborn - MOST_STILLBORN) * STILLBORN_NS,
						  RETRY_MOST_NS));
	else
		timer_set_after(&link->retry, 0);
}

bool data_link_accepts(const struct data_link *link, uint32_t epoch)
{
	return !dials(link->peer) && epoch > link->epoch;
}

bool peers_explain_link(const struct peers *peers, uint64_t node, uint32_t rail,
			struct fault *reason, const char **trouble)
{
	const struct peer *peer = map_get(&peers->by_node, node);

	if (!peer || rail >= peer->link_count)
		return false;
	route_transport(&peers->card, &peer->card, rail, reason);
	*trouble = has_recovered(&peer->links[rail]) ? "" : peer->links[rail].trouble;
	return true;
}

bool peers_find_obstacle(const struct peers *peers, uint64_t node, uint32_t rail,
			 struct link_obstacle *obstacle)
{
	const struct peer *peer = map_get(&peers->by_node, node);
	const struct data_link *link = peer && rail < peer->link_count ? &peer->links[rail] : NULL;

	if (!link)
		return false;
	if (queue_pair_awaits_claim(link, obstacle))
		return true;
	if (!link->trouble[0] || has_recovered(link) ||
	    (link->over_budget && link->attached_ns > link->troubled_ns))
		return false;
	*obstacle = (struct link_obstacle){ .over_budget = link->over_budget };
	fault_set(&obstacle->cause, FAULT_LINK, "%s", link->trouble);
	return true;
}

void data_link_init(struct data_link *link, struct peer *peer, uint32_t rail)
{
	*link = (struct data_link){ .peer = peer, .rail = rail };
	timer_init(&link->retry, peer->peers->loop, pursue);
}

void data_link_fini(struct data_link *link)
{
	greeting_close(&link->dial);
	queue_pair_retire(link);
	timer_cancel(&link->retry);
}
