/* The table of settings: their names, their defaults and how each is read. */
#include "daemon/config_table.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "daemon/config_rails.h"
#include "daemon/config_topology.h"
#include "ipc/control.h"
#include "plan/tuning.h"

#define MAX_DURATION_NS (NS_PER_S * 3600 * 1000)

static int apply_number(struct config *config, const struct setting *setting, char *value,
			struct fault *fault)
{
	void *field = (char *)config + setting->offset;
	uint64_t number;
	int r = config_parse_number(value, &setting->range, &number, fault);

	if (r < 0)
		return r;
	if (setting->bytes == sizeof(uint32_t))
		*(uint32_t *)field = (uint32_t)number;
	else
		*(uint64_t *)field = number;
	return 0;
}

static int apply_name(struct config *config, UNUSED const struct setting *setting, char *value,
		      struct fault *fault)
{
	if (strstr(value, NO_BREAK_SPACE))
		return fault_set(fault, -EINVAL, "the name has a no-break space; retype it");
	memset(config->node_name, 0, sizeof(config->node_name));
	text_copy(config->node_name, sizeof(config->node_name), value);
	if (!*value || strcmp(config->node_name, value) != 0)
		return fault_set(fault, -EINVAL, "expected 1 to %d bytes of printable UTF-8",
				 NAME_BYTES - 1);
	return 0;
}

static int add_rail(struct config *config, const char *text, struct fault *fault)
{
	bool none = !strcasecmp(text, "none");
	char shown[ADDRESS_TEXT_BYTES];
	struct address address;
	int r;

	if (config->listen_mode == (none ? LISTEN_GIVEN : LISTEN_NONE))
		return fault_set(fault, -EINVAL, "none cannot be combined with an address");
	config->listen_mode = none ? LISTEN_NONE : LISTEN_GIVEN;
	if (none)
		return 0;
	if (config->listen_count == MAX_RAILS)
		return fault_set(fault, -E2BIG, "a node has at most %d rails", MAX_RAILS);
	r = address_resolve_local(text, &address, fault);
	if (r < 0)
		return r;
	for (uint32_t i = 0; address.port && i < config->listen_count; i++) {
		const struct address *other = &config->listen[i];

		if (other->version == address.version && other->port == address.port &&
		    !memcmp(other->bytes, address.bytes, sizeof(address.bytes)))
			return fault_set(
				fault, -EINVAL,
				"%s is given twice; each rail needs its own address or port",
				address_format(&address, shown));
	}
	config->listen[config->listen_count++] = address;
	return 0;
}

static int apply_listen(struct config *config, UNUSED const struct setting *setting, char *value,
			struct fault *fault)
{
	int r = 0;

	while (value && r == 0)
		r = add_rail(config, config_trim(strsep(&value, ",")), fault);
	return r;
}

static int apply_key_file(struct config *config, UNUSED const struct setting *setting, char *value,
			  struct fault *fault)
{
	FILE *file = fopen(value, "re");
	int r;

	if (!file)
		return fault_set(fault, -errno, "cannot open the key file: %m");
	r = key_file_read(file, config->key, fault);
	config->has_key = r == 0;
	snprintf(config->key_file, sizeof(config->key_file), "%s", value);
	fclose(file);
	return r;
}

/* The file is read last, when the node's name and key are known. */
static int apply_topology(struct config *config, UNUSED const struct setting *setting, char *value,
			  UNUSED struct fault *fault)
{
	snprintf(config->topology_file, sizeof(config->topology_file), "%s", value);
	return 0;
}

static int apply_reader(struct config *config, const struct setting *setting, char *value,
			struct fault *fault)
{
	return setting->read(config, value, fault);
}

static int read_switch(bool *field, char *value, struct fault *fault)
{
	int yes = config_parse_boolean(value);

	if (yes < 0)
		return fault_set(fault, -EINVAL, "expected yes or no");
	*field = yes;
	return 0;
}

static int apply_relay(struct config *config, UNUSED const struct setting *setting, char *value,
		       struct fault *fault)
{
	return read_switch(&config->relay, value, fault);
}

static int apply_realtime(struct config *config, UNUSED const struct setting *setting, char *value,
			  struct fault *fault)
{
	return read_switch(&config->realtime, value, fault);
}

static int apply_port_fallback(struct config *config, UNUSED const struct setting *setting,
			       char *value, struct fault *fault)
{
	return read_switch(&config->port_fallback, value, fault);
}

static int apply_gpu_direct(struct config *config, UNUSED const struct setting *setting,
			    char *value, struct fault *fault)
{
	return read_switch(&config->gpu_direct, value, fault);
}

static int apply_uring(struct config *config, UNUSED const struct setting *setting, char *value,
		       struct fault *fault)
{
	int yes = config_parse_boolean(value);

