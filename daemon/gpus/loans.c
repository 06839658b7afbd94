#include "daemon/gpus/loans.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "daemon/clients/allocation_state.h"
#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/service/drain.h"
#include "daemon/status/journal.h"
#include "daemon/tenants/registry.h"

/* A site that is refused asks again every few seconds. */
#define QUIET_NS (60 * NS_PER_S)

struct loan {
	struct list node;
	struct daemon *daemon;
	uint64_t site;
	uint32_t gpu;
	struct charge charge;
	struct device_memory *memory;
	bool is_pending; /* the worker has the memory */
	bool is_recalled;
};

static void tell(const struct site_record *site, struct gpu_news news)
{
	member_record_command(site->members,
			      &(struct engine_command){ .kind = ENGINE_GPU_NEWS, .news = &news });
}

static void loan_free(struct loan *loan)
{
	if (loan->memory)
		device_memory_free(loan->memory);
	charge_refund(&loan->charge);
	list_remove(&loan->node);
	free(loan);
}

static bool is_member(const struct site_record *site, const struct client *client)
{
	for (uint32_t local = 0; local < site->member_count; local++)
		if (site->members[local].client == client)
			return true;
	return false;
}

/* A GPU is idle unless a process outside the site has given the daemon memory on it. */
static bool is_idle(const struct site_record *site, uint32_t gpu)
{
	list_for_each(client, &site->daemon->clients.attached, struct client, node) {
		if (!client->gpu_memory_bytes || is_member(site, client))
			continue;
		list_for_each(allocation, &client->allocations, struct allocation, node)
			if (allocation->device && !allocation->is_pending &&
			    allocation->device->home.gpu == gpu)
				return false;
	}
	return true;
}

static bool is_willing(const struct daemon *daemon)
{
	return daemon->tenants->in_force.relay && !drain_is_on(daemon);
}

/* The cause may name other communicators, so only operators see it. */
static void refuse(const struct site_record *site, uint32_t gpu, const struct fault *cause)
{
	struct journal_entry entry = { .kind = "relay_refused",
				       .has_owner = true,
				       .owner.uid = NO_UID };
	struct gpus *gpus = site->daemon->gpus;

	tell(site, (struct gpu_news){ .kind = GPU_NEWS_REFUSED, .gpus = BIT(gpu) });
	if (!cause)
		return;
	site->daemon->relays.refusals++;
	if (clock_now_ns() < gpus->quiet_until_ns)
		return;
	gpus->quiet_until_ns = clock_now_ns() + QUIET_NS;
	fault_set(&entry.what, 0, "GPU %u cannot relay for communicator %s: %s", gpu, site->name,
		  cause->text);
	log_warning("%s", entry.what.text);
	journal_record(site->daemon, &entry);
}

static void on_mapped(void *context)
{
	struct loan *loan = context;
	const struct site_record *site = map_get(&loan->daemon->sites.by_key, loan->site);
	const struct device_memory *memory = loan->memory;

	loan->is_pending = false;
	if (site && !memory->fault.code && is_willing(loan->daemon) && is_idle(site, loan->gpu)) {
		tell(site, (struct gpu_news){ .kind = GPU_NEWS_LENT,
					      .gpus = BIT(loan->gpu),
					      .buffer = memory->mapping.address,
					      .reach = memory->home.reach });
		return;
	}
	if (site)
		refuse(site, loan->gpu, memory->fault.code ? &memory->fault : NULL);
	loan_free(loan);
}

static int begin_loan(const struct site_record *site, uint32_t gpu, struct fault *fault)
{
	struct daemon *daemon = site->daemon;
	struct loan *loan = calloc(1, sizeof(*loan));
	char holder[HOLDER_BYTES];
	int r;

	if (!loan)
		return system_fault(fault, -ENOMEM, "lend it");
	snprintf(holder, sizeof(holder), "%s (id %016" PRIx64 ")", site->name,
		 site->key & ~SITE_INDEX_MASK);
	r = charge_take(&loan->charge, &daemon->ledger.relay_memory, GPU_PACKING_BYTES, holder,
			fault);
	loan->memory = r < 0 ? NULL : device_memory_new(daemon->gpus);
	if (!loan->memory) {
		loan_free(loan);
		return r < 0 ? r : system_fault(fault, -ENOMEM, "lend it");
	}
	loan->daemon = daemon;
	loan->site = site->key;
	loan->gpu = gpu;
	loan->is_pending = true;
	loan->memory->home.gpu = (uint8_t)gpu;
	loan->memory->bytes = GPU_PACKING_BYTES;
	loan->memory->is_private = true;
	list_append(&daemon->gpus->loans, &loan->node);
	device_memory_map(loan->memory, on_mapped, loan);
	return 0;
}

static void end_loans(const struct site_record *site, uint64_t gpus)
{
	list_for_each_safe(loan, &site->daemon->gpus->loans, struct loan, node)
		if (loan->site == site->key && gpus & BIT(loan->gpu) && !loan->is_pending)
			loan_free(loan);
}

void loans_take_need(const struct site_record *site, const struct engine_event *event)
{
	uint64_t gpus = event->gpu_need.gpus;
	uint32_t gpu = (uint32_t)__builtin_ctzll(gpus);
	struct gpu_wiring wiring;
	struct fault fault;

	switch (event->gpu_need.kind) {
	case GPU_NEED_WIRING:
		gpu_links_select(site->daemon, gpus, &wiring);
		tell(site,
		     (struct gpu_news){ .kind = GPU_NEWS_WIRING, .gpus = gpus, .wiring = &wiring });
		break;
	case GPU_NEED_LOAN:
		if (!is_willing(site->daemon) || !is_idle(site, gpu))
			refuse(site, gpu, NULL);
		else if (begin_loan(site, gpu, &fault) < 0)
			refuse(site, gpu, &fault);
		break;
	case GPU_NEED_NO_MORE:
		end_loans(site, gpus);
		break;
	}
}

void loans_end(const struct site_record *site)
{
	end_loans(site, UINT64_MAX);
}

void loans_review(struct daemon *daemon, uint64_t claimed)
{
	if (!claimed && is_willing(daemon))
		return;
	list_for_each(loan, &daemon->gpus->loans, struct loan, node) {
		const struct site_record *site = map_get(&daemon->sites.by_key, loan->site);

		if (!site || loan->is_pending || loan->is_recalled)
			continue;
		loan->is_recalled = !is_willing(daemon) ||
				    (claimed & BIT(loan->gpu) && !is_idle(site, loan->gpu));
		if (loan->is_recalled)
			tell(site, (struct gpu_news){ .kind = GPU_NEWS_RECALLED,
						      .gpus = BIT(loan->gpu) });
	}
}

uint64_t loans_bytes_on(const struct daemon *daemon, uint32_t gpu)
{
	uint64_t bytes = 0;

	list_for_each(loan, &daemon->gpus->loans, struct loan, node)
		bytes += loan->gpu == gpu ? loan->charge.amount : 0;
	return bytes;
}

/* A pending one ends when the worker does, since its site has gone. */
void loans_fini(struct daemon *daemon)
{
	list_for_each_safe(loan, &daemon->gpus->loans, struct loan, node)
		if (!loan->is_pending)
			loan_free(loan);
}
