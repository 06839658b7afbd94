/* Ends of a chain of waits that are not an absent rank: a join, or an operation that all have
 * posted. */
#include "daemon/why/judge.h"

/* The job's one process that is not in the join, if there is just one. */
static const struct process_fact *sole_outsider(const struct picture *picture,
						const struct join_fact *join)
{
	const struct process_fact *found = NULL;

	for_each_view(view, const struct process_view, picture->processes, picture->process_count) {
		if (!view->in_focus || !view->fact ||
		    (view->join && view->join->meeting == join->meeting))
			continue;
		if (found)
			return NULL;
		found = view->fact;
	}
	return found;
}

static void explain_gathering(const struct picture *picture, const struct join_fact *join,
			      const struct gathering_fact *gathering, struct finding *finding)
{
	const struct process_fact *outsider = sole_outsider(picture, join);
	const struct failure_fact *refusal = find_refusal(picture, 0);
	uint32_t count = gathering->absent_count;

	say(finding, " for ");
	say_ranks(finding, gathering->absent, count);
	say(finding, ", which %s not joined", count == 1 ? "has" : "have");
	if (!refusal && outsider)
		refusal = find_refusal(picture, outsider->process);
	if (refusal) {
		say(finding, "; ");
		say_refusal(finding, picture, refusal);
	} else if (outsider) {
		say(finding, "; pid %u on node %s is %s outside the join", outsider->pid,
		    picture_node_name(picture, outsider->node),
		    outsider->is_stopped ? "stopped" : "attached but");
	}
	finding_rule(finding, HEALTH_STUCK, refusal ? VERDICT_OVER_BUDGET : VERDICT_ABSENT);
	for (uint32_t i = 0; i < MIN(count, CULPRITS_KEPT); i++)
		finding_add_culprit(finding, &(struct culprit){ .communicator = join->name,
								.rank = gathering->absent[i] });
}

void explain_join(const struct picture *picture, const struct join_fact *join,
		  struct finding *finding)
{
	if (!join->gatherer) {
		say(finding, " for %s", join->search.text);
		finding_rule(finding, HEALTH_STUCK, VERDICT_LINK_DOWN);
		return;
	}
	for_each_fact(gathering, picture->facts, FACT_GATHERING, const struct gathering_fact) {
		if (gathering->meeting == join->meeting && gathering->absent_count) {
			explain_gathering(picture, join, gathering, finding);
			return;
		}
	}
	say(finding, " for node %s, which gathers the ranks, to admit them",
	    picture_node_name(picture, join->gatherer));
	finding_rule(finding, HEALTH_STUCK, VERDICT_STALLED);
}

static bool takes_part(const struct wait_view *wait, const struct rank_fact *rank)
{
	return wait_is_message(wait) ? rank == wait->rank || rank->rank == (uint32_t)wait->peer
				     : rank->standing.done < wait->blockage->sequence;
}

static bool needs_link(const struct wait_view *wait, const struct link_fact *link)
{
	const struct rank_fact *peer = picture_rank(wait->communicator, wait->peer);
	uint64_t near = wait->rank->node;

	if (link->communicator != wait->rank->communicator)
		return false;
	if (!wait_is_message(wait))
		return true;
	return peer && ((link->node == near && link->other == peer->node) ||
			(link->other == near && link->node == peer->node));
}

const struct link_fact *find_blocking_link(const struct picture *picture,
					   const struct thresholds *thresholds,
					   const struct wait_view *wait)
{
	const struct link_fact *found = NULL;

	for_each_fact(link, picture->facts, FACT_LINK, const struct link_fact) {
		/* Links that take turns at few QPs queue all the time. */
		if (link->has_spare || !needs_link(wait, link) ||
		    (link->queued_ns && link->queued_ns < notable_ns(thresholds)))
			continue;
		/* The other end of a link that is over budget sees only that it is down. */
		if (!found || link->is_over_budget > found->is_over_budget)
			found = link;
	}
	return found;
}

/* Some ranks of a large transfer see no progress until their turn comes. */
static bool is_moving(const struct picture *picture, const struct thresholds *thresholds,
		      const struct wait_view *wait)
{
	for_each_view(other, const struct wait_view, picture->waits, picture->wait_count) {
		const struct blockage *blockage = other->blockage;

		if (other->communicator == wait->communicator && takes_part(wait, other->rank) &&
		    blockage->sequence == wait->blockage->sequence &&
		    blockage->stalled_ns < blockage->waited_ns &&
		    blockage->stalled_ns < thresholds->after_ns)
			return true;
	}
	return wait->blockage->stalled_ns < thresholds->after_ns;
}

