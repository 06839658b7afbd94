/* A client's join, from its request to its answer: what ties membership to clients and sites. */
#pragma once

#include "daemon/clients/client.h"
#include "daemon/membership/membership.h"

/* Starts the daemon's membership, once it has its incarnation. */
void joins_init(struct daemon *daemon);
void join_start(struct client *client, uint32_t serial, const struct control_join *request);
/* These two give joins up. One whose site is prepared lingers until its verdict. */
void join_withdraw(struct client *client, const struct control_withdrawal *request);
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

/* A join that has been neither answered nor given up. */
struct pending_join {
	const struct application *application;
	uint64_t started_ns;
	uint64_t gatherer; /* its node; zero while it is sought */
	/* These two only while it is sought. */
	const struct address *address;
	const struct fault *setback;
};

void joins_visit(const struct client *client,
		 void (*visit)(void *context, const struct pending_join *join), void *context);
bool joins_pending(const struct client *client);
/* A gathering is seen by its uid, and by whoever may see one of its ranks on this node. */
bool join_is_visible(const struct daemon *daemon, const struct join_report *report,
		     const struct viewer *viewer);
