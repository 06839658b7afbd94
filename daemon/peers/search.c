#include "daemon/peers/search.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/io/system.h"
#include "daemon/peers/cables.h"
#include "daemon/peers/peer.h"

#define RETRY_MOST_NS (100 * NS_PER_MS)

struct search {
	struct peers *peers;
	struct list node;
	struct list seekers;
	struct meeting_place place; /* only the addresses that this daemon may dial */
	char name[NAME_BYTES];	    /* of the node that is sought; empty for whichever is there */
	uint32_t address_count;
	uint64_t started_ns;

	struct greeting probe;
	struct timer next_probe;
	uint64_t retry_ns;
	struct fault setback; /* the latest, for status and the timeout's message */

	/* What this round over the addresses has shown. */
	struct {
		uint32_t tried, unroutable;
		bool vacant;   /* at some address, the daemon sought is not there */
		bool doubtful; /* at some address it may be */
		bool ours;     /* the default port of this very host is vacant */
	} round;
};

static void search_free(struct search *search)
{
	greeting_close(&search->probe);
	timer_cancel(&search->next_probe);
	list_remove(&search->node);
	free(search);
}

static void detach(struct seeker *seeker)
{
	timer_cancel(&seeker->timeout);
	list_remove(&seeker->node);
	seeker->search = NULL;
}

void seeker_cancel(struct seeker *seeker)
{
	struct search *search = seeker->search;

	if (!search)
		return;
	detach(seeker);
	if (list_empty(&search->seekers))
		search_free(search);
}

const struct address *seeker_address(const struct seeker *seeker)
{
	return &seeker->search->place.addresses[0];
}

const struct fault *seeker_setback(const struct seeker *seeker)
{
	return &seeker->search->setback;
}

void searches_free(struct peers *peers)
{
	list_for_each_safe(search, &peers->searches, struct search, node) {
		list_for_each_safe(seeker, &search->seekers, struct seeker, node)
			detach(seeker);
		search_free(search);
	}
}

static void conclude(struct search *search, const struct node_card *card, const struct fault *fault)
{
	list_for_each_safe(seeker, &search->seekers, struct seeker, node) {
		detach(seeker);
		seeker->done(seeker, card, fault);
	}
	search_free(search);
}

static void conclude_found(struct search *search, const struct node_card *card)
{
	struct peer *peer = peer_get(search->peers, card);
	struct fault fault;

	if (!peer)
		system_fault(&fault, -ENOMEM, "add a peer");
	conclude(search, peer ? &peer->card : NULL, peer ? NULL : &fault);
}

static void explain_unreached(const struct search *search, struct fault *fault)
{
	const char *own = search->peers->card.name,
		   *node = cables_node_at(search->peers, &search->place);
	char address[ADDRESS_TEXT_BYTES];

	if (*search->name)
		fault_set(fault, FAULT_LINK, "node %s cannot reach node %s", own, search->name);
	else if (node)
		fault_set(fault, FAULT_LINK,
			  "the join timed out: node %s cannot reach node %s, where the ranks meet",
			  own, node);
	else
		fault_set(fault, FAULT_LINK,
			  "the join timed out: the daemon at %s, where the ranks meet, cannot be "
			  "reached",
			  address_format(&search->place.addresses[0], address));
	if (search->setback.code)
		fault_append(fault, " (%s)", search->setback.text);
}

/* A launcher's host name, with no port, means "the daemon of that host". */
static bool means_this_host(const struct meeting_place *place, const struct address *address)
{
	return !place->node && !address->port_given && address_is_own(address);
}

/* The node at the place, if neither a cable nor a route leads there; otherwise NULL. */
static const char *node_out_of_reach(const struct search *search)
{
	const char *node;
	struct cable cable;

	if (search->round.unroutable < search->address_count)
		return NULL;
	node = *search->name ? search->name : cables_node_at(search->peers, &search->place);
	return node && !cable_to(search->peers, node, &cable) ? node : NULL;
}

static void end_round(struct search *search)
{
	const struct peers *peers = search->peers;
	const char *out_of_reach = node_out_of_reach(search);
	char address[ADDRESS_TEXT_BYTES];
	struct fault fault = { 0 };

	if (out_of_reach) {
		cables_explain_no_route(peers, out_of_reach, &fault);
		conclude(search, NULL, &fault);
	} else if (search->round.ours) {
		conclude(search, &peers->card, NULL);
	} else if (search->place.node && search->round.vacant && !search->round.doubtful) {
		fault_set(&fault, FAULT_DAEMON_LOST, "the daemon that made this id is gone from %s",
			  address_format(&search->place.addresses[0], address));
		if (address_is_loopback(&search->place.addresses[0]))
			fault_append(&fault, "; if it is on another host, it needs a cluster key "
					     "(--key-file or RAIL_KEY_FILE)");
		conclude(search, NULL, &fault);
	} else if (*search->name ||
		   (search->place.node &&
		    clock_now_ns() - search->started_ns > peers->config->peer_timeout_ns)) {
		explain_unreached(search, &fault);
		conclude(search, NULL, &fault);
	} else {
		/* A daemon that is known only by its address may yet start. */
		memset(&search->round, 0, sizeof(search->round));
		timer_back_off(&search->next_probe, &search->retry_ns, RETRY_MOST_NS);
	}
}

