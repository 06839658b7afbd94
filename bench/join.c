/*
 * Times joining a communicator, with the arguments and the output of loop.c:
 *
 *	join SECONDS join BYTES
 *
 * The ranks are attached and hold the id, and their daemons have met. The clock stops after the
 * first all-reduce, so that nothing can be put off until then.
 */
#include "base/clock.h"
#include "bench/job.h"

#define WARM_UP_JOINS 3

static double seconds_to_join(const struct job *job)
{
	rail_id id = job_share_id(job);
	uint64_t began_ns, ended_ns;
	int sum = job->rank + 1;
	rail_comm *comm = NULL;

	job_max(job, 0);
	began_ns = clock_now_ns();
	check(rail_comm_join(job->client, &id, job->rank, job->ranks, NULL, &comm));
	check(rail_allreduce(comm, &sum, &sum, 1, RAIL_I32, RAIL_SUM, NULL, NULL));
	ended_ns = clock_now_ns();
	if (sum != job->ranks * (job->ranks + 1) / 2) {
		fputs("join: the library gave wrong values\n", stderr);
		exit(EXIT_FAILURE);
	}
	job_max(job, 0);
	check(rail_comm_destroy(comm));
	return job_max(job, (double)(ended_ns - began_ns) / NS_PER_S);
}

int main(int argc, char **argv)
{
	double budget_s = argc == 4 ? strtod(argv[1], NULL) : 0, spent_s = 0;
	struct job job;
	int joins = 0;

	if (!(budget_s > 0)) {
		fputs("Usage: join SECONDS join BYTES\n", stderr);
		return EXIT_FAILURE;
	}
	job_start(&job);
	for (int i = 0; i < WARM_UP_JOINS; i++)
		seconds_to_join(&job);
	for (; spent_s < budget_s; joins++)
		spent_s += seconds_to_join(&job);
	if (job.rank == 0)
		printf("%s %.4f\n", argv[3], spent_s * 1e6 / joins);
	job_stop(&job);
	return EXIT_SUCCESS;
}
