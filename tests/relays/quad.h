/* Four daemons that are wired as a DGX-1 quad, and a job that works when it is told to. */
#pragma once

#include "tests/handover/support.h"

#define RELAY 3
#define LARGE_BYTES (2 * MIB) /* well above what is packed */
/* Far more than a loaded machine needs to notice a loss, or to try a relay again. */
#define SETTLE_MS 20000

#define RELAY_FIELD(field) COMM_FIELD("wiring.relays.0." field)

/* Writes the topology file, and starts the nodes whose digits are given. */
void quad_start(const char *nodes);
void quad_start_node(int node);
int64_t quad_forwarded(int node);
/* Waits until the node relays for nobody, and has its budget back. */
void quad_await_refund(int node);

/* Ranks that make a checked, large all-reduce in place at each step. */
struct job *worker_start(const char *placement);
void worker_begin_step(struct job *job);
void worker_await_step(struct job *job);
void worker_step(struct job *job);
/* Takes steps until one of them goes through the relay. */
void worker_await_relay(struct job *job);
void worker_stop(struct job *job);

/* graph.c */
void a_graph_outlives_its_relay(const struct scenario *scenario);
