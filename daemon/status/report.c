#include "daemon/status/report.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/fold.h"
#include "daemon/bpf/bypass.h"
#include "daemon/clients/join.h"
#include "daemon/daemon.h"
#include "daemon/gpus/report.h"
#include "daemon/relays/report.h"
#include "daemon/service/drain.h"
#include "daemon/status/events.h"
#include "daemon/status/jobs.h"
#include "daemon/status/nics.h"
#include "daemon/status/sites.h"
#include "daemon/status/values.h"
#include "daemon/tenants/tenants.h"

/* A proxy thread moves no data while it reports. */
#define SITES_PER_PAUSE 16

struct report {
	struct daemon *daemon;
	const struct viewer *viewer;
	json_t *clients, *communicators, *joins, *peers, *links, *failures;
	struct job_table jobs;
};

static bool may_see(const struct report *report, const struct client *client)
{
	struct owner owner = owner_of_client(client);

	return viewer_may_see_owner(report->viewer, &owner);
}

static json_t *describe_budget(const struct budget *budget)
{
	json_t *use = describe_use(budget->used, budget->limit);

	if (budget->limit == UNLIMITED)
		json_object_set_new(use, "limit", json_null());
	return use;
}

/* One field to a line. */
/* clang-format off */

static json_t *describe_node(const struct daemon *daemon)
{
	const struct node_card *card = &daemon->peers.card;
	json_t *listen = json_array();

	for (uint32_t rail = 0; rail < card->rail_count; rail++)
		json_array_append_new(listen, describe_address(&card->rails[rail]));
	return json_pack("{ss so sI ss so sI sI ss ss sb}",
			 "name", card->name,
			 "id", describe_id(card->node),
			 "pid", (json_int_t)getpid(),
			 "release", RAILYARD_VERSION,
			 "listen", listen,
			 "threads", number(daemon->proxies.count),
			 "slots", number(daemon->config->slots),
			 "io", proxy_io_name(daemon->proxies.slots[0].proxy),
			 "vector_unit", fold_unit_name(),
			 "draining", drain_is_on(daemon));
}

static json_t *describe_client(const struct client *client)
{
	struct owner owner = owner_of_client(client);

	return json_pack("{so sI sI ss ss sI sI sI sI}",
			 "id", describe_id(client->id),
			 "pid", number(client->pid),
			 "uid", number(client->uid),
			 "tenant", owner.tenant,
			 "job", owner.job,
			 "weight", number(client->weight),
			 "allocations", number(client->allocation_by_index.count),
			 "memory_bytes", number(client->memory_bytes),
			 "gpu_memory_bytes", number(client->gpu_memory_bytes));
}

static json_t *describe_link(const struct link_report *link, const char *node, uint32_t thread)
{
	return json_pack("{ss so sI sI ss sb sI sI sI sI sI sI}",
			 "node", node,
			 "id", describe_id(link->node),
			 "rail", number(link->rail),
			 "thread", number(thread),
			 "transport", link->transport,
			 "up", link->up,
			 "epoch", number(link->epoch),
			 "bytes_sent", number(link->bytes_sent),
			 "bytes_received", number(link->bytes_received),
			 "bytes_unacknowledged", number(link->bytes_unacknowledged),
			 "bytes_resent", number(link->bytes_resent),
			 "window_bytes", number(link->window_bytes));
}

static json_t *describe_seeking(const struct seeking_report *join)
{
	return json_pack("{ss sI si s[] sI so so}",
			 "name", join->name,
			 "size", number(join->size),
			 "joined", 0,
			 "absent",
			 "rank", number(join->rank),
			 "seeking", describe_address(join->address),
			 "setback", describe_fault(join->setback));
}

static json_t *describe_daemon(struct report *report)
{
	const struct ledger *ledger = &report->daemon->ledger;
	uint64_t refused =
		ledger->joins_refused + report->daemon->membership.foreign_claims_refused;

	return json_pack("{sI so s{so so so so so so so} s{sI sI sI sI} so so so so so so so so so so so so so so?}",
			 "monotonic_ns", number(clock_now_ns()),
			 "node", describe_node(report->daemon),
			 "budgets",
				"clients", describe_budget(&ledger->clients),
				"communicators", describe_budget(&ledger->communicators),
				"memory", describe_budget(&ledger->memory),
				"signals", describe_budget(&ledger->signals),
				"qps", status_qps(report->daemon),
				"gpu_memory", describe_budget(&ledger->gpu_memory),
				"relay_memory", describe_budget(&ledger->relay_memory),
			 "counters",
				"strays", number(ledger->strays),
				"auth_failures", number(ledger->auth_failures),
				"joins_refused", number(refused),
				"failures", number(journal_failure_total(report->daemon)),
			 "tenants", tenants_describe(report->daemon, report->viewer),
			 "jobs", job_table_finish(&report->jobs),
			 "clients", report->clients,
			 "communicators", report->communicators,
			 "joins", report->joins,
			 "relaying", relays_describe(report->daemon, report->viewer),
			 "peers", report->peers,
			 "links", report->links,
			 "rails", status_rails(report->daemon),
			 "nics", status_nics(report->daemon, report->viewer),
			 "gpu", gpus_describe(report->daemon->gpus),
			 "leases", status_leases(report->daemon, report->viewer),
			 "failures", report->failures,
			 "bypass", bypass_describe(report->daemon, report->viewer));
}

