/* Control thread. Opening blocks, and so comes before the daemon serves anyone. */
#include "daemon/rails/rails.h"

#include <ifaddrs.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/capability.h>

#include "base/log.h"
#include "daemon/config_rails.h"
#include "daemon/io/system.h"
#include "daemon/rails/claims.h"

#define BUFFERS_HOLDER "the daemon's buffers"
#define LEAST_JOB_PINNED_BYTES (32 * MIB) /* for auto to prefer a fabric */

/* For a wildcard, the interface that peers are told of first. */
static void find_interface(const struct address *rail, char name[NAME_BYTES])
{
	struct address address = *rail;
	struct ifaddrs *entries;

	if (address_is_wildcard(rail))
		address_list_external(&address, 1);
	text_copy(name, NAME_BYTES,
		  address_is_loopback(&address) || address_is_wildcard(&address) ? "lo" : "");
	if (*name || getifaddrs(&entries) < 0)
		return;
	for (const struct ifaddrs *at = entries; at && !*name; at = at->ifa_next) {
		struct address own =
			at->ifa_addr ? address_from_socket(at->ifa_addr) : (struct address){ 0 };

		if (own.version == address.version &&
		    !memcmp(own.bytes, address.bytes, sizeof(own.bytes)))
			text_copy(name, NAME_BYTES, at->ifa_name);
	}
	*strchrnul(name, ':') = '\0'; /* an address's label, as in eth0:1 */
	freeifaddrs(entries);
}

/* ---- NICs ---- */

struct nic *rails_find_nic(const struct rails *rails, const char *name)
{
	for (uint32_t i = 0; i < rails->nic_count; i++)
		if (!strcmp(rails->nics[i].name, name))
			return &rails->nics[i];
	return NULL;
}

/* A device's ports share its QPs, and so one record, which shows the first that is active. */
static struct nic *get_nic(struct rails *rails, struct event_loop *loop,
			   const struct nic_port *port)
{
	const struct config *config = rails->config;
	struct nic *nic = rails_find_nic(rails, port->device);

	if (nic) {
		if (!nic_port_is_active(&nic->port) && nic_port_is_active(port))
			nic->port = *port;
		return nic;
	}
	nic = &rails->nics[rails->nic_count++];
	text_copy(nic->name, sizeof(nic->name), port->device);
	nic->port = *port;
	nic->model = config->lease_model     ? config->lease_model
		     : port->kind == NIC_EFA ? LEASE_MODEL_EFA
					     : LEASE_MODEL_VERBS;
	nic->counters_per_link_qp = config->costs[nic->model].link_qp_counters;
	nic->memlock_share = UNLIMITED;
	budget_init(&nic->qps, "queue pairs", "budget.qps", 0);
	budget_init(&nic->counters, "hardware counters", "budget.counters", 0);
	budget_init(&nic->pinned, "pinned bytes", "budget.pinned", 0);
	claims_init(nic, loop);
	return nic;
}

/* Raises the limit as far as it goes. UINT64_MAX if none applies. */
static uint64_t memlock_limit(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct rlimit limit = { RLIM_INFINITY, RLIM_INFINITY };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_MEMLOCK, &limit);
	syscall(SYS_capget, &header, held);
	return held[0].effective & CAP_TO_MASK(CAP_IPC_LOCK) ? UINT64_MAX : limit.rlim_cur;
}

/* The kernel counts every device's registrations against one limit, so the NICs share it. */
static void share_memlock(struct rails *rails, const struct rail_choice *choices)
{
	struct nic *pinning[MAX_RAILS];
	uint32_t count = 0;

	for (uint32_t rail = 0; rail < rails->count; rail++) {
		uint32_t at = 0;

		if (choices[rail].transport == TRANSPORT_TCP || !choices[rail].port)
			continue;
		while (at < count && pinning[at] != rails->all[rail].nic)
			at++;
		if (at == count)
			pinning[count++] = rails->all[rail].nic;
	}
	for (uint32_t i = 0; i < count; i++)
		pinning[i]->memlock_share = memlock_limit() / count;
}

/* ---- Fabrics ---- */

static int check_fits(struct budget *budget, uint64_t amount, struct fault *fault)
{
	struct charge trial = { 0 };
	int r = charge_take(&trial, budget, amount, BUFFERS_HOLDER, fault);

	charge_refund(&trial);
	return r;
}

