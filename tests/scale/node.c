/* One daemon: what daemon.c, proxy.c and site_record.c do for a node with one site and one rail. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/peers/company.h"
#include "daemon/rails/claims.h"
#include "tests/scale/cluster.h"
#include "tests/scale/model.h"

#define HEARTBEAT_NS NS_PER_S
#define SLOTS 8

struct queued_event {
	struct list node;
	struct engine_event event;
};

struct notice_letter {
	uint64_t site;
	unsigned char notice[NOTICE_MAX_BYTES];
};

int node_command(struct node *node, const struct engine_command *command)
{
	int64_t *heap = heap_count_in(&node->heap_bytes);
	int r = engine_apply(node->engine, command, timeline_turn_ns());

	heap_count_in(heap);
	timeline_charge(COMMAND_NS);
	thread_wake(&node->proxy, timeline_now_ns());
	return r;
}

void node_emit(void *context, const struct engine_event *event)
{
	struct queued_event *queued = own_alloc(sizeof(*queued));
	struct node *node = context;

	queued->event = *event;
	list_append(&node->engine_events, &queued->node);
	thread_wake(&node->control, timeline_now_ns());
}

static void watch(struct node *node)
{
	struct company company = { node->nodes_by_site, node->cluster->node_count, node->index };

	company_watch(&node->peers, company, node->watch);
}

static void take_engine_event(struct node *node, const struct engine_event *event)
{
	struct notice_letter letter = { .site = event->site };

	if (event->kind == ENGINE_EVENT_NOTICE) {
		memcpy(letter.notice, event->notice, event->bytes);
		node->counts[COUNT_NOTICES]++;
		peers_send(&node->peers, event->node, PEER_NOTICE, &letter,
			   sizeof(letter.site) + event->bytes);
	} else if (event->kind == ENGINE_EVENT_LINK_WANTED) {
		peers_want_link(&node->peers, event->node, event->rail, event->epoch);
	} else if (event->kind == ENGINE_EVENT_CONN_RELEASED) {
		peers_conn_released(event->token);
	} else if (event->kind == ENGINE_EVENT_WATCH) {
		node->watch = event->watch;
		if (node->watch.all)
			watch(node);
	} else if (event->kind == ENGINE_EVENT_SITE_RELEASED) {
		node->key = 0;
	}
}

static int on_message(void *context, const struct node_card *from, enum peer_message_kind kind,
		      const void *data, size_t bytes)
{
	const struct notice_letter *letter = data;
	struct node *node = context;

	if (kind == PEER_MEMBERSHIP)
		return membership_receive(&node->membership, from, data, bytes, clock_now_ns());
	node_command(node, &(struct engine_command){ .kind = ENGINE_NOTICE,
						     .node = from->node,
						     .site = letter->site,
						     .memory = (void *)letter->notice,
						     .bytes = bytes - sizeof(letter->site) });
	return 0;
}

static void on_lost(void *context, uint64_t lost, const struct fault *fault)
{
	struct node *node = context;

	node_command(node, &(struct engine_command){
				   .kind = ENGINE_PEER_LOST, .node = lost, .fault = fault });
	membership_node_lost(&node->membership, lost, fault, clock_now_ns());
}

static int attach_link(void *node, const struct engine_command *command, UNUSED int read_fd,
		       UNUSED int write_fd)
{
	return node_command(node, command);
}

static void send_membership(void *context, uint64_t to, const void *message, size_t bytes)
{
	struct node *node = context;

	peers_send(&node->peers, to, PEER_MEMBERSHIP, message, bytes);
}

static uint64_t draw(UNUSED void *context)
{
	return UINT64_C(0x5ca1e) << 16;
}

/* Tells the engine of the site whose segment the node has. */
static void give_site(struct node *node)
{
	const struct segment_header *header = node->segment;
	struct site_node *places = own_alloc(node->cluster->node_count * sizeof(*places));
	struct site_member members[SITE_MAX_RANKS];
	struct site_spec spec = {
		.key = node->key,
		.name = header->name,
		.segment = node->segment,
		.ranks = header->ranks,
		.site_of = segment_site_of(header),
		.nodes = places,
		.members = members,
		.tuning = header->tuning,
		.terms = { .tenant_weight = 100, .job_weight = 100, .job = header->name },
	};

	for (uint32_t site = 0; site < node->cluster->node_count; site++) {
		places[site].node = node->nodes_by_site[site];
		memcpy(places[site].name, node->cluster->nodes[site].config.node_name, NAME_BYTES);
	}
	for (uint32_t i = 0; i < node->cluster->ranks_per_node; i++)
		members[i] = (struct site_member){ i + 1, node->ranks[i].page, 1000 + i };
	require(!node_command(node,
			      &(struct engine_command){ .kind = ENGINE_ADD_SITE, .spec = &spec }),
		"the engine refused a site");
	own_free(places);
}

