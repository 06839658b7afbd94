#include "tests/sim/game.h"

#define LONGEST (300 * KIB)

struct game game;
static unsigned char noise[LONGEST + MOVES]; /* odd, so neither zero nor OVERWRITTEN */

static void make_noise(void)
{
	for (size_t i = 0; i < sizeof(noise); i++)
		noise[i] = (unsigned char)(sim_word((uint32_t)i, i) >> 24 | 1);
}

static uint64_t place(uint32_t rank, uint64_t bytes, bool aligned)
{
	uint64_t offset = round_up(game.players[rank].bytes, 8) + (aligned ? 0 : below(8));

	game.players[rank].bytes = offset + bytes;
	return offset;
}

static uint64_t draw_bytes(void)
{
	uint64_t eager = game.sim->tuning.eager_bytes;

	if (!below(25))
		return 1 + below(game.longest_bytes);
	return below(2) ? below(eager + 1) >> below(8)
			: eager + (uint64_t)below(3) * below(10 * KIB);
}

static void draw_get(struct move *move)
{
	move->flags &= RAIL_NOTIFY_COUNTER;
	for (struct move *put = game.moves; put < move; put++)
		if (put->kind == RAIL_ENTRY_PUT && put->from == move->from && put->to == move->to &&
		    put->context == move->context && !below(8))
			move->reads = put;
	if (!move->reads)
		return;
	game.moves[number_of(move->reads)].is_read = true;
	move->bytes = move->reads->bytes;
	move->data = move->reads->data;
}

static void draw(struct move *move)
{
	static const enum rail_entry_kind kinds[] = { RAIL_ENTRY_PUT, RAIL_ENTRY_PUT,
						      RAIL_ENTRY_PUT, RAIL_ENTRY_VALUE,
						      RAIL_ENTRY_GET, RAIL_ENTRY_SIGNAL };
	bool is_value;

	if (game.move_count - number_of(move) <= game.contexts) {
		*move = (struct move){ .kind = RAIL_ENTRY_BARRIER,
				       .from = EVERY_RANK,
				       .context = game.move_count - 1 - number_of(move),
				       .barrier = RAIL_BARRIER_RELEASE };
		return;
	}
	/* Runs to one peer on one context are where order can go wrong. */
	if (move > game.moves && move[-1].from != EVERY_RANK && below(4)) {
		move->from = move[-1].from;
		move->to = move[-1].to;
		move->context = move[-1].context;
	} else {
		move->from = below(game.ranks);
		move->to = below(game.ranks);
		move->context = below(game.contexts);
	}
	if (!below(25)) {
		move->kind = RAIL_ENTRY_BARRIER;
		move->from = EVERY_RANK;
		move->team = below(RAIL_TEAMS);
		move->barrier = below(2);
		return;
	}
	move->kind = kinds[below(ARRAY_SIZE(kinds))];
	is_value = move->kind == RAIL_ENTRY_VALUE;
	move->flags = move->kind == RAIL_ENTRY_SIGNAL ? 1 + below(2) : below(3);
	move->flags |= below(2) * RAIL_NOTIFY_COUNTER;
	move->bytes = is_value ? BIT(below(4)) : move->kind == RAIL_ENTRY_SIGNAL ? 0 : draw_bytes();
	move->data = noise + number_of(move);
	if (move->kind == RAIL_ENTRY_GET)
		draw_get(move);
	move->local = place(move->from, move->bytes, false);
	move->remote = move->reads ? move->reads->remote : place(move->to, move->bytes, is_value);
}

void game_deal(struct sim_comm *comm, uint32_t move_count, uint64_t longest_bytes)
{
	rail_shape shape = { .signals = (uint32_t)div_round_up(move_count, FIELDS),
			     .counters = move_count,
			     .barriers = 2 * RAIL_TEAMS };

	if (!*noise)
		make_noise();
	game = (struct game){ .sim = comm->sim,
			      .ranks = comm->size,
			      .move_count = move_count,
			      .longest_bytes = longest_bytes };
	game.contexts = shape.contexts = 1 + below(MOST_CONTEXTS);
	shape.ring_entries = 1U << below(8);
	for (struct move *move = game.moves; move < game.moves + move_count; move++)
		draw(move);
	for (uint32_t rank = 0; rank < game.ranks; rank++) {
		struct player *player = &game.players[rank];

		game.has_gpus |= comm->ranks[rank].on_device;
		sim_domain_open(&player->domain, &comm->ranks[rank], 1, shape, player->bytes + 1);
		if (!below(4))
			sim_domain_arm(&player->domain);
	}
	for (struct move *move = game.moves; move < game.moves + move_count; move++) {
		if (move->kind == RAIL_ENTRY_PUT)
			memcpy(local_of(move), move->data, move->bytes);
		else if (move->kind == RAIL_ENTRY_GET && !move->reads)
			memcpy(remote_of(move), move->data, move->bytes);
	}
}

/* Most windows go on GPUs, which differ in what they and the NICs can reach. */
static void deal_gpus(struct sim_comm *comm)
{
	struct sim *sim = comm->sim;

	for (uint32_t node = 0; node < sim->node_count; node++) {
		sim->nodes[node].device.has_no_peer_access = !sim_below(sim, 3);
		sim->nodes[node].device.refuses_dmabufs = !sim_below(sim, 4);
	}
	for (uint32_t rank = 0; rank < comm->size; rank++) {
		comm->ranks[rank].on_device = sim_below(sim, 4);
		comm->ranks[rank].gpu = (uint8_t)sim_below(sim, SIM_GPUS);
	}
}

void game_set_up(uint64_t seed, bool has_gpus)
{
	struct sim *sim = sim_new(seed, 1 + seed % 4, 2);
	uint32_t ranks = 2 + (uint32_t)sim_below(sim, MOST_RANKS - 1);
	struct sim_comm *comm;

	sim->rails = (uint32_t)low_bits(1 + seed % 3);
	/* A rail that is not shaped reorders the most. */
	for_each_bit(rail, sim->rails)
		if (sim_below(sim, 3))
			memory_net_shape(sim->net, (uint32_t)rail, MIB,
					 (10 + 150 * rail) * NS_PER_US);
	if (sim_below(sim, 2))
		sim_require_pins(sim);
	comm = sim_comm_new(sim, ranks, sim_below(sim, 2));
	if (has_gpus)
		deal_gpus(comm);
	game_deal(comm, MOVES, LONGEST);
}
