/* Rounding, overflow and NaN in reductions, and the promise of the same bits everywhere. */
#include <fenv.h>
#include <math.h>
#include <string.h>

#include "tests/system/harness/trial.h"

#define LARGE 100003

enum exactness {
	INEXACT,
	BY_OPTION,
	BY_COMMUNICATOR,
	BY_ENVIRONMENT,
};

static const uint64_t counts[] = { 1, LARGE };

/* Reduces buffers that hold one value throughout, so every shard and tail must give `expected`. */
static void check_uniform(const struct rank *self, rail_type type, rail_op op, double own,
			  double expected)
{
	rail_options options = { .size = sizeof(options),
				 .flags = self->argument == BY_OPTION ? RAIL_EXACT : 0 };
	size_t bytes = type_bytes(type);

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		struct buffer buffer = buffer_new(self, MIXED, counts[i] * bytes);
		double found;

		check_context("type %d, reduction %d, count %zu", type, op, (size_t)counts[i]);
		float_store(type, buffer.data, own);
		for (uint64_t at = 1; at < counts[i]; at++)
			memcpy(buffer.data + at * bytes, buffer.data, bytes);
		CHECK_OK(rail_allreduce(self->comm, buffer.data, buffer.data, counts[i], type, op,
					&options, NULL));
		found = float_load(type, buffer.data);
		CHECK_THAT(isnan(expected) ? isnan(found) : found == expected, "%g is not %g",
			   found, expected);
		CHECK(!memcmp(buffer.data, buffer.data + bytes, buffer.bytes - bytes));
		buffer_free(&buffer);
	}
}

static void small_addends_are_not_lost(struct rank *self)
{
	if (self->argument == BY_COMMUNICATOR) {
		rail_comm_options options = { .size = sizeof(options), .flags = RAIL_EXACT };

		CHECK_OK(rail_comm_split(self->comm, 0, 0, &options, &self->comm));
	}
	for (int large = 0; large < self->size; large++)
		check_uniform(self, RAIL_BF16, RAIL_SUM, self->rank == large ? 256 : 1, 258);
}

static void averages_do_not_overflow(struct rank *self)
{
	int64_t integers[] = { INT64_MAX, INT64_MIN, self->rank ? 0 : -2 * self->size + 1 };

	check_uniform(self, RAIL_F16, RAIL_AVG, 60000, 60000);
	check_uniform(self, RAIL_F8E4M3, RAIL_AVG, 448, 448);
	check_uniform(self, RAIL_F8E5M2, RAIL_AVG, 57344, 57344);
	check_uniform(self, RAIL_BF16, RAIL_AVG, 0x1p127, 0x1p127);
	check_uniform(self, RAIL_F32, RAIL_AVG, 0x1p127, 0x1p127);
	check_uniform(self, RAIL_F64, RAIL_AVG, 0x1p1023, 0x1p1023);

	CHECK_OK(rail_allreduce(self->comm, integers, integers, 3, RAIL_I64, RAIL_AVG, NULL, NULL));
	CHECK_EQUAL(integers[0], INT64_MAX);
	CHECK_EQUAL(integers[1], INT64_MIN);
	CHECK_EQUAL(integers[2], -1);
}

static void eight_bit_floats_saturate(struct rank *self)
{
	check_uniform(self, RAIL_F8E4M3, RAIL_SUM, -448, -448);
	check_uniform(self, RAIL_F8E5M2, RAIL_SUM, 57344, 57344);
}

static void nan_survives(struct rank *self)
{
	static const rail_op ops[] = { RAIL_MIN, RAIL_MAX, RAIL_SUM };

	for (rail_type type = RAIL_F16; type < TYPES; type++)
		for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
			for (int rank = 0; rank < self->size; rank++)
				check_uniform(self, type, ops[i],
					      self->rank == rank ? NAN : self->rank - 1.0, NAN);
}

