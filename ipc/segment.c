#include "ipc/segment.h"

#include "ipc/trace_ring.h"

/* The largest in use. Areas that are pinned for GPUs, one by one, must share no page. */
#define PAGE (64 * KIB)

static struct segment_layout layout_to_members(uint64_t ranks)
{
	struct segment_layout at = { .site_of = sizeof(struct segment_header) };

	at.departures = round_up(at.site_of + ranks * sizeof(uint32_t), CACHE_LINE);
	at.members = round_up(at.departures + ranks * sizeof(struct departure), CACHE_LINE);
	return at;
}

const struct member_area *segment_members(const void *segment, uint32_t ranks)
{
	return (const void *)((const char *)segment + layout_to_members(ranks).members);
}

struct segment_layout segment_layout(const struct topology *topology, uint32_t site,
				     const struct tuning *tuning)
{
	uint64_t ranks = topology->ranks, members = topology_site_size(topology, site);
	struct segment_layout at = layout_to_members(ranks);

	at.tables = at.members + members * sizeof(struct member_area);
	at.scratch =
		round_up(at.tables + members * RING_DEPTH * ranks * sizeof(struct block_row), PAGE);
	at.staging = at.scratch + plan_collective_scratch(topology);
	at.bounce = at.staging + members * tuning->slots * plan_message_scratch(tuning);
	at.mailboxes = at.bounce + BOUNCE_BYTES;
	at.end = round_up(at.mailboxes + ranks * sizeof(struct mailbox), TRACE_RING_ALIGNMENT) +
		 members * TRACE_RING_BYTES;
	return at;
}

uint64_t segment_bytes(const struct topology *topology, uint32_t site, const struct tuning *tuning)
{
	return segment_layout(topology, site, tuning).end;
}

void segment_format(void *memory, const struct topology *topology, uint32_t site,
		    const struct tuning *tuning, const char *name)
{
	struct segment_header *header = memory;

	header->layout_version = LAYOUT_VERSION;
	header->ranks = topology->ranks;
	header->site = site;
	header->tuning = *tuning;
	text_copy(header->name, sizeof(header->name), name);
	memcpy(header + 1, topology->site_of, topology->ranks * sizeof(uint32_t));
}
