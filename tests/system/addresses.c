/* Where daemons listen and how they find each other, in network namespaces of the test's own. */
#include <unistd.h>

#include "tests/system/harness/namespace.h"
#include "tests/system/harness/trial.h"

/* Two hosts, whose "wire" interfaces are the ends of one cable. */
static int hosts[2];

static void connect_hosts(const char *first, const char *second)
{
	const char *addresses[] = { first, second };

	hosts[1] = network_new();
	hosts[0] = network_new();
	/* A high index leaves room for interfaces that are listed before it. */
	network_configure(text_of("link add name wire index 900 type veth peer name wire index 901 "
				  "netns /proc/%d/fd/%d",
				  getpid(), hosts[1]));
	for (int host = 0; host < 2; host++) {
		network_enter(hosts[host]);
		network_configure(text_of("address add %s dev wire", addresses[host]));
		network_configure("link set wire up");
	}
}

static void configure_hosts(const char *arguments)
{
	for (int host = 0; host < 2; host++) {
		network_enter(hosts[host]);
		network_configure(arguments);
	}
}

static void start_hosts(const struct node_spec *spec)
{
	for (int host = 0; host < 2; host++) {
		network_enter(hosts[host]);
		node_start(host, spec);
		close(hosts[host]);
	}
}

static void run_sums(const char *placement)
{
	job_wait(job_start(&(struct scenario){ .main = sums_are_right, .placement = placement }));
}

static void ipv6_only_loopback(const struct scenario *scenario)
{
	close(network_new());
	network_configure("address del 127.0.0.1/8 dev lo");
	network_configure("address replace ::1/128 dev lo");
	job_start(scenario);
}

static void ipv6_only_hosts(const struct scenario *scenario)
{
	connect_hosts("fd00:7::1/64 nodad", "fd00:7::2/64 nodad");
	configure_hosts("address del 127.0.0.1/8 dev lo");
	start_hosts(&scenario->node);
	run_sums(scenario->placement);
	CHECK_WORDS(status_text(1, "peers.0.address"), "fd00:7::1");
}

/* As Docker leaves it: the same bridge address on every host, and listed before the real one. */
static void hosts_with_a_bridge_and_a_dead_port(const struct scenario *scenario)
{
	connect_hosts("10.7.0.1/24", "10.7.0.2/24");
	configure_hosts("link add name docker0 index 2 type bridge");
	configure_hosts("link add name guest index 3 type veth peer name port index 4");
	configure_hosts("link set port master docker0 up");
	configure_hosts("link set guest up");
	configure_hosts("address add 10.1.0.1/16 dev docker0");
	configure_hosts("link set docker0 up");
	configure_hosts("link add name spare index 5 type veth peer name unplugged index 6");
	configure_hosts("address add 10.0.0.1/24 dev spare");
	start_hosts(&scenario->node);
	run_sums(scenario->placement);
	CHECK_WORDS(status_text(1, "peers.0.address"), "10.7.0.1");
}

static void join_at_master(struct rank *self)
{
	rank_setenv("RANK", text_of("%d", self->rank));
	rank_setenv("WORLD_SIZE", text_of("%d", self->size));
	rank_setenv("MASTER_ADDR", "10.7.0.1");
	rank_setenv("MASTER_PORT", "29500");
	CHECK_OK(rail_comm_join_env(self->client, NULL, &self->comm));
	check_comm_works(self, self->comm);
}

static void on_two_hosts(const struct scenario *scenario)
{
	connect_hosts("10.7.0.1/24", "10.7.0.2/24");
	start_hosts(&scenario->node);
	job_start(scenario);
}

/* On the other host, the id's loopback address leads nowhere. */
static void loopback_id_does_not_travel(struct rank *self)
{
	rail_comm *comm;

	rank_share_id(self, 0);
	if (self->rank == 0)
		return;
	CHECK(rank_join_as(self, 1, 2, 0, &comm) < 0);
	CHECK_WORDS(rail_last_error(), "127.0.0.1", "another host");
}

static const char *refusal_of(const char *listen)
{
	return node_refusal(0, &(struct node_spec){ .listen = { listen } });
}

static void unusable_interfaces_are_named(UNUSED const struct scenario *scenario)
{
	close(network_new());
	network_configure("link add name wire type veth peer name other");
	network_configure("address add 10.7.0.1/24 dev wire");
	CHECK_WORDS(refusal_of("wrie"), "wrie", "wire");
	CHECK_WORDS(refusal_of("wire"), "wire", "down");
	CHECK_WORDS(refusal_of("10.7.0.1"), "wire", "down");
	network_configure("link set wire up");
	CHECK_WORDS(refusal_of("wire"), "wire", "no carrier");
	network_configure("link set other up");
	CHECK_WORDS(refusal_of("other"), "other", "no address");
	CHECK_WORDS(refusal_of("10.7.0.9"), "10.7.0.9");
	CHECK_WORDS(node_refusal(0, &(struct node_spec){ .listen = { "wire" }, .keyless = true }),
		    "key");

	node_start(0, &(struct node_spec){ .listen = { "wire" } });
	CHECK_WORDS(status_text(0, "node.listen.0"), "10.7.0.1");
	run_sums("00");
}

static void keyless_daemon_stays_on_loopback(UNUSED const struct scenario *scenario)
{
	connect_hosts("10.7.0.1/24", "10.7.0.2/24");
	start_hosts(&(struct node_spec){ .keyless = true, .default_listen = true });
	CHECK_WORDS(status_text(0, "node.listen.0"), "127.0.0.1:7477");
}

#define DEFAULT_LISTEN .node.default_listen = true, .variant = "default"
#define LISTEN(where) .node.listen = { where }, .variant = (where)

static const struct scenario scenarios[] = {
	DRIVEN(ipv6_only_loopback, "0101", .main = sums_are_right, LISTEN("[::1]:0")),
	DRIVEN(ipv6_only_loopback, "00", .main = sums_are_right, DEFAULT_LISTEN,
	       .node.keyless = true),
	DRIVEN(ipv6_only_hosts, "0101", DEFAULT_LISTEN),
	DRIVEN(ipv6_only_hosts, "0101", LISTEN("wire")),
	DRIVEN(hosts_with_a_bridge_and_a_dead_port, "0101", DEFAULT_LISTEN),
	SCENARIO(join_at_master, "0101", .drive = on_two_hosts, .unjoined = true, DEFAULT_LISTEN),
	SCENARIO(loopback_id_does_not_travel, "01", .drive = on_two_hosts, .unjoined = true),
	DRIVEN(unusable_interfaces_are_named, NULL),
	DRIVEN(keyless_daemon_stays_on_loopback, NULL),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
