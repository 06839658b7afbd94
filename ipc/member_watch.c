/* Makes every wait end: departures, stalls, timeouts, and the end of a failed site's operations. */
#include <inttypes.h>

#include "base/clock.h"
#include "ipc/match.h"
#include "ipc/member_internal.h"

#define WATCH_NS (100 * NS_PER_MS)
/* After a death, what can end without the dead rank has this long to do so. */
#define DEATH_GRACE_NS (200 * NS_PER_MS)
#define SUSPENDED_NS (700 * NS_PER_MS) /* a watch that comes this late */
#define LONGEST_SILENCE_NS (16 * NS_PER_S)
#define VERDICT_NS (1500 * NS_PER_MS) /* the daemon's time to say why a timeout passed */
#define HOLDER_NS (500 * NS_PER_MS)   /* a holder's time to leave a failed site's buffers */

void member_describe(const struct member *member, const struct operation *operation, int code,
		     struct fault *fault)
{
	if (operation_is_message(operation))
		site_describe_message(&member->site, fault, code, member->rank,
				      &operation->descriptor);
	else
		site_describe_collective(&member->site, fault, code,
					 operation->descriptor.signature.kind, operation->sequence);
}

int member_fail_gone(struct member *member, const struct operation *operation, uint32_t rank)
{
	bool died = atomic_load(&member->site.departures[rank].kind) == RANK_DIED;
	struct fault fault;

	member_describe(member, operation, FAULT_RANK_DEAD, &fault);
	fault_append(&fault, " cannot finish: rank %u %s", rank,
		     died ? "died" : "has left the communicator");
	return site_fail(&member->site, &fault);
}

static void read_departures(struct member *member)
{
	const struct site *site = &member->site;
	struct departures_seen *gone = &member->gone;
	uint32_t count = atomic_load(&site->header->departures);

	if (count == gone->count)
		return;
	gone->count = count;
	for (uint32_t rank = 0; rank < site->topology->ranks; rank++) {
		const struct departure *departure = &site->departures[rank];
		uint32_t kind = atomic_load(&departure->kind);

		if (kind != RANK_PRESENT && departure->collectives_done < gone->earliest_done) {
			gone->earliest_done = departure->collectives_done;
			gone->earliest_rank = rank;
		}
		if (kind == RANK_DIED && gone->dead_rank < 0)
			gone->dead_rank = (int)rank;
	}
}

/* The rank that has gone and that alone could match this message, or -1. */
static int gone_partner(const struct member *member, const struct operation *operation)
{
	const struct site *site = &member->site;
	int peer = operation->descriptor.peer;

	if (peer == ANY_SOURCE)
		return member->gone.count + 1 == site->topology->ranks
			       ? (int)member->gone.earliest_rank
			       : -1;
	return atomic_load(&site->departures[peer].kind) != RANK_PRESENT ? peer : -1;
}

/* In a lane only the daemon goes on matching, and it may have found the table locked. */
static bool match_once_more(struct member *member)
{
	bool ran = match_run(&member->site, member->site.self);

	if (member->launched)
		site_ring_daemon(&member->site);
	return ran;
}

/* All that a rank sent is in the inbox before its departure shows, so match once more. */
static bool is_unmatched(struct member *member, const struct operation *operation)
{
	const struct message_entry *entry = message_at(&member->site, operation->entry);

	return message_state(entry) == MESSAGE_POSTED && match_once_more(member) &&
	       !*(volatile uint32_t *)&member->area->match.arrivals.head &&
	       message_state(entry) == MESSAGE_POSTED &&
	       /* In a lane, the daemon may have passed the entry to another step. */
	       entry->descriptor.peer == operation->descriptor.peer;
}

