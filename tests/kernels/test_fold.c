/*
 * The fold kernels against base/fold and against the scalar reference, bit for bit. With "host"
 * their host builds run on grids of many shapes. With "driver" they go through gpu/fold.h, on
 * whichever CUDA driver the process finds.
 */
#include <stdio.h>

#include "gpu/fold_split.h"
#include "gpu/kernel.h"
#include "gpu/launch.h"
#include "gpu/memory.h"
#include "gpu/stream.h"
#include "tests/base/harness.h"
#include "tests/base/trial.h"

#define EXIT_SKIPPED 77
#define MUST(call)                                       \
	do {                                             \
		if ((call) < 0)                          \
			fail_msg("%s", last_fault.text); \
	} while (0)

#define X(name, type) host_kernel name;
FOLD_KERNELS(X)
#undef X

static struct fault last_fault;
static struct gpu *gpu; /* NULL for the host builds */
static CUstream stream;
/* Where the kernels work: a copy of the arena, and then the carry. */
static unsigned char *mirror;
static _Alignas(CACHE_LINE) unsigned char host_mirror[ARENA_BYTES + GPU_FOLD_CARRY_BYTES];
static unsigned launches;
/* How many of the last sources are zeros that the kernel learns of only from the divisor. */
static uint32_t withheld;

/* Threads run one after another, in either direction: none may depend on another. */
static int launch_on_host(void *state UNUSED, const struct fold_launch *launch,
			  struct fault *fault UNUSED)
{
#define X(name, type) [type] = (name),
	static host_kernel *const kernels[ELEMENT_TYPES] = { FOLD_KERNELS(X) };
#undef X
	const struct gpu_grid grids[] = {
		{ launch->blocks, FOLD_BLOCK_THREADS }, { 1, 1 }, { 3, 7 }, { 2, 32 }, { 5, 1 },
	};
	const struct gpu_grid grid = grids[random_below(ARRAY_SIZE(grids))];
	const uint32_t size = grid.blocks * grid.threads, backward = random_below(2);

	assert_true(launch->blocks > 0);
	for (uint32_t i = 0; i < size; i++) {
		uint32_t index = backward ? size - 1 - i : i;

		kernels[launch->type]((struct grid_thread){ .block = index / grid.threads,
							    .blocks = grid.blocks,
							    .thread = index % grid.threads,
							    .threads = grid.threads },
				      &launch->arguments);
	}
	launches++;
	return 0;
}

static void *mirrored(const void *pointer)
{
	return mirror + ((const unsigned char *)pointer - trial_arena);
}

static void fill_mirror(void)
{
	if (gpu)
		MUST(gpu_copy(gpu, stream, mirror, trial_arena, trial_arena_used, &last_fault));
	else
		memcpy(mirror, trial_arena, trial_arena_used);
}

static void fetch_mirror(void)
{
	if (!gpu)
		return;
	MUST(gpu_copy(gpu, stream, host_mirror, mirror, trial_arena_used, &last_fault));
	MUST(gpu_stream_finish(gpu, stream, &last_fault));
}

/* Leaves base/fold's result in the arena, for the reference, if the kernel's is the same. */
static void run_kernels(const struct fold *fold)
{
	static struct gpu_fold_source sources[MOST_SOURCES];
	void *targets[MOST_TARGETS];
	const struct gpu_fold copy = {
		.type = fold->type,
		.op = fold->op,
		.source_count = fold->source_count - withheld,
		.divisor = withheld ? fold->source_count : 0,
		.target_count = fold->target_count,
		.sources = sources,
		.targets = targets,
		.count = fold->count,
		.carry = mirror + ARENA_BYTES,
		.most_blocks = random_below(3),
	};

	for (uint32_t i = 0; i < fold->source_count; i++) {
		const struct fold_source *source = &fold->sources[i];
		bool on_device = source->factor && random_below(2);

		sources[i] = (struct gpu_fold_source){
			mirrored(source->data),
			on_device ? mirrored(source->factor) : source->factor,
			source->weight,
			on_device,
		};
	}
	for (uint32_t i = 0; i < fold->target_count; i++)
		targets[i] = mirrored(fold->targets[i]);
	fill_mirror();
	MUST(gpu ? gpu_fold_run(gpu, stream, &copy, &last_fault)
		 : fold_split(&copy, launch_on_host, NULL, &last_fault));
	fetch_mirror();
	fold_run(fold);
	if (memcmp(trial_arena, host_mirror, trial_arena_used) == 0)
		return;
	for (size_t at = 0; at < trial_arena_used; at++)
		if (trial_arena[at] != host_mirror[at])
			fail_msg("%s %s of %zu elements, %u sources, %u targets: byte %td from the "
				 "first target is %#x, and %#x in base/fold",
				 element_name(fold->type), reduction_name(fold->op), fold->count,
				 fold->source_count, fold->target_count,
				 trial_arena + at - (unsigned char *)fold->targets[0],
				 host_mirror[at], trial_arena[at]);
}

