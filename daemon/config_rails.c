/* Keeps no state. */
#include "daemon/config_rails.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ini/values.h"

#define BLANKS " \t"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

int config_read_transport(struct config *config, char *value, struct fault *fault)
{
	static const char *const names[] = { "auto", "tcp", "verbs", "ofi" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!strcasecmp(value, names[i])) {
			strncpy(config->transport, names[i], sizeof(config->transport) - 1);
			return 0;
		}
	}
	return fault_set(fault, -EINVAL, "expected auto, tcp, verbs or ofi");
}

static bool is_name(const char *text, const char *characters, size_t size)
{
	return *text && !text[strspn(text, characters)] && strlen(text) < size;
}

int config_read_provider(struct config *config, char *value, struct fault *fault)
{
	if (!is_name(value, NAME_CHARACTERS ";", sizeof(config->provider)))
		return fault_set(fault, -EINVAL,
				 "expected auto, or one libfabric provider, such as efa, verbs, "
				 "tcp or shm");
	text_copy(config->provider, sizeof(config->provider),
		  strcasecmp(value, "auto") ? value : "");
	return 0;
}

bool config_provider_is(const struct config *config, const char *core)
{
	size_t length = strcspn(config->provider, ";-");

	return length == strlen(core) && !strncasecmp(config->provider, core, length);
}

static int read_nic(struct nic_name *nic, char *text, struct fault *fault)
{
	static const struct config_range ports = { QUANTITY_COUNT, 1, UINT8_MAX, NULL };
	const char *name = strsep(&text, ":");
	uint64_t port = 0;

	if (!is_name(name, NAME_CHARACTERS, sizeof(nic->device)) ||
	    (text && config_parse_number(text, &ports, &port, fault) < 0))
		return fault_set(fault, -EINVAL,
				 "expected NAME, NAME:PORT (from 1) or auto for each rail, with "
				 "commas between, such as mlx5_0, mlx5_1:2");
	*nic = (struct nic_name){ .port = (uint32_t)port };
	if (port || strcasecmp(name, "auto") != 0)
		text_copy(nic->device, sizeof(nic->device), name);
	return 0;
}

int config_read_nics(struct config *config, char *value, struct fault *fault)
{
	int r = 0;

	memset(config->nics, 0, sizeof(config->nics));
	config->nic_count = 0;
	if (!strcasecmp(value, "auto"))
		return 0;
	while (value && r == 0) {
		if (config->nic_count == MAX_RAILS)
			return fault_set(fault, -E2BIG, "a node has at most %d rails", MAX_RAILS);
		r = read_nic(&config->nics[config->nic_count++], config_trim(strsep(&value, ",")),
			     fault);
	}
	return r;
}

int config_read_sysfs(struct config *config, char *value, struct fault *fault)
{
	if (*value != '/' || strlen(value) >= sizeof(config->sysfs))
		return fault_set(fault, -EINVAL, "expected an absolute path of at most %zu bytes",
				 sizeof(config->sysfs) - 1);
	snprintf(config->sysfs, sizeof(config->sysfs), "%s", value);
	return 0;
}

int config_read_rail_threads(struct config *config, char *value, struct fault *fault)
{
	static const struct config_range threads = { QUANTITY_COUNT, 0, MAX_PROXY_THREADS - 1,
						     NULL };

	config->rail_thread_count = 0;
	if (!strcasecmp(value, "auto"))
		return 0;
	while (value) {
		uint64_t thread;

		if (config->rail_thread_count == MAX_RAILS ||
		    config_parse_number(config_trim(strsep(&value, ",")), &threads, &thread,
					fault) < 0)
			return fault_set(fault, -EINVAL,
					 "expected auto, or a thread from 0 to %d for each rail, "
					 "with commas between, such as 0, 0, 1, 1",
					 MAX_PROXY_THREADS - 1);
		config->rail_threads[config->rail_thread_count++] = (uint32_t)thread;
	}
	return 0;
}

int config_read_pin(struct config *config, char *value, struct fault *fault)
{
	/* A number is a CPU here, and not a way to say yes or no. */
	int yes = strlen(value) > 1 ? config_parse_boolean(value) : -EINVAL;
	char *rest, *list = strtok_r(value, BLANKS, &rest);

	config->pin_near_nics = yes == 1;
	config->pin_count = 0;
	if (yes >= 0)
		return 0;
	do {
		if (!list || config->pin_count == MAX_PROXY_THREADS ||
		    !config_parse_cpus(list, &config->pin_cpus[config->pin_count++]))
			return fault_set(fault, -EINVAL,
					 "expected yes, no, or a list of CPUs for each thread, "
					 "with spaces only between lists, such as 0-3,8 4-7");
	} while ((list = strtok_r(NULL, BLANKS, &rest)));
	return 0;
}

int config_read_lease_model(struct config *config, char *value, struct fault *fault)
{
	int model = lease_model_parse(value);

	if (model < 0)
		return fault_set(fault, -EINVAL, "expected auto, efa or verbs");
	config->lease_model = model;
	return 0;
}

static uint32_t *cost_field(struct nic_cost *cost, const char *name)
{
	return !strcasecmp(name, "context_qps")	       ? &cost->lease.context_qps
	       : !strcasecmp(name, "peer_qps")	       ? &cost->lease.peer_qps
	       : !strcasecmp(name, "signal_qps")       ? &cost->lease.signal_qps
	       : !strcasecmp(name, "qp_counters")      ? &cost->lease.qp_counters
	       : !strcasecmp(name, "link_qp_counters") ? &cost->link_qp_counters
						       : NULL;
}

