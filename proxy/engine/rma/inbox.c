/*
 * What has come from another site, held in order behind data that a GPU has yet to land. The sender
 * takes a put for done once it has gone or been acknowledged, so nothing later may pass it here.
 * Credit is given only as frames are taken, which bounds what is held.
 */
#include <stdlib.h>

#include "proxy/engine/rma/state.h"

/* More than a peer's credit and the answers to all our gets. */
#define MOST_HELD_BYTES (4 * MIB)

/* A frame follows, unless it stands for an exchange whose data is in bounce memory. */
struct held {
	uint32_t frame_bytes;
	uint16_t is_ours, place;
};

struct inbox {
	struct list in_ferry, in_busy;
	struct peer_site *peer;
	char *items;
	/* Positions count every byte that was ever held. `items` starts at `base`. */
	uint64_t room, base, head, ahead, end;
	struct list errands; /* of the items from `head` to `ahead`, named by their positions */
};

/* The data that an item brings. */
struct landing {
	struct ferry_end to;
	const char *data;
	uint64_t bytes;
	uint32_t member;
	bool is_pinned;
};

static struct held *item_at(const struct inbox *inbox, uint64_t position)
{
	return (struct held *)(inbox->items + (position - inbox->base));
}

static uint64_t item_bytes(size_t frame_bytes)
{
	return sizeof(struct held) + round_up(frame_bytes, sizeof(uint64_t));
}

static const struct frame *frame_of(const struct held *item)
{
	return (const struct frame *)(item + 1);
}

static struct exchange *exchange_at(struct exchange_table *table, uint32_t place,
				    enum exchange_state state)
{
	return table && place < EXCHANGES && table->used & BIT(place) &&
			       table->all[place].state == state
		       ? &table->all[place]
		       : NULL;
}

static struct exchange *bounced(const struct inbox *inbox, const struct held *item)
{
	const struct rma_peer *peer = &inbox->peer->rma;

	return exchange_at(item->is_ours ? peer->ours : peer->theirs, item->place,
			   EXCHANGE_BOUNCED);
}

static struct landing landing_for(const struct exchange *exchange, const char *data, bool is_pinned)
{
	return (struct landing){ { exchange->data, exchange->region },
				 data,
				 exchange->order.bytes,
				 exchange_member(exchange),
				 is_pinned };
}

/* One that makes no sense is said to be for host memory, so that it is refused in its turn. */
static struct landing landing_in(struct hosted *hosted, const struct peer_site *peer,
				 const struct frame *frame, size_t bytes)
{
	const struct answer_frame *answer = (const struct answer_frame *)frame;
	const struct order_frame *put = (const struct order_frame *)frame;
	size_t head = frame->kind == FRAME_ANSWER ? sizeof(*answer) : sizeof(*put);
	struct landing landing = { .bytes = bytes - MIN(head, bytes) };
	const struct rma_window *window;
	struct domain *domain;

	if (!landing.bytes)
		return landing;
	if (frame->kind == FRAME_ANSWER) {
		const struct exchange *get =
			exchange_at(peer->rma.ours, answer->place, EXCHANGE_ASKED);

		return get && get->order.bytes == landing.bytes
			       ? landing_for(get, answer->payload, false)
			       : landing;
	}
	domain = domain_find(hosted, put->order.target, put->order.generation);
	window = domain ? domain_window(domain, put->order.window) : NULL;
	if (window && range_fits(put->order.offset, landing.bytes, window->bytes))
		landing.to = window_end(window, put->order.offset);
	landing.data = put->payload;
	landing.member = put->order.target;
	return landing;
}

static struct landing landing_of(struct hosted *hosted, const struct inbox *inbox,
				 const struct held *item)
{
	const struct exchange *exchange;

	if (item->frame_bytes)
		return landing_in(hosted, inbox->peer, frame_of(item), item->frame_bytes);
	exchange = bounced(inbox, item);
	return exchange ? landing_for(exchange, bounce_address(hosted, exchange->bounce), true)
			: (struct landing){ 0 };
}

bool inbox_is_empty(const struct peer_site *peer)
{
	return !peer->rma.inbox || peer->rma.inbox->head == peer->rma.inbox->end;
}

static struct inbox *inbox_of(struct hosted *hosted, struct peer_site *peer)
{
	struct inbox *inbox = peer->rma.inbox;

