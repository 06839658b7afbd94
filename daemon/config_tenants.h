/* The [tenant NAME] sections: whom each matches, and on what terms. Plain data. */
#pragma once

#include "base/fault.h"
#include "base/text.h"

#define MAX_TENANT_SECTIONS 256
#define MAX_SECTION_IDS 32
#define SECTION_PATTERN_BYTES 768
#define DEFAULT_SECTION "default"
#define UID_TENANT_PREFIX "uid-"

/* The quotas come first, so that they index a tenant's budgets too. */
enum term {
	QUOTA_CLIENTS,
	QUOTA_COMMUNICATORS,
	QUOTA_MEMORY,
	QUOTA_PINNED,
	QUOTA_QPS,
	QUOTA_SIGNALS,
	QUOTA_GPU_MEMORY,
	QUOTA_DESCRIPTORS,
	QUOTAS,
	TERM_WEIGHT = QUOTAS,
	TERM_RATE,
	TERMS,
};

/* Beside UNLIMITED, a quota's value may be this: a part of the node's budget. */
#define QUOTA_AUTO (UINT64_MAX - 1)

enum tenant_split {
	SPLIT_NONE, /* all whom the section matches are one tenant */
	SPLIT_BY_UID,
	SPLIT_BY_CGROUP,
};

/* The order in which sections are tried. */
enum precedence {
	BY_CGROUP,
	BY_UID,
	BY_GROUP,
	PRECEDENCES,
};

struct id_set {
	uint32_t count;
	struct id_range {
		uint32_t first, last;
	} ranges[MAX_SECTION_IDS];
};

struct tenant_section {
	char name[NAME_BYTES];
	int line; /* of its heading; zero if the file does not have it */
	struct id_set uids, gids;
	char patterns[SECTION_PATTERN_BYTES]; /* of cgroups, each terminated; then an empty one */
	enum tenant_split split;
	uint32_t given; /* a bit for each term */
	uint64_t terms[TERMS];
};

struct tenant_sections {
	uint32_t count;
	struct tenant_section all[MAX_TENANT_SECTIONS];
};

#define for_each_pattern(pattern, section)                            \
	for (const char *(pattern) = (section)->patterns; *(pattern); \
	     (pattern) += strlen(pattern) + 1)

/* The range that has `id`, or NULL. */
const struct id_range *id_set_find(const struct id_set *set, uint32_t id);

const char *term_key(enum term term);
/* The term that `key` sets, or -ENOENT. */
int term_of_key(const char *key);

const struct tenant_section *tenant_section_find(const struct tenant_sections *sections,
						 const char *name);
/* Adds the section if it is missing. NULL, with a fault, if the name will not do. */
struct tenant_section *tenant_section_get(struct tenant_sections *sections, const char *name,
					  struct fault *fault);
/* Takes `value` apart in place. uid, group and cgroup add to their lists; a name among them is
 * looked up, which may block. */
int tenant_section_set(struct tenant_section *section, const char *key, char *value,
		       struct fault *fault);
/* Empties the list that `key` adds to, if there is one. */
void tenant_section_clear(struct tenant_section *section, const char *key);
bool tenant_section_has_conditions(const struct tenant_section *section);
enum precedence tenant_section_precedence(const struct tenant_section *section);
/* The section before the slash in a tenant's name, or NULL. */
const struct tenant_section *tenant_section_parent(const struct tenant_sections *sections,
						   const char *name);
/* config_reach.c: whether each part of a finished section can ever apply to anyone. */
int tenant_section_check(const struct tenant_sections *sections,
			 const struct tenant_section *section, struct fault *fault);

/* The terms of the tenant `name`: from its own section, then the one that it was split from, then
 * [tenant default], then the built-in ones. */
void tenant_terms(const struct tenant_sections *sections, const char *name, uint64_t terms[TERMS]);
