/*
 * The planner: an operation and a topology in, one site's steps out. Pure.
 *
 * Every step is a stream. Round r covers bytes [r * window, (r + 1) * window) of each stream, so a
 * plan's size, and the scratch memory that it needs, do not depend on the size of the message. A
 * round goes through the phases in order, and `depth` rounds are under way at once.
 */
#pragma once

#include "plan/signature.h"
#include "plan/topology.h"
#include "plan/tuning.h"

#define PLAN_MAX_DEPTH 32
/* The same at every site: a site may then take every offer from a peer that is no further on. */
#define PLAN_NETWORK_DEPTH 4

enum phase {
	PHASE_LOAD,    /* by each owner: reads of its private memory */
	PHASE_GATHER,  /* by whoever claims the round */
	PHASE_NETWORK, /* by the daemon, as a program that runs from top to bottom */
	PHASE_SPREAD,  /* by whoever claims the round */
	PHASE_STORE,   /* by each owner: writes to its private memory */
	PHASES,
};

enum step_kind {
	STEP_COPY,
	STEP_REDUCE,
	STEP_SEND,
	STEP_RECV,     /* armed from the start of the phase, wherever it stands */
	STEP_WAIT,     /* for the receives above it */
	STEP_WAIT_ALL, /* and the sends */
};

enum place {
	PLACE_NONE,
	PLACE_INPUT, /* these two advance by a window each round */
	PLACE_OUTPUT,
	PLACE_SCRATCH, /* the round's own */
	PLACE_SCALAR,  /* a member's factor for a pre-multiplied sum */
};

struct ref {
	uint64_t offset;
	uint16_t place;
	uint16_t member; /* a local index */
};

struct operand {
	struct ref data;
	struct ref factor; /* as in struct fold_source */
	uint32_t weight;
};

struct step {
	uint8_t kind;
	uint8_t owner;	   /* load and store: the member that runs it */
	bool every_round;  /* not a stream: the same few bytes in each round */
	bool last_use;	   /* nothing in this plan reads the targets */
	uint32_t operands; /* index of the first source; the targets follow the sources */
	uint32_t sources, targets;
	uint32_t peer, tag; /* a site, and a number that is unique from the one site to the other */
	uint32_t from_rank, to_rank; /* receives: whom to name when the lengths disagree */
	uint64_t bytes;
};

struct step_list {
	struct step *items;
	uint32_t count, capacity;
};

struct operand_list {
	struct operand *items;
	uint32_t count, capacity;
};

struct receive_key {
	uint32_t peer, tag, step;
};

/* Zeroed is empty. A plan keeps its storage when it is rebuilt, and allocates only to grow. */
struct plan {
	struct signature signature;
	uint64_t window;
	uint32_t rounds, depth;
	uint64_t scratch_bytes;	   /* for one round */
	bool streaming;		   /* the outputs outgrow the cache */
	uint64_t loaders, storers; /* members that own steps */
	uint64_t members;	   /* those whose buffers any step names */
	uint64_t input_extent[SITE_MAX_RANKS], output_extent[SITE_MAX_RANKS]; /* of `members` */
	uint32_t widest_fold; /* the most sources in one step */
	struct step_list steps[PHASES];
	struct operand_list operands, pending;
	struct receive_key *receives; /* sorted */
	uint32_t receive_count, receive_capacity;
};

struct plan_request {
	struct signature signature;
	/* Members whose buffer only they can touch. An input that is about to be overwritten by
	 * other data counts as private, which has it copied first. */
	uint64_t private_inputs, private_outputs;
	/* Every input is a snapshot and every output private, and all are small: on one site, each
	 * member then computes its own result and needs nobody else to act. */
	bool all_small;
	/* By member, for operations with a table. They may change under the planner. */
	const struct block_row *const *tables;
};

/* Two ranks disagree about the length of a block from `sender`, who is usually the first of them.
 */
struct count_conflict {
	uint32_t sender, rank, other_rank;
	uint64_t bytes, other_bytes;
};

/* The signature has been checked. Fails with FAULT_MISMATCH and `conflict`, -EINVAL for a table
 * that is out of range, or -ENOMEM. */
int plan_collective(struct plan *plan, const struct topology *topology, uint32_t site,
		    const struct tuning *tuning, const struct plan_request *request,
		    struct count_conflict *conflict);

/* A matched message has two members, of which one or both are on this site. */
enum {
	MESSAGE_SENDER,
	MESSAGE_RECEIVER
};

enum message_end {
	END_SHARED,
	END_PRIVATE,
	END_REMOTE,
};

int plan_message(struct plan *plan, const struct tuning *tuning, uint64_t bytes,
		 enum message_end sender, enum message_end receiver, uint32_t peer_site);

void plan_clear(struct plan *plan);

/* Scratch memory that is enough for any collective, and for any message, with all its rounds. */
uint64_t plan_collective_scratch(const struct topology *topology);
uint64_t plan_message_scratch(const struct tuning *tuning);

/* The index in the network phase of the receive with this peer and tag, or -ENOENT. */
int plan_find_receive(const struct plan *plan, uint32_t peer, uint32_t tag);

/* How much of a step falls in a round. */
static inline uint64_t step_bytes(const struct plan *plan, const struct step *step, uint32_t round)
{
	uint64_t before = round * plan->window;

	if (step->every_round)
		return step->bytes;
	return before < step->bytes ? MIN(plan->window, step->bytes - before) : 0;
}

/* Empty sends and receives still happen, in the first round: they carry the signature. */
static inline bool step_in_round(const struct plan *plan, const struct step *step, uint32_t round)
{
	return round == 0 || step_bytes(plan, step, round);
}
