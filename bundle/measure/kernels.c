/* The kernels that the measurements run in an application's place. */
#include "bundle/measure/kernels.h"

#include <railyard/device.h>

#include "gpu/kernel.h"

/* Far above the step of any GPU's clock, and below any time slice. */
#define LEAST_GAP_NS 50000
#define STEPS_BETWEEN_LOOKS 20000

KERNEL(increment, struct increment_arguments)
{
	for (uint64_t i = grid_index(self); i < arguments->count; i += grid_size(self))
		arguments->words[i]++;
}

/* Keeps the arithmetic units busy until it is told to stop. */
KERNEL(compute, struct compute_arguments)
{
	const uint64_t start_ns = rail_clock_ns();
	const int leads = grid_index(self) == 0;
	uint32_t state = self.thread;

	if (leads)
		rail_store32(arguments->started, 1);
	while (!rail_load32(arguments->relay) && rail_clock_ns() - start_ns < arguments->limit_ns) {
		for (unsigned step = 0; step < STEPS_BETWEEN_LOOKS; step++)
			state = state * state + step;
		if (leads && rail_load32(arguments->stop))
			break;
#ifndef __CUDACC__
		rail_pause(UINT64_MAX);
#endif
	}
	/* Any value but zero stops the others, and this one keeps the arithmetic from being
	 * dropped. */
	rail_store32(arguments->relay, state | 1);
}

/* The clock runs on while a context is switched out, so a jump in it is another's turn. */
KERNEL(watch_turns, struct turns_arguments)
{
	struct turns *turns = arguments->turns;
	const uint64_t start_ns = rail_clock_ns();
	uint64_t resumed_ns = start_ns, last_ns = start_ns;
	uint32_t count = 0;

	if (grid_index(self))
		return;
	while (count < MOST_TURNS && last_ns - start_ns < arguments->watch_ns) {
		uint64_t now_ns = rail_clock_ns();

		if (now_ns - last_ns >= LEAST_GAP_NS) {
			turns->on_ns[count] = (uint32_t)(last_ns - resumed_ns);
			turns->off_ns[count++] = (uint32_t)(now_ns - last_ns);
			resumed_ns = now_ns;
		}
		last_ns = now_ns;
	}
	turns->count = count;
}

/* The first round is not timed: it waits for the other side's kernel to start. */
KERNEL(ping, struct ping_arguments)
{
	const rail_dev *dev = &arguments->dev;
	const rail_peer peer = rail_in_world(arguments->peer);
	uint64_t start_ns = 0;
	int r = 0;

	if (grid_index(self))
		return;
	for (uint64_t round = 0; round <= arguments->rounds && !r; round++) {
		if (arguments->serves)
			r = rail_dev_signal(dev, 0, peer, rail_weak(0, 1));
		if (!r)
			r = rail_dev_signal_wait(dev, 0, 0, arguments->seen + round + 1, 64);
		if (!r && !arguments->serves)
			r = rail_dev_signal(dev, 0, peer, rail_weak(0, 1));
		if (!round)
			start_ns = rail_clock_ns();
	}
	arguments->outcome->elapsed_ns = rail_clock_ns() - start_ns;
	arguments->outcome->error = r;
}
