/* Programs that are correct in any order of posting, and would hang on a shared queue. */
#include <unistd.h>

#include "tests/system/harness/trial.h"

/* 40 MiB, far more than a communicator's staging. */
#define BEYOND_STAGING (10 * MIB + 1)

static void communicators_posted_in_opposite_orders(struct rank *self)
{
	rail_comm *comms[] = { self->comm, rank_join(self) };
	struct trial sums[2];
	rail_request *requests[2];
	int first = self->rank % 2;

	for (int i = 0; i < 2; i++) {
		sums[i] = (struct trial){ .type = RAIL_I32,
					  .count = BEYOND_STAGING,
					  .memory = PRIVATE,
					  .in_place = true,
					  .seed = (uint64_t)i,
					  .comm = comms[i] };
		trial_prepare(&sums[i], self);
	}
	CHECK_OK(trial_post(&sums[first], &requests[first]));
	/* Time for the first to take whatever it would hold. */
	rank_sync(self);
	sleep_ms(50);
	CHECK_OK(trial_post(&sums[!first], &requests[!first]));
	trial_finish(&sums[first], requests[first]);
	trial_finish(&sums[!first], requests[!first]);
}

static void messages_and_collectives_pass_each_other(struct rank *self)
{
	struct buffer buffer = buffer_of(self, PRIVATE, 8 * MIB, (uint64_t)self->rank);
	struct trial sum = trial_sum(self, NULL, PRIVATE, 2 * MIB);
	rail_request *request;

	if (self->rank == 0) {
		CHECK_OK(rail_send(self->comm, buffer.data, buffer.bytes, RAIL_U8, 1, 0, NULL,
				   &request));
		CHECK_OK(trial_post(&sum, NULL));
		CHECK_OK(rail_wait(request));
	} else {
		CHECK_OK(trial_post(&sum, NULL));
		CHECK_OK(rail_recv(self->comm, buffer.data, buffer.bytes, RAIL_U8, 0, 0, NULL,
				   NULL));
	}
	trial_finish(&sum, NULL);
	pattern_check(buffer.data, buffer.bytes, 0);
	buffer_free(&buffer);
}

static void both_sides_send_first(struct rank *self)
{
	static const size_t sizes[] = { 1, RAIL_EAGER_BYTES, RAIL_EAGER_BYTES + 1, 12 * MIB };
	int peer = !self->rank;

	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		size_t bytes = sizes[i / 2];
		struct buffer out = buffer_of(self, i % 2, bytes, hash_of(i, self->rank));
		struct buffer in = buffer_new(self, i % 2, bytes);
		rail_request *request = NULL;

		CHECK_OK(rail_send(self->comm, out.data, bytes, RAIL_U8, peer, 0, NULL,
				   bytes > RAIL_EAGER_BYTES ? &request : NULL));
		rank_sync(self);
		CHECK_OK(rail_recv(self->comm, in.data, bytes, RAIL_U8, peer, 0, NULL, NULL));
		if (request)
			CHECK_OK(rail_wait(request));
		pattern_check(in.data, bytes, hash_of(i, peer));
		buffer_free(&out);
		buffer_free(&in);
	}
}

/* The receiver blocks on the last tag while all the earlier sends stand unmatched. */
static void tags_received_in_reverse(struct rank *self)
{
	enum {
		TAGS = 40
	};
	struct buffer buffers[TAGS];
	rail_request *requests[TAGS];

	for (uint64_t tag = 0; tag < TAGS; tag++) {
		buffers[tag] =
			buffer_new(self, tag % 3 ? PRIVATE : SHARED, tag % 2 ? 600 * KIB : 20000);
		if (self->rank != 0)
			continue;
		pattern_fill(buffers[tag].data, buffers[tag].bytes, tag);
		CHECK_OK(rail_send(self->comm, buffers[tag].data, buffers[tag].bytes, RAIL_U8, 1,
				   tag, NULL, &requests[tag]));
	}
	for (uint64_t tag = TAGS; tag-- > 0;) {
		if (self->rank == 0)
			CHECK_OK(rail_wait(requests[tag]));
		else
			CHECK_OK(rail_recv(self->comm, buffers[tag].data, buffers[tag].bytes,
					   RAIL_U8, 0, tag, NULL, NULL));
		pattern_check(buffers[tag].data, buffers[tag].bytes, tag);
		buffer_free(&buffers[tag]);
	}
}