/* One seed gives the same leading elements at every count, and the reference is the same for all.
 */
static void exact_bits_ignore_size(struct rank *self)
{
	for (rail_type type = RAIL_F16; type < TYPES; type++)
		for (uint64_t count = 1; count < 1000000; count = count * 80 + 3)
			trial_run((struct trial){ .type = type,
						  .count = count,
						  .exact = true,
						  .seed = 10,
						  .memory = MIXED },
				  self);
}

static void callers_rounding_mode_is_ignored(struct rank *self)
{
	struct trial trial = { .type = RAIL_F32, .count = LARGE, .exact = true, .memory = MIXED };

	trial_prepare(&trial, self);
	CHECK_EQUAL(fesetround(FE_UPWARD), 0);
	CHECK_OK(trial_post(&trial, NULL));
	CHECK_EQUAL(fegetround(), FE_UPWARD);
	CHECK_EQUAL(fesetround(FE_TONEAREST), 0);
	trial_finish(&trial, NULL);
}

/* Sums that must round, with another rank arriving last each time. */
static void check_repeatable(const struct rank *self, rail_type type, rail_op op, uint64_t count)
{
	struct inputs inputs = { .type = type, .ranks = self->size, .exact = true };
	struct buffer buffer = buffer_new(self, MIXED, count * type_bytes(type));
	uint64_t first = 0;

	check_context("type %d, reduction %d, count %zu", type, op, (size_t)count);
	for (int late = 0; late < self->size; late++) {
		uint64_t digest = 0;

		inputs_fill(&inputs, self->rank, buffer.data, count);
		if (self->rank == late)
			sleep_ms(1);
		CHECK_OK(rail_allreduce(self->comm, buffer.data, buffer.data, count, type, op, NULL,
					NULL));
		for (size_t i = 0; i < buffer.bytes; i++)
			digest = digest * 1000003 + (unsigned char)buffer.data[i];
		first = late ? first : digest;
		CHECK_EQUAL(digest, first);
	}
	self->job->notes[self->rank] = first;
	rank_sync(self);
	CHECK_EQUAL(first, self->job->notes[0]);
	rank_sync(self);
	buffer_free(&buffer);
}

static void every_rank_and_run_gets_the_same_bits(struct rank *self)
{
	for (rail_type type = RAIL_F16; type < TYPES; type++) {
		check_repeatable(self, type, RAIL_SUM, 501);
		check_repeatable(self, type, RAIL_AVG, 501);
		check_repeatable(self, type, type % 2 ? RAIL_SUM : RAIL_AVG, LARGE);
	}
}

static const struct scenario scenarios[] = {
	SCENARIO(small_addends_are_not_lost, "000"),
	SCENARIO(small_addends_are_not_lost, "000", DAEMON_PROGRESS),
	SCENARIO(small_addends_are_not_lost, "012", WITH(BY_OPTION)),
	SCENARIO(small_addends_are_not_lost, "001", WITH(BY_COMMUNICATOR)),
	SCENARIO(small_addends_are_not_lost, "010", .argument = BY_ENVIRONMENT,
		 .environment = "RAIL_EXACT=1"),
	SCENARIO(averages_do_not_overflow, "000"),
	SCENARIO(averages_do_not_overflow, "01021"),
	SCENARIO(averages_do_not_overflow, "010", WITH(BY_OPTION)),
	HERE_AND_ACROSS(eight_bit_floats_saturate),
	SCENARIO(nan_survives, "000"),
	SCENARIO(nan_survives, "010"),
	SCENARIO(exact_bits_ignore_size, "00000"),
	SCENARIO(exact_bits_ignore_size, "01201"),
	HERE_AND_ACROSS(callers_rounding_mode_is_ignored),
	SCENARIO(every_rank_and_run_gets_the_same_bits, "000"),
	SCENARIO(every_rank_and_run_gets_the_same_bits, "01201"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
