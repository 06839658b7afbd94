/*
 * A cluster in one thread: production engines and members, on a simulated clock, over the memory
 * transport. Engines and ranks sleep as they do in life and run again only when somebody wakes
 * them, so a lost wake-up shows as a timeout. The seed decides everything.
 */
#pragma once

#include "base/clock.h"
#include "ipc/client_page.h"
#include "ipc/member.h"
#include "proxy/engine/engine.h"
#include "tests/link/memory_transport.h"
#include "tests/sim/device.h"

/* A cluster has room for so many nodes, and ranks of a communicator. Random workloads use fewer. */
#define SIM_ROOM 256
#define SIM_MAX_NODES 12
#define SIM_MAX_RANKS 33
#define SIM_MAX_COMMS 10
#define SIM_TIMEOUT_NS (5 * NS_PER_S)

/* A process. Nearly all of it is never touched. */
struct sim_client {
	struct client_page page;
	struct tie_book ties;
};

struct sim_rank {
	struct member member;
	struct sim_comm *comm;
	struct sim_client *client;
	uint32_t node;
	uint32_t bell_seen;
	uint64_t watch_ns;
	bool claims, awake;
	bool borrows_client;
	bool on_device; /* the buffers that it is given from now on are on `gpu` */
	uint8_t gpu;
	bool is_passive;    /* it leaves all that it can to the daemon */
	bool gone, stopped; /* neither runs; the daemon knows of the first */
};

struct sim_wiring;

struct sim_comm {
	struct tuning tuning;
	struct sim *sim;
	uint64_t id;
	uint32_t size, sites, rail;
	struct sim_rank *ranks;
	struct {
		void *memory;
		uint64_t bytes;
		bool released;
	} segments[SIM_ROOM];
	uint32_t site_of[SIM_ROOM];
	struct site_node nodes[SIM_ROOM];
	char name[NAME_BYTES];
	struct sim_wiring *wiring; /* or NULL */
	bool is_joined;		   /* its sites are those of `sim.control` */
};

/* Each has an allocation of its own, so that a sanitizer sees every overrun. */
struct sim_buffer {
	struct list node;
	struct sim_rank *owner;
	uint32_t handle; /* zero for private memory */
	bool is_device;
	uint8_t gpu;
	bool is_alias;	     /* its words are another's */
	bool is_overwritten; /* by the test, which has it back */
	bool is_region;	     /* its engine has it */
	uint64_t bytes;
	uint32_t *words;
};

struct sim_operation {
	struct operation operation;
	struct list node;
	struct sim_rank *rank;
	struct sim_buffer *input, *output;
	struct block_row *table;
	bool ended;
	uint32_t *output_at_end; /* of a failed operation */
};

struct sim_node {
	struct sim *sim;
	struct engine *engine;
	struct sim_device device;
	uint64_t due_ns;
	uint32_t epochs[SIM_ROOM][MAX_RAILS];
	struct transport_conn *conns[SIM_ROOM]; /* its end of the latest one to each node */
	uint64_t bits_per_s[SIM_MAX_NODES];	/* of a wire of its own to each node, or zero */
	uint32_t cut_off;    /* nodes from which no link carries anything to it, a bit each */
	bool is_mute;	     /* no notice reaches it or leaves it */
	uint32_t generation; /* of its engine, and so of the keys to its memory */
	bool dead;
};

/* Control threads that stand in for the cluster's own rough ones. */
struct sim_control {
	/* Takes every event, and passes on what is not its own: see ranks.h. */
	void (*take_event)(struct sim_node *node, const struct engine_event *event);
	/* These are for the ranks of joined communicators. The buffer is in host memory. */
	void (*expose)(struct sim_buffer *buffer);
	int (*command_domain)(const struct sim_rank *rank, const struct engine_command *command);
	void (*exit)(struct sim_rank *rank, bool cleanly);
};

struct sim {
	uint64_t seed, random, now_ns;
	uint64_t longest_step_ns; /* while anybody has work */
	struct tuning tuning;
	struct memory_net *net;
	uint32_t node_count, comm_count, handles;
	struct sim_node nodes[SIM_ROOM];
	struct sim_comm comms[SIM_MAX_COMMS];
	struct delayed_event *events, *last_event;
	struct list buffers, operations;
	uint32_t rails; /* between nodes, set before the first communicator; zero is rail 0 */
	bool needs_pins;
	uint32_t near_rails[SIM_GPUS];
	struct sim_pin *pins;
	bool drops_notices; /* the control connections are down too */
	uint32_t pending;   /* operations of ranks that run */
	uint32_t live_sites, live_regions, most_slots_busy;
	const struct sim_control *control; /* or NULL */
	/* Called between steps, to inject faults. */
	void (*meddle)(struct sim *sim);
	void *context;
};

