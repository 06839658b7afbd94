/* bench signal: a signal to the partner, and its answer. */
#include "base/clock.h"
#include "tools/bench/one_sided/trial.h"

static int round_trips(struct worker *worker, uint64_t iterations)
{
	rail_peer partner = rail_in_world(trial_partner(worker->trial));
	bool leads = trial_leads(worker->trial);
	int r = 0;

	worker->tally.messages += iterations;
	for (; iterations && r >= 0; iterations--) {
		/* The amount changes, so that a stale or repeated add shows. */
		uint64_t add = 1 + iterations % 251, start_ns = leads ? clock_now_ns() : 0;
		rail_notify notify = worker_notify(worker, SIGNAL_DATA, add);

		if (leads)
			r = WORKER_CALL(worker, signal, partner, notify);
		if (r >= 0)
			r = worker_await(worker, SIGNAL_DATA, add);
		if (leads)
			tally_sample(&worker->tally, clock_now_ns() - start_ns);
		else if (r >= 0)
			r = WORKER_CALL(worker, signal, partner, notify);
	}
	return r;
}

int signal_trial(struct trial *trial)
{
	int r = trial_open(trial, 0);

	if (r >= 0)
		r = trial_warm_up(trial, round_trips);
	if (r >= 0 && trial->settings->trial.pressure_s)
		r = trial_press_each(trial, round_trips);
	else if (r >= 0)
		r = trial_time(trial, round_trips, trial->settings->iterations);
	return r < 0 ? r : trial_report_each(trial, "signal", 0);
}
