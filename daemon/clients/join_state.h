/* Private to join.c and join_keep.c. */
#pragma once

#include "daemon/clients/join.h"
#include "daemon/peers/search.h"

struct join {
	struct client *client;
	struct list node;
	struct allotment charge; /* for the socket with which it may seek */
	uint32_t serial;
	uint64_t started_ns, deadline_ns;
	struct seeker seeker;	    /* first, while the gathering daemon is being found */
	struct applicant applicant; /* then */
	bool applied;
	bool withdrawn; /* and so answered already */
};

/* Among the client's joins, and otherwise zeroed. NULL if there is no memory. */
struct join *join_new(struct client *client);
void join_free(struct join *join);
/* What its seeker calls. */
void join_on_found(struct seeker *seeker, const struct node_card *gatherer,
		   const struct fault *fault);