/* What a rank completed before it went may still be on its way into this member's buffers. */
static bool is_draining(struct member *member, int rank, uint64_t now_ns)
{
	list_for_each(operation, &member->messages, struct operation, node) {
		const struct message_entry *entry = message_at(&member->site, operation->entry);
		uint64_t since_ns = MAX(operation->stalled_since_ns, member->gone.latest_ns);

		if (operation->descriptor.signature.kind == OP_RECV &&
		    message_state(entry) != MESSAGE_POSTED &&
		    message_state(entry) != MESSAGE_WAITING &&
		    (int)message_rank(entry->partner) == rank &&
		    (!operation->stalled_since_ns || now_ns < since_ns + DEATH_GRACE_NS))
			return true;
	}
	return false;
}

static void check_departures(struct member *member, uint64_t now_ns)
{
	const struct operation *head = list_first(&member->collectives, struct operation, node);
	struct departures_seen *gone = &member->gone;

	read_departures(member);
	if (gone->timed_count != gone->count) {
		gone->timed_count = gone->count;
		gone->latest_ns = now_ns;
	}
	if (gone->dead_rank >= 0 && !gone->dead_since_ns)
		gone->dead_since_ns = now_ns;
	/* A death is the likelier cause: others may have left because of it. */
	if (head && head->sequence > gone->earliest_done)
		member_fail_gone(member, head,
				 gone->dead_rank >= 0 ? (uint32_t)gone->dead_rank
						      : gone->earliest_rank);
	list_for_each(operation, &member->messages, struct operation, node) {
		int partner = gone_partner(member, operation);

		if (partner >= 0 && is_unmatched(member, operation)) {
			if (!is_draining(member, partner, now_ns))
				member_fail_gone(member, operation, (uint32_t)partner);
		} else if (gone->dead_rank >= 0 && operation->stalled_since_ns &&
			   now_ns >= MAX(operation->stalled_since_ns, gone->dead_since_ns) +
					     DEATH_GRACE_NS) {
			member_fail_gone(member, operation, (uint32_t)gone->dead_rank);
		}
	}
}

void member_foresee(struct member *member, struct operation *operation)
{
	const struct departures_seen *gone = &member->gone;

	read_departures(member);
	if (operation->descriptor.signature.kind == OP_SEND) {
		if (gone_partner(member, operation) >= 0)
			member_fail_gone(member, operation, (uint32_t)operation->descriptor.peer);
	} else if (!operation_is_message(operation) && list_empty(&member->collectives) &&
		   member->posted >= gone->earliest_done) {
		operation->sequence = member->posted + 1;
		member_fail_gone(member, operation,
				 gone->dead_rank >= 0 ? (uint32_t)gone->dead_rank
						      : gone->earliest_rank);
	}
}

int member_check(struct member *member, struct fault *fault)
{
	if (site_failed(&member->site))
		return site_failure(&member->site, fault);
	read_departures(member);
	if (member->gone.dead_rank < 0)
		return 0;
	return fault_set(fault, FAULT_RANK_DEAD, "communicator %s: rank %d died", member->site.name,
			 member->gone.dead_rank);
}

static uint64_t timeout_of(const struct member *member, const struct operation *operation)
{
	return operation->timeout_ns ? operation->timeout_ns : member->timeout_ns;
}

static uint64_t due_if_stalled(const struct member *member, const struct operation *operation,
			       uint64_t since_ns)
{
	return clock_after(MAX(since_ns, operation->timed_since_ns), timeout_of(member, operation));
}

/* When a stalled operation times out. */
static uint64_t due_ns(const struct member *member, const struct operation *operation)
{
	uint64_t due =
		operation ? due_if_stalled(member, operation, operation->stalled_since_ns) : NEVER;

	/* Only the first collective is watched, and the others wait for it. */
	if (operation && !operation_is_message(operation))
		list_for_each(later, &member->collectives, struct operation, node)
			if (later->timeout_ns && !operation_is_blocked(later))
				due = MIN(due, due_if_stalled(member, later,
							      operation->stalled_since_ns));
	return due;
}

static void start_timeouts(struct list *operations, uint64_t now_ns)
{
	list_for_each(operation, operations, struct operation, node)
		if (!operation->timed_since_ns && !operation_is_blocked(operation))
			operation->timed_since_ns = now_ns;
}

