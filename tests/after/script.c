#include "tests/after/script.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define REGISTER_WORDS 12000 /* past the eager limit, and several rounds */
#define REGISTER_BYTES (REGISTER_WORDS * sizeof(uint32_t))

struct script script;

/* ---- Drawing ---- */

static struct move draw_move(unsigned flags)
{
	static const enum move_kind kinds[] = { MOVE_SUM, MOVE_MESSAGE, MOVE_MESSAGE, MOVE_SHUFFLE,
						MOVE_COMPUTE };
	static const uint64_t sizes[] = { 0, 3, 700, REGISTER_WORDS };
	struct move move = { .kind = kinds[below(flags & SCRIPT_GRAPH ? 5 : 3)] };

	move.comm = below(SCRIPT_COMMS);
	move.from = below(script.ranks);
	move.to = (move.from + 1 + below(script.ranks - 1)) % script.ranks;
	move.source = below(REGISTERS);
	move.target = below(REGISTERS);
	move.words = sizes[below(ARRAY_SIZE(sizes))];
	move.tag = below(2);
	if (move.kind == MOVE_SHUFFLE) {
		move.target = (move.source + 1) % REGISTERS;
		move.words /= script.ranks;
	}
	return move;
}

static bool conflict(const struct part *a, const struct part *b)
{
	return (a->writes && b->writes && a->move->target == b->move->target) ||
	       (a->writes && b->reads && a->move->target == b->move->source) ||
	       (a->reads && b->writes && a->move->source == b->move->target);
}

static void add_part(uint32_t rank, const struct move *move, enum operation_kind kind, int peer)
{
	struct actor *actor = &script.actors[rank];
	struct part *part = &actor->parts[actor->part_count];

	*part = (struct part){
		.move = move,
		.descriptor = { .tag = kind >= OP_SEND ? move->tag : 0,
				.peer = peer,
				.signature = { .kind = kind,
					       .type = ELEMENT_U32,
					       .count = kind == OP_ALLTOALLV ? 0 : move->words } },
		.reads = kind != OP_RECV,
		.writes = kind != OP_SEND,
	};
	for (uint32_t earlier = 0; earlier < actor->part_count; earlier++)
		if (conflict(&actor->parts[earlier], part))
			part->after[part->after_count++] = earlier;
	actor->part_count++;
}

static void add_parts(const struct move *move)
{
	if (move->kind == MOVE_MESSAGE) {
		add_part(move->from, move, OP_SEND, (int)move->to);
		add_part(move->to, move, OP_RECV, (int)move->from);
	} else if (move->kind == MOVE_COMPUTE) {
		add_part(move->from, move, OP_BARRIER, 0);
	} else {
		for (uint32_t rank = 0; rank < script.ranks; rank++)
			add_part(rank, move, move->kind == MOVE_SUM ? OP_ALLREDUCE : OP_ALLTOALLV,
				 0);
	}
}

static void make_registers(uint32_t rank, unsigned flags)
{
	struct actor *actor = &script.actors[rank];
	struct sim_rank *first = &script.comms[0]->ranks[rank];

	first->is_passive = flags & SCRIPT_SHARED;
	for (uint32_t i = 0; i < REGISTERS; i++) {
		actor->registers[0][i] =
			sim_buffer_new(first, REGISTER_WORDS, rank * REGISTERS + i);
		for (uint32_t comm = 1; comm < SCRIPT_COMMS; comm++)
			actor->registers[comm][i] = sim_buffer_alias(
				&script.comms[comm]->ranks[rank], actor->registers[0][i]);
		actor->expected[i] = malloc(REGISTER_BYTES);
		assert_non_null(actor->expected[i]);
		memcpy(actor->expected[i], actor->registers[0][i]->words, REGISTER_BYTES);
	}
}

static void compute(struct sim *sim);

static void meddle(struct sim *sim)
{
	if (script.cuts_left && !below(30) && memory_net_cut(sim->net, MEMORY_CUT_ANY))
		script.cuts_left--;
	if (script.upgrades_left && !below(30)) {
		script.upgrades_left--;
		sim_node_upgrade(sim, below(sim->node_count));
	}
	compute(sim);
}

