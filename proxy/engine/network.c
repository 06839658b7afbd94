#include "proxy/engine/network.h"

#include <stdlib.h>

#include "proxy/engine/state.h"

static const struct step_list *program(const struct network *network)
{
	return &network->run->plan->steps[PHASE_NETWORK];
}

static struct transfer *transfers_of(const struct network *network, uint32_t round)
{
	return network->transfers + (size_t)(round & network->round_mask) * program(network)->count;
}

static uint32_t *unfinished_in(struct network *network, uint32_t round)
{
	return &network->unfinished[round & network->round_mask];
}

/* What it held is lost. The capacity is zero if there is no memory. Even an idle relay, which has
 * no steps, gets a table to point into. */
static void *make_room(void *table, uint32_t *capacity, uint32_t needed, size_t item_bytes)
{
	if (table && needed <= *capacity)
		return table;
	free(table);
	table = calloc(MAX(needed, 1), item_bytes);
	*capacity = table ? needed : 0;
	return table;
}

static bool make_tables(struct network *network, const struct plan *plan)
{
	uint32_t places = PLAN_NETWORK_DEPTH, transfers, cursors;

	while (places < plan->depth)
		places *= 2;
	network->round_mask = places - 1;
	transfers = MIN(plan->rounds, places) * plan->steps[PHASE_NETWORK].count;
	cursors = MIN(plan->rounds, places) * plan->strand_count;
	network->transfers = make_room(network->transfers, &network->capacity, transfers,
				       sizeof(*network->transfers));
	network->cursors = make_room(network->cursors, &network->cursor_capacity, cursors,
				     sizeof(*network->cursors));
	return transfers <= network->capacity && cursors <= network->cursor_capacity;
}

bool network_begin(struct network *network, struct hosted *hosted,
		   const struct network_channel *channel, struct device_run *on_device,
		   uint32_t most_fetching)
{
	struct run *run = on_device->run;

	if (!make_tables(network, run->plan)) {
		network->run = NULL;
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		return false;
	}
	network->hosted = hosted;
	network->channel = channel;
	network->run = run;
	network->on_device = on_device;
	network->armed = network->finished = network->fetching = 0;
	network->most_fetching = most_fetching;
	network->committed = NEEDS_NO_COMMITS;
	network->is_halted = false;
	list_init(&network->queue);
	return true;
}

void network_destroy(struct network *network)
{
	free(network->transfers);
	free(network->cursors);
}

struct transfer *network_transfer(struct network *network, uint32_t round, uint32_t step)
{
	if (!network->run || round < network->finished || round >= network->armed ||
	    step >= program(network)->count)
		return NULL;
	return transfers_of(network, round) + step;
}

static enum share_resource direction_of(const struct transfer *transfer)
{
	return transfer->step->kind == STEP_RECV ? SHARE_RECEIVE : SHARE_SEND;
}

static void mark_done(struct transfer *transfer)
{
	transfer->state = TRANSFER_DONE;
	--*unfinished_in(transfer->network, transfer->round);
}

static void mark_moved(struct transfer *transfer)
{
	struct network *network = transfer->network;

	mark_done(transfer);
	terms_count(network->hosted, direction_of(transfer), transfer->on_link.bytes);
	if (transfer->gpu != ON_HOST && transfer->step->kind == STEP_RECV)
		device_note_landing(network->hosted, (uint32_t)transfer->gpu);
	if (network->relayed && transfer->step->kind == STEP_SEND)
		network->relayed->bytes_forwarded += transfer->on_link.bytes;
}

static void end_hold(struct network *network)
{
	network->moving--;
	site_release(&network->hosted->site);
	hosted_heat(network->hosted);
}

static void link_done(struct link_transfer *on_link, int result)
{
	struct transfer *transfer = CONTAINER_OF(on_link, struct transfer, on_link);
	struct network *network = transfer->network;

	if (result < 0)
		transfer->state = TRANSFER_CANCELLED;
	else
		mark_moved(transfer);
	network->fetching -= transfer->step->kind == STEP_RECV;
	end_hold(network);
}

void network_borrow(struct transfer *transfer)
{
	struct network *network = transfer->network;

	++*unfinished_in(network, transfer->round);
	network->moving++;
	network->hosted->site.holds++;
}

