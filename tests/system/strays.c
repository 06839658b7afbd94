/* Whatever else reaches a daemon: junk, silence, another cluster's daemon, a second daemon. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/control.h"
#include "tests/system/harness/trial.h"

#define SILENCE_LIMIT_MS 20000

enum door {
	PEER_PORT,
	CLIENT_SOCKET,
	STATUS_SOCKET,
	DOORS,
};

static int knock(enum door door)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };
	const char *port;
	int fd;

	if (door == CLIENT_SOCKET)
		return control_connect(node_dir(0), CLIENT_SOCKET_NAME, SOCK_SEQPACKET);
	if (door == STATUS_SOCKET)
		return control_connect(node_dir(0), STATUS_SOCKET_NAME, SOCK_STREAM);
	port = strrchr(status_text(0, "node.listen.0"), ':');
	CHECK(port);
	address.sin_port = htons((uint16_t)strtoul(port + 1, NULL, 10));
	fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	CHECK(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
	return fd;
}

static void await_hang_up(int fd, int limit_ms)
{
	struct pollfd hung_up = { .fd = fd, .events = POLLRDHUP };

	CHECK(fd >= 0);
	CHECK_THAT(poll(&hung_up, 1, limit_ms) == 1, "the daemon kept the connection");
	close(fd);
}

static void send_junk(enum door door, const void *junk, size_t bytes)
{
	int64_t strays = status_number(0, "counters.strays");
	int fd = knock(door);

	check_context("junk of %zu bytes at door %d", bytes, door);
	CHECK(fd >= 0 && send(fd, junk, bytes, MSG_NOSIGNAL) > 0);
	await_hang_up(fd, PROMPT_MS);
	AWAIT(status_number(0, "counters.strays") > strays);
}

static void junk_is_dropped_and_counted(struct rank *self)
{
	static const char web[] =
		"GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: a health check\r\n\r\n";
	char noise[4000];

	for (enum door door = 0; door < DOORS; door++) {
		if (self->rank == 0) {
			pattern_fill(noise, sizeof(noise), door);
			for (int i = 0; i < 10; i++)
				CHECK_EQUAL(close(knock(door)), 0);
			send_junk(door, noise, sizeof(noise));
			send_junk(door, web, strlen(web));
		}
		check_comm_works(self, self->comm);
	}
	check_comm_works(self, rank_join(self));
}

/* They are there first, and must keep out neither clients nor the other node. */
static void silent_connections_are_dropped_and_counted(struct rank *self)
{
	enum {
		EACH = 20
	};
	int fds[DOORS * EACH] = { 0 };

	for (int i = 0; self->rank == 0 && i < DOORS * EACH; i++)
		fds[i] = knock(i % DOORS);
	rank_sync(self);
	CHECK_OK(rail_detach(self->client));
	CHECK_OK(rail_attach(NULL, &self->client));
	self->comm = rank_join(self);
	check_comm_works(self, self->comm);
	if (self->rank == 0) {
		for (int i = 0; i < DOORS * EACH; i++)
			await_hang_up(fds[i], SILENCE_LIMIT_MS);
		AWAIT(status_number(0, "counters.strays") == (int64_t)DOORS * EACH);
	}
	check_comm_works(self, self->comm);
}

static void work_around_an_event(struct rank *self)
{
	check_comm_works(self, self->comm);
	stage_reach(self->job, 0);
	stage_await(self->job, 1, 1);
	check_comm_works(self, self->comm);
}

static void second_daemon_refuses(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	stage_await(job, 0, job->size);
	CHECK_WORDS(node_refusal(0, &scenario->node), node_dir(0));
	CHECK_EQUAL(status_number(0, "node.pid"), node_process(0)->pid);
	job_start(&(struct scenario){ .main = sums_are_right, .placement = scenario->placement });
	stage_reach(job, 1);
}

static void is_turned_away(struct rank *self)
{
	uint64_t start_ms = now_ms();
	rail_comm *comm;

	rank_share_id(self, 0);
	if (self->rank == 0)
		return;
	CHECK(rank_join_as(self, 1, 2, 0, &comm) < 0);
	CHECK_WORDS(rail_last_error(), "key");
	CHECK(now_ms() - start_ms < PROMPT_MS);
	AWAIT(status_number(0, "counters.auth_failures") > 0);
	CHECK_EQUAL(status_number(0, "joins.#"), 0);
	CHECK_EQUAL(status_number(0, "links.#"), 0);
}

static void wrong_cluster_key(const struct scenario *scenario)
{
	node_start(0, &(struct node_spec){ 0 });
	job_wait(job_start(scenario));
	node_start(2, &(struct node_spec){ 0 });
	job_start(&(struct scenario){ .main = sums_are_right, .placement = "02" });
}

static const struct scenario scenarios[] = {
	PAIR_HERE_AND_ACROSS(junk_is_dropped_and_counted),
	SCENARIO(silent_connections_are_dropped_and_counted, "01", .unjoined = true),
	DRIVEN(second_daemon_refuses, "0101", .main = work_around_an_event),
	DRIVEN(wrong_cluster_key, "01", .main = is_turned_away, .unjoined = true,
	       .node.key = "the key of some other cluster altogether"),
	DRIVEN(wrong_cluster_key, "01", .main = is_turned_away, .unjoined = true,
	       .node.keyless = true, .variant = "none"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
