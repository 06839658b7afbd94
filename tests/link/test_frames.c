/* One link on a loopback socket, whose other end the test writes and reads by hand. */
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "proxy/transport/tcp_stream.h"
#include "tests/link/rig.h"
#include "tests/link/testing.h"

#define FIRST_TAG LINK_PLACES
#define GUARD 0x5a

static struct rig *rig;
static struct link *tested;
static int peer;
static char heard[64];
static size_t heard_count, hopeless_calls;
static char memory[64], answer[1024];
static struct link_transfer receive;

static void on_message(UNUSED void *context, const void *data, UNUSED size_t bytes)
{
	heard[heard_count++] = *(const char *)data;
}

static struct link_transfer *on_source(UNUSED void *context, UNUSED const struct link_source_id *id)
{
	return NULL;
}

static void on_wanted(UNUSED void *context, UNUSED uint32_t rail, UNUSED uint32_t epoch)
{
}

static void on_hopeless(UNUSED void *context, UNUSED uint32_t rail)
{
	hopeless_calls++;
}

static void ignore(UNUSED void *context)
{
}

static void on_done(UNUSED struct link_transfer *transfer, UNUSED int result)
{
}

static void put(struct tcp_record record, const void *head, size_t head_bytes, const void *body,
		size_t body_bytes)
{
	char bytes[256] = { 0 };
	size_t start = record.bytes & TCP_RECORD_CHUNK ? CACHE_LINE : sizeof(record);
	size_t length = round_up(start + head_bytes + body_bytes, CACHE_LINE);

	memcpy(bytes, &record, sizeof(record));
	memcpy(mempcpy(bytes + start, head, head_bytes), body, body_bytes);
	assert_int_equal(write(peer, bytes, length), length);
}

static void put_frame(struct link_header header, const void *body, size_t bytes)
{
	struct tcp_record record = { .bytes = (uint32_t)(sizeof(header) + bytes) };

	put(record, &header, sizeof(header), body, bytes);
}

static void put_letter(uint32_t sequence, char letter)
{
	put_frame((struct link_header){ sequence, .offset = 8 * sequence, .kind = LINK_HOST },
		  &letter, 1);
}

/* Waits for the socket and lets the link answer, at a time that the test chooses. */
static void turn(uint64_t now_ns)
{
	if (tcp_rest(rig->tcp))
		poller_sleep(rig->poller, 0, 5 * NS_PER_S);
	tcp_poll(rig->tcp, now_ns);
	link_progress(tested, now_ns);
}

static size_t take_answer(void)
{
	ssize_t length = recv(peer, answer, sizeof(answer), 0);

	assert_true(length > 0);
	return (size_t)length;
}

static bool is_up(void)
{
	struct link_stats stats;

	link_get_stats(tested, 0, &stats);
	return stats.up;
}

/* Leaves the link greeted, having sent RESUMED and a grant for the first 16 bytes of `memory`. */
static int set_up(UNUSED void **state)
{
	struct link_host host = { on_message, on_source,   ignore, on_wanted,
				  ignore,     on_hopeless, NULL };
	struct transport_conn *conn;
	int fds[2];

	rig = rig_new(MEDIUM_EPOLL, 0, 0);
	rig_socket_pair(fds);
	peer = fds[1];
	heard_count = hopeless_calls = 0;
	memset(memory, GUARD, sizeof(memory));
	receive = (struct link_transfer){ memory, 16, rig->stakes, .done = on_done };
	assert_int_equal(link_new(&host, 1, 0, &tested), 0);
	assert_int_equal(tcp_adopt(rig->tcp, fds[0], fds[0], &conn), 0);
	link_attach(tested, 0, conn, 1);
	link_receive(tested, &receive, &(struct link_source_id){ { 0 } });
	put_frame((struct link_header){ .kind = LINK_RECEIPT }, "", 0);
	turn(0);
	take_answer();
	assert_true(is_up());
	return 0;
}

static int tear_down(UNUSED void **state)
{
	rig_free(rig);
	link_free(tested);
	close(peer);
	return 0;
}

