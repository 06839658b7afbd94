#include "libclient/rpc.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

struct pending_call {
	struct list node;
	uint32_t serial;
	bool answered;
	struct control_answer *answer;
	struct control_fds fds;
};

void rpc_init(struct rpc *rpc)
{
	*rpc = (struct rpc){ .socket = -1,
			     .lifeline = -1,
			     .lock = PTHREAD_MUTEX_INITIALIZER,
			     .answered = PTHREAD_COND_INITIALIZER };
	list_init(&rpc->calls);
}

void rpc_destroy(struct rpc *rpc)
{
	if (rpc->socket >= 0)
		close(rpc->socket);
	if (rpc->lifeline >= 0)
		close(rpc->lifeline);
	rpc->socket = rpc->lifeline = -1;
}

int rpc_lost(struct fault *fault)
{
	return fault_set(fault, FAULT_DAEMON_LOST,
			 "this node's daemon is lost; once raild runs again, attach anew");
}

bool rpc_daemon_is_gone(const struct rpc *rpc)
{
	struct pollfd watched[] = { { .fd = rpc->lifeline }, { .fd = rpc->socket } };

	return poll(watched, ARRAY_SIZE(watched), 0) > 0;
}

static void deliver(struct rpc *rpc, const struct control_answer *answer, struct control_fds *fds)
{
	list_for_each(call, &rpc->calls, struct pending_call, node) {
		if (call->serial == answer->serial && !call->answered) {
			*call->answer = *answer;
			call->fds = *fds;
			call->answered = true;
			return;
		}
	}
	control_fds_close(fds); /* its caller gave up */
}

/* Called with the lock, which it drops while it waits. */
static void read_one(struct rpc *rpc, uint64_t wait_ns)
{
	struct pollfd watched[] = { { rpc->socket, POLLIN, 0 }, { .fd = rpc->lifeline } };
	struct timespec wait = clock_timespec(MIN(wait_ns, RPC_PATIENCE_NS));
	struct control_answer answer = { 0 };
	struct control_fds fds = { 0 };
	int r;

	rpc->has_reader = true;
	pthread_mutex_unlock(&rpc->lock);
	ppoll(watched, ARRAY_SIZE(watched), &wait, NULL);
	r = control_receive(rpc->socket, &answer, sizeof(answer), &fds);
	pthread_mutex_lock(&rpc->lock);
	if (r == -EMFILE)
		fault_set(&answer.fault, r,
			  "out of file descriptors; raise the limit with ulimit -n");
	if (r > 0 || r == -EMFILE)
		deliver(rpc, &answer, &fds);
	else if ((r != -EAGAIN && r != -EINTR) || watched[1].revents)
		rpc->closed = true;
	rpc->has_reader = false;
	pthread_cond_broadcast(&rpc->answered);
}

static void await(struct rpc *rpc, const struct pending_call *call, uint64_t deadline_ns)
{
	struct timespec deadline = clock_timespec(deadline_ns);

	for (uint64_t now_ns = clock_now_ns();
	     !call->answered && !rpc->closed && now_ns < deadline_ns; now_ns = clock_now_ns()) {
		if (rpc->has_reader)
			pthread_cond_clockwait(&rpc->answered, &rpc->lock, CLOCK_MONOTONIC,
					       &deadline);
		else
			read_one(rpc, deadline_ns - now_ns);
	}
}

int rpc_call(struct rpc *rpc, struct control_request *request, int fd, uint64_t patience_ns,
	     struct control_answer *answer, struct control_fds *fds, uint32_t fd_count)
{
	struct control_fds sent = { .count = fd >= 0, .fds = { fd } };
	struct pending_call call = { .answer = answer };
	bool lost;
	int r;

	pthread_mutex_lock(&rpc->lock);
	request->serial = call.serial = ++rpc->serial;
	list_append(&rpc->calls, &call.node);
	r = control_send(rpc->socket, request, sizeof(*request), &sent);
	if (r >= 0)
		await(rpc, &call, clock_after(clock_now_ns(), patience_ns));
	list_remove(&call.node);
	lost = rpc->closed || r == -EPIPE || r == -ECONNRESET;
	pthread_mutex_unlock(&rpc->lock);

	if (!call.answered && lost)
		return rpc_lost(&answer->fault);
	if (r < 0 && r != -EAGAIN)
		return fault_set(&answer->fault, r, "cannot ask the daemon: %s",
				 strerrordesc_np(-r));
	if (!call.answered)
		return fault_set(&answer->fault, FAULT_DAEMON_LOST,
				 "this node's daemon does not answer; raild may be stopped");
	if (!answer->fault.code && call.fds.count == fd_count) {
		if (fd_count)
			*fds = call.fds;
		return 0;
	}
	control_fds_close(&call.fds);
	if (answer->fault.code)
		return fault_import(&answer->fault, &answer->fault);
	return fault_set(&answer->fault, -EPROTO, "the daemon's answer lacks a descriptor");
}
