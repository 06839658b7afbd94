/*
 * One rank that is late stalls every site. If each then asked all the others, the messages would
 * grow with the square of the sites. So where there are many, a site holds its inquiry about a
 * collective back, for longer the higher its index, and the first to ask tells all what it found.
 */
#include "base/clock.h"
#include "proxy/engine/state.h"

#define ASK_ALONE_SITES 32
#define TURN_NS (20 * NS_PER_MS) /* for each doubling of the index */
/* With INQUIRY_ANSWER_NS, this is within the time that a member gives its daemon. */
#define LONGEST_HOLD_NS (800 * NS_PER_MS)

static bool is_shared(const struct hosted *hosted)
{
	return hosted->site.topology->sites > ASK_ALONE_SITES && !hosted->inquiry.message;
}

static bool is_held(const struct inquiry *inquiry)
{
	return inquiry->held_ns && list_linked(&inquiry->node);
}

/* Its turn comes after the end of an inquiry that is under way elsewhere. */
static void await_turn(struct hosted *hosted)
{
	struct inquiry *inquiry = &hosted->inquiry;
	const struct hearsay *hearsay = &inquiry->hearsay;
	uint64_t from_ns = inquiry->held_ns, turns = 0;

	if (hearsay->sequence == inquiry->sequence && hearsay->asked_ns > hearsay->heard_ns)
		from_ns = MAX(from_ns, hearsay->asked_ns + INQUIRY_ANSWER_NS + TURN_NS);
	for (uint32_t index = hosted->site.index; index; index /= 2)
		turns++;
	inquiry->deadline_ns = from_ns + turns * TURN_NS;
	if (inquiry->expired)
		inquiry->deadline_ns =
			MIN(inquiry->deadline_ns, inquiry->held_ns + LONGEST_HOLD_NS);
}

bool hearsay_stands_in(struct hosted *hosted)
{
	struct inquiry *inquiry = &hosted->inquiry;
	const struct hearsay *hearsay = &inquiry->hearsay;
	uint64_t now_ns = hosted->engine->now_ns;

	inquiry->held_ns = 0;
	if (!is_shared(hosted))
		return false;
	list_remove(&inquiry->node);
	/* Members complain at each doubling of their wait, so this is news since the last time. */
	if (!inquiry->expired && hearsay->sequence == inquiry->sequence && hearsay->reason.code &&
	    now_ns - hearsay->heard_ns < (now_ns - inquiry->posted_ns) / 3) {
		inquiry_adopt(hosted, &hearsay->reason);
		return true;
	}
	inquiry->held_ns = now_ns;
	await_turn(hosted);
	list_append(&hosted->engine->inquiring, &inquiry->node);
	return true;
}

/* Only the collective at the head is followed. */
static struct hearsay *hearsay_about(struct hosted *hosted, uint64_t sequence)
{
	struct hearsay *hearsay = &hosted->inquiry.hearsay;

	if (sequence != hosted->head.sequence)
		return NULL;
	if (hearsay->sequence != sequence)
		*hearsay = (struct hearsay){ .sequence = sequence };
	return hearsay;
}

void hearsay_note_query(struct hosted *hosted, uint64_t sequence)
{
	struct hearsay *hearsay = hearsay_about(hosted, sequence);

	if (!hearsay)
		return;
	hearsay->asked_ns = hosted->engine->now_ns;
	if (is_held(&hosted->inquiry))
		await_turn(hosted);
}

void hearsay_take(struct hosted *hosted, const struct finding_notice *finding)
{
	struct hearsay *hearsay = hearsay_about(hosted, finding->sequence);
	struct inquiry *inquiry = &hosted->inquiry;

	if (!hearsay)
		return;
	hearsay->heard_ns = hosted->engine->now_ns;
	fault_import(&hearsay->reason, &finding->reason);
	if (is_held(inquiry) && inquiry->sequence == finding->sequence)
		inquiry_adopt(hosted, &hearsay->reason);
}

void hearsay_spread(struct hosted *hosted)
{
	struct notice notice = { .kind = NOTICE_FINDING,
				 .finding = { hosted->inquiry.sequence, hosted->inquiry.reason } };

	if (!is_shared(hosted) || site_failed(&hosted->site))
		return;
	for (uint32_t site = 0; site < hosted->site.topology->sites; site++)
		hosted_notify(hosted, site, &notice);
	hearsay_take(hosted, &notice.finding);
}
