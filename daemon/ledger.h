/* What the daemon has granted, and what it has turned away. Control thread. */
#pragma once

#include "base/budget.h"

struct ledger {
	struct budget clients, communicators, memory;
	struct budget qps; /* a TCP link costs none */

	uint64_t strays; /* connections dropped for silence or junk */
	uint64_t auth_failures;
	uint64_t joins_refused; /* of this node's ranks */
};
