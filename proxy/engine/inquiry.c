/*
 * Finds out why an operation has stalled. The daemon of a member that complains asks every site
 * what it sees. The answers expose ranks that disagree and so exchanged nothing, and otherwise
 * make the verdict that status shows and that the timeout reports.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "proxy/engine/state.h"

#define QUIET_NS (100 * NS_PER_MS) /* between inquiries */

int inquiry_init(struct hosted *hosted)
{
	size_t sites = hosted->site.topology->sites;

	hosted->inquiry.absent = calloc(2 * sites, sizeof(struct culprits));
	if (!hosted->inquiry.absent)
		return -ENOMEM;
	hosted->inquiry.stuck = hosted->inquiry.absent + sites;
	return 0;
}

void inquiry_destroy(struct hosted *hosted)
{
	free(hosted->inquiry.absent);
}

static struct culprits culprits_of(const struct answer_notice *answer, uint64_t members)
{
	return (struct culprits){ .members = members,
				  .posted = answer->absent_posted,
				  .pid = members ? answer->pids[__builtin_ctzll(members)] : 0 };
}

static void compare_witnesses(struct hosted *hosted, uint32_t from,
			      const struct answer_notice *answer)
{
	const struct topology *topology = hosted->site.topology;
	struct inquiry *inquiry = &hosted->inquiry;
	uint32_t rank;

	if (!answer->witness || answer->witness > topology_site_size(topology, from))
		return;
	rank = topology_rank(topology, from, answer->witness - 1);
	if (inquiry->witness < 0) {
		inquiry->witness = (int)rank;
		inquiry->witnessed = answer->signature;
	} else if (!signature_equal(&answer->signature, &inquiry->witnessed)) {
		collective_fail_mismatch(&hosted->site, inquiry->sequence, &inquiry->witnessed,
					 (uint32_t)inquiry->witness, &answer->signature, rank);
	}
}

/* An unmatched message lacks its partner, unless an envelope is stuck between the two sites. */
/* A link of this site's own is named from this end. */
static void suspect_link(struct hosted *hosted, uint32_t near, uint32_t far)
{
	bool is_reversed = far == hosted->site.index;

	hosted->inquiry.awaiting_site = is_reversed ? far : near;
	hosted->inquiry.awaited_site = is_reversed ? near : far;
}

static void weigh_message(struct hosted *hosted, uint32_t from, const struct answer_notice *answer)
{
	const struct topology *topology = hosted->site.topology;
	struct peer_site *peer = &hosted->peers[from];
	struct inquiry *inquiry = &hosted->inquiry;
	int partner = inquiry->partner;
	bool remote = from != hosted->site.index;
	bool has_partner = partner != ANY_SOURCE && topology->site_of[partner] == from;
	bool in_transit =
		remote && (answer->envelopes_sent > peer->envelopes_received ||
			   answer->envelopes_received < peer->envelopes_asked ||
			   answer->holds_envelopes || survey_holds_envelopes(hosted, from));

	if (answer->activity != peer->activity)
		peer->active_ns = hosted->engine->now_ns;
	peer->activity = answer->activity;
	if (has_partner && remote && !in_transit && answer->send_is_queued)
		inquiry->excused = peer->active_ns > inquiry->posted_ns;
	else if (has_partner && !in_transit && !answer->send_is_matched &&
		 inquiry_message_state(hosted) == MESSAGE_POSTED)
		inquiry->absent[from] = culprits_of(answer, BIT(topology->local_of[partner]));
	else if (in_transit || (has_partner && remote))
		suspect_link(hosted, hosted->site.index, from);
}

static void weigh_link(struct hosted *hosted, uint32_t from, const struct answer_notice *answer)
{
	struct inquiry *inquiry = &hosted->inquiry;

	/* It has no partner yet, so whatever transfer waits is another message's. */
	if (inquiry->message && inquiry->partner == ANY_SOURCE)
		return;
	if (answer->awaited_site >= hosted->ends ||
	    (inquiry->awaited_site != NO_SITE && answer->suspicion <= inquiry->suspicion))
		return;
	inquiry->suspicion = answer->suspicion;
	suspect_link(hosted, from, answer->awaited_site);
}

static void note_awaits(struct hosted *hosted, uint32_t from, const struct answer_notice *answer)
{
	const struct topology *topology = hosted->site.topology;
	struct inquiry *inquiry = &hosted->inquiry;
	uint64_t absent =
		inquiry->absent[from].members & low_bits(topology_site_size(topology, from));
	uint32_t rank = absent ? topology_rank(topology, from, (uint32_t)__builtin_ctzll(absent))
			       : UINT32_MAX;

	if (rank >= inquiry->awaits_rank)
		return;
	inquiry->awaits_rank = rank;
	text_copy(inquiry->awaits, sizeof(inquiry->awaits), answer->awaits);
}

void inquiry_take_answer(struct hosted *hosted, uint32_t from, const struct answer_notice *answer)
{
	struct inquiry *inquiry = &hosted->inquiry;

	if (!list_linked(&inquiry->node) || inquiry->held_ns || answer->serial != inquiry->serial ||
	    hosted->peers[from].answered)
		return;
	hosted->peers[from].answered = true;
	inquiry->absent[from] = culprits_of(answer, answer->absent);
	inquiry->stuck[from] = culprits_of(answer, answer->stuck);
	weigh_link(hosted, from, answer);
	if (answer->throttled.bits_per_s && inquiry->capped_site == NO_SITE) {
		inquiry->capped_site = from;
		inquiry->cap = answer->throttled;
		inquiry->cap.tenant[NAME_BYTES - 1] = '\0';
	}
	if (answer->awaited_gpu && inquiry->gpu_site == NO_SITE) {
		inquiry->gpu_site = from;
		inquiry->gpu = answer->awaited_gpu - 1;
	}
	if (inquiry->message)
		weigh_message(hosted, from, answer);
	else
		compare_witnesses(hosted, from, answer);
	note_awaits(hosted, from, answer);
	if (!--inquiry->unanswered)
		inquiry_conclude(hosted);
}

