/*
 * Mixture-of-experts dispatch and combine, on the puts and signals of rma.h. Results, fork and
 * options are as in rail.h.
 *
 *	rail_moe_create(comm, &options, &moe);
 *	rail_moe_routing_create(moe, &routing);
 *	rail_moe_route(routing, &choices);	// who goes where
 *	rail_moe_dispatch(routing, &outward);	// tokens become rows, grouped by local expert
 *	run_experts();
 *	rail_moe_combine(routing, &back);	// rows become tokens: the weighted sums
 *
 * Each rank has experts / ranks experts, in rank order. A token becomes one row for each expert
 * that it chose. An expert's rows are ordered by the rank that they came from, then by token.
 *
 * Route, dispatch and combine are collective: all ranks make the same calls in the same order, with
 * corresponding routings, and one thread at a time uses a rail_moe. They need no barrier between
 * them. A routing serves any number of dispatches and combines, which is the cached mode.
 *
 * Arrays are dense and may lie in any memory. Those of tokens and rows start at a multiple of 16
 * bytes. An array of no elements may be NULL.
 *
 * With RAIL_ON_GPU, arrays lie in memory that kernels on `device` reach. A call queues its kernels
 * on `stream` (a cudaStream_t or CUstream) behind the last call's, and returns without waiting. It
 * may be captured; the caller then orders the graph with other calls, and keeps its routing alive.
 * The host does not know how many rows there are, so `rows` is never NULL. What a kernel finds
 * wrong is returned by rail_moe_check().
 */
#ifndef RAILYARD_MOE_H
#define RAILYARD_MOE_H

#include <railyard/rma.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RAIL_MOE_MAX_TOP_K 32
#define RAIL_MOE_SCALE_GROUP 128 /* elements of an fp8 token that share a scale */
#define RAIL_MOE_NO_EXPERT (-1)

typedef struct rail_moe rail_moe;
typedef struct rail_moe_routing rail_moe_routing;

/* How a rank learns that a combine's data has come. */
typedef enum rail_moe_gate {
	RAIL_MOE_GATE_SIGNAL, /* a counting signal follows the puts */
	RAIL_MOE_GATE_FLAG,   /* the sender flushes, and then puts the iteration's number */
} rail_moe_gate;

/* All but the last two are the same on every rank, as is checked. The first four are required. */
typedef struct rail_moe_options {
	size_t size;
	uint32_t experts;	   /* of all ranks together: a multiple of their number */
	uint32_t top_k;		   /* choices of each token */
	uint32_t hidden;	   /* elements of a token: a multiple of 8, and for fp8 of 128 */
	uint32_t max_tokens;	   /* of one rank in one routing */
	uint32_t gate;		   /* a rail_moe_gate */
	uint32_t expert_alignment; /* each expert's rows start at a multiple of it; default 1 */
	uint32_t chunk_tokens; /* of each rank that travel at once, which sizes buffers; default 128
				*/
	uint32_t flags;	       /* RAIL_ON_GPU */
	int device;
} rail_moe_options;

/* Collective, and succeeds on all ranks or on none. It opens a domain of the communicator. */
RAIL_API int rail_moe_create(rail_comm *comm, const rail_moe_options *options, rail_moe **moe);
/* Destroys its routings too. Ranks need not call it at the same time. NULL is ignored. On a GPU
 * it waits for all of that GPU's work. */
RAIL_API int rail_moe_destroy(rail_moe *moe);
/*
 * The communicator's error, or else a route's refusal by the kernels that have run so far. It does
 * not wait. A refusal is returned once: here, or by the next call, which is queued all the same.
 */
RAIL_API int rail_moe_check(rail_moe *moe);
/* The most rows that distinct choices can bring to one rank, padding included. */
RAIL_API uint64_t rail_moe_max_rows(const rail_moe *moe);

/* Room for one routing. Neither call is collective. */
RAIL_API int rail_moe_routing_create(rail_moe *moe, rail_moe_routing **routing);
RAIL_API int rail_moe_routing_destroy(rail_moe_routing *routing);

typedef struct rail_moe_route_args {
	size_t size;
	uint32_t tokens;   /* this rank's; may be zero */
	uint32_t capacity; /* the most rows that this rank takes; default rail_moe_max_rows() */
	const int64_t *experts; /* [tokens][top_k]: an expert, or RAIL_MOE_NO_EXPERT */
	const float *weights;	/* [tokens][top_k]; NULL for ones */
	/* Outputs, each of which may be NULL. */
	uint32_t *counts;  /* [local experts]: how many rows each gets */
	uint32_t *offsets; /* [local experts + 1]: each one's first row, and then `rows` */
	void *stream;
} rail_moe_route_args;

/*
 * Replaces what the routing held. If any rank names no such expert (RAIL_ERR_ARGUMENT), or has too
 * many tokens or too little capacity (RAIL_ERR_LIMIT), every rank gets that error, the routing is
 * left empty, and the communicator is unharmed. On a GPU, calls on it then write nothing.
 */
RAIL_API int rail_moe_route(rail_moe_routing *routing, const rail_moe_route_args *args);

typedef enum rail_moe_format {
	RAIL_MOE_BF16,	      /* tokens and rows are bf16 */
	RAIL_MOE_FP8,	      /* both are e4m3 with scales: a value is element x scale */
	RAIL_MOE_BF16_TO_FP8, /* cast before they travel; a scale is its group's largest / 448 */
} rail_moe_format;

typedef struct rail_moe_origin {
	uint32_t rank, token;
} rail_moe_origin;

/* Rows of padding are not written. */
typedef struct rail_moe_dispatch_args {
	size_t size;
	uint32_t format;	   /* a rail_moe_format */
	const void *tokens;	   /* [tokens][hidden] */
	const float *token_scales; /* [tokens][hidden / 128], for RAIL_MOE_FP8 */
	/* Outputs. */
	void *rows;		      /* [rows][hidden] */
	float *row_scales;	      /* [rows][hidden / 128], if rows are fp8 */
	float *row_weights;	      /* [rows]; may be NULL */
	rail_moe_origin *row_origins; /* [rows]; may be NULL */
	void *stream;
} rail_moe_dispatch_args;

RAIL_API int rail_moe_dispatch(rail_moe_routing *routing, const rail_moe_dispatch_args *args);

/* Sums the rows as they are, as the backward pass of a dispatch does. All ranks set it or none. */
#define RAIL_MOE_UNWEIGHTED 1u

typedef struct rail_moe_combine_args {
	size_t size;
	uint32_t flags;	  /* RAIL_MOE_UNWEIGHTED */
	const void *rows; /* [rows][hidden], bf16 */
	void *tokens;	  /* output: [tokens][hidden], bf16; zeros where a token chose nobody */
	/* One number for each row, such as its weight's gradient, goes back to the choice that made
	 * the row. Either may be NULL; what nobody gives is zero. */
	const float *row_values; /* [rows] */
	float *choice_values;	 /* output: [tokens][top_k] */
	void *stream;
} rail_moe_combine_args;

/*
 * Sums in fp32: a rank's rows in the order of the token's choices, then a node's ranks in order,
 * then the token's own node and the others in order. A sum is rounded to bf16 where it leaves a
 * node, and at the end.
 */
RAIL_API int rail_moe_combine(rail_moe_routing *routing, const rail_moe_combine_args *args);

#ifdef __cplusplus
}
#endif

#endif
