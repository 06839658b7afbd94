/*
 * A proxy thread's loop and its mailbox. Between start and stop, only the thread touches the
 * engine, the poller and the transports: the control thread sends it calls, one at a time, and
 * waits. Private to proxy.c.
 */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>

#include "base/list.h"
#include "base/spin.h"
#include "proxy/event_queue.h"
#include "proxy/priority.h"
#include "proxy/proxy.h"
#include "proxy/transport/tcp.h"

struct call {
	int (*run)(struct proxy *proxy, const struct call *call);
	struct engine_command command;
	struct fabric_conn *conn;
	uint64_t client;
	uint32_t crowd;
	int fd, write_fd;
	int result;
};

struct proxy {
	struct engine *engine;
	struct poller *poller;
	struct tcp *tcp;
	struct fabric *fabrics[MAX_RAILS]; /* those that have started */
	uint32_t fabric_count;
	struct worker *worker; /* if there are any */
	struct list doorbells;
	bool stopping, is_parked;

	struct spin spin;
	struct priority priority;
	uint64_t moved_ns, turn_ns; /* when it last had work, and last offered its core */
	bool has_news, needs_ranks; /* since that offer: something arrived; a rank was left work */
	bool skips_sockets; /* in the next round, since the ranks' side is the more urgent */

	pthread_t thread;
	_Atomic(struct call *) mailbox;
	sem_t answered;
	int wake_fd;
	struct poller_watch wake;
	int nudge_fd; /* borrowed */
	struct poller_watch nudged;
	struct event_queue events;
};

void *thread_main(void *argument);
/* From the control thread. Returns the call's result. */
int thread_call(struct proxy *proxy, struct call *call);
/* A call that fences every link, and leaves the thread serving only its mailbox. */
int thread_park(struct proxy *proxy, const struct call *call);
/* On the thread, or once it has ended. */
void thread_stop_fabrics(struct proxy *proxy);
