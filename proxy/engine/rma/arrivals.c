/* The target's end of a transfer: checking an order against the domain, and taking frames. */
#include "proxy/engine/rma/state.h"

static bool names_its_slots(const rail_shape *shape, const struct order *order)
{
	if (order->context >= shape->contexts)
		return false;
	if (order->kind == RAIL_ENTRY_BARRIER)
		return order->signal < shape->barriers;
	return !(order->flags & NOTIFY_SIGNAL) || order->signal < shape->signals;
}

struct domain *target_domain(struct hosted *hosted, uint32_t source, const struct order *order)
{
	struct domain *domain = domain_find(hosted, order->target, order->generation);
	struct fault why;

	if (!domain) {
		verdict_stale(hosted, order->kind, source, site_rank(&hosted->site, order->target),
			      "domain");
		return NULL;
	}
	if (!names_its_slots(&domain->view.shape, order)) {
		fault_set(&why, FAULT_MISMATCH, "their domains have different options");
		verdict_refuse(hosted, order->kind, source, domain->rank, &why);
		return NULL;
	}
	domain->heard_ns[source] = hosted->engine->now_ns;
	return domain;
}

struct rma_window *target_window(struct domain *domain, uint32_t source, const struct order *order)
{
	struct rma_window *window = domain_window(domain, order->window);
	struct fault why;

	if (window && range_fits(order->offset, order->bytes, window->bytes))
		return window;
	if (window) {
		entry_refuse_range(order->offset, order->bytes, window->bytes, domain->rank, &why);
		verdict_refuse(domain->hosted, order->kind, source, domain->rank, &why);
	} else {
		verdict_stale(domain->hosted, order->kind, source, domain->rank, "window");
	}
	return NULL;
}

void order_notify(struct hosted *hosted, uint32_t source, const struct order *order)
{
	struct domain *domain;

	if (order->kind == RAIL_ENTRY_BARRIER)
		barrier_arrive(hosted, source, order);
	else if (order->flags & NOTIFY_SIGNAL && (domain = target_domain(hosted, source, order)))
		slot_add(domain, order->context, order->signal, order->add);
	slots_store(hosted);
}

static bool is_sound(const struct hosted *hosted, const struct peer_site *peer,
		     const struct order *order, size_t payload)
{
	const struct site *site = &hosted->site;
	const struct exchange_table *table = peer->rma.theirs;
	bool has_place = order->place != NO_PLACE, has_data = payload == order->bytes;

	if (order->source >= topology_site_size(site->topology, peer_index(hosted, peer)) ||
	    order->target >= site->member_count ||
	    (has_place &&
	     (order->place >= EXCHANGES || (table && table->used & BIT(order->place)))))
		return false;
	switch (order->kind) {
	case RAIL_ENTRY_PUT:
		return has_data || (!payload && has_place);
	case RAIL_ENTRY_VALUE:
		return has_data && payload && payload <= sizeof(uint64_t) &&
		       !((payload | order->offset) & (payload - 1));
	case RAIL_ENTRY_GET:
		return !payload && has_place && !(order->flags & NOTIFY_SIGNAL);
	case RAIL_ENTRY_SIGNAL:
		return !payload && has_data;
	case RAIL_ENTRY_BARRIER:
		return !payload && has_data && order->add <= RAIL_BARRIER_RELEASE &&
		       (order->team == RAIL_TEAM_WORLD || order->team == RAIL_TEAM_RAIL);
	default:
		return false;
	}
}

/* Data for device memory comes here only if its window was opened after it had arrived. */
static bool land(struct site *site, struct ferry_end to, const struct order *order,
		 const char *payload)
{
	uint64_t value = 0;

	if (to.region)
		site_fail_as(site, -EPROTO, "a transfer arrived before its window was created");
	if (to.region || !site_hold(site))
		return false;
	if (order->kind == RAIL_ENTRY_VALUE) {
		memcpy(&value, payload, order->bytes);
		value_store(to.address, value, order->bytes);
	} else {
		memcpy(to.address, payload, order->bytes);
	}
	site_release(site);
	return true;
}

