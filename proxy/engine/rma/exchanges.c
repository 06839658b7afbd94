/* Exchanges on a link, at either end, and the order in which they finish. */
#include <stdlib.h>

#include "proxy/engine/rma/state.h"

struct exchange_table *exchange_table_of(struct hosted *hosted, struct peer_site *peer,
					 bool is_ours)
{
	struct exchange_table **table = is_ours ? &peer->rma.ours : &peer->rma.theirs;

	if (*table)
		return *table;
	*table = calloc(1, sizeof(**table));
	if (!*table) {
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		return NULL;
	}
	(*table)->hosted = hosted;
	(*table)->peer = peer;
	(*table)->is_ours = is_ours;
	list_append(&hosted->rma.tables, &(*table)->node);
	return *table;
}

static enum share_resource direction_of(const struct exchange *exchange)
{
	return exchange_sends(exchange) ? SHARE_SEND : SHARE_RECEIVE;
}

static void complete_ours(struct exchange *exchange)
{
	const struct order *order = &exchange->order;
	struct domain *domain =
		domain_find(exchange->table->hosted, order->source, order->generation);

	list_remove(&exchange->in_context);
	if (!domain)
		return;
	if (order->flags & RAIL_NOTIFY_COUNTER)
		counter_add(domain, order->context, exchange->counter);
	context_show_progress(domain, order->context);
}

/* Returns the places that were waiting only for it. */
static uint64_t finish(struct exchange *exchange)
{
	struct exchange_table *table = exchange->table;
	uint64_t ready = 0;

	table->used &= ~BIT(exchange->order.place);
	if (table->is_ours)
		complete_ours(exchange);
	else
		order_notify(table->hosted, exchange_partner(exchange), &exchange->order);
	for_each_bit(place, table->used) {
		struct exchange *other = &table->all[place];

		other->order.after &= table->used;
		if (other->state == EXCHANGE_LANDED && !other->order.after)
			ready |= BIT(place);
	}
	return ready;
}

void exchange_landed(struct exchange *exchange)
{
	struct exchange_table *table = exchange->table;
	uint64_t ready = exchange->order.after ? 0 : BIT(exchange->order.place);

	exchange->state = EXCHANGE_LANDED;
	staging_end(exchange);
	table->due &= ~BIT(exchange->order.place);
	/* As for any work, it counts only if the site had not failed by its end. */
	while (ready && !site_failed(&table->hosted->site))
		ready = finish(&table->all[__builtin_ctzll(ready)]);
}

static void link_done(struct link_transfer *on_link, int result)
{
	struct exchange *exchange = CONTAINER_OF(on_link, struct exchange, on_link);
	struct hosted *hosted = exchange->table->hosted;

	if (result < 0) {
		exchange->state = EXCHANGE_CANCELLED;
		staging_end(exchange);
	} else {
		terms_count(hosted, direction_of(exchange), on_link->bytes);
		exchange->table->peer->rma.has_unsaid_acks |= !exchange_sends(exchange);
		if (!exchange->region || exchange_sends(exchange) || staging_has_landed(exchange))
			exchange_landed(exchange);
	}
	site_release(&hosted->site);
	hosted_heat(hosted);
}

struct exchange *exchange_prepare(struct exchange_table *table, const struct order *order,
				  const struct rma_window *window, uint64_t offset)
{
	struct exchange *exchange = &table->all[order->place];

	*exchange = (struct exchange){
		.on_link = { .bytes = order->bytes,
			     .stake = &table->peer->stake,
			     .done = link_done },
		.table = table,
		.order = *order,
	};
	if (window && order->bytes) {
		exchange->on_link.data = exchange->data = window->base + offset;
		exchange->region = window->region;
		exchange->window = window->id;
		exchange->memory = window->memory;
		exchange->memory.offset += offset;
	}
	return exchange;
}

