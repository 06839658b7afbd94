/* The TCP listeners, and what becomes of each daemon that calls. */
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "daemon/io/system.h"
#include "daemon/peers/cables.h"
#include "daemon/peers/peer.h"

#define MAX_CALLERS 1024

static const struct address any_ipv4 = { .version = 4 }, any_ipv6 = { .version = 6 };
static const struct address loopback_ipv4 = { .version = 4, .bytes = { 127, 0, 0, 1 } };
static const struct address loopback_ipv6 = { .version = 6, .bytes = { [15] = 1 } };

/* A connection that has not proved the key yet. */
struct caller {
	struct peers *peers;
	struct guest guest;
	struct greeting greeting;
};

static void caller_free(struct caller *caller)
{
	lobby_leave(&caller->peers->lobby, &caller->guest);
	greeting_close(&caller->greeting);
	free(caller);
}

static void on_evicted(struct guest *guest)
{
	struct caller *caller = CONTAINER_OF(guest, struct caller, guest);

	caller->peers->ledger->strays++;
	caller_free(caller);
}

void reception_note_incompatible(struct peers *peers, const struct greeting *greeting)
{
	uint64_t now_ns = clock_now_ns();

	peers->ledger->auth_failures++;
	if (now_ns < peers->quiet_until_ns)
		return;
	peers->quiet_until_ns = now_ns + NS_PER_S;
	log_warning("%s", greeting->fault.text);
}

/* Settles the sessions, and finds or makes the caller's record. */
static enum reception recognise(struct peers *peers, const struct introduction *theirs,
				struct peer **found)
{
	struct peer *peer = map_get(&peers->by_node, theirs->card.node);

	if (theirs->expected_node != peers->card.node || theirs->card.node == peers->card.node ||
	    !theirs->card.node || !theirs->card.rail_count ||
	    (peer && theirs->session < peer->their_session))
		return RECEPTION_REFUSED;
	if (theirs->card.is_cabled != cable_serves(peers, &theirs->card))
		return RECEPTION_MISWIRED;
	if (peer && peer->their_session && theirs->session > peer->their_session) {
		peer_lose_forgotten(peer);
		peer = NULL;
	}
	if (theirs->expected_session && (!peer || theirs->expected_session != peer->session))
		return RECEPTION_FORGOTTEN;
	peer = peer_get(peers, &theirs->card);
	if (!peer)
		return RECEPTION_REFUSED;
	peer->their_session = theirs->session;
	if (theirs->purpose != PURPOSE_CONTROL &&
	    (theirs->purpose != PURPOSE_DATA || theirs->rail >= peers->card.rail_count ||
	     data_link_uses_fabric(&peer->links[theirs->rail]) ||
	     !data_link_accepts(&peer->links[theirs->rail], theirs->epoch)))
		return RECEPTION_REFUSED;
	*found = peer;
	return RECEPTION_ACCEPTED;
}

static void receive(struct peers *peers, struct greeting *greeting)
{
	const struct introduction *theirs = &greeting->theirs;
	struct introduction mine = { .card = cables_own_card(peers, &theirs->card),
				     .reception = RECEPTION_ACCEPTED };
	struct peer *peer = NULL;

	if (theirs->purpose != PURPOSE_PROBE)
		mine.reception = recognise(peers, theirs, &peer);
	if (peer)
		mine.session = peer->session;
	if (greeting_reply(greeting, &mine) < 0 || !peer)
		return;
	if (theirs->purpose == PURPOSE_DATA)
		data_link_attach(&peer->links[theirs->rail], theirs->epoch,
				 greeting_take_socket(greeting));
	else /* If this fails the socket is closed, and the peer dials again. */
		inbox_connect(&peer->inbox, peers->loop, greeting_take_socket(greeting));
}

static void on_greeted(struct greeting *greeting)
{
	struct caller *caller = CONTAINER_OF(greeting, struct caller, greeting);

	if (greeting_incompatible(greeting))
		reception_note_incompatible(caller->peers, greeting);
	else if (greeting->fault.code)
		caller->peers->ledger->strays++;
	else
		receive(caller->peers, greeting);
	caller_free(caller);
}

