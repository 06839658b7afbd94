/* Domains and exchanges across a handover. An entry that was under way is read from its ring again.
 */
#include <stdlib.h>

#include "proxy/engine/rma/state.h"

static void keep_barriers(struct domain *domain, struct context *context, struct archive archive)
{
	size_t ranks = domain->hosted->site.topology->ranks;
	bool is_loading = archive_is_loading(archive);
	size_t count =
		is_loading ? archive_count(archive, "barriers") : domain->view.shape.barriers;

	for (uint32_t i = 0; i < count; i++) {
		struct barrier *barrier =
			is_loading ? barrier_new(domain, 0, 0) : context->barriers[i];
		uint32_t index = i;
		struct archive item;

		if (!barrier) {
			archive_check(archive, is_loading ? -ENOMEM : 0, "take over a barrier");
			continue;
		}
		item = is_loading ? archive_item(archive, "barriers", i)
				  : archive_append(archive, "barriers");
		archive_number(item, "index", &index);
		archive_number(item, "team", &barrier->team);
		archive_number(item, "kind", &barrier->kind);
		archive_number(item, "round", &barrier->round);
		archive_number(item, "ahead", &barrier->ahead);
		archive_bytes(item, "entered", barrier->entered, ranks * sizeof(uint32_t));
		if (!is_loading)
			continue;
		if (index < domain->view.shape.barriers && !context->barriers[index]) {
			context->barriers[index] = barrier;
		} else {
			free(barrier);
			archive_check(item, -EPROTO, "find a barrier");
		}
	}
}

static void keep_contents(struct domain *domain, struct archive archive)
{
	const rail_shape *shape = &domain->view.shape;

	archive_number(archive, "puts", &domain->counts.puts);
	archive_number(archive, "gets", &domain->counts.gets);
	archive_number(archive, "signals_sent", &domain->counts.signals);
	archive_number(archive, "barriers_entered", &domain->counts.barriers);
	archive_number(archive, "bytes_local", &domain->counts.bytes_local);
	archive_number(archive, "bytes_remote", &domain->counts.bytes_remote);
	archive_bytes(archive, "heard_ns", domain->heard_ns,
		      domain->hosted->site.topology->ranks * sizeof(uint64_t));
	for (uint32_t i = 0; i < shape->contexts; i++) {
		struct context *context = &domain->contexts[i];
		struct archive item = archive_is_loading(archive)
					      ? archive_item(archive, "lanes", i)
					      : archive_append(archive, "lanes");

		archive_number(item, "taken", &context->taken);
		archive_number(item, "progress", &context->progress);
		archive_bytes(item, "counts", context->counts,
			      rail_shape_slots(shape) * sizeof(uint64_t));
		keep_barriers(domain, context, item);
		lookahead_keep(domain->hosted, context, item);
	}
}

static void keep_identity(struct archive archive, uint32_t *member, uint32_t *handle,
			  struct domain_spec *spec)
{
	archive_number(archive, "member", member);
	archive_number(archive, "handle", handle);
	archive_number(archive, "generation", &spec->generation);
	archive_number(archive, "contexts", &spec->shape.contexts);
	archive_number(archive, "signals", &spec->shape.signals);
	archive_number(archive, "counters", &spec->shape.counters);
	archive_number(archive, "barriers", &spec->shape.barriers);
	archive_number(archive, "ring_entries", &spec->shape.ring_entries);
}

static void keep_window(struct archive archive, struct rma_window *window)
{
	archive_number(archive, "window", &window->id);
	archive_number(archive, "handle", &window->memory.handle);
	archive_number(archive, "offset", &window->memory.offset);
	archive_number(archive, "bytes", &window->bytes);
}

static void save_domain(struct domain *domain, struct archive archive)
{
	struct domain_spec spec = { .generation = domain->generation, .shape = domain->view.shape };

	keep_identity(archive, &domain->member, &domain->handle, &spec);
	keep_contents(domain, archive);
	for (size_t i = 0; i < RAIL_MAX_WINDOWS; i++)
		if (domain->windows[i].id)
			keep_window(archive_append(archive, "windows"), &domain->windows[i]);
}

static void load_domain(struct hosted *hosted, struct archive archive)
{
	struct domain_spec spec = { 0 };
	uint32_t member = 0, handle = 0;
	struct domain *domain = NULL;

	keep_identity(archive, &member, &handle, &spec);
	archive_check(archive, domain_open(hosted, member, handle, &spec, &domain),
		      "take over a one-sided domain");
	if (!domain)
		return;
	keep_contents(domain, archive);
	archive_for_each(item, archive, "windows") {
		struct rma_window window = { 0 };
		int r;

		keep_window(item, &window);
		r = window_open(domain, window.id, window.memory, window.bytes);
		archive_check(item, r == FAULT_DEVICE ? 0 : r, "take over a window");
	}
	/* The last daemon may have owed a wake-up, or a look at a departure. */
	domain_stir(domain);
	hosted->rma.has_new_departures = true;
}

void rma_keep_domains(struct hosted *hosted, struct archive archive)
{
	uint32_t generations[SITE_MAX_RANKS] = { 0 }, members = hosted->site.member_count, any = 0;

	for (uint32_t member = 0; member < members; member++)
		any |= generations[member] = hosted->members[member].latest_generation;
	if (any || archive_is_loading(archive))
		archive_numbers(archive, "generations", generations, members);
	for (uint32_t member = 0; member < members; member++)
		hosted->members[member].latest_generation = generations[member];
	if (archive_is_loading(archive)) {
		archive_for_each(item, archive, "domains")
			load_domain(hosted, item);
		return;
	}
	list_for_each(domain, &hosted->rma.domains, struct domain, node)
		save_domain(domain, archive_append(archive, "domains"));
}

