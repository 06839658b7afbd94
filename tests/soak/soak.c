/*
 * Jobs run over two rails while ranks are killed, links cut and daemons upgraded. At the end of
 * each lap all rests, and the processes that have lasted must hold no more than they did.
 */
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/handover/support.h"
#include "tests/rails/cables.h"
#include "tests/soak/workload.h"

#define MAX_MINUTES 1440
#define LAP_MS 60000
#define MEAN_GAP_MS 400
#define LONGEST_CUT_MS 3000
#define HANG_MS 60000
/* The journal, the list of failures and the plan caches fill up slowly, and are bounded. */
#define HEAP_SLACK_BYTES (1536 * KIB)

enum role {
	STEADY_ACROSS,
	STEADY_PAIR,
	STEADY_LOCAL,
	VISITOR, /* leaves in good order, and comes again */
	VICTIM,
	ROLES,
};

static const struct scenario roles[ROLES] = {
	[STEADY_ACROSS] = SCENARIO(workload_run, "0101"),
	[STEADY_PAIR] = SCENARIO(workload_run, "10", DAEMON_PROGRESS),
	[STEADY_LOCAL] = SCENARIO(workload_run, "11"),
	[VISITOR] = SCENARIO(workload_run, "01"),
	[VICTIM] = SCENARIO(workload_run, "1001"),
};

struct holdings {
	uint64_t descriptors, mapped_bytes, heap_bytes;
};

struct soak {
	struct job *jobs[ROLES];
	struct {
		uint64_t rounds, since_ms;
	} progress[ROLES];
	struct cut {
		void (*harm)(int rail, bool dead); /* NULL while the rail is whole */
		uint64_t until_ms;
	} cuts[RAILS];
	struct holdings first[3];
	uint64_t draws, rounds;
	unsigned lap, laps;
	unsigned kills, visits, cut_count, upgrades;
};

static uint64_t duration_ms = UINT64_C(10) * 60000, seed;

static uint64_t draw(struct soak *soak, uint64_t bound)
{
	return hash_of(seed, soak->draws++) % bound;
}

static bool has_ended(const struct job *job)
{
	for (int rank = 0; rank < job->size; rank++)
		if (!job->ranks[rank].ended)
			return false;
	return true;
}

static void restart(struct soak *soak, enum role role)
{
	soak->rounds += soak->jobs[role]->notes[NOTE_ROUNDS];
	workload_seed = draw(soak, UINT64_MAX);
	job_restart(soak->jobs[role]);
}

static void mend(struct soak *soak, uint64_t due_ms)
{
	for (int rail = 0; rail < RAILS; rail++) {
		struct cut *cut = &soak->cuts[rail];

		if (cut->harm && cut->until_ms <= due_ms) {
			cut->harm(rail, false);
			cut->harm = NULL;
		}
	}
}

static void tend(struct soak *soak)
{
	watchdog_nap();
	mend(soak, now_ms());
	for (enum role role = 0; role < ROLES; role++) {
		uint64_t rounds = soak->jobs[role]->notes[NOTE_ROUNDS];

		if (rounds != soak->progress[role].rounds) {
			soak->progress[role].rounds = rounds;
			soak->progress[role].since_ms = now_ms();
		} else if (now_ms() > soak->progress[role].since_ms + HANG_MS) {
			nodes_print_status();
			FAIL("job %d hangs in round %" PRIu64, role, rounds);
		}
		if (has_ended(soak->jobs[role]))
			restart(soak, role);
	}
}

static bool is_at_work(const struct job *job)
{
	return job->notes[NOTE_ROUNDS] && job->notes[NOTE_ORDER] == ORDER_WORK && !job->death_ms;
}

static void kill_rank(struct soak *soak)
{
	struct job *job = soak->jobs[VICTIM];
	int rank = (int)draw(soak, (uint64_t)job->size);

	if (!is_at_work(job))
		return;
	job_kill(job, rank);
	soak->kills++;
}

static void end_visit(struct soak *soak)
{
	if (!is_at_work(soak->jobs[VISITOR]))
		return;
	soak->jobs[VISITOR]->notes[NOTE_ORDER] = ORDER_LEAVE;
	soak->visits++;
}