static const struct operation *more_urgent(const struct member *member,
					   const struct operation *urgent,
					   struct operation *operation, uint64_t now_ns)
{
	if (operation_is_blocked(operation))
		return urgent;
	if (!operation->stalled_since_ns)
		operation->stalled_since_ns = now_ns;
	if (!urgent)
		return operation;
	if (due_ns(member, urgent) != due_ns(member, operation))
		return due_ns(member, urgent) < due_ns(member, operation) ? urgent : operation;
	return urgent->stalled_since_ns <= operation->stalled_since_ns ? urgent : operation;
}

/* A pair that is queueing for a slot behind transfers that move is not stalled. The daemon says
 * when that is so at another site. */
static const struct operation *most_urgent_message(struct member *member, uint64_t now_ns)
{
	uint64_t activity = list_empty(&member->messages) ? 0 : pair_activity(&member->site);
	uint32_t busy_rank = atomic_exchange(&member->area->complaint.excused_by, 0);
	const struct operation *urgent = NULL;

	list_for_each(operation, &member->messages, struct operation, node) {
		const struct message_entry *entry = message_at(&member->site, operation->entry);

		if ((activity != member->activity && message_state(entry) == MESSAGE_MATCHED) ||
		    (busy_rank && message_partner(entry) == (int)busy_rank - 1))
			operation->stalled_since_ns = 0;
		urgent = more_urgent(member, urgent, operation, now_ns);
	}
	member->activity = activity;
	return urgent;
}

static void complain(struct member *member, const struct operation *operation, uint64_t now_ns)
{
	uint64_t waited_ns = now_ns - operation->stalled_since_ns;
	struct complaint *complaint = &member->area->complaint;
	bool expired = now_ns >= due_ns(member, operation);

	/* A shorter wait than the last one is a new stall, which may have a new reason. */
	if (operation == member->complained_of && expired == complaint->expired &&
	    waited_ns >= complaint->waited_ns && now_ns < member->next_complaint_ns)
		return;
	member->complained_of = operation;

	member->next_complaint_ns =
		now_ns +
		MIN(waited_ns * (operation_is_message(operation) ? 3 : 1), LONGEST_SILENCE_NS);
	member->next_complaint_ns =
		MIN(member->next_complaint_ns,
		    expired ? now_ns + COLLECTIVE_STALL_NS
			    : clock_after(now_ns, timeout_of(member, operation) / 3));
	complaint->expired = expired;
	complaint->message = operation->entry;
	complaint->sequence = operation->sequence;
	complaint->waited_ns = waited_ns;
	complaint->timeout_ns = timeout_of(member, operation);
	complaint->signature = operation->descriptor.signature;
	atomic_fetch_add(&complaint->serial, 1);
	site_ring_daemon(&member->site);
}

static uint64_t waited(const struct operation *operation, uint64_t now_ns)
{
	return operation ? now_ns - operation->stalled_since_ns : 0;
}

static void check_stalls(struct member *member, uint64_t now_ns)
{
	struct operation *head = list_first(&member->collectives, struct operation, node);
	const struct operation *collective = head ? more_urgent(member, NULL, head, now_ns) : NULL;
	const struct operation *message = most_urgent_message(member, now_ns);
	const struct operation *urgent =
		due_ns(member, collective) <= due_ns(member, message) ? collective : message;
	bool expired = urgent && now_ns >= due_ns(member, urgent);
	struct fault fault;

	if (!expired || urgent != member->complained_of)
		member->verdict_due_ns = now_ns + VERDICT_NS;
	if (expired && member->area->complaint.expired && now_ns >= member->verdict_due_ns) {
		member_describe(member, urgent, FAULT_DAEMON_LOST, &fault);
		fault_append(&fault, " timed out, and this node's daemon does not answer; "
				     "raild may be stopped");
		site_fail(&member->site, &fault);
	} else if (expired) {
		complain(member, urgent, now_ns);
	} else if (waited(collective, now_ns) >= COLLECTIVE_STALL_NS) {
		complain(member, collective, now_ns);
	} else if (message && waited(message, now_ns) >=
				      MIN(MESSAGE_STALL_NS, timeout_of(member, message) / 3)) {
		/* Well before the timeout, so that one that is only queueing is excused in time. */
		complain(member, message, now_ns);
	}
}

