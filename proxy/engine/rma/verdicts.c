/* Says why one-sided work cannot go on: refusals, slow waits and ranks that have gone. */
#include <stdlib.h>

#include "base/clock.h"
#include "proxy/engine/rma/state.h"

void verdict_refuse(struct hosted *hosted, uint32_t kind, uint32_t source, uint32_t target,
		    const struct fault *why)
{
	struct fault fault;

	fault_set(&fault, why->code, "communicator %s: a %s by rank %u", hosted->site.name,
		  entry_name(kind), source);
	if (target != RAIL_ANYONE)
		fault_append(&fault, " %s rank %u", kind == RAIL_ENTRY_GET ? "from" : "to", target);
	fault_append(&fault, " was refused: %s", why->text);
	site_fail(&hosted->site, &fault);
}

static uint32_t departure_of(const struct hosted *hosted, uint32_t rank)
{
	return atomic_load(&hosted->site.departures[rank].kind);
}

void verdict_stale(struct hosted *hosted, uint32_t kind, uint32_t source, uint32_t target,
		   const char *what)
{
	struct fault why;

	if (departure_of(hosted, target) == RANK_DIED)
		fault_set(&why, FAULT_RANK_DEAD, "rank %u died", target);
	else if (departure_of(hosted, target) != RANK_PRESENT)
		fault_set(&why, FAULT_RANK_DEAD, "rank %u has left the communicator", target);
	else
		fault_set(&why, -ESTALE,
			  "rank %u has destroyed that %s, or never had it; pass a release barrier "
			  "before destroying one",
			  target, what);
	verdict_refuse(hosted, kind, source, target, &why);
}

/* ---- Slow waits. Each of these returns the first rank that it names. ---- */

static uint32_t name_absent(const struct domain *domain, const struct barrier *barrier,
			    struct fault *fault)
{
	uint32_t *ranks = calloc(domain->hosted->site.topology->ranks, sizeof(*ranks));
	uint32_t count = ranks ? barrier_absent(domain, barrier, ranks) : 0;
	uint32_t first = count ? ranks[0] : RAIL_ANYONE;

	if (count) {
		fault_append(fault, ": no arrival has come from ");
		fault_append_ranks(fault, ranks, count);
	}
	free(ranks);
	return first;
}

/* Anyone may add to a signal, but in a job that runs in step the culprit is the first to stop. */
static uint32_t name_most_silent(const struct domain *domain, struct fault *fault)
{
	uint32_t silent = RAIL_ANYONE;

	for (uint32_t rank = 0; rank < domain->hosted->site.topology->ranks; rank++)
		if (rank != domain->rank &&
		    (silent == RAIL_ANYONE || domain->heard_ns[rank] < domain->heard_ns[silent]))
			silent = rank;
	if (silent == RAIL_ANYONE)
		return silent;
	fault_append(fault, ": rank %u has been silent longest", silent);
	if (!domain->heard_ns[silent])
		fault_append(fault, ", and has sent it nothing");
	if (departure_of(domain->hosted, silent) != RANK_PRESENT)
		fault_append(fault, ", and has left");
	return silent;
}

/* For a wait that depends on the rank's own transfers. */
static uint32_t name_obstacle(const struct domain *domain, const struct context *context,
			      bool is_moving, struct fault *fault)
{
	const struct exchange *oldest =
		list_first(&context->exchanges, struct exchange, in_context);
	uint32_t rank = oldest ? exchange_partner(oldest) : context->blocked_on;
	const struct hosted *hosted = domain->hosted;
	int gpu = device_awaited_gpu(hosted);

	if (rank == RAIL_ANYONE)
		return rank;
	fault_append(fault, ": a transfer with rank %u ", rank);
	if (gpu >= 0) {
		fault_append(fault, "waits for GPU %d of this node to finish a copy", gpu);
	} else if (site_has_rank(&hosted->site, rank)) {
		fault_append(fault, "waits for its turn on a GPU");
	} else if (hosted_is_throttled(hosted)) {
		fault_append(fault, "is held by this tenant's rate cap");
	} else if (is_moving) {
		fault_append(fault, "is still moving; split it, or raise the timeout");
	} else {
		fault->code = FAULT_LINK;
		fault_append(fault, "is stuck on the link to node %s, or held by a rate cap there",
			     hosted->peers[hosted->site.topology->site_of[rank]].place.name);
	}
	return rank;
}

/* A signal shows nothing of its put until the end, and meanwhile a bystander is the most silent. */
static bool may_await_bulk(const struct domain *domain, const struct rail_wait *wait)
{
	const struct context *context = &domain->contexts[wait->context];

	return wait->kind == RAIL_WAIT_SIGNAL && context->bulk_ns &&
	       domain->hosted->engine->now_ns - context->bulk_ns < wait->waited_ns / 2 &&
	       (wait->from == RAIL_ANYONE || wait->from == context->bulk_from);
}

