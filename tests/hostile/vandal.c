#include "tests/hostile/vandal.h"

#include <sys/eventfd.h>

#include "libclient/comm.h"

struct vandal *vandal_of(rail_comm *comm, uint64_t seed, void *allocation, size_t bytes)
{
	static struct vandal vandal;

	vandal = (struct vandal){
		.random = seed * SITE_MAX_RANKS + comm->member.site.self +
			  comm->member.site.index * 8UL,
		.focus = seed,
		.site = comm->member.site,
		.ranks = comm->size,
		.segment_bytes = comm->segment_bytes,
		.site_key = comm->site_key,
		.page = comm->client->page,
		.allocation = allocation,
		.allocation_bytes = bytes,
		.doorbell = comm->client->doorbell,
		.socket = comm->client->rpc.socket,
	};
	for (size_t i = 0; i < comm->client->allocation_count; i++)
		if (comm->client->allocations[i]->base <= (char *)allocation)
			vandal.handle = comm->client->allocations[i]->handle;
	return &vandal;
}

uint64_t next_random(struct vandal *vandal)
{
	uint64_t mixed = vandal->random += UINT64_C(0x9e3779b97f4a7c15);

	mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
	return mixed ^ mixed >> 31;
}

uint64_t below(struct vandal *vandal, uint64_t bound)
{
	return next_random(vandal) % bound;
}

uint64_t choose(struct vandal *vandal, uint64_t choices)
{
	return vandal->focus % 5 ? vandal->focus % choices : below(vandal, choices);
}

uint32_t any_message(struct vandal *vandal)
{
	uint32_t rank = below(vandal, vandal->ranks);

	return message_id(rank, below(vandal, LIVE_ENTRIES));
}

uint64_t plausible(struct vandal *vandal, uint64_t old)
{
	uint64_t power = BIT(below(vandal, 42));

	switch (below(vandal, 8)) {
	case 0:
		return 0;
	case 1:
		return any_message(vandal);
	case 2:
		return old + 1;
	case 3:
		return old - 1;
	case 4:
		return power - below(vandal, 2);
	case 5:
		return UINT64_MAX - below(vandal, 2);
	default:
		return below(vandal, 16);
	}
}

void change_word(struct vandal *vandal, struct span span)
{
	size_t width = BIT(below(vandal, 4));
	uint64_t value = 0;
	char *word;

	width = MIN(width, span.bytes);
	word = (char *)span.start + below(vandal, span.bytes / width) * width;
	memcpy(&value, word, width);
	value = plausible(vandal, value);
	memcpy(word, &value, width);
}

void call_daemon(struct vandal *vandal)
{
	if (below(vandal, 8))
		vandal->site.header->failed_by = 0;
	ring_doorbell(vandal);
}

void ring_doorbell(struct vandal *vandal)
{
	vandal->site.header->daemon_rung = 1;
	eventfd_write(vandal->doorbell, 1);
}
