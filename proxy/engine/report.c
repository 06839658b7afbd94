/* Snapshots for status. They come from the segments, so they show work that the daemon never ran.
 */
#include <stdlib.h>

#include "proxy/engine/state.h"
#include "proxy/transport/transport.h"

/* Of a site's mailboxes, for one report: the thread does nothing else meanwhile. */
#define MOST_ENTRIES_WALKED 8192

static struct rank_report report_rank(const struct hosted *hosted, uint32_t member)
{
	const struct member_area *area = &hosted->site.members[member];
	struct rank_report report = {
		.rank = site_rank(&hosted->site, member),
		.pid = hosted->members[member].identity.pid,
		.gone = hosted->gone & BIT(member),
		.collectives_done = atomic_load(&area->collectives_done),
		.collectives_posted = atomic_load(&area->collectives_posted),
		.sends_pending = atomic_load(&area->sends_pending),
		.receives_pending = atomic_load(&area->receives_pending),
		.messages_done = atomic_load(&area->messages_done),
		.slots_busy = (uint32_t)__builtin_popcount(atomic_load(&area->slots_busy)),
	};

	report.collectives_posted = MAX(report.collectives_posted, report.collectives_done);
	return report;
}

static struct operation_report describe(const struct descriptor *shared, uint32_t rank,
					const char *state)
{
	struct descriptor descriptor;

	read_once(&descriptor, shared, sizeof(descriptor));
	return (struct operation_report){
		.kind = operation_name(descriptor.signature.kind),
		.type = element_name(descriptor.signature.type),
		.state = state,
		.is_message = descriptor.signature.kind >= OP_SEND,
		.rank = rank,
		.peer = descriptor.peer,
		.tag = descriptor.tag,
		.count = descriptor.signature.count,
	};
}

static void note_rounds(struct operation_report *report, uint32_t done, uint32_t rounds)
{
	if (done <= rounds && done >= report->rounds_done && rounds) {
		report->rounds = rounds;
		report->rounds_done = done;
	}
}

static void note_underway(const struct hosted *hosted, const struct underway *underway,
			  struct operation_report *report)
{
	uint64_t began_ns = atomic_load(&underway->began_ns), now_ns = hosted->engine->now_ns;
	uint64_t progress = atomic_load(&underway->progress);

	if (began_ns)
		report->age_ns = MAX(report->age_ns, began_ns < now_ns ? now_ns - began_ns : 1);
	note_rounds(report, (uint32_t)progress, (uint32_t)(progress >> 32));
}

/* A rank that is not waiting does not keep its progress up to date, but then the daemon runs it. */
static void note_run(const struct run *run, struct operation_report *report)
{
	if (run->plan)
		note_rounds(report, run->through[PHASE_STORE], run->plan->rounds);
}

/* The members whose entry for it has yet to be stamped. `label` is what the first waits for. */
static uint64_t find_waiting(const struct hosted *hosted, uint64_t sequence, char *label)
{
	uint32_t slot = tie_slot_of_collective(sequence);
	char later[MARK_LABEL_BYTES];
	uint64_t waiting = 0;

	for (uint32_t member = 0; member < hosted->site.member_count; member++)
		if (hosted->site.members[member].ties[slot].sequence == sequence &&
		    tie_is_waiting(hosted, member, slot, waiting ? later : label))
			waiting |= BIT(member);
	return waiting;
}

/* False if no member's ring holds the collective. */
static bool report_collective(const struct hosted *hosted, uint64_t sequence, uint64_t done,
			      struct operation_report *report)
{
	const struct site *site = &hosted->site;
	const char *state = sequence == done + 1 ? "running" : "ready";
	char label[MARK_LABEL_BYTES] = "";
	uint64_t posted = 0, waiting = sequence > done ? find_waiting(hosted, sequence, label) : 0;
	uint32_t first;

	for (uint32_t member = 0; member < site->member_count; member++)
		if (stamp_sequence(atomic_load(&site_ring_entry(site, member, sequence)->stamp)) ==
		    sequence)
			posted |= BIT(member);
	if (!posted && !waiting)
		return false;
	if (sequence <= done)
		state = "done";
	else if (hosted->failure.code)
		state = "failed";
	else if (waiting)
		state = "waiting";
	else if (posted != site->everyone)
		state = "posted";
	first = (uint32_t)__builtin_ctzll(waiting ? waiting : posted);
	*report = describe(&site_ring_entry(site, first, sequence)->descriptor,
			   site_rank(site, first), state);
	report->sequence = sequence;
	memcpy(report->waits_for, label, sizeof(label));
	for_each_bit(member, sequence > done ? posted | waiting : 0)
		note_underway(hosted,
			      &site->members[member].collectives_underway[sequence % RING_DEPTH],
			      report);
	if (sequence > done && sequence == hosted->head.sequence)
		note_run(&hosted->head.run, report);
	return true;
}

