#include "daemon/peers/company.h"

int company_meet(struct peers *peers, const struct node_card *cards, uint32_t count, uint32_t sites,
		 uint64_t introducer)
{
	int r = 0;

	/* Among point-to-point links, only a dial shows whether there is a route. */
	for (uint32_t i = 0; r == 0 && i < count; i++)
		r = sites <= FEW_SITES || cards[i].has_cables
			    ? peers_meet(peers, &cards[i], introducer)
			    : peers_note(peers, &cards[i], introducer);
	return r;
}

void company_watch(struct peers *peers, struct company company, struct site_watch watch)
{
	uint32_t sites = company.sites;

	if (sites <= FEW_SITES || watch.all) {
		for (uint32_t site = 0; site < sites; site++)
			peers_ping(peers, company.nodes[site]);
		return;
	}
	peers_ping(peers, company.nodes[(company.own_site + 1 + watch.skipped[1]) % sites]);
	peers_ping(peers, company.nodes[(company.own_site + sites - 1 - watch.skipped[0]) % sites]);
}
