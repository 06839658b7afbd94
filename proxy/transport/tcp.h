/* The stream transport: all of one proxy thread's TCP and socketpair connections. */
#pragma once

#include "proxy/transport/poller.h"
#include "proxy/transport/transport.h"

struct tcp;

/* The last thing that happened on any connection, which hints at what will happen next. */
enum tcp_latest {
	TCP_RECEIVED,
	TCP_RECEIVED_PART, /* of a frame or a chunk */
	TCP_SENT,
};

int tcp_new(struct poller *poller, struct tcp **tcp);
/* Fences and frees every connection, with no upcalls. It runs the poller meanwhile. */
void tcp_free(struct tcp *tcp);

/* Makes a connection of one socket, or of the two ends of a pair. Takes them even on failure. */
int tcp_adopt(struct tcp *tcp, int read_fd, int write_fd, struct transport_conn **conn);

/* A bounded round, after each of the poller's. True if anything has moved since the last. */
bool tcp_poll(struct tcp *tcp, uint64_t now_ns);
enum tcp_latest tcp_latest(const struct tcp *tcp);
/* Before sleeping: leaves every connection to the poller. False if tcp_poll() has work. */
bool tcp_rest(struct tcp *tcp);
