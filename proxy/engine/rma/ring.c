/*
 * Drains the contexts' rings, each strictly in order. An entry that is not whole, or that has to
 * wait, stays where it is and is read and checked again, so nothing passes it.
 */
#include "proxy/engine/rma/state.h"

/* What one context may do in a round. An entry counts as at least its own length. */
#define LIGHT_TURN_BYTES (32 * KIB)
#define HEAVY_TURN_BYTES (512 * KIB)
#define ORDERS_PER_TURN 256

struct turn {
	struct posting posting;
	uint64_t allowed, spent; /* bytes of the thread's own work */
	uint32_t orders;
	/* Where the last entry went, if it can begin a streak. */
	struct domain *target;
	const struct rma_window *theirs;
};

static bool refuse(const struct posting *posting, uint32_t target, const struct fault *why)
{
	verdict_refuse(posting->domain->hosted, posting->entry.kind, posting->domain->rank, target,
		       why);
	return false;
}

static bool is_present(const struct posting *posting, uint32_t rank)
{
	struct hosted *hosted = posting->domain->hosted;

	if (atomic_load_explicit(&hosted->site.departures[rank].kind, memory_order_relaxed) ==
	    RANK_PRESENT)
		return true;
	verdict_stale(hosted, posting->entry.kind, posting->domain->rank, rank, "domain");
	return false;
}

static bool find_own_window(struct posting *posting, uint32_t target)
{
	const struct rail_entry *entry = &posting->entry;
	struct fault why;

	posting->window = NULL;
	if (entry->kind != RAIL_ENTRY_PUT && entry->kind != RAIL_ENTRY_GET)
		return true;
	posting->window = domain_window(posting->domain, entry->local_window);
	if (!posting->window)
		fault_set(&why, -EINVAL, "its own window %u does not exist, or has been destroyed",
			  entry->local_window);
	else if (!range_fits(entry->local_offset, entry->bytes, posting->window->bytes))
		entry_refuse_range(entry->local_offset, entry->bytes, posting->window->bytes,
				   posting->domain->rank, &why);
	else
		return true;
	return refuse(posting, target, &why);
}

static struct order order_within(const struct posting *posting, uint32_t member)
{
	const struct rail_entry *entry = &posting->entry;

	return (struct order){ .offset = entry->remote_offset,
			       .bytes = entry->bytes,
			       .add = entry->add,
			       .generation = posting->domain->generation,
			       .window = entry->remote_window,
			       .signal = entry->signal,
			       .target = (uint16_t)member,
			       .context = (uint16_t)posting->context,
			       .kind = (uint8_t)entry->kind,
			       .flags = entry->flags,
			       .team = entry->team };
}

/* How much of `bytes` the turn may copy now. */
static uint64_t allowance(struct turn *turn, uint64_t bytes)
{
	if (!turn->allowed) {
		uint64_t wanted = CLAMP(bytes, LIGHT_TURN_BYTES, HEAVY_TURN_BYTES);

		turn->allowed = terms_may_work(turn->posting.domain->hosted, wanted) ? wanted : 0;
	}
	if (turn->spent >= turn->allowed)
		return 0;
	return bytes <= LIGHT_TURN_BYTES ? MAX(bytes, 1) : MIN(bytes, turn->allowed - turn->spent);
}

static void copy_piece(const struct posting *posting, const struct rma_window *theirs,
		       uint64_t done, uint64_t bytes)
{
	const struct rail_entry *entry = &posting->entry;
	char *remote = theirs->base + entry->remote_offset, *local;

	/* A value has no pieces, but its entry may have been a put's when it was last read. */
	if (!posting->window) {
		value_store(remote, entry->local_offset, entry->bytes);
		return;
	}
	remote += done;
	local = posting->window->base + entry->local_offset + done;
	if (bytes > BRIEF_COPY_BYTES)
		slots_store(posting->domain->hosted);
	if (entry->kind == RAIL_ENTRY_GET)
		memmove(local, remote, bytes);
	else
		memmove(remote, local, bytes);
}

static bool wait_for(const struct posting *posting, uint32_t rank)
{
	posting->domain->contexts[posting->context].blocked_on = rank;
	return false;
}

/* `target` may be NULL if there is no signal. */
static inline void notify_within(const struct posting *posting, struct domain *target)
{
	const struct rail_entry *entry = &posting->entry;

	if (target && entry->flags & NOTIFY_SIGNAL)
		slot_add(target, posting->context, entry->signal, entry->add);
	if (entry->flags & RAIL_NOTIFY_COUNTER)
		counter_add(posting->domain, posting->context, entry->counter);
	posting->domain->counts.bytes_local += entry->bytes;
}

