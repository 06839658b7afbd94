/* A job that plays the one-sided game, once all of its ranks have joined. */
#include "tests/sim/chaos/jobs.h"
#include "tests/sim/chaos/tally.h"
#include "tests/sim/game.h"

#define LONGEST_BYTES (48 * KIB)
#define LAST_TURNS 1000
#define LEAST_PATIENCE_NS (20 * NS_PER_US)
#define MOST_PATIENCE_NS (50 * NS_PER_MS)

static uint32_t count_in(struct job *job, enum process_state state)
{
	uint32_t count = 0;

	for_each_process(process, job)
		count += process->state == state;
	return count;
}

static bool has_daemon(struct job *job, enum daemon_state state)
{
	for_each_process(process, job)
		if (daemon_of(process)->state == state)
			return true;
	return false;
}

static void await_players(struct job *job)
{
	if (job->has_failed || count_in(job, PROCESS_GONE) || has_daemon(job, DAEMON_KILLED)) {
		job->game = GAME_LOST;
		game.ranks = 0;
	} else if (count_in(job, PROCESS_RUNS) == job->comm->size &&
		   !has_daemon(job, DAEMON_UPGRADES)) {
		game_deal(job->comm, MOST_CONTEXTS + 1 + (uint32_t)sim_below(daemons.sim, 28),
			  LONGEST_BYTES);
		tell("%s starts its one-sided calls", job->comm->name);
		job->game = GAME_ON;
		job->patience_ns = 0;
	}
}

/* Whether every rank that is left has seen an error, and has its memory back. */
static bool all_have_failed(struct job *job)
{
	bool all = true;

	for_each_process(process, job) {
		const struct member *member = &process->rank->member;
		struct fault fault;

		if (process->state == PROCESS_GONE)
			continue;
		if (!member->daemon_lost &&
		    !rail_dev_error(&game.players[process->index].domain.dev)) {
			all = false;
			continue;
		}
		all &= member->daemon_lost || !member->site.header->daemon.busy;
		site_failure(&member->site, &fault);
		if (!process->has_failed)
			process_fail(process, &fault);
	}
	return all;
}

static void overwrite_windows(struct job *job)
{
	for_each_process(process, job) {
		struct player *player = &game.players[process->index];

		if (process->state == PROCESS_GONE)
			player->bytes = 0;
		memset(player->domain.memory, OVERWRITTEN, player->bytes);
	}
}

static uint64_t progress(void)
{
	uint64_t sum = 0;

	for (const struct move *move = game.moves; move < game.moves + game.move_count; move++)
		sum += (move->completed != 0) + move->is_signalled;
	for (uint32_t rank = 0; rank < game.ranks; rank++)
		sum += game.players[rank].next;
	return sum;
}

static void play(struct job *job)
{
	uint64_t before = progress();
	bool is_done;

	game.is_struck = job->excuse_count;
	is_done = game_take_turns();
	for_each_process(process, job)
		if (process->rank->gone)
			process->state = PROCESS_GONE;
	if (is_done) {
		job->game = GAME_WON;
	} else if (all_have_failed(job) && job->excuse_count) {
		job->game = GAME_LOST;
		overwrite_windows(job);
	}
	if (progress() != before) {
		job->patience_ns = 0;
		jobs.moves++;
	}
}

/* Ranks poll their memory, less and less often while nothing changes. */
void one_sided_step(struct job *job)
{
	uint64_t now_ns = daemons.sim->now_ns;

	if (job->game == GAME_AWAITED)
		await_players(job);
	if (job->game == GAME_ON)
		play(job);
	if (job->turn_ns <= now_ns || !job->patience_ns) {
		job->patience_ns = CLAMP(2 * job->patience_ns, LEAST_PATIENCE_NS, MOST_PATIENCE_NS);
		job->turn_ns = now_ns + job->patience_ns;
	}
	if (job->game < GAME_WON)
		return;
	for_each_process(process, job)
		if (process->state == PROCESS_RUNS && daemon_of(process)->state != DAEMON_UPGRADES)
			process_exit(process, true);
}

void one_sided_check_ended(const struct job *job)
{
	/* Ranks may all have left before the rules had seen the last of their work. */
	for (int turns = 0; job->game == GAME_ON && !game_take_turns(); turns++)
		sim_check(daemons.sim, turns < LAST_TURNS, "ranks left with calls unfinished");
	if (job->game != GAME_LOST) {
		game_check_finished();
		tally_add(TALLY_ONE_SIDED, game.move_count);
		tally_add(TALLY_ON_DEVICE, job->has_gpus ? game.move_count : 0);
		return;
	}
	for (const struct player *player = game.players; player < game.players + game.ranks;
	     player++)
		sim_check(daemons.sim, is_overwritten(player->domain.memory, player->bytes),
			  "a window was written after the daemon had let go");
}
