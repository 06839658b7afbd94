#include "tests/sim/workload.h"

#include <inttypes.h>

#include "tests/link/random.h"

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

static uint64_t factor_of(const struct sim_collective *collective, uint32_t rank)
{
	return collective->signature.op == REDUCE_PREMUL_SUM ? rank + 2 : 1;
}

static uint64_t block_count(const struct sim_collective *collective, uint32_t from, uint32_t to)
{
	uint32_t pair =
		from * SIM_MAX_RANKS + (collective->signature.kind == OP_ALLTOALLV ? to : 0);
	uint64_t random = (uint64_t)collective->salt << 16 | pair;

	return random_below(&random, 4) ? random_below(&random, collective->longest_block + 1) : 0;
}

/* Blocks are packed. Returns how many words the rank sends, and how many it receives. */
static struct block_row fill_table(const struct sim_collective *collective, uint32_t rank,
				   struct block_row table[SIM_MAX_RANKS])
{
	bool is_gathered = collective->signature.kind == OP_ALLGATHERV;
	struct block_row sum = { 0 };

	for (uint32_t other = 0; other < collective->comm->size; other++) {
		table[other] = (struct block_row){
			.send_count = is_gathered ? 0 : block_count(collective, rank, other),
			.send_offset = sum.send_count,
			.recv_count = block_count(collective, other, rank),
			.recv_offset = sum.recv_count,
		};
		sum.send_count += table[other].send_count;
		sum.recv_count += table[other].recv_count;
	}
	if (is_gathered)
		sum.send_count = table[rank].recv_count;
	return sum;
}

static void post_blocks(struct sim_collective *collective, uint32_t rank)
{
	struct sim_rank *poster = &collective->comm->ranks[rank];
	struct block_row table[SIM_MAX_RANKS], sum = fill_table(collective, rank, table);
	struct sim_buffer *input = sim_buffer_new(poster, sum.send_count, collective->salt + rank);

	collective->posted[rank] = sim_post_blocks(
		poster, (struct descriptor){ .signature = collective->signature }, input,
		sim_buffer_new(poster, sum.recv_count, UNTOUCHED_SALT), table);
}

static void post_evenly(struct sim_collective *collective, uint32_t rank)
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
	collective->posted[rank] =
		sim_post(poster,
			 (struct descriptor){ .signature = collective->signature,
					      .scalar = factor_of(collective, rank) },
			 input, output);
}

void collective_post(struct sim_collective *collective, uint32_t rank)
{
	if (operation_has_table(collective->signature.kind))
		post_blocks(collective, rank);
	else
		post_evenly(collective, rank);
}

void collective_post_all(struct sim_collective *collective)
{
	for (uint32_t rank = 0; rank < collective->comm->size; rank++)
		collective_post(collective, rank);
}

/* How many of these words are those of the salt, from `first` on. */
static uint64_t count_copied(const uint32_t *words, uint64_t count, uint32_t salt, uint64_t first)
{
	uint64_t i = 0;

	while (i < count && words[i] == sim_word(salt, first + i))
		i++;
	return i;
}

static uint32_t reduced_at(const struct sim_collective *collective, uint64_t index)
{
	enum reduction op = collective->signature.op;
	uint32_t ranks = collective->comm->size, least = UINT32_MAX;
	uint64_t sum = 0;

	for (uint32_t rank = 0; rank < ranks; rank++) {
		uint32_t word = sim_word(collective->salt + rank, index);

		sum += word * factor_of(collective, rank);
		least = MIN(least, word);
	}
	return op == REDUCE_MIN ? least : (uint32_t)(op == REDUCE_AVG ? sum / ranks : sum);
}

static uint64_t count_reduced(const struct sim_collective *collective, const uint32_t *words,
			      uint64_t first)
{
	enum reduction op = collective->signature.op;
	/* Words rise by equal steps, and so do their sums. */
	bool is_linear = op == REDUCE_SUM || op == REDUCE_PREMUL_SUM;
	uint32_t base = reduced_at(collective, first);
	uint32_t step = reduced_at(collective, first + 1) - base;
	uint64_t i = 0;

	while (i < collective->signature.count &&
	       words[i] ==
		       (is_linear ? base + (uint32_t)i * step : reduced_at(collective, first + i)))
		i++;
	return i;
}