void network_give_back(struct transfer *transfer)
{
	--*unfinished_in(transfer->network, transfer->round);
	end_hold(transfer->network);
}

void network_complete(struct transfer *transfer)
{
	if (transfer->state == TRANSFER_MOVING)
		link_done(&transfer->on_link, 0);
	else
		mark_moved(transfer);
}

/* The hold lasts until link_done(). The caller is within one, so this one cannot be refused. */
static void mark_moving(struct transfer *transfer)
{
	transfer->state = TRANSFER_MOVING;
	transfer->network->moving++;
	transfer->network->hosted->site.holds++;
}

static void start_moving(struct transfer *transfer)
{
	struct hosted *hosted = transfer->network->hosted;

	mark_moving(transfer);
	terms_pay_cap(hosted, &hosted->peers[transfer->step->peer], direction_of(transfer),
		      transfer->on_link.bytes);
}

static void locate(struct transfer *transfer)
{
	const struct network *network = transfer->network;
	const struct plan *plan = network->run->plan;
	struct ref ref = plan->operands.items[transfer->step->operands].data;
	struct spot spot = { run_address(network->run, ref, transfer->round), ON_HOST };

	if (plan->on_device)
		spot = device_run_locate(network->on_device, ref, transfer->round,
					 transfer->on_link.bytes);
	transfer->on_link.data = spot.address;
	transfer->gpu = spot.gpu;
}

void network_arm_next(struct network *network)
{
	const struct plan *plan = network->run->plan;
	uint32_t round = network->armed++;
	struct transfer *transfers = transfers_of(network, round);
	struct strand_cursor *cursors = network_cursors(network, round);
	uint32_t *unfinished = unfinished_in(network, round);

	*unfinished = 0;
	for (uint32_t i = 0; i < plan->strand_count; i++)
		cursors[i] = (struct strand_cursor){ .next = plan->strand_start[i],
						     .waited = plan->strand_start[i] };
	for (uint32_t i = 0; i < program(network)->count; i++) {
		const struct step *step = &program(network)->items[i];

		transfers[i].state = TRANSFER_UNUSED;
		if ((step->kind != STEP_SEND && step->kind != STEP_RECV) ||
		    !step_in_round(plan, step, round))
			continue;
		transfers[i] = (struct transfer){
			.on_link = { .bytes = step_bytes(plan, step, round),
				     .stake = &network->hosted->peers[step->peer].stake,
				     .done = link_done,
				     .order = plan->is_packed ? round + 1 : 0 },
			.network = network,
			.step = step,
			.round = round,
			.state = TRANSFER_ARMED,
			.gpu = ON_HOST,
		};
		if (transfers[i].on_link.bytes)
			locate(&transfers[i]);
		++*unfinished;
	}
}

/* By round, and then by rotating distance: each sender is then wanted by few receivers at once. */
static uint64_t fetch_order(const struct transfer *transfer)
{
	const struct hosted *hosted = transfer->network->hosted;
	uint32_t ends = hosted->ends;

	return (uint64_t)transfer->round * ends +
	       (hosted->site.index + ends - transfer->step->peer) % ends;
}

void network_accept(struct transfer *transfer, const void *data, uint64_t source)
{
	struct network *network = transfer->network;
	struct list *position = &network->queue;

	if (data && transfer->gpu != ON_HOST) {
		hosted_fail_protocol(network->hosted, &network->hosted->peers[transfer->step->peer],
				     "more data with an offer than one may carry");
		return;
	}
	if (data) {
		if (!site_hold(&network->hosted->site))
			return;
		if (transfer->on_link.bytes)
			memcpy(transfer->on_link.data, data, transfer->on_link.bytes);
		site_release(&network->hosted->site);
		mark_done(transfer);
		return;
	}
	transfer->state = TRANSFER_QUEUED;
	transfer->source =
		(struct link_source_id){ { peer_key(network->hosted, transfer->step->peer),
					   source } };
	while (position->prev != &network->queue &&
	       fetch_order(CONTAINER_OF(position->prev, struct transfer, in_queue)) >
		       fetch_order(transfer))
		position = position->prev;
	list_append(position, &transfer->in_queue);
}

