/*
 * Clients' registered memory, and the sites that may use it. An allocation stays mapped, and
 * charged, until its owner has given it up and the last site has released it. Control thread.
 */
#pragma once

#include "daemon/clients/client.h"

struct exposure;
struct site_record;

/* Takes the descriptor out of `fds`, and sets the object's handle. */
int allocation_register(struct client *client, struct control_object *object,
			struct control_fds *fds, struct fault *fault);
/* Takes the descriptors. On success the request is answered later, once the memory is mapped. */
int allocation_register_device(struct client *client, uint32_t serial,
			       const struct control_device_memory *request, struct control_fds *fds,
			       struct fault *fault);
/* Answers ENGINE_EVENT_SCRATCH_WANTED, now or later. The site's first member is charged. */
void allocation_make_scratch(const struct site_record *site, uint32_t gpu, uint64_t bytes);
int allocation_unregister(struct client *client, const struct control_object *object,
			  struct fault *fault);
int allocation_expose(struct client *client, const struct control_object *object,
		      struct fault *fault);
/* Returns the descriptor of another member's allocation, and sets the object's length. */
int allocation_lend(struct client *client, struct control_object *object, struct fault *fault);
/* The client has gone. */
void allocations_abandon(struct client *client);

/* The proxy has let go: the token of ENGINE_EVENT_REGION_RELEASED. */
void exposure_released(struct exposure *exposure);
/* The same for all of a site's exposures. */
void exposures_released(struct list *exposures);
/* A link of its site, or a GPU, needs the allocation registered. */
void exposure_pin(struct exposure *exposure, bool for_gpus);

/* After the sites. Loading exposes even what was given up, for the work that still uses it. */
void allocations_keep(struct client *client, struct archive archive);
/* Withdraws that again, and answers what the last daemon had not. */
void allocations_resume(struct client *client);
