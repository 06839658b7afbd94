/* A proxy thread: an engine, its transports and its loop. These calls are the control thread's. */
#pragma once

#include <sched.h>

#include "proxy/engine/engine.h"
#include "proxy/transport/fabric.h"

enum uring_mode {
	URING_AUTO, /* where the kernel allows it */
	URING_REQUIRED,
	URING_OFF,
};

struct proxy_config {
	uint32_t index; /* for the thread's name */
	enum uring_mode uring;
	uint64_t link_bits_per_s;	   /* zero: measure it */
	struct fabric *fabrics[MAX_RAILS]; /* of its rails; the rest are NULL */
	struct device *device;		   /* or NULL */
	/* With several threads, an eventfd by which each wakes all: never read. Otherwise NULL. */
	const int *nudge_fd;
	bool starts_parked;
	const cpu_set_t *cpus; /* or NULL */
	/* Zero for ordinary priority. For real-time, how many such threads may share its CPU. */
	uint32_t realtime_crowd;
};

struct proxy;

int proxy_start(const struct proxy_config *config, struct proxy **proxy, struct fault *fault);
/* Joins the thread and frees everything. Events that were not taken are dropped. */
void proxy_stop(struct proxy *proxy);
/* "io_uring" or "epoll". */
const char *proxy_io_name(const struct proxy *proxy);

/* Has the thread apply the command between two rounds, and waits for the result. */
int proxy_command(struct proxy *proxy, const struct engine_command *command);
/* Returns once the thread has begun another round. */
void proxy_ping(struct proxy *proxy);
/* Fences every link, and then makes no rounds, but still takes commands. Even if it fails. */
int proxy_park(struct proxy *proxy);
void proxy_unpark(struct proxy *proxy);
/* As the fabric's operations of these names. ENGINE_EVENT_CONN_RELEASED follows an adoption, unless
 * the proxy stops first. */
void proxy_adopt(struct proxy *proxy, struct fabric_conn *conn);
void proxy_interrupt(struct proxy *proxy, struct fabric_conn *conn);
/* ENGINE_ATTACH_LINK over a stream that has been authenticated. Takes the descriptors, even on
 * failure. They are the same socket, or for a link to this very node the ends of a socketpair. */
int proxy_attach_stream(struct proxy *proxy, const struct engine_command *command, int read_fd,
			int write_fd);

/* The eventfd is watched for edges and never read, so a client cannot block the thread with it. */
int proxy_watch_doorbell(struct proxy *proxy, uint64_t client, int eventfd);
void proxy_unwatch_doorbell(struct proxy *proxy, int eventfd);

/* Readable while events wait. */
int proxy_event_fd(const struct proxy *proxy);
/* Takes the oldest event; false when there is none. */
bool proxy_next_event(struct proxy *proxy, struct engine_event *event);
