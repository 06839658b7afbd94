/* The control connections: letters go from each peer's outbox, late but in order. */
#include <stdlib.h>

#include "daemon/peers/peer.h"
#include "tests/sim/chaos/daemons.h"

#define LONGEST_DISCOVERY_NS (20 * NS_PER_MS) /* of a daemon's death */

struct notice {
	uint64_t site;
	unsigned char body[NOTICE_MAX_BYTES];
};

void mail_send_notice(struct sim_daemon *self, const struct engine_event *event)
{
	struct notice notice = { .site = event->site };

	memcpy(notice.body, event->notice, event->bytes);
	peers_send(&self->daemon.peers, event->node, PEER_NOTICE, &notice,
		   offsetof(struct notice, body) + event->bytes);
}

int mail_take_message(void *daemon, const struct node_card *from, enum peer_message_kind kind,
		      const void *data, size_t bytes)
{
	struct sim_daemon *self = CONTAINER_OF(daemon, struct sim_daemon, daemon);
	struct notice notice;

	if (kind == PEER_MEMBERSHIP)
		return membership_receive(&self->daemon.membership, from, data, bytes,
					  daemons.sim->now_ns);
	if (kind != PEER_NOTICE)
		return -EPROTO;
	memcpy(&notice, data, bytes);
	sim_apply(daemons.sim, self->index,
		  &(struct engine_command){ .kind = ENGINE_NOTICE,
					    .node = from->node,
					    .site = notice.site,
					    .memory = notice.body,
					    .bytes = bytes - offsetof(struct notice, body) });
	return 0;
}

/* When something next happens to this record. */
static uint64_t peer_due(struct sim_daemon *self, const struct peer *peer)
{
	const struct sim_daemon *to = daemon_of_id(peer->card.node);
	uint64_t *lose_ns = &self->lose_ns[to->index], *letter_ns = &self->letter_ns[to->index];

	if (to->state == DAEMON_KILLED) {
		if (!*lose_ns)
			*lose_ns = daemons.sim->now_ns + 1 + draw(LONGEST_DISCOVERY_NS >> draw(10));
		return *lose_ns;
	}
	if (to->state != DAEMON_RUNS || outbox_empty(&peer->outbox))
		return NEVER;
	if (!*letter_ns)
		*letter_ns = after_a_delay();
	return MAX(*letter_ns, MAX(self->mute_until_ns, to->mute_until_ns));
}

static void lose(struct sim_daemon *self, struct peer *peer)
{
	struct fault fault;

	self->lose_ns[daemon_of_id(peer->card.node)->index] = 0;
	fault_set(&fault, FAULT_DAEMON_LOST, "the daemon on node %s is gone", peer->card.name);
	peer_lose(peer, &fault);
}

static void carry(struct sim_daemon *self, struct peer *peer, struct sim_daemon *to)
{
	struct letter *letter = list_first(&peer->outbox.unsent, struct letter, node);
	struct peer *sender = peer_get(&to->daemon.peers, &self->daemon.peers.card);

	list_remove(&letter->node);
	self->letter_ns[to->index] = sim_below(daemons.sim, 2);
	sender->inbox.last_number = letter->header.number;
	peer_deliver(sender, letter);
	free(letter);
	peer->outbox.acknowledged(&peer->outbox);
}

void mail_step(struct sim_daemon *self)
{
	list_for_each_safe(peer, &self->daemon.peers.others, struct peer, node) {
		struct sim_daemon *to = daemon_of_id(peer->card.node);

		if (peer_due(self, peer) > daemons.sim->now_ns)
			continue;
		if (to->state == DAEMON_KILLED)
			lose(self, peer);
		else
			carry(self, peer, to);
	}
}

uint64_t mail_due(struct sim_daemon *self)
{
	uint64_t due_ns = NEVER;

	list_for_each(peer, &self->daemon.peers.others, struct peer, node) {
		uint64_t own_ns = peer_due(self, peer);

		due_ns = MIN(due_ns, own_ns);
	}
	return due_ns;
}
