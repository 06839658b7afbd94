/*
 * Averages gradients over all ranks, leaving the rank free to compute meanwhile.
 *
 *	cc allreduce.c -o allreduce $(pkg-config --cflags --libs railyard)
 *	railctl run -n 4 --nodes 2 -- ./allreduce
 */
#include <railyard/rail.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT 100000

static void check(int result)
{
	if (result < 0) {
		fprintf(stderr, "allreduce: %s\n", rail_last_error());
		exit(EXIT_FAILURE);
	}
}

int main(void)
{
	rail_client *client;
	rail_comm *comm;
	rail_request *request;
	void *memory;

	check(rail_attach(NULL, &client));
	check(rail_comm_join_env(client, NULL, &comm));
	int rank = rail_comm_rank(comm), ranks = rail_comm_size(comm);

	/* Any pointer works, but this memory moves without a copy. */
	check(rail_mem_alloc(client, COUNT * sizeof(float), RAIL_MEM_HOST, &memory));
	float *gradients = memory;
	for (int i = 0; i < COUNT; i++)
		gradients[i] = (float)(i + 2 * rank);

	check(rail_allreduce(comm, gradients, gradients, COUNT, RAIL_F32, RAIL_AVG, NULL,
			     &request));
	/* The daemon carries the operation out while this rank does other work here. */
	check(rail_wait(request));

	printf("rank %d of %d: the means run from %g to %g\n", rank, ranks, gradients[0],
	       gradients[COUNT - 1]);

	check(rail_mem_free(client, memory));
	check(rail_comm_destroy(comm));
	check(rail_detach(client));
	return EXIT_SUCCESS;
}