/* Both rails may be cut at once, for much less than link.timeout. */
static void cut_link(struct soak *soak)
{
	int rail = (int)draw(soak, RAILS);
	struct cut cut = { draw(soak, 2) ? cable_take_down : cable_black_hole,
			   now_ms() + draw(soak, LONGEST_CUT_MS) };

	if (soak->cuts[rail].harm)
		return;
	cut.harm(rail, true);
	soak->cuts[rail] = cut;
	soak->cut_count++;
}

/* A program that could not start afresh, for want of an interface, refuses to take over. */
static bool has_upgraded(const struct soak *soak, int request)
{
	json_t *answer = request_finish(request);
	const char *refusal = refusal_of(answer);
	bool is_down = false;

	json_decref(answer);
	for (int rail = 0; rail < RAILS; rail++)
		is_down |= soak->cuts[rail].harm == cable_take_down;
	CHECK_THAT(!refusal || (is_down && text_has(refusal, "interface")), "refused: %s", refusal);
	return !refusal;
}

/* An upgrade gives a daemon a new heap. Node 1 keeps its own after the first lap, to show leaks. */
static void upgrade_nodes(struct soak *soak)
{
	uint64_t nodes = soak->lap ? BIT(0) : 1 + draw(soak, 3);
	int requests[2];

	for_each_bit(node, nodes)
		requests[node] = request_send((int)node, "upgrade");
	for_each_bit(node, nodes)
		soak->upgrades += has_upgraded(soak, requests[node]);
}

static void cause_faults(struct soak *soak, uint64_t until_ms)
{
	static void (*const faults[])(struct soak *) = { kill_rank, cut_link,  upgrade_nodes,
							 end_visit, kill_rank, upgrade_nodes,
							 end_visit, kill_rank };

	/* However slow the machine, a lap has faults of every kind. */
	for (size_t i = 0; i < ARRAY_SIZE(faults) || now_ms() < until_ms; i++) {
		uint64_t due_ms = now_ms() + draw(soak, UINT64_C(2) * MEAN_GAP_MS);

		while (now_ms() < due_ms)
			tend(soak);
		faults[i < ARRAY_SIZE(faults) ? i : draw(soak, ARRAY_SIZE(faults))](soak);
	}
}

static bool is_resting(struct job *job)
{
	if (!job->death_ms && job->notes[NOTE_ORDER] == ORDER_WORK)
		job->notes[NOTE_ORDER] = ORDER_REST;
	return job->notes[NOTE_RESTING] == (uint64_t)job->size;
}

static void bring_to_rest(struct soak *soak)
{
	mend(soak, UINT64_MAX);
	for (enum role role = 0; role < ROLES; role++)
		while (!is_resting(soak->jobs[role]))
			tend(soak);
	for (int node = 0; node < 2; node++) {
		check_context("node-%d at rest", node);
		AWAIT_WITHIN(HANG_MS, status_number(node, "budgets.memory.used") == 0);
		AWAIT_WITHIN(HANG_MS, status_number(node, "communicators.#") == ROLES - !node);
		AWAIT_WITHIN(HANG_MS, status_number(node, "peers.0.connected") == 1);
	}
}

/* An idle link does not redial, so a daemon's data connections are left out of the count. */
static struct holdings holdings_of(pid_t pid)
{
	struct holdings holdings = { process_descriptors(pid), process_memfd_bytes(pid),
				     process_bytes(pid, "RssAnon") };

	for (int node = 0; node < 2; node++)
		for (int rail = 0; pid == node_process(node)->pid && rail < RAILS; rail++)
			holdings.descriptors -=
				status_number(node, text_of("links.%d.up", rail)) == 1;
	return holdings;
}

static bool is_flat(const struct holdings *now, const struct holdings *first)
{
	return now->descriptors <= first->descriptors && now->mapped_bytes <= first->mapped_bytes;
}

