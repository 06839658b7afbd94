/* Shares allocations within a site, on first use: this rank's with the daemon, others' with it. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libclient/comm.h"

/* The lock is held meanwhile, so an abort waits for it. Giving up only leads to another try. */
#define MAP_PATIENCE_NS (400 * NS_PER_MS)

struct mapping {
	struct list node;
	char *base;
	uint64_t bytes;
	uint64_t ready_from, ready_to; /* the part whose pages have been entered */
	uint32_t member, handle;
};

static uint64_t mapping_key(uint32_t member, uint32_t handle)
{
	return (uint64_t)member << 32 | handle;
}

int mappings_expose(struct rail_comm *comm, const struct allocation *allocation)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds the handle itself. */
	void *handle = (void *)(uintptr_t)allocation->handle;
	struct control_request request;
	struct control_answer answer;

	if (map_get(&comm->exposed, handle_index(allocation->handle)) == handle)
		return 0;
	request = (struct control_request){ .kind = CONTROL_EXPOSE,
					    .object = { .site = comm->site_key,
							.local = comm->member.site.self,
							.handle = allocation->handle } };
	if (rpc_call(&comm->client->rpc, &request, -1, RPC_PATIENCE_NS, &answer, NULL, 0) < 0)
		return error_from(&answer.fault);
	if (map_put(&comm->exposed, handle_index(allocation->handle), handle) < 0)
		return error_from_errno(ENOMEM, "share memory");
	return 0;
}

static void unmap(struct rail_comm *comm, struct mapping *mapping)
{
	map_remove(&comm->mappings, mapping_key(mapping->member, mapping->handle));
	list_remove(&mapping->node);
	if (mapping->base)
		munmap(mapping->base, mapping->bytes);
	free(mapping);
}

static bool is_live(const struct rail_comm *comm, uint32_t member, uint32_t handle)
{
	const struct client_page *page = comm->pages[member];

	return page && atomic_load(&page->live[handle_index(handle)]) == handle;
}

static int fetch(struct rail_comm *comm, struct mapping *mapping)
{
	struct control_request request = { .kind = CONTROL_MAP_MEMORY,
					   .object = { .site = comm->site_key,
						       .local = mapping->member,
						       .handle = mapping->handle } };
	struct control_answer answer;
	struct control_fds fds;
	int r = rpc_call(&comm->client->rpc, &request, -1, MAP_PATIENCE_NS, &answer, &fds, 1);

	/* What became of the owner or the daemon is reported by those who watch for it. */
	if (r < 0)
		return r == -EMFILE ? r : -ESRCH;
	mapping->bytes = answer.object.bytes;
	r = map_and_close(fds.fds[0], mapping->bytes, (void **)&mapping->base);
	if (r >= 0)
		r = map_put(&comm->mappings, mapping_key(mapping->member, mapping->handle),
			    mapping);
	/* The helper unmaps it when it is freed, even if this rank makes no further call. */
	return r < 0 ? r : helper_start(comm->client);
}

static int find_or_map(struct rail_comm *comm, uint32_t member, uint32_t handle,
		       struct mapping **out)
{
	struct mapping *mapping = map_get(&comm->mappings, mapping_key(member, handle));
	int r;

	if (!mapping) {
		if (!is_live(comm, member, handle))
			return -ESRCH;
		mapping = calloc(1, sizeof(*mapping));
		if (!mapping)
			return -ENOMEM;
		*mapping = (struct mapping){ .member = member, .handle = handle };
		r = fetch(comm, mapping);
		if (r < 0) {
			unmap(comm, mapping);
			return r;
		}
		list_append(&comm->mapped, &mapping->node);
		/* It may have been freed meanwhile, and the sweep for that have passed. */
		comm->swept_epoch = atomic_load(&comm->client->page->unmap_epoch) - 1;
	}
	*out = mapping;
	return 0;
}

/* A rank claims other rounds each time, so it would go on taking faults for many operations. */
static void enter_pages(struct mapping *mapping, uint64_t from, uint64_t to)
{
	if (from >= mapping->ready_from && to <= mapping->ready_to)
		return;
	from -= from % (uint64_t)getpagesize();
	madvise(mapping->base + from, to - from, MADV_POPULATE_READ);
	mapping->ready_from = mapping->ready_to ? MIN(mapping->ready_from, from) : from;
	mapping->ready_to = MAX(mapping->ready_to, to);
}

int mappings_resolve(struct site *site, uint32_t member, const struct buffer_ref *buffer,
		     uint64_t bytes, char **address)
{
	struct mapping *mapping;
	int r = find_or_map(CONTAINER_OF(site, struct rail_comm, member.site), member,
			    buffer->handle, &mapping);

	if (r < 0)
		return r;
	if (buffer->offset > mapping->bytes || bytes > mapping->bytes - buffer->offset)
		return -EFAULT;
	enter_pages(mapping, buffer->offset, buffer->offset + bytes);
	*address = mapping->base + buffer->offset;
	return 0;
}

void mappings_sweep(struct rail_comm *comm, bool all)
{
	uint32_t epoch = atomic_load(&comm->client->page->unmap_epoch);
	bool swept = true;

	list_for_each_safe(mapping, &comm->mapped, struct mapping, node) {
		if (!all && is_live(comm, mapping->member, mapping->handle))
			continue;
		if (all || !member_uses(&comm->member, mapping->base, mapping->bytes))
			unmap(comm, mapping);
		else
			swept = false;
	}
	if (swept)
		comm->swept_epoch = epoch;
}
