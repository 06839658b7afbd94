/*
 * Forests within a node, whose ends are GPUs and whose links are their peer links.
 *
 * Ranks keep the ordinary plan, of which they only count rounds. The daemon runs this one in its
 * place. There are no sends: a step runs on one GPU, writes only that GPU's memory, and reads its
 * own or a neighbour's. A GPU that only relays has nothing but scratch.
 */
#pragma once

#include "plan/plan.h"

#define GPU_PLAN_MAX_STAGES (2 * WIRING_MAX_ENDS)

/* An all-reduce, reduce or broadcast of one site, or an OP_SEND from member 0 to member 1. */
struct gpu_request {
	struct signature signature; /* checked */
	uint32_t members;
	uint8_t end_of[SITE_MAX_RANKS]; /* by member: the GPU that has its input and its output */
	uint64_t scratch_bytes;		/* that each GPU has for it, with all its rounds */
};

/*
 * Zeroed is empty; plan_clear() frees it. The steps are those of PHASE_GATHER, all copies and
 * reductions, and step_bytes() applies to them, with this plan's own window, rounds and depth.
 *
 * - `step->owner` is the end that runs the step.
 * - A PLACE_SCRATCH ref is in the scratch of end `ref.member`, at round % depth * scratch_bytes.
 * - Stage i is the steps from stage_start[i] up to stage_start[i + 1]. They are independent, and
 *   start once the round's previous stage has ended. Rounds do not wait for each other, except
 *   that one starts only when the round `depth` before it has ended.
 */
struct gpu_plan {
	struct plan plan;
	uint32_t ends, scratch_ends; /* that run steps, and that need scratch; a bit each */
	uint32_t stage_count, stage_start[GPU_PLAN_MAX_STAGES + 1];
};

/* Whether the operation is of such a kind, and long enough to pay for the stages. */
bool gpu_operation_may_pack(const struct tuning *tuning, const struct signature *signature);
/* With every end available. A narrow float is rounded only where it leaves a node, so within one
 * its flow is exact. */
struct flow gpu_flow(const struct gpu_request *request);
/* -EINVAL if the forest does not serve the request or the scratch is too small; or -ENOMEM. */
int plan_on_gpus(struct gpu_plan *plan, const struct tuning *tuning,
		 const struct gpu_request *request, const struct forest *forest);

/* How many rounds of the ordinary plan are complete once the first `rounds` of this one are. */
static inline uint32_t gpu_plan_covers(const struct gpu_plan *plan, uint32_t rounds,
				       const struct plan *ordinary)
{
	if (rounds == plan->plan.rounds)
		return ordinary->rounds;
	return (uint32_t)(rounds * plan->plan.window / ordinary->window);
}
