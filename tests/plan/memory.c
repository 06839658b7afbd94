#include "tests/plan/memory.h"

#include <inttypes.h>

typedef unsigned __int128 rank_set;

/* An expression, less the index that all its operands share. */
struct term {
	uint64_t hash; /* of the whole tree, order included: its identity */
	rank_set ranks;
	uint32_t weight;    /* how many ranks went in */
	uint32_t roundings; /* on the longest path; zero for an input */
	bool in_rank_order; /* one fold of the inputs of ranks 0, 1, ... */
	bool sent, folded_again;
};

struct cell {
	uint32_t term; /* NO_VALUE, an input_term(), a factor_term() or a fold */
	uint32_t index;
	uint16_t lent; /* to this many sends */
	bool writable;
	bool retired; /* by a step that said that nothing would read it */
};

#define NO_VALUE 0

struct buffers {
	struct cell *cells, *input, *output;
	struct cell factor;
	uint64_t count;
};

struct memory {
	struct scenario *s;
	uint64_t element_bytes;
	struct buffers ranks[MEMORY_MAX_RANKS];
	struct cell *scratch[MEMORY_MAX_RANKS]; /* by site, or by GPU */
	uint64_t scratch_count[MEMORY_MAX_RANKS];
	struct term *terms;
	uint32_t term_count, term_capacity, first_fold;
};

static uint32_t input_term(uint32_t rank)
{
	return 1 + 2 * rank;
}

static uint32_t factor_term(uint32_t rank)
{
	return 2 + 2 * rank;
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = random_next(&hash) ^ value;
	return random_next(&hash);
}

static uint32_t add_term(struct memory *memory, struct term term)
{
	if (memory->term_count == memory->term_capacity) {
		struct term *terms;

		memory->term_capacity = MAX(2 * memory->term_capacity, 64);
		terms = reallocarray(memory->terms, memory->term_capacity, sizeof(term));
		if (!terms)
			abort();
		memory->terms = terms;
	}
	memory->terms[memory->term_count] = term;
	return memory->term_count++;
}

static void fill_buffers(struct memory *memory, uint32_t rank)
{
	const struct scenario *s = memory->s;
	struct buffers *buffers = &memory->ranks[rank];
	uint64_t inputs = scenario_span(s, rank, PLACE_INPUT);
	uint64_t outputs = scenario_span(s, rank, PLACE_OUTPUT);
	struct block own = scenario_block(s, rank, rank);

	buffers->cells = calloc(inputs + outputs + 1, sizeof(struct cell));
	buffers->count = inputs + outputs;
	buffers->input = buffers->cells;
	buffers->output = buffers->cells + inputs;
	/* In every in-place form, the block that a rank gives itself is already where it belongs.
	 */
	if (s->postings[rank].in_place && inputs && outputs) {
		buffers->input = buffers->cells + (own.to > own.from ? own.to - own.from : 0);
		buffers->output = buffers->cells + (own.from > own.to ? own.from - own.to : 0);
	}
	buffers->factor.term = factor_term(rank);
	for (uint32_t peer = 0; peer < s->topology->ranks; peer++) {
		struct block given = scenario_block(s, rank, peer);
		struct block taken = scenario_block(s, peer, rank);

		for (uint64_t i = given.from;
		     i < given.from + given.count && !buffers->input[i].term; i++) {
			buffers->input[i].term = input_term(rank);
			buffers->input[i].index = (uint32_t)i;
		}
		for (uint64_t i = taken.to;
		     i < taken.to + taken.count && !buffers->output[i].writable; i++)
			buffers->output[i].writable = true;
	}
}

struct memory *memory_new(struct scenario *s)
{
	struct memory *memory = calloc(1, sizeof(*memory));

