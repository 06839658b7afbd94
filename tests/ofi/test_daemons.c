/* Real daemons and ranks, with link.transport=ofi on the provider that OFI_PROVIDER names. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/system/harness/trial.h"

#define EXIT_SKIPPED 77
#define CYCLES 1000
#define VICTIM 1
#define PINNED "nics.0.pinned.used"

enum stage {
	WORKING,
	OVER,
};

static const char *provider;

/* A node has a link to itself too, which is never a fabric's. */
static void check_uses_ofi(const struct rank *self)
{
	int64_t links = status_number(self->node, "links.#"), found = 0;

	for (int64_t i = 0; i < links; i++)
		found += !strcmp(status_text(self->node, text_of("links.%ld.transport", i)), "ofi");
	CHECK_EQUAL(found, self->nodes - 1);
	CHECK(!strncmp(status_text(self->node, "rails.0.provider"), provider, strlen(provider)));
}

static void run_collective(const struct rank *self, enum collective kind, uint64_t count,
			   enum memory memory)
{
	trial_run((struct trial){ .kind = kind,
				  .type = RAIL_I32,
				  .op = RAIL_SUM,
				  .count = count,
				  .root = 1,
				  .memory = memory,
				  .seed = count + kind },
		  self);
}

static void exchange(const struct rank *self, size_t bytes, enum memory memory)
{
	int to = (self->rank + 1) % self->size, from = (self->rank + self->size - 1) % self->size;
	struct buffer out = buffer_of(self, memory, bytes, bytes + (uint64_t)self->rank);
	struct buffer in = buffer_new(self, memory, bytes);
	rail_request *request;

	CHECK_OK(rail_recv(self->comm, in.data, bytes, RAIL_U8, from, 0, NULL, &request));
	CHECK_OK(rail_send(self->comm, out.data, bytes, RAIL_U8, to, 0, NULL, NULL));
	CHECK_OK(rail_wait(request));
	pattern_check(in.data, bytes, bytes + (uint64_t)from);
	buffer_free(&out);
	buffer_free(&in);
}

static void collectives_and_messages(struct rank *self)
{
	static const size_t lengths[] = { 1, 8 * KIB, 32 * KIB, 32 * KIB + 1, 3 * MIB + 5 };

	for (enum collective kind = 0; kind < COLLECTIVES; kind++) {
		run_collective(self, kind, 5, PRIVATE);
		run_collective(self, kind, 70001, kind % 2 ? SHARED : MIXED);
	}
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		exchange(self, lengths[i], SHARED);
		exchange(self, lengths[i], PRIVATE);
	}
	check_uses_ofi(self);
}

static void sum_until_it_fails(struct rank *self)
{
	struct trial sum = trial_sum(self, NULL, SHARED, 2 * MIB);
	int r;

	for (int round = 0; (r = trial_post(&sum, NULL)) == 0; round++)
		if (round == 1)
			stage_reach(self->job, WORKING);
	poison(sum.recv, sum.buffers[1].bytes);
	if (self->argument)
		CHECK_ERROR(r, RAIL_ERR_DAEMON_LOST, self->node ? "daemon is lost" : "node-1");
	else
		CHECK_ERROR(r, RAIL_ERR_RANK_DEAD, "rank 1");
	sleep_ms(100);
	CHECK_THAT(is_poison(sum.recv, sum.buffers[1].bytes), "a write after the request failed");
	trial_free(&sum);
}

static void bystander(struct rank *self)
{
	for (int over = 0; !over;) {
		exchange(self, MIB + 3, SHARED);
		stage_reach(self->job, WORKING);
		over = self->job->stages[OVER] != 0;
		CHECK_OK(rail_allreduce(self->comm, &over, &over, 1, RAIL_I32, RAIL_MIN, NULL,
					NULL));
	}
}

static struct job *start_bystander(const struct scenario *scenario)
{
	struct job *job = job_start(
		&(struct scenario){ .main = bystander, .placement = "01", .node = scenario->node });

	stage_await(job, WORKING, job->size);
	return job;
}

static void killed_rank_spares_another_job(const struct scenario *scenario)
{
	struct job *other = start_bystander(scenario), *job = job_start(scenario);

	stage_await(job, WORKING, job->size);
	job_kill(job, VICTIM);
	job_wait(job);
	stage_reach(other, OVER);
}

