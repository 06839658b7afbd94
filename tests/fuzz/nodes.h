/* Whole daemons, taking turns in this process. Node i is n<i>, in the folder of that name. */
#pragma once

#include "daemon/daemon.h"
#include "tests/fuzz/turns.h"

#define MOST_NODES 4
#define LINK_TIMEOUT_NS NS_PER_S

struct node {
	char name[8];
	pthread_t thread;
	struct daemon *daemon; /* while it serves */
	/* Called once in the daemon's thread, between two turns of its loop. */
	void (*chore)(struct node *node);
	/* Called when a daemon has loaded its predecessor's state, before it goes on. */
	void (*loaded)(void);
};

extern struct node nodes[MOST_NODES];
extern uint32_t node_count;

/* With more than two, each pair has a point-to-point link, and those are uneven. */
void nodes_start(uint32_t count);
/* Runs a daemon for the node in this thread, until it is stopped. */
void node_serve(struct node *node);
void node_stop(struct node *node);
/* Requires that the process then has no more descriptors than it began with. */
void nodes_stop(void);
/* Once the clients have gone. */
void nodes_require_refunds(void);

struct address node_address(uint32_t index);
/* Sends a request to status.sock, and returns the connection. */
int node_ask(uint32_t index, const void *request, size_t bytes);
/* Reads whatever has come on it, and returns how much that was. */
size_t drain_socket(int fd);
