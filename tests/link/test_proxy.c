/* The proxy thread around a scripted engine, which takes the real one's place at link time. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "ipc/client_page.h"
#include "proxy/proxy.h"
#include "tests/link/rig.h"
#include "tests/link/testing.h"

#define PATIENCE_MS 10000
#define NOISY_CLIENT 1
#define CONNECTIONS 12 /* more than a thread keeps hot */

/*
 * ENGINE_NOTICE emits `bytes` numbered events, and ENGINE_EXPOSE sets a timer of `bytes`
 * nanoseconds. Timers, frames and all doorbells but the noisy one each emit an event.
 * ENGINE_DIAGNOSE returns the thread's scheduling policy.
 */
struct engine {
	struct engine_config config;
	uint64_t timer_ns;
};

static atomic_uint rounds;
static atomic_uint rounds_by_policy[SCHED_FIFO + 1]; /* while the engine is restless */
static atomic_bool is_restless;
static enum uring_mode mode;

static int policy(void)
{
	return sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
}

static void report(struct engine *engine, uint64_t value)
{
	engine->config.emit(engine->config.context, &(struct engine_event){ .site = value });
}

int engine_new(const struct engine_config *config, struct engine **engine)
{
	*engine = malloc(sizeof(**engine));
	if (!*engine)
		return -ENOMEM;
	**engine = (struct engine){ *config, NEVER };
	return 0;
}

void engine_free(struct engine *engine)
{
	free(engine);
}

static void on_frame(void *owner, const void *data, UNUSED size_t bytes)
{
	report(owner, *(const uint64_t *)data);
}

static void say(struct engine *engine, struct transport_conn *conn, uint64_t word)
{
	static const struct transport_upcalls upcalls = { .frame = on_frame };

	transport_start(conn, &upcalls, engine);
	conn->ops->send(conn, &word, sizeof(word), NULL, 0);
	conn->ops->flush(conn);
}

int engine_apply(struct engine *engine, const struct engine_command *command, uint64_t now_ns)
{
	sigset_t blocked;

	switch (command->kind) {
	case ENGINE_NOTICE:
		for (uint64_t i = 0; i < command->bytes; i++)
			report(engine, command->site + i);
		return 0;
	case ENGINE_EXPOSE:
		engine->timer_ns = now_ns + command->bytes;
		return 0;
	case ENGINE_DIAGNOSE:
		return policy();
	case ENGINE_ATTACH_LINK:
		say(engine, command->conn, command->node);
		return 0;
	default:
		pthread_sigmask(SIG_BLOCK, NULL, &blocked);
		return sigismember(&blocked, SIGTERM) ? -EINTR : 0;
	}
}

void engine_doorbell(struct engine *engine, uint64_t client)
{
	if (client != NOISY_CLIENT)
		report(engine, client);
}

void engine_nudge(UNUSED struct engine *engine)
{
}

bool engine_progress(struct engine *engine, uint64_t now_ns)
{
	rounds++;
	if (is_restless) {
		rounds_by_policy[policy() == SCHED_FIFO]++;
		return true;
	}
	if (now_ns < engine->timer_ns)
		return false;
	engine->timer_ns = NEVER;
	report(engine, 0);
	return true;
}

bool engine_needs_ranks(UNUSED const struct engine *engine)
{
	return false;
}

bool engine_fence(UNUSED struct engine *engine, UNUSED uint64_t now_ns)
{
	return true;
}

uint64_t engine_rest(struct engine *engine, UNUSED uint64_t now_ns)
{
	return engine->timer_ns;
}

static bool has_event(struct proxy *proxy, int timeout_ms)
{
	return poll(&(struct pollfd){ proxy_event_fd(proxy), POLLIN, 0 }, 1, timeout_ms) == 1;
}

static uint64_t next_value(struct proxy *proxy)
{
	struct engine_event event;

	return has_event(proxy, PATIENCE_MS) && proxy_next_event(proxy, &event) ? event.site
										: NEVER;
}

static bool carries_a_frame(struct proxy *proxy, uint64_t word)
{
	int fds[2];

	return !socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) &&
	       !proxy_attach_stream(
		       proxy,
		       &(struct engine_command){ ENGINE_ATTACH_LINK, .node = word, .epoch = 1 },
		       fds[0], fds[1]) &&
	       next_value(proxy) == word;
}

static int set_up(void **state)
{
	struct fault fault;

	return proxy_start(&(struct proxy_config){ .uring = mode }, (struct proxy **)state, &fault);
}

static int tear_down(void **state)
{
	proxy_stop(*state);
	return 0;
}

