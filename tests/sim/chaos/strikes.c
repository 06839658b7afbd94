#include "tests/sim/chaos/strikes.h"

#include "daemon/rails/claims.h"
#include "tests/sim/chaos/jobs.h"
#include "tests/sim/chaos/tally.h"

/* All outages of a seed together, which must leave every timeout far off. */
#define OUTAGE_ALLOWANCE_NS (2 * NS_PER_S)
#define LONGEST_GAP_NS (30 * NS_PER_MS) /* of an upgrade */

enum outcome {
	MISSED, /* there was nothing to strike */
	STRUCK,
	STRUCK_AMID_WORK,
};

static struct {
	uint32_t left[STRIKES];
	uint32_t rarity;     /* one step in so many has a fault */
	uint32_t calm_steps; /* before the first */
	uint64_t allowance_ns;

	/* Those that last; each time is NEVER while there is none. */
	uint64_t black_hole_ns, lease_ns, cut_off_ns, enlist_ns;
	uint32_t rail, cut_from, cut_to;
	struct claim lease;
} strikes;

/* When an outage that starts now ends. Most are short. */
static uint64_t outage_end(uint64_t longest_ns)
{
	uint64_t duration_ns = draw(longest_ns);

	duration_ns >>= draw_or_zero(10);
	duration_ns = MIN(duration_ns, strikes.allowance_ns);
	strikes.allowance_ns -= duration_ns;
	tell("the next fault lasts %.3f ms", (double)duration_ns / NS_PER_MS);
	return daemons.sim->now_ns + 1 + duration_ns;
}

static struct sim_daemon *draw_daemon(void)
{
	struct sim_daemon *daemon = &daemons.all[draw(daemons.sim->node_count)];

	return daemon->state == DAEMON_RUNS ? daemon : NULL;
}

static struct process *draw_process(enum process_state state)
{
	struct job *job = &jobs.all[draw(jobs.count)];
	struct process *process = &job->processes[draw(job->comm->size)];

	if (process->state != state || process->paused_until_ns ||
	    daemon_of(process)->state != DAEMON_RUNS)
		return NULL;
	return process;
}

static bool job_is_busy(struct job *job)
{
	for_each_process(process, job)
		if (process_is_busy(process))
			return true;
	return false;
}

static enum outcome amid(bool is_busy)
{
	return is_busy ? STRUCK_AMID_WORK : STRUCK;
}

/* Whether a job with a rank on one of these nodes has work under way. */
static enum outcome on_nodes(uint64_t nodes, bool must_span)
{
	for_each_job(job)
		if (job->nodes & nodes && (!must_span || job->nodes & (job->nodes - 1)) &&
		    job_is_busy(job))
			return STRUCK_AMID_WORK;
	return STRUCK;
}

/* ---- The network ---- */

static enum outcome cut(enum strike strike)
{
	enum memory_cut kind = strike == STRIKE_CUT		? MEMORY_CUT_ANY
			       : strike == STRIKE_CUT_MID_WRITE ? MEMORY_CUT_MID_WRITE
								: MEMORY_CUT_BEFORE_ACK;

	return memory_net_cut(daemons.sim->net, kind) ? on_nodes(UINT64_MAX, true) : MISSED;
}

static enum outcome black_hole(UNUSED enum strike strike)
{
	if (strikes.black_hole_ns != NEVER)
		return MISSED;
	strikes.rail = draw(daemons.equipment.rails);
	strikes.black_hole_ns = outage_end(800 * NS_PER_MS);
	memory_net_black_hole(daemons.sim->net, strikes.rail, 1 + draw(3));
	return on_nodes(UINT64_MAX, true);
}

static enum outcome mute(UNUSED enum strike strike)
{
	struct sim_daemon *daemon = draw_daemon();

	if (!daemon)
		return MISSED;
	daemon->mute_until_ns = outage_end(600 * NS_PER_MS);
	return on_nodes(BIT(daemon->index), true);
}

/* ---- Ranks ---- */

static enum outcome kill_rank(enum strike strike)
{
	struct process *process =
		draw_process(strike == STRIKE_KILL_JOINING ? PROCESS_JOINS : PROCESS_RUNS);
	enum outcome outcome;

	if (!process)
		return MISSED;
	outcome = amid(job_is_busy(process->job));
	job_excuse(process->job, FAULT_RANK_DEAD);
	process_exit(process, false);
	return outcome;
}

