/* Turns a fold into kernel launches: their arguments and their grids. Pure. */
#include "gpu/fold_split.h"

#include <string.h>

/* Beyond this, which is 4 GiB or so of each buffer, threads take several shares each. */
#define MOST_BLOCKS (1U << 20)

_Static_assert(sizeof(struct fold_arguments) <= 4 * KIB, "every driver passes this much");
_Static_assert(GPU_FOLD_PLAIN_SOURCES == FOLD_LAUNCH_SOURCES, "one launch needs no carry");
_Static_assert(GPU_FOLD_MAX_TARGETS == FOLD_LAUNCH_TARGETS, "one launch writes every target");
_Static_assert(GPU_FOLD_MAX_SOURCES <= UINT16_MAX, "integer_mean() divides by 16 bits");

static int check(const struct gpu_fold *fold, struct fault *fault)
{
	if ((unsigned)fold->type >= ELEMENT_TYPES || (unsigned)fold->op >= REDUCTIONS ||
	    !reduction_applies(fold->op, fold->type))
		return fault_set(fault, -EINVAL, "there is no reduction '%s' of type '%s'",
				 reduction_name(fold->op), element_name(fold->type));
	if (!fold->source_count || fold->source_count > GPU_FOLD_MAX_SOURCES ||
	    !fold->target_count || fold->target_count > GPU_FOLD_MAX_TARGETS)
		return fault_set(fault, -EINVAL,
				 "a reduction on a GPU takes 1 to %u sources and 1 to %u targets, "
				 "not %u and %u",
				 GPU_FOLD_MAX_SOURCES, GPU_FOLD_MAX_TARGETS, fold->source_count,
				 fold->target_count);
	if (fold->divisor &&
	    (fold->divisor < fold->source_count || fold->divisor > GPU_FOLD_MAX_SOURCES))
		return fault_set(fault, -EINVAL,
				 "an average of %u sources on a GPU divides by %u to %u, not by %u",
				 fold->source_count, fold->source_count, GPU_FOLD_MAX_SOURCES,
				 fold->divisor);
	if (fold->source_count > GPU_FOLD_PLAIN_SOURCES &&
	    (!fold->carry || (uintptr_t)fold->carry % sizeof(uint32_t)))
		return fault_set(fault, -EINVAL,
				 "a reduction of %u sources on a GPU needs aligned memory to carry "
				 "its totals, as any of more than %u does",
				 fold->source_count, GPU_FOLD_PLAIN_SOURCES);
	return 0;
}

static bool is_signed(enum element_type type)
{
	return type == ELEMENT_I8 || type == ELEMENT_I32 || type == ELEMENT_I64;
}

static uint64_t element_bits(enum element_type type, double value)
{
	uint64_t bits = 0;

	element_store(type, &bits, value);
	return bits;
}

static uint64_t accumulator_bits(enum element_type type, double value)
{
	return element_bits(type == ELEMENT_F64 ? ELEMENT_F64 : ELEMENT_F32, value);
}

/* Sets the divisor of an average, and returns what a weight of one multiplies its source by. Both
 * are exact, so the caller's floating-point mode does not matter. */
static double set_divisor(struct fold_arguments *arguments, const struct gpu_fold *fold)
{
	uint64_t weight = 0, power = 1;

	if (!element_is_float(fold->type)) {
		arguments->divisor = fold->divisor ? fold->divisor : fold->source_count;
		if (is_signed(fold->type))
			arguments->signed_zeros = arguments->divisor - fold->source_count;
		return 1;
	}
	for (uint32_t i = 0; i < fold->source_count; i++)
		weight += fold->sources[i].weight;
	while (power < weight)
		power *= 2;
	if (weight != power)
		arguments->divisor = accumulator_bits(fold->type, (double)weight / (double)power);
	return 1 / (double)power;
}