static int read_cost(struct nic_cost *cost, char *value, struct fault *fault)
{
	static const struct config_range range = { QUANTITY_COUNT, 0, MAX_LEASE_COST, NULL };

	while (value) {
		char *text = strsep(&value, ",");
		uint32_t *field = cost_field(cost, config_trim(strsep(&text, "=")));
		uint64_t number;

		if (!field || !text ||
		    config_parse_number(config_trim(text), &range, &number, fault) < 0)
			return fault_set(
				fault, -EINVAL,
				"expected NAME=0 to %d, with commas between; the names are "
				"context_qps, peer_qps, signal_qps, qp_counters and "
				"link_qp_counters",
				MAX_LEASE_COST);
		*field = (uint32_t)number;
	}
	return 0;
}

int config_read_efa_cost(struct config *config, char *value, struct fault *fault)
{
	return read_cost(&config->costs[LEASE_MODEL_EFA], value, fault);
}

int config_read_verbs_cost(struct config *config, char *value, struct fault *fault)
{
	return read_cost(&config->costs[LEASE_MODEL_VERBS], value, fault);
}

static int check_one_per_rail(const struct config *config, const char *setting, uint32_t count,
			      struct fault *fault)
{
	uint32_t rails = config->listen_mode == LISTEN_DEFAULT ? 1 : config->listen_count;

	if (!count || !rails || count == rails)
		return 0;
	return fault_set(fault, -EINVAL,
			 "%s lists %u, and this node has %u rail%s; give one for each --listen "
			 "(node.listen), in the same order",
			 setting, count, rails, rails == 1 ? "" : "s");
}

int config_check_rails(const struct config *config, struct fault *fault)
{
	if (check_one_per_rail(config, "link.nics", config->nic_count, fault) < 0 ||
	    check_one_per_rail(config, "engine.rail_threads", config->rail_thread_count, fault) < 0)
		return -EINVAL;
	for (uint32_t rail = 0; rail < config->rail_thread_count; rail++)
		if (config->rail_threads[rail] >= config->threads)
			return fault_set(fault, -EINVAL,
					 "engine.rail_threads puts rail %u on thread %u, and "
					 "threads count from 0; raise engine.threads from %u",
					 rail, config->rail_threads[rail], config->threads);
	if (config->pin_count && config->pin_count != config->threads)
		return fault_set(fault, -EINVAL,
				 "engine.pin lists CPUs for %u thread%s, and engine.threads is %u; "
				 "give one list for each thread",
				 config->pin_count, config->pin_count == 1 ? "" : "s",
				 config->threads);
	if (*config->provider && !strcmp(config->transport, "auto") &&
	    !config_provider_is(config, "efa"))
		return fault_set(fault, -EINVAL,
				 "link.provider is %s, which link.transport=auto never picks; set "
				 "link.transport=ofi",
				 config->provider);
	return 0;
}

/* ---- GPUs ---- */

#define UUID_PREFIX "GPU-"
#define UUID_LENGTH 40

static bool is_ordinal(const char *name)
{
	size_t digits = strspn(name, "0123456789");

	return digits && digits <= 2 && !name[digits] && (*name != '0' || digits == 1) &&
	       strtoul(name, NULL, 10) < DEVICE_MOST_GPUS;
}

static bool is_uuid(const char *name)
{
	size_t prefix = strlen(UUID_PREFIX), length = strlen(name);

	return length == UUID_LENGTH && !strncasecmp(name, UUID_PREFIX, prefix) &&
	       strspn(name + prefix, "0123456789abcdefABCDEF-") == length - prefix;
}

static bool lists(const char *list, const char *name)
{
	size_t length = strlen(name);

	for (const char *at = list; *at; at += *at == ',') {
		if (!strncasecmp(at, name, length) && (!at[length] || at[length] == ','))
			return true;
		at = strchrnul(at, ',');
	}
	return false;
}

int config_read_gpus(struct config *config, char *value, struct fault *fault)
{
	size_t used = 0;

	memset(config->gpus, 0, sizeof(config->gpus));
	if (!strcasecmp(value, "auto") || !strcasecmp(value, "none")) {
		text_copy(config->gpus, sizeof(config->gpus),
			  strcasecmp(value, "auto") ? "none" : "auto");
		return 0;
	}
	while (value) {
		const char *name = config_trim(strsep(&value, ","));

		if (!is_ordinal(name) && !is_uuid(name))
			return fault_set(fault, -EINVAL,
					 "expected auto, none, or GPUs with commas between, each a "
					 "number or a UUID as 'nvidia-smi -L' shows it");
		if (lists(config->gpus, name))
			return fault_set(fault, -EINVAL, "%s is given twice", name);
		used += (size_t)snprintf(config->gpus + used, sizeof(config->gpus) - used, "%s%s",
					 used ? "," : "", name);
		if (used >= sizeof(config->gpus))
			return fault_set(fault, -E2BIG, "the list is longer than %zu bytes",
					 sizeof(config->gpus) - 1);
	}
	return 0;
}

bool config_wants_gpus(const struct config *config)
{
	return strcmp(config->gpus, "none") != 0;
}

bool config_names_gpu(const struct config *config, int number, const char *uuid)
{
	char ordinal[16];

	snprintf(ordinal, sizeof(ordinal), "%d", number);
	return !strcmp(config->gpus, "auto") || lists(config->gpus, ordinal) ||
	       lists(config->gpus, uuid);
}

uint32_t config_gpus_listed(const struct config *config)
{
	uint32_t count = 1;

	for (const char *at = config->gpus; *at; at++)
		count += *at == ',';
	return config_wants_gpus(config) && strcmp(config->gpus, "auto") != 0 ? count : 0;
}
