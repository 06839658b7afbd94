/* A rank's life: it joins, runs, and goes when it is done or has seen an error. */
#include "tests/sim/chaos/jobs.h"

#include "tests/sim/chaos/tally.h"

static bool is_excused(const struct job *job, int code)
{
	for (uint32_t i = 0; i < job->excuse_count; i++)
		if (job->excuses[i] == code)
			return true;
	return false;
}

void job_excuse(struct job *job, int code)
{
	if (!is_excused(job, code))
		job->excuses[job->excuse_count++] = code;
}

void process_fail(struct process *process, const struct fault *fault)
{
	struct job *job = process->job;

	sim_check(daemons.sim, is_excused(job, fault->code),
		  "rank %u of %s has no excuse for error %d: %s", process->index, job->comm->name,
		  fault->code, fault->text);
	tell("rank %u of %s: %s", process->index, job->comm->name, fault->text);
	tally_failure(fault->code);
	process->has_failed = job->has_failed = true;
	/* It will go, and others may hear of that first. */
	job_excuse(job, FAULT_RANK_DEAD);
}

void process_exit(struct process *process, bool cleanly)
{
	tell("rank %u of %s, on n%u, %s", process->index, process->job->comm->name,
	     process->rank->node, cleanly ? "leaves" : "dies");
	process->state = PROCESS_GONE;
	jobs.moves++;
	sim_rank_exit(process->rank, cleanly);
}

bool process_is_busy(const struct process *process)
{
	if (process->state != PROCESS_RUNS)
		return process->state == PROCESS_JOINS;
	return process->job->game == GAME_ON || !member_is_idle(&process->rank->member);
}

static void give_up_joining(struct process *process, const struct fault *fault)
{
	/* Whoever waits for a rank that has gone can only time out. */
	if (fault->code == FAULT_TIMEOUT && process->job->excuse_count)
		job_excuse(process->job, FAULT_TIMEOUT);
	process_fail(process, fault);
	tally_add(TALLY_JOINS_REFUSED, 1);
	process_exit(process, false);
}

static const struct fault daemon_lost = { FAULT_DAEMON_LOST, "the daemon is gone" };

static void start_joining(struct process *process)
{
	const struct job *job = process->job;
	struct control_join request = { .place.node = sim_node_id(job->gatherer),
					.rank = process->index,
					.size = job->comm->size,
					.timeout_ns = SIM_TIMEOUT_NS };

	/* The search for a daemon that is not known needs sockets. */
	if (!peers_card(&daemon_of(process)->daemon.peers, request.place.node)) {
		give_up_joining(process, &daemon_lost);
		return;
	}
	text_copy(request.name, sizeof(request.name), job->comm->name);
	text_copy(request.launch, sizeof(request.launch), job->comm->name);
	request.secret[0] = (uint8_t)(job->is_by_id * (job - jobs.all + 1));
	process->state = PROCESS_JOINS;
	process->due_ns = 0;
	client_join(process->rank, process->uid, &request);
}

static void hear_verdict(struct process *process)
{
	const struct sim_attachment *attachment = attachment_of(process->rank);

	if (!attachment->is_answered)
		return;
	if (!process->due_ns) {
		process->due_ns = after_a_delay();
	} else if (attachment->answer.fault.code) {
		give_up_joining(process, &attachment->answer.fault);
	} else {
		client_open(process->rank);
		process->state = PROCESS_RUNS;
		tally_add(TALLY_JOINS_ADMITTED, 1);
	}
}

/* As the library does when its lifeline closes. */
static void lose_daemon(struct process *process)
{
	struct sim_rank *rank = process->rank;

	if (process->state != PROCESS_RUNS) {
		give_up_joining(process, &daemon_lost);
	} else if (!rank->member.daemon_lost) {
		rank->member.daemon_lost = true;
		site_fail_as(&rank->member.site, daemon_lost.code, "%s", daemon_lost.text);
		rank->awake = true;
	}
}

/* A rank that hangs is killed by its launcher once the others have gone. */
static bool is_last(const struct process *process)
{
	for_each_process(other, process->job)
		if (other->state != PROCESS_GONE && other->paused_until_ns != NEVER)
			return false;
	return true;
}

static bool can_move(const struct process *process)
{
	return process->state != PROCESS_GONE && daemon_of(process)->state != DAEMON_UPGRADES;
}

static void step(struct process *process)
{
	uint64_t now_ns = daemons.sim->now_ns;

	if (process->paused_until_ns == NEVER && is_last(process))
		process_exit(process, false);
	if (process->paused_until_ns > now_ns)
		return;
	if (process->paused_until_ns) {
		process->paused_until_ns = 0;
		process->rank->stopped = false;
	}
	if (daemon_of(process)->state == DAEMON_KILLED)
		lose_daemon(process);
	if (process->state == PROCESS_RUNS && process->job->kind != JOB_ONE_SIDED)
		calls_step(process);
	else if (process->state == PROCESS_UNBORN && process->due_ns <= now_ns)
		start_joining(process);
	else if (process->state == PROCESS_JOINS && process->due_ns <= now_ns)
		hear_verdict(process);
}

void jobs_step(void)
{
	for_each_job(job) {
		for_each_process(process, job)
			if (can_move(process))
				step(process);
		if (job->kind == JOB_ONE_SIDED)
			one_sided_step(job);
	}
}

static uint64_t process_due(const struct process *process)
{
	if (process->paused_until_ns)
		return process->paused_until_ns == NEVER && is_last(process)
			       ? 0
			       : process->paused_until_ns;
	if (process->state == PROCESS_JOINS && !attachment_of(process->rank)->is_answered)
		return NEVER;
	if (process->state == PROCESS_RUNS && process->job->kind == JOB_ONE_SIDED)
		return process->job->turn_ns;
	return process->waits ? NEVER : process->due_ns;
}

uint64_t jobs_due(void)
{
	uint64_t due_ns = NEVER;

	for_each_job(job) {
		for_each_process(process, job) {
			uint64_t own_ns = can_move(process) ? process_due(process) : NEVER;

			due_ns = MIN(due_ns, own_ns);
		}
	}
	return due_ns;
}

bool jobs_are_gone(void)
{
	for_each_job(job)
		for_each_process(process, job)
			if (process->state != PROCESS_GONE)
				return false;
	return true;
}

void jobs_check_ended(void)
{
	uint32_t troubled_nodes = 0;

	calls_check_untouched(daemons.sim);
	for_each_job(job)
		troubled_nodes |= job->has_failed ? job->nodes : 0;
	for_each_job(job) {
		if (job->kind == JOB_ONE_SIDED)
			one_sided_check_ended(job);
		if (job->kind == JOB_WIRED)
			tally_add(TALLY_RELAY_DROPS, job->comm->wiring->drops);
		tally_add(TALLY_JOBS_FAILED, job->has_failed);
		tally_add(TALLY_JOBS_SURVIVED, !job->has_failed && job->excuse_count);
		tally_add(TALLY_JOBS_SPARED, !job->excuse_count);
		tally_add(TALLY_JOBS_SPARED_BESIDE_FAILURE,
			  !job->excuse_count && job->nodes & troubled_nodes);
	}
}