static void check_holdings(struct soak *soak)
{
	const struct process *watched[] = { node_process(0), node_process(1),
					    &soak->jobs[STEADY_ACROSS]->ranks[0] };

	printf("lap %u:", soak->lap + 1);
	for (size_t i = 0; i < ARRAY_SIZE(watched); i++) {
		struct holdings now = holdings_of(watched[i]->pid), *first = &soak->first[i];

		if (!soak->lap)
			*first = now;
		/* Connections that a cut has stranded take a while to be given up. */
		for (uint64_t end_ms = now_ms() + HANG_MS / 2;
		     !is_flat(&now, first) && now_ms() < end_ms; sleep_ms(100))
			now = holdings_of(watched[i]->pid);
		printf(" %s: %" PRIu64 " fds, %" PRIu64 " MiB mapped, %" PRIu64 " KiB heap;",
		       watched[i]->label, now.descriptors, now.mapped_bytes / MIB,
		       now.heap_bytes / KIB);
		CHECK_THAT(is_flat(&now, first) &&
				   now.heap_bytes <= first->heap_bytes + HEAP_SLACK_BYTES,
			   "%s holds more than after the first lap", watched[i]->label);
	}
	printf("\n");
}

static void give_all(struct soak *soak, enum order order)
{
	for (enum role role = 0; role < ROLES; role++) {
		soak->jobs[role]->notes[NOTE_ORDER] = order;
		soak->progress[role].since_ms = now_ms();
	}
	for (enum role role = 0; role < ROLES; role++)
		AWAIT_WITHIN(HANG_MS, soak->jobs[role]->notes[NOTE_RESTING] == 0);
}

static void run_soak(const struct scenario *scenario)
{
	struct soak soak = { .laps = (unsigned)div_round_up(duration_ms, LAP_MS) };
	uint64_t start_ms = now_ms();

	printf("seed %" PRIu64 "\n", seed);
	cables_lay();
	cables_shape("40mbit");
	cables_start_nodes(&scenario->node);
	workload_seed = seed;
	for (enum role role = 0; role < ROLES; role++)
		soak.jobs[role] = job_start(&roles[role]);
	for (; soak.lap < soak.laps; soak.lap++) {
		give_all(&soak, ORDER_WORK);
		cause_faults(&soak, start_ms + duration_ms * (soak.lap + 1) / soak.laps);
		bring_to_rest(&soak);
		check_holdings(&soak);
	}
	give_all(&soak, ORDER_LEAVE);
	for (enum role role = 0; role < ROLES; role++)
		soak.rounds += soak.jobs[role]->notes[NOTE_ROUNDS];
	printf("%" PRIu64
	       " checked rounds, %u ranks killed, %u jobs that left, %u cuts, %u upgrades\n",
	       soak.rounds, soak.kills, soak.visits, soak.cut_count, soak.upgrades);
}

static bool read_flags(int argc, char **argv)
{
	static const struct option flags[] = { { "minutes", required_argument, NULL, 'm' },
					       { "seed", required_argument, NULL, 's' },
					       { "help", no_argument, NULL, 'h' },
					       { 0 } };

	for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
		char *end = NULL;

		if (flag == 'm') {
			double minutes = strtod(optarg, &end);

			if (!(minutes > 0 && minutes <= MAX_MINUTES))
				return false;
			duration_ms = (uint64_t)(minutes * 60000) + (minutes * 60000 < 1);
		} else if (flag == 's' && *optarg != '-') {
			seed = strtoull(optarg, &end, 10);
		}
		if (!end || end == optarg || *end)
			return false;
	}
	return optind == argc;
}

int main(int argc, char **argv)
{
	struct scenario scenario = DRIVEN(run_soak, NULL, .node = CABLED_NODE);

	seed = (uint64_t)time(NULL);
	if (!read_flags(argc, argv)) {
		fprintf(stderr, "usage: soak [--minutes N] [--seed S], for up to %d minutes\n",
			MAX_MINUTES);
		return 2;
	}
	scenario.limit_s = (unsigned)((duration_ms + UINT64_C(3) * HANG_MS) / 1000);
	return scenarios_run(1, argv, &scenario, 1);
}
