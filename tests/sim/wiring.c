#include "tests/sim/wiring.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "plan/packed/packed.h"
#include "tests/sim/ranks.h"

#define WIRE_DELAY_NS (50 * NS_PER_US)
#define GIGABIT UINT64_C(1000000000)

static void add_link(struct wiring *wiring, uint32_t a, uint32_t b, uint64_t bits_per_s)
{
	if (a != b && !wiring_rate(wiring, a, b))
		wiring->links[wiring->link_count++] = (struct wiring_link){ { a, b }, bits_per_s };
}

struct wiring sim_quad(uint32_t members, uint64_t unit_bits_per_s)
{
	static const uint32_t links[][3] = { { 0, 1, 1 }, { 0, 2, 1 }, { 1, 3, 1 },
					     { 0, 3, 2 }, { 1, 2, 2 }, { 2, 3, 2 } };
	struct wiring wiring = { .members = members, .ends = 4 };

	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		add_link(&wiring, links[i][0], links[i][1], links[i][2] * unit_bits_per_s);
	for (uint32_t member = 0; member < members; member++)
		wiring.ranks[member] = 1;
	return wiring;
}

/* Joined, but not always by the members' own links. */
static struct wiring draw_wiring(struct sim *sim, uint32_t least_relays)
{
	struct wiring wiring = { .ends = sim->node_count - 1 };
	uint32_t order[WIRING_MAX_ENDS] = { 0 };

