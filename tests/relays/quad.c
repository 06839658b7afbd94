#include "tests/relays/quad.h"

#include <stdio.h>
#include <unistd.h>

/* Below the ports that the kernel hands out. */
#define FIRST_PORT 21700

static const struct {
	int ends[2], units;
} links[] = {
	{ { 0, 1 }, 1 }, { { 0, 2 }, 1 }, { { 1, 3 }, 1 },
	{ { 0, 3 }, 2 }, { { 1, 2 }, 2 }, { { 2, 3 }, 2 },
};

/* The file has to name the ports beforehand, so each test process has an address of its own. */
static const char *address_of(int node)
{
	int pid = getpid();

	return text_of("127.%d.%d.%d:%d", 128 + (pid >> 16), pid >> 8 & 255, pid & 255,
		       FIRST_PORT + node);
}

void quad_start_node(int node)
{
	char address[32], setting[128];

	snprintf(address, sizeof(address), "%s", address_of(node));
	snprintf(setting, sizeof(setting), "node.topology=%s", cluster_path("quad.conf"));
	node_start(node, &(struct node_spec){ .listen = { address }, .setting = setting });
}

void quad_start(const char *nodes)
{
	FILE *file = fopen(cluster_path("quad.conf"), "w");

	CHECK(file);
	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		const int *ends = links[i].ends;

		fprintf(file, "[link l%zu]\nends = node-%d %s, node-%d %s\nrate = %dmbit\n", i,
			ends[0], address_of(ends[0]), ends[1], address_of(ends[1]),
			100 * links[i].units);
	}
	CHECK_EQUAL(fclose(file), 0);
	for (; *nodes; nodes++)
		quad_start_node(*nodes - '0');
}

int64_t quad_forwarded(int node)
{
	return status_number(node, "relaying.forwarded_bytes");
}

void quad_await_refund(int node)
{
	AWAIT_WITHIN(SETTLE_MS, status_number(node, "relaying.communicators.#") == 0);
	CHECK_EQUAL(status_number(node, "budgets.relay_memory.used"), 0);
}

static void work(struct rank *self)
{
	struct job *job = self->job;

	stage_reach(job, STAGE_READY);
	for (int step = 1;; step++) {
		stage_await(job, STAGE_GO, step);
		if (job->stages[STAGE_STOP])
			return;
		trial_run((struct trial){ .kind = ALLREDUCE,
					  .type = RAIL_I32,
					  .op = RAIL_SUM,
					  .count = LARGE_BYTES / 4,
					  .memory = MIXED,
					  .in_place = true,
					  .seed = (uint64_t)step },
			  self);
		stage_reach(job, STAGE_DONE);
	}
}

struct job *worker_start(const char *placement)
{
	struct job *job = job_start(&(struct scenario){ .placement = placement, .main = work });

	stage_await(job, STAGE_READY, job->size);
	return job;
}

void worker_begin_step(struct job *job)
{
	stage_reach(job, STAGE_GO);
}

void worker_await_step(struct job *job)
{
	stage_await(job, STAGE_DONE, (int)job->stages[STAGE_GO] * job->size);
}

void worker_step(struct job *job)
{
	worker_begin_step(job);
	worker_await_step(job);
}

static bool step_is_relayed(struct job *job)
{
	int64_t before;

	if (status_number(job_node(job, 0), RELAY_FIELD("available")) != 1)
		return false;
	before = quad_forwarded(RELAY);
	worker_step(job);
	return quad_forwarded(RELAY) - before >= (int64_t)LARGE_BYTES / 4;
}

void worker_await_relay(struct job *job)
{
	AWAIT_WITHIN(SETTLE_MS, step_is_relayed(job));
}

void worker_stop(struct job *job)
{
	stage_reach(job, STAGE_STOP);
	stage_reach(job, STAGE_GO);
	job_wait(job);
}
