/* The timing loop's calls, made through MPI, whose default handler aborts on an error. */
#include <mpi.h>

#include "bench/library.h"

static void start(int *rank, int *ranks)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, rank);
	MPI_Comm_size(MPI_COMM_WORLD, ranks);
}

static void stop(void)
{
	MPI_Finalize();
}

static void *allocate(size_t bytes)
{
	void *memory;

	MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &memory);
	return memory;
}

static void run(const struct call *call)
{
	void *input = call->input, *output = call->output;
	int count = (int)call->count, peer = call->peer;
	MPI_Comm world = MPI_COMM_WORLD;

	if (call->element != FLOAT32)
		fail("MPI has no standard 16-bit floats");
	switch (call->operation) {
	case ALLREDUCE:
		MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, world);
		break;
	case ALLGATHER:
		MPI_Allgather(input, count, MPI_FLOAT, output, count, MPI_FLOAT, world);
		break;
	case REDUCE_SCATTER:
		MPI_Reduce_scatter_block(input, output, count, MPI_FLOAT, MPI_SUM, world);
		break;
	case ALLTOALL:
		MPI_Alltoall(input, count, MPI_FLOAT, output, count, MPI_FLOAT, world);
		break;
	case BROADCAST:
		MPI_Bcast(output, count, MPI_FLOAT, peer, world);
		break;
	case REDUCE:
		MPI_Reduce(input, output, count, MPI_FLOAT, MPI_SUM, peer, world);
		break;
	case GATHER:
		MPI_Gather(input, count, MPI_FLOAT, output, count, MPI_FLOAT, peer, world);
		break;
	case SCATTER:
		MPI_Scatter(input, count, MPI_FLOAT, output, count, MPI_FLOAT, peer, world);
		break;
	case SEND:
		MPI_Send(input, count, MPI_FLOAT, peer, 0, world);
		break;
	case RECEIVE:
		MPI_Recv(output, count, MPI_FLOAT, peer, 0, world, MPI_STATUS_IGNORE);
		break;
	}
}

static double max(double value)
{
	double largest;

	MPI_Allreduce(&value, &largest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return largest;
}

static const struct library mpi = {
	.name = "native", .start = start, .stop = stop, .allocate = allocate, .run = run, .max = max
};

const struct library *const libraries[] = { &mpi, NULL };
