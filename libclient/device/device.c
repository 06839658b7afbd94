#include "libclient/device/device.h"

#include <sys/mman.h>

#include "gpu/launch.h"
#include "libclient/client.h"
#include "libclient/device/keeper.h"

#define GATES_AT_ONCE 2048

_Static_assert(RAIL_ERR_NO_GPU == GPU_FAULT_ABSENT, "rail.h states the code");
_Static_assert(RAIL_ERR_GPU == GPU_FAULT_RUINED, "rail.h states the code");

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static struct device devices[GPU_MOST_DEVICES];
static _Atomic uint64_t opened;

int pinned_map(const struct device *device, uint64_t bytes, void **host, void **device_address)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	int r;

	if (memory == MAP_FAILED)
		return error_from_errno(ENOMEM, "allocate pinned memory");
	madvise(memory, bytes, MADV_DONTFORK);
	r = gpu_host_register(device->gpu, memory, bytes, device_address, error_slot());
	if (r < 0)
		munmap(memory, bytes);
	else
		*host = memory;
	return r;
}

void gate_give_back(struct device *device, struct gate *gate)
{
	pthread_mutex_lock(&device->gate_lock);
	gate->next_free = device->free_gates;
	device->free_gates = gate;
	pthread_mutex_unlock(&device->gate_lock);
}

static int add_gates(struct device *device)
{
	void *host = NULL, *address = NULL;
	int r = pinned_map(device, GATES_AT_ONCE * sizeof(struct gate), &host, &address);

	for (size_t i = GATES_AT_ONCE; host && i--;) {
		struct gate *gate = (struct gate *)host + i;

		gate->device_address = (char *)address + i * sizeof(*gate);
		gate_give_back(device, gate);
	}
	return r;
}

int gate_take(struct device *device, struct gate **out)
{
	for (;;) {
		struct gate *gate;
		int r;

		pthread_mutex_lock(&device->gate_lock);
		gate = device->free_gates;
		if (gate)
			device->free_gates = gate->next_free;
		pthread_mutex_unlock(&device->gate_lock);
		if (gate) {
			gate->reached = gate->opened = gate->is_admitted = 0;
			gate->is_reset = 1;
			*out = gate;
			return 0;
		}
		r = add_gates(device);
		if (r < 0)
			return r;
	}
}

/* All that may wait for the context comes before its first gate. A failure keeps what it has. */
static int set_up(struct device *device, int ordinal)
{
	int r = 0;

	if (!device->gpu) {
		pthread_mutex_init(&device->gate_lock, NULL);
		r = gpu_open(ordinal, &device->gpu, error_slot());
	}
	if (r >= 0)
		r = gpu_kernels_load(device->gpu, error_slot());
	if (r >= 0 && !device->stream)
		r = gpu_stream_create(device->gpu, &device->stream, error_slot());
	if (r >= 0 && !device->free_gates)
		r = add_gates(device);
	if (r >= 0)
		r = keeper_start();
	if (r >= 0)
		opened |= BIT(ordinal);
	return r;
}

struct device *device_at(int ordinal)
{
	return (unsigned)ordinal < GPU_MOST_DEVICES && opened & BIT(ordinal) ? &devices[ordinal]
									     : NULL;
}

int device_open(int ordinal, struct device **device)
{
	int r = 0;

	/* A child of fork has no keeper, and the driver then says what is wrong. */
	if (!device_at(ordinal) || !keeper_is_running()) {
		struct gpu_info info;

		r = gpu_describe(ordinal, &info, error_slot());
		if (r < 0)
			return r;
		pthread_mutex_lock(&open_lock);
		if (!device_at(ordinal))
			r = set_up(&devices[ordinal], ordinal);
		pthread_mutex_unlock(&open_lock);
	}
	if (r >= 0)
		*device = &devices[ordinal];
	return r;
}

/* A GPU that has fallen off its bus may give CUDA_ERROR_UNKNOWN, which cuda.h does not call fatal.
 * On a stream of the library's own, nothing else explains such an error. */
static bool has_failed(struct device *device)
{
	int r = gpu_stream_poll(device->gpu, device->stream, &device->ruin);

	return r == GPU_FAULT_RUINED || r == -EIO;
}

bool devices_probe(void)
{
	bool found = false;

	for_each_bit(ordinal, opened) {
		struct device *device = &devices[ordinal];

		if (!device->is_ruined && has_failed(device)) {
			device->is_ruined = true;
			found = true;
		}
	}
	return found;
}
