/* Every collective, type and reduction against the reference, over placements and settings. */
#include "tests/system/harness/cores.h"
#include "tests/system/harness/trial.h"

#define MEDIUM_BYTES 40000
#define CHAIN 6

/* Draws what a sweep does not fix. Every rank draws alike. */
struct sweep {
	const struct rank *self;
	struct pool pool;
	uint64_t seed;
};

static struct sweep sweep_new(const struct rank *self)
{
	struct sweep sweep = { .self = self, .pool = pool_new(self), .seed = 1 };

	/* Scenarios that differ draw different samples. */
	for (int rank = 0; rank < self->size; rank++)
		sweep.seed = sweep.seed * MAX_NODES + (uint64_t)job_node(self->job, rank);
	sweep.seed = sweep.seed * 100000 + (self->job->scenario.environment ? 50000 : 0);
	return sweep;
}

static struct trial draw(struct sweep *sweep, enum collective kind)
{
	uint64_t seed = sweep->seed++;
	struct trial trial = { .kind = kind,
			       .type = (rail_type)(hash_of(seed, 1) % TYPES),
			       .memory = (enum memory)(hash_of(seed, 2) % MEMORIES),
			       .in_place = hash_of(seed, 3) % 2,
			       .skewed = hash_of(seed, 4) % 2,
			       .seed = seed,
			       .pool = &sweep->pool };

	if (collective_has_root(kind))
		trial.root = (int)(hash_of(seed, 5) % (uint64_t)rail_comm_size(sweep->self->comm));
	if (collective_reduces(kind)) {
		trial.op =
			(rail_op)(hash_of(seed, 6) % (type_is_float(trial.type) ? RAIL_AND : OPS));
		trial.exact = hash_of(seed, 7) % 4 == 0;
	}
	return trial;
}

static uint64_t odd_count(uint64_t bytes, rail_type type)
{
	return bytes / type_bytes(type) | 1;
}

static void sweep_reductions(struct sweep *sweep, enum collective kind, rail_type type, bool exact)
{
	for (rail_op op = 0; op < (collective_reduces(kind) ? OPS : 1); op++) {
		for (int medium = 0; medium < 2 && op_applies(op, type); medium++) {
			struct trial trial = draw(sweep, kind);

			trial.type = type;
			trial.op = op;
			trial.exact = exact;
			trial.count = medium ? odd_count(MEDIUM_BYTES, type) : 37;
			trial_run(trial, sweep->self);
		}
	}
}

static void every_type_and_reduction(struct rank *self)
{
	struct sweep sweep = sweep_new(self);

	for (enum collective kind = 0; kind < COLLECTIVES; kind++)
		for (rail_type type = 0; type < TYPES; type++)
			sweep_reductions(&sweep, kind, type, false);
}

static void exact_mode_is_a_left_fold(struct rank *self)
{
	struct sweep sweep = sweep_new(self);

	for (enum collective kind = 0; collective_reduces(kind); kind++)
		for (rail_type type = 0; type < TYPES; type++)
			sweep_reductions(&sweep, kind, type, true);
}

/* Sizes on both sides of where payloads leave the ring, stop being eager and fill a window. */
static void sweep_sizes(struct sweep *sweep, enum collective kind, enum memory memory)
{
	static const struct {
		uint64_t bytes;
		int more; /* elements */
	} sizes[] = {
		{ 0, 0 },	 { 0, 1 },	   { 8 * KIB, -1 }, { 8 * KIB, 0 },
		{ 8 * KIB, 1 },	 { 32 * KIB, -1 }, { 32 * KIB, 0 }, { 32 * KIB, 1 },
		{ 64 * KIB, 0 }, { 128 * KIB, 1 },
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		struct trial trial = draw(sweep, kind);

		trial.memory = memory;
		trial.in_place = i % 2;
		trial.count =
			sizes[i / 2].bytes / type_bytes(trial.type) + (uint64_t)sizes[i / 2].more;
		trial_run(trial, sweep->self);
	}
}

static void sweep_roots(struct sweep *sweep, enum collective kind)
{
	static const uint64_t sizes[] = { 24, 70000 };

	for (int root = 0; root < sweep->self->size; root++) {
		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
			struct trial trial = draw(sweep, kind);

			trial.root = root;
			trial.count = odd_count(sizes[i], trial.type);
			trial_run(trial, sweep->self);
		}
	}
}

