/* The settings that running jobs and peers depend on, as they pass to the next daemon. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "daemon/config_change.h"
#include "daemon/config_rails.h"
#include "daemon/config_topology.h"
#include "daemon/handover/parts.h"
#include "proxy/json.h"
#include "topology/json.h"

/* Configs are compared byte by byte, so nothing may be left behind the terminator. */
static void keep_text(struct archive archive, const char *name, char *text, size_t size)
{
	archive_text(archive, name, text, size);
	if (archive_is_loading(archive))
		memset(text + strlen(text), 0, size - strlen(text));
}

/* For an array of `size` bytes, whose unused end is zero. */
static void keep_count(struct archive archive, const char *name, uint32_t *count, void *array,
		       size_t size)
{
	size_t each = size / MAX_RAILS;

	archive_number(archive, name, count);
	if (*count > MAX_RAILS) {
		archive_fail(archive, -E2BIG, "%s is %u, and this release has at most %d rails",
			     name, *count, MAX_RAILS);
		*count = 0;
	}
	if (archive_is_loading(archive))
		memset((char *)array + *count * each, 0, size - *count * each);
}

static struct archive item_of(struct archive archive, const char *list, size_t index)
{
	return archive_is_loading(archive) ? archive_item(archive, list, index)
					   : archive_append(archive, list);
}

static void keep_node(struct config *config, struct archive archive)
{
	keep_text(archive, "name", config->node_name, sizeof(config->node_name));
	archive_number(archive, "listen_mode", &config->listen_mode);
	if ((unsigned)config->listen_mode > LISTEN_NONE)
		archive_fail(archive, -EINVAL, "this release lacks the way of listening in use");
	keep_count(archive, "listen_count", &config->listen_count, config->listen,
		   sizeof(config->listen));
	for (uint32_t rail = 0; rail < config->listen_count; rail++)
		archive_bytes(item_of(archive, "listen", rail), "address", &config->listen[rail],
			      sizeof(config->listen[rail]));
	archive_number(archive, "has_key", &config->has_key);
	archive_bytes(archive, "key", config->key, sizeof(config->key));
	keep_text(archive, "key_file", config->key_file, sizeof(config->key_file));
	archive_number(archive, "port_fallback", &config->port_fallback);
	keep_text(archive, "sysfs", config->sysfs, sizeof(config->sysfs));
	keep_text(archive, "gpus", config->gpus, sizeof(config->gpus));
}

static void keep_link(struct config *config, struct archive archive)
{
	char transport[NAME_BYTES];
	struct fault fault;

	snprintf(transport, sizeof(transport), "%s", config->transport);
	archive_text(archive, "transport", transport, sizeof(transport));
	if (archive_is_loading(archive) && config_read_transport(config, transport, &fault) < 0)
		archive_fail(archive, fault.code, "this release has no transport %s", transport);
	keep_text(archive, "provider", config->provider, sizeof(config->provider));
	archive_number(archive, "gpu_direct", &config->gpu_direct);
	archive_number(archive, "pkey_index", &config->pkey_index);
	keep_count(archive, "nic_count", &config->nic_count, config->nics, sizeof(config->nics));
	for (uint32_t rail = 0; rail < config->nic_count; rail++) {
		struct archive saved = item_of(archive, "nics", rail);
		struct nic_name *nic = &config->nics[rail];

		keep_text(saved, "device", nic->device, sizeof(nic->device));
		archive_number(saved, "port", &nic->port);
	}
}

static void keep_engine(struct config *config, struct archive archive)
{
	archive_number(archive, "slots", &config->slots);
	archive_number(archive, "threads", &config->threads);
	if (!config->slots || config->slots > MAX_SLOTS || !config->threads ||
	    config->threads > MAX_PROXY_THREADS)
		archive_fail(archive, -ERANGE, "this release has 1 to %d slots and 1 to %d threads",
			     MAX_SLOTS, MAX_PROXY_THREADS);
	keep_count(archive, "rail_thread_count", &config->rail_thread_count, config->rail_threads,
		   sizeof(config->rail_threads));
	archive_numbers(archive, "rail_threads", config->rail_threads, config->rail_thread_count);
	for (uint32_t rail = 0; rail < config->rail_thread_count; rail++)
		if (config->rail_threads[rail] >= config->threads)
			archive_fail(archive, -ERANGE, "rail %u is on thread %u of %u", rail,
				     config->rail_threads[rail], config->threads);
	/* The new lists of CPUs are for another number of threads. */
	if (config->pin_count && config->pin_count != config->threads)
		config->pin_count = 0;
}

