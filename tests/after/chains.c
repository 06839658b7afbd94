/* rail_options.after, between two ranks. */
#include <stdlib.h>

#include "tests/after/cases.h"
#include "tests/why/asking.h"

#define AFTER(request) \
	(&(rail_options){ .size = sizeof(rail_options), .after = &(request), .after_count = 1 })

static rail_request *sum_after(rail_comm *comm, uint32_t *words, uint64_t count,
			       rail_request *after)
{
	rail_request *request;

	CHECK_OK(rail_allreduce(comm, words, words, count, RAIL_U32, RAIL_SUM, AFTER(after),
				&request));
	return request;
}

static rail_request *send_after(rail_comm *comm, const uint32_t *words, uint64_t count, int peer,
				uint64_t tag, rail_request *after)
{
	rail_request *request;

	CHECK_OK(rail_send(comm, words, count, RAIL_U32, peer, tag, AFTER(after), &request));
	return request;
}

/* An ordinary receive, which knows nothing of what will wait on it. */
static rail_request *receive(rail_comm *comm, uint32_t *words, uint64_t count, int peer,
			     uint64_t tag)
{
	rail_request *request;

	CHECK_OK(rail_recv(comm, words, count, RAIL_U32, peer, tag, NULL, &request));
	return request;
}

static void wait_all(rail_request **requests, size_t count)
{
	while (count)
		CHECK_OK(rail_wait(requests[--count]));
}

/* Rank 0 posts a chain over three communicators, and sleeps through all of it. */
void chain_goes_on_while_its_rank_is_stopped(struct rank *self)
{
	rail_comm *other = duplicate(self, "other"), *alone = solo(self, "alone");
	uint32_t *words = words_new(self, LARGE, 1);
	rail_request *chain[12];
	size_t count = 0;

	if (self->rank == 0) {
		chain[count++] = receive(self->comm, words, SMALL, 1, 0);
		for (int i = 0; i < 8; i++, count++)
			chain[count] =
				sum_after(other, words, i % 2 ? LARGE : SMALL, chain[count - 1]);
		chain[count] = sum_after(alone, words, LARGE, chain[count - 1]);
		chain[count + 1] = send_after(self->comm, words, SMALL, 1, 0, chain[count]);
		chain[count + 2] = send_after(self->comm, words + SMALL, LARGE - SMALL, 1, 0,
					      chain[count + 1]);
		/* One that is stopped in the midst of matching would keep the daemon out. */
		AWAIT(other_threads_sleep());
		stage_reach(self->job, STAGE_POSTED);
		stage_await(self->job, STAGE_RELEASED, 1);
		wait_all(chain, ARRAY_SIZE(chain));
		return;
	}
	stage_await(self->job, STAGE_POSTED, 1);
	process_freeze(&self->job->ranks[0]);
	CHECK_WORDS(status_text(0, "communicators.other.operations.0.state"), "waiting");
	CHECK_WORDS(status_text(0, "communicators.other.operations.0.waits_for"),
		    "receive by rank 0 from rank 1 with tag 0 on communicator " COMM_NAME);
	for (int i = 0; i < SMALL; i++)
		words[i] = 3;
	CHECK_OK(rail_send(self->comm, words, SMALL, RAIL_U32, 0, 0, NULL, NULL));
	for (int i = 0; i < 8; i++)
		CHECK_OK(rail_allreduce(other, words, words, i % 2 ? LARGE : SMALL, RAIL_U32,
					RAIL_SUM, NULL, NULL));
	words = words_new(self, LARGE, 0);
	CHECK_OK(rail_wait(receive(self->comm, words, SMALL, 0, 0)));
	CHECK_OK(rail_wait(receive(self->comm, words + SMALL, LARGE - SMALL, 0, 0)));
	words_check(words, SMALL, 3 << 8);
	words_check(words + SMALL, LARGE - SMALL, 1 << 4);
	process_thaw(&self->job->ranks[0]);
	stage_reach(self->job, STAGE_RELEASED);
}

/* Each round exchanges two pieces and then sums them. Only the last round is waited for at first.
 */
