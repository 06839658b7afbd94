/* One job's trace rings on this node: switches them on, drains them, and switches them off. */
#pragma once

#include "daemon/tenants/owner.h"
#include "daemon/trace/frames.h"

struct tap;

enum tap_state {
	TAP_RECORDING,
	TAP_IDLE,     /* the job has left this node, and all has been taken */
	TAP_FINISHED, /* it was stopped or gave up, and all has been taken */
};

/* What its node's clocks showed at one moment. */
struct tap_clock {
	uint64_t ticks, own_ns;
};

/* For the session on node `asker`. A job has one tap at most, since a ring has one reader. */
int tap_open(struct daemon *daemon, const struct owner *job, uint64_t asker, struct tap **tap,
	     struct fault *fault);
/* Members record no more; what they have recorded can still be taken. */
void tap_stop(struct tap *tap);
/* Accepts NULL. */
void tap_close(struct tap *tap);

/* Adds frames of about `most` bytes at most. With zero it takes nothing. */
enum tap_state tap_take(struct tap *tap, struct frames *frames, size_t most);
/* The next node, if any, that has ranks of the job's communicators and that the asker may not know.
 */
uint64_t tap_take_neighbour(struct tap *tap);

struct tap_clock tap_read_clock(void);
