/* What every kind of mischief uses: the rank's view of its job, and seeded choices. */
#pragma once

#include <railyard/rma.h>

#include "ipc/site.h"
#include "tests/hostile/mischief.h"

/* The entries and slots that a short-lived job uses. */
#define LIVE_ENTRIES 24
#define LIVE_SLOTS 3

struct vandal {
	uint64_t random; /* the seed at first */
	uint64_t focus;

	/* Copies, since the library's own state may not survive what follows. */
	struct site site;
	uint32_t ranks;
	uint64_t segment_bytes, site_key;
	struct client_page *page;
	char *allocation;
	uint64_t allocation_bytes;
	uint32_t handle; /* the allocation's */
	int doorbell, socket;
	rail_dev dev; /* if the job has a domain; its window is the allocation */
	rail_window window;
};

struct span {
	void *start;
	size_t bytes;
};

#define SPAN_OF(object) ((struct span){ (void *)&(object), sizeof(object) })

uint64_t next_random(struct vandal *vandal);
uint64_t below(struct vandal *vandal, uint64_t bound);
/* Most seeds keep to one choice, or the first wrong that fails the site would hide the rest. */
uint64_t choose(struct vandal *vandal, uint64_t choices);
uint32_t any_message(struct vandal *vandal);
/* A value that may pass a check where random bits would not. */
uint64_t plausible(struct vandal *vandal, uint64_t old);
void change_word(struct vandal *vandal, struct span span);
/* A failure would end the daemon's interest in the site, so this mostly hides it. */
void call_daemon(struct vandal *vandal);
