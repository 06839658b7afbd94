#include "tools/bench/measure.h"

#include "base/clock.h"

#define MOST_IN_FLIGHT 16

static void place_buffers(struct rig *rig, bool in_place)
{
	struct call *call = &rig->call;
	uint64_t bytes = rail_type_size(call->type), skip = rig->settings->misalignment;

	call->send = rig->buffers[0] + (skip + (in_place ? call->send_at : 0)) * bytes;
	call->recv = rig->buffers[!in_place] + (skip + (in_place ? call->recv_at : 0)) * bytes;
}

static struct stretch input_of(const struct call *call)
{
	return (struct stretch){ call->send, call->send_count, call->rank, 0 };
}

static struct stretch output_of(const struct call *call, int index)
{
	const struct block *block = &call->blocks[index];

	return (struct stretch){ call->recv + block->offset * rail_type_size(call->type),
				 block->count, block->source, block->first };
}

enum pass {
	FILL,
	SPOIL,
	COUNT_WRONG,
};

static void pass_on_host(struct rig *rig, enum pass pass, struct stretch stretch, uint64_t *wrong)
{
	if (pass == FILL)
		pattern_fill(&rig->pattern, stretch);
	else if (pass == SPOIL)
		pattern_spoil(&rig->pattern, stretch);
	else
		*wrong += pattern_count_wrong(&rig->pattern, stretch);
}

static int pass_over(struct rig *rig, enum pass pass, struct stretch stretch, uint64_t *wrong)
{
	uint64_t size = rail_type_size(rig->call.type), most = WINDOW_BYTES / MAX(size, 1);
	int r = 0;

	if (!rig->device.gpu) {
		pass_on_host(rig, pass, stretch, wrong);
		return 0;
	}
	for (uint64_t done = 0; done < stretch.count && r >= 0; done += most) {
		struct stretch piece = { rig->window, MIN(stretch.count - done, most),
					 stretch.source, stretch.first + done };
		char *on_gpu = (char *)stretch.data + done * size;

		if (pass == COUNT_WRONG)
			r = device_copy(&rig->device, piece.data, on_gpu, piece.count * size);
		pass_on_host(rig, pass, piece, wrong);
		if (pass != COUNT_WRONG)
			r = device_copy(&rig->device, on_gpu, piece.data, piece.count * size);
	}
	return r;
}

static int pass_over_outputs(struct rig *rig, enum pass pass, uint64_t *wrong)
{
	int r = 0;

	for (int i = 0; i < rig->call.block_count && r >= 0; i++)
		r = pass_over(rig, pass, output_of(&rig->call, i), wrong);
	return r;
}

static int post_iteration(const struct rig *rig, rail_request **request)
{
	const struct settings *settings = rig->settings;
	int r;

	if (settings->group_size == 1)
		return settings->operation->post(&rig->call, request);
	r = rail_group_begin();
	if (r < 0)
		return r;
	/* The group's end returns any refusal. */
	for (uint64_t i = 0; i < settings->group_size; i++)
		settings->operation->post(&rig->call, NULL);
	return rail_group_end(request);
}

static int repeat_blocking(const struct rig *rig, uint64_t iterations)
{
	int r = 0;

	for (uint64_t i = 0; i < iterations && r >= 0; i++)
		r = post_iteration(rig, NULL);
	return r;
}

static int repeat_overlapped(const struct rig *rig, uint64_t iterations)
{
	uint64_t window = MAX(MOST_IN_FLIGHT / rig->settings->group_size, 1), posted = 0, done = 0;
	rail_request *requests[MOST_IN_FLIGHT];
	int error = 0;

	while (done < posted || (posted < iterations && !error)) {
		int r;

		if (posted < iterations && !error && posted - done < window) {
			r = post_iteration(rig, &requests[posted % MOST_IN_FLIGHT]);
			posted += r >= 0;
		} else {
			r = rail_wait(requests[done++ % MOST_IN_FLIGHT]);
		}
		if (r < 0)
			error = r;
	}
	return error;
}

/* A failure releases the stream, and shows only on the communicator. */
static int finish_stream(struct rig *rig)
{
	int r = device_finish(&rig->device);

	return r < 0 ? r : rail_comm_check(rig->call.comm);
}

static int repeat_on_stream(struct rig *rig, uint64_t iterations)
{
	int r = 0;

	for (uint64_t i = 0; i < iterations && r >= 0; i++) {
		r = post_iteration(rig, NULL);
		if (r >= 0 && rig->settings->blocking)
			r = device_finish(&rig->device);
	}
	return r < 0 ? r : finish_stream(rig);
}