static bool blame_participant(const struct picture *picture, const struct wait_view *wait,
			      bool if_stopped, struct finding *finding)
{
	for (uint32_t i = 0; i < wait->communicator->site->size; i++) {
		const struct rank_fact *rank = wait->communicator->ranks[i];

		if (!rank || !takes_part(wait, rank) ||
		    !(if_stopped ? picture_is_stopped(picture, rank) : rank->standing.is_lagging))
			continue;
		say(finding, " for ");
		say_rank(finding, picture, rank);
		say(finding, ", which %s in mid-operation",
		    if_stopped ? "is stopped" : "has ceased to work");
		finding_rule(finding, HEALTH_STUCK, if_stopped ? VERDICT_STOPPED : VERDICT_STALLED);
		finding_blame(finding, picture, rank);
		return true;
	}
	return false;
}

static bool passes_through(const struct wait_view *wait, uint64_t node)
{
	const struct rank_fact *peer = picture_rank(wait->communicator, wait->peer);

	return !wait_is_message(wait) || !peer || peer->node == node || wait->rank->node == node;
}

static bool blame_cap(const struct picture *picture, const struct wait_view *wait,
		      struct finding *finding)
{
	for_each_fact(site, picture->facts, FACT_SITE, const struct site_fact) {
		if (site->communicator != wait->rank->communicator || !site->is_throttled ||
		    !passes_through(wait, site->node))
			continue;
		say(finding, " for its tenant's rate cap on node %s",
		    picture_node_name(picture, site->node));
		finding_rule(finding, HEALTH_DEGRADED, VERDICT_RATE_CAPPED);
		return true;
	}
	return false;
}

/* Another user's ranks, or a node that was left out. */
static bool has_unseen_ranks(const struct wait_view *wait)
{
	if (wait_is_message(wait) && wait->peer != ANY_SOURCE)
		return !picture_rank(wait->communicator, wait->peer);
	for (uint32_t i = 0; i < wait->communicator->site->size; i++)
		if (!wait->communicator->ranks[i])
			return true;
	return false;
}

/* The rank's own daemon knows what its domain has posted and heard. */
static bool quote_domain(const struct wait_view *wait, struct finding *finding)
{
	if (!wait->domain)
		return false;
	say(finding, " (%s)", wait->domain->stall.text);
	finding_rule(finding, HEALTH_STUCK,
		     wait->domain->stall.code == FAULT_LINK ? VERDICT_LINK_DOWN : VERDICT_STALLED);
	return true;
}

/* The engine's inquiry knows which site a transfer awaits, and tells a rank of all its peers. */
static bool quote_inquiry(const struct picture *picture, const struct wait_view *wait,
			  struct finding *finding)
{
	for_each_fact(site, picture->facts, FACT_SITE, const struct site_fact) {
		bool is_link = site->stall.code == FAULT_LINK;

		if (site->communicator != wait->rank->communicator || !site->stall.code ||
		    (!is_link && !has_unseen_ranks(wait)))
			continue;
		finding->sentence[0] = '\0';
		say(finding, "%s", site->stall.text);
		finding_rule(finding, HEALTH_STUCK, is_link ? VERDICT_LINK_DOWN : VERDICT_ABSENT);
		return true;
	}
	return false;
}

void explain_stall(const struct picture *picture, const struct thresholds *thresholds,
		   const struct wait_view *wait, struct finding *finding)
{
	const struct link_fact *link = find_blocking_link(picture, thresholds, wait);

	if (link) {
		say(finding, " for ");
		finding_rule(finding, HEALTH_STUCK, say_link(finding, picture, link));
		return;
	}
	if (blame_participant(picture, wait, true, finding))
		return;
	if (!wait->domain && is_moving(picture, thresholds, wait)) {
		say(finding, " for a transfer that is under way");
		finding_rule(finding, HEALTH_HEALTHY, VERDICT_MOVING);
		return;
	}
	if (blame_cap(picture, wait, finding) || quote_domain(wait, finding) ||
	    blame_participant(picture, wait, false, finding) ||
	    quote_inquiry(picture, wait, finding))
		return;
	say(finding, has_unseen_ranks(wait) ? " for ranks that you may not see"
					    : " with every rank present and no link down");
	finding_rule(finding, HEALTH_STUCK, VERDICT_STALLED);
}
