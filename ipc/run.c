#include "ipc/run.h"

/* Bounds one refresh, for an observer that is far behind or a board that has been scribbled on. */
#define REFRESH_PASSES 64
#define CLAIM_TRIES 4

static void reset_phase(struct claimed_phase *phase, uint32_t ticket)
{
	/* Nobody wrote the marks unless a round was claimed. */
	if ((uint32_t)atomic_load_explicit(&phase->cursor, memory_order_relaxed))
		for (size_t i = 0; i < PLAN_MAX_DEPTH; i++)
			atomic_store_explicit(&phase->done[i], 0, memory_order_relaxed);
	atomic_store_explicit(&phase->cursor, (uint64_t)ticket << 32, memory_order_relaxed);
}

void run_board_reset(struct run_board *board, uint32_t ticket)
{
	reset_phase(&board->gather, ticket);
	reset_phase(&board->spread, ticket);
	atomic_store_explicit(&board->network_rounds, 0, memory_order_relaxed);
}

void run_marks_reset(struct run_marks *marks)
{
	atomic_store_explicit(&marks->loaded, 0, memory_order_relaxed);
	atomic_store_explicit(&marks->stored, 0, memory_order_relaxed);
	atomic_store_explicit(&marks->gathered, 0, memory_order_relaxed);
}

void run_begin(struct run *run, const struct plan *plan, struct run_board *board, uint32_t ticket,
	       char *scratch, uint64_t members, uint64_t mine)
{
	run->plan = plan;
	run->board = board;
	run->ticket = ticket;
	run->scratch = scratch;
	for (enum phase phase = 0; phase < PHASES; phase++)
		run->owed[phase] = mine & plan->owners[phase];
	run->mine = mine;
	memset(run->own_rounds, 0, sizeof(run->own_rounds));
	run->members = members;
	run->bound = false;
	run->unclaimable = plan->on_device;
	memset(run->through, 0, sizeof(run->through));
}

static struct claimed_phase *board_phase(const struct run *run, enum phase phase)
{
	return phase == PHASE_GATHER ? &run->board->gather : &run->board->spread;
}

static _Atomic uint32_t *own_mark(const struct run *run, uint64_t party, enum phase phase)
{
	struct run_marks *marks = run->parties[party].marks;

	return phase == PHASE_LOAD    ? &marks->loaded
	       : phase == PHASE_STORE ? &marks->stored
				      : &marks->gathered;
}

static uint32_t marked_rounds(const struct run *run, uint64_t party, enum phase phase)
{
	return run->mine & BIT(party) ? run->own_rounds[phase]
				      : atomic_load(own_mark(run, party, phase));
}

static uint64_t owners(const struct run *run, enum phase phase)
{
	return run->plan->owners[phase];
}

/* Rounds that may enter a phase. A round starts once the scratch that it inherits is free. */
static uint32_t admitted(const struct run *run, enum phase phase)
{
	if (phase != PHASE_LOAD)
		return run->through[phase - 1];
	return MIN(run->plan->rounds, run->through[PHASE_STORE] + run->plan->depth);
}

/* Each load pairs with the store that published the work, which is therefore visible. */
static uint32_t read_phase(const struct run *run, enum phase phase)
{
	uint32_t most = admitted(run, phase), rounds = run->through[phase];

	if (rounds == most || !run->plan->steps[phase].count)
		return most;
	if (phase == PHASE_NETWORK) {
		uint32_t published = atomic_load(&run->board->network_rounds);

		return CLAMP(published, rounds, most);
	}
	if (!owners(run, phase)) {
		while (rounds < most &&
		       atomic_load(&board_phase(run, phase)->done[rounds % PLAN_MAX_DEPTH]) >
			       rounds)
			rounds++;
		return rounds;
	}
	for_each_bit(party, owners(run, phase)) {
		uint32_t marked = marked_rounds(run, party, phase);

		most = MIN(most, marked);
	}
	return MAX(most, rounds);
}

bool run_refresh(struct run *run)
{
	bool moved = false;

	for (int pass = 0; pass < REFRESH_PASSES; pass++) {
		uint32_t retired = run->through[PHASE_STORE];

		for (enum phase phase = 0; phase < PHASES; phase++) {
			uint32_t rounds = read_phase(run, phase);

			moved |= rounds != run->through[phase];
			run->through[phase] = rounds;
		}
		if (retired == run->through[PHASE_STORE] || run_is_done(run))
			break;
	}
	return moved;
}

static int bind_buffer(struct site *site, uint32_t member, const struct buffer_ref *buffer,
		       uint64_t extent, char **at)
{
	if (!extent || *at || buffer->access != BUFFER_SHARED ||
	    (buffer_is_on_device(buffer) && site->self != SITE_DAEMON))
		return 0;
	return site->host->resolve(site, member, buffer, extent, at);
}

