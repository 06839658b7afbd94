/* What a site asks the control thread for, to pack trees over the node's GPUs, and the answers. */
#pragma once

#include "plan/packing/wiring.h"
#include "proxy/device.h"

/* What each GPU has for the rounds of one packed run. */
#define GPU_PACKING_BYTES (16 * MIB)

enum gpu_need {
	GPU_NEED_WIRING,  /* for operations among `gpus` */
	GPU_NEED_LOAN,	  /* of the one GPU in `gpus`, as a relay */
	GPU_NEED_NO_MORE, /* that GPU's loan, which was recalled */
};

enum gpu_news_kind {
	GPU_NEWS_WIRING,
	GPU_NEWS_LENT, /* until the site needs it no more, or is released */
	GPU_NEWS_REFUSED,
	GPU_NEWS_RECALLED,
};

struct gpu_wiring {
	struct wiring wiring;		 /* zeroed if there is none; the members are in GPU order */
	uint8_t gpu_of[WIRING_MAX_ENDS]; /* by end */
};

struct gpu_news {
	enum gpu_news_kind kind;
	uint64_t gpus; /* as in the need */
	const struct gpu_wiring *wiring;
	char *buffer;	/* of GPU_PACKING_BYTES, on the GPU that is lent */
	uint64_t reach; /* the GPUs that can read it */
};