	assert_in_range(s->topology->ranks, 1, MEMORY_MAX_RANKS);
	memory->s = s;
	memory->element_bytes = element_bytes(s->signature.type);
	add_term(memory, (struct term){ 0 });
	for (uint32_t rank = 0; rank < s->topology->ranks; rank++) {
		add_term(memory,
			 (struct term){ .hash = rank, .ranks = (rank_set)1 << rank, .weight = 1 });
		add_term(memory, (struct term){ 0 });
		fill_buffers(memory, rank);
	}
	memory->first_fold = memory->term_count;
	for (uint32_t end = 0; end < (s->spans_gpus ? s->wiring.ends : scenario_ends(s)); end++) {
		const struct plan *plan = &s->plans[s->spans_gpus ? 0 : end];

		memory->scratch_count[end] = plan->scratch_bytes * MIN(plan->depth, plan->rounds) /
					     memory->element_bytes;
		memory->scratch[end] = calloc(memory->scratch_count[end] + 1, sizeof(struct cell));
	}
	return memory;
}

void memory_free(struct memory *memory)
{
	for (uint32_t i = 0; i < MEMORY_MAX_RANKS; i++) {
		free(memory->ranks[i].cells);
		free(memory->scratch[i]);
	}
	free(memory->terms);
	free(memory);
}

static struct cell *locate(struct memory *memory, struct turn turn, struct ref ref)
{
	const struct plan *plan = &memory->s->plans[turn.site];
	const struct topology *topology = memory->s->topology;
	struct buffers *buffers;

	if (ref.place == PLACE_BOUNCE)
		ref = memory->s->postings[topology_rank(topology, turn.site, 0)].is_direct
			      ? plan_bounce_home(plan, ref, turn.round)
			      : plan_bounce_scratch(plan, ref);
	if (ref.place == PLACE_SCRATCH)
		return memory->scratch[memory->s->spans_gpus ? ref.member : turn.site] +
		       (turn.round % plan->depth * plan->scratch_bytes + ref.offset) /
			       memory->element_bytes;
	buffers = &memory->ranks[scenario_rank(memory->s, turn.site, ref.member)];
	if (ref.place == PLACE_SCALAR)
		return &buffers->factor;
	return (ref.place == PLACE_INPUT ? buffers->input : buffers->output) +
	       (ref.offset + turn.round * plan->window) / memory->element_bytes;
}

void memory_admit_round(struct memory *memory, uint32_t site, uint32_t round)
{
	const struct scenario *s = memory->s;
	uint64_t count = s->plans[site].scratch_bytes / memory->element_bytes;

	for (uint32_t gpu = 0; gpu < (s->spans_gpus ? s->wiring.ends : 1); gpu++) {
		struct cell *cells = locate(memory, (struct turn){ .site = site, .round = round },
					    (struct ref){ 0, PLACE_SCRATCH, (uint16_t)gpu });

		for (uint64_t i = 0; i < count; i++)
			cells[i] = (struct cell){ .writable = true };
	}
}

void memory_cancel_sends(struct memory *memory)
{
	for (uint32_t i = 0; i < MEMORY_MAX_RANKS; i++) {
		memory->ranks[i].factor.lent = 0;
		for (uint64_t at = 0; at < memory->ranks[i].count; at++)
			memory->ranks[i].cells[at].lent = 0;
		for (uint64_t at = 0; at < memory->scratch_count[i]; at++)
			memory->scratch[i][at].lent = 0;
	}
}

static const struct operand *operands_of(const struct memory *memory, struct turn turn)
{
	return memory->s->plans[turn.site].operands.items + turn.step->operands;
}

static uint64_t count_of(const struct memory *memory, struct turn turn)
{
	return step_bytes(&memory->s->plans[turn.site], turn.step, turn.round) /
	       memory->element_bytes;
}

static bool bad_turn(struct memory *memory, struct turn turn, const char *why)
{
	static const char *const kinds[] = { "copy", "reduction", "send", "receive" };

	return scenario_fail(memory->s, "site %u, round %u: a %s %s", turn.site, turn.round,
			     kinds[turn.step->kind], why);
}

static bool may_read(struct memory *memory, struct turn turn, const struct cell *cells,
		     uint64_t count)
{
	for (uint64_t i = 0; i < count; i++) {
		if (cells[i].term == NO_VALUE)
			return bad_turn(memory, turn, "reads memory that is unset or stale");
		if (cells[i].retired)
			return bad_turn(memory, turn, "reads a result after its last use");
	}
	return true;
}

