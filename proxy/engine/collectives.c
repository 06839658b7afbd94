/* The daemon follows a site's collectives, one at a time, and begins the network phase of each. */
#include "proxy/engine/state.h"

static void move_on(struct hosted *hosted, uint64_t sequence)
{
	collective_seek(&hosted->head, sequence);
	hosted->network.run = NULL;
	hosted->insist = false;
}

/* The ranks may have gone on without the daemon, and written over the board that it was reading.
 * They cannot get past an operation that the network has not finished. */
static void catch_up(struct hosted *hosted)
{
	uint64_t done = atomic_load(&hosted->site.members[0].collectives_done);

	if (done < hosted->head.sequence || hosted->head_on_device.busy)
		return;
	if (site_is_alone(&hosted->site))
		move_on(hosted, done + 1);
	else if (hosted->network.run && network_is_finished(&hosted->network))
		move_on(hosted, hosted->head.sequence + 1);
}

static bool begin_network(struct hosted *hosted)
{
	const struct site *site = &hosted->site;

	if (!hosted->head.run.plan->is_packed)
		return network_begin(&hosted->network, hosted, &offers_channel,
				     &hosted->head_on_device,
				     site->tuning.slots * site->member_count);
	/* An ordinary offer for it shows a mismatch. */
	offers_take_stored(hosted);
	return wired_begin_collective(hosted);
}

static bool open_head(struct hosted *hosted)
{
	struct collective *head = &hosted->head;
	struct site *site = &hosted->site;

	if (!collective_open(head, site, NULL, NULL))
		return false;
	device_run_begin(&hosted->head_on_device, hosted, &head->run);
	if (site_is_alone(site))
		return true;
	hosted->history[head->sequence % HISTORY_DEPTH] = head->run.plan->signature;
	if (begin_network(hosted))
		return true;
	head->run.plan = NULL;
	return false;
}

bool collectives_reopen(struct hosted *hosted)
{
	bool is_open;

	hosted->head.may_be_over = true;
	is_open = open_head(hosted);
	hosted->head.may_be_over = false;
	if (!is_open)
		move_on(hosted, hosted->head.sequence + 1);
	return is_open;
}

/* Only the daemon's own work counts as movement, or it would never rest beside busy ranks. */
bool collectives_progress(struct hosted *hosted)
{
	struct collective *head = &hosted->head;
	bool moved = false;

	catch_up(hosted);
	for (int passed = 0; passed < RING_DEPTH; passed++) {
		if (!head->run.plan && !open_head(hosted))
			break;
		if (!head->self_served) {
			moved |= hosted_run(hosted, &head->run, &hosted->network,
					    &hosted->head_on_device);
			if (!run_is_done(&head->run) || hosted->head_on_device.busy ||
			    (hosted->network.run && !network_is_finished(&hosted->network)))
				break;
		}
		move_on(hosted, head->sequence + 1);
	}
	return moved;
}
