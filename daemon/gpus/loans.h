/*
 * Lends idle GPUs to sites as relays. A loan is a buffer on the GPU, charged to
 * budget.relay_memory. It is not handed over: the site asks the next daemon again. Control thread.
 */
#pragma once

#include "proxy/engine/engine.h"

struct daemon;
struct site_record;

/* Answers ENGINE_EVENT_GPU_NEED, now or later. */
void loans_take_need(const struct site_record *site, const struct engine_event *event);
/* The proxy has released the site. */
void loans_end(const struct site_record *site);
/* Recalls those that may no longer be had. A GPU in `claimed` may have got a job of its own. */
void loans_review(struct daemon *daemon, uint64_t claimed);
uint64_t loans_bytes_on(const struct daemon *daemon, uint32_t gpu);
/* Once the proxies have stopped. */
void loans_fini(struct daemon *daemon);