/* Moves a trial's buffers so that all lie `skew` past a cache line, as full speed needs. */
static struct fold evenly(struct fold fold, size_t skew)
{
	const size_t bytes = fold.count * element_bytes(fold.type);

	for (uint32_t t = 0; t < fold.target_count; t++)
		trial_targets[t] = take_buffer(bytes, skew);
	for (uint32_t s = 0; s < fold.source_count; s++) {
		bool in_place = s < fold.target_count && random_below(2);
		void *place = in_place ? trial_targets[s] : take_buffer(bytes, skew);

		trial_sources[s].data = memcpy(place, trial_sources[s].data, bytes);
	}
	return fold;
}

static void test_every_short_length_at_any_alignment(void **state UNUSED)
{
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		for (size_t count = 0; count * element_bytes(type) <= 50; count++)
			check(random_fold(type, op, 1 + random_below(5), 1 + random_below(3),
					  count));
		check(random_fold(type, op, 3, 2, 1001));
	}
}

/* Every head, every remainder of a batch of sources, and a tail of any length or none. */
static void test_tiles_with_heads_and_tails(void **state UNUSED)
{
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		for (uint32_t skew = 0; skew < FOLD_PACK_BYTES; skew++) {
			size_t bytes = FOLD_TILE_BYTES * (size_t)(1 + random_below(2)) +
				       (skew % 3 ? random_below(FOLD_TILE_BYTES) : 0);

			check(evenly(random_fold(type, op, 1 + (skew + op) % 5, 1 + random_below(3),
						 bytes / element_bytes(type)),
				     skew));
		}
	}
}

static void test_most_sources_and_targets_of_one_launch(void **state UNUSED)
{
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		launches = 0;
		check(evenly(random_fold(type, op, GPU_FOLD_PLAIN_SOURCES, GPU_FOLD_MAX_TARGETS,
					 (FOLD_TILE_BYTES + 24) / element_bytes(type)),
			     0));
		assert_true(gpu || launches == 1);
	}
}

static void test_chains_keep_the_bits(void **state UNUSED)
{
	static const uint32_t counts[] = { 65, 128, 129, 500 };

	FOR_TYPES(type) FOR_OPS(op, type)
	{
		for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
			check(random_fold(type, op, counts[i], 1 + random_below(3), 37));
	}
}

/* The totals of 8-bit elements are the ones that fill the carry. */
static void test_a_chain_longer_than_its_carry(void **state UNUSED)
{
	struct fold fold = random_fold(ELEMENT_I8, REDUCE_AVG, 2, 2,
				       GPU_FOLD_CARRY_BYTES / FOLD_CARRY_RATIO + 100);

	for (; fold.source_count <= GPU_FOLD_PLAIN_SOURCES; fold.source_count++)
		trial_sources[fold.source_count] = trial_sources[fold.source_count % 2];
	launches = 0;
	check(fold);
	assert_true(gpu || launches == 4);
}

static void test_integer_averages_with_a_divisor(void **state UNUSED)
{
	static const uint32_t counts[][2] = {
		{ 1, 2 }, { 1, 3 }, { 2, 7 }, { 70, 101 }, { 1, MOST_SOURCES }
	};

	for (enum element_type type = 0; !element_is_float(type); type++) {
		for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
			const size_t bytes = counts[i][1] < 10 ? FOLD_TILE_BYTES + 24 : 24;
			struct fold fold = evenly(random_fold(type, REDUCE_AVG, counts[i][0], 1,
							      bytes / element_bytes(type)),
						  0);
			const void *zeros = memset(take_buffer(bytes, 0), 0, bytes);

			for (withheld = 0; fold.source_count < counts[i][1]; withheld++)
				trial_sources[fold.source_count++] =
					(struct fold_source){ zeros, NULL, 1 };
			check(fold);
		}
	}
	withheld = 0;
}