static void set_sources(struct fold_arguments *arguments, const struct gpu_fold *fold,
			uint32_t first, uint64_t at, double share)
{
	arguments->source_count = MIN(fold->source_count - first, FOLD_LAUNCH_SOURCES);
	arguments->factors_in_memory = 0;
	for (uint32_t i = 0; i < arguments->source_count; i++) {
		const struct gpu_fold_source *source = &fold->sources[first + i];
		struct fold_operand *operand = &arguments->sources[i];

		*operand = (struct fold_operand){ .data = (const char *)source->data + at };
		if (fold->op == REDUCE_AVG)
			operand->factor = accumulator_bits(fold->type, source->weight * share);
		if (fold->op != REDUCE_PREMUL_SUM)
			continue;
		if (!source->factor) {
			operand->factor = element_bits(fold->type, 1);
		} else if (source->factor_on_device) {
			operand->factor_at = source->factor;
			arguments->factors_in_memory |= BIT(i);
		} else {
			memcpy(&operand->factor, source->factor, element_bytes(fold->type));
		}
	}
}

/* The head brings the first target to a pack's boundary. There is a body if it brings all there. */
static void set_extents(struct fold_arguments *arguments, uint64_t bytes, unsigned element)
{
	uint64_t head = -(uintptr_t)arguments->targets[0] % FOLD_PACK_BYTES, unevenness = 0;

	head = head % element ? 0 : MIN(head, bytes);
	for (uint32_t i = 0; i < arguments->source_count; i++)
		unevenness |= (uintptr_t)arguments->sources[i].data + head;
	for (uint32_t i = 0; i < arguments->target_count; i++)
		unevenness |= (uintptr_t)arguments->targets[i] + head;
	bytes -= head;
	arguments->head_bytes = head;
	arguments->body_bytes = unevenness % FOLD_PACK_BYTES ? 0 : bytes - bytes % FOLD_TILE_BYTES;
	arguments->rest_bytes = bytes - arguments->body_bytes;
}

/* A thread for each share: blocks are then short, and other work gets its turn between them. */
static uint32_t count_blocks(const struct fold_arguments *arguments, const struct gpu_fold *fold)
{
	uint64_t shares = arguments->body_bytes / FOLD_PACK_BYTES /
				  FOLD_PACKS_PER_THREAD(element_bytes(fold->type)) +
			  div_round_up(arguments->rest_bytes, FOLD_PACK_BYTES) +
			  (arguments->head_bytes != 0);
	uint32_t most = fold->most_blocks ? MIN(fold->most_blocks, MOST_BLOCKS) : MOST_BLOCKS;

	return (uint32_t)MIN(div_round_up(shares, FOLD_BLOCK_THREADS), most);
}

/*
 * With more sources than a launch takes, each piece of the buffers goes through a chain of
 * launches. They hand on the totals as they stand, unrounded, and only the last writes the targets.
 */
int fold_split(const struct gpu_fold *fold, fold_launcher *launcher, void *state,
	       struct fault *fault)
{
	const bool chained = fold->source_count > FOLD_LAUNCH_SOURCES;
	struct fold_launch launch = {
		.type = fold->type + is_signed(fold->type),
		.arguments = { .op = fold->op,
			       .target_count = fold->target_count,
			       .carry = fold->carry },
	};
	struct fold_arguments *arguments = &launch.arguments;
	int r = check(fold, fault);

	if (r < 0)
		return r;

	const uint64_t bytes = fold->count * element_bytes(fold->type);
	const uint64_t piece = chained ? GPU_FOLD_CARRY_BYTES / FOLD_CARRY_RATIO : bytes;
	const double share = fold->op == REDUCE_AVG ? set_divisor(arguments, fold) : 1;

	for (uint64_t at = 0; at < bytes; at += piece) {
		for (uint32_t i = 0; i < fold->target_count; i++)
			arguments->targets[i] = (char *)fold->targets[i] + at;
		for (uint32_t first = 0; first < fold->source_count; first += FOLD_LAUNCH_SOURCES) {
			bool last = fold->source_count - first <= FOLD_LAUNCH_SOURCES;

			arguments->flags = (is_signed(fold->type) ? FOLD_SIGNED : 0) |
					   (first ? FOLD_CARRY_IN : 0) |
					   (last ? 0 : FOLD_CARRY_OUT);
			set_sources(arguments, fold, first, at, share);
			if (chained)
				arguments->rest_bytes = MIN(piece, bytes - at);
			else
				set_extents(arguments, bytes, element_bytes(fold->type));
			launch.blocks = count_blocks(arguments, fold);
			r = launcher(state, &launch, fault);
			if (r < 0)
				return r;
		}
	}
	return 0;
}
