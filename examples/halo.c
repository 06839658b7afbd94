/*
 * Passes a block round a ring of ranks with one-sided puts. No rank posts a receive: a signal says
 * that a block has come, and another that there is room for the next.
 *
 *	cc halo.c -o halo $(pkg-config --cflags --libs railyard)
 *	railctl run -n 4 --nodes 2 -- ./halo
 */
#include <railyard/rma.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT 10000

enum signal {
	ARRIVED,
	CONSUMED,
	SIGNALS,
};

struct blocks {
	int outgoing[COUNT], incoming[COUNT];
};

static void check(int result)
{
	if (result < 0) {
		fprintf(stderr, "halo: %s\n", rail_last_error());
		exit(EXIT_FAILURE);
	}
}

int main(void)
{
	rail_rma_options options = { .size = sizeof(options), .signals = SIGNALS, .barriers = 1 };
	rail_client *client;
	rail_comm *comm;
	rail_rma *rma;
	rail_window window;
	void *memory;

	check(rail_attach(NULL, &client));
	check(rail_comm_join_env(client, NULL, &comm));
	int rank = rail_comm_rank(comm), ranks = rail_comm_size(comm);
	rail_peer next = rail_in_world((rank + 1) % ranks);
	rail_peer previous = rail_in_world((rank + ranks - 1) % ranks);

	check(rail_rma_create(comm, &options, &rma));
	check(rail_mem_alloc(client, sizeof(struct blocks), RAIL_MEM_HOST, &memory));
	check(rail_window_create(rma, memory, sizeof(struct blocks), &window));
	struct blocks *blocks = memory;

	for (int step = 0; step < ranks; step++) {
		check(rail_signal_wait(rma, 0, CONSUMED, step, 64));
		check(rail_put(rma, 0, next, rail_at(window, offsetof(struct blocks, incoming)),
			       rail_at(window, 0), sizeof(blocks->outgoing),
			       rail_weak(ARRIVED, 1)));
		check(rail_signal_wait(rma, 0, ARRIVED, step + 1, 64));
		/* The source may be written again only once its put is complete. */
		check(rail_flush(rma, 0));
		for (int i = 0; i < COUNT; i++)
			blocks->outgoing[i] = blocks->incoming[i] + rank;
		check(rail_signal(rma, 0, previous, rail_weak(CONSUMED, 1)));
	}
	printf("rank %d of %d: the ranks add up to %d\n", rank, ranks, blocks->outgoing[COUNT - 1]);

	/* No rank destroys its window while a peer may still write there. */
	check(rail_team_barrier(rma, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE));
	check(rail_rma_destroy(rma));
	check(rail_mem_free(client, memory));
	check(rail_comm_destroy(comm));
	check(rail_detach(client));
	return EXIT_SUCCESS;
}
