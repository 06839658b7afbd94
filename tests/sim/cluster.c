/* The simulated nodes and their control plane, and the scheduler that interleaves everything. */
#include "tests/sim/cluster.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "tests/link/random.h"
#include "tests/sim/ranks.h"

#define CONTROL_DELAY_NS (300 * NS_PER_US)
#define LONGEST_RUN_NS (4 * SIM_TIMEOUT_NS)

/* An engine's event on its way through the control plane. They keep their order. */
struct delayed_event {
	struct delayed_event *next;
	uint64_t due_ns;
	uint32_t from;
	struct engine_event event;
};

struct sim_pin {
	struct sim_pin *next;
	struct transport_memory memory;
};

uint64_t sim_below(struct sim *sim, uint64_t limit)
{
	return random_below(&sim->random, limit);
}

void sim_check(const struct sim *sim, bool holds, const char *format, ...)
{
	char text[2 * FAULT_TEXT_BYTES];
	va_list arguments;

	if (holds)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fail_msg("RAIL_TEST_SEED=%" PRIu64 ": %s", sim->seed, text);
}

uint64_t sim_choose_seeds(uint64_t count, uint64_t *first)
{
	const char *seed = getenv("RAIL_TEST_SEED"), *many = getenv("RAIL_TEST_SEEDS");

	*first = seed ? strtoull(seed, NULL, 10) : 1;
	if (many)
		return strtoull(many, NULL, 10);
	return seed ? 1 : count;
}

void sim_for_seeds(uint64_t count, void (*test)(uint64_t seed))
{
	uint64_t seed;

#ifdef __SANITIZE_ADDRESS__
	/* The plain build runs them all. */
	count = MAX(count / 3, MIN(count, 8));
#endif
	count = sim_choose_seeds(count, &seed);
	while (count--)
		test(seed++);
}

int sim_apply(struct sim *sim, uint32_t node, const struct engine_command *command)
{
	if (sim->nodes[node].dead)
		return -ENOENT;
	sim->nodes[node].due_ns = 0;
	return engine_apply(sim->nodes[node].engine, command, sim->now_ns);
}

struct sim_comm *sim_comm_of(struct sim *sim, uint64_t key)
{
	for (struct sim_comm *comm = sim->comms; comm < sim->comms + sim->comm_count; comm++)
		if (comm->id == (key & ~SITE_INDEX_MASK))
			return comm;
	return NULL;
}

void sim_note_event(struct sim *sim, const struct engine_event *event)
{
	struct sim_comm *comm = sim_comm_of(sim, event->site);

	if (comm && comm->wiring)
		sim_wiring_take_event(comm, event);
	if (comm && event->kind == ENGINE_EVENT_SITE_RELEASED) {
		sim->live_sites -= !comm->is_joined;
		comm->segments[event->site & SITE_INDEX_MASK].released = true;
	} else if (event->kind == ENGINE_EVENT_REGION_RELEASED) {
		sim->live_regions--;
		((struct sim_buffer *)event->token)->is_region = false;
	}
}

static void emit(void *context, const struct engine_event *event)
{
	struct sim_node *node = context;
	struct sim *sim = node->sim;
	struct delayed_event *delayed;

	if (sim->control) {
		sim->control->take_event(node, event);
		return;
	}
	sim_note_event(sim, event);
	if (event->kind != ENGINE_EVENT_NOTICE && event->kind != ENGINE_EVENT_LINK_WANTED &&
	    event->kind != ENGINE_EVENT_PIN_WANTED && event->kind != ENGINE_EVENT_SCRATCH_WANTED)
		return;
	delayed = malloc(sizeof(*delayed));
	assert_non_null(delayed);
	delayed->due_ns = sim->now_ns + sim_below(sim, CONTROL_DELAY_NS);
	delayed->from = (uint32_t)(node - sim->nodes);
	delayed->event = *event;
	delayed->next = NULL;
	*(sim->events ? &sim->last_event->next : &sim->events) = delayed;
	sim->last_event = delayed;
}

