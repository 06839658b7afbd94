#include "ipc/member_internal.h"

#include <stdlib.h>

int member_init(struct member *member, uint64_t timeout_ns,
		void (*ended)(struct member *member, struct operation *operation))
{
	struct site *site = &member->site;
	int r;

	member->area = &site->members[site->self];
	member->rank = site_rank(site, site->self);
	member->timeout_ns = timeout_ns;
	member->ended = ended;
	member->gone = (struct departures_seen){ .earliest_done = UINT64_MAX, .dead_rank = -1 };
	list_init(&member->collectives);
	list_init(&member->messages);
	list_init(&member->tied);
	r = collective_init(&member->head, site);
	return r < 0 ? r : mailbox_init(&member->mailbox);
}

void member_destroy(struct member *member)
{
	while (member->idle_runs) {
		struct pair_run *run = member->runs[--member->idle_runs];

		plan_clear(&run->plan);
		free(run);
	}
	mailbox_destroy(&member->mailbox);
	collective_destroy(&member->head);
	site_close(&member->site);
}

int member_post(struct member *member, struct operation *operation, struct fault *fault)
{
	if (site_failed(&member->site))
		return site_failure(&member->site, fault);
	operation_reset(operation);
	if (operation_is_message(operation))
		return member_post_message(member, operation, fault);
	member_post_collective(member, operation);
	return 0;
}

void member_date(struct member *member, struct operation *operation, uint64_t now_ns)
{
	operation->began_ns = now_ns;
	if (operation->entry || operation->sequence <= member->published)
		atomic_store_explicit(&member_underway(member, operation)->began_ns, now_ns,
				      memory_order_relaxed);
}

void member_end(struct member *member, struct operation *operation, int result)
{
	if (member->complained_of == operation)
		member->complained_of = NULL;
	list_remove(&operation->node);
	operation->result = result;
	member->ended(member, operation);
}

bool member_advance_run(struct member *member, struct run *run, bool claim)
{
	struct site *site = &member->site;
	bool moved = run_refresh(run);

	if (run_is_done(run))
		return true;
	if (run_do_own(site, run) || (claim && run_claim(site, run)))
		moved = true;
	if ((!claim || run->unclaimable) && run_has_claimable(run) &&
	    (run->unclaimable || !site_has_claimer(site, run->members)))
		site_ring_daemon(site);
	return moved;
}

bool member_progress(struct member *member, bool claim)
{
	bool moved;

	if (member->launched)
		return lane_progress(member->launched);
	moved = !list_empty(&member->collectives) && member_progress_collectives(member, claim);
	return (!list_empty(&member->messages) && member_progress_messages(member, claim)) || moved;
}

bool member_uses(const struct member *member, const char *base, uint64_t bytes)
{
	list_for_each(operation, &member->messages, struct operation, node)
		if (operation->run && run_uses(&operation->run->run, base, bytes))
			return true;
	return !list_empty(&member->collectives) && run_uses(&member->head.run, base, bytes);
}

enum proximity member_awaited(const struct member *member, uint64_t members)
{
	const struct site *site = &member->site;
	uint32_t own = atomic_load_explicit(&member->area->core, memory_order_relaxed);
	enum proximity awaited = own ? AWAITED_ELSEWHERE : AWAITED_UNKNOWN;

	for_each_bit(other, members & ~BIT(site->self)) {
		uint32_t core =
			atomic_load_explicit(&site->members[other].core, memory_order_relaxed);

		if (!core)
			awaited = AWAITED_UNKNOWN;
		else if (core == own)
			return AWAITED_HERE;
	}
	return awaited;
}

enum proximity member_awaited_for(const struct member *member, int peer)
{
	const struct site *site = &member->site;

	if (peer == ANY_SOURCE)
		return site_is_alone(site) ? member_awaited(member, site->everyone)
					   : AWAITED_UNKNOWN;
	if ((uint32_t)peer == member->rank || !site_has_rank(site, (uint32_t)peer))
		return AWAITED_UNKNOWN;
	return member_awaited(member, BIT(site->topology->local_of[peer]));
}

static enum proximity awaited_for_head(const struct member *member)
{
	const struct run *run = &member->head.run;

	if (!site_is_alone(&member->site) || member->published < member->head.sequence)
		return AWAITED_UNKNOWN;
	if (!run->plan)
		return member_awaited(member, member_absent(member));
	return run->unclaimable || member->head.self_served
		       ? AWAITED_UNKNOWN
		       : member_awaited(member, run_laggards(run));
}

/* Nothing is known of the daemon, nor of this process's other threads. */
enum proximity member_awaited_for_all(const struct member *member)
{
	const struct operation *message = list_first(&member->messages, struct operation, node);

	if (member->launched || !list_empty(&member->tied))
		return AWAITED_UNKNOWN;
	if (!message)
		return list_empty(&member->collectives) ? AWAITED_UNKNOWN
							: awaited_for_head(member);
	if (!list_empty(&member->collectives) || message->node.next != &member->messages ||
	    (message->run && message->run->run.unclaimable))
		return AWAITED_UNKNOWN;
	return member_awaited_for(member, message->descriptor.peer);
}
