/* What the daemon has granted and turned away, but for each NIC's part. Control thread. */
#pragma once

#include "base/budget.h"

struct ledger {
	struct budget clients, communicators, memory, signals, gpu_memory, relay_memory;

	uint64_t strays; /* connections dropped for silence or junk */
	uint64_t auth_failures;
	uint64_t joins_refused; /* of this node's ranks */
};
