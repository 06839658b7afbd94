/*
 * Two links facing each other in one thread, with hosts that check all that they are given and a
 * control plane that reconnects on demand. One rig at a time.
 */
#pragma once

#include "proxy/link/wire.h"
#include "proxy/transport/tcp.h"
#include "tests/link/memory_transport.h"
#include "tests/link/rig_fabric.h"

#define EXIT_SKIPPED 77
#define RIG_FLOWS 512
#define RIG_JOBS 4
#define PENDING 1 /* the result of a transfer that has not ended */

enum medium {
	MEDIUM_MEMORY,
	MEDIUM_URING,
	MEDIUM_EPOLL,
	MEDIUM_FABRIC, /* the one that rig_choose_medium() was given */
};

struct side {
	struct link *link;
	struct side *peer;
	bool active, refused;
	bool frozen; /* gets no link_progress() */
	uint32_t wanted_calls, writable_calls;

	uint32_t messages_due, messages_sent, messages_taken;
	size_t longest_message;
	uint32_t notices[RIG_FLOWS], notices_due, notices_sent; /* flows that have arrived here */

	struct transport_conn *dialled; /* to be attached at `attach_ns` */
	uint64_t attach_ns;
	uint32_t landed_tags[LINK_PLACES];
};

/* Both ends of a transfer. Each buffer is overwritten as soon as its `done` is called. */
struct flow {
	struct side *from;
	struct link_transfer source, receive;
	int source_result, receive_result;
	bool hidden; /* its sender does not know it */
};

struct rig {
	enum medium medium;
	uint64_t random, now_ns, real_ns;
	struct memory_net *net;
	struct poller *poller;
	struct tcp *tcp;
	struct fabric_net *fabrics;
	int socket; /* one end of the latest connection */

	struct side sides[2];
	bool loops;
	bool offline; /* connections that are wanted are not made */
	bool dial;
	uint32_t epoch;

	struct share *shares;
	struct link_stake stakes[RIG_JOBS]; /* the first is the rig's own */
	uint32_t stake_count;
	struct flow flows[RIG_FLOWS];
	uint32_t flow_count;
	const char *violation; /* the first broken promise */
};

/* From the one argument: memory, io_uring, epoll or a fabric. Zero, or the status to exit with. */
int rig_choose_medium(int argc, char **argv, enum medium *medium);
/* `bytes` divided by LINK_SHRINK, which is for slow media. It slows the clock as well. */
uint64_t rig_scaled(uint64_t bytes);

/* NULL if the medium is io_uring and the kernel refuses it. */
struct rig *rig_new(enum medium medium, uint64_t seed, uint64_t bits_per_s);
/* Makes sides[0] a link to itself. */
void rig_loop(struct rig *rig);
void rig_free(struct rig *rig);
/* A connected pair of loopback TCP sockets. */
void rig_socket_pair(int fds[2]);

/* One round. Simulated time jumps to the next thing that is due. */
void rig_step(struct rig *rig);
/* Real time is skipped, not waited for. */
void rig_skip(struct rig *rig, uint64_t delay_ns);
/* Steps until every message is acknowledged and every flow has ended. */
void rig_finish(struct rig *rig);
/* Checks that nothing has landed in a buffer since its `done`. */
void rig_check_buffers(struct rig *rig);
/* Over a real network every kind is a cut at whatever point the stream has reached. */
bool rig_cut(struct rig *rig, enum memory_cut kind);

/* Messages of random lengths up to `longest`, sent as the link has room. */
void rig_send(struct side *from, uint32_t count, size_t longest);
/* Offers a source and starts receiving it. A null stake is the rig's own. */
struct flow *rig_transfer(struct side *from, uint64_t bytes, struct link_stake *stake);
struct link_stake *rig_job(struct rig *rig, const char *name, uint32_t weight);
/* A transfer that the link may push, and whose receive waits for rig_fetch(). */
struct flow *rig_offer(struct side *from, uint64_t bytes);
void rig_fetch(struct flow *flow);
void rig_cancel_source(struct flow *flow);
void rig_cancel_receive(struct flow *flow);
struct link_stats rig_stats(const struct side *side);

#define RIG_MAX_STEPS 20000000

/* Gives up, with a violation, rather than hang. */
#define RIG_UNTIL(rig, condition)                                              \
	for (uint32_t steps = 0; !(rig)->violation && !(condition); steps++) { \
		if (steps == RIG_MAX_STEPS)                                    \
			(rig)->violation = "never: " #condition;               \
		rig_step(rig);                                                 \
	}
