#include "tests/plan/scenario.h"

#include <inttypes.h>

#include "plan/packed/packed.h"

/* Roughly the most elements that one case moves, which keeps thousands of cases quick. */
#define ELEMENT_BUDGET 30000

static uint64_t draw(struct scenario *s, uint64_t bound)
{
	return random_below(&s->random, bound);
}

static void shuffle(struct scenario *s, uint32_t *items, uint32_t count)
{
	for (; count > 1; count--) {
		uint32_t other = (uint32_t)draw(s, count), item = items[other];

		items[other] = items[count - 1];
		items[count - 1] = item;
	}
}

static void place_ranks(struct scenario *s, uint32_t ranks, uint32_t width)
{
	uint32_t *site_of = calloc(ranks, sizeof(*site_of));
	uint32_t sites = (uint32_t)div_round_up(ranks, width);

	for (uint32_t rank = 0, site = 0; rank < ranks; site++) {
		uint64_t size = s->placement < PLACEMENT_UNEVEN ? width : 1 + draw(s, width);

		for (; size && rank < ranks; size--, rank++)
			site_of[rank] = s->placement == PLACEMENT_INTERLEAVED ? rank % sites : site;
	}
	if (s->placement == PLACEMENT_RANDOM)
		shuffle(s, site_of, ranks);
	assert_int_equal(topology_new(ranks, site_of, &s->topology), 0);
	free(site_of);
}

void scenario_begin(struct scenario *s, uint64_t seed, enum operation_kind kind, uint32_t ranks,
		    enum placement placement, uint32_t width)
{
	*s = (struct scenario){
		.seed = seed,
		.random = seed,
		.signature = { .kind = kind, .type = kind == OP_SEND ? ELEMENT_U8 : ELEMENT_F32 },
		.tuning = tuning_default(1),
		.placement = placement,
		.postings = calloc(ranks, sizeof(*s->postings)),
	};
	place_ranks(s, ranks, width);
	s->plans = calloc(s->topology->sites, sizeof(*s->plans));
}

/* A count within one element of a size at which the planner changes its mind, or any count. */
static uint64_t draw_count(struct scenario *s, uint64_t most)
{
	uint64_t sites = s->topology->sites, size = element_bytes(s->signature.type);
	uint64_t window = sites == 1 ? s->tuning.local_window : s->tuning.network_window;
	const uint64_t edges[] = {
		size,
		s->tuning.short_bytes,
		s->tuning.short_bytes / MAX(s->topology->ranks, 1),
		window,
		window * sites,
		CACHE_LINE * (1 + draw(s, sites)),
		window * PLAN_NETWORK_DEPTH,
		window * (PLAN_NETWORK_DEPTH + 2),
		window * (PLAN_NETWORK_DEPTH + 2) * sites,
		window * (PLAN_MAX_DEPTH + 2),
		size * draw(s, most),
	};
	uint64_t count = MAX(edges[draw(s, ARRAY_SIZE(edges))] / size, 1) + draw(s, 3) - 1;

	return count <= most ? count : most - draw(s, most / 2);
}

/* Gives a rank's blocks offsets: packed in rank order, or shuffled with gaps between them. */
static void lay_out(struct scenario *s, struct block_row *table, bool sent)
{
	uint32_t ranks = s->topology->ranks, *order = calloc(ranks, sizeof(*order));
	bool packed = draw(s, 2);
	uint64_t end = 0;

	for (uint32_t i = 0; i < ranks; i++)
		order[i] = i;
	if (!packed)
		shuffle(s, order, ranks);
	for (uint32_t i = 0; i < ranks; i++) {
		struct block_row *row = &table[order[i]];

		end += packed ? 0 : draw(s, 4);
		*(sent ? &row->send_offset : &row->recv_offset) = end;
		end += sent ? row->send_count : row->recv_count;
	}
	free(order);
}

static void draw_tables(struct scenario *s, uint64_t most)
{
	uint32_t ranks = s->topology->ranks;
	uint32_t only_receiver = draw(s, 6) ? NO_RANK : (uint32_t)draw(s, ranks);
	uint32_t idle_rank = draw(s, 3) ? NO_RANK : (uint32_t)draw(s, ranks);
	uint64_t empty_eighths = draw(s, 9);
	struct posting *postings = s->postings;

	s->rows = calloc((size_t)ranks * ranks, sizeof(*s->rows));
	for (uint32_t rank = 0; rank < ranks; rank++)
		postings[rank].table = s->rows + (size_t)rank * ranks;
	for (uint32_t from = 0; from < ranks; from++) {
		for (uint32_t to = 0; to < ranks; to++) {
			uint64_t count = draw(s, 8) < empty_eighths ? 0 : draw_count(s, most);

			if (s->signature.kind == OP_ALLGATHERV) {
				postings[to].table[from].recv_count =
					to ? postings[0].table[from].recv_count : count;
				continue;
			}
			if (from == idle_rank || to == idle_rank ||
			    (only_receiver != NO_RANK && to != only_receiver))
				count = 0;
			/* In place, a rank gives each peer as much as it takes. */
			if (to < from && (postings[from].in_place || postings[to].in_place))
				count = postings[to].table[from].send_count;
			postings[from].table[to].send_count = count;
			postings[to].table[from].recv_count = count;
		}
	}
	for (uint32_t rank = 0; rank < ranks; rank++) {
		struct block_row *table = postings[rank].table;

		lay_out(s, table, true);
		lay_out(s, table, false);
		for (uint32_t i = 0; postings[rank].in_place && i < ranks; i++)
			table[i].send_offset = table[i].recv_offset;
	}
}

