/*
 * The memory model of rma.h, checked between all steps of a game. Ranks overwrite what the model
 * has given back to them: a source read late spoils the data, and a write repeated spoils the
 * overwriting.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/sim/game.h"

static bool is_put(const struct move *move)
{
	return move->kind == RAIL_ENTRY_PUT || move->kind == RAIL_ENTRY_VALUE;
}

static void check(const struct move *move, bool holds, const char *what)
{
	sim_check(game.sim, holds, "move %u, a %s from rank %u to rank %u: %s", number_of(move),
		  entry_name(move->kind), move->from, move->to, what);
}

static bool has_landed(struct move *move)
{
	move->has_landed = move->has_landed || !is_put(move) ||
			   memcmp(remote_of(move), move->data, move->bytes) == 0;
	return move->has_landed;
}

static uint64_t field_of(const struct move *move)
{
	uint32_t number = number_of(move);

	return sim_signal(&game.players[move->to].domain, move->context, number / FIELDS) >>
		       (number % FIELDS * 2) &
	       3;
}

static bool share_a_path(const struct move *a, const struct move *b)
{
	return a->from == b->from && a->to == b->to && a->context == b->context;
}

static void consume(struct move *move, const char *why)
{
	check(move, has_landed(move), why);
	if (is_put(move) && !move->is_read && !move->is_consumed) {
		memset(remote_of(move), OVERWRITTEN, move->bytes);
		move->is_consumed = true;
	}
}

static void consume_with_signal(struct move *move, const char *why)
{
	consume(move, why);
	check(move, !(move->flags & NOTIFY_SIGNAL) || field_of(move), why);
}

/* Rule 4. */
static void take_signal(struct move *move)
{
	move->is_signalled = true;
	consume(move, "its signal came before its data");
	for (struct move *earlier = game.moves; earlier < move; earlier++) {
		if (!share_a_path(earlier, move))
			continue;
		if (move->flags & RAIL_NOTIFY_STRONG)
			consume_with_signal(earlier, "a later strong signal passed it");
		else
			game.overtakings += !has_landed(earlier);
	}
}

/* Rule 5. */
static void complete(struct move *move)
{
	if (move->completed)
		return;
	move->completed = ++game.tick;
	if (move->kind == RAIL_ENTRY_GET)
		check(move, memcmp(local_of(move), move->data, move->bytes) == 0,
		      "it is complete without its data");
	memset(local_of(move), OVERWRITTEN, move->bytes);
}

static void check_none_is_passed(const struct move *move)
{
	for (struct move *earlier = game.moves; earlier < move; earlier++)
		if (share_a_path(earlier, move) && earlier->completed &&
		    earlier->completed < move->posted)
			check(earlier, has_landed(earlier),
			      "what came after its completion passed it");
}

static void observe(struct move *move)
{
	uint64_t signalled = field_of(move);
	uint64_t counted =
		sim_counter(&game.players[move->from].domain, move->context, number_of(move));

	check(move, signalled <= (move->posted && move->flags & NOTIFY_SIGNAL),
	      "signalled too often");
	check(move, counted <= (move->posted && move->flags & RAIL_NOTIFY_COUNTER),
	      "counted too often");
	if (is_put(move) && move->bytes && !move->has_landed &&
	    (remote_of(move)[0] || remote_of(move)[move->bytes - 1])) {
		check_none_is_passed(move);
		check(move, has_landed(move) || move->kind != RAIL_ENTRY_VALUE, "it is torn");
	}
	if (signalled && !move->is_signalled) {
		check_none_is_passed(move);
		take_signal(move);
	}
	if (counted)
		complete(move);
}

static void complete_flushed(uint32_t rank, uint32_t context, uint64_t tick)
{
	for (struct move *move = game.moves; move < game.moves + game.move_count; move++)
		if (move->from == rank && move->context == context && move->posted &&
		    move->posted < tick)
			complete(move);
}

static void follow_flush(uint32_t rank, uint32_t context)
{
	struct player *player = &game.players[rank];
	uint64_t *mark = &player->flushes[context].mark, *tick = &player->flushes[context].tick;
	int r;

	if (!*mark)
		*tick = ++game.tick;
	r = rail_dev_try_flush(&player->domain.dev, context, mark);
	if (!sim_is_over(&player->domain, r) || !r)
		return;
	*mark = 0;
	complete_flushed(rank, context, *tick);
}

static int post(const rail_dev *dev, const struct move *move)
{
	uint32_t number = number_of(move), context = move->context;
	rail_notify notify = { move->flags, number / FIELDS, number, BIT(number % FIELDS * 2) };
	rail_place local = sim_at(move->local), remote = sim_at(move->remote);
	rail_peer peer = rail_in_world(move->to);
	uint64_t value;

	if (move->kind == RAIL_ENTRY_SIGNAL)
		return rail_dev_signal(dev, context, peer, notify);
	if (move->kind == RAIL_ENTRY_GET)
		return rail_dev_get(dev, context, peer, local, remote, move->bytes, notify);
	if (move->kind == RAIL_ENTRY_PUT)
		return rail_dev_put(dev, context, peer, remote, local, move->bytes, notify);
	memcpy(&value, move->data, sizeof(value));
	return rail_dev_put_value(dev, context, peer, remote, value, (uint32_t)move->bytes, notify);
}

