/* What the parts of a member share. */
#pragma once

#include "ipc/member.h"

static inline void operation_reset(struct operation *operation)
{
	operation->run = NULL;
	operation->entry = 0;
	operation->stalled_since_ns = operation->timed_since_ns = 0;
	operation->attention = (struct attention){ 0 };
}

static inline bool operation_is_message(const struct operation *operation)
{
	return operation->descriptor.signature.kind >= OP_SEND;
}

/* It waits for other operations, which are watched in its place. */
static inline bool operation_is_blocked(const struct operation *operation)
{
	return operation->tie.book && operation->tie.is_blocked;
}

void member_post_collective(struct member *member, struct operation *operation);
bool member_progress_collectives(struct member *member, bool claim);

int member_post_message(struct member *member, struct operation *operation, struct fault *fault);
bool member_progress_messages(struct member *member, bool claim);
/* Gives back what a message holds in this process. Its entry is another matter. */
void member_forget_message(struct member *member, struct operation *operation);

static inline struct underway *member_underway(const struct member *member,
					       const struct operation *operation)
{
	return operation->entry
		       ? &member->area->messages_underway[message_index(operation->entry)]
		       : &member->area->collectives_underway[operation->sequence % RING_DEPTH];
}

/* Before the operation shows in the ring or the mailbox. */
static inline void underway_begin(struct underway *underway, uint64_t began_ns)
{
	atomic_store_explicit(&underway->began_ns, began_ns, memory_order_relaxed);
	atomic_store_explicit(&underway->progress, 0, memory_order_relaxed);
}

static inline void underway_advance(struct underway *underway, const struct run *run)
{
	atomic_store_explicit(&underway->progress,
			      (uint64_t)run->plan->rounds << 32 | run->through[PHASE_STORE],
			      memory_order_relaxed);
}

/* Does one piece of a run. */
bool member_advance_run(struct member *member, struct run *run, bool claim);
void member_end(struct member *member, struct operation *operation, int result);
/* Fails the site because an operation needs a rank that has gone. */
int member_fail_gone(struct member *member, const struct operation *operation, uint32_t rank);

void member_describe(const struct member *member, const struct operation *operation, int code,
		     struct fault *fault);

/* member_waits.c */
void member_report_waits(struct member *member, uint64_t now_ns);
void member_clear_waits(struct member *member);

/* ties.c. The first is for any message, and the others for operations with a book. */
/* Has it wait behind the held messages that it must not pass. */
int tie_keep_order(struct member *member, struct operation *operation, struct fault *fault);
void tie_post(struct member *member, struct operation *operation);
/* Once its entry is whole. */
void tie_show(struct member *member, struct operation *operation);
/* For a held message. It does the member's part in starting it. */
bool tie_has_started(struct member *member, struct operation *operation);
void tie_relay_attention(const struct operation *operation, uint64_t now_ns);
/* It needs a member with tied operations. */
void ties_check_failures(struct member *member);
void ties_watch(struct member *member, uint64_t now_ns);

/* lane.c, for a lane that has been launched. */
bool lane_progress(struct lane *lane);
void lane_mirror(struct lane *lane);
/* After lane_mirror(), at each watch. `due_ns` is when this one should have come. */
void lane_watch(struct lane *lane, uint64_t now_ns, uint64_t due_ns);
void lane_end(struct lane *lane, const struct fault *failure);

int mailbox_init(struct mailbox_use *use);
void mailbox_destroy(struct mailbox_use *use);
/* The limits on pending messages leave an entry free. Returns its id. */
uint32_t mailbox_take_entry(struct member *member);
void mailbox_free_entry(struct member *member, uint32_t id);
/* Finds room for an eager payload; false if the sender is out of credit. */
bool mailbox_take_cells(struct member *member, uint64_t bytes, uint64_t *offset);
/* Where such a payload would go, if there is room. */
bool mailbox_find_cells(const struct mailbox_use *use, uint64_t bytes, uint64_t *offset);
/* The index of the entry that is next to be taken. */
static inline uint16_t mailbox_next_index(const struct mailbox_use *use)
{
	return use->free_count ? use->free[use->free_count - 1] : (uint16_t)use->high_water;
}

/* The entry and its cells come back once the message has been received. */
void mailbox_linger(struct member *member, uint32_t id);
