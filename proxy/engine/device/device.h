/*
 * The engine's work on GPUs. It waits in the daemon, where jobs take turns by their shares, and
 * only a little of it is on a GPU at a time.
 */
#pragma once

#include "base/list.h"
#include "proxy/device.h"
#include "proxy/engine/report.h"

struct engine;
struct gpu_news;
struct hosted;
struct peer_site;
struct region;

/* A site's works for one queue are issued, and end, in the order in which they were submitted,
 * except that relayed ones let all others pass. */
struct device_work {
	struct device_queue_id queue;
	uint64_t bytes;	 /* read and written: what the job is charged */
	uint32_t calls;	 /* copies and folds, if there are several */
	bool is_relayed; /* its GPU has none of the operation's buffers */
	/* When its turn has come: puts copies and folds on `queue`. An error fails the site. */
	int (*issue)(struct device_work *work, struct device *device, struct fault *fault);
	/* Called once, when the GPU has let go, and never within device_submit(). Unless `ran`, the
	 * site has failed or is closing. It may submit, and free or reuse the struct. */
	void (*done)(struct device_work *work, bool ran);

	/* The queue's own. */
	struct hosted *hosted;
	struct list in_queue, in_site;
	uint64_t serial;
	uint32_t ticket;
};

struct device_queue {
	struct device_queue_id id;
	struct list waiting, issued;
	struct list in_active;
	uint32_t issued_count, issued_calls, last_ticket;
	uint64_t issued_bytes;
	uint64_t moved_ns, checked_ns;
};

/* In the engine. */
struct device_queues {
	struct device_queue all[DEVICE_MOST_GPUS][DEVICE_MOST_LANES];
	struct list active;
	struct list spare_parts, busy_parts; /* steps.c's */
};

/* In each hosted site. */
struct device_site {
	struct share *share;
	struct list works; /* oldest first */
	uint64_t last_serial;
	uint64_t unflushed;	/* GPUs */
	uint64_t scratch_asked; /* GPUs */
	struct region *scratch[DEVICE_MOST_GPUS];
	struct fault scratch_refusal;
	struct gpu_packing *packing; /* or NULL */
	enum device_route route;     /* of its latest bulk transfer */
	char why_staged[WHY_STAGED_BYTES];
};

/* queues.c */
void device_queues_init(struct device_queues *queues);
/*
 * The caller is within a hold, and the work keeps one until its `done` has returned. The site is
 * heated then. No region that is withdrawn after this call is released before that.
 */
void device_submit(struct hosted *hosted, struct device_work *work);
/* Whether a work that was submitted no later than the one with this serial has yet to end. */
bool device_is_behind(const struct hosted *hosted, uint64_t serial);
/* The GPU that has long kept the site's oldest work waiting, or -1. */
int device_awaited_gpu(const struct hosted *hosted);
/* Fails the site with FAULT_DEVICE. */
void device_fail(struct hosted *hosted, uint32_t gpu, const struct fault *cause);
bool devices_progress(struct engine *engine);
uint64_t devices_deadline(const struct engine *engine);
/* Runs the queues down for a handover. True once no work is left of a site that lives. With
 * `insist`, such sites are failed: their work ends with this process. */
bool devices_drain(struct engine *engine, bool insist);
/* Only when the engine goes. Calls nobody. */
void device_forget(struct hosted *hosted);

/* charts.c */
int device_take_news(struct hosted *hosted, const struct gpu_news *news);

/* routes.c */
enum device_access {
	ACCESS_UNKNOWN, /* it has been asked for, and the site is heated when the answer comes */
	ACCESS_DIRECT,	/* pins_cover() will succeed for any part of it */
	ACCESS_STAGED,
};

/* Whether the link to a peer can move a device region with no copy. It records the site's route. */
enum device_access device_nic_access(struct hosted *hosted, const struct peer_site *peer,
				     const struct region *region);
/* Asks for the site's own scratch on a GPU, once. False if that has been refused. */
bool device_ask_for_scratch(struct hosted *hosted, uint32_t gpu);
/* A link has written to this GPU's memory. Nothing may use or announce that before a flush. */
void device_note_landing(struct hosted *hosted, uint32_t gpu);
/* Free unless something has landed. False if it has failed the site. */
bool device_flush(struct hosted *hosted);