void sim_connect_nodes(struct sim *sim, uint32_t a, uint32_t b, uint32_t rails,
		       const struct engine_event *wanted)
{
	uint32_t *epoch = &sim->nodes[MIN(a, b)].epochs[MAX(a, b)][wanted->rail];
	struct engine_command attach = { .kind = ENGINE_ATTACH_LINK,
					 .node = sim_node_id(b),
					 .rails = rails,
					 .rail = wanted->rail };
	struct transport_conn *other = NULL;

	if (wanted->epoch < *epoch || sim->nodes[a].dead || sim->nodes[b].dead)
		return;
	attach.epoch = ++*epoch;
	/* The lower node is always the first end, so all that goes to node 0 shares one wire. */
	if (a > b)
		memory_net_connect_rail(sim->net, wanted->rail, &other, &attach.conn);
	else
		memory_net_connect_rail(sim->net, wanted->rail, &attach.conn,
					a == b ? NULL : &other);
	memory_net_expect_keys(attach.conn, sim->nodes[a].generation);
	if (other)
		memory_net_expect_keys(other, sim->nodes[b].generation);
	sim->nodes[a].conns[b] = attach.conn;
	sim->nodes[b].conns[a] = other ? other : attach.conn;
	if (MAX(a, b) < SIM_MAX_NODES && a != b) {
		sim_wire_connection(sim, a, b);
		attach.bits_per_s = sim->nodes[a].bits_per_s[b];
	}
	assert_int_equal(sim_apply(sim, a, &attach), 0);
	attach.node = sim_node_id(a);
	attach.conn = other;
	if (other)
		assert_int_equal(sim_apply(sim, b, &attach), 0);
}

static void pin_memory(struct sim *sim, uint32_t node, const struct engine_event *wanted)
{
	static const struct fault refusal = { -EOPNOTSUPP, "the NIC takes no dma-buf" };
	struct sim_device *device = &sim->nodes[node].device;
	const struct sim_buffer *buffer = wanted->token;
	bool is_refused = buffer && buffer->is_device && device->refuses_dmabufs;
	struct sim_pin *pin = calloc(1, sizeof(*pin));

	assert_non_null(pin);
	pin->next = sim->pins;
	sim->pins = pin;
	memory_net_pin(&pin->memory, wanted->pin.base, wanted->pin.bytes);
	memory_net_rekey(&pin->memory, sim->nodes[node].generation);
	if (buffer && buffer->is_device)
		pin->memory.near_rails = sim->near_rails[buffer->gpu];
	if (wanted->pin.for_gpus)
		sim_device_pin(device, wanted->pin.base, wanted->pin.bytes);
	sim_apply(sim, node,
		  &(struct engine_command){ .kind = ENGINE_PINNED,
					    .site = wanted->site,
					    .memory = wanted->pin.base,
					    .bytes = wanted->pin.bytes,
					    .for_gpus = wanted->pin.for_gpus,
					    .pinned = is_refused ? NULL : &pin->memory,
					    .fault = &refusal });
}

static void make_scratch(struct sim *sim, uint32_t node, const struct engine_event *wanted)
{
	static const struct fault refusal = { -ENOMEM, "the GPU is full" };
	struct sim_comm *comm = sim_comm_of(sim, wanted->site);
	uint32_t site = wanted->site & SITE_INDEX_MASK, rank = 0;

	while (comm->site_of[rank] != site)
		rank++;
	if (sim->nodes[node].device.refuses_scratch)
		sim_apply(sim, node,
			  &(struct engine_command){ .kind = ENGINE_REFUSE_SCRATCH,
						    .site = wanted->site,
						    .fault = &refusal });
	else if (!comm->segments[site].released && !sim->nodes[node].dead)
		sim_scratch_new(&comm->ranks[rank], wanted->scratch.gpu, wanted->scratch.bytes);
}

void sim_serve_event(struct sim *sim, uint32_t node, const struct engine_event *wanted)
{
	if (wanted->kind == ENGINE_EVENT_PIN_WANTED)
		pin_memory(sim, node, wanted);
	else
		make_scratch(sim, node, wanted);
}

