/* Each call of device.h, once. Host threads run it; nvcc and the C++ compiler build it. */
#ifndef EVERY_CALL_H
#define EVERY_CALL_H

#include <railyard/device.h>

#define EXPECT(condition) failed_line = failed_line || (condition) ? failed_line : __LINE__

/* Needs a signal, a counter, two barriers and a zeroed window of four words. Returns the first line
 * whose call went wrong, or zero. */
RAIL_DEVICE int make_every_call(const rail_dev *dev, rail_window window, uint64_t *words)
{
	uint32_t rank = dev->team_index[RAIL_TEAM_WORLD], ranks = dev->team_size[RAIL_TEAM_WORLD];
	uint32_t previous = (rank + ranks - 1) % ranks;
	rail_peer next = rail_in_world((rank + 1) % ranks);
	uint64_t value = 0, mark = 0;
	int failed_line = 0;

	EXPECT(rail_dev_world_rank(
		       dev, rail_in_team(RAIL_TEAM_RAIL, dev->team_index[RAIL_TEAM_RAIL])) == rank);
	EXPECT(!rail_dev_signal_reset(dev, 0, 0, 10) && !rail_dev_counter_reset(dev, 0, 0, 20));
	EXPECT(!rail_dev_barrier_arrive(dev, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_COUNTING));
	words[0] = 100 + rank;
	EXPECT(!rail_dev_barrier_wait(dev, 0, 0));

	EXPECT(!rail_dev_put(dev, 0, next, rail_at(window, 8), rail_at(window, 0), 8,
			     rail_weak(0, 1)));
	EXPECT(!rail_dev_signal_wait_from(dev, 0, 0, 11, 64, previous) &&
	       words[1] == 100 + previous);
	EXPECT(!rail_dev_get(dev, 0, rail_in_world(previous), rail_at(window, 16),
			     rail_at(window, 0), 8, rail_counted(rail_quiet(), 0)));
	EXPECT(!rail_dev_counter_wait(dev, 0, 0, 21, 56) && words[2] == 100 + previous);
	EXPECT(!rail_dev_counter_read(dev, 0, 0, &value) && value == 21);
	EXPECT(!rail_dev_put_value(dev, 0, next, rail_at(window, 24), 7, 8, rail_quiet()));
	EXPECT(!rail_dev_value_wait(dev, &words[3], 7, 64, previous));

	EXPECT(!rail_dev_signal(dev, 0, next, rail_strong(0, 4)));
	EXPECT(!rail_dev_shadow_add(dev, 0, 0, 1, &value) && value == 11);
	EXPECT(!rail_dev_shadow_wait(dev, 0, 0, 64));
	EXPECT(!rail_dev_shadow_follow(dev, 0, 0, 1, 64, &value) && value == 4);
	EXPECT(!rail_dev_signal_wait(dev, 0, 0, 15, 32));
	EXPECT(!rail_dev_signal_read(dev, 0, 0, &value) && value == 15);

	EXPECT(!rail_dev_flush(dev, 0) && rail_dev_try_flush(dev, 0, &mark) == 1);
	EXPECT(!rail_dev_barrier(dev, 0, 1, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE));
	EXPECT(!rail_dev_error(dev));
	return failed_line;
}

#ifdef __CUDACC__
__global__ void every_call(rail_dev dev, rail_window window, uint64_t *words, int *failed_line)
{
	*failed_line = make_every_call(&dev, window, words);
}
#endif

#endif
