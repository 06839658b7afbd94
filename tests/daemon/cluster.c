#include "tests/daemon/cluster.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/daemon/reload.h"
#include "tests/daemon/testing.h"
#include "tests/link/random.h"

#define FIRST_NODE_ID 100

struct packet {
	struct list node;
	size_t bytes;
	uint64_t data[];
};

static void send_packet(void *context, uint64_t node, const void *message, size_t bytes)
{
	struct sim_node *from = context, *to = &from->cluster->nodes[node - FIRST_NODE_ID];
	struct packet *packet;

	if (from->cut || to->cut)
		return;
	packet = malloc(sizeof(*packet) + bytes);
	if (!packet)
		abort();
	packet->bytes = bytes;
	memcpy(packet->data, message, bytes);
	list_append(&to->inbound[from->card.node - FIRST_NODE_ID], &packet->node);
}

static void drop_packets(struct list *queue)
{
	list_for_each_safe(packet, queue, struct packet, node)
		free(packet);
	list_init(queue);
}

static uint64_t draw(void *context)
{
	return random_next(&((struct sim_node *)context)->cluster->random);
}

static int prepare(void *context, const struct roster *roster, struct fault *fault)
{
	struct sim_node *node = context;

	if (node->full)
		return fault_set(fault, FAULT_LIMIT, "raise budget.communicators");
	for (uint32_t i = 0; i < roster->size; i++) {
		struct sim_rank *rank;

		assert_int_equal(roster->applicants[i] != NULL,
				 roster->nodes[roster->seats[i].node].node == node->card.node);
		if (!roster->applicants[i])
			continue;
		rank = CONTAINER_OF(roster->applicants[i], struct sim_rank, applicant);
		assert_int_equal(rank->state, RANK_JOINING);
		assert_int_equal(rank->roster.communicator, 0);
		assert_int_equal(rank->applicant.application.rank, i);
		assert_int_equal(rank->applicant.application.size, roster->size);
		rank->roster = *roster;
		rank->site = roster->seats[i].site;
	}
	return 0;
}

static void discard(void *context, uint64_t communicator)
{
	struct sim_node *node = context;

	for (size_t i = 0; i < node->cluster->rank_count; i++) {
		struct sim_rank *rank = &node->cluster->ranks[i];

		if (rank->node == node && rank->roster.communicator == communicator)
			rank->discarded = true;
	}
}

static void finish(UNUSED void *context, struct applicant *applicant, const struct fault *fault)
{
	struct sim_rank *rank = CONTAINER_OF(applicant, struct sim_rank, applicant);

	assert_false(rank->finished);
	rank->finished = true;
	if (rank->state == RANK_DEAD)
		return;
	rank->state = fault ? RANK_REFUSED : RANK_ADMITTED;
	if (fault)
		rank->fault = *fault;
}

static bool canvass(void *context, const struct roster *roster, UNUSED uint32_t uid)
{
	struct sim_node *node = context;

	node->canvassed = roster->communicator;
	return node->canvasses;
}

struct cluster *cluster_new(uint64_t seed)
{
	struct cluster *cluster = calloc(1, sizeof(*cluster));

	if (!cluster)
		abort();
	cluster->random = seed;
	cluster->now_ns = NS_PER_S;
	for (unsigned i = 0; i < CLUSTER_NODES; i++) {
		struct sim_node *node = &cluster->nodes[i];
		struct membership_host host = { send_packet, draw, prepare, discard,
						finish,	     node, canvass };

		node->cluster = cluster;
		node->card = (struct node_card){ .node = FIRST_NODE_ID + i, .rail_count = 4 - i };
		snprintf(node->card.name, sizeof(node->card.name), "n%u", i);
		for (unsigned from = 0; from < CLUSTER_NODES; from++)
			list_init(&node->inbound[from]);
		membership_init(&node->membership, &host, node->card.node, 8 - i);
	}
	return cluster;
}

void cluster_free(struct cluster *cluster)
{
	for (unsigned i = 0; i < CLUSTER_NODES; i++) {
		membership_fini(&cluster->nodes[i].membership);
		for (unsigned from = 0; from < CLUSTER_NODES; from++)
			drop_packets(&cluster->nodes[i].inbound[from]);
	}
	free(cluster);
}