/* clang-format on */

static void add_join(void *context, const struct join_report *join)
{
	struct report *report = context;
	json_t *absent;

	if (!join_is_visible(report->daemon, join, report->viewer))
		return;
	absent = json_array();
	for (uint32_t i = 0; i < join->absent_count; i++)
		json_array_append_new(absent, json_integer(join->absent[i]));
	json_array_append_new(report->joins, json_pack("{ss sI sI so}", "name", join->name, "size",
						       number(join->size), "joined",
						       number(join->joined), "absent", absent));
}

static void add_seeking(void *context, const struct seeking_report *join)
{
	struct report *report = context;

	json_array_append_new(report->joins, describe_seeking(join));
}

static void add_peer(void *context, const struct node_card *card, bool connected)
{
	struct report *report = context;

	json_array_append_new(report->peers,
			      json_pack("{ss so so sb}", "node", card->name, "id",
					describe_id(card->node), "address",
					describe_address(&card->rails[0]), "connected", connected));
}

static json_t *explain_link(json_t *entry, const struct peers *peers,
			    const struct link_report *link)
{
	struct fault reason = { 0 };
	const char *trouble = "";

	peers_explain_link(peers, link->node, link->rail, &reason, &trouble);
	json_object_set_new(entry, "reason", text_or_null(reason.text));
	json_object_set_new(entry, "point_to_point",
			    json_boolean(peers_card(peers, link->node)->is_cabled));
	json_object_set_new(entry, "trouble", text_or_null(trouble));
	return entry;
}

static void add_links(struct report *report, uint32_t thread, const struct engine_report *state)
{
	const struct peers *peers = &report->daemon->peers;

	for (const struct link_report *link = state->links; link < state->links + state->link_count;
	     link++) {
		const struct node_card *card = peers_card(peers, link->node);

		if (card)
			json_array_append_new(
				report->links,
				explain_link(describe_link(link, card->name, thread), peers, link));
	}
}

/* The states come in the order of the keys, less those of sites that the proxy has released. */
static int add_sites(struct report *report, uint32_t thread, const uint64_t *keys, size_t count,
		     bool with_links)
{
	struct engine_report state = { .wanted = keys, .wanted_count = count };
	struct daemon *daemon = report->daemon;
	size_t next = 0;
	int r = proxies_command(
		&daemon->proxies, thread,
		&(struct engine_command){ .kind = ENGINE_REPORT, .report = &state });

	if (r < 0)
		return r;
	for (size_t i = 0; i < count; i++) {
		const struct site_record *site = map_get(&daemon->sites.by_key, keys[i]);
		const struct site_report *found =
			next < state.site_count && state.sites[next].key == keys[i]
				? &state.sites[next++]
				: NULL;

		if (!site)
			continue;
		job_table_add_site(&report->jobs, site, found);
		if (found)
			json_array_append_new(report->communicators, describe_site(site, found));
	}
	if (with_links)
		add_links(report, thread, &state);
	free(state.sites);
	free(state.links);
	return 0;
}

static int add_proxy(struct report *report, uint32_t thread)
{
	uint64_t keys[SITES_PER_PAUSE] = { 0 };
	size_t count = 0;

	list_for_each(site, &report->daemon->sites.all, struct site_record, node) {
		if (site->thread != thread || !may_see(report, site->members[0].client))
			continue;
		if (count == ARRAY_SIZE(keys)) {
			int r = add_sites(report, thread, keys, count, false);

			if (r < 0)
				return r;
			count = 0;
		}
		keys[count++] = site->key;
	}
	return add_sites(report, thread, keys, count, true);
}

static void add_failure(void *context, const struct journal_entry *failure)
{
	struct report *report = context;
	json_t *entry;

	if (!viewer_may_see_owner(report->viewer, &failure->owner))
		return;
	entry = events_describe(failure);
	json_object_set_new(entry, "age_ns", json_integer(number(clock_now_ns() - failure->at_ns)));
	json_array_append_new(report->failures, entry);
}

json_t *status_report(struct daemon *daemon, const struct viewer *viewer)
{
	struct report report = {
		.daemon = daemon,
		.viewer = viewer,
		.clients = json_array(),
		.communicators = json_array(),
		.joins = json_array(),
		.peers = json_array(),
		.links = json_array(),
		.failures = json_array(),
	};
	json_t *root;
	int r = 0;

	job_table_init(&report.jobs, daemon);
	list_for_each(client, &daemon->clients.attached, struct client, node) {
		if (may_see(&report, client)) {
			json_array_append_new(report.clients, describe_client(client));
			job_table_add_client(&report.jobs, client);
		}
	}
	for (uint32_t thread = 0; r == 0 && thread < daemon->proxies.count; thread++)
		r = add_proxy(&report, thread);
	membership_report(&daemon->membership, add_join, &report);
	list_for_each(client, &daemon->clients.attached, struct client, node)
		if (may_see(&report, client))
			joins_report_seeking(client, add_seeking, &report);
	peers_report(&daemon->peers, add_peer, &report);
	journal_visit_failures(daemon, add_failure, &report);
	rails_refresh(&daemon->rails);
	root = describe_daemon(&report);
	if (r == 0)
		return root;
	json_decref(root);
	return NULL;
}
