/* Turns an inquiry's answers into the sentence that status shows and that a timeout reports. */
#include <inttypes.h>

#include "base/clock.h"
#include "proxy/engine/state.h"

#define RANKS_GATHERED 16

/*
 * Sets " for rank 3 (node b, pid 7)" or " for ranks 3, 5 (the first on node b, pid 7)". Returns how
 * many there are, and in `posted` the last collective of the first.
 */
static size_t name_culprits(struct hosted *hosted, struct fault *text,
			    const struct culprits *by_site, uint64_t *posted)
{
	const struct topology *topology = hosted->site.topology;
	uint32_t ranks[RANKS_GATHERED], site;
	size_t count = 0;

	for (uint32_t rank = 0; rank < topology->ranks; rank++) {
		if (!(by_site[topology->site_of[rank]].members & BIT(topology->local_of[rank])))
			continue;
		if (count < RANKS_GATHERED)
			ranks[count] = rank;
		count++;
	}
	if (!count)
		return 0;
	site = topology->site_of[ranks[0]];
	fault_set(text, FAULT_TIMEOUT, " for ");
	fault_append_ranks(text, ranks, count);
	fault_append(text, " (%snode %s, pid %u)", count > 1 ? "the first on " : "",
		     hosted->peers[site].place.name, by_site[site].pid);
	*posted = by_site[site].posted;
	return count;
}

static uint32_t silent_site(const struct hosted *hosted)
{
	for (uint32_t site = 0; hosted->inquiry.unanswered && site < hosted->site.topology->sites;
	     site++)
		if (!hosted->peers[site].answered)
			return site;
	return NO_SITE;
}

static void blame_link(struct hosted *hosted, uint32_t near, uint32_t site, const char *symptom)
{
	const struct topology *topology = hosted->site.topology;
	struct fault *reason = &hosted->inquiry.reason;

	fault_set(reason, FAULT_LINK, ", on node %s, for the link to node %s (",
		  hosted->peers[near].place.name, hosted->peers[site].place.name);
	if (end_is_relay(hosted, site))
		fault_append(reason, "a relay");
	else
		fault_append_ranks(reason, topology->by_site + topology->site_start[site],
				   topology_site_size(topology, site));
	fault_append(reason, "), %s", symptom);
}

static void blame_cap(struct hosted *hosted)
{
	struct inquiry *inquiry = &hosted->inquiry;
	char tenant[NAME_BYTES];

	text_copy(tenant, sizeof(tenant), inquiry->cap.tenant);
	fault_set(&inquiry->reason, FAULT_TIMEOUT,
		  " for the rate cap of %.10g Mbit/s on what tenant %s %s on node %s; raise "
		  "tenant.%s.rate there",
		  (double)inquiry->cap.bits_per_s / 1e6, tenant,
		  inquiry->cap.direction == SHARE_SEND ? "sends" : "receives",
		  hosted->peers[inquiry->capped_site].place.name, tenant);
}

static const char *what_is_missing(const struct inquiry *inquiry)
{
	if (!inquiry->message)
		return "it";
	return inquiry->descriptor.signature.kind == OP_SEND ? "a matching receive"
							     : "a matching send";
}

static void find_reason(struct hosted *hosted)
{
	struct inquiry *inquiry = &hosted->inquiry;
	const char *missing = what_is_missing(inquiry);
	struct fault *reason = &inquiry->reason, absent;
	uint64_t posted = 0;
	size_t count = name_culprits(hosted, &absent, inquiry->absent, &posted);

	if (count)
		fault_append(&absent, ", which %s not %s %s", count > 1 ? "have" : "has",
			     inquiry->awaits[0] ? "started" : "posted", missing);
	if (count && inquiry->awaits[0])
		fault_append(&absent, "; %s%s", count > 1 ? "on the first, " : "", inquiry->awaits);
	else if (count && posted && posted < inquiry->sequence)
		fault_append(&absent, "%s last posted %" PRIu64, count > 1 ? "; the first" : " and",
			     posted);
	/* A silent node or GPU comes first: an absent rank may only be waiting for it. */
	if (inquiry->unanswered) {
		blame_link(hosted, hosted->site.index, silent_site(hosted),
			   "whose daemon does not answer");
		if (count)
			fault_append(reason, ", and%s", absent.text);
	} else if (inquiry->gpu_site != NO_SITE) {
		fault_set(reason, FAULT_TIMEOUT,
			  " for GPU %u of node %s, which does not finish the daemon's work; see "
			  "nvidia-smi and the kernel's log there",
			  inquiry->gpu, hosted->peers[inquiry->gpu_site].place.name);
	} else if (count) {
		*reason = absent;
	} else if ((count = name_culprits(hosted, reason, inquiry->stuck, &posted))) {
		fault_append(reason, ", which %s stopped in mid-operation",
			     count > 1 ? "are" : "is");
	} else if (inquiry->awaited_site != NO_SITE && inquiry->capped_site != NO_SITE) {
		blame_cap(hosted);
	} else if (inquiry->awaited_site != NO_SITE) {
		blame_link(hosted, inquiry->awaiting_site, inquiry->awaited_site,
			   "which carries no data");
		if (hosted->wired)
			wired_explain_stall(hosted, reason);
	} else if (inquiry->message && inquiry->partner == ANY_SOURCE) {
		fault_set(reason, FAULT_TIMEOUT, ", and no rank has posted %s", missing);
	} else {
		fault_set(reason, FAULT_TIMEOUT, " with every rank present");
	}
}

