/* The daemon's side of a run whose buffers are in device memory. */
#pragma once

#include "ipc/run.h"
#include "proxy/engine/device/device.h"

struct engine_command;

#define ON_HOST (-1)

/* Where a ref is in one round. */
struct spot {
	char *address;
	int gpu; /* or ON_HOST */
};

/* Some steps of one round, which are spread over the GPUs and end together. */
struct device_batch {
	struct device_run *owner;
	struct stretch *stretch; /* whose plan has the steps, or NULL for the run's own */
	const struct step *steps;
	uint32_t step_count, round;
	enum phase phase;
	uint32_t parts; /* that have not ended; zero while it is idle */
	bool is_spoilt; /* one of them never ran */
	void (*done)(struct device_batch *batch);
};

/* Zeroed is idle. */
struct device_run {
	struct hosted *hosted;
	struct run *run;
	bool is_bound, is_prepared;
	bool is_unpacked;	 /* the rest of it follows the ordinary plan */
	enum device_route route; /* ROUTE_NONE until it is chosen */
	uint32_t busy;		 /* batches */
	uint64_t gpus;
	uint8_t input_gpu[SITE_MAX_RANKS], output_gpu[SITE_MAX_RANKS]; /* by party */
	/* The GPU of each party that has device memory. They take the rounds in turn. */
	uint8_t turns[SITE_MAX_RANKS];
	uint32_t turn_count;
	struct device_batch *claims; /* by phase and round; allocated on first use */
};

/* runs.c */
void device_run_begin(struct device_run *on_device, struct hosted *hosted, struct run *run);
void device_run_destroy(struct device_run *on_device);
/* In place of run_bind(). It also checks that the GPUs reach each other. */
bool device_run_bind(struct device_run *on_device);
/* Binds it, and gets all else that it needs. Until then the site is heated with each answer. */
bool device_run_prepare(struct device_run *on_device);
/* Of a bound run. True if `visit` was for all. */
bool device_run_visit_regions(struct device_run *on_device,
			      bool (*visit)(struct device_run *, const struct region *));
/* Claims every round that is ready. True if there was any. */
bool device_run_claim(struct device_run *on_device);

/* steps.c */
/* For a step that has so many `bytes` in this round. */
struct spot device_run_locate(const struct device_run *on_device, struct ref ref, uint32_t round,
			      uint64_t bytes);
/* Within a hold. True if the steps are done already; otherwise `done` follows, within a hold. */
bool device_batch_start(struct device_batch *batch);
void device_parts_free(struct device_queues *queues);

/* routes.c */
/* False while it waits for an answer. */
bool device_run_choose_route(struct device_run *on_device);
/* Whether a direct run's scratch on the GPUs is there. */
bool device_run_has_scratch(const struct device_run *on_device);
int device_take_scratch_refusal(struct hosted *hosted, const struct engine_command *command);
