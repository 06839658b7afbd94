/* Chooses the libfabric provider and domain for a rail, and knows what its endpoints cost. */
#pragma once

#include "proxy/transport/fabric.h"
#include "proxy/transport/ofi/library.h"

struct ofi_provider {
	struct fi_info *found; /* the list that `info` is in, for freeinfo */
	struct fi_info *info;
	/* The same at both ends of a connection: "efa", "efa-direct", "tcp;ofi_rxm" and so on. */
	char name[FABRIC_PROVIDER_BYTES];
	uint64_t pool_bytes; /* about what the provider itself pins for each endpoint */
	/* Bytes move only within this side's own calls, so ceasing to make them is a fence. */
	bool passive;
	/* With a shared receive queue, verbs mistakes a write's data for a message (1.17 to 2.6).
	 * So a write carries none, and its tag follows in a send, which cannot overtake it. */
	bool sends_tags;
	bool takes_dmabufs;
	bool may_call_cuda; /* for a write from a dma-buf, unless its endpoint is told not to */
};

/* -ENODEV if nothing fits. */
int ofi_provider_choose(const struct fabric_spec *spec, struct ofi_provider *provider,
			struct fault *fault);
