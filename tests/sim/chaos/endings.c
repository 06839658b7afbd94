/*
 * Upgrades and deaths of daemons. In an upgrade the peers, the joins and the engine go through an
 * archive; the records of clients and sites, which hold descriptors, stay where they are.
 */
#include <unistd.h>

#include "daemon/clients/join_state.h"
#include "daemon/clients/pins.h"
#include "daemon/handover/parts.h"
#include "daemon/peers/keep.h"
#include "tests/sim/chaos/daemons.h"
#include "tests/sim/chaos/tally.h"

static void keep_control(struct sim_daemon *self, struct archive root)
{
	peers_keep_records(&self->daemon.peers, archive_enter(root, "peers"));
	joins_keep(&self->daemon, archive_enter(root, "joins"));
}

static void forget_joins(struct daemon *daemon)
{
	list_for_each_safe(join, &daemon->membership.applicants, struct join, applicant.node) {
		list_remove(&join->applicant.node);
		join_free(join);
	}
	membership_fini(&daemon->membership);
}

void daemon_begin_upgrade(struct sim_daemon *self, uint64_t gap_ns)
{
	struct sim *sim = daemons.sim;
	struct archive_file file;
	struct archive root = archive_file_new(&file);

	tell("n%u hands over", self->index);
	/* As in proxies_park(): an event may bring a new connection. */
	for (sim_engine_fence(sim, self->index); !list_empty(&self->events);
	     sim_engine_fence(sim, self->index))
		events_handle(self, NEVER);
	keep_control(self, root);
	sim_engine_keep(sim, self->index, archive_enter(root, "engine"));
	self->handed_over = archive_file_write(&file);
	sim_check(sim, self->handed_over >= 0, "%s", file.fault.text);
	archive_file_free(&file);

	self->state = DAEMON_UPGRADES;
	self->resume_ns = sim->now_ns + gap_ns;
	sim->nodes[self->index].dead = true;
	forget_joins(&self->daemon);
	daemon_stop_peers(self);
	events_drop(self);
}

void daemon_end_upgrade(struct sim_daemon *self)
{
	struct daemon *daemon = &self->daemon;
	struct sim *sim = daemons.sim;
	struct archive_file file;
	struct archive root = archive_file_read(&file, self->handed_over, NULL, 0);

	self->state = DAEMON_RUNS;
	sim->nodes[self->index].dead = false;
	sim_engine_replace(sim, self->index);
	clients_drop_pins(self);
	daemon_start_peers(self);
	joins_init(daemon);
	list_for_each(site, &daemon->sites.all, struct site_record, node) {
		pins_unmap(&site->pins, NULL, 0);
		map_remove(&daemon->sites.by_key, site->key);
		sim_check(sim, site_record_start(site) == 0, "the new engine refuses a site");
	}
	worker_work(&self->worker, NEVER);
	clients_expose_again(self);
	keep_control(self, root);
	sim_engine_load(sim, self->index, archive_enter(root, "engine"));
	clients_withdraw_again(self);
	archive_file_free(&file);
	close(self->handed_over);
}

void daemon_kill(struct sim_daemon *self)
{
	tell("n%u is killed", self->index);
	self->state = DAEMON_KILLED;
	/* As the kernel closes its connections. */
	sim_engine_fence(daemons.sim, self->index);
	daemons.sim->nodes[self->index].dead = true;
	daemon_stop_peers(self);
	events_drop(self);
	sim_forget_relays(daemons.sim, self->index);
}
