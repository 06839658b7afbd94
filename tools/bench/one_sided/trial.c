#include "tools/bench/one_sided/trial.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/bench/one_sided/report.h"
#include "tools/cli.h"

/* Under pressure, ranks meet about this often to agree whether to go on. */
#define SPELL_NS (100 * NS_PER_MS)

int trial_explain(struct trial *trial, int result, const char *text)
{
	if (result >= 0 || atomic_exchange(&trial->has_explained, true))
		return result;
	/* The calls of device.h leave no text. */
	if (trial->dev.size && rail_dev_error(&trial->dev) < 0)
		rail_rma_check(trial->rma);
	cli_error("rank %u: %s", trial->rank, text ? text : rail_last_error());
	return result;
}

static int hire(struct trial *trial, uint64_t bytes)
{
	const struct trial_settings *settings = &trial->settings->trial;

	trial->workers = calloc(settings->threads, sizeof(*trial->workers));
	if (!trial->workers)
		return trial_explain(trial, -ENOMEM, "out of memory");
	for (uint32_t index = 0; index < settings->threads; index++) {
		struct worker *worker = &trial->workers[index];

		worker->trial = trial;
		worker->index = index;
		worker->context = index % (uint32_t)settings->contexts;
		worker->seat = index / (uint32_t)settings->contexts;
		worker->offset = index * bytes;
		worker->memory = (char *)trial->memory + worker->offset;
		worker->pattern.rank = (int)trial->rank;
		worker->pattern.ranks = (int)trial->ranks;
		worker->pattern.round = (uint64_t)index << 32;
	}
	return 0;
}

int trial_open(struct trial *trial, uint64_t bytes)
{
	const struct trial_settings *settings = &trial->settings->trial;
	uint32_t seats = (uint32_t)div_round_up(settings->threads, settings->contexts);
	bool is_barrier = settings->kind == TRIAL_BARRIER;
	const rail_rma_options options = {
		.size = sizeof(options),
		.contexts = (uint32_t)settings->contexts,
		.signals = is_barrier ? 0 : seats * WORKER_SIGNALS,
		.barriers = is_barrier ? seats : 0,
		.ring_entries = (uint32_t)settings->ring_entries,
	};
	uint64_t each = round_up(MAX(bytes, 1), CACHE_LINE), all = each * settings->threads;
	int r = rail_mem_alloc(trial->client, all, RAIL_MEM_HOST, &trial->memory);

	if (r >= 0)
		r = rail_rma_create(trial->comm, &options, &trial->rma);
	if (r >= 0)
		r = rail_window_create(trial->rma, trial->memory, all, &trial->window);
	if (r >= 0 && settings->uses_device_header) {
		rail_dev dev = { .size = sizeof(dev) };

		r = rail_rma_arm(trial->rma, &dev);
		if (r >= 0)
			trial->dev = dev;
	}
	return r < 0 ? r : hire(trial, each);
}

static void trial_close(struct trial *trial)
{
	if (trial->dev.size)
		rail_rma_disarm(trial->rma);
	if (trial->rma)
		rail_rma_destroy(trial->rma);
	rail_mem_free(trial->client, trial->memory);
	free(trial->workers);
	trial->dev.size = 0;
	trial->rma = NULL;
	trial->memory = NULL;
	trial->workers = NULL;
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct trial *trial = worker->trial;

	worker->result = trial_explain(trial, trial->step(worker, trial->iterations), NULL);
	/* A refusal fails nothing, and would leave the other threads waiting. */
	if (worker->result < 0)
		rail_comm_abort(trial->comm);
	return NULL;
}

static int take_step(struct trial *trial, trial_step *step, uint64_t iterations, uint64_t *took_ns)
{
	int r = rail_barrier(trial->comm, NULL, NULL);
	uint64_t start_ns = clock_now_ns(), started = 1;

	if (r < 0)
		return r;
	trial->step = step;
	trial->iterations = iterations;
	while (started < trial->settings->trial.threads && r >= 0) {
		struct worker *worker = &trial->workers[started];

		r = -pthread_create(&worker->thread, NULL, work, worker);
		started += r >= 0;
	}
	if (trial_explain(trial, r, "cannot start another thread; lower -t") < 0)
		rail_comm_abort(trial->comm);
	work(&trial->workers[0]);
	for (uint64_t index = 0; index < started; index++) {
		if (index)
			pthread_join(trial->workers[index].thread, NULL);
		r = MIN(r, trial->workers[index].result);
	}
	*took_ns += clock_now_ns() - start_ns;
	return r;
}

int trial_each(struct trial *trial, trial_step *step, uint64_t iterations)
{
	uint64_t took_ns = 0;

	return take_step(trial, step, iterations, &took_ns);
}