static void deliver_events(struct sim *sim)
{
	struct delayed_event *next;

	while ((next = sim->events)) {
		struct engine_event *event = &next->event;
		uint32_t to = (uint32_t)(event->node / sim_node_id(0) - 1);

		if (next->due_ns > sim->now_ns)
			return;
		sim->events = next->next;
		if (event->kind == ENGINE_EVENT_LINK_WANTED)
			sim_connect_nodes(sim, next->from, to, sim->rails, event);
		else if (event->kind != ENGINE_EVENT_NOTICE)
			sim_serve_event(sim, next->from, event);
		else if (!sim->drops_notices && !sim->nodes[next->from].is_mute &&
			 !sim->nodes[to].is_mute)
			sim_apply(sim, to,
				  &(struct engine_command){ .kind = ENGINE_NOTICE,
							    .node = sim_node_id(next->from),
							    .site = event->site,
							    .memory = event->notice,
							    .bytes = event->bytes });
		free(next);
	}
}

void sim_node_start(struct sim *sim, uint32_t node)
{
	struct engine_config config = { .emit = emit,
					.context = &sim->nodes[node],
					.device = &sim->nodes[node].device.device };

	sim_device_start(&sim->nodes[node].device, sim);
	sim->nodes[node].sim = sim;
	assert_int_equal(engine_new(&config, &sim->nodes[node].engine), 0);
}

struct sim *sim_new(uint64_t seed, uint32_t nodes, uint32_t slots)
{
	/* Most of it is room that is never touched. */
	struct sim *sim = mmap(NULL, sizeof(*sim), PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_true(sim != MAP_FAILED);
	sim->seed = sim->random = seed;
	sim->now_ns = NS_PER_S;
	sim->longest_step_ns = 20 * NS_PER_US;
	sim->tuning = tuning_default(slots);
	sim->tuning.local_window = 8 * KIB;
	sim->tuning.network_window = 16 * KIB;
	sim->tuning.short_bytes = sim->tuning.eager_bytes = 2 * KIB;
	sim->net = memory_net_new(seed);
	memory_net_watch_devices(sim->net, sim_device_note_landing, sim);
	sim->node_count = nodes;
	list_init(&sim->buffers);
	list_init(&sim->operations);
	for (uint32_t i = 0; i < nodes; i++)
		sim_node_start(sim, i);
	return sim;
}

void sim_require_pins(struct sim *sim)
{
	sim->needs_pins = true;
	/* As in life: what rides in a ring is never registered, so it must travel with its offer.
	 */
	sim->tuning.eager_bytes = INLINE_BYTES;
}

void sim_site_give(struct sim_comm *comm, uint32_t site)
{
	struct site_member members[SITE_MAX_RANKS];
	struct site_spec spec = {
		.key = comm->id | site,
		.name = comm->name,
		.ranks = comm->size,
		.site_of = comm->site_of,
		.nodes = comm->nodes,
		.members = members,
		.tuning = comm->tuning,
		.rail = comm->rail,
		.segment = comm->segments[site].memory,
		.terms = { .tenant_weight = 100, .job_weight = 100, .job = comm->name },
	};
	uint32_t local = 0, node = (uint32_t)(comm->nodes[site].node / sim_node_id(0) - 1);

	if (comm->wiring)
		sim_wiring_describe(comm, site, &spec);
	for (struct sim_rank *rank = comm->ranks; rank < comm->ranks + comm->size; rank++) {
		if (comm->site_of[rank - comm->ranks] != site)
			continue;
		members[local] = (struct site_member){ (uintptr_t)rank->client, &rank->client->page,
						       1000 + local };
		local++;
	}
	assert_int_equal(
		sim_apply(comm->sim, node,
			  &(struct engine_command){ .kind = ENGINE_ADD_SITE, .spec = &spec }),
		0);
}

static void add_site(struct sim_comm *comm, const struct topology *topology, uint32_t site)
{
	struct sim *sim = comm->sim;
	uint64_t bytes = segment_bytes(topology, site, &comm->tuning);
	void *segment = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	assert_true(segment != MAP_FAILED);
	comm->segments[site].memory = segment;
	comm->segments[site].bytes = bytes;
	segment_format(segment, topology, site, &comm->tuning, comm->name);
	for (uint32_t local = 0; local < topology_site_size(topology, site); local++)
		sim_rank_open(&comm->ranks[topology_rank(topology, site, local)], topology, site,
			      local, comm->name);
	sim_site_give(comm, site);
	sim->live_sites++;
}

static struct sim_comm *comm_begin(struct sim *sim, uint32_t size)
{
	struct sim_comm *comm = &sim->comms[sim->comm_count++];