	wiring.members = 2 + (uint32_t)sim_below(sim, wiring.ends - 1 - least_relays);
	for (uint32_t member = 0; member < wiring.members; member++)
		wiring.ranks[member] = 1 + (uint32_t)(sim_below(sim, 2) * sim_below(sim, 3));
	for (uint32_t i = 1; i < wiring.ends; i++) {
		uint64_t other = sim_below(sim, i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	for (uint32_t i = 1; i < wiring.ends; i++)
		add_link(&wiring, order[i], order[sim_below(sim, i)], GIGABIT << sim_below(sim, 3));
	for (uint64_t more = sim_below(sim, (uint64_t)3 * wiring.ends); more; more--) {
		uint32_t a = (uint32_t)sim_below(sim, wiring.ends);
		uint32_t b = (uint32_t)sim_below(sim, wiring.ends);

		add_link(&wiring, a, b, GIGABIT << sim_below(sim, 3));
	}
	return wiring;
}

void sim_lay_wires(struct sim *sim, const struct wiring *wiring)
{
	for (uint32_t a = 0; a < wiring->ends; a++)
		for (uint32_t b = 0; b < wiring->ends; b++)
			sim->nodes[a].bits_per_s[b] = a == b ? 0 : wiring_rate(wiring, a, b);
}

void sim_wire_connection(struct sim *sim, uint32_t a, uint32_t b)
{
	if (sim->nodes[a].bits_per_s[b])
		memory_net_lay_on_wire(sim->nodes[a].conns[b],
				       MIN(a, b) * SIM_MAX_NODES + MAX(a, b),
				       sim->nodes[a].bits_per_s[b] / 8000, WIRE_DELAY_NS);
	if (sim->nodes[a].cut_off & BIT(b))
		memory_net_deafen(sim->nodes[a].conns[b], true);
	if (sim->nodes[b].cut_off & BIT(a))
		memory_net_deafen(sim->nodes[b].conns[a], true);
}

void sim_cut_off(struct sim *sim, uint32_t from, uint32_t to, bool is_cut)
{
	struct sim_node *node = &sim->nodes[to];

	node->cut_off = (node->cut_off & ~(1U << from)) | (uint32_t)is_cut << from;
	if (node->conns[from])
		memory_net_deafen(node->conns[from], is_cut);
}

void sim_silence(struct sim *sim, uint32_t node, bool is_silent)
{
	sim->nodes[node].is_mute = is_silent;
	for (uint32_t other = 0; other < sim->node_count; other++) {
		sim_cut_off(sim, node, other, is_silent && other != node);
		sim_cut_off(sim, other, node, is_silent && other != node);
	}
}

/* ---- Communicators ---- */

struct sim_comm *sim_wired_comm_new(struct sim *sim, const struct sim_wiring *wiring)
{
	struct sim_wiring *copy = malloc(sizeof(*copy));
	uint32_t site_of[SIM_MAX_RANKS] = { 0 }, size = 0;

	assert_non_null(copy);
	*copy = *wiring;
	for (uint32_t turn = 0; turn < SIM_MAX_RANKS; turn++)
		for (uint32_t member = 0; member < wiring->wiring.members; member++)
			if (turn < wiring->wiring.ranks[member])
				site_of[size++] = member;
	return sim_comm_of_sites(sim, size, site_of, copy);
}

static void pack_early(struct sim *sim, struct tuning *tuning, const struct wiring *wiring)
{
	tuning->packed = (struct packed_tuning){
		.depth = (uint8_t)(4 + sim_below(sim, 12)),
		.fan_in = (uint8_t)wiring->ends,
		.least_window = 4 * KIB,
		.commits = wiring->ends > wiring->members,
	};
	memset(tuning->packed.from_log2, __builtin_ctzll(SIM_PACKED_BYTES), PACKED_KINDS);
}

static void map_buffer(struct sim_wiring *wired, uint32_t end)
{
	wired->buffers[end] = mmap(NULL, wired->relay_bytes, PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	assert_true(wired->buffers[end] != MAP_FAILED);
}

static void add_relay(struct sim_comm *comm, uint32_t end)
{
	comm->wiring->enlisted |= 1U << end;
	comm->sim->live_sites++;
	sim_site_give(comm, end);
}

void sim_wiring_begin(struct sim_comm *comm, const struct topology *topology)
{
	struct sim_wiring *wired = comm->wiring;

	if (wired->packs_early)
		pack_early(comm->sim, &comm->tuning, &wired->wiring);
	else
		tuning_pack(&comm->tuning, topology, &wired->wiring);
	wired->relay_bytes = engine_relay_bytes(topology);
	for (uint32_t end = 0; end < wired->wiring.ends; end++) {
		map_buffer(wired, end);
		if (end >= comm->sites && !(wired->unavailable & BIT(end)))
			comm->nodes[end] = sim_place(comm->sim, end);
	}
	for (uint32_t end = comm->sites; end < wired->wiring.ends; end++)
		if (comm->nodes[end].node)
			add_relay(comm, end);
}

void sim_wiring_describe(const struct sim_comm *comm, uint32_t end, struct site_spec *spec)
{
	const struct sim_wiring *wired = comm->wiring;

	spec->wiring = &wired->wiring;
	spec->unavailable = wired->unavailable;
	spec->relay_buffer = wired->bufferless & BIT(end) ? NULL : wired->buffers[end];
	spec->relay_bytes = end < comm->sites ? DETOUR_BUFFER_BYTES : wired->relay_bytes;
	if (end >= comm->sites) {
		spec->terms.tenant = UINT64_MAX;
		spec->terms.is_background = true;
	}
}

/* A buffer that has been given back faults if anything touches it. */
static void take_back(struct sim_wiring *wired, uint32_t end)
{
	wired->enlisted &= ~(1U << end);
	assert_int_equal(mprotect(wired->buffers[end], wired->relay_bytes, PROT_NONE), 0);
}

void sim_wiring_take_event(struct sim_comm *comm, const struct engine_event *event)
{
	if (event->kind == ENGINE_EVENT_SITE_RELEASED)
		take_back(comm->wiring, event->site & SITE_INDEX_MASK);
	comm->wiring->drops +=
		event->kind == ENGINE_EVENT_RELAY_DROPPED || event->kind == ENGINE_EVENT_RELAY_GONE;
}

void sim_forget_relays(struct sim *sim, uint32_t node)
{
	for (struct sim_comm *comm = sim->comms; comm < sim->comms + sim->comm_count; comm++) {
		for_each_bit(end, comm->wiring ? comm->wiring->enlisted : 0) {
			if (sim_node_of(comm, (uint32_t)end) != node)
				continue;
			comm->wiring->enlisted &= ~(1U << end);
			sim->live_sites--;
		}
	}
}

void sim_relay_kill(struct sim *sim, uint32_t node)
{
	sim_silence(sim, node, true);
	sim_node_kill(sim, node);
	sim_forget_relays(sim, node);
}

void sim_wiring_free(struct sim_wiring *wiring)
{
	for (uint32_t end = 0; wiring && end < wiring->wiring.ends; end++)
		munmap(wiring->buffers[end], wiring->relay_bytes);
	for (uint32_t i = 0; wiring && i < wiring->enlistings; i++)
		munmap(wiring->old_buffers[i], wiring->relay_bytes);
	free(wiring);
}

uint32_t sim_node_of(const struct sim_comm *comm, uint32_t end)
{
	return (uint32_t)(comm->nodes[end].node / sim_node_id(0) - 1);
}

void sim_tell_found(struct sim_comm *comm, uint32_t listener, uint32_t end)
{
	sim_apply(comm->sim, sim_node_of(comm, listener),
		  &(struct engine_command){ .kind = ENGINE_RELAY_FOUND,
					    .site = comm->id | listener,
					    .local = end,
					    .place = &comm->nodes[end] });
}

void sim_enlist(struct sim_comm *comm, uint32_t end, uint32_t node)
{
	struct sim_wiring *wired = comm->wiring;
	struct sim *sim = comm->sim;
	uint32_t ends = wired->wiring.ends, first = (uint32_t)sim_below(sim, ends);

	assert_true(wired->enlistings < SIM_MOST_ENLISTINGS);
	wired->old_buffers[wired->enlistings++] = wired->buffers[end];
	map_buffer(wired, end);
	comm->nodes[end] = sim_place(sim, node);
	add_relay(comm, end);
	for (uint32_t i = 0; i < ends; i++) {
		uint32_t other = (first + i) % ends;

		if (other != end && comm->nodes[other].node && !(wired->untold & BIT(other)))
			sim_tell_found(comm, other, end);
	}
}

void sim_resign(struct sim_comm *comm, uint32_t end)
{
	static const struct fault cause = { -EPERM, "link.relay is off" };

	sim_apply(comm->sim, sim_node_of(comm, end),
		  &(struct engine_command){
			  .kind = ENGINE_RESIGN, .site = comm->id | end, .fault = &cause });
}

struct site_report sim_report(const struct sim_comm *comm, uint32_t end)
{
	uint64_t key = comm->id | end;
	struct engine_report report = { .wanted = &key, .wanted_count = 1 };
	struct site_report site = { 0 };

	sim_apply(comm->sim, sim_node_of(comm, end),
		  &(struct engine_command){ .kind = ENGINE_REPORT, .report = &report });
	sim_check(comm->sim, report.site_count == 1, "end %u has no site", end);
	if (report.site_count)
		site = report.sites[0];
	free(report.sites);
	free(report.links);
	return site;
}

struct sim_comm *sim_draw_wired_comm_on(struct sim *sim, uint32_t least_relays)
{
	struct sim_wiring wiring = { .wiring = draw_wiring(sim, least_relays),
				     .packs_early = true };
	bool has_gpus = !sim_below(sim, 3);
	struct sim_comm *comm;

	wiring.bufferless =
		(uint32_t)(sim_below(sim, 2) * sim_below(sim, BIT(wiring.wiring.members)));
	wiring.unavailable =
		sim_below(sim, 4) ? 0 : (uint32_t)sim_below(sim, BIT(wiring.wiring.ends));
	comm = sim_wired_comm_new(sim, &wiring);
	for (uint32_t site = 0; has_gpus && site < comm->sites; site++) {
		bool on_device = sim_below(sim, 4);

		for (uint32_t rank = 0; rank < comm->size; rank++) {
			if (comm->site_of[rank] != site)
				continue;
			comm->ranks[rank].on_device = on_device;
			comm->ranks[rank].gpu = (uint8_t)sim_below(sim, SIM_GPUS);
		}
	}
	return comm;
}

struct sim_comm *sim_draw_wired_comm(uint64_t seed, uint32_t slots, uint32_t least_relays)
{
	struct sim *sim = sim_new(seed, 4 + seed % 5, slots);

	if (sim_below(sim, 2))
		sim_require_pins(sim);
	return sim_draw_wired_comm_on(sim, least_relays);
}

struct sim_collective collective_draw_packed(struct sim_comm *comm)
{
	static const enum operation_kind kinds[] = { OP_ALLREDUCE, OP_ALLREDUCE, OP_REDUCE,
						     OP_BROADCAST };
	static const enum reduction ops[] = { REDUCE_SUM, REDUCE_SUM, REDUCE_MIN, REDUCE_AVG,
					      REDUCE_PREMUL_SUM };
	struct sim *sim = comm->sim;
	enum operation_kind kind = kinds[sim_below(sim, ARRAY_SIZE(kinds))];
	struct sim_collective collective = { .comm = comm, .signature.kind = kind };

	collective.salt = (uint32_t)sim_below(sim, 1000000);
	collective.in_place = sim_below(sim, 2);
	collective.signature.count = SIM_PACKED_BYTES / sizeof(uint32_t) + sim_below(sim, 40000);
	collective.signature.exact = kind != OP_BROADCAST && !sim_below(sim, 4);
	if (kind != OP_BROADCAST)
		collective.signature.op = ops[sim_below(sim, ARRAY_SIZE(ops))];
	if (kind != OP_ALLREDUCE)
		collective.signature.root = (uint32_t)sim_below(sim, comm->size);
	return collective;
}
