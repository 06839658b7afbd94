#include "tests/plan/inspect.h"

#include <inttypes.h>

#include "plan/packed/packed.h"

/* What a site's steps turn out to use, to be held against what its plan declares. */
struct usage {
	struct scenario *s;
	uint32_t site;
	const struct plan *plan;
	enum phase phase;
	const struct step *step;
	uint64_t input_extent[SITE_MAX_RANKS], output_extent[SITE_MAX_RANKS];
	uint64_t members, owners[PHASES], longest;
	uint32_t widest_fold;
};

static bool bad_step(struct usage *u, const char *why)
{
	return scenario_fail(u->s, "site %u, phase %d, step %td %s", u->site, u->phase,
			     u->step - u->plan->steps[u->phase].items, why);
}

static bool is_owned(const struct usage *u)
{
	return u->phase == PHASE_LOAD || u->phase == PHASE_STORE ||
	       (u->phase == PHASE_GATHER && u->plan->owners[PHASE_GATHER]);
}

static bool inspect_ref(struct usage *u, struct ref ref, uint64_t bytes, bool written)
{
	uint32_t rank = scenario_rank(u->s, u->site, ref.member);
	uint64_t size = element_bytes(u->s->signature.type);
	uint64_t *extent = ref.place == PLACE_INPUT ? u->input_extent : u->output_extent;

	if (!bytes)
		return true;
	if (ref.place == PLACE_BOUNCE && ref.offset >= u->plan->bounce_count)
		return bad_step(u, "names no bounce");
	if (ref.place == PLACE_BOUNCE)
		ref = plan_bounce_scratch(u->plan, ref);
	else if (ref.place == PLACE_SCRATCH && !u->plan->computes_in_scratch)
		return bad_step(u, "uses scratch that the plan does not own up to");
	if (ref.offset % size || bytes % size)
		return bad_step(u, "splits an element");
	if (ref.place == PLACE_SCRATCH)
		return ref.offset + MIN(bytes, u->step->width) <= u->plan->scratch_bytes ||
		       bad_step(u, "overruns its round's scratch");
	if (rank == NO_RANK || ref.place == PLACE_NONE)
		return bad_step(u, "names no memory of this site");
	if (written && ref.place != PLACE_OUTPUT)
		return bad_step(u, "writes an input");
	if (ref.place == PLACE_SCALAR)
		return bytes == size || bad_step(u, "overruns a factor");
	if ((ref.place == PLACE_INPUT ? u->s->postings[rank].private_input
				      : u->s->postings[rank].private_output) &&
	    !(is_owned(u) && u->step->owner == ref.member))
		return bad_step(u, "touches private memory that is not its own");
	if (u->s->postings[rank].on_device && (is_owned(u) || u->step->kind >= STEP_SEND))
		return bad_step(u, "has a CPU touch device memory");
	if (!u->s->postings[rank].on_device && u->plan->on_device && !is_owned(u))
		return bad_step(u, "has a GPU touch a rank's host memory");
	u->members |= BIT(ref.member);
	extent[ref.member] = MAX(extent[ref.member], ref.offset + bytes);
	return true;
}

static bool has_its_shape(const struct step *step, uint32_t ranks)
{
	bool has_targets = step->targets >= 1 && step->targets <= SITE_MAX_RANKS + 1;

	switch (step->kind) {
	case STEP_COPY:
		return step->sources == 1 && has_targets;
	case STEP_REDUCE:
		return step->sources >= 1 && step->sources <= ranks && has_targets;
	case STEP_SEND:
		return step->sources == 1 && !step->targets;
	case STEP_RECV:
		return !step->sources && step->targets == 1;
	default:
		return !step->sources && !step->targets;
	}
}