static void test_commands_run_on_a_thread_that_takes_no_signal(void **state)
{
	assert_string_equal(proxy_io_name(*state), mode == URING_OFF ? "epoll" : "io_uring");
	assert_int_equal(proxy_command(*state, &(struct engine_command){ .kind = ENGINE_REPORT }),
			 -EINTR);
}

static void test_no_event_is_lost(void **state)
{
	struct engine_command command = { .kind = ENGINE_NOTICE };
	uint64_t taken = 0;

	for (command.bytes = 50; command.bytes < 5000; command.bytes *= 3) {
		assert_int_equal(proxy_command(*state, &command), 0);
		command.site += command.bytes;
		for (int i = 0; i < 30; i++)
			assert_int_equal(next_value(*state), taken++);
	}
	while (taken < command.site)
		assert_int_equal(next_value(*state), taken++);
	assert_false(has_event(*state, 0));
}

static void wait_until_asleep(void)
{
	for (int tries = 0; tries < PATIENCE_MS / 50; tries++) {
		unsigned before = rounds;

		usleep(50000);
		if (rounds == before)
			return;
	}
	fail_msg("the idle thread does not sleep");
}

static void test_an_idle_thread_sleeps_and_wakes(void **state)
{
	struct engine_command timer = { .kind = ENGINE_EXPOSE, .bytes = 20 * NS_PER_MS };
	int doorbell = eventfd(0, 0);

	assert_int_equal(proxy_watch_doorbell(*state, 7, doorbell), 0);
	assert_true(carries_a_frame(*state, 99));
	for (int i = 0; i < 3; i++) {
		wait_until_asleep();
		eventfd_write(doorbell, 1);
		assert_int_equal(next_value(*state), 7);
	}
	proxy_unwatch_doorbell(*state, doorbell);
	eventfd_write(doorbell, 1);
	assert_int_equal(proxy_command(*state, &timer), 0);
	assert_int_equal(next_value(*state), 0);
	close(doorbell);
}

static void test_the_log_of_calls_is_whole_or_empty(UNUSED void **state)
{
	struct call_log log = { 0 };
	uint64_t seen = 0, next = 1, sites[CALL_LOG_DEPTH];

	for (uint32_t calls = 0; calls < 3 * CALL_LOG_DEPTH; calls = calls * 5 / 4 + 1) {
		uint32_t expected = calls < CALL_LOG_DEPTH ? calls : 0;

		for (uint32_t i = 0; i < calls; i++)
			call_log_write(&log, next++);
		assert_int_equal(call_log_read(&log, &seen, sites), expected);
		for (uint32_t i = 0; i < expected; i++)
			assert_int_equal(sites[i], next - calls + i);
	}
	log.count = 0;
	assert_int_equal(call_log_read(&log, &seen, sites), 0);
	call_log_write(&log, 7);
	assert_int_equal(call_log_read(&log, &seen, sites), 1);
	assert_int_equal(sites[0], 7);
}

static void test_many_connections_are_all_heard(void **state)
{
	/* A record: its header, its word and its padding. */
	const uint64_t frame[CACHE_LINE / sizeof(uint64_t)] = { sizeof(uint64_t), 42 };
	int fds[CONNECTIONS][2];

	for (int i = 0; i < CONNECTIONS; i++) {
		rig_socket_pair(fds[i]);
		assert_int_equal(proxy_attach_stream(
					 *state,
					 &(struct engine_command){ ENGINE_ATTACH_LINK, .epoch = 1 },
					 fds[i][0], fds[i][0]),
				 0);
	}
	for (int round = 0; round < 50; round++) {
		for (int i = 0; i < CONNECTIONS; i++)
			assert_int_equal(write(fds[i][1], frame, sizeof(frame)), sizeof(frame));
		for (int i = 0; i < CONNECTIONS; i++)
			assert_int_equal(next_value(*state), 42);
	}
	proxy_stop(*state);
	*state = NULL;
	for (int i = 0; i < CONNECTIONS; i++)
		close(fds[i][1]);
}

static atomic_bool hammering;

static void *hammer(void *doorbell)
{
	uint64_t deadline_ns = clock_now_ns() + 2 * NS_PER_MS * PATIENCE_MS;

	while (hammering && clock_now_ns() < deadline_ns)
		eventfd_write(*(int *)doorbell, 1);
	return NULL;
}

