/*
 * The vocabulary that algorithms are written in. They say where values come from and go to; the
 * builder adds the loads and stores that private memory needs. Errors are sticky.
 */
#pragma once

#include "plan/plan.h"

struct builder {
	struct plan *plan;
	const struct topology *topology;
	const struct plan_request *request;
	struct count_conflict *conflict;
	uint32_t site, sites, members; /* this site, how many there are, and its ranks */
	uint64_t everyone;	       /* a bit for each member */
	uint64_t block_bytes;	       /* of `count` elements */
	uint32_t slice_width;	       /* of the steps to come; zero for the whole window */
	int error;
	/* By member: the part of its input that was last bounced, which may be sent again. */
	struct bounced {
		uint64_t offset, bytes;
		uint32_t bounce;
	} * bounced;
};

/* Where a result belongs: at `offset` within block `block` of each of these members' outputs. */
struct destination {
	uint64_t members;
	uint32_t block;
	uint64_t offset;
	/* A value that is dead by the time the result is written. If that is in scratch, and the
	 * result needs some, it takes its place: less to keep in cache. */
	struct ref over;
};

#define NOWHERE ((struct destination){ 0 })

/* A send's or a receive's other end. The ranks matter only where their counts may differ. */
struct route {
	uint32_t peer, tag;
	uint32_t from_rank, to_rank;
};

void builder_begin(struct builder *b, uint64_t window);
int builder_finish(struct builder *b);

/* The member's bit if `rank` is on this site, or else zero. */
static inline uint64_t builder_member_bit(const struct builder *b, uint32_t rank)
{
	return b->topology->site_of[rank] == b->site ? BIT(b->topology->local_of[rank]) : 0;
}

static inline uint32_t builder_rank(const struct builder *b, uint32_t member)
{
	return topology_rank(b->topology, b->site, member);
}

/* Sites by rotating distance: at each distance, every site sends to one and hears from one. */
static inline uint32_t builder_site_after(const struct builder *b, uint32_t distance)
{
	return (b->site + distance) % b->sites;
}

static inline uint32_t builder_site_before(const struct builder *b, uint32_t distance)
{
	return (b->site + b->sites - distance) % b->sites;
}

static inline struct ref ref_at(struct ref ref, uint64_t offset)
{
	ref.offset += offset;
	return ref;
}

/* A row of the member's table, or its like for a fixed count, in bytes. */
struct block_row builder_row(struct builder *b, uint32_t member, uint32_t block);

/* A window of scratch memory for a stream of `bytes`. */
struct ref builder_scratch(struct builder *b, uint64_t bytes);
/* Part of a member's input, where anyone can read it. */
struct ref builder_input(struct builder *b, uint32_t member, uint64_t offset, uint64_t bytes);
struct step *builder_copy(struct builder *b, enum phase phase, struct ref from, struct ref to,
			  uint64_t bytes);
/* Copies part of a member's input into scratch, before the network phase. */
void builder_copy_input(struct builder *b, uint32_t member, uint64_t offset, struct ref to,
			uint64_t bytes);
/* Has a value copied to its destination once the network is done. */
void builder_deliver(struct builder *b, struct ref value, uint64_t bytes, struct destination to);
/* The same for part of a member's input. Returns where others can read it, if `is_wanted` or they
 * are among the destination's members. */
struct ref builder_deliver_input(struct builder *b, uint32_t member, uint64_t offset,
				 uint64_t bytes, struct destination to, bool is_wanted);

/* Sources are pushed in the order of the fold, and builder_fold() takes all that are pending. */
void builder_push(struct builder *b, struct operand source);
/* A member's input, with its factor and a weight of one. */
struct operand builder_raw(struct builder *b, uint32_t member, uint64_t offset, uint64_t bytes);
/* The same for a step that the member runs itself, which needs no load. */
struct operand builder_own_raw(const struct builder *b, uint32_t member, uint64_t offset);
void builder_push_members(struct builder *b, uint64_t offset, uint64_t bytes);
/* Returns where the result can be read by later steps. */
struct ref builder_fold(struct builder *b, enum phase phase, uint64_t bytes, struct destination to);
/* The same for a result that no other step reads, once the network is done. */
void builder_fold_last(struct builder *b, uint64_t bytes, struct destination to);
/* Has the one member fold into its output and into `to.over`, in the gather phase. Every step of
 * that phase must be made so. */
void builder_fold_by_owner(struct builder *b, uint64_t bytes, struct destination to);
/* The reduction of this site's inputs, ready to leave the node. */
struct ref builder_site_partial(struct builder *b, uint64_t offset, uint64_t bytes);

struct step *builder_send(struct builder *b, struct route route, struct ref value, uint64_t bytes);
struct step *builder_receive_at(struct builder *b, struct route route, struct ref at,
				uint64_t bytes);
/* Straight into the destination where it can. Returns where the value can be read after a wait. */
struct ref builder_receive(struct builder *b, struct route route, uint64_t bytes,
			   struct destination to);
/* For one operand of the result at `offset`. If the output is spare it arrives there, so that the
 * fold finds its target in the cache. */
struct ref builder_receive_operand(struct builder *b, struct route route, uint64_t offset,
				   uint64_t bytes);
struct step *builder_wait(struct builder *b, enum step_kind kind);

/* The rest is for a network phase that is written apart from the others, and slice by slice. */

/* The value itself, or its bounce if it is in device memory. */
struct ref builder_sendable(struct builder *b, struct ref value, uint64_t bytes);
/* Where the network phase is to put a result, which is delivered from there. The outputs of
 * `spared` members are not written until then. */
struct ref builder_landing(struct builder *b, uint64_t bytes, struct destination to,
			   uint64_t spared);
/* Moves the pending sources to the end of the plan's operands, where no step names them. */
void builder_keep_pending(struct builder *b, uint64_t bytes);
/* The part of a window from `offset` on. */
struct ref builder_slice(struct builder *b, struct ref ref, uint64_t offset);
/* Folds all that is pending, in the network phase. */
void builder_fold_at(struct builder *b, uint64_t bytes, struct ref at);
/* A step whose sources are all that is pending. Its targets are added before the next step is. */
struct step *builder_take_pending(struct builder *b, enum phase phase, enum step_kind kind,
				  uint64_t bytes);
void builder_add_target(struct builder *b, struct step *step, struct ref target);
void builder_index_receives(struct builder *b);
