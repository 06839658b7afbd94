#include "daemon/tenants/registry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/tenants/match.h"
#include "daemon/tenants/tenants.h"

#define IDLE_TENANTS_KEPT 64
/* An automatic quota leaves this part of the node's budget to the other tenants. */
#define RESERVE_DIVISOR 4

static const char *const resources[QUOTAS] = {
	[QUOTA_CLIENTS] = "clients",
	[QUOTA_COMMUNICATORS] = "communicators",
	[QUOTA_MEMORY] = "bytes of memory",
	[QUOTA_PINNED] = "pinned bytes",
	[QUOTA_QPS] = "queue pairs",
	[QUOTA_SIGNALS] = "signal slots",
	[QUOTA_GPU_MEMORY] = "bytes of GPU memory",
	[QUOTA_DESCRIPTORS] = "descriptors",
};

/* ---- Terms ---- */

static uint64_t node_limit(const struct daemon *daemon, enum term quota)
{
	switch (quota) {
	case QUOTA_CLIENTS:
		return daemon->ledger.clients.limit;
	case QUOTA_COMMUNICATORS:
		return daemon->ledger.communicators.limit;
	case QUOTA_MEMORY:
		return daemon->ledger.memory.limit;
	case QUOTA_PINNED:
		return rails_pinnable_bytes(&daemon->rails);
	case QUOTA_SIGNALS:
		return daemon->ledger.signals.limit;
	case QUOTA_GPU_MEMORY:
		return daemon->ledger.gpu_memory.limit;
	case QUOTA_DESCRIPTORS:
		return descriptors_for_jobs();
	default:
		return UNLIMITED;
	}
}

/* Whoever could stop the daemon gains nothing from being held back by it. */
static bool is_the_daemons_user(const struct tenant *tenant)
{
	char own[NAME_BYTES];

	snprintf(own, sizeof(own), UID_TENANT_PREFIX "%u", geteuid());
	return !strcmp(tenant->name, own) || !strcmp(tenant->name, UID_TENANT_PREFIX "0");
}

static uint64_t automatic_quota(const struct tenants *tenants, const struct tenant *tenant,
				enum term quota)
{
	uint64_t limit = node_limit(tenants->daemon, quota);

	if (limit == UNLIMITED || limit < 2 || is_the_daemons_user(tenant))
		return UNLIMITED;
	return limit - div_round_up(limit, RESERVE_DIVISOR);
}

static void word_setting(struct tenant *tenant, enum term quota, bool is_automatic)
{
	const char *key = term_key(quota);
	char *setting = tenant->wording[quota].setting;

	if (!is_automatic)
		snprintf(setting, QUOTA_TEXT_BYTES, "tenant.%s.%s", tenant->name, key);
	else if (quota == QUOTA_DESCRIPTORS)
		snprintf(setting, QUOTA_TEXT_BYTES,
			 "tenant.%s.%s, or make fewer and larger allocations", tenant->name, key);
	else
		snprintf(setting, QUOTA_TEXT_BYTES,
			 "tenant.%s.%s, which is three quarters of budget.%s", tenant->name, key,
			 key);
}

static void set_terms(const struct tenants *tenants, struct tenant *tenant)
{
	uint64_t terms[TERMS];

	tenant_terms(&tenants->in_force.tenants, tenant->name, terms);
	tenant->weight = (uint32_t)terms[TERM_WEIGHT];
	meter_set_cap(&tenant->meter, terms[TERM_RATE]);
	for (enum term quota = 0; quota < QUOTAS; quota++) {
		bool is_automatic = terms[quota] == QUOTA_AUTO;

		tenant->quotas[quota].limit =
			is_automatic ? automatic_quota(tenants, tenant, quota) : terms[quota];
		word_setting(tenant, quota, is_automatic);
	}
}

/* ---- Coming and going ---- */

struct tenant *tenant_get(struct tenants *tenants, const char *name)
{
	struct tenant *added;

	list_for_each(tenant, &tenants->all, struct tenant, node)
		if (!strcmp(tenant->name, name))
			return tenant;
	added = calloc(1, sizeof(*added));
	if (!added)
		return NULL;
	added->number = ++tenants->last_number;
	text_copy(added->name, sizeof(added->name), name);
	text_copy(added->meter.tenant, sizeof(added->meter.tenant), name);
	list_init(&added->tenancies);
	for (int quota = 0; quota < QUOTAS; quota++) {
		snprintf(added->wording[quota].resource, QUOTA_TEXT_BYTES, "%s of tenant %s",
			 resources[quota], name);
		budget_init(&added->quotas[quota], added->wording[quota].resource,
			    added->wording[quota].setting, 0);
	}
	set_terms(tenants, added);
	list_append(&tenants->all, &added->node);
	return added;
}

