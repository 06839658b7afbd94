#include "proxy/gpu/gpu_set.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "gpu/fold.h"
#include "gpu/launch.h"
#include "gpu/stream.h"

#define SETTLE_NS (2 * NS_PER_S)
#define SETTLE_POLL_US 200

_Static_assert(DEVICE_MOST_GPUS == GPU_MOST_DEVICES, "an ordinal names a station");
_Static_assert(FAULT_DEVICE == GPU_FAULT_RUINED, "one error for both");

static uint32_t queue_count(const struct gpu_set *set)
{
	return set->threads * set->peering.lanes;
}

void gpu_set_init(struct gpu_set *set, uint32_t threads)
{
	set->threads = threads;
	pthread_mutex_init(&set->ruin_lock, NULL);
}

static void close_station(const struct gpu_set *set, struct gpu_station *station)
{
	for (uint32_t i = 0; station->queues && i < queue_count(set); i++)
		gpu_stream_destroy(station->gpu, station->queues[i].stream);
	if (station->words_are_pinned)
		gpu_host_unregister(station->gpu, station->words);
	if (station->words)
		munmap(station->words, station->words_bytes);
	gpu_memory_free(&station->carries);
	free(station->queues);
	gpu_close(station->gpu);
	station->gpu = NULL;
}

static int make_queues(const struct gpu_set *set, struct gpu_station *station, struct fault *fault)
{
	size_t bytes = round_up((uint64_t)queue_count(set) * CACHE_LINE, (uint64_t)getpagesize());
	void *words = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	void *on_gpu = NULL;
	int r;

	station->words = words == MAP_FAILED ? NULL : words;
	station->words_bytes = bytes;
	station->queues = calloc(queue_count(set), sizeof(*station->queues));
	if (!station->words || !station->queues)
		return fault_set(fault, -ENOMEM, "the daemon is out of memory");
	r = gpu_host_register(station->gpu, words, bytes, &on_gpu, fault);
	station->words_are_pinned = r == 0;
	if (r == 0)
		r = gpu_memory_create(station->gpu, queue_count(set) * GPU_FOLD_CARRY_BYTES,
				      &station->carries, fault);
	for (size_t i = 0; r == 0 && i < queue_count(set); i++) {
		struct gpu_queue *queue = &station->queues[i];

		queue->word = (void *)((char *)words + i * CACHE_LINE);
		queue->word_on_gpu = (char *)on_gpu + i * CACHE_LINE;
		queue->carry = (char *)station->carries.address + i * GPU_FOLD_CARRY_BYTES;
		r = gpu_stream_create(station->gpu, &queue->stream, fault);
	}
	return r;
}

static int open_station(const struct gpu_set *set, struct gpu_station *station)
{
	struct fault *fault = &station->trouble;
	int r;

	/* The daemon's context would be the only one, and keep the jobs off the GPU. */
	if (station->info.is_exclusive)
		return fault_set(
			fault, -EBUSY,
			"its compute mode admits one process; let processes share it, with "
			"'nvidia-smi -c DEFAULT'");
	r = gpu_open(station->info.ordinal, &station->gpu, fault);
	if (r < 0)
		return r;
	r = gpu_kernels_load(station->gpu, fault);
	if (r == 0)
		r = make_queues(set, station, fault);
	if (r < 0)
		close_station(set, station);
	return r;
}

static void find_peers(struct gpu_set *set, uint64_t in_use)
{
	for_each_bit(to, in_use)
		for_each_bit(from, in_use)
			if (gpu_can_reach((int)from, (int)to))
				set->stations[to].reach |= BIT(from);
}

static void explain_absence(struct gpu_set *set)
{
	fault_set(&set->absence, GPU_FAULT_ABSENT, "node.gpus names none of its %u GPUs",
		  set->count);
	for (uint32_t i = set->count; i--;)
		if (set->stations[i].trouble.code)
			fault_set(&set->absence, GPU_FAULT_ABSENT, "GPU %u cannot be used: %s", i,
				  set->stations[i].trouble.text);
}

