/* Messages and descriptors between the library and the daemon. */
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "ipc/control.h"
#include "tests/config/support.h"

static int ends[2];
static struct control_fds received;

static int setup(void **state)
{
	return scratch_setup(state) | socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends);
}

static int teardown(void **state)
{
	close(ends[0]);
	close(ends[1]);
	return scratch_teardown(state);
}

static int lowest_free_fd(void)
{
	int fd = dup(ends[0]);

	close(fd);
	return fd;
}

static void messages_may_grow(UNUSED void **state)
{
	char message[4] = "???";

	assert_int_equal(control_receive(ends[1], message, 4, &received), -EAGAIN);
	assert_int_equal(control_send(ends[0], "abcdefgh", 8, NULL), 0);
	assert_int_equal(control_send(ends[0], "x", 1, NULL), 0);
	assert_int_equal(control_receive(ends[1], message, 4, &received), 4);
	assert_memory_equal(message, "abcd", 4);
	assert_int_equal(control_receive(ends[1], message, 4, &received), 1);
	assert_memory_equal(message, "x\0\0\0", 4);
}

static void a_sealed_memfd_travels(UNUSED void **state)
{
	struct control_fds sent = { 1, { sealed_memfd_create("test", 8192) } };
	char message;

	assert_int_equal(control_send(ends[0], "x", 1, &sent), 0);
	control_fds_close(&sent);
	assert_int_equal(control_receive(ends[1], &message, 1, &received), 1);
	assert_int_equal(received.count, 1);
	assert_int_equal(fcntl(received.fds[0], F_GETFD), FD_CLOEXEC);
	assert_int_equal(lseek(received.fds[0], 0, SEEK_END), 8192);
	assert_int_equal(ftruncate(received.fds[0], 4096), -1);
	assert_int_equal(ftruncate(received.fds[0], 16384), -1);
	control_fds_close(&received);
	assert_int_equal(sealed_memfd_create("test", UINT64_MAX), -EFBIG);
}

static void descriptors_past_the_limit_are_not_leaked(UNUSED void **state)
{
	struct control_fds sent = { 3, { ends[0], ends[0], ends[0] } };
	int free_fd = lowest_free_fd(), r;
	struct rlimit limit, tight;
	char message;

	assert_int_equal(control_send(ends[0], "x", 1, &sent), 0);
	getrlimit(RLIMIT_NOFILE, &limit);
	tight = (struct rlimit){ (rlim_t)free_fd + 1, limit.rlim_max };
	setrlimit(RLIMIT_NOFILE, &tight);
	r = control_receive(ends[1], &message, 1, &received);
	setrlimit(RLIMIT_NOFILE, &limit);
	assert_int_equal(r, -EMFILE);
	assert_int_equal(message, 'x');
	assert_int_equal(received.count, 0);
	assert_int_equal(lowest_free_fd(), free_fd);
}

static void a_full_socket_does_not_block(UNUSED void **state)
{
	int r = 0;

	for (int i = 0; i < 100000 && r == 0; i++)
		r = control_send(ends[0], "x", 1, NULL);
	assert_int_equal(r, -EAGAIN);
}

static void the_last_answer_outlives_its_sender(UNUSED void **state)
{
	char message;

	assert_int_equal(control_send(ends[0], "q", 1, NULL), 0);
	assert_int_equal(control_send(ends[1], "a", 1, NULL), 0);
	close(ends[1]);
	ends[1] = -1;
	assert_int_equal(control_receive(ends[0], &message, 1, &received), 1);
	assert_int_equal(message, 'a');
	assert_int_equal(control_receive(ends[0], &message, 1, &received), 0);
	assert_int_equal(control_send(ends[0], "q", 1, NULL), -EPIPE);
}

static void connects_in_a_deep_directory(UNUSED void **state)
{
	struct sockaddr_un address = { AF_UNIX, CLIENT_SOCKET_NAME };
	int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0), fd;
	char name[201] = "";
	const char *dir = scratch_path(memset(name, 'd', sizeof(name) - 1));

	assert_int_equal(mkdir(dir, 0700) | chdir(dir), 0);
	assert_int_equal(control_connect(dir, CLIENT_SOCKET_NAME, SOCK_SEQPACKET), -ENOENT);
	assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof(address)), 0);
	assert_int_equal(listen(listener, 1), 0);
	fd = control_connect(dir, CLIENT_SOCKET_NAME, SOCK_SEQPACKET);
	assert_true(fd >= 0);
	close(fd);
	close(listener);
	assert_int_equal(control_connect(dir, CLIENT_SOCKET_NAME, SOCK_SEQPACKET), -ECONNREFUSED);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(messages_may_grow),
		TEST(a_sealed_memfd_travels),
		TEST(descriptors_past_the_limit_are_not_leaked),
		TEST(a_full_socket_does_not_block),
		TEST(the_last_answer_outlives_its_sender),
		TEST(connects_in_a_deep_directory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
