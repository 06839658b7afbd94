/* Requests to the daemon, from any number of threads. Whoever is waiting reads for all. */
#pragma once

#include <pthread.h>

#include "base/clock.h"
#include "base/list.h"
#include "ipc/control.h"
#include "libclient/lifeline.h"

/* A daemon that takes this long over a request that needs no other node is stopped. */
#define RPC_PATIENCE_NS (10 * NS_PER_S)

struct rpc {
	int socket;
	struct lifeline lifeline;
	pthread_mutex_t lock;
	pthread_cond_t answered;
	struct list calls;
	uint32_t serial;
	bool has_reader;
	_Atomic bool closed;
};

struct rpc_pending {
	struct list node;
	uint32_t serial;
	bool answered;
	struct control_answer *answer;
	struct control_fds fds;
};

void rpc_init(struct rpc *rpc);
void rpc_destroy(struct rpc *rpc);

/* Sends `fd` too unless it is negative. On success `fds` holds `fd_count` descriptors; on failure
 * answer->fault says why, whether the daemon refused or could not be asked. The patience starts
 * afresh after a handover. */
int rpc_call(struct rpc *rpc, struct control_request *request, int fd, uint64_t patience_ns,
	     struct control_answer *answer, struct control_fds *fds, uint32_t fd_count);

/* As rpc_call(), for a request that carries several descriptors and is answered with none. */
int rpc_call_with(struct rpc *rpc, struct control_request *request, const struct control_fds *sent,
		  struct control_answer *answer);

/* The same in parts. Unless rpc_begin() fails, rpc_end() follows, answered or not. */
int rpc_begin(struct rpc *rpc, struct rpc_pending *call, struct control_request *request, int fd,
	      struct control_answer *answer);
/* True once the call is answered or never will be. Looks once even if the deadline has passed. */
bool rpc_await(struct rpc *rpc, const struct rpc_pending *call, uint64_t deadline_ns);
int rpc_end(struct rpc *rpc, struct rpc_pending *call, struct control_fds *fds, uint32_t fd_count);

int rpc_lost(struct fault *fault);
