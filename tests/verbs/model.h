/*
 * A stand-in for libibverbs.so.1 that joins QPs within one process. It keeps the rules that real
 * NICs have and Soft-RoCE lacks, and aborts on any use that they do not allow.
 *
 *	ib0, ib1	InfiniBand. A QP that asks to inline over 96 bytes is refused with no errno
 *	roce0, roce1	RoCE v1 alone, with 255 ports, as a NIC that is its own switch has
 */
#pragma once

#include <infiniband/verbs.h>
#include <pthread.h>

#include "base/list.h"

#define MODEL_MOST_INLINE 256
#define MODEL_EVENTS 256
#define MODEL_PKEYS 4

struct device {
	struct ibv_device device;
	bool is_ethernet;
	uint16_t lid; /* the last byte of its GID too */
};

struct context {
	struct ibv_context context;
	bool is_gone;
	struct ibv_async_event events[MODEL_EVENTS];
	size_t raised, taken;
	size_t children;
};

struct region {
	struct ibv_mr mr;
	struct list node;
	uint64_t iova;
	unsigned access;
	bool is_dmabuf;
};

struct completion {
	struct ibv_wc wc;
	uint64_t retires; /* a send queue has room only once its completion has been polled */
};

struct queue {
	struct ibv_cq cq;
	struct completion *entries;
	size_t written, read;
	bool armed;
};

struct receive {
	uint64_t wr_id;
	struct ibv_sge piece;
};

struct shared_queue {
	struct ibv_srq srq;
	struct receive *receives;
	size_t depth, posted, taken;
};

struct request {
	struct ibv_send_wr wr;
	struct ibv_sge piece;
	char inlined[MODEL_MOST_INLINE];
};

struct pair {
	struct ibv_qp qp;
	struct list node;
	struct ibv_qp_cap cap;
	struct ibv_qp_attr to_receive;
	uint32_t first_psn;
	uint16_t pkey_index;
	unsigned access;
	struct request *requests;
	uint64_t retired, done, posted;
	bool holds_receive, told_last_receive;
	struct receive receive;
};

extern pthread_mutex_t model_lock;
extern struct list model_regions, model_pairs;
extern const struct ibv_context_ops model_ops;

static inline struct context *context_of(struct ibv_context *context)
{
	return (struct context *)context;
}

static inline struct device *device_of(const struct ibv_context *context)
{
	return (struct device *)context->device;
}

void model_require(bool kept, const char *rule);
void *model_alloc(size_t count, size_t bytes);
/* With the lock. */
void model_raise(struct ibv_context *context, struct ibv_async_event event);

/* For tests. */
void model_unplug(struct ibv_context *context);
void model_change_lid(struct ibv_context *context);
/* Whether a poll may yet move a QP. */
bool model_is_busy(void);
/* Starts its random choices afresh. What a forged offer causes then fails, and does not abort. */
void model_begin_fuzzing(void);
/* Those that were in a QP when it was destroyed, and so never came back to their SRQ. */
extern _Atomic unsigned model_lost_receives;
