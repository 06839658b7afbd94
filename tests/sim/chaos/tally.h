/* What happened, over all seeds, so that a run shows that its faults met work. */
#pragma once

#include "base/util.h"

enum strike {
	STRIKE_CUT,
	STRIKE_CUT_MID_WRITE,
	STRIKE_CUT_BEFORE_ACK,
	STRIKE_BLACK_HOLE,
	STRIKE_MUTE,
	STRIKE_KILL_JOINING,
	STRIKE_KILL_RANK,
	STRIKE_ABORT,
	STRIKE_PAUSE,
	STRIKE_HANG,
	STRIKE_KILL_DAEMON,
	STRIKE_UPGRADE,
	STRIKE_LEASE,
	STRIKE_GPU,
	STRIKE_RELAY_LEAVES,
	STRIKE_RELAY_CUT_OFF,
	STRIKES,
};

enum tally_kind {
	TALLY_SEEDS,
	TALLY_JOBS_SPARED,
	TALLY_JOBS_SPARED_BESIDE_FAILURE,
	TALLY_JOBS_SURVIVED,
	TALLY_JOBS_FAILED,
	TALLY_JOINS_ADMITTED,
	TALLY_JOINS_REFUSED,
	TALLY_COLLECTIVES,
	TALLY_MESSAGES,
	TALLY_ONE_SIDED,
	TALLY_ON_DEVICE,
	TALLY_WIRED,
	TALLY_FAILED_RANK_DEAD,
	TALLY_FAILED_DAEMON_LOST,
	TALLY_FAILED_ABORTED,
	TALLY_FAILED_MISMATCH,
	TALLY_FAILED_TIMEOUT,
	TALLY_FAILED_LIMIT,
	TALLY_FAILED_DEVICE,
	TALLY_YIELDS,
	TALLY_RELAY_DROPS,
	TALLY_BYTES_RESENT,
	TALLY_KINDS,
};

struct tally {
	uint64_t counts[TALLY_KINDS];
	uint64_t strikes[STRIKES], strikes_amid_work[STRIKES];
};

extern struct tally *tally;

static inline void tally_add(enum tally_kind kind, uint64_t count)
{
	tally->counts[kind] += count;
}

/* A seed that is run alone tells its story, with the simulated time of each line. */
extern bool tells_story;
void tell(const char *format, ...) PRINTF_LIKE(1, 2);

void tally_strike(enum strike strike, bool is_amid_work);
/* Counts an operation or a join that ended with this error. */
void tally_failure(int code);
/* Returns whether everything has happened at least once. */
bool tally_print(void);
