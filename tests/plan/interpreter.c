#include "tests/plan/interpreter.h"

#include "tests/plan/memory.h"

/* Each run favours some of these heavily, so that rare orders are common: data that lands at the
 * last moment, or at the first, and rounds that overtake each other. */
enum activity {
	ACTIVITY_LOCAL,
	ACTIVITY_PROGRAM,
	ACTIVITY_LANDING,
	ACTIVITY_ACKNOWLEDGING,
	ACTIVITIES,
};

/* Something that can happen next: a step of a round, or the next stage of a send. */
struct action {
	uint32_t site, round, step;
	uint8_t phase, owner;
};

struct pool {
	struct action *actions;
	size_t count, capacity;
	uint64_t odds;
};

struct transfer {
	bool done;
	bool offered;	    /* a receive whose send has started */
	uint32_t send_step; /* and which that is */
	bool eager;	    /* a send that was copied at once */
	struct cell *copy;
};

struct round {
	uint32_t unfinished[PHASES]; /* programs, owners and transfers */
	bool blocked;
	uint32_t blocked_at;
};

struct site_state {
	uint32_t entered[PHASES], through[PHASES];
	uint32_t owner_rounds[PHASES][SITE_MAX_RANKS]; /* that each owner has finished */
	struct round *rounds;
	struct transfer *transfers; /* by round, then by network step */
};

struct interpreter {
	struct scenario *s;
	struct memory *memory;
	struct site_state *sites;
	struct pool pools[ACTIVITIES];
	uint64_t eager_halves, newest_eighths;
};

static uint64_t draw(struct interpreter *in, uint64_t bound)
{
	return random_below(&in->s->random, bound);
}

static void enable(struct interpreter *in, enum activity activity, struct action action)
{
	struct pool *pool = &in->pools[activity];

	if (pool->count == pool->capacity) {
		struct action *actions;

		pool->capacity = MAX(2 * pool->capacity, 64);
		actions = reallocarray(pool->actions, pool->capacity, sizeof(action));
		if (!actions)
			abort();
		pool->actions = actions;
	}
	pool->actions[pool->count++] = action;
}

static const struct step_list *steps_of(const struct interpreter *in, struct action action)
{
	return &in->s->plans[action.site].steps[action.phase];
}

static struct turn turn_of(const struct interpreter *in, struct action action)
{
	return (struct turn){ action.site, action.round,
			      &steps_of(in, action)->items[action.step] };
}

static struct round *round_of(const struct interpreter *in, struct action action)
{
	return &in->sites[action.site].rounds[action.round];
}

static struct transfer *transfer_of(const struct interpreter *in, struct action action)
{
	return &in->sites[action.site]
			.transfers[(size_t)action.round * steps_of(in, action)->count +
				   action.step];
}

static bool is_owned(enum phase phase)
{
	return phase == PHASE_LOAD || phase == PHASE_STORE;
}

/* From here on the round's receives take data, wherever they stand in the program. */
static void arm(struct interpreter *in, struct action action)
{
	for (; action.step < steps_of(in, action)->count; action.step++) {
		const struct step *step = turn_of(in, action).step;
		struct transfer *transfer = transfer_of(in, action);

		transfer->done = (step->kind != STEP_SEND && step->kind != STEP_RECV) ||
				 !step_in_round(&in->s->plans[action.site], step, action.round);
		round_of(in, action)->unfinished[PHASE_NETWORK] += !transfer->done;
		if (!transfer->done && transfer->offered)
			enable(in, ACTIVITY_LANDING, action);
	}
}

static void enter(struct interpreter *in, uint32_t site, enum phase phase, uint32_t round)
{
	const struct plan *plan = &in->s->plans[site];
	struct action action = { .site = site, .round = round, .phase = phase };
	uint32_t *unfinished = &round_of(in, action)->unfinished[phase];

	if (phase == PHASE_LOAD)
		memory_admit_round(in->memory, site, round);
	if (is_owned(phase)) {
		for_each_bit(owner, phase == PHASE_LOAD ? plan->loaders : plan->storers) {
			++*unfinished;
			action.owner = (uint8_t)owner;
			if (in->sites[site].owner_rounds[phase][owner] == round)
				enable(in, ACTIVITY_LOCAL, action);
		}
	} else if (plan->steps[phase].count) {
		++*unfinished;
		enable(in, phase == PHASE_NETWORK ? ACTIVITY_PROGRAM : ACTIVITY_LOCAL, action);
		if (phase == PHASE_NETWORK)
			arm(in, action);
	}
}

