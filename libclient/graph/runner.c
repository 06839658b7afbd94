/* Launches an installed program, and waits for its nodes. */
#include <stdio.h>
#include <stdlib.h>

#include "ipc/program.h"
#include "libclient/graph/runner_state.h"
#include "libclient/wait.h"

struct goal {
	struct runner *runner;
	const uint32_t *nodes; /* NULL for the launch */
	uint32_t count;
};

static int check(const struct runner *runner)
{
	int r = client_check(runner->client);

	return r >= 0 && runner->client->is_detached
		       ? error_set(RAIL_ERR_ARGUMENT, "the graph's client has been detached")
		       : r;
}

/* Pairs with a sleeping waiter's last look, as in request_ended(). */
static void wake_waiters(const struct runner *runner)
{
	if (atomic_load(&runner->client->waiters_asleep))
		client_page_wake(runner->client->page, SLEEPER_WAITER);
}

/* A communicator is closed under its lock, and only once its lane has ended. So a lane that ends
 * may fail the others without theirs, unless the client is detaching: that fails each by itself. */
static void fail(struct runner *runner, const struct fault *fault)
{
	bool is_first;

	pthread_mutex_lock(&runner->lock);
	is_first = !runner->has_failed;
	if (is_first)
		runner->failure = *fault;
	runner->has_failed = true;
	pthread_mutex_unlock(&runner->lock);
	for (uint32_t i = 0; is_first && i < runner->lane_count; i++)
		if (!runner->client->is_detaching)
			site_fail(&runner->lanes[i].comm->member.site, fault);
	wake_waiters(runner);
}

void runner_fail(struct runner *runner, const struct fault *fault)
{
	if (check(runner) >= 0)
		fail(runner, fault);
}

#define RENUMBERED "; in the graph,"

/* A fault numbers ranks as its communicator does, which may have only some of the graph's. */
static void append_graph_ranks(struct fault *fault, const struct rail_comm *comm)
{
	const struct fault original = *fault;
	char subject[sizeof("communicator ") + NAME_BYTES];
	uint64_t named = 0;

	snprintf(subject, sizeof(subject), "communicator %s", comm->member.site.name);
	if (!comm->parent_ranks || !strstr(original.text, subject) ||
	    strstr(original.text, RENUMBERED))
		return;
	for (char *at = strstr(original.text, "rank"); at; at = strstr(at, "rank")) {
		at += strlen("rank");
		for (at += *at == 's'; *at == ' ' && at[1] >= '0' && at[1] <= '9';
		     at += *at == ',') {
			unsigned long rank = strtoul(at, &at, 10);

			if (rank >= comm->size || comm->parent_ranks[rank] == rank ||
			    (rank < 64 && named & BIT(rank)))
				continue;
			fault_append(fault, "%s its rank %lu is rank %u", named ? "," : RENUMBERED,
				     rank, comm->parent_ranks[rank]);
			named |= BIT(MIN(rank, 63));
		}
	}
}

void runner_lane_ended(struct lane *lane, const struct fault *failure)
{
	struct runner_lane *own = CONTAINER_OF(lane, struct runner_lane, lane);
	struct runner *runner = own->runner;

	runner_trace_end_lane(own, failure != NULL);
	if (failure) {
		struct fault fault = *failure;

		append_graph_ranks(&fault, own->comm);
		fail(runner, &fault);
	}
	/* runner_free() takes this communicator's lock, so the runner outlasts the call. */
	atomic_fetch_sub(&runner->lanes_running, 1);
	wake_waiters(runner);
}

/* A lane that has ended watches its site no more, and another rank may fail the graph there. */
static bool find_new_failure(const struct runner *runner, struct fault *fault)
{
	bool is_found = false;

	for (uint32_t i = 0; !is_found && !runner->has_failed && i < runner->lane_count; i++) {
		struct rail_comm *comm = runner->lanes[i].comm;

		comm_lock(comm);
		is_found = !comm->closed && site_failed(&comm->member.site) &&
			   site_failure(&comm->member.site, fault) < 0;
		if (is_found)
			append_graph_ranks(fault, comm);
		comm_unlock(comm);
	}
	return is_found;
}

