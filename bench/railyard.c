/* The timing loop's calls, made through Railyard. */
#include <railyard/rail.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/library.h"

static rail_client *client;
static rail_comm *comm;

static void check(int result)
{
	if (result < 0) {
		fprintf(stderr, "Railyard: %s\n", rail_last_error());
		exit(EXIT_FAILURE);
	}
}

void library_start(int *rank, int *ranks)
{
	check(rail_attach(NULL, &client));
	check(rail_comm_join_env(client, NULL, &comm));
	*rank = rail_comm_rank(comm);
	*ranks = rail_comm_size(comm);
}

void library_stop(void)
{
	check(rail_comm_destroy(comm));
	check(rail_detach(client));
}

float *library_allocate(size_t bytes)
{
	void *memory;

	check(rail_mem_alloc(client, bytes, RAIL_MEM_HOST, &memory));
	return memory;
}

void library_sum(const float *input, float *output, size_t count)
{
	check(rail_allreduce(comm, input, output, count, RAIL_F32, RAIL_SUM, NULL, NULL));
}

void library_send(const float *data, size_t count, int peer)
{
	check(rail_send(comm, data, count, RAIL_F32, peer, 0, NULL, NULL));
}

void library_receive(float *data, size_t count, int peer)
{
	check(rail_recv(comm, data, count, RAIL_F32, peer, 0, NULL, NULL));
}

double library_max(double value)
{
	check(rail_allreduce(comm, &value, &value, 1, RAIL_F64, RAIL_MAX, NULL, NULL));
	return value;
}
