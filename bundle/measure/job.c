/* A rank of the job of two that 'railctl run' starts. */
#include "bundle/measure/job.h"

#include <stdlib.h>

rail_client *client;
rail_comm *comm;
int rank;

void job_join(void)
{
	if (by_daemon)
		setenv("RAIL_PROGRESS", "daemon", 1);
	must_rail(rail_attach(NULL, &client));
	must_rail(rail_comm_join_env(client, NULL, &comm));
	if (rail_comm_size(comm) != 2)
		step_fail("this step needs two ranks: start it with 'railctl run -n 2'");
	rank = rail_comm_rank(comm);
	silent = rank != 0;
	rig_open(two_gpus ? rank : 0);
}

void job_leave(void)
{
	job_max(0);
	must_rail(rail_comm_destroy(comm));
	must_rail(rail_detach(client));
}

double job_max(double value)
{
	must_rail(rail_allreduce(comm, &value, &value, 1, RAIL_F64, RAIL_MAX, NULL, NULL));
	return value;
}