/* A context's entries end in order, so here every signal is strong. */
static bool transfer_within(struct turn *turn, uint32_t member, uint64_t *progress)
{
	const struct posting *posting = &turn->posting;
	struct domain *domain = posting->domain, *target;
	struct order order = order_within(posting, member);
	uint64_t left = order.bytes - MIN(*progress, order.bytes), piece = allowance(turn, left);
	const struct rma_window *theirs;

	if (!piece)
		return false;
	target = target_domain(domain->hosted, domain->rank, &order);
	if (!target)
		return false;
	piece = MIN(piece, left);
	if (order.kind != RAIL_ENTRY_SIGNAL) {
		theirs = target_window(target, domain->rank, &order);
		if (!theirs)
			return false;
		if (piece && posting_needs_gpu(posting, theirs)) {
			lookahead_begin_within(posting, theirs, order.bytes - left);
			return wait_for(posting, target->rank);
		}
		if (piece)
			copy_piece(posting, theirs, *progress, piece);
		if (order.kind == RAIL_ENTRY_VALUE)
			domain_stir(target);
		if (piece && order.bytes <= BRIEF_COPY_BYTES && order.kind == RAIL_ENTRY_PUT &&
		    !(order.flags & RAIL_NOTIFY_COUNTER)) {
			turn->target = target;
			turn->theirs = theirs;
		}
	}
	turn->spent += MAX(piece, sizeof(posting->entry));
	*progress += piece;
	if (piece < left)
		return false;
	notify_within(posting, target);
	return true;
}

/* Passes the pieces that a GPU has copied. Returns whether one that it has begun is left. */
static bool awaits_errand(const struct posting *posting, uint64_t *progress)
{
	struct context *context = &posting->domain->contexts[posting->context];
	const struct errand *errand;

	while ((errand = lookahead_find(context, *progress)) && errand->is_back) {
		struct bounce unused;

		*progress += errand->bytes;
		unused = lookahead_retire(context);
		bounce_give_back(posting->domain->hosted, &unused);
	}
	return errand;
}

/* The target may have seen a value land and gone, so only a signal needs it still to be there. */
static bool finish_copied(struct turn *turn, uint32_t rank)
{
	const struct posting *posting = &turn->posting;
	struct hosted *hosted = posting->domain->hosted;
	struct order order = order_within(posting, hosted->site.topology->local_of[rank]);
	struct domain *target = domain_find(hosted, order.target, order.generation);

	if ((target || order.flags & NOTIFY_SIGNAL) &&
	    !target_domain(hosted, posting->domain->rank, &order))
		return false;
	if (target)
		domain_stir(target);
	turn->spent += sizeof(posting->entry);
	notify_within(posting, target);
	return true;
}

static bool send_piece(struct turn *turn, uint32_t site, uint32_t member, uint64_t *progress)
{
	const struct posting *posting = &turn->posting;
	struct domain *domain = posting->domain;

	if (turn->orders == ORDERS_PER_TURN)
		return false;
	if (orders_send(posting, site, member, progress)) {
		turn->orders++;
		return true;
	}
	return wait_for(posting, topology_rank(domain->hosted->site.topology, site, member));
}

static bool transfer(struct turn *turn, uint64_t *progress)
{
	struct posting *posting = &turn->posting;
	struct domain *domain = posting->domain;
	const struct site *site = &domain->hosted->site;
	rail_peer peer = { posting->entry.team, posting->entry.peer };
	uint32_t rank = team_world_rank(site->topology, domain->rank, peer);
	struct fault why;

	if (rank == RAIL_ANYONE) {
		entry_refuse_peer(&domain->view, peer, &why);
		return refuse(posting, rank, &why);
	}
	if (domain->contexts[posting->context].ahead.count && site_has_rank(site, rank)) {
		if (awaits_errand(posting, progress))
			return wait_for(posting, rank);
		if (*progress && *progress >= posting->entry.bytes)
			return finish_copied(turn, rank);
	}
	if (!find_own_window(posting, rank) || !is_present(posting, rank))
		return false;
	if (site_has_rank(site, rank))
		return transfer_within(turn, site->topology->local_of[rank], progress);
	*progress = MIN(*progress, posting->entry.bytes);
	do
		if (!send_piece(turn, site->topology->site_of[rank], site->topology->local_of[rank],
				progress))
			return false;
	while (*progress < posting->entry.bytes);
	domain->counts.bytes_remote += posting->entry.bytes;
	return true;
}

/* Whoever passes a release barrier may overwrite or free what its peers were reading. */
static bool awaits_get(struct context *context)
{
	list_for_each(exchange, &context->exchanges, struct exchange, in_context) {
		if (exchange->order.kind == RAIL_ENTRY_GET) {
			context->blocked_on = exchange_partner(exchange);
			return true;
		}
	}
	return false;
}