	*comm = (struct sim_comm){ .sim = sim,
				   .tuning = sim->tuning,
				   .id = (uint64_t)sim->comm_count << 16,
				   .size = size };
	comm->ranks = calloc(size, sizeof(*comm->ranks));
	assert_non_null(comm->ranks);
	return comm;
}

struct site_node sim_place(const struct sim *sim, uint32_t node)
{
	struct site_node place = { .node = sim_node_id(node),
				   .rails = sim->rails,
				   .needs_pins = sim->needs_pins,
				   .is_all_rdma = sim->needs_pins };

	snprintf(place.name, NAME_BYTES, "n%u", node);
	return place;
}

static void comm_finish(struct sim_comm *comm, const uint32_t *site_of)
{
	struct topology *topology;

	snprintf(comm->name, sizeof(comm->name), "c%td", comm - comm->sim->comms);
	memcpy(comm->site_of, site_of, comm->size * sizeof(*site_of));
	for (uint32_t rank = 0; rank < comm->size; rank++)
		comm->nodes[site_of[rank]] = sim_place(comm->sim, comm->ranks[rank].node);
	assert_int_equal(topology_new(comm->size, site_of, &topology), 0);
	if (comm->wiring)
		sim_wiring_begin(comm, topology);
	for (uint32_t site = 0; site < comm->sites; site++)
		add_site(comm, topology, site);
	topology_free(topology);
}

struct sim_comm *sim_comm_new(struct sim *sim, uint32_t size, bool in_turn)
{
	struct sim_comm *comm = comm_begin(sim, size);
	uint32_t site_of[SIM_ROOM], numbered[SIM_ROOM][2] = { 0 };
	bool two_users = !in_turn && !sim_below(sim, 4);

	for (uint32_t rank = 0; rank < size; rank++) {
		uint32_t node = (uint32_t)(in_turn ? rank % sim->node_count
						   : sim_below(sim, sim->node_count));
		uint32_t *number = &numbered[node][two_users ? sim_below(sim, 2) : 0];

		*number = *number ? *number : ++comm->sites;
		site_of[rank] = *number - 1;
		comm->ranks[rank] = (struct sim_rank){ .comm = comm, .node = node };
	}
	comm_finish(comm, site_of);
	return comm;
}

struct sim_comm *sim_comm_of_sites(struct sim *sim, uint32_t size, const uint32_t *site_of,
				   struct sim_wiring *wiring)
{
	struct sim_comm *comm = comm_begin(sim, size);

	comm->wiring = wiring;
	for (uint32_t rank = 0; rank < size; rank++) {
		comm->ranks[rank] = (struct sim_rank){ .comm = comm, .node = site_of[rank] };
		comm->sites = MAX(comm->sites, site_of[rank] + 1);
	}
	comm_finish(comm, site_of);
	return comm;
}

struct sim_comm *sim_comm_unjoined(struct sim *sim, uint32_t size)
{
	struct sim_comm *comm = comm_begin(sim, size);

	comm->is_joined = true;
	snprintf(comm->name, sizeof(comm->name), "c%td", comm - sim->comms);
	for (struct sim_rank *rank = comm->ranks; rank < comm->ranks + size; rank++)
		*rank = (struct sim_rank){ .comm = comm,
					   .client = sim_client_new(),
					   .stopped = true };
	return comm;
}

struct sim_comm *sim_comm_duplicate(const struct sim_comm *original)
{
	struct sim_comm *comm = comm_begin(original->sim, original->size);

