/* An error with its explanation. Plain data, so it crosses sockets and shared memory as it is. */
#pragma once

#include <errno.h>

#include "base/util.h"

/* The codes that rail.h gives a meaning of their own. */
enum {
	FAULT_LIMIT = -EDQUOT,
	FAULT_MISMATCH = -EBADMSG,
	FAULT_RANK_DEAD = -EOWNERDEAD,
	FAULT_TIMEOUT = -ETIMEDOUT,
	FAULT_LINK = -ENOLINK,
	FAULT_DAEMON_LOST = -EHOSTDOWN,
	FAULT_ABORTED = -ECANCELED,
};

#define FAULT_TEXT_BYTES 508

struct fault {
	int32_t code; /* a negative errno; zero when there is no fault */
	char text[FAULT_TEXT_BYTES];
};

/* Returns `code`. Text that does not fit is cut. No argument may point into `fault`. */
int fault_set(struct fault *fault, int code, const char *format, ...) PRINTF_LIKE(3, 4);
void fault_append(struct fault *fault, const char *format, ...) PRINTF_LIKE(2, 3);
/* Appends "rank 3" or "ranks 3, 5"; past sixteen, the first of them "and 40 more". */
void fault_append_ranks(struct fault *fault, const uint32_t *ranks, size_t count);
/* Appends the text, with each rank that it names in that way replaced by `numbers[rank]`. */
void fault_append_renumbered(struct fault *fault, const char *text, const uint32_t *numbers,
			     size_t count);
/* Copies a fault that another process wrote: the result is negative, terminated and printable. */
int fault_import(struct fault *fault, const struct fault *foreign);
