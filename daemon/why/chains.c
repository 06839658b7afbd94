/* Follows a stalled operation from process to process, to the first that is not merely waiting. */
#include <inttypes.h>

#include "daemon/why/judge.h"

#define HOPS_TOLD 4 /* of a longer chain, the first three and the last */
#define MOST_CHAINS 256

/* One wait, the ranks that it lacks, and the one of them that is followed. */
struct hop {
	const struct wait_view *wait;
	const struct rank_fact *next;
	uint32_t lacking, ranks[CULPRITS_KEPT];
};

struct tracer {
	struct picture *picture;
	const struct thresholds *thresholds;
	uint32_t visit;
	bool seeks_cycles; /* it starts only from waits that can never end */
};

static struct process_view *process_of(const struct tracer *tracer, const struct rank_fact *rank)
{
	return picture_process(tracer->picture, rank->process);
}

/* The wait that best explains why the process does nothing else, or NULL. */
static const struct wait_view *main_wait(const struct tracer *tracer,
					 const struct process_view *process)
{
	const struct wait_view *best = NULL;
	bool best_fits = false;

	for (const struct wait_view *wait = process->waits; wait; wait = wait->next) {
		bool fits = wait_is_deadlocked(tracer->picture, wait) == !process->freed_at;

		if (!wait_is_notable(wait, tracer->thresholds))
			continue;
		if (!best || fits > best_fits ||
		    (fits == best_fits &&
		     wait->blockage->stalled_ns > best->blockage->stalled_ns)) {
			best = wait;
			best_fits = fits;
		}
	}
	return best;
}

/* The lowest is followed. A wait that has a way out is never led into a cycle. */
static uint64_t suspicion(const struct tracer *tracer, const struct rank_fact *rank,
			  bool is_deadlocked)
{
	const struct process_view *process = process_of(tracer, rank);

	if (!process->freed_at)
		return is_deadlocked ? 0 : UINT64_MAX;
	if (picture_is_stopped(tracer->picture, rank))
		return 1;
	return main_wait(tracer, process) ? 2 + (uint64_t)process->freed_at : 2;
}

/* A one-sided wait's suspect is only a guess, so it must not lead into a cycle that is none. */
static bool may_follow_suspect(const struct tracer *tracer, const struct wait_view *wait,
			       bool is_deadlocked)
{
	const struct rank_fact *suspect = picture_rank(wait->communicator, wait->peer);
	const struct process_view *process = suspect ? process_of(tracer, suspect) : NULL;

	if (!process || !wait_lacks(wait, suspect))
		return false;
	if (!process->freed_at)
		return is_deadlocked;
	return !main_wait(tracer, process) ||
	       process->freed_at < process_of(tracer, wait->rank)->freed_at;
}

static struct hop take_hop(const struct tracer *tracer, const struct wait_view *wait)
{
	bool is_deadlocked = wait_is_deadlocked(tracer->picture, wait);
	uint32_t first = 0, end = wait->communicator->site->size;
	struct hop hop = { .wait = wait };
	uint64_t lowest = 0;

	if (wait->domain ? may_follow_suspect(tracer, wait, is_deadlocked)
			 : wait_is_message(wait) && wait->blockage->peer != ANY_SOURCE) {
		/* The other end's message may be what is stuck on the link. */
		if (find_blocking_link(tracer->picture, tracer->thresholds, wait))
			return hop;
		first = (uint32_t)wait->peer;
		end = MIN(end, first + 1);
	}
	for (uint32_t i = first; i < end; i++) {
		const struct rank_fact *rank = wait->communicator->ranks[i];
		uint64_t score;

		if (!rank || !wait_lacks(wait, rank))
			continue;
		if (hop.lacking < CULPRITS_KEPT)
			hop.ranks[hop.lacking] = i;
		hop.lacking++;
		score = suspicion(tracer, rank, is_deadlocked);
		if (!hop.next || score < lowest) {
			hop.next = rank;
			lowest = score;
		}
	}
	return hop;
}

static const struct wait_view *wait_after(const struct tracer *tracer, const struct hop *hop)
{
	return hop->next ? main_wait(tracer, process_of(tracer, hop->next)) : NULL;
}

/* Counts the hops from `start`. `closer` is the wait at which they come round again, or NULL. */
static uint32_t measure(struct tracer *tracer, const struct wait_view *start,
			const struct wait_view **closer)
{
	const struct wait_view *wait = start;
	uint32_t hops = 0;

	tracer->visit++;
	while (wait) {
		struct process_view *process = process_of(tracer, wait->rank);
		struct hop hop;

		if (process->visit == tracer->visit)
			break;
		if (wait == main_wait(tracer, process))
			process->visit = tracer->visit;
		hop = take_hop(tracer, wait);
		wait = wait_after(tracer, &hop);
		hops++;
	}
	*closer = wait;
	return hops;
}

