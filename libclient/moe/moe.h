/* A rank's dispatcher and its routings. One thread at a time. */
#pragma once

#include <railyard/moe.h>
#include <railyard/rma.h>

#include "base/list.h"
#include "gpu/kernels/moe/arguments.h"
#include "gpu/memory.h"
#include "plan/topology.h"

/* Runs kernels in the order given. A kernel's own failure is left in its moe_state. */
struct moe_launcher {
	void (*launch)(void *context, enum moe_kernel kernel,
		       const struct moe_arguments *arguments);
	void *context;
};

struct rail_moe {
	uint32_t generation;
	rail_comm *comm;
	rail_rma *rma;
	struct moe_launcher launcher;
	struct moe_arguments common; /* all but the domain, the routing and the call */
	void *memory;		     /* behind common's state, tables and scratch */
	struct moe_gpu *gpu;	     /* NULL on the host */
	struct list routings;
	struct list spare_routings; /* destroyed, though queued kernels may still use them */
};

struct rail_moe_routing {
	struct rail_moe *moe;
	struct list in_moe;
	struct moe_routing arrays;
	void *memory;
	struct gpu_memory on_gpu;
	bool is_made;
	uint32_t tokens; /* this rank's */
};

int moe_check(const struct rail_moe *moe);

/* calls.c. Fails the communicator if a moe_state's `trouble` is one that only this rank knows of.
 */
void moe_raise_trouble(const struct rail_moe *moe, uint64_t trouble);

/* layout.c */
void moe_lay_out(struct moe_arguments *common, const rail_moe_options *options,
		 const struct topology *topology, uint32_t rank);
uint64_t moe_window_bytes(const struct moe_layout *layout);
/* Each points its arrays into `memory` and returns their size. NULL asks for the size alone. */
size_t moe_place_common(struct moe_arguments *common, void *memory);
size_t moe_place_routing(struct moe_routing *routing, const struct moe_shape *shape, void *memory);
/* Fills in the tables and the flags, once they have memory. */
void moe_start(const struct moe_arguments *common, const struct topology *topology);

/* launch.c. The context is the domain. */
void moe_launch_here(void *context, enum moe_kernel kernel, const struct moe_arguments *arguments);