/* A section that is one tenant is shown whether or not it has clients. */
static bool is_standing(const struct tenant_section *section)
{
	return section && !section->split && strcmp(section->name, DEFAULT_SECTION) != 0;
}

/* One that never had a client has no counts to keep. */
static bool is_worth_keeping(const struct tenants *tenants, const struct tenant *tenant)
{
	size_t later = 0;

	if (!list_empty(&tenant->tenancies) ||
	    is_standing(tenant_section_find(&tenants->in_force.tenants, tenant->name)))
		return true;
	list_for_each(other, &tenants->all, struct tenant, node)
		later += list_empty(&other->tenancies) &&
			 other->idle_since_ns > tenant->idle_since_ns;
	return tenant->idle_since_ns && later < IDLE_TENANTS_KEPT;
}

void tenants_trim(struct tenants *tenants)
{
	list_for_each(tenant, &tenants->all, struct tenant, node)
		tenant->is_kept = is_worth_keeping(tenants, tenant);
	list_for_each_safe(tenant, &tenants->all, struct tenant, node) {
		if (!tenant->is_kept) {
			list_remove(&tenant->node);
			free(tenant);
		}
	}
}

/* ---- New settings ---- */

/* A process whose cgroup is not known stays where it was admitted. */
static void match_again(struct tenants *tenants, struct tenancy *tenancy)
{
	struct match match = match_identity(&tenants->in_force.tenants, &tenancy->identity);
	struct tenant *tenant = match.is_in_doubt ? NULL : tenant_get(tenants, match.tenant);

	if (!tenant)
		log_warning("%s stays in tenant %s: it could not be matched again",
			    tenancy->holder.name, tenancy->tenant->name);
	else if (tenant != tenancy->tenant)
		tenancy_move(tenancy, tenant);
}

void tenants_apply(struct tenants *tenants)
{
	const struct config *config = &tenants->in_force;
	struct daemon *daemon = tenants->daemon;

	daemon->ledger.clients.limit = config->max_clients;
	daemon->ledger.communicators.limit = config->max_communicators;
	daemon->ledger.memory.limit = config->max_memory_bytes;
	daemon->ledger.relay_memory.limit = config->max_relay_bytes;
	daemon->ledger.signals.limit = config->max_signals;
	daemon->ledger.gpu_memory.limit = config->max_gpu_bytes ? config->max_gpu_bytes : UNLIMITED;
	for (uint32_t i = 0; i < config->tenants.count; i++)
		if (is_standing(&config->tenants.all[i]))
			tenant_get(tenants, config->tenants.all[i].name);
	list_for_each(tenant, &tenants->all, struct tenant, node) {
		set_terms(tenants, tenant);
		list_for_each_safe(tenancy, &tenant->tenancies, struct tenancy, node)
			match_again(tenants, tenancy);
	}
	/* Before any tenant is freed: a site has its meter until it is given another. */
	site_records_renew_terms(daemon);
	tenants_trim(tenants);
}

int tenants_start(struct daemon *daemon, struct fault *fault)
{
	struct tenants *tenants = calloc(1, sizeof(*tenants));

	if (!tenants)
		return system_fault(fault, -ENOMEM, "keep its tenants");
	tenants->daemon = daemon;
	tenants->loaded = tenants->in_force = *daemon->config;
	list_init(&tenants->all);
	budget_init(&daemon->ledger.signals, resources[QUOTA_SIGNALS], "budget.signals", 0);
	budget_init(&daemon->ledger.gpu_memory, resources[QUOTA_GPU_MEMORY], "budget.gpu_memory",
		    0);
	daemon->tenants = tenants;
	return 0;
}

void tenants_open(struct daemon *daemon)
{
	rails_set_budgets(&daemon->rails, &daemon->tenants->in_force);
	tenants_apply(daemon->tenants);
}

void tenants_stop(struct daemon *daemon)
{
	struct tenants *tenants = daemon->tenants;

	if (!tenants)
		return;
	watch_close(&tenants->load_done);
	worker_free(tenants->loader);
	list_for_each_safe(tenant, &tenants->all, struct tenant, node)
		free(tenant);
	free(tenants);
	daemon->tenants = NULL;
}
