/*
 * Barriers, at the daemon of each member that waits. It counts every member's arrivals privately,
 * so the member needs one slot whatever the team's size. A counting barrier's slot is their sum. A
 * release barrier's is their least, so that no member can stand in for another.
 */
#include <stdlib.h>

#include "proxy/engine/rma/state.h"

struct barrier *barrier_new(struct domain *domain, uint32_t team, uint32_t kind)
{
	uint32_t ranks = domain->hosted->site.topology->ranks;
	struct barrier *barrier = calloc(1, sizeof(*barrier) + ranks * sizeof(uint32_t));

	if (barrier) {
		barrier->team = team;
		barrier->kind = kind;
	}
	return barrier;
}

/* Members that have entered fewer than `round` times. `ranks` may be NULL. */
static uint32_t behind(const struct domain *domain, const struct barrier *barrier, uint32_t round,
		       uint32_t *ranks)
{
	const struct topology *topology = domain->hosted->site.topology;
	uint32_t count = 0;

	for (uint32_t rank = 0; rank < topology->ranks; rank++) {
		if (rail_reached(barrier->entered[rank], round, 32) ||
		    !(team_members_at(topology, domain->rank, barrier->team,
				      topology->site_of[rank]) &
		      BIT(topology->local_of[rank])))
			continue;
		if (ranks)
			ranks[count] = rank;
		count++;
	}
	return count;
}

uint32_t barrier_absent(const struct domain *domain, const struct barrier *barrier, uint32_t *ranks)
{
	return behind(domain, barrier, barrier->entered[domain->rank], ranks);
}

static const char *kind_name(uint64_t kind)
{
	return kind == RAIL_BARRIER_RELEASE ? "release" : "counting";
}

static struct barrier *find_alike(struct domain *domain, uint32_t source, const struct order *order)
{
	struct barrier **barrier = &domain->contexts[order->context].barriers[order->signal];
	struct site *site = &domain->hosted->site;

	if (!*barrier)
		*barrier = barrier_new(domain, order->team, (uint32_t)order->add);
	if (!*barrier)
		site_fail_as(site, -ENOMEM, "the daemon is out of memory");
	else if ((*barrier)->team != order->team || (*barrier)->kind != order->add)
		site_fail_as(
			site, FAULT_MISMATCH,
			"barrier %u of context %u is a %s barrier of the %s team on rank %u, but "
			"rank %u entered it as a %s barrier of the %s team; use one for each",
			order->signal, order->context, kind_name((*barrier)->kind),
			team_name((*barrier)->team), domain->rank, source, kind_name(order->add),
			team_name(order->team));
	else
		return *barrier;
	return NULL;
}

static void enter(struct domain *domain, uint32_t source, const struct order *order)
{
	struct barrier *barrier = find_alike(domain, source, order);
	const rail_shape *shape = &domain->view.shape;
	uint32_t size = domain->view.team_size[order->team];

	if (!barrier)
		return;
	barrier->ahead += ++barrier->entered[source] == barrier->round + 1;
	if (barrier->kind == RAIL_BARRIER_RELEASE) {
		if (barrier->ahead < size)
			return;
		barrier->round++;
		barrier->ahead = size - behind(domain, barrier, barrier->round + 1, NULL);
	}
	slot_add(domain, order->context, shape->signals + shape->counters + order->signal, 1);
}

void barrier_arrive(struct hosted *hosted, uint32_t source, const struct order *arrival)
{
	const struct site *site = &hosted->site;
	struct order order = *arrival;

	for_each_bit(member, team_members_at(site->topology, source, order.team, site->index)) {
		struct domain *domain;

		order.target = (uint16_t)member;
		domain = target_domain(hosted, source, &order);
		if (domain)
			enter(domain, source, &order);
	}
}