static uint32_t name_culprit(const struct domain *domain, const struct rail_wait *wait,
			     struct fault *fault)
{
	const struct context *context = &domain->contexts[wait->context];
	/* Transfers that keep moving are not why a peer is silent. */
	bool is_moving = domain->hosted->engine->now_ns - context->moved_ns < wait->waited_ns / 2;
	bool is_for_a_peer = wait->kind == RAIL_WAIT_SIGNAL || wait->kind == RAIL_WAIT_VALUE ||
			     wait->kind == RAIL_WAIT_BARRIER;
	uint32_t rank = is_moving && is_for_a_peer
				? RAIL_ANYONE
				: name_obstacle(domain, context, is_moving, fault);

	if (rank != RAIL_ANYONE)
		return rank;
	if (may_await_bulk(domain, wait)) {
		fault_append(fault, ": puts from rank %u are still arriving", context->bulk_from);
		return context->bulk_from;
	}
	if (wait->from < domain->hosted->site.topology->ranks) {
		fault_append(fault, ": rank %u has not sent it", wait->from);
		return wait->from;
	}
	if (wait->kind == RAIL_WAIT_SIGNAL || wait->kind == RAIL_WAIT_VALUE)
		return name_most_silent(domain, fault);
	if (wait->kind == RAIL_WAIT_BARRIER && wait->index < domain->view.shape.barriers &&
	    context->barriers[wait->index])
		return name_absent(domain, context->barriers[wait->index], fault);
	fault_append(fault, wait->kind == RAIL_WAIT_COUNTER
				    ? ": it has posted no more transfers that name the counter"
				    : ": one of its threads stopped in the middle of a post");
	return RAIL_ANYONE;
}

static uint32_t count_departed(const struct hosted *hosted)
{
	uint32_t count = 0;

	for (uint32_t rank = 0; rank < hosted->site.topology->ranks; rank++)
		count += departure_of(hosted, rank) != RANK_PRESENT;
	return count;
}

static bool name_departed(const struct domain *domain, const struct rail_wait *wait,
			  struct fault *fault)
{
	uint32_t ranks = domain->hosted->site.topology->ranks;
	uint32_t from = wait->from >= ranks && ranks == 2 ? !domain->rank : wait->from;

	if (from < ranks && departure_of(domain->hosted, from) != RANK_PRESENT)
		fault_append(fault, ": rank %u has left the communicator", from);
	else if (from >= ranks && ranks > 1 && count_departed(domain->hosted) == ranks - 1)
		fault_append(fault, ": every other rank has left the communicator");
	else
		return false;
	fault->code = FAULT_RANK_DEAD;
	return true;
}

static uint32_t explain(const struct domain *domain, const struct rail_wait *wait,
			struct fault *fault)
{
	const char *name = domain->hosted->site.name;

	if (wait->is_refused || wait->context >= domain->view.shape.contexts) {
		fault_set(fault, -EINVAL, "communicator %s: in a kernel of rank %u, ", name,
			  domain->rank);
		wait_append_refusal(fault, &domain->view.shape, wait);
		return RAIL_ANYONE;
	}
	fault_set(fault, FAULT_TIMEOUT, "communicator %s: rank %u has waited %.1f s for ", name,
		  domain->rank, (double)wait->waited_ns / NS_PER_S);
	wait_append_goal(fault, wait);
	if ((wait->kind == RAIL_WAIT_SIGNAL || wait->kind == RAIL_WAIT_VALUE) &&
	    name_departed(domain, wait, fault))
		return wait->from;
	return name_culprit(domain, wait, fault);
}

static bool read_wait(const struct rail_wait *shared, struct rail_wait *wait)
{
	if (!__atomic_load_n(&shared->kind, __ATOMIC_ACQUIRE))
		return false;
	read_once(wait, shared, sizeof(*wait));
	return true;
}

void verdict_take_complaint(struct domain *domain)
{
	struct rail_wait wait;
	struct fault fault;

	if (!read_wait(&rail_head_of(&domain->view)->complaint, &wait))
		return;
	explain(domain, &wait, &fault);
	site_fail(&domain->hosted->site, &fault);
}

/* ---- Departures. One shows only after all that the rank sent here. ---- */

static void check_barriers(struct domain *domain, uint32_t gone)
{
	struct hosted *hosted = domain->hosted;
	const struct topology *topology = hosted->site.topology;

	for (uint32_t context = 0; context < domain->view.shape.contexts; context++) {
		for (uint32_t i = 0; i < domain->view.shape.barriers; i++) {
			const struct barrier *barrier = domain->contexts[context].barriers[i];

			if (barrier &&
			    team_members_at(topology, domain->rank, barrier->team,
					    topology->site_of[gone]) &
				    BIT(topology->local_of[gone]) &&
			    !rail_reached(barrier->entered[gone], barrier->entered[domain->rank],
					  32))
				verdict_stale(hosted, RAIL_ENTRY_BARRIER, domain->rank, gone,
					      "domain");
		}
	}
}

