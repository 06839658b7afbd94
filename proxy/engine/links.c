/* The engine's links, one for each peer and set of rails, and the routing of frames to sites. */
#include <stdlib.h>

#include "base/clock.h"
#include "proxy/engine/state.h"
#include "proxy/transport/transport.h"

static struct hosted *live_site(struct engine *engine, uint64_t key)
{
	struct hosted *hosted = map_get(&engine->sites_by_key, key);

	return hosted && !hosted->failure.code && !hosted->closing ? hosted : NULL;
}

/* A frame for a site that has failed or gone is dropped: its sender hears of that by a notice. */
static void on_message(void *context, const void *data, size_t bytes)
{
	struct engine_link *link = context;
	const struct frame *frame = data;
	struct hosted *hosted =
		bytes >= sizeof(*frame) ? live_site(link->engine, frame->site) : NULL;
	struct peer_site *peer;

	if (!hosted || frame->from >= hosted->ends || frame->from == hosted->site.index ||
	    hosted->peers[frame->from].place.node != link->node)
		return;
	peer = &hosted->peers[frame->from];
	peer->credits += frame->credits;
	hosted_heat(hosted);
	if (frame->kind >= FRAME_WIRED || hosted_is_relay(hosted) ||
	    end_is_relay(hosted, frame->from))
		wired_take_frame(hosted, peer, frame, bytes);
	else if (frame->kind == FRAME_OFFER)
		offers_take(hosted, peer, data, bytes);
	else if (frame->kind >= FRAME_ORDER && frame->kind <= FRAME_ORDER_CREDIT)
		rma_take_frame(hosted, peer, frame, bytes);
	else if (frame->kind != FRAME_CREDIT)
		envelopes_take_frame(hosted, peer, frame, bytes);
}

static struct link_transfer *on_source(void *context, const struct link_source_id *id)
{
	struct engine_link *link = context;
	struct hosted *hosted = live_site(link->engine, id->words[0]);
	const struct peer_site *peer = NULL;
	struct link_transfer *source;

	if (!hosted)
		return NULL;
	if (id->words[1] & (SOURCE_IS_SLICE | SOURCE_IS_PIECE) || hosted_is_relay(hosted))
		return wired_find_source(hosted, link, id->words[1]);
	if (id->words[1] & SOURCE_IS_EXCHANGE) {
		source = rma_find_source(hosted, id->words[1], &peer);
		return source && peer->link == link ? source : NULL;
	}
	source = id->words[1] & SOURCE_IS_MESSAGE ? messages_find_source(hosted, id->words[1])
						  : offers_find_source(hosted, id->words[1]);
	if (source &&
	    hosted->peers[CONTAINER_OF(source, struct transfer, on_link)->step->peer].link != link)
		return NULL;
	return source;
}

static void on_writable(void *context)
{
	struct engine_link *link = context;

	list_for_each_safe(hosted, &link->engine->blocked, struct hosted, in_blocked) {
		list_remove(&hosted->in_blocked);
		hosted_heat(hosted);
	}
}

static void on_wanted(void *context, uint32_t rail, uint32_t epoch)
{
	struct engine_link *link = context;

	if (!link->closing)
		engine_emit(link->engine, &(struct engine_event){ .kind = ENGINE_EVENT_LINK_WANTED,
								  .node = link->node,
								  .rail = rail,
								  .epoch = epoch });
}

static void on_hopeless(void *context, uint32_t rail)
{
	struct engine_link *link = context;

	if (!link->closing)
		engine_emit(link->engine,
			    &(struct engine_event){ .kind = ENGINE_EVENT_LINK_HOPELESS,
						    .node = link->node,
						    .rail = rail });
}

static void on_active(void *context)
{
	struct engine_link *link = context;

	link->active = true;
	if (!list_linked(&link->in_stirring))
		list_append(&link->engine->stirring, &link->in_stirring);
}

static void free_link(struct engine_link *link)
{
	list_remove(&link->in_links);
	list_remove(&link->in_stirring);
	if (link->link)
		link_free(link->link);
	free(link);
}

static uint32_t rails_or(uint32_t rails, uint32_t rail)
{
	return rails ? rails : (uint32_t)BIT(rail);
}

/* Node ids are random, so adding the rails keeps keys apart. */
struct engine_link *links_find_or_open(struct engine *engine, uint64_t node, uint32_t rails)
{
	struct engine_link *link = map_get(&engine->links_by_key, node + rails);
	struct link_host host = { on_message, on_source,   on_writable, on_wanted,
				  on_active,  on_hopeless, NULL };

	if (link)
		return link;
	host.context = link = calloc(1, sizeof(*link));
	if (!link)
		return NULL;
	*link = (struct engine_link){ .engine = engine, .node = node, .rails = rails };
	if (link_new(&host, rails, engine->config.link_bits_per_s, &link->link) < 0 ||
	    map_put(&engine->links_by_key, node + rails, link) < 0) {
		free_link(link);
		return NULL;
	}
	list_append(&engine->links, &link->in_links);
	return link;
}

int links_attach(struct engine *engine, const struct engine_command *command)
{
	uint32_t rails = rails_or(command->rails, command->rail);
	bool fits = rails < BIT(MAX_RAILS) && rails & BIT(command->rail);
	struct engine_link *link = fits ? links_find_or_open(engine, command->node, rails) : NULL;

	if (!link) {
		transport_discard(command->conn);
		return fits ? -ENOMEM : -EINVAL;
	}
	if (command->bits_per_s)
		link_dedicate(link->link, command->bits_per_s);
	link_attach(link->link, command->rail, command->conn, command->epoch);
	return 0;
}