	comm->sites = original->sites;
	for (uint32_t rank = 0; rank < comm->size; rank++)
		comm->ranks[rank] = (struct sim_rank){ .comm = comm,
						       .node = original->ranks[rank].node,
						       .client = original->ranks[rank].client,
						       .borrows_client = true };
	comm_finish(comm, original->site_of);
	return comm;
}

struct sim_comm *sim_pair_new(struct sim *sim, uint32_t first, uint32_t second, uint32_t rail)
{
	struct sim_comm *comm = comm_begin(sim, 2);

	comm->rail = rail;
	comm->sites = 1 + (first != second);
	comm->ranks[0] = (struct sim_rank){ .comm = comm, .node = first, .is_passive = true };
	comm->ranks[1] = (struct sim_rank){ .comm = comm, .node = second, .is_passive = true };
	comm_finish(comm, (uint32_t[SIM_MAX_RANKS]){ 0, first != second });
	return comm;
}

void sim_set_terms(struct sim_comm *comm, uint32_t rank, const struct share_terms *terms)
{
	const struct sim_rank *member = &comm->ranks[rank];
	struct engine_command command = { .kind = ENGINE_SET_TERMS,
					  .site = comm->id | member->member.site.index,
					  .terms = terms };

	assert_int_equal(sim_apply(comm->sim, member->node, &command), 0);
}

void sim_node_kill(struct sim *sim, uint32_t dead)
{
	struct fault fault;

	fault_set(&fault, FAULT_DAEMON_LOST, "the daemon of node n%u is gone", dead);
	for (uint32_t i = 0; i < sim->comm_count; i++)
		for (uint32_t rank = 0; rank < sim->comms[i].size; rank++)
			if (sim->comms[i].ranks[rank].node == dead)
				sim_rank_stop(&sim->comms[i].ranks[rank]);
	sim->nodes[dead].dead = true;
	for (uint32_t node = 0; node < sim->node_count; node++)
		sim_apply(sim, node,
			  &(struct engine_command){ .kind = ENGINE_PEER_LOST,
						    .node = sim_node_id(dead),
						    .fault = &fault });
}

void sim_advance_network(struct sim *sim)
{
	if (memory_net_advance(sim->net, sim->now_ns))
		for (uint32_t i = 0; i < sim->node_count; i++)
			sim->nodes[i].due_ns = 0;
}

void sim_advance_devices(struct sim *sim)
{
	for (uint32_t node = 0; node < sim->node_count; node++)
		if (!sim->nodes[node].dead)
			sim_device_advance(&sim->nodes[node].device);
}

void sim_step_ranks(struct sim *sim)
{
	for (uint32_t i = 0; i < sim->comm_count; i++)
		for (uint32_t rank = 0; rank < sim->comms[i].size; rank++)
			sim_rank_step(&sim->comms[i].ranks[rank]);
}

void sim_step_engines(struct sim *sim)
{
	/* An idle engine may poll on, or go to sleep at once. */
	for (struct sim_node *node = sim->nodes; node < sim->nodes + sim->node_count; node++)
		if (!node->dead && node->due_ns <= sim->now_ns && sim_below(sim, 3) &&
		    !engine_progress(node->engine, sim->now_ns) && sim_below(sim, 2))
			node->due_ns = engine_rest(node->engine, sim->now_ns);
}

bool sim_pass_time(struct sim *sim, uint64_t limit_ns)
{
	uint64_t next_ns = limit_ns, due_ns;

	for (uint32_t i = 0; i < sim->node_count; i++)
		next_ns = MIN(next_ns, sim->nodes[i].dead ? NEVER : sim->nodes[i].due_ns);
	for (uint32_t i = 0; i < sim->comm_count; i++) {
		for (uint32_t rank = 0; rank < sim->comms[i].size; rank++) {
			due_ns = sim_rank_due(&sim->comms[i].ranks[rank]);
			next_ns = MIN(next_ns, due_ns);
		}
	}
	next_ns = MIN(next_ns, sim->events ? sim->events->due_ns : NEVER);
	next_ns = MIN(next_ns, memory_net_deadline(sim->net));
	if (next_ns == NEVER)
		return false;
	due_ns = sim->now_ns + 1 + sim_below(sim, sim->longest_step_ns);
	sim->now_ns = MAX(next_ns, due_ns);
	return true;
}

static void step(struct sim *sim, uint64_t limit_ns)
{
	if (sim->meddle)
		sim->meddle(sim);
	sim_advance_network(sim);
	deliver_events(sim);
	sim_advance_devices(sim);
	sim_step_ranks(sim);
	sim_step_engines(sim);
	sim_pass_time(sim, limit_ns);
}

void sim_run(struct sim *sim)
{
	uint64_t limit_ns = sim->now_ns + LONGEST_RUN_NS;

	while (sim->pending) {
		sim_check(sim, sim->now_ns < limit_ns, "%u operations never ended", sim->pending);
		step(sim, MIN(limit_ns, sim->now_ns + NS_PER_MS));
	}
}

void sim_run_for(struct sim *sim, uint64_t duration_ns)
{
	for (uint64_t limit_ns = sim->now_ns + duration_ns; sim->now_ns < limit_ns;)
		step(sim, limit_ns);
}

void sim_run_steps(struct sim *sim, uint64_t steps)
{
	while (steps--)
		step(sim, sim->now_ns + 100 * NS_PER_US);
}

static struct link_report sum_links(struct sim *sim, uint32_t rails)
{
	struct link_report sum = { 0 };