static void on_accepted(struct listener *listener, int fd)
{
	struct peers *peers = CONTAINER_OF(listener, struct rail_port, listener)->peers;
	struct caller *caller = calloc(1, sizeof(*caller));

	if (!caller) {
		descriptor_close(&fd);
		return;
	}
	caller->peers = peers;
	if (greeting_answer(&caller->greeting, peers->loop, peers->config, fd, on_greeted) < 0)
		on_evicted(&caller->guest);
	else
		lobby_enter(&peers->lobby, &caller->guest);
}

/* Takes the socket, even on failure. */
static int start_port(struct peers *peers, struct rail_port *port, int *fd)
{
	int taken = *fd;

	*fd = -1;
	port->peers = peers;
	return listener_start(&port->listener, peers->loop, taken, on_accepted);
}

/* Fills in the port that it got. With `may_be_absent`, the host need not have the address yet. */
static int open_port(struct peers *peers, struct rail_port *port, struct address *address,
		     bool may_be_absent)
{
	struct sockaddr_storage storage;
	socklen_t length = address_to_socket(address, &storage);
	int fd = socket(storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), r;

	if (fd >= 0 && may_be_absent)
		setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){ 1 }, sizeof(int));
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    (address->version == 6 &&
	     setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int)) < 0) ||
	    bind(fd, (struct sockaddr *)&storage, length) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, (struct sockaddr *)&storage, &length) < 0) {
		r = -errno;
		descriptor_close(&fd);
		return r;
	}
	address->port = address_from_socket((struct sockaddr *)&storage).port;
	address->port_given = true;
	return start_port(peers, port, &fd);
}

/* Adds a rail that listens on `host` at `port`. */
static int add_rail(struct peers *peers, const struct address *host, uint16_t port)
{
	struct address *address = &peers->card.rails[peers->card.rail_count];
	int r;

	*address = *host;
	address->port = port;
	r = open_port(peers, &peers->ports[peers->card.rail_count], address, false);
	if (r == 0)
		peers->card.rail_count++;
	return r;
}

static int add_default_rail(struct peers *peers)
{
	bool has_key = peers->config->has_key;
	const struct address *host = has_key ? &any_ipv6 : &loopback_ipv4;
	int r = add_rail(peers, host, DEFAULT_PORT);

	if (r == -EAFNOSUPPORT || r == -EADDRNOTAVAIL) {
		host = has_key ? &any_ipv4 : &loopback_ipv6;
		r = add_rail(peers, host, DEFAULT_PORT);
	}
	/* Other hosts count on the default port; daemons of this host are found by id. */
	if (r == -EADDRINUSE && (!has_key || peers->config->port_fallback))
		r = add_rail(peers, host, 0);
	return r;
}

static bool is_covered(const struct address *address, const struct address *listeners,
		       uint32_t count)
{
	for (const struct address *at = listeners; at < listeners + count; at++)
		if (at->port == address->port &&
		    (addresses_share_host(at, address) ||
		     (address_is_wildcard(at) && at->version >= address->version)))
			return true;
	return false;
}

/* Neighbours know only what the file says, so something has to listen exactly there. */
static int add_cable_ports(struct peers *peers, struct fault *fault)
{
	const struct config *config = peers->config;
	uint32_t own = cabling_find_end(config->cabling, peers->card.name, WHOLE_NODE);
	struct address bound[MAX_CABLE_PORTS] = { 0 };
	char text[ADDRESS_TEXT_BYTES];

	cabling_for_each_link(link, config->cabling, own) {
		struct address address = link->addresses[cabling_side(link, own)];
		uint32_t count = peers->cable_port_count;
		int r;

		if (is_covered(&address, peers->card.rails, peers->card.rail_count) ||
		    is_covered(&address, bound, count))
			continue;
		if (count == MAX_CABLE_PORTS)
			return fault_set(fault, -E2BIG,
					 "%.200s:%u: node %s has more than %d addresses at which "
					 "no rail listens; cover them with --listen [::]:%u",
					 config->topology_file, link->line, peers->card.name,
					 MAX_CABLE_PORTS, address.port);
		r = open_port(peers, &peers->cable_ports[count], &address, true);
		if (r < 0)
			return fault_set(fault, r,
					 "%.200s:%u: cannot listen on %s, this node's end of [link "
					 "%s]: %s; give that end another port, as ADDRESS:PORT",
					 config->topology_file, link->line,
					 address_format(&address, text), link->name, strerror(-r));
		bound[peers->cable_port_count++] = address;
	}
	return 0;
}