/* The windows are small, so that modest sizes take many rounds. */
struct sim *sim_new(uint64_t seed, uint32_t nodes, uint32_t slots);
/* Has every rank leave, and checks that the engines then give back every site and region. */
void sim_free(struct sim *sim);
/* Before the first communicator: links will move only registered memory. */
void sim_require_pins(struct sim *sim);
uint64_t sim_below(struct sim *sim, uint64_t limit);

/* Ranks are placed at random, or one on each node in turn. Some nodes get two sites. */
struct sim_comm *sim_comm_new(struct sim *sim, uint32_t size, bool in_turn);
/* Site i is on node i. `wiring` may be NULL, and is freed with the cluster. */
struct sim_comm *sim_comm_of_sites(struct sim *sim, uint32_t size, const uint32_t *site_of,
				   struct sim_wiring *wiring);
/* One that is yet to be joined. Its ranks have processes, but no nodes, and are stopped. */
struct sim_comm *sim_comm_unjoined(struct sim *sim, uint32_t size);
/* Another communicator of the same processes. */
struct sim_comm *sim_comm_duplicate(const struct sim_comm *original);
/* Two ranks on the nodes given, which may be one, with shared buffers that the daemons work on. */
struct sim_comm *sim_pair_new(struct sim *sim, uint32_t first, uint32_t second, uint32_t rail);
void sim_set_terms(struct sim_comm *comm, uint32_t rank, const struct share_terms *terms);

/* On the rank's GPU, or else shared or private at random. Word i holds sim_word(salt, i). */
struct sim_buffer *sim_buffer_new(struct sim_rank *rank, uint64_t words, uint32_t salt);
/* Shared and zeroed, as from rail_mem_alloc(). */
struct sim_buffer *sim_allocation_new(struct sim_rank *rank, uint64_t bytes);
/* The same memory, as another of its client's ranks posts it. */
struct sim_buffer *sim_buffer_alias(struct sim_rank *rank, const struct sim_buffer *original);

static inline uint32_t sim_word(uint32_t salt, uint64_t index)
{
	return (salt + 1) * 0x9e3779b1U + (uint32_t)index * (2 * salt + 0x01000193U);
}

/* The elements are 32-bit words. Either buffer may be NULL, and both may be the same. */
struct sim_operation *sim_post(struct sim_rank *rank, struct descriptor descriptor,
			       struct sim_buffer *input, struct sim_buffer *output);
/* The same with a table of counts, which is copied. */
struct sim_operation *sim_post_blocks(struct sim_rank *rank, struct descriptor descriptor,
				      struct sim_buffer *input, struct sim_buffer *output,
				      const struct block_row *table);
/* The same, to start after those operations of its client. With none, it is only to be awaited. */
struct sim_operation *sim_post_after(struct sim_rank *rank, struct descriptor descriptor,
				     struct sim_buffer *input, struct sim_buffer *output,
				     struct sim_operation *const *after, size_t count);
struct sim_operation *sim_post_message(struct sim_rank *rank, enum operation_kind kind, int peer,
				       uint64_t tag, struct sim_buffer *buffer);

void sim_rank_exit(struct sim_rank *rank, bool cleanly);
void sim_rank_stop(struct sim_rank *rank);
void sim_node_kill(struct sim *sim, uint32_t node);
void sim_node_upgrade(struct sim *sim, uint32_t node);

/* Until no operation is pending, or for a time. */
void sim_run(struct sim *sim);
void sim_run_for(struct sim *sim, uint64_t duration_ns);
void sim_run_steps(struct sim *sim, uint64_t steps);
uint64_t sim_bytes_resent(struct sim *sim);
uint64_t sim_bytes_received(struct sim *sim, uint32_t rail);

/* Fails the test with the seed. */
void sim_check(const struct sim *sim, bool holds, const char *format, ...) PRINTF_LIKE(3, 4);
void sim_check_succeeded(const struct sim_operation *operation);
/* Those from RAIL_TEST_SEED on, RAIL_TEST_SEEDS of them, if set. Returns how many. */
uint64_t sim_choose_seeds(uint64_t count, uint64_t *first);
/* Runs `test` for each of those. */
void sim_for_seeds(uint64_t count, void (*test)(uint64_t seed));