static enum outcome abort_job(UNUSED enum strike strike)
{
	struct process *process = draw_process(PROCESS_RUNS);

	if (!process)
		return MISSED;
	job_excuse(process->job, FAULT_ABORTED);
	site_fail_as(&process->rank->member.site, FAULT_ABORTED, "rank %u aborted", process->index);
	process->rank->awake = true;
	return amid(job_is_busy(process->job));
}

/* One-sided waits time out in the library, which is not here. */
static enum outcome stop_rank(enum strike strike)
{
	struct process *process = draw_process(PROCESS_RUNS);

	if (!process || process->job->kind == JOB_ONE_SIDED)
		return MISSED;
	if (strike == STRIKE_HANG) {
		job_excuse(process->job, FAULT_TIMEOUT);
		job_excuse(process->job, FAULT_RANK_DEAD);
	}
	process->paused_until_ns = strike == STRIKE_HANG ? NEVER : outage_end(600 * NS_PER_MS);
	process->rank->stopped = true;
	return amid(job_is_busy(process->job));
}

/* ---- Nodes ---- */

static enum outcome kill_daemon(UNUSED enum strike strike)
{
	struct sim_daemon *daemon = draw_daemon();

	if (!daemon)
		return MISSED;
	for_each_job(job)
		if (job->nodes & BIT(daemon->index))
			job_excuse(job, FAULT_DAEMON_LOST);
	daemon_kill(daemon);
	return on_nodes(BIT(daemon->index), false);
}

static enum outcome upgrade(UNUSED enum strike strike)
{
	struct sim_daemon *daemon = draw_daemon();

	if (!daemon)
		return MISSED;
	daemon_begin_upgrade(daemon, outage_end(LONGEST_GAP_NS) - daemons.sim->now_ns);
	return on_nodes(BIT(daemon->index), false);
}

static void on_leased(UNUSED struct claim *claim)
{
}

/* All but the one that a lease must leave to the links. */
static enum outcome lease(UNUSED enum strike strike)
{
	struct sim_daemon *daemon = draw_daemon();
	struct fault fault;
	struct nic *nic;

	if (!daemon || !daemons.equipment.has_fabric || strikes.lease_ns != NEVER)
		return MISSED;
	nic = &daemon->nics[draw(daemon->daemon.rails.nic_count)];
	if (nic->qps.limit < 2)
		return MISSED;
	strikes.lease = (struct claim){
		.nic = nic, .qps = nic->qps.limit - 1, .holder = "a lease", .granted = on_leased
	};
	sim_check(daemons.sim, claim_make(&strikes.lease, &fault) == 0, "%s", fault.text);
	strikes.lease_ns = outage_end(600 * NS_PER_MS);
	return on_nodes(BIT(daemon->index), true);
}

static enum outcome refuse_gpu_call(UNUSED enum strike strike)
{
	struct process *process = draw_process(PROCESS_RUNS);

	if (!process || !process->rank->on_device)
		return MISSED;
	daemons.sim->nodes[process->rank->node].device.calls_to_refusal = 1 + draw(8);
	for_each_job(job)
		for_each_process(other, job)
			if (other->rank->on_device && other->rank->node == process->rank->node)
				job_excuse(job, FAULT_DEVICE);
	return amid(job_is_busy(process->job));
}

/* ---- Relays ---- */

static bool is_any_upgrading(void)
{
	for_each_daemon(each)
		if (each->state == DAEMON_UPGRADES)
			return true;
	return false;
}

/* End i is on node i. */
static enum outcome strike_relay(enum strike strike)
{
	struct job *job = jobs.all;
	struct sim_comm *comm = job->comm;
	uint32_t end;

	if (job->kind != JOB_WIRED)
		return MISSED;
	end = comm->sites + draw(comm->wiring->wiring.ends - comm->sites);
	if (!(comm->wiring->enlisted & BIT(end)) || daemons.all[end].state != DAEMON_RUNS)
		return MISSED;
	if (strike == STRIKE_RELAY_LEAVES) {
		sim_resign(comm, end);
		strikes.enlist_ns = daemons.sim->now_ns + draw(5 * NS_PER_MS);
	} else if (strikes.cut_off_ns == NEVER && daemons.equipment.rails == 1) {
		uint32_t member = draw(comm->sites), is_deaf = draw(2);

		strikes.cut_from = is_deaf ? member : end;
		strikes.cut_to = is_deaf ? end : member;
		strikes.cut_off_ns = outage_end(3 * NS_PER_S);
		sim_cut_off(daemons.sim, strikes.cut_from, strikes.cut_to, true);
	} else {
		return MISSED;
	}
	return amid(job_is_busy(job));
}