	if (yes >= 0)
		config->uring = yes ? URING_REQUIRED : URING_OFF;
	else if (!strcasecmp(value, "auto"))
		config->uring = URING_AUTO;
	else
		return fault_set(fault, -EINVAL, "expected auto, yes or no");
	return 0;
}

static int apply_bypass(struct config *config, UNUSED const struct setting *setting, char *value,
			struct fault *fault)
{
	int yes = config_parse_boolean(value);

	if (yes >= 0)
		config->bypass = yes ? BYPASS_YES : BYPASS_NO;
	else if (!strcasecmp(value, "auto"))
		config->bypass = BYPASS_AUTO;
	else
		return fault_set(fault, -EINVAL, "expected auto, yes or no");
	return 0;
}

#define END_OF(field) (offsetof(struct config, field) + sizeof(((struct config *)0)->field))
#define FIELDS(first, last)                       \
	.offset = offsetof(struct config, first), \
	.bytes = END_OF(last) - offsetof(struct config, first)
#define FIELD(field) FIELDS(field, field)

#define NUMBER(field, quantity, least, most, zero_word) \
	.apply = apply_number, FIELD(field), .range = { quantity, least, most, zero_word }

#define READER(function) .apply = apply_reader, .read = (function)

static const char *const sections[] = {
	"node", "link", "budget", "engine", "cost", TENANT_SECTION
};

const struct setting settings[] = {
	{ "node.name", .apply = apply_name, FIELD(node_name) },
	{ "node.listen", .apply = apply_listen, .names_resource = true,
	  FIELDS(listen_mode, listen_count) },
	{ "node.key_file", .apply = apply_key_file, .names_resource = true, .is_path = true,
	  FIELDS(has_key, key) },
	{ "node.port_fallback", .apply = apply_port_fallback, FIELD(port_fallback) },
	{ "node.idle_exit",
	  NUMBER(idle_exit_ns, QUANTITY_NS, NS_PER_MS, MAX_DURATION_NS, "never") },
	{ "node.topology", .apply = apply_topology, .is_path = true, FIELD(own_links_digest) },
	{ "node.sysfs", READER(config_read_sysfs), FIELD(sysfs) },
	{ "node.bypass", .apply = apply_bypass, FIELD(bypass) },
	{ "node.gpus", READER(config_read_gpus), FIELD(gpus) },
	{ "link.transport", READER(config_read_transport), FIELD(transport) },
	{ "link.rate", NUMBER(link_bits_per_s, QUANTITY_BITS_PER_S, 1000, MAX_BITS_PER_S, "auto") },
	{ "link.timeout",
	  NUMBER(peer_timeout_ns, QUANTITY_NS, 10 * NS_PER_MS, MAX_DURATION_NS, NULL) },
	{ "link.relay", .apply = apply_relay, FIELD(relay) },
	{ "link.provider", READER(config_read_provider), FIELD(provider) },
	{ "link.nics", READER(config_read_nics), FIELDS(nics, nic_count) },
	{ "link.gpu_direct", .apply = apply_gpu_direct, FIELD(gpu_direct) },
	{ "link.traffic_class", NUMBER(traffic_class, QUANTITY_COUNT, 0, UINT8_MAX, NULL) },
	{ "link.service_level", NUMBER(service_level, QUANTITY_COUNT, 0, 15, NULL) },
	{ "link.pkey_index", NUMBER(pkey_index, QUANTITY_COUNT, 0, UINT16_MAX, NULL) },
	{ "budget.qps", NUMBER(max_qps, QUANTITY_COUNT, 1, MAX_COUNT, NULL) },
	{ "budget.clients", NUMBER(max_clients, QUANTITY_COUNT, 1, MAX_COUNT, NULL) },
	{ "budget.communicators", NUMBER(max_communicators, QUANTITY_COUNT, 1, MAX_COUNT, NULL) },
	{ "budget.memory", NUMBER(max_memory_bytes, QUANTITY_BYTES, 4 * KIB, MAX_BYTES, NULL) },
	{ "budget.signals", NUMBER(max_signals, QUANTITY_COUNT, 1, MAX_COUNT, NULL) },
	{ "budget.counters", NUMBER(max_counters, QUANTITY_COUNT, 0, MAX_COUNT, NULL) },
	{ "budget.pinned", NUMBER(max_pinned_bytes, QUANTITY_BYTES, 4 * KIB, MAX_BYTES, "auto") },
	{ "budget.relay_memory",
	  NUMBER(max_relay_bytes, QUANTITY_BYTES, 4 * KIB, MAX_BYTES, NULL) },
	{ "budget.gpu_memory",
	  NUMBER(max_gpu_bytes, QUANTITY_BYTES, 4 * KIB, MAX_BYTES, "unlimited") },
	{ "engine.slots", NUMBER(slots, QUANTITY_COUNT, 1, MAX_SLOTS, NULL) },
	{ "engine.threads", NUMBER(threads, QUANTITY_COUNT, 1, MAX_PROXY_THREADS, NULL) },
	{ "engine.io_uring", .apply = apply_uring, FIELD(uring) },
	{ "engine.rail_threads", READER(config_read_rail_threads),
	  FIELDS(rail_threads, rail_thread_count) },
	{ "engine.pin", READER(config_read_pin), FIELDS(pin_near_nics, pin_count) },
	{ "engine.realtime", .apply = apply_realtime, FIELD(realtime) },
	{ "cost.model", READER(config_read_lease_model), FIELD(lease_model) },
	{ "cost.efa", READER(config_read_efa_cost), FIELD(costs[LEASE_MODEL_EFA]) },
	{ "cost.verbs", READER(config_read_verbs_cost), FIELD(costs[LEASE_MODEL_VERBS]) },
	{ 0 },
};

