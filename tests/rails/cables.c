#include "tests/rails/cables.h"

#include <unistd.h>

#include "tests/system/harness/check.h"
#include "tests/system/harness/namespace.h"

static int hosts[2];

void cables_lay(void)
{
	hosts[1] = network_new();
	hosts[0] = network_new();
	for (int rail = 0; rail < RAILS; rail++)
		network_configure(text_of(
			"link add name wire%d type veth peer name wire%d netns /proc/%d/fd/%d",
			rail, rail, getpid(), hosts[1]));
	for (int host = 0; host < 2; host++) {
		network_enter(hosts[host]);
		for (int rail = 0; rail < RAILS; rail++) {
			network_configure(text_of("address add 10.7.%d.%d/24 dev wire%d", rail,
						  host + 1, rail));
			network_configure(text_of("link set wire%d up", rail));
		}
	}
}

void cables_shape(const char *rate)
{
	for (int host = 0; host < 2; host++) {
		network_enter(hosts[host]);
		for (int rail = 0; rail < RAILS; rail++)
			network_shape(text_of(
				"qdisc add dev wire%d root tbf rate %s burst 128kb latency 100ms",
				rail, rate));
	}
}

void cables_set_receive_buffers(const char *sizes)
{
	for (int host = 0; host < 2; host++) {
		network_enter(hosts[host]);
		CHECK_EQUAL(file_write("/proc/sys/net/ipv4/tcp_rmem", sizes), 0);
	}
}

void cables_start_nodes(const struct node_spec *spec)
{
	for (int host = 0; host < 2; host++) {
		network_enter(hosts[host]);
		node_start(host, spec);
	}
}

void cable_take_down(int rail, bool dead)
{
	network_enter(hosts[0]);
	network_configure(text_of("link set wire%d %s", rail, dead ? "down" : "up"));
}

/* Frames for a station that does not exist vanish. */
void cable_black_hole(int rail, bool dead)
{
	for (int host = 0; host < 2; host++) {
		network_enter(hosts[host]);
		network_configure(
			text_of("neighbour %s 10.7.%d.%d lladdr 02:00:00:00:00:01 dev wire%d",
				dead ? "replace" : "delete", rail, 2 - host, rail));
	}
}
