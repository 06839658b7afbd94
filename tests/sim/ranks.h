/* What the simulated cluster and its ranks ask of each other. */
#pragma once

#include "tests/sim/cluster.h"

static inline uint64_t sim_node_id(uint32_t node)
{
	return (node + UINT64_C(1)) << 32;
}

int sim_apply(struct sim *sim, uint32_t node, const struct engine_command *command);
/* By the key of one of its sites; or NULL. */
struct sim_comm *sim_comm_of(struct sim *sim, uint64_t key);
/* Notes what an engine has given back. */
void sim_note_event(struct sim *sim, const struct engine_event *event);
/* Answers PIN_WANTED or SCRATCH_WANTED. */
void sim_serve_event(struct sim *sim, uint32_t node, const struct engine_event *wanted);
/* Answers node a's LINK_WANTED, for a link over `rails`. */
void sim_connect_nodes(struct sim *sim, uint32_t a, uint32_t b, uint32_t rails,
		       const struct engine_event *wanted);
void sim_node_start(struct sim *sim, uint32_t node);
void sim_site_give(struct sim_comm *comm, uint32_t site);
struct site_node sim_place(const struct sim *sim, uint32_t node);
/* For a communicator with a wiring: adds the relays, completes a site's spec, and tidies up. */
void sim_wiring_begin(struct sim_comm *comm, const struct topology *topology);
void sim_wiring_describe(const struct sim_comm *comm, uint32_t end, struct site_spec *spec);
void sim_wiring_take_event(struct sim_comm *comm, const struct engine_event *event);
void sim_wiring_free(struct sim_wiring *wiring);
/* Gives a new connection the wire and the state of the link between the two. */
void sim_wire_connection(struct sim *sim, uint32_t a, uint32_t b);
/* An upgrade leaves them behind. */
void sim_forget_relays(struct sim *sim, uint32_t node);

/* The parts of a step, in order. */
void sim_advance_network(struct sim *sim);
void sim_advance_devices(struct sim *sim);
void sim_step_ranks(struct sim *sim);
void sim_step_engines(struct sim *sim);
/* Moves the clock on, but not past `limit_ns`. False if nothing is due, ever. */
bool sim_pass_time(struct sim *sim, uint64_t limit_ns);

/* The parts of an upgrade, in order. The new engine has no joined communicator's sites. */
void sim_engine_fence(struct sim *sim, uint32_t node);
void sim_engine_keep(struct sim *sim, uint32_t node, struct archive archive);
void sim_engine_replace(struct sim *sim, uint32_t node);
void sim_engine_load(struct sim *sim, uint32_t node, struct archive archive);

/* Of the daemon's own, for a site. */
void sim_scratch_new(struct sim_rank *first_member, uint32_t gpu, uint64_t bytes);
/* ENGINE_EXPOSE or ENGINE_WITHDRAW. */
void sim_buffer_command(struct sim_buffer *buffer, enum engine_command_kind kind);

struct sim_client *sim_client_new(void);
void sim_rank_open(struct sim_rank *rank, const struct topology *topology, uint32_t site,
		   uint32_t local, const char *name);
void sim_rank_step(struct sim_rank *rank);
uint64_t sim_rank_due(const struct sim_rank *rank);
/* Also checks that nothing was written to a buffer after its operation had failed. */
void sim_ranks_free(struct sim *sim);
