/*
 * A communicator's handle and its life.
 *
 * ncclCommAbort() frees a communicator that other threads may be using or about to use. So every
 * call holds a reference, and whoever drops the last one leaves the librail communicator. The
 * struct itself is never freed, only reused much later, so a late call finds it closed.
 */
#pragma once

#include <stdatomic.h>

#include "gpu/stream.h"
#include "libclient/nccl/api/belongings.h"
#include "libclient/nccl/api/report.h"

enum comm_state {
	COMM_PLANNED, /* its init or split is in a group that has not ended */
	COMM_FORMING,
	COMM_READY,
	COMM_FINALIZED,
	COMM_UNFORMED, /* its init or split failed */
	COMM_DESTROYED,
	COMM_ABORTED,
};

/* Where a communicator's latest call on a stream ends. Zeroed is nowhere. */
struct stream_mark {
	struct gpu *gpu;
	CUevent event;
	CUstream stream;
	uint64_t capture;
};

struct ncclComm {
	/* References in the low half: the handle until it is closed, and each call. Operations
	 * under way in the high half, so that one atomic step counts both. */
	_Atomic uint64_t uses;
	_Atomic enum comm_state state;
	_Atomic uint32_t splits; /* of this one, under way */
	_Atomic bool failure_logged;
	/* Its latest shrink succeeded. Programs poll a nonblocking parent to learn that. */
	_Atomic bool is_shrunk;
	uint32_t forks; /* that had led to the process that made it */
	bool blocking;
	int device;
	rail_client *client;

	/* Written before the state leaves COMM_FORMING. */
	rail_comm *rail;
	int rank, size;
	struct failure *why_unformed;

	/* Outside a capture, and in one. As in NCCL, one thread at a time queues calls. */
	struct stream_mark marks[2];

	/* Under the library's lock. */
	struct list operators, registrations;
	struct list in_retired;
};

/* Planned, with a reference for the handle and one for the caller. NULL without memory. */
struct ncclComm *comm_new(rail_client *client, bool blocking, int device);
/* These end the forming, unless the handle has been closed meanwhile. */
void comm_set_formed(struct ncclComm *comm, rail_comm *rail);
void comm_set_unformed(struct ncclComm *comm, const struct failure *failure);
bool comm_is_closed(const struct ncclComm *comm);

/* Each takes a reference on success. The first accepts any open handle; the second waits until it
 * has formed; the third also refuses a finalized one. */
ncclResult_t comm_hold(const char *function, struct ncclComm *comm);
ncclResult_t comm_hold_formed(const char *function, struct ncclComm *comm);
ncclResult_t comm_hold_ready(const char *function, struct ncclComm *comm);
void comm_release(struct ncclComm *comm);
/* As comm_hold_ready() and comm_release(), for work that an abort must interrupt. */
ncclResult_t comm_begin_operation(const char *function, struct ncclComm *comm);
void comm_end_operation(struct ncclComm *comm);
/* For a holder. */
ncclResult_t comm_await_formed(const char *function, struct ncclComm *comm);
/* `how` is COMM_DESTROYED or COMM_ABORTED. A child of fork may close what it inherited. */
ncclResult_t comm_close(const char *function, struct ncclComm *comm, enum comm_state how);
