/*
 * A stand-in for libfabric.so.1 with one provider, which behaves as efa-direct is documented to and
 * joins endpoints within one process. It aborts on any use that efa-direct does not allow.
 */
#pragma once

#include <pthread.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "base/list.h"

#define MODEL_MTU 8928
#define MODEL_BAD_ADDRESS 7 /* EFA's own code for it */
#define MODEL_DEPTH 512	    /* the longest queue */

struct region {
	struct fid_mr mr;
	struct list node;
	struct fid *domain;
	char *base;
	char *mapping; /* of a dma-buf, whose `base` only names it; else NULL */
	size_t bytes;
	uint64_t access;
};

struct queue {
	struct fid_cq cq;
	struct fi_cq_data_entry entries[MODEL_DEPTH];
	size_t count, size;
	uint32_t api_version;
	bool has_error;
};

struct table {
	struct fid_av av;
	uint64_t peer; /* an endpoint's address; zero until it is inserted */
};

struct endpoint {
	struct fid_ep ep;
	struct list node;
	struct fid *domain;
	uint64_t address;
	bool forgoes_cuda;
	bool spares_receives; /* as newer devices do: a write uses up none, whatever the mode */
	struct queue *queue;
	struct table *table;
	struct list flights, receives; /* of struct request */
	size_t flight_count, most_flights, receive_count, most_receives;
};

struct request {
	struct list node;
	char *data;
	size_t bytes;
	void *context;
	bool is_write, is_placed;
	uint64_t address, key, tag;
};

extern pthread_mutex_t model_lock;
extern uint64_t model_seed;
extern bool model_is_fuzzed;
extern struct list model_regions, model_endpoints;
extern struct fi_ops_msg model_message_ops;
extern struct fi_ops_rma model_rma_ops;
extern struct fi_ops_cq model_queue_ops;

void model_require(bool kept, const char *rule);
void *model_alloc(size_t bytes);
/* Starts its random choices and its numbering afresh, with no object open. What a forged offer
 * causes then fails, and does not abort. */
void model_begin_fuzzing(void);
