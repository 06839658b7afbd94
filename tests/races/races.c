/*
 * Work for ThreadSanitizer. Buffers come from pools, and ranks meet only in their operations, since
 * any other contact between threads would order them and hide a race.
 */
#include <fcntl.h>
#include <pthread.h>
#include <railyard/rma.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/races/threads.h"
#include "tests/system/harness/trial.h"

#define ROUNDS 200
#define IN_FLIGHT 12 /* more than a ring holds */
#define EXIT_RACED 66

static const uint64_t counts[] = { 1, 7, 100, 2000, 2049, 9001 };

static struct trial draw_trial(const struct rank *self, struct pool *pool, uint64_t round)
{
	uint64_t draw = hash_of(round, 1);
	struct trial trial = { .kind = draw % COLLECTIVES,
			       .type = RAIL_U32,
			       /* A few take many rounds. */
			       .count = round % 50 == 49 ? 150001
							 : counts[(draw >> 8) % ARRAY_SIZE(counts)],
			       .root = (int)((draw >> 16) % (uint64_t)self->size),
			       .memory = (draw >> 24) % MEMORIES,
			       .in_place = draw >> 32 & 1,
			       .seed = draw,
			       .pool = pool };

	trial_prepare(&trial, self);
	return trial;
}

static void blocking_collectives(struct rank *self)
{
	struct pool pool = pool_new(self);

	for (uint64_t round = 0; round < ROUNDS; round++) {
		struct trial trial = draw_trial(self, &pool, round);

		CHECK_OK(trial_post(&trial, NULL));
		trial_finish(&trial, NULL);
	}
}

/* The ring goes round many times, with calls that need no request. */
static void tiny_sums(struct rank *self)
{
	for (int round = 0; round < 10 * ROUNDS; round++) {
		int value = round;

		CHECK_OK(rail_allreduce(self->comm, &value, &value, 1, RAIL_I32, RAIL_SUM, NULL,
					NULL));
		CHECK_EQUAL(value, round * self->size);
	}
}

/* Ranks take turns to stay away, so that the daemon and the helper threads work and others sleep.
 */
static void queued_collectives(struct rank *self)
{
	struct pool pool = pool_new(self);
	struct trial trials[IN_FLIGHT];
	rail_request *requests[IN_FLIGHT];

	for (uint64_t batch = 0; batch < ROUNDS / IN_FLIGHT; batch++) {
		for (uint64_t i = 0; i < IN_FLIGHT; i++) {
			trials[i] = draw_trial(self, &pool, batch * IN_FLIGHT + i);
			CHECK_OK(trial_post(&trials[i], &requests[i]));
		}
		if (hash_of(batch, (uint64_t)self->rank) % 2)
			sleep_ms(20);
		for (size_t left = IN_FLIGHT, i; left; left--) {
			CHECK_OK(rail_wait_any(requests, IN_FLIGHT, &i));
			trial_finish(&trials[i], NULL);
		}
	}
}

static void pass_messages_tagged(const struct rank *self, uint64_t tag)
{
	int to = (self->rank + 1) % self->size, from = (self->rank + self->size - 1) % self->size;
	struct pool pool = pool_new(self);

	for (uint64_t round = 0; round < ROUNDS; round++) {
		uint64_t draw = hash_of(round, tag);
		size_t bytes = round % 50 == 49 ? 600004 : 4 * counts[draw % ARRAY_SIZE(counts)];
		struct buffer out = buffer_place(self, (draw >> 8) % MEMORIES, bytes, 0, &pool);
		struct buffer in = buffer_place(self, (draw >> 16) % MEMORIES, bytes, 0, &pool);
		bool blocks = bytes <= RAIL_EAGER_BYTES && draw >> 24 & 1;
		rail_request *request = NULL;

		pattern_fill(out.data, bytes, draw + (uint64_t)self->rank);
		CHECK_OK(rail_send(self->comm, out.data, bytes, RAIL_U8, to, tag, NULL,
				   blocks ? NULL : &request));
		CHECK_OK(rail_recv(self->comm, in.data, bytes, RAIL_U8,
				   draw >> 25 & 1 ? from : RAIL_ANY_SOURCE, tag, NULL, NULL));
		if (request)
			CHECK_OK(rail_wait(request));
		pattern_check(in.data, bytes, draw + (uint64_t)from);
		buffer_free(&out);
		buffer_free(&in);
	}
}

static void messages(struct rank *self)
{
	pass_messages_tagged(self, 0);
}

static void *pass_other_messages(void *self)
{
	pass_messages_tagged(self, 1);
	return NULL;
}

