#include "libclient/nccl/net/mirror.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/memory.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list mirrors = { &mirrors, &mirrors };
static _Atomic unsigned holders;
/* Until then the lock is never taken, so a program on host memory may fork at any moment. */
static _Atomic bool ever_used;

/* With one hardware queue, a copy would stand behind whatever waits for NCCL's kernel. */
static bool has_one_queue(void)
{
	const char *queues = getenv("CUDA_DEVICE_MAX_CONNECTIONS");

	return queues && strtol(queues, NULL, 10) == 1;
}

bool mirrors_are_possible(void)
{
	struct fault ignored;
	int count = 0;

	/* The count fails until the driver has been initialised. */
	return gpu_driver_is_loaded() && cuda.cuDeviceGetCount &&
	       cuda.cuDeviceGetCount(&count) == CUDA_SUCCESS && !has_one_queue() &&
	       gpu_count(&ignored) > 0;
}

/* The one in use for this range, or else the smallest idle one that is not far too large. */
static struct mirror *find(const struct mirror *wanted, int ordinal)
{
	struct mirror *best = NULL;

	list_for_each(mirror, &mirrors, struct mirror, node) {
		if (mirror->client != wanted->client || mirror->gpu->info.ordinal != ordinal)
			continue;
		if (mirror->users && mirror->device == wanted->device &&
		    mirror->bytes == wanted->bytes)
			return mirror;
		if (!mirror->users && mirror->capacity >= wanted->bytes &&
		    mirror->capacity / 2 <= wanted->bytes &&
		    (!best || mirror->capacity < best->capacity))
			best = mirror;
	}
	return best;
}

static int pin(struct mirror *mirror, struct fault *fault)
{
	void *host, *for_kernels;
	int code = rail_mem_alloc(mirror->client, mirror->capacity, RAIL_MEM_HOST, &host);

	if (code < 0)
		return fault_set(fault, code, "%s", rail_last_error());
	code = gpu_host_register(mirror->gpu, host, mirror->capacity, &for_kernels, fault);
	if (code < 0)
		rail_mem_free(mirror->client, host);
	else
		mirror->host = host;
	return code;
}

static struct mirror *create(const struct mirror *wanted, int ordinal, struct fault *fault)
{
	struct mirror *mirror = malloc(sizeof(*mirror));

	if (!mirror) {
		fault_set(fault, -ENOMEM, "out of memory");
		return NULL;
	}
	*mirror = *wanted;
	if (gpu_open(ordinal, &mirror->gpu, fault) < 0 || pin(mirror, fault) < 0) {
		gpu_close(mirror->gpu);
		free(mirror);
		return NULL;
	}
	list_append(&mirrors, &mirror->node);
	return mirror;
}

int mirror_get(rail_client *client, void *data, size_t bytes, struct mirror **out,
	       struct fault *fault)
{
	const struct mirror wanted = {
		.device = data, .bytes = bytes, .capacity = bytes, .client = client
	};
	struct gpu_pointer_info where;
	struct mirror *mirror;
	int code = gpu_classify(data, &where, fault);

	*out = NULL;
	if (code < 0 || !bytes || where.kind == GPU_POINTER_HOST ||
	    where.kind == GPU_POINTER_PINNED)
		return code;
	if (bytes > MAX_MIRROR_BYTES)
		return fault_set(fault, -EINVAL,
				 "%zu bytes would pin as much host memory; the limit is 1 GiB",
				 bytes);
	ever_used = true;
	pthread_mutex_lock(&lock);
	mirror = find(&wanted, where.ordinal) ?: create(&wanted, where.ordinal, fault);
	if (mirror && mirror->users++ == 0) {
		mirror->device = data;
		mirror->bytes = bytes;
	}
	pthread_mutex_unlock(&lock);
	*out = mirror;
	return mirror ? 0 : fault->code;
}

void mirror_put(struct mirror *mirror)
{
	if (!mirror)
		return;
	pthread_mutex_lock(&lock);
	mirror->users--;
	pthread_mutex_unlock(&lock);
}

void mirrors_hold(void)
{
	holders++;
}

void mirrors_release(void)
{
	if (--holders || !ever_used)
		return;
	pthread_mutex_lock(&lock);
	list_for_each_safe(mirror, &mirrors, struct mirror, node) {
		if (holders)
			break;
		list_remove(&mirror->node);
		gpu_host_unregister(mirror->gpu, mirror->host);
		rail_mem_free(mirror->client, mirror->host);
		gpu_close(mirror->gpu);
		free(mirror);
	}
	pthread_mutex_unlock(&lock);
}
