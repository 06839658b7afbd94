/* Waiting costs next to no CPU time, and sleeping loses no wake-up. */
#include <sched.h>
#include <stdio.h>

#include "tests/system/harness/trial.h"

#define IDLE_MS 10000
#define IDLE_COMMUNICATORS 100
#define ROUNDS 1500

enum stage {
	SETTLED,
	MEASURED,
};

/* Ranks 1 and 2 wait in a receive, one blocking and one not. The rest are merely attached. */
static void idle(struct rank *self)
{
	struct buffer buffer = buffer_of(self, PRIVATE, MIB, (uint64_t)self->rank);
	rail_request *request = NULL;
	rail_comm *child;

	for (int i = 0; i < IDLE_COMMUNICATORS; i++) {
		CHECK_OK(rail_comm_split(self->comm, self->rank < 4 ? 0 : RAIL_NO_COLOR, 0, NULL,
					 &child));
		if (child)
			CHECK_OK(rail_barrier(child, NULL, NULL));
	}
	check_comm_works(self, self->comm);
	if (self->rank == 2)
		CHECK_OK(rail_recv(self->comm, buffer.data, MIB, RAIL_U8, 0, 0, NULL, &request));
	stage_reach(self->job, SETTLED);
	if (self->rank == 1)
		CHECK_OK(rail_recv(self->comm, buffer.data, MIB, RAIL_U8, 0, 0, NULL, NULL));

	stage_await(self->job, MEASURED, 1);
	for (int peer = 1; self->rank == 0 && peer <= 2; peer++)
		CHECK_OK(rail_send(self->comm, buffer.data, MIB, RAIL_U8, peer, 0, NULL, NULL));
	if (request)
		CHECK_OK(rail_wait(request));
	pattern_check(buffer.data, MIB, self->rank <= 2 ? 0 : (uint64_t)self->rank);
	buffer_free(&buffer);
	check_comm_works(self, self->comm);
}

/* Of the ranks and their daemons together. */
static uint64_t job_cpu_ns(const struct job *job)
{
	uint64_t nodes = 0, total = 0;

	for (int rank = 0; rank < job->size; rank++) {
		total += process_cpu_ns(job->ranks[rank].pid);
		nodes |= BIT(job_node(job, rank));
	}
	for_each_bit(node, nodes)
		total += process_cpu_ns(node_process((int)node)->pid);
	return total;
}

/* One job on one node and another across two, measured in the same ten seconds. */
static void idle_jobs_use_under_a_hundredth_of_a_core(UNUSED const struct scenario *scenario)
{
	static const char *const placements[] = { "0000000000000000", "1221121212121212" };
	uint64_t used_ns[2], start_ms;
	struct job *jobs[2];

	for (int i = 0; i < 2; i++) {
		jobs[i] = job_start(&(struct scenario){ .main = idle, .placement = placements[i] });
		stage_await(jobs[i], SETTLED, jobs[i]->size);
	}
	start_ms = now_ms();
	for (int i = 0; i < 2; i++)
		used_ns[i] = job_cpu_ns(jobs[i]);
	sleep_ms(IDLE_MS);
	for (int i = 0; i < 2; i++) {
		double percent;

		CHECK_THAT(used_ns[i], "this kernel does not account for CPU time");
		percent = 100.0 * (double)(job_cpu_ns(jobs[i]) - used_ns[i]) /
			  (double)((now_ms() - start_ms) * NS_PER_MS);
		printf("%s: %.3f%% of a core\n", placements[i], percent);
		CHECK(percent < 1);
	}
	for (int i = 0; i < 2; i++)
		stage_reach(jobs[i], MEASURED);
}

/* Pauses of up to a millisecond catch the other side spinning, falling asleep and asleep. */
static void dawdle(const struct rank *self, uint64_t round)
{
	uint64_t random = hash_of(round, (uint64_t)self->rank);
	struct timespec delay = clock_timespec(random % BIT(10 + round % 11));

	if (random >> 62 == 0)
		nanosleep(&delay, NULL);
}

/* The wait that a lost wake-up would leave hanging runs into the watchdog. */
static void no_wake_up_is_lost(struct rank *self)
{
	int next = (self->rank + 1) % self->size, last = (self->rank + self->size - 1) % self->size;

	for (uint64_t round = 0; round < ROUNDS; round++) {
		uint64_t value = round + (uint64_t)self->rank;
		rail_request *request = NULL;

		dawdle(self, round);
		CHECK_OK(rail_send(self->comm, &value, 1, RAIL_U64, next, 0, NULL, NULL));
		CHECK_OK(rail_recv(self->comm, &value, 1, RAIL_U64, last, 0, NULL, NULL));
		CHECK_EQUAL(value, round + (uint64_t)last);
		CHECK_OK(rail_allreduce(self->comm, &value, &value, 1, RAIL_U64, RAIL_MIN, NULL,
					round % 2 ? &request : NULL));
		dawdle(self, ~round);
		if (request)
			CHECK_OK(rail_wait(request));
		CHECK_EQUAL(value, round);
		if (round % 100 == 0)
			check_comm_works(self, self->comm);
	}
}

static void on_one_core(const struct scenario *scenario)
{
	cpu_set_t all, one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	CHECK_EQUAL(sched_getaffinity(0, sizeof(all), &all), 0);
	CHECK_EQUAL(sched_setaffinity(0, sizeof(one), &one), 0);
	job_start(scenario);
	CHECK_EQUAL(sched_setaffinity(0, sizeof(all), &all), 0);
}

#define ONE_CORE .drive = on_one_core, .variant = "one_core"

static const struct scenario scenarios[] = {
	DRIVEN(idle_jobs_use_under_a_hundredth_of_a_core, NULL, .limit_s = 60),
	PAIR_HERE_AND_ACROSS(no_wake_up_is_lost),
	HERE_AND_ACROSS(no_wake_up_is_lost, ONE_CORE),
	SCENARIO(no_wake_up_is_lost, "000", ONE_CORE, DAEMON_PROGRESS),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
