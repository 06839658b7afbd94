/* Changes to the settings of a running daemon: reloads, and `railctl set`. Control thread. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "daemon/config_change.h"
#include "daemon/config_topology.h"
#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/status/request.h"
#include "daemon/status/values.h"
#include "daemon/tenants/job_weights.h"
#include "daemon/tenants/registry.h"
#include "daemon/tenants/tenants.h"
#include "proxy/json.h"

#define MAX_LOADS 8
#define SCOPE_PREFIX "tenant="

/* Reading the config may wait for a disk, DNS or LDAP, so it has a thread of its own. */
struct load {
	struct work work;
	struct tenants *tenants;
	struct status_request *request; /* NULL for SIGHUP */
	struct config config;
	struct fault fault;
};

/* One `set`, which is checked whole before any of it is applied. */
struct change {
	struct config config;
	bool has_settings;
	struct job_weight weights[MAX_JOB_WEIGHTS];
	size_t weight_count;
};

/* ---- Telling of it ---- */

static void append_list(struct fault *sentence, const char *opening, const json_t *list)
{
	const json_t *item;
	size_t i;

	json_array_foreach(list, i, item)
		fault_append(sentence, "%s%s", i ? ", " : opening, json_string_value(item));
}

/* The sentence may quote the config, so it belongs to no tenant: only operators see it. */
static void record(struct daemon *daemon, const char *kind, const struct fault *sentence)
{
	struct journal_entry entry = {
		.kind = kind,
		.has_owner = true,
		.owner.uid = NO_UID,
	};

	fault_set(&entry.what, 0, "%s", sentence->text);
	journal_record(daemon, &entry);
}

static int check_operator(const struct viewer *viewer, struct fault *fault)
{
	if (viewer->is_operator)
		return 0;
	return fault_set(fault, -EPERM,
			 "only an operator may change tenants and budgets: root or the daemon's "
			 "user, outside any cgroup that a tenant matches");
}

static void list_live(void *list, const char *setting, bool is_live)
{
	if (is_live)
		json_array_append_new(list, text_or_null(setting));
}

static void list_fixed(void *list, const char *setting, bool is_live)
{
	list_live(list, setting, !is_live);
}

static json_t *differences(const struct config *one, const struct config *other,
			   config_visitor *filter)
{
	json_t *list = json_array();

	config_compare(one, other, filter, list);
	return list;
}

static void put_in_force(struct tenants *tenants, const struct config *config)
{
	rails_set_budgets(&tenants->daemon->rails, config);
	config_take_live(&tenants->in_force, config);
	tenants_apply(tenants);
	gpu_links_publish(tenants->daemon);
}

/* ---- Reload ---- */

static bool contains(const json_t *list, const json_t *wanted)
{
	const json_t *item;
	size_t i;

	json_array_foreach(list, i, item)
		if (json_equal(item, wanted))
			return true;
	return false;
}

/* Those of `changed` whose value had come from a `set`. */
static json_t *list_undone(const struct tenants *tenants, const json_t *changed)
{
	json_t *set = differences(&tenants->loaded, &tenants->in_force, list_live);

	for (size_t i = json_array_size(set); i--;)
		if (!contains(changed, json_array_get(set, i)))
			json_array_remove(set, i);
	return set;
}