/* Leases and links were charged at these. */
static void keep_costs(struct config *config, struct archive archive)
{
	archive_number(archive, "model", &config->lease_model);
	if (config->lease_model >= LEASE_MODELS)
		archive_fail(archive, -EINVAL, "this release lacks the cost model in use");
	for (int model = 0; model < LEASE_MODELS; model++) {
		struct archive saved = archive_enter(archive, lease_model_name(model));
		struct nic_cost *cost = &config->costs[model];

		archive_number(saved, "context_qps", &cost->lease.context_qps);
		archive_number(saved, "peer_qps", &cost->lease.peer_qps);
		archive_number(saved, "signal_qps", &cost->lease.signal_qps);
		archive_number(saved, "qp_counters", &cost->lease.qp_counters);
		archive_number(saved, "link_qp_counters", &cost->link_qp_counters);
	}
}

static void keep_settings(struct config *config, struct archive archive)
{
	keep_node(config, archive_enter(archive, "node"));
	keep_link(config, archive_enter(archive, "link"));
	keep_engine(config, archive_enter(archive, "engine"));
	keep_costs(config, archive_enter(archive, "cost"));
}

static void save_topology(struct config *config, struct archive archive)
{
	uint64_t shortfalls = json_shortfalls();
	json_t *object = json_object();
	char *text =
		cabling_to_json(config->cabling, object) == 0 && json_shortfalls() == shortfalls
			? json_to_text(object)
			: NULL;

	archive_text(archive, "file", config->topology_file, sizeof(config->topology_file));
	if (archive_check(archive, text ? 0 : -ENOMEM, "keep the topology") && text)
		archive_bytes(archive, "json", text, strlen(text));
	free(text);
	json_decref(object);
}

static void read_saved_cabling(struct cabling *cabling, struct archive archive)
{
	size_t bytes = archive_length(archive, "json");
	char *text = bytes ? malloc(bytes) : NULL;
	struct fault fault;
	json_t *object;

	if (!bytes)
		return;
	if (text)
		archive_bytes(archive, "json", text, bytes);
	object = text && !archive_failed(archive) ? json_from_text(text, bytes) : NULL;
	if (!object)
		archive_fail(archive, -EPROTO, "cannot read the topology that was in use");
	else if (cabling_from_json(cabling, object, &fault) < 0)
		archive_fail(archive, fault.code, "%s", fault.text);
	json_decref(object);
	free(text);
}

/* As in a reload, the file that was just read holds unless it changes this node's own links. A
 * daemon that comes back has read none. */
static void load_topology(struct config *config, struct archive archive)
{
	struct config *fresh = malloc(sizeof(*fresh));
	struct cabling *saved = calloc(1, sizeof(*saved));

	if (!fresh || !saved) {
		archive_check(archive, -ENOMEM, "keep the topology");
		free(fresh);
		free(saved);
		return;
	}
	*fresh = *config;
	config->cabling = NULL;
	read_saved_cabling(saved, archive);
	config_set_topology(config, saved);
	if (!saved->end_count)
		config_release_topology(config);
	*config->topology_file = '\0';
	archive_text(archive, "file", config->topology_file, sizeof(config->topology_file));
	if (fresh->cabling) {
		/* Its digest may be for another node.name. */
		config_find_own_links(fresh);
		config_swap_topology(config, fresh);
	}
	config_release_topology(fresh);
	explicit_bzero(fresh->key, sizeof(fresh->key));
	free(fresh);
}

static void warn_of_setting(UNUSED void *context, const char *setting, UNUSED bool is_live)
{
	log_warning("the new %s is not applied, since jobs and peers depend on the old; to apply "
		    "it, run \"railctl drain\" and then restart the daemon",
		    setting);
}

void config_keep(struct config *config, struct archive archive)
{
	struct config *wanted;

	if (!archive_is_loading(archive)) {
		keep_settings(config, archive);
		save_topology(config, archive_enter(archive, "topology"));
		return;
	}
	wanted = malloc(sizeof(*wanted));
	if (!wanted) {
		archive_check(archive, -ENOMEM, "compare the settings");
		return;
	}
	*wanted = *config;
	keep_settings(config, archive);
	load_topology(config, archive_enter(archive, "topology"));
	if (!archive_failed(archive))
		config_compare(wanted, config, warn_of_setting, NULL);
	explicit_bzero(wanted->key, sizeof(wanted->key));
	free(wanted);
}