	for (uint32_t node = 0; node < sim->node_count; node++) {
		struct engine_report report = { 0 };

		sim_apply(sim, node,
			  &(struct engine_command){ .kind = ENGINE_REPORT, .report = &report });
		for (size_t i = 0; i < report.link_count; i++) {
			if (!(rails & BIT(report.links[i].rail)))
				continue;
			sum.bytes_resent += report.links[i].bytes_resent;
			sum.bytes_received += report.links[i].bytes_received;
		}
		free(report.sites);
		free(report.links);
	}
	return sum;
}

uint64_t sim_bytes_resent(struct sim *sim)
{
	return sum_links(sim, UINT32_MAX).bytes_resent;
}

uint64_t sim_bytes_received(struct sim *sim, uint32_t rail)
{
	return sum_links(sim, (uint32_t)BIT(rail)).bytes_received;
}

static void leave_all(struct sim *sim)
{
	bool any_dead = false;

	sim->meddle = NULL;
	memory_net_stall(sim->net, false);
	sim_run_for(sim, NS_PER_S);
	for (uint32_t i = 0; i < sim->comm_count; i++)
		for (uint32_t rank = 0; rank < sim->comms[i].size; rank++)
			sim_rank_exit(&sim->comms[i].ranks[rank], true);
	sim_run_for(sim, NS_PER_S);
	for (uint32_t i = 0; i < sim->comm_count; i++)
		for (uint32_t rank = 0; rank < sim->comms[i].size; rank++)
			any_dead |= sim->nodes[sim->comms[i].ranks[rank].node].dead;
	sim_check(sim, any_dead || (!sim->live_sites && !sim->live_regions),
		  "%u sites and %u regions were not given back", sim->live_sites,
		  sim->live_regions);
}

void sim_free(struct sim *sim)
{
	leave_all(sim);
	memory_net_free(sim->net);
	for (uint32_t node = 0; node < sim->node_count; node++) {
		engine_free(sim->nodes[node].engine);
		sim_device_stop(&sim->nodes[node].device);
	}
	sim_ranks_free(sim);
	for (uint32_t i = 0; i < sim->comm_count; i++) {
		for (uint32_t site = 0; !sim->comms[i].is_joined && site < sim->comms[i].sites;
		     site++)
			munmap(sim->comms[i].segments[site].memory,
			       sim->comms[i].segments[site].bytes);
		for (uint32_t rank = 0; rank < sim->comms[i].size; rank++)
			if (!sim->comms[i].ranks[rank].borrows_client)
				munmap(sim->comms[i].ranks[rank].client, sizeof(struct sim_client));
		free(sim->comms[i].ranks);
		sim_wiring_free(sim->comms[i].wiring);
	}
	while (sim->events) {
		struct delayed_event *event = sim->events;

		sim->events = event->next;
		free(event);
	}
	while (sim->pins) {
		struct sim_pin *pin = sim->pins;

		sim->pins = pin->next;
		free(pin);
	}
	munmap(sim, sizeof(*sim));
}