static void run_large(struct sweep *sweep, enum collective kind)
{
	struct trial trial = draw(sweep, kind);
	bool one_block = kind == ALLREDUCE || kind == REDUCE || kind == BROADCAST;
	uint64_t bytes = 3 * MIB + 12345;

	trial.count =
		odd_count(one_block ? bytes : MAX(bytes / (uint64_t)sweep->self->size, 600 * KIB),
			  trial.type);
	trial_run(trial, sweep->self);
}

/* Ranks collect the requests in different orders. */
static void run_all_at_once(struct sweep *sweep, uint64_t bytes)
{
	struct trial trials[COLLECTIVES];
	rail_request *requests[COLLECTIVES];

	for (enum collective kind = 0; kind < COLLECTIVES; kind++) {
		trials[kind] = draw(sweep, kind);
		trials[kind].count = odd_count(bytes >> kind % 3, trials[kind].type);
		trial_prepare(&trials[kind], sweep->self);
	}
	for (enum collective kind = 0; kind < COLLECTIVES; kind++)
		CHECK_OK(trial_post(&trials[kind], &requests[kind]));
	for (int i = 0; i < COLLECTIVES; i++) {
		int next = (3 * i + sweep->self->rank) % COLLECTIVES;

		trial_finish(&trials[next], requests[next]);
	}
}

/* Each link reads what the one before it writes, and all are posted before any is waited for. */
static void run_chain(const struct rank *self, enum memory memory, uint64_t count)
{
	uint32_t size = (uint32_t)self->size, factor = size * (size + 1) / 2, *values;
	rail_request *requests[CHAIN];
	struct buffer buffers[CHAIN + 1];

	check_context("a chain of %zu elements in memory of kind %d", (size_t)count, memory);
	for (int i = 0; i <= CHAIN; i++)
		buffers[i] = buffer_new(
			self, memory == MIXED ? (enum memory)((self->rank + i / 2) % 2) : memory,
			count * sizeof(uint32_t));
	values = (uint32_t *)buffers[0].data;
	for (uint64_t i = 0; i < count; i++)
		values[i] = (uint32_t)(i + 1) * (uint32_t)(self->rank + 1);

	for (int i = 0; i < CHAIN; i++) {
		const char *from = buffers[i].data;
		char *to = buffers[i + 1].data;

		if (i % 3 == 1)
			CHECK_OK(rail_broadcast(self->comm, from, to, count, RAIL_U32,
						i % self->size, NULL, &requests[i]));
		else
			CHECK_OK(rail_allreduce(self->comm, from, to, count, RAIL_U32, RAIL_SUM,
						NULL, &requests[i]));
		if (i && i % 3 != 1)
			factor *= size;
	}
	for (int i = CHAIN - 1; i >= 0; i--)
		CHECK_OK(rail_wait(requests[i]));

	values = (uint32_t *)buffers[CHAIN].data;
	for (uint64_t i = 0; i < count; i++)
		CHECK_EQUAL(values[i], (uint32_t)((i + 1) * factor));
	for (int i = 0; i <= CHAIN; i++)
		buffer_free(&buffers[i]);
}

static void every_size_and_memory(struct rank *self)
{
	struct sweep sweep = sweep_new(self);

	for (enum collective kind = 0; kind < COLLECTIVES; kind++) {
		for (enum memory memory = 0; memory < MEMORIES; memory++)
			sweep_sizes(&sweep, kind, memory);
		if (collective_has_root(kind))
			sweep_roots(&sweep, kind);
		run_large(&sweep, kind);
	}
	run_all_at_once(&sweep, 100);
	run_all_at_once(&sweep, 200 * KIB);
	for (enum memory memory = 0; memory < MEMORIES; memory++) {
		run_chain(self, memory, 3);
		run_chain(self, memory, 50001);
	}
	CHECK_EQUAL(status_number(self->node, COMM_FIELD("sites")), self->nodes);
}

/* Once its plan is known, a small call needs no request. A larger one may stage shared memory. */
static void blocking_calls_repeat(struct rank *self)
{
	static const uint64_t sizes[] = { 8, 1000, 70000 };
	struct sweep sweep = sweep_new(self);

	for (enum collective kind = 0; kind < COLLECTIVES; kind++) {
		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
			struct trial trial = draw(&sweep, kind);

			trial.memory = SHARED;
			trial.count = odd_count(sizes[i], trial.type);
			for (int repeat = 0; repeat < 4; repeat++) {
				trial.in_place = repeat % 2;
				trial.seed = sweep.seed++;
				trial_run(trial, self);
			}
		}
	}
}

