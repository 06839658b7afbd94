/* What this site sends for one-sided work: orders, answers to gets, and credit. */
#include "proxy/engine/rma/state.h"

/* Orders cannot be refused, so a rate cap at their receiver works by withholding this. */
#define ORDER_CREDITS (256 * KIB)
#define CREDITS_WORTH_A_FRAME (64 * KIB)
/* So that one long transfer leaves places for others. */
#define PIECES_UNDER_WAY 8

static void commit(struct peer_site *peer, size_t bytes)
{
	peer_commit(peer, bytes);
	peer->envelopes_sent++;
}

/* The exchanges that an order has to wait for. */
struct predecessors {
	uint64_t pieces; /* of the same transfer */
	uint64_t lane;	 /* from the same context to the same rank; for a barrier, to any */
};

static struct predecessors find_predecessors(const struct exchange_table *table,
					     const struct order *order, uint64_t ticket)
{
	struct predecessors found = { 0 };

	for_each_bit(place, table ? table->used : 0) {
		const struct exchange *exchange = &table->all[place];
		const struct order *other = &exchange->order;

		if (other->source != order->source || other->generation != order->generation ||
		    other->context != order->context)
			continue;
		if (exchange->ticket == ticket)
			found.pieces |= BIT(place);
		if (other->kind != RAIL_ENTRY_GET &&
		    (other->target == order->target || order->kind == RAIL_ENTRY_BARRIER))
			found.lane |= BIT(place);
	}
	return found;
}

static bool is_strong(const struct order *order)
{
	return order->kind == RAIL_ENTRY_BARRIER ? order->add == RAIL_BARRIER_RELEASE
						 : order->flags & RAIL_NOTIFY_STRONG;
}

/* Only a transfer's last piece notifies, and it waits for the others. False if it is too early. */
static bool make_order(const struct posting *posting, const struct peer_site *peer, uint32_t member,
		       uint64_t done, struct order *order)
{
	const struct domain *domain = posting->domain;
	const struct rail_entry *entry = &posting->entry;
	uint64_t bytes = MIN(entry->bytes - done, domain->hosted->site.tuning.network_window);
	bool is_last = done + bytes == entry->bytes;
	struct predecessors before = { 0 };

	*order = (struct order){ .offset = entry->remote_offset + done,
				 .bytes = bytes,
				 .add = entry->add,
				 .generation = domain->generation,
				 .window = entry->remote_window,
				 .signal = entry->signal,
				 .source = (uint16_t)domain->member,
				 .target = (uint16_t)member,
				 .context = (uint16_t)posting->context,
				 .kind = (uint8_t)entry->kind,
				 .flags = is_last ? entry->flags : 0,
				 .team = entry->team,
				 .place = NO_PLACE };
	if (done || is_strong(order))
		before = find_predecessors(peer->rma.ours, order,
					   domain->contexts[posting->context].taken);
	if (is_last)
		order->after = before.pieces | (is_strong(order) ? before.lane : 0);
	return __builtin_popcountll(before.pieces) < PIECES_UNDER_WAY;
}

static enum exchange_state first_state(const struct hosted *hosted, const struct order *order)
{
	if (order->kind == RAIL_ENTRY_GET)
		return EXCHANGE_ASKED;
	return order->bytes > hosted->site.tuning.eager_bytes ? EXCHANGE_MOVING : EXCHANGE_LANDED;
}

/* NULL if the order has to wait. */
static struct exchange *find_place(const struct posting *posting, struct peer_site *peer,
				   struct order *order, uint64_t done, const struct errand *staged)
{
	struct hosted *hosted = posting->domain->hosted;
	struct exchange_table *table = exchange_table_of(hosted, peer, true);
	enum exchange_state state = first_state(hosted, order);
	struct exchange *exchange;

	if (!table || !~table->used)
		return NULL;
	order->place = (uint8_t)__builtin_ctzll(~table->used);
	exchange = exchange_prepare(table, order, state == EXCHANGE_LANDED ? NULL : posting->window,
				    posting->entry.local_offset + done);
	exchange->ticket = posting->domain->contexts[posting->context].taken;
	exchange->counter = posting->entry.counter;
	if (staged && state == EXCHANGE_MOVING)
		exchange->on_link.data = bounce_address(hosted, staged->bounce);
	if (state == EXCHANGE_MOVING && !exchange_can_move(exchange))
		return NULL;
	if (state == EXCHANGE_ASKED && !terms_cap_allows(hosted, peer, SHARE_RECEIVE, 1))
		return NULL;
	return exchange;
}

static void fill_payload(char *payload, const struct posting *posting, uint64_t done,
			 uint64_t bytes, const struct errand *staged)
{
	const struct rail_entry *entry = &posting->entry;

	if (staged)
		memcpy(payload, bounce_address(staged->hosted, staged->bounce), bytes);
	else if (posting->window)
		memcpy(payload, posting->window->base + entry->local_offset + done, bytes);
	else
		memcpy(payload, &entry->local_offset, bytes);
}

static bool leaves_device(const struct posting *posting, const struct order *order)
{
	return order->kind == RAIL_ENTRY_PUT && order->bytes && posting->window->region;
}

/* `moving` is the exchange that the link will read it for, if there is one. */
static void hand_on_staging(const struct posting *posting, struct exchange *moving)
{
	struct bounce bounce = lookahead_retire(&posting->domain->contexts[posting->context]);

	if (moving)
		moving->bounce = bounce;
	else
		bounce_give_back(posting->domain->hosted, &bounce);
}

