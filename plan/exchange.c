/*
 * Operations that only move blocks, each straight from its source to the sites that want it, by
 * rotating distance. Where counts may differ, empty blocks are sent too, so that every pair of
 * counts is compared.
 */
#include "plan/algorithms.h"

static void compare_counts(struct builder *b, struct count_conflict counts)
{
	if (counts.bytes != counts.other_bytes && !b->error) {
		b->error = FAULT_MISMATCH;
		*b->conflict = counts;
	}
}

/* The length of a rank's block, on which all members must agree. */
static uint64_t agreed_block(struct builder *b, uint32_t rank)
{
	uint32_t witness = builder_member_bit(b, rank) ? b->topology->local_of[rank] : 0;
	uint64_t bytes = builder_row(b, witness, rank).recv_count;

	for (uint32_t member = 0; member < b->members; member++)
		compare_counts(b, (struct count_conflict){
					  rank, builder_rank(b, witness), builder_rank(b, member),
					  bytes, builder_row(b, member, rank).recv_count });
	return bytes;
}

void plan_allgather_directly(struct builder *b)
{
	struct ref values[SITE_MAX_RANKS];
	uint64_t lengths[SITE_MAX_RANKS];
	uint64_t copiers = b->request->private_outputs;
	uint32_t members = b->members;

	/* A member copies its own block first, before a reader takes those lines to another core.
	 */
	for (uint32_t member = 0; member < members; member++) {
		struct destination own = { .members = BIT(member) & copiers,
					   .block = builder_rank(b, member) };

		lengths[member] = agreed_block(b, own.block);
		builder_deliver_input(b, member, 0, lengths[member], own, false);
	}
	for (uint32_t member = 0; member < members; member++) {
		struct destination rest = { .members = b->everyone & ~(BIT(member) & copiers),
					    .block = builder_rank(b, member) };

		values[member] =
			builder_deliver_input(b, member, 0, lengths[member], rest, b->sites > 1);
	}
	for (uint32_t distance = 1; distance < b->sites; distance++) {
		uint32_t to = builder_site_after(b, distance);
		uint32_t from = builder_site_before(b, distance);

		for (uint32_t member = 0; member < members; member++)
			builder_send(b, (struct route){ .peer = to, .tag = member }, values[member],
				     lengths[member]);
		for (uint32_t member = 0; member < topology_site_size(b->topology, from);
		     member++) {
			uint32_t rank = topology_rank(b->topology, from, member);

			builder_receive(
				b, (struct route){ from, member, rank, builder_rank(b, 0) },
				agreed_block(b, rank),
				(struct destination){ .members = b->everyone, .block = rank });
		}
	}
}

/* One block from one rank to another, whichever of the two are on this site. */
static void move_block(struct builder *b, uint32_t from, uint32_t from_block, uint32_t to,
		       uint32_t to_block)
{
	const struct topology *topology = b->topology;
	uint32_t sender = topology->local_of[from], receiver = topology->local_of[to];
	struct destination destination = { .members = builder_member_bit(b, to),
					   .block = to_block };
	struct route route = { 0, sender * SITE_MAX_RANKS + receiver, from, to };
	struct block_row row;

	if (!builder_member_bit(b, from)) {
		route.peer = topology->site_of[from];
		builder_receive(b, route, builder_row(b, receiver, to_block).recv_count,
				destination);
		return;
	}
	row = builder_row(b, sender, from_block);
	if (destination.members) {
		compare_counts(b, (struct count_conflict){
					  from, from, to, row.send_count,
					  builder_row(b, receiver, to_block).recv_count });
		builder_deliver_input(b, sender, row.send_offset, row.send_count, destination,
				      false);
	} else {
		route.peer = topology->site_of[to];
		builder_send(b, route, builder_input(b, sender, row.send_offset, row.send_count),
			     row.send_count);
	}
}

static void move_all_between(struct builder *b, uint32_t from_site, uint32_t to_site)
{
	const struct topology *topology = b->topology;

	for (uint32_t i = 0; i < topology_site_size(topology, from_site); i++) {
		for (uint32_t j = 0; j < topology_site_size(topology, to_site); j++) {
			uint32_t from = topology_rank(topology, from_site, i);
			uint32_t to = topology_rank(topology, to_site, j);

			move_block(b, from, to, to, from);
		}
	}
}

void plan_alltoall(struct builder *b)
{
	move_all_between(b, b->site, b->site);
	for (uint32_t distance = 1; distance < b->sites; distance++) {
		move_all_between(b, b->site, builder_site_after(b, distance));
		move_all_between(b, builder_site_before(b, distance), b->site);
	}
}

/* A bundle has its blocks by sender, and then by receiver. */
static void send_bundle(struct builder *b, uint32_t site)
{
	uint64_t block = b->block_bytes, receivers = topology_site_size(b->topology, site);
	uint64_t bytes = b->members * receivers * block;
	struct ref bundle = builder_scratch(b, bytes);

	for (uint32_t i = 0; i < b->members; i++)
		for (uint32_t j = 0; j < receivers; j++)
			builder_copy_input(b, i, topology_rank(b->topology, site, j) * block,
					   ref_at(bundle, (i * receivers + j) * block), block);
	builder_send(b, (struct route){ .peer = site }, bundle, bytes);
}

static void receive_bundle(struct builder *b, uint32_t site)
{
	uint64_t block = b->block_bytes, senders = topology_site_size(b->topology, site);
	struct ref bundle = builder_receive(b, (struct route){ .peer = site },
					    senders * b->members * block, NOWHERE);

	for (uint32_t i = 0; i < senders; i++)
		for (uint32_t j = 0; j < b->members; j++)
			builder_deliver(b, ref_at(bundle, (i * b->members + j) * block), block,
					(struct destination){
						.members = BIT(j),
						.block = topology_rank(b->topology, site, i) });
}

void plan_alltoall_by_bundles(struct builder *b)
{
	move_all_between(b, b->site, b->site);
	for (uint32_t distance = 1; distance < b->sites; distance++) {
		send_bundle(b, builder_site_after(b, distance));
		receive_bundle(b, builder_site_before(b, distance));
	}
}

void plan_gather(struct builder *b)
{
	uint32_t root = b->request->signature.root;

	for (uint32_t rank = 0; rank < b->topology->ranks; rank++)
		if (builder_member_bit(b, rank) || builder_member_bit(b, root))
			move_block(b, rank, 0, root, rank);
}

void plan_scatter(struct builder *b)
{
	uint32_t root = b->request->signature.root;

	for (uint32_t rank = 0; rank < b->topology->ranks; rank++)
		if (builder_member_bit(b, rank) || builder_member_bit(b, root))
			move_block(b, root, rank, rank, 0);
}