/* " for rank 5 (...), which" or " for ranks 3, 5, of which rank 5 (...)" */
static void say_lack(const struct tracer *tracer, const struct hop *hop, bool goes_on,
		     struct finding *finding)
{
	say(finding, " for ");
	if (hop->lacking > 1) {
		say(finding, wait_is_message(hop->wait) ? "any of " : "");
		say_ranks(finding, hop->ranks, hop->lacking);
		say(finding, goes_on ? ", of which " : ", among them ");
	}
	say_rank(finding, tracer->picture, hop->next);
	if (hop->lacking == 1 && goes_on)
		say(finding, ", which");
}

/* Tells a chain up to its last operation, and returns that hop. */
static struct hop say_chain(const struct tracer *tracer, const struct wait_view *start,
			    uint32_t hops, struct finding *finding)
{
	struct hop hop = take_hop(tracer, start);

	say_operation(finding, start);
	say(finding, " has waited ");
	say_duration(finding, start->blockage->stalled_ns);
	for (uint32_t told = 1; told < hops; told++) {
		const struct wait_view *wait = wait_after(tracer, &hop);

		if (!wait)
			break;
		if (told < HOPS_TOLD)
			say_lack(tracer, &hop, true, finding);
		if (told < HOPS_TOLD - 1 || told == hops - 1) {
			if (told >= HOPS_TOLD)
				say(finding, " waits, by way of %u more, for", hops - HOPS_TOLD);
			say(finding, told >= HOPS_TOLD ? " " : " waits in ");
			say_operation(finding, wait);
			say(finding, told >= HOPS_TOLD ? ", which waits" : "");
		}
		hop = take_hop(tracer, wait);
	}
	return hop;
}

static void tell_cycle(struct tracer *tracer, const struct wait_view *start,
		       struct finding *finding)
{
	const struct wait_view *wait;
	uint32_t hops = measure(tracer, start, &wait);
	struct hop last;

	if (hops == 1)
		say(finding, "a rank is blocked on itself: ");
	else
		say(finding, "%u ranks are blocked on each other in a cycle: ", hops);
	last = say_chain(tracer, start, hops, finding);
	say_lack(tracer, &last, false, finding);
	finding_rule(finding, HEALTH_STUCK, VERDICT_CYCLE);
	for (uint32_t i = 0; wait && i < MIN(hops, CULPRITS_KEPT); i++) {
		struct hop hop = take_hop(tracer, wait);

		finding_blame(finding, tracer->picture, wait->rank);
		wait = wait_after(tracer, &hop);
	}
}

static void tell_absence(const struct tracer *tracer, const struct hop *hop,
			 struct finding *finding)
{
	const struct picture *picture = tracer->picture;
	const struct failure_fact *refusal = find_refusal(picture, hop->next->process);
	const struct blockage *blockage = hop->wait->blockage;

	if (hop->wait->domain)
		say(finding, " has nothing under way");
	else if (hop->next->standing.awaits[0])
		say(finding, " has not started its part: %s", hop->next->standing.awaits);
	else if (wait_is_message(hop->wait))
		say(finding, " has not posted a matching %s",
		    blockage->kind == OP_SEND ? "receive" : "send");
	else if (hop->next->standing.posted)
		say(finding, " last posted %" PRIu64, hop->next->standing.posted);
	else
		say(finding, " has posted nothing on it");
	if (picture_is_stopped(picture, hop->next))
		say(finding, " and is stopped");
	if (refusal)
		say(finding, " and was refused: %s", refusal->what.text);
	if (hop->wait->domain)
		say(finding, " (%s)", hop->wait->domain->stall.text);
	finding_rule(finding, HEALTH_STUCK, refusal ? VERDICT_OVER_BUDGET : VERDICT_ABSENT);
	finding_blame(finding, picture, hop->next);
	for (uint32_t i = 0; i < MIN(hop->lacking, CULPRITS_KEPT); i++) {
		const struct rank_fact *rank = hop->wait->communicator->ranks[hop->ranks[i]];

		if (rank != hop->next && !main_wait(tracer, process_of(tracer, rank)))
			finding_blame(finding, picture, rank);
	}
}

static void say_join(struct finding *finding, const struct join_fact *join)
{
	say(finding, "the join of %s%s", join->name[0] ? "communicator " : "a communicator",
	    join->name);
}

