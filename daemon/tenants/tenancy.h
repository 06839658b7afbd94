/*
 * A client's or a lease's place in its tenant. All that it takes is charged through here, and
 * follows it when new settings give it another tenant. Control thread.
 */
#pragma once

#include "base/budget.h"
#include "daemon/config_tenants.h"
#include "daemon/status/journal.h"
#include "daemon/tenants/identity.h"
#include "proxy/meter.h"

struct tenancy {
	struct list node;
	struct tenant *tenant; /* NULL until it is open */
	struct holder holder;
	struct identity identity;
	const char *job;
};

/* A receipt from one of the node's budgets and from the tenant's quota. */
struct allotment {
	struct charge node, quota;
	struct charge descriptors; /* the tenant's, that the daemon holds for this */
};

/* Finds the tenant of the process at the other end of `socket`. The tenancy keeps `job` and
 * `holder`, not copies. tenancy_close() follows even a failure, once all is refunded. */
int tenancy_open(struct tenancy *tenancy, struct daemon *daemon, int socket, const char *job,
		 const char *holder, struct fault *fault);
void tenancy_close(struct tenancy *tenancy, struct daemon *daemon);
void tenancy_move(struct tenancy *tenancy, struct tenant *to);
/* Loading takes the place of tenancy_open(). */
void tenancy_keep(struct tenancy *tenancy, struct daemon *daemon, const char *job,
		  const char *holder, struct archive archive);

/* Who will read a refusal. One that reaches other sites may reach other tenants, and names no job.
 */
enum audience {
	AUDIENCE_OWN_TENANT,
	AUDIENCE_ANYONE,
};

/* Both or neither. `budget` is NULL where the caller charges the node by itself. */
int allotment_take(struct allotment *allotment, const struct tenancy *tenancy, enum term quota,
		   struct budget *budget, uint64_t amount, enum audience audience,
		   struct fault *fault);
/* Takes what the last daemon had granted, whatever the limits are now. Fails through the archive.
 */
bool allotment_restore(struct allotment *allotment, const struct tenancy *tenancy, enum term quota,
		       struct budget *budget, uint64_t amount, struct archive archive);
void allotment_refund(struct allotment *allotment);

const struct budget *tenancy_quota(const struct tenancy *tenancy, enum term quota);
uint32_t tenancy_tenant_number(const struct tenancy *tenancy);
struct share_terms tenancy_terms(const struct tenancy *tenancy, uint32_t job_weight);
struct owner owner_of_tenancy(const struct tenancy *tenancy);
/* An entry about this tenancy, for the caller to finish and record. */
struct journal_entry tenancy_entry(const struct tenancy *tenancy, const char *kind);
/* Keeps a refusal, so that it can be explained after the job has exited. */
void tenancy_record_failure(const struct tenancy *tenancy, struct daemon *daemon, const char *kind,
			    const struct fault *fault);