static int bind_all(struct site *site, struct run *run, uint32_t *culprit)
{
	for_each_bit(index, run->bound ? 0 : run->plan->members) {
		struct run_party *party = &run->parties[index];
		int r = bind_buffer(site, party->member, &party->input,
				    run->plan->input_extent[index], &party->input_at);

		if (r >= 0)
			r = bind_buffer(site, party->member, &party->output,
					run->plan->output_extent[index], &party->output_at);
		if (r < 0) {
			*culprit = party->member;
			return r;
		}
	}
	run->bound = true;
	return 0;
}

bool run_bind(struct site *site, struct run *run)
{
	uint32_t culprit = 0;
	int r = bind_all(site, run, &culprit);

	if (r < 0 && r != -ESRCH)
		site_fail_as(site, r, "cannot reach a buffer that rank %u posted: %s",
			     site_rank(site, culprit), strerrordesc_np(-r));
	return r >= 0;
}

bool run_uses(const struct run *run, const char *base, uint64_t bytes)
{
	for_each_bit(index, run->plan ? run->plan->members : 0)
		if ((uintptr_t)run->parties[index].input_at - (uintptr_t)base < bytes ||
		    (uintptr_t)run->parties[index].output_at - (uintptr_t)base < bytes)
			return true;
	return false;
}

/* Each time that scratch is used again it is mirrored, so that a member writes the cache lines that
 * it last read, and need not take them from another core. The ticket counts runs. */
static uint64_t scratch_offset(const struct run *run, struct ref ref, uint32_t round)
{
	const struct plan *plan = run->plan;
	uint32_t laps;

	if (!plan->mirror)
		return ref.offset;
	laps = (plan->rounds - 1 - round % plan->depth) / plan->depth + 1;
	return (run->ticket * laps + round / plan->depth) % 2 ? plan->mirror - ref.offset
							      : ref.offset;
}

char *run_address(const struct run *run, struct ref ref, uint32_t round)
{
	const struct plan *plan = run->plan;

	if (ref.place == PLACE_BOUNCE)
		ref = plan_bounce_scratch(plan, ref);
	switch (ref.place) {
	case PLACE_INPUT:
		return run->parties[ref.member].input_at + ref.offset + round * plan->window;
	case PLACE_OUTPUT:
		return run->parties[ref.member].output_at + ref.offset + round * plan->window;
	case PLACE_SCRATCH:
		return run->scratch + round % plan->depth * plan->scratch_bytes +
		       scratch_offset(run, ref, round);
	case PLACE_SCALAR:
		return (char *)&run->parties[ref.member].scalar;
	default:
		return NULL;
	}
}

uint64_t run_step(struct site *site, const struct run *run, const struct step *step, uint32_t round)
{
	const struct plan *plan = run->plan;
	const struct operand *operands = plan->operands.items + step->operands;
	uint64_t bytes = step_bytes(plan, step, round);
	bool streaming = plan->streaming && step->last_use;
	void *targets[SITE_MAX_RANKS];

	if (!bytes)
		return 0;
	for (uint32_t i = 0; i < step->targets; i++)
		targets[i] = run_address(run, operands[step->sources + i].data, round);
	if (step->kind == STEP_COPY) {
		fold_copy(targets, step->targets, run_address(run, operands->data, round), bytes,
			  streaming);
	} else {
		for (uint32_t i = 0; i < step->sources; i++)
			site->fold_sources[i] = (struct fold_source){
				run_address(run, operands[i].data, round),
				run_address(run, operands[i].factor, round),
				operands[i].weight,
			};
		fold_run(&(struct fold){
			.type = plan->signature.type,
			.op = plan->signature.op,
			.source_count = step->sources,
			.target_count = step->targets,
			.sources = site->fold_sources,
			.targets = targets,
			.count = bytes >> __builtin_ctz(element_bytes(plan->signature.type)),
			.streaming = streaming,
		});
	}
	return bytes * (step->sources + step->targets);
}

/* Tells those who can act on progress, which the caller has just published. */
static void announce(struct site *site, struct run *run)
{
	uint64_t members = 0;

	run_refresh(run);
	if ((run->plan->steps[PHASE_NETWORK].count && !run_is_done(run)) ||
	    atomic_load(&site->header->followed) & run->members)
		site_ring_daemon(site);
	if (!(atomic_load(&site->header->armed) & run->members))
		return;
	if (run_is_done(run)) {
		site_wake(site, run->members);
		return;
	}
	for_each_bit(member, !run->plan->on_device && run_has_claimable(run) ? run->members : 0)
		if (site_has_claimer(site, BIT(member)))
			members |= BIT(member);
	site_wake(site, members | run_laggards(run));
}

/* Work counts only if the site had not failed by its end: a failed member may have gone on to
 * reuse a buffer that it read. */
static bool mark_work(struct site *site, _Atomic uint32_t *mark, uint32_t round)
{
	bool counts;

	atomic_thread_fence(memory_order_acquire);
	counts = !site_failed(site);
	if (counts)
		atomic_store(mark, round + 1);
	site_release(site);
	return counts;
}

static void finish_work(struct site *site, struct run *run, _Atomic uint32_t *mark, uint32_t round)
{
	mark_work(site, mark, round);
	announce(site, run);
}

