/* A call's arguments as rail.h takes them, and the check that turns them into a call. */
#pragma once

#include "libclient/request.h"

/* Those that the kind does not have are zero. */
struct arguments {
	enum operation_kind kind;
	const void *send;
	void *recv;
	uint64_t count;
	rail_type type;
	rail_op op;
	int root, peer;
	uint64_t tag;
	const struct block_sides *blocks;
};

int operation_describe(const struct rail_comm *comm, const struct arguments *args,
		       const rail_options *options, struct call *call);