void gpu_set_open(struct gpu_set *set, bool has_peer_links, gpu_chooser *is_chosen,
		  const void *context)
{
	int count = gpu_count(&set->absence);
	uint64_t in_use = 0;

	set->peering.lanes = has_peer_links ? DEVICE_MOST_LANES : DEVICE_LANES;
	set->count = (uint32_t)MAX(count, 0);
	for (uint32_t i = 0; i < set->count; i++) {
		struct gpu_station *station = &set->stations[i];

		station->info.ordinal = (int)i;
		if (gpu_describe((int)i, &station->info, &station->trouble) < 0)
			continue;
		station->is_chosen = is_chosen(&station->info, context);
		if (station->is_chosen && open_station(set, station) == 0)
			in_use |= BIT(i);
	}
	find_peers(set, in_use);
	if (set->count && !in_use)
		explain_absence(set);
	set->is_open = true;
}

void gpu_set_forgo(struct gpu_set *set, const struct fault *why)
{
	set->absence = *why;
	set->is_open = true;
}

static bool is_idle(const struct gpu_set *set)
{
	struct fault ignored;

	for (const struct gpu_station *at = set->stations; at < set->stations + set->count; at++)
		for (uint32_t i = 0; at->gpu && i < queue_count(set); i++)
			if (gpu_stream_poll(at->gpu, at->queues[i].stream, &ignored) == 0)
				return false;
	return true;
}

void gpu_set_settle(struct gpu_set *set)
{
	uint64_t deadline_ns = clock_now_ns() + SETTLE_NS;

	while (set->is_open && !set->is_abandoned && !is_idle(set)) {
		usleep(SETTLE_POLL_US);
		set->is_abandoned = clock_now_ns() > deadline_ns;
	}
}

void gpu_set_close(struct gpu_set *set)
{
	for (uint32_t i = 0; i < set->count && !set->is_abandoned; i++)
		if (set->stations[i].gpu)
			close_station(set, &set->stations[i]);
	pthread_mutex_destroy(&set->ruin_lock);
}

int gpu_set_note(struct gpu_set *set, int result, struct fault *fault)
{
	if (result != GPU_FAULT_RUINED)
		return result;
	pthread_mutex_lock(&set->ruin_lock);
	if (!set->is_ruined) {
		fault_set(
			&set->ruin, FAULT_DEVICE,
			"%s; 'railctl upgrade' on that node gives the daemon a fresh context, and "
			"keeps its jobs",
			fault->text);
		log_error("device memory is refused from now on: %s", set->ruin.text);
		set->is_ruined = true;
	}
	pthread_mutex_unlock(&set->ruin_lock);
	*fault = set->ruin;
	return result;
}

int gpu_set_check(const struct gpu_set *set, struct fault *fault)
{
	if (!set->is_open)
		return fault_set(fault, GPU_FAULT_ABSENT, "the CUDA driver has not started");
	if (set->is_ruined) {
		*fault = set->ruin;
		return fault->code;
	}
	if (set->absence.code)
		return fault_set(fault, GPU_FAULT_ABSENT, "this node's daemon has no GPU: %s",
				 set->absence.text);
	return 0;
}

static const struct gpu *first_gpu(const struct gpu_set *set)
{
	const struct gpu_station *station = set->stations;

	while (!station->gpu)
		station++;
	return station->gpu;
}

int gpu_set_pin(struct gpu_set *set, void *memory, uint64_t bytes, struct fault *fault)
{
	int r = gpu_set_check(set, fault);
	void *on_gpu;

	if (r < 0)
		return r;
	return gpu_set_note(set, gpu_host_register(first_gpu(set), memory, bytes, &on_gpu, fault),
			    fault);
}

void gpu_set_unpin(struct gpu_set *set, void *memory)
{
	if (!set->is_abandoned)
		gpu_host_unregister(first_gpu(set), memory);
}