/* Time for which this process was stopped, as by Ctrl-Z, is not held against the other ranks. */
static void forget_stalls(struct member *member)
{
	list_for_each(operation, &member->collectives, struct operation, node)
		operation->stalled_since_ns = 0;
	list_for_each(operation, &member->messages, struct operation, node)
		operation->stalled_since_ns = 0;
}

static bool any_is_shared(const struct list *operations)
{
	list_for_each(operation, operations, struct operation, node)
		if (operation->descriptor.input.access == BUFFER_SHARED ||
		    operation->descriptor.output.access == BUFFER_SHARED)
			return true;
	return false;
}

static bool exposes_memory(const struct member *member)
{
	return any_is_shared(&member->collectives) || any_is_shared(&member->messages) ||
	       !list_empty(&member->tied) || member->launched;
}

static void end_all(struct member *member)
{
	member->backlog = NULL;
	if (member->launched)
		lane_end(member->launched, &member->failure);
	list_for_each_safe(operation, &member->collectives, struct operation, node)
		member_end(member, operation, member->failure.code);
	list_for_each_safe(operation, &member->messages, struct operation, node) {
		member_forget_message(member, operation);
		member_end(member, operation, member->failure.code);
	}
}

bool member_abandon(struct member *member)
{
	if (exposes_memory(member) || site_failed(&member->site))
		return false;
	fault_set(&member->failure, FAULT_ABORTED, "communicator %s: rank %u abandoned it",
		  member->site.name, member->rank);
	end_all(member);
	return true;
}

/* False while somebody may still be touching a buffer, and has time left to stop. */
static bool end_failed(struct member *member, uint64_t now_ns)
{
	struct site *site = &member->site;
	int holder = exposes_memory(member) ? site_find_holder(site) : -1;

	if (!member->failed_since_ns)
		member->failed_since_ns = now_ns;
	if (holder == SITE_DAEMON && member->daemon_lost)
		holder = -1;
	if (holder >= 0 && now_ns < member->failed_since_ns + HOLDER_NS)
		return false;
	site_failure(site, &member->failure);
	if (holder == SITE_DAEMON)
		fault_append(&member->failure,
			     "; the daemon is stopped and still holds the buffer");
	else if (holder >= 0)
		fault_append(&member->failure, "; rank %u is stopped and still holds the buffer",
			     site_rank(site, (uint32_t)holder));
	end_all(member);
	return true;
}

uint64_t member_watch(struct member *member, uint64_t now_ns)
{
	struct site *site = &member->site;

	if (member_is_idle(member)) {
		member_clear_waits(member);
		return NEVER;
	}
	if (!list_empty(&member->tied))
		ties_check_failures(member);
	if (member->launched &&
	    (now_ns >= member->next_watch_ns || atomic_load(&site->header->departures)))
		lane_mirror(member->launched);
	if (!site_failed(site) && now_ns >= member->next_watch_ns) {
		if (member->launched)
			lane_watch(member->launched, now_ns, member->next_watch_ns);
		ties_watch(member, now_ns);
		if (now_ns >= member->next_watch_ns + SUSPENDED_NS)
			forget_stalls(member);
		member->next_watch_ns = now_ns + WATCH_NS;
		start_timeouts(&member->collectives, now_ns);
		start_timeouts(&member->messages, now_ns);
		check_stalls(member, now_ns);
		member_report_waits(member, now_ns);
	}
	if (!site_failed(site) && atomic_load(&site->header->departures))
		check_departures(member, now_ns);
	if (!site_failed(site))
		return member->next_watch_ns;
	return end_failed(member, now_ns) ? NEVER : now_ns + NS_PER_MS;
}