void groups_wait_on_private_memory(struct rank *self)
{
	static uint32_t words[2][LARGE + SMALL];
	rail_comm *other = duplicate(self, "other");
	rail_request *chain[1 + 2 * 12] = { 0 };
	int peer = 1 - self->rank;

	for (size_t i = 0; i < ARRAY_SIZE(words[0]); i++)
		words[0][i] = 1 + (uint32_t)self->rank;
	for (size_t at = 1; at < ARRAY_SIZE(chain); at += 2) {
		uint32_t *from = words[at / 2 % 2], *to = words[1 - at / 2 % 2];
		const rail_options *after = AFTER(chain[at - 1]);

		CHECK_OK(rail_group_begin());
		CHECK_OK(rail_send(self->comm, from, SMALL, RAIL_U32, peer, 0, after, NULL));
		CHECK_OK(
			rail_send(self->comm, from + SMALL, LARGE, RAIL_U32, peer, 0, after, NULL));
		CHECK_OK(rail_recv(self->comm, to, SMALL, RAIL_U32, peer, 0, after, NULL));
		CHECK_OK(rail_recv(self->comm, to + SMALL, LARGE, RAIL_U32, peer, 0, after, NULL));
		CHECK_OK(rail_group_end(&chain[at]));
		chain[at + 1] = sum_after(other, to, LARGE + SMALL, chain[at]);
	}
	CHECK_OK(rail_barrier(self->comm, AFTER(chain[ARRAY_SIZE(chain) - 1]), NULL));
	words_check(words[0], LARGE + SMALL, 3 << 11);
	wait_all(chain + 1, ARRAY_SIZE(chain) - 1);
}

void waiting_messages_keep_their_place(struct rank *self)
{
	uint32_t *words = words_new(self, 4, 0);
	rail_request *requests[3];

	if (self->rank == 0) {
		words[1] = 2;
		words[2] = 3;
		requests[0] = receive(self->comm, words, 1, 1, 9);
		requests[1] = send_after(self->comm, words, 1, 1, 0, requests[0]);
		requests[2] = send_after(self->comm, words + 1, 1, 1, 0, NULL);
		CHECK_OK(rail_send(self->comm, words + 2, 1, RAIL_U32, 1, 1, NULL, NULL));
		/* Once started they are eager, and so end before rank 1 receives them. */
		CHECK_OK(rail_wait(requests[0]));
		wait_all(requests + 1, 2);
		stage_reach(self->job, STAGE_RELEASED);
		return;
	}
	words[3] = 1;
	CHECK_OK(rail_wait(receive(self->comm, words + 2, 1, 0, 1)));
	CHECK_OK(rail_send(self->comm, words + 3, 1, RAIL_U32, 0, 9, NULL, NULL));
	stage_await(self->job, STAGE_RELEASED, 1);
	for (uint32_t i = 0; i < 2; i++)
		CHECK_OK(rail_wait(receive(self->comm, words + i, 1, 0, 0)));
	for (uint32_t i = 0; i < 3; i++)
		CHECK_EQUAL(words[i], i + 1);
}

/* Rank 0 makes no call until rank 1 has heard. */
void failure_reaches_dependents(struct rank *self)
{
	rail_comm *second = duplicate(self, "second"), *third = duplicate(self, "third");
	rail_comm *late = duplicate(self, "late");
	uint32_t *words = words_new(self, LARGE, 1);
	rail_request *chain[3];

	if (self->rank == 1) {
		stage_await(self->job, STAGE_POSTED, 1);
		CHECK_OK(rail_send(self->comm, words, 2, RAIL_U32, 0, 0, NULL, NULL));
		CHECK_ERROR(rail_barrier(third, NULL, NULL), RAIL_ERR_MISMATCH, "rank 0",
			    "all-reduce 1 on communicator second", "count is 2");
		stage_reach(self->job, STAGE_RELEASED);
		rank_sync(self);
		return;
	}
	chain[0] = receive(self->comm, words, 1, 1, 0);
	chain[1] = sum_after(second, words, LARGE, chain[0]);
	CHECK_OK(rail_barrier(third, AFTER(chain[1]), &chain[2]));
	stage_reach(self->job, STAGE_POSTED);
	stage_await(self->job, STAGE_RELEASED, 1);
	CHECK_ERROR(rail_barrier(late, AFTER(chain[0]), NULL), RAIL_ERR_MISMATCH, "count is 2");
	for (size_t i = 0; i < ARRAY_SIZE(chain); i++)
		CHECK_ERROR(rail_wait(chain[i]), RAIL_ERR_MISMATCH, "count is 2");
	words_check(words, LARGE, 1);
	rank_sync(self);
}

