/*
 * The ring of halo.c in one kernel, which starts its own puts and waits on signals. The window is
 *in device memory.
 *
 *	nvcc halo_kernel.cu -arch=native -o halo_kernel $(pkg-config --cflags --libs railyard)
 *	railctl run -n 2 -- ./halo_kernel
 */
#include <railyard/device.h>
#include <railyard/rma.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT 10000

enum {
	ARRIVED,
	CONSUMED,
	SIGNALS
};

struct blocks {
	int outgoing[COUNT], incoming[COUNT];
};

/* A call's error fails the communicator, so later waits end at once and the host reports it. */
__global__ void pass_round(rail_dev dev, rail_window window, blocks *data)
{
	uint32_t rank = dev.team_index[RAIL_TEAM_WORLD], ranks = dev.team_size[RAIL_TEAM_WORLD];
	rail_peer next = rail_in_world((rank + 1) % ranks);
	rail_peer previous = rail_in_world((rank + ranks - 1) % ranks);

	for (uint32_t step = 0; step < ranks; step++) {
		if (threadIdx.x == 0) {
			rail_dev_signal_wait(&dev, 0, CONSUMED, step, 64);
			rail_dev_put(&dev, 0, next, rail_at(window, offsetof(blocks, incoming)),
				     rail_at(window, 0), sizeof(data->outgoing),
				     rail_weak(ARRIVED, 1));
			rail_dev_signal_wait(&dev, 0, ARRIVED, step + 1, 64);
			rail_dev_flush(&dev, 0);
		}
		__syncthreads();
		for (uint32_t i = threadIdx.x; i < COUNT; i += blockDim.x)
			data->outgoing[i] = data->incoming[i] + rank;
		__syncthreads();
		if (threadIdx.x == 0)
			rail_dev_signal(&dev, 0, previous, rail_weak(CONSUMED, 1));
	}
	if (threadIdx.x == 0)
		rail_dev_barrier(&dev, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE);
}

static void require(bool holds, const char *otherwise)
{
	if (!holds) {
		fprintf(stderr, "halo_kernel: %s\n", otherwise);
		exit(EXIT_FAILURE);
	}
}

static void check(int result)
{
	require(result >= 0, rail_last_error());
}

static void check_cuda(cudaError_t result)
{
	require(result == cudaSuccess, cudaGetErrorString(result));
}

int main()
{
	rail_rma_options options = { sizeof(options) };
	rail_dev dev = { sizeof(dev) };
	rail_client *client;
	rail_comm *comm;
	rail_rma *rma;
	rail_window window;
	void *memory;
	int gpus, sum;

	check(rail_attach(NULL, &client));
	check(rail_comm_join_env(client, NULL, &comm));
	check_cuda(cudaGetDeviceCount(&gpus));
	options.signals = SIGNALS;
	options.barriers = 1;
	options.flags = RAIL_ON_GPU;
	options.device = rail_comm_rank(comm) % gpus;
	check_cuda(cudaSetDevice(options.device));
	check(rail_rma_create(comm, &options, &rma));
	check(rail_mem_alloc(client, sizeof(blocks), RAIL_MEM_DEVICE, &memory));
	check(rail_window_create(rma, memory, sizeof(blocks), &window));
	blocks *data = static_cast<blocks *>(memory);

	check(rail_rma_arm(rma, &dev));
	pass_round<<<1, 256>>>(dev, window, data);
	check_cuda(cudaGetLastError());
	check_cuda(cudaDeviceSynchronize());
	check(rail_rma_disarm(rma));
	check_cuda(
		cudaMemcpy(&sum, &data->outgoing[COUNT - 1], sizeof(sum), cudaMemcpyDeviceToHost));
	printf("rank %d of %d: the ranks add up to %d\n", rail_comm_rank(comm),
	       rail_comm_size(comm), sum);

	check(rail_rma_destroy(rma));
	check(rail_mem_free(client, memory));
	check(rail_comm_destroy(comm));
	check(rail_detach(client));
	return EXIT_SUCCESS;
}
