/* Simulated communicators that have a wiring, and the control plane's part in their relays. */
#pragma once

#include "tests/sim/workload.h"

#define SIM_MOST_ENLISTINGS 16

struct sim_wiring {
	struct wiring wiring;
	bool packs_early;     /* every kind, from SIM_PACKED_BYTES on, whether it gains or not */
	uint32_t unavailable; /* at the join */
	uint32_t bufferless;  /* members */
	void *buffers[WIRING_MAX_ENDS];
	void *old_buffers[SIM_MOST_ENLISTINGS];
	uint32_t enlistings;
	uint64_t relay_bytes;
	uint32_t enlisted; /* relays that have a site */
	uint32_t drops;	   /* that members have reported */
	uint32_t untold;   /* ends that sim_enlist() leaves for sim_tell_found() */
};

#define SIM_PACKED_BYTES (64 * KIB)

/* Four GPUs of a DGX-1: one unit on 0-1, 0-2 and 1-3, and two on the other links. */
struct wiring sim_quad(uint32_t members, uint64_t unit_bits_per_s);
/* Gives each of its links a wire of that rate between the nodes. */
void sim_lay_wires(struct sim *sim, const struct wiring *wiring);

/* End i is on node i. The fields up to `bufferless` are the caller's. */
struct sim_comm *sim_wired_comm_new(struct sim *sim, const struct sim_wiring *wiring);
/* Gives a relay that has no site a new one on that node, and tells the other ends. */
void sim_enlist(struct sim_comm *comm, uint32_t end, uint32_t node);
void sim_tell_found(struct sim_comm *comm, uint32_t listener, uint32_t end);
void sim_resign(struct sim_comm *comm, uint32_t end);
uint32_t sim_node_of(const struct sim_comm *comm, uint32_t end);
/* Whether the link carries anything from the one node to the other. */
void sim_cut_off(struct sim *sim, uint32_t from, uint32_t to, bool is_cut);
/* Of a node that has relays and no ranks. */
void sim_relay_kill(struct sim *sim, uint32_t node);
/* As a stopped daemon is. */
void sim_silence(struct sim *sim, uint32_t node, bool is_silent);
struct site_report sim_report(const struct sim_comm *comm, uint32_t end);

/* Any wiring, with any memory. The cluster has four nodes or more, and its last is spare. */
struct sim_comm *sim_draw_wired_comm_on(struct sim *sim, uint32_t least_relays);
/* The same in a cluster of its own. */
struct sim_comm *sim_draw_wired_comm(uint64_t seed, uint32_t slots, uint32_t least_relays);
/* An all-reduce, reduce or broadcast that is packed, in place or not. */
struct sim_collective collective_draw_packed(struct sim_comm *comm);