static bool inspect_step(struct usage *u)
{
	const struct step *step = u->step;
	const struct topology *topology = u->s->topology;

	if (!has_its_shape(step, topology->ranks) ||
	    step->operands + step->sources + step->targets > u->plan->operands.count)
		return bad_step(u, "has too many or too few operands");
	if ((step->kind == STEP_SEND || step->kind == STEP_RECV) && u->plan->is_packed &&
	    step->every_round == plan_piece_is_bulk(u->plan,
						    u->plan->operands.items[step->operands].data,
						    step->bytes, 0))
		return bad_step(u, "takes a factor for a slice, or a slice for a factor");
	if (step->kind >= STEP_SEND && u->phase != PHASE_NETWORK)
		return bad_step(u, "needs the daemon");
	if ((step->kind == STEP_SEND || step->kind == STEP_RECV) &&
	    (step->peer == u->site || step->peer >= scenario_ends(u->s)))
		return bad_step(u, "has no other site as its peer");
	if (is_owned(u) && scenario_rank(u->s, u->site, step->owner) == NO_RANK)
		return bad_step(u, "is owned by no member");
	for (uint32_t i = 0; i < step->sources + step->targets; i++) {
		const struct operand *operand = &u->plan->operands.items[step->operands + i];

		if (!inspect_ref(u, operand->data, step->bytes, i >= step->sources))
			return false;
		if (operand->factor.place != PLACE_NONE &&
		    !inspect_ref(u, operand->factor, element_bytes(u->s->signature.type), false))
			return false;
	}
	u->owners[u->phase] |= is_owned(u) ? BIT(step->owner) : 0;
	u->longest = MAX(u->longest, step->bytes);
	u->widest_fold = MAX(u->widest_fold, step->sources);
	return true;
}

static bool inspect_extents(struct usage *u)
{
	uint64_t size = element_bytes(u->s->signature.type);

	if (u->members != u->plan->members)
		return scenario_fail(u->s, "site %u misstates whose buffers it uses", u->site);
	for_each_bit(member, u->members) {
		uint32_t rank = scenario_rank(u->s, u->site, member);

		if (u->input_extent[member] != u->plan->input_extent[member] ||
		    u->output_extent[member] != u->plan->output_extent[member])
			return scenario_fail(u->s, "the extents of rank %u are misstated", rank);
		if (u->input_extent[member] != scenario_span(u->s, rank, PLACE_INPUT) * size ||
		    u->output_extent[member] != scenario_span(u->s, rank, PLACE_OUTPUT) * size)
			return scenario_fail(u->s, "the extents of rank %u are not its buffers'",
					     rank);
	}
	return true;
}

/* Such members run their own stores and nothing else, without looking at each other. */
static bool serves_itself(const struct scenario *s)
{
	for (uint32_t rank = 0; rank < s->topology->ranks; rank++)
		if (!s->postings[rank].snapshot)
			return false;
	return s->topology->sites == 1;
}

bool inspect_site(struct scenario *s, uint32_t site)
{
	const struct plan *plan = &s->plans[site];
	struct usage u = { .s = s, .site = site, .plan = plan, .longest = 1 };
	uint64_t scratch = s->signature.kind == OP_SEND ? plan_message_scratch(&s->tuning)
							: plan_collective_scratch(s->topology);
	bool alone = serves_itself(s);

	if (site >= s->topology->sites)
		u.longest = s->signature.count * element_bytes(s->signature.type);
	for (u.phase = 0; u.phase < PHASES; u.phase++) {
		for (uint32_t i = 0; i < plan->steps[u.phase].count; i++) {
			u.step = &plan->steps[u.phase].items[i];
			if (!inspect_step(&u))
				return false;
			if (alone && (u.phase != PHASE_STORE || plan->scratch_bytes))
				return bad_step(&u, "makes small members depend on each other");
		}
	}
	if (!signature_equal(&plan->signature, &s->signature) || !plan->window ||
	    plan->window % element_bytes(s->signature.type) ||
	    plan->rounds != div_round_up(u.longest, plan->window))
		return scenario_fail(s, "site %u misstates its signature, window or rounds", site);
	if (!plan->depth || plan->depth > PLAN_MAX_DEPTH ||
	    (s->topology->sites > 1 &&
	     plan->depth != (plan->is_packed ? s->plans[0].depth : PLAN_NETWORK_DEPTH)))
		return scenario_fail(s, "site %u has depth %u", site, plan->depth);
	if (plan->scratch_bytes * plan->depth > scratch)
		return scenario_fail(s, "site %u needs %" PRIu64 " bytes of scratch, of %" PRIu64,
				     site, plan->scratch_bytes * plan->depth, scratch);
	if (memcmp(plan->owners, u.owners, sizeof(u.owners)) != 0 ||
	    (plan->is_packed ? plan->widest_fold < u.widest_fold
			     : plan->widest_fold != u.widest_fold))
		return scenario_fail(s, "site %u misstates its owners or its widest fold", site);
	return inspect_extents(&u);
}

