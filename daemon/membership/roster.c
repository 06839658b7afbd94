/* Fixes what a communicator keeps for life: its name, sites, rail and tuning. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/membership/gathering.h"

struct site_count {
	uint32_t site, ranks, tenant;
	struct site_count *earlier; /* of the same node and uid */
};

/* Ranks of one node, uid and tenant fill a site and then start another, in order of lowest rank. */
static int number_sites(const struct gathering *gathering, struct roster_seat *seats)
{
	struct site_count *counts = calloc(gathering->first.size, sizeof(*counts));
	struct map filling = { 0 };
	uint32_t sites = 0;
	int r = counts ? 0 : -ENOMEM;

	for (uint32_t rank = 0; r == 0 && rank < gathering->first.size; rank++) {
		const struct seat *seat = &gathering->seats[rank];
		uint64_t owner = (uint64_t)seat->attendee << 32 | seat->uid;
		struct site_count *latest = map_get(&filling, owner), *count = latest;

		while (count && count->tenant != seat->tenant)
			count = count->earlier;
		if (!count || count->ranks == SITE_MAX_RANKS) {
			count = &counts[sites];
			*count = (struct site_count){ sites++, 0, seat->tenant, latest };
			r = map_put(&filling, owner, count);
		}
		count->ranks++;
		seats[rank] = (struct roster_seat){ seat->ticket, seat->attendee, count->site };
	}
	map_clear(&filling);
	free(counts);
	return r;
}

static uint32_t choose_rail(const struct gathering *gathering, uint64_t communicator)
{
	uint32_t rails = MAX_RAILS;

	for (uint32_t i = 0; i < gathering->attendee_count; i++)
		rails = MIN(rails, gathering->attendees[i].card.rail_count);
	return rails ? (uint32_t)(communicator / (SITE_INDEX_MASK + 1) % rails) : 0;
}

struct roster_message *roster_compose(const struct gathering *gathering,
				      const struct roster_annex *annex, size_t *bytes)
{
	uint32_t node_count = gathering->attendee_count, size = gathering->first.size;
	size_t annex_at = roster_message_bytes(node_count, size);
	uint64_t communicator = gathering->communicator;
	struct roster_message *message;
	struct node_card *nodes;

	*bytes = annex_at + (annex ? annex->bytes : 0);
	message = calloc(1, *bytes);
	if (!message)
		return NULL;
	*message = (struct roster_message){
		.kind = MEMBERSHIP_ROSTER,
		.size = size,
		.node_count = node_count,
		.rail = annex ? annex->rail : choose_rail(gathering, communicator),
		.communicator = communicator,
		.tuning = annex ? annex->tuning : tuning_default(gathering->slots),
		.annex_bytes = *bytes - annex_at,
	};
	if (annex)
		memcpy((char *)message + annex_at, annex->data, annex->bytes);
	if (gathering->first.name[0])
		text_copy(message->name, sizeof(message->name), gathering->first.name);
	else
		snprintf(message->name, sizeof(message->name), "comm-%06x",
			 (unsigned)(communicator >> 40));
	nodes = (struct node_card *)(message + 1);
	for (uint32_t i = 0; i < node_count; i++)
		nodes[i] = gathering->attendees[i].card;
	if (number_sites(gathering, (struct roster_seat *)(nodes + node_count)) < 0) {
		free(message);
		return NULL;
	}
	return message;
}

struct roster roster_read(const struct roster_message *message, size_t bytes, uint64_t sender)
{
	struct roster roster = {
		.communicator = message->communicator,
		.gatherer = message->gatherer ? message->gatherer : sender,
		.size = message->size,
		.node_count = message->node_count,
		.rail = message->rail,
		.tuning = message->tuning,
		.nodes = (const struct node_card *)(message + 1),
		.annex = (const char *)message + bytes - message->annex_bytes,
		.annex_bytes = message->annex_bytes,
	};

	roster.seats = (const struct roster_seat *)(roster.nodes + roster.node_count);
	text_copy(roster.name, sizeof(roster.name), message->name);
	return roster;
}

void roster_pass_on(const struct membership *membership, const struct roster_message *message,
		    size_t bytes, uint32_t first)
{
	const struct node_card *nodes = (const struct node_card *)(message + 1);

	for (uint32_t i = first; i < MIN(first + ROSTER_FAN, message->node_count); i++)
		membership_send(membership, nodes[i].node, message, bytes);
}