	if (!inbox && ferry_open(hosted) == 0 && (inbox = calloc(1, sizeof(*inbox)))) {
		inbox->peer = peer;
		list_init(&inbox->errands);
		list_append(&hosted->rma.ferry->inboxes, &inbox->in_ferry);
		peer->rma.inbox = inbox;
	}
	return inbox;
}

/* It grows on first use and is kept. At least half is free after a move, so moves are few. */
static bool make_room(struct inbox *inbox, uint64_t bytes)
{
	uint64_t held = inbox->end - inbox->head, wanted = 2 * (held + bytes);
	char *items;

	if (inbox->end - inbox->base + bytes <= inbox->room)
		return true;
	if (held)
		memmove(inbox->items, item_at(inbox, inbox->head), held);
	inbox->base = inbox->head;
	if (wanted <= inbox->room)
		return true;
	items = realloc(inbox->items, wanted);
	if (items) {
		inbox->items = items;
		inbox->room = wanted;
	}
	return items;
}

/* NULL if it has failed the site. */
static struct held *append(struct hosted *hosted, struct peer_site *peer, uint64_t bytes)
{
	struct inbox *inbox = inbox_of(hosted, peer);

	if (inbox && inbox->end - inbox->head + bytes > MOST_HELD_BYTES) {
		hosted_fail_protocol(hosted, peer, "more one-sided frames than it had credit for");
		return NULL;
	}
	if (!inbox || !make_room(inbox, bytes)) {
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		return NULL;
	}
	if (!list_linked(&inbox->in_busy))
		list_append(&hosted->rma.ferry->busy_inboxes, &inbox->in_busy);
	inbox->end += bytes;
	return item_at(inbox, inbox->end - bytes);
}

bool inbox_hold_frame(struct hosted *hosted, struct peer_site *peer, const struct frame *frame,
		      size_t bytes)
{
	struct held *item;

	if (inbox_is_empty(peer) && !landing_in(hosted, peer, frame, bytes).to.region)
		return false;
	item = append(hosted, peer, item_bytes(bytes));
	if (item) {
		*item = (struct held){ .frame_bytes = (uint32_t)bytes };
		memcpy(item + 1, frame, bytes);
	}
	return true;
}

void inbox_hold_exchange(struct exchange *exchange)
{
	struct exchange_table *table = exchange->table;
	struct held *item = append(table->hosted, table->peer, item_bytes(0));

	exchange->state = EXCHANGE_BOUNCED;
	if (item)
		*item = (struct held){ .is_ours = table->is_ours, .place = exchange->order.place };
}

/* Only one GPU's queue keeps a rank's data in order. */
static bool would_pass(const struct inbox *inbox, const struct landing *landing)
{
	list_for_each(errand, &inbox->errands, struct errand, in_line)
		if (errand->is_away && errand->member == landing->member &&
		    errand->work.queue.gpu != landing->to.region->home.gpu)
			return true;
	return false;
}

static bool begin_landing(struct hosted *hosted, struct inbox *inbox, const struct landing *landing)
{
	struct ferry_end from = { (char *)landing->data, NULL };
	struct errand *errand;

	if (would_pass(inbox, landing))
		return false;
	errand = landing->is_pinned
			 ? errand_copy(hosted, landing->to, from, landing->bytes)
			 : errand_deliver(hosted, landing->to, landing->data, landing->bytes);
	if (!errand)
		return false;
	errand->ticket = inbox->ahead;
	errand->member = landing->member;
	list_append(&inbox->errands, &errand->in_line);
	return true;
}

/* Data for host memory lands when its frame is taken, so nothing is begun past it until then. */
static void look_ahead(struct hosted *hosted, struct inbox *inbox)
{
	while (inbox->ahead < inbox->end) {
		const struct held *item = item_at(inbox, inbox->ahead);
		struct landing landing = landing_of(hosted, inbox, item);
		bool is_for_host = landing.bytes && !landing.to.region;

		if (is_for_host ? inbox->ahead != inbox->head
				: landing.bytes && !begin_landing(hosted, inbox, &landing))
			return;
		inbox->ahead += item_bytes(item->frame_bytes);
		if (is_for_host)
			return;
	}
}

static bool take_first(struct hosted *hosted, struct inbox *inbox)
{
	struct errand *errand = list_first(&inbox->errands, struct errand, in_line);
	bool has_errand = errand && errand->ticket == inbox->head;
	const struct held *item;
	struct exchange *exchange;

	if (inbox->head == inbox->ahead || (has_errand && !errand->is_back) ||
	    site_failed(&hosted->site))
		return false;
	item = item_at(inbox, inbox->head);
	if (has_errand)
		errand_drop(errand);
	inbox->head += item_bytes(item->frame_bytes);
	if (item->frame_bytes)
		arrivals_take(hosted, inbox->peer, frame_of(item), item->frame_bytes, has_errand);
	else if ((exchange = bounced(inbox, item)))
		exchange_landed(exchange);
	return true;
}

