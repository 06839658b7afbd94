/* Finding out why an operation waits. */
#pragma once

#include "proxy/engine/wire.h"

#define INQUIRY_ANSWER_NS UINT64_C(600000000)

struct engine_diagnosis;
struct hosted;

/* The members of one site that an operation waits for, and what is known of the first. */
struct culprits {
	uint64_t members;
	uint64_t posted; /* its last collective */
	uint32_t pid;
};

/* Other sites' inquiries about one collective. */
struct hearsay {
	uint64_t sequence;
	uint64_t asked_ns, heard_ns; /* the latest query, and the latest finding */
	struct fault reason;
};

/* Why one member's operation makes no progress. */
struct inquiry {
	uint64_t serial;
	uint64_t posted_ns, deadline_ns, quiet_until_ns;
	bool expired;
	uint32_t member, message;
	int partner;   /* the rank at its other end, or ANY_SOURCE */
	uint32_t send; /* the message's send, if that is known */
	bool excused;  /* it is queueing behind transfers that move */
	uint64_t sequence;
	struct descriptor descriptor;
	uint32_t unanswered;
	struct culprits *absent, *stuck; /* by site */
	char awaits[AWAITS_BYTES];	 /* what holds up the lowest absent rank, or empty */
	uint32_t awaits_rank;
	uint32_t awaiting_site, awaited_site; /* the ends of the most suspect link */
	uint32_t suspicion, capped_site;
	uint32_t gpu_site, gpu; /* one whose GPU does not finish, or NO_SITE; and which GPU */
	struct cap_wait cap;	/* that of `capped_site` */
	uint64_t progress;	/* inquiry_progress() when it began */
	struct signature witnessed;
	int witness;	     /* the rank that posted it, or -1 */
	struct fault reason; /* the end of the verdict's sentence; code zero before there is one */
	uint64_t held_ns;    /* since when it has waited for its turn to ask; or zero */
	struct hearsay hearsay;
	struct list node;
};

/* Both accept a zeroed inquiry. */
int inquiry_init(struct hosted *hosted);
void inquiry_destroy(struct hosted *hosted);

/* diagnosis.c */
/* Whether a thread is blocked in an operation that has stalled. */
bool diagnose_is_blocked(struct hosted *hosted);
int diagnose_site(struct hosted *hosted, struct engine_diagnosis *diagnosis);

/* hearsay.c */
/* Whether the inquiry that has just begun asks nobody yet, since another site's may serve. */
bool hearsay_stands_in(struct hosted *hosted);
void hearsay_note_query(struct hosted *hosted, uint64_t sequence);
void hearsay_take(struct hosted *hosted, const struct finding_notice *finding);
void hearsay_spread(struct hosted *hosted);

/* inquiry.c */
void inquiry_reach_deadline(struct hosted *hosted);
void inquiry_take_complaints(struct hosted *hosted);
void inquiry_take_answer(struct hosted *hosted, uint32_t from, const struct answer_notice *answer);

/* survey.c */
/* Whether word of a message has yet to be put on the link to that site. */
bool survey_holds_envelopes(struct hosted *hosted, uint32_t for_site);
struct answer_notice survey_site(struct hosted *hosted, uint32_t asker,
				 const struct query_notice *query);
void survey_take_query(struct hosted *hosted, uint32_t from, const struct query_notice *query);

/* verdict.c */
/* The state of the message under inquiry; free once its entry has passed to another. */
uint32_t inquiry_message_state(struct hosted *hosted);
/* Changes whenever the operation under inquiry advances. */
uint64_t inquiry_progress(struct hosted *hosted);
void inquiry_conclude(struct hosted *hosted);
/* Ends the inquiry with a reason that was found already. */
void inquiry_adopt(struct hosted *hosted, const struct fault *reason);
/* The latest verdict as a sentence, if its operation has neither ended nor advanced since. */
bool inquiry_verdict(struct hosted *hosted, struct fault *verdict);
