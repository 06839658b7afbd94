/* A config's way in from the INI file and the command line. One thread at a time. */
#include <stdio.h>
#include <string.h>

#include "daemon/config_rails.h"
#include "daemon/config_table.h"
#include "daemon/config_topology.h"
#include "daemon/options.h"

#define TENANT_SEPARATORS " \t.:"

/* ---- The command line ---- */

struct loader {
	struct config *config;
	struct fault cause; /* what is wrong, without where */
	bool overridden[MAX_SETTINGS];

	struct ini_reader file;
	const char *section;
	int line_of[MAX_SETTINGS];
	struct tenant_section *tenant; /* the one that is being read, or NULL */
	int line_of_term[TERMS], line_of_split;
};

static int assign(struct config *config, const struct target *target, struct fault *fault)
{
	struct tenant_section *section;

	if (target->setting)
		return target->setting->apply(config, target->setting, target->value, fault);
	section = tenant_section_get(&config->tenants, target->tenant, fault);
	if (!section)
		return fault->code;
	tenant_section_clear(section, target->key);
	return tenant_section_set(section, target->key, target->value, fault);
}

/* Without `apply`, only notes which settings the command line overrides. */
static int read_assignments(struct loader *loader, const struct options *options, bool apply,
			    struct fault *fault)
{
	for (size_t i = 0; i < options->assignment_count; i++) {
		const struct assignment *assignment = &options->assignments[i];
		struct target target;

		if (target_parse(&target, assignment->setting, assignment->argument,
				 &loader->cause) < 0 ||
		    (apply && assign(loader->config, &target, &loader->cause) < 0))
			return fault_set(fault, loader->cause.code, "%s %.160s: %s",
					 assignment->flag, assignment->argument,
					 loader->cause.text);
		if (target.setting)
			loader->overridden[target.setting - settings] = true;
	}
	return 0;
}

/* ---- The file ---- */

static bool is_tenant_heading(const char *heading)
{
	return !strncasecmp(heading, TENANT_SECTION, strlen(TENANT_SECTION)) &&
	       strchr(TENANT_SEPARATORS, heading[strlen(TENANT_SECTION)]);
}

static int start_tenant(struct loader *loader, char *heading, struct fault *cause)
{
	char *rest = heading + strlen(TENANT_SECTION);
	const char *name = config_unquote(rest + strspn(rest, TENANT_SEPARATORS));
	struct tenant_section *section =
		tenant_section_get(&loader->config->tenants, name ? name : "", cause);

	if (!section)
		return cause->code;
	if (section->line)
		return fault_set(cause, -EINVAL, "[tenant %s] is already on line %d; join the two",
				 section->name, section->line);
	section->line = loader->file.line;
	loader->tenant = section;
	loader->line_of_split = 0;
	memset(loader->line_of_term, 0, sizeof(loader->line_of_term));
	return 0;
}

static int on_heading(struct ini_reader *reader, char *name, struct fault *cause)
{
	struct loader *loader = CONTAINER_OF(reader, struct loader, file);

	if (is_tenant_heading(name))
		return start_tenant(loader, name, cause);
	loader->tenant = NULL;
	loader->section = section_find(name, cause);
	return loader->section ? 0 : -EINVAL;
}

static int apply_from_file(struct loader *loader, const struct setting *setting, const char *text,
			   struct fault *fault)
{
	char buffer[LINE_BYTES], path[PATH_MAX + LINE_BYTES], *value;
	const char *slash = strrchr(loader->file.path, '/');

	snprintf(buffer, sizeof(buffer), "%s", text);
	value = config_unquote(buffer);
	if (!value)
		return fault_set(fault, -EINVAL,
				 "the value must end at its closing quote, and a space before ; or "
				 "# starts a comment");
	if (setting->names_resource && loader->overridden[setting - settings])
		return 0;
	if (setting->is_path && *value && *value != '/' && slash) {
		snprintf(path, sizeof(path), "%.*s/%s", (int)(slash - loader->file.path),
			 loader->file.path, value);
		value = path;
	}
	return setting->apply(loader->config, setting, value, fault);
}

static int take_entry(struct loader *loader, const char *key, const char *value,
		      struct fault *cause)
{
	const struct setting *setting;
	struct fault fault;
	int *line;

