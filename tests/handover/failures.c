/* Upgrades that go wrong, and ranks that die around one. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/handover/support.h"

#define VICTIM 1
/* HANDOVER_SPOIL_STRIDE=1 tries every value. */
#define SPOIL_STRIDE 13

/* ---- The old daemon goes on ---- */

static void unfit_programs(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	traffic_await_progress(job);
	CHECK_WORDS(upgrade_refused(0, "/bin/true"), "the old daemon goes on");
	CHECK_WORDS(upgrade_refused(0, cluster_path("absent")), "No such file");
	CHECK_WORDS(upgrade_refused(0, node_dir(0)), "Permission denied");
	CHECK_EQUAL(symlink(raild_next, cluster_path("raild-stillborn")), 0);
	CHECK_WORDS(upgrade_refused(0, cluster_path("raild-stillborn")), "the old daemon goes on",
		    "cannot talk to systemd");
	give_order(0, ORDER_REFUSE);
	CHECK_WORDS(upgrade_refused(0, raild_next), "state version", "railctl drain");
	CHECK_WORDS(status_text(0, "node.release"), RAILYARD_VERSION);
	traffic_stop(job);
}

static void loading_fails_anywhere(const struct scenario *scenario)
{
	const char *given = getenv("HANDOVER_SPOIL_STRIDE");
	long stride = given ? strtol(given, NULL, 10) : SPOIL_STRIDE, value = 0;
	struct job *job = job_start(scenario);

	for (bool has_more = true; has_more; value += stride) {
		const char *reason;

		traffic_await_progress(job);
		give_order(0, text_of(ORDER_SPOIL " %ld", value));
		reason = upgrade_refused(0, raild_next);
		has_more = !strstr(reason, NOTHING_TO_SPOIL);
		CHECK_WORDS(reason, "the old daemon goes on");
	}
	CHECK(value > 2 * stride);
	CHECK_WORDS(status_text(0, "node.release"), RAILYARD_VERSION);
	traffic_stop(job);
}

/* ---- The daemon is lost after all ---- */

static void nobody_sends(const struct rank *self, rail_request **request)
{
	static char byte;

	CHECK_OK(rail_recv(self->comm, &byte, 1, RAIL_U8, (self->rank + 1) % self->size, 0, NULL,
			   request));
}

/* Rank 0 is in a wait, and rank 1 in a control call. */
static void lose_daemon(struct rank *self)
{
	rail_request *request;
	void *memory;

	nobody_sends(self, &request);
	stage_reach(self->job, STAGE_READY);
	if (self->rank == 1) {
		stage_await(self->job, STAGE_GO, 1);
		CHECK_ERROR(rail_mem_alloc(self->client, MIB, RAIL_MEM_HOST, &memory),
			    RAIL_ERR_DAEMON_LOST, "daemon is lost");
	}
	CHECK_ERROR(rail_wait(request), RAIL_ERR_DAEMON_LOST, "daemon is lost");
	/* The wait may have heard it from the other rank, whose patience began sooner. */
	AWAIT(rail_client_check(self->client) == RAIL_ERR_DAEMON_LOST);
	stage_reach(self->job, STAGE_DONE);
}

/* Far sooner than the patience that the old daemon asked for. */
static void await_loss(struct job *job)
{
	stage_reach(job, STAGE_GO);
	AWAIT(job->stages[STAGE_DONE] == (uint32_t)job->size);
	job_wait(job);
}

static struct job *start_waiting(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	stage_await(job, STAGE_READY, job->size);
	return job;
}

static void successor_dies_first(const struct scenario *scenario)
{
	struct job *job = start_waiting(scenario);

	close(upgrade_stall(0, ORDER_STALL));
	process_kill(node_process(0));
	await_loss(job);
}

static void successor_dies_later(const struct scenario *scenario)
{
	struct job *job = start_waiting(scenario);

	upgrade(0, "");
	process_kill(node_process(0));
	await_loss(job);
}

/* The ranks' sockets stay open, as they would in systemd's store. */
static void successor_never_comes(const struct scenario *scenario)
{
	struct job *job = start_waiting(scenario);

	upgrade(0, raild_next);
	close(upgrade_stall(0, ORDER_RUSH));
	await_loss(job);
	process_kill(node_process(0));
}

static int store[2];

static void use_store(void)
{
	CHECK_EQUAL(dup2(store[0], STDIN_FILENO), STDIN_FILENO);
}

static void renew_then_lose(struct rank *self)
{
	void *memory;

	stage_reach(self->job, STAGE_STOP);
	stage_await(self->job, STAGE_STOP, self->size + 1);
	CHECK_OK(rail_client_check(self->client));
	/* By this answer, the daemon has taken the lifeline that went before. */
	CHECK_OK(rail_mem_alloc(self->client, MIB, RAIL_MEM_HOST, &memory));
	lose_daemon(self);
}

