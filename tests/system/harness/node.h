/* The case's private daemons, each a node named "node-N", and their status. */
#pragma once

#include "tests/system/harness/process.h"

#define MAX_NODES 8

/* Zeros give one rail on loopback, the cluster's key and the default settings. */
struct node_spec {
	const char *listen[2];
	const char *setting; /* SECTION.KEY=VALUE */
	const char *key;     /* the contents of another key file */
	bool keyless;
	bool default_listen;   /* only inside a network namespace of the test's own */
	void (*prepare)(void); /* runs in the daemon's process, just before the exec */
};

void nodes_begin_case(void);
/* Checks that every daemon is empty and then stops cleanly. */
void nodes_finish(void);
void nodes_end_case(void);
void nodes_print_status(void);

/* A path in the case's temporary directory, as text_of() returns it. */
const char *cluster_path(const char *name);

/* Returns once the daemon is ready, or was doomed and has ended. It may then be started again. */
void node_start(int node, const struct node_spec *spec);
/* Runs a daemon in the node's directory that must refuse to start, and returns what it printed. */
const char *node_refusal(int node, const struct node_spec *spec);
bool node_is_running(int node);
struct process *node_process(int node);
const char *node_dir(int node);
/* Waits until the daemon holds no client, communicator, join or memory. */
void node_await_empty(int node);

/*
 * Each call asks the daemon anew. A path is steps between dots: a key, an index, the name of an
 * array's element, or "#" for an array's length, as in "communicators.world.ranks.#".
 */
/* -1 where there is no such number. A boolean is 0 or 1. */
int64_t status_number(int node, const char *path);
/* Empty where there is no such string. Valid until this thread's next call. */
const char *status_text(int node, const char *path);
