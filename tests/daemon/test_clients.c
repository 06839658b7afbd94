/* A real raild, spoken to in the control protocol itself: what librail would never ask of it. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "ipc/client_page.h"
#include "ipc/control.h"
#include "ipc/segment_format.h"
#include "tests/daemon/testing.h"

#define PATIENCE_MS 20000
#define FEW_DESCRIPTORS 64

static const char *raild;
static char parent[64], dir[256];
static pid_t daemon_pid;

struct caller {
	int socket;
	struct client_page *page;
	struct control_object member;
	struct control_answer answer; /* the latest */
	struct control_fds fds;
};

static void pause_briefly(void)
{
	usleep(1000);
}

static void start_daemon(void)
{
	int fd = -1;

	daemon_pid = fork();
	if (!daemon_pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ FEW_DESCRIPTORS, FEW_DESCRIPTORS });
		execl(raild, raild, "--dir", dir, "--listen", "none", "--config", "/dev/null",
		      "--set", "budget.memory=1048576", NULL);
		_exit(127);
	}
	assert_true(daemon_pid > 0);
	for (int ms = 0; fd < 0 && ms < PATIENCE_MS; ms++, pause_briefly())
		fd = control_connect(dir, CLIENT_SOCKET_NAME, SOCK_SEQPACKET);
	assert_int_equal(close(fd), 0);
}

static int stop_daemon(int signal)
{
	int status = -1;

	kill(daemon_pid, signal);
	waitpid(daemon_pid, &status, 0);
	return status;
}

/* The directory does not exist yet, and its path is too long for a socket address. */
static int set_up(UNUSED void **state)
{
	snprintf(parent, sizeof(parent), "/tmp/rail-clients-XXXXXX");
	assert_non_null(mkdtemp(parent));
	snprintf(dir, sizeof(dir), "%s/%0150d", parent, 0);
	start_daemon();
	return 0;
}

/* The daemon ends cleanly, whatever its clients hold, and leaves its directory there and empty. */
static int tear_down(UNUSED void **state)
{
	return stop_daemon(SIGTERM) || rmdir(dir) || rmdir(parent);
}

static int await_answer(struct caller *caller)
{
	struct pollfd readable = { .fd = caller->socket, .events = POLLIN };

	control_fds_close(&caller->fds);
	assert_int_equal(poll(&readable, 1, PATIENCE_MS), 1);
	assert_true(control_receive(caller->socket, &caller->answer, sizeof(caller->answer),
				    &caller->fds) > 0);
	return caller->answer.fault.code;
}

static int ask(struct caller *caller, struct control_request request, int fd)
{
	assert_int_equal(control_send(caller->socket, &request, sizeof(request),
				      &(struct control_fds){ fd >= 0, { fd } }),
			 0);
	return await_answer(caller);
}

static int ask_about(struct caller *caller, enum control_kind kind, const struct caller *member,
		     uint32_t handle)
{
	struct control_request request = { .kind = kind, .object = member->member };

	request.object.handle = handle;
	return ask(caller, request, -1);
}

static int attach_with(struct caller *caller, uint32_t layout_version)
{
	struct control_request request = {
		.kind = CONTROL_ATTACH,
		.attach = { CONTROL_VERSION, layout_version, .job = "direct" },
	};

	*caller = (struct caller){ .socket = control_connect(dir, CLIENT_SOCKET_NAME,
							     SOCK_SEQPACKET) };
	if (ask(caller, request, -1) == 0)
		caller->page = mmap(NULL, sizeof(*caller->page), PROT_READ, MAP_SHARED,
				    caller->fds.fds[0], 0);
	return caller->answer.fault.code;
}

static void attach(struct caller *caller)
{
	assert_int_equal(attach_with(caller, LAYOUT_VERSION), 0);
}

static void hang_up(struct caller *caller)
{
	control_fds_close(&caller->fds);
	close(caller->socket);
}

