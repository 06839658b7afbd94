/*
 * The planner: an operation and a topology in, one site's steps out. Pure.
 *
 * Every step is a stream. Round r covers bytes [r * window, (r + 1) * window) of each stream, so a
 * plan's size, and the scratch memory that it needs, do not depend on the size of the message. A
 * round goes through the phases in order, and `depth` rounds are under way at once.
 *
 * In a packed plan (plan/packed/packed.h) a step of the network phase covers only a slice of each
 * window. Its refs point at the slice, and step_bytes() gives its length.
 */
#pragma once

#include "plan/packing/forest.h"
#include "plan/signature.h"
#include "plan/topology.h"
#include "plan/tuning.h"

#define PLAN_MAX_DEPTH 32
/* The same at every site: a site may then take every offer from a peer that is no further on.
 * Packed plans have a depth of their own, which is also the same at every site. */
#define PLAN_NETWORK_DEPTH 4

enum phase {
	PHASE_LOAD,    /* by each owner: reads of its private memory */
	PHASE_GATHER,  /* by whoever claims the round, or by each owner if it has any */
	PHASE_NETWORK, /* by the daemon, as strands, each of which runs from top to bottom */
	PHASE_SPREAD,  /* by whoever claims the round */
	PHASE_STORE,   /* by each owner: writes to its private memory */
	PHASES,
};

enum step_kind {
	STEP_COPY,
	STEP_REDUCE,
	STEP_SEND,
	STEP_RECV,     /* armed from the start of the phase, wherever it stands */
	STEP_WAIT,     /* for the receives above it in its strand */
	STEP_WAIT_ALL, /* and the sends */
};

enum place {
	PLACE_NONE,
	PLACE_INPUT, /* these two advance by a window each round */
	PLACE_OUTPUT,
	PLACE_SCRATCH, /* the round's own */
	PLACE_SCALAR,  /* a member's factor for a pre-multiplied sum */
	PLACE_BOUNCE,  /* `offset` is an index in the plan's bounces */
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
	uint8_t owner;	   /* in a phase with owners: the member that runs it */
	bool every_round;  /* not a stream: the same few bytes in each round */
	bool last_use;	   /* nothing in this plan reads the targets */
	uint32_t operands; /* index of the first source; the targets follow the sources */
	uint32_t sources, targets;
	uint32_t peer, tag; /* a site, and a number that is unique from the one site to the other */
	uint32_t from_rank, to_rank; /* receives: whom to name when the lengths disagree */
	uint32_t width;		     /* the most in one round: the window, or a slice of it */
	uint64_t bytes;		     /* from its refs to the end of the stream */
};

struct step_list {
	struct step *items;
	uint32_t count, capacity;
};

struct operand_list {
	struct operand *items;
	uint32_t count, capacity;
};

/*
 * A window of scratch through which device memory is sent or received. Its homes are the places in
 * members' buffers that have, or are given, the same value. Where a NIC reaches those, any one of
 * them may stand in for the bounce throughout a round, and the copy between the two falls away.
 */
struct plan_bounce {
	uint64_t scratch_offset;
	uint32_t first_home, home_count;
};

struct receive_key {
	uint32_t peer, tag, step;
};

/* What the other phases of a packed plan leave for its network phase, whatever the forest. */
struct packed_frame {
	uint64_t bytes;
	uint64_t strands_at, factors_at; /* in scratch: the strands' own part, and then factors */
	struct ref result;		 /* where it lands; PLACE_NONE if it is not wanted here */
	/* Operands: the site's values as folds read them, and then as sends do. */
	uint32_t first_value, value_count;
	uint32_t operand_count, home_count, bounce_count; /* those that outlast a forest */
};

