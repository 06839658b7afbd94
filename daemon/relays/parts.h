/* The messages about relays, covered by WIRE_VERSION, and the calls between this folder's files. */
#pragma once

#include "daemon/daemon.h"
#include "daemon/peers/search.h"
#include "daemon/relays/charter.h"

enum relay_message_kind {
	RELAY_ASK = 1, /* to any node: would it relay? */
	RELAY_STANCE,  /* excuse, room */
	RELAY_ENLIST,  /* site, term; the charter follows */
	RELAY_ANSWER,  /* site, term, excuse */
	RELAY_DISMISS, /* site, term */
	RELAY_FOUND,   /* site: it has been enlisted again; its card follows */
	RELAY_CHECK,   /* site: to a member, which says nothing if it still has the communicator */
	RELAY_LEFT,    /* site: the sender needs that relay no more */
	RELAY_SOUND,   /* site, term: to a relay, which says nothing if it has that post */
	RELAY_VACANT,  /* site, term */
};

/* A term numbers one relay's enlistments for one communicator. Those after the canvass's count up.
 */
#define CANVASS_TERM 1

struct relay_message {
	uint32_t kind;
	uint32_t term;
	uint64_t site; /* the key of the relay's */
	uint64_t room; /* in budget.relay_memory */
	uint32_t excuse;
	uint32_t reserved;
};

static inline uint64_t communicator_of(uint64_t site)
{
	return site & ~SITE_INDEX_MASK;
}

static inline uint32_t end_of(uint64_t site)
{
	return (uint32_t)(site & SITE_INDEX_MASK);
}

void relays_send(struct daemon *daemon, uint64_t node, struct relay_message message);
/* -ENOMEM, or zero. */
int relays_send_with(struct daemon *daemon, uint64_t node, struct relay_message message,
		     const void *body, size_t bytes);
/* Whether this node would take on relaying, if it had the room. */
enum excuse relays_own_excuse(const struct daemon *daemon);

/* ---- neighbours.c ---- */

struct neighbour {
	struct daemon *daemon;
	struct list node;
	char name[NAME_BYTES];
	struct seeker seeker;
	bool is_polled;	 /* an answer is awaited */
	bool was_sought; /* in this poll */
	/* It failed to answer, and has not spoken since. No join waits for it. */
	bool is_suspect;

	uint64_t peer; /* or zero */
	enum excuse excuse;
	uint64_t room;
};

/* NULL without memory. It lasts as long as the daemon. */
struct neighbour *neighbour_get(struct daemon *daemon, const char *name);
/* Asks it, unless that is under way. A review follows the answer, never within this call. */
void neighbour_poll(struct neighbour *neighbour);
/* By its latest answer, for work that takes so many bytes. */
enum excuse neighbour_excuse(const struct neighbour *neighbour, uint64_t bytes);
void neighbours_hear(struct daemon *daemon, uint64_t from, const struct relay_message *message);
void neighbours_peer_lost(struct daemon *daemon, uint64_t node);
void neighbours_free(struct daemon *daemon);

/* ---- duty.c ---- */

/* Zeroed is none. */
struct duty {
	struct daemon *daemon;
	struct list node;
	const struct charter *charter;
	uint64_t key; /* of its site */
	uint32_t thread;
	void *buffer;
	struct charge charge;
	struct list pins;
	struct relay_counts counts; /* as the proxy last said */
	bool has_resigned;
};

/* Charges and maps its buffer, and fills in that part of the spec. FAULT_LIMIT if over budget. */
int duty_begin(struct duty *duty, struct daemon *daemon, const struct charter *charter,
	       uint64_t key, uint32_t thread, uint64_t bytes, struct fault *fault);
void duty_describe(struct duty *duty, struct site_spec *spec);
/* `why` is a clause for the members. The site's release follows, if it is a relay's. */
void duty_resign(struct duty *duty, const char *why);
/* Once no proxy has its site. */
void duty_end(struct duty *duty);
void duties_refresh_counts(struct daemon *daemon);

static inline bool duty_is_members(const struct duty *duty)
{
	return end_of(duty->key) < duty->charter->wiring.members;
}

/* ---- tunings.c ---- */

/* As tuning_pack(). */
void tunings_pack(struct daemon *daemon, struct tuning *tuning, const struct topology *topology,
		  const struct wiring *wiring);
void tunings_free(struct daemon *daemon);

/* ---- canvass.c ---- */

void canvasses_review(struct daemon *daemon);
void canvass_take_answer(struct daemon *daemon, uint64_t from, const struct relay_message *answer);
void canvasses_free(struct daemon *daemon);

/* ---- posts.c ---- */

int posts_enlist(struct daemon *daemon, const struct node_card *from,
		 const struct relay_message *message, const void *charter, size_t bytes);
/* RELAY_DISMISS and RELAY_LEFT. */
void posts_let_go(struct daemon *daemon, uint64_t from, const struct relay_message *message);
void posts_hear_found(struct daemon *daemon, uint64_t from, uint64_t site,
		      const struct node_card *card);
void posts_peer_lost(struct daemon *daemon, uint64_t node);
void posts_check(struct daemon *daemon);
/* Ends the post that has this duty. */
void post_free(struct duty *duty);

/* ---- crew.c and steward.c ---- */

void crew_take_event(struct crew *crew, const struct engine_event *event);
/* This node's, unless it has failed; or NULL. */
struct crew *crew_find(const struct daemon *daemon, uint64_t communicator);
void crews_review(struct daemon *daemon);
void crews_take_answer(struct daemon *daemon, uint64_t from, const struct relay_message *answer);
void crews_hear_found(struct daemon *daemon, uint64_t from, uint64_t site,
		      const struct node_card *card);
void crews_peer_lost(struct daemon *daemon, uint64_t node);
void crews_hear_vacant(struct daemon *daemon, const struct relay_message *message);
void crews_ping(struct daemon *daemon);