static bool must_ask(const struct hosted *hosted, uint32_t site)
{
	const struct topology *topology = hosted->site.topology;
	int partner = hosted->inquiry.partner;

	if (site == hosted->site.index)
		return true;
	if (hosted->peers[site].departed == topology_site_size(topology, site))
		return false;
	return !hosted->inquiry.message || partner == ANY_SOURCE ||
	       topology->site_of[partner] == site;
}

static void ask(struct hosted *hosted)
{
	struct inquiry *inquiry = &hosted->inquiry;
	struct notice notice = { .kind = NOTICE_QUERY,
				 .query = { ++inquiry->serial, inquiry->sequence, inquiry->send,
					    inquiry->message ? (uint32_t)(inquiry->partner + 1)
							     : 0 } };
	struct answer_notice own;

	inquiry->deadline_ns = hosted->engine->now_ns + INQUIRY_ANSWER_NS;
	inquiry->quiet_until_ns = hosted->engine->now_ns + QUIET_NS;
	inquiry->awaited_site = inquiry->capped_site = inquiry->gpu_site = NO_SITE;
	inquiry->suspicion = LINK_IS_AWAITED;
	inquiry->witness = -1;
	inquiry->awaits[0] = '\0';
	inquiry->awaits_rank = UINT32_MAX;
	inquiry->excused = false;
	inquiry->unanswered = 0;
	list_remove(&inquiry->node);
	list_append(&hosted->engine->inquiring, &inquiry->node);
	for (uint32_t site = 0; site < hosted->site.topology->sites; site++) {
		struct peer_site *peer = &hosted->peers[site];

		inquiry->absent[site] = inquiry->stuck[site] = (struct culprits){ 0 };
		peer->envelopes_asked = peer->envelopes_sent;
		peer->answered = !must_ask(hosted, site);
		if (peer->answered)
			continue;
		inquiry->unanswered++;
		hosted_notify(hosted, site, &notice);
	}
	own = survey_site(hosted, hosted->site.index, &notice.query);
	inquiry_take_answer(hosted, hosted->site.index, &own);
}

void inquiry_reach_deadline(struct hosted *hosted)
{
	bool was_held = hosted->inquiry.held_ns;

	hosted->inquiry.held_ns = 0;
	if (was_held)
		ask(hosted);
	else
		inquiry_conclude(hosted);
}

static void find_partner(struct hosted *hosted, const struct message_entry *entry)
{
	struct inquiry *inquiry = &hosted->inquiry;
	uint32_t send = *(const volatile uint32_t *)&entry->partner;

	inquiry->partner = inquiry->descriptor.peer;
	inquiry->send = inquiry->descriptor.signature.kind == OP_SEND ? inquiry->message : 0;
	if (!inquiry->send && message_state(entry) != MESSAGE_POSTED &&
	    message_at(&hosted->site, send)) {
		inquiry->partner = (int)message_rank(send);
		inquiry->send = send;
	}
}

static void begin(struct hosted *hosted, uint32_t member, const struct complaint *complaint)
{
	struct inquiry *inquiry = &hosted->inquiry;
	struct descriptor descriptor = { .signature = complaint->signature };
	uint64_t sequence = complaint->message ? 0 : complaint->sequence;
	const struct message_entry *entry =
		envelopes_entry_on(hosted, hosted->site.index, complaint->message);

	if (complaint->message ? !entry || !message_read(&hosted->site, entry, &descriptor)
			       : !sequence)
		return;
	if (inquiry->message != complaint->message || inquiry->sequence != sequence ||
	    inquiry->progress != inquiry_progress(hosted))
		inquiry->reason.code = 0;
	inquiry->member = member;
	inquiry->message = complaint->message;
	inquiry->sequence = sequence;
	inquiry->descriptor = descriptor;
	inquiry->progress = inquiry_progress(hosted);
	inquiry->expired = complaint->expired;
	inquiry->posted_ns = hosted->engine->now_ns - complaint->waited_ns;
	if (complaint->message)
		find_partner(hosted, entry);
	hosted->insist = true;
	if (!hearsay_stands_in(hosted))
		ask(hosted);
	/* A busy site saves up its receipts, and a send without one passes for still on its way. */
	if (!site_failed(&hosted->site))
		peers_settle(hosted, true);
}

/* One inquiry at a time, and few: only a timeout may cut in. */
static bool may_begin(const struct hosted *hosted, bool expired)
{
	const struct inquiry *inquiry = &hosted->inquiry;

	if (expired && !inquiry->expired)
		return true;
	return !list_linked(&inquiry->node) && hosted->engine->now_ns >= inquiry->quiet_until_ns;
}

void inquiry_take_complaints(struct hosted *hosted)
{
	for (uint32_t member = 0; member < hosted->site.member_count; member++) {
		const struct complaint *shared = &hosted->site.members[member].complaint;
		uint32_t serial = atomic_load(&shared->serial);
		struct complaint complaint;

		if (serial == hosted->members[member].complaint_seen)
			continue;
		read_once(&complaint, shared, sizeof(complaint));
		hosted->members[member].complaint_seen = serial;
		if (hosted->wired && !complaint.message)
			wired_note_timeout(hosted, complaint.timeout_ns);
		if (may_begin(hosted, complaint.expired))
			begin(hosted, member, &complaint);
	}
}
