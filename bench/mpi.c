/* The timing loop's calls, made through MPI, whose default handler aborts on an error. */
#include <mpi.h>

#include "bench/library.h"

void library_start(int *rank, int *ranks)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, rank);
	MPI_Comm_size(MPI_COMM_WORLD, ranks);
}

void library_stop(void)
{
	MPI_Finalize();
}

float *library_allocate(size_t bytes)
{
	float *memory;

	MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &memory);
	return memory;
}

void library_sum(const float *input, float *output, size_t count)
{
	MPI_Allreduce(input, output, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void library_send(const float *data, size_t count, int peer)
{
	MPI_Send(data, (int)count, MPI_FLOAT, peer, 0, MPI_COMM_WORLD);
}

void library_receive(float *data, size_t count, int peer)
{
	MPI_Recv(data, (int)count, MPI_FLOAT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

double library_max(double value)
{
	MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return value;
}