static int charge_fabric(struct rail *rail, struct fault *fault)
{
	const struct fabric *fabric = rail->fabric;
	struct nic *nic = rail->nic;

	if (check_fits(&nic->qps, fabric->qp_cost, fault) < 0 ||
	    check_fits(&nic->counters, (uint64_t)fabric->qp_cost * nic->counters_per_link_qp,
		       fault) < 0 ||
	    check_fits(&nic->pinned, fabric->own_pinned_bytes + fabric->conn_pinned_bytes, fault) <
		    0)
		return fault->code;
	return charge_take(&rail->buffers, &nic->pinned, fabric->own_pinned_bytes, BUFFERS_HOLDER,
			   fault);
}

static void close_fabric(struct rail *rail)
{
	if (rail->fabric)
		rail->fabric->ops->close(rail->fabric);
	rail->fabric = NULL;
	charge_refund(&rail->buffers);
}

/* With less, large operations would be refused where TCP carries them. */
static int check_room_for_jobs(const struct rail *rail, struct fault *fault)
{
	const struct budget *pinned = &rail->nic->pinned;

	if (pinned->limit - pinned->used >= LEAST_JOB_PINNED_BYTES)
		return 0;
	return fault_set(fault, -ENOMEM,
			 "%s may pin %" PRIu64 " KiB, and %s needs %" PRIu64
			 " KiB to carry large operations; raise %s, or set link.transport=%s",
			 rail->nic->name, pinned->limit / KIB, rail->fabric->ops->name,
			 div_round_up(pinned->used + LEAST_JOB_PINNED_BYTES, KIB), pinned->setting,
			 rail->fabric->ops->name);
}

static int open_fabric(struct rail *rail, const struct rail_choice *choice,
		       const struct config *config, struct fault *fault)
{
	const struct fabric_ops *ops =
		choice->transport == TRANSPORT_VERBS ? &verbs_fabric : &ofi_fabric;
	struct fabric_spec spec = {
		.provider = *config->provider ? config->provider : NULL,
		.address = choice->address,
		.most_conns = (uint32_t)config->max_qps,
		.wants_devices = config->gpu_direct && config_wants_gpus(config),
		.lane = { (uint8_t)config->traffic_class, (uint8_t)config->service_level,
			  (uint16_t)config->pkey_index },
	};
	struct fault cause = { 0 };
	int r;

	if (choice->port) {
		spec.device = choice->port->device;
		spec.port = choice->port->number;
		if (!spec.provider && choice->port->kind == NIC_EFA)
			spec.provider = "efa";
		/* An address that is not the port's must not pick its GID. */
		if (!choice->port_has_address)
			memset(spec.address.bytes, 0, sizeof(spec.address.bytes));
	}
	r = ops->open(&spec, &rail->fabric, &cause);
	if (r < 0) {
		rail->fabric = NULL;
		return fault_set(fault, r, "%s does not open on %s: %s", ops->name, rail->nic->name,
				 cause.text);
	}
	r = charge_fabric(rail, &cause);
	if (r == 0)
		return 0;
	close_fabric(rail);
	return fault_set(fault, r, "one %s connection on %s is %s", ops->name, rail->nic->name,
			 cause.text);
}

static int equip(struct rails *rails, uint32_t index, struct rail_choice *choice,
		 struct rail_card *offer, struct fault *fault)
{
	const struct config *config = rails->config;
	bool insists = strcmp(config->transport, "auto") != 0;
	struct rail *rail = &rails->all[index];
	struct fault cause = { 0 };

	text_copy(rail->reason, sizeof(rail->reason), choice->reason);
	if (choice->transport != TRANSPORT_TCP && open_fabric(rail, choice, config, &cause) < 0) {
		/* A budget that somebody set too low is a mistake to mend, even under auto. */
		if (insists || (cause.code == FAULT_LIMIT && !strstr(cause.text, MEMLOCK_SETTING)))
			return fault_set(fault, cause.code, "rail %u (link.transport is %s): %s",
					 index, config->transport, cause.text);
	} else if (rail->fabric && !insists && check_room_for_jobs(rail, &cause) < 0) {
		close_fabric(rail);
	}
	if (choice->transport != TRANSPORT_TCP && !rail->fabric) {
		text_copy(rail->reason, sizeof(rail->reason), cause.text);
		choice->transport = TRANSPORT_TCP;
		choice->is_setback = true;
	}
	if (choice->is_setback)
		log_warning("rail %u has only TCP: %s", index, rail->reason);
	*offer = (struct rail_card){
		.transport = (uint8_t)choice->transport,
		.insists = insists,
		.thread = (uint8_t)rail->thread,
	};
	if (!rail->fabric)
		return 0;
	text_copy(offer->provider, sizeof(offer->provider), rail->fabric->provider);
	log_info("rail %u has %s (%s) on %s", index, rail->fabric->ops->name, offer->provider,
		 rail->nic->name);
	return 0;
}

