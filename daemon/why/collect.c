#include "daemon/why/collect.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/clients/join.h"
#include "daemon/daemon.h"
#include "daemon/peers/route.h"
#include "daemon/status/journal.h"
#include "daemon/why/question.h"

struct collector {
	struct daemon *daemon;
	const struct collection_order *order;
	struct facts *facts;
	uint64_t node, asker, now_ns;
	uint64_t process; /* whose joins are being visited */
	struct map introduced;
};

static bool may_see(const struct collector *collector, const struct owner *owner)
{
	return viewer_may_see_owner(&collector->order->viewer, owner);
}

static struct job_name job_of(const struct owner *owner)
{
	struct job_name job = { .uid = owner->uid };

	text_copy(job.name, sizeof(job.name), owner->job);
	return job;
}

static void introduce(struct collector *collector, uint64_t node)
{
	const struct node_card *card = peers_card(&collector->daemon->peers, node);
	struct card_fact *copy;

	if (!card || collector->asker == collector->node || node == collector->node ||
	    node == collector->asker || map_get(&collector->introduced, node) ||
	    map_put(&collector->introduced, node, collector) < 0)
		return;
	copy = facts_add(collector->facts, FACT_CARD);
	if (copy)
		*copy = (struct card_fact){ collector->node, *card };
}

static void add_join(void *context, const struct pending_join *join)
{
	struct collector *collector = context;
	struct join_fact *fact = facts_add(collector->facts, FACT_JOIN);
	char address[ADDRESS_TEXT_BYTES];

	if (!fact)
		return;
	memcpy(&fact->meeting, join->application->key, sizeof(fact->meeting));
	fact->process = collector->process;
	fact->gatherer = join->gatherer;
	fact->waited_ns = collector->now_ns - join->started_ns;
	fact->rank = join->application->rank;
	fact->size = join->application->size;
	text_copy(fact->name, sizeof(fact->name), join->application->name);
	if (join->gatherer) {
		introduce(collector, join->gatherer);
		return;
	}
	fault_set(&fact->search, FAULT_LINK, "the daemon at %s, where its ranks meet",
		  address_format(join->address, address));
	if (join->setback->code)
		fault_append(&fact->search, ": %s", join->setback->text);
}

static void add_gathering(void *context, const struct join_report *report)
{
	struct collector *collector = context;
	struct gathering_fact *fact = facts_add(collector->facts, FACT_GATHERING);

	if (!fact)
		return;
	memcpy(&fact->meeting, report->key, sizeof(fact->meeting));
	fact->absent_count = report->size - report->joined;
	memcpy(fact->absent, report->absent, sizeof(fact->absent));
}

static void add_client(struct collector *collector, const struct client *client)
{
	struct owner owner = owner_of_client(client);
	struct process_fact *fact =
		may_see(collector, &owner) ? facts_add(collector->facts, FACT_PROCESS) : NULL;

	if (!fact)
		return;
	fact->process = collector->process = process_key(collector->node, client->pid, client->id);
	fact->node = collector->node;
	fact->pid = client->pid;
	fact->is_stopped = identity_pid_is_stopped(client->pid);
	fact->job = job_of(&owner);
	joins_visit(client, add_join, collector);
}

/* Every node of a communicator knows the others, so n answers need not each list all n. */
static void add_spans(struct collector *collector, uint64_t communicator, const uint64_t *nodes,
		      uint32_t count)
{
	for (uint32_t i = 0; collector->asker != collector->node && i < count; i++)
		if (nodes[i] == collector->asker)
			return;
	for (uint32_t i = 0; i < count; i++) {
		struct span_fact *span = facts_add(collector->facts, FACT_SPAN);

		if (span)
			*span = (struct span_fact){ communicator, nodes[i] };
		introduce(collector, nodes[i]);
	}
}