int trial_time(struct trial *trial, trial_step *step, uint64_t iterations)
{
	return take_step(trial, step, iterations, &trial->workers[0].tally.elapsed_ns);
}

int trial_warm_up(struct trial *trial, trial_step *step)
{
	int r = trial_each(trial, step, trial->settings->warmups);

	for (uint64_t index = 0; index < trial->settings->trial.threads; index++) {
		struct tally *tally = &trial->workers[index].tally;

		*tally = (struct tally){ .wrong = tally->wrong };
	}
	return r;
}

int trial_press(struct trial *trial, int (*run)(void *context, uint64_t iterations), void *context)
{
	uint64_t left = trial->settings->iterations, spell = 1, spent_ns = 0;
	uint64_t start_ns = clock_now_ns();
	int r = 0;

	while (r >= 0 && left && spent_ns < trial->settings->trial.pressure_s * NS_PER_S) {
		uint64_t before_ns = spent_ns;

		spell = MIN(spell, left);
		left -= spell;
		r = run(context, spell);
		spent_ns = clock_now_ns() - start_ns;
		if (r >= 0)
			r = rail_allreduce(trial->comm, &spent_ns, &spent_ns, 1, RAIL_U64, RAIL_MAX,
					   NULL, NULL);
		if (spent_ns - before_ns < SPELL_NS || spell < 4)
			spell *= 2;
	}
	return r;
}

static int time_again(void *context, uint64_t iterations)
{
	struct trial *trial = context;

	return trial_time(trial, trial->step, iterations);
}

int trial_press_each(struct trial *trial, trial_step *step)
{
	trial->step = step;
	return trial_press(trial, time_again, trial);
}

int trial_report(struct trial *trial, const char *name, uint64_t size, struct tally *tally)
{
	int r;

	trial->saw_wrong |= tally->wrong > 0;
	r = tally_share(tally, trial->comm);
	if (r < 0)
		return r;
	trial->any_wrong |= tally->wrong || trial->saw_wrong;
	if (trial->rank == 0)
		report_tally(trial->report, name, size, tally);
	memset(tally, 0, sizeof(*tally));
	return 0;
}

int trial_report_each(struct trial *trial, const char *name, uint64_t size)
{
	struct tally *sum = &trial->workers[0].tally;

	for (uint64_t index = 1; index < trial->settings->trial.threads; index++) {
		tally_merge(sum, &trial->workers[index].tally);
		memset(&trial->workers[index].tally, 0, sizeof(*sum));
	}
	return trial_report(trial, name, size, sum);
}

rail_notify worker_notify(const struct worker *worker, enum worker_signal signal, uint64_t add)
{
	uint32_t id = worker->seat * WORKER_SIGNALS + signal;

	return worker->trial->settings->trial.is_strong ? rail_strong(id, add) : rail_weak(id, add);
}

int worker_await(struct worker *worker, enum worker_signal signal, uint64_t gain)
{
	uint32_t id = worker->seat * WORKER_SIGNALS + signal;
	uint64_t expected = worker->expected[signal] += gain, seen = 0;
	int r = WORKER_CALL(worker, signal_wait, id, expected, 64);

	if (r >= 0)
		r = WORKER_CALL(worker, signal_read, id, &seen);
	if (r >= 0 && worker->trial->settings->checks)
		worker->tally.wrong += seen != expected;
	return r;
}

static int run_once(struct trial *trial, int (*run)(struct trial *trial))
{
	int r = trial_explain(trial, run(trial), NULL);

	trial_close(trial);
	return r;
}

/* A barrier keeps the kind of its first use, so each kind has a domain of its own. */
static int run_barriers(struct trial *trial)
{
	const struct trial_settings *settings = &trial->settings->trial;
	bool has_collective = settings->threads == 1 && settings->team == RAIL_TEAM_WORLD;
	int r = 0;

	for (trial->variant = 0; trial->variant < BARRIER_KINDS && r >= 0; trial->variant++)
		if ((settings->barrier_kind == trial->variant ||
		     settings->barrier_kind == BARRIER_KINDS) &&
		    (trial->variant != BARRIER_COLLECTIVE || has_collective))
			r = run_once(trial, barrier_trial);
	return r;
}

int trial_run(struct trial *trial)
{
	switch (trial->settings->trial.kind) {
	case TRIAL_PUT:
		return run_once(trial, put_trial);
	case TRIAL_SIGNAL:
		return run_once(trial, signal_trial);
	case TRIAL_MOE:
		return moe_trial(trial);
	default:
		return run_barriers(trial);
	}
}