static void new_lifeline_tells_of_death(const struct scenario *scenario)
{
	struct job *job;

	CHECK_EQUAL(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, store), 0);
	job = job_start(scenario);
	stage_await(job, STAGE_STOP, job->size);
	upgrade(0, "");
	give_order(0, ORDER_HOARD);
	upgrade(0, raild_next);
	stage_reach(job, STAGE_STOP);
	stage_await(job, STAGE_READY, job->size);
	process_kill(node_process(0));
	await_loss(job);
	close(store[0]);
	close(store[1]);
}

/* ---- A rank dies ---- */

static void sum_until_death(struct rank *self)
{
	struct trial sum = trial_sum(self, self->comm, SHARED, MIB);
	int r;

	while ((r = trial_post(&sum, NULL)) == 0)
		if (self->rank == 0)
			stage_reach(self->job, STAGE_READY);
	CHECK_ERROR(r, RAIL_ERR_RANK_DEAD, "rank 1");
	trial_free(&sum);
	rank_sync(self);
	stage_reach(self->job, STAGE_DONE);
	stage_await(self->job, STAGE_STOP, 1);
}

/* The survivors' sites still refer to the dead client, through one more upgrade. */
static void check_death_is_known(struct job *job)
{
	int node = job_node(job, VICTIM);

	stage_await(job, STAGE_DONE, job->size - 1);
	upgrade(node, "");
	CHECK_EQUAL(status_number(node, "clients.#"), 1);
	stage_reach(job, STAGE_STOP);
}

static void rank_dies_during(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);
	int node = job_node(job, VICTIM), request;

	traffic_await_progress(job);
	request = upgrade_stall(node, ORDER_STALL);
	job_kill(job, VICTIM);
	upgrade_go_on(node, request);
	check_death_is_known(job);
}

/* With its peer frozen, the daemon cannot get the dead rank's memory back from the link. */
static void rank_dies_just_before(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);
	int node = job_node(job, VICTIM);

	traffic_await_progress(job);
	process_freeze(node_process(!node));
	job_kill(job, VICTIM);
	upgrade(node, raild_next);
	process_thaw(node_process(!node));
	check_death_is_known(job);
}

/* The small message shows that the large one has been offered. */
static void fetch_from_frozen_node(struct rank *self)
{
	struct buffer buffer = buffer_of(self, SHARED, 4 * MIB, 0);
	rail_request *request;
	char byte = 0;

	if (self->rank != VICTIM) {
		CHECK_OK(rail_send(self->comm, buffer.data, buffer.bytes, RAIL_U8, VICTIM, 0, NULL,
				   &request));
		CHECK_OK(rail_send(self->comm, &byte, 1, RAIL_U8, VICTIM, 1, NULL, NULL));
		CHECK_ERROR(rail_wait(request), RAIL_ERR_RANK_DEAD, "rank 1");
		return;
	}
	CHECK_OK(rail_recv(self->comm, &byte, 1, RAIL_U8, 0, 1, NULL, NULL));
	stage_reach(self->job, STAGE_READY);
	stage_await(self->job, STAGE_GO, 1);
	CHECK_OK(rail_recv(self->comm, buffer.data, buffer.bytes, RAIL_U8, 0, 0, NULL, &request));
	CHECK_OK(rail_wait_for(request, 50 * NS_PER_MS));
	stage_reach(self->job, STAGE_DONE);
	pause();
}

/* The dead rank's memory is withdrawn, but the link may still write to it. */
static void memory_outlives_its_rank(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	stage_await(job, STAGE_READY, 1);
	process_freeze(node_process(0));
	stage_reach(job, STAGE_GO);
	stage_await(job, STAGE_DONE, 1);
	job_kill(job, VICTIM);
	AWAIT(status_number(1, "clients.#") == 0);
	upgrade(1, raild_next);
	process_thaw(node_process(0));
}

static const struct scenario scenarios[] = {
	DRIVEN(unfit_programs, "01", .main = traffic_until_stopped),
	DRIVEN(loading_fails_anywhere, "001", .main = traffic_until_stopped, .limit_s = 120),
	DRIVEN(successor_dies_first, "00", .main = lose_daemon),
	DRIVEN(successor_dies_later, "00", .main = lose_daemon),
	DRIVEN(successor_never_comes, "00", .main = lose_daemon),
	DRIVEN(new_lifeline_tells_of_death, "00", .main = renew_then_lose,
	       .node.prepare = use_store),
	DRIVEN(memory_outlives_its_rank, "01", .main = fetch_from_frozen_node),
	DRIVEN(rank_dies_during, "0101", .main = sum_until_death),
	DRIVEN(rank_dies_just_before, "0101", .main = sum_until_death),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
