/* Allocations in device memory, which the GPUs' worker maps: clients', and sites' scratch. */
#include <string.h>

#include "daemon/clients/allocation_state.h"
#include "daemon/daemon.h"
#include "daemon/gpus/loans.h"
#include "daemon/io/system.h"
#include "plan/signature.h"

/* Charged, and not yet mapped. NULL with a fault. */
static struct allocation *charge_new(struct client *owner, uint64_t bytes, struct fault *fault)
{
	struct allocation *allocation = allocation_new(owner);

	if (allocation)
		allocation->device = device_memory_new(owner->daemon->gpus);
	if (!allocation || !allocation->device) {
		system_fault(fault, -ENOMEM, "register the memory");
	} else if (allotment_take(&allocation->charge, &owner->tenancy, QUOTA_GPU_MEMORY,
				  allocation_budget(allocation), bytes, AUDIENCE_OWN_TENANT,
				  fault) == 0) {
		allocation->bytes = allocation->device->bytes = bytes;
		allocation->is_pending = true;
		return allocation;
	}
	if (allocation)
		allocation_free(allocation);
	return NULL;
}

void allocation_answer(void *context)
{
	struct allocation *allocation = context;
	struct control_answer answer = {
		.serial = allocation->serial,
		.fault = allocation->device->fault,
		.object = { .bytes = allocation->bytes, .handle = allocation->handle },
	};

	allocation->is_pending = false;
	allocation->memory = allocation->device->mapping.address;
	if (!answer.fault.code)
		loans_review(allocation->owner->daemon, BIT(allocation->device->home.gpu));
	client_answer(allocation->owner, &answer, NULL);
	if (allocation->is_given_up)
		allocation_free_if_unused(allocation);
	else if (answer.fault.code)
		allocation_give_up(allocation);
}

int allocation_register_device(struct client *client, uint32_t serial,
			       const struct control_device_memory *request, struct control_fds *fds,
			       struct fault *fault)
{
	uint64_t bytes = request->object.bytes;
	struct allocation *allocation;
	struct device_memory *device;
	int r;

	if (!fds->count || fds->count > 2 || !bytes || bytes > MAX_BUFFER_BYTES)
		return fault_set(
			fault, -EINVAL,
			"device memory is 1 byte to 1 TiB, and comes as the descriptor of a "
			"VMM allocation and perhaps that of its dma-buf");
	if (allocation_check_room(client, fault) < 0)
		return fault->code;
	allocation = charge_new(client, bytes, fault);
	if (!allocation)
		return fault->code;
	allocation->handle = allocation_next_handle(client);
	allocation->serial = serial;
	device = allocation->device;
	device->fd = fds->fds[0];
	device->dmabuf = fds->count > 1 ? fds->fds[1] : -1;
	fds->count = 0;
	memcpy(device->uuid.bytes, request->gpu, sizeof(device->uuid.bytes));
	r = descriptor_afford(MAX(device->fd, device->dmabuf));
	if (r == 0)
		r = allocation_enrol(allocation);
	if (r < 0) {
		allocation_free(allocation);
		return system_fault(fault, r, "map the memory");
	}
	device_memory_map(device, allocation_answer, allocation);
	return 0;
}

static void refuse_scratch(const struct site_record *site, const struct fault *cause)
{
	struct fault fault;

	fault_set(&fault, cause->code, "it has no scratch on the GPU: %s", cause->text);
	member_record_command(
		site->members,
		&(struct engine_command){ .kind = ENGINE_REFUSE_SCRATCH, .fault = &fault });
}

static void give_scratch(void *context)
{
	struct allocation *allocation = context;
	struct fault *fault = &allocation->device->fault;
	const struct site_record *site =
		map_get(&allocation->owner->daemon->sites.by_key, allocation->scratch_site);

	allocation->is_pending = false;
	allocation->memory = allocation->device->mapping.address;
	allocation->bytes = allocation->device->bytes;
	if (site && !fault->code && allocation_expose_to(allocation, site->members) < 0)
		system_fault(fault, -ENOMEM, "keep it");
	if (site && fault->code)
		refuse_scratch(site, fault);
	allocation_free_if_unused(allocation);
}

/* No client has it, so it counts as given up, and lasts until the site releases it. */
void allocation_make_scratch(const struct site_record *site, uint32_t gpu, uint64_t bytes)
{
	struct client *owner = site->members[0].client;
	struct fault fault;
	struct allocation *allocation = charge_new(owner, bytes, &fault);

	if (!allocation) {
		refuse_scratch(site, &fault);
		return;
	}
	allocation->handle = SCRATCH_HANDLE;
	allocation->is_given_up = true;
	allocation->scratch_site = site->key;
	allocation->device->home.gpu = (uint8_t)gpu;
	list_append(&owner->given_up, &allocation->node);
	device_memory_map(allocation->device, give_scratch, allocation);
}
