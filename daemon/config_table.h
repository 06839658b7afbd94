/* The table of settings, for the files that load and change a config. */
#pragma once

#include "daemon/config.h"
#include "ini/reader.h"
#include "ini/values.h"

#define MAX_SETTINGS 64
#define TENANT_SECTION "tenant"

struct setting {
	const char *name;
	/* The fault says only what is wrong with the value; the caller adds where it came from. */
	int (*apply)(struct config *config, const struct setting *setting, char *value,
		     struct fault *fault);
	/* It names something on this host, so the file's value is not tried when overridden. */
	bool names_resource;
	bool is_path;	      /* in a file, relative to that file */
	size_t offset, bytes; /* of the fields that it sets */
	struct config_range range;
	int (*read)(struct config *config, char *value, struct fault *fault);
};

/* It ends with one that has no name. */
extern const struct setting settings[];

/* An assignment, taken apart inside `buffer`. */
struct target {
	const struct setting *setting; /* NULL for a tenant's */
	char *tenant, *key, *value;
	char buffer[LINE_BYTES];
};

void config_set_defaults(struct config *config, const char *dir);
/* These two return NULL with a fault that lists what there is. */
const char *section_find(const char *name, struct fault *fault);
const struct setting *setting_find(const char *section, const char *key, struct fault *fault);
bool setting_is_in_section(const struct setting *setting, const char *section);
/* `text` is SECTION.KEY=VALUE or tenant.NAME.KEY=VALUE; if `setting` is given, only the value. */
int target_parse(struct target *target, const char *setting, const char *text, struct fault *fault);
