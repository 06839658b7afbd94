#include "daemon/config_tenants.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "base/budget.h"
#include "ini/values.h"
#include "ipc/control.h"

#define DIGITS "0123456789"
#define MAX_SECTION_NAME 32 /* leaves room for what tells its tenants apart */
#define CGROUP_MOUNT "/sys/fs/cgroup"
#define LOOKUP_BYTES MIB /* a group's entry lists all its members */

static const struct {
	const char *key;
	struct config_range range;
	uint64_t built_in;
} known_terms[TERMS] = {
	[QUOTA_CLIENTS] = { "clients", { QUANTITY_COUNT, 0, MAX_COUNT, NULL }, QUOTA_AUTO },
	[QUOTA_COMMUNICATORS] = { "communicators",
				  { QUANTITY_COUNT, 0, MAX_COUNT, NULL },
				  QUOTA_AUTO },
	[QUOTA_MEMORY] = { "memory", { QUANTITY_BYTES, 0, MAX_BYTES, NULL }, QUOTA_AUTO },
	[QUOTA_PINNED] = { "pinned", { QUANTITY_BYTES, 0, MAX_BYTES, NULL }, QUOTA_AUTO },
	/* A GPU-direct job is meant to lease nearly all of a NIC. */
	[QUOTA_QPS] = { "qps", { QUANTITY_COUNT, 0, MAX_COUNT, NULL }, UNLIMITED },
	[QUOTA_SIGNALS] = { "signals", { QUANTITY_COUNT, 0, MAX_COUNT, NULL }, QUOTA_AUTO },
	[QUOTA_GPU_MEMORY] = { "gpu_memory", { QUANTITY_BYTES, 0, MAX_BYTES, NULL }, QUOTA_AUTO },
	[QUOTA_DESCRIPTORS] = { "descriptors", { QUANTITY_COUNT, 0, MAX_COUNT, NULL }, QUOTA_AUTO },
	[TERM_WEIGHT] = { "weight", { QUANTITY_COUNT, 1, MAX_WEIGHT, NULL }, DEFAULT_WEIGHT },
	[TERM_RATE] = { "rate", { QUANTITY_BITS_PER_S, 1000000, MAX_BITS_PER_S, "unlimited" }, 0 },
};

const char *term_key(enum term term)
{
	return known_terms[term].key;
}

int term_of_key(const char *key)
{
	for (int term = 0; term < TERMS; term++)
		if (!strcasecmp(key, known_terms[term].key))
			return term;
	return -ENOENT;
}

/* ---- Sections ---- */

const struct tenant_section *tenant_section_find(const struct tenant_sections *sections,
						 const char *name)
{
	for (uint32_t i = 0; i < sections->count; i++)
		if (!strcmp(sections->all[i].name, name))
			return &sections->all[i];
	return NULL;
}

/* What follows a slash comes from a cgroup's name, and may be any text. */
static bool is_good_name(const char *name)
{
	size_t length = strcspn(name, "/");
	char printable[NAME_BYTES];

	for (size_t i = 0; i < length; i++)
		if (!isalnum((unsigned char)name[i]) && !strchr("-_.", name[i]))
			return false;
	text_copy(printable, sizeof(printable), name);
	return length && length <= MAX_SECTION_NAME && !strcmp(printable, name);
}

struct tenant_section *tenant_section_get(struct tenant_sections *sections, const char *name,
					  struct fault *fault)
{
	const struct tenant_section *found;
	struct tenant_section *added;

	if (!strcasecmp(name, DEFAULT_SECTION))
		name = DEFAULT_SECTION;
	found = tenant_section_find(sections, name);
	if (found)
		return &sections->all[found - sections->all];
	if (!is_good_name(name)) {
		fault_set(fault, -EINVAL,
			  "a tenant needs a name of 1 to %d letters, digits, '-', '_' and '.', as "
			  "in [tenant research]",
			  MAX_SECTION_NAME);
		return NULL;
	}
	if (sections->count == MAX_TENANT_SECTIONS) {
		fault_set(fault, -E2BIG,
			  "at most %d tenants may have settings of their own; one section with "
			  "\"per = uid\" or \"per = cgroup\" stands for any number",
			  MAX_TENANT_SECTIONS);
		return NULL;
	}
	added = &sections->all[sections->count++];
	memset(added, 0, sizeof(*added));
	text_copy(added->name, sizeof(added->name), name);
	return added;
}

