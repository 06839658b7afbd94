/*
 * The control threads of a simulated cluster. Each is a production `struct daemon`, with its joins,
 * membership, site records, allocations, pins, tenants, peers, queue pairs and claims. seams.c
 * lists what is replaced beneath it.
 */
#pragma once

#include "daemon/daemon.h"
#include "tests/sim/ranks.h"

#define MOST_NODES 5
#define MOST_RAILS 3

/* What the nodes are given. */
struct equipment {
	uint32_t rails;
	bool has_fabric; /* or else links are streams, which cost nothing */
	bool rails_share_nic;
	uint64_t longest_delay_ns; /* of a letter, an event, or a piece of the worker's work */
};

struct limits {
	uint64_t qps, pinned_bytes, communicators;
};

struct worker {
	struct list queue;
	uint64_t due_ns; /* of the first */
};

struct sim_fabric {
	struct fabric fabric;
	struct sim_daemon *daemon;
	uint32_t rail;
};

/* What a NIC has really been asked for, whatever its account says. */
struct nic_use {
	uint64_t qps, pinned_bytes;
};

enum daemon_state {
	DAEMON_RUNS,
	DAEMON_UPGRADES,
	DAEMON_KILLED,
};

struct sim_daemon {
	struct daemon daemon;
	uint32_t index;
	enum daemon_state state;
	struct worker worker;
	struct nic nics[MOST_RAILS];
	struct nic_use uses[MOST_RAILS];
	struct sim_fabric fabrics[MOST_RAILS];
	struct list conns;

	struct list events;		/* of its engine, oldest first */
	struct map exposures;		/* the tokens that are the control thread's */
	uint64_t letter_ns[MOST_NODES]; /* when its next letter reaches that node; or zero */
	uint64_t lose_ns[MOST_NODES];	/* when it finds that node dead; or zero */
	uint64_t mute_until_ns;		/* no letter leaves it or reaches it */
	uint64_t resume_ns;		/* of an upgrade */
	int handed_over;		/* the state, meanwhile */
};

struct daemons {
	struct sim *sim;
	struct equipment equipment;
	struct sim_daemon all[MOST_NODES];
	struct list dials; /* streams that are being connected */
	uint64_t last_conn;
};

extern struct daemons daemons;

#define for_each_daemon(each)                          \
	for (struct sim_daemon * (each) = daemons.all; \
	     (each) < daemons.all + daemons.sim->node_count; (each)++)

static inline struct sim_daemon *daemon_of_id(uint64_t node)
{
	return &daemons.all[node / sim_node_id(0) - 1];
}

static inline uint32_t draw(uint64_t limit)
{
	return (uint32_t)sim_below(daemons.sim, limit);
}

/* Zero half of the time. */
static inline uint32_t draw_or_zero(uint64_t limit)
{
	return draw(2) ? draw(limit) : 0;
}

static inline uint64_t after_a_delay(void)
{
	return daemons.sim->now_ns + 1 + sim_below(daemons.sim, daemons.equipment.longest_delay_ns);
}

/* daemons.c. Every node knows every other from the start. */
void daemons_start(struct sim *sim, const struct equipment *equipment, const struct limits *limits);
/* Returns when one next has something to do. */
uint64_t daemons_due(void);
void daemons_step(void);
/* Once every job has gone and all is quiet: nothing may be left in a daemon that lives. */
void daemons_check_idle(void);
/* The same for the connections, once all are cut. */
void daemons_check_disconnected(void);
void daemons_stop(void);
void daemon_start_peers(struct sim_daemon *self);
/* With the worker's last work, which destroys the queue pairs. */
void daemon_stop_peers(struct sim_daemon *self);

/* events.c */
void events_push(struct sim_daemon *self, const struct engine_event *event);
void events_take(struct sim_node *node, const struct engine_event *event);
/* Handles those that are due by then. */
void events_handle(struct sim_daemon *self, uint64_t until_ns);
void events_drop(struct sim_daemon *self);
void dials_step(void);
void dials_drop(void);
uint64_t events_due(void);

/* mail.c */
int mail_take_message(void *daemon, const struct node_card *from, enum peer_message_kind kind,
		      const void *data, size_t bytes);
void mail_send_notice(struct sim_daemon *self, const struct engine_event *event);
void mail_step(struct sim_daemon *self);
uint64_t mail_due(struct sim_daemon *self);

/* fabric.c */
void fabric_open(struct sim_daemon *self, uint32_t rail);
void fabric_poll(struct sim_daemon *self);
bool fabric_needs_polling(const struct sim_daemon *self);

/* seams.c */
void worker_work(struct worker *worker, uint64_t until_ns);

/* endings.c */
void daemon_begin_upgrade(struct sim_daemon *self, uint64_t gap_ns);
void daemon_end_upgrade(struct sim_daemon *self);
void daemon_kill(struct sim_daemon *self);

/* clients.c. A rank's process, as its daemon knows it. */
struct sim_attachment {
	struct client *client;
	struct member_record *member; /* once it is admitted */
	bool is_answered;
	struct control_answer answer; /* to its join */
};

extern const struct sim_control clients_control;

struct sim_attachment *attachment_of(const struct sim_rank *rank);
void client_take_answer(const struct client *client, const struct control_answer *answer);
/* Attaches to the daemon of the rank's node, and asks to join. */
void client_join(struct sim_rank *rank, uint32_t uid, const struct control_join *request);
/* After an answer that admits it. */
void client_open(struct sim_rank *rank);
/* As rail_mem_free(), if the buffer is an allocation. */
void client_free_buffer(const struct sim_buffer *buffer);
/* What the next daemon does with the clients' memory, around the loading of its engine. */
void clients_drop_pins(struct sim_daemon *self);
void clients_expose_again(struct sim_daemon *self);
void clients_withdraw_again(struct sim_daemon *self);
/* The simulation keeps a reference to each client, for its page. */
void clients_forget(struct sim_daemon *self);
