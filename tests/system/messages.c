/* Sends and receives: matching, short receives, groups and the stated limits. */
#include "tests/system/harness/cores.h"
#include "tests/system/harness/trial.h"

#define LARGE_BYTES ((size_t)RAIL_EAGER_BYTES * 3 + 1)
#define SMALL_BYTES 2200

static int send_buffer(const struct rank *self, const struct buffer *buffer, int peer, uint64_t tag,
		       rail_request **request)
{
	return rail_send(self->comm, buffer->data, buffer->bytes, RAIL_U8, peer, tag, NULL,
			 request);
}

static int recv_buffer(const struct rank *self, const struct buffer *buffer, int peer, uint64_t tag,
		       rail_request **request)
{
	return rail_recv(self->comm, buffer->data, buffer->bytes, RAIL_U8, peer, tag, NULL,
			 request);
}

static void check_and_free(struct buffer *buffer, uint64_t seed)
{
	pattern_check(buffer->data, buffer->bytes, seed);
	buffer_free(buffer);
}

static void every_size_and_memory(struct rank *self)
{
	static const size_t sizes[] = { 0,	     1,	       8 * KIB - 1,  8 * KIB,
					8 * KIB + 1, 32 * KIB, 32 * KIB + 1, 64 * KIB,
					3 * MIB + 5 };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (unsigned way = 0; way < 8; way++) {
			enum memory memory = way >> self->rank & 1 ? SHARED : PRIVATE;
			struct buffer buffer =
				buffer_place(self, memory, sizes[i], way * 2 + 1, NULL);
			uint64_t seed = i * 8 + way;

			check_context("%zu bytes, way %u", sizes[i], way);
			/* Either side may be first. */
			if (self->rank == (int)way / 4)
				sleep_ms(1);
			if (self->rank == 0) {
				pattern_fill(buffer.data, buffer.bytes, seed);
				CHECK_OK(send_buffer(self, &buffer, 1, 0, NULL));
			} else {
				CHECK_OK(recv_buffer(self, &buffer, 0, 0, NULL));
			}
			check_and_free(&buffer, seed);
		}
	}
}

/* A small message must not overtake a large one of its tag. Tags differ only in high bits. */
static void order_holds_within_a_tag(struct rank *self)
{
	enum {
		TAGS = 3,
		EACH = 20
	};
	static const uint64_t tags[TAGS] = { 7, 7 + BIT(32), UINT64_MAX };
	struct buffer buffers[TAGS * EACH];
	rail_request *requests[TAGS * EACH];

	for (int i = 0; i < TAGS * EACH; i++) {
		int n = self->rank == 0 ? i : i % EACH * TAGS + (TAGS - 1 - i / EACH);
		size_t bytes = n % 4 == 1 ? LARGE_BYTES : 64;

		buffers[n] = buffer_new(self, n % 5 < 2 ? SHARED : PRIVATE, bytes);
		if (self->rank == 0) {
			pattern_fill(buffers[n].data, bytes, (uint64_t)n);
			CHECK_OK(send_buffer(self, &buffers[n], 1, tags[n % TAGS], &requests[n]));
		} else {
			CHECK_OK(recv_buffer(self, &buffers[n], 0, tags[n % TAGS], &requests[n]));
		}
	}
	for (int n = 0; n < TAGS * EACH; n++) {
		CHECK_OK(rail_wait(requests[n]));
		check_and_free(&buffers[n], (uint64_t)n);
	}
}

static void any_source_takes_each_message_once(struct rank *self)
{
	enum {
		EACH = 20
	};
	struct buffer buffer = buffer_new(self, MIXED, LARGE_BYTES);
	rail_received received;
	rail_options options = { .size = sizeof(options),
				 .flags = RAIL_ALLOW_SHORT,
				 .received = &received };
	uint64_t next[MAX_JOB_RANKS] = { 0 };

	for (uint64_t n = 0; self->rank != 0 && n < EACH; n++) {
		size_t bytes = n % 3 ? 100 + n : LARGE_BYTES;

		pattern_fill(buffer.data, bytes, hash_of((uint64_t)self->rank, n));
		CHECK_OK(rail_send(self->comm, buffer.data, bytes, RAIL_U8, 0, 5, NULL, NULL));
	}
	for (int i = 0; self->rank == 0 && i < EACH * (self->size - 1); i++) {
		uint64_t n;

		CHECK_OK(rail_recv(self->comm, buffer.data, LARGE_BYTES, RAIL_U8, RAIL_ANY_SOURCE,
				   5, &options, NULL));
		CHECK(received.source > 0 && received.source < self->size);
		n = next[received.source]++;
		CHECK(n < EACH);
		CHECK_EQUAL(received.count, n % 3 ? 100 + n : LARGE_BYTES);
		pattern_check(buffer.data, received.count, hash_of((uint64_t)received.source, n));
	}
	buffer_free(&buffer);
}

