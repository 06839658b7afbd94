/* A site's turn at its followed members, and the steps that the daemon takes in their place. */
#include "ipc/match.h"
#include "proxy/engine/after/parts.h"

#define EDGES_PER_ROUND 16384

static bool follow(struct hosted *hosted, uint32_t member)
{
	struct site *site = &hosted->site;
	bool moved = site_is_alone(site) && match_is_due(site, member) && match_run(site, member);

	if (!atomic_load(&site->members[member].has_lane))
		return ties_progress(hosted, member) || moved;
	site->plans = &hosted->after.plans;
	return lane_run(hosted, member) || moved;
}

/* A followed sender waits for its receiver's table, and that receiver may be stopped too. */
static bool match_for_others(struct site *site, uint64_t members)
{
	bool moved = false;

	for_each_bit(member, site_is_alone(site) ? members : 0)
		moved |= match_is_due(site, (uint32_t)member) && match_run(site, (uint32_t)member);
	return moved;
}

bool after_progress(struct hosted *hosted)
{
	struct site *site = &hosted->site;
	uint64_t followed = atomic_load(&site->header->followed) & site->everyone & ~hosted->gone;
	struct after_site *after = &hosted->after;
	bool moved;

	list_remove(&after->in_awaiting);
	if (!followed)
		return false;
	after->edges_left = EDGES_PER_ROUND;
	after->looks = 0;
	/* Ranks may have run more of the head than one look at its board takes in. */
	moved = hosted->head.run.plan && run_refresh(&hosted->head.run);
	moved |= match_for_others(site, site->everyone & ~followed);
	for_each_bit(member, followed)
		moved |= !site_failed(site) && follow(hosted, (uint32_t)member);
	/* Looking takes the thread's time too, and is charged as the memory that it reads. */
	share_charge(hosted->share, SHARE_PROXY, after->looks * CACHE_LINE);
	return moved || !after->edges_left;
}

void follow_count_edge(struct hosted *hosted)
{
	hosted->after.edges_left -= hosted->after.edges_left > 0;
	hosted->after.looks++;
}

/* ---- Between sites ---- */

static uint64_t own_bit(const struct engine *engine)
{
	return BIT(engine->config.thread % 64);
}

void follow_await(struct hosted *hosted, uint32_t member)
{
	_Atomic uint64_t *threads = &marks_of(hosted, member)->waiting_threads;

	if (!list_linked(&hosted->after.in_awaiting))
		list_append(&hosted->engine->awaiting, &hosted->after.in_awaiting);
	if (!(atomic_load(threads) & own_bit(hosted->engine)))
		atomic_fetch_or(threads, own_bit(hosted->engine));
}

void follow_announce(struct hosted *hosted, uint32_t member)
{
	struct engine *engine = hosted->engine;

	after_heat_awaiting(engine, hosted->members[member].identity.client);
	if (marks_take_waiting_threads(marks_of(hosted, member)) & ~own_bit(engine) &&
	    engine->config.nudge)
		engine->config.nudge(engine->config.nudge_context);
}

void after_heat_awaiting(struct engine *engine, uint64_t client)
{
	list_for_each(hosted, &engine->awaiting, struct hosted, after.in_awaiting)
		for (uint32_t member = 0; member < hosted->site.member_count; member++)
			if (!client || hosted->members[member].identity.client == client)
				hosted_heat(hosted);
}

/* ---- In a member's place ---- */

/* If it returns true, site_release() follows. */
static bool hold_buffer(struct hosted *hosted, uint32_t member, const struct buffer_ref *buffer,
			uint64_t bytes, char **address)
{
	struct site *site = &hosted->site;

	if (buffer->access != BUFFER_SHARED || buffer->memory_kind != MEMORY_HOST ||
	    regions_resolve(site, member, buffer, bytes, address) < 0) {
		site_fail_as(
			site, -EFAULT,
			"cannot reach the buffer of a small message of rank %u; both ends must "
			"be in host memory",
			site_rank(site, member));
		return false;
	}
	if (!terms_may_work(hosted, bytes) || !site_hold(site))
		return false;
	terms_charge_work(hosted, 2 * bytes);
	return true;
}

bool follow_load_payload(struct hosted *hosted, uint32_t member, uint32_t id,
			 const struct descriptor *send, const struct buffer_ref *buffer)
{
	char *payload = message_payload(&hosted->site, id, send), *data;
	uint64_t bytes = descriptor_bytes(send);

	if (!bytes)
		return true;
	if (!payload || !hold_buffer(hosted, member, buffer, bytes, &data))
		return false;
	memcpy(payload, data, bytes);
	site_release(&hosted->site);
	return true;
}

bool follow_store_payload(struct hosted *hosted, uint32_t member, struct message_entry *entry,
			  const struct descriptor *receive, const struct buffer_ref *buffer)
{
	struct site *site = &hosted->site;
	uint32_t id = *(volatile uint32_t *)&entry->partner;
	struct message_entry *partner = message_at(site, id);
	struct descriptor send;
	char *payload, *data;
	uint64_t bytes;

	if (!partner || !message_read(site, partner, &send))
		return false;
	payload = message_payload(site, id, &send);
	bytes = MIN(descriptor_bytes(&send), descriptor_bytes(receive));
	if (!payload || (bytes && !hold_buffer(hosted, member, buffer, bytes, &data)))
		return false;
	if (bytes) {
		memcpy(data, payload, bytes);
		site_release(site);
	}
	message_acknowledge(site, id, bytes);
	atomic_store(&entry->state, MESSAGE_DONE);
	site_wake(site, BIT(member));
	return true;
}

void follow_post_message(struct hosted *hosted, uint32_t member, uint32_t id,
			 const struct descriptor *descriptor)
{
	struct site *site = &hosted->site;

	atomic_store(&site->members[member].messages_underway[message_index(id)].began_ns,
		     hosted->engine->now_ns);
	atomic_store(&message_at(site, id)->state, MESSAGE_POSTED);
	message_hand_over(site,
			  descriptor->signature.kind == OP_SEND ? (uint32_t)descriptor->peer
								: site_rank(site, member),
			  id);
}

void follow_post_collective(struct hosted *hosted, uint32_t member, uint64_t sequence)
{
	struct site *site = &hosted->site;

	atomic_store(&site->members[member].collectives_underway[sequence % RING_DEPTH].began_ns,
		     hosted->engine->now_ns);
	atomic_store(&site_ring_entry(site, member, sequence)->stamp, stamp_of(sequence, false));
}