/* The last daemon's hold still shows in the segment. */
void network_restore(struct transfer *transfer, enum transfer_state state, uint64_t source)
{
	if (state == TRANSFER_QUEUED) {
		network_accept(transfer, NULL, source);
	} else if (state == TRANSFER_DONE) {
		mark_done(transfer);
	} else if (state == TRANSFER_MOVING) {
		mark_moving(transfer);
		transfer->network->fetching += transfer->step->kind == STEP_RECV;
	}
}

bool network_register_moving(struct network *network)
{
	bool whole = true;

	for (uint32_t round = network->finished; network->moving && round < network->armed;
	     round++) {
		for (uint32_t i = 0; i < program(network)->count; i++) {
			struct transfer *transfer = transfers_of(network, round) + i;

			if (transfer->state == TRANSFER_MOVING &&
			    network->hosted->peers[transfer->step->peer].place.needs_pins)
				whole &= pins_cover(network->hosted, &transfer->on_link);
		}
	}
	return whole;
}

bool network_can_move(struct transfer *transfer)
{
	struct hosted *hosted = transfer->network->hosted;
	const struct peer_site *peer = &hosted->peers[transfer->step->peer];

	return (!peer->place.needs_pins || pins_cover(hosted, &transfer->on_link)) &&
	       terms_cap_allows(hosted, peer, direction_of(transfer), transfer->on_link.bytes);
}

bool network_can_offer(struct transfer *transfer, uint64_t source, bool may_push)
{
	struct hosted *hosted = transfer->network->hosted;

	return network_can_move(transfer) &&
	       peer_offer(hosted, &hosted->peers[transfer->step->peer], &transfer->on_link, source,
			  may_push);
}

static bool fetch_queued(struct network *network)
{
	struct hosted *hosted = network->hosted;
	bool moved = false;

	while (!list_empty(&network->queue) && network->fetching < network->most_fetching) {
		struct transfer *transfer = list_first(&network->queue, struct transfer, in_queue);
		struct link *link = peer_link(hosted, &hosted->peers[transfer->step->peer]);

		if (!link || !network_can_move(transfer))
			break;
		list_remove(&transfer->in_queue);
		start_moving(transfer);
		network->fetching++;
		link_receive(link, &transfer->on_link, &transfer->source);
		moved = true;
	}
	return moved;
}

struct link_transfer *network_source(struct transfer *transfer)
{
	if (!transfer || transfer->state != TRANSFER_MOVING || transfer->step->kind != STEP_SEND)
		return NULL;
	return &transfer->on_link;
}

static bool is_pending(const struct transfer *transfer)
{
	return transfer->state != TRANSFER_UNUSED && transfer->state != TRANSFER_DONE;
}

static bool wait_is_over(const struct transfer *transfers, struct strand_cursor *cursor,
			 bool for_sends)
{
	for (; cursor->waited < cursor->next; cursor->waited++)
		if (is_pending(&transfers[cursor->waited]) &&
		    transfers[cursor->waited].step->kind == STEP_RECV)
			return false;
	for (uint32_t i = 0; for_sends && i < cursor->next; i++)
		if (is_pending(&transfers[i]))
			return false;
	return true;
}

static bool offer(struct network *network, struct transfer *transfer)
{
	enum transfer_state state = network->channel->offer(network, transfer);

	if (state == TRANSFER_DONE)
		mark_done(transfer);
	else if (state == TRANSFER_MOVING)
		start_moving(transfer);
	return state != TRANSFER_ARMED;
}

static void computed(struct device_batch *batch)
{
	CONTAINER_OF(batch, struct strand_cursor, on_gpus)->next++;
}

/* Such a step ends later, in computed(). */
static bool compute_on_gpus(struct network *network, const struct step *step, uint32_t round,
			    struct device_batch *batch)
{
	if (batch->parts || batch->is_spoilt)
		return false;
	*batch = (struct device_batch){
		.owner = network->on_device,
		.steps = step,
		.step_count = 1,
		.round = round,
		.phase = PHASE_NETWORK,
		.done = computed,
	};
	return device_batch_start(batch);
}