void script_begin(uint64_t seed, uint32_t moves, unsigned flags)
{
	memset(&script, 0, sizeof(script));
	script.sim = sim_new(seed, 1 + seed % 3, 1 + seed % 2);
	script.ranks = 2 + below(SCRIPT_RANKS - 1);
	script.cuts_left = below(2) * 4;
	script.upgrades_left = below(2) * 4;
	script.sim->meddle = meddle;
	script.comms[0] = sim_comm_new(script.sim, script.ranks, below(2));
	for (uint32_t comm = 1; comm < SCRIPT_COMMS; comm++)
		script.comms[comm] = sim_comm_duplicate(script.comms[0]);
	for (uint32_t rank = 0; rank < script.ranks; rank++)
		make_registers(rank, flags);
	for (script.move_count = 0; script.move_count < moves; script.move_count++) {
		script.moves[script.move_count] = draw_move(flags);
		add_parts(&script.moves[script.move_count]);
	}
}

void script_end(void)
{
	sim_free(script.sim);
	for (struct actor *actor = script.actors; actor < script.actors + script.ranks; actor++) {
		for (uint32_t i = 0; i < REGISTERS; i++)
			free(actor->expected[i]);
		for (uint32_t comm = 0; comm < SCRIPT_COMMS; comm++)
			lane_destroy(&actor->lanes[comm].lane);
	}
}

/* ---- The model ---- */

static uint32_t *expected(uint32_t rank, uint32_t index)
{
	return script.actors[rank].expected[index];
}

static void add_one(uint32_t *target, const uint32_t *source, uint64_t words)
{
	for (uint64_t i = 0; i < words; i++)
		target[i] = source[i] + 1;
}

static void predict_sum(const struct move *move)
{
	for (uint64_t i = 0; i < move->words; i++) {
		uint32_t sum = 0;

		for (uint32_t rank = 0; rank < script.ranks; rank++)
			sum += expected(rank, move->source)[i];
		for (uint32_t rank = 0; rank < script.ranks; rank++)
			expected(rank, move->target)[i] = sum;
	}
}

static void predict_shuffle(const struct move *move)
{
	for (uint32_t from = 0; from < script.ranks; from++)
		for (uint32_t to = 0; to < script.ranks; to++)
			memcpy(expected(to, move->target) + from * move->words,
			       expected(from, move->source) + to * move->words,
			       move->words * sizeof(uint32_t));
}

void script_predict(void)
{
	for (const struct move *move = script.moves; move < script.moves + script.move_count;
	     move++) {
		const uint32_t *source = expected(move->from, move->source);

		if (move->kind == MOVE_SUM)
			predict_sum(move);
		else if (move->kind == MOVE_SHUFFLE)
			predict_shuffle(move);
		else if (move->kind == MOVE_COMPUTE)
			add_one(expected(move->from, move->target), source, move->words);
		else
			memcpy(expected(move->to, move->target), source,
			       move->words * sizeof(uint32_t));
	}
}

void script_check(void)
{
	for (uint32_t rank = 0; rank < script.ranks; rank++) {
		const struct actor *actor = &script.actors[rank];

		sim_check(script.sim, !actor->failure.code, "%s", actor->failure.text);
		for (uint32_t i = 0; i < REGISTERS; i++)
			sim_check(script.sim,
				  memcmp(actor->registers[0][i]->words, actor->expected[i],
					 REGISTER_BYTES) == 0,
				  "rank %u has a wrong word in register %u", rank, i);
	}
}

/* ---- As requests ---- */

void script_post(uint32_t rank)
{
	struct actor *actor = &script.actors[rank];

	for (struct part *part = actor->parts; part < actor->parts + actor->part_count; part++) {
		struct sim_buffer **registers = actor->registers[part->move->comm];
		struct sim_operation *after[SCRIPT_MOVES];

		for (uint32_t i = 0; i < part->after_count; i++)
			after[i] = actor->parts[part->after[i]].posted;
		part->posted = sim_post_after(&script.comms[part->move->comm]->ranks[rank],
					      part->descriptor,
					      part->reads ? registers[part->move->source] : NULL,
					      part->writes ? registers[part->move->target] : NULL,
					      after, part->after_count);
		if (!below(4))
			sim_run_steps(script.sim, below(10));
	}
}

/* ---- As a graph ---- */

static void lane_ended(struct lane *lane, const struct fault *failure)
{
	struct actor *actor = CONTAINER_OF(lane, struct script_lane, lane)->actor;

	script.sim->pending--;
	if (!failure || actor->failure.code)
		return;
	actor->failure = *failure;
	for (uint32_t comm = 0; comm < SCRIPT_COMMS; comm++)
		site_fail(&actor->lanes[comm].lane.member->site, failure);
}