	if (!loader->section)
		return fault_set(cause, -EINVAL,
				 "%.60s comes before any heading; put it under one, such as [node]",
				 key);
	setting = setting_find(loader->section, key, cause);
	if (!setting)
		return -EINVAL;
	line = &loader->line_of[setting - settings];
	if (*line)
		return fault_set(cause, -EINVAL, "%s is already set on line %d; %s", setting->name,
				 *line,
				 !strcmp(setting->name, "node.listen")
					 ? "list the rails on one line, with commas"
					 : "remove one of the two");
	*line = loader->file.line;
	if (apply_from_file(loader, setting, value, &fault) < 0)
		return fault_set(cause, fault.code, "%s = %.120s: %s", setting->name,
				 *value ? value : "(empty)", fault.text);
	return 0;
}

/* The lists of whom it matches may take several lines. */
static int take_tenant_entry(struct loader *loader, const char *key, const char *text,
			     struct fault *cause)
{
	int term = term_of_key(key), *line = term >= 0 ? &loader->line_of_term[term] : NULL;
	char buffer[LINE_BYTES], *value = NULL;
	struct fault fault;

	if (!strcasecmp(key, "per"))
		line = &loader->line_of_split;
	if (line && *line)
		return fault_set(cause, -EINVAL,
				 "tenant.%s.%s is already set on line %d; remove one of the two",
				 loader->tenant->name, key, *line);
	if (line)
		*line = loader->file.line;
	snprintf(buffer, sizeof(buffer), "%s", text);
	/* Quotes may be around the whole of a list, or around each entry. */
	if (strchr(buffer + (*buffer != '\0'), *buffer) == strrchr(buffer, *buffer))
		value = config_unquote(buffer);
	if (tenant_section_set(loader->tenant, key, value ? value : buffer, &fault) < 0)
		return fault_set(cause, fault.code, "tenant.%s.%.60s = %.120s: %s",
				 loader->tenant->name, key, *text ? text : "(empty)", fault.text);
	return 0;
}

static int on_entry(struct ini_reader *reader, const char *key, const char *value,
		    struct fault *cause)
{
	struct loader *loader = CONTAINER_OF(reader, struct loader, file);

	return (loader->tenant ? take_tenant_entry : take_entry)(loader, key, value, cause);
}

static int check_key(const struct loader *loader, struct fault *fault)
{
	const struct config *config = loader->config;
	size_t listen = (size_t)(setting_find("node", "listen", fault) - settings);
	char shown[ADDRESS_TEXT_BYTES];

	for (uint32_t i = 0; !config->has_key && i < config->listen_count; i++) {
		if (address_is_loopback(&config->listen[i]))
			continue;
		if (loader->overridden[listen])
			fault_set(fault, -EINVAL, "--listen");
		else
			fault_set(fault, -EINVAL, "%s:%d: node.listen", loader->file.path,
				  loader->line_of[listen]);
		fault_append(fault,
			     ": %s is not a loopback address, so it needs a cluster key; give "
			     "--key-file or node.key_file",
			     address_format(&config->listen[i], shown));
		return -EINVAL;
	}
	return 0;
}

static int check_tenants(const struct loader *loader, struct fault *fault)
{
	const struct tenant_sections *sections = &loader->config->tenants;
	struct fault cause;

	for (const struct tenant_section *at = sections->all; at < sections->all + sections->count;
	     at++) {
		if (tenant_section_check(sections, at, &cause) == 0)
			continue;
		if (!at->line)
			return fault_set(fault, cause.code, "--set: %s", cause.text);
		return fault_set(fault, cause.code, "%s:%d: %s", loader->file.path, at->line,
				 cause.text);
	}
	return 0;
}

int config_load(struct config *config, int argc, char **argv, struct fault *fault)
{
	struct loader loader = {
		.config = config,
		.file = { .noun = "config file",
			  .sample_heading = "[link]",
			  .on_heading = on_heading,
			  .on_entry = on_entry },
	};
	struct options options;
	int r = options_parse(&options, argc, argv, fault);

	if (r)
		return r;
	config_set_defaults(config, options.dir);
	config->argc = argc;
	config->argv = argv;
	loader.file.path = options.config_file;
	r = read_assignments(&loader, &options, false, fault);
	if (r == 0 && loader.file.path)
		r = ini_read(&loader.file, fault);
	if (r == 0)
		r = read_assignments(&loader, &options, true, fault);
	if (r == 0)
		r = check_tenants(&loader, fault);
	if (r == 0)
		r = config_check_rails(config, fault);
	if (r == 0)
		r = check_key(&loader, fault);
	return r < 0 ? r : config_load_topology(config, fault);
}
