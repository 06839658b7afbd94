/* Allocations across a handover: their descriptors pass on, and are mapped again. */
#include <stdlib.h>

#include "daemon/clients/allocation_state.h"
#include "daemon/daemon.h"
#include "daemon/io/system.h"

static void keep_fields(struct allocation *allocation, uint64_t *charged, struct archive archive)
{
	archive_number(archive, "handle", &allocation->handle);
	archive_number(archive, "bytes", &allocation->bytes);
	archive_number(archive, "charged", charged);
	archive_number(archive, "is_given_up", &allocation->is_given_up);
	archive_fd(archive, "fd", &allocation->fd);
	if (allocation->device) {
		device_memory_keep(allocation->device, archive_enter(archive, "device"));
		archive_number(archive, "is_pending", &allocation->is_pending);
		archive_number(archive, "serial", &allocation->serial);
	}
	archive_bytes(archive, "borrowers", allocation->borrowers,
		      allocation->borrower_count * sizeof(*allocation->borrowers));
}

static void save(struct allocation *allocation, struct archive archive)
{
	keep_fields(allocation, &allocation->charge.node.amount, archive);
	list_for_each(exposure, &allocation->exposures, struct exposure, allocation_node) {
		struct archive item = archive_append(archive, "exposures");
		struct site_record *site = exposure->member->site;
		uint32_t local = (uint32_t)(exposure->member - site->members);

		archive_number(item, "site", &site->key);
		archive_number(item, "local", &local);
	}
}

static void load_exposure(struct allocation *allocation, struct archive archive)
{
	const struct site_record *site;
	uint32_t local = 0;
	uint64_t key = 0;

	archive_number(archive, "site", &key);
	archive_number(archive, "local", &local);
	site = map_get(&allocation->owner->daemon->sites.by_key, key);
	if (!site || local >= site->member_count)
		archive_fail(archive, -EPROTO, "the state has memory of a site that it lacks");
	else
		archive_check(archive, allocation_expose_to(allocation, &site->members[local]),
			      "give a communicator its memory");
}

/* Device memory that cannot be mapped fails only the operations that name it. */
static int map(struct allocation *allocation)
{
	if (!allocation->device)
		return shared_map(allocation->fd, allocation->bytes, &allocation->memory);
	device_memory_map_again(allocation->device);
	allocation->memory = allocation->device->mapping.address;
	return 0;
}

static bool map_again(struct allocation *allocation, struct archive archive)
{
	struct client *owner = allocation->owner;
	size_t borrowers = archive_length(archive, "borrowers") / sizeof(*allocation->borrowers);
	bool is_device = archive_exists(archive_enter(archive, "device"));
	uint64_t charged = 0;
	int r;

	allocation->device = is_device ? device_memory_new(owner->daemon->gpus) : NULL;
	allocation->borrowers = borrowers ? calloc(borrowers, sizeof(uint64_t)) : NULL;
	if ((borrowers && !allocation->borrowers) || (is_device && !allocation->device))
		return archive_check(archive, -ENOMEM, "keep a client's memory");
	allocation->borrower_count = borrowers;
	keep_fields(allocation, &charged, archive);
	if (!allotment_restore(&allocation->charge, &owner->tenancy, allocation_quota(allocation),
			       allocation_budget(allocation), charged, archive))
		return false;
	r = map(allocation);
	if (r == 0 && allocation->is_given_up)
		list_append(&owner->given_up, &allocation->node);
	else if (r == 0)
		r = allocation_enrol(allocation);
	return archive_check(archive, r, "map a client's memory");
}

static void load(struct client *client, struct archive archive)
{
	struct allocation *allocation = allocation_new(client);

	if (!allocation) {
		archive_check(archive, -ENOMEM, "keep a client's memory");
	} else if (!map_again(allocation, archive)) {
		allocation_free(allocation);
	} else {
		archive_for_each(item, archive, "exposures")
			load_exposure(allocation, item);
		allocation_free_if_unused(allocation);
	}
}

void allocations_keep(struct client *client, struct archive archive)
{
	archive_number(archive, "last_handle", &client->last_handle);
	if (archive_is_loading(archive)) {
		archive_for_each(item, archive, "allocations")
			load(client, item);
		return;
	}
	list_for_each(allocation, &client->allocations, struct allocation, node)
		save(allocation, archive_append(archive, "allocations"));
	/* Nobody waits for one of these that is pending: a site asks for its scratch again. */
	list_for_each(allocation, &client->given_up, struct allocation, node)
		if (!allocation->is_pending)
			save(allocation, archive_append(archive, "allocations"));
}

void allocations_resume(struct client *client)
{
	list_for_each(allocation, &client->given_up, struct allocation, node)
		allocation_withdraw(allocation);
	list_for_each_safe(allocation, &client->allocations, struct allocation, node)
		if (allocation->is_pending)
			allocation_answer(allocation);
}
