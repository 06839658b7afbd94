#include "daemon/clients/allocation.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "daemon/clients/allocation_state.h"
#include "daemon/clients/pins.h"
#include "daemon/daemon.h"
#include "daemon/io/system.h"

void allocation_free(struct allocation *allocation)
{
	list_remove(&allocation->node);
	pins_unmap(&allocation->pins, allocation->device ? NULL : allocation->memory,
		   allocation->bytes);
	if (allocation->device)
		device_memory_free(allocation->device);
	descriptor_close(&allocation->fd);
	allotment_refund(&allocation->charge);
	client_unref(allocation->owner);
	free(allocation->borrowers);
	free(allocation);
}

void allocation_free_if_unused(struct allocation *allocation)
{
	if (allocation->is_given_up && !allocation->is_pending &&
	    list_empty(&allocation->exposures))
		allocation_free(allocation);
}

/* Touching the mapping must never raise SIGBUS, as it would past the end of a file that has
 * shrunk, or in a hole that is punched into huge pages. Nor may a later seal keep the next daemon
 * from mapping it. Returns the file's size. */
static int64_t check_memfd(const struct control_fds *fds, uint64_t bytes, struct fault *fault)
{
	int seals = fds->count == 1 ? fcntl(fds->fds[0], F_GET_SEALS) : -1;
	struct statfs system;
	struct stat file;

	if (seals >= 0 && (fstatfs(fds->fds[0], &system) < 0 || fstat(fds->fds[0], &file) < 0))
		return system_fault(fault, -errno, "examine the memory");
	if (seals < 0 || ~seals & (F_SEAL_SHRINK | F_SEAL_SEAL) || system.f_type != TMPFS_MAGIC)
		return fault_set(
			fault, -EINVAL,
			"registered memory must be one memfd, of ordinary pages, that is "
			"sealed against shrinking (F_SEAL_SHRINK) and further seals (F_SEAL_SEAL)");
	if (!bytes || bytes > (uint64_t)file.st_size)
		return fault_set(fault, -EINVAL,
				 "cannot register %" PRIu64 " bytes of a memfd that has %jd", bytes,
				 (intmax_t)file.st_size);
	return file.st_size;
}

/* Handles count upwards, past the indexes in use, so each index's generation rises by itself. */
uint32_t allocation_next_handle(struct client *client)
{
	do
		client->last_handle = MAX(client->last_handle + 1, MAX_ALLOCATIONS);
	while (map_get(&client->allocation_by_index, handle_index(client->last_handle)));
	return client->last_handle;
}

struct allocation *allocation_new(struct client *client)
{
	struct allocation *allocation = malloc(sizeof(*allocation));

	if (!allocation)
		return NULL;
	*allocation = (struct allocation){ .owner = client_ref(client), .fd = -1 };
	list_init(&allocation->exposures);
	list_init(&allocation->pins);
	return allocation;
}

struct budget *allocation_budget(const struct allocation *allocation)
{
	struct ledger *ledger = &allocation->owner->daemon->ledger;

	return allocation->device ? &ledger->gpu_memory : &ledger->memory;
}

static uint64_t *owners_total(const struct allocation *allocation)
{
	struct client *owner = allocation->owner;

	return allocation->device ? &owner->gpu_memory_bytes : &owner->memory_bytes;
}

int allocation_check_room(const struct client *client, struct fault *fault)
{
	if (client->allocation_by_index.count < MAX_ALLOCATIONS)
		return 0;
	return fault_set(
		fault, FAULT_LIMIT,
		"a client may hold %u allocations; free some, or make fewer and larger ones",
		MAX_ALLOCATIONS);
}

int allocation_enrol(struct allocation *allocation)
{
	struct client *owner = allocation->owner;
	uint32_t index = handle_index(allocation->handle);
	int r = map_put(&owner->allocation_by_index, index, allocation);

	if (r < 0)
		return r;
	list_append(&owner->allocations, &allocation->node);
	*owners_total(allocation) += allocation->charge.node.amount;
	atomic_store(&owner->page->live[index], allocation->handle);
	return 0;
}

static int acquire(struct allocation *allocation, uint64_t file_bytes, struct fault *fault)
{
	struct client *client = allocation->owner;
	int r = allotment_take(&allocation->charge, &client->tenancy, QUOTA_MEMORY,
			       &client->daemon->ledger.memory, file_bytes, AUDIENCE_OWN_TENANT,
			       fault);

	if (r < 0)
		return r;
	r = descriptor_afford(allocation->fd);
	if (r == 0)
		r = shared_map(allocation->fd, allocation->bytes, &allocation->memory);
	if (r == 0)
		r = allocation_enrol(allocation);
	return r < 0 ? system_fault(fault, r, "map the memory") : 0;
}

int allocation_register(struct client *client, struct control_object *object,
			struct control_fds *fds, struct fault *fault)
{
	int64_t file_bytes = check_memfd(fds, object->bytes, fault);
	struct allocation *allocation;

	if (file_bytes < 0 || allocation_check_room(client, fault) < 0)
		return fault->code;
	allocation = allocation_new(client);
	if (!allocation)
		return system_fault(fault, -ENOMEM, "register the memory");
	allocation->handle = allocation_next_handle(client);
	allocation->fd = fds->fds[--fds->count];
	allocation->bytes = object->bytes;
	if (acquire(allocation, (uint64_t)file_bytes, fault) < 0) {
		allocation_free(allocation);
		return fault->code;
	}
	object->handle = allocation->handle;
	return 0;
}

