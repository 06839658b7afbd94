/* Refuses a [tenant] section, or a part of one, that could never apply to any process. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config_tenants.h"

#define WILDCARDS "*?["

/* ---- Who gets a process first. A probe is a section that stands for the processes in question. */

static bool ids_cover(const struct id_set *wide, const struct id_set *narrow)
{
	for (uint32_t i = 0; wide->count && i < narrow->count; i++) {
		const struct id_range *range = id_set_find(wide, narrow->ranges[i].first);

		if (!range || range->last < narrow->ranges[i].last)
			return false;
	}
	return !wide->count || narrow->count;
}

static bool pattern_is_covered(const struct tenant_section *wide, const char *narrow)
{
	for_each_pattern(pattern, wide) {
		/* Only a * stands for all that another wildcard does. */
		bool is_comparable = !strpbrk(narrow, WILDCARDS) || !strpbrk(pattern, "?[]");

		if (!strcmp(pattern, narrow) ||
		    (is_comparable &&
		     !fnmatch(pattern, narrow, FNM_PATHNAME | FNM_LEADING_DIR | FNM_NOESCAPE)))
			return true;
	}
	return false;
}

static bool covers(const struct tenant_section *wide, const struct tenant_section *probe)
{
	if (!tenant_section_has_conditions(wide) || !ids_cover(&wide->uids, &probe->uids) ||
	    !ids_cover(&wide->gids, &probe->gids))
		return false;
	if (!*wide->patterns)
		return true;
	for_each_pattern(pattern, probe)
		if (!pattern_is_covered(wide, pattern))
			return false;
	return *probe->patterns;
}

static bool is_tried_before(const struct tenant_section *one, const struct tenant_section *other)
{
	enum precedence first = tenant_section_precedence(one);
	enum precedence second = tenant_section_precedence(other);

	return first == second ? one < other : first < second;
}

/* The first section that matches all of the probe, of those before `limit` if there is one. */
static const struct tenant_section *find_taker(const struct tenant_sections *sections,
					       const struct tenant_section *probe,
					       const struct tenant_section *limit)
{
	const struct tenant_section *taker = limit;

	for (const struct tenant_section *at = sections->all; at < sections->all + sections->count;
	     at++)
		if ((!taker || is_tried_before(at, taker)) && covers(at, probe))
			taker = at;
	return taker == limit ? NULL : taker;
}

static void narrow_to(struct id_set *set, uint32_t id)
{
	set->count = 1;
	set->ranges[0] = (struct id_range){ id, id };
}

/* The section that takes the range's first id, if earlier ones together take all of them. */
static const struct tenant_section *find_range_taker(const struct tenant_sections *sections,
						     const struct tenant_section *section,
						     bool is_group, struct id_range range)
{
	const struct tenant_section *first = NULL;
	struct tenant_section probe = *section;

	for (uint32_t id = range.first;;) {
		const struct tenant_section *taker;
		const struct id_range *taken;

		narrow_to(is_group ? &probe.gids : &probe.uids, id);
		taker = find_taker(sections, &probe, section);
		if (!taker)
			return NULL;
		first = first ? first : taker;
		taken = id_set_find(is_group ? &taker->gids : &taker->uids, id);
		if (!taken || taken->last >= range.last)
			return first;
		id = taken->last + 1;
	}
}

static int refuse_entry(const struct tenant_section *section, const char *key, const char *entry,
			const struct tenant_section *taker, struct fault *fault)
{
	return fault_set(fault, -EINVAL,
			 "tenant %s never gets %s %.200s, since tenant %s matches first; remove it "
			 "from one of them, or put the narrower section first",
			 section->name, key, entry, taker->name);
}

static int check_ids(const struct tenant_sections *sections, const struct tenant_section *section,
		     bool is_group, struct fault *fault)
{
	const struct id_set *set = is_group ? &section->gids : &section->uids;

	for (const struct id_range *range = set->ranges; range < set->ranges + set->count;
	     range++) {
		const struct tenant_section *taker =
			find_range_taker(sections, section, is_group, *range);
		char entry[NAME_BYTES];

		if (!taker)
			continue;
		if (range->first == range->last)
			snprintf(entry, sizeof(entry), "%u", range->first);
		else
			snprintf(entry, sizeof(entry), "%u-%u", range->first, range->last);
		return refuse_entry(section, is_group ? "group" : "uid", entry, taker, fault);
	}
	return 0;
}

static int check_patterns(const struct tenant_sections *sections,
			  const struct tenant_section *section, struct fault *fault)
{
	struct tenant_section probe = *section;

	for_each_pattern(pattern, section) {
		const struct tenant_section *taker;

		if (section->split == SPLIT_BY_CGROUP && !strpbrk(pattern, WILDCARDS)) {
			return fault_set(fault, -EINVAL,
					 "tenant %s has \"per = cgroup\", so %.200s needs a * for "
					 "the part that differs between its tenants",
					 section->name, pattern);
		}
		memset(probe.patterns, 0, sizeof(probe.patterns));
		memcpy(probe.patterns, pattern, strlen(pattern) + 1);
		taker = find_taker(sections, &probe, section);
		if (taker)
			return refuse_entry(section, "cgroup", pattern, taker, fault);
	}
	return 0;
}

