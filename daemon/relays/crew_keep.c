/* A crew's part of a handover. Control thread. */
#include <stdlib.h>

#include "daemon/relays/crew.h"
#include "daemon/relays/crew_state.h"

static void keep_relay(struct crew_relay *relay, struct archive archive)
{
	archive_number(archive, "state", &relay->state);
	archive_number(archive, "term", &relay->term);
	archive_number(archive, "asked", &relay->asked);
	archive_number(archive, "since_ns", &relay->since_ns);
	archive_number(archive, "retry_ns", &relay->retry_ns);
	archive_number(archive, "delay_ns", &relay->delay_ns);
	archive_text(archive, "absence", relay->absence, sizeof(relay->absence));
	/* Letters outlast a handover, but polls do not. */
	if (archive_is_loading(archive) && relay->state == RELAY_IS_POLLED)
		relay->state = RELAY_IS_ABSENT;
}

static void keep_fields(struct crew *crew, bool *has_duty, struct archive archive)
{
	archive_number(archive, "is_admitted", &crew->is_admitted);
	archive_number(archive, "has_failed", &crew->has_failed);
	archive_number(archive, "has_duty", has_duty);
}

static void save(struct crew *crew, struct archive archive)
{
	bool has_duty = crew->duty.buffer;

	archive_bytes(archive, "charter", crew->charter, charter_bytes(crew->charter));
	keep_fields(crew, &has_duty, archive);
	for_each_bit(end, charter_relays(crew->charter))
		keep_relay(&crew->relays[end], archive_append(archive, "relays"));
}

/* A charge stays, even above a limit that has been lowered. */
static void restore_duty(struct crew *crew)
{
	struct budget *budget = &crew->site->daemon->ledger.relay_memory;
	uint64_t limit = budget->limit;

	budget->limit = UNLIMITED;
	crew_take_duty(crew);
	budget->limit = limit;
}

static void load(struct site_record *site, struct archive archive)
{
	size_t bytes = archive_length(archive, "charter"), index = 0;
	void *charter = calloc(1, MAX(bytes, 1));
	bool has_duty = false;

	if (archive_check(archive, charter ? 0 : -ENOMEM, "keep a wiring"))
		archive_bytes(archive, "charter", charter, bytes);
	if (!archive_failed(archive))
		archive_check(archive, crew_new(site, charter, bytes), "keep a wiring");
	free(charter);
	if (!site->crew)
		return;
	keep_fields(site->crew, &has_duty, archive);
	for_each_bit(end, charter_relays(site->crew->charter))
		keep_relay(&site->crew->relays[end], archive_item(archive, "relays", index++));
	if (has_duty)
		restore_duty(site->crew);
	crew_plan(site->crew);
}

void crew_keep(struct site_record *site, struct archive archive)
{
	if (site->crew)
		save(site->crew, archive_enter(archive, "crew"));
	else if (archive_is_loading(archive) && archive_exists(archive_enter(archive, "crew")))
		load(site, archive_enter(archive, "crew"));
}
