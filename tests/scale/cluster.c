#include "tests/scale/cluster.h"

#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/log.h"
#include "daemon/peers/mail.h"
#include "tests/link/random.h"

#define LONGEST_RUN_NS (300 * NS_PER_S)

__typeof__(outbox_post) __real_outbox_post, __wrap_outbox_post;
void __wrap_randombytes_buf(void *buffer, size_t bytes);

static uint64_t random_state;

void __wrap_randombytes_buf(void *buffer, size_t bytes)
{
	for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
		uint64_t word = random_next(&random_state);

		memcpy((char *)buffer + at, &word, MIN(sizeof(word), bytes - at));
	}
}

void __wrap_outbox_post(struct outbox *outbox, struct letter *letter)
{
	sockets_node()->counts[COUNT_LETTERS]++;
	__real_outbox_post(outbox, letter);
}

void require(bool holds, const char *format, ...)
{
	va_list arguments;

	if (holds)
		return;
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	abort();
}

static bool hide_news(enum log_level level, UNUSED const struct log_subject *subject,
		      UNUSED const char *line)
{
	return level == LOG_LEVEL_INFO;
}

struct cluster *cluster_new(uint32_t nodes, uint32_t ranks_per_node, uint32_t qp_budget)
{
	struct cluster *cluster = own_alloc(sizeof(*cluster));

	/* Segments are sparse, and would fill the machine's memory. */
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	log_divert(hide_news);
	random_state = 1;
	require(sodium_init() >= 0, "libsodium does not start");
	timeline_start();
	cluster->node_count = nodes;
	cluster->ranks_per_node = ranks_per_node;
	cluster->size = nodes * ranks_per_node;
	cluster->nodes = own_alloc(nodes * sizeof(*cluster->nodes));
	cluster->ranks = own_alloc(cluster->size * sizeof(*cluster->ranks));
	for (uint32_t i = 0; i < cluster->size; i++)
		rank_start(&cluster->ranks[i], &cluster->nodes[i / ranks_per_node], i);
	for (uint32_t i = 0; i < nodes; i++) {
		struct node *node = &cluster->nodes[i];

		node->cluster = cluster;
		node->index = i;
		node->ranks = &cluster->ranks[(size_t)i * ranks_per_node];
		node_start(node, qp_budget);
		timeline_step(0);
	}
	return cluster;
}

static void drop(struct event *event)
{
	if (sockets_own(event) || fabric_owns(event))
		own_free(event);
}

void cluster_free(struct cluster *cluster)
{
	for (uint32_t i = 0; i < cluster->node_count; i++) {
		node_stop(&cluster->nodes[i]);
		own_free(cluster->nodes[i].output);
	}
	timeline_stop(drop);
	sockets_free();
	fabric_free();
	for (uint32_t i = 0; i < cluster->size; i++)
		munmap(cluster->ranks[i].page, sizeof(struct client_page));
	own_free(cluster->pattern);
	own_free(cluster->ranks);
	own_free(cluster->nodes);
	own_free(cluster);
}

uint64_t cluster_run(struct cluster *cluster)
{
	uint64_t began_ns = timeline_turn_ns();

	while (cluster->pending)
		require(timeline_step(began_ns + LONGEST_RUN_NS), "%u ranks wait for ever",
			cluster->pending);
	return timeline_turn_ns() - began_ns;
}

void cluster_run_for(uint64_t duration_ns)
{
	for (uint64_t end_ns = timeline_turn_ns() + duration_ns; timeline_step(end_ns);)
		continue;
}

void cluster_clear_counts(struct cluster *cluster)
{
	for (uint32_t i = 0; i < cluster->node_count; i++)
		memset(cluster->nodes[i].counts, 0, sizeof(cluster->nodes[i].counts));
}

uint64_t cluster_most(const struct cluster *cluster, enum counter counter)
{
	uint64_t most = 0;

	for (uint32_t i = 0; i < cluster->node_count; i++)
		most = MAX(most, cluster->nodes[i].counts[counter]);
	return most;
}

uint64_t cluster_total(const struct cluster *cluster, enum counter counter)
{
	uint64_t total = 0;

	for (uint32_t i = 0; i < cluster->node_count; i++)
		total += cluster->nodes[i].counts[counter];
	return total;
}