/* ---- Conditions ---- */

static int look_up(const char *name, bool is_group, uint32_t *id, struct fault *fault)
{
	char *buffer = malloc(LOOKUP_BYTES);
	struct passwd user, *found_user = NULL;
	struct group group, *found_group = NULL;
	int error = ENOMEM;

	if (buffer)
		error = is_group ? getgrnam_r(name, &group, buffer, LOOKUP_BYTES, &found_group)
				 : getpwnam_r(name, &user, buffer, LOOKUP_BYTES, &found_user);
	free(buffer);
	if (found_user || found_group) {
		*id = found_group ? group.gr_gid : user.pw_uid;
		return 0;
	}
	if (error)
		return fault_set(fault, -error, "cannot look up \"%.60s\": %s", name,
				 strerror(error));
	return fault_set(fault, -ENOENT,
			 "this host has no %s \"%.60s\"; give names, numbers or ranges such as "
			 "1000-1999, with commas between",
			 is_group ? "group" : "user", name);
}

static int add_id(struct id_set *set, char *text, bool is_group, struct fault *fault)
{
	static const struct config_range range = { QUANTITY_COUNT, 0, UINT32_MAX - 1, NULL };
	uint64_t first = 0, last = 0;
	uint32_t id = 0;

	if (set->count == MAX_SECTION_IDS)
		return fault_set(fault, -E2BIG, "a list has at most %d entries; use a range%s",
				 MAX_SECTION_IDS, is_group ? "" : " or a group");
	if (text[strspn(text, DIGITS "- ")]) {
		if (look_up(text, is_group, &id, fault) < 0)
			return fault->code;
		first = last = id;
	} else {
		char *low = config_trim(strsep(&text, "-"));

		if (config_parse_number(low, &range, &first, fault) < 0 ||
		    config_parse_number(text ? config_trim(text) : low, &range, &last, fault) < 0)
			return fault->code;
		if (first > last)
			return fault_set(fault, -EINVAL, "a range has its lower end first");
	}
	set->ranges[set->count].first = (uint32_t)first;
	set->ranges[set->count++].last = (uint32_t)last;
	return 0;
}

static int add_pattern(struct tenant_section *section, char *text, struct fault *fault)
{
	size_t used = 0, length = strlen(text);

	while (length && text[length - 1] == '/')
		text[--length] = '\0';
	if (*text != '/' || !strncmp(text, CGROUP_MOUNT, strlen(CGROUP_MOUNT)) ||
	    strstr(text, "//") || strstr(text, " /"))
		return fault_set(
			fault, -EINVAL,
			"expected paths below the root, as /proc/PID/cgroup shows them and "
			"with commas between, such as /slurm/uid_*/job_*");
	if (strstr(text, "**"))
		return fault_set(fault, -EINVAL,
				 "there is no **; write one * for each level. A path also matches "
				 "all that is below it");
	for_each_pattern(pattern, section)
		used += strlen(pattern) + 1;
	if (used + length + 2 > sizeof(section->patterns))
		return fault_set(fault, -E2BIG,
				 "a section's cgroup paths have at most %d bytes together",
				 SECTION_PATTERN_BYTES - 2);
	memcpy(section->patterns + used, text, length + 1);
	return 0;
}

static bool names_users(const char *key)
{
	return !strcasecmp(key, "uid") || !strcasecmp(key, "user");
}

static bool names_groups(const char *key)
{
	return !strcasecmp(key, "gid") || !strcasecmp(key, "group");
}

void tenant_section_clear(struct tenant_section *section, const char *key)
{
	if (names_users(key))
		memset(&section->uids, 0, sizeof(section->uids));
	else if (names_groups(key))
		memset(&section->gids, 0, sizeof(section->gids));
	else if (!strcasecmp(key, "cgroup"))
		memset(section->patterns, 0, sizeof(section->patterns));
}

