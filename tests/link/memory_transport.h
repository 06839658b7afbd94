/*
 * A transport in memory, on a simulated clock, that does the worst that the contract allows. It
 * delays by 1-200 us and reorders, reads sources late, puts writes at the granted address in two
 * parts before the receiver hears of them, and lets them land after a cut until the receiver's
 * fence is complete. A write with no place asks `locate`, as a stream does. One thread; the seed
 * decides everything.
 */
#pragma once

#include "proxy/transport/transport.h"

enum memory_cut {
	MEMORY_CUT_ANY,
	MEMORY_CUT_MID_WRITE,  /* a write has landed in part */
	MEMORY_CUT_BEFORE_ACK, /* something was delivered, and no answer has come back since */
};

/* Set in the address of device memory, so that a CPU which follows it crashes. */
#define MEMORY_DEVICE_BIT BIT(55)

struct memory_net;

struct memory_net *memory_net_new(uint64_t seed);
/* Frees its connections too, with no upcalls. */
void memory_net_free(struct memory_net *net);

void memory_net_connect(struct memory_net *net, struct transport_conn **a,
			struct transport_conn **b);
/* The others are on rail 0. `b` may be NULL, for a connection to itself. */
void memory_net_connect_rail(struct memory_net *net, uint32_t rail, struct transport_conn **a,
			     struct transport_conn **b);
/* A connection to itself. */
void memory_net_loop(struct memory_net *net, struct transport_conn **conn);

/* Gives the memory a place and a key of its own on each rail, which writes must use. */
void memory_net_pin(struct transport_memory *memory, char *base, uint64_t bytes);
/* A new process has new keys. Those of its end of a connection must be of this generation. */
void memory_net_rekey(struct transport_memory *memory, uint32_t generation);
void memory_net_expect_keys(struct transport_conn *conn, uint32_t generation);
/* `landed` is told of each write to device memory, by its true address. */
void memory_net_watch_devices(struct memory_net *net,
			      void (*landed)(void *context, const char *at, size_t bytes),
			      void *context);
/* Gives the rail a rate in each direction, and a delay that varies little. */
void memory_net_shape(struct memory_net *net, uint32_t rail, uint64_t bytes_per_ms,
		      uint64_t delay_ns);

/* The same for one new connection, on a wire that it shares only with those before and after it. */
#define MEMORY_WIRES 256
void memory_net_lay_on_wire(struct transport_conn *conn, uint32_t wire, uint64_t bytes_per_ms,
			    uint64_t delay_ns);

/* Does what is due. True if there was anything. */
bool memory_net_advance(struct memory_net *net, uint64_t now_ns);
/* When something is next due, or NEVER. */
uint64_t memory_net_deadline(const struct memory_net *net);

/* Cuts a random live connection in that state, if there is one. Its ends hear at different times.
 */
bool memory_net_cut(struct memory_net *net, enum memory_cut kind);
/* Cuts every connection on the rail. */
void memory_net_cut_rail(struct memory_net *net, uint32_t rail);
/* Stalls one rail toward some ends: bit 0 for each `a`, bit 1 for each `b`. Zero restores it, and
 * what was held back then arrives. */
void memory_net_black_hole(struct memory_net *net, uint32_t rail, uint32_t sides);
/* The same toward one end of one connection. */
void memory_net_deafen(struct transport_conn *conn, bool deaf);
/* While stalled, nothing is delivered and no end hears of a cut. Fences still complete. */
void memory_net_stall(struct memory_net *net, bool stalled);
/* Breaks the contract, to show that a test notices: writes go on landing after `closed`. */
void memory_net_remove_fences(struct memory_net *net);
