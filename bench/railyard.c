/* The timing loop's calls, made through Railyard. */
#include "bench/job.h"
#include "bench/nccl.h"

static struct job job;

static void start(int *rank, int *ranks)
{
	job_start(&job);
	*rank = job.rank;
	*ranks = job.ranks;
}

static void stop(void)
{
	job_stop(&job);
}

static void *allocate(size_t bytes)
{
	void *memory;

	check(rail_mem_alloc(job.client, bytes, RAIL_MEM_HOST, &memory));
	return memory;
}

static void run(const struct call *call)
{
	static const rail_type types[] = { RAIL_F32, RAIL_BF16, RAIL_F16 };
	void *input = call->input, *output = call->output;
	rail_type type = types[call->element];
	size_t count = call->count;
	rail_comm *comm = job.comm;
	int peer = call->peer;

	switch (call->operation) {
	case ALLREDUCE:
		check(rail_allreduce(comm, input, output, count, type, RAIL_SUM, NULL, NULL));
		break;
	case ALLGATHER:
		check(rail_allgather(comm, input, output, count, type, NULL, NULL));
		break;
	case REDUCE_SCATTER:
		check(rail_reduce_scatter(comm, input, output, count, type, RAIL_SUM, NULL, NULL));
		break;
	case ALLTOALL:
		check(rail_alltoall(comm, input, output, count, type, NULL, NULL));
		break;
	case BROADCAST:
		check(rail_broadcast(comm, input, output, count, type, peer, NULL, NULL));
		break;
	case REDUCE:
		check(rail_reduce(comm, input, output, count, type, RAIL_SUM, peer, NULL, NULL));
		break;
	case GATHER:
		check(rail_gather(comm, input, output, count, type, peer, NULL, NULL));
		break;
	case SCATTER:
		check(rail_scatter(comm, input, output, count, type, peer, NULL, NULL));
		break;
	case SEND:
		check(rail_send(comm, input, count, type, peer, 0, NULL, NULL));
		break;
	case RECEIVE:
		check(rail_recv(comm, output, count, type, peer, 0, NULL, NULL));
		break;
	}
}

static double max(double value)
{
	return job_max(&job, value);
}

/* They end with the client. */
static void keep_idle(unsigned count)
{
	static unsigned idle;

	if (count < idle)
		fail("the number of idle communicators cannot fall");
	for (; idle < count; idle++) {
		rail_id id = job_share_id(&job);
		rail_comm *comm;

		check(rail_comm_join(job.client, &id, job.rank, job.ranks, NULL, &comm));
		check(rail_barrier(comm, NULL, NULL));
	}
}

static const struct library native = { .name = "native",
				       .start = start,
				       .stop = stop,
				       .allocate = allocate,
				       .run = run,
				       .max = max,
				       .keep_idle = keep_idle };

const struct library *const libraries[] = { &native, &nccl_library, NULL };
