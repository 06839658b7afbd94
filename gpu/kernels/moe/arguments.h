/*
 * What the expert kernels are given, and the memory that they work in.
 *
 * A rank has one gateway on each node: itself on its own, and elsewhere the member whose index is
 * its own, modulo that node's size. Outward, a record goes from its source to the gateway and on to
 * the members that want it. On the way back the members' partial sums meet at that gateway, and
 * one sum goes home.
 *
 * A step is one such trip by all ranks: of the routing tables, or of one round's chunk of tokens.
 * A token keeps its place in its chunk, so no step carries counts. Step i uses stage i % stages of
 * the window, and nothing is acknowledged. That is safe because every rank is signalled in every
 * step, with data or without: a rank that has finished step i knows that all have begun it. Ranks
 * begin a step at most `ahead` steps early, so 2 x (ahead + 1) stages are enough.
 */
#pragma once

#include <stdbool.h>

#include <railyard/rma_types.h>

/* Any grid will do for each. No block waits for another of its own launch. */
#define MOE_KERNELS(EACH)        \
	EACH(moe_tally)          \
	EACH(moe_count)          \
	EACH(moe_tabulate)       \
	EACH(moe_total)          \
	EACH(moe_judge)          \
	EACH(moe_plan)           \
	EACH(moe_send)           \
	EACH(moe_forward)        \
	EACH(moe_await_sources)  \
	EACH(moe_pack)           \
	EACH(moe_unpack)         \
	EACH(moe_weigh)          \
	EACH(moe_hand_in)        \
	EACH(moe_await_members)  \
	EACH(moe_reduce)         \
	EACH(moe_send_home)      \
	EACH(moe_await_gateways) \
	EACH(moe_gather)         \
	EACH(moe_advance)

#define MOE_KERNEL_ID(name) KERNEL_##name,
enum moe_kernel {
	MOE_KERNELS(MOE_KERNEL_ID) MOE_KERNEL_COUNT
};

#define MOE_TILE_TOKENS 16 /* whose choices one block numbers */
#define MOE_MAX_TOP_K 32
#define MOE_SCALE_GROUP 128
#define MOE_NONE 0xffffffffu
/* Flags start just short of their wrap, so that every job crosses it at once and not after days. */
#define MOE_FIRST_FLAG 0xfffffffdu

enum moe_cargo {
	MOE_TABLES = 1,
	MOE_BF16,
	MOE_FP8,
	MOE_SUMS,
	MOE_WEIGHTED_SUMS,
};

/* Why the kernels have stopped for good. */
enum moe_trouble {
	MOE_COMM_FAILED = 1,
	MOE_OTHER_CALL, /* a rank's record is not of this call */
	MOE_BAD_TABLE,
};

/* Why all ranks gave up a routing. */
enum moe_refusal {
	MOE_TOO_MANY_TOKENS = 1,
	MOE_NO_SUCH_EXPERT,
	MOE_TOO_MANY_ROWS,
};

struct moe_verdict {
	uint32_t refusal, rank;
	int64_t value;	/* the tokens, expert or rows at fault */
	uint32_t bound; /* the limit that it passed, or the token that named it */
};

/* ---- The window. It holds the flags and then the stages, and is alike on all ranks. ---- */

/* A table is this, a count for each expert, and then the choices. */
struct moe_table_head {
	uint64_t stamp;
	int64_t bad_expert;
	uint32_t bad_token; /* or MOE_NONE */
	uint32_t tokens, capacity;
};

struct moe_choice {
	uint32_t expert;  /* or MOE_NONE */
	uint32_t ordinal; /* among its rank's choices of that expert */
	float weight;
};

/*
 * A record is a token's elements, its scales or choice values, and in its last 8 bytes a stamp. An
 * outward stage holds a table or a chunk of records for each source. A stage on the way back holds
 * chunks of four kinds, which start at the offsets here.
 */
struct moe_layout {
	uint64_t first_stage, stage_bytes, table_bytes;
	uint64_t weighed;   /* this rank's partial sums, by source */
	uint64_t handed_in; /* the other members', by seat and then by member */
	uint64_t reduced;   /* the node's sums, by seat after the first */
	uint64_t came_home; /* the other nodes' sums of this rank's tokens */
	uint32_t bf16_record, fp8_record, partial_record, sum_record;
	uint32_t stages, ahead;
};

