/* Windows: memory that a domain's peers may name. */
#include <inttypes.h>
#include <stdlib.h>

#include "libclient/rma/domain.h"

#define CREATING "create a window"

struct offer {
	uint64_t bytes;
	uint64_t free; /* indices; ranks destroy windows at different times */
	uint32_t generation, latest_serial;
};

void window_forget(struct own_window *window)
{
	window->id = 0;
	if (window->allocation)
		atomic_fetch_sub(&window->allocation->users, 1);
	window->allocation = NULL;
	free(window->bytes);
	window->bytes = NULL;
}

static int use_memory(struct rail_client *client, const void *memory, uint64_t bytes,
		      struct allocation **allocation)
{
	int r;

	if (!bytes)
		return 0;
	if ((uintptr_t)memory % sizeof(uint64_t))
		return error_set(RAIL_ERR_ARGUMENT, "its address %p is not a multiple of 8",
				 memory);
	r = memory_use(client, memory, MIN(bytes, MAX_BUFFER_BYTES + 1), allocation);
	if (r < 0 || *allocation)
		return r;
	return error_set(RAIL_ERR_ARGUMENT,
			 "the daemon cannot reach the %" PRIu64
			 " bytes at %p; allocate them with rail_mem_alloc()",
			 bytes, memory);
}

static struct offer make_offer(const struct rail_rma *rma, uint64_t bytes)
{
	struct offer offer = { bytes, 0, rma->generation, rma->latest_window_serial };

	for (size_t i = 0; i < RAIL_MAX_WINDOWS; i++)
		offer.free |= rma->windows[i].id ? 0 : BIT(i);
	return offer;
}

static int pick_id(struct rail_rma *rma, const struct offer *all, rail_window *id)
{
	uint64_t free = UINT64_MAX;

	for (uint32_t rank = 0; rank < rma->comm->size; rank++) {
		if (all[rank].generation != rma->generation)
			return error_set(
				RAIL_ERR_MISMATCH,
				"rank %u is creating one in another domain; create windows "
				"in the same order everywhere",
				rank);
		free &= all[rank].free;
		rma->latest_window_serial = MAX(rma->latest_window_serial, all[rank].latest_serial);
	}
	if (!free)
		return error_set(RAIL_ERR_LIMIT,
				 "a domain may have %u windows; destroy one on every rank",
				 RAIL_MAX_WINDOWS);
	if (rma->latest_window_serial == UINT32_MAX / RAIL_MAX_WINDOWS)
		return error_set(RAIL_ERR_LIMIT, "the domain has used up its numbers for windows; "
						 "create another domain");
	*id = ++rma->latest_window_serial * RAIL_MAX_WINDOWS + (uint32_t)__builtin_ctzll(free);
	return 0;
}

/* Takes the allocation's use. */
static int open_window(struct rail_rma *rma, rail_window id, const struct offer *all,
		       const char *memory, struct allocation *allocation)
{
	struct own_window *window = &rma->windows[window_index(id)];
	int r;

	window->allocation = allocation;
	if (allocation && allocation->is_on_device)
		rma->has_had_device_window = true;
	window->bytes = calloc(rma->comm->size, sizeof(*window->bytes));
	if (!window->bytes) {
		window_forget(window);
		return error_from_errno(ENOMEM, CREATING);
	}
	for (uint32_t rank = 0; rank < rma->comm->size; rank++)
		window->bytes[rank] = all[rank].bytes;
	r = rma_tell_daemon(rma, CONTROL_OPEN_WINDOW, allocation, id,
			    allocation ? (uint64_t)(memory - allocation->base) : 0,
			    window->bytes[rma->comm->member.rank]);
	if (r < 0)
		window_forget(window);
	else
		window->id = id;
	return r;
}

static void close_window(struct rail_rma *rma, rail_window id)
{
	rma_tell_daemon(rma, CONTROL_CLOSE_WINDOW, NULL, id, 0, 0);
	window_forget(&rma->windows[window_index(id)]);
}

/* Every rank makes the same collective calls, whatever has gone wrong for it. */
int rail_window_create(rail_rma *rma, void *memory, uint64_t bytes, rail_window *out)
{
	struct allocation *allocation = NULL;
	struct offer own, *all = NULL;
	struct fault failure;
	rail_window id = 0;
	int r = rma_check_handle(rma), own_result;

	if (r < 0 || (r = agree_check_caller(CREATING)) < 0)
		return r;
	own = make_offer(rma, bytes);
	r = agree_gather(rma->comm, &own, sizeof(own) / sizeof(uint64_t), (void **)&all);
	if (r < 0)
		return r;
	own_result = pick_id(rma, all, &id);
	if (own_result >= 0)
		own_result = out ? use_memory(rma->comm->client, memory, bytes, &allocation)
				 : error_null("window");
	if (own_result >= 0)
		own_result = open_window(rma, id, all, memory, allocation);
	free(all);
	r = agree_on_result(rma->comm, own_result, CREATING);
	if (r >= 0 && out) {
		*out = id;
		return 0;
	}
	failure = *error_slot();
	if (own_result >= 0)
		close_window(rma, id);
	return error_from(&failure);
}

int rail_window_destroy(rail_rma *rma, rail_window window)
{
	int r = rma_check_handle(rma);

	if (r < 0)
		return r;
	if (!window || rma->windows[window_index(window)].id != window)
		return error_set(RAIL_ERR_ARGUMENT,
				 "window %u is not this domain's, or has been destroyed already",
				 window);
	rma_flush_all(rma);
	close_window(rma, window);
	return 0;
}