/* ---- Sections that give one tenant its terms, by its name ---- */

static bool is_number(const char *text)
{
	return *text && !text[strspn(text, "0123456789")];
}

static void name_tenant(char name[2 * NAME_BYTES], const struct tenant_section *section,
			uint32_t uid)
{
	size_t size = sizeof(char[2 * NAME_BYTES]);

	if (!section)
		snprintf(name, size, UID_TENANT_PREFIX "%u", uid);
	else if (section->split == SPLIT_BY_UID)
		snprintf(name, size, "%s/%u", section->name, uid);
	else
		snprintf(name, size, "%s", section->name);
}

/* `parent` is the section with "per = uid", or NULL for uid-N. */
static int check_user(const struct tenant_sections *sections, const struct tenant_section *parent,
		      const char *name, const char *user, struct fault *fault)
{
	struct tenant_section probe = parent ? *parent : (struct tenant_section){ 0 };
	unsigned long long uid = strtoull(user, NULL, 10);
	const struct tenant_section *taker;
	char real[2 * NAME_BYTES];

	/* The name is not looked up: `set` runs on the control thread, which must not block. */
	if (!is_number(user) || uid >= UINT32_MAX)
		return fault_set(fault, -EINVAL,
				 "there is no tenant %s; it is %.*sN, where N is the number that "
				 "\"id -u %s\" prints",
				 name, (int)(user - name), name, is_number(user) ? "USER" : user);
	if (parent && parent->uids.count && !id_set_find(&parent->uids, (uint32_t)uid)) {
		parent = NULL;
		probe = (struct tenant_section){ 0 };
	}
	narrow_to(&probe.uids, (uint32_t)uid);
	taker = find_taker(sections, &probe, parent);
	name_tenant(real, taker ? taker : parent, (uint32_t)uid);
	if (!strcmp(real, name))
		return 0;
	return fault_set(fault, -EINVAL,
			 "there is no tenant %s: uid %llu is in tenant %s; give the terms to that",
			 name, uid, real);
}

/* Each level of the path that has a wildcard adds a part to the name. */
static bool can_yield(const char *pattern, const char *name)
{
	for (pattern = strpbrk(pattern, WILDCARDS); pattern;
	     pattern = strpbrk(strchrnul(pattern, '/'), WILDCARDS)) {
		name = strchr(name, '/');
		if (!name)
			return false;
		name++;
	}
	return !strchr(name, '/');
}

static int check_cgroup_name(const struct tenant_section *parent, const char *name,
			     struct fault *fault)
{
	/* It may have been cut, and end in a digest. */
	if (strchr(name, '~'))
		return 0;
	for_each_pattern(pattern, parent)
		if (can_yield(pattern, name))
			return 0;
	return fault_set(fault, -EINVAL,
			 "there is no tenant %s: those of %s have one part for each level of a "
			 "cgroup path that has a wildcard; railctl status lists them",
			 name, parent->name);
}

int tenant_section_check(const struct tenant_sections *sections,
			 const struct tenant_section *section, struct fault *fault)
{
	const char *name = section->name, *slash = strchr(name, '/');
	const struct tenant_section *parent = tenant_section_parent(sections, name);
	bool has_conditions = tenant_section_has_conditions(section);
	size_t prefix = strlen(UID_TENANT_PREFIX);
	bool is_a_users = !strncmp(name, UID_TENANT_PREFIX, prefix) && is_number(name + prefix);
	bool is_default = !strcmp(name, DEFAULT_SECTION);

	if (slash && (!parent || !parent->split))
		return fault_set(
			fault, -EINVAL,
			"there is no tenant %s: no section of the name before the slash has "
			"\"per = uid\" or \"per = cgroup\"",
			name);
	if ((slash || is_a_users || is_default) && (has_conditions || section->split))
		return fault_set(fault, -EINVAL,
				 "the name %s says whom the section is for; remove its uid, "
				 "group, cgroup and per, or choose another name",
				 name);
	if (slash)
		return parent->split == SPLIT_BY_UID
			       ? check_user(sections, parent, name, slash + 1, fault)
			       : check_cgroup_name(parent, name, fault);
	if (is_a_users)
		return check_user(sections, NULL, name, name + prefix, fault);
	if (!has_conditions && !is_default)
		return fault_set(
			fault, -EINVAL,
			"tenant %s matches nobody; give it a uid, a group or a cgroup in the "
			"config, or name a user as in " UID_TENANT_PREFIX "1000",
			name);
	if (section->split == SPLIT_BY_CGROUP && !*section->patterns)
		return fault_set(fault, -EINVAL, "tenant %s has \"per = cgroup\" and no cgroup",
				 name);
	if (check_patterns(sections, section, fault) < 0 ||
	    check_ids(sections, section, false, fault) < 0)
		return fault->code;
	return check_ids(sections, section, true, fault);
}
