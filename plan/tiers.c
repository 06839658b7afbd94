/*
 * Large operations over many sites. Going direct would take a link to every site in each round,
 * which is more than a NIC has QPs. So the sites stand in rows, and data crosses between two rows
 * once: it is reduced in its row before it leaves, and is handed round a row after it arrives.
 */
#include <assert.h>

#include "plan/algorithms.h"

#define MOST_ROWS 128

enum {
	TAG_OPERAND,
	TAG_RESULT
};

/* A run of sites. Their lengths differ by one at most. */
struct row {
	uint32_t index, first, length;
};

static uint32_t row_count(uint32_t sites)
{
	return (uint32_t)MIN(div_round_up(sites, PLAN_DIRECT_SITES), MOST_ROWS);
}

uint32_t plan_tier_columns(uint32_t sites)
{
	return sites / row_count(sites);
}

static struct row row_at(const struct builder *b, uint32_t index)
{
	uint32_t rows = row_count(b->sites), first = index * b->sites / rows;

	return (struct row){ index, first, (index + 1) * b->sites / rows - first };
}

static struct row row_of(const struct builder *b, uint32_t site)
{
	assert(b->sites > PLAN_DIRECT_SITES);
	return row_at(b, ((site + 1) * row_count(b->sites) - 1) / b->sites);
}

/* The others in this site's row, by rotating distance. */
static uint32_t mate_at(const struct builder *b, struct row row, uint32_t distance)
{
	return row.first + (b->site - row.first + distance) % row.length;
}

static uint32_t ranks_between(const struct builder *b, uint32_t first_site, uint32_t end_site)
{
	return b->topology->site_start[end_site] - b->topology->site_start[first_site];
}

/* A stream that is the same range of every rank's buffer. */
struct parcel {
	uint32_t tag;
	uint64_t offset, bytes;
};

static void push_received(struct builder *b, uint32_t site, struct parcel parcel, uint32_t weight)
{
	struct route route = { .peer = site, .tag = parcel.tag };

	builder_push(b, (struct operand){ .data = builder_receive(b, route, parcel.bytes, NOWHERE),
					  .weight = weight });
}

/* This site's operands are raw: they have not left it, so stay unrounded. */
static void push_row(struct builder *b, struct row row, struct parcel parcel)
{
	for (uint32_t site = row.first; site < row.first + row.length; site++)
		if (site == b->site)
			builder_push_members(b, parcel.offset, parcel.bytes);
		else
			push_received(b, site, parcel, topology_site_size(b->topology, site));
}

static void send_to(struct builder *b, uint32_t site, struct parcel parcel, struct ref value)
{
	builder_send(b, (struct route){ .peer = site, .tag = parcel.tag }, value, parcel.bytes);
}

/* ---- All-reduce ---- */

/* The last site of a longer row has no column, and its shard is empty. */
static struct parcel shard_of_column(const struct builder *b, uint32_t column, uint32_t tag)
{
	uint64_t even = plan_shard_bytes(b->block_bytes, plan_tier_columns(b->sites));
	uint64_t offset = MIN(column * even, b->block_bytes);

	return (struct parcel){ tag, offset, MIN(even, b->block_bytes - offset) };
}

/* A binomial tree of rows: a subtree is the run from its top to here. */
static uint32_t subtree_end(const struct builder *b, uint32_t row)
{
	uint32_t rows = row_count(b->sites);

	return row ? MIN(row + (row & -row), rows) : rows;
}

static void reduce_own_column(struct builder *b, struct row row)
{
	uint32_t column = b->site - row.first, end = subtree_end(b, row.index);
	struct parcel operand = shard_of_column(b, column, TAG_OPERAND);
	struct parcel result = shard_of_column(b, column, TAG_RESULT);
	struct destination everyone = { .members = b->everyone, .offset = result.offset };
	struct ref value;

	push_row(b, row, operand);
	for (uint32_t child = row.index + 1; child < end; child = subtree_end(b, child))
		push_received(b, row_at(b, child).first + column, operand,
			      ranks_between(b, row_at(b, child).first,
					    row_at(b, subtree_end(b, child)).first));
	builder_wait(b, STEP_WAIT);
	value = builder_fold(b, PHASE_NETWORK, operand.bytes, row.index ? NOWHERE : everyone);
	if (row.index) {
		uint32_t parent = row_at(b, row.index & (row.index - 1)).first + column;

		send_to(b, parent, operand, value);
		value = builder_receive(b, (struct route){ .peer = parent, .tag = TAG_RESULT },
					result.bytes, everyone);
		builder_wait(b, STEP_WAIT);
	}
	for (uint32_t child = row.index + 1; child < end; child = subtree_end(b, child))
		send_to(b, row_at(b, child).first + column, result, value);
	for (uint32_t distance = 1; distance < row.length; distance++)
		send_to(b, mate_at(b, row, distance), result, value);
}

