#include "daemon/why/facts.h"

#include <stdlib.h>

#define TEXT(type, field)                                                       \
	{                                                                       \
		offsetof(struct type, field), sizeof(((struct type *)0)->field) \
	}

static const struct layout {
	size_t bytes;
	struct text_field {
		size_t offset, bytes;
	} texts[4];
} layouts[FACT_KINDS] = {
	[FACT_NODE] = { sizeof(struct node_fact),
			{ TEXT(node_fact, name), TEXT(node_fact, loss.text) } },
	[FACT_PROCESS] = { sizeof(struct process_fact), { TEXT(process_fact, job.name) } },
	[FACT_SITE] = { sizeof(struct site_fact),
			{ TEXT(site_fact, name), TEXT(site_fact, job.name),
			  TEXT(site_fact, failure.text), TEXT(site_fact, stall.text) } },
	[FACT_SPAN] = { .bytes = sizeof(struct span_fact) },
	[FACT_RANK] = { sizeof(struct rank_fact), { TEXT(rank_fact, standing.awaits) } },
	[FACT_WAIT] = { .bytes = sizeof(struct wait_fact) },
	[FACT_LINK] = { sizeof(struct link_fact), { TEXT(link_fact, cause.text) } },
	[FACT_JOIN] = { sizeof(struct join_fact),
			{ TEXT(join_fact, name), TEXT(join_fact, search.text) } },
	[FACT_GATHERING] = { .bytes = sizeof(struct gathering_fact) },
	[FACT_FAILURE] = { sizeof(struct failure_fact),
			   { TEXT(failure_fact, job.name), TEXT(failure_fact, what.text) } },
	[FACT_CARD] = { sizeof(struct card_fact), { TEXT(card_fact, card.name) } },
	[FACT_DOMAIN] = { sizeof(struct domain_fact), { TEXT(domain_fact, stall.text) } },
};

/* The tables follow, in order. */
struct facts_header {
	uint32_t counts[FACT_KINDS];
	uint32_t is_partial;
};

static bool make_room(struct fact_table *table, size_t item_bytes)
{
	uint32_t capacity = MAX(2 * table->capacity, 8);
	void *items;

	if (table->count < table->capacity)
		return true;
	items = reallocarray(table->items, capacity, item_bytes);
	if (!items)
		return false;
	table->items = items;
	table->capacity = capacity;
	return true;
}

void *facts_add(struct facts *facts, enum fact_kind kind)
{
	struct fact_table *table = &facts->tables[kind];
	size_t bytes = layouts[kind].bytes;

	if (facts->bytes + bytes > facts->most_bytes || !make_room(table, bytes)) {
		facts->is_partial = true;
		return NULL;
	}
	facts->bytes += bytes;
	return memset((char *)table->items + bytes * table->count++, 0, bytes);
}

void facts_clear(struct facts *facts)
{
	for (enum fact_kind kind = 0; kind < FACT_KINDS; kind++)
		free(facts->tables[kind].items);
	*facts = (struct facts){ .most_bytes = facts->most_bytes };
}

void *facts_encode(const struct facts *facts, size_t headroom, size_t *bytes)
{
	struct facts_header header = { .is_partial = facts->is_partial };
	size_t at = headroom + sizeof(header);
	char *message = calloc(1, at + facts->bytes);

	if (!message)
		return NULL;
	for (enum fact_kind kind = 0; kind < FACT_KINDS; kind++) {
		const struct fact_table *table = &facts->tables[kind];

		header.counts[kind] = table->count;
		if (table->count)
			memcpy(message + at, table->items, table->count * layouts[kind].bytes);
		at += table->count * layouts[kind].bytes;
	}
	memcpy(message + headroom, &header, sizeof(header));
	*bytes = at;
	return message;
}

static void import(struct facts *facts, enum fact_kind kind, const char *foreign)
{
	const struct layout *layout = &layouts[kind];
	char *record = facts_add(facts, kind);

	if (!record)
		return;
	memcpy(record, foreign, layout->bytes);
	for (size_t i = 0; i < ARRAY_SIZE(layout->texts) && layout->texts[i].bytes; i++)
		text_copy(record + layout->texts[i].offset, layout->texts[i].bytes,
			  foreign + layout->texts[i].offset);
}

int facts_decode(struct facts *facts, const void *data, size_t bytes)
{
	struct facts_header header;
	uint64_t expected = sizeof(header);
	const char *next = data;

	if (bytes < sizeof(header))
		return -EPROTO;
	memcpy(&header, data, sizeof(header));
	for (enum fact_kind kind = 0; kind < FACT_KINDS; kind++)
		expected += (uint64_t)header.counts[kind] * layouts[kind].bytes;
	if (bytes != expected)
		return -EPROTO;
	next += sizeof(header);
	for (enum fact_kind kind = 0; kind < FACT_KINDS; kind++)
		for (uint32_t i = 0; i < header.counts[kind]; i++, next += layouts[kind].bytes)
			import(facts, kind, next);
	facts->is_partial |= header.is_partial != 0;
	return 0;
}