static void daemon_does_the_work(struct rank *self)
{
	every_type_and_reduction(self);
	every_size_and_memory(self);
	CHECK(status_number(self->node, COMM_FIELD("daemon_chunks")) > 0);
}

static void without_io_uring(struct rank *self)
{
	CHECK_WORDS(status_text(self->node, "node.io"), "epoll");
	every_size_and_memory(self);
}

/* A communicator across nodes runs on its rail's thread, and one within a node on any. */
static void with_two_threads(struct rank *self)
{
	enum {
		ACROSS = 24,
		WITHIN = 4
	};
	struct sweep sweep = sweep_new(self);
	rail_comm *first = self->comm;
	uint64_t threads = 0, rails = 0;
	int64_t rail_count = status_number(self->node, "node.listen.#");

	CHECK_EQUAL(status_number(self->node, "node.threads"), 2);
	CHECK_EQUAL(rail_count, self->job->scenario.node.listen[1] ? 2 : 1);
	every_size_and_memory(self);
	for (int i = 1; i < ACROSS + WITHIN; i++) {
		CHECK_OK(rail_comm_split(first, i < ACROSS ? 0 : self->node, 0, NULL, &self->comm));
		run_all_at_once(&sweep, i % 3 ? 100 : 200 * KIB);
	}
	for (int i = 0; i < ACROSS + WITHIN; i++) {
		threads |=
			BIT(status_number(self->node, text_of("communicators.%d.thread", i)) & 63);
		rails |= BIT(status_number(self->node, text_of("communicators.%d.rail", i)) & 63);
	}
	CHECK_EQUAL(threads, 3);
	CHECK_EQUAL(rails, low_bits((unsigned)rail_count));
	rank_sync(self);
	self->comm = first;
}

static void barrier_waits_for_the_last(struct rank *self)
{
	for (int late = 0; late < self->size; late++) {
		if (self->rank == late) {
			sleep_ms(20);
			self->job->notes[late] = 1;
		}
		CHECK_OK(rail_barrier(self->comm, NULL, NULL));
		CHECK_EQUAL(self->job->notes[late], 1);
	}
}

#define TWO_THREADS .node.setting = "engine.threads=2"

static const struct scenario scenarios[] = {
	SCENARIO(every_type_and_reduction, "0"),
	SCENARIO(every_type_and_reduction, "000"),
	SCENARIO(every_type_and_reduction, "01"),
	SCENARIO(every_type_and_reduction, "01021"),
	SCENARIO(exact_mode_is_a_left_fold, "000"),
	SCENARIO(exact_mode_is_a_left_fold, "01021"),
	SCENARIO(every_size_and_memory, "0"),
	SCENARIO(every_size_and_memory, "00"),
	SCENARIO(every_size_and_memory, "00000"),
	SCENARIO(every_size_and_memory, "0000000"),
	SCENARIO(every_size_and_memory, "01"),
	SCENARIO(every_size_and_memory, "001"),
	SCENARIO(every_size_and_memory, "012"),
	SCENARIO(every_size_and_memory, "10101"),
	SCENARIO(every_size_and_memory, "0123401"),
	SCENARIO(blocking_calls_repeat, "00", BOUND_TO(ONE_CORE)),
	SCENARIO(blocking_calls_repeat, "00", BOUND_TO(TWO_CORES)),
	SCENARIO(blocking_calls_repeat, "0000", BOUND_TO(TWO_CORES)),
	SCENARIO(daemon_does_the_work, "000", DAEMON_PROGRESS),
	SCENARIO(daemon_does_the_work, "0100", DAEMON_PROGRESS),
	SCENARIO(without_io_uring, "0112", .node.setting = "engine.io_uring=no"),
	SCENARIO(with_two_threads, "0101", TWO_THREADS),
	SCENARIO(with_two_threads, "0122", TWO_THREADS, .node.listen[1] = "127.0.0.2:0",
		 .variant = "two_rails"),
	SCENARIO(barrier_waits_for_the_last, "000"),
	SCENARIO(barrier_waits_for_the_last, "0123401"),
	SCENARIO(barrier_waits_for_the_last, "010", DAEMON_PROGRESS),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