void links_close_to(struct engine *engine, uint64_t node)
{
	list_for_each(link, &engine->links, struct engine_link, in_links) {
		if (link->node != node || link->closing)
			continue;
		link->closing = true;
		map_remove(&engine->links_by_key, node + link->rails);
		link_close(link->link);
		on_active(link);
	}
}

bool links_progress(struct engine *engine)
{
	bool moved = false;

	list_for_each_safe(link, &engine->stirring, struct engine_link, in_stirring) {
		if (link->active || link_deadline(link->link) <= engine->now_ns) {
			link->active = false;
			if (link_progress(link->link, engine->now_ns))
				link->active = moved = true;
		}
		if (link->closing && link_is_closed(link->link))
			free_link(link);
		else if (!link->closing && !link->active && link_deadline(link->link) == NEVER)
			list_remove(&link->in_stirring);
	}
	return moved;
}

uint64_t links_deadline(const struct engine *engine)
{
	uint64_t deadline = NEVER;

	list_for_each(link, &engine->stirring, struct engine_link, in_stirring) {
		uint64_t due = link->active ? engine->now_ns : link_deadline(link->link);

		deadline = MIN(deadline, due);
	}
	return deadline;
}

void links_free(struct engine *engine)
{
	list_for_each_safe(link, &engine->links, struct engine_link, in_links)
		free_link(link);
	map_clear(&engine->links_by_key);
}

static struct engine_link *open_for(struct hosted *hosted, struct peer_site *peer)
{
	struct engine_link *link = links_find_or_open(hosted->engine, peer->place.node,
						      rails_or(peer->place.rails, hosted->rail));

	if (!link || terms_open_stake(hosted, peer, link) < 0)
		return NULL;
	if (!peer_is_on_this_node(hosted, peer))
		link_share_gates(link->link, &hosted->engine->gates);
	return link;
}

struct link *peer_link(struct hosted *hosted, struct peer_site *peer)
{
	if (peer->lost)
		return NULL;
	if (!peer->link)
		peer->link = open_for(hosted, peer);
	if (peer->link)
		return peer->link->link;
	site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory for a link");
	return NULL;
}

static void await_room(struct hosted *hosted)
{
	if (!list_linked(&hosted->in_blocked))
		list_append(&hosted->engine->blocked, &hosted->in_blocked);
}

static void *begin_frame(struct hosted *hosted, struct peer_site *peer, enum frame_kind kind,
			 struct frame *frame)
{
	if (!frame) {
		await_room(hosted);
		return NULL;
	}
	*frame = (struct frame){ peer_key(hosted, peer_index(hosted, peer)),
				 (uint16_t)hosted->site.index, (uint16_t)kind, 0 };
	if (kind == FRAME_CREDIT || kind == FRAME_RECEIVED || !terms_is_overdrawn(hosted, peer)) {
		frame->credits = peer->credits_owed;
		peer->credits_owed = 0;
		peer->credits_urgent = false;
	}
	return frame;
}

void *peer_reserve(struct hosted *hosted, struct peer_site *peer, enum frame_kind kind,
		   size_t bytes)
{
	struct link *link = peer_link(hosted, peer);

	return begin_frame(hosted, peer, kind, link ? link_reserve(link, bytes) : NULL);
}

void *peer_reserve_data(struct hosted *hosted, struct peer_site *peer, enum frame_kind kind,
			size_t frame_bytes, size_t payload_bytes)
{
	struct link *link = peer_link(hosted, peer);
	struct frame *frame;

	if (!link || !payload_bytes)
		return peer_reserve(hosted, peer, kind, frame_bytes);
	if (!terms_cap_allows(hosted, peer, SHARE_SEND, payload_bytes))
		return NULL;
	frame = link_reserve_for(link, &peer->stake, frame_bytes + payload_bytes);
	if (frame) {
		terms_pay_cap(hosted, peer, SHARE_SEND, payload_bytes);
		terms_count(hosted, SHARE_SEND, payload_bytes);
	}
	return begin_frame(hosted, peer, kind, frame);
}

bool peer_offer(struct hosted *hosted, struct peer_site *peer, const struct link_transfer *transfer,
		uint64_t source, bool may_push)
{
	struct link_source_id id = { { hosted->key, source } };
	struct link *link = peer_link(hosted, peer);

	if (link && link_offer(link, transfer, &id, may_push))
		return true;
	await_room(hosted);
	return false;
}

void peer_commit(struct peer_site *peer, size_t bytes)
{
	link_commit(peer->link->link, bytes);
}

static bool settle(struct hosted *hosted, struct peer_site *peer)
{
	size_t bytes = sizeof(struct received_frame) + peer->received_count * sizeof(uint32_t);
	struct received_frame *frame = peer_reserve(
		hosted, peer, peer->received_count ? FRAME_RECEIVED : FRAME_CREDIT, bytes);

	if (frame) {
		peer->envelopes_sent += peer->received_count > 0;
		memcpy(frame->entries, peer->received, bytes - sizeof(*frame));
		peer_commit(peer, bytes);
	} else if (!peer->lost) {
		return false;
	}
	peer->received_count = peer->received_bytes = 0;
	peer->received_urgent = peer->credits_urgent = false;
	return true;
}

bool peers_settle(struct hosted *hosted, bool all)
{
	bool moved = false;

	list_for_each_safe(peer, &hosted->owing, struct peer_site, in_owing) {
		bool is_due = peer->credits_urgent || peer->received_urgent ||
			      (all && peer->received_count);

		/* Word of a departure waits for these, and must not wait for a cap. */
		if (is_due &&
		    (hosted->unannounced || terms_cap_allows(hosted, peer, SHARE_RECEIVE, 1)))
			moved |= settle(hosted, peer);
		if (!peer->credits_urgent && !peer->received_count)
			list_remove(&peer->in_owing);
	}
	return moved;
}
