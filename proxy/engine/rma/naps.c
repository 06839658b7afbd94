/*
 * A kernel cannot ring the daemon. So a site that has cooled is still looked at while a domain is
 * armed, less often the longer it has been idle.
 */
#include "base/clock.h"
#include "proxy/engine/rma/state.h"

#define SHORTEST_NAP_NS (20 * NS_PER_US)
#define LONGEST_NAP_NS NS_PER_MS
#define IDLE_PER_NAP 64

/* A host thread takes its ticket before it asks whether to ring, and writes the entry with no fence
 * between. Such a ticket is therefore waited for as a kernel's is. */
static bool may_post_unheard(const struct domain *domain)
{
	if (__atomic_load_n(&rail_head_of(&domain->view)->armed, __ATOMIC_SEQ_CST))
		return true;
	for (uint32_t i = 0; i < domain->view.shape.contexts; i++)
		if (domain->contexts[i].blocked_on == RAIL_ANYONE &&
		    __atomic_load_n(&rail_cursor_of(&domain->view, i)->reserved, __ATOMIC_SEQ_CST) >
			    domain->contexts[i].taken)
			return true;
	return false;
}

void rma_begin_nap(struct hosted *hosted)
{
	uint64_t now_ns = hosted->engine->now_ns, idle_ns = now_ns - MIN(hosted->active_ns, now_ns);
	struct rma_site *rma = &hosted->rma;
	bool is_needed = false;

	list_for_each(domain, &rma->domains, struct domain, node)
		is_needed |= !hosted->failure.code && may_post_unheard(domain);
	rma->nap_until_ns = now_ns + CLAMP(idle_ns / IDLE_PER_NAP, SHORTEST_NAP_NS, LONGEST_NAP_NS);
	if (!is_needed)
		list_remove(&rma->in_napping);
	else if (!list_linked(&rma->in_napping))
		list_append(&hosted->engine->napping, &rma->in_napping);
}

static bool has_news(const struct hosted *hosted)
{
	list_for_each(domain, &hosted->rma.domains, struct domain, node) {
		if (__atomic_load_n(&rail_head_of(&domain->view)->complaint.kind, __ATOMIC_RELAXED))
			return true;
		for (uint32_t i = 0; i < domain->view.shape.contexts; i++)
			if (context_has_news(domain, i))
				return true;
	}
	return false;
}

void rma_end_naps(struct engine *engine)
{
	list_for_each_safe(hosted, &engine->napping, struct hosted, rma.in_napping) {
		if (hosted->rma.nap_until_ns > engine->now_ns)
			continue;
		if (!list_linked(&hosted->in_hot) && !has_news(hosted)) {
			rma_begin_nap(hosted);
			continue;
		}
		list_remove(&hosted->rma.in_napping);
		if (!list_linked(&hosted->in_hot))
			hosted_heat(hosted);
	}
}

uint64_t rma_nap_deadline(const struct engine *engine)
{
	uint64_t deadline_ns = NEVER;

	list_for_each(hosted, &engine->napping, struct hosted, rma.in_napping)
		deadline_ns = MIN(deadline_ns, hosted->rma.nap_until_ns);
	return deadline_ns;
}