static_assert(ARRAY_SIZE(settings) <= MAX_SETTINGS, "the loader has room for every setting");

void config_set_defaults(struct config *config, const char *dir)
{
	char host[HOST_NAME_MAX + 1] = "";

	*config = (struct config){
		.transport = "auto",
		.peer_timeout_ns = 30 * NS_PER_S,
		.relay = true,
		.max_relay_bytes = 256 * MIB,
		.cabling = &config_no_cabling,
		.gpus = "auto",
		.gpu_direct = true,
		.sysfs = "/sys",
		.max_qps = DEFAULT_NIC_QPS,
		.max_counters = DEFAULT_NIC_COUNTERS,
		.max_signals = 65536,
		.max_clients = 1024,
		.max_communicators = 4096,
		.max_memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize(),
		.slots = 8,
		.threads = 1,
		.uring = URING_AUTO,
	};
	for (int model = 0; model < LEASE_MODELS; model++)
		config->costs[model].lease = lease_cost_default(model);
	snprintf(config->dir, sizeof(config->dir), "%s", dir ? dir : SYSTEM_RUN_DIR);
	gethostname(host, sizeof(host));
	text_copy(config->node_name, sizeof(config->node_name), host);
}

/* ---- Names ---- */

const char *section_find(const char *name, struct fault *fault)
{
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		if (!strcasecmp(name, sections[i]))
			return sections[i];
	fault_set(fault, -EINVAL, "unknown section [%.60s]; the sections are", name);
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		fault_append(fault, "%s %s", i ? "," : "", sections[i]);
	return NULL;
}

static const char *key_of(const struct setting *setting)
{
	return strchr(setting->name, '.') + 1;
}

bool setting_is_in_section(const struct setting *setting, const char *section)
{
	return !strncmp(setting->name, section, strlen(section));
}

const struct setting *setting_find(const char *section, const char *key, struct fault *fault)
{
	const struct setting *end = settings + ARRAY_SIZE(settings) - 1;
	const char *separator = "";

	for (const struct setting *at = settings; at < end; at++)
		if (setting_is_in_section(at, section) && !strcasecmp(key_of(at), key))
			return at;

	fault_set(fault, -EINVAL, "unknown setting %s.%.60s; [%s] has", section, key, section);
	for (const struct setting *at = settings; at < end; at++) {
		if (setting_is_in_section(at, section)) {
			fault_append(fault, "%s %s", separator, key_of(at));
			separator = ",";
		}
	}
	for (const struct setting *at = settings; at < end; at++)
		if (!strcasecmp(key_of(at), key))
			fault_append(fault, "; did you mean %s?", at->name);
	return NULL;
}

int target_parse(struct target *target, const char *setting, const char *text, struct fault *fault)
{
	const char *section;
	char *key, *dot;

	if (snprintf(target->buffer, LINE_BYTES, "%s%s%s", setting ? setting : "",
		     setting ? "=" : "", text) >= LINE_BYTES)
		return fault_set(fault, -EINVAL, "the setting is longer than %d bytes",
				 LINE_BYTES - 1);
	target->value = target->buffer;
	key = strsep(&target->value, "=");
	strsep(&key, ".");
	if (!target->value || !key)
		return fault_set(fault, -EINVAL,
				 "expected SECTION.KEY=VALUE, such as link.rate=2gbit");
	target->value = config_trim(target->value);
	section = section_find(config_trim(target->buffer), fault);
	if (!section)
		return -EINVAL;
	if (strcmp(section, TENANT_SECTION) != 0) {
		target->setting = setting_find(section, config_trim(key), fault);
		return target->setting ? 0 : -EINVAL;
	}
	dot = strrchr(key, '.');
	if (!dot)
		return fault_set(
			fault, -EINVAL,
			"expected tenant.NAME.KEY=VALUE, such as tenant.default.clients=64");
	*dot = '\0';
	target->setting = NULL;
	target->tenant = config_trim(key);
	target->key = config_trim(dot + 1);
	return 0;
}