static void add_link(struct collector *collector, const struct site_record *site, uint64_t other)
{
	const struct peers *peers = &collector->daemon->peers;
	const struct node_card *card = peers_card(peers, other);
	uint32_t rails = card ? route_rails(&peers->card, card, site->rail) : 0, blocked = 0;
	struct link_obstacle obstacle;

	for_each_bit(rail, rails)
		if (peers_find_obstacle(peers, other, (uint32_t)rail, &obstacle))
			blocked |= (uint32_t)BIT(rail);
	for_each_bit(rail, blocked) {
		struct link_fact *fact =
			peers_find_obstacle(peers, other, (uint32_t)rail, &obstacle)
				? facts_add(collector->facts, FACT_LINK)
				: NULL;

		if (!fact)
			continue;
		fact->communicator = site->key & ~SITE_INDEX_MASK;
		fact->node = collector->node;
		fact->other = other;
		fact->queued_ns = obstacle.queued_ns;
		fact->rail = (uint32_t)rail;
		fact->is_over_budget = obstacle.over_budget;
		fact->has_spare = blocked != rails;
		fact->cause = obstacle.cause;
	}
}

static void add_rank(struct collector *collector, const struct member_record *member,
		     const struct rank_diagnosis *diagnosis)
{
	struct rank_fact *fact = facts_add(collector->facts, FACT_RANK);
	uint64_t communicator = member->site->key & ~SITE_INDEX_MASK;

	if (!fact)
		return;
	*fact = (struct rank_fact){
		.communicator = communicator,
		.process = process_key(collector->node, member->client->pid, member->client->id),
		.node = collector->node,
		.rank = member->rank,
		.pid = member->client->pid,
		.standing = diagnosis->standing,
	};
	for (uint32_t i = 0; i < diagnosis->blockage_count; i++) {
		struct wait_fact *wait = facts_add(collector->facts, FACT_WAIT);

		if (wait)
			*wait = (struct wait_fact){ communicator, member->rank,
						    diagnosis->blockages[i] };
	}
}

static void add_domains(struct collector *collector, const struct site_record *site)
{
	struct engine_report state = { .wanted = &site->key, .wanted_count = 1 };
	struct engine_command command = { .kind = ENGINE_REPORT, .report = &state };

	if (proxies_command(&collector->daemon->proxies, site->thread, &command) < 0)
		return;
	for (uint32_t i = 0; state.site_count && i < state.sites->domain_count; i++) {
		const struct domain_report *domain = &state.sites->domains[i];
		struct domain_fact *fact = domain->stall.code || domain->pending
						   ? facts_add(collector->facts, FACT_DOMAIN)
						   : NULL;

		if (!fact)
			continue;
		fact->communicator = site->key & ~SITE_INDEX_MASK;
		fact->rank = domain->rank;
		fact->is_busy = domain->pending > 0;
		fact->waited_ns = domain->waited_ns;
		fact->awaited = domain->awaited;
		if (domain->stall.code)
			fault_import(&fact->stall, &domain->stall);
	}
	free(state.sites);
	free(state.links);
}

static struct site_fact *add_site_fact(struct collector *collector, uint64_t communicator,
				       const char *name, uint32_t size, const struct owner *owner)
{
	struct site_fact *fact = facts_add(collector->facts, FACT_SITE);

	if (!fact)
		return NULL;
	fact->communicator = communicator;
	fact->node = collector->node;
	fact->size = size;
	fact->job = job_of(owner);
	text_copy(fact->name, sizeof(fact->name), name);
	return fact;
}

static void add_site(struct collector *collector, const struct site_record *site,
		     struct engine_diagnosis *diagnosis)
{
	struct engine_command command = { .kind = ENGINE_DIAGNOSE,
					  .site = site->key,
					  .diagnosis = diagnosis };
	uint64_t communicator = site->key & ~SITE_INDEX_MASK, visible = 0;
	struct owner owner, shown = { 0 };
	struct site_fact *fact;