/* A trait is held by no rank, by all of them, or by each with even odds. */
static bool has_trait(struct scenario *s, uint64_t halves)
{
	return draw(s, 2) < halves;
}

void scenario_draw_buffers(struct scenario *s)
{
	enum operation_kind kind = s->signature.kind;
	uint64_t inputs = draw(s, 3), outputs = draw(s, 3), in_place = draw(s, 3);
	uint64_t snapshots = draw(s, 2) ? 0 : draw(s, 3);

	for (uint32_t rank = 0; rank < s->topology->ranks; rank++) {
		struct posting *posting = &s->postings[rank];

		posting->snapshot = has_trait(s, snapshots);
		posting->in_place = !posting->snapshot && has_trait(s, in_place);
		posting->private_output = posting->snapshot || has_trait(s, outputs);
		if (posting->in_place)
			posting->private_input = posting->private_output || kind == OP_ALLTOALL ||
						 kind == OP_ALLTOALLV;
		else
			posting->private_input = !posting->snapshot && has_trait(s, inputs);
	}
}

void scenario_draw(struct scenario *s)
{
	static const uint8_t types[] = { ELEMENT_U8,  ELEMENT_BF16, ELEMENT_F32, ELEMENT_I32,
					 ELEMENT_F64, ELEMENT_F64,  ELEMENT_I64 };
	static const uint8_t ops[] = { REDUCE_SUM, REDUCE_MAX, REDUCE_AVG, REDUCE_PREMUL_SUM };
	struct signature *signature = &s->signature;
	enum operation_kind kind = signature->kind;
	uint64_t ranks = s->topology->ranks;
	bool rooted = kind == OP_REDUCE || kind == OP_BROADCAST || kind == OP_GATHER ||
		      kind == OP_SCATTER;
	uint64_t blocks = rooted || kind == OP_ALLREDUCE ? ranks : ranks * ranks;
	uint64_t most = MAX(ELEMENT_BUDGET / blocks, 10);

	s->tuning.local_window = CACHE_LINE * (1 + draw(s, 3));
	s->tuning.network_window = CACHE_LINE * (1 + draw(s, 3));
	s->tuning.short_bytes = CACHE_LINE << draw(s, 5);
	signature->type = kind == OP_BARRIER ? 0 : types[draw(s, ARRAY_SIZE(types))];
	signature->root = rooted ? (uint32_t)draw(s, ranks) : 0;
	if (operation_reduces(kind)) {
		signature->op = ops[draw(s, ARRAY_SIZE(ops))];
		signature->exact = !draw(s, 4);
	}
	scenario_draw_buffers(s);
	if (operation_has_table(kind))
		draw_tables(s, most);
	else if (kind != OP_BARRIER)
		signature->count = draw_count(s, most);
}

void scenario_draw_devices(struct scenario *s)
{
	uint32_t sites = s->topology->sites, certain = (uint32_t)draw(s, sites);
	enum operation_kind kind = s->signature.kind;

	for (uint32_t site = 0; site < sites; site++) {
		bool is_direct = draw(s, 2);

		if (site != certain && !draw(s, 3))
			continue;
		for (uint32_t member = 0; member < topology_site_size(s->topology, site);
		     member++) {
			struct posting *posting =
				&s->postings[topology_rank(s->topology, site, member)];

			posting->on_device = true;
			posting->is_direct = is_direct;
			posting->private_input = posting->private_output = posting->snapshot =
				false;
			/* The library stages an input that other data would overwrite. */
			posting->in_place &= kind != OP_ALLTOALL && kind != OP_ALLTOALLV;
		}
	}
}

static enum message_end end_of(const struct scenario *s, uint32_t site, uint32_t rank, bool private)
{
	if (s->topology->site_of[rank] != site)
		return END_REMOTE;
	if (s->postings[rank].on_device)
		return END_DEVICE;
	return private ? END_PRIVATE : END_SHARED;
}

