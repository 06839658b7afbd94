#include "libclient/rpc.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#define ROOM_PATIENCE_NS NS_PER_S
#define HANDOVER_LOOK_NS (20 * NS_PER_MS)

void rpc_init(struct rpc *rpc)
{
	*rpc = (struct rpc){
		.socket = -1,
		.lifeline = { .fd = -1, .deadline_ns = NEVER, .lock = PTHREAD_MUTEX_INITIALIZER },
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.answered = PTHREAD_COND_INITIALIZER
	};
	list_init(&rpc->calls);
}

void rpc_destroy(struct rpc *rpc)
{
	if (rpc->socket >= 0)
		close(rpc->socket);
	if (rpc->lifeline.fd >= 0)
		close(rpc->lifeline.fd);
	rpc->socket = rpc->lifeline.fd = -1;
}

int rpc_lost(struct fault *fault)
{
	return fault_set(fault, FAULT_DAEMON_LOST,
			 "this node's daemon is lost; once raild runs again, attach anew");
}

static void deliver(struct rpc *rpc, const struct control_answer *answer, struct control_fds *fds)
{
	list_for_each(call, &rpc->calls, struct rpc_pending, node) {
		if (call->serial == answer->serial && !call->answered) {
			*call->answer = *answer;
			call->fds = *fds;
			call->answered = true;
			return;
		}
	}
	control_fds_close(fds); /* its caller gave up */
}

/* Waits for an answer, for part of `wait_ns` at least. False if none will ever be sent. */
static bool await_readable(struct rpc *rpc, uint64_t wait_ns)
{
	struct pollfd watched[] = { { rpc->socket, POLLIN, 0 }, { .fd = rpc->lifeline.fd } };
	struct timespec wait = clock_timespec(MIN(wait_ns, RPC_PATIENCE_NS));

	ppoll(watched, ARRAY_SIZE(watched), &wait, NULL);
	if (watched[0].revents)
		return true;
	if (lifeline_is_cut(&rpc->lifeline, rpc->socket))
		return false;
	/* The lifeline stays closed for as long as a handover takes. */
	wait = clock_timespec(MIN(wait_ns, HANDOVER_LOOK_NS));
	if (watched[1].revents)
		ppoll(watched, 1, &wait, NULL);
	return true;
}

/* Called with the lock, which it drops while it waits. True if it read an answer. */
static bool read_one(struct rpc *rpc, uint64_t wait_ns)
{
	struct control_answer answer = { 0 };
	struct control_fds fds = { 0 };
	bool is_alive;
	int r;

	rpc->has_reader = true;
	pthread_mutex_unlock(&rpc->lock);
	is_alive = await_readable(rpc, wait_ns);
	r = control_receive(rpc->socket, &answer, sizeof(answer), &fds);
	pthread_mutex_lock(&rpc->lock);
	if (r == -EMFILE)
		fault_set(&answer.fault, r,
			  "out of file descriptors; raise the limit with ulimit -n");
	if (r > 0 || r == -EMFILE)
		deliver(rpc, &answer, &fds);
	else if ((r != -EAGAIN && r != -EINTR) || !is_alive)
		rpc->closed = true;
	rpc->has_reader = false;
	pthread_cond_broadcast(&rpc->answered);
	return r > 0 || r == -EMFILE;
}

bool rpc_await(struct rpc *rpc, const struct rpc_pending *call, uint64_t deadline_ns)
{
	struct timespec deadline = clock_timespec(deadline_ns);
	bool ended, may_be_more = true;

	pthread_mutex_lock(&rpc->lock);
	while (!(ended = call->answered || rpc->closed)) {
		uint64_t now_ns = MIN(clock_now_ns(), deadline_ns);

		if (now_ns == deadline_ns && (rpc->has_reader || !may_be_more))
			break;
		if (rpc->has_reader)
			pthread_cond_clockwait(&rpc->answered, &rpc->lock, CLOCK_MONOTONIC,
					       &deadline);
		else
			may_be_more = read_one(rpc, deadline_ns - now_ns);
	}
	pthread_mutex_unlock(&rpc->lock);
	return ended;
}

