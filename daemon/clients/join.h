/* A client's join, from its request to its answer: what ties membership to clients and sites. */
#pragma once

#include "daemon/clients/client.h"

/* Unanswered at once. Their answers must fit the socket's buffer together. */
#define MAX_CLIENT_JOINS 256

/* Starts the daemon's membership, once it has its incarnation. */
void joins_init(struct daemon *daemon);
void join_start(struct client *client, uint32_t serial, const struct control_join *request);
/* The client has gone. A join whose site is prepared lingers until its verdict. */
void joins_abandon(struct client *client);

/* A join that has not found the daemon where its ranks meet. */
struct seeking_report {
	const char *name;
	uint32_t rank, size;
	const struct address *address;
	const struct fault *setback; /* code zero until a probe has failed */
};

void joins_report_seeking(const struct client *client,
			  void (*visit)(void *context, const struct seeking_report *report),
			  void *context);