static json_t *take_config(struct tenants *tenants, struct config *config)
{
	struct daemon *daemon = tenants->daemon;
	json_t *fixed = differences(daemon->config, config, list_fixed), *changed, *undone;
	struct fault sentence;

	if (rails_check_budgets(&daemon->rails, config, &sentence) < 0) {
		config->max_qps = tenants->in_force.max_qps;
		config->max_counters = tenants->in_force.max_counters;
		config->max_pinned_bytes = tenants->in_force.max_pinned_bytes;
		if (!config->max_pinned_bytes)
			config->max_memory_bytes = tenants->in_force.max_memory_bytes;
		json_array_append_new(fixed, json_sprintf("the NICs' budgets (%s)", sentence.text));
	}
	changed = differences(&tenants->in_force, config, list_live);
	undone = list_undone(tenants, changed);
	if (config_swap_topology((struct config *)daemon->config, config))
		json_array_append_new(changed, json_string("node.topology"));
	config_take_live(&tenants->loaded, config);
	put_in_force(tenants, config);

	fault_set(&sentence, 0, "the config was read again");
	append_list(&sentence, "; not applied until a restart: ", fixed);
	append_list(&sentence, "; changed: ", changed);
	append_list(&sentence, "; no longer as railctl set them: ", undone);
	if (json_array_size(fixed))
		log_warning("%s", sentence.text);
	else
		log_info("%s", sentence.text);
	record(daemon, "settings_changed", &sentence);
	return json_pack("{so so so}", "changed", changed, "needs_restart", fixed, "undone",
			 undone);
}

static void reject(struct daemon *daemon, struct status_request *request, const struct fault *cause)
{
	struct fault fault;

	fault_set(&fault, cause->code, "the old settings stay: %s", cause->text);
	log_error("%s", fault.text);
	record(daemon, "settings_rejected", &fault);
	if (request)
		request_refuse(request, &fault);
}

static void run_load(struct work *work)
{
	struct load *load = CONTAINER_OF(work, struct load, work);
	const struct config *first = load->tenants->daemon->config;
	struct fault fault;

	if (config_load(&load->config, first->argc, first->argv, &fault) < 0)
		load->fault = fault;
}

static void on_loaded(struct work *work)
{
	struct load *load = CONTAINER_OF(work, struct load, work);
	struct tenants *tenants = load->tenants;

	tenants->loads_under_way--;
	if (!watch_active(&tenants->load_done)) {
		/* The daemon is stopping, and the request has gone with status.sock. */
	} else if (load->fault.code) {
		reject(tenants->daemon, load->request, &load->fault);
	} else if (load->request) {
		request_answer(load->request, take_config(tenants, &load->config));
	} else {
		json_decref(take_config(tenants, &load->config));
	}
	config_release_topology(&load->config);
	free(load);
}

static void on_load_done(struct watch *watch)
{
	worker_collect(CONTAINER_OF(watch, struct tenants, load_done)->loader);
}

