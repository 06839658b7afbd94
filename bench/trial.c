#include "bench/trial.h"

#include "base/util.h"

#define WIDE_MASK 0xfff
#define NARROW_MASK 0x1f
#define NARROW_VALUES 256

static uint16_t narrow_bits[ELEMENTS][NARROW_VALUES];

static void encode_whole_numbers(void)
{
	for (int value = 1; value < NARROW_VALUES; value++) {
		union {
			float number;
			uint32_t bits;
		} wide = { .number = (float)value };

		narrow_bits[BFLOAT16][value] = (uint16_t)(wide.bits >> 16);
		narrow_bits[FLOAT16][value] = (uint16_t)((wide.bits >> 13) - ((127 - 15) << 10));
	}
}

static size_t element_bytes(const struct trial *trial)
{
	return trial->element == FLOAT32 ? sizeof(float) : sizeof(uint16_t);
}

/* Small whole numbers, so that sums are exact. A rank's word is this plus its rank. */
static int base_of(unsigned call, size_t word, unsigned mask)
{
	return (int)((call + word + (word >> 12)) & mask);
}

static void write_input(const struct trial *trial, size_t end, size_t stride)
{
	const uint16_t *bits = narrow_bits[trial->element] + trial->rank;
	uint16_t *narrow = trial->input;
	float *wide = trial->input;
	unsigned call = trial->calls;

	for (size_t block = 0, first = 0; block < trial->input_blocks; block++) {
		if (trial->element == FLOAT32)
			for (size_t i = first; i < first + end; i += stride)
				wide[i] = (float)(base_of(call, i, WIDE_MASK) + trial->rank);
		else
			for (size_t i = first; i < first + end; i += stride)
				narrow[i] = bits[base_of(call, i, NARROW_MASK)];
		first += trial->count;
	}
}

static void read_output(struct trial *trial, int source, size_t end, size_t stride)
{
	bool sums = trial->operation == ALLREDUCE || trial->operation == REDUCE_SCATTER ||
		    trial->operation == REDUCE;
	size_t origin = trial->input_blocks > 1 ? (size_t)trial->rank * trial->count : 0;
	const uint16_t *bits = narrow_bits[trial->element];
	int terms = sums ? trial->ranks : 1;
	unsigned call = trial->calls;
	size_t wrong = 0;

	for (size_t block = 0; block < trial->output_blocks; block++) {
		const uint16_t *narrow = (uint16_t *)trial->output + block * trial->count;
		const float *wide = (float *)trial->output + block * trial->count;
		int rank_sum = trial->output_blocks > 1 ? (int)block
			       : sums			? terms * (terms - 1) / 2
							: source;

		if (trial->element == FLOAT32)
			for (size_t i = 0; i < end; i += stride)
				wrong += wide[i] !=
					 (float)(base_of(call, origin + i, WIDE_MASK) * terms +
						 rank_sum);
		else
			for (size_t i = 0; i < end; i += stride)
				wrong += narrow[i] !=
					 bits[base_of(call, origin + i, NARROW_MASK) * terms +
					      rank_sum];
	}
	trial->wrong += wrong;
}

static void run(const struct trial *trial, enum operation operation, int peer)
{
	struct call call = { .operation = operation,
			     .element = trial->element,
			     .input = trial->input,
			     .output = trial->output,
			     .count = trial->count,
			     .peer = peer };

	if (operation == BROADCAST)
		call.input = call.output = trial->rank == peer ? trial->input : trial->output;
	trial->library->run(&call);
}

/* The reply is written after the message is read, as a real one is. */
static void ping_pong(struct trial *trial, size_t end, size_t stride)
{
	int peer = 1 - trial->rank;

	for (int sender = 0; sender < 2; sender++) {
		if (sender == trial->rank) {
			write_input(trial, end, stride);
			run(trial, SEND, peer);
		} else {
			run(trial, RECEIVE, peer);
			read_output(trial, peer, end, stride);
		}
	}
}

static void collective(struct trial *trial, size_t end, size_t stride)
{
	enum operation operation = trial->operation;
	bool is_root = trial->rank == trial->root;
	bool gives = is_root || (operation != BROADCAST && operation != SCATTER);
	bool gets = is_root ? operation != BROADCAST : operation != REDUCE && operation != GATHER;

	if (gives)
		write_input(trial, end, stride);
	run(trial, operation, trial->root);
	if (gets)
		read_output(trial, trial->root, end, stride);
	if (++trial->root == trial->ranks)
		trial->root = 0;
}

static void call_once(struct trial *trial, size_t end, size_t stride)
{
	trial->calls++;
	if (trial->operation == SEND)
		ping_pong(trial, end, stride);
	else
		collective(trial, end, stride);
}

void trial_prepare(struct trial *trial)
{
	enum operation operation = trial->operation;
	bool deals = operation == REDUCE_SCATTER || operation == ALLTOALL || operation == SCATTER;
	bool collects = operation == ALLGATHER || operation == ALLTOALL || operation == GATHER;
	size_t blocks = deals || collects ? (size_t)trial->ranks : 1;

	if (operation == SEND && trial->ranks != 2)
		fail("pingpong takes two ranks");
	if (trial->element != FLOAT32 && trial->ranks > MAX_NARROW_RANKS)
		fail("sums of 16-bit floats can be checked for 7 ranks at most");
	encode_whole_numbers();
	trial->input_blocks = deals ? blocks : 1;
	trial->output_blocks = collects ? blocks : 1;
	trial->count = MAX(trial->bytes / element_bytes(trial) / blocks, 1);
	trial->touched = MIN(trial->count, MIB / element_bytes(trial) / blocks);
}

void trial_repeat(struct trial *trial, uint64_t calls)
{
	size_t stride = CACHE_LINE / element_bytes(trial);

	for (uint64_t i = 0; i < calls; i++)
		call_once(trial, trial->touched, stride);
}

void trial_check(struct trial *trial)
{
	call_once(trial, trial->count, 1);
}