static void attach_and_join(struct caller *callers, uint32_t size)
{
	struct control_request request = {
		.kind = CONTROL_JOIN,
		.join = { .secret = { 1 }, .size = size, .timeout_ns = NEVER },
	};

	for (; request.join.rank < size; request.join.rank++) {
		struct caller *caller = &callers[request.join.rank];

		attach(caller);
		assert_int_equal(control_send(caller->socket, &request, sizeof(request), NULL), 0);
	}
	for (uint32_t rank = 0; rank < size; rank++) {
		assert_int_equal(await_answer(&callers[rank]), 0);
		callers[rank].member = callers[rank].answer.object;
	}
}

/* Returns the handle, or zero. */
static uint32_t allocate(struct caller *caller, uint64_t bytes)
{
	int fd = sealed_memfd_create("test", bytes);
	int r = ask(caller, (struct control_request){ CONTROL_REGISTER, .object.bytes = bytes },
		    fd);

	close(fd);
	return r < 0 ? 0 : caller->answer.object.handle;
}

static void another_version_is_named(UNUSED void **state)
{
	struct caller caller;

	attach_with(&caller, 99);
	assert_fault(&caller.answer.fault, -EPROTONOSUPPORT, "layout version 99");
	hang_up(&caller);
}

static void memory_is_lent_only_where_it_was_exposed(UNUSED void **state)
{
	struct caller pair[2], outsider, *owner = &pair[0], *borrower = &pair[1];
	uint32_t handle;

	attach_and_join(pair, 2);
	attach_and_join(&outsider, 1);
	handle = allocate(owner, 64 * KIB);
	assert_int_equal(ask_about(borrower, CONTROL_MAP_MEMORY, owner, handle), -EPERM);
	assert_int_equal(ask_about(borrower, CONTROL_EXPOSE, owner, handle), -EPERM);
	assert_int_equal(ask_about(owner, CONTROL_EXPOSE, owner, handle), 0);
	assert_int_equal(ask_about(&outsider, CONTROL_MAP_MEMORY, owner, handle), -EPERM);
	assert_int_equal(ask_about(&outsider, CONTROL_MAP_PAGE, owner, 0), -EPERM);
	assert_int_equal(ask_about(&outsider, CONTROL_LEAVE, owner, 0), -EPERM);
	assert_int_equal(ask_about(borrower, CONTROL_MAP_MEMORY, owner, handle), 0);
	assert_int_equal(borrower->answer.object.bytes, 64 * KIB);
	assert_int_equal(borrower->fds.count, 1);

	assert_int_equal(owner->page->live[handle_index(handle)], handle);
	assert_int_equal(ask_about(owner, CONTROL_UNREGISTER, owner, handle), 0);
	assert_int_equal(owner->page->live[handle_index(handle)], 0);
	assert_int_equal(borrower->page->unmap_epoch, 1);
	assert_int_equal(outsider.page->unmap_epoch, 0);
	assert_int_equal(ask_about(borrower, CONTROL_MAP_MEMORY, owner, handle), -ENOENT);

	assert_int_equal(ask_about(owner, CONTROL_LEAVE, owner, 0), 0);
	assert_int_equal(ask_about(borrower, CONTROL_MAP_PAGE, owner, 0), -ESRCH);
	assert_int_equal(ask_about(owner, CONTROL_MAP_PAGE, borrower, 0), -EPERM);
}

static void a_stale_handle_does_not_name_its_successor(UNUSED void **state)
{
	struct caller caller;
	uint32_t first, handle;

	attach(&caller);
	first = handle = allocate(&caller, 4 * KIB);
	do {
		assert_int_equal(ask_about(&caller, CONTROL_UNREGISTER, &caller, handle), 0);
		handle = allocate(&caller, 4 * KIB);
	} while (handle_index(handle) != handle_index(first));
	assert_int_equal(ask_about(&caller, CONTROL_UNREGISTER, &caller, first), -ENOENT);
}

