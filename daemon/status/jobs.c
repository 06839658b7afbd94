#include "daemon/status/jobs.h"

#include <stdlib.h>

#include "daemon/daemon.h"
#include "daemon/status/sites.h"
#include "daemon/status/values.h"

struct job {
	struct list node;
	struct owner owner;
	uint64_t clients, memory_bytes, communicators, failed, stalled, ranks, in_flight;
	uint64_t oldest_ns, one_sided_taken;
	struct usage usage;
};

void job_table_init(struct job_table *table, struct daemon *daemon)
{
	*table = (struct job_table){ .daemon = daemon };
	list_init(&table->jobs);
}

static struct job *job_of(struct job_table *table, const struct client *client)
{
	struct owner owner = owner_of_client(client);
	uint64_t key = totals_job_key(table->daemon, &owner);
	struct job *job = map_get(&table->by_key, key);
	const struct usage *closed;

	if (job)
		return job;
	job = calloc(1, sizeof(*job));
	if (!job || map_put(&table->by_key, key, job) < 0) {
		table->lacks_memory = true;
		free(job);
		return NULL;
	}
	job->owner = owner;
	closed = totals_of_closed(table->daemon, key);
	if (closed)
		job->usage = *closed;
	list_append(&table->jobs, &job->node);
	return job;
}

void job_table_add_client(struct job_table *table, const struct client *client)
{
	struct job *job = job_of(table, client);

	if (!job)
		return;
	job->clients++;
	job->memory_bytes += client->memory_bytes;
}

static void add_domain(struct job *job, const struct domain_report *domain, bool has_failed)
{
	const struct domain_counts *counts = &domain->counts;

	job->one_sided_taken += counts->puts + counts->gets + counts->signals + counts->barriers;
	job->in_flight += has_failed ? 0 : domain->pending;
	job->oldest_ns = MAX(job->oldest_ns, domain->waited_ns);
}

void job_table_add_site(struct job_table *table, const struct site_record *site,
			const struct site_report *state)
{
	struct job *job = job_of(table, site->members[0].client);

	if (!job)
		return;
	usage_add_site(&job->usage, site, totals_served(site, state ? state->served : NULL));
	if (!state)
		return;
	job->communicators++;
	job->failed += state->failure.code != 0;
	job->stalled += state->is_stalled || site_slowest_domain(state);
	job->ranks += state->rank_count;
	for (uint32_t i = 0; i < state->domain_count; i++)
		add_domain(job, &state->domains[i], state->failure.code != 0);
	if (state->failure.code)
		return;
	for (const struct rank_report *rank = state->ranks; rank < state->ranks + state->rank_count;
	     rank++)
		job->in_flight +=
			MIN(rank->collectives_posted - rank->collectives_done, UINT32_MAX) +
			rank->sends_pending + rank->receives_pending;
	for (uint32_t i = 0; i < state->operation_count; i++)
		job->oldest_ns = MAX(job->oldest_ns, state->operations[i].age_ns);
}

static json_t *describe_job(const struct job *job)
{
	/* clang-format off */
	json_t *object = json_pack("{ss ss sI sI sI sI sI sI sI sI sI so}",
				   "name", job->owner.job,
				   "tenant", job->owner.tenant,
				   "uid", number(job->owner.uid),
				   "clients", number(job->clients),
				   "memory_bytes", number(job->memory_bytes),
				   "communicators", number(job->communicators),
				   "failed", number(job->failed),
				   "stalled", number(job->stalled),
				   "ranks", number(job->ranks),
				   "in_flight", number(job->in_flight),
				   "one_sided_taken", number(job->one_sided_taken),
				   "oldest_ns", number_or_null(job->oldest_ns));
	/* clang-format on */

	return usage_describe(object, &job->usage, true);
}

json_t *job_table_finish(struct job_table *table)
{
	json_t *jobs = table->lacks_memory ? NULL : json_array();

	list_for_each_safe(job, &table->jobs, struct job, node) {
		json_array_append_new(jobs, describe_job(job));
		free(job);
	}
	list_init(&table->jobs);
	map_clear(&table->by_key);
	return jobs;
}