/* Rounds enter and leave each phase in order, though they may run in any order within it. */
static void advance(struct interpreter *in, uint32_t site)
{
	const struct plan *plan = &in->s->plans[site];
	struct site_state *state = &in->sites[site];
	uint32_t retired;

	do {
		retired = state->through[PHASE_STORE];
		for (enum phase phase = 0; phase < PHASES; phase++) {
			uint32_t admitted = phase == PHASE_LOAD
						    ? MIN(plan->rounds, retired + plan->depth)
						    : state->through[phase - 1];

			while (state->entered[phase] < admitted)
				enter(in, site, phase, state->entered[phase]++);
			while (state->through[phase] < state->entered[phase] &&
			       !state->rounds[state->through[phase]].unfinished[phase])
				state->through[phase]++;
		}
	} while (retired != state->through[PHASE_STORE]);
}

static void finish(struct interpreter *in, struct action action)
{
	if (!--round_of(in, action)->unfinished[action.phase])
		advance(in, action.site);
}

static void finish_transfer(struct interpreter *in, struct action action)
{
	struct round *round = round_of(in, action);

	transfer_of(in, action)->done = true;
	if (round->blocked) {
		round->blocked = false;
		action.step = round->blocked_at;
		enable(in, ACTIVITY_PROGRAM, action);
	}
	finish(in, action);
}

static bool offer(struct interpreter *in, struct action send)
{
	struct turn turn = turn_of(in, send);
	struct transfer *transfer = transfer_of(in, send);
	const struct plan *theirs = &in->s->plans[turn.step->peer];
	int index = plan_find_receive(theirs, send.site, turn.step->tag);
	struct action receive = { turn.step->peer, send.round, (uint32_t)index, PHASE_NETWORK, 0 };

	if (index < 0 || send.round >= theirs->rounds)
		return scenario_fail(in->s, "site %u sends what nobody receives", send.site);
	transfer->eager = draw(in, 2) < in->eager_halves;
	if (!memory_offer(in->memory, turn, transfer->eager ? &transfer->copy : NULL))
		return false;
	transfer_of(in, receive)->offered = true;
	transfer_of(in, receive)->send_step = send.step;
	if (receive.round < in->sites[receive.site].entered[PHASE_NETWORK])
		enable(in, ACTIVITY_LANDING, receive);
	if (transfer->eager)
		finish_transfer(in, send);
	return true;
}

static bool land(struct interpreter *in, struct action receive)
{
	struct action send = { turn_of(in, receive).step->peer, receive.round,
			       transfer_of(in, receive)->send_step, PHASE_NETWORK, 0 };
	const struct transfer *sent = transfer_of(in, send);

	if (!memory_land(in->memory, turn_of(in, send), sent->copy, turn_of(in, receive)))
		return false;
	if (!sent->eager)
		enable(in, ACTIVITY_ACKNOWLEDGING, send);
	finish_transfer(in, receive);
	return true;
}

static bool must_wait(const struct interpreter *in, struct action wait)
{
	const struct step *steps = steps_of(in, wait)->items;
	const struct transfer *transfers = transfer_of(in, wait) - wait.step;

	for (uint32_t i = 0; i < wait.step; i++)
		if (!transfers[i].done &&
		    (steps[i].kind == STEP_RECV || steps[wait.step].kind == STEP_WAIT_ALL))
			return true;
	return false;
}

static void finish_steps(struct interpreter *in, struct action action)
{
	struct site_state *state = &in->sites[action.site];
	struct action next = { action.site, action.round + 1, 0, action.phase, action.owner };

	/* An owner takes its rounds one after another. */
	if (is_owned(action.phase) &&
	    ++state->owner_rounds[action.phase][action.owner] < state->entered[action.phase])
		enable(in, ACTIVITY_LOCAL, next);
	finish(in, action);
}