static void conclude_incompatible(struct search *search, struct greeting *probe)
{
	const struct peers *peers = search->peers;
	bool displaced =
		peers->config->port_fallback && means_this_host(&search->place, &probe->remote);

	/* Ranks that meet on loopback are all here, whoever holds the default port. */
	if (displaced && address_is_loopback(&probe->remote)) {
		conclude(search, &peers->card, NULL);
		return;
	}
	reception_note_incompatible(search->peers, probe);
	probe->fault.code = FAULT_LINK;
	if (peers->config->port_fallback && !search->place.node && !probe->remote.port_given)
		fault_append(
			&probe->fault,
			"; %s daemon holds port %u there, so meet on another node (RAIL_ROOT), "
			"or share one system daemon",
			displaced ? "another" : "it may be that another user's", DEFAULT_PORT);
	conclude(search, NULL, &probe->fault);
}

static bool is_sought(const struct search *search, const struct node_card *card)
{
	return card->rail_count && (!search->place.node || search->place.node == card->node) &&
	       (!*search->name || !strcasecmp(search->name, card->name));
}

static void on_probed(struct greeting *probe)
{
	struct search *search = CONTAINER_OF(probe, struct search, probe);
	const struct node_card *card = &probe->theirs.card;
	char address[ADDRESS_TEXT_BYTES];
	int code = probe->fault.code;

	greeting_close(probe);
	if (greeting_incompatible(probe)) {
		conclude_incompatible(search, probe);
		return;
	}
	if (!code && is_sought(search, card)) {
		conclude_found(search, card);
		return;
	}
	search->setback = probe->fault;
	if (!code && *search->name)
		fault_set(&search->setback, FAULT_LINK,
			  "the daemon at %s is node %s; correct its node.name or the topology file",
			  address_format(&probe->remote, address), card->name);
	search->round.unroutable += code == -ENETUNREACH;
	if (!code || code == -ECONNREFUSED) {
		search->round.vacant = true;
		search->round.ours |= means_this_host(&search->place, &probe->remote);
	} else if (code != -ENETUNREACH && code != -EADDRNOTAVAIL && code != -EAFNOSUPPORT) {
		search->round.doubtful = true;
	}
	if (++search->round.tried < search->address_count)
		timer_set_after(&search->next_probe, 0);
	else
		end_round(search);
}

static void on_next_probe(struct timer *timer)
{
	struct search *search = CONTAINER_OF(timer, struct search, next_probe);
	const struct peers *peers = search->peers;
	struct introduction mine = { .card = peers->card, .purpose = PURPOSE_PROBE };
	const struct address *address = &search->place.addresses[search->round.tried];

	greeting_dial_from(&search->probe, peers->loop, peers->config, cable_origin(peers, address),
			   address, &mine, on_probed);
}

static void on_timeout(struct timer *timer)
{
	struct seeker *seeker = CONTAINER_OF(timer, struct seeker, timeout);
	struct fault fault = { 0 };

	explain_unreached(seeker->search, &fault);
	seeker_cancel(seeker);
	seeker->done(seeker, NULL, &fault);
}

static struct search *search_get(struct peers *peers, const struct meeting_place *place,
				 uint32_t address_count, const char *name)
{
	struct search *added;

	list_for_each(search, &peers->searches, struct search, node)
		if (!memcmp(&search->place, place, sizeof(*place)) && !strcmp(search->name, name))
			return search;
	added = calloc(1, sizeof(*added));
	if (!added)
		return NULL;
	added->peers = peers;
	added->place = *place;
	text_copy(added->name, sizeof(added->name), name);
	added->address_count = address_count;
	added->started_ns = clock_now_ns();
	list_init(&added->seekers);
	list_append(&peers->searches, &added->node);
	timer_init(&added->next_probe, peers->loop, on_next_probe);
	timer_set_after(&added->next_probe, 0);
	return added;
}

static bool is_our_listener(const struct node_card *card, const struct address *address)
{
	for (uint32_t rail = 0; rail < card->rail_count; rail++) {
		const struct address *own = &card->rails[rail];

		if (own->version == address->version && own->port == address->port &&
		    !memcmp(own->bytes, address->bytes, sizeof(own->bytes)))
			return true;
	}
	return false;
}