static void lost_daemon_is_named(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	stage_await(job, WORKING, job->size);
	/* A daemon that is killed may leave shm's files behind, and its spinlocks taken. */
	if (!strcmp(provider, "shm"))
		CHECK_EQUAL(kill(node_process(1)->pid, SIGTERM), 0);
	else
		process_kill(node_process(1));
	process_wait(node_process(1));
	job_wait(job);
	AWAIT(status_number(0, "nics.0.qps.used") == 0);
}

static void all_to_all(struct rank *self)
{
	run_collective(self, ALLTOALL, 100003, SHARED);
	run_collective(self, ALLTOALLV, 50, PRIVATE);
	check_uses_ofi(self);
}

static void one_qp_serves_three_peers(const struct scenario *scenario)
{
	struct job *other = start_bystander(scenario);
	int64_t yields = 0;

	job_wait(job_start(scenario));
	stage_reach(other, OVER);
	CHECK_EQUAL(status_number(0, "nics.0.qps.limit"), 1);
	/* A link's QPs are freed at both ends by whichever yields first. */
	for (int node = 0; node < 4; node++)
		yields += status_number(node, "nics.0.yields");
	CHECK(yields > 0);
}

static void create_and_destroy(struct rank *self)
{
	for (int cycle = 0; cycle < self->argument; cycle++) {
		rail_comm *comm = NULL;
		struct trial sum;

		CHECK_OK(rail_comm_split(self->comm, 0, self->rank, NULL, &comm));
		sum = trial_sum(self, comm, cycle % 2 ? SHARED : PRIVATE, cycle % 25 ? 3 : 40000);
		CHECK_OK(trial_post(&sum, NULL));
		trial_check(&sum);
		trial_free(&sum);
		CHECK_OK(rail_comm_destroy(comm));
	}
}

static void cycles_leak_nothing(const struct scenario *scenario)
{
	struct scenario first = *scenario;
	unsigned descriptors;
	int64_t pinned;
	pid_t pid;

	/* The link stays open, so the first job opens it. */
	first.argument = 2;
	job_wait(job_start(&first));
	node_await_empty(0);
	pid = node_process(0)->pid;
	descriptors = process_descriptors(pid);
	pinned = status_number(0, PINNED);
	job_wait(job_start(scenario));
	node_await_empty(0);
	AWAIT(process_descriptors(pid) <= descriptors && status_number(0, PINNED) == pinned);
	AWAIT(process_memfd_bytes(pid) == 0);
	CHECK_EQUAL(status_number(0, "nics.0.qps.used"), 1);
}

static int pass_on(const struct rank *self, const struct buffer *buffer)
{
	if (self->rank == 0)
		return rail_send(self->comm, buffer->data, buffer->bytes, RAIL_U8, 1, 0, NULL,
				 NULL);
	return rail_recv(self->comm, buffer->data, buffer->bytes, RAIL_U8, 0, 0, NULL, NULL);
}

static void pins_are_cached_and_refunded(struct rank *self)
{
	struct buffer buffer = buffer_of(self, SHARED, 8 * MIB, (uint64_t)self->rank);
	int64_t before, during;

	CHECK_OK(rail_barrier(self->comm, NULL, NULL));
	before = status_number(self->node, PINNED);
	CHECK_OK(pass_on(self, &buffer));
	during = status_number(self->node, PINNED);
	CHECK(during - before >= (int64_t)buffer.bytes &&
	      during - before < 2 * (int64_t)buffer.bytes);
	for (int i = 0; i < 3; i++)
		CHECK_OK(pass_on(self, &buffer));
	pattern_check(buffer.data, buffer.bytes, 0);
	CHECK_EQUAL(status_number(self->node, PINNED), during);
	buffer_free(&buffer);
	AWAIT(status_number(self->node, PINNED) == before);
}

static void pinned_budget_is_named(struct rank *self)
{
	struct buffer buffer = buffer_of(self, SHARED, 24 * MIB, 0);
	rail_comm *comm;

	CHECK_ERROR(pass_on(self, &buffer), RAIL_ERR_LIMIT, "budget.pinned");
	buffer_free(&buffer);
	comm = rank_join(self);
	check_comm_works(self, comm);
	CHECK_OK(rail_comm_destroy(comm));
}

static void join_is_refused(struct rank *self)
{
	rail_comm *comm = NULL;

	rank_share_id(self, 0);
	CHECK_ERROR(rank_join_as(self, self->rank, self->size, 0, &comm), RAIL_ERR_LINK, "node-0",
		    "node-1", "ofi", "link.transport");
}