static int refuse_silence(struct fault *fault)
{
	return fault_set(fault, FAULT_DAEMON_LOST,
			 "this node's daemon does not answer; raild may be stopped");
}

static void forget(struct rpc *rpc, struct rpc_pending *call)
{
	pthread_mutex_lock(&rpc->lock);
	list_remove(&call->node);
	pthread_mutex_unlock(&rpc->lock);
}

/* A burst of joins can fill the socket before the daemon gets to run. */
static int send_request(struct rpc *rpc, const struct control_request *request,
			const struct control_fds *sent)
{
	uint64_t since_ns = clock_now_ns();
	int r;

	while ((r = control_send(rpc->socket, request, sizeof(*request), sent)) == -EAGAIN) {
		if (lifeline_is_cut(&rpc->lifeline, rpc->socket))
			return -EPIPE;
		if (clock_now_ns() >= MAX(since_ns, rpc->lifeline.paused_ns) + ROOM_PATIENCE_NS)
			break;
		poll(&(struct pollfd){ rpc->socket, POLLOUT, 0 }, 1,
		     ROOM_PATIENCE_NS / NS_PER_MS / 10);
	}
	return r;
}

static int begin(struct rpc *rpc, struct rpc_pending *call, struct control_request *request,
		 const struct control_fds *sent, struct control_answer *answer)
{
	int r;

	*call = (struct rpc_pending){ .answer = answer };
	pthread_mutex_lock(&rpc->lock);
	request->serial = call->serial = ++rpc->serial;
	list_append(&rpc->calls, &call->node);
	pthread_mutex_unlock(&rpc->lock);
	r = send_request(rpc, request, sent);
	if (r >= 0)
		return 0;
	forget(rpc, call);
	if (rpc->closed || r == -EPIPE || r == -ECONNRESET)
		return rpc_lost(&answer->fault);
	if (r == -EAGAIN)
		return refuse_silence(&answer->fault);
	return fault_set(&answer->fault, r, "cannot ask the daemon: %s", strerrordesc_np(-r));
}

int rpc_begin(struct rpc *rpc, struct rpc_pending *call, struct control_request *request, int fd,
	      struct control_answer *answer)
{
	return begin(rpc, call, request, &(struct control_fds){ fd >= 0, { fd } }, answer);
}

int rpc_end(struct rpc *rpc, struct rpc_pending *call, struct control_fds *fds, uint32_t fd_count)
{
	struct fault *fault = &call->answer->fault;

	forget(rpc, call);
	if (!call->answered)
		return rpc->closed ? rpc_lost(fault) : refuse_silence(fault);
	if (!fault->code && call->fds.count == fd_count) {
		if (fd_count)
			*fds = call->fds;
		return 0;
	}
	control_fds_close(&call->fds);
	if (fault->code)
		return fault_import(fault, fault);
	return fault_set(fault, -EPROTO, "the daemon's answer lacks a descriptor");
}

static int finish(struct rpc *rpc, struct rpc_pending *call, uint64_t patience_ns,
		  struct control_fds *fds, uint32_t fd_count)
{
	for (bool may_come = true; may_come;) {
		uint32_t handovers = lifeline_handovers(&rpc->lifeline);
		bool was_paused = lifeline_has_paused(&rpc->lifeline, handovers);

		may_come = !rpc_await(rpc, call, clock_after(clock_now_ns(), patience_ns)) &&
			   (was_paused || lifeline_has_paused(&rpc->lifeline, handovers));
	}
	return rpc_end(rpc, call, fds, fd_count);
}

int rpc_call(struct rpc *rpc, struct control_request *request, int fd, uint64_t patience_ns,
	     struct control_answer *answer, struct control_fds *fds, uint32_t fd_count)
{
	struct rpc_pending call;
	int r = rpc_begin(rpc, &call, request, fd, answer);

	return r < 0 ? r : finish(rpc, &call, patience_ns, fds, fd_count);
}

int rpc_call_with(struct rpc *rpc, struct control_request *request, const struct control_fds *sent,
		  struct control_answer *answer)
{
	struct rpc_pending call;
	int r = begin(rpc, &call, request, sent, answer);

	return r < 0 ? r : finish(rpc, &call, RPC_PATIENCE_NS, NULL, 0);
}
