/* The rules of game_rules.c, in long games. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tests/sim/game.h"

static uint64_t games, overtakings, bytes_resent, gpu_copies, gpu_flushes;
static bool has_gpus;

static void meddle(struct sim *sim)
{
	if (game.cuts_left && !below(20))
		game.cuts_left -= memory_net_cut(sim->net, below(3));
	if (game.upgrades_left && !below(30)) {
		game.upgrades_left--;
		sim_node_upgrade(sim, below(sim->node_count));
	}
}

static uint32_t most_cuts, most_upgrades;

static void play_game(uint64_t seed)
{
	game_set_up(seed, has_gpus);
	game.cuts_left = most_cuts;
	game.upgrades_left = most_upgrades;
	game.sim->meddle = meddle;
	SIM_RUN_UNTIL(game.sim, game_take_turns());
	bytes_resent += sim_bytes_resent(game.sim);
	for (uint32_t node = 0; node < game.sim->node_count; node++) {
		const struct sim_device *device = &game.sim->nodes[node].device;

		gpu_copies += device->copies;
		gpu_flushes += device->flushes;
		for (uint32_t gpu = 0; gpu < SIM_GPUS; gpu++)
			sim_check(game.sim, !device->folds[gpu], "a transfer launched a kernel");
	}
	/* Late writes have had their chance by now. */
	sim_run_for(game.sim, 5 * NS_PER_MS);
	assert_true(game_take_turns());
	game_check_finished();
	games++;
	overtakings += game.overtakings;
	for (uint32_t rank = 0; rank < game.ranks; rank++) {
		const struct sim_domain *domain = &game.players[rank].domain;

		sim_is_over(domain, rail_dev_error(&domain->dev));
		rail_head_of(&domain->dev)->armed = 0;
	}
	sim_free(game.sim);
}

static void play_games(uint32_t cuts, uint32_t upgrades)
{
	most_cuts = cuts;
	most_upgrades = upgrades;
	games = overtakings = bytes_resent = gpu_copies = gpu_flushes = 0;
	sim_for_seeds(48, play_game);
	if (getenv("RAIL_TEST_SEED"))
		return;
	/* Or the checks of strong signals would prove nothing. */
	assert_true(overtakings > 2 * games);
	assert_true(!cuts || bytes_resent > 0);
	assert_true(!has_gpus || (gpu_copies && gpu_flushes));
}

static void it_holds_while_the_network_reorders(UNUSED void **state)
{
	play_games(0, 0);
}

static void it_holds_while_links_are_cut(UNUSED void **state)
{
	play_games(12, 0);
}

static void it_holds_while_daemons_are_upgraded(UNUSED void **state)
{
	play_games(2, 6);
}

/* Returns whether every rank has heard, and has its memory back. */
static bool all_have_failed(int code)
{
	bool all = true;

	for (struct player *player = game.players; player < game.players + game.ranks; player++) {
		const struct sim_rank *rank = player->domain.rank;
		int error = rail_dev_error(&player->domain.dev);

		if (!rank->gone && (!error || rank->member.site.header->daemon.busy))
			all = false;
		sim_check(game.sim, !error || error == code, "rank %u has error %d",
			  rank->member.rank, error);
	}
	return all;
}

static void strike_game(uint64_t seed)
{
	struct sim_rank *culprit;
	int code = seed % 2 ? FAULT_RANK_DEAD : FAULT_ABORTED;

	game_set_up(seed, has_gpus);
	game.cuts_left = game.upgrades_left = below(3);
	game.sim->meddle = meddle;
	game.is_struck = true;
	for (uint32_t steps = below(200); steps; steps--) {
		game_take_turns();
		sim_run_steps(game.sim, 1);
	}
	culprit = game.players[below(game.ranks)].domain.rank;
	if (code == FAULT_RANK_DEAD)
		sim_rank_exit(culprit, false);
	else
		site_fail_as(&culprit->member.site, code, "aborted");
	SIM_RUN_UNTIL(game.sim, (game_take_turns(), all_have_failed(code)));
	for (struct player *player = game.players; player < game.players + game.ranks; player++)
		memset(player->domain.memory, OVERWRITTEN, player->bytes);
	sim_run_for(game.sim, NS_PER_S);
	for (struct player *player = game.players; player < game.players + game.ranks; player++)
		sim_check(game.sim,
			  player->domain.rank->gone ||
				  is_overwritten(player->domain.memory, player->bytes),
			  "a window was written after the daemon had let go");
	sim_free(game.sim);
}

static void it_holds_while_ranks_die_or_abort(UNUSED void **state)
{
	sim_for_seeds(48, strike_game);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_holds_while_the_network_reorders),
		cmocka_unit_test(it_holds_while_links_are_cut),
		cmocka_unit_test(it_holds_while_daemons_are_upgraded),
		cmocka_unit_test(it_holds_while_ranks_die_or_abort),
	};
	int failures = cmocka_run_group_tests_name("host memory", tests, NULL, NULL);

	has_gpus = true;
	return failures + cmocka_run_group_tests_name("GPUs that finish late", tests, NULL, NULL);
}
