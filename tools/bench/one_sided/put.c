/*
 * bench put: puts that each carry a signal. Partners trade single puts for the percentiles, and
 * then one streams to the other for the rate.
 */
#include "base/clock.h"
#include "tools/bench/one_sided/trial.h"

/* A thread's puts go round this many places, or as many as fit in this span. */
#define MOST_PLACES 1024
#define SPAN_BYTES (256 * KIB)
#define STREAM_PUTS (4 * MIB)
#define STREAM_BYTES GIB

static uint64_t places_of(const struct trial *trial)
{
	return CLAMP(SPAN_BYTES / MAX(trial->size, 1), 1, MOST_PLACES);
}

/* A thread's memory is what it sends, and then what it receives. */
static uint64_t half_of(const struct trial *trial)
{
	return round_up(MAX(trial->settings->max_bytes, SPAN_BYTES), CACHE_LINE);
}

static uint64_t elements_in(const struct worker *worker, uint64_t places)
{
	return places * worker->trial->size / rail_type_size(worker->pattern.type);
}

static struct stretch outgoing(const struct worker *worker, uint64_t places)
{
	const struct trial *trial = worker->trial;

	return (struct stretch){ worker->memory, elements_in(worker, places), (int)trial->rank, 0 };
}

static struct stretch incoming(const struct worker *worker, uint64_t places, uint32_t sender)
{
	const struct trial *trial = worker->trial;

	return (struct stretch){ worker->memory + half_of(trial), elements_in(worker, places),
				 (int)sender, 0 };
}

static int post_puts(struct worker *worker, uint32_t peer, uint64_t count)
{
	const struct trial *trial = worker->trial;
	const rail_notify notify = worker_notify(worker, SIGNAL_DATA, 1);
	const uint64_t size = trial->size, span = places_of(trial) * size;
	const uint64_t from = worker->offset, to = from + half_of(trial);
	const rail_window window = trial->window;
	int r = 0;

	for (uint64_t at = 0; count && r >= 0; count--) {
		r = WORKER_CALL(worker, put, rail_in_world(peer), rail_at(window, to + at),
				rail_at(window, from + at), size, notify);
		at = at + size < span ? at + size : 0;
	}
	return r;
}

static int answer(struct worker *worker, uint32_t peer)
{
	return WORKER_CALL(worker, signal, rail_in_world(peer),
			   worker_notify(worker, SIGNAL_ANSWER, 1));
}

static void count_puts(struct worker *worker, uint64_t count)
{
	worker->tally.messages += count;
	worker->tally.bytes += count * worker->trial->size;
}

static int trade(struct worker *worker, uint64_t iterations)
{
	uint32_t partner = trial_partner(worker->trial);
	bool leads = trial_leads(worker->trial);
	int r = 0;

	for (; iterations && r >= 0; iterations--) {
		uint64_t start_ns = leads ? clock_now_ns() : 0;

		if (leads)
			r = post_puts(worker, partner, 1);
		if (r >= 0)
			r = worker_await(worker, SIGNAL_DATA, 1);
		if (leads)
			tally_sample(&worker->tally, (clock_now_ns() - start_ns) / 2);
		else if (r >= 0)
			r = post_puts(worker, partner, 1);
	}
	return r;
}

/* Ends when the partner has seen the signal of every put. */
static int produce(struct worker *worker, uint64_t count)
{
	const struct trial *trial = worker->trial;
	uint32_t partner = trial_partner(trial);
	int r = post_puts(worker, partner, count);

	count_puts(worker, count);
	if (r >= 0)
		r = rail_send(trial->comm, NULL, 0, RAIL_U8, (int)partner, worker->index, NULL,
			      NULL);
	return r < 0 ? r : worker_await(worker, SIGNAL_ANSWER, 1);
}

/*
 * A thread that waited on the signal would keep a CPU busy, and the signal's cache line too. So it
 * sleeps in a receive until all is posted. The producer's waits are the ones that time out.
 */
