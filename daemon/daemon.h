/*
 * The control plane. One thread owns all of this, and never waits for a client or a peer.
 *
 *	clients/	processes on this node: their memory, joins and sites
 *	membership/	the join protocol, as a pure state machine
 *	peers/		other daemons: authentication, control messages, link set-up
 *	rails/		NICs: discovery, fabrics, and claims on their queue pairs
 *	relays/		wirings: enlisting other nodes, and relaying for them
 *	gpus/		GPUs: their start, and the device memory that is mapped
 *	tenants/	who shares the node, their quotas, and changes to those
 *	status/		status.sock: reports, events and metrics
 *	topology/	what is known of links: the file's, and those discovered
 *	why/		verdicts on stuck jobs
 *	trace/		recordings of jobs
 *	probe/		the daemon's part of railctl doctor
 *	bpf/		traffic that bypasses the daemon
 *	handover/	passing everything to the next daemon
 *	service/	its sockets, systemd and draining
 *	probe/		the doctor's checkups
 *	io/		the loop, listeners and the directory
 *
 * membership/ and peers/ know nothing of each other or of this struct; daemon.c connects them.
 */
#pragma once

#include "daemon/clients/client.h"
#include "daemon/clients/site_record.h"
#include "daemon/io/directory.h"
#include "daemon/ledger.h"
#include "daemon/membership/membership.h"
#include "daemon/peers/peers.h"
#include "daemon/proxies.h"
#include "daemon/relays/relays.h"
#include "daemon/status/server.h"
#include "daemon/topology/gpu_links.h"
#include "daemon/trace/trace.h"

struct daemon {
	const struct config *config;
	struct event_loop loop;
	struct directory directory;
	struct ledger ledger;
	struct rails rails;
	struct worker *worker; /* for the fabrics' calls that block */
	struct proxies proxies;
	struct peers peers;
	struct membership membership;
	struct clients clients;
	struct site_records sites;
	struct relays relays;
	struct status_server status;
	struct traces traces;
	struct gpus *gpus;
	struct gpu_links gpu_links;
	struct tenants *tenants;
	struct journal *journal;
	struct why *why;
	struct checkups *checkups;
	struct bypass *bypass;
	struct service *service;
	struct handover *handover;

	struct watch signals, work_done;
	struct timer join_deadline, heartbeat, idle;
	bool stopping;
};

/* Sites and joins outlast their clients. */
static inline bool daemon_is_idle(const struct daemon *daemon)
{
	return !clients_any(&daemon->clients) && list_empty(&daemon->sites.all) &&
	       !membership_busy(&daemon->membership) && !relays_serve_others(&daemon->relays);
}

/* Serves until SIGTERM, SIGINT or node.idle_exit, and leaves nothing behind but the directory. */
int daemon_run(const struct config *config, struct fault *fault);
/* The config is bad. Returns only if there is no predecessor whose jobs wait. */
void daemon_give_way(const struct config *config, const struct fault *fault);
