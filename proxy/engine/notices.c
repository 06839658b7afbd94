/* What sites tell each other over the control connections, and a site's failure above all. */
#include "proxy/engine/state.h"

_Static_assert(sizeof(struct notice) <= NOTICE_MAX_BYTES, "a notice fits an event");

/* Word of departures is the most frequent, so it leaves out the rest of the union. */
static uint32_t notice_bytes(const struct notice *notice)
{
	if (notice->kind == NOTICE_GOSSIP)
		return offsetof(struct notice, gossip.runs) +
		       notice->gossip.count * sizeof(struct gone_run);
	return notice->kind == NOTICE_FATE || notice->kind == NOTICE_GONE ||
			       notice->kind == NOTICE_CONFIRMED
		       ? offsetof(struct notice, gone) + sizeof(notice->gone)
		       : sizeof(*notice);
}

void hosted_post(struct hosted *hosted, uint32_t site, struct notice *notice)
{
	const struct peer_site *peer = &hosted->peers[site];
	struct engine_event event = { .kind = ENGINE_EVENT_NOTICE,
				      .node = peer->place.node,
				      .site = peer_key(hosted, site),
				      .bytes = notice_bytes(notice) };

	if (site == hosted->site.index || peer->lost)
		return;
	notice->from = hosted->site.index;
	memcpy(event.notice, notice, sizeof(*notice));
	engine_emit(hosted->engine, &event);
}

void hosted_notify(struct hosted *hosted, uint32_t site, struct notice *notice)
{
	if (!end_has_departed(hosted, site))
		hosted_post(hosted, site, notice);
}

/* From here on the private copy decides: a client could clear the word in the segment. */
static void record_failure(struct hosted *hosted)
{
	struct engine_event event = { .kind = ENGINE_EVENT_SITE_FAILED, .site = hosted->key };

	site_failure(&hosted->site, &hosted->failure);
	event.fault = hosted->failure;
	engine_emit(hosted->engine, &event);
	list_remove(&hosted->inquiry.node);
	hosted_cancel_transfers(hosted, true);
	rma_show_failure(hosted);
	if (gossip_is_used(hosted))
		gossip_stir(hosted);
}

bool hosted_has_failed(struct hosted *hosted)
{
	struct notice notice;

	if (hosted->failure.code)
		return true;
	if (!site_failed(&hosted->site) && !hosted->site.has_raised)
		return false;
	record_failure(hosted);
	if (gossip_is_used(hosted))
		return true;
	notice = (struct notice){ .kind = hosted_is_relay(hosted) ? NOTICE_RESIGNED : NOTICE_FAILED,
				  .fault = hosted->failure };
	for (uint32_t other = 0; other < hosted->ends; other++)
		hosted_notify(hosted, other, &notice);
	if (hosted_is_relay(hosted))
		hosted_close(hosted);
	return true;
}

void hosted_fail_protocol(struct hosted *hosted, const struct peer_site *peer, const char *what)
{
	struct fault fault;

	fault_set(&fault, -EPROTO, "node %s sent %s", peer->place.name, what);
	if (end_is_relay(hosted, peer_index(hosted, peer)) && !hosted_is_relay(hosted))
		wired_distrust(hosted, peer_index(hosted, peer), &fault);
	else
		site_fail_as(&hosted->site, -EPROTO, "%s", fault.text);
}

/* For a failure that began elsewhere. Only gossip passes it on. */
static void fail_quietly(struct hosted *hosted, const struct fault *fault)
{
	site_fail(&hosted->site, fault);
	record_failure(hosted);
}

int hosted_take_notice(struct hosted *hosted, const struct engine_command *command)
{
	struct notice notice = { 0 };

	memcpy(&notice, command->memory, MIN(command->bytes, sizeof(notice)));
	if (notice.from >= hosted->ends || notice.from == hosted->site.index ||
	    hosted->peers[notice.from].place.node != command->node)
		return -EPROTO;
	if (hosted_is_relay(hosted) || end_is_relay(hosted, notice.from))
		return wired_take_notice(hosted, &notice);
	if (notice.kind == NOTICE_FATE) {
		departures_take_fate(hosted, notice.from, notice.gone.member,
				     notice.gone.kind == RANK_LEFT ? FATE_LEFT : FATE_DIED);
		return 0;
	}
	if (gossip_is_used(hosted) && notice.kind == NOTICE_GOSSIP)
		return gossip_take(hosted, notice.from, &notice.gossip);
	if (gossip_is_used(hosted) && notice.kind == NOTICE_CONFIRMED) {
		farewell_take_confirmation(hosted, notice.from, notice.gone.member);
		return 0;
	}
	if (gossip_is_used(hosted) && notice.kind == NOTICE_GONE)
		hosted_post(hosted, notice.from,
			    &(struct notice){ .kind = NOTICE_CONFIRMED, .gone = notice.gone });
	if (hosted_has_failed(hosted))
		return 0;
	switch (notice.kind) {
	case NOTICE_FAILED:
		fault_import(&notice.fault, &notice.fault);
		fail_quietly(hosted, &notice.fault);
		break;
	case NOTICE_GONE:
		departures_take_notice(hosted, &hosted->peers[notice.from], &notice.gone);
		break;
	case NOTICE_QUERY:
		survey_take_query(hosted, notice.from, &notice.query);
		/* Members may have gone on without ringing, and the next answer is to show it. */
		hosted_heat(hosted);
		break;
	case NOTICE_FINDING:
		hearsay_take(hosted, &notice.finding);
		break;
	case NOTICE_ANSWER:
		inquiry_take_answer(hosted, notice.from, &notice.answer);
		break;
	default:
		return -EPROTO;
	}
	hosted_has_failed(hosted);
	return 0;
}