int scenario_plan_site(struct scenario *s, uint32_t site)
{
	const struct block_row *tables[SITE_MAX_RANKS];
	struct plan_request request = { s->signature, .all_small = true, .tables = tables };

	if (site >= s->topology->sites)
		return plan_relay(&s->plans[site], s->topology, &s->tuning, &s->signature);
	if (s->signature.kind == OP_SEND)
		return plan_message(&s->plans[site], &s->tuning, s->signature.count,
				    end_of(s, site, 0, s->postings[0].private_input),
				    end_of(s, site, 1, s->postings[1].private_output),
				    s->topology->sites - 1 - site);
	for (uint32_t member = 0; member < topology_site_size(s->topology, site); member++) {
		const struct posting *posting = &s->postings[scenario_rank(s, site, member)];

		request.private_inputs |= posting->private_input ? BIT(member) : 0;
		request.private_outputs |= posting->private_output ? BIT(member) : 0;
		request.all_small &= posting->snapshot;
		request.on_device |= posting->on_device;
		request.has_spare_output |= !member && s->signature.kind == OP_ALLREDUCE &&
					    s->topology->sites > 1 && !posting->in_place &&
					    !posting->private_input && !posting->private_output;
		tables[member] = posting->table;
	}
	return plan_collective(&s->plans[site], s->topology, site, &s->tuning, &request,
			       &s->conflict);
}

bool scenario_plan(struct scenario *s)
{
	for (uint32_t site = 0; site < scenario_ends(s); site++) {
		int r = scenario_plan_site(s, site);

		if (r < 0)
			return scenario_fail(s, "site %u has no plan: %s", site, strerror(-r));
	}
	return true;
}

static void describe(const struct scenario *s)
{
	static const char *const placements[] = { "blocks", "interleaved", "uneven", "random" };
	const struct signature *signature = &s->signature;

	print_error("seed %" PRIu64 ": %s of %" PRIu64 " %s, %s%s, root %u\n", s->seed,
		    operation_name(signature->kind), signature->count,
		    element_name(signature->type), reduction_name(signature->op),
		    signature->exact ? ", exact" : "", signature->root);
	print_error("%u ranks on %u sites (%s); windows %u and %u, short up to %u\n",
		    s->topology->ranks, s->topology->sites, placements[s->placement],
		    s->tuning.local_window, s->tuning.network_window, s->tuning.short_bytes);
	for (uint32_t rank = 0; rank < MIN(s->topology->ranks, SITE_MAX_RANKS); rank++) {
		const struct posting *posting = &s->postings[rank];

		print_error("  rank %u: site %u%s%s%s%s%s%s\n", rank, s->topology->site_of[rank],
			    posting->private_input ? ", private input" : "",
			    posting->private_output ? ", private output" : "",
			    posting->snapshot ? ", snapshot" : "",
			    posting->in_place ? ", in place" : "",
			    posting->on_device ? ", on a device" : "",
			    posting->is_direct ? ", direct" : "");
	}
}

void scenario_end(struct scenario *s)
{
	if (s->fault.code)
		describe(s);
	for (uint32_t site = 0; site < scenario_ends(s); site++)
		plan_clear(&s->plans[site]);
	free(s->plans);
	free(s->rows);
	free(s->postings);
	topology_free(s->topology);
	if (s->fault.code)
		fail_msg("%s", s->fault.text);
}

uint32_t scenario_rank(const struct scenario *s, uint32_t site, uint32_t member)
{
	const struct topology *topology = s->topology;

	if (s->signature.kind == OP_SEND)
		return member < 2 && topology->site_of[member] == site ? member : NO_RANK;
	if (site >= topology->sites)
		return NO_RANK;
	return member < topology_site_size(topology, site) ? topology_rank(topology, site, member)
							   : NO_RANK;
}

struct block scenario_block(const struct scenario *s, uint32_t from, uint32_t to)
{
	const struct block_row *sent = s->postings[from].table, *received = s->postings[to].table;
	uint64_t count = s->signature.count;
	uint32_t root = s->signature.root;

	switch (s->signature.kind) {
	case OP_ALLREDUCE:
		return (struct block){ 0, 0, count };
	case OP_REDUCE:
		return (struct block){ 0, 0, to == root ? count : 0 };
	case OP_BROADCAST:
		return (struct block){ 0, 0, from == root ? count : 0 };
	case OP_ALLGATHER:
		return (struct block){ 0, from * count, count };
	case OP_ALLGATHERV:
		return (struct block){ 0, received[from].recv_offset, received[from].recv_count };
	case OP_REDUCE_SCATTER:
		return (struct block){ to * count, 0, count };
	case OP_ALLTOALL:
		return (struct block){ to * count, from * count, count };
	case OP_ALLTOALLV:
		return (struct block){ sent[to].send_offset, received[from].recv_offset,
				       sent[to].send_count };
	case OP_GATHER:
		return (struct block){ 0, from * count, to == root ? count : 0 };
	case OP_SCATTER:
		return (struct block){ to * count, 0, from == root ? count : 0 };
	case OP_SEND:
		return (struct block){ 0, 0, from < to ? count : 0 };
	default:
		return (struct block){ 0 };
	}
}

uint64_t scenario_span(const struct scenario *s, uint32_t rank, enum place place)
{
	uint64_t span = 0;

	for (uint32_t peer = 0; peer < s->topology->ranks; peer++) {
		struct block block = place == PLACE_INPUT ? scenario_block(s, rank, peer)
							  : scenario_block(s, peer, rank);

		if (block.count)
			span = MAX(span,
				   (place == PLACE_INPUT ? block.from : block.to) + block.count);
	}
	return span;
}