static void adopt_failures(struct runner *runner)
{
	struct fault fault;

	if (find_new_failure(runner, &fault))
		fail(runner, &fault);
}

/* The daemon may have finished a lane that no thread has looked at since. */
static void catch_up(struct runner *runner)
{
	for (uint32_t i = 0; runner->lanes_running && i < runner->lane_count; i++) {
		comm_lock(runner->lanes[i].comm);
		member_progress(&runner->lanes[i].comm->member, false);
		comm_unlock(runner->lanes[i].comm);
	}
}

static bool claim_launch(struct runner *runner)
{
	bool is_idle;

	pthread_mutex_lock(&runner->lock);
	is_idle = !runner->lanes_running && !runner->computes_left;
	if (is_idle) {
		runner->lanes_running = runner->lane_count;
		runner->computes_left = runner->compute_count;
	}
	pthread_mutex_unlock(&runner->lock);
	return is_idle;
}

int runner_launch(struct runner *runner)
{
	int r = check(runner);
	uint64_t launch, trace_mark;

	if (r < 0)
		return r;
	catch_up(runner);
	adopt_failures(runner);
	if (runner->has_failed)
		return error_from(&runner->failure);
	if (!claim_launch(runner))
		return error_set(-EBUSY,
				 "the graph's last launch has not ended; wait for it first");
	trace_mark = runner_trace_launch(runner);
	launch = atomic_fetch_add(&runner->program->launched, 1) + 1;
	for (uint32_t i = 0; i < runner->lane_count; i++) {
		struct rail_comm *comm = runner->lanes[i].comm;

		site_ring_daemon(&comm->member.site);
		comm_lock(comm);
		runner->lanes[i].trace_mark = trace_mark;
		lane_expect(&runner->lanes[i].lane, launch);
		wait_hand_over(comm);
		comm_unlock(comm);
	}
	return 0;
}

void runner_mark_done(struct runner *runner, uint32_t node)
{
	uint64_t launch;

	if (check(runner) < 0 || node >= runner->node_count)
		return;
	launch = atomic_load(&runner->program->launched);
	if (atomic_exchange(&runner->program->done[node], launch) == launch)
		return;
	runner_trace_end_compute(runner, node);
	for_each_bit(lane, runner->nodes[node].next_lanes)
		site_ring_daemon(&runner->lanes[lane].comm->member.site);
	atomic_fetch_sub(&runner->computes_left, 1);
	wake_waiters(runner);
}

bool runner_is_done(const struct runner *runner, uint32_t node)
{
	if (node == RUNNER_LAUNCH)
		return !runner->lanes_running && !runner->computes_left && !runner->has_failed;
	return check(runner) >= 0 && node < runner->node_count &&
	       atomic_load(&runner->program->done[node]) == atomic_load(&runner->program->launched);
}

static bool is_met(struct goal *goal)
{
	if (!goal->nodes)
		return runner_is_done(goal->runner, RUNNER_LAUNCH);
	while (goal->count && runner_is_done(goal->runner, goal->nodes[goal->count - 1]))
		goal->count--;
	return !goal->count;
}

static bool has_stopped(void *context)
{
	const struct runner *runner = context;

	return runner->has_failed && !runner->lanes_running;
}

static bool is_settled(void *context)
{
	struct goal *goal = context;
	struct fault fault;

	if (!is_met(goal) && find_new_failure(goal->runner, &fault)) {
		/* The failure may be a later launch's, and this one over. */
		catch_up(goal->runner);
		if (!is_met(goal))
			fail(goal->runner, &fault);
	}
	return is_met(goal) || has_stopped(goal->runner);
}

static bool attend_until(struct runner *runner, bool (*done)(void *), void *context,
			 uint64_t deadline_ns)
{
	struct attendance attendance = { .partial = runner->lane_count > ATTENDED_COMMS };
	bool is_done;

	runner->waiters += deadline_ns != 0;
	for (uint32_t i = 0; i < runner->lane_count; i++)
		attendance_add(&attendance, runner->lanes[i].comm);
	is_done = attendance_wait(&attendance, done, context, deadline_ns);
	attendance_end(&attendance);
	runner->waiters -= deadline_ns != 0;
	return is_done;
}

