/*
 * One rank of overlap.py's job: buckets that are each computed and then summed over the ranks, as
 * gradients are. The compute is a fixed amount of arithmetic, calibrated to last as long as a sum.
 * For each round, rank 0 prints the seconds of every variant.
 *
 *	overlap BUCKETS BYTES ROUNDS arithmetic|sleep
 */
#include <railyard/graph.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"

#define CALIBRATIONS 3

enum variant {
	TRANSFER_ALONE,
	COMPUTE_ALONE,
	NO_OVERLAP,
	OVERLAP,
	VARIANTS
};

static rail_comm *comm;
static uint32_t *words;
static size_t buckets, count;
static uint64_t iterations = 1000000;
static bool sleeps; /* for a nanosecond an iteration, as a host does while its accelerator works */
static uint32_t salt;

static int check(int result)
{
	if (result < 0) {
		fprintf(stderr, "overlap: %s\n", rail_last_error());
		exit(EXIT_FAILURE);
	}
	return result;
}

static int compute(void *context)
{
	uint32_t *bucket = context;
	uint64_t state = salt;

	if (sleeps)
		nanosleep((struct timespec[]){ clock_timespec(iterations) }, NULL);
	for (uint64_t i = 0; !sleeps && i < iterations; i++) {
		state = state * 6364136223846793005 + 1;
		__asm__ volatile("" : "+r"(state));
	}
	bucket[count - 1] = salt;
	return 0;
}

static rail_graph *build(enum variant variant)
{
	rail_graph_options options = { .size = sizeof(options),
				       .flags = variant == OVERLAP ? 0 : RAIL_GRAPH_NO_OVERLAP };
	rail_graph *graph = NULL;

	check(rail_graph_create(comm, &options, &graph));
	for (uint32_t *bucket = words; bucket < words + buckets * count; bucket += count) {
		int computed = 0;

		if (variant != TRANSFER_ALONE)
			computed = check(
				rail_graph_add(graph, RAIL_NODE(RAIL_NODE_HOST, .callback = compute,
								.context = bucket)));
		if (variant != COMPUTE_ALONE)
			check(rail_graph_add(graph,
					     RAIL_NODE(RAIL_NODE_ALLREDUCE, .send = bucket,
						       .recv = bucket, .count = count,
						       .type = RAIL_U32, .after = &computed,
						       .after_count = variant != TRANSFER_ALONE)));
	}
	check(rail_graph_compile(graph));
	return graph;
}

/* Of the slowest rank. */
static double seconds_of(rail_graph *const *graphs, enum variant variant)
{
	uint64_t began_ns;
	double seconds;

	salt++;
	check(rail_barrier(comm, NULL, NULL));
	began_ns = clock_now_ns();
	check(rail_graph_launch(graphs[variant]));
	check(rail_graph_wait(graphs[variant], RAIL_GRAPH_ALL, RAIL_NO_TIMEOUT));
	seconds = (double)(clock_now_ns() - began_ns) / NS_PER_S;
	for (size_t i = 1; variant >= NO_OVERLAP && i <= buckets; i++) {
		if (words[i * count - 1] != salt * (uint32_t)rail_comm_size(comm)) {
			fprintf(stderr, "overlap: bucket %zu has the wrong sum\n", i - 1);
			exit(EXIT_FAILURE);
		}
	}
	check(rail_allreduce(comm, &seconds, &seconds, 1, RAIL_F64, RAIL_MAX, NULL, NULL));
	return seconds;
}

int main(int argc, char **argv)
{
	rail_graph *graphs[VARIANTS];
	rail_client *client = NULL;
	double transfer_s;

	if (argc != 5) {
		fprintf(stderr, "usage: overlap BUCKETS BYTES ROUNDS arithmetic|sleep\n");
		return EXIT_FAILURE;
	}
	buckets = strtoul(argv[1], NULL, 10);
	count = MAX(strtoul(argv[2], NULL, 10) / sizeof(*words), 1);
	sleeps = !strcmp(argv[4], "sleep");
	check(rail_attach(NULL, &client));
	check(rail_comm_join_env(client, NULL, &comm));
	check(rail_mem_alloc(client, buckets * count * sizeof(*words), RAIL_MEM_HOST,
			     (void **)&words));
	for (enum variant variant = 0; variant < VARIANTS; variant++)
		graphs[variant] = build(variant);
	seconds_of(graphs, TRANSFER_ALONE);
	transfer_s = seconds_of(graphs, TRANSFER_ALONE);
	for (int i = 0; i < CALIBRATIONS; i++)
		iterations = 1 + (uint64_t)((double)iterations * transfer_s /
					    seconds_of(graphs, COMPUTE_ALONE));
	for (long round = strtol(argv[3], NULL, 10); round > 0; round--) {
		double seconds[VARIANTS];

		/* Alternating the order keeps drift from favouring either side. */
		for (int i = 0; i < VARIANTS; i++) {
			enum variant variant = round % 2 ? i : VARIANTS - 1 - i;

			seconds[variant] = seconds_of(graphs, variant);
		}
		if (!rail_comm_rank(comm))
			printf("%f %f %f %f\n", seconds[0], seconds[1], seconds[2], seconds[3]);
	}
	for (enum variant variant = 0; variant < VARIANTS; variant++)
		check(rail_graph_destroy(graphs[variant]));
	return check(rail_detach(client));
}
