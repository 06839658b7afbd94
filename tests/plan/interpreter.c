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
	uint8_t phase, owner; /* in the network phase, the owner is a strand */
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
	uint32_t blocked;	     /* strands */
	uint32_t blocked_at[FOREST_MAX_TREES];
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
	/* Where the forest may change, a round leaves the network phase once every member has it.
	 */
	uint32_t committed;
	uint32_t switches, switch_round; /* still to come, and the earliest round for the next */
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

static bool is_owned(const struct interpreter *in, struct action action)
{
	return in->s->plans[action.site].owners[action.phase];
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

static void enter_network(struct interpreter *in, struct action action)
{
	const struct plan *plan = &in->s->plans[action.site];

	arm(in, action);
	for (; action.owner < plan->strand_count; action.owner++) {
		round_of(in, action)->unfinished[PHASE_NETWORK]++;
		action.step = plan->strand_start[action.owner];
		enable(in, ACTIVITY_PROGRAM, action);
	}
}

static void enter(struct interpreter *in, uint32_t site, enum phase phase, uint32_t round)
{
	const struct plan *plan = &in->s->plans[site];
	struct action action = { .site = site, .round = round, .phase = phase };
	uint32_t *unfinished = &round_of(in, action)->unfinished[phase];

	if (phase == PHASE_LOAD)
		memory_admit_round(in->memory, site, round);
	if (is_owned(in, action)) {
		for_each_bit(owner, plan->owners[phase]) {
			++*unfinished;
			action.owner = (uint8_t)owner;
			if (in->sites[site].owner_rounds[phase][owner] == round)
				enable(in, ACTIVITY_LOCAL, action);
		}
	} else if (phase == PHASE_NETWORK) {
		enter_network(in, action);
	} else if (plan->steps[phase].count) {
		++*unfinished;
		enable(in, ACTIVITY_LOCAL, action);
	}
}

static bool may_leave(const struct interpreter *in, uint32_t site, enum phase phase, uint32_t round)
{
	const struct site_state *state = &in->sites[site];

	if (phase == PHASE_NETWORK && in->s->switches && site < in->s->topology->sites)
		return round < in->committed;
	return round < state->entered[phase] && !state->rounds[round].unfinished[phase];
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
			while (may_leave(in, site, phase, state->through[phase]))
				state->through[phase]++;
		}
	} while (retired != state->through[PHASE_STORE]);
}

static bool can_commit(const struct interpreter *in)
{
	for (uint32_t site = 0; site < in->s->topology->sites; site++)
		if (in->committed >= in->sites[site].entered[PHASE_NETWORK] ||
		    in->sites[site].rounds[in->committed].unfinished[PHASE_NETWORK])
			return false;
	return true;
}

static void finish(struct interpreter *in, struct action action)
{
	if (--round_of(in, action)->unfinished[action.phase])
		return;
	advance(in, action.site);
	while (in->s->switches && can_commit(in)) {
		in->committed++;
		for (uint32_t site = 0; site < in->s->topology->sites; site++)
			advance(in, site);
	}
}

static void finish_transfer(struct interpreter *in, struct action action)
{
	struct round *round = round_of(in, action);

	transfer_of(in, action)->done = true;
	for_each_bit(strand, round->blocked) {
		action.owner = (uint8_t)strand;
		action.step = round->blocked_at[strand];
		enable(in, ACTIVITY_PROGRAM, action);
	}
	round->blocked = 0;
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

	for (uint32_t i = in->s->plans[wait.site].strand_start[wait.owner]; i < wait.step; i++)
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
	if (is_owned(in, action) &&
	    ++state->owner_rounds[action.phase][action.owner] < state->entered[action.phase])
		enable(in, ACTIVITY_LOCAL, next);
	finish(in, action);
}