bool inboxes_progress(struct hosted *hosted)
{
	struct list *busy = &hosted->rma.ferry->busy_inboxes;
	bool moved = false;

	if (list_empty(busy) || !site_hold(&hosted->site))
		return false;
	list_for_each_safe(inbox, busy, struct inbox, in_busy) {
		for (look_ahead(hosted, inbox); take_first(hosted, inbox);
		     look_ahead(hosted, inbox))
			moved = true;
		if (inbox->head == inbox->end) {
			list_remove(&inbox->in_busy);
			hosted->rma.has_new_departures = true;
		}
	}
	site_release(&hosted->site);
	return moved;
}

static bool is_for(const struct inbox *inbox, const struct held *item, const struct domain *domain,
		   rail_window window)
{
	const struct order *order = &((const struct order_frame *)frame_of(item))->order;
	const struct exchange *exchange = item->frame_bytes ? NULL : bounced(inbox, item);

	if (exchange)
		return exchange_member(exchange) == domain->member &&
		       exchange->order.generation == domain->generation &&
		       (!window || exchange->window == window);
	return item->frame_bytes >= sizeof(struct order_frame) &&
	       frame_of(item)->kind == FRAME_ORDER && order->generation == domain->generation &&
	       (order->target == domain->member || order->kind == RAIL_ENTRY_BARRIER) &&
	       (!window || order->window == window);
}

bool inboxes_hold_for(const struct domain *domain, rail_window window)
{
	list_for_each(inbox, &domain->hosted->rma.ferry->busy_inboxes, struct inbox, in_busy)
		for (uint64_t at = inbox->head; at < inbox->end;
		     at += item_bytes(item_at(inbox, at)->frame_bytes))
			if (is_for(inbox, item_at(inbox, at), domain, window))
				return true;
	return false;
}

void inboxes_free(struct hosted *hosted)
{
	list_for_each_safe(inbox, &hosted->rma.ferry->inboxes, struct inbox, in_ferry) {
		free(inbox->items);
		free(inbox);
	}
}

/* The GPUs have drained, so every errand is back. Positions start again at zero. */
static void save_inbox(struct hosted *hosted, const struct inbox *inbox, struct archive archive)
{
	uint32_t site = peer_index(hosted, inbox->peer);
	uint64_t ahead = inbox->ahead - inbox->head;

	archive_number(archive, "site", &site);
	archive_number(archive, "ahead", &ahead);
	archive_bytes(archive, "items", item_at(inbox, inbox->head), inbox->end - inbox->head);
	list_for_each(errand, &inbox->errands, struct errand, in_line) {
		uint64_t position = errand->ticket - inbox->head;

		archive_number(archive_append(archive, "landed"), "position", &position);
	}
}

static bool load_inbox(struct hosted *hosted, struct archive archive)
{
	uint64_t bytes = archive_length(archive, "items");
	uint32_t site = UINT32_MAX;
	struct inbox *inbox;
	struct held *items;

	archive_number(archive, "site", &site);
	if (!bytes || site >= hosted->site.topology->sites ||
	    !(items = append(hosted, &hosted->peers[site], bytes)))
		return false;
	inbox = hosted->peers[site].rma.inbox;
	archive_bytes(archive, "items", items, bytes);
	archive_number(archive, "ahead", &inbox->ahead);
	archive_for_each(item, archive, "landed") {
		struct errand *errand = errand_new(hosted, 0);

		if (!errand)
			return false;
		archive_number(item, "position", &errand->ticket);
		list_append(&inbox->errands, &errand->in_line);
	}
	return inbox->ahead <= inbox->end;
}

void inboxes_keep(struct hosted *hosted, struct archive archive)
{
	if (archive_is_loading(archive)) {
		archive_for_each(item, archive, "inboxes")
			archive_check(item, load_inbox(hosted, item) ? 0 : -EPROTO,
				      "take over one-sided arrivals");
	} else if (hosted->rma.ferry) {
		list_for_each(inbox, &hosted->rma.ferry->busy_inboxes, struct inbox, in_busy)
			save_inbox(hosted, inbox, archive_append(archive, "inboxes"));
	}
}