uint32_t inquiry_message_state(struct hosted *hosted)
{
	const struct inquiry *inquiry = &hosted->inquiry;
	const struct message_entry *entry = message_at(&hosted->site, inquiry->message);

	if (entry->descriptor.tag != inquiry->descriptor.tag ||
	    entry->descriptor.peer != inquiry->descriptor.peer)
		return MESSAGE_FREE;
	return message_state(entry);
}

uint64_t inquiry_progress(struct hosted *hosted)
{
	const struct inquiry *inquiry = &hosted->inquiry;
	const struct member_area *area = &hosted->site.members[inquiry->member];

	if (!inquiry->message)
		return atomic_load(
			&area->collectives_underway[inquiry->sequence % RING_DEPTH].progress);
	return atomic_load(&area->messages_underway[message_index(inquiry->message)].progress) +
	       inquiry_message_state(hosted);
}

static bool still_waiting(struct hosted *hosted)
{
	const struct inquiry *inquiry = &hosted->inquiry;

	if (inquiry->message)
		return inquiry_message_state(hosted) >= MESSAGE_POSTED &&
		       inquiry_message_state(hosted) <= MESSAGE_RUNNING;
	return atomic_load(&hosted->site.members[inquiry->member].collectives_done) <
	       inquiry->sequence;
}

static bool word_verdict(struct hosted *hosted, struct fault *verdict)
{
	const struct inquiry *inquiry = &hosted->inquiry;
	struct site *site = &hosted->site;

	if (!inquiry->reason.code || hosted->gone & BIT(inquiry->member) || !still_waiting(hosted))
		return false;
	if (inquiry->message)
		site_describe_message(site, verdict, inquiry->reason.code,
				      site_rank(site, inquiry->member), &inquiry->descriptor);
	else
		site_describe_collective(site, verdict, inquiry->reason.code,
					 inquiry->descriptor.signature.kind, inquiry->sequence);
	fault_append(verdict, " has waited %.1f s%s",
		     (double)(hosted->engine->now_ns - inquiry->posted_ns) / NS_PER_S,
		     inquiry->reason.text);
	return true;
}

bool inquiry_verdict(struct hosted *hosted, struct fault *verdict)
{
	return hosted->inquiry.progress == inquiry_progress(hosted) &&
	       word_verdict(hosted, verdict);
}

/* A rank may finish a collective and leave while its part is still with its daemon. */
static bool awaits_lost_daemon(const struct hosted *hosted)
{
	uint32_t site = hosted->inquiry.awaited_site;

	return site != NO_SITE && !end_is_relay(hosted, site) && hosted->peers[site].lost;
}

static void fail_if_final(struct hosted *hosted)
{
	const struct inquiry *inquiry = &hosted->inquiry;
	struct fault verdict;

	if ((inquiry->expired || inquiry->reason.code == FAULT_DAEMON_LOST) &&
	    word_verdict(hosted, &verdict))
		site_fail(&hosted->site, &verdict);
}

void inquiry_adopt(struct hosted *hosted, const struct fault *reason)
{
	list_remove(&hosted->inquiry.node);
	hosted->inquiry.reason = *reason;
	fail_if_final(hosted);
}

void inquiry_conclude(struct hosted *hosted)
{
	list_remove(&hosted->inquiry.node);
	if (hosted->inquiry.excused) {
		hosted->inquiry.reason.code = 0;
		atomic_store(&hosted->site.members[hosted->inquiry.member].complaint.excused_by,
			     (uint32_t)hosted->inquiry.partner + 1);
		return;
	}
	if (awaits_lost_daemon(hosted)) {
		blame_link(hosted, hosted->inquiry.awaiting_site, hosted->inquiry.awaited_site,
			   "whose daemon was lost before it had passed on what they sent");
		hosted->inquiry.reason.code = FAULT_DAEMON_LOST;
	} else {
		find_reason(hosted);
	}
	fail_if_final(hosted);
	hearsay_spread(hosted);
}