void plan_allreduce_by_tiers(struct builder *b)
{
	struct row row = row_of(b, b->site);
	uint32_t sends;

	for (uint32_t distance = 1; distance < row.length; distance++) {
		uint32_t mate = mate_at(b, row, distance);
		struct parcel shard = shard_of_column(b, mate - row.first, TAG_OPERAND);

		if (shard.bytes)
			send_to(b, mate, shard, builder_site_partial(b, shard.offset, shard.bytes));
	}
	sends = b->plan->steps[PHASE_NETWORK].count;
	if (shard_of_column(b, b->site - row.first, 0).bytes)
		reduce_own_column(b, row);
	/* A result may overwrite its operand, which the column's site has received by then. */
	for (uint32_t i = 0; i < sends && !b->error; i++) {
		struct step send = b->plan->steps[PHASE_NETWORK].items[i];
		struct parcel shard = shard_of_column(b, send.peer - row.first, TAG_RESULT);

		builder_receive(b, (struct route){ .peer = send.peer, .tag = TAG_RESULT },
				shard.bytes,
				(struct destination){
					.members = b->everyone,
					.offset = shard.offset,
					.over = b->plan->operands.items[send.operands].data });
	}
}

/* ---- A block for each rank ---- */

/* The site that stands for `site` in a row. */
static uint32_t agent_of(const struct builder *b, uint32_t site, struct row row)
{
	struct row own = row_of(b, site);

	return own.index == row.index ? site : row.first + (site - own.first) % row.length;
}

/* Whether each site's blocks lie together, and are short enough to travel as one parcel. */
static bool begin_bundles(struct builder *b, const struct tuning *tuning)
{
	const struct topology *topology = b->topology;

	if (b->block_bytes > b->plan->window ||
	    b->block_bytes * topology->widest_site > tuning->short_bytes)
		return false;
	for (uint32_t rank = 0; rank < topology->ranks; rank++)
		if (topology->by_site[rank] != rank)
			return false;
	builder_begin(b, tuning->short_bytes);
	return true;
}

static uint32_t parcel_count(const struct builder *b, uint32_t site, bool is_bundled)
{
	return is_bundled ? 1 : topology_site_size(b->topology, site);
}

static struct parcel parcel_of(const struct builder *b, uint32_t site, uint32_t index,
			       bool is_bundled)
{
	uint32_t rank = topology_rank(b->topology, site, index);
	uint32_t blocks = is_bundled ? topology_site_size(b->topology, site) : 1;

	return (struct parcel){ rank, rank * b->block_bytes, blocks * b->block_bytes };
}

/* Returns where this site's parcel can be read. */
static struct ref gather_own(struct builder *b, uint32_t index, bool is_bundled)
{
	struct parcel parcel = parcel_of(b, b->site, index, is_bundled);
	struct destination everyone = { .members = b->everyone, .offset = parcel.offset };
	uint64_t block = b->block_bytes;
	struct ref bundle;

	if (!is_bundled)
		return builder_deliver_input(b, index, 0, block, everyone, true);
	bundle = builder_scratch(b, parcel.bytes);
	for (uint32_t member = 0; member < b->members; member++)
		builder_copy_input(b, member, 0, ref_at(bundle, member * block), block);
	builder_deliver(b, bundle, parcel.bytes, everyone);
	return bundle;
}

