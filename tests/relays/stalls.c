/* Which link a stalled collective blames, where trees have every site wait for every other. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#include "tests/sim/ranks.h"
#include "tests/sim/wiring.h"

#define UNIT UINT64_C(100000000)
#define MEMBERS 3
#define WORDS 200000

static bool blames(const struct fault *stall, uint32_t near, uint32_t far)
{
	char words[64];

	snprintf(words, sizeof(words), "on node n%u, for the link to node n%u", near, far);
	return strstr(stall->text, words);
}

static void cut_and_ask(uint32_t from, uint32_t to, uint64_t after_ns, bool both_ways)
{
	struct sim_wiring wiring = { .wiring = sim_quad(MEMBERS, UNIT), .packs_early = true };
	struct sim_collective sum = { .signature = { .kind = OP_ALLREDUCE, .count = WORDS } };
	struct sim *sim = sim_new(1, MEMBERS + 1, 2);

	sim->tuning.network_window = 64 * KIB;
	sim->longest_step_ns = 200 * NS_PER_US;
	sim_lay_wires(sim, &wiring.wiring);
	sum.comm = sim_wired_comm_new(sim, &wiring);
	collective_post_all(&sum);
	sim_run_for(sim, after_ns);
	sim_cut_off(sim, from, to, true);
	sim_cut_off(sim, to, from, both_ways);
	sim_run_for(sim, 900 * NS_PER_MS);
	for (uint32_t site = 0; site < MEMBERS; site++) {
		struct site_report report = sim_report(sum.comm, site);

		sim_check(sim, blames(&report.stall, from, to) || blames(&report.stall, to, from),
			  "with n%u to n%u cut, n%u says '%s'", from, to, site, report.stall.text);
	}
	sim_cut_off(sim, from, to, false);
	sim_cut_off(sim, to, from, false);
	sim_run(sim);
	collective_check_all(&sum);
	sim_free(sim);
}

static void every_site_names_the_link_that_is_cut(UNUSED void **state)
{
	for (uint32_t from = 0; from < MEMBERS; from++) {
		for (uint32_t hops = 1; hops < MEMBERS; hops++) {
			cut_and_ask(from, (from + hops) % MEMBERS, 0, false);
			cut_and_ask(from, (from + hops) % MEMBERS, 8 * NS_PER_MS, false);
		}
		cut_and_ask(from, (from + 1) % MEMBERS, 0, true);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		every_site_names_the_link_that_is_cut) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