static void release(struct move *move)
{
	consume_with_signal(move, "a release barrier passed it");
	if (move->kind == RAIL_ENTRY_GET && !move->reads)
		memset(remote_of(move), OVERWRITTEN, move->bytes);
}

/* Rule 6. */
static void leave_barrier(uint32_t rank, const struct move *barrier)
{
	const rail_dev *dev = &game.players[rank].domain.dev;

	for (uint32_t index = 0; index < dev->team_size[barrier->team]; index++) {
		uint32_t member = rail_dev_world_rank(dev, rail_in_team(barrier->team, index));
		const struct player *peer = &game.players[member];

		check(barrier, peer->next + peer->has_arrived > number_of(barrier),
		      "a member has yet to enter");
		for (struct move *move = game.moves; move < barrier; move++)
			if (barrier->barrier == RAIL_BARRIER_RELEASE && move->from == member &&
			    move->to == rank && move->context == barrier->context)
				release(move);
	}
}

/* Returns whether the rank is past the move. */
static bool play(uint32_t rank, struct move *move)
{
	struct player *player = &game.players[rank];
	const rail_dev *dev = &player->domain.dev;
	uint32_t barrier = move->team * 2 + move->barrier;

	if (move->from != rank && move->from != EVERY_RANK)
		return true;
	if (player->has_arrived) {
		if (!sim_is_over(&player->domain,
				 rail_dev_barrier_wait(dev, move->context, barrier)))
			return false;
		leave_barrier(rank, move);
		player->has_arrived = false;
		return true;
	}
	if (!below(6) || !sim_domain_has_room(&player->domain, move->context) ||
	    (move->reads && !move->reads->completed))
		return false;
	if (move->kind == RAIL_ENTRY_BARRIER) {
		assert_int_equal(rail_dev_barrier_arrive(dev, move->context, barrier, move->team,
							 move->barrier),
				 0);
		player->has_arrived = true;
		return false;
	}
	move->posted = ++game.tick;
	assert_int_equal(post(dev, move), 0);
	return true;
}

static bool is_finished(struct move *move)
{
	return move->completed && has_landed(move) &&
	       move->is_signalled == !!(move->flags & NOTIFY_SIGNAL);
}

static bool can_go(const struct player *player)
{
	const struct sim_rank *rank = player->domain.rank;

	return !rank->gone && !game.sim->nodes[rank->node].dead;
}

/* Returns whether the rank has made its moves. As soon as the model allows, it may then go. */
static bool take_turn(uint32_t rank)
{
	struct player *player = &game.players[rank];
	const rail_dev *dev = &player->domain.dev;
	bool is_flushed = true;

	if (game.is_struck && (rail_dev_error(dev) || player->domain.rank->gone))
		return true;
	follow_flush(rank, below(game.contexts));
	while (player->next < game.move_count && play(rank, &game.moves[player->next]))
		player->next++;
	if (player->next < game.move_count)
		return false;
	for (uint32_t context = 0; context < game.contexts; context++) {
		if (rail_dev_try_flush(dev, context, NULL) == 1)
			complete_flushed(rank, context, UINT64_MAX);
		else
			is_flushed = false;
	}
	if (is_flushed && !game.is_struck && can_go(player) && below(2)) {
		int r;

		sim_is_over(&player->domain, rail_dev_error(dev));
		r = sim_domain_close(&player->domain);
		if (r == -EBUSY && game.has_gpus)
			return true;
		assert_int_equal(r, 0);
		sim_rank_exit(player->domain.rank, true);
	}
	return true;
}

bool game_take_turns(void)
{
	bool is_done = true;

	for (struct move *move = game.moves; move < game.moves + game.move_count; move++) {
		if (move->kind != RAIL_ENTRY_BARRIER) {
			observe(move);
			is_done = is_done && is_finished(move);
		}
	}
	for (uint32_t rank = 0; rank < game.ranks; rank++)
		is_done &= take_turn(rank);
	return is_done;
}

void game_check_finished(void)
{
	for (struct move *move = game.moves; move < game.moves + game.move_count; move++) {
		if (move->kind == RAIL_ENTRY_BARRIER)
			continue;
		check(move, is_overwritten(local_of(move), move->bytes),
		      "it wrote after completing");
		check(move, !move->is_consumed || is_overwritten(remote_of(move), move->bytes),
		      "it was applied again");
		check(move,
		      sim_counter(&game.players[move->from].domain, move->context,
				  number_of(move)) == !!(move->flags & RAIL_NOTIFY_COUNTER),
		      "it was not counted");
	}
}