/* A site whose ranks have all gone drops what still comes, and cannot say so. */
static void check_dropped_orders(struct hosted *hosted, uint32_t gone)
{
	const struct topology *topology = hosted->site.topology;
	const struct peer_site *peer = &hosted->peers[topology->site_of[gone]];

	if (peer->departed == topology_site_size(topology, topology->site_of[gone]) &&
	    peer->rma.orders_confirmed < peer->rma.orders_sent)
		site_fail_as(&hosted->site, FAULT_RANK_DEAD,
			     "a one-sided transfer to node %s was refused: rank %u had left the "
			     "communicator, and no other is there",
			     peer->place.name, gone);
}

/* What it sent may still be held behind a GPU's copy. */
static bool has_said_all(const struct hosted *hosted, uint32_t rank)
{
	return departure_of(hosted, rank) != RANK_PRESENT &&
	       inbox_is_empty(&hosted->peers[hosted->site.topology->site_of[rank]]);
}

void verdict_take_departures(struct hosted *hosted)
{
	struct site *site = &hosted->site;
	uint32_t silent = 0;

	hosted->rma.has_new_departures = false;
	if (list_empty(&hosted->rma.domains) || !atomic_load(&site->header->departures))
		return;
	for (uint32_t rank = 0; rank < site->topology->ranks; rank++)
		if (departure_of(hosted, rank) == RANK_DIED)
			site_fail_as(site, FAULT_RANK_DEAD, "rank %u died", rank);
	for_each_exchange(exchange, hosted)
		if (exchange->table->is_ours && exchange->state != EXCHANGE_LANDED &&
		    has_said_all(hosted, exchange_partner(exchange)))
			verdict_stale(hosted, exchange->order.kind,
				      site_rank(site, exchange->order.source),
				      exchange_partner(exchange), "domain");
	for (uint32_t rank = 0; rank < site->topology->ranks; rank++) {
		if (!has_said_all(hosted, rank))
			continue;
		silent++;
		list_for_each(domain, &hosted->rma.domains, struct domain, node) {
			check_barriers(domain, rank);
			__atomic_store_n(rail_gone_of(&domain->view) + rank, 1, __ATOMIC_RELEASE);
		}
		check_dropped_orders(hosted, rank);
	}
	if (silent == site->topology->ranks - 1)
		list_for_each(domain, &hosted->rma.domains, struct domain, node)
			__atomic_store_n(&rail_head_of(&domain->view)->is_alone, 1,
					 __ATOMIC_RELEASE);
}

/* ---- Status ---- */

static void report_domain(const struct domain *domain, struct domain_report *report)
{
	const struct rail_area_head *head = rail_head_of(&domain->view);
	struct rail_wait wait;

	*report =
		(struct domain_report){ .rank = domain->rank,
					.generation = domain->generation,
					.shape = domain->view.shape,
					.is_armed = __atomic_load_n(&head->armed, __ATOMIC_RELAXED),
					.counts = domain->counts,
					.awaited = RAIL_ANYONE };
	for (size_t i = 0; i < RAIL_MAX_WINDOWS; i++)
		report->windows += domain->windows[i].id != 0;
	for (uint32_t i = 0; i < domain->view.shape.contexts; i++) {
		const struct context *context = &domain->contexts[i];
		const struct exchange *oldest =
			list_first(&context->exchanges, struct exchange, in_context);
		uint64_t reserved = __atomic_load_n(&rail_cursor_of(&domain->view, i)->reserved,
						    __ATOMIC_RELAXED);

		report->pending += CLAMP(reserved, context->taken, context->taken + UINT32_MAX) -
				   (oldest ? oldest->ticket : context->taken);
	}
	if (!domain->hosted->failure.code && read_wait(&head->stall, &wait)) {
		report->awaited = explain(domain, &wait, &report->stall);
		report->waited_ns = wait.waited_ns;
	}
}

void rma_report(struct hosted *hosted, struct site_report *report)
{
	uint32_t stalled = 0;

	list_for_each(domain, &hosted->rma.domains, struct domain, node) {
		struct domain_report next;

		if (stalled == REPORT_DOMAINS)
			return;
		report_domain(domain, &next);
		if (report->domain_count < REPORT_DOMAINS)
			report->domains[report->domain_count++] =
				next.stall.code ? report->domains[stalled] : next;
		if (next.stall.code)
			report->domains[stalled++] = next;
	}
}
