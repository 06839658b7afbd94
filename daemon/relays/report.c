#include "daemon/relays/report.h"

#include "daemon/relays/crew_state.h"
#include "daemon/status/values.h"

static bool may_see(const struct duty *duty, const struct viewer *viewer)
{
	const struct site_record *site = map_get(&duty->daemon->sites.by_key, duty->key);
	struct owner owner = { .uid = duty->charter->uid };

	if (site)
		owner = owner_of_client(site->members[0].client);
	return viewer_may_see_owner(viewer, &owner);
}

/* One field to a line. */
/* clang-format off */

static json_t *describe_duty(const struct duty *duty)
{
	const struct charter *charter = duty->charter;
	json_t *members = json_array();

	for (uint32_t member = 0; member < charter->wiring.members; member++)
		json_array_append_new(members, json_string(charter->cards[member].name));
	return json_pack("{so ss sI sI so sb sI sI sI}",
			 "id", describe_id(charter->communicator),
			 "name", charter->name,
			 "uid", number(charter->uid),
			 "size", number(charter->ranks),
			 "nodes", members,
			 "member", duty_is_members(duty),
			 "buffer_bytes", number(duty->charge.amount),
			 "forwarded_bytes", number(duty->counts.bytes_forwarded),
			 "reduced_bytes", number(duty->counts.bytes_reduced));
}

json_t *relays_describe(struct daemon *daemon, const struct viewer *viewer)
{
	struct relay_counts totals = daemon->relays.ended;
	json_t *communicators = json_array();
	uint64_t posts = 0;

	duties_refresh_counts(daemon);
	list_for_each(duty, &daemon->relays.duties, struct duty, node) {
		totals.bytes_forwarded += duty->counts.bytes_forwarded;
		totals.bytes_reduced += duty->counts.bytes_reduced;
		posts += !duty_is_members(duty);
		if (may_see(duty, viewer))
			json_array_append_new(communicators, describe_duty(duty));
	}
	return json_pack("{sb sI sI sI sI so}",
			 "allowed", !relays_own_excuse(daemon),
			 "serving", number(posts),
			 "forwarded_bytes", number(totals.bytes_forwarded),
			 "reduced_bytes", number(totals.bytes_reduced),
			 "refusals", number(daemon->relays.refusals),
			 "communicators", communicators);
}

static json_t *describe_relay(const struct crew *crew, uint32_t end,
			      const struct wiring_report *state)
{
	const struct crew_relay *relay = &crew->relays[end];
	bool is_available = relay->state == RELAY_IS_SERVING && !(state->unavailable & BIT(end));

	return json_pack("{ss sb sb so}",
			 "node", crew->charter->cards[end].name,
			 "available", is_available,
			 "in_use", is_available && (state->relays_used & BIT(end)),
			 "reason", text_or_null(is_available ? "" : relay->absence));
}

json_t *relays_describe_wiring(const struct site_record *site, const struct wiring_report *state)
{
	json_t *relays;

	if (!site->crew)
		return json_null();
	relays = json_array();
	for_each_bit(end, charter_relays(site->crew->charter))
		json_array_append_new(relays, describe_relay(site->crew, (uint32_t)end, state));
	return json_pack("{sI sI sI sI so}",
			 "links", number(site->crew->charter->wiring.link_count),
			 "generation", number(state->generation),
			 "packed_collectives", number(state->packed_collectives),
			 "detoured_bytes", number(state->bytes_detoured),
			 "relays", relays);
}

/* clang-format on */