static void add_site(struct node *node, const struct roster *roster,
		     const struct topology *topology)
{
	node->key = roster->communicator + node->index;
	node->segment_bytes = segment_bytes(topology, node->index, &roster->tuning);
	node->segment = mmap(NULL, node->segment_bytes, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	require(node->segment != MAP_FAILED, "no address space for a segment");
	segment_format(node->segment, topology, node->index, &roster->tuning, roster->name);
	give_site(node);
}

static int prepare(void *context, const struct roster *roster, UNUSED struct fault *fault)
{
	struct node *node = context;
	uint32_t sites = roster->node_count;
	uint32_t *site_of = own_alloc(roster->size * sizeof(*site_of));
	struct topology *topology;

	require(!company_meet(&node->peers, roster->nodes, sites, sites, roster->gatherer),
		"no memory for the cards");
	node->nodes_by_site = calloc(sites, sizeof(*node->nodes_by_site));
	for (uint32_t rank = 0; rank < roster->size; rank++) {
		const struct node_card *card = &roster->nodes[roster->seats[rank].node];
		uint32_t site = site_of[rank] = roster->seats[rank].site;

		node->nodes_by_site[site] = card->node;
	}
	require(!topology_new(roster->size, site_of, &topology), "the roster has no topology");
	add_site(node, roster, topology);
	if (sites > FEW_SITES)
		watch(node);
	topology_free(topology);
	own_free(site_of);
	return 0;
}

static void discard(void *context, UNUSED uint64_t communicator)
{
	struct node *node = context;

	node_command(node,
		     &(struct engine_command){ .kind = ENGINE_DISCARD_SITE, .site = node->key });
}

static void on_join_deadline(struct timer *timer)
{
	membership_expire(&CONTAINER_OF(timer, struct node, join_deadline)->membership,
			  clock_now_ns());
}

static void ping(void *peers, uint64_t node)
{
	peers_ping(peers, node);
}

static void on_heartbeat(struct timer *timer)
{
	struct node *node = CONTAINER_OF(timer, struct node, heartbeat);

	if (node->key)
		watch(node);
	membership_visit_nodes(&node->membership, ping, &node->peers);
}

static void control_turn(struct thread *thread)
{
	struct node *node = CONTAINER_OF(thread, struct node, control);
	struct queued_event *queued;

	sockets_enter(node);
	fabric_collect_work(node);
	while ((queued = list_first(&node->engine_events, struct queued_event, node))) {
		list_remove(&queued->node);
		take_engine_event(node, &queued->event);
		own_free(queued);
	}
	timer_set(&node->join_deadline, node->membership.deadline_ns);
	if ((node->key || membership_busy(&node->membership)) && !timer_pending(&node->heartbeat))
		timer_set_after(&node->heartbeat, HEARTBEAT_NS);
	node->has_slept = false;
	event_loop_turn(&node->loop);
	if (!node->has_slept)
		thread_wake(thread, timeline_now_ns());
}

/* The node's ranks take their turns with its proxy. */
static void proxy_turn(struct thread *thread)
{
	struct node *node = CONTAINER_OF(thread, struct node, proxy);
	uint64_t now_ns = timeline_turn_ns(), due_ns;

	timeline_charge(ROUND_NS);
	fabric_poll(node);
	due_ns = engine_progress(node->engine, now_ns) ? now_ns : engine_rest(node->engine, now_ns);
	heap_count_in(NULL);
	for (uint32_t i = 0; i < node->cluster->ranks_per_node; i++) {
		uint64_t rank_ns = rank_step(&node->ranks[i]);

		due_ns = MIN(due_ns, rank_ns);
	}
	thread_wake(thread, due_ns);
}

static void start_peers(struct node *node, uint32_t qp_budget)
{
	const struct peers_host host = { on_message, on_lost,	   attach_link,
					 node,	     fabric_adopt, fabric_interrupt };
	struct fault fault = { 0 };

	node->config = (struct config){ .listen_mode = LISTEN_GIVEN,
					.listen_count = 1,
					.listen = { sockets_address_of(node->index) },
					.has_key = true,
					.peer_timeout_ns = LINK_TIMEOUT_NS };
	snprintf(node->config.node_name, NAME_BYTES, "n%u", node->index);
	event_loop_init(&node->loop);
	peers_start(&node->peers, &node->loop, &node->config, &node->ledger, &host, &fault);
	require(!fault.code, "%s", fault.text);
	budget_init(&node->nic.qps, "queue pairs", "budget.qps", qp_budget);
	budget_init(&node->nic.counters, "counters", "budget.counters", UNLIMITED);
	budget_init(&node->nic.pinned, "pinned bytes", "budget.pinned", UNLIMITED);
	claims_init(&node->nic, &node->loop);
	node->rails.all[0] = (struct rail){ .fabric = &node->fabric, .nic = &node->nic };
	node->peers.rails = &node->rails;
	node->peers.card.offers[0].transport = TRANSPORT_VERBS;
}

static void start_engine(struct node *node)
{
	const struct engine_config engine = { .link_bits_per_s = FABRIC_BITS_PER_NS * NS_PER_S,
					      .emit = node_emit,
					      .context = node };

	require(!engine_new(&engine, &node->engine), "no memory for an engine");
}

void node_replace_engine(struct node *node)
{
	int64_t *heap = heap_count_in(&node->heap_bytes);

	engine_free(node->engine);
	start_engine(node);
	heap_count_in(heap);
	node->watch = (struct site_watch){ 0 };
	give_site(node);
}

void node_start(struct node *node, uint32_t qp_budget)
{
	const struct membership_host host = { send_membership, draw, prepare, discard,
					      rank_on_verdict, node, NULL };

	thread_init(&node->control, control_turn, &node->heap_bytes);
	thread_init(&node->proxy, proxy_turn, &node->heap_bytes);
	list_init(&node->engine_events);
	list_init(&node->ready_sockets);
	sockets_enter(node);
	heap_count_in(&node->heap_bytes);
	start_peers(node, qp_budget);
	fabric_start(node);
	membership_init(&node->membership, &host, node->peers.card.node, SLOTS);
	timer_init(&node->join_deadline, &node->loop, on_join_deadline);
	timer_init(&node->heartbeat, &node->loop, on_heartbeat);
	start_engine(node);
	heap_count_in(NULL);
}

static void halt(struct node *node)
{
	node->control.is_halted = node->proxy.is_halted = node->worker.is_halted = true;
	for (uint32_t i = 0; i < node->cluster->ranks_per_node; i++)
		rank_stop(&node->ranks[i]);
}

void node_silence(struct node *node)
{
	node->is_silent = true;
	halt(node);
}

void node_kill(struct node *node)
{
	sockets_enter(node);
	peers_stop(&node->peers);
	halt(node);
}

void node_stop(struct node *node)
{
	node_silence(node);
	node_kill(node);
	engine_free(node->engine);
	fabric_stop(node);
	membership_fini(&node->membership);
	list_for_each_safe(queued, &node->engine_events, struct queued_event, node)
		own_free(queued);
	if (node->segment)
		munmap(node->segment, node->segment_bytes);
	free(node->nodes_by_site);
}