static struct buffer_ref ref_to(const struct sim_buffer *buffer, bool is_used)
{
	return is_used ? (struct buffer_ref){ .handle = buffer->handle, .access = BUFFER_SHARED }
		       : (struct buffer_ref){ 0 };
}

static struct program_node describe(const struct actor *actor, const struct part *part,
				    struct block_row *table)
{
	const struct move *move = part->move;
	struct program_node node = { .lane = move->kind == MOVE_COMPUTE ? NO_LANE : (int)move->comm,
				     .after = part->after,
				     .after_count = part->after_count,
				     .descriptor = part->descriptor,
				     .table = move->kind == MOVE_SHUFFLE ? table : NULL,
				     .table_rows = script.ranks };

	node.descriptor.input = ref_to(actor->registers[move->comm][move->source], part->reads);
	node.descriptor.output = ref_to(actor->registers[move->comm][move->target], part->writes);
	for (uint32_t rank = 0; rank < script.ranks; rank++)
		table[rank] = (struct block_row){ move->words, rank * move->words, move->words,
						  rank * move->words };
	return node;
}

static void install(uint32_t rank)
{
	static struct block_row tables[SCRIPT_MOVES][SCRIPT_RANKS];
	struct actor *actor = &script.actors[rank];
	struct program_node nodes[SCRIPT_MOVES];
	struct program_source source = { nodes, actor->part_count, SCRIPT_COMMS, !below(4) };
	struct lane_spec specs[SCRIPT_COMMS];
	struct sim_buffer *memory;

	for (uint32_t i = 0; i < actor->part_count; i++)
		nodes[i] = describe(actor, &actor->parts[i], tables[i]);
	actor->program_bytes = program_measure(&source, specs);
	memory = sim_allocation_new(&script.comms[0]->ranks[rank], actor->program_bytes);
	program_write(&source, specs, memory->words);
	actor->program = (struct program_head *)memory->words;
	for (uint32_t comm = 0; comm < SCRIPT_COMMS; comm++) {
		struct sim_rank *own = &script.comms[comm]->ranks[rank];

		specs[comm].handle = sim_buffer_alias(own, memory)->handle;
		actor->lanes[comm] = (struct script_lane){ { .member = &own->member,
							     .program = actor->program,
							     .spec = specs[comm],
							     .ended = lane_ended },
							   actor };
		assert_int_equal(lane_install(&actor->lanes[comm].lane), 0);
	}
}

void script_install(void)
{
	for (uint32_t rank = 0; rank < script.ranks; rank++)
		install(rank);
}

static void ring_lanes(struct actor *actor)
{
	for (uint32_t comm = 0; comm < SCRIPT_COMMS; comm++)
		site_ring_daemon(&actor->lanes[comm].lane.member->site);
}

void script_launch(uint32_t rank)
{
	struct actor *actor = &script.actors[rank];
	uint64_t launch = ++actor->program->launched;

	for (uint32_t comm = 0; comm < SCRIPT_COMMS; comm++) {
		lane_expect(&actor->lanes[comm].lane, launch);
		script.comms[comm]->ranks[rank].awake = true;
		script.sim->pending++;
	}
	ring_lanes(actor);
}

static bool is_done(const struct actor *actor, uint32_t node)
{
	return actor->program->done[node] == actor->program->launched;
}

static bool is_ready(const struct actor *actor, const struct part *part)
{
	for (uint32_t i = 0; i < part->after_count; i++)
		if (!is_done(actor, part->after[i]))
			return false;
	return true;
}

static void compute(UNUSED struct sim *sim)
{
	struct actor *actor = &script.actors[below(script.ranks)];

	for (uint32_t i = 0; actor->program && !actor->skips_compute && i < actor->part_count;
	     i++) {
		const struct move *move = actor->parts[i].move;

		if (move->kind != MOVE_COMPUTE || is_done(actor, i) ||
		    !is_ready(actor, &actor->parts[i]))
			continue;
		add_one(actor->registers[0][move->target]->words,
			actor->registers[0][move->source]->words, move->words);
		actor->program->done[i] = actor->program->launched;
		ring_lanes(actor);
		return;
	}
}

bool script_has_computed(void)
{
	for (const struct actor *actor = script.actors; actor < script.actors + script.ranks;
	     actor++)
		for (uint32_t i = 0; i < actor->part_count; i++)
			if (!is_done(actor, i))
				return false;
	return true;
}
