/*
 * Where transfers must find each other: a group's collectives, with a lane for each member, or the
 * messages of one group, sender, receiver and tag, with a lane for each end.
 */
#pragma once

#include "base/map.h"
#include "tools/replay/traces.h"

/* A transfer, as it waits in its lane. */
struct ticket {
	struct transfer *transfer;
	struct ticket *next;
	struct meeting *meeting;
	uint32_t lane;
	bool is_ready, has_met;
};

struct lane {
	uint32_t rank, length;
	struct ticket *head, *tail;
	struct transfer *latest; /* to have met */
};

struct meeting {
	struct meeting *next, *next_stirred;
	bool is_stirred;
	uint32_t ready_heads, lane_count;
	struct lane lanes[];
};

/* Zeroed but for the traces is empty. */
struct meetings {
	const struct traces *traces;
	struct meeting *all;
	struct ticket **tickets; /* by rank and transfer */
	struct map by_group;
	struct map by_pair; /* to a struct pair */
	struct pair *pairs;
};

/* Queues every transfer, in each rank's `orders`, and refuses lanes that differ in length. */
int meetings_gather(struct meetings *meetings, uint32_t *const *orders, struct fault *fault);
void meetings_release(struct meetings *meetings);

/* Whether two tickets of one meeting could be parts of one operation. */
bool tickets_agree(const struct meetings *meetings, const struct ticket *a, const struct ticket *b);
/* Refuses an all-to-all in which a block's size differs at its two ends. */
int meeting_check_blocks(const struct meetings *meetings, const struct meeting *meeting,
			 struct fault *fault);
/* Says why nothing more can meet. Returns zero if that is because everything has. */
int meetings_explain_stall(const struct meetings *meetings, struct fault *fault);
