/*
 * This node as a relay. A post lasts from its enlistment until the engine releases its site. The
 * engine sees a communicator end; for joins that come to nothing, the post keeps asking the
 * members.
 */
#include <stdlib.h>

#include "base/log.h"
#include "daemon/io/system.h"
#include "daemon/relays/parts.h"
#include "daemon/status/journal.h"

struct post {
	struct list node;
	struct charter *charter;
	struct duty duty;
	uint32_t term;
	uint64_t holders; /* the members that it can reach, and that have not left */
	uint64_t since_ns;
};

/* No tenant has this number. */
#define RELAYING_TENANT UINT64_MAX
/* A member hears of the communicator only after the canvass. */
#define FIRST_CHECK_NS (2 * CANVASS_MOST_NS)

static struct post *post_find(const struct daemon *daemon, uint64_t site)
{
	struct duty *duty = map_get(&daemon->relays.duty_by_key, site);

	return duty && !duty_is_members(duty) ? CONTAINER_OF(duty, struct post, duty) : NULL;
}

void post_free(struct duty *duty)
{
	struct post *post = CONTAINER_OF(duty, struct post, duty);

	duty_end(duty);
	list_remove(&post->node);
	free(post->charter);
	free(post);
}

static int find_routes(struct daemon *daemon, struct post *post, uint32_t own, uint64_t introducer,
		       struct site_node *routes, struct fault *fault)
{
	const struct charter *charter = post->charter;

	if (charter->rail >= daemon->rails.count)
		return fault_set(fault, FAULT_LINK, "this node has no rail %u", charter->rail);
	for (uint32_t end = 0; end < charter->wiring.ends; end++) {
		int r = charter_meet(daemon, charter, own, end, introducer);

		if (r < 0)
			return system_fault(fault, r, "meet the communicator's nodes");
		r = charter_route(daemon, charter, own, end, &routes[end], fault);
		if (r < 0)
			return r;
		if (end < charter->wiring.members &&
		    peers_card(&daemon->peers, charter->cards[end].node))
			post->holders |= BIT(end);
	}
	return 0;
}

static int start(struct daemon *daemon, struct post *post, uint64_t key, uint64_t introducer,
		 struct fault *fault)
{
	const struct charter *charter = post->charter;
	struct site_node routes[WIRING_MAX_ENDS];
	struct site_spec spec = {
		.key = key,
		.name = charter->name,
		.ranks = charter->ranks,
		.site_of = charter_site_of(charter),
		.nodes = routes,
		.tuning = charter->tuning,
		.rail = charter->rail,
		.terms = { .tenant = RELAYING_TENANT,
			   .tenant_weight = 1,
			   .job_weight = 1,
			   .job = charter->name,
			   .is_background = true },
		.unavailable = charter->unavailable,
	};
	int r = find_routes(daemon, post, end_of(key), introducer, routes, fault);

	if (r == 0)
		r = duty_begin(&post->duty, daemon, charter, key,
			       daemon->rails.all[charter->rail].thread,
			       charter_relay_bytes(charter), fault);
	if (r < 0)
		return r;
	duty_describe(&post->duty, &spec);
	r = proxies_command(
		&daemon->proxies, post->duty.thread,
		&(struct engine_command){ .kind = ENGINE_ADD_SITE, .site = key, .spec = &spec });
	return r < 0 ? system_fault(fault, r, "start the relay") : 0;
}

/* The cause may name other communicators, so only operators see it. */
static void record_refusal(struct daemon *daemon, const struct charter *charter,
			   const struct fault *cause)
{
	struct journal_entry entry = {
		.kind = "relay_refused",
		.has_owner = true,
		.owner.uid = NO_UID,
	};

	daemon->relays.refusals++;
	fault_set(&entry.what, 0, "cannot relay for communicator %s of node %s: %s", charter->name,
		  charter->cards[0].name, cause->text);
	log_warning("%s", entry.what.text);
	journal_record(daemon, &entry);
}

