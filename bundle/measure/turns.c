/* How two processes' contexts share a GPU, and which kinds of work have to wait for their turn. */
#include <time.h>

#include "base/clock.h"
#include "bundle/measure/partner.h"
#include "bundle/measure/rig.h"

#define COPY_BYTES (32 * KIB)
#define MOST_SAMPLES 61
/* Work that is later by less than this, beside a neighbour, has not waited for a time slice. */
#define SLIGHT_DELAY_US 100

enum neighbour {
	NEIGHBOUR_IDLE,
	NEIGHBOUR_COMPUTES,
	NEIGHBOUR_WAITS, /* in a stream wait, with a kernel queued behind it */
};

static void be_a_neighbour(void)
{
	uint32_t *gate = pinned_alloc(sizeof(*gate)), *word = device_alloc(sizeof(*word));

	for (uint64_t now = NEIGHBOUR_IDLE;;) {
		uint64_t next = partner_hear(NULL);

		if (now == NEIGHBOUR_COMPUTES)
			compute_stop();
		__atomic_store_n(gate, 1, __ATOMIC_RELEASE);
		finish();
		now = next;
		if (now == NEIGHBOUR_COMPUTES)
			compute_start();
		if (now == NEIGHBOUR_WAITS) {
			*gate = 0;
			must(gpu_await32(gpu, stream, GPU_WORD_AWAIT_EQUAL, on_device(gate), 1,
					 &step_fault));
			launch_increment(word, 1);
		}
		partner_tell(0, -1);
	}
}

static void set_neighbour(enum neighbour state)
{
	partner_tell(state, -1);
	partner_hear(NULL);
}

static double median_us(const uint32_t *times_ns, uint32_t count)
{
	double samples[MOST_TURNS];

	for (uint32_t i = 0; i < count; i++)
		samples[i] = (double)times_ns[i] / NS_PER_US;
	return median(samples, count);
}

void probe_time_slice(void)
{
	struct turns *turns;

	partner_start(be_a_neighbour);
	turns = pinned_alloc(sizeof(*turns));
	set_neighbour(NEIGHBOUR_COMPUTES);
	launch_watch_turns(
		&(struct turns_arguments){ on_device(turns), (quick ? 50 : 500) * NS_PER_MS });
	finish();
	set_neighbour(NEIGHBOUR_IDLE);
	if (turns->count < 2) {
		report_fact("none: the kernel was not interrupted, as under MPS", "time slice");
		return;
	}
	/* The first turn began before the kernel did. */
	report_figure(median_us(turns->on_ns + 1, turns->count - 1), "us", NO_GOAL, "time slice");
	report_figure(median_us(turns->off_ns, turns->count), "us", NO_GOAL,
		      "wait for the next slice, beside one busy process");
}

static char *device_bytes, *pinned_bytes;
static uint32_t *gates;

static void run_kernel(void)
{
	launch_increment(device_bytes, 1);
	finish();
}

static void copy_on_device(void)
{
	must(gpu_copy(gpu, stream, device_bytes + COPY_BYTES, device_bytes, COPY_BYTES,
		      &step_fault));
	finish();
}

static void copy_to_host(void)
{
	must(gpu_copy(gpu, stream, pinned_bytes, device_bytes, COPY_BYTES, &step_fault));
	finish();
}

static void queue_wait_and_write(void)
{
	const struct gpu_word_step steps[] = {
		{ .action = GPU_WORD_AWAIT_EQUAL,
		  .address = on_device(&gates[0]),
		  .value = gates[0] + 1 },
		{ .action = GPU_WORD_WRITE,
		  .address = on_device(&gates[1]),
		  .value = gates[0] + 1 },
	};

	must(gpu_words(gpu, stream, steps, ARRAY_SIZE(steps), &step_fault));
}

static void release_wait(void)
{
	await_word(&gates[1], __atomic_add_fetch(&gates[0], 1, __ATOMIC_RELEASE));
}

static const struct work {
	const char *name;
	void (*prepare)(void);
	void (*run)(void);
	bool should_avoid_slices;
} works[] = {
	{ "a tiny kernel", NULL, run_kernel, false },
	{ "a 32 KiB copy on the GPU", NULL, copy_on_device, true },
	{ "a 32 KiB copy to the host", NULL, copy_to_host, true },
	{ "a stream wait and write", queue_wait_and_write, release_wait, true },
};

/* Uneven pauses give the GPU back to the neighbour, and sample every part of its slice. */
static double latency_us(const struct work *work)
{
	const size_t count = quick ? 3 : MOST_SAMPLES;
	double samples[MOST_SAMPLES];

	for (size_t i = 0; i < count; i++) {
		const struct timespec pause = clock_timespec((3000 + i * 617 % 3000) * NS_PER_US);
		uint64_t start_ns;

		if (work->prepare)
			work->prepare();
		nanosleep(&pause, NULL);
		start_ns = clock_now_ns();
		work->run();
		samples[i] = microseconds_since(start_ns);
	}
	return median(samples, count);
}

void probe_neighbours(void)
{
	double idle_us[ARRAY_SIZE(works)], beside_us;

	partner_start(be_a_neighbour);
	device_bytes = device_alloc(2 * COPY_BYTES);
	pinned_bytes = pinned_alloc(COPY_BYTES);
	gates = pinned_alloc(2 * sizeof(*gates));
	set_neighbour(NEIGHBOUR_IDLE);
	for (size_t i = 0; i < ARRAY_SIZE(works); i++) {
		idle_us[i] = latency_us(&works[i]);
		report_figure(idle_us[i], "us", NO_GOAL, "%s, idle", works[i].name);
	}
	set_neighbour(NEIGHBOUR_COMPUTES);
	for (size_t i = 0; i < ARRAY_SIZE(works); i++) {
		beside_us = latency_us(&works[i]);
		report_figure(beside_us, "us", NO_GOAL, "%s, beside a busy process", works[i].name);
		if (works[i].should_avoid_slices)
			report_answer(beside_us < idle_us[i] + SLIGHT_DELAY_US, NULL,
				      "%s avoids the time slice", works[i].name);
	}
	set_neighbour(NEIGHBOUR_WAITS);
	beside_us = latency_us(&works[0]);
	set_neighbour(NEIGHBOUR_IDLE);
	report_figure(beside_us, "us", NO_GOAL, "%s, beside a waiting stream", works[0].name);
	report_answer(beside_us < idle_us[0] + SLIGHT_DELAY_US, NULL,
		      "a waiting stream takes no time slice");
}