bool tenant_section_has_conditions(const struct tenant_section *section)
{
	return section->uids.count || section->gids.count || *section->patterns;
}

enum precedence tenant_section_precedence(const struct tenant_section *section)
{
	if (*section->patterns)
		return BY_CGROUP;
	return section->uids.count ? BY_UID : BY_GROUP;
}

const struct id_range *id_set_find(const struct id_set *set, uint32_t id)
{
	for (uint32_t i = 0; i < set->count; i++)
		if (set->ranges[i].first <= id && id <= set->ranges[i].last)
			return &set->ranges[i];
	return NULL;
}

static int set_split(struct tenant_section *section, const char *value, struct fault *fault)
{
	static const char *const words[] = { "section", "uid", "cgroup" };

	for (size_t split = 0; split < ARRAY_SIZE(words); split++) {
		if (!strcasecmp(value, words[split])) {
			section->split = (enum tenant_split)split;
			return 0;
		}
	}
	return fault_set(fault, -EINVAL, "expected section, uid or cgroup");
}

/* ---- Terms ---- */

static int set_term(struct tenant_section *section, int term, const char *value,
		    struct fault *fault)
{
	uint64_t *field = &section->terms[term];

	if (term < QUOTAS && !strcasecmp(value, "auto")) {
		*field = known_terms[term].built_in;
	} else if (term < QUOTAS && !strcasecmp(value, "unlimited")) {
		*field = UNLIMITED;
	} else if (config_parse_number(value, &known_terms[term].range, field, fault) < 0) {
		if (term < QUOTAS)
			fault_append(fault, "; or auto, or unlimited");
		return fault->code;
	}
	section->given |= BIT(term);
	return 0;
}

int tenant_section_set(struct tenant_section *section, const char *key, char *value,
		       struct fault *fault)
{
	bool is_group = names_groups(key), has_ids = is_group || names_users(key);
	struct id_set *ids = is_group ? &section->gids : &section->uids;
	int term = term_of_key(key), r = 0;

	if (strstr(value, NO_BREAK_SPACE))
		return fault_set(fault, -EINVAL, "the value has a no-break space; retype it");
	if (term >= 0)
		return set_term(section, term, value, fault);
	if (!strcasecmp(key, "per"))
		return set_split(section, value, fault);
	if (!has_ids && strcasecmp(key, "cgroup") != 0) {
		fault_set(fault, -EINVAL, "unknown setting; a tenant has uid, group, cgroup, per");
		for (term = 0; term < TERMS; term++)
			fault_append(fault, ", %s", known_terms[term].key);
		return -EINVAL;
	}
	while (value && r == 0) {
		char *item = config_unquote(strsep(&value, ","));

		if (!item || !*item)
			return fault_set(
				fault, -EINVAL,
				"an entry of the list is empty, or lacks its closing quote");
		r = has_ids ? add_id(ids, item, is_group, fault)
			    : add_pattern(section, item, fault);
	}
	return r;
}

const struct tenant_section *tenant_section_parent(const struct tenant_sections *sections,
						   const char *name)
{
	size_t length = strcspn(name, "/");

	for (uint32_t i = 0; name[length] && i < sections->count; i++)
		if (strlen(sections->all[i].name) == length &&
		    !strncmp(sections->all[i].name, name, length))
			return &sections->all[i];
	return NULL;
}

void tenant_terms(const struct tenant_sections *sections, const char *name, uint64_t terms[TERMS])
{
	const struct tenant_section *layers[] = {
		tenant_section_find(sections, DEFAULT_SECTION),
		tenant_section_parent(sections, name),
		tenant_section_find(sections, name),
	};

	for (int term = 0; term < TERMS; term++) {
		terms[term] = known_terms[term].built_in;
		for (size_t i = 0; i < ARRAY_SIZE(layers); i++)
			if (layers[i] && layers[i]->given & BIT(term))
				terms[term] = layers[i]->terms[term];
	}
}