static bool put(struct memory *memory, struct turn turn, struct cell *cell, uint32_t term,
		uint32_t index)
{
	if (!cell->writable)
		return bad_turn(memory, turn, "writes outside the output");
	if (cell->lent)
		return bad_turn(memory, turn, "overwrites what a send may still be reading");
	*cell = (struct cell){ term, index, .writable = true, .retired = turn.step->last_use };
	return true;
}

/* A copy is made once from its source, and a fold once from all of its sources. */
static bool compute_from(struct memory *memory, struct turn turn, struct cell *const *cells,
			 uint64_t at, uint32_t term)
{
	const struct step *step = turn.step;
	uint32_t index = cells[0][at].index;

	for (uint32_t i = step->sources; i < step->sources + step->targets; i++)
		if ((step->kind == STEP_REDUCE || cells[i] != cells[0]) &&
		    !put(memory, turn, &cells[i][at], term, index))
			return false;
	return true;
}

static bool fold_term(struct memory *memory, struct turn turn, struct cell *const *sources,
		      uint64_t at, uint32_t *result)
{
	const struct operand *operands = operands_of(memory, turn);
	struct term fold = { .in_rank_order = true };

	for (uint32_t i = 0; i < turn.step->sources; i++) {
		uint32_t id = sources[i][at].term;
		struct term *source = &memory->terms[id];
		bool scaled = memory->s->signature.op == REDUCE_PREMUL_SUM && !source->roundings;

		if (source->ranks & fold.ranks)
			return bad_turn(memory, turn, "takes a rank twice");
		if (!source->weight || operands[i].weight != source->weight)
			return bad_turn(memory, turn, "gives a source the wrong weight");
		if (scaled != (operands[i].factor.place != PLACE_NONE) ||
		    (scaled &&
		     locate(memory, turn, operands[i].factor)->term != factor_term((id - 1) / 2)))
			return bad_turn(memory, turn, "gives a source the wrong factor");
		source->folded_again = true;
		fold.hash = mix(fold.hash, source->hash);
		fold.ranks |= source->ranks;
		fold.weight += source->weight;
		fold.roundings = MAX(fold.roundings, source->roundings + 1);
		fold.in_rank_order &= id == input_term(i);
	}
	for (*result = memory->first_fold; *result < memory->term_count; ++*result)
		if (memory->terms[*result].hash == fold.hash)
			return true;
	add_term(memory, fold);
	return true;
}

bool memory_compute(struct memory *memory, struct turn turn)
{
	const struct step *step = turn.step;
	struct cell *cells[MEMORY_MAX_RANKS + SITE_MAX_RANKS + 1];
	uint32_t terms[MEMORY_MAX_RANKS] = { 0 }, result = NO_VALUE;
	uint64_t count = count_of(memory, turn);

	if (!count || !step->sources)
		return true;
	for (uint32_t i = 0; i < step->sources || i - step->sources < step->targets; i++) {
		cells[i] = locate(memory, turn, operands_of(memory, turn)[i].data);
		if (i < step->sources && !may_read(memory, turn, cells[i], count))
			return false;
		for (uint32_t j = 0; i >= step->sources && j < i; j++)
			if (cells[i] != cells[j] &&
			    (uintptr_t)cells[i] < (uintptr_t)(cells[j] + count) &&
			    (uintptr_t)cells[j] < (uintptr_t)(cells[i] + count))
				return bad_turn(memory, turn, "has operands that partly overlap");
	}
	for (uint64_t at = 0; at < count; at++) {
		bool as_before = true;

		for (uint32_t i = 0; i < step->sources; i++) {
			if (cells[i][at].index != cells[0][at].index)
				return bad_turn(memory, turn, "mixes elements of different index");
			as_before &= terms[i] == cells[i][at].term;
			terms[i] = cells[i][at].term;
		}
		if (step->kind == STEP_COPY)
			result = terms[0];
		else if (!as_before && !fold_term(memory, turn, cells, at, &result))
			return false;
		if (!compute_from(memory, turn, cells, at, result))
			return false;
	}
	return true;
}