/* Marks the receive that a send meets. `met` is by step of the receiving site. */
static bool pair_send(struct scenario *s, uint32_t site, const struct step *send, bool *met)
{
	const struct plan *theirs = &s->plans[send->peer];
	const struct step_list *program = &theirs->steps[PHASE_NETWORK];
	int index = plan_find_receive(theirs, site, send->tag);
	const struct step *receive;

	if (index < 0 || (uint32_t)index >= program->count)
		return scenario_fail(s, "site %u sends tag %u to site %u, which has no receive",
				     site, send->tag, send->peer);
	receive = &program->items[index];
	if (receive->kind != STEP_RECV || receive->peer != site || receive->tag != send->tag)
		return scenario_fail(s, "site %u finds the wrong receive", send->peer);
	if (met[index])
		return scenario_fail(s, "site %u sends tag %u to site %u twice", site, send->tag,
				     send->peer);
	if (receive->bytes != send->bytes || receive->width != send->width ||
	    receive->every_round != send->every_round || theirs->window != s->plans[site].window ||
	    (send->every_round && theirs->rounds != s->plans[site].rounds))
		return scenario_fail(s, "sites %u and %u cut tag %u into different lengths", site,
				     send->peer, send->tag);
	met[index] = true;
	return true;
}

/* Numbers the network steps of all sites: entry `site` is its first, and the last their count. */
static size_t *number_steps(const struct scenario *s)
{
	size_t *first = calloc(scenario_ends(s) + 1, sizeof(*first));

	for (uint32_t site = 0; site < scenario_ends(s); site++)
		first[site + 1] = first[site] + s->plans[site].steps[PHASE_NETWORK].count;
	return first;
}

bool inspect_all(struct scenario *s)
{
	uint32_t sites = scenario_ends(s);
	size_t *first = number_steps(s);
	bool *met = calloc(first[sites] + 1, sizeof(*met)), good = true;

	for (uint32_t site = 0; good && site < sites; site++) {
		const struct step_list *program = &s->plans[site].steps[PHASE_NETWORK];

		good = inspect_site(s, site);
		for (uint32_t i = 0; good && i < program->count; i++)
			if (program->items[i].kind == STEP_SEND)
				good = pair_send(s, site, &program->items[i],
						 met + first[program->items[i].peer]);
	}
	for (uint32_t site = 0; good && site < sites; site++) {
		const struct step_list *program = &s->plans[site].steps[PHASE_NETWORK];

		for (uint32_t i = 0; good && i < program->count; i++)
			if (program->items[i].kind == STEP_RECV && !met[first[site] + i])
				good = scenario_fail(s, "site %u awaits tag %u, which has no send",
						     site, program->items[i].tag);
	}
	free(met);
	free(first);
	return good;
}

/* Lengthens the chains that end at the receives of a site's peers. Returns the longest. */
static uint32_t extend_chains(const struct scenario *s, uint32_t site, const size_t *first,
			      uint32_t *hops)
{
	const struct step_list *program = &s->plans[site].steps[PHASE_NETWORK];
	uint32_t above = 0, waited = 0, longest = 0;

	for (uint32_t i = 0; i < program->count; i++) {
		const struct step *step = &program->items[i];

		if (step->kind == STEP_RECV) {
			above = MAX(above, hops[first[site] + i]);
		} else if (step->kind == STEP_WAIT || step->kind == STEP_WAIT_ALL) {
			waited = above;
		} else if (step->kind == STEP_SEND) {
			longest = waited + 1;
			hops[first[step->peer] +
			     plan_find_receive(&s->plans[step->peer], site, step->tag)] = longest;
		}
	}
	return longest;
}

uint32_t inspect_hops(const struct scenario *s)
{
	uint32_t sites = scenario_ends(s), longest = 0;
	size_t *first = number_steps(s);
	uint32_t *hops = calloc(first[sites] + 1, sizeof(*hops));

	/* After n passes, every chain has been followed for at least n hops. */
	for (uint32_t pass = 0; pass <= longest && pass <= first[sites]; pass++) {
		for (uint32_t site = 0; site < sites; site++) {
			uint32_t chain = extend_chains(s, site, first, hops);

			longest = MAX(longest, chain);
		}
	}
	free(hops);
	free(first);
	return longest;
}