/* ---- Threads ---- */

static int check_pin_lists(const struct rails *rails, struct fault *fault)
{
	cpu_set_t cpus;

	for (uint32_t thread = 0; thread < rails->config->pin_count; thread++)
		if (!rails_cpus_of_thread(rails, thread, &cpus))
			return fault_set(fault, -EINVAL,
					 "the daemon may run on none of the CPUs that engine.pin "
					 "lists for thread %u; change the list, or the daemon's "
					 "affinity or cpuset",
					 thread);
	for (uint32_t thread = 0; rails->config->pin_near_nics && thread < rails->config->threads;
	     thread++)
		if (!rails_cpus_of_thread(rails, thread, &cpus))
			log_warning("thread %u is not pinned: no CPU that the daemon may run on is "
				    "known to be near a NIC of its rails",
				    thread);
	return 0;
}

bool rails_cpus_of_thread(const struct rails *rails, uint32_t thread, cpu_set_t *cpus)
{
	const struct config *config = rails->config;

	CPU_ZERO(cpus);
	if (thread < config->pin_count)
		*cpus = config->pin_cpus[thread];
	for (uint32_t rail = 0; config->pin_near_nics && rail < rails->count; rail++)
		if (rails->all[rail].thread == thread)
			CPU_OR(cpus, cpus, &rails->all[rail].port.near_cpus);
	CPU_AND(cpus, cpus, &rails->allowed_cpus);
	return CPU_COUNT(cpus) > 0;
}

/* ---- The whole ---- */

static int open_all(struct rails *rails, struct event_loop *loop, const struct inventory *inventory,
		    struct node_card *card, struct fault *fault)
{
	const struct config *config = rails->config;
	struct rail_choice choices[MAX_RAILS] = { 0 };
	int r;

	for (uint32_t index = 0; index < card->rail_count; index++) {
		choices[index].address = card->rails[index];
		find_interface(&card->rails[index], choices[index].interface);
	}
	r = rails_choose(choices, card->rail_count, config, inventory, fault);
	if (r < 0)
		return r;
	rails->nics = calloc(inventory->count + MAX_RAILS, sizeof(*rails->nics));
	if (!rails->nics)
		return system_fault(fault, -ENOMEM, "list its NICs");
	/* Jobs lease NICs that no rail uses, too. */
	for (uint32_t i = 0; i < inventory->count; i++)
		get_nic(rails, loop, &inventory->ports[i]);
	for (; rails->count < card->rail_count; rails->count++) {
		const struct rail_choice *choice = &choices[rails->count];
		struct rail *rail = &rails->all[rails->count];

		if (choice->port)
			rail->port = *choice->port;
		else
			discover_interface(&rail->port, config->sysfs,
					   *choice->interface ? choice->interface : "unknown");
		text_copy(rail->interface, sizeof(rail->interface), choice->interface);
		rail->nic = get_nic(rails, loop, &rail->port);
		rail->thread = config->rail_thread_count ? config->rail_threads[rails->count]
							 : rails->count % config->threads;
	}
	share_memlock(rails, choices);
	rails_set_budgets(rails, config);
	for (uint32_t index = 0; r == 0 && index < rails->count; index++)
		r = equip(rails, index, &choices[index], &card->offers[index], fault);
	return r < 0 ? r : check_pin_lists(rails, fault);
}

int rails_open(struct rails *rails, struct event_loop *loop, const struct config *config,
	       struct node_card *card, struct fault *fault)
{
	struct inventory inventory;

	*rails = (struct rails){ .config = config };
	sched_getaffinity(0, sizeof(rails->allowed_cpus), &rails->allowed_cpus);
	discover_rdma(&inventory, config->sysfs);
	return open_all(rails, loop, &inventory, card, fault);
}

void rails_close(struct rails *rails)
{
	while (rails->count)
		close_fabric(&rails->all[--rails->count]);
	while (rails->nic_count)
		timer_cancel(&rails->nics[--rails->nic_count].settle);
	free(rails->nics);
	rails->nics = NULL;
}

void rails_refresh(struct rails *rails)
{
	for (uint32_t i = 0; i < rails->count; i++)
		nic_port_refresh(&rails->all[i].port, rails->config->sysfs);
	for (uint32_t i = 0; i < rails->nic_count; i++)
		nic_port_refresh(&rails->nics[i].port, rails->config->sysfs);
}
