/*
 * Keeps every plan of a site that repeats one program, where a cache of the latest few would lose
 * each before its next use. Once it is full, further plans are left to that cache.
 */
#pragma once

#include "ipc/collective.h"

#define PLAN_STORE_BYTES (32 * MIB)

/* Zeroed is empty. */
struct plan_store {
	void *root;
	struct stored_plan *probe, *newest;
	uint64_t probe_room, bytes;
};

/* Each gives the place for that plan, which is zeroed the first time; or NULL. */
struct cached_plan *plan_store_collective(struct plan_store *store, const struct site *site,
					  uint64_t sequence, const struct plan_request *request);
struct cached_plan *plan_store_message(struct plan_store *store, uint64_t key);
void plan_store_clear(struct plan_store *store);
