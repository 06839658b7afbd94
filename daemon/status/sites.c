#include "daemon/status/sites.h"

#include "daemon/daemon.h"
#include "daemon/relays/report.h"
#include "daemon/status/values.h"

const struct domain_report *site_slowest_domain(const struct site_report *state)
{
	const struct domain_report *slowest = NULL;

	for (const struct domain_report *domain = state->domains;
	     domain < state->domains + state->domain_count; domain++)
		if (domain->stall.code && (!slowest || domain->waited_ns > slowest->waited_ns))
			slowest = domain;
	return slowest;
}

/* One field to a line. */
/* clang-format off */

static json_t *describe_rank(const struct rank_report *rank)
{
	uint64_t done = MIN(rank->collectives_done, rank->collectives_posted);

	return json_pack("{sI sI sb sI sI sI sI sI sI sI}",
			 "rank", number(rank->rank),
			 "pid", number(rank->pid),
			 "gone", rank->gone,
			 "collectives_posted", number(rank->collectives_posted),
			 "collectives_done", number(rank->collectives_done),
			 "ring_depth", number(rank->collectives_posted - done),
			 "sends_pending", number(rank->sends_pending),
			 "receives_pending", number(rank->receives_pending),
			 "messages_done", number(rank->messages_done),
			 "slots_busy", number(rank->slots_busy));
}

static json_t *describe_operation(const struct operation_report *operation)
{
	json_t *peer = NULL, *tag = NULL, *sequence = NULL;

	if (operation->is_message) {
		peer = operation->peer < 0 ? json_null() : json_integer(operation->peer);
		tag = json_sprintf("%" PRIu64, operation->tag);
	} else {
		sequence = json_integer(number(operation->sequence));
	}
	return json_pack("{ss? ss? sI ss? sI so* so* so* ss* so so so}",
			 "kind", operation->kind,
			 "state", operation->state,
			 "rank", number(operation->rank),
			 "type", operation->type,
			 "count", number(operation->count),
			 "sequence", sequence,
			 "peer", peer,
			 "tag", tag,
			 "waits_for", operation->waits_for[0] ? operation->waits_for : NULL,
			 "age_ns", number_or_null(operation->age_ns),
			 "rounds", number_or_null(operation->rounds),
			 "rounds_done", operation->rounds ? json_integer(operation->rounds_done)
							  : json_null());
}

static json_t *describe_domain(const struct domain_report *domain)
{
	const rail_shape *shape = &domain->shape;
	bool names_rank = domain->stall.code && domain->awaited != RAIL_ANYONE;

	return json_pack("{sI sI sI sI sI sI sI sI sI sb sI sI sI sI sI sI sI so so so}",
			 "rank", number(domain->rank),
			 "generation", number(domain->generation),
			 "windows", number(domain->windows),
			 "contexts", number(shape->contexts),
			 "signals", number(shape->signals),
			 "counters", number(shape->counters),
			 "barriers", number(shape->barriers),
			 "ring_entries", number(shape->ring_entries),
			 "slots", number(shape_slots(shape)),
			 "armed", domain->is_armed,
			 "pending", number(domain->pending),
			 "puts_taken", number(domain->counts.puts),
			 "gets_taken", number(domain->counts.gets),
			 "signals_taken", number(domain->counts.signals),
			 "barriers_taken", number(domain->counts.barriers),
			 "bytes_local", number(domain->counts.bytes_local),
			 "bytes_remote", number(domain->counts.bytes_remote),
			 "stall", describe_fault(&domain->stall),
			 "awaited", names_rank ? json_integer(domain->awaited) : json_null(),
			 "waited_ns", number_or_null(domain->waited_ns));
}

static const char *const route_names[] = { [ROUTE_DIRECT] = "direct", [ROUTE_STAGED] = "staged" };

json_t *describe_site(const struct site_record *site, const struct site_report *state)
{
	json_t *ranks = json_array(), *operations = json_array(), *history = json_array();
	const struct domain_report *slowest = site_slowest_domain(state);
	json_t *domains = json_array();
	struct owner owner = owner_of_client(site->members[0].client);
	struct usage usage = { 0 };
	json_t *object;

	for (uint32_t i = 0; i < state->rank_count; i++)
		json_array_append_new(ranks, describe_rank(&state->ranks[i]));
	for (uint32_t i = 0; i < state->operation_count; i++)
		json_array_append_new(operations, describe_operation(&state->operations[i]));
	for (uint32_t i = 0; i < state->history_count; i++)
		json_array_append_new(history, describe_operation(&state->history[i]));
	for (uint32_t i = 0; i < state->domain_count; i++)
		json_array_append_new(domains, describe_domain(&state->domains[i]));
	object = json_pack("{so ss sI sI sI sI sI sI ss? so so so sb so so so so so}",
			   "id", describe_id(site->key & ~SITE_INDEX_MASK),
			   "name", site->name,
			   "size", number(site->size),
			   "sites", number(site->site_count),
			   "thread", number(site->thread),
			   "rail", number(site->rail),
			   "daemon_chunks", number(state->daemon_chunks),
			   "plans_made", number(state->plans_made),
			   "gpu_route", route_names[state->device_route],
			   "why_staged", text_or_null(state->why_staged),
			   "failure", describe_fault(&state->failure),
			   "stall", describe_fault(slowest && !state->is_stalled ? &slowest->stall
										 : &state->stall),
			   "stalled", state->is_stalled || slowest,
			   "wiring", relays_describe_wiring(site, &state->wiring),
			   "ranks", ranks,
			   "operations", operations,
			   "history", history,
			   "domains", domains);
	usage_add_site(&usage, site, state->served);
	return usage_describe(describe_owner(object, &owner), &usage, false);
}

/* clang-format on */
