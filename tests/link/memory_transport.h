/*
 * A transport in memory, on a simulated clock, that does the worst that the contract allows. It
 * delays by 1-200 us and reorders, reads sources late, puts writes at the granted address in two
 * parts before the receiver hears of them, and lets them land after a cut until the receiver's
 * fence is complete. One thread; the seed decides everything.
 */
#pragma once

#include "proxy/transport/transport.h"

enum memory_cut {
	MEMORY_CUT_ANY,
	MEMORY_CUT_MID_WRITE,  /* a write has landed in part */
	MEMORY_CUT_BEFORE_ACK, /* something was delivered, and no answer has come back since */
};

struct memory_net;

struct memory_net *memory_net_new(uint64_t seed);
/* Frees its connections too, with no upcalls. */
void memory_net_free(struct memory_net *net);

void memory_net_connect(struct memory_net *net, struct transport_conn **a,
			struct transport_conn **b);
/* A connection to itself. */
void memory_net_loop(struct memory_net *net, struct transport_conn **conn);

/* Does what is due. True if there was anything. */
bool memory_net_advance(struct memory_net *net, uint64_t now_ns);
/* When something is next due, or NEVER. */
uint64_t memory_net_deadline(const struct memory_net *net);

/* Cuts a random live connection in that state, if there is one. Its ends hear at different times.
 */
bool memory_net_cut(struct memory_net *net, enum memory_cut kind);
/* While stalled, nothing is delivered and no end hears of a cut. Fences still complete. */
void memory_net_stall(struct memory_net *net, bool stalled);
/* Breaks the contract, to show that a test notices: writes go on landing after `closed`. */
void memory_net_remove_fences(struct memory_net *net);
