#include "tools/bench/device.h"

#include <stdlib.h>

#include "gpu/memory.h"
#include "gpu/stream.h"

static unsigned long local_rank(int rank)
{
	static const char *const variables[] = { "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
						 "MPI_LOCALRANKID", "SLURM_LOCALID" };

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *value = getenv(variables[i]);

		if (value)
			return strtoul(value, NULL, 10);
	}
	return (unsigned long)rank;
}

int device_open(struct device *device, uint64_t ordinal, int rank)
{
	int r = gpu_count(&device->fault);

	if (r < 0)
		return r;
	if (ordinal == GPU_BY_LOCAL_RANK)
		ordinal = local_rank(rank) % (unsigned)MAX(r, 1);
	r = gpu_open((int)ordinal, &device->gpu, &device->fault);
	if (r == 0)
		r = CUDA_CALL(&device->fault, cuCtxSetCurrent, device->gpu->context);
	return r < 0 ? r : gpu_stream_create(device->gpu, &device->stream, &device->fault);
}

void device_close(struct device *device)
{
	if (!device->gpu)
		return;
	gpu_stream_destroy(device->gpu, device->stream);
	cuda.cuCtxSetCurrent(NULL);
	gpu_close(device->gpu);
}

int device_allocate(struct device *device, size_t bytes, void **memory)
{
	CUdeviceptr address = 0;
	int r = CUDA_CALL(&device->fault, cuMemAlloc, &address, bytes);

	*memory = gpu_pointer(address);
	if (r == -ENOMEM)
		fault_append(&device->fault, "; lower -e");
	return r;
}

void device_free(struct device *device, void *memory)
{
	if (memory)
		GPU_RELEASE(device->gpu, cuMemFree, gpu_address(memory));
}

int device_copy(struct device *device, void *to, const void *from, size_t bytes)
{
	int r = gpu_copy(device->gpu, device->stream, to, from, bytes, &device->fault);

	return r < 0 ? r : device_finish(device);
}

int device_finish(struct device *device)
{
	return gpu_stream_finish(device->gpu, device->stream, &device->fault);
}

int device_begin_capture(struct device *device)
{
	device_drop_graph(device);
	return CUDA_CALL(&device->fault, cuStreamBeginCapture, device->stream,
			 CU_STREAM_CAPTURE_MODE_GLOBAL);
}

int device_end_capture(struct device *device)
{
	CUgraph graph = NULL;
	int r = CUDA_CALL(&device->fault, cuStreamEndCapture, device->stream, &graph);

	if (r < 0)
		return r;
	r = CUDA_CALL(&device->fault, cuGraphInstantiateWithFlags, &device->graph, graph, 0);
	cuda.cuGraphDestroy(graph);
	return r;
}

int device_launch_graph(struct device *device)
{
	return CUDA_CALL(&device->fault, cuGraphLaunch, device->graph, device->stream);
}

void device_drop_graph(struct device *device)
{
	if (device->graph)
		cuda.cuGraphExecDestroy(device->graph);
	device->graph = NULL;
}
