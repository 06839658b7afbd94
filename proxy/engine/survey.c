/* What one site can tell an inquiry about a stalled operation. */
#include "proxy/engine/state.h"

static enum suspicion suspicion_of(const struct hosted *hosted, const struct transfer *transfer)
{
	bool is_heard = false, owes_acks = false;
	const struct engine_link *link;
	struct link_stats stats;

	if (transfer->state != TRANSFER_MOVING)
		return LINK_IS_AWAITED;
	link = hosted->peers[transfer->step->peer].link;
	for_each_bit(rail, link ? link->rails : 0) {
		link_get_stats(link->link, (uint32_t)rail, &stats);
		is_heard |= stats.is_heard;
		owes_acks |= stats.bytes_unacknowledged != 0;
	}
	if (transfer->step->kind == STEP_RECV || !is_heard)
		return LINK_IS_SILENT;
	return owes_acks ? LINK_OWES_ACKS : LINK_IS_AWAITED;
}

/* In a tree or a chain, one link that is stuck leaves transfers waiting on all the others. */
static void survey_transfers(struct hosted *hosted, struct answer_notice *answer)
{
	struct network *network = &hosted->network;
	const struct transfer *transfer;

	for (uint32_t round = network->finished; network->run && round < network->armed; round++) {
		for (uint32_t i = 0; (transfer = network_transfer(network, round, i)); i++) {
			enum suspicion suspicion = suspicion_of(hosted, transfer);

			if (suspicion <= answer->suspicion)
				continue;
			answer->suspicion = suspicion;
			answer->awaited_site = transfer->step->peer;
		}
	}
}

static void survey_collective(struct hosted *hosted, uint64_t sequence,
			      struct answer_notice *answer)
{
	struct site *site = &hosted->site;
	uint64_t next_in_line = 0, a_ring_behind = 0;

	for (uint32_t member = 0; member < site->member_count; member++) {
		const struct ring_entry *entry = site_ring_entry(site, member, sequence);
		uint64_t stamp = stamp_sequence(atomic_load(&entry->stamp));
		uint64_t done = atomic_load(&site->members[member].collectives_done);
		struct signature signature =
			*(const volatile struct signature *)&entry->descriptor.signature;

		atomic_thread_fence(memory_order_acquire);
		answer->absent |= stamp < sequence ? BIT(member) : 0;
		next_in_line |= done + 1 == sequence ? BIT(member) : 0;
		a_ring_behind |= done + RING_DEPTH < sequence ? BIT(member) : 0;
		/* A member that is done may be writing a later operation over the entry. */
		if (stamp != sequence ||
		    atomic_load(&site->members[member].collectives_done) >= sequence)
			continue;
		if (answer->witness && !signature_equal(&signature, &answer->signature))
			collective_fail_mismatch(site, sequence, &answer->signature,
						 site_rank(site, answer->witness - 1), &signature,
						 site_rank(site, member));
		answer->witness = member + 1;
		answer->signature = signature;
	}
	if (!answer->witness && !site_is_alone(site) && sequence < hosted->head.sequence &&
	    hosted->head.sequence - sequence < HISTORY_DEPTH) {
		answer->witness = 1;
		answer->signature = hosted->history[sequence % HISTORY_DEPTH];
	}
	/* Such a member may be ready to post, with no room in the ring. */
	if (a_ring_behind)
		answer->absent &= ~next_in_line;
	if (answer->absent)
		answer->absent_posted = atomic_load(
			&site->members[__builtin_ctzll(answer->absent)].collectives_posted);
	if (hosted->head.run.plan && !hosted->head.self_served) {
		run_refresh(&hosted->head.run);
		answer->stuck |= run_laggards(&hosted->head.run);
		answer->awaited_site = network_awaited_site(&hosted->network);
		if (hosted->wired && answer->awaited_site == NO_SITE)
			answer->awaited_site = wired_awaited_site(hosted);
		survey_transfers(hosted, answer);
	}
}

static void survey_messages(struct hosted *hosted, uint32_t send, struct answer_notice *answer)
{
	const struct message_entry *entry = message_at(&hosted->site, send);

	answer->activity = pair_activity(&hosted->site);
	answer->send_is_matched = entry && message_state(entry) >= MESSAGE_MATCHED &&
				  message_state(entry) <= MESSAGE_RUNNING;
	answer->send_is_queued = entry && atomic_load(&entry->state) == MESSAGE_MATCHED;
	for_each_slot_run(run, hosted) {
		run_refresh(&run->pair.run);
		if (pair_run_is_current(&run->pair, &hosted->site))
			answer->stuck |= run_laggards(&run->pair.run);
		answer->send_is_queued &= run->pair.pair.send != send;
		if (answer->awaited_site == NO_SITE)
			answer->awaited_site = network_awaited_site(&run->network);
	}
}

bool survey_holds_envelopes(struct hosted *hosted, uint32_t for_site)
{
	struct site *site = &hosted->site;

	if (hosted->peers[for_site].received_urgent)
		return true;
	for (struct entry_walk walk = entry_walk_start(site, &hosted->outbox); walk.entry;
	     entry_walk_next(site, &walk)) {
		uint32_t to = message_rank(walk.id);

		if (site_has_rank(site, to))
			to = (uint32_t) * (const volatile int32_t *)&walk.entry->descriptor.peer;
		if (to < site->topology->ranks && site->topology->site_of[to] == for_site)
			return true;
	}
	return false;
}

static void survey_cap(const struct hosted *hosted, struct cap_wait *cap)
{
	const struct meter *meter = hosted->terms.meter;

	if (!meter || !hosted_is_throttled(hosted))
		return;
	cap->bits_per_s = atomic_load(&meter->bits_per_s);
	cap->direction =
		list_linked(&hosted->throttles[SHARE_SEND].node) ? SHARE_SEND : SHARE_RECEIVE;
	memcpy(cap->tenant, meter->tenant, sizeof(cap->tenant));
}

struct answer_notice survey_site(struct hosted *hosted, uint32_t asker,
				 const struct query_notice *query)
{
	struct site *site = &hosted->site;
	struct answer_notice answer = {
		.serial = query->serial,
		.envelopes_sent = hosted->peers[asker].envelopes_sent,
		.envelopes_received = hosted->peers[asker].envelopes_received,
		.awaited_site = NO_SITE,
		.awaited_gpu = (uint32_t)(device_awaited_gpu(hosted) + 1),
	};

	if (query->sequence)
		survey_collective(hosted, query->sequence, &answer);
	else
		survey_messages(hosted, query->send, &answer);
	if (!query->sequence && asker != site->index)
		answer.holds_envelopes = survey_holds_envelopes(hosted, asker);
	if (answer.absent)
		after_describe(hosted, (uint32_t)__builtin_ctzll(answer.absent), query->sequence,
			       answer.awaits);
	else if (query->partner - 1 < site->topology->ranks &&
		 site_has_rank(site, query->partner - 1))
		after_describe(hosted, site->topology->local_of[query->partner - 1], 0,
			       answer.awaits);
	survey_cap(hosted, &answer.throttled);
	for (uint32_t member = 0; member < site->member_count; member++) {
		if (atomic_load(&site->members[member].participant.busy))
			answer.stuck |= BIT(member);
		answer.pids[member] = hosted->members[member].identity.pid;
	}
	return answer;
}

void survey_take_query(struct hosted *hosted, uint32_t from, const struct query_notice *query)
{
	struct notice notice = { .kind = NOTICE_ANSWER,
				 .answer = survey_site(hosted, from, query) };

	hosted_notify(hosted, from, &notice);
	hearsay_note_query(hosted, query->sequence);
}
