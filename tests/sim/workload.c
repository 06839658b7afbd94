#include "tests/sim/workload.h"

#include <inttypes.h>

#define UNTOUCHED_SALT 0xdead

struct sim_collective collective_draw(struct sim_comm *comm)
{
	static const enum operation_kind kinds[] = { OP_BARRIER,	OP_ALLREDUCE, OP_ALLREDUCE,
						     OP_REDUCE,		OP_BROADCAST, OP_ALLGATHER,
						     OP_REDUCE_SCATTER, OP_ALLTOALL,  OP_GATHER,
						     OP_SCATTER };
	static const uint64_t largest[] = { 1, 20, 700, 5000, 60000 };
	struct sim *sim = comm->sim;
	enum operation_kind kind = kinds[sim_below(sim, ARRAY_SIZE(kinds))];
	struct block_counts blocks = operation_blocks(kind, comm->size, true);
	struct sim_collective collective = { .comm = comm, .signature.kind = kind };
	uint64_t count = sim_below(sim, largest[sim_below(sim, ARRAY_SIZE(largest))] + 1);

	collective.salt = (uint32_t)sim_below(sim, 1000000);
	collective.in_place = blocks.input == blocks.output && sim_below(sim, 2);
	if (kind != OP_BARRIER)
		collective.signature.count =
			blocks.input + blocks.output > 2 ? div_round_up(count, 4) : count;
	if (kind == OP_REDUCE || kind == OP_BROADCAST || kind == OP_GATHER || kind == OP_SCATTER)
		collective.signature.root = (uint32_t)sim_below(sim, comm->size);
	collective.signature.exact = operation_reduces(kind) && !sim_below(sim, 4);
	return collective;
}

static struct block_counts blocks_of(const struct sim_collective *collective, uint32_t rank)
{
	return operation_blocks(collective->signature.kind, collective->comm->size,
				rank == collective->signature.root);
}

void collective_post(struct sim_collective *collective, uint32_t rank)
{
	struct block_counts blocks = blocks_of(collective, rank);
	struct sim_rank *poster = &collective->comm->ranks[rank];
	uint64_t count = collective->signature.count;
	struct sim_buffer *input = NULL, *output = NULL;

	if (blocks.input)
		input = sim_buffer_new(poster, blocks.input * count, collective->salt + rank);
	if (blocks.output)
		output = input && collective->in_place
				 ? input
				 : sim_buffer_new(poster, blocks.output * count, UNTOUCHED_SALT);
	collective->posted[rank] = sim_post(
		poster, (struct descriptor){ .signature = collective->signature }, input, output);
}

void collective_post_all(struct sim_collective *collective)
{
	for (uint32_t rank = 0; rank < collective->comm->size; rank++)
		collective_post(collective, rank);
}

static uint32_t sum_at(const struct sim_collective *collective, uint64_t index)
{
	uint32_t sum = 0;

	for (uint32_t rank = 0; rank < collective->comm->size; rank++)
		sum += sim_word(collective->salt + rank, index);
	return sum;
}

static uint32_t expected_word(const struct sim_collective *collective, uint32_t rank,
			      uint64_t index)
{
	uint64_t count = collective->signature.count, within = index % count;
	uint32_t salt = collective->salt, block = (uint32_t)(index / count);

	switch (collective->signature.kind) {
	case OP_BROADCAST:
		return sim_word(salt + collective->signature.root, index);
	case OP_ALLGATHER:
	case OP_GATHER:
		return sim_word(salt + block, within);
	case OP_ALLTOALL:
		return sim_word(salt + block, rank * count + within);
	case OP_SCATTER:
		return sim_word(salt + collective->signature.root, rank * count + index);
	case OP_REDUCE_SCATTER:
		return sum_at(collective, rank * count + index);
	default:
		return sum_at(collective, index);
	}
}

void collective_check(const struct sim_collective *collective, uint32_t rank)
{
	const struct sim_operation *posted = collective->posted[rank];
	uint64_t words = blocks_of(collective, rank).output * collective->signature.count, i = 0;

	sim_check_succeeded(posted);
	while (i < words && posted->output->words[i] == expected_word(collective, rank, i))
		i++;
	sim_check(collective->comm->sim, i == words,
		  "%s of %" PRIu64 ": rank %u has a wrong word at %" PRIu64,
		  operation_name(collective->signature.kind), collective->signature.count, rank, i);
}

void collective_check_all(const struct sim_collective *collective)
{
	for (uint32_t rank = 0; rank < collective->comm->size; rank++)
		collective_check(collective, rank);
}

void group_add(struct sim_group *group, uint32_t from, uint32_t to, uint64_t words)
{
	struct sim *sim = group->comm->sim;
	uint64_t least = MESSAGE_EAGER_BYTES / sizeof(uint32_t) + 1;

	if (group->count < GROUP_MAX_MESSAGES)
		group->messages[group->count++] = (struct sim_message){
			.from = from,
			.to = to,
			.tag = sim_below(sim, 2),
			.words = words ? words : least + sim_below(sim, 2 * least),
		};
}