static bool run_step(struct interpreter *in, enum activity activity, struct action action)
{
	const struct step_list *steps = steps_of(in, action);
	bool good = true;

	while (is_owned(action.phase) && action.step < steps->count &&
	       steps->items[action.step].owner != action.owner)
		action.step++;
	if (action.step == steps->count) {
		finish_steps(in, action);
		return true;
	}
	switch (steps->items[action.step].kind) {
	case STEP_SEND:
		good = transfer_of(in, action)->done || offer(in, action);
		break;
	case STEP_RECV:
		break;
	case STEP_WAIT:
	case STEP_WAIT_ALL:
		if (!must_wait(in, action))
			break;
		round_of(in, action)->blocked = true;
		round_of(in, action)->blocked_at = action.step;
		return true;
	default:
		good = memory_compute(in->memory, turn_of(in, action));
	}
	action.step++;
	enable(in, activity, action);
	return good;
}

/* False when nothing can happen. */
static bool choose(struct interpreter *in, enum activity *activity, struct action *action)
{
	uint64_t total = 0, ticket;
	struct pool *pool;
	size_t index;

	for (enum activity i = 0; i < ACTIVITIES; i++)
		total += in->pools[i].count ? in->pools[i].odds : 0;
	if (!total)
		return false;
	ticket = draw(in, total);
	for (pool = in->pools; !pool->count || ticket >= pool->odds; pool++)
		ticket -= pool->count ? pool->odds : 0;
	index = draw(in, 8) < in->newest_eighths ? pool->count - 1 : draw(in, pool->count);
	*activity = (enum activity)(pool - in->pools);
	*action = pool->actions[index];
	pool->actions[index] = pool->actions[--pool->count];
	return true;
}

static bool run_until_idle(struct interpreter *in)
{
	enum activity activity;
	struct action action;
	bool good = true;

	while (good && choose(in, &activity, &action)) {
		if (activity == ACTIVITY_LANDING)
			good = land(in, action);
		else if (activity == ACTIVITY_ACKNOWLEDGING)
			finish_transfer(in, action);
		else
			good = run_step(in, activity, action);
	}
	return good;
}

static bool is_done(const struct interpreter *in, uint32_t site)
{
	return in->sites[site].through[PHASE_STORE] == in->s->plans[site].rounds;
}

/* One site may post only once the others can do no more. In a barrier one always does. */
static bool run_sites(struct interpreter *in)
{
	uint32_t sites = in->s->topology->sites;
	bool barrier = in->s->signature.kind == OP_BARRIER;
	uint32_t late = (uint32_t)draw(in, barrier ? sites : 3 * sites);

	for (uint32_t site = 0; site < sites; site++)
		if (site != late)
			advance(in, site);
	if (!run_until_idle(in))
		return false;
	for (uint32_t site = 0; barrier && site < sites; site++)
		if (is_done(in, site))
			return scenario_fail(in->s,
					     "site %u leaves a barrier before site %u enters", site,
					     late);
	if (late < sites)
		advance(in, late);
	if (!run_until_idle(in))
		return false;
	for (uint32_t site = 0; site < sites; site++)
		if (!is_done(in, site))
			return scenario_fail(in->s, "a cycle: site %u is stuck in round %u", site,
					     in->sites[site].through[PHASE_STORE]);
	return true;
}

static size_t transfer_count(const struct plan *plan)
{
	return (size_t)plan->rounds * plan->steps[PHASE_NETWORK].count;
}

bool interpret(struct scenario *s, uint64_t *digest)
{
	uint32_t sites = s->topology->sites;
	struct interpreter in = { .s = s,
				  .memory = memory_new(s),
				  .sites = calloc(sites, sizeof(*in.sites)) };
	bool good;

	in.eager_halves = draw(&in, 3);
	in.newest_eighths = draw(&in, 2) * 7;
	for (enum activity i = 0; i < ACTIVITIES; i++)
		in.pools[i].odds = BIT(8 * draw(&in, 3));
	for (uint32_t site = 0; site < sites; site++) {
		in.sites[site].rounds = calloc(s->plans[site].rounds, sizeof(struct round));
		in.sites[site].transfers =
			calloc(transfer_count(&s->plans[site]) + 1, sizeof(struct transfer));
	}
	good = run_sites(&in) && memory_verify(in.memory, digest);
	for (uint32_t site = 0; site < sites; site++) {
		for (size_t i = 0; i < transfer_count(&s->plans[site]); i++)
			free(in.sites[site].transfers[i].copy);
		free(in.sites[site].transfers);
		free(in.sites[site].rounds);
	}
	for (enum activity i = 0; i < ACTIVITIES; i++)
		free(in.pools[i].actions);
	free(in.sites);
	memory_free(in.memory);
	return good;
}
