#include "daemon/clients/pins.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/daemon.h"
#include "daemon/gpus/device_memory.h"
#include "daemon/io/system.h"
#include "daemon/rails/claims.h"

struct waiter {
	struct list node;
	uint64_t site;
	uint32_t thread;
};

/* The pins of one mapping may be undone by two workers. The last unmaps it. */
struct parting {
	_Atomic uint32_t pins;
	void *memory;
	uint64_t bytes;
};

struct pin {
	struct daemon *daemon;
	struct list node; /* unlinked once it is of no more use */
	struct transport_memory memory;
	bool for_gpus;
	struct device_span span; /* with a dma-buf of its own until `make` has run, or else -1 */
	struct charge charges[MAX_RAILS];
	struct allotment quota; /* counts the bytes once, however many NICs have them */
	struct list waiters;
	bool ready;

	/* The worker runs `undo` after `make`, and may have both at once. */
	struct work make, undo;
	uint32_t pinned_rails;
	struct fault fault;
	struct parting *parting; /* or NULL */
};

static struct worker *worker_of(const struct pin *pin)
{
	return pin->for_gpus ? pin->daemon->gpus->worker : pin->daemon->worker;
}

/* The site may have gone, and then its engine ignores this. */
static void answer(struct daemon *daemon, const struct waiter *waiter,
		   const struct pin_request *request, const struct transport_memory *memory,
		   const struct fault *fault)
{
	struct engine_command command = {
		.kind = ENGINE_PINNED,
		.site = waiter->site,
		.memory = request->base,
		.bytes = request->bytes,
		.for_gpus = request->for_gpus,
		.pinned = memory,
		.fault = fault,
	};

	proxies_command(&daemon->proxies, waiter->thread, &command);
}

static int pin_on_rail(struct pin *pin, struct fabric *fabric, struct transport_pin *on_rail)
{
	if (pin->span.dmabuf >= 0)
		return fabric->ops->pin_device(fabric, &pin->span, on_rail, &pin->fault);
	return fabric->ops->pin(fabric, pin->memory.base, pin->memory.bytes, on_rail, &pin->fault);
}

static void run_make(struct work *work)
{
	struct pin *pin = CONTAINER_OF(work, struct pin, make);
	const struct rails *rails = &pin->daemon->rails;

	if (pin->for_gpus) {
		gpu_set_pin(&pin->daemon->gpus->set, pin->memory.base, pin->memory.bytes,
			    &pin->fault);
		return;
	}
	for (uint32_t rail = 0; rail < rails->count && !pin->fault.code; rail++)
		if (rails->all[rail].fabric &&
		    pin_on_rail(pin, rails->all[rail].fabric, &pin->memory.rails[rail]) == 0)
			pin->pinned_rails |= BIT(rail);
	descriptor_close(&pin->span.dmabuf);
}

static void run_undo(struct work *work)
{
	struct pin *pin = CONTAINER_OF(work, struct pin, undo);

	for_each_bit(rail, pin->pinned_rails) {
		struct fabric *fabric = pin->daemon->rails.all[rail].fabric;

		fabric->ops->unpin(fabric, &pin->memory.rails[rail]);
	}
	if (pin->for_gpus && !pin->fault.code)
		gpu_set_unpin(&pin->daemon->gpus->set, pin->memory.base);
	if (pin->parting && atomic_fetch_sub(&pin->parting->pins, 1) == 1) {
		munmap(pin->parting->memory, pin->parting->bytes);
		free(pin->parting);
	}
}

static void on_undone(struct work *work)
{
	free(CONTAINER_OF(work, struct pin, undo));
}

static void refund(struct pin *pin)
{
	for (uint32_t rail = 0; rail < MAX_RAILS; rail++)
		charge_refund(&pin->charges[rail]);
	allotment_refund(&pin->quota);
}

/* The refund need not wait: the worker undoes this pin before it makes another. */
static void drop(struct pin *pin)
{
	list_remove(&pin->node);
	refund(pin);
	pin->undo = (struct work){ .run = run_undo, .done = on_undone };
	worker_submit(worker_of(pin), &pin->undo);
}

static void on_made(struct work *work)
{
	struct pin *pin = CONTAINER_OF(work, struct pin, make);
	struct pin_request request = { pin->memory.base, pin->memory.bytes, pin->for_gpus, NULL };
	bool wanted = list_linked(&pin->node);

	pin->ready = !pin->fault.code;
	list_for_each_safe(waiter, &pin->waiters, struct waiter, node) {
		if (wanted)
			answer(pin->daemon, waiter, &request, pin->ready ? &pin->memory : NULL,
			       &pin->fault);
		free(waiter);
	}
	if (wanted && !pin->ready)
		drop(pin);
}