static void assert_broken(const char *what)
{
	turn(0);
	if (is_up())
		fail_msg("the link took %s", what);
	assert_int_equal(heard_count, 0);
	for (size_t i = 0; i < sizeof(memory); i++)
		assert_int_equal(memory[i], GUARD);
}

static void test_bad_frames_break_the_connection(void **state)
{
	static const struct {
		const char *what;
		struct link_header header;
		size_t bytes;
		uint32_t body[16];
	} cases[] = {
		{ "an unknown kind", { .kind = LINK_KINDS }, 4, { 0 } },
		{ "a push that is too long",
		  { .kind = LINK_PUSH },
		  32,
		  { [5] = LINK_PUSH_BYTES + 1 } },
		{ "a piece past its push's end",
		  { .kind = LINK_PUSH },
		  32,
		  { [4] = 60, [5] = 64 } },
		{ "a push with no head", { .kind = LINK_PUSH }, 16, { 0 } },
		{ "a receipt with a body", { .kind = LINK_RECEIPT }, 4, { 0 } },
		{ "a count of messages never sent",
		  { .received = 3, .kind = LINK_HOST },
		  4,
		  { 0 } },
		{ "a number beyond the ring", { LINK_RING_SLOTS, .kind = LINK_HOST }, 4, { 0 } },
		{ "an offset at the end", { 1, 0, LINK_RING_BYTES - 8, LINK_HOST, 0 }, 9, { 0 } },
		{ "an offset that wraps", { 1, 0, UINT32_MAX - 7, LINK_HOST, 0 }, 16, { 0 } },
		{ "an odd offset", { 1, 0, 3, LINK_HOST, 0 }, 4, { 0 } },
		{ "a short grant", { .kind = LINK_GRANT }, 24, { 0, 1 } },
		{ "a grant with half a place", { .kind = LINK_GRANT }, 40, { 0, 1 } },
		{ "a grant for two rails", { .kind = LINK_GRANT }, 64, { 0, 1 } },
		{ "an empty grant", { .kind = LINK_GRANT }, 32, { 0, 0 } },
		{ "a huge grant", { .kind = LINK_GRANT }, 32, { 0, GIB } },
		{ "an ACK of nothing", { .kind = LINK_ACK }, 8, { FIRST_TAG } },
		{ "a stale DECLINE", { .kind = LINK_DECLINE }, 8, { 2 * FIRST_TAG } },
		{ "the fence of another link's rail", { .kind = LINK_FENCED }, 8, { 1, 1 } },
		{ "a rail that cannot exist", { .kind = LINK_RESUMED }, 8, { 1, UINT32_MAX } },
		{ "an epoch of zero", { .kind = LINK_RESUMED }, 8, { 0, 0 } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		set_up(state);
		put_frame(cases[i].header, cases[i].body, cases[i].bytes);
		assert_broken(cases[i].what);
		tear_down(state);
	}
}

static void test_bad_records_break_the_connection(void **state)
{
	static const struct {
		const char *what;
		struct tcp_record record;
	} cases[] = {
		{ "less than a header", { 8, 0 } },
		{ "an endless frame", { GIB, 0 } },
		{ "a chunk longer than its grant", { TCP_RECORD_CHUNK | 24, FIRST_TAG } },
		{ "a chunk shorter than its grant", { TCP_RECORD_CHUNK | 8, FIRST_TAG } },
		{ "a chunk of another generation", { TCP_RECORD_CHUNK | 16, 2 * FIRST_TAG } },
		{ "a chunk with no grant", { TCP_RECORD_CHUNK | 16, FIRST_TAG + 1 } },
	};
	const char zeros[24] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		set_up(state);
		put(cases[i].record, "", 0, zeros, sizeof(zeros));
		assert_broken(cases[i].what);
		tear_down(state);
	}
}

static void test_a_granted_chunk_lands(UNUSED void **state)
{
	put((struct tcp_record){ TCP_RECORD_CHUNK | 16, FIRST_TAG }, "", 0, "0123456789abcdef", 16);
	turn(0);
	assert_memory_equal(memory, "0123456789abcdefZ", 17);
	assert_int_equal(take_answer(), CACHE_LINE); /* one record: the ACK */
}