static bool compute(struct network *network, const struct step *step, uint32_t round)
{
	struct hosted *hosted = network->hosted;
	uint64_t bytes = step_bytes(network->run->plan, step, round);

	if (!terms_may_work(hosted, bytes))
		return false;
	if (network->relayed && step->kind == STEP_REDUCE)
		network->relayed->bytes_reduced += bytes * step->sources;
	terms_charge_work(hosted, run_step(&hosted->site, network->run, step, round));
	return true;
}

/* False if the step has to wait. */
static bool run_one(struct network *network, uint32_t round, struct strand_cursor *cursor)
{
	const struct step *step = &program(network)->items[cursor->next];
	struct transfer *transfer = transfers_of(network, round) + cursor->next;

	switch (step->kind) {
	case STEP_SEND:
		return transfer->state == TRANSFER_UNUSED || offer(network, transfer);
	case STEP_RECV:
		return true;
	case STEP_WAIT:
	case STEP_WAIT_ALL:
		return wait_is_over(transfers_of(network, round), cursor,
				    step->kind == STEP_WAIT_ALL);
	default:
		return network->run->plan->on_device
			       ? compute_on_gpus(network, step, round, &cursor->on_gpus)
			       : compute(network, step, round);
	}
}

static bool run_rounds(struct network *network)
{
	const struct plan *plan = network->run->plan;
	bool moved = false;

	for (uint32_t round = network->finished; round < network->armed; round++) {
		struct strand_cursor *cursor = network_cursors(network, round);

		for (uint32_t strand = 0; strand < plan->strand_count; strand++, cursor++) {
			while (cursor->next < plan->strand_start[strand + 1] &&
			       run_one(network, round, cursor)) {
				cursor->next++;
				moved = true;
			}
		}
	}
	return moved;
}

static bool round_is_over(struct network *network, uint32_t round)
{
	const struct plan *plan = network->run->plan;
	const struct strand_cursor *cursors = network_cursors(network, round);

	if (*unfinished_in(network, round))
		return false;
	for (uint32_t strand = 0; strand < plan->strand_count; strand++)
		if (cursors[strand].next != plan->strand_start[strand + 1])
			return false;
	return true;
}

static bool retire_rounds(struct network *network)
{
	uint32_t before = network->finished;

	while (network->finished < network->armed && round_is_over(network, network->finished))
		network->finished++;
	/* As for any work, it counts only if the site had not failed by its end. */
	if (network->finished == before || site_failed(&network->hosted->site))
		return false;
	if (network->committed == NEEDS_NO_COMMITS)
		run_publish_network(&network->hosted->site, network->run, network->finished);
	return true;
}

void network_commit(struct network *network, uint32_t rounds)
{
	network->committed = rounds;
	if (!site_failed(&network->hosted->site))
		run_publish_network(&network->hosted->site, network->run, rounds);
}

bool network_progress(struct network *network)
{
	struct site *site = &network->hosted->site;
	uint32_t ready = MIN(network->run->through[PHASE_GATHER],
			     network->finished + network->run->plan->depth);
	bool moved = network->armed < ready;

	if (network->finished == ready || network->is_halted || !run_bind(site, network->run) ||
	    (network->hosted->device.unflushed && !device_flush(network->hosted)) ||
	    !site_hold(site))
		return false;
	while (network->armed < ready)
		network_arm_next(network);
	network->channel->collect(network, moved);
	moved |= run_rounds(network);
	moved |= fetch_queued(network);
	site_release(site);
	return retire_rounds(network) || moved;
}

void network_cancel(struct network *network, bool all)
{
	for (uint32_t round = network->finished; network->moving && round < network->armed;
	     round++) {
		for (uint32_t i = 0; i < program(network)->count; i++) {
			struct transfer *transfer = transfers_of(network, round) + i;
			struct peer_site *peer;

			if (transfer->state != TRANSFER_MOVING)
				continue;
			peer = &network->hosted->peers[transfer->step->peer];
			if (!all && !peer->lost)
				continue;
			transfer->state = TRANSFER_CANCELLED;
			link_cancel(peer->link->link, &transfer->on_link);
		}
	}
}

uint32_t network_awaited_site(struct network *network)
{
	for (uint32_t i = 0; network_transfer(network, network->finished, i); i++) {
		const struct transfer *transfer = transfers_of(network, network->finished) + i;

		if (is_pending(transfer))
			return transfer->step->peer;
	}
	return NO_SITE;
}