/* Each rank polls only the request that its peers posted last. */
static void polling_without_waiting(struct rank *self)
{
	rail_comm *comms[] = { self->comm, rank_join(self) };
	struct trial sums[2];
	rail_request *requests[2];

	for (int i = 0; i < 2; i++) {
		int which = (i + self->rank) % 2;

		sums[i] = trial_sum(self, comms[which], PRIVATE, MIB + (uint64_t)which);
		CHECK_OK(trial_post(&sums[i], &requests[i]));
	}
	for (int i = 0; i < 2; i++) {
		int r;

		while ((r = rail_test(requests[i])) == 0)
			;
		CHECK_ERROR(r, 1, NULL);
		trial_finish(&sums[i], NULL);
	}
}

enum last_send {
	EAGER = 1000,
	BULK = 6000001,
};

static void exit_right_after_a_completed_send(struct rank *self)
{
	enum {
		MESSAGES = 5
	};
	struct buffer buffer = buffer_new(self, PRIVATE, (size_t)self->argument);

	for (uint64_t n = 0; self->rank == 0; n++) {
		pattern_fill(buffer.data, buffer.bytes, n);
		CHECK_OK(rail_send(self->comm, buffer.data, buffer.bytes, RAIL_U8, 1, 0, NULL,
				   NULL));
		if (n == MESSAGES - 1)
			_exit(0);
	}
	if (self->argument == EAGER) {
		process_wait(&self->job->ranks[0]);
		sleep_ms(100);
	}
	for (uint64_t n = 0; n < MESSAGES; n++) {
		CHECK_OK(rail_recv(self->comm, buffer.data, buffer.bytes, RAIL_U8, 0, 0, NULL,
				   NULL));
		pattern_check(buffer.data, buffer.bytes, n);
	}
	CHECK_ERROR(rail_recv(self->comm, buffer.data, buffer.bytes, RAIL_U8, 0, 0, NULL, NULL),
		    RAIL_ERR_RANK_DEAD, "rank 0");
	buffer_free(&buffer);
}

static void exit_right_after_a_collective(struct rank *self)
{
	struct trial trial = { .kind = (enum collective)self->argument,
			       .type = RAIL_I32,
			       .count = 200001,
			       .memory = MIXED };

	trial_prepare(&trial, self);
	CHECK_OK(trial_post(&trial, NULL));
	if (self->rank == 0)
		_exit(0);
	trial_finish(&trial, NULL);
}

#define ONE_SLOT .node.setting = "engine.slots=1"

static const struct scenario scenarios[] = {
	HERE_AND_ACROSS(communicators_posted_in_opposite_orders, .node.setting = "budget.qps=1"),
	SCENARIO(communicators_posted_in_opposite_orders, "0011", ONE_SLOT),
	PAIR_HERE_AND_ACROSS(messages_and_collectives_pass_each_other, ONE_SLOT),
	PAIR_HERE_AND_ACROSS(both_sides_send_first, ONE_SLOT),
	PAIR_HERE_AND_ACROSS(tags_received_in_reverse, ONE_SLOT),
	PAIR_HERE_AND_ACROSS(polling_without_waiting),
	PAIR_HERE_AND_ACROSS(exit_right_after_a_completed_send, WITH(EAGER)),
	PAIR_HERE_AND_ACROSS(exit_right_after_a_completed_send, WITH(BULK)),
	HERE_AND_ACROSS(exit_right_after_a_collective, WITH(ALLREDUCE)),
	HERE_AND_ACROSS(exit_right_after_a_collective, WITH(BROADCAST)),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
