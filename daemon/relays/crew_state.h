/* A crew, for the files that work on it. */
#pragma once

#include "daemon/relays/parts.h"

enum relay_state {
	RELAY_IS_ABSENT,
	RELAY_IS_POLLED, /* this and the next only at its steward */
	RELAY_IS_ASKED,
	RELAY_IS_SERVING,
};

#define ABSENCE_BYTES 192

struct crew_relay {
	enum relay_state state;
	uint32_t term;
	uint64_t asked;		     /* the node, while it is asked */
	uint64_t since_ns;	     /* when it began to serve */
	uint64_t retry_ns, delay_ns; /* while it is absent */
	char absence[ABSENCE_BYTES]; /* why it is not in use; or empty */
};

struct crew {
	struct site_record *site;
	struct list node;
	struct charter *charter;
	struct duty duty; /* for other members' sends, if this node passes them on */
	bool is_admitted; /* so every member has its site */
	bool has_failed;
	struct timer retry;
	struct site_node routes[WIRING_MAX_ENDS];  /* for the spec */
	struct crew_relay relays[WIRING_MAX_ENDS]; /* by end */
};

/* Gives the site a crew, with the charter copied and nothing else done. */
int crew_new(struct site_record *site, const void *charter, size_t bytes);
/* Takes a buffer for other members' sends, if it can. */
void crew_take_duty(struct crew *crew);
/* Sets the timer for the relays that this member is to enlist. */
void crew_plan(struct crew *crew);
/* What that timer calls. */
void crew_retry(struct timer *timer);
void crew_mark_absent(struct crew *crew, uint32_t end, const char *why);
/* Tells the engine where the relay is. False, with the relay absent, if there is no way to it. */
bool crew_take_up(struct crew *crew, uint32_t end, const struct node_card *card,
		  uint64_t introducer);
void crew_tell_found(const struct crew *crew, uint32_t end, uint64_t node);

static inline struct daemon *daemon_of(const struct crew *crew)
{
	return crew->site->daemon;
}

static inline uint32_t own_end(const struct crew *crew)
{
	return end_of(crew->site->key);
}

static inline bool is_steward(const struct crew *crew, uint32_t end)
{
	return charter_steward(crew->charter, end) == own_end(crew);
}

static inline struct relay_message message_about(const struct crew *crew, uint32_t end,
						 enum relay_message_kind kind)
{
	return (struct relay_message){
		.kind = kind,
		.term = crew->relays[end].term,
		.site = crew->charter->communicator + end,
	};
}

static inline bool has_relay(const struct crew *crew, uint32_t end)
{
	return crew && end >= crew->charter->wiring.members && end < crew->charter->wiring.ends;
}