/* 1 if the goal is met, whether or not the program has failed. */
static int await(struct goal *goal, uint64_t timeout_ns)
{
	uint64_t deadline_ns = timeout_ns ? clock_after(clock_now_ns(), timeout_ns) : 0;
	struct runner *runner = goal->runner;

	if (timeout_ns)
		runner_trace_begin_wait(runner);
	if (!is_met(goal))
		attend_until(runner, is_settled, goal, deadline_ns);
	if (is_met(goal)) {
		runner_trace_end_wait(runner);
		return 1;
	}
	return has_stopped(runner) ? error_from(&runner->failure) : 0;
}

int runner_wait(struct runner *runner, uint32_t node, uint64_t timeout_ns)
{
	int r = check(runner);

	if (r < 0)
		return r;
	if (node != RUNNER_LAUNCH && node >= runner->node_count)
		return error_set(RAIL_ERR_ARGUMENT, "the graph has no node at place %u", node);
	return await(&(struct goal){ runner, node == RUNNER_LAUNCH ? NULL : &node, 1 }, timeout_ns);
}

/* The goal only ever reads the runner, unless it is waited for. */
static struct goal all_before(const struct runner *runner, uint32_t node)
{
	const char *edges =
		(const char *)runner->program + program_edges_offset(runner->node_count);
	const struct node_record *record = &runner->nodes[node];

	return (struct goal){ (struct runner *)runner, (const uint32_t *)edges + record->first_edge,
			      record[1].first_edge - record->first_edge };
}

bool runner_is_ready(const struct runner *runner, uint32_t node)
{
	struct goal goal;

	if (check(runner) < 0 || node >= runner->node_count)
		return false;
	goal = all_before(runner, node);
	return is_met(&goal);
}

bool runner_is_blocked(const struct lane *lane)
{
	const struct runner *runner = CONTAINER_OF(lane, struct runner_lane, lane)->runner;

	if (!runner->waiters)
		return false;
	for (uint32_t node = 0; runner->computes_left && node < runner->node_count; node++)
		if (runner->nodes[node].is_compute && !runner_is_done(runner, node) &&
		    runner_is_ready(runner, node))
			return false;
	return true;
}

int runner_wait_until_ready(struct runner *runner, uint32_t node, uint64_t timeout_ns)
{
	struct goal goal;
	int r = check(runner);

	if (r < 0)
		return r;
	if (node >= runner->node_count)
		return error_set(RAIL_ERR_ARGUMENT, "the graph has no node at place %u", node);
	goal = all_before(runner, node);
	r = await(&goal, timeout_ns);
	if (r > 0)
		runner_trace_begin_compute(runner, node);
	/* Nothing starts after a failure. */
	adopt_failures(runner);
	return r > 0 && runner->has_failed ? runner_wait(runner, RUNNER_LAUNCH, timeout_ns) : r;
}

struct condition {
	struct runner *runner;
	bool (*holds)(void *context);
	void *context;
};

static bool holds_or_has_failed(void *context)
{
	const struct condition *condition = context;

	return condition->runner->has_failed || condition->holds(condition->context);
}

int runner_wait_for_condition(struct runner *runner, bool (*holds)(void *context), void *context)
{
	int r = check(runner);

	if (r < 0)
		return r;
	attend_until(runner, holds_or_has_failed, &(struct condition){ runner, holds, context },
		     NEVER);
	return runner->has_failed ? runner_wait(runner, RUNNER_LAUNCH, RAIL_NO_TIMEOUT) : 1;
}

void runner_stop(struct runner *runner)
{
	struct fault fault;

	if (runner->client->is_detached)
		return;
	catch_up(runner);
	if (!runner->lanes_running)
		return;
	fault_set(&fault, FAULT_ABORTED,
		  "communicator %s: rank %u destroyed its graph in mid-launch",
		  runner->lanes->comm->member.site.name, runner->lanes->comm->member.rank);
	fail(runner, &fault);
	attend_until(runner, has_stopped, runner, NEVER);
}