static void test_a_grant_tells_no_address_of_unregistered_memory(UNUSED void **state)
{
	const char *address = memory;

	assert_non_null(memmem(answer, sizeof(answer), &(uint32_t[]){ FIRST_TAG, 16 }, 8));
	assert_null(memmem(answer, sizeof(answer), &address, sizeof(address)));
}

static void test_duplicates_are_dropped_and_order_restored(UNUSED void **state)
{
	for (const char *letter = "cbcaabd"; *letter; letter++) {
		put_letter((uint32_t)(*letter - 'a'), *letter);
		turn(0);
	}
	assert_int_equal(heard_count, 4);
	assert_memory_equal(heard, "abcd", 4);
	assert_true(is_up());
}

static void test_a_receipt_waits_for_a_ride(UNUSED void **state)
{
	put_letter(0, 'a');
	turn(0);
	assert_false(link_progress(tested, 100 * NS_PER_US));
	assert_non_null(link_reserve(tested, 0));
	link_commit(tested, 0);
	assert_true(link_progress(tested, 200 * NS_PER_US));
	assert_int_equal(link_deadline(tested), NEVER);

	put_letter(1, 'b');
	turn(NS_PER_MS);
	assert_true(link_progress(tested, link_deadline(tested)));
	assert_int_equal(link_deadline(tested), NEVER);
}

static void test_an_older_connection_is_closed(UNUSED void **state)
{
	struct transport_conn *conn;
	int fds[2];
	char byte;

	rig_socket_pair(fds);
	assert_int_equal(tcp_adopt(rig->tcp, fds[0], fds[0], &conn), 0);
	link_attach(tested, 0, conn, 1);
	assert_int_equal(recv(fds[1], &byte, 1, 0), 0);
	assert_true(is_up());
	close(fds[1]);
}

/* As a peer does that took another chunk's ACK for this one's. */
static void replay_a_landed_chunk(uint32_t epoch, uint64_t now_ns)
{
	struct transport_conn *conn;
	int fds[2];

	put((struct tcp_record){ TCP_RECORD_CHUNK | 8, FIRST_TAG + 1 }, "", 0, "01234567", 8);
	while (is_up())
		turn(now_ns);
	close(peer);
	rig_socket_pair(fds);
	peer = fds[1];
	assert_int_equal(tcp_adopt(rig->tcp, fds[0], fds[0], &conn), 0);
	link_attach(tested, 0, conn, epoch + 1);
	while (!is_up())
		turn(now_ns);
}

static void test_only_rejections_in_a_row_are_hopeless(UNUSED void **state)
{
	uint32_t epoch = 1;
	uint64_t now_ns = 0;

	for (int i = 0; i < 2 * LINK_MOST_REJECTIONS; i++)
		replay_a_landed_chunk(epoch++, now_ns += LINK_REJECTION_GAP_NS + 1);
	for (int i = 1; i < LINK_MOST_REJECTIONS; i++) {
		assert_int_equal(hopeless_calls, 0);
		replay_a_landed_chunk(epoch++, now_ns += LINK_REJECTION_GAP_NS);
	}
	assert_int_equal(hopeless_calls, 1);
}

/* It has been counted, so the sound one that it stood for is gone. */
static void test_a_message_that_fits_nothing_is_hopeless(UNUSED void **state)
{
	put_frame((struct link_header){ .kind = LINK_ACK }, &(struct link_note){ .tag = FIRST_TAG },
		  sizeof(struct link_note));
	assert_broken("an ACK of nothing");
	assert_int_equal(hopeless_calls, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_bad_frames_break_the_connection),
		cmocka_unit_test(test_bad_records_break_the_connection),
		TEST(test_a_granted_chunk_lands),
		TEST(test_a_grant_tells_no_address_of_unregistered_memory),
		TEST(test_duplicates_are_dropped_and_order_restored),
		TEST(test_a_receipt_waits_for_a_ride),
		TEST(test_an_older_connection_is_closed),
		TEST(test_a_message_that_fits_nothing_is_hopeless),
		TEST(test_only_rejections_in_a_row_are_hopeless),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
