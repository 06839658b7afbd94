/*
 * What the daemon does in a member's place: it starts operations whose dependencies are met, sees
 * awaited ones end, and runs the lanes of compiled graphs. A member that asks for any of that is
 * *followed*. All of the state is in shared memory, and is checked each time that it is used.
 */
#pragma once

#include "base/list.h"
#include "ipc/plan_store.h"

struct engine;
struct hosted;

struct after_site {
	struct list in_awaiting; /* something waits that another site may release */
	uint32_t edges_left;	 /* to walk in this round */
	uint64_t looks;		 /* in this round, for the charge */
	struct plan_store plans;
};

/* After the site's other work in a round. True if anything moved. */
bool after_progress(struct hosted *hosted);
/* Polls the client's sites that wait for others; or with zero, every client's. */
void after_heat_awaiting(struct engine *engine, uint64_t client);

/* What holds up the member's collective `sequence`, or with zero any of its work; or empty. */
void after_describe(struct hosted *hosted, uint32_t member, uint64_t sequence,
		    char text[AWAITS_BYTES]);
/* Whether the tie in that slot has yet to start; if so, on what it waits, or empty. */
bool tie_is_waiting(const struct hosted *hosted, uint32_t member, uint32_t slot,
		    char label[MARK_LABEL_BYTES]);
/* The first collective that the member has posted and that has yet to start; or zero. */
uint64_t ties_first_waiting(const struct hosted *hosted, uint32_t member);