static void check_limit(const struct rank *self, rail_request *pending)
{
	static rail_request *many[RAIL_MAX_DEPENDENCIES + 1];
	rail_options options = { .size = sizeof(options), .after = many };
	rail_request *request;
	uint32_t word = 0;

	for (size_t i = 0; i < ARRAY_SIZE(many); i++)
		many[i] = pending;
	options.after_count = ARRAY_SIZE(many);
	CHECK_ERROR(rail_barrier(self->comm, &options, &request), RAIL_ERR_LIMIT, "16384");
	options.after_count--;
	/* Neither that call nor a group that is refused keeps what it took. */
	CHECK_OK(rail_group_begin());
	CHECK_OK(rail_barrier(self->comm, &options, NULL));
	CHECK(rail_send(self->comm, &word, 1, RAIL_U32, 7, 0, NULL, NULL) < 0);
	CHECK_ERROR(rail_group_end(NULL), RAIL_ERR_ARGUMENT, "peer 7");
	CHECK_OK(rail_barrier(self->comm, &options, &request));
	CHECK_OK(rail_send(self->comm, &word, 1, RAIL_U32, 0, 0, NULL, NULL));
	CHECK_OK(rail_wait(request));
}

void dependencies_are_checked(struct rank *self)
{
	rail_options options = { .size = sizeof(options), .after_count = 1 };
	struct rank stranger = *self;
	rail_request *request;
	uint32_t word;

	CHECK_ERROR(rail_barrier(self->comm, &options, NULL), RAIL_ERR_ARGUMENT, "after");
	CHECK_OK(rail_attach(
		&(rail_attach_options){ sizeof(rail_attach_options), .dir = node_dir(0) },
		&stranger.client));
	request = receive(self->comm, &word, 1, 0, 0);
	CHECK_ERROR(rail_barrier(rank_join(&stranger), AFTER(request), NULL), RAIL_ERR_ARGUMENT,
		    "another client");
	CHECK_OK(rail_detach(stranger.client));
	check_limit(self, request);
	CHECK_OK(rail_wait(request));
	CHECK_ERROR(rail_barrier(self->comm, AFTER(request), NULL), RAIL_ERR_ARGUMENT, "collected");
}

/* Rank 1 waits in a sum that rank 0 has posted to follow a message, which rank 1 sends later. */
void why_follows_a_dependency(struct rank *self)
{
	rail_comm *other = duplicate(self, "other");
	uint32_t *words = words_new(self, 2, 1);
	rail_request *requests[2];

	if (self->rank == 1) {
		requests[0] = sum_after(other, words, 1, NULL);
		stage_reach(self->job, STAGE_POSTED);
		while (!self->job->stages[STAGE_RELEASED])
			CHECK_EQUAL(rail_wait_for(requests[0], 20 * NS_PER_MS), 0);
		CHECK_OK(rail_send(self->comm, words + 1, 1, RAIL_U32, 0, 5, NULL, NULL));
		CHECK_OK(rail_wait(requests[0]));
		return;
	}
	requests[0] = receive(self->comm, words, 1, 1, 5);
	requests[1] = sum_after(other, words, 1, requests[0]);
	stage_await(self->job, STAGE_POSTED, 1);
	expect_on(1, "--after=0.2", STUCK, "absent",
		  WORDS("its all-reduce 1 waits for receive by rank 0 from rank 1 with tag 5"));
	stage_reach(self->job, STAGE_RELEASED);
	wait_all(requests, 2);
}