static void mismatch_is_named(const struct scenario *scenario)
{
	const char *other = strcmp(provider, "shm") ? "shm" : "tcp";

	CHECK_EQUAL(setenv("OFI_PROVIDER", scenario->argument ? other : "", 1), 0);
	node_start(1, &scenario->node);
	CHECK_EQUAL(setenv("OFI_PROVIDER", provider, 1), 0);
	job_start(scenario);
}

static void idle_daemons_sleep_and_stop_cleanly(const struct scenario *scenario)
{
	pid_t pid;

	job_wait(job_start(scenario));
	pid = node_process(0)->pid;
	AWAIT_WITHIN(4 * PROMPT_MS, process_rests(pid));

	CHECK_EQUAL(paths_matching(text_of("/dev/shm/%d:*", pid)), !strcmp(provider, "shm"));
	CHECK_EQUAL(kill(pid, SIGTERM), 0);
	process_wait(node_process(0));
	CHECK_EQUAL(paths_matching(text_of("/dev/shm/%d:*", pid)), 0);
}

#define ANOTHER_TRANSPORT 0
#define ANOTHER_PROVIDER 1

/* The frozen node has the highest id, so both others hold their only QP while they ask it. */
static void frozen_peer_holds_no_qp(struct rank *self)
{
	uint64_t own = strtoull(status_text(self->node, "node.id"), NULL, 16), highest;
	rail_options brief = { .size = sizeof(brief), .timeout_ns = 1800 * NS_PER_MS };
	int frozen, value = self->rank;
	rail_comm *healthy;

	CHECK_OK(rail_allreduce(self->comm, &own, &highest, 1, RAIL_U64, RAIL_MAX, NULL, NULL));
	frozen = own == highest ? self->rank : -1;
	CHECK_OK(rail_allreduce(self->comm, &frozen, &frozen, 1, RAIL_I32, RAIL_MAX, NULL, NULL));
	CHECK_OK(
		rail_comm_split(self->comm, own == highest ? RAIL_NO_COLOR : 0, 0, NULL, &healthy));
	rank_sync(self);
	if (!healthy)
		process_freeze(node_process(self->node));
	rank_sync(self);
	if (healthy) {
		CHECK_OK(rail_send(self->comm, &value, 1, RAIL_I32, frozen, 0, NULL, NULL));
		for (int round = 0; round < 20; round++) {
			usleep(50000);
			CHECK_OK(rail_barrier(healthy, &brief, NULL));
		}
	}
	rank_sync(self);
	if (!healthy)
		process_thaw(node_process(self->node));
	for (int from = 0; !healthy && from < self->size; from++) {
		if (from != frozen) {
			CHECK_OK(rail_recv(self->comm, &value, 1, RAIL_I32, from, 0, NULL, NULL));
			CHECK_EQUAL(value, from);
		}
	}
	rank_sync(self);
}

static const struct scenario scenarios[] = {
	SCENARIO(collectives_and_messages, "0102"),
	DRIVEN(killed_rank_spares_another_job, "010", .main = sum_until_it_fails),
	DRIVEN(lost_daemon_is_named, "01", .main = sum_until_it_fails, .argument = true),
	DRIVEN(one_qp_serves_three_peers, "0123", .main = all_to_all,
	       .node.setting = "budget.qps=1"),
	SCENARIO(frozen_peer_holds_no_qp, "012", .node.setting = "budget.qps=1"),
	DRIVEN(cycles_leak_nothing, "01", .main = create_and_destroy, .argument = CYCLES,
	       .limit_s = 120),
	SCENARIO(pins_are_cached_and_refunded, "01"),
	SCENARIO(pinned_budget_is_named, "01", .node.setting = "budget.pinned=20M"),
	DRIVEN(mismatch_is_named, "01", .main = join_is_refused, .unjoined = true,
	       WITH(ANOTHER_TRANSPORT)),
	DRIVEN(mismatch_is_named, "01", .main = join_is_refused, .unjoined = true,
	       WITH(ANOTHER_PROVIDER)),
	DRIVEN(idle_daemons_sleep_and_stop_cleanly, "01", .main = sums_are_right),
};

int main(int argc, char **argv)
{
	provider = getenv("OFI_PROVIDER");
	if (!provider) {
		fprintf(stderr, "set OFI_PROVIDER to tcp or shm\n");
		return 2;
	}
	if (!HAS_LIBFABRIC) {
		fprintf(stderr, "skipped: raild was built without libfabric's headers\n");
		return EXIT_SKIPPED;
	}
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
