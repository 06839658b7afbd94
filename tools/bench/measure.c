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

static int check_once(struct rig *rig, bool in_place, uint64_t *wrong)
{
	const struct call *call = &rig->call;
	rail_request *request;
	int r;

	rig->pattern.round++;
	for (int i = 0; i < call->block_count; i++)
		pattern_spoil(&rig->pattern, output_of(call, i));
	pattern_fill(&rig->pattern, input_of(call));
	r = rig->settings->operation->post(call, rig->settings->blocking ? NULL : &request);
	if (r >= 0 && !rig->settings->blocking)
		r = rail_wait(request);
	if (r < 0)
		return r;
	for (int i = 0; i < call->block_count; i++)
		*wrong += pattern_count_wrong(&rig->pattern, output_of(call, i));
	if (!in_place)
		*wrong += pattern_count_wrong(&rig->pattern, input_of(call));
	return 0;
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

static int time_calls(struct rig *rig, double *time_us)
{
	const struct settings *settings = rig->settings;
	int (*repeat)(const struct rig *, uint64_t) =
		settings->blocking ? repeat_blocking : repeat_overlapped;
	uint64_t calls = settings->iterations * settings->group_size, start_ns;
	int r;

	pattern_fill(&rig->pattern, input_of(&rig->call));
	r = repeat(rig, settings->warmups);
	if (r >= 0)
		r = rail_barrier(rig->call.comm, NULL, NULL);
	if (r < 0)
		return r;
	if (settings->operation->traits & TRAIT_ROUND_TRIP)
		calls *= 2;
	start_ns = clock_now_ns();
	r = repeat(rig, settings->iterations);
	*time_us = (double)(clock_now_ns() - start_ns) / NS_PER_US / (double)calls;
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
	r = time_calls(rig, &own.time_us);
	/* A rank that began to check would take the CPU from one that is still being timed. */
	if (r >= 0)
		r = rail_barrier(rig->call.comm, NULL, NULL);
	for (uint64_t i = 0; i < rig->settings->checks && r >= 0; i++)
		r = check_once(rig, in_place, &own.wrong);
	if (r >= 0)
		r = rail_allgather(rig->call.comm, &own, rig->gathered, sizeof(own), RAIL_U8, NULL,
				   NULL);
	if (r < 0)
		return r;
	*result = combine(rig->gathered, rig->call.ranks, rig->settings->statistic);
	rig->saw_wrong |= own.wrong > 0;
	return 0;
}
