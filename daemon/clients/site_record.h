/*
 * The control thread's side of each site on this node: its segment, its members and its charge.
 * A record lives from the roster until the proxy releases the site.
 */
#pragma once

#include "daemon/clients/client.h"
#include "daemon/membership/membership.h"
#include "proxy/engine/engine.h"

enum member_state {
	MEMBER_PREPARED, /* its join awaits the verdict */
	MEMBER_ADMITTED,
	MEMBER_GONE,
};

struct member_record {
	struct site_record *site;
	struct client *client; /* kept, for its page, as long as the site */
	struct list node;      /* in the client's members, until it has gone */
	uint32_t rank;
	enum member_state state;
	struct list domains; /* their charges */
};

struct site_record {
	struct daemon *daemon;
	struct list node;
	uint64_t key;
	char name[NAME_BYTES];
	uint32_t size, site_count; /* of the whole communicator */
	uint32_t rail, thread;
	struct allotment charge; /* to its first member, whose terms it runs on too */

	void *segment;
	uint64_t segment_bytes;
	int segment_fd;

	uint64_t *nodes; /* by site */
	/* What the engine was told, and the next daemon's will be. */
	struct site_node *routes; /* by site */
	uint32_t *site_of;	  /* by rank */
	struct tuning tuning;
	struct share_terms terms;
	struct crew *crew; /* NULL without a wiring */

	struct site_watch watch; /* as the engine last said */

	struct list exposures;
	struct list pins; /* of the segment */
	uint32_t member_count;
	struct member_record members[];
};

struct site_records {
	struct list all;
	struct map by_key;
	size_t spanning; /* those whose communicator has other sites */
};

void site_records_init(struct daemon *daemon);
/* Once the proxies have stopped and the clients have gone. */
void site_records_fini(struct daemon *daemon);

/* Creates this node's sites for the roster, all or none. `clients` is by rank. */
int site_records_prepare(struct daemon *daemon, const struct roster *roster,
			 struct client *const *clients, struct fault *fault);
void site_records_discard(struct daemon *daemon, uint64_t communicator);
/* Asks for a sign of life from the nodes that the site watches. */
void site_record_watch(const struct site_record *site);
/* Tells the proxies of the sites whose terms have changed. */
void site_records_renew_terms(struct daemon *daemon);
/* After the clients. Loading gives each site to its proxy. */
void site_records_keep(struct daemon *daemon, struct archive archive);

/* An empty record among the daemon's, on `thread`; NULL without memory. */
struct site_record *site_record_new(struct daemon *daemon, uint32_t thread, uint32_t size,
				    uint32_t site_count, uint32_t member_count);
/* Makes the client the site's next member. */
struct member_record *site_record_seat(struct site_record *site, struct client *client,
				       uint32_t rank);
/* Gives a record that is complete to its proxy. */
int site_record_start(struct site_record *site);
/* The proxy has released the site. */
void site_record_free(struct site_record *site);

/* Fills in the way to a node that is known, for a site on `rail`. */
int site_route_find(const struct daemon *daemon, struct site_node *node, uint32_t rail,
		    struct fault *fault);

/* The client's place, as `rank`, in a communicator that has been prepared; or NULL. */
struct member_record *member_record_prepared(const struct client *client, uint64_t communicator,
					     uint32_t rank);
/* Answers the member's join. */
void member_record_admit(struct member_record *member, uint32_t serial);
void member_record_leave(struct member_record *member);
/* Fills in the command's site and member, and gives it to the site's proxy. */
int member_record_command(const struct member_record *member, struct engine_command *command);

/* The member that a request names, which must be the client itself; or NULL. */
struct member_record *member_record_of_client(const struct client *client,
					      const struct control_object *object,
					      struct fault *fault);
/* The same for any member, not yet gone, of a site that the client belongs to. */
struct member_record *member_record_beside_client(const struct client *client,
						  const struct control_object *object,
						  struct fault *fault);
