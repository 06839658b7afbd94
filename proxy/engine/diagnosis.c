/* Reads the members' wait boards. A board may be stale or scribbled on, so each wait is checked. */
#include "proxy/engine/diagnosis.h"

#include "proxy/engine/state.h"

#define BOARD_READ_TRIES 64
/* Of a site's mailboxes, for one diagnosis: the thread does nothing else meanwhile. */
#define MOST_ENTRIES_WALKED 8192

/* Pairs with the fences in publish_waits(). A rank that stopped while writing shows no waits. */
static uint32_t read_board(const struct wait_board *board, struct board_wait *waits)
{
	for (int try = 0; try < BOARD_READ_TRIES; try++) {
		uint32_t serial = atomic_load(&board->serial), count;

		read_once(&count, &board->count, sizeof(count));
		read_once(waits, board->waits, sizeof(board->waits));
		atomic_thread_fence(memory_order_acquire);
		if (serial % 2 == 0 && serial == atomic_load(&board->serial))
			return MIN(count, BOARD_WAITS);
	}
	return 0;
}

static bool read_message(struct hosted *hosted, uint32_t rank, const struct board_wait *wait,
			 struct blockage *blockage)
{
	const struct message_entry *entry;
	uint32_t state;

	if (message_rank(wait->message) != rank || wait->signature.kind < OP_SEND)
		return false;
	entry = &hosted->site.mailboxes[rank].entries[message_index(wait->message)];
	state = message_state(entry);
	blockage->tag = wait->tag;
	blockage->peer = message_partner(entry);
	blockage->is_matched = state != MESSAGE_POSTED;
	return state >= MESSAGE_POSTED && state <= MESSAGE_RUNNING &&
	       entry->descriptor.tag == wait->tag;
}

static void read_blockages(struct hosted *hosted, uint32_t member, struct rank_diagnosis *out)
{
	struct board_wait waits[BOARD_WAITS];
	uint32_t count = read_board(&hosted->site.members[member].waits, waits);

	for (const struct board_wait *wait = waits; wait < waits + count; wait++) {
		struct blockage blockage = {
			.waited_ns = wait->waited_ns,
			.stalled_ns = MIN(wait->stalled_ns, wait->waited_ns),
			.sequence = wait->sequence,
			.peer = (int32_t)wait->signature.root,
			.kind = wait->signature.kind,
			.is_one_of_many = wait->waiter == WAITER_FOR_ANY,
		};
		bool is_pending =
			wait->message
				? read_message(hosted, site_rank(&hosted->site, member), wait,
					       &blockage)
				: blockage.kind < OP_SEND && wait->sequence > out->standing.done;

		if (is_pending && blockage.kind < OP_KINDS)
			out->blockages[out->blockage_count++] = blockage;
	}
}

bool diagnose_is_blocked(struct hosted *hosted)
{
	for_each_bit(member, hosted->site.everyone & ~hosted->gone) {
		struct rank_diagnosis rank = {
			.standing.done =
				atomic_load(&hosted->site.members[member].collectives_done),
		};

		read_blockages(hosted, (uint32_t)member, &rank);
		for (uint32_t i = 0; i < rank.blockage_count; i++)
			if (rank.blockages[i].stalled_ns >= (rank.blockages[i].kind < OP_SEND
								     ? COLLECTIVE_STALL_NS
								     : MESSAGE_STALL_NS))
				return true;
	}
	return false;
}

static bool is_shown(const struct rank_diagnosis *rank, const struct blockage *message)
{
	for (const struct blockage *at = rank->blockages;
	     at < rank->blockages + rank->blockage_count; at++)
		if (at->kind == message->kind && at->peer == message->peer &&
		    at->tag == message->tag)
			return true;
	return false;
}

/* An eager send, or a receive posted in advance, may be what a rank on another site waits for. */
static void read_unawaited(struct hosted *hosted, uint32_t member, uint32_t *may_walk,
			   struct rank_diagnosis *out)
{
	const struct site *site = &hosted->site;
	uint32_t used = atomic_load(&site->members[member].entries_used);
	uint32_t most = out->blockage_count + UNAWAITED_SHOWN;