void rma_keep_peer(struct hosted *hosted, struct peer_site *peer, struct archive archive)
{
	archive_number(archive, "orders_unreturned", &peer->rma.unreturned);
	archive_number(archive, "orders_owed", &peer->rma.owed);
	archive_number(archive, "orders_sent", &peer->rma.orders_sent);
	archive_number(archive, "orders_taken", &peer->rma.orders_taken);
	archive_number(archive, "orders_confirmed", &peer->rma.orders_confirmed);
	archive_number(archive, "has_unsaid_acks", &peer->rma.has_unsaid_acks);
	if (peer->rma.has_unsaid_acks)
		exchange_table_of(hosted, peer, false);
	orders_make_due(hosted, peer);
}

/* ---- Exchanges ---- */

static void keep_exchange(struct archive archive, uint32_t *site, bool *is_ours,
			  struct exchange *exchange)
{
	archive_number(archive, "site", site);
	archive_number(archive, "is_ours", is_ours);
	archive_number(archive, "state", &exchange->state);
	archive_bytes(archive, "order", &exchange->order, sizeof(exchange->order));
	archive_number(archive, "window", &exchange->window);
	archive_number(archive, "handle", &exchange->memory.handle);
	archive_number(archive, "offset", &exchange->memory.offset);
	archive_number(archive, "ticket", &exchange->ticket);
	archive_number(archive, "counter", &exchange->counter);
	archive_number(archive, "number", &exchange->on_link.number);
	bounce_keep(archive, &exchange->bounce);
}

static void join_context(struct context *context, struct exchange *exchange)
{
	struct list *position = &context->exchanges;

	while (position->prev != &context->exchanges &&
	       CONTAINER_OF(position->prev, struct exchange, in_context)->ticket > exchange->ticket)
		position = position->prev;
	list_append(position, &exchange->in_context);
}

static int restore(struct exchange_table *table, const struct exchange *saved,
		   struct keeper *keeper)
{
	const struct order *order = &saved->order;
	struct domain *domain = domain_find(table->hosted, order->source, order->generation);
	struct rma_window window = { .id = saved->window,
				     .bytes = order->bytes,
				     .memory = saved->memory };
	uint32_t member = table->is_ours ? order->source : order->target;
	bool has_data = saved->state != EXCHANGE_LANDED && order->bytes;
	struct exchange *exchange;
	int r;

	if (member >= table->hosted->site.member_count)
		return -EPROTO;
	r = has_data ? window_resolve(table->hosted, member, &window) : 0;
	/* The site has failed, and the link forgets a transfer that it cannot find. */
	if (r == FAULT_DEVICE)
		return 0;
	if (r < 0 || order->place >= EXCHANGES ||
	    (table->is_ours && (!domain || order->context >= domain->view.shape.contexts)) ||
	    (saved->state == EXCHANGE_MOVING && !table->peer->link) ||
	    !bounce_retake(table->hosted, saved->bounce, order->bytes))
		return -EPROTO;
	exchange = exchange_prepare(table, order, has_data ? &window : NULL, 0);
	exchange->ticket = saved->ticket;
	exchange->counter = saved->counter;
	exchange->bounce = saved->bounce;
	if (exchange->bounce.blocks)
		exchange->on_link.data = bounce_address(table->hosted, exchange->bounce);
	exchange->on_link.number = saved->on_link.number;
	/* The last daemon's hold still shows in the segment. */
	exchange_begin(exchange, saved->state);
	if (table->is_ours)
		join_context(&domain->contexts[order->context], exchange);
	orders_make_due(table->hosted, table->peer);
	return saved->state == EXCHANGE_MOVING
		       ? map_put(&keeper->transfers, exchange->on_link.number, &exchange->on_link)
		       : 0;
}

static void load_exchange(struct hosted *hosted, struct keeper *keeper, struct archive archive)
{
	uint32_t sites = hosted->site.topology->sites, site = sites;
	struct exchange_table *table = NULL;
	struct exchange saved = { 0 };
	bool is_ours = false;

	keep_exchange(archive, &site, &is_ours, &saved);
	if (site < sites)
		table = exchange_table_of(hosted, &hosted->peers[site], is_ours);
	archive_check(archive, table ? restore(table, &saved, keeper) : -EPROTO,
		      "take over a one-sided transfer");
}

void rma_keep_exchanges(struct hosted *hosted, struct keeper *keeper, struct archive archive)
{
	inboxes_keep(hosted, archive);
	if (archive_is_loading(archive)) {
		archive_for_each(item, archive, "exchanges")
			load_exchange(hosted, keeper, item);
		return;
	}
	for_each_exchange(exchange, hosted) {
		uint32_t site = peer_index(hosted, exchange->table->peer);

		if (exchange->table->peer->lost)
			continue;
		if (exchange->state == EXCHANGE_MOVING)
			exchange->on_link.number = ++keeper->last_number;
		keep_exchange(archive_append(archive, "exchanges"), &site,
			      &exchange->table->is_ours, exchange);
	}
}