static void short_receive_with_the_flag(struct rank *self)
{
	static const uint64_t counts[] = { 0, 5, 20001, 30000 };
	rail_received received;
	rail_options options = { .size = sizeof(options),
				 .flags = RAIL_ALLOW_SHORT,
				 .received = &received };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(counts); i++) {
		struct buffer buffer =
			buffer_new(self, i % 2 ? SHARED : PRIVATE, 30000 * sizeof(float));
		uint64_t count = counts[i / 2], bytes = count * sizeof(float);

		if (self->rank == 0) {
			pattern_fill(buffer.data, bytes, i);
			CHECK_OK(rail_send(self->comm, buffer.data, count, RAIL_F32, 1, 0, NULL,
					   NULL));
		} else {
			CHECK_OK(rail_recv(self->comm, buffer.data, 30000, RAIL_F32, 0, 0, &options,
					   NULL));
			CHECK_EQUAL(received.source, 0);
			CHECK_EQUAL(received.count, count);
		}
		pattern_check(buffer.data, bytes, i);
		CHECK(is_poison(buffer.data + bytes, buffer.bytes - bytes));
		buffer_free(&buffer);
	}
}

static void receive_that_does_not_fit_fails(struct rank *self)
{
	static const struct {
		uint64_t sent, room;
		uint32_t flags;
		rail_type type;
		const char *words[4];
	} misfits[] = {
		{ 5, 6, 0, RAIL_I32, { "count", "5", "6" } },
		{ 5, 4, 0, RAIL_I32, { "count", "5", "4" } },
		{ 5, 4, RAIL_ALLOW_SHORT, RAIL_I32, { "count", "5", "4" } },
		{ 50000, 50001, 0, RAIL_I32, { "count", "50000", "50001" } },
		{ 50000, 7, RAIL_ALLOW_SHORT, RAIL_I32, { "count", "50000", "7" } },
		{ 5, 5, 0, RAIL_F32, { "type", "int32", "float" } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(misfits); i++) {
		rail_options options = { .size = sizeof(options), .flags = misfits[i].flags };
		uint64_t count = self->rank ? misfits[i].room : misfits[i].sent;
		struct buffer buffer = buffer_new(self, i % 2 ? SHARED : PRIVATE, count * 4);
		const char *const *words = misfits[i].words;
		rail_comm *comm = rank_join(self);
		int r;

		check_context("misfit %zu", i);
		if (self->rank == 0) {
			pattern_fill(buffer.data, buffer.bytes, i);
			r = rail_send(comm, buffer.data, count, RAIL_I32, 1, 0, NULL, NULL);
			if (r == 0 && buffer.bytes <= RAIL_EAGER_BYTES)
				r = rail_barrier(comm, NULL, NULL);
		} else {
			r = rail_recv(comm, buffer.data, count, misfits[i].type, 0, 0, &options,
				      NULL);
			CHECK(is_poison(buffer.data, buffer.bytes));
		}
		CHECK_ERROR(r, RAIL_ERR_MISMATCH, COMM_NAME, words[0], words[1], words[2]);
		CHECK_EQUAL(text_ranks(rail_last_error()), 3);
		CHECK_OK(rail_comm_destroy(comm));
		buffer_free(&buffer);
	}
}

static void rank_sends_to_itself(struct rank *self)
{
	static const size_t sizes[] = { 0, 9, LARGE_BYTES, 2 * MIB + 1 };

	for (size_t i = 0; i < 4 * ARRAY_SIZE(sizes); i++) {
		uint64_t seed = hash_of(i, (uint64_t)self->rank);
		struct buffer out = buffer_of(self, i & 1 ? SHARED : PRIVATE, sizes[i / 4], seed);
		struct buffer in = buffer_new(self, i & 2 ? SHARED : PRIVATE, sizes[i / 4]);
		rail_request *request = NULL;

		check_context("%zu bytes, way %zu", in.bytes, i % 4);
		CHECK_OK(send_buffer(self, &out, self->rank, 1,
				     out.bytes > RAIL_EAGER_BYTES ? &request : NULL));
		CHECK_OK(recv_buffer(self, &in, self->rank, 1, NULL));
		if (request)
			CHECK_OK(rail_wait(request));
		check_and_free(&in, seed);
		check_and_free(&out, seed);
	}
}

/* Every rank lists all its sends first, none of them eager, with a nested group and a collective.
 */
static void group_completes_in_any_order(struct rank *self)
{
	for (int asynchronous = 0; asynchronous < 2; asynchronous++) {
		struct buffer out[MAX_JOB_RANKS] = { 0 }, in[MAX_JOB_RANKS] = { 0 };
		struct trial sum = trial_sum(self, NULL, MIXED, 1000);
		int size = self->size;
		rail_request *request;

		for (int peer = 0; peer < size; peer++) {
			out[peer] =
				buffer_of(self, MIXED, 700 * KIB + 1, hash_of(self->rank, peer));
			in[peer] = buffer_new(self, peer % 2 ? SHARED : PRIVATE, 700 * KIB + 1);
		}
		CHECK_OK(rail_group_begin());
		for (int peer = 0; peer < size; peer++)
			CHECK_OK(send_buffer(self, &out[peer], peer, 0, NULL));
		CHECK_OK(trial_post(&sum, NULL));
		CHECK_OK(rail_group_begin());
		for (int peer = size - 1; peer >= 0; peer--)
			CHECK_OK(recv_buffer(self, &in[peer], peer, 0, NULL));
		CHECK_OK(rail_group_end(NULL));
		CHECK_OK(rail_group_end(asynchronous ? &request : NULL));
		trial_finish(&sum, asynchronous ? request : NULL);
		for (int peer = 0; peer < size; peer++) {
			check_and_free(&in[peer], hash_of(peer, self->rank));
			buffer_free(&out[peer]);
		}
	}
}

static void refused_group_posts_nothing(struct rank *self)
{
	int peer = !self->rank, withdrawn = 1, sent = 2, received = 0;

	CHECK_OK(rail_group_begin());
	CHECK_OK(rail_send(self->comm, &withdrawn, 1, RAIL_I32, peer, 0, NULL, NULL));
	CHECK_ERROR(rail_send(self->comm, &sent, 1, RAIL_I32, 99, 0, NULL, NULL), RAIL_ERR_ARGUMENT,
		    "99");
	CHECK_ERROR(rail_group_end(NULL), RAIL_ERR_ARGUMENT, "99");

	CHECK_OK(rail_send(self->comm, &sent, 1, RAIL_I32, peer, 0, NULL, NULL));
	CHECK_OK(rail_recv(self->comm, &received, 1, RAIL_I32, peer, 0, NULL, NULL));
	CHECK_EQUAL(received, sent);

	CHECK_OK(rail_group_begin());
	CHECK_OK(rail_group_end(NULL));
}

/* Twice each, because receiving must give the room back. The last overruns the promise: such sends
 * may wait, but must arrive. */
static void eager_sends_need_no_receive(struct rank *self)
{
	static const struct {
		uint64_t messages, bytes;
		bool promised;
	} bursts[] = {
		{ 512, 511, true },
		{ 8, RAIL_EAGER_BYTES, true },
		{ 512, 0, true },
		{ 3000, 999, false },
	};
	struct buffer buffer = buffer_new(self, PRIVATE, RAIL_EAGER_BYTES);

	for (size_t i = 0; i < 2 * ARRAY_SIZE(bursts); i++) {
		uint64_t messages = bursts[i / 2].messages, bytes = bursts[i / 2].bytes;

		check_context("burst %zu", i);
		for (uint64_t n = 0; self->rank == 0 && n < messages; n++) {
			rail_request *request;

			pattern_fill(buffer.data, bytes, n);
			CHECK_OK(rail_send(self->comm, buffer.data, bytes, RAIL_U8, 1, 0, NULL,
					   &request));
			CHECK_THAT(rail_wait_for(request, PROMPT_MS * NS_PER_MS) == 1,
				   "send %zu did not complete", (size_t)n);
		}
		if (bursts[i / 2].promised)
			rank_sync(self);
		else if (self->rank == 1)
			sleep_ms(50);
		for (uint64_t n = 0; self->rank == 1 && n < messages; n++) {
			CHECK_OK(rail_recv(self->comm, buffer.data, bytes, RAIL_U8, 0, 0, NULL,
					   NULL));
			pattern_check(buffer.data, bytes, n);
		}
		/* Credit from another node takes as long to come back as this does. */
		CHECK_OK(rail_barrier(self->comm, NULL, NULL));
	}
	buffer_free(&buffer);
}

static int post_slice(const struct rank *self, char *data, size_t bytes, rail_request **request)
{
	if (self->rank == 0)
		return rail_send(self->comm, data, bytes, RAIL_U8, 1, 0, NULL, request);
	return rail_recv(self->comm, data, bytes, RAIL_U8, 0, 0, NULL, request);
}

/* The sender reaches its limit first, and then the receiver. */
static void pending_messages_are_limited(struct rank *self)
{
	const size_t each = RAIL_EAGER_BYTES + 8;
	struct buffer buffer = buffer_new(self, PRIVATE, RAIL_MAX_MESSAGES * each);
	rail_request *requests[RAIL_MAX_MESSAGES], *extra = NULL;

	for (int first = 0; first < 2; first++) {
		if (self->rank == 0)
			pattern_fill(buffer.data, buffer.bytes, (uint64_t)first);
		if (self->rank != first)
			rank_sync(self);
		for (size_t i = 0; i < RAIL_MAX_MESSAGES; i++)
			CHECK_OK(post_slice(self, buffer.data + i * each, each, &requests[i]));
		if (self->rank == first) {
			CHECK_ERROR(post_slice(self, buffer.data, each, &extra), RAIL_ERR_LIMIT,
				    "1024");
			CHECK(!extra);
			rank_sync(self);
		}
		for (size_t i = 0; i < RAIL_MAX_MESSAGES; i++)
			CHECK_OK(rail_wait(requests[i]));
		pattern_check(buffer.data, buffer.bytes, (uint64_t)first);
	}
	buffer_free(&buffer);
}

static void pass_one(const struct rank *self, int sender, size_t bytes, uint64_t tag)
{
	rail_received received;
	rail_options options = { .size = sizeof(options),
				 .flags = RAIL_ALLOW_SHORT,
				 .received = &received };
	char data[SMALL_BYTES];

	if (self->rank == sender) {
		pattern_fill(data, bytes, tag);
		CHECK_OK(rail_send(self->comm, data, bytes, RAIL_U8, 1 - sender, tag, NULL, NULL));
		return;
	}
	CHECK_OK(rail_recv(self->comm, data, sizeof(data), RAIL_U8,
			   tag % 3 ? sender : RAIL_ANY_SOURCE, tag, &options, NULL));
	CHECK_EQUAL(received.source, sender);
	CHECK_EQUAL(received.count, bytes);
	pattern_check(data, bytes, tag);
}

/* Most of these end within the call. The sizes run from inside an entry to several arena cells. */
static void blocking_receives_pass_over_other_tags(struct rank *self)
{
	for (size_t bytes = 0; bytes <= SMALL_BYTES; bytes += 17) {
		int sender = (int)(bytes % 2);

		for (uint64_t i = 0; i < 3; i++) {
			uint64_t tag = self->rank == sender ? i : (i + bytes) % 3;

			pass_one(self, sender, bytes >> tag, tag);
		}
	}
}

/* Both directions stage at one of the two ranks, in turn and at once. */
static void transfers_cross(struct rank *self)
{
	int peer = 1 - self->rank;

	for (uint64_t i = 0; i < 12; i++) {
		size_t bytes = i % 3 ? LARGE_BYTES : 2 * MIB + 1;
		struct buffer out = buffer_new(self, i / 2 % 2 ? SHARED : PRIVATE, bytes);
		struct buffer in = buffer_new(self, i / 2 % 2 ? SHARED : PRIVATE, bytes);
		rail_request *request = NULL;

		pattern_fill(out.data, bytes, 2 * i + (uint64_t)self->rank);
		if (i % 2 || self->rank == 0)
			CHECK_OK(send_buffer(self, &out, peer, 0, i % 2 ? &request : NULL));
		CHECK_OK(recv_buffer(self, &in, peer, 0, NULL));
		if (request)
			CHECK_OK(rail_wait(request));
		else if (self->rank == 1)
			CHECK_OK(send_buffer(self, &out, peer, 0, NULL));
		check_and_free(&in, 2 * i + (uint64_t)peer);
		buffer_free(&out);
	}
}

static const struct scenario scenarios[] = {
	SCENARIO(transfers_cross, "00", BOUND_TO(TWO_CORES)),
	PAIR_HERE_AND_ACROSS(blocking_receives_pass_over_other_tags),
	PAIR_HERE_AND_ACROSS(every_size_and_memory),
	PAIR_HERE_AND_ACROSS(every_size_and_memory, DAEMON_PROGRESS),
	PAIR_HERE_AND_ACROSS(order_holds_within_a_tag),
	SCENARIO(order_holds_within_a_tag, "00", DAEMON_PROGRESS),
	SCENARIO(any_source_takes_each_message_once, "0000"),
	SCENARIO(any_source_takes_each_message_once, "01021"),
	PAIR_HERE_AND_ACROSS(short_receive_with_the_flag),
	PAIR_HERE_AND_ACROSS(receive_that_does_not_fit_fails, .unjoined = true),
	SCENARIO(rank_sends_to_itself, "0"),
	SCENARIO(rank_sends_to_itself, "001"),
	HERE_AND_ACROSS(group_completes_in_any_order),
	HERE_AND_ACROSS(group_completes_in_any_order, .node.setting = "engine.slots=1"),
	PAIR_HERE_AND_ACROSS(refused_group_posts_nothing),
	PAIR_HERE_AND_ACROSS(eager_sends_need_no_receive),
	PAIR_HERE_AND_ACROSS(pending_messages_are_limited),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