/* From the agents in this row: either what this site is itself the agent for, or all the rest. */
static void receive_parcels(struct builder *b, struct row row, bool as_agent, bool is_bundled)
{
	for (uint32_t distance = 1; distance < b->sites; distance++) {
		uint32_t site = builder_site_before(b, distance), agent = agent_of(b, site, row);

		if ((agent == b->site) != as_agent)
			continue;
		for (uint32_t i = 0; i < parcel_count(b, site, is_bundled); i++) {
			struct parcel parcel = parcel_of(b, site, i, is_bundled);

			builder_receive(b,
					(struct route){ .peer = as_agent ? site : agent,
							.tag = parcel.tag },
					parcel.bytes,
					(struct destination){ .members = b->everyone,
							      .offset = parcel.offset });
		}
	}
}

void plan_allgather_by_tiers(struct builder *b, const struct tuning *tuning)
{
	const struct step_list *steps = &b->plan->steps[PHASE_NETWORK];
	uint32_t rows = row_count(b->sites), first, end;
	bool is_bundled = begin_bundles(b, tuning);
	struct row row = row_of(b, b->site);

	for (uint32_t i = 0; i < parcel_count(b, b->site, is_bundled); i++) {
		struct parcel parcel = parcel_of(b, b->site, i, is_bundled);
		struct ref value = gather_own(b, i, is_bundled);

		for (uint32_t distance = 1; distance < rows; distance++)
			send_to(b, agent_of(b, b->site, row_at(b, (row.index + distance) % rows)),
				parcel, value);
		for (uint32_t distance = 1; distance < row.length; distance++)
			send_to(b, mate_at(b, row, distance), parcel, value);
	}
	first = steps->count;
	receive_parcels(b, row, true, is_bundled);
	end = steps->count;
	builder_wait(b, STEP_WAIT);
	for (uint32_t distance = 1; distance < row.length; distance++) {
		for (uint32_t i = first; i < end && !b->error; i++) {
			struct step receive = steps->items[i];

			send_to(b, mate_at(b, row, distance),
				(struct parcel){ .tag = receive.tag, .bytes = receive.bytes },
				b->plan->operands.items[receive.operands].data);
		}
	}
	receive_parcels(b, row, false, is_bundled);
}

static void reduce_own_parcel(struct builder *b, uint32_t index, bool is_bundled)
{
	struct parcel parcel = parcel_of(b, b->site, index, is_bundled);
	struct ref bundle;

	for (uint32_t i = 0; i < row_count(b->sites); i++) {
		struct row row = row_at(b, i);
		uint32_t agent = agent_of(b, b->site, row);

		if (agent == b->site)
			push_row(b, row, parcel);
		else
			push_received(b, agent, parcel,
				      ranks_between(b, row.first, row.first + row.length));
	}
	if (!is_bundled) {
		builder_fold_last(b, parcel.bytes, (struct destination){ .members = BIT(index) });
		return;
	}
	builder_wait(b, STEP_WAIT);
	bundle = builder_fold(b, PHASE_NETWORK, parcel.bytes, NOWHERE);
	for (uint32_t member = 0; member < b->members; member++)
		builder_deliver(b, ref_at(bundle, member * b->block_bytes), b->block_bytes,
				(struct destination){ .members = BIT(member) });
}

/* Either what this site is the agent for, which it first reduces over its row, or all the rest. */
static void send_partials(struct builder *b, struct row row, bool as_agent, bool is_bundled)
{
	for (uint32_t distance = 1; distance < b->sites; distance++) {
		uint32_t site = builder_site_after(b, distance), agent = agent_of(b, site, row);

		if ((agent == b->site) != as_agent)
			continue;
		for (uint32_t i = 0; i < parcel_count(b, site, is_bundled); i++) {
			struct parcel parcel = parcel_of(b, site, i, is_bundled);

			if (!as_agent) {
				send_to(b, agent, parcel,
					builder_site_partial(b, parcel.offset, parcel.bytes));
				continue;
			}
			push_row(b, row, parcel);
			builder_wait(b, STEP_WAIT);
			send_to(b, site, parcel,
				builder_fold(b, PHASE_NETWORK, parcel.bytes, NOWHERE));
		}
	}
}

void plan_reduce_scatter_by_tiers(struct builder *b, const struct tuning *tuning)
{
	bool is_bundled = begin_bundles(b, tuning);
	struct row row = row_of(b, b->site);

	send_partials(b, row, false, is_bundled);
	send_partials(b, row, true, is_bundled);
	for (uint32_t i = 0; i < parcel_count(b, b->site, is_bundled); i++)
		reduce_own_parcel(b, i, is_bundled);
}