static void report_collectives(const struct hosted *hosted, struct site_report *report)
{
	uint64_t done = UINT64_MAX;

	for (uint32_t member = 0; member < report->rank_count; member++)
		done = MIN(done, report->ranks[member].collectives_done);
	for (uint64_t back = MIN(done, REPORT_HISTORY); back; back--)
		report->history_count += report_collective(hosted, done - back + 1, done,
							   &report->history[report->history_count]);
	for (uint64_t ahead = 1; ahead <= RING_DEPTH; ahead++)
		report->operation_count += report_collective(
			hosted, done + ahead, done, &report->operations[report->operation_count]);
}

static void note_message(const struct hosted *hosted, uint32_t member, uint32_t index,
			 struct operation_report *report)
{
	uint32_t id = site_rank(&hosted->site, member) * MAILBOX_ENTRIES + index + 1;

	note_underway(hosted, &hosted->site.members[member].messages_underway[index], report);
	for_each_slot_run(run, hosted)
		if (run->pair.pair.send == id || run->pair.pair.receive == id)
			note_run(&run->pair.run, report);
}

static void report_messages(const struct hosted *hosted, uint32_t member, uint32_t *may_walk,
			    struct site_report *report)
{
	static const char *const states[] = { [MESSAGE_POSTED] = "posted",
					      [MESSAGE_MATCHED] = "ready",
					      [MESSAGE_RUNNING] = "running",
					      [MESSAGE_ARRIVED] = "running",
					      [MESSAGE_WAITING] = "waiting" };
	const struct site *site = &hosted->site;
	uint32_t used = atomic_load(&site->members[member].entries_used);
	uint32_t rank = site_rank(site, member);

	used = MIN(MIN(used, MAILBOX_ENTRIES), *may_walk);
	*may_walk -= used;
	for (uint32_t i = 0; i < used && report->operation_count < REPORT_OPERATIONS; i++) {
		struct operation_report *operation = &report->operations[report->operation_count];
		const struct message_entry *entry = &site->mailboxes[rank].entries[i];
		uint32_t state = message_state(entry);

		if (state >= ARRAY_SIZE(states) || !states[state])
			continue;
		*operation = describe(&entry->descriptor, rank,
				      hosted->failure.code ? "failed" : states[state]);
		note_message(hosted, member, i, operation);
		if (state == MESSAGE_WAITING)
			tie_is_waiting(hosted, member, i, operation->waits_for);
		report->operation_count++;
	}
}

static void report_site(struct hosted *hosted, struct site_report *report)
{
	uint32_t may_walk = MOST_ENTRIES_WALKED;

	report->key = hosted->key;
	memcpy(report->served, hosted->served, sizeof(report->served));
	report->wiring = wired_report(hosted);
	report->rank_count = hosted->site.member_count;
	report->daemon_chunks = hosted->daemon_chunks;
	report->plans_made = hosted->site.plans_made;
	report->device_route = hosted->device.route;
	if (report->device_route == ROUTE_STAGED)
		memcpy(report->why_staged, hosted->device.why_staged, sizeof(report->why_staged));
	if (hosted_has_failed(hosted))
		report->failure = hosted->failure;
	else if (!hosted_is_relay(hosted) && inquiry_verdict(hosted, &report->stall))
		report->is_stalled = diagnose_is_blocked(hosted);
	if (hosted_is_relay(hosted))
		return;
	for (uint32_t member = 0; member < report->rank_count; member++)
		report->ranks[member] = report_rank(hosted, member);
	report_collectives(hosted, report);
	rma_report(hosted, report);
	for (uint32_t member = 0; member < report->rank_count; member++)
		report_messages(hosted, member, &may_walk, report);
}

static struct link_report report_link(const struct engine_link *link, uint32_t rail)
{
	struct link_stats stats;

	link_get_stats(link->link, rail, &stats);
	return (struct link_report){
		.node = link->node,
		.rail = rail,
		.epoch = stats.epoch,
		.transport = stats.transport,
		.up = stats.up,
		.bytes_sent = stats.bytes_sent,
		.bytes_received = stats.bytes_received,
		.bytes_unacknowledged = stats.bytes_unacknowledged,
		.bytes_resent = stats.bytes_resent,
		.window_bytes = stats.window_bytes,
	};
}

int report_engine(struct engine *engine, struct engine_report *out)
{
	size_t most = out->wanted ? out->wanted_count : engine->sites_by_key.count;
	struct engine_report report = {
		.sites = calloc(most + 1, sizeof(*report.sites)),
		.links = calloc(engine->links_by_key.count * MAX_RAILS + 1, sizeof(*report.links)),
	};

	if (!report.sites || !report.links) {
		free(report.sites);
		free(report.links);
		return -ENOMEM;
	}
	for (size_t i = 0; out->wanted && i < most; i++) {
		struct hosted *hosted = map_get(&engine->sites_by_key, out->wanted[i]);

		if (hosted)
			report_site(hosted, &report.sites[report.site_count++]);
	}
	if (!out->wanted)
		list_for_each(hosted, &engine->sites, struct hosted, in_sites)
			report_site(hosted, &report.sites[report.site_count++]);
	list_for_each(link, &engine->links, struct engine_link, in_links)
		for_each_bit(rail, link->closing ? 0 : link->rails)
			report.links[report.link_count++] = report_link(link, (uint32_t)rail);
	*out = report;
	return 0;
}