static void carry_out(struct hosted *hosted, struct peer_site *peer,
		      const struct order_frame *frame, size_t payload, bool has_landed)
{
	struct order order = frame->order;
	uint32_t source =
		topology_rank(hosted->site.topology, peer_index(hosted, peer), order.source);
	bool is_due = order.kind == RAIL_ENTRY_GET || payload < order.bytes;
	const struct rma_window *window = NULL;
	struct exchange_table *table;

	if (has_landed) {
		/* Its rank may have seen a value land, and gone. */
		struct domain *domain = domain_find(hosted, order.target, order.generation);

		if (domain && target_domain(hosted, source, &order))
			domain_stir(domain);
	} else if (order.kind != RAIL_ENTRY_BARRIER && order.kind != RAIL_ENTRY_SIGNAL) {
		struct domain *domain = target_domain(hosted, source, &order);

		window = domain ? target_window(domain, source, &order) : NULL;
		if (!window || (payload && !land(&hosted->site, window_end(window, order.offset),
						 &order, frame->payload)))
			return;
		if (order.kind == RAIL_ENTRY_VALUE)
			domain_stir(domain);
		if (order.kind == RAIL_ENTRY_PUT && is_due) {
			domain->contexts[order.context].bulk_from = source;
			domain->contexts[order.context].bulk_ns = hosted->engine->now_ns;
		}
	}
	/* What it names and this table no longer holds has landed. */
	order.after &= peer->rma.theirs && order.place != NO_PLACE && order.kind != RAIL_ENTRY_GET
			       ? peer->rma.theirs->used
			       : 0;
	if (!is_due && !order.after) {
		order_notify(hosted, source, &order);
		return;
	}
	table = exchange_table_of(hosted, peer, false);
	if (table)
		exchange_begin(
			exchange_prepare(table, &order, is_due ? window : NULL, order.offset),
			is_due ? EXCHANGE_DUE : EXCHANGE_LANDED);
}

static bool take_order(struct hosted *hosted, struct peer_site *peer,
		       const struct order_frame *frame, size_t bytes, bool has_landed)
{
	size_t cost = bytes - sizeof(frame->frame);

	if (bytes < sizeof(*frame) ||
	    !is_sound(hosted, peer, &frame->order, bytes - sizeof(*frame)))
		return false;
	terms_take_eager(hosted, peer, cost);
	peer->rma.owed += (uint32_t)cost;
	carry_out(hosted, peer, frame, bytes - sizeof(*frame), has_landed);
	return true;
}

static bool take_answer(struct hosted *hosted, struct peer_site *peer,
			const struct answer_frame *answer, size_t bytes, bool has_landed)
{
	struct exchange_table *table = peer->rma.ours;
	struct exchange *exchange;

	if (bytes < sizeof(*answer) || answer->place >= EXCHANGES || !table ||
	    !(table->used & BIT(answer->place)) ||
	    table->all[answer->place].state != EXCHANGE_ASKED)
		return false;
	exchange = &table->all[answer->place];
	bytes -= sizeof(*answer);
	if (bytes != exchange->order.bytes) {
		exchange_begin(exchange, EXCHANGE_DUE);
		return !bytes;
	}
	terms_count(hosted, SHARE_RECEIVE, bytes);
	if (!bytes || has_landed ||
	    land(&hosted->site, (struct ferry_end){ exchange->data, exchange->region },
		 &exchange->order, answer->payload))
		exchange_landed(exchange);
	return true;
}

static bool take_credit(struct peer_site *peer, const struct order_credit_frame *credit,
			size_t bytes)
{
	if (bytes != sizeof(*credit) || credit->bytes > peer->rma.unreturned)
		return false;
	peer->rma.unreturned -= (uint32_t)credit->bytes;
	return true;
}

void arrivals_take(struct hosted *hosted, struct peer_site *peer, const struct frame *frame,
		   size_t bytes, bool has_landed)
{
	bool sound;

	if (frame->kind == FRAME_ORDER)
		sound = take_order(hosted, peer, (const struct order_frame *)frame, bytes,
				   has_landed);
	else if (frame->kind == FRAME_ANSWER)
		sound = take_answer(hosted, peer, (const struct answer_frame *)frame, bytes,
				    has_landed);
	else
		sound = take_credit(peer, (const struct order_credit_frame *)frame, bytes);
	if (!sound)
		hosted_fail_protocol(hosted, peer, "a one-sided frame that makes no sense");
	orders_make_due(hosted, peer);
}

void rma_take_frame(struct hosted *hosted, struct peer_site *peer, const struct frame *frame,
		    size_t bytes)
{
	/* After a refusal, no later signal may say that the refused data is there. */
	if (site_failed(&hosted->site))
		return;
	if (!hosted->rma.ferry || frame->kind == FRAME_ORDER_CREDIT ||
	    !inbox_hold_frame(hosted, peer, frame, bytes))
		arrivals_take(hosted, peer, frame, bytes, false);
	peer->rma.orders_taken += frame->kind == FRAME_ORDER;
	peer->envelopes_received++;
	departures_apply_due(hosted, peer);
}