static void trace(struct tracer *tracer, const struct wait_view *start, struct finding *finding)
{
	const struct wait_view *closer;
	uint32_t hops = measure(tracer, start, &closer);
	const struct join_fact *join;
	struct hop last;

	if (closer) {
		tell_cycle(tracer, closer, finding);
		return;
	}
	last = say_chain(tracer, start, hops, finding);
	if (!last.next) {
		explain_stall(tracer->picture, tracer->thresholds, last.wait, finding);
		return;
	}
	say_lack(tracer, &last, true, finding);
	join = process_of(tracer, last.next)->join;
	if (join && join->waited_ns >= notable_ns(tracer->thresholds) &&
	    !picture_is_stopped(tracer->picture, last.next)) {
		say(finding, " waits in ");
		say_join(finding, join);
		explain_join(tracer->picture, join, finding);
	} else {
		tell_absence(tracer, &last, finding);
	}
}

/* Below the threshold a wait is explained all the same, but is nobody's fault yet. */
static void weigh(const struct tracer *tracer, uint64_t stalled_ns, struct finding *found,
		  struct finding *finding)
{
	if (found->health > HEALTH_HEALTHY && stalled_ns < tracer->thresholds->after_ns) {
		say(found, "; that counts as stuck after ");
		say_duration(found, tracer->thresholds->after_ns);
		finding_rule(found, HEALTH_HEALTHY, VERDICT_WAITING);
	}
	finding_keep_worse(finding, found);
}

/* The longest stall that no chain has passed through yet. */
static const struct wait_view *next_start(const struct tracer *tracer,
					  const struct wait_view *previous)
{
	const struct picture *picture = tracer->picture;
	const struct wait_view *best = NULL;

	for_each_view(wait, const struct wait_view, picture->waits, picture->wait_count) {
		uint64_t stalled_ns = wait->blockage->stalled_ns;

		if (!wait->communicator->in_focus || stalled_ns < notable_ns(tracer->thresholds) ||
		    (!wait_is_message(wait) &&
		     wait->blockage->sequence == wait->communicator->traced))
			continue;
		if (tracer->seeks_cycles && process_of(tracer, wait->rank)->freed_at)
			continue;
		if (previous &&
		    (stalled_ns > previous->blockage->stalled_ns ||
		     (stalled_ns == previous->blockage->stalled_ns && wait <= previous)))
			continue;
		if (process_of(tracer, wait->rank)->visit &&
		    wait == main_wait(tracer, process_of(tracer, wait->rank)))
			continue;
		if (!best || stalled_ns > best->blockage->stalled_ns)
			best = wait;
	}
	return best;
}

static void judge_joins(const struct tracer *tracer, struct finding *finding)
{
	const struct join_fact *oldest = NULL;
	struct finding found = { 0 };

	for_each_fact(join, tracer->picture->facts, FACT_JOIN, const struct join_fact)
		if (picture_process(tracer->picture, join->process) &&
		    (!oldest || join->waited_ns > oldest->waited_ns))
			oldest = join;
	if (!oldest)
		return;
	say_join(&found, oldest);
	say(&found, " has waited ");
	say_duration(&found, oldest->waited_ns);
	explain_join(tracer->picture, oldest, &found);
	weigh(tracer, oldest->waited_ns, &found, finding);
}

static void trace_all(struct tracer *tracer, struct finding *finding)
{
	const struct picture *picture = tracer->picture;
	const struct wait_view *start = NULL;

	for_each_view(view, struct process_view, picture->processes, picture->process_count)
		view->visit = 0;
	for_each_view(view, struct communicator_view, picture->communicators,
		      picture->communicator_count)
		view->traced = 0;
	for (int chains = 0; chains < MOST_CHAINS && finding->health < HEALTH_STUCK; chains++) {
		struct finding found = { 0 };

		start = next_start(tracer, start);
		if (!start ||
		    (chains && start->blockage->stalled_ns < tracer->thresholds->after_ns))
			break;
		if (!wait_is_message(start))
			start->communicator->traced = start->blockage->sequence;
		trace(tracer, start, &found);
		weigh(tracer, start->blockage->stalled_ns, &found, finding);
	}
}

/* A cycle comes first: an absent rank may yet turn up. */
void judge_waits(struct picture *picture, const struct thresholds *thresholds,
		 struct finding *finding)
{
	struct tracer tracer = { .picture = picture,
				 .thresholds = thresholds,
				 .seeks_cycles = true };

	find_deadlocks(picture, thresholds);
	trace_all(&tracer, finding);
	tracer.seeks_cycles = false;
	trace_all(&tracer, finding);
	judge_joins(&tracer, finding);
}