/* The daemon at the place, as far as it is known without asking; or zero. */
static uint64_t node_at(const struct node_card *own, const struct meeting_place *place)
{
	if (place->node)
		return place->node;
	if (!place->addresses[0].version || is_our_listener(own, &place->addresses[0]))
		return own->node;
	for (uint32_t i = 0; i < MEETING_ADDRESSES && place->addresses[i].version; i++)
		if (!own->rail_count && means_this_host(place, &place->addresses[i]))
			return own->node;
	return 0;
}

/* The other daemon has to be able to dial back. */
static bool may_dial(const struct peers *peers, const struct address *address)
{
	if (!peers->card.rail_count)
		return false;
	return (peers->config->has_key && !address_is_loopback(&peers->card.rails[0])) ||
	       cable_origin(peers, address) || address_is_own(address);
}

static void explain_confinement(const struct peers *peers, const struct meeting_place *place,
				struct fault *fault)
{
	char address[ADDRESS_TEXT_BYTES];

	if (!place->addresses[0].version)
		fault_set(fault, FAULT_LINK,
			  "this id was made by another daemon, which serves its node alone");
	else
		fault_set(fault, FAULT_LINK,
			  "the ranks meet at %s, but the daemon on node %s cannot leave its node",
			  address_format(&place->addresses[0], address), peers->card.name);
	fault_append(fault, "; give every daemon the cluster key (RAIL_KEY_FILE, or raild "
			    "--key-file) and let it listen where the others can reach it");
}

static void enlist(struct seeker *seeker, uint64_t deadline_ns)
{
	list_append(&seeker->search->seekers, &seeker->node);
	timer_init(&seeker->timeout, seeker->search->peers->loop, on_timeout);
	timer_set(&seeker->timeout, deadline_ns);
}

static void seek(struct seeker *seeker, struct peers *peers, const struct meeting_place *place,
		 const char *name, uint64_t deadline_ns)
{
	struct meeting_place usable = { .node = place->node };
	struct fault fault = { 0 };
	uint32_t count = 0;

	for (uint32_t i = 0; i < MEETING_ADDRESSES && place->addresses[i].version; i++)
		if (may_dial(peers, &place->addresses[i]))
			usable.addresses[count++] = place->addresses[i];
	seeker->search = count ? search_get(peers, &usable, count, name) : NULL;
	if (seeker->search) {
		enlist(seeker, deadline_ns);
		return;
	}
	if (count)
		system_fault(&fault, -ENOMEM, "look for the meeting place");
	else if (*name)
		cables_explain_no_route(peers, name, &fault);
	else
		explain_confinement(peers, place, &fault);
	seeker->done(seeker, NULL, &fault);
}

void seeker_start(struct seeker *seeker, struct peers *peers, const struct meeting_place *place,
		  uint64_t deadline_ns,
		  void (*done)(struct seeker *seeker, const struct node_card *card,
			       const struct fault *fault))
{
	const struct node_card *card = peers_card(peers, node_at(&peers->card, place));
	struct meeting_place led = *place;

	*seeker = (struct seeker){ .done = done };
	if (card) {
		done(seeker, card, NULL);
		return;
	}
	cables_lead_to_place(peers, &led);
	seek(seeker, peers, &led, "", deadline_ns);
}

void seeker_start_named(struct seeker *seeker, struct peers *peers, const char *name,
			uint64_t deadline_ns,
			void (*done)(struct seeker *seeker, const struct node_card *card,
				     const struct fault *fault))
{
	const struct node_card *card = peers_find_named(peers, name);
	struct meeting_place place;

	*seeker = (struct seeker){ .done = done };
	if (card) {
		done(seeker, card, NULL);
		return;
	}
	cables_place_of(peers, name, &place);
	seek(seeker, peers, &place, name, deadline_ns);
}

void seeker_keep(struct seeker *seeker, struct peers *peers, uint64_t deadline_ns,
		 void (*done)(struct seeker *seeker, const struct node_card *card,
			      const struct fault *fault),
		 struct archive archive)
{
	struct meeting_place place = { 0 };
	char name[NAME_BYTES] = "";
	uint32_t count = 0;

	if (!archive_is_loading(archive)) {
		place = seeker->search->place;
		memcpy(name, seeker->search->name, sizeof(name));
	}
	archive_text(archive, "sought_name", name, sizeof(name));
	archive_number(archive, "node", &place.node);
	archive_bytes(archive, "addresses", place.addresses, sizeof(place.addresses));
	while (count < MEETING_ADDRESSES && place.addresses[count].version)
		count++;
	if (archive_failed(archive))
		return;
	if (archive_is_loading(archive)) {
		*seeker = (struct seeker){ .search = search_get(peers, &place, count, name),
					   .done = done };
		if (!seeker->search) {
			archive_check(archive, -ENOMEM, "keep a join");
			return;
		}
		enlist(seeker, deadline_ns);
	}
	archive_number(archive, "started_ns", &seeker->search->started_ns);
	archive_fault(archive, "setback", &seeker->search->setback);
}