static void test_a_hammered_doorbell_starves_nobody(void **state)
{
	int noisy = eventfd(0, 0), quiet = eventfd(0, 0), served = 0;
	pthread_t thread;

	assert_int_equal(proxy_watch_doorbell(*state, NOISY_CLIENT, noisy), 0);
	assert_int_equal(proxy_watch_doorbell(*state, 2, quiet), 0);
	hammering = true;
	assert_int_equal(pthread_create(&thread, NULL, hammer, &noisy), 0);
	while (served < 20 && !eventfd_write(quiet, 1) && next_value(*state) == 2 &&
	       carries_a_frame(*state, 99))
		served++;
	hammering = false;
	pthread_join(thread, NULL);
	assert_int_equal(served, 20);
	close(noisy);
	close(quiet);
}

static int policy_of(struct proxy *proxy)
{
	return proxy_command(proxy, &(struct engine_command){ .kind = ENGINE_DIAGNOSE });
}

static bool may_use_real_time(void)
{
	return sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }) == 0 &&
	       sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 }) == 0;
}

static void test_a_busy_thread_gives_up_real_time_and_regains_it(UNUSED void **state)
{
	uint64_t deadline_ns = clock_now_ns() + PATIENCE_MS * NS_PER_MS;
	struct proxy_config config = { .uring = mode, .realtime_crowd = 1 };
	struct proxy *proxy;
	struct fault fault;

	if (!may_use_real_time())
		skip();
	assert_int_equal(proxy_start(&config, &proxy, &fault), 0);
	assert_true(carries_a_frame(proxy, 99));
	wait_until_asleep();
	is_restless = true;
	proxy_ping(proxy);
	for (int change = 0; change < 6; change++) {
		rounds_by_policy[change % 2] = 0;
		while (!rounds_by_policy[change % 2] && clock_now_ns() < deadline_ns)
			usleep(1000);
		assert_true(rounds_by_policy[change % 2] > 0);
	}
	is_restless = false;
	proxy_stop(proxy);
}

static bool forbid(unsigned call, unsigned error)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { ARRAY_SIZE(filter), filter };

	return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	       !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static int run_without_real_time(void)
{
	struct proxy_config config = { .uring = mode, .realtime_crowd = 1 };
	struct proxy *proxy;
	struct fault fault;
	bool works;

	if (proxy_start(&config, &proxy, &fault) < 0)
		return 1;
	works = policy_of(proxy) != SCHED_FIFO && carries_a_frame(proxy, 99);
	proxy_stop(proxy);
	return works ? 0 : 2;
}

static int run_without_io_uring(void)
{
	struct proxy *proxy;
	struct fault fault;
	bool works;

	if (!proxy_start(&(struct proxy_config){ .uring = URING_REQUIRED }, &proxy, &fault) ||
	    !strstr(fault.text, "io_uring is required"))
		return 1;
	if (proxy_start(&(struct proxy_config){ .uring = URING_AUTO }, &proxy, &fault) < 0)
		return 2;
	works = !strcmp(proxy_io_name(proxy), "epoll") && carries_a_frame(proxy, 99);
	proxy_stop(proxy);
	return works ? 0 : 3;
}

static void check_forbidden(unsigned call, unsigned error, int (*run)(void))
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(forbid(call, error) ? run() : EXIT_SKIPPED);
	assert_int_equal(waitpid(child, &status, 0), child);
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
		skip();
	assert_int_equal(status, 0);
}

static void test_epoll_serves_where_io_uring_is_forbidden(UNUSED void **state)
{
	check_forbidden(SYS_io_uring_setup, EPERM, run_without_io_uring);
	check_forbidden(SYS_io_uring_setup, ENOSYS, run_without_io_uring);
	check_forbidden(SYS_io_uring_enter, EPERM, run_without_io_uring);
}

static void test_a_refusal_of_real_time_stops_nothing(UNUSED void **state)
{
	check_forbidden(SYS_sched_setscheduler, EPERM, run_without_real_time);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_epoll_serves_where_io_uring_is_forbidden),
		cmocka_unit_test(test_a_refusal_of_real_time_stops_nothing),
		cmocka_unit_test(test_a_busy_thread_gives_up_real_time_and_regains_it),
		cmocka_unit_test(test_the_log_of_calls_is_whole_or_empty),
		TEST(test_commands_run_on_a_thread_that_takes_no_signal),
		TEST(test_no_event_is_lost),
		TEST(test_an_idle_thread_sleeps_and_wakes),
		TEST(test_many_connections_are_all_heard),
		TEST(test_a_hammered_doorbell_starves_nobody),
	};
	enum medium medium;
	int status = rig_choose_medium(argc, argv, &medium);

	if (status)
		return status;
	mode = medium == MEDIUM_URING ? URING_REQUIRED : URING_OFF;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
