/* The processes that connect to client.sock: who they are, and when they are gone. Control thread.
 */
#pragma once

#include "base/budget.h"
#include "base/map.h"
#include "daemon/io/listener.h"
#include "daemon/tenants/tenancy.h"
#include "ipc/client_page.h"
#include "ipc/control.h"

struct daemon;

/* It outlives its connection for as long as a join, a site or an allocation refers to it. */
struct client {
	struct daemon *daemon;
	struct list node; /* among the attached */
	struct list in_departed;
	uint32_t references;
	bool is_held; /* by a handover that is loading, in place of its connection */

	uint64_t id; /* zero until it attaches */
	uint32_t uid, pid;
	uint32_t weight;
	bool weight_was_set; /* by railctl, in place of its own */
	char job[NAME_BYTES];
	char holder[HOLDER_BYTES]; /* what the ledger calls its job */
	struct tenancy tenancy;

	struct watch socket;
	struct watch process; /* a forked child can hold the socket open past the client's death */
	struct guest guest;
	struct allotment charge;
	bool deaf; /* it has gone, or an answer could not be sent */

	struct client_page *page;
	int page_fd, doorbell;
	int lifeline; /* -1 after a handover, until the client sends another */

	struct list joins, members;
	uint32_t join_count;

	struct list allocations;
	struct list given_up; /* allocations that a site has yet to release */
	struct map allocation_by_index;
	uint32_t last_handle;
	uint64_t memory_bytes, gpu_memory_bytes;
};

struct clients {
	struct listener listener;
	struct lobby lobby;
	struct list attached;
	struct list departed; /* gone, and still referred to */
	struct map by_id;
	uint64_t last_id;
	struct list leases;
	uint64_t last_lease_id;
};

void clients_init(struct daemon *daemon);
/* Takes the listening socket, even on failure. */
int clients_listen(struct daemon *daemon, int fd);
void clients_fini(struct daemon *daemon);

static inline bool clients_any(const struct clients *clients)
{
	return !list_empty(&clients->attached) || !list_empty(&clients->leases) ||
	       clients->lobby.count;
}

static inline struct client *client_ref(struct client *client)
{
	client->references++;
	return client;
}

void client_unref(struct client *client);
/* With one reference and no connection; NULL without memory. */
struct client *client_new(struct daemon *daemon);
/* Attached or departed; or NULL. */
struct client *client_find(const struct daemon *daemon, uint64_t id);
/* Its socket and its pidfd, for a handover. */
void client_keep_watches(struct client *client, struct archive archive);

/* Leaves the descriptors open. A client that does not read is dropped, on a later turn. */
void client_answer(struct client *client, const struct control_answer *answer,
		   const struct control_fds *fds);
