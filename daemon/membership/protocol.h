/* Membership's messages, covered by WIRE_VERSION, and the calls between its two roles. */
#pragma once

#include "daemon/membership/membership.h"

/* How long past the timeout a complete roster may wait for its nodes to be ready. */
#define PREPARE_GRACE_NS UINT64_C(1000000000)
/* How long past its timeout an applicant waits for the verdict, which can name the absent. */
#define BACKSTOP_GRACE_NS (2 * PREPARE_GRACE_NS)
#define VERDICT_TICKETS 64

/*
 * A roster grows with the nodes, so past ROSTER_DIRECT_NODES it goes down a tree: each node that is
 * ready passes it on to ROSTER_FAN others. All else goes straight to and from the gathering daemon,
 * which after ROSTER_DETOUR_NS sends the roster itself to those that have not answered. So a node
 * on the way holds up no other for long, and is the only one blamed.
 */
#define ROSTER_DIRECT_NODES 32
#define ROSTER_FAN 4
#define ROSTER_DETOUR_NS (PREPARE_GRACE_NS / 2)

enum membership_kind {
	/* To the gathering daemon. */
	MEMBERSHIP_JOIN = 1,
	MEMBERSHIP_WITHDRAW,
	MEMBERSHIP_READY,
	/* From it. */
	MEMBERSHIP_ROSTER,
	MEMBERSHIP_VERDICT,
};

struct join_message {
	uint32_t kind;
	uint32_t slots;
	uint64_t ticket;
	uint64_t timeout_ns; /* what is left of it: nodes share no clock */
	struct application application;
};

struct withdraw_message {
	uint32_t kind;
	uint32_t rank;
	uint64_t ticket;
	uint8_t key[MEETING_KEY_BYTES];
	struct fault fault; /* the rank's own death is worded by the gathering daemon */
};

/* Followed by `node_count` node cards and `size` roster seats, and any annex. */
struct roster_message {
	uint32_t kind;
	uint32_t size, node_count, rail;
	uint64_t communicator;
	struct tuning tuning;
	char name[NAME_BYTES];
	uint64_t annex_bytes;
	uint64_t gatherer; /* if it is to be passed on; otherwise zero, and the sender gathers */
};

struct ready_message {
	uint32_t kind;
	uint32_t reserved;
	uint64_t communicator;
	struct fault refusal; /* code zero if the node is ready */
};

struct verdict_message {
	uint32_t kind;
	uint32_t count;
	struct fault refusal; /* code zero admits them */
	uint64_t tickets[VERDICT_TICKETS];
};

static inline size_t roster_message_bytes(uint32_t node_count, uint32_t size)
{
	return sizeof(struct roster_message) + node_count * sizeof(struct node_card) +
	       size * sizeof(struct roster_seat);
}

/* A view of a message whose length has been checked. */
struct roster roster_read(const struct roster_message *message, size_t bytes, uint64_t sender);
/* Sends it to the nodes from the `first` on that one node serves. */
void roster_pass_on(const struct membership *membership, const struct roster_message *message,
		    size_t bytes, uint32_t first);

static inline void membership_send(const struct membership *membership, uint64_t node,
				   const void *message, size_t bytes)
{
	membership->host.send(membership->host.context, node, message, bytes);
}

static inline void membership_wake_by(struct membership *membership, uint64_t deadline_ns)
{
	membership->deadline_ns = MIN(membership->deadline_ns, deadline_ns);
}

int applicants_on_roster(struct membership *membership, const struct node_card *from,
			 const struct roster_message *message, size_t bytes);
int applicants_on_verdict(struct membership *membership, const struct node_card *from,
			  const struct verdict_message *message);
void applicants_node_lost(struct membership *membership, uint64_t node, const struct fault *fault);
void applicants_expire(struct membership *membership, uint64_t now_ns);
void applicants_free(struct membership *membership);

int gatherings_on_join(struct membership *membership, const struct node_card *from,
		       const struct join_message *message, uint64_t now_ns);
void gatherings_on_withdraw(struct membership *membership, const struct node_card *from,
			    const struct withdraw_message *message, uint64_t now_ns);
void gatherings_on_ready(struct membership *membership, const struct node_card *from,
			 const struct ready_message *message);
void gatherings_node_lost(struct membership *membership, uint64_t node, const struct fault *fault,
			  uint64_t now_ns);
void gatherings_expire(struct membership *membership, uint64_t now_ns);
void gatherings_free(struct membership *membership);
