/* What one site's segment shows of its ranks' waits: the answer to ENGINE_DIAGNOSE. */
#pragma once

#include "base/fault.h"
#include "ipc/segment.h"
#include "plan/topology.h"

/* In place of a lap's time: the collective has a root, so its ranks need not end together. */
#define LAP_IS_ROOTED UINT32_MAX

#define UNAWAITED_SHOWN 8 /* of one rank's messages */

/* An operation that a thread is blocked in. It travels between daemons as it is. */
struct blockage {
	uint64_t waited_ns, stalled_ns; /* the second is the part since it last made progress */
	uint64_t sequence;		/* a collective's */
	uint64_t tag;			/* a message's */
	int32_t peer;			/* a message's other end or ANY_SOURCE; or the root */
	uint8_t kind;			/* enum operation_kind */
	uint8_t is_matched;		/* a message has found its other end */
	uint8_t is_one_of_many;		/* another operation's end would release the thread too */
	uint8_t is_unawaited;		/* no thread is: it only shows that a message is posted */
};

/* How far a rank has come. It travels too. */
struct standing {
	uint64_t posted, done; /* collectives */
	/* By sequence modulo LAPS_KEPT, for those up to `done`. Zero for a quick one. */
	uint32_t took_us[LAPS_KEPT];
	uint64_t period_us;  /* from one of them to the next, or zero if that is unknown */
	uint64_t gone_ns;    /* how long ago it departed */
	uint32_t departure;  /* enum departure_kind */
	uint32_t is_lagging; /* a run waits for it to stage its memory, or to leave a buffer */
	char awaits[AWAITS_BYTES]; /* what holds up work that it has posted, or empty */
};

struct rank_diagnosis {
	struct standing standing;
	uint32_t blockage_count;
	struct blockage blockages[BOARD_WAITS + UNAWAITED_SHOWN];
};

struct engine_diagnosis {
	struct fault failure;
	struct fault stall; /* the latest inquiry's verdict, if its operation still waits */
	bool is_throttled;  /* it waits for its tenant's rate cap */
	struct rank_diagnosis ranks[SITE_MAX_RANKS]; /* by member */
};

/* Of a member that has gone. Any thread may call it, for as long as the segment is mapped. */
void standing_read_departure(struct standing *standing, const struct member_area *area,
			     uint64_t now_ns);
