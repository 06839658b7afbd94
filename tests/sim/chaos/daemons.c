/* Starts, runs and stops the control threads, and audits their ledgers. */
#include "tests/sim/chaos/daemons.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/clients/join.h"
#include "daemon/config_table.h"
#include "daemon/peers/peer.h"
#include "daemon/rails/claims.h"
#include "daemon/tenants/registry.h"
#include "daemon/tenants/tenants.h"
#include "tests/sim/chaos/tally.h"

struct daemons daemons;
static struct config config;

static struct sim_daemon *self_of(void *daemon)
{
	return CONTAINER_OF(daemon, struct sim_daemon, daemon);
}

static void on_peer_lost(void *context, uint64_t node, const struct fault *fault)
{
	struct sim_daemon *self = self_of(context);

	sim_check(daemons.sim, daemon_of_id(node)->state == DAEMON_KILLED, "%s", fault->text);
	sim_apply(
		daemons.sim, self->index,
		&(struct engine_command){ .kind = ENGINE_PEER_LOST, .node = node, .fault = fault });
	membership_node_lost(&self->daemon.membership, node, fault, daemons.sim->now_ns);
}

static int attach_link(void *daemon, const struct engine_command *command, UNUSED int read_fd,
		       UNUSED int write_fd)
{
	tell("n%u has rail %u to n%u, in epoch %u", self_of(daemon)->index, command->rail,
	     daemon_of_id(command->node)->index, command->epoch);
	return sim_apply(daemons.sim, self_of(daemon)->index, command);
}

static void on_released(struct fabric_conn *conn)
{
	events_push(conn->fabric->owner, &(struct engine_event){ .kind = ENGINE_EVENT_CONN_RELEASED,
								 .token = conn->token });
}

static void adopt_conn(UNUSED void *daemon, UNUSED uint32_t rail, struct fabric_conn *conn)
{
	conn->released = on_released;
	conn->fabric->ops->adopt(conn);
}

static void interrupt_conn(UNUSED void *daemon, UNUSED uint32_t rail, struct fabric_conn *conn)
{
	conn->fabric->ops->interrupt(conn);
}

void daemon_start_peers(struct sim_daemon *self)
{
	struct daemon *daemon = &self->daemon;
	const struct peers_host host = { mail_take_message, on_peer_lost,  attach_link, daemon,
					 adopt_conn,	    interrupt_conn };
	struct inheritance *inherited = &daemon->peers.inherited;
	struct fault fault;

	inherited->card = (struct node_card){ .node = sim_node_id(self->index),
					      .rail_count = daemons.equipment.rails };
	snprintf(inherited->card.name, NAME_BYTES, "n%u", self->index);
	for (uint32_t rail = 0; rail < daemons.equipment.rails; rail++) {
		inherited->card.offers[rail].transport =
			daemons.equipment.has_fabric ? TRANSPORT_VERBS : TRANSPORT_TCP;
		inherited->sockets[rail] = -1;
	}
	sim_check(daemons.sim,
		  peers_start(&daemon->peers, &daemon->loop, &config, &daemon->ledger, &host,
			      &fault) == 0,
		  "%s", fault.text);
	daemon->peers.rails = &daemon->rails;
	daemon->peers.worker = daemon->worker;
}

void daemon_stop_peers(struct sim_daemon *self)
{
	peers_stop(&self->daemon.peers);
	peers_release_conns(&self->daemon.peers);
	worker_work(&self->worker, NEVER);
	memset(self->letter_ns, 0, sizeof(self->letter_ns));
}

