/* The time of an fp32 all-reduce on a stream, between two processes. Every size's result is
 * checked. */
#include "base/clock.h"
#include "bundle/measure/job.h"

#define SMALL_BYTES (32 * KIB)
#define GOAL_US 40
#define MOST_ROUNDS 1000
#define LEAST_ROUNDS 3

/* Ones and twos make threes. */
#define FLOAT_1 0x3f800000
#define FLOAT_2 0x40000000
#define FLOAT_3 0x40400000

struct buffers {
	void *send, *recv;
	size_t bytes;
};

static struct buffers allocate(size_t bytes, bool shared)
{
	struct buffers buffers = { .bytes = bytes };

	if (shared) {
		must_rail(rail_mem_alloc(client, bytes, RAIL_MEM_DEVICE, &buffers.send));
		must_rail(rail_mem_alloc(client, bytes, RAIL_MEM_DEVICE, &buffers.recv));
	} else {
		buffers.send = device_alloc(bytes);
		buffers.recv = device_alloc(bytes);
	}
	fill_words(buffers.send, bytes / sizeof(float), rank ? FLOAT_2 : FLOAT_1);
	return buffers;
}

/* From the first call until the stream has done them all. */
static double batch_us(struct buffers buffers, unsigned rounds)
{
	const rail_options options = { sizeof(options), .flags = RAIL_ON_STREAM, .stream = stream };
	const uint64_t start_ns = clock_now_ns();

	for (unsigned round = 0; round < rounds; round++)
		must_rail(rail_allreduce(comm, buffers.send, buffers.recv,
					 buffers.bytes / sizeof(float), RAIL_F32, RAIL_SUM,
					 &options, NULL));
	finish();
	return microseconds_since(start_ns);
}

/* Warms up, and returns how many rounds take about `budget_us`. Both ranks get the same number. */
static unsigned prepare(struct buffers buffers, double budget_us)
{
	double rounds;

	batch_us(buffers, 1);
	rounds = quick ? 0 : budget_us / job_max(batch_us(buffers, LEAST_ROUNDS) / LEAST_ROUNDS);
	must(gpu_fill(gpu, stream, buffers.recv, 0, buffers.bytes, &step_fault));
	finish();
	job_max(0);
	return (unsigned)CLAMP(rounds, LEAST_ROUNDS, MOST_ROUNDS);
}

static void check_result(struct buffers buffers)
{
	must_rail(rail_comm_check(comm));
	if (!words_are(buffers.recv, buffers.bytes / sizeof(float), FLOAT_3))
		step_fail("rank %d got a wrong sum from an all-reduce of %zu bytes", rank,
			  buffers.bytes);
}

/* As nccl-tests times it. */
static double back_to_back_us(struct buffers buffers, double budget_us)
{
	const unsigned rounds = prepare(buffers, budget_us);
	const double us = job_max(batch_us(buffers, rounds) / rounds);

	check_result(buffers);
	return us;
}

static double one_at_a_time_us(struct buffers buffers, double budget_us)
{
	const unsigned rounds = prepare(buffers, budget_us);
	double samples[MOST_ROUNDS];

	for (unsigned round = 0; round < rounds; round++)
		samples[round] = batch_us(buffers, 1);
	check_result(buffers);
	return job_max(median(samples, rounds));
}

static void report_small(const struct buffers buffers[2], const char *load)
{
	const struct goal goal = { .below = GOAL_US };
	const double budget_us = 300000;

	report_figure(back_to_back_us(buffers[0], budget_us), "us", goal, "%s, back to back", load);
	report_figure(one_at_a_time_us(buffers[0], budget_us), "us", goal, "%s, one at a time",
		      load);
	report_figure(back_to_back_us(buffers[1], budget_us), "us", goal,
		      "%s, back to back, staged", load);
}

/* Whatever a first operation loads or allocates, it has done so before the busy kernel starts. */
void measure_allreduce(void)
{
	job_join();

	const struct buffers buffers[] = { allocate(SMALL_BYTES, true),
					   allocate(SMALL_BYTES, false) };

	report_small(buffers, "idle");
	compute_start();
	report_small(buffers, "beside a busy kernel");
	compute_stop();
	job_leave();
}

static void sweep(struct buffers buffers, const char *kind)
{
	const size_t most = buffers.bytes;

	for (buffers.bytes = KIB; buffers.bytes <= most; buffers.bytes *= quick ? 16 : 4) {
		const double us = back_to_back_us(buffers, 100000);
		const int shift = buffers.bytes >= GIB ? 30 : buffers.bytes >= MIB ? 20 : 10;
		const size_t size = buffers.bytes >> shift;
		const char unit = " KMG"[shift / 10];

		if (buffers.bytes < MIB)
			report_figure(us, "us", NO_GOAL, "%zu %ciB, %s", size, unit, kind);
		else
			report_figure((double)buffers.bytes / us / 1000, "GB/s", NO_GOAL,
				      "%zu %ciB, %s", size, unit, kind);
	}
}

void measure_sweep(void)
{
	size_t most = quick ? 4 * MIB : GIB, free_bytes, total_bytes;

	job_join();
	CUDA(cuMemGetInfo, &free_bytes, &total_bytes);
	/* Four buffers for each rank, and room for staging and for the daemon's context. */
	while (most > MIB && most * (two_gpus ? 6 : 10) > free_bytes)
		most /= 4;
	most = (size_t)-job_max(-(double)most);
	if (!quick && most < GIB)
		report_fact("too little free memory to reach 1 GiB", "limit");
	sweep(allocate(most, true), "zero-copy");
	sweep(allocate(most, false), "staged");
	job_leave();
}