static uint64_t count_right(const struct sim_collective *collective, uint32_t rank, uint32_t block,
			    const uint32_t *words, uint64_t count)
{
	struct block_row table[SIM_MAX_RANKS];
	uint32_t salt = collective->salt;

	switch (collective->signature.kind) {
	case OP_BROADCAST:
		return count_copied(words, count, salt + collective->signature.root, 0);
	case OP_ALLGATHER:
	case OP_ALLGATHERV:
	case OP_GATHER:
		return count_copied(words, count, salt + block, 0);
	case OP_ALLTOALL:
		return count_copied(words, count, salt + block, rank * count);
	case OP_ALLTOALLV:
		fill_table(collective, block, table);
		return count_copied(words, count, salt + block, table[rank].send_offset);
	case OP_SCATTER:
		return count_copied(words, count, salt + collective->signature.root, rank * count);
	case OP_REDUCE_SCATTER:
		return count_reduced(collective, words, rank * count);
	default:
		return count_reduced(collective, words, 0);
	}
}

void collective_check(const struct sim_collective *collective, uint32_t rank)
{
	const struct sim_operation *posted = collective->posted[rank];
	bool has_table = operation_has_table(collective->signature.kind);
	uint32_t blocks = has_table ? collective->comm->size : blocks_of(collective, rank).output;
	uint64_t at = 0;

	sim_check_succeeded(posted);
	for (uint32_t block = 0; block < blocks; block++) {
		uint64_t count = has_table ? block_count(collective, block, rank)
					   : collective->signature.count;
		uint64_t right =
			count_right(collective, rank, block, posted->output->words + at, count);

		sim_check(collective->comm->sim, right == count,
			  "%s of %" PRIu64 " on %s: rank %u has a wrong word at %" PRIu64,
			  operation_name(collective->signature.kind), count, collective->comm->name,
			  rank, at + right);
		at += count;
	}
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

void group_post_end(struct sim_group *group, uint32_t index, enum operation_kind kind)
{
	struct sim_message *message = &group->messages[index];
	struct sim_rank *sender = &group->comm->ranks[message->from];
	struct sim_rank *receiver = &group->comm->ranks[message->to];

	if (kind == OP_SEND)
		message->send = sim_post_message(sender, OP_SEND, (int)message->to, message->tag,
						 sim_buffer_new(sender, message->words, index));
	else
		message->receive = sim_post_message(
			receiver, OP_RECV, message->is_from_any ? ANY_SOURCE : (int)message->from,
			message->tag, sim_buffer_new(receiver, message->words, UNTOUCHED_SALT));
}

static void post_ends(struct sim_group *group, uint32_t rank, enum operation_kind kind)
{
	uint32_t queue[GROUP_MAX_MESSAGES], count = queue_of(group, rank, kind, queue);

	for (uint32_t i = 0; i < count; i++)
		group_post_end(group, queue[i], kind);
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
				group_post_end(group, queues[rank].sends[next], OP_SEND);
			if (next < queues[rank].receive_count)
				group_post_end(group, queues[rank].receives[next], OP_RECV);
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

void group_check_received(const struct sim_group *group, uint32_t index)
{
	const struct sim_message *message = &group->messages[index];
	uint64_t right = count_copied(message->receive->output->words, message->words, index, 0);

	sim_check_succeeded(message->receive);
	sim_check(group->comm->sim, right == message->words,
		  "message %u from rank %u to rank %u has a wrong word at %" PRIu64, index,
		  message->from, message->to, right);
}

void group_check(const struct sim_group *group)
{
	for (uint32_t i = 0; i < group->count; i++) {
		sim_check_succeeded(group->messages[i].send);
		group_check_received(group, i);
	}
}
