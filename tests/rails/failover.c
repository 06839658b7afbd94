/* Two daemons lose one of their two rails in mid-transfer, and get it back. */
#include "tests/rails/cables.h"
#include "tests/system/harness/trial.h"

#define BULK_BYTES (2 * (int64_t)MIB)
#define OUTAGE_MS 800 /* long enough, as a rule, for the connection to be given up */
#define LIMIT_MS 20000

enum stage {
	STAGE_ROUND, /* reached as checked collectives end */
	STAGE_STOP,
};

static void sum_until_stopped(struct rank *self)
{
	int stop = 0;

	for (uint64_t seed = 0; !stop; seed++) {
		trial_run((struct trial){ ALLREDUCE, RAIL_U32, .count = MIB, .seed = seed,
					  .memory = seed % 2 ? PRIVATE : SHARED },
			  self);
		if (self->rank == 0)
			stage_reach(self->job, STAGE_ROUND);
		stop = self->job->stages[STAGE_STOP] > 0;
		CHECK_OK(rail_allreduce(self->comm, &stop, &stop, 1, RAIL_I32, RAIL_MAX, NULL,
					NULL));
	}
}

static int64_t bytes_received(int node, int rail)
{
	return status_number(node, text_of("links.%d.bytes_received", rail));
}

static void await_bulk_on(int rail)
{
	for (int node = 0; node < 2; node++) {
		int64_t before = bytes_received(node, rail);

		AWAIT_WITHIN(LIMIT_MS, bytes_received(node, rail) > before + BULK_BYTES);
	}
}

static void await_progress(struct job *job)
{
	stage_await(job, STAGE_ROUND, (int)job->stages[STAGE_ROUND] + 2);
}

/* Only a link that has given the rail up can end a round while chunks are stuck on it. */
static void lose_and_restore(const struct scenario *scenario, void (*harm)(int rail, bool dead))
{
	int rail = scenario->argument;
	struct job *job;

	cables_lay();
	cables_start_nodes(&scenario->node);
	job = job_start(scenario);
	await_progress(job);
	CHECK_EQUAL(status_number(0, "links.#"), RAILS);
	await_bulk_on(!rail);
	await_bulk_on(rail);

	harm(rail, true);
	sleep_ms(OUTAGE_MS);
	await_progress(job);
	await_bulk_on(!rail);

	harm(rail, false);
	await_bulk_on(rail);
	await_progress(job);
	stage_reach(job, STAGE_STOP);
}

static void link_goes_down(const struct scenario *scenario)
{
	lose_and_restore(scenario, cable_take_down);
}

static void rail_swallows_everything(const struct scenario *scenario)
{
	lose_and_restore(scenario, cable_black_hole);
}

#define ON_RAIL(function, rail)                                                      \
	DRIVEN(function, "01", .main = sum_until_stopped, WITH(rail), .limit_s = 90, \
	       .node = CABLED_NODE)

/* Rail 0 has the control connections too. */
static const struct scenario scenarios[] = {
	ON_RAIL(link_goes_down, 0),
	ON_RAIL(link_goes_down, 1),
	ON_RAIL(rail_swallows_everything, 0),
	ON_RAIL(rail_swallows_everything, 1),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
