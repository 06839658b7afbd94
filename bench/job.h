/* What the benchmark's programs on librail share. A call that fails ends the process. */
#pragma once

#include <railyard/rail.h>
#include <stdio.h>
#include <stdlib.h>

struct job {
	rail_client *client;
	rail_comm *comm;
	int rank, ranks;
};

static inline void check(int result)
{
	if (result < 0) {
		fprintf(stderr, "Railyard: %s\n", rail_last_error());
		exit(EXIT_FAILURE);
	}
}

static inline void job_start(struct job *job)
{
	check(rail_attach(NULL, &job->client));
	check(rail_comm_join_env(job->client, NULL, &job->comm));
	job->rank = rail_comm_rank(job->comm);
	job->ranks = rail_comm_size(job->comm);
}

static inline void job_stop(const struct job *job)
{
	check(rail_comm_destroy(job->comm));
	check(rail_detach(job->client));
}

/* The largest of all ranks' values; also a barrier. */
static inline double job_max(const struct job *job, double value)
{
	check(rail_allreduce(job->comm, &value, &value, 1, RAIL_F64, RAIL_MAX, NULL, NULL));
	return value;
}

/* Every rank gets the same, unused id. */
static inline rail_id job_share_id(const struct job *job)
{
	rail_id id = { 0 };

	if (job->rank == 0)
		check(rail_id_create(job->client, &id));
	check(rail_broadcast(job->comm, &id, &id, sizeof(id), RAIL_U8, 0, NULL, NULL));
	return id;
}
