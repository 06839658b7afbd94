/* The tenants' part of a handover. Control thread. */
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "daemon/daemon.h"
#include "daemon/tenants/registry.h"
#include "daemon/tenants/tenants.h"

/* ---- What was set ---- */

static void keep_budget(struct archive archive, const char *name, uint64_t loaded,
			uint64_t *in_force)
{
	if (archive_is_loading(archive) || *in_force != loaded)
		archive_number(archive, name, in_force);
}

static void keep_budgets(struct tenants *tenants, struct archive archive)
{
	const struct config *loaded = &tenants->loaded;
	struct config *set = &tenants->in_force;

	keep_budget(archive, "clients", loaded->max_clients, &set->max_clients);
	keep_budget(archive, "communicators", loaded->max_communicators, &set->max_communicators);
	keep_budget(archive, "memory", loaded->max_memory_bytes, &set->max_memory_bytes);
	keep_budget(archive, "signals", loaded->max_signals, &set->max_signals);
	keep_budget(archive, "gpu_memory", loaded->max_gpu_bytes, &set->max_gpu_bytes);
	keep_budget(archive, "qps", loaded->max_qps, &set->max_qps);
	keep_budget(archive, "counters", loaded->max_counters, &set->max_counters);
	keep_budget(archive, "pinned", loaded->max_pinned_bytes, &set->max_pinned_bytes);
	keep_budget(archive, "relay_memory", loaded->max_relay_bytes, &set->max_relay_bytes);
	if (archive_is_loading(archive) || set->relay != loaded->relay)
		archive_number(archive, "relay", &set->relay);
}

static void save_terms(struct tenants *tenants, struct tenant_section *section,
		       struct archive archive)
{
	const struct tenant_section *loaded =
		tenant_section_find(&tenants->loaded.tenants, section->name);
	struct archive item = { 0 };

	for_each_bit(term, section->given) {
		if (loaded && loaded->given & BIT(term) &&
		    loaded->terms[term] == section->terms[term])
			continue;
		if (!item.file) {
			item = archive_append(archive, "terms");
			archive_text(item, "tenant", section->name, sizeof(section->name));
		}
		archive_number(archive_enter(archive_enter(item, "set"), term_key((enum term)term)),
			       "value", &section->terms[term]);
	}
}

static void load_terms(struct tenant_sections *sections, struct archive item)
{
	struct archive set = archive_enter(item, "set");
	uint32_t count = sections->count;
	struct tenant_section *section;
	char name[NAME_BYTES] = "";
	struct fault fault;

	archive_text(item, "tenant", name, sizeof(name));
	section = tenant_section_get(sections, name, &fault);
	if (!section || tenant_section_check(sections, section, &fault) < 0) {
		log_warning("what railctl set for tenant %s no longer applies: %s", name,
			    fault.text);
		sections->count = count;
		return;
	}
	for (enum term term = 0; term < TERMS; term++) {
		struct archive value = archive_enter(set, term_key(term));

		archive_number(value, "value", &section->terms[term]);
		if (archive_exists(value))
			section->given |= BIT(term);
	}
}

/* ---- Counts ---- */

static void keep_counts(struct archive archive, const char *name, _Atomic uint64_t *counts,
			size_t count)
{
	uint64_t values[SHARE_RESOURCES];

	for (size_t i = 0; i < count; i++)
		values[i] = counts[i];
	archive_numbers(archive, name, values, count);
	for (size_t i = 0; archive_is_loading(archive) && i < count; i++)
		counts[i] = values[i];
}

static void keep_tenant(struct tenant *tenant, struct archive archive)
{
	archive_number(archive, "number", &tenant->number);
	archive_number(archive, "idle_since_ns", &tenant->idle_since_ns);
	keep_counts(archive, "served", tenant->meter.served, SHARE_RESOURCES);
	keep_counts(archive, "paid_until_ns", tenant->meter.paid_until_ns, SHARE_PROXY);
}

static void save(struct tenants *tenants, struct archive archive)
{
	struct tenant_sections *sections = &tenants->in_force.tenants;

	for (uint32_t i = 0; i < sections->count; i++)
		save_terms(tenants, &sections->all[i], archive);
	list_for_each(tenant, &tenants->all, struct tenant, node) {
		struct archive item = archive_append(archive, "all");

		archive_text(item, "name", tenant->name, sizeof(tenant->name));
		keep_tenant(tenant, item);
	}
}

static void load(struct tenants *tenants, struct archive archive)
{
	/* The NICs' queues are made for as many as the config says. */
	if (tenants->in_force.max_qps > tenants->loaded.max_qps) {
		log_warning("budget.qps was set to %" PRIu64 ", and the config now allows %" PRIu64,
			    tenants->in_force.max_qps, tenants->loaded.max_qps);
		tenants->in_force.max_qps = tenants->loaded.max_qps;
	}
	archive_for_each(item, archive, "terms")
		load_terms(&tenants->in_force.tenants, item);
	archive_for_each(item, archive, "all") {
		char name[NAME_BYTES] = "";
		struct tenant *tenant;

		archive_text(item, "name", name, sizeof(name));
		tenant = tenant_get(tenants, name);
		if (tenant)
			keep_tenant(tenant, item);
		else
			archive_check(archive, -ENOMEM, "keep a tenant");
	}
}

void tenants_keep(struct daemon *daemon, struct archive archive)
{
	struct tenants *tenants = daemon->tenants;

	keep_budgets(tenants, archive_enter(archive, "budgets"));
	if (archive_is_loading(archive))
		load(tenants, archive);
	else
		save(tenants, archive);
	archive_number(archive, "last_number", &tenants->last_number);
}
