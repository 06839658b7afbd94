#include "daemon/tenants/job_weights.h"

#include <stdio.h>
#include <string.h>

#include "daemon/daemon.h"
#include "ini/values.h"

#define PREFIX "job."
#define SUFFIX ".weight"

bool job_weight_is_meant(const char *assignment)
{
	return !strncasecmp(assignment, PREFIX, strlen(PREFIX));
}

/* A job's name may hold dots and equals signs, so the assignment is read from its end. */
static int parse(struct job_weight *change, const char *assignment, struct fault *fault)
{
	static const struct config_range range = { QUANTITY_COUNT, 1, MAX_WEIGHT, NULL };
	char buffer[2 * NAME_BYTES], *equals, *key, *suffix = NULL;
	int length = snprintf(buffer, sizeof(buffer), "%s", assignment);
	uint64_t weight;

	equals = strrchr(buffer, '=');
	if (equals)
		*equals = '\0';
	key = config_trim(buffer);
	if (strlen(key) >= strlen(PREFIX SUFFIX))
		suffix = key + strlen(key) - strlen(SUFFIX);
	if (length >= (int)sizeof(buffer) || !equals || !suffix || strcasecmp(suffix, SUFFIX) != 0)
		return fault_set(fault, -EINVAL,
				 "expected job.NAME.weight=NUMBER; a job has no other setting");
	if (config_parse_number(config_trim(equals + 1), &range, &weight, fault) < 0)
		return fault->code;
	*suffix = '\0';
	text_copy(change->job, sizeof(change->job), key + strlen(PREFIX));
	change->weight = (uint32_t)weight;
	return 0;
}

int job_weight_prepare(struct job_weight *change, const struct daemon *daemon,
		       const struct viewer *viewer, const char *assignment, const char *scope,
		       struct fault *fault)
{
	*change = (struct job_weight){ 0 };
	if (parse(change, assignment, fault) < 0)
		return fault->code;
	list_for_each(client, &daemon->clients.attached, struct client, node) {
		struct owner owner = owner_of_client(client);

		if (strcmp(owner.job, change->job) != 0 || !viewer_may_see_owner(viewer, &owner) ||
		    (scope && strcmp(scope, owner.tenant) != 0))
			continue;
		if (*change->tenant && strcmp(change->tenant, owner.tenant) != 0)
			return fault_set(
				fault, -ENOTUNIQ,
				"tenants %s and %s each have a job of that name; choose one "
				"with --tenant",
				change->tenant, owner.tenant);
		text_copy(change->tenant, sizeof(change->tenant), owner.tenant);
	}
	if (*change->tenant)
		return 0;
	return fault_set(fault, -ESRCH,
			 "no job of that name%s%.63s that you may see is running on this node; "
			 "railctl status lists them",
			 scope ? " in tenant " : "", scope ? scope : "");
}

bool job_weight_apply(const struct job_weight *change, struct daemon *daemon,
		      const struct viewer *viewer)
{
	struct journal_entry entry = { 0 };

	list_for_each(client, &daemon->clients.attached, struct client, node) {
		struct owner owner = owner_of_client(client);

		if (strcmp(owner.job, change->job) != 0 ||
		    strcmp(owner.tenant, change->tenant) != 0)
			continue;
		if (client->weight != change->weight)
			entry = tenancy_entry(&client->tenancy, "settings_changed");
		client->weight = change->weight;
		client->weight_was_set = true;
	}
	if (!entry.kind)
		return false;
	site_records_renew_terms(daemon);
	entry.pid = 0;
	fault_set(&entry.what, 0, "uid %u set the weight of job %s to %u", viewer->uid, change->job,
		  change->weight);
	journal_record(daemon, &entry);
	return true;
}

void job_weight_inherit(struct client *client)
{
	list_for_each(other, &client->daemon->clients.attached, struct client, node) {
		if (other->weight_was_set && other->tenancy.tenant == client->tenancy.tenant &&
		    !strcmp(other->job, client->job)) {
			client->weight = other->weight;
			client->weight_was_set = true;
			return;
		}
	}
}
