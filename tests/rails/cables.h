/* Two hosts and two rails. Rail N is a cable "wireN", with 10.7.N.1 and 10.7.N.2 at its ends. */
#pragma once

#include "tests/system/harness/node.h"

#define RAILS 2
#define CABLED_NODE                                                             \
	{                                                                       \
		.listen = { "wire0", "wire1" }, .setting = "link.transport=tcp" \
	}

void cables_lay(void);
/* To a rate as tc(8) takes it, each way. */
void cables_shape(const char *rate);
/* The hosts' net.ipv4.tcp_rmem. */
void cables_set_receive_buffers(const char *sizes);
/* Nodes 0 and 1, one on each host. */
void cables_start_nodes(const struct node_spec *spec);

/* Two ways to cut a rail and to mend it. With the second, the sender is told nothing. */
void cable_take_down(int rail, bool dead);
void cable_black_hole(int rail, bool dead);