static bool do_own_round(struct site *site, struct run *run, enum phase phase)
{
	const struct step_list *steps = &run->plan->steps[phase];

	for_each_bit(party, run->owed[phase]) {
		_Atomic uint32_t *mark = own_mark(run, party, phase);
		uint32_t round = marked_rounds(run, party, phase);

		if (round >= admitted(run, phase) || !run_bind(site, run) || !site_hold(site))
			continue;
		for (uint32_t i = 0; i < steps->count; i++)
			if (steps->items[i].owner == party)
				run_step(site, run, &steps->items[i], round);
		if (round + 1 == run->plan->rounds)
			run->owed[phase] &= ~BIT(party);
		run->own_rounds[phase] += mark_work(site, mark, round);
		announce(site, run);
		return true;
	}
	return false;
}

bool run_do_own(struct site *site, struct run *run)
{
	/* Stores come last, since the other members are waiting for the rest. */
	return (run->owed[PHASE_GATHER] && do_own_round(site, run, PHASE_GATHER)) ||
	       (run->owed[PHASE_LOAD] && do_own_round(site, run, PHASE_LOAD)) ||
	       (run->owed[PHASE_STORE] && do_own_round(site, run, PHASE_STORE));
}

static bool is_claimable(const struct run *run, enum phase phase, uint64_t cursor)
{
	return cursor >> 32 == run->ticket && (uint32_t)cursor < admitted(run, phase);
}

static bool phase_claimable(const struct run *run, enum phase phase, uint64_t *cursor)
{
	if (!run->plan->steps[phase].count || owners(run, phase) ||
	    run->through[phase] == admitted(run, phase))
		return false;
	*cursor = atomic_load(&board_phase(run, phase)->cursor);
	return is_claimable(run, phase, *cursor);
}

bool run_has_claimable(const struct run *run)
{
	uint64_t cursor;

	return phase_claimable(run, PHASE_GATHER, &cursor) ||
	       phase_claimable(run, PHASE_SPREAD, &cursor);
}

static bool bind_to_claim(struct site *site, struct run *run)
{
	uint32_t culprit;

	if (site->self == SITE_DAEMON)
		return run_bind(site, run);
	/* A rank that cannot map a buffer leaves the round to the daemon. */
	if (!run->unclaimable && bind_all(site, run, &culprit) < 0) {
		run->unclaimable = true;
		atomic_store(&site->header->daemon_needed, 1);
	}
	return !run->unclaimable;
}

static uint64_t claim_round(struct site *site, struct run *run, enum phase phase)
{
	const struct step_list *steps = &run->plan->steps[phase];
	struct claimed_phase *claims = board_phase(run, phase);
	uint64_t cursor, bytes = 1;
	uint32_t round;

	if (!phase_claimable(run, phase, &cursor) || !bind_to_claim(site, run) || !site_hold(site))
		return 0;
	/* A failure has brought the line here, so the next round is best tried for at once. */
	for (int tries = 0; !atomic_compare_exchange_strong(&claims->cursor, &cursor, cursor + 1);
	     tries++) {
		if (tries == CLAIM_TRIES || !is_claimable(run, phase, cursor)) {
			site_release(site);
			return 1; /* somebody moved on: it is worth looking again */
		}
	}
	round = (uint32_t)cursor;
	for (uint32_t i = 0; i < steps->count; i++)
		bytes += run_step(site, run, &steps->items[i], round);
	finish_work(site, run, &claims->done[round % PLAN_MAX_DEPTH], round);
	return bytes;
}

uint64_t run_claim(struct site *site, struct run *run)
{
	uint64_t bytes = claim_round(site, run, PHASE_GATHER);

	return bytes ? bytes : claim_round(site, run, PHASE_SPREAD);
}

bool run_next_round(const struct run *run, enum phase phase, uint32_t *round)
{
	uint64_t cursor;

	if (!phase_claimable(run, phase, &cursor))
		return false;
	*round = (uint32_t)cursor;
	return true;
}

bool run_take_round(struct run *run, enum phase phase, uint32_t round)
{
	uint64_t cursor = (uint64_t)run->ticket << 32 | round;

	return atomic_compare_exchange_strong(&board_phase(run, phase)->cursor, &cursor,
					      cursor + 1);
}

void run_finish_round(struct site *site, struct run *run, enum phase phase, uint32_t round)
{
	finish_work(site, run, &board_phase(run, phase)->done[round % PLAN_MAX_DEPTH], round);
}

void run_publish_network(struct site *site, struct run *run, uint32_t rounds)
{
	atomic_store(&run->board->network_rounds, rounds);
	announce(site, run);
}

uint64_t run_laggards(const struct run *run)
{
	uint64_t members = 0;

	for (enum phase phase = PHASE_LOAD; phase < PHASES; phase++)
		for_each_bit(party, owners(run, phase))
			if (marked_rounds(run, party, phase) < admitted(run, phase))
				members |= BIT(run->parties[party].member);
	return members;
}
