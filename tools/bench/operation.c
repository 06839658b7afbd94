#include "tools/bench/operation.h"

#include <ctype.h>
#include <string.h>

static void expect(struct call *call, uint64_t count, int source, uint64_t first)
{
	call->blocks[call->block_count++] =
		(struct block){ call->recv_count, count, source, first };
	call->recv_count += count;
}

static void divide(struct call *call, uint64_t elements)
{
	call->count = elements / (uint64_t)call->ranks;
	call->total = call->count * (uint64_t)call->ranks;
}

static uint64_t own_block(const struct call *call)
{
	return call->count * (uint64_t)call->rank;
}

static bool is_root(const struct call *call)
{
	return call->rank == call->root;
}

static int neighbour(const struct call *call, int distance)
{
	return (call->rank + call->ranks + distance) % call->ranks;
}

/* Where an uneven share starts. Shares go 1:2:3:1:2:3..., and share `ranks` starts at the end. */
static uint64_t share_start(const struct call *call, int share)
{
	static const int within[] = { 0, 1, 3 };
	int before = share / 3 * 6 + within[share % 3];
	int all = call->ranks / 3 * 6 + within[call->ranks % 3];

	return call->total * (uint64_t)before / (uint64_t)MAX(all, 1);
}

static uint64_t share_count(const struct call *call, int share)
{
	return share_start(call, share + 1) - share_start(call, share);
}

static void lay_out_allreduce(struct call *call, uint64_t elements)
{
	call->send_count = elements;
	expect(call, elements, PATTERN_REDUCED, 0);
}

static void lay_out_reduce(struct call *call, uint64_t elements)
{
	call->send_count = elements;
	if (is_root(call))
		expect(call, elements, PATTERN_REDUCED, 0);
}

static void lay_out_broadcast(struct call *call, uint64_t elements)
{
	call->send_count = is_root(call) ? elements : 0;
	expect(call, elements, call->root, 0);
}

static void lay_out_allgather(struct call *call, uint64_t elements)
{
	divide(call, elements);
	call->send_count = call->count;
	call->send_at = own_block(call);
	for (int source = 0; source < call->ranks; source++)
		expect(call, call->count, source, 0);
}

static void lay_out_allgatherv(struct call *call, uint64_t elements)
{
	call->count = elements / (uint64_t)call->ranks;
	for (int source = 0; source < call->ranks; source++) {
		call->offsets[source] = call->recv_count;
		call->counts[source] = share_count(call, source);
		expect(call, call->counts[source], source, 0);
	}
	call->send_count = call->counts[call->rank];
	call->send_at = call->offsets[call->rank];
}

static void lay_out_reduce_scatter(struct call *call, uint64_t elements)
{
	divide(call, elements);
	call->send_count = call->total;
	call->recv_at = own_block(call);
	expect(call, call->count, PATTERN_REDUCED, own_block(call));
}

static void lay_out_alltoall(struct call *call, uint64_t elements)
{
	divide(call, elements);
	call->send_count = call->total;
	for (int source = 0; source < call->ranks; source++)
		expect(call, call->count, source, own_block(call));
}

/* Ranks a and b exchange share (a + b) mod ranks: the same both ways, as in place requires. */
static void lay_out_alltoallv(struct call *call, uint64_t elements)
{
	call->count = elements / (uint64_t)call->ranks;
	call->send_count = elements;
	for (int peer = 0; peer < call->ranks; peer++) {
		int share = neighbour(call, peer);
		/* The peer's input holds the shares from its own on, wrapping round. */
		uint64_t first = share_start(call, share) + (share < peer ? elements : 0) -
				 share_start(call, peer);

		call->offsets[peer] = call->recv_count;
		call->counts[peer] = share_count(call, share);
		expect(call, call->counts[peer], peer, first);
	}
}

static void lay_out_gather(struct call *call, uint64_t elements)
{
	divide(call, elements);
	call->send_count = call->count;
	call->send_at = own_block(call);
	for (int source = 0; is_root(call) && source < call->ranks; source++)
		expect(call, call->count, source, 0);
}

static void lay_out_scatter(struct call *call, uint64_t elements)
{
	divide(call, elements);
	call->send_count = is_root(call) ? call->total : 0;
	call->recv_at = own_block(call);
	expect(call, call->count, call->root, own_block(call));
}

static void lay_out_barrier(struct call *call, UNUSED uint64_t elements)
{
	call->count = call->total = 0;
}

static void lay_out_sendrecv(struct call *call, uint64_t elements)
{
	call->send_count = elements;
	expect(call, elements, neighbour(call, -1), 0);
}

/* Half the ranks away, which with two nodes is on the other one. */
static int partner(const struct call *call)
{
	return neighbour(call, call->ranks / 2);
}

static void lay_out_pingpong(struct call *call, uint64_t elements)
{
	call->send_count = elements;
	expect(call, elements, partner(call), 0);
}

static int post_allreduce(const struct call *c, rail_request **request)
{
	return rail_allreduce(c->comm, c->send, c->recv, c->count, c->type, c->op, &c->options,
			      request);
}

static int post_reduce(const struct call *c, rail_request **request)
{
	return rail_reduce(c->comm, c->send, c->recv, c->count, c->type, c->op, c->root,
			   &c->options, request);
}

