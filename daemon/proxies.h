/* The proxy threads, as the control thread sees them. */
#pragma once

#include "daemon/rails/rails.h"

struct proxy_slot {
	struct proxies *proxies;
	struct proxy *proxy;
	struct device *device; /* the owner sets it before the start */
	struct watch events;
	uint32_t sites;
};

/* Zeroed is stopped. */
struct proxies {
	struct proxy_slot slots[MAX_PROXY_THREADS];
	uint32_t count;
	bool has_nudge;
	int nudge_fd;	   /* see struct proxy_config */
	bool start_parked; /* the owner sets it, if there is state to load */
	void (*on_event)(struct proxies *proxies, const struct engine_event *event);
};

/* proxies_stop() follows even a failure. */
int proxies_start(struct proxies *proxies, struct event_loop *loop, const struct config *config,
		  const struct rails *rails,
		  void (*on_event)(struct proxies *proxies, const struct engine_event *event),
		  struct fault *fault);
/* Afterwards no thread touches any client's memory, and commands yield -ESHUTDOWN. */
void proxies_stop(struct proxies *proxies);

/* Returns once every thread has begun another round. */
void proxies_ping(struct proxies *proxies);
/* As proxy_park(), and then takes all their events. proxies_unpark() follows even a failure. */
int proxies_park(struct proxies *proxies);
void proxies_unpark(struct proxies *proxies);
void proxies_keep(struct proxies *proxies, struct archive archive);

int proxies_command(struct proxies *proxies, uint32_t thread, const struct engine_command *command);
void proxies_command_all(struct proxies *proxies, const struct engine_command *command);

int proxies_watch_doorbell(struct proxies *proxies, uint64_t client, int eventfd);
void proxies_unwatch_doorbell(struct proxies *proxies, int eventfd);

uint32_t proxies_least_loaded(const struct proxies *proxies);