/* A rank takes its peers in an order of its own, and keeps the order of one peer's messages. */
static uint32_t queue_of(const struct sim_group *group, uint32_t rank, enum operation_kind kind,
			 uint32_t queue[GROUP_MAX_MESSAGES])
{
	uint32_t size = group->comm->size, count = 0;
	uint64_t first = sim_below(group->comm->sim, size);

	for (uint32_t turn = 0; turn < size; turn++) {
		for (uint32_t i = 0; i < group->count; i++) {
			const struct sim_message *message = &group->messages[i];

			if ((kind == OP_SEND ? message->from : message->to) == rank &&
			    (kind == OP_SEND ? message->to : message->from) ==
				    (first + turn) % size)
				queue[count++] = i;
		}
	}
	return count;
}

static void post_end(struct sim_group *group, uint32_t index, enum operation_kind kind)
{
	struct sim_message *message = &group->messages[index];
	struct sim_rank *sender = &group->comm->ranks[message->from];
	struct sim_rank *receiver = &group->comm->ranks[message->to];

	if (kind == OP_SEND)
		message->send = sim_post_message(sender, OP_SEND, (int)message->to, message->tag,
						 sim_buffer_new(sender, message->words, index));
	else
		message->receive =
			sim_post_message(receiver, OP_RECV, (int)message->from, message->tag,
					 sim_buffer_new(receiver, message->words, UNTOUCHED_SALT));
}

static void post_ends(struct sim_group *group, uint32_t rank, enum operation_kind kind)
{
	uint32_t queue[GROUP_MAX_MESSAGES], count = queue_of(group, rank, kind, queue);

	for (uint32_t i = 0; i < count; i++)
		post_end(group, queue[i], kind);
}

void group_run_from_separate_queues(struct sim_group *group)
{
	static struct {
		uint32_t sends[GROUP_MAX_MESSAGES], receives[GROUP_MAX_MESSAGES];
		uint32_t send_count, receive_count, next;
	} queues[SIM_MAX_RANKS];
	struct sim_comm *comm = group->comm;

	for (uint32_t rank = 0; rank < comm->size; rank++) {
		queues[rank].send_count = queue_of(group, rank, OP_SEND, queues[rank].sends);
		queues[rank].receive_count = queue_of(group, rank, OP_RECV, queues[rank].receives);
		queues[rank].next = 0;
	}
	for (bool more = true; more; sim_run_for(comm->sim, NS_PER_MS)) {
		more = comm->sim->pending;
		for (uint32_t rank = 0; rank < comm->size; rank++) {
			uint32_t next = queues[rank].next;

			if (!member_is_idle(&comm->ranks[rank].member) ||
			    next >= MAX(queues[rank].send_count, queues[rank].receive_count))
				continue;
			if (next < queues[rank].send_count)
				post_end(group, queues[rank].sends[next], OP_SEND);
			if (next < queues[rank].receive_count)
				post_end(group, queues[rank].receives[next], OP_RECV);
			queues[rank].next++;
			more = true;
		}
	}
}

void group_post(struct sim_group *group)
{
	struct sim *sim = group->comm->sim;
	uint32_t size = group->comm->size, order[SIM_MAX_RANKS] = { 0 };
	bool staggered = sim_below(sim, 2);

	for (uint32_t i = 0; i < size; i++) {
		uint64_t other = sim_below(sim, i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	for (uint32_t i = 0; i < size; i++) {
		bool sends_first = sim_below(sim, 4);

		post_ends(group, order[i], sends_first ? OP_SEND : OP_RECV);
		post_ends(group, order[i], sends_first ? OP_RECV : OP_SEND);
		sim_run_steps(sim, staggered ? sim_below(sim, 10) : 0);
	}
}

bool group_timed_out(const struct sim_group *group)
{
	for (uint32_t rank = 0; rank < group->comm->size; rank++)
		if (group->comm->ranks[rank].member.failure.code == FAULT_TIMEOUT ||
		    group->comm->ranks[rank].member.failure.code == FAULT_LINK)
			return true;
	return false;
}

void group_check(const struct sim_group *group)
{
	for (uint32_t i = 0; i < group->count; i++) {
		const struct sim_message *message = &group->messages[i];
		uint64_t at = 0;

		sim_check_succeeded(message->send);
		sim_check_succeeded(message->receive);
		while (at < message->words &&
		       message->receive->output->words[at] == sim_word(i, at))
			at++;
		sim_check(group->comm->sim, at == message->words,
			  "message %u from rank %u to rank %u has a wrong word at %" PRIu64, i,
			  message->from, message->to, at);
	}
}
