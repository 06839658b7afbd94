/*
 * Large operations within a node whose GPUs' links are uneven, split among trees
 * (plan/packed/gpus.h).
 *
 * Ranks count the rounds of the ordinary plan. A *stretch* does some of those with a packed plan.
 * It ends with the operation, or early on the edge of an ordinary round when a relay is recalled or
 * the daemon is replaced. Scratch then holds nothing that is needed, so none of this is handed
 * over.
 */
#pragma once

#include "plan/packed/gpus.h"
#include "proxy/engine/device/news.h"
#include "proxy/engine/device/runs.h"

#define CHARTS_KEPT 16
#define FORESTS_KEPT 4

/* The wiring for one set of GPUs, and the latest forests over it. */
struct chart {
	uint64_t gpus;
	struct gpu_wiring map;
	uint32_t forests_made;
	struct charted_forest {
		struct flow flow;
		bool is_worthwhile;
		struct forest forest;
	} forests[FORESTS_KEPT];
};

struct gpu_loan {
	char *buffer; /* NULL unless the GPU is lent */
	uint64_t reach;
};

struct stretch_round {
	struct device_batch batch;
	uint32_t stage;
	bool has_ended;
};

/* A site runs one stretch at a time, since it has one buffer on each GPU. */
struct stretch {
	struct device_run *owner; /* NULL while there is none */
	struct gpu_plan plan;
	struct gpu_request request; /* these two gave the plan */
	struct forest forest;
	uint8_t gpu_of[WIRING_MAX_ENDS];
	char *scratch[WIRING_MAX_ENDS];
	uint32_t neighbours[WIRING_MAX_ENDS]; /* in any tree */
	uint64_t relays;		      /* GPUs */
	uint64_t start, bytes;		      /* where it is in the buffers */
	uint32_t begun, ended;		      /* rounds of its plan */
	uint32_t published;		      /* rounds of the ordinary plan */
	struct stretch_round rounds[PLAN_MAX_DEPTH];
};

/* Allocated when a site first has an operation that may be packed. */
struct gpu_packing {
	uint32_t epoch; /* of the links, when the charts were asked for */
	bool awaits_chart;
	uint32_t charts_made;
	struct chart *charts[CHARTS_KEPT];
	uint64_t asked, refused, recalled; /* GPUs */
	uint64_t refused_ns;
	struct gpu_loan loans[DEVICE_MOST_GPUS];
	uint64_t reach[DEVICE_MOST_GPUS]; /* while one is chosen: of all its memory on each GPU */
	struct stretch stretch;
};

enum packing_choice {
	PACKING_WAITS, /* the site is heated when that is worth another try */
	PACKING_DECLINED,
	PACKING_READY,
};

/* charts.c */
/* NULL without memory. */
struct gpu_packing *packing_open(struct hosted *hosted);
void packing_free(struct gpu_packing *packing);
/* Sets `chart` if it is ready. */
enum packing_choice packing_find_chart(struct hosted *hosted, uint64_t gpus, struct chart **chart);
/* NULL if the ordinary plan is as good. */
const struct forest *chart_forest(struct chart *chart, const struct gpu_request *request,
				  uint32_t unavailable);
/* Whether it is lent. If not, it has been asked for. */
bool packing_borrow(struct hosted *hosted, uint32_t gpu);
/* Gives back the recalled loans that no stretch uses. */
void packing_return_loans(struct hosted *hosted);

/* packing.c */
/* Chooses for the rounds that are left of a prepared run, and begins their stretch if it is ready.
 */
enum packing_choice packing_begin(struct device_run *on_device);

/* stretch.c */
/* Within a hold. All but `bytes` and the counts of its own rounds is filled in. */
void stretch_start(struct stretch *stretch);
uint64_t stretch_step_bytes(const struct stretch *stretch, const struct step *step, uint32_t round);
struct spot stretch_locate(const struct stretch *stretch, struct ref ref, uint32_t round);
uint8_t stretch_lane(const struct stretch *stretch, const struct step *step);
