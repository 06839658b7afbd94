/* The tender's view of a communicator that has used a stream. All of it needs the tender's lock. */
#pragma once

#include "libclient/device/staging.h"

enum presence {
	PRESENCE_AWAY,
	PRESENCE_POLLING,
	PRESENCE_DOZING,
};

struct stream_comm {
	struct list node;
	struct rail_comm *comm;
	struct staging staging;
	_Atomic uint64_t gpus;	 /* by ordinal; read without the lock */
	uint32_t calls, running; /* that have not ended for good; and in running batches */
	enum presence presence;
	bool may_release; /* something that it holds has become ready */
	bool is_closing;  /* it takes no more replays */
	bool has_failed;
	_Atomic bool has_idle_folds; /* a graph may write to the scratch after the rank has left */
	uint64_t next_check_ns;
};

/* Attends it as a waiting thread does while it has running calls, and looks out for its failure
 * while it has any. True if anything moved. */
bool stream_comm_poll(struct stream_comm *state, bool dozes, uint64_t now_ns);
void stream_comm_set_presence(struct stream_comm *state, enum presence presence);