bool orders_send(const struct posting *posting, uint32_t site, uint32_t member, uint64_t *progress)
{
	struct domain *domain = posting->domain;
	struct hosted *hosted = domain->hosted;
	struct peer_site *peer = &hosted->peers[site];
	struct exchange *exchange = NULL;
	struct errand *staged = NULL;
	struct order_frame *frame;
	enum exchange_state state;
	struct order order;
	uint64_t payload, cost;

	if (!make_order(posting, peer, member, *progress, &order))
		return false;
	if (leaves_device(posting, &order) &&
	    !lookahead_has_source(posting, peer, *progress, order.bytes, &staged))
		return false;
	state = first_state(hosted, &order);
	payload = state == EXCHANGE_LANDED ? order.bytes : 0;
	cost = sizeof(order) + payload;
	if (peer->rma.unreturned + cost > ORDER_CREDITS)
		return false;
	if (state != EXCHANGE_LANDED || order.after) {
		exchange = find_place(posting, peer, &order, *progress, staged);
		if (!exchange)
			return false;
	}
	/* The order itself counts as the job's data, or signals would get round shares and caps. */
	frame = peer_reserve_data(hosted, peer, FRAME_ORDER, sizeof(frame->frame), cost);
	if (!frame)
		return false;
	frame->order = order;
	if (payload)
		fill_payload(frame->payload, posting, *progress, payload, staged);
	if (staged)
		hand_on_staging(posting, state == EXCHANGE_MOVING ? exchange : NULL);
	commit(peer, sizeof(frame->frame) + cost);
	peer->rma.unreturned += (uint32_t)cost;
	peer->rma.orders_sent++;
	*progress += order.bytes;
	if (exchange) {
		/* A short get's answer cannot be held back, so it is paid for in advance. */
		if (state == EXCHANGE_MOVING ||
		    (state == EXCHANGE_ASKED && order.bytes <= hosted->site.tuning.eager_bytes))
			exchange_pay_cap(exchange);
		exchange_begin(exchange, state);
		list_append(&domain->contexts[posting->context].exchanges, &exchange->in_context);
	} else if (order.flags & RAIL_NOTIFY_COUNTER) {
		counter_add(domain, posting->context, posting->entry.counter);
	}
	return true;
}

bool orders_answer_get(struct exchange *exchange)
{
	struct hosted *hosted = exchange->table->hosted;
	struct peer_site *peer = exchange->table->peer;
	bool is_bulk = exchange->order.bytes > hosted->site.tuning.eager_bytes;
	uint64_t payload = is_bulk ? 0 : exchange->order.bytes;
	struct answer_frame *answer;

	if ((exchange->region && !staging_is_ready(exchange)) ||
	    (is_bulk && !exchange_can_move(exchange)))
		return false;
	answer = peer_reserve_data(hosted, peer, FRAME_ANSWER, sizeof(*answer), payload);
	if (!answer)
		return false;
	answer->place = exchange->order.place;
	answer->reserved = 0;
	if (payload)
		memcpy(answer->payload, exchange->on_link.data, payload);
	commit(peer, sizeof(*answer) + payload);
	if (is_bulk) {
		exchange_pay_cap(exchange);
		exchange_begin(exchange, EXCHANGE_MOVING);
	} else {
		exchange_landed(exchange);
	}
	return true;
}

static bool give_credit(struct hosted *hosted, struct peer_site *peer)
{
	struct order_credit_frame *credit =
		peer_reserve(hosted, peer, FRAME_ORDER_CREDIT, sizeof(*credit));

	if (!credit)
		return false;
	credit->bytes = peer->rma.owed;
	peer->rma.owed = 0;
	peer->rma.has_unsaid_acks = false;
	commit(peer, sizeof(*credit));
	return true;
}

static bool is_due(const struct rma_peer *peer)
{
	return peer->owed >= CREDITS_WORTH_A_FRAME || (peer->ours && peer->ours->due) ||
	       (peer->theirs && peer->theirs->due);
}

void orders_make_due(struct hosted *hosted, struct peer_site *peer)
{
	if (!list_linked(&peer->rma.in_due) && is_due(&peer->rma))
		list_append(&hosted->rma.due, &peer->rma.in_due);
}

bool orders_serve_due(struct hosted *hosted)
{
	bool moved = false;

	if (!site_hold(&hosted->site))
		return false;
	list_for_each_safe(peer, &hosted->rma.due, struct peer_site, rma.in_due) {
		moved |= exchanges_start_due(peer->rma.ours);
		moved |= exchanges_start_due(peer->rma.theirs);
		if (peer->rma.owed >= CREDITS_WORTH_A_FRAME &&
		    terms_cap_allows(hosted, peer, SHARE_RECEIVE, 1))
			moved |= give_credit(hosted, peer);
		if (peer->lost || !is_due(&peer->rma))
			list_remove(&peer->rma.in_due);
	}
	site_release(&hosted->site);
	return moved;
}

/* A departure shows only after the frames sent so far, and those follow the link's own ACKs. */
bool rma_say_acks(struct hosted *hosted)
{
	list_for_each(table, &hosted->rma.tables, struct exchange_table, node) {
		struct peer_site *peer = table->peer;

		if (peer->rma.has_unsaid_acks && !peer->lost && !give_credit(hosted, peer))
			return false;
	}
	return true;
}
