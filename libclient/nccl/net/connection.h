/*
 * One end of a one-way connection, which is a communicator of two ranks, and its requests. NCCL
 * posts and tests from one thread at a time, so there is no lock. Another may register meanwhile.
 */
#pragma once

#include "libclient/nccl/net/abi.h"
#include "libclient/nccl/net/copier.h"
#include "libclient/nccl/net/joins.h"
#include "libclient/nccl/net/mirror.h"

/* Buffers in one grouped receive. */
#define MAX_GROUP 8
/* test reports sizes as int. */
#define MAX_MESSAGE_BYTES GIB
#define PROCESS_LABEL_BYTES 40

struct net_context;
struct net_request;

struct connection {
	struct list in_context;
	struct net_context *context;
	rail_comm *comm; /* NULL once it has been cut */
	enum connection_rank rank;
	/* What the sender calls itself. The receiver's label is in the communicator's name. */
	char sender[PROCESS_LABEL_BYTES];
	ncclResult_t failure; /* the first, which every later call returns */

	struct list posted;   /* requests under way, oldest first */
	struct list finished; /* those that have ended, until NCCL tests them */
	struct list spare;
	unsigned request_count;
	unsigned held_sends; /* the last of the posted, which librail does not have yet */
	struct copier copier;
	struct list regions; /* under the context's lock */
};

/* A registration. librail takes any host pointer, so for those it only counts the buffers in use.
 */
struct region {
	struct list in_connection;
	_Atomic unsigned in_flight;
	struct mirror *mirror; /* for GPU memory */
};

/* The caller takes it off its list. */
void region_free(struct region *region);

/* Takes over `comm`, even when it returns NULL for lack of memory. */
struct connection *connection_new(rail_comm *comm, enum connection_rank rank);
/* Fails what is in flight, and all later calls. No buffer is touched once it has returned. */
void connection_cut(struct connection *connection);
/* Cuts it first. */
void connection_free(struct connection *connection);

/* These two leave `request` NULL while the connection is full. A region may be NULL. */
ncclResult_t connection_send(struct connection *connection, void *data, size_t bytes, int tag,
			     struct region *region, struct net_request **request);
/* `watched`: a GPU may be reading the buffers while they fill. */
ncclResult_t connection_receive(struct connection *connection, int count, void *const *data,
				const size_t *bytes, const int *tags, void *const *regions,
				bool watched, struct net_request **request);
/* `bytes` may be NULL. A request that is done is gone; one that failed stays until the close. */
ncclResult_t connection_test(struct net_request *request, int *done, int *bytes);
