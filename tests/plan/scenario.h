/* One operation as all its ranks post it, drawn from a seed, and the plan of each site. */
#pragma once

#include "plan/plan.h"
#include "tests/base/harness.h"

#define NO_RANK UINT32_MAX

enum placement {
	PLACEMENT_BLOCKS,
	PLACEMENT_INTERLEAVED,
	PLACEMENT_UNEVEN,
	PLACEMENT_RANDOM,
	PLACEMENTS,
};

struct posting {
	bool private_input, private_output;
	bool snapshot; /* the input rides in the ring */
	bool in_place;
	bool on_device;
	bool is_direct; /* its site's bounces give way to their homes */
	struct block_row *table;
};

/* A message is OP_SEND from rank 0 to rank 1. */
struct scenario {
	uint64_t seed, random;
	struct signature signature;
	struct tuning tuning;
	enum placement placement;
	struct topology *topology;
	struct posting *postings; /* by rank */
	struct block_row *rows;	  /* of all the tables */
	struct plan *plans;	  /* by site, relays included */
	struct count_conflict conflict;
	struct fault fault; /* the first thing found wrong */

	/* For packed plans. */
	struct wiring wiring;
	struct forest forest;
	uint32_t relays;   /* sites after the topology's */
	uint32_t switches; /* of forest, that a run is to make */
	bool (*switch_forest)(struct scenario *s);
	bool spans_gpus; /* the one site's plan is a gpu_plan's, with scratch at each end */
};

static inline uint32_t scenario_ends(const struct scenario *s)
{
	return s->topology->sites + s->relays;
}

/* Elements that go from one rank's input to another's output. */
struct block {
	uint64_t from, to, count;
};

static inline uint64_t random_below(uint64_t *random, uint64_t bound)
{
	return bound ? random_next(random) % bound : 0;
}

/* A sum of no floats, in shared memory, with the default tuning. `width` is the size of a site,
 * or the most for placements that vary it. */
void scenario_begin(struct scenario *s, uint64_t seed, enum operation_kind kind, uint32_t ranks,
		    enum placement placement, uint32_t width);
/* Draws the type, reduction, root, a small tuning, the counts and the buffers. */
void scenario_draw(struct scenario *s);
void scenario_draw_buffers(struct scenario *s);
/* Puts at least one site's buffers in device memory, after scenario_draw(). */
void scenario_draw_devices(struct scenario *s);
int scenario_plan_site(struct scenario *s, uint32_t site);
bool scenario_plan(struct scenario *s);
/* Frees everything, and fails the test with the seed and the case if there is a fault. */
void scenario_end(struct scenario *s);

/* Keeps the first fault. Always false. */
#define scenario_fail(s, ...) \
	((void)((s)->fault.code || fault_set(&(s)->fault, -EPROTO, __VA_ARGS__)), false)

/* NO_RANK if the site has no such member. */
uint32_t scenario_rank(const struct scenario *s, uint32_t site, uint32_t member);
/* What rail.h promises. For a reduction, the elements of `from` that are operands. */
struct block scenario_block(const struct scenario *s, uint32_t from, uint32_t to);
/* The elements that a rank's PLACE_INPUT or PLACE_OUTPUT spans. */
uint64_t scenario_span(const struct scenario *s, uint32_t rank, enum place place);