static int open_cables(struct peers *peers, struct fault *fault)
{
	peers->card.has_cables = cables_are_usable(peers);
	if (peers->card.has_cables)
		return add_cable_ports(peers, fault);
	if (peers->config->own_links_digest)
		log_warning("the links of node %s in %s are not used, since %s", peers->card.name,
			    peers->config->topology_file,
			    peers->card.rail_count
				    ? "they need a cluster key; give --key-file or node.key_file"
				    : "node.listen is none");
	return 0;
}

static int inherit_ports(struct peers *peers, struct fault *fault)
{
	struct inheritance *inherited = &peers->inherited;
	int r = 0;

	for (uint32_t rail = 0; r == 0 && rail < peers->card.rail_count; rail++)
		r = start_port(peers, &peers->ports[rail], &inherited->sockets[rail]);
	for (uint32_t i = 0; r == 0 && i < inherited->cable_socket_count; i++)
		r = start_port(peers, &peers->cable_ports[peers->cable_port_count++],
			       &inherited->cable_sockets[i]);
	return r < 0 ? system_fault(fault, r, "take over a listener") : 0;
}

int reception_open(struct peers *peers, struct fault *fault)
{
	const struct config *config = peers->config;
	char address[ADDRESS_TEXT_BYTES];
	int r = 0;

	lobby_init(&peers->lobby, peers->loop, MAX_CALLERS, on_evicted);
	if (peers->inherited.card.node)
		return inherit_ports(peers, fault);
	if (config->listen_mode == LISTEN_DEFAULT)
		r = add_default_rail(peers);
	else if (config->listen_mode == LISTEN_GIVEN)
		for (uint32_t rail = 0; r == 0 && rail < config->listen_count; rail++)
			r = add_rail(peers, &config->listen[rail], config->listen[rail].port);
	if (r < 0)
		return fault_set(
			fault, r, "cannot listen on %s: %s; choose another with --listen",
			address_format(&peers->card.rails[peers->card.rail_count], address),
			strerror(-r));
	return open_cables(peers, fault);
}

void reception_close(struct peers *peers)
{
	for (uint32_t rail = 0; rail < MAX_RAILS; rail++)
		listener_stop(&peers->ports[rail].listener);
	for (uint32_t i = 0; i < peers->cable_port_count; i++)
		listener_stop(&peers->cable_ports[i].listener);
	list_for_each_safe(caller, &peers->lobby.guests, struct caller, guest.node)
		caller_free(caller);
}

/* The addresses that a wildcard listener stands for. Returns how many it stored. */
static size_t expand_wildcard(const struct address *wildcard, struct address *addresses, size_t max)
{
	struct address external[4 * MEETING_ADDRESSES];
	int found = address_list_external(external, ARRAY_SIZE(external));
	size_t count = 0;

	for (int i = 0; i < found && count < max; i++)
		if (wildcard->version == 6 || external[i].version == 4)
			addresses[count++] = external[i];
	if (!count)
		addresses[count++] = loopback_ipv4;
	if (found <= 0 && wildcard->version == 6 && count < max)
		addresses[count++] = loopback_ipv6;
	for (size_t i = 0; i < count; i++) {
		addresses[i].port = wildcard->port;
		addresses[i].port_given = true;
	}
	return count;
}

void peers_describe_place(const struct peers *peers, struct meeting_place *place)
{
	const struct node_card *card = &peers->card;
	size_t count = 0;

	*place = (struct meeting_place){ .node = card->node };
	for (uint32_t rail = 0; rail < card->rail_count && count < MEETING_ADDRESSES; rail++) {
		if (address_is_wildcard(&card->rails[rail]))
			count += expand_wildcard(&card->rails[rail], &place->addresses[count],
						 MEETING_ADDRESSES - count);
		else
			place->addresses[count++] = card->rails[rail];
	}
	cables_mark_place(peers, place);
}
