/* Starts and stops the daemon's parts, and carries events between them. Control thread. */
#include "daemon/daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/bpf/bypass.h"
#include "daemon/clients/allocation.h"
#include "daemon/clients/join.h"
#include "daemon/clients/pins.h"
#include "daemon/config_topology.h"
#include "daemon/gpus/gpus.h"
#include "daemon/gpus/loans.h"
#include "daemon/handover/handover.h"
#include "daemon/io/system.h"
#include "daemon/peers/company.h"
#include "daemon/probe/checkup.h"
#include "daemon/service/service.h"
#include "daemon/status/journal.h"
#include "daemon/status/totals.h"
#include "daemon/tenants/tenants.h"
#include "daemon/why/why.h"

#define HEARTBEAT_NS NS_PER_S

/* Sent without the unused end of `notice`. */
struct notice_message {
	uint64_t site;
	unsigned char notice[NOTICE_MAX_BYTES];
};

#define NOTICE_HEADER_BYTES offsetof(struct notice_message, notice)

static void forward_notice(struct daemon *daemon, const struct engine_event *event)
{
	struct notice_message message = { .site = event->site };

	memcpy(message.notice, event->notice, event->bytes);
	peers_send(&daemon->peers, event->node, PEER_NOTICE, &message,
		   NOTICE_HEADER_BYTES + event->bytes);
}

static int deliver_notice(struct daemon *daemon, uint64_t from, const void *data, size_t bytes)
{
	const struct site_record *site;
	struct notice_message message;
	int thread;

	if (bytes < NOTICE_HEADER_BYTES || bytes > sizeof(message))
		return -EPROTO;
	memcpy(&message, data, bytes);
	site = map_get(&daemon->sites.by_key, message.site);
	thread = site ? (int)site->thread : relays_thread_of(daemon, message.site);
	if (thread >= 0)
		proxies_command(&daemon->proxies, (uint32_t)thread,
				&(struct engine_command){
					.kind = ENGINE_NOTICE,
					.node = from,
					.site = message.site,
					.memory = message.notice,
					.bytes = bytes - NOTICE_HEADER_BYTES,
				});
	return 0;
}

static void record_failure(const struct site_record *site, const struct fault *fault)
{
	const struct client *first = site->members[0].client;
	struct journal_entry entry = {
		.kind = "communicator_failed",
		.has_owner = true,
		.owner = owner_of_client(first),
		.communicator_id = site->key & ~SITE_INDEX_MASK,
	};

	text_copy(entry.communicator, sizeof(entry.communicator), site->name);
	fault_import(&entry.what, fault);
	journal_record(site->daemon, &entry);
	log_about(LOG_LEVEL_WARNING,
		  &(struct log_subject){ entry.kind, entry.owner.tenant, entry.owner.job,
					 entry.owner.uid, first->pid },
		  "%s: %s", first->holder, entry.what.text);
}

static void on_engine_event(struct proxies *proxies, const struct engine_event *event)
{
	struct daemon *daemon = CONTAINER_OF(proxies, struct daemon, proxies);
	struct site_record *site = map_get(&daemon->sites.by_key, event->site);

	if (relays_take_event(daemon, event))
		return;
	switch (event->kind) {
	case ENGINE_EVENT_NOTICE:
		forward_notice(daemon, event);
		break;
	case ENGINE_EVENT_LINK_WANTED:
		peers_want_link(&daemon->peers, event->node, event->rail, event->epoch);
		break;
	case ENGINE_EVENT_LINK_HOPELESS:
		peers_give_up(&daemon->peers, event->node, event->rail);
		break;
	case ENGINE_EVENT_PIN_WANTED:
		if (event->token)
			exposure_pin(event->token, event->pin.for_gpus);
		else if (site)
			pins_get(&site->pins,
				 &(struct pin_request){ .base = event->pin.base,
							.bytes = event->pin.bytes,
							.for_gpus = event->pin.for_gpus },
				 site->members[0].client, site);
		break;
	case ENGINE_EVENT_SCRATCH_WANTED:
		if (site)
			allocation_make_scratch(site, event->scratch.gpu, event->scratch.bytes);
		break;
	case ENGINE_EVENT_GPU_NEED:
		if (site)
			loans_take_need(site, event);
		break;
	case ENGINE_EVENT_RELAY_DROPPED:
	case ENGINE_EVENT_RELAY_GONE:
	case ENGINE_EVENT_RELAY_TAKEN_UP:
		break;
	case ENGINE_EVENT_CONN_RELEASED:
		peers_conn_released(event->token);
		break;
	case ENGINE_EVENT_REGION_RELEASED:
		exposure_released(event->token);
		break;
	case ENGINE_EVENT_SITE_FAILED:
		if (site)
			record_failure(site, &event->fault);
		break;
	case ENGINE_EVENT_WATCH:
		if (site)
			site->watch = event->watch;
		if (site && site->watch.all)
			site_record_watch(site);
		break;
	case ENGINE_EVENT_SITE_RELEASED:
		if (site) {
			totals_site_closed(site, event->served);
			why_site_released(site);
			trace_site_released(site);
			loans_end(site);
			site_record_free(site);
		}
		break;
	}
}