/* Zeroed is empty. A plan keeps its storage when it is rebuilt, and allocates only to grow. */
struct plan {
	struct signature signature;
	uint64_t window;
	uint32_t rounds, depth;
	uint64_t scratch_bytes; /* for one round */
	/* If not zero, the scratch is in equal parts, and this is where the last begins. */
	uint64_t mirror;
	bool streaming;		  /* the outputs outgrow the cache */
	bool on_device;		  /* only the daemon can run the phases that are claimed */
	bool computes_in_scratch; /* some of its scratch is no bounce */
	bool is_packed;
	uint64_t owners[PHASES]; /* members that own steps */
	uint64_t members;	 /* those whose buffers any step names */
	uint64_t input_extent[SITE_MAX_RANKS], output_extent[SITE_MAX_RANKS]; /* of `members` */
	uint32_t widest_fold; /* the most sources in one step */
	struct step_list steps[PHASES];
	struct operand_list operands, pending, homes;
	struct plan_bounce *bounces;
	uint32_t bounce_count, bounce_capacity;
	struct receive_key *receives; /* sorted */
	uint32_t receive_count, receive_capacity;
	/* Strand i is the network steps from strand_start[i] up to strand_start[i + 1]. Strands do
	 * not wait for each other. There is one, unless the plan is packed. */
	uint32_t strand_count, strand_start[FOREST_MAX_TREES + 1];
	struct packed_frame frame;
	uint64_t forest_key; /* as given to plan_take_forest(); zero while it has no forest */
};

struct plan_request {
	struct signature signature;
	/* Members whose buffer only they can touch. An input that is about to be overwritten by
	 * other data counts as private, which has it copied first. */
	uint64_t private_inputs, private_outputs;
	/* Every input is a snapshot and every output private, and all are small: on one site, each
	 * member then computes its own result and needs nobody else to act. */
	bool all_small;
	/* The buffers that are not private are in device memory. Other sites cannot tell. */
	bool on_device;
	/* An all-reduce between sites is out of place for the first member, in shared memory. */
	bool has_spare_output;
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
	END_DEVICE,
};

int plan_message(struct plan *plan, const struct tuning *tuning, uint64_t bytes,
		 enum message_end sender, enum message_end receiver, uint32_t peer_site);

void plan_clear(struct plan *plan);

/* Scratch memory that is enough for any collective, and for any message, with all its rounds. */
uint64_t plan_collective_scratch(const struct topology *topology);
uint64_t plan_message_scratch(const struct tuning *tuning);

/* The index in the network phase of the receive with this peer and tag, or -ENOENT. */
int plan_find_receive(const struct plan *plan, uint32_t peer, uint32_t tag);

static inline struct ref plan_bounce_scratch(const struct plan *plan, struct ref bounce)
{
	return (struct ref){ plan->bounces[bounce.offset].scratch_offset, PLACE_SCRATCH, 0 };
}

/* The homes take turns, and with them their GPUs and the rails that are near those. */
static inline struct ref plan_bounce_home(const struct plan *plan, struct ref ref, uint32_t round)
{
	const struct plan_bounce *bounce = &plan->bounces[ref.offset];

	return plan->homes.items[bounce->first_home + round % bounce->home_count].data;
}

/* How much of a step falls in a round. */
static inline uint64_t step_bytes(const struct plan *plan, const struct step *step, uint32_t round)
{
	uint64_t before = round * plan->window;

	if (step->every_round)
		return step->bytes;
	return before < step->bytes ? MIN(step->width, step->bytes - before) : 0;
}

/* Empty sends and receives still happen, in the first round: they carry the signature. */
static inline bool step_in_round(const struct plan *plan, const struct step *step, uint32_t round)
{
	return round == 0 || step_bytes(plan, step, round);
}

/*
 * Whether a piece must be fetched, and may lie in device memory. Slices always are: their lengths
 * must not decide where a window is, and one strand's data must not use up another's credits.
 */
static inline bool plan_piece_is_bulk(const struct plan *plan, struct ref ref, uint64_t bytes,
				      uint64_t longest_short)
{
	if (!plan->is_packed)
		return bytes > longest_short;
	return ref.place != PLACE_SCALAR &&
	       (ref.place != PLACE_SCRATCH || ref.offset < plan->frame.factors_at);
}