	/* The ranks of one site share a uid, but may be different tenants'. */
	for (uint32_t member = site->member_count; member--;) {
		owner = owner_of_client(site->members[member].client);
		if (may_see(collector, &owner)) {
			visible |= BIT(member);
			shown = owner;
		}
	}
	if (!visible || proxies_command(&collector->daemon->proxies, site->thread, &command) < 0)
		return;
	fact = add_site_fact(collector, communicator, site->name, site->size, &shown);
	if (!fact)
		return;
	fact->is_throttled = diagnosis->is_throttled;
	if (diagnosis->failure.code)
		fault_import(&fact->failure, &diagnosis->failure);
	fact->stall = diagnosis->stall;
	for_each_bit(member, visible)
		add_rank(collector, &site->members[member], &diagnosis->ranks[member]);
	add_domains(collector, site);
	add_spans(collector, communicator, site->nodes, site->site_count);
	for (uint32_t i = 0; i < site->site_count; i++)
		add_link(collector, site, site->nodes[i]);
}

/* Of what has ended, another job's matters only if it went wrong, and lately. */
static bool is_wanted(const struct collector *collector, const struct owner *owner, uint64_t age_ns,
		      bool went_wrong)
{
	const char *job = collector->order->job;

	return may_see(collector, owner) &&
	       (job[0] && strcmp(job, owner->job) == 0
			? true
			: age_ns < ENDED_JOBS_NS && (went_wrong || !job[0]));
}

static void add_past_site(struct collector *collector, const struct past_site *past)
{
	uint64_t age_ns = MAX(collector->now_ns - past->ended_at_ns, 1);
	struct site_fact *fact;

	if (!is_wanted(collector, &past->owner, age_ns, past->has_dead))
		return;
	fact = add_site_fact(collector, past->communicator, past->name, past->size, &past->owner);
	if (!fact)
		return;
	fact->ended_ns = age_ns;
	for (uint32_t i = 0; i < past->rank_count; i++) {
		struct rank_fact *rank = facts_add(collector->facts, FACT_RANK);

		if (!rank)
			return;
		*rank = past->ranks[i];
		rank->standing.gone_ns += age_ns;
	}
	add_spans(collector, past->communicator, past->nodes, past->site_count);
}

static void add_failure(void *context, const struct journal_entry *entry)
{
	struct collector *collector = context;
	uint64_t age_ns = collector->now_ns - MIN(entry->at_ns, collector->now_ns);
	struct failure_fact *fact;

	if (!is_wanted(collector, &entry->owner, age_ns, true))
		return;
	fact = facts_add(collector->facts, FACT_FAILURE);
	if (!fact)
		return;
	fact->communicator = entry->communicator_id;
	fact->process = entry->pid ? process_key(collector->node, entry->pid, 0) : 0;
	fact->node = collector->node;
	fact->age_ns = age_ns;
	fact->pid = entry->pid;
	fact->is_join = strcmp(entry->kind, "join_failed") == 0;
	fact->job = job_of(&entry->owner);
	fault_import(&fact->what, &entry->what);
}

void collect_facts(struct daemon *daemon, const struct history *history,
		   const struct collection_order *order, uint64_t asker, struct facts *facts)
{
	struct collector collector = { .daemon = daemon,
				       .order = order,
				       .facts = facts,
				       .node = daemon->peers.card.node,
				       .asker = asker,
				       .now_ns = clock_now_ns() };
	struct engine_diagnosis *diagnosis = malloc(sizeof(*diagnosis));

	if (!diagnosis) {
		facts->is_partial = true;
		return;
	}
	list_for_each(client, &daemon->clients.attached, struct client, node)
		add_client(&collector, client);
	list_for_each(site, &daemon->sites.all, struct site_record, node)
		add_site(&collector, site, diagnosis);
	membership_report(&daemon->membership, add_gathering, &collector);
	journal_visit_failures(daemon, add_failure, &collector);
	list_for_each(past, &history->sites, struct past_site, node)
		add_past_site(&collector, past);
	map_clear(&collector.introduced);
	free(diagnosis);
}