static void open_rails(struct sim_daemon *self)
{
	struct rails *rails = &self->daemon.rails;

	rails->config = &config;
	rails->count = daemons.equipment.rails;
	rails->nics = self->nics;
	rails->nic_count = daemons.equipment.rails_share_nic ? 1 : rails->count;
	for (struct nic *nic = rails->nics; nic < rails->nics + rails->nic_count; nic++) {
		snprintf(nic->name, sizeof(nic->name), "nic%td", nic - rails->nics);
		budget_init(&nic->qps, "queue pairs", "budget.qps", 0);
		budget_init(&nic->counters, "counters", "budget.counters", 0);
		budget_init(&nic->pinned, "pinned bytes", "budget.pinned", 0);
		nic->memlock_share = UNLIMITED;
		nic->counters_per_link_qp = 1;
		claims_init(nic, &self->daemon.loop);
	}
	for (uint32_t rail = 0; rail < rails->count; rail++) {
		rails->all[rail].nic = &rails->nics[rail % rails->nic_count];
		if (daemons.equipment.has_fabric)
			fabric_open(self, rail);
	}
}

static void start(struct sim_daemon *self, const struct limits *limits)
{
	struct daemon *daemon = &self->daemon;
	struct ledger *ledger = &daemon->ledger;
	struct config *in_force;
	struct fault fault;

	*self = (struct sim_daemon){ .index = (uint32_t)(self - daemons.all) };
	tell("n%u has %u rails of %s, with %" PRIu64 " QPs and %" PRIu64 " pinned bytes %s",
	     self->index, daemons.equipment.rails, daemons.equipment.has_fabric ? "RDMA" : "TCP",
	     limits->qps, limits->pinned_bytes,
	     daemons.equipment.rails_share_nic ? "in all" : "each");
	list_init(&self->worker.queue);
	list_init(&self->conns);
	list_init(&self->events);
	for (size_t i = 0; i < TIMER_LISTS; i++)
		list_init(&daemon->loop.timers[i]);
	daemon->config = &config;
	daemon->worker = &self->worker;
	clients_init(daemon);
	site_records_init(daemon);
	relays_init(daemon);
	traces_init(daemon);
	budget_init(&ledger->clients, "clients", "budget.clients", 0);
	budget_init(&ledger->communicators, "communicators", "budget.communicators", 0);
	budget_init(&ledger->memory, "bytes of memory", "budget.memory", 0);
	sim_check(daemons.sim, tenants_start(daemon, &fault) == 0, "%s", fault.text);
	daemon_start_peers(self);
	open_rails(self);
	joins_init(daemon);
	in_force = &daemon->tenants->in_force;
	in_force->max_qps = limits->qps;
	in_force->max_pinned_bytes = limits->pinned_bytes;
	in_force->max_communicators = limits->communicators;
	tenants_open(daemon);
}

void daemons_start(struct sim *sim, const struct equipment *equipment, const struct limits *limits)
{
	if (!config.slots)
		config_set_defaults(&config, NULL);
	config.slots = sim->tuning.slots;
	config.max_memory_bytes = 1024 * MIB;
	daemons.sim = sim;
	daemons.equipment = *equipment;
	list_init(&daemons.dials);
	sim->control = &clients_control;
	sim->rails = (uint32_t)low_bits(equipment->rails);
	if (equipment->has_fabric)
		sim_require_pins(sim);
	for_each_daemon(each)
		start(each, &limits[each - daemons.all]);
	for_each_daemon(each)
		for_each_daemon(other)
			sim_check(sim, peer_get(&each->daemon.peers, &other->daemon.peers.card),
				  "there is no memory");
}

static void step(struct sim_daemon *self)
{
	struct daemon *daemon = &self->daemon;
	uint64_t now_ns = daemons.sim->now_ns;
	struct timer *timer;

	fabric_poll(self);
	events_handle(self, now_ns);
	worker_work(&self->worker, now_ns);
	mail_step(self);
	if (daemon->membership.deadline_ns <= now_ns)
		membership_expire(&daemon->membership, now_ns);
	while ((timer = event_loop_soonest(&daemon->loop)) && timer->due_ns <= now_ns) {
		timer_cancel(timer);
		timer->fire(timer);
	}
}

void daemons_step(void)
{
	for_each_daemon(each) {
		if (each->state == DAEMON_UPGRADES && each->resume_ns <= daemons.sim->now_ns)
			daemon_end_upgrade(each);
		if (each->state == DAEMON_RUNS)
			step(each);
	}
	dials_step();
}

