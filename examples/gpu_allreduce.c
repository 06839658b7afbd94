/*
 * Sums over all ranks' GPUs, on a stream: once directly, and then from a CUDA graph. With the CUDA
 * runtime it is the same: pass a cudaStream_t and any device pointer.
 *
 *	cc gpu_allreduce.c -o gpu_allreduce -I/usr/local/cuda/include -lcuda \
 *		$(pkg-config --cflags --libs railyard)
 *	railctl run -n 2 -- ./gpu_allreduce
 */
#include <cuda.h>
#include <railyard/rail.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT 100000
#define REPLAYS 2

static void check(int result)
{
	if (result < 0) {
		fprintf(stderr, "gpu_allreduce: %s\n", rail_last_error());
		exit(EXIT_FAILURE);
	}
}

static void check_cuda(CUresult result)
{
	const char *text = "unknown CUDA error";

	if (result != CUDA_SUCCESS) {
		cuGetErrorString(result, &text);
		fprintf(stderr, "gpu_allreduce: %s\n", text);
		exit(EXIT_FAILURE);
	}
}

static CUstream open_stream(int rank)
{
	CUcontext context;
	CUdevice device;
	CUstream stream;
	int gpus;

	check_cuda(cuInit(0));
	check_cuda(cuDeviceGetCount(&gpus));
	check_cuda(cuDeviceGet(&device, rank % gpus));
	check_cuda(cuDevicePrimaryCtxRetain(&context, device));
	check_cuda(cuCtxSetCurrent(context));
	check_cuda(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
	return stream;
}

int main(void)
{
	static float values[COUNT];
	rail_client *client;
	rail_comm *comm;
	CUgraphExec replay;
	CUgraph graph;
	void *sums;

	check(rail_attach(NULL, &client));
	check(rail_comm_join_env(client, NULL, &comm));
	int rank = rail_comm_rank(comm), ranks = rail_comm_size(comm);
	CUstream stream = open_stream(rank);
	rail_options options = { .size = sizeof(options),
				 .flags = RAIL_ON_STREAM,
				 .stream = stream };

	/* Any device pointer works, but this memory moves without a copy. */
	check(rail_mem_alloc(client, sizeof(values), RAIL_MEM_DEVICE, &sums));
	for (int i = 0; i < COUNT; i++)
		values[i] = 1;
	check_cuda(cuMemcpyAsync((CUdeviceptr)sums, (CUdeviceptr)values, sizeof(values), stream));

	/* It returns at once. The sum starts when the copy is done. */
	check(rail_allreduce(comm, sums, sums, COUNT, RAIL_F32, RAIL_SUM, &options, NULL));

	check_cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	check(rail_allreduce(comm, sums, sums, COUNT, RAIL_F32, RAIL_SUM, &options, NULL));
	check_cuda(cuStreamEndCapture(stream, &graph));
	check_cuda(cuGraphInstantiateWithFlags(&replay, graph, 0));
	for (int i = 0; i < REPLAYS; i++)
		check_cuda(cuGraphLaunch(replay, stream));

	check_cuda(cuMemcpyAsync((CUdeviceptr)values, (CUdeviceptr)sums, sizeof(values), stream));
	check_cuda(cuStreamSynchronize(stream));
	/* A failure releases the stream too, so ask. */
	check(rail_comm_check(comm));
	printf("rank %d of %d: three sums of ones make %g\n", rank, ranks, values[COUNT - 1]);

	check_cuda(cuGraphExecDestroy(replay));
	check_cuda(cuGraphDestroy(graph));
	check(rail_mem_free(client, sums));
	check(rail_comm_destroy(comm));
	check(rail_detach(client));
	return values[COUNT - 1] == (float)(ranks * ranks * ranks) ? EXIT_SUCCESS : EXIT_FAILURE;
}