static int post_broadcast(const struct call *c, rail_request **request)
{
	return rail_broadcast(c->comm, c->send, c->recv, c->count, c->type, c->root,
			      c->plain_options, request);
}

static int post_allgather(const struct call *c, rail_request **request)
{
	return rail_allgather(c->comm, c->send, c->recv, c->count, c->type, c->plain_options,
			      request);
}

static int post_allgatherv(const struct call *c, rail_request **request)
{
	return rail_allgatherv(c->comm, c->send, c->recv, c->counts, c->offsets, c->type,
			       c->plain_options, request);
}

static int post_reduce_scatter(const struct call *c, rail_request **request)
{
	return rail_reduce_scatter(c->comm, c->send, c->recv, c->count, c->type, c->op, &c->options,
				   request);
}

static int post_alltoall(const struct call *c, rail_request **request)
{
	return rail_alltoall(c->comm, c->send, c->recv, c->count, c->type, c->plain_options,
			     request);
}

static int post_alltoallv(const struct call *c, rail_request **request)
{
	return rail_alltoallv(c->comm, c->send, c->counts, c->offsets, c->recv, c->counts,
			      c->offsets, c->type, c->plain_options, request);
}

static int post_gather(const struct call *c, rail_request **request)
{
	return rail_gather(c->comm, c->send, c->recv, c->count, c->type, c->root, c->plain_options,
			   request);
}

static int post_scatter(const struct call *c, rail_request **request)
{
	return rail_scatter(c->comm, c->send, c->recv, c->count, c->type, c->root, c->plain_options,
			    request);
}

static int post_barrier(const struct call *c, rail_request **request)
{
	return rail_barrier(c->comm, c->plain_options, request);
}

static int send_to(const struct call *c, int peer)
{
	return rail_send(c->comm, c->send, c->count, c->type, peer, 0, c->plain_options, NULL);
}

static int receive_from(const struct call *c, int peer)
{
	return rail_recv(c->comm, c->recv, c->count, c->type, peer, 0, c->plain_options, NULL);
}

static int post_sendrecv(const struct call *c, rail_request **request)
{
	int r = rail_group_begin();

	if (r < 0)
		return r;
	/* The group's end returns any refusal. */
	send_to(c, neighbour(c, 1));
	receive_from(c, neighbour(c, -1));
	return rail_group_end(request);
}

static int post_pingpong(const struct call *c, UNUSED rail_request **request)
{
	int peer = partner(c);
	bool serves = c->rank < peer;
	int r = serves ? send_to(c, peer) : receive_from(c, peer);

	if (r < 0)
		return r;
	return serves ? receive_from(c, peer) : send_to(c, peer);
}

#define OPERATION(name, traits, bus_passes)                            \
	{                                                              \
#name, traits, bus_passes, lay_out_##name, post_##name \
	}

const struct operation operations[] = {
	OPERATION(allreduce, TRAIT_IN_PLACE | TRAIT_SLICES | TRAIT_REDUCES, 2),
	OPERATION(reduce, TRAIT_IN_PLACE | TRAIT_SLICES | TRAIT_REDUCES | TRAIT_ROOTED, 0),
	OPERATION(broadcast, TRAIT_IN_PLACE | TRAIT_SLICES | TRAIT_ROOTED, 0),
	OPERATION(allgather, TRAIT_IN_PLACE, 1),
	OPERATION(allgatherv, TRAIT_IN_PLACE, 1),
	OPERATION(reduce_scatter, TRAIT_IN_PLACE | TRAIT_REDUCES, 1),
	OPERATION(alltoall, TRAIT_IN_PLACE, 1),
	OPERATION(alltoallv, TRAIT_IN_PLACE, 1),
	OPERATION(gather, TRAIT_IN_PLACE | TRAIT_ROOTED, 1),
	OPERATION(scatter, TRAIT_IN_PLACE | TRAIT_ROOTED, 1),
	OPERATION(barrier, TRAIT_NO_DATA, 0),
	OPERATION(sendrecv, 0, 0),
	OPERATION(pingpong, TRAIT_ROUND_TRIP, 0),
	{ .name = "put", .traits = TRAIT_ROUND_TRIP },
	{ .name = "signal", .traits = TRAIT_ROUND_TRIP },
	{ .name = "moe" },
	{ 0 },
};

static bool is_spelling_of(const char *text, const char *name)
{
	for (;; text++, name++) {
		text += strspn(text, "-_");
		name += strspn(name, "_");
		if (tolower((unsigned char)*text) != *name)
			return false;
		if (!*name)
			return true;
	}
}

const struct operation *operation_find(const char *name)
{
	for (const struct operation *operation = operations; operation->name; operation++)
		if (is_spelling_of(name, operation->name))
			return operation;
	return NULL;
}

void operation_lay_out(const struct operation *operation, struct call *call, uint64_t elements)
{
	call->count = call->total = elements;
	call->send_count = call->recv_count = call->send_at = call->recv_at = 0;
	call->block_count = 0;
	operation->lay_out(call, elements);
}

double operation_bus_factor(const struct operation *operation, int ranks)
{
	return operation->bus_passes ? operation->bus_passes * (ranks - 1.0) / ranks : 1;
}
