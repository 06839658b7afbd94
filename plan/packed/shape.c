#include "plan/packed/shape.h"

/*
 * A pipeline takes about `depth` rounds to fill and drain. Windows grow beyond the least only once
 * the operation is this many times as long, so the fill stays a few percent of it.
 */
#define FILLS_PER_OPERATION 16
/* A window has a few slices, none of which gains from being larger than an ordinary piece. */
#define MOST_NETWORK_WINDOWS 4

uint64_t packed_strand_windows(const struct topology *topology, const struct tuning *tuning,
			       const struct signature *signature, uint32_t members)
{
	if (!operation_reduces(signature->kind))
		return !members;
	if (signature_needs_raw_operands(signature))
		return topology->ranks - MAX(members, 1);
	return tuning->packed.fan_in;
}

uint64_t packed_factor_room(const struct topology *topology, const struct signature *signature)
{
	if (!operation_reduces(signature->kind) || !signature->exact ||
	    signature->op != REDUCE_PREMUL_SUM)
		return 0;
	return (uint64_t)FOREST_MAX_TREES * FACTOR_BYTES * topology->ranks;
}

/* No site has more windows of scratch than this in one round, whatever its memory. */
static uint64_t most_windows(const struct topology *topology, const struct tuning *tuning,
			     const struct signature *signature)
{
	uint64_t copies, partials;

	if (!operation_reduces(signature->kind))
		return 1;
	if (signature_needs_raw_operands(signature))
		return topology->ranks + 1;
	copies = topology->widest_site;
	partials = copies > 1 || signature->op == REDUCE_PREMUL_SUM;
	return copies + partials + tuning->packed.fan_in + 1;
}

struct packed_shape packed_largest_shape(const struct topology *topology,
					 const struct tuning *tuning,
					 const struct signature *signature)
{
	uint64_t scratch = plan_collective_scratch(topology);
	uint64_t windows = most_windows(topology, tuning, signature);
	uint64_t factors = packed_factor_room(topology, signature);
	uint64_t depth = MIN(tuning->packed.depth, scratch / (windows * CACHE_LINE + factors));
	uint64_t fits = (scratch / depth - factors) / windows;
	uint64_t useful = (uint64_t)MOST_NETWORK_WINDOWS * tuning->network_window;

	return (struct packed_shape){ MIN(fits, useful) / CACHE_LINE * CACHE_LINE,
				      (uint32_t)depth };
}

struct packed_shape packed_shape(const struct topology *topology, const struct tuning *tuning,
				 const struct signature *signature)
{
	struct packed_shape shape = packed_largest_shape(topology, tuning, signature);
	uint64_t bytes = signature->count * element_bytes(signature->type);
	uint64_t wanted =
		MAX(bytes / FILLS_PER_OPERATION / shape.depth, tuning->packed.least_window);
	uint64_t rounds = div_round_up(bytes, MIN(wanted, shape.window));

	/* Slices keep their places, so a short last round would fall on the first trees alone. */
	shape.window = round_up(div_round_up(bytes, rounds), CACHE_LINE);
	return shape;
}

struct signature packed_example(enum packed_kind kind)
{
	static const struct signature examples[PACKED_KINDS] = {
		[PACKED_ALLREDUCE] = { .kind = OP_ALLREDUCE },
		[PACKED_EXACT_ALLREDUCE] = { .kind = OP_ALLREDUCE, .exact = 1 },
		[PACKED_REDUCE] = { .kind = OP_REDUCE },
		[PACKED_EXACT_REDUCE] = { .kind = OP_REDUCE, .exact = 1 },
		[PACKED_BROADCAST] = { .kind = OP_BROADCAST },
		[PACKED_SEND] = { .kind = OP_SEND },
	};
	struct signature example = examples[kind];

	example.type = ELEMENT_U8;
	example.op = operation_reduces(example.kind) ? REDUCE_SUM : 0;
	return example;
}

bool packed_tuning_is_valid(const struct packed_tuning *packed)
{
	static const struct packed_tuning none;

	if (!packed->depth)
		return memcmp(packed, &none, sizeof(none)) == 0;
	for (enum packed_kind kind = 0; kind < PACKED_KINDS; kind++)
		if (packed->from_log2[kind] > __builtin_ctzll(MAX_BUFFER_BYTES))
			return false;
	return packed->depth <= PLAN_MAX_DEPTH && packed->fan_in &&
	       packed->fan_in < WIRING_MAX_ENDS && packed->least_window >= CACHE_LINE &&
	       packed->commits <= 1;
}

static bool window_is_valid(uint32_t bytes, uint32_t most)
{
	return bytes && bytes % CACHE_LINE == 0 && bytes <= most;
}

/* Frames, credits and scratch are sized for the default's windows, so none may be larger. */
bool tuning_is_valid(const struct tuning *tuning)
{
	struct tuning most = tuning_default(MAX_SLOTS);

	return tuning->slots && tuning->slots <= most.slots &&
	       window_is_valid(tuning->local_window, most.local_window) &&
	       window_is_valid(tuning->network_window, most.network_window) &&
	       window_is_valid(tuning->short_bytes, most.short_bytes) &&
	       window_is_valid(tuning->eager_bytes, most.eager_bytes) &&
	       packed_tuning_is_valid(&tuning->packed);
}