uint64_t daemons_due(void)
{
	uint64_t due_ns = events_due();

	for_each_daemon(each) {
		const struct timer *timer = event_loop_soonest(&each->daemon.loop);
		uint64_t letter_ns;

		if (each->state == DAEMON_UPGRADES)
			due_ns = MIN(due_ns, each->resume_ns);
		if (each->state != DAEMON_RUNS)
			continue;
		letter_ns = mail_due(each);
		due_ns = MIN(due_ns, fabric_needs_polling(each) ? 0 : letter_ns);
		due_ns = MIN(due_ns, timer ? timer->due_ns : NEVER);
		due_ns = MIN(due_ns, list_empty(&each->worker.queue) ? NEVER : each->worker.due_ns);
		due_ns = MIN(due_ns, each->daemon.membership.deadline_ns);
	}
	return due_ns;
}

static void check_count(const struct sim_daemon *self, uint64_t count, const char *what)
{
	sim_check(daemons.sim, !count, "node n%u is left with %" PRIu64 " %s", self->index, count,
		  what);
}

static void check_budget(const struct sim_daemon *self, const struct budget *budget)
{
	check_count(self, budget->used, budget->resource);
}

static void check_clients_gone(const struct sim_daemon *self)
{
	const struct daemon *daemon = &self->daemon;

	check_budget(self, &daemon->ledger.clients);
	check_budget(self, &daemon->ledger.communicators);
	check_budget(self, &daemon->ledger.memory);
	check_budget(self, &daemon->ledger.signals);
	list_for_each(tenant, &daemon->tenants->all, struct tenant, node)
		for (int quota = 0; quota < QUOTAS; quota++)
			check_budget(self, &tenant->quotas[quota]);
}

static void check_nics(const struct sim_daemon *self)
{
	for (uint32_t i = 0; i < self->daemon.rails.nic_count; i++) {
		check_budget(self, &self->nics[i].qps);
		check_budget(self, &self->nics[i].counters);
		check_budget(self, &self->nics[i].pinned);
		check_count(self, self->uses[i].qps, "queue pairs in a NIC");
		check_count(self, self->uses[i].pinned_bytes, "bytes registered with a NIC");
	}
}

void daemons_check_idle(void)
{
	for_each_daemon(each) {
		struct engine_report report = { 0 };

		if (each->state == DAEMON_KILLED)
			continue;
		sim_apply(daemons.sim, each->index,
			  &(struct engine_command){ .kind = ENGINE_REPORT, .report = &report });
		free(report.sites);
		free(report.links);
		check_count(each, report.site_count, "sites in its engine");
		check_count(each, membership_busy(&each->daemon.membership), "joins");
		check_count(each, each->daemon.membership.tombstone_count, "tombstones");
		check_clients_gone(each);
	}
	list_for_each(buffer, &daemons.sim->buffers, struct sim_buffer, node)
		if (daemons.all[buffer->owner->node].state != DAEMON_KILLED)
			check_count(&daemons.all[buffer->owner->node], buffer->is_region, "region");
}

void daemons_check_disconnected(void)
{
	for_each_daemon(each)
		if (each->state != DAEMON_KILLED)
			check_nics(each);
}

/* A killed daemon's records are freed as a stopping one's are, so its books must balance too. */
static void stop(struct sim_daemon *self)
{
	struct daemon *daemon = &self->daemon;
	struct sim_node *node = &daemons.sim->nodes[self->index];

	node->dead = true;
	daemon_stop_peers(self);
	engine_free(node->engine);
	node->engine = NULL;
	events_drop(self);
	clients_fini(daemon);
	membership_fini(&daemon->membership);
	site_records_fini(daemon);
	worker_work(&self->worker, NEVER);
	check_clients_gone(self);
	check_nics(self);
	clients_forget(self);
	tenants_stop(daemon);
	map_clear(&self->exposures);
	for (uint32_t i = 0; i < daemon->rails.nic_count; i++)
		tally_add(TALLY_YIELDS, self->nics[i].yields);
}

void daemons_stop(void)
{
	for_each_daemon(each)
		stop(each);
	dials_drop();
	daemons.sim = NULL;
}