/* Takes the charter. */
static enum excuse take_post(struct daemon *daemon, struct charter *charter, uint64_t from,
			     const struct relay_message *message)
{
	struct post *earlier = post_find(daemon, message->site);
	enum excuse excuse = earlier ? EXCUSE_BUSY : relays_own_excuse(daemon);
	struct post *post = excuse ? NULL : calloc(1, sizeof(*post));
	struct fault fault;

	if (earlier && earlier->term < message->term)
		duty_resign(&earlier->duty, "it was dismissed");
	if (!post) {
		free(charter);
		return excuse ? excuse : EXCUSE_UNABLE;
	}
	*post = (struct post){ .charter = charter,
			       .term = message->term,
			       .since_ns = clock_now_ns() };
	if (start(daemon, post, message->site, from, &fault) < 0) {
		record_refusal(daemon, charter, &fault);
		post_free(&post->duty);
		return fault.code == FAULT_LIMIT ? EXCUSE_FULL : EXCUSE_UNABLE;
	}
	list_append(&daemon->relays.posts, &post->node);
	return EXCUSE_NONE;
}

int posts_enlist(struct daemon *daemon, const struct node_card *from,
		 const struct relay_message *message, const void *foreign, size_t bytes)
{
	struct relay_message answer = {
		.kind = RELAY_ANSWER,
		.site = message->site,
		.term = message->term,
		.excuse = EXCUSE_UNABLE,
	};
	uint32_t end = end_of(message->site);
	struct charter *charter;
	int r = charter_import(foreign, bytes, &charter);

	if (r == 0 && (charter->communicator != communicator_of(message->site) ||
		       end < charter->wiring.members || end >= charter->wiring.ends)) {
		free(charter);
		r = -EPROTO;
	}
	if (r == 0) {
		charter->cards[end] = daemon->peers.card;
		answer.excuse = take_post(daemon, charter, from->node, message);
	}
	relays_send(daemon, from->node, answer);
	return r == -EPROTO ? r : 0;
}

void posts_let_go(struct daemon *daemon, uint64_t from, const struct relay_message *message)
{
	struct post *post = post_find(daemon, message->site);

	if (!post)
		return;
	if (message->kind == RELAY_DISMISS) {
		if (message->term == post->term)
			duty_resign(&post->duty, "it was dismissed");
		return;
	}
	for_each_bit(member, post->holders)
		if (post->charter->cards[member].node == from)
			post->holders &= ~BIT(member);
	if (!post->holders)
		duty_resign(&post->duty, "the members next to it have left");
}

void posts_hear_found(struct daemon *daemon, uint64_t from, uint64_t site,
		      const struct node_card *card)
{
	uint32_t end = end_of(site);

	list_for_each(post, &daemon->relays.posts, struct post, node) {
		struct charter *charter = post->charter;
		uint32_t own = end_of(post->duty.key);
		struct site_node route;
		struct fault fault;

		if (charter->communicator != communicator_of(site) || end == own ||
		    end < charter->wiring.members || end >= charter->wiring.ends)
			continue;
		charter->cards[end] = *card;
		if (charter_meet(daemon, charter, own, end, from) == 0 &&
		    charter_route(daemon, charter, own, end, &route, &fault) == 0)
			proxies_command(&daemon->proxies, post->duty.thread,
					&(struct engine_command){
						.kind = ENGINE_RELAY_FOUND,
						.site = post->duty.key,
						.local = end,
						.place = &route,
					});
	}
}

void posts_peer_lost(struct daemon *daemon, uint64_t node)
{
	list_for_each(post, &daemon->relays.posts, struct post, node)
		for_each_bit(member, post->holders)
			if (post->charter->cards[member].node == node)
				duty_resign(&post->duty, "it has lost one of the members");
}

/* Like any letter, a check also finds out a daemon that has gone silent. */
void posts_check(struct daemon *daemon)
{
	uint64_t now_ns = clock_now_ns();

	list_for_each(post, &daemon->relays.posts, struct post, node) {
		if (now_ns - post->since_ns < FIRST_CHECK_NS)
			continue;
		if (!post->holders)
			duty_resign(&post->duty, "it can reach none of the members");
		for_each_bit(member, post->holders)
			relays_send(daemon, post->charter->cards[member].node,
				    (struct relay_message){ .kind = RELAY_CHECK,
							    .site = post->duty.key });
	}
}