static int start_loader(struct tenants *tenants)
{
	int r = tenants->loader ? 0 : worker_new("rail-config", &tenants->loader), fd;

	if (r < 0 || watch_active(&tenants->load_done))
		return r;
	fd = fcntl(worker_fd(tenants->loader), F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? -errno
		      : watch_start(&tenants->load_done, &tenants->daemon->loop, fd, EPOLLIN,
				    on_load_done);
}

static void start_load(struct tenants *tenants, struct status_request *request)
{
	bool is_full = tenants->loads_under_way == MAX_LOADS;
	int r = is_full ? -EBUSY : start_loader(tenants);
	struct load *load = r < 0 ? NULL : calloc(1, sizeof(*load));
	struct fault fault;

	if (!load) {
		if (is_full)
			fault_set(&fault, r, "%d reloads are under way already; wait for them",
				  MAX_LOADS);
		else
			system_fault(&fault, r < 0 ? r : -ENOMEM, "read the config again");
		reject(tenants->daemon, request, &fault);
		return;
	}
	load->work = (struct work){ .run = run_load, .done = on_loaded };
	load->tenants = tenants;
	load->request = request;
	tenants->loads_under_way++;
	worker_submit(tenants->loader, &load->work);
}

void settings_reload(struct daemon *daemon)
{
	start_load(daemon->tenants, NULL);
}

void settings_serve_reload(struct daemon *daemon, struct status_request *request,
			   const char *argument)
{
	struct fault fault = { 0 };

	if (check_operator(request_viewer(request), &fault) == 0 && *argument)
		fault_set(&fault, -EINVAL, "reload takes no argument");
	if (fault.code)
		request_refuse(request, &fault);
	else
		start_load(daemon->tenants, request);
}

/* ---- Set ---- */

/* One assignment as it is, or several as a JSON array of strings. */
static json_t *parse_assignments(const char *argument, struct fault *fault)
{
	json_t *list = *argument == '[' ? json_from_text(argument, strlen(argument))
					: json_pack("[s]", argument);
	bool is_sound = *argument && json_array_size(list);
	const json_t *item;
	size_t i;

	json_array_foreach(list, i, item)
		is_sound &= json_is_string(item);
	if (is_sound)
		return list;
	json_decref(list);
	fault_set(fault, -EINVAL,
		  "set takes KEY=VALUE, such as tenant.uid-1000.weight=300, or a JSON array of "
		  "those, in UTF-8");
	return NULL;
}

static int add_assignment(struct change *change, struct daemon *daemon, const struct viewer *viewer,
			  const char *text, const char *scope, struct fault *fault)
{
	if (!job_weight_is_meant(text)) {
		change->has_settings = true;
		return check_operator(viewer, fault) < 0
			       ? fault->code
			       : config_assign_live(&change->config, text, fault);
	}
	if (change->weight_count == MAX_JOB_WEIGHTS)
		return fault_set(fault, -E2BIG, "one request changes at most %d jobs",
				 MAX_JOB_WEIGHTS);
	return job_weight_prepare(&change->weights[change->weight_count++], daemon, viewer, text,
				  scope, fault);
}

static int prepare(struct change *change, struct daemon *daemon, const struct viewer *viewer,
		   const json_t *assignments, struct fault *fault)
{
	const char *scope = NULL;
	const json_t *item;
	struct fault cause;
	size_t i;

	change->config = daemon->tenants->in_force;
	json_array_foreach(assignments, i, item) {
		const char *text = json_string_value(item);

		if (!strncmp(text, SCOPE_PREFIX, strlen(SCOPE_PREFIX)))
			scope = text + strlen(SCOPE_PREFIX);
		else if (add_assignment(change, daemon, viewer, text, scope, &cause) < 0)
			return fault_set(fault, cause.code, "%.160s: %s", text, cause.text);
	}
	if (scope && !change->weight_count)
		return fault_set(
			fault, -EINVAL,
			"tenant=NAME says whose job is meant, and needs a job.NAME.weight");
	return rails_check_budgets(&daemon->rails, &change->config, fault);
}

static json_t *commit(const struct change *change, struct daemon *daemon,
		      const struct viewer *viewer, const json_t *assignments)
{
	json_t *changed = differences(&daemon->tenants->in_force, &change->config, list_live);
	struct fault sentence;

	for (size_t i = 0; i < change->weight_count; i++)
		if (job_weight_apply(&change->weights[i], daemon, viewer))
			json_array_append_new(
				changed, json_sprintf("job.%s.weight", change->weights[i].job));
	if (change->has_settings) {
		put_in_force(daemon->tenants, &change->config);
		fault_set(&sentence, 0, "uid %u", viewer->uid);
		append_list(&sentence, " set ", assignments);
		log_info("%s", sentence.text);
		record(daemon, "settings_changed", &sentence);
	}
	return json_pack("{so}", "changed", changed);
}

void settings_serve_set(struct daemon *daemon, struct status_request *request, const char *argument)
{
	const struct viewer *viewer = request_viewer(request);
	struct change *change = calloc(1, sizeof(*change));
	struct fault fault;
	json_t *assignments = parse_assignments(argument, &fault);

	if (!change)
		system_fault(&fault, -ENOMEM, "change its settings");
	if (change && assignments && prepare(change, daemon, viewer, assignments, &fault) == 0) {
		request_answer(request, commit(change, daemon, viewer, assignments));
	} else {
		if (viewer->is_operator)
			record(daemon, "settings_rejected", &fault);
		request_refuse(request, &fault);
	}
	json_decref(assignments);
	free(change);
}
