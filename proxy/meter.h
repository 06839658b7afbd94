/* What a job is entitled to, and what its tenant has used on all proxy threads together. */
#pragma once

#include <stdatomic.h>

#include "base/text.h"
#include "base/util.h"

enum share_resource {
	SHARE_SEND,    /* payload bytes sent to other sites */
	SHARE_RECEIVE, /* and received from them */
	SHARE_PROXY,   /* bytes copied or reduced by the thread itself */
	SHARE_RESOURCES,
};

/* Zeroed, it has no cap. The control thread may set the cap and read the counts at any time. */
struct meter {
	_Atomic uint64_t bits_per_s; /* the cap on sending, and that on receiving */
	_Atomic uint64_t served[SHARE_RESOURCES];
	_Atomic uint64_t paid_until_ns[SHARE_PROXY];
	char tenant[NAME_BYTES]; /* set before any site has the meter */
};

/* A debt is time at the old rate, and would hold the tenant to that rate until it was paid. */
static inline void meter_set_cap(struct meter *meter, uint64_t bits_per_s)
{
	if (atomic_exchange(&meter->bits_per_s, bits_per_s) == bits_per_s)
		return;
	atomic_store(&meter->paid_until_ns[SHARE_SEND], 0);
	atomic_store(&meter->paid_until_ns[SHARE_RECEIVE], 0);
}

struct share_terms {
	uint64_t tenant; /* any number that tells tenants apart */
	uint32_t tenant_weight, job_weight;
	const char *job;
	struct meter *meter; /* the tenant's, or NULL; it outlives the sites that have it */
	bool is_background;  /* the tenant gets little more than the others leave */
};