static struct allocation *find(const struct client *client, uint32_t handle, struct fault *fault)
{
	struct allocation *allocation = map_get(&client->allocation_by_index, handle_index(handle));

	if (allocation && allocation->handle == handle && !allocation->is_pending)
		return allocation;
	fault_set(fault, -ENOENT, "pid %u has no allocation %#x; it may have been freed",
		  client->pid, handle);
	return NULL;
}

void allocation_withdraw(const struct allocation *allocation)
{
	list_for_each(exposure, &allocation->exposures, struct exposure, allocation_node)
		member_record_command(exposure->member, &(struct engine_command){
								.kind = ENGINE_WITHDRAW,
								.handle = allocation->handle,
							});
}

void allocation_give_up(struct allocation *allocation)
{
	struct client *owner = allocation->owner;
	uint32_t index = handle_index(allocation->handle);

	allocation_withdraw(allocation);
	/* A borrower that sees the new epoch finds the handle gone. */
	atomic_store(&owner->page->live[index], 0);
	for (size_t i = 0; i < allocation->borrower_count; i++) {
		const struct client *borrower =
			map_get(&owner->daemon->clients.by_id, allocation->borrowers[i]);

		if (borrower) {
			atomic_fetch_add(&borrower->page->unmap_epoch, 1);
			client_page_ring(borrower->page);
		}
	}
	*owners_total(allocation) -= allocation->charge.node.amount;
	map_remove(&owner->allocation_by_index, index);
	list_remove(&allocation->node);
	list_append(&owner->given_up, &allocation->node);
	allocation->is_given_up = true;
	allocation_free_if_unused(allocation);
}

int allocation_unregister(struct client *client, const struct control_object *object,
			  struct fault *fault)
{
	struct allocation *allocation = find(client, object->handle, fault);

	if (!allocation)
		return fault->code;
	allocation_give_up(allocation);
	return 0;
}

void allocations_abandon(struct client *client)
{
	list_for_each_safe(allocation, &client->allocations, struct allocation, node)
		allocation_give_up(allocation);
	map_clear(&client->allocation_by_index);
}

static bool is_exposed(const struct allocation *allocation, const struct member_record *member)
{
	list_for_each(exposure, &allocation->exposures, struct exposure, allocation_node)
		if (exposure->member == member)
			return true;
	return false;
}

int allocation_expose_to(struct allocation *allocation, const struct member_record *member)
{
	struct exposure *exposure = malloc(sizeof(*exposure));
	struct engine_command command = {
		.kind = ENGINE_EXPOSE,
		.handle = allocation->handle,
		.memory = allocation->memory,
		.bytes = allocation->bytes,
		.token = exposure,
		.home = allocation->device ? allocation->device->home : (struct device_home){ 0 },
	};
	int r = exposure ? member_record_command(member, &command) : -ENOMEM;

	if (r < 0) {
		free(exposure);
		return r;
	}
	*exposure = (struct exposure){ .allocation = allocation, .member = member };
	list_append(&allocation->exposures, &exposure->allocation_node);
	list_append(&member->site->exposures, &exposure->site_node);
	return 0;
}

int allocation_expose(struct client *client, const struct control_object *object,
		      struct fault *fault)
{
	const struct member_record *member = member_record_of_client(client, object, fault);
	struct allocation *allocation = member ? find(client, object->handle, fault) : NULL;
	int r;

	if (!allocation || is_exposed(allocation, member))
		return fault->code;
	r = allocation_expose_to(allocation, member);
	return r < 0 ? system_fault(fault, r, "give the communicator this memory") : 0;
}

static int note_borrower(struct allocation *allocation, uint64_t client)
{
	uint64_t *borrowers;

	for (size_t i = 0; i < allocation->borrower_count; i++)
		if (allocation->borrowers[i] == client)
			return 0;
	borrowers =
		reallocarray(allocation->borrowers, allocation->borrower_count + 1, sizeof(client));
	if (!borrowers)
		return -ENOMEM;
	borrowers[allocation->borrower_count++] = client;
	allocation->borrowers = borrowers;
	return 0;
}

int allocation_lend(struct client *client, struct control_object *object, struct fault *fault)
{
	const struct member_record *owner = member_record_beside_client(client, object, fault);
	struct allocation *allocation = owner ? find(owner->client, object->handle, fault) : NULL;

	if (!allocation)
		return fault->code;
	if (allocation->device)
		return fault_set(
			fault, -EPERM,
			"allocation %#x of rank %u is device memory, which only the daemon "
			"maps",
			object->handle, owner->rank);
	if (!is_exposed(allocation, owner))
		return fault_set(fault, -EPERM,
				 "rank %u has not used allocation %#x on this communicator",
				 owner->rank, object->handle);
	if (note_borrower(allocation, client->id) < 0)
		return system_fault(fault, -ENOMEM, "share the memory");
	object->bytes = allocation->bytes;
	return allocation->fd;
}

void exposure_pin(struct exposure *exposure, bool for_gpus)
{
	struct allocation *allocation = exposure->allocation;
	struct pin_request request = { allocation->memory, allocation->bytes, for_gpus,
				       allocation->device };

	pins_get(&allocation->pins, &request, allocation->owner, exposure->member->site);
}

void exposure_released(struct exposure *exposure)
{
	list_remove(&exposure->allocation_node);
	list_remove(&exposure->site_node);
	allocation_free_if_unused(exposure->allocation);
	free(exposure);
}

void exposures_released(struct list *exposures)
{
	list_for_each_safe(exposure, exposures, struct exposure, site_node)
		exposure_released(exposure);
}