struct sim_rank *cluster_join(struct cluster *cluster, unsigned node,
			      const struct application *application, uint64_t timeout_ns)
{
	struct sim_rank *rank = &cluster->ranks[cluster->rank_count];

	assert_true(cluster->rank_count++ < CLUSTER_RANKS);
	rank->node = &cluster->nodes[node];
	rank->applicant.application = *application;
	assert_int_equal(
		membership_apply(&rank->node->membership, &rank->applicant, &cluster->nodes[0].card,
				 clock_after(cluster->now_ns, timeout_ns), cluster->now_ns),
		0);
	return rank;
}

void cluster_kill(struct sim_rank *rank)
{
	assert_int_equal(rank->state, RANK_JOINING);
	rank->state = RANK_DEAD;
	membership_withdraw(&rank->node->membership, &rank->applicant,
			    &(struct fault){ .code = FAULT_RANK_DEAD });
}

static void lose(struct sim_node *node, const struct sim_node *lost)
{
	struct fault fault = { 0 };

	drop_packets(&node->inbound[lost->card.node - FIRST_NODE_ID]);
	fault_set(&fault, FAULT_DAEMON_LOST, "the daemon on node %s is gone", lost->card.name);
	membership_node_lost(&node->membership, lost->card.node, &fault, node->cluster->now_ns);
}

void cluster_cut(struct cluster *cluster, unsigned node)
{
	cluster->nodes[node].cut = true;
	lose(&cluster->nodes[node], &cluster->nodes[0]);
	lose(&cluster->nodes[0], &cluster->nodes[node]);
}

static void wipe(struct membership *membership)
{
	const struct membership old = *membership;

	/* With no applicant left, nobody is told that the daemon stops. */
	list_for_each_safe(applicant, &membership->applicants, struct applicant, node)
		*applicant = (struct applicant){ 0 };
	list_init(&membership->applicants);
	membership_fini(membership);
	membership_init(membership, &old.host, old.node, old.slots);
}

void cluster_hand_over(struct cluster *cluster, unsigned node)
{
	struct membership *membership = &cluster->nodes[node].membership;
	struct archive_file file;
	struct archive archive = archive_file_new(&file);

	membership_keep(membership, archive);
	list_for_each(rank, &membership->applicants, struct sim_rank, applicant.node) {
		struct archive item = archive_append(archive, "ranks");
		ptrdiff_t index = rank - cluster->ranks;

		archive_number(item, "index", &index);
		applicant_keep(membership, &rank->applicant, item);
	}
	archive = reload(&file);
	wipe(membership);
	membership_keep(membership, archive);
	archive_for_each(item, archive, "ranks") {
		ptrdiff_t index = 0;

		archive_number(item, "index", &index);
		applicant_keep(membership, &cluster->ranks[index].applicant, item);
	}
	assert_string_equal(file.fault.text, "");
	archive_file_free(&file);
}

bool cluster_step(struct cluster *cluster)
{
	const unsigned pairs = CLUSTER_NODES * CLUSTER_NODES;
	unsigned waiting[CLUSTER_NODES * CLUSTER_NODES], count = 0, pair;
	struct packet *packet;
	struct sim_node *to;

	for (pair = 0; pair < pairs; pair++) {
		to = &cluster->nodes[pair / CLUSTER_NODES];
		if (!to->frozen && !cluster->nodes[pair % CLUSTER_NODES].delayed &&
		    !list_empty(&to->inbound[pair % CLUSTER_NODES]))
			waiting[count++] = pair;
	}
	if (!count)
		return false;
	pair = waiting[random_below(&cluster->random, count)];
	to = &cluster->nodes[pair / CLUSTER_NODES];
	packet = CONTAINER_OF(to->inbound[pair % CLUSTER_NODES].next, struct packet, node);
	list_remove(&packet->node);
	assert_int_equal(membership_receive(&to->membership,
					    &cluster->nodes[pair % CLUSTER_NODES].card,
					    packet->data, packet->bytes, cluster->now_ns),
			 0);
	free(packet);
	return true;
}

void cluster_run(struct cluster *cluster, uint64_t duration_ns)
{
	uint64_t end_ns = cluster->now_ns + duration_ns;

	for (;;) {
		struct membership *next = NULL;

		if (cluster_step(cluster))
			continue;
		for (unsigned i = 0; i < CLUSTER_NODES; i++) {
			struct membership *membership = &cluster->nodes[i].membership;

			if (!cluster->nodes[i].frozen &&
			    membership->deadline_ns <= (next ? next->deadline_ns : end_ns))
				next = membership;
		}
		if (!next)
			break;
		cluster->now_ns = MAX(cluster->now_ns, next->deadline_ns);
		membership_expire(next, cluster->now_ns);
	}
	cluster->now_ns = end_ns;
}