static void *run_collectives(void *self)
{
	blocking_collectives(self);
	return NULL;
}

static void threads_share_a_communicator(struct rank *self)
{
	pthread_t threads[2];

	CHECK_EQUAL(pthread_create(&threads[0], NULL, pass_other_messages, self), 0);
	CHECK_EQUAL(pthread_create(&threads[1], NULL, run_collectives, self), 0);
	messages(self);
	pthread_join(threads[0], NULL);
	pthread_join(threads[1], NULL);
}

static void puts_and_signals(struct rank *self)
{
	const rail_rma_options options = { .size = sizeof(options), .signals = 2 };
	const uint32_t next = (uint32_t)((self->rank + 1) % self->size);
	const uint32_t previous = (uint32_t)((self->rank + self->size - 1) % self->size);
	const size_t bytes = 3000;
	char *memory = pool_new(self).memory;
	rail_window window;
	rail_rma *rma;

	CHECK_OK(rail_rma_create(self->comm, &options, &rma));
	CHECK_OK(rail_window_create(rma, memory, 2 * bytes, &window));
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		pattern_fill(memory, bytes, round + (uint64_t)self->rank);
		CHECK_OK(rail_put(rma, 0, rail_in_world(next), rail_at(window, bytes),
				  rail_at(window, 0), bytes, rail_strong(0, 1)));
		CHECK_OK(rail_signal_wait(rma, 0, 0, round, 64));
		pattern_check(memory + bytes, bytes, round + previous);
		CHECK_OK(rail_signal(rma, 0, rail_in_world(previous), rail_strong(1, 1)));
		CHECK_OK(rail_signal_wait(rma, 0, 1, round, 64));
		CHECK_OK(rail_flush(rma, 0));
	}
	CHECK_OK(rail_barrier(self->comm, NULL, NULL));
	CHECK_OK(rail_rma_destroy(rma));
}

static void *abort_soon(void *comm)
{
	sleep_ms(30);
	CHECK_OK(rail_comm_abort(comm));
	return NULL;
}

/* Once a failure has been reported, the buffer is the rank's again. */
static void buffers_return_after_abort(struct rank *self)
{
	const uint64_t count = 200000;
	struct pool pool = pool_new(self);

	for (int round = 0; round < 8; round++) {
		rail_comm *comm = rank_join(self);
		pthread_t aborter;
		int r = 0;

		if (!self->rank)
			CHECK_EQUAL(pthread_create(&aborter, NULL, abort_soon, comm), 0);
		while (r == 0)
			r = rail_allreduce(comm, pool.memory, pool.memory, count, RAIL_U32,
					   RAIL_SUM, NULL, NULL);
		/* A holder that the machine has kept from running is given up on, and the error
		 * says so. */
		if (!text_has(rail_last_error(), "holds"))
			poison(pool.memory, 4 * count);
		if (!self->rank)
			pthread_join(aborter, NULL);
		CHECK_OK(rail_comm_destroy(comm));
	}
}

/* Rank 1 writes its input after posting it, and does nothing that orders that. */
static void scribble(struct rank *self)
{
	struct pool pool = pool_new(self);
	rail_request *request;

	CHECK(dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO) >= 0);
	CHECK_OK(rail_allreduce(self->comm, pool.memory, pool.memory + MIB, 9001, RAIL_U32,
				RAIL_SUM, NULL, &request));
	if (self->rank == 1) {
		sleep_ms(500);
		poison(pool.memory, 9001 * sizeof(uint32_t));
	}
	CHECK_OK(rail_wait(request));
}

static void a_race_across_mappings_is_seen(const struct scenario *scenario)
{
	int status = threads_run(scenario, true)->status;

	CHECK(WIFEXITED(status) && WEXITSTATUS(status) == EXIT_RACED);
}

static void as_threads(const struct scenario *scenario)
{
	threads_run(scenario, false);
}

#define THREADS(function, where, ...) \
	SCENARIO(function, where, .drive = as_threads, .limit_s = 300, __VA_ARGS__)
#define EACH_WAY(function)                                                   \
	THREADS(function, "000"), THREADS(function, "000", DAEMON_PROGRESS), \
		THREADS(function, "001")

static const struct scenario scenarios[] = {
	DRIVEN(a_race_across_mappings_is_seen, "00", .main = scribble),
	EACH_WAY(tiny_sums),
	EACH_WAY(blocking_collectives),
	EACH_WAY(queued_collectives),
	EACH_WAY(messages),
	EACH_WAY(threads_share_a_communicator),
	EACH_WAY(buffers_return_after_abort),
	THREADS(puts_and_signals, "001"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