static void run_as_copy(const struct fold *fold)
{
	void *targets[MOST_TARGETS];

	for (uint32_t i = 0; i < fold->target_count; i++)
		targets[i] = mirrored(fold->targets[i]);
	fill_mirror();
	MUST(gpu_fold_copy(gpu, stream, targets, fold->target_count,
			   mirrored(fold->sources[0].data), fold->count, &last_fault));
	fetch_mirror();
	memcpy(trial_arena, host_mirror, trial_arena_used);
}

static void test_copies(void **state UNUSED)
{
	for (size_t bytes = 0; bytes < 50 * KIB; bytes += 1 + bytes / 4) {
		struct fold fold =
			random_fold(ELEMENT_U8, REDUCE_OR, 1, 1 + random_below(5), bytes);

		check_run(&fold, run_as_copy);
		fold = evenly(fold, 4 * (size_t)random_below(4));
		check_run(&fold, run_as_copy);
	}
}

static void refused(struct gpu_fold fold, const char *reason)
{
	launches = 0;
	assert_int_equal(fold_split(&fold, launch_on_host, NULL, &last_fault), -EINVAL);
	assert_non_null(strstr(last_fault.text, reason));
	assert_int_equal(launches, 0);
}

static void test_what_cannot_run_is_refused(void **state UNUSED)
{
#define FOLD(sources, targets, ...) \
	((struct gpu_fold){ .source_count = (sources), .target_count = (targets), __VA_ARGS__ })
	refused(FOLD(1, 1, .type = ELEMENT_F32, .op = REDUCE_XOR), "'xor' of type 'float'");
	refused(FOLD(1, 1, .type = ELEMENT_TYPES), "of type 'unknown'");
	refused(FOLD(1, 1, .op = REDUCTIONS), "no reduction 'unknown'");
	refused(FOLD(0, 1, .count = 1), "not 0 and 1");
	refused(FOLD(1, 0, .count = 1), "not 1 and 0");
	refused(FOLD(1, 65, .count = 1), "not 1 and 65");
	refused(FOLD(16385, 1, .carry = mirror), "not 16385 and 1");
	refused(FOLD(3, 1, .divisor = 2), "not by 2");
	refused(FOLD(3, 1, .divisor = 16385), "not by 16385");
	refused(FOLD(65, 1, .count = 1), "to carry its totals");
	refused(FOLD(65, 1, .carry = mirror + 1), "to carry its totals");
#undef FOLD
}

static int open_gpu(void **state UNUSED)
{
	static struct gpu_memory memory;

	MUST(gpu_open(0, &gpu, &last_fault));
	MUST(gpu_stream_create(gpu, &stream, &last_fault));
	MUST(gpu_memory_create(gpu, sizeof(host_mirror), &memory, &last_fault));
	mirror = memory.address;
	return 0;
}

#define COMMON_TESTS                                                           \
	cmocka_unit_test(test_every_short_length_at_any_alignment),            \
		cmocka_unit_test(test_tiles_with_heads_and_tails),             \
		cmocka_unit_test(test_most_sources_and_targets_of_one_launch), \
		cmocka_unit_test(test_chains_keep_the_bits),                   \
		cmocka_unit_test(test_integer_averages_with_a_divisor),        \
		cmocka_unit_test(test_a_chain_longer_than_its_carry),          \
		cmocka_unit_test(test_every_pair_of_edges),                    \
		cmocka_unit_test(test_every_small_pattern),                    \
		cmocka_unit_test(test_every_rounding_boundary),                \
		cmocka_unit_test(test_averages_do_not_overflow)

int main(int argc, char **argv)
{
	const struct CMUnitTest on_host[] = { COMMON_TESTS,
					      cmocka_unit_test(test_what_cannot_run_is_refused) };
	const struct CMUnitTest on_driver[] = { COMMON_TESTS, cmocka_unit_test(test_copies) };
	const char *mode = argc >= 2 ? argv[1] : "driver";

	trial_subject = run_kernels;
	mirror = host_mirror;
	if (argc == 3)
		cmocka_set_test_filter(argv[2]);
	if (strcmp(mode, "host") == 0)
		return cmocka_run_group_tests(on_host, NULL, NULL) ? EXIT_FAILURE : EXIT_SUCCESS;
	if (strcmp(mode, "driver") != 0) {
		fprintf(stderr, "usage: %s [driver|host [PATTERN]]\n", argv[0]);
		return EXIT_FAILURE;
	}
	if (!gpu_is_built()) {
		puts("skipped: this build has no CUDA");
		return EXIT_SKIPPED;
	}
	return cmocka_run_group_tests(on_driver, open_gpu, NULL) ? EXIT_FAILURE : EXIT_SUCCESS;
}
