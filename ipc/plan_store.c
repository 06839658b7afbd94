#include "ipc/plan_store.h"

#include <search.h>
#include <stdlib.h>

struct stored_plan {
	struct cached_plan cached;
	uint64_t key_bytes;
	char key[];
};

static int compare(const void *one, const void *other)
{
	const struct stored_plan *a = one, *b = other;

	if (a->key_bytes != b->key_bytes)
		return a->key_bytes < b->key_bytes ? -1 : 1;
	return memcmp(a->key, b->key, a->key_bytes);
}

static uint64_t heap_bytes(const struct plan *plan)
{
	uint64_t steps = 0;

	for (enum phase phase = 0; phase < PHASES; phase++)
		steps += plan->steps[phase].capacity;
	return steps * sizeof(struct step) +
	       ((uint64_t)plan->operands.capacity + plan->pending.capacity + plan->homes.capacity) *
		       sizeof(struct operand) +
	       plan->bounce_capacity * sizeof(struct plan_bounce) +
	       plan->receive_capacity * sizeof(struct receive_key);
}

/* Room for the key that is about to be looked up; or NULL. */
static char *begin_key(struct plan_store *store, uint64_t bytes)
{
	if (bytes > PLAN_STORE_BYTES / 4)
		return NULL;
	if (bytes > store->probe_room) {
		free(store->probe);
		store->probe = calloc(1, sizeof(*store->probe) + bytes);
		store->probe_room = store->probe ? bytes : 0;
	}
	if (!store->probe)
		return NULL;
	store->probe->key_bytes = bytes;
	return store->probe->key;
}

static struct cached_plan *find_or_add(struct plan_store *store)
{
	struct stored_plan **found = tfind(store->probe, &store->root, compare), *added;
	uint64_t bytes = sizeof(*added) + store->probe->key_bytes;

	if (found)
		return &(*found)->cached;
	/* A plan's size is known only once it has been made. */
	if (store->newest)
		store->bytes += heap_bytes(&store->newest->cached.plan);
	store->newest = NULL;
	added = store->bytes + bytes <= PLAN_STORE_BYTES ? malloc(bytes) : NULL;
	if (!added || !tsearch(memcpy(added, store->probe, bytes), &store->root, compare)) {
		free(added);
		return NULL;
	}
	store->bytes += bytes;
	store->newest = added;
	return &added->cached;
}

struct cached_plan *plan_store_collective(struct plan_store *store, const struct site *site,
					  uint64_t sequence, const struct plan_request *request)
{
	uint64_t kinds[] = { request->private_inputs, request->private_outputs, request->all_small,
			     request->on_device, request->has_spare_output };
	uint64_t table_bytes = operation_has_table(request->signature.kind)
				       ? site->topology->ranks * sizeof(struct block_row)
				       : 0;
	char *key = begin_key(store, sizeof(request->signature) + sizeof(kinds) +
					     site->member_count * table_bytes);

	if (!key)
		return NULL;
	key = mempcpy(key, &request->signature, sizeof(request->signature));
	key = mempcpy(key, kinds, sizeof(kinds));
	for (uint32_t member = 0; table_bytes && member < site->member_count; member++)
		key = mempcpy(key, site_table(site, member, sequence), table_bytes);
	return find_or_add(store);
}

struct cached_plan *plan_store_message(struct plan_store *store, uint64_t key)
{
	char *room = begin_key(store, sizeof(key));

	if (!room)
		return NULL;
	memcpy(room, &key, sizeof(key));
	return find_or_add(store);
}

static void free_plan(void *stored)
{
	plan_clear(&((struct stored_plan *)stored)->cached.plan);
	free(stored);
}

void plan_store_clear(struct plan_store *store)
{
	tdestroy(store->root, free_plan);
	free(store->probe);
}