/* The rank's own site comes last: once it is through the barrier, every other has been told. */
static bool announce_arrival(struct turn *turn, uint64_t *told)
{
	const struct posting *posting = &turn->posting;
	struct domain *domain = posting->domain;
	const struct site *own = &domain->hosted->site;
	const struct topology *topology = own->topology;
	struct order order = order_within(posting, 0);
	struct fault why;

	if (order.team >= RAIL_TEAMS) {
		entry_refuse_peer(&domain->view, rail_in_team(order.team, 0), &why);
		return refuse(posting, RAIL_ANYONE, &why);
	}
	if (order.add == RAIL_BARRIER_RELEASE && awaits_get(&domain->contexts[posting->context]))
		return false;
	for (; order.team != RAIL_TEAM_NODE && *told + 1 < topology->sites; ++*told) {
		uint32_t site = (uint32_t)((own->index + *told + 1) % topology->sites);
		uint64_t members = team_members_at(topology, domain->rank, order.team, site),
			 none = 0;

		for_each_bit(member, members)
			if (!is_present(posting, topology_rank(topology, site, (uint32_t)member)))
				return false;
		if (members && !send_piece(turn, site, (uint32_t)__builtin_ctzll(members), &none))
			return false;
	}
	if (!allowance(turn, 0))
		return false;
	turn->spent += own->member_count * sizeof(posting->entry);
	barrier_arrive(domain->hosted, domain->rank, &order);
	return !own->has_raised;
}

static void count(struct domain_counts *counts, uint32_t kind)
{
	counts->puts += kind == RAIL_ENTRY_PUT || kind == RAIL_ENTRY_VALUE;
	counts->gets += kind == RAIL_ENTRY_GET;
	counts->signals += kind == RAIL_ENTRY_SIGNAL;
	counts->barriers += kind == RAIL_ENTRY_BARRIER;
}

static const struct rail_entry *next_entry(const struct domain *domain, uint32_t context)
{
	return context_entry(domain, context, domain->contexts[context].taken);
}

bool context_has_news(const struct domain *domain, uint32_t context)
{
	return domain->contexts[context].blocked_on == RAIL_ANYONE && next_entry(domain, context);
}

static bool take_entry(struct turn *turn, struct context *context, const struct rail_entry *shared)
{
	struct posting *posting = &turn->posting;
	struct domain *domain = posting->domain;
	struct fault why;

	turn->target = NULL;
	read_once(&posting->entry, shared, sizeof(*shared));
	if (entry_check(&domain->view.shape, &posting->entry, &why) < 0)
		return refuse(posting, RAIL_ANYONE, &why);
	if (posting->entry.kind == RAIL_ENTRY_BARRIER ? !announce_arrival(turn, &context->progress)
						      : !transfer(turn, &context->progress))
		return false;
	count(&domain->counts, posting->entry.kind);
	context->progress = 0;
	context->taken++;
	if (turn->target && turn->spent < turn->allowed)
		turn->spent += streak_take(posting, turn->target, turn->theirs,
					   turn->allowed - turn->spent);
	return true;
}

static bool drain(struct domain *domain, uint32_t index)
{
	const struct rail_entry *entry = next_entry(domain, index);
	struct context *context = &domain->contexts[index];
	struct hosted *hosted = domain->hosted;
	uint64_t before = context->taken;
	struct turn turn;
	bool looked_ahead;

	if (!entry || !site_hold(&hosted->site))
		return false;
	turn = (struct turn){ .posting = { .domain = domain, .context = index } };
	context->blocked_on = RAIL_ANYONE;
	while (entry && take_entry(&turn, context, entry))
		entry = next_entry(domain, index);
	if (context->taken != before)
		context_show_progress(domain, index);
	slots_store(hosted);
	looked_ahead = entry && hosted->rma.ferry && !hosted->site.has_raised &&
		       lookahead_run(domain, index);
	site_release(&hosted->site);
	terms_charge_work(hosted, turn.spent);
	return turn.spent || turn.orders || looked_ahead;
}

/* Whoever went first goes last in the next round, since room on a link goes to the first. */
static bool drain_domain(struct domain *domain)
{
	uint32_t contexts = domain->view.shape.contexts, index = domain->first_context;
	bool moved = false;

	for (uint32_t left = contexts; left; left--) {
		uint32_t next = index + 1 < contexts ? index + 1 : 0;

		if (drain(domain, index) && !moved) {
			domain->first_context = next;
			moved = true;
		}
		index = next;
	}
	verdict_take_complaint(domain);
	return moved;
}

bool rma_progress(struct hosted *hosted)
{
	struct rma_site *rma = &hosted->rma;
	bool moved = rma->ferry && inboxes_progress(hosted);
	struct domain *first = NULL;

	moved |= !list_empty(&rma->due) && orders_serve_due(hosted);
	if (rma->has_new_departures)
		verdict_take_departures(hosted);
	list_for_each(domain, &rma->domains, struct domain, node)
		if (drain_domain(domain) && !first)
			first = domain;
	if (first) {
		list_remove(&first->node);
		list_append(&rma->domains, &first->node);
	}
	domains_wake(hosted);
	return moved || first;
}