static bool run_step(struct interpreter *in, enum activity activity, struct action action)
{
	const struct step_list *steps = steps_of(in, action);
	uint32_t end = action.phase == PHASE_NETWORK
			       ? in->s->plans[action.site].strand_start[action.owner + 1]
			       : steps->count;
	bool good = true;

	while (is_owned(in, action) && action.step < steps->count &&
	       steps->items[action.step].owner != action.owner)
		action.step++;
	if (action.step == end) {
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
		round_of(in, action)->blocked |= 1U << action.owner;
		round_of(in, action)->blocked_at[action.owner] = action.step;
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

static size_t transfer_count(const struct plan *plan)
{
	return (size_t)plan->rounds * plan->steps[PHASE_NETWORK].count;
}

static void make_transfers(struct interpreter *in)
{
	for (uint32_t site = 0; site < scenario_ends(in->s); site++)
		in->sites[site].transfers =
			calloc(transfer_count(&in->s->plans[site]) + 1, sizeof(struct transfer));
}

static void free_transfers(struct interpreter *in)
{
	for (uint32_t site = 0; site < scenario_ends(in->s); site++) {
		struct transfer *transfers = in->sites[site].transfers;

		for (size_t i = 0; transfers && i < transfer_count(&in->s->plans[site]); i++)
			free(transfers[i].copy);
		free(transfers);
		in->sites[site].transfers = NULL;
	}
}

/* A member keeps what its ranks have done. A relay keeps nothing. */
static void rewind_site(struct interpreter *in, uint32_t site)
{
	struct site_state *state = &in->sites[site];

	for (uint32_t round = in->committed; round < in->s->plans[site].rounds; round++)
		state->rounds[round].unfinished[PHASE_NETWORK] = state->rounds[round].blocked = 0;
	state->entered[PHASE_NETWORK] = in->committed;
	for (enum phase phase = 0; site >= in->s->topology->sites && phase < PHASES; phase++)
		state->entered[phase] = state->through[phase] = in->committed;
}

static bool switch_forest(struct interpreter *in)
{
	for (enum activity i = 0; i < ACTIVITIES; i++)
		if (i != ACTIVITY_LOCAL)
			in->pools[i].count = 0;
	memory_cancel_sends(in->memory);
	free_transfers(in);
	if (!in->s->switch_forest(in->s))
		return false;
	make_transfers(in);
	for (uint32_t site = 0; site < scenario_ends(in->s); site++) {
		rewind_site(in, site);
		advance(in, site);
	}
	in->switches--;
	in->switch_round =
		in->committed + (uint32_t)draw(in, in->s->plans[0].rounds - in->committed);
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
		if (good && in->switches && in->committed >= in->switch_round && !draw(in, 64))
			good = switch_forest(in);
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
	uint32_t sites = scenario_ends(in->s);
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

bool interpret(struct scenario *s, uint64_t *digest)
{
	uint32_t sites = scenario_ends(s);
	struct interpreter in = { .s = s,
				  .memory = memory_new(s),
				  .sites = calloc(sites, sizeof(*in.sites)) };
	bool good;

	in.eager_halves = draw(&in, 3);
	in.newest_eighths = draw(&in, 2) * 7;
	for (enum activity i = 0; i < ACTIVITIES; i++)
		in.pools[i].odds = BIT(8 * draw(&in, 3));
	in.switches = s->switches;
	in.switch_round = s->switches ? (uint32_t)draw(&in, s->plans[0].rounds) : 0;
	for (uint32_t site = 0; site < sites; site++)
		in.sites[site].rounds = calloc(s->plans[site].rounds, sizeof(struct round));
	make_transfers(&in);
	good = run_sites(&in) && memory_verify(in.memory, digest);
	free_transfers(&in);
	for (uint32_t site = 0; site < sites; site++)
		free(in.sites[site].rounds);
	for (enum activity i = 0; i < ACTIVITIES; i++)
		free(in.pools[i].actions);
	free(in.sites);
	memory_free(in.memory);
	return good;
}