bool memory_offer(struct memory *memory, struct turn send, struct cell **copy)
{
	uint64_t count = count_of(memory, send);
	struct cell *cells;

	if (!count)
		return true;
	cells = locate(memory, send, operands_of(memory, send)->data);
	if (!may_read(memory, send, cells, count))
		return false;
	for (uint64_t i = 0; i < count; i++) {
		memory->terms[cells[i].term].sent = true;
		cells[i].lent += !copy;
	}
	if (copy)
		*copy = memcpy(calloc(count, sizeof(*cells)), cells, count * sizeof(*cells));
	return true;
}

bool memory_land(struct memory *memory, struct turn send, const struct cell *copy,
		 struct turn receive)
{
	uint64_t count = count_of(memory, receive);
	struct cell *source, *target;

	if (!count)
		return true;
	source = locate(memory, send, operands_of(memory, send)->data);
	target = locate(memory, receive, operands_of(memory, receive)->data);
	for (uint64_t i = 0; i < count; i++) {
		const struct cell *value = copy ? &copy[i] : &source[i];

		source[i].lent -= !copy;
		if (!put(memory, receive, &target[i], value->term, value->index))
			return false;
	}
	return true;
}

/* Packed plans may fold a part of the ranks without sending it, if that rounds no more than the
 * accumulator does. */
static bool may_fold_early(const struct scenario *s)
{
	const struct signature *signature = &s->signature;

	return (s->spans_gpus || s->plans[0].is_packed) &&
	       (!element_is_float(signature->type) || element_bytes(signature->type) >= 4 ||
		signature->op == REDUCE_MIN || signature->op == REDUCE_MAX);
}

/* NULL if this is a right result of the reduction. */
static const char *judge_reduction(const struct memory *memory, const struct term *term)
{
	const struct signature *signature = &memory->s->signature;

	if (term->weight != memory->s->topology->ranks || !term->roundings)
		return "is not a reduction of every rank";
	if (!term->in_rank_order &&
	    (signature->exact || (memory->s->topology->sites == 1 && !may_fold_early(memory->s))))
		return "is not one fold in rank order";
	if (signature->op == REDUCE_AVG && !element_is_float(signature->type) &&
	    term->roundings > 1)
		return "is an average of truncated averages";
	return NULL;
}

static bool verify_block(struct memory *memory, uint32_t from, uint32_t to, uint64_t *digest)
{
	struct scenario *s = memory->s;
	struct block block = scenario_block(s, from, to);

	for (uint64_t i = 0; i < block.count; i++) {
		const struct cell *cell = &memory->ranks[to].output[block.to + i];
		const char *why = NULL;

		if (cell->term == NO_VALUE)
			why = "is never written";
		else if (cell->index != block.from + i)
			why = "comes from the wrong index";
		else if (!operation_reduces(s->signature.kind))
			why = cell->term == input_term(from) ? NULL : "comes from the wrong rank";
		else if (s->signature.kind == OP_ALLREDUCE &&
			 cell->term != memory->ranks[0].output[i].term)
			why = "differs from that of rank 0";
		else
			why = judge_reduction(memory, &memory->terms[cell->term]);
		if (why)
			return scenario_fail(s, "output element %" PRIu64 " of rank %u %s",
					     block.to + i, to, why);
		*digest = *digest * 31 + memory->terms[cell->term].hash;
	}
	return true;
}

bool memory_verify(struct memory *memory, uint64_t *digest)
{
	struct scenario *s = memory->s;
	/* All of a reduction's blocks land on the same elements. */
	uint32_t senders = operation_reduces(s->signature.kind) ? 1 : s->topology->ranks;

	*digest = 0;
	for (uint32_t to = 0; to < s->topology->ranks; to++)
		for (uint32_t from = 0; from < senders; from++)
			if (!verify_block(memory, from, to, digest))
				return false;
	for (uint32_t id = memory->first_fold; id < memory->term_count; id++)
		if (memory->terms[id].folded_again && !memory->terms[id].sent && !may_fold_early(s))
			return scenario_fail(
				s, "a partial result of %u ranks is rounded, but stays on its site",
				memory->terms[id].weight);
	return true;
}
