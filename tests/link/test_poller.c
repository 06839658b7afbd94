/* More sockets are ready at once than io_uring's queues, or one round of epoll, can hold. */
#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "proxy/transport/poller.h"
#include "tests/link/testing.h"

#define SOCKETS 400
#define PATIENCE_NS (60 * NS_PER_S)

static struct reader {
	struct poller_socket socket;
	struct poller_op op;
	struct iovec part;
	int other_end, result, calls;
	char byte;
} readers[SOCKETS];
static size_t done_count;

static void on_done(struct poller_op *op, int result)
{
	struct reader *reader = CONTAINER_OF(op, struct reader, op);

	reader->result =
		result == -EAGAIN ? (int)read(reader->socket.fd, &reader->byte, 1) : result;
	reader->calls++;
	done_count++;
}

static void post_all(struct poller *poller)
{
	done_count = 0;
	for (struct reader *reader = readers; reader < readers + SOCKETS; reader++) {
		int ends[2];

		assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
		*reader = (struct reader){
			.socket.fd = ends[0],
			.other_end = ends[1],
			.part = { &reader->byte, 1 },
			.op.done = on_done,
			.op.message = { .msg_iov = &reader->part, .msg_iovlen = 1 },
		};
		/* Half complete as they are submitted, and so while later ones are being posted. */
		if ((reader - readers) % 2)
			assert_int_equal(write(reader->other_end, "x", 1), 1);
		assert_int_equal(poller_receive(poller, &reader->socket, &reader->op), 0);
	}
}

/* The rest are ended as a fence ends them. Polling alone must bring out what has overflowed. */
static void check_that_none_is_lost(struct poller *poller)
{
	uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;

	post_all(poller);
	for (size_t i = 0; i < SOCKETS; i += 2)
		shutdown(readers[i].socket.fd, SHUT_RDWR);
	while (done_count < SOCKETS) {
		assert_true(clock_now_ns() < deadline_ns);
		poller_poll(poller, clock_now_ns());
	}
	for (size_t i = 0; i < SOCKETS; i++) {
		assert_int_equal(readers[i].calls, 1);
		assert_int_equal(readers[i].result, i % 2);
		poller_close(&readers[i].socket);
		close(readers[i].other_end);
	}
	poller_free(poller);
}

static void test_epoll_loses_none(UNUSED void **state)
{
	struct poller *poller;

	assert_int_equal(poller_new(&poller), 0);
	check_that_none_is_lost(poller);
}

static void test_io_uring_loses_none(UNUSED void **state)
{
	struct poller *poller;

	assert_int_equal(poller_new(&poller), 0);
	if (poller_use_uring(poller) < 0) {
		poller_free(poller);
		skip();
	} else {
		check_that_none_is_lost(poller);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_epoll_loses_none),
		cmocka_unit_test(test_io_uring_loses_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
