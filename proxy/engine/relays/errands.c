/*
 * What a site does for the receiver of a send over several paths. The sender serves a piece from
 * the round that it has offered. Any other end passes it on through its buffer, or refuses at once
 * if that is full or its node is busy.
 */
#include <stdlib.h>

#include "proxy/engine/relays/parts.h"

#define CELLS 64
#define CELL_BYTES (DETOUR_BUFFER_BYTES / CELLS)
#define MOST_HOPS (1U << 16)
/* For a receiver that has given a piece up and could not say so. */
#define LONGEST_STAY_NS (10 * NS_PER_S)

struct errand {
	struct hop hop;
	struct list node;
	struct transfer *whole; /* at the sender */
	uint64_t cells;		/* elsewhere */
};

static void put_away(struct hosted *hosted, struct errand *errand)
{
	struct detours *detours = &hosted->wired->detours;

	list_remove(&errand->node);
	list_append(&detours->spare_errands, &errand->node);
	detours->cells_taken &= ~errand->cells;
	if (errand->whole)
		network_give_back(errand->whole);
}

static void errand_ended(struct hop *hop, bool is_whole)
{
	struct errand *errand = CONTAINER_OF(hop, struct errand, hop);

	if (is_whole && !errand->whole)
		hop->hosted->wired->counts.relayed.bytes_forwarded += hop->piece.bytes;
	put_away(hop->hosted, errand);
}

/* Within a hold. */
static void begin(struct hosted *hosted, const struct piece *piece, struct transfer *whole,
		  uint64_t cells)
{
	struct wired *wired = hosted->wired;
	struct errand *errand = list_first(&wired->detours.spare_errands, struct errand, node);

	if (!errand && !(errand = calloc(1, sizeof(*errand)))) {
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		return;
	}
	list_remove(&errand->node);
	*errand = (struct errand){
		.hop = { .piece = *piece, .due_ns = NEVER, .ended = errand_ended },
		.whole = whole,
		.cells = cells,
	};
	if (whole) {
		errand->hop.data = whole->on_link.data + piece->offset;
		network_borrow(whole);
	} else {
		errand->hop.data =
			wired->buffer.base + (uint64_t)__builtin_ctzll(cells) * CELL_BYTES;
		errand->hop.due_ns = hosted->engine->now_ns + LONGEST_STAY_NS;
	}
	wired->detours.cells_taken |= cells;
	list_append(&wired->detours.errands, &errand->node);
	if (!hop_begin(hosted, &errand->hop))
		put_away(hosted, errand);
}

/* The round that is on offer to that site, or NULL. */
static struct transfer *find_round(struct hosted *hosted, uint64_t source, uint32_t receiver)
{
	struct link_transfer *found = source & SOURCE_IS_MESSAGE && !hosted_is_relay(hosted)
					      ? messages_find_source(hosted, source)
					      : NULL;
	struct transfer *whole = found ? CONTAINER_OF(found, struct transfer, on_link) : NULL;

	return whole && whole->step->peer == receiver ? whole : NULL;
}

/* A request may arrive long after its receiver has got the piece in another way. */
static bool serve(struct hosted *hosted, const struct peer_site *next, const struct piece *piece)
{
	struct transfer *whole = find_round(hosted, piece->source, piece->path[0]);

	if (!whole || (uint64_t)piece->offset + piece->bytes > whole->on_link.bytes ||
	    (whole->gpu != ON_HOST && !next->place.is_all_rdma))
		return false;
	begin(hosted, piece, whole, 0);
	return true;
}

static bool pass_on(struct hosted *hosted, const struct piece *piece)
{
	const struct wired *wired = hosted->wired;
	uint64_t count = div_round_up(piece->bytes, CELL_BYTES);

	if (!wired->buffer.base || wired->detours.has_resigned ||
	    hosted->peers[piece->path[piece->at + 1]].lost || load_is_heavy(hosted))
		return false;
	for (uint64_t first = 0; first + count <= CELLS; first++) {
		uint64_t cells = low_bits((unsigned)count) << first;

		if (!(wired->detours.cells_taken & cells)) {
			begin(hosted, piece, NULL, cells);
			return true;
		}
	}
	return false;
}

static bool makes_sense(const struct hosted *hosted, uint32_t from, const struct piece *piece)
{
	uint32_t seen = 0;

	if (piece->ends > hosted->ends || !piece->at || piece->at >= piece->ends || !piece->bytes ||
	    piece->ticket >> REFUSER_SHIFT || piece->path[piece->at] != hosted->site.index ||
	    piece->path[piece->at - 1] != from)
		return false;
	for (uint32_t at = 0; at < piece->ends; at++) {
		if (piece->path[at] >= hosted->ends || seen & end_bit(piece->path[at]))
			return false;
		seen |= end_bit(piece->path[at]);
	}
	return true;
}

bool errands_take_request(struct hosted *hosted, uint32_t from, const struct piece *piece)
{
	const struct map *by_ticket = &hosted->wired->detours.by_ticket;

	if (!makes_sense(hosted, from, piece) || map_get(by_ticket, piece->ticket) ||
	    by_ticket->count >= MOST_HOPS)
		return false;
	if (!site_hold(&hosted->site))
		return true;
	if (piece->at + 1 == piece->ends ? !serve(hosted, &hosted->peers[from], piece)
					 : !pass_on(hosted, piece))
		wired_say(hosted, from, FRAME_PIECE_REFUSED,
			  refusal(piece->ticket, hosted->site.index));
	site_release(&hosted->site);
	return true;
}

bool errands_take_receipt(struct hosted *hosted, uint32_t from, uint64_t source)
{
	struct transfer *whole = find_round(hosted, source, from);

	if (!whole || whole->on_link.granted)
		return false;
	network_complete(whole);
	return true;
}

/*
 * A piece of a round that has been taken normally lacks only its acknowledgement, which is worth a
 * short wait: a cancelled write that is slow to be confirmed costs the link its connection.
 */
static void hurry(struct hosted *hosted, struct hop *hop)
{
	struct detours *detours = &hosted->wired->detours;

	hop->due_ns = MIN(hop->due_ns, hosted->engine->now_ns + LINK_CANCEL_NS / 4);
	detours->next_due_ns = MIN(detours->next_due_ns, hop->due_ns);
}

bool errands_progress(struct hosted *hosted)
{
	struct detours *detours = &hosted->wired->detours;
	uint32_t before = detours->forgotten;

	for_each_bit(receiver, detours->forgotten)
		if (wired_say(hosted, (uint32_t)receiver, FRAME_PIECES_FORGOTTEN, 0))
			detours->forgotten &= ~end_bit(receiver);
	list_for_each(errand, &detours->errands, struct errand, node)
		if (errand->whole && errand->whole->state == TRANSFER_DONE)
			hurry(hosted, &errand->hop);
	return detours->forgotten != before;
}

void errands_abandon(struct hosted *hosted)
{
	struct detours *detours = &hosted->wired->detours;

	list_for_each_safe(errand, &detours->errands, struct errand, node) {
		if (errand->whole)
			detours->forgotten |= end_bit(errand->hop.piece.path[0]);
		hop_abandon(&errand->hop);
	}
}

void errands_free(struct detours *detours)
{
	list_for_each_safe(errand, &detours->errands, struct errand, node)
		free(errand);
	list_for_each_safe(errand, &detours->spare_errands, struct errand, node)
		free(errand);
}
