/* What daemons would plan for an operation, worked out with their own code. */
#pragma once

#include "plan/packing/forest.h"
#include "plan/signature.h"
#include "tools/topo/source.h"

/* As the command line has it. Lists are separated by commas, and NULL means the default. */
struct question {
	enum flow_kind kind;
	const char *nodes, *gpus, *ranks, *root, *target, *without;
	bool is_exact, has_no_relays;
	uint64_t bytes; /* zero for a large operation */
};

enum choice {
	CHOICE_PACKED,
	CHOICE_PINNED,
	/* The direct plan, and why. */
	CHOICE_UNIFORM,
	CHOICE_NO_GAIN,
	CHOICE_TOO_SMALL,
};

struct forecast {
	const struct cabling *cabling;
	struct cabling gpus;		/* which that is, if the members are GPUs */
	uint32_t ends[WIRING_MAX_ENDS]; /* the cabling's, for each of the wiring's */
	struct wiring wiring;
	struct flow flow;
	struct forest forest;
	enum choice choice;
	uint64_t bytes;
	uint64_t packed_from_bytes; /* zero if no size is */
};

/* Explains a failure on standard error; -EINVAL is a bad command line. forecast_clear() follows. */
int forecast_make(struct forecast *forecast, const struct source *source,
		  const struct question *question);
void forecast_clear(struct forecast *forecast);

static inline bool forecast_uses_trees(const struct forecast *forecast)
{
	return forecast->choice == CHOICE_PACKED || forecast->choice == CHOICE_PINNED;
}

enum operation_kind flow_operation(enum flow_kind kind);
/* The part of its rate that a link carries away from its end `side`, at the forest's rate. */
double forecast_link_load(const struct forecast *forecast, const struct wiring_link *link,
			  unsigned side);