static int repeat(struct rig *rig, uint64_t iterations)
{
	if (rig->device.gpu)
		return repeat_on_stream(rig, iterations);
	return (rig->settings->blocking ? repeat_blocking : repeat_overlapped)(rig, iterations);
}

/* With no iterations, it captures one call that is not a group. */
static int capture(struct rig *rig, uint64_t iterations)
{
	int ended, r = device_begin_capture(&rig->device);

	if (r < 0)
		return r;
	r = iterations ? repeat_blocking(rig, iterations)
		       : rig->settings->operation->post(&rig->call, NULL);
	ended = device_end_capture(&rig->device);
	if (r < 0)
		rig->device.fault.code = 0;
	return r < 0 ? r : ended;
}

static int replay(struct rig *rig, uint64_t launches)
{
	int r = 0;

	for (uint64_t i = 0; i < launches && r >= 0; i++)
		r = device_launch_graph(&rig->device);
	return r < 0 ? r : finish_stream(rig);
}

static int call_once(struct rig *rig)
{
	const struct settings *settings = rig->settings;
	bool has_request = !settings->blocking && !rig->device.gpu;
	rail_request *request = NULL;
	int r;

	if (settings->graph_launches)
		return replay(rig, 1);
	r = settings->operation->post(&rig->call, has_request ? &request : NULL);
	if (r >= 0 && has_request)
		r = rail_wait(request);
	return r >= 0 && rig->device.gpu ? finish_stream(rig) : r;
}

static int check_once(struct rig *rig, bool in_place, uint64_t *wrong)
{
	int r;

	rig->pattern.round++;
	r = pass_over_outputs(rig, SPOIL, wrong);
	if (r >= 0)
		r = pass_over(rig, FILL, input_of(&rig->call), wrong);
	if (r >= 0)
		r = call_once(rig);
	if (r >= 0)
		r = pass_over_outputs(rig, COUNT_WRONG, wrong);
	if (r >= 0 && !in_place)
		r = pass_over(rig, COUNT_WRONG, input_of(&rig->call), wrong);
	return r;
}

static int time_calls(struct rig *rig, struct measurement *own)
{
	const struct settings *settings = rig->settings;
	uint64_t launches = settings->graph_launches, start_ns;
	double calls = (double)(settings->iterations * settings->group_size);
	int r = pass_over(rig, FILL, input_of(&rig->call), &own->wrong);

	if (r >= 0)
		r = repeat(rig, settings->warmups);
	if (r >= 0 && launches)
		r = capture(rig, settings->iterations);
	/* A graph's first launch also uploads it. */
	if (r >= 0 && launches && settings->warmups)
		r = replay(rig, 1);
	if (r >= 0)
		r = rail_barrier(rig->call.comm, NULL, NULL);
	if (r < 0)
		return r;
	if (settings->operation->traits & TRAIT_ROUND_TRIP)
		calls *= 2;
	start_ns = clock_now_ns();
	r = launches ? replay(rig, launches) : repeat(rig, settings->iterations);
	own->time_us =
		(double)(clock_now_ns() - start_ns) / NS_PER_US / calls / (double)MAX(launches, 1);
	return r;
}

static struct measurement combine(const struct measurement *all, int ranks, uint64_t statistic)
{
	struct measurement result = all[0];

	for (int rank = 1; rank < ranks; rank++) {
		result.wrong += all[rank].wrong;
		if (statistic == STATISTIC_MEAN)
			result.time_us += all[rank].time_us;
		else if (statistic == STATISTIC_MIN)
			result.time_us = MIN(result.time_us, all[rank].time_us);
		else if (statistic == STATISTIC_MAX)
			result.time_us = MAX(result.time_us, all[rank].time_us);
	}
	if (statistic == STATISTIC_MEAN)
		result.time_us /= ranks;
	return result;
}

int measure(struct rig *rig, bool in_place, struct measurement *result)
{
	struct measurement own = { 0 };
	int r;

	place_buffers(rig, in_place);
	r = time_calls(rig, &own);
	/* A rank that began to check would take the CPU from one that is still being timed. */
	if (r >= 0)
		r = rail_barrier(rig->call.comm, NULL, NULL);
	if (r >= 0 && rig->settings->graph_launches && rig->settings->checks)
		r = capture(rig, 0);
	for (uint64_t i = 0; i < rig->settings->checks && r >= 0; i++)
		r = check_once(rig, in_place, &own.wrong);
	device_drop_graph(&rig->device);
	if (r >= 0)
		r = rail_allgather(rig->call.comm, &own, rig->gathered, sizeof(own), RAIL_U8, NULL,
				   NULL);
	if (r < 0)
		return r;
	*result = combine(rig->gathered, rig->call.ranks, rig->settings->statistic);
	rig->saw_wrong |= own.wrong > 0;
	return 0;
}
