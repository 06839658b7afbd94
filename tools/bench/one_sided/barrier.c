/* bench barrier --kind: bare barriers for the time, and then ones whose promise is checked. */
#include "base/clock.h"
#include "tools/bench/one_sided/trial.h"

#define ROUNDS_PER_CHECK 16

/*
 * A thread's memory is words: the latest round that it has entered, and then two rows with one for
 * each member. Rounds take the rows in turn, since a member may be one round ahead.
 */
static uint64_t word_for(const struct worker *worker, uint64_t round, uint32_t member)
{
	return 1 + round % 2 * worker->trial->ranks + member;
}

static rail_place place_of(const struct worker *worker, uint64_t word)
{
	return rail_at(worker->trial->window, worker->offset + word * sizeof(uint64_t));
}

static int meet(struct worker *worker, bool is_timed)
{
	const struct trial *trial = worker->trial;
	rail_team team = (rail_team)trial->settings->trial.team;
	rail_barrier_kind kind = (rail_barrier_kind)trial->variant;
	uint64_t start_ns = clock_now_ns();
	int r;

	if (trial->variant == BARRIER_COLLECTIVE)
		r = rail_barrier(trial->comm, NULL, NULL);
	else if (trial->dev.size)
		r = rail_dev_barrier(&trial->dev, worker->context, worker->seat, team, kind);
	else
		r = rail_team_barrier(trial->rma, worker->context, worker->seat, team, kind);
	if (is_timed) {
		tally_sample(&worker->tally, clock_now_ns() - start_ns);
		worker->tally.messages++;
	}
	return r;
}

/*
 * After a release barrier, what each member put before it is here. The others promise only that
 * every member has entered, so this rank fetches how far each has got.
 */
static int meet_and_check(struct worker *worker, bool is_timed)
{
	const struct trial *trial = worker->trial;
	rail_team team = (rail_team)trial->settings->trial.team;
	uint32_t members = (uint32_t)rail_team_size(trial->rma, team);
	uint32_t own = (uint32_t)rail_team_index(trial->rma, team);
	bool releases = trial->variant == RAIL_BARRIER_RELEASE;
	uint64_t *words = (uint64_t *)worker->memory, round = words[0] + 1;
	int r = 0;

	rail_store64(&words[0], round);
	for (uint32_t member = 0; releases && member < members && r >= 0; member++)
		r = WORKER_CALL(worker, put_value, rail_in_team(team, member),
				place_of(worker, word_for(worker, round, own)), round,
				sizeof(round), rail_quiet());
	if (r >= 0)
		r = meet(worker, is_timed);
	for (uint32_t member = 0; !releases && member < members && r >= 0; member++)
		r = WORKER_CALL(worker, get, rail_in_team(team, member),
				place_of(worker, word_for(worker, round, member)),
				place_of(worker, 0), sizeof(round), rail_quiet());
	if (r >= 0 && !releases)
		r = rail_flush(trial->rma, worker->context);
	for (uint32_t member = 0; member < members && r >= 0; member++)
		worker->tally.wrong += words[word_for(worker, round, member)] < round;
	return r;
}

static int repeat(struct worker *worker, uint64_t iterations,
		  int (*once)(struct worker *worker, bool is_timed), bool is_timed)
{
	int r = 0;

	while (iterations-- && r >= 0)
		r = once(worker, is_timed);
	return r;
}

static int time_bare(struct worker *worker, uint64_t iterations)
{
	return repeat(worker, iterations, meet, true);
}

static int check(struct worker *worker, uint64_t iterations)
{
	return repeat(worker, iterations, meet_and_check, false);
}

static int press(struct worker *worker, uint64_t iterations)
{
	return repeat(worker, iterations, meet_and_check, true);
}

static int measure_barriers(struct trial *trial)
{
	int r = trial_warm_up(trial, time_bare);

	if (r >= 0 && trial->settings->trial.pressure_s)
		return trial_press_each(trial, press);
	if (r >= 0)
		r = trial_time(trial, time_bare, trial->settings->iterations);
	return r < 0 ? r : trial_each(trial, check, trial->settings->checks * ROUNDS_PER_CHECK);
}

int barrier_trial(struct trial *trial)
{
	int r = trial_open(trial, (1 + 2 * (uint64_t)trial->ranks) * sizeof(uint64_t));

	if (r >= 0)
		r = measure_barriers(trial);
	return r < 0 ? r : trial_report_each(trial, barrier_kind_names[trial->variant], 0);
}