static int charge_rail(struct charge *charge, const struct rail *rail, uint64_t bytes,
		       const struct client *owner, struct fault *fault)
{
	uint64_t reserve = claims_pinned_reserve(rail->nic, rail->fabric->conn_pinned_bytes);
	struct budget *budget = &rail->nic->pinned;
	int r = owner ? charge_take_for(charge, budget, bytes, &owner->tenancy.holder, NULL, fault)
		      : charge_take(charge, budget, bytes, "relays' buffers", fault);

	if (r == 0 && budget_room(budget) < reserve) {
		charge_refund(charge);
		r = budget_refuse(budget, bytes + reserve, NULL, fault);
		fault_append(fault, " (%" PRIu64 " of the need is kept for links)", reserve);
	}
	return r;
}

/* Rails that share a NIC register the memory with it once each, and each registration counts. */
static int charge(struct pin *pin, const struct client *owner, struct fault *fault)
{
	const struct rails *rails = &pin->daemon->rails;
	int r = 0;

	for (uint32_t rail = 0; r == 0 && !pin->for_gpus && rail < rails->count; rail++)
		if (rails->all[rail].fabric)
			r = charge_rail(&pin->charges[rail], &rails->all[rail], pin->memory.bytes,
					owner, fault);
	if (r == 0 && owner)
		r = allotment_take(&pin->quota, &owner->tenancy, QUOTA_PINNED, NULL,
				   pin->memory.bytes, AUDIENCE_ANYONE, fault);
	if (r < 0)
		refund(pin);
	if (r < 0 && owner)
		tenancy_record_failure(&owner->tenancy, pin->daemon, "pin_refused", fault);
	return r;
}

/* Such memory locks no page of the host's, and was charged when it was mapped. */
static int take_dmabuf(struct pin *pin, const struct device_memory *device, struct fault *fault)
{
	pin->memory.near_rails = gpus_near_rails(device->gpus, device->home.gpu);
	pin->span = (struct device_span){ pin->memory.base, pin->memory.bytes,
					  fcntl(device->dmabuf, F_DUPFD_CLOEXEC, 0),
					  device->mapping.gpu->device };
	return pin->span.dmabuf < 0 ? system_fault(fault, -errno, "register device memory") : 0;
}

static struct pin *find_or_make(struct daemon *daemon, struct list *pins,
				const struct pin_request *request, const struct client *owner,
				struct fault *fault)
{
	struct pin *made;

	list_for_each(pin, pins, struct pin, node)
		if (pin->memory.base == request->base && pin->memory.bytes == request->bytes &&
		    pin->for_gpus == request->for_gpus)
			return pin;
	made = calloc(1, sizeof(*made));
	if (!made)
		return NULL;
	made->daemon = daemon;
	made->memory = (struct transport_memory){ .base = request->base, .bytes = request->bytes };
	made->for_gpus = request->for_gpus;
	made->span.dmabuf = -1;
	if ((request->device ? take_dmabuf(made, request->device, fault)
			     : charge(made, owner, fault)) < 0) {
		free(made);
		return NULL;
	}
	list_init(&made->waiters);
	list_append(pins, &made->node);
	made->make = (struct work){ .run = run_make, .done = on_made };
	worker_submit(worker_of(made), &made->make);
	return made;
}

static void get(struct daemon *daemon, struct list *pins, const struct pin_request *request,
		const struct client *owner, const struct waiter *asker)
{
	struct fault fault = { 0 };
	struct pin *pin = find_or_make(daemon, pins, request, owner, &fault);
	struct waiter *waiter = pin && !pin->ready ? malloc(sizeof(*waiter)) : NULL;

	if (waiter) {
		*waiter = *asker;
		list_append(&pin->waiters, &waiter->node);
	} else if (pin && pin->ready) {
		answer(daemon, asker, request, &pin->memory, NULL);
	} else {
		if (!fault.code)
			system_fault(&fault, -ENOMEM, "register memory");
		answer(daemon, asker, request, NULL, &fault);
	}
}

void pins_get(struct list *pins, const struct pin_request *request, const struct client *owner,
	      const struct site_record *site)
{
	get(site->daemon, pins, request, owner,
	    &(struct waiter){ .site = site->key, .thread = site->thread });
}

void pins_get_own(struct daemon *daemon, struct list *pins, const struct pin_request *request,
		  uint64_t site, uint32_t thread)
{
	get(daemon, pins, request, NULL, &(struct waiter){ .site = site, .thread = thread });
}

void pins_unmap(struct list *pins, void *memory, uint64_t bytes)
{
	/* Without this the mapping is leaked, which is safer than ending it too soon. */
	struct parting *parting = memory && !list_empty(pins) ? calloc(1, sizeof(*parting)) : NULL;

	if (memory && list_empty(pins))
		munmap(memory, bytes);
	if (parting) {
		parting->memory = memory;
		parting->bytes = bytes;
		list_for_each(pin, pins, struct pin, node) {
			pin->parting = parting;
			parting->pins++;
		}
	}
	list_for_each_safe(pin, pins, struct pin, node)
		drop(pin);
}