static void a_dead_clients_memory_returns_to_the_budget(UNUSED void **state)
{
	struct caller pair[2];
	int ms = 0;

	attach_and_join(pair, 2);
	assert_int_equal(ask_about(pair, CONTROL_EXPOSE, pair, allocate(pair, MIB)), 0);
	assert_int_equal(allocate(&pair[1], MIB), 0);
	assert_fault(&pair[1].answer.fault, FAULT_LIMIT, "job direct of uid");
	hang_up(pair);
	for (; !allocate(&pair[1], MIB); pause_briefly())
		assert_true(ms++ < PATIENCE_MS);
}

static void a_client_that_does_not_read_is_dropped(UNUSED void **state)
{
	struct control_request request = { .kind = CONTROL_LEAVE };
	struct caller deaf, other;
	struct pollfd lifeline;

	attach(&deaf);
	lifeline = (struct pollfd){ .fd = deaf.fds.fds[2] };
	for (int sent = 0; sent < 100000; sent++)
		if (send(deaf.socket, &request, sizeof(request), MSG_NOSIGNAL) < 0)
			break;
	assert_int_equal(poll(&lifeline, 1, PATIENCE_MS), 1);
	attach(&other);
}

static void running_out_of_descriptors_is_named_and_survived(UNUSED void **state)
{
	struct caller callers[FEW_DESCRIPTORS], extra;
	size_t count = 0;
	int ms = 0;

	while (attach_with(&callers[count], LAYOUT_VERSION) == 0)
		assert_true(++count < ARRAY_SIZE(callers));
	assert_fault(&callers[count].answer.fault, -EMFILE, "limit of 64 descriptors");
	while (allocate(callers, 4 * KIB))
		;
	assert_fault(&callers[0].answer.fault, -EMFILE, "limit of 64 descriptors");
	for (int i = 0; i < 3; i++) {
		assert_int_equal(attach_with(&extra, LAYOUT_VERSION), -EMFILE);
		hang_up(&extra);
	}
	for (size_t i = 0; i <= count; i++)
		hang_up(&callers[i]);
	for (; attach_with(&extra, LAYOUT_VERSION) < 0; pause_briefly()) {
		assert_true(ms++ < PATIENCE_MS);
		hang_up(&extra);
	}
}

static void a_killed_daemons_sockets_are_replaced(UNUSED void **state)
{
	struct caller caller;

	stop_daemon(SIGKILL);
	assert_int_equal(control_connect(dir, CLIENT_SOCKET_NAME, SOCK_SEQPACKET), -ECONNREFUSED);
	start_daemon();
	attach(&caller);
}

static void closing_the_writing_side_asks_for_the_status(UNUSED void **state)
{
	int fd = control_connect(dir, STATUS_SOCKET_NAME, SOCK_STREAM);
	char text[4096] = "";

	assert_int_equal(shutdown(fd, SHUT_WR), 0);
	assert_true(recv(fd, text, sizeof(text) - 1, MSG_WAITALL) > 0);
	assert_non_null(strstr(text, "\"version\":1,"));
	assert_string_equal(strchr(text, '\n'), "\n");
	close(fd);
}

#define DAEMON_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		DAEMON_TEST(another_version_is_named),
		DAEMON_TEST(memory_is_lent_only_where_it_was_exposed),
		DAEMON_TEST(a_stale_handle_does_not_name_its_successor),
		DAEMON_TEST(a_dead_clients_memory_returns_to_the_budget),
		DAEMON_TEST(a_client_that_does_not_read_is_dropped),
		DAEMON_TEST(running_out_of_descriptors_is_named_and_survived),
		DAEMON_TEST(a_killed_daemons_sockets_are_replaced),
		DAEMON_TEST(closing_the_writing_side_asks_for_the_status),
	};

	if (argc != 2) {
		fprintf(stderr, "usage: %s RAILD\n", argv[0]);
		return 2;
	}
	raild = argv[1];
	return cmocka_run_group_tests(tests, NULL, NULL);
}
