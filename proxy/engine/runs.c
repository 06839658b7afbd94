/* The daemon's part in one run, a collective's or a message's: rounds to claim, and the network. */
#include "proxy/engine/state.h"

/* Waiting ranks are quicker at their own node-local work than a daemon that competes with them. */
static bool should_claim(struct hosted *hosted, const struct run *run)
{
	const struct plan *plan = run->plan;

	if (!run_has_claimable(run) ||
	    (!plan->steps[PHASE_NETWORK].count && site_has_claimer(&hosted->site, run->members) &&
	     !hosted->insist && !atomic_load(&hosted->site.header->daemon_needed)))
		return false;
	return terms_may_work(
		hosted, plan->rounds > 1 || !plan->signature.count || plan->signature.is_meeting
				? plan->window
				: plan->signature.count * element_bytes(plan->signature.type));
}

static bool claim(struct hosted *hosted, struct run *run)
{
	uint64_t bytes = should_claim(hosted, run) ? run_claim(&hosted->site, run) : 0;

	terms_charge_work(hosted, bytes);
	hosted->daemon_chunks += bytes > 1;
	return bytes;
}

static bool run_on_device(struct device_run *on_device, struct network *network)
{
	bool moved;

	if (run_is_done(on_device->run) || !device_run_prepare(on_device))
		return false;
	moved = device_run_claim(on_device);
	if (network->run && network_progress(network)) {
		device_run_claim(on_device);
		moved = true;
	}
	return moved;
}

bool hosted_run(struct hosted *hosted, struct run *run, struct network *network,
		struct device_run *on_device)
{
	bool moved;

	run_refresh(run);
	if (run->plan->on_device)
		return run_on_device(on_device, network);
	moved = claim(hosted, run);
	if (network->run && network_progress(network)) {
		claim(hosted, run);
		moved = true;
	}
	hosted->engine->needs_ranks |= network->run && (run_is_done(run) || run_laggards(run));
	return moved;
}
