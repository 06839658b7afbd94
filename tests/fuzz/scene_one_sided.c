/* Every kind of one-sided entry, to a rank on the same node and to one on another. */
#include "tests/fuzz/device_calls.h"
#include "tests/fuzz/scenes.h"

#define RANKS 3
#define WINDOW RAIL_MAX_WINDOWS

static const struct domain_spec spec = {
	.generation = 1,
	.shape = { .contexts = 1, .signals = 2, .counters = 2, .barriers = 1, .ring_entries = 16 },
	.window = WINDOW,
};

static void tell_daemon(struct rank *rank, enum control_kind kind, const struct memory *memory)
{
	struct control_domain about = { { .bytes = memory->bytes, .handle = memory->handle },
					spec };

	EXPECT(rank_call(rank, kind, about) == 0);
}

static void open_domain(struct rank *rank)
{
	const struct topology *topology = rank->member.site.topology;

	rank_allocate(rank, &rank->area, domain_area_bytes(&spec.shape, topology));
	rank->dev = domain_view(&spec.shape, topology, rank->member.rank, rank->area.base);
	rank->dev.owner = rank;
	domain_format(&rank->dev, topology);
	tell_daemon(rank, CONTROL_OPEN_DOMAIN, &rank->area);
	tell_daemon(rank, CONTROL_OPEN_WINDOW, &rank->shared);
}

static void post_transfers(const rail_dev *dev, uint32_t to)
{
	rail_notify weak = { RAIL_NOTIFY_WEAK | RAIL_NOTIFY_COUNTER, .add = 1 };
	rail_notify strong = { RAIL_NOTIFY_STRONG, .add = 1 }, none = { 0 };
	rail_place low = rail_at(WINDOW, 0), high = rail_at(WINDOW, BUFFER_BYTES);
	rail_peer peer = rail_in_world(to);

	rail_dev_put(dev, 0, peer, high, low, 100, weak);
	rail_dev_put(dev, 0, peer, high, low, 40 * KIB, strong);
	rail_dev_put_value(dev, 0, peer, high, 7, 8, none);
	rail_dev_get(dev, 0, peer, high, low, 100, none);
	rail_dev_get(dev, 0, peer, high, low, 40 * KIB, none);
	rail_dev_signal(dev, 0, peer, strong);
}

void play_one_sided(void)
{
	struct rank *job = job_start("001", "one-sided");

	for (uint32_t i = 0; i < RANKS; i++)
		if (rank_runs(&job[i]))
			open_domain(&job[i]);
	for (uint32_t i = 0; i < RANKS; i++) {
		if (!rank_runs(&job[i]))
			continue;
		post_transfers(&job[i].dev, (i + 1) % RANKS);
		rail_dev_barrier_arrive(&job[i].dev, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE);
	}
	ranks_run_for(2 * NS_PER_MS);
	for (uint32_t i = 0; i < RANKS; i++) {
		uint64_t signals = 0;

		if (rank_runs(&job[i]))
			rail_dev_signal_read(&job[i].dev, 0, 0, &signals);
		EXPECT(signals == 3);
		tell_daemon(&job[i], CONTROL_CLOSE_WINDOW, &job[i].shared);
		tell_daemon(&job[i], CONTROL_CLOSE_DOMAIN, &job[i].area);
	}
}