static int on_peer_message(void *context, const struct node_card *from, enum peer_message_kind kind,
			   const void *data, size_t bytes)
{
	struct daemon *daemon = context;

	if (kind == PEER_MEMBERSHIP)
		return membership_receive(&daemon->membership, from, data, bytes, clock_now_ns());
	if (kind == PEER_RELAY)
		return relays_take_message(daemon, from, data, bytes);
	if (kind == PEER_WHY)
		return why_take_message(daemon, from, data, bytes);
	if (kind == PEER_TRACE)
		return trace_take_message(daemon, from, data, bytes);
	if (kind == PEER_CHECKUP)
		return checkup_take_message(daemon, from, data, bytes);
	return kind == PEER_NOTICE ? deliver_notice(daemon, from->node, data, bytes) : -EPROTO;
}

static void on_peer_lost(void *context, uint64_t node, const struct fault *fault)
{
	struct engine_command command = { .kind = ENGINE_PEER_LOST, .node = node, .fault = fault };
	struct daemon *daemon = context;

	proxies_command_all(&daemon->proxies, &command);
	membership_node_lost(&daemon->membership, node, fault, clock_now_ns());
	relays_peer_lost(daemon, node);
	why_peer_lost(daemon, node, fault);
	trace_peer_lost(daemon, node, fault);
	journal_record(daemon, &(struct journal_entry){ .kind = "peer_lost", .what = *fault });
}

static void record_link(void *daemon, bool is_up, const struct fault *sentence)
{
	journal_record(daemon, &(struct journal_entry){ .kind = is_up ? "link_up" : "link_down",
							.what = *sentence });
}

static struct proxy *proxy_of_rail(const struct daemon *daemon, uint32_t rail)
{
	return daemon->proxies.slots[daemon->rails.all[rail].thread].proxy;
}

static int attach_link(void *daemon, const struct engine_command *command, int read_fd,
		       int write_fd)
{
	struct proxy *proxy = proxy_of_rail(daemon, command->rail);

	return command->conn ? proxy_command(proxy, command)
			     : proxy_attach_stream(proxy, command, read_fd, write_fd);
}

static void adopt_conn(void *daemon, uint32_t rail, struct fabric_conn *conn)
{
	proxy_adopt(proxy_of_rail(daemon, rail), conn);
}

static void interrupt_conn(void *daemon, uint32_t rail, struct fabric_conn *conn)
{
	proxy_interrupt(proxy_of_rail(daemon, rail), conn);
}

static void on_work_done(struct watch *watch)
{
	worker_collect(CONTAINER_OF(watch, struct daemon, work_done)->worker);
}

