/* What the files that look after allocations share. */
#pragma once

#include "daemon/clients/allocation.h"
#include "daemon/clients/site_record.h"
#include "daemon/gpus/device_memory.h"

struct allocation {
	struct client *owner;
	struct list node; /* in its owner's `allocations`, or else `given_up` */
	bool is_given_up;
	uint32_t handle;
	int fd; /* open for as long as the mapping, which the next daemon has to make again */
	void *memory;
	uint64_t bytes;
	struct allotment charge;
	struct list exposures, pins;
	uint64_t *borrowers; /* the ids of the clients that were lent the descriptor */
	size_t borrower_count;

	struct device_memory *device; /* NULL for host memory; otherwise it has the descriptors */
	bool is_pending;	      /* it is being mapped, or has yet to be answered */
	uint32_t serial;	      /* of the request to answer */
	uint64_t scratch_site;	      /* the key of the site that it is being made for */
};

/* A member's allocation, as one site knows it. */
struct exposure {
	struct list allocation_node, site_node;
	struct allocation *allocation;
	const struct member_record *member;
};

static inline enum term allocation_quota(const struct allocation *allocation)
{
	return allocation->device ? QUOTA_GPU_MEMORY : QUOTA_MEMORY;
}

/* allocation.c */
struct allocation *allocation_new(struct client *client);
void allocation_free(struct allocation *allocation);
void allocation_free_if_unused(struct allocation *allocation);
struct budget *allocation_budget(const struct allocation *allocation);
/* Fails if the client has all the allocations that it may. */
int allocation_check_room(const struct client *client, struct fault *fault);
uint32_t allocation_next_handle(struct client *client);
/* Makes it one of its owner's, to be found by its handle. */
int allocation_enrol(struct allocation *allocation);
void allocation_give_up(struct allocation *allocation);
int allocation_expose_to(struct allocation *allocation, const struct member_record *member);
void allocation_withdraw(const struct allocation *allocation);

/* allocation_device.c */
/* Answers the request that registered it, which may free it. */
void allocation_answer(void *allocation);