/* ---- This rank's own memory ---- */

struct moe_state {
	uint64_t outward_steps, back_steps; /* of the calls that have ended */
	uint64_t trouble;		    /* a moe_trouble, and above bit 32 a rank */
};

/* In pinned host memory, where each call's last kernel leaves what the host has to know. */
struct moe_report {
	uint64_t trouble;
	uint32_t has_verdict; /* a kernel sets it only if it is clear, and the host clears it */
	struct moe_verdict verdict;
};

struct moe_place {
	uint32_t node, member;
	uint32_t gateway; /* the member that is this rank's gateway on our node */
	uint32_t seat;	  /* its index among the ranks that the gateway serves */
};

struct moe_routing_head {
	struct moe_verdict verdict;
	uint32_t step; /* that made it, which names it on all ranks */
	uint32_t rounds, rows;
};

/* One row that a token becomes on this rank. */
struct moe_share {
	uint32_t row, choice;
	float weight;
};

struct moe_routing {
	struct moe_routing_head *head;
	uint32_t *tokens;	  /* [ranks] */
	uint64_t *takers;	  /* [ranks][max_tokens]: a bit for each member of this node */
	uint64_t *own_takers;	  /* [nodes][max_tokens]: for this rank's tokens, on each node */
	uint32_t *share_counts;	  /* [ranks][max_tokens] */
	struct moe_share *shares; /* [ranks][max_tokens][top_k], in the order of the choices */
};

/* Only while a routing is made. */
struct moe_scratch {
	uint32_t *tallies;	      /* [tiles][experts] */
	uint32_t *ordinals;	      /* [max_tokens][top_k], within a tile */
	uint32_t *bad_choices;	      /* [tiles]: the first, or MOE_NONE */
	uint64_t *totals;	      /* [experts] */
	uint32_t *earlier;	      /* [ranks][local_experts]: rows from lower ranks */
	uint32_t *first_rows;	      /* [local_experts] */
	struct moe_verdict *verdicts; /* [ranks] */
};

struct moe_shape {
	uint32_t experts, local_experts, top_k, hidden, max_tokens, chunk_tokens, alignment;
	uint32_t ranks, nodes, widest_node;
	uint32_t rank, node, member, members, seats; /* this rank's */
	uint32_t uses_flags;
};

/* The caller's arrays, as moe.h describes them. */
struct moe_call {
	uint32_t cargo;
	uint32_t tokens, capacity;
	uint32_t casts;
	const int64_t *experts;
	const float *weights;
	uint32_t *counts, *offsets;
	const void *input;
	void *output;
	const float *input_floats; /* scales, or rows' values */
	float *output_floats;	   /* scales, or choices' values */
	float *row_weights;
	uint32_t *row_origins;
};

/* Nothing here changes from one iteration of a program to the next, so a graph may replay it. */
struct moe_arguments {
	rail_dev dev;
	rail_window window;
	uint32_t round;
	char *window_memory;
	struct moe_shape shape;
	struct moe_layout layout;
	struct moe_state *state;
	struct moe_report *report; /* NULL where the host reads the state itself */
	struct moe_place *places;  /* [ranks] */
	uint32_t *gateways;	   /* [nodes]: this rank's, as world ranks */
	uint32_t *served;	   /* [seats]: whose gateway this rank is; itself first */
	struct moe_scratch scratch;
	struct moe_routing routing;
	struct moe_call call;
};

RAIL_INLINE uint32_t moe_tiles(uint32_t tokens)
{
	return (tokens + MOE_TILE_TOKENS - 1) / MOE_TILE_TOKENS;
}

RAIL_INLINE uint64_t moe_table_bytes(const struct moe_shape *shape, uint32_t tokens)
{
	return sizeof(struct moe_table_head) + (uint64_t)shape->experts * sizeof(uint32_t) +
	       (uint64_t)tokens * shape->top_k * sizeof(struct moe_choice);
}

RAIL_INLINE uint64_t moe_padded(const struct moe_shape *shape, uint64_t rows)
{
	return (rows + shape->alignment - 1) / shape->alignment * shape->alignment;
}

/* The way back has a gate for each member and then one for each node. Each is a flag, or a signal
 * after those of the outward sources. */
RAIL_INLINE uint32_t moe_gates(const struct moe_shape *shape)
{
	return shape->widest_node + shape->nodes;
}