/* A daemon enlists relays only for a communicator that is whole. */
static void enlist_again(void)
{
	struct job *job = jobs.all;
	struct sim_comm *comm = job->comm;

	for_each_process(process, job)
		if (process->state == PROCESS_GONE || job->excuse_count || is_any_upgrading())
			return;
	for (uint32_t end = comm->sites; end < comm->wiring->wiring.ends; end++)
		if (!(comm->wiring->enlisted & BIT(end)) && daemons.all[end].state == DAEMON_RUNS)
			sim_enlist(comm, end, end);
}

/* ---- The schedule ---- */

static const struct {
	enum outcome (*strike)(enum strike strike);
	uint32_t rarity; /* one seed in so many has the kind */
	uint32_t most;
} kinds[STRIKES] = {
	[STRIKE_CUT] = { cut, 3, 6 },
	[STRIKE_CUT_MID_WRITE] = { cut, 2, 6 },
	[STRIKE_CUT_BEFORE_ACK] = { cut, 3, 6 },
	[STRIKE_BLACK_HOLE] = { black_hole, 4, 3 },
	[STRIKE_MUTE] = { mute, 5, 2 },
	[STRIKE_KILL_JOINING] = { kill_rank, 4, 1 },
	[STRIKE_KILL_RANK] = { kill_rank, 4, 2 },
	[STRIKE_ABORT] = { abort_job, 6, 1 },
	[STRIKE_PAUSE] = { stop_rank, 5, 2 },
	[STRIKE_HANG] = { stop_rank, 16, 1 },
	[STRIKE_KILL_DAEMON] = { kill_daemon, 7, 2 },
	[STRIKE_UPGRADE] = { upgrade, 3, 4 },
	[STRIKE_LEASE] = { lease, 4, 2 },
	[STRIKE_GPU] = { refuse_gpu_call, 3, 1 },
	[STRIKE_RELAY_LEAVES] = { strike_relay, 2, 3 },
	[STRIKE_RELAY_CUT_OFF] = { strike_relay, 2, 1 },
};

void strikes_draw(void)
{
	for (int strike = 0; strike < STRIKES; strike++)
		strikes.left[strike] =
			draw(kinds[strike].rarity) ? 0 : 1 + draw(kinds[strike].most);
	strikes.rarity = 1U << draw(4);
	strikes.calm_steps = draw_or_zero(150);
	strikes.allowance_ns = OUTAGE_ALLOWANCE_NS;
	strikes.black_hole_ns = strikes.lease_ns = strikes.cut_off_ns = strikes.enlist_ns = NEVER;
}

static bool is_over(uint64_t *end_ns)
{
	if (*end_ns > daemons.sim->now_ns)
		return false;
	*end_ns = NEVER;
	return true;
}

void strikes_step(void)
{
	uint32_t strike = draw((uint64_t)STRIKES * strikes.rarity);
	enum outcome outcome;

	if (is_over(&strikes.black_hole_ns))
		memory_net_black_hole(daemons.sim->net, strikes.rail, 0);
	if (is_over(&strikes.lease_ns))
		claim_release(&strikes.lease);
	if (is_over(&strikes.cut_off_ns))
		sim_cut_off(daemons.sim, strikes.cut_from, strikes.cut_to, false);
	if (is_over(&strikes.enlist_ns))
		enlist_again();
	strikes.calm_steps -= strikes.calm_steps > 0;
	if (strikes.calm_steps || strike >= STRIKES || !strikes.left[strike])
		return;
	outcome = kinds[strike].strike(strike);
	if (outcome == MISSED)
		return;
	strikes.left[strike]--;
	tally_strike(strike, outcome == STRUCK_AMID_WORK);
}

uint64_t strikes_due(void)
{
	return MIN(MIN(strikes.black_hole_ns, strikes.lease_ns),
		   MIN(strikes.cut_off_ns, strikes.enlist_ns));
}

void strikes_cease(void)
{
	memset(strikes.left, 0, sizeof(strikes.left));
}
