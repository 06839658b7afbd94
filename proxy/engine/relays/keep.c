/*
 * A member's wiring across a handover. Pieces of sends were given up at the fence, and are asked
 * for again. What is kept is all that the other ends have said and been told.
 */
#include <stdlib.h>

#include "proxy/engine/relays/parts.h"

static void keep_backoffs(struct archive archive, const char *name, struct backoff *backoffs,
			  uint32_t count)
{
	for (uint32_t end = 0; end < count; end++) {
		struct archive item = archive_is_loading(archive) ? archive_item(archive, name, end)
								  : archive_append(archive, name);

		archive_number(item, "until_ns", &backoffs[end].until_ns);
		archive_number(item, "strikes", &backoffs[end].strikes);
	}
}

/* The wait for a round starts afresh, since this daemon has been holding it up. */
static void keep_leadership(struct archive archive, struct wired *wired)
{
	struct leadership *leader = &wired->leader;

	archive_bytes(archive, "headways", leader->headways,
		      wired->wiring.members * sizeof(*leader->headways));
	archive_number(archive, "uninformed", &leader->uninformed);
	archive_number(archive, "has_committed", &leader->has_committed);
	archive_number(archive, "candidates", &leader->candidates);
	archive_number(archive, "on_probation", &leader->on_probation);
	keep_backoffs(archive, "retries", leader->retries, wired->wiring.ends);
}

static void keep_slices(struct archive archive, struct slices *slices)
{
	archive_number(archive, "first_round", &slices->first_round);
	archive_number(archive, "relays", &slices->relays);
	archive_number(archive, "early_count", &slices->early_count);
	if (!slices->early_count)
		return;
	if (archive_is_loading(archive)) {
		slices->early = calloc(slices->early_count, sizeof(*slices->early));
		slices->early_capacity = slices->early_count;
	}
	if (archive_check(archive, slices->early ? 0 : -ENOMEM, "take over a site's offers"))
		archive_bytes(archive, "early", slices->early,
			      slices->early_count * sizeof(*slices->early));
}

static void keep_counts(struct archive archive, struct wiring_report *counts)
{
	archive_number(archive, "packed_collectives", &counts->packed_collectives);
	archive_number(archive, "bytes_detoured", &counts->bytes_detoured);
	archive_number(archive, "bytes_forwarded", &counts->relayed.bytes_forwarded);
	archive_fault(archive, "last_drop", &counts->last_drop);
}

void wired_keep(struct hosted *hosted, struct archive archive)
{
	struct wired *wired = hosted->wired;

	/* The fence has ended whatever a switch was waiting for. */
	if (!hosted->failure.code && !hosted->closing)
		slices_resume(hosted);
	archive_bytes(archive, "ruling", &wired->ruling, sizeof(wired->ruling));
	archive_bytes(archive, "told", &wired->told, sizeof(wired->told));
	archive_number(archive, "silent", &wired->silent);
	archive_number(archive, "gone", &wired->gone);
	archive_number(archive, "uncalled", &wired->uncalled);
	archive_number(archive, "tickets", &wired->detours.tickets);
	archive_number(archive, "forgotten", &wired->detours.forgotten);
	archive_number(archive, "has_resigned", &wired->detours.has_resigned);
	keep_backoffs(archive, "shunned", wired->detours.shunned, wired->wiring.ends);
	keep_slices(archive, &wired->slices);
	keep_counts(archive, &wired->counts);
	if (is_leader(hosted))
		keep_leadership(archive_enter(archive, "leader"), wired);
}
