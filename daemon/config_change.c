#include "daemon/config_change.h"

#include <stdio.h>
#include <string.h>

#include "daemon/config_table.h"

static const struct tenant_section no_section;

static bool is_live(const struct setting *setting)
{
	return setting_is_in_section(setting, "budget") || !strcmp(setting->name, "link.relay");
}

static bool match_alike(const struct tenant_section *one, const struct tenant_section *other)
{
	return !memcmp(&one->uids, &other->uids, sizeof(one->uids)) &&
	       !memcmp(&one->gids, &other->gids, sizeof(one->gids)) &&
	       !memcmp(one->patterns, other->patterns, sizeof(one->patterns)) &&
	       one->split == other->split;
}

static void compare_section(const struct tenant_section *section,
			    const struct tenant_section *other, config_visitor *visit,
			    void *context)
{
	char name[2 * NAME_BYTES];

	snprintf(name, sizeof(name), "[tenant %s]", section->name);
	if (!match_alike(section, other))
		visit(context, name, true);
	for (enum term term = 0; term < TERMS; term++) {
		snprintf(name, sizeof(name), "tenant.%s.%s", section->name, term_key(term));
		if ((section->given ^ other->given) & BIT(term) ||
		    section->terms[term] != other->terms[term])
			visit(context, name, true);
	}
}

static void compare_tenants(const struct tenant_sections *one, const struct tenant_sections *other,
			    config_visitor *visit, void *context)
{
	const struct tenant_section *previous = one->all;
	bool is_reordered = false;

	for (const struct tenant_section *at = other->all; at < other->all + other->count; at++) {
		const struct tenant_section *old = tenant_section_find(one, at->name);

		compare_section(at, old ? old : &no_section, visit, context);
		if (old && tenant_section_has_conditions(old)) {
			is_reordered |= old < previous;
			previous = old;
		}
	}
	for (const struct tenant_section *at = one->all; at < one->all + one->count; at++)
		if (!tenant_section_find(other, at->name))
			compare_section(at, &no_section, visit, context);
	if (is_reordered)
		visit(context, "the order of the tenants", true);
}

void config_compare(const struct config *one, const struct config *other, config_visitor *visit,
		    void *context)
{
	for (const struct setting *at = settings; at->name; at++)
		if (memcmp((const char *)one + at->offset, (const char *)other + at->offset,
			   at->bytes) != 0)
			visit(context, at->name, is_live(at));
	compare_tenants(&one->tenants, &other->tenants, visit, context);
}

void config_take_live(struct config *to, const struct config *from)
{
	for (const struct setting *at = settings; at->name; at++)
		if (is_live(at))
			memcpy((char *)to + at->offset, (const char *)from + at->offset, at->bytes);
	to->tenants = from->tenants;
}

static int assign_term(struct tenant_sections *sections, const struct target *target,
		       struct fault *fault)
{
	struct tenant_section *section;

	if (term_of_key(target->key) < 0) {
		fault_set(fault, -EINVAL,
			  "whom a tenant matches changes in the config, with a reload; set takes");
		for (enum term term = 0; term < TERMS; term++)
			fault_append(fault, "%s %s", term ? "," : "", term_key(term));
		return -EINVAL;
	}
	section = tenant_section_get(sections, target->tenant, fault);
	if (!section || tenant_section_set(section, target->key, target->value, fault) < 0)
		return fault->code;
	return tenant_section_check(sections, section, fault);
}

int config_assign_live(struct config *config, const char *assignment, struct fault *fault)
{
	struct target target;

	if (target_parse(&target, NULL, assignment, fault) < 0)
		return fault->code;
	if (!target.setting)
		return assign_term(&config->tenants, &target, fault);
	if (!is_live(target.setting))
		return fault_set(fault, -EINVAL,
				 "%s cannot change while the daemon runs; put it in the config and "
				 "restart raild",
				 target.setting->name);
	return target.setting->apply(config, target.setting, target.value, fault);
}