	used = MIN(MIN(used, MAILBOX_ENTRIES), *may_walk);
	*may_walk -= used;
	for (uint32_t i = 0; i < used && out->blockage_count < most; i++) {
		const struct message_entry *entry =
			&site->mailboxes[site_rank(site, member)].entries[i];
		uint32_t state = message_state(entry);
		struct blockage message = { .tag = entry->descriptor.tag,
					    .peer = message_partner(entry),
					    .kind = entry->descriptor.signature.kind,
					    .is_matched = state != MESSAGE_POSTED,
					    .is_unawaited = true };
		bool is_local = (uint32_t)message.peer < site->topology->ranks &&
				site_has_rank(site, (uint32_t)message.peer);

		if (state >= MESSAGE_POSTED && state <= MESSAGE_RUNNING && !is_local &&
		    !is_shown(out, &message))
			out->blockages[out->blockage_count++] = message;
	}
}

static bool is_rooted(uint32_t kind)
{
	return kind == OP_REDUCE || kind == OP_BROADCAST || kind == OP_GATHER || kind == OP_SCATTER;
}

static void read_laps(const struct wait_board *board, struct standing *standing)
{
	uint64_t first = 0, first_ns = 0;

	for (uint64_t back = MIN(standing->done, LAPS_KEPT); back; back--) {
		uint64_t sequence = standing->done - back + 1, ended_ns;
		const struct lap *lap = &board->laps[sequence % LAPS_KEPT];

		if (atomic_load(&lap->sequence) != sequence)
			continue;
		standing->took_us[sequence % LAPS_KEPT] = is_rooted(atomic_load(&lap->kind))
								  ? LAP_IS_ROOTED
								  : atomic_load(&lap->took_us);
		ended_ns = atomic_load(&lap->ended_ns);
		if (!first) {
			first = sequence;
			first_ns = ended_ns;
		} else if (ended_ns > first_ns) {
			standing->period_us =
				(ended_ns - first_ns) / NS_PER_US / (sequence - first);
		}
	}
}

static uint64_t find_laggards(struct hosted *hosted)
{
	struct answer_notice answer =
		survey_site(hosted, hosted->site.index, &(struct query_notice){ 0 });

	if (hosted->head.run.plan && !hosted->head.self_served) {
		run_refresh(&hosted->head.run);
		answer.stuck |= run_laggards(&hosted->head.run);
	}
	return answer.stuck;
}

void standing_read_departure(struct standing *standing, const struct member_area *area,
			     uint64_t now_ns)
{
	uint64_t gone_ns = atomic_load(&area->waits.gone_ns);

	standing->departure = atomic_load(&area->leaving) ? RANK_LEFT : RANK_DIED;
	standing->gone_ns = now_ns - MIN(gone_ns, now_ns);
}

int diagnose_site(struct hosted *hosted, struct engine_diagnosis *diagnosis)
{
	struct site *site = &hosted->site;
	bool is_over = hosted_has_failed(hosted) || hosted->closing;
	uint64_t laggards = is_over ? 0 : find_laggards(hosted);
	uint32_t may_walk = is_over || site_is_alone(site) ? 0 : MOST_ENTRIES_WALKED;

	diagnosis->failure = hosted->failure;
	diagnosis->stall = (struct fault){ 0 };
	diagnosis->is_throttled = hosted_is_throttled(hosted);
	if (!is_over)
		inquiry_verdict(hosted, &diagnosis->stall);
	for (uint32_t member = 0; member < site->member_count; member++) {
		const struct member_area *area = &site->members[member];
		struct rank_diagnosis *rank = &diagnosis->ranks[member];
		struct standing *standing = &rank->standing;

		*rank = (struct rank_diagnosis){ 0 };
		standing->done = atomic_load(&area->collectives_done);
		standing->posted = atomic_load(&area->collectives_posted);
		/* To the other ranks, a collective that waits for its dependencies is not there. */
		standing->posted = MIN(standing->posted, ties_first_waiting(hosted, member) - 1);
		if (!is_over && !(hosted->gone & BIT(member)))
			after_describe(hosted, member, 0, standing->awaits);
		standing->posted = MAX(standing->posted, standing->done);
		standing->is_lagging = (laggards & BIT(member)) != 0;
		read_laps(&area->waits, standing);
		if (hosted->gone & BIT(member))
			standing_read_departure(standing, area, hosted->engine->now_ns);
		else if (!is_over)
			read_blockages(hosted, member, rank);
		read_unawaited(hosted, member, &may_walk, rank);
	}
	return 0;
}
