/* A join under way. The blocking calls keep one on their stack. */
#pragma once

#include "libclient/comm.h"

struct rail_join {
	struct rail_client *client;
	char name[NAME_BYTES];
	uint64_t timeout_ns;
	bool exact;

	struct split *split;	  /* while a split's ballots are being gathered */
	struct shrink *shrink;	  /* until a shrink ends */
	struct rail_comm *parent; /* with a reference, until the join ends */
	uint64_t parent_failed_ns;
	uint32_t *parent_ranks; /* of a split's child, for as long as the parent is held */
	uint32_t child_size;
	bool awaits_verdict; /* whatever the parent does */

	/* Once it has applied to the daemon. */
	struct rpc_pending call;
	struct control_answer answer;
	uint64_t deadline_ns;
	uint64_t identity; /* a hash of what names the meeting */
};

int join_init(struct rail_join *join, struct rail_client *client, const rail_comm_options *options,
	      uint64_t default_timeout_ns);
void join_hold_parent(struct rail_join *join, struct rail_comm *parent);
void join_drop_parent(struct rail_join *join);
/* Applies with a request that says who this rank is and where it meets the others. */
int join_send(struct rail_join *join, struct control_request *request, uint64_t timeout_ns);
/* Ends a join that has applied, answered or not. */
int join_conclude(struct rail_join *join, rail_comm **comm);
/* The join is answered as usual. `unless_prepared` spares one that may have admitted others. The
 * other ranks are told `cause`, or without one that this rank gave up. */
int join_ask_to_withdraw(struct rail_join *join, bool unless_prepared, const struct fault *cause);
/* As rail_join_cancel(). The other ranks are told `cause`, unless that is NULL. */
void join_cancel_for(struct rail_join *join, const struct fault *cause);
int join_apply(struct rail_join *join, const rail_id *id, int rank, int size);
/* As rail_join_wait_for() and a blocking join, for one that has applied. They free nothing. */
int join_wait_until(struct rail_join *join, uint64_t deadline_ns, rail_comm **comm);
int join_wait(struct rail_join *join, rail_comm **comm);

/* split.c. Zero while the ballots are pending, and also once the join has applied. */
int split_wait_for(struct rail_join *join, uint64_t timeout_ns, rail_comm **child);
/* Zero, or why the parent has failed. */
int split_parent_failure(const struct rail_join *join, struct fault *fault);
/* The same, once it is clear that a rank that gave its color will never join. */
int split_check_parent(struct rail_join *join, struct fault *fault);
/* Rewords the join's failure, which knows ranks by their new numbers, for the caller of a split. */
void split_explain(const struct rail_join *join, struct fault *fault);
/* True if the ballots were in, and the join has applied after all. */
bool split_cancel(struct rail_join *join);

/* shrink.c. The first is as join_wait_until(); the second is true if the join had applied. */
int shrink_wait_until(struct rail_join *join, uint64_t deadline_ns, rail_comm **child);
bool shrink_cancel(struct rail_join *join);