static int consume(struct worker *worker, uint64_t count)
{
	const rail_options patient = { .size = sizeof(patient), .timeout_ns = RAIL_NO_TIMEOUT };
	const struct trial *trial = worker->trial;
	uint32_t partner = trial_partner(trial);
	int r = rail_recv(trial->comm, NULL, 0, RAIL_U8, (int)partner, worker->index, &patient,
			  NULL);

	if (r >= 0)
		r = worker_await(worker, SIGNAL_DATA, count);
	return r < 0 ? r : answer(worker, partner);
}

static int renew(struct worker *worker, uint64_t places)
{
	worker->pattern.round++;
	pattern_fill(&worker->pattern, outgoing(worker, places));
	pattern_spoil(&worker->pattern, incoming(worker, places, trial_partner(worker->trial)));
	return 0;
}

static int check_stream(struct worker *worker, uint64_t places)
{
	if (!trial_leads(worker->trial))
		worker->tally.wrong += pattern_count_wrong(
			&worker->pattern, incoming(worker, places, trial_partner(worker->trial)));
	return 0;
}

/* Sends fresh data to each place of one peer, and checks another's as soon as its signals say. */
static int burst(struct worker *worker)
{
	const struct trial *trial = worker->trial;
	uint32_t distance = 1 + (trial->ranks / 2 - 1 + worker->index) % (trial->ranks - 1);
	uint32_t receiver = (trial->rank + distance) % trial->ranks;
	uint32_t sender = (trial->rank + trial->ranks - distance) % trial->ranks;
	uint64_t places = places_of(trial);
	int r;

	worker->pattern.round++;
	pattern_fill(&worker->pattern, outgoing(worker, places));
	r = post_puts(worker, receiver, places);
	if (r >= 0)
		r = worker_await(worker, SIGNAL_DATA, places);
	if (r < 0)
		return r;
	worker->tally.wrong +=
		pattern_count_wrong(&worker->pattern, incoming(worker, places, sender));
	r = answer(worker, sender);
	return r < 0 ? r : worker_await(worker, SIGNAL_ANSWER, 1);
}

static int check(struct worker *worker, uint64_t iterations)
{
	int r = 0;

	while (iterations-- && r >= 0)
		r = burst(worker);
	return r;
}

static int press(struct worker *worker, uint64_t iterations)
{
	int r = 0;

	while (iterations-- && r >= 0) {
		uint64_t start_ns = clock_now_ns();

		r = burst(worker);
		tally_sample(&worker->tally, clock_now_ns() - start_ns);
		count_puts(worker, places_of(worker->trial));
	}
	return r;
}

static int measure_puts(struct trial *trial)
{
	const struct settings *settings = trial->settings;
	uint64_t count = settings->trial.messages, places;
	int r = trial_warm_up(trial, trade);

	if (!count)
		count = CLAMP(STREAM_BYTES / MAX(trial->size, 1), 1, STREAM_PUTS);
	places = MIN(count, places_of(trial));
	if (r >= 0)
		r = trial_each(trial, trade, settings->iterations);
	if (r >= 0)
		r = trial_each(trial, check, settings->checks);
	/* The barrier before each step keeps these from meeting a transfer of the last one. */
	if (r >= 0)
		r = trial_each(trial, renew, places);
	if (r >= 0)
		r = trial_time(trial, trial_leads(trial) ? produce : consume, count);
	return r < 0 || !settings->checks ? r : trial_each(trial, check_stream, places);
}

static int press_puts(struct trial *trial)
{
	int r = trial_warm_up(trial, trade);

	return r < 0 ? r : trial_press_each(trial, press);
}

int put_trial(struct trial *trial)
{
	const struct settings *settings = trial->settings;
	int r = trial_open(trial, 2 * half_of(trial));

	for (trial->size = settings->min_bytes; trial->size <= settings->max_bytes && r >= 0;
	     trial->size = settings_next_size(settings, trial->size)) {
		for (uint64_t index = 0; index < settings->trial.threads; index++)
			trial->workers[index].pattern.type = trial->size % 8 ? RAIL_U8 : RAIL_U64;
		r = settings->trial.pressure_s ? press_puts(trial) : measure_puts(trial);
		if (r >= 0)
			r = trial_report_each(trial, "put", trial->size);
	}
	return r;
}