static int start_worker(struct daemon *daemon)
{
	int r = worker_new("rail-worker", &daemon->worker), fd;

	if (r < 0)
		return r;
	daemon->peers.rails = &daemon->rails;
	daemon->peers.worker = daemon->worker;
	fd = fcntl(worker_fd(daemon->worker), F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? -errno
		      : watch_start(&daemon->work_done, &daemon->loop, fd, EPOLLIN, on_work_done);
}

static void on_join_deadline(struct timer *timer)
{
	struct daemon *daemon = CONTAINER_OF(timer, struct daemon, join_deadline);

	membership_expire(&daemon->membership, clock_now_ns());
}

static void ping(void *peers, uint64_t node)
{
	peers_ping(peers, node);
}

static void on_heartbeat(struct timer *timer)
{
	struct daemon *daemon = CONTAINER_OF(timer, struct daemon, heartbeat);

	list_for_each(site, &daemon->sites.all, struct site_record, node)
		site_record_watch(site);
	membership_visit_nodes(&daemon->membership, ping, &daemon->peers);
	relays_heartbeat(daemon);
}

static void on_idle(struct timer *timer)
{
	struct daemon *daemon = CONTAINER_OF(timer, struct daemon, idle);

	/* A client may have come in this very turn. */
	daemon->stopping |= daemon_is_idle(daemon);
}

static void on_signal(struct watch *watch)
{
	struct daemon *daemon = CONTAINER_OF(watch, struct daemon, signals);
	struct signalfd_siginfo signal;

	if (read(watch->fd, &signal, sizeof(signal)) != sizeof(signal))
		return;
	if (signal.ssi_signo == SIGHUP)
		settings_reload(daemon);
	else
		daemon->stopping = true;
}

static void keep_running_if(bool wanted, struct timer *timer, uint64_t period_ns)
{
	if (!wanted)
		timer_cancel(timer);
	else if (!timer_pending(timer))
		timer_set_after(timer, period_ns);
}

/* These timers follow from the daemon's state, whatever it was that changed it. */
static void settle_timers(struct daemon *daemon)
{
	const struct config *config = daemon->config;

	timer_set(&daemon->join_deadline, daemon->membership.deadline_ns);
	keep_running_if(daemon->sites.spanning || membership_busy(&daemon->membership) ||
				relays_serve_others(&daemon->relays),
			&daemon->heartbeat, MIN(HEARTBEAT_NS, config->peer_timeout_ns / 4));
	keep_running_if(config->idle_exit_ns && daemon_is_idle(daemon), &daemon->idle,
			config->idle_exit_ns);
}

/* Before any thread starts, so that all of them inherit the mask. */
static int watch_signals(struct daemon *daemon)
{
	sigset_t handled;
	int fd;

	sigemptyset(&handled);
	sigaddset(&handled, SIGTERM);
	sigaddset(&handled, SIGINT);
	sigaddset(&handled, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &handled, NULL);
	signal(SIGPIPE, SIG_IGN);
	fd = signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
	return fd < 0 ? -errno
		      : watch_start(&daemon->signals, &daemon->loop, fd, EPOLLIN, on_signal);
}

static void log_ready(const struct daemon *daemon)
{
	const struct node_card *card = &daemon->peers.card;
	char address[ADDRESS_TEXT_BYTES];

	for (uint32_t rail = 0; rail < card->rail_count; rail++)
		log_info("rail %u listens on %s", rail,
			 address_format(&card->rails[rail], address));
	config_warn_of_topology(daemon->config);
	log_info("node %s is ready in %s", card->name, daemon->config->dir);
}

static void open_ledger(struct daemon *daemon)
{
	const struct config *config = daemon->config;
	struct ledger *ledger = &daemon->ledger;

	budget_init(&ledger->clients, "clients", "budget.clients", config->max_clients);
	budget_init(&ledger->communicators, "communicators", "budget.communicators",
		    config->max_communicators);
	budget_init(&ledger->memory, "bytes of memory", "budget.memory", config->max_memory_bytes);
	budget_init(&ledger->relay_memory, "bytes of relays' buffers", "budget.relay_memory",
		    config->max_relay_bytes);
}

static int start(struct daemon *daemon, struct fault *fault)
{
	const struct peers_host host = { on_peer_message, on_peer_lost, attach_link,
					 daemon,	  adopt_conn,	interrupt_conn };
	const struct config *config = daemon->config;
	int r = watch_signals(daemon);

	if (r < 0)
		return system_fault(fault, r, "watch for signals");
	r = service_start(daemon, fault);
	if (r == 0)
		r = handover_start(daemon, fault);
	if (r == 0)
		r = handover_load_settings(daemon, fault);
	if (r == 0)
		r = service_open_directory(daemon, fault);
	if (r < 0)
		return r;
	open_ledger(daemon);
	r = journal_start(daemon, fault);
	if (r == 0)
		r = tenants_start(daemon, fault);
	if (r == 0)
		r = checkups_start(daemon, fault);
	if (r == 0)
		r = why_start(daemon, fault);
	if (r == 0)
		r = handover_load_early(daemon, fault);
	if (r < 0)
		return r;
	r = peers_start(&daemon->peers, &daemon->loop, config, &daemon->ledger, &host, fault);
	if (r < 0)
		return r;
	daemon->peers.link_changed = record_link;
	r = rails_open(&daemon->rails, &daemon->loop, config, &daemon->peers.card, fault);
	if (r < 0)
		return r;
	r = start_worker(daemon);
	if (r < 0)
		return system_fault(fault, r, "start its worker");
	r = gpus_start(daemon, fault);
	if (r < 0)
		return r;
	joins_init(daemon);
	daemon->proxies.start_parked = archive_exists(handover_state(daemon));
	r = proxies_start(&daemon->proxies, &daemon->loop, config, &daemon->rails, on_engine_event,
			  fault);
	if (r == 0)
		r = handover_load_late(daemon, fault);
	if (r < 0)
		return r;
	bypass_start(daemon);
	return service_listen(daemon, fault);
}

/* Peers and proxies go before clients, so that nobody is told of ranks that died. */
static void stop(struct daemon *daemon)
{
	service_stop_listening(daemon);
	handover_stop(daemon);
	why_stop(daemon);
	traces_end(daemon);
	checkups_stop(daemon);
	status_server_fini(daemon);
	bypass_stop(daemon);
	relays_stop_asking(daemon);
	peers_stop(&daemon->peers);
	proxies_stop(&daemon->proxies);
	gpus_settle(daemon);
	peers_release_conns(&daemon->peers);
	clients_fini(daemon);
	if (daemon->membership.node)
		membership_fini(&daemon->membership);
	site_records_fini(daemon);
	relays_fini(daemon);
	gpus_stop(daemon);
	watch_close(&daemon->work_done);
	worker_free(daemon->worker);
	rails_close(&daemon->rails);
	tenants_stop(daemon);
	journal_stop(daemon);
	watch_close(&daemon->signals);
	service_stop(daemon);
}

static void init(struct daemon *daemon)
{
	timer_init(&daemon->join_deadline, &daemon->loop, on_join_deadline);
	timer_init(&daemon->heartbeat, &daemon->loop, on_heartbeat);
	timer_init(&daemon->idle, &daemon->loop, on_idle);
	clients_init(daemon);
	site_records_init(daemon);
	relays_init(daemon);
	traces_init(daemon);
	status_server_init(daemon);
}

static int serve(struct daemon *daemon, struct fault *fault)
{
	handover_accept(daemon);
	log_ready(daemon);
	service_ready(daemon);
	while (!daemon->stopping) {
		int r;

		relays_settle(daemon);
		loans_review(daemon, 0);
		settle_timers(daemon);
		service_settle(daemon);
		r = event_loop_turn(&daemon->loop);
		if (r < 0)
			return system_fault(fault, r, "wait for events");
		handover_settle(daemon);
	}
	if (!daemon_is_idle(daemon) && service_has_store(daemon))
		return handover_to_store(daemon, fault);
	return 0;
}

int daemon_run(const struct config *config, struct fault *fault)
{
	struct daemon daemon = { .config = config };
	int r;

	if (handover_is_only_asked(&r, fault))
		return r;
	descriptor_limit_raise();
	r = event_loop_init(&daemon.loop);
	if (r < 0)
		return system_fault(fault, r, "start");
	init(&daemon);
	r = start(&daemon, fault);
	if (r == 0)
		r = serve(&daemon, fault);
	else
		handover_decline(&daemon, fault);
	stop(&daemon);
	event_loop_fini(&daemon.loop);
	return r;
}

void daemon_give_way(const struct config *config, const struct fault *fault)
{
	struct daemon daemon = { .config = config };
	struct fault ignored;

	descriptor_limit_raise();
	service_start(&daemon, &ignored);
	if (daemon.service)
		handover_start(&daemon, &ignored);
	handover_decline(&daemon, fault);
	handover_stop(&daemon);
	service_stop(&daemon);
}