bool exchange_can_move(struct exchange *exchange)
{
	struct hosted *hosted = exchange->table->hosted;
	struct peer_site *peer = exchange->table->peer;

	return (!peer->place.needs_pins || pins_cover(hosted, &exchange->on_link)) &&
	       terms_cap_allows(hosted, peer, direction_of(exchange), exchange->on_link.bytes);
}

void exchange_pay_cap(const struct exchange *exchange)
{
	terms_pay_cap(exchange->table->hosted, exchange->table->peer, direction_of(exchange),
		      exchange->on_link.bytes);
}

void exchange_begin(struct exchange *exchange, enum exchange_state state)
{
	struct exchange_table *table = exchange->table;
	uint64_t bit = BIT(exchange->order.place);

	exchange->state = state;
	table->used |= bit;
	table->due = state == EXCHANGE_DUE ? table->due | bit : table->due & ~bit;
	table->hosted->site.holds += state == EXCHANGE_MOVING;
}

/* Names an exchange to the site that has its source: the fetcher's index, and the place. */
#define SOURCE_IN_OWN_TABLE BIT(8)
#define SOURCE_SITE_SHIFT 16

static bool fetch(struct exchange *exchange)
{
	struct exchange_table *table = exchange->table;
	struct hosted *hosted = table->hosted;
	struct link *link = peer_link(hosted, table->peer);
	struct link_source_id source = { {
		peer_key(hosted, peer_index(hosted, table->peer)),
		SOURCE_IS_EXCHANGE | (uint64_t)hosted->site.index << SOURCE_SITE_SHIFT |
			(table->is_ours ? 0 : SOURCE_IN_OWN_TABLE) | exchange->order.place,
	} };

	if (!link || (exchange->region && !staging_is_ready(exchange)) ||
	    !exchange_can_move(exchange))
		return false;
	exchange_pay_cap(exchange);
	exchange_begin(exchange, EXCHANGE_MOVING);
	link_receive(link, &exchange->on_link, &source);
	return true;
}

struct link_transfer *rma_find_source(struct hosted *hosted, uint64_t source,
				      const struct peer_site **out)
{
	uint32_t site = (uint32_t)(source >> SOURCE_SITE_SHIFT), place = source % EXCHANGES;
	const struct peer_site *peer;
	struct exchange_table *table;

	if (site >= hosted->site.topology->sites)
		return NULL;
	*out = peer = &hosted->peers[site];
	table = source & SOURCE_IN_OWN_TABLE ? peer->rma.ours : peer->rma.theirs;
	if (!table || !(table->used & BIT(place)) || table->all[place].state != EXCHANGE_MOVING ||
	    !exchange_sends(&table->all[place]))
		return NULL;
	return &table->all[place].on_link;
}

/* Places are used again from the lowest, so starting there could starve the others under a cap. */
bool exchanges_start_due(struct exchange_table *table)
{
	bool moved = false;

	for (uint32_t i = 0, first = table ? table->next_due : 0; table && i < EXCHANGES; i++) {
		uint32_t place = (first + i) % EXCHANGES;
		struct exchange *exchange = &table->all[place];

		if (table->due & BIT(place) &&
		    (exchange_sends(exchange) ? orders_answer_get(exchange) : fetch(exchange))) {
			table->next_due = place + 1;
			moved = true;
		}
	}
	return moved;
}

void rma_cancel(struct hosted *hosted, bool all)
{
	for_each_exchange(exchange, hosted) {
		const struct peer_site *peer = exchange->table->peer;

		if (exchange->state != EXCHANGE_MOVING || (!all && !peer->lost))
			continue;
		exchange->state = EXCHANGE_CANCELLED;
		link_cancel(peer->link->link, &exchange->on_link);
	}
}

bool rma_register_moving(struct hosted *hosted)
{
	bool whole = true;

	for_each_exchange(exchange, hosted)
		if (exchange->state == EXCHANGE_MOVING && exchange->table->peer->place.needs_pins)
			whole &= pins_cover(hosted, &exchange->on_link);
	return whole;
}
