#include "libclient/wait.h"

#include <unistd.h>

#include "base/spin.h"

#define BRIEF_POLLS 48
#define PARTIAL_SLEEP_NS NS_PER_MS
#define PAUSE_MEMORY_NS (100 * NS_PER_MS) /* from one of a member's watches to the next */

static _Thread_local struct spin spin;

static void disarm(struct rail_comm *comm)
{
	struct site *site = &comm->member.site;

	if (atomic_load_explicit(&site->header->armed, memory_order_relaxed) & BIT(site->self))
		atomic_fetch_and(&site->header->armed, ~BIT(site->self));
}

void wait_arm(struct rail_comm *comm, enum sleeper whom)
{
	struct site *site = &comm->member.site;

	atomic_store_explicit(&comm->member.area->sleeper, whom, memory_order_relaxed);
	atomic_fetch_or(&site->header->armed, BIT(site->self));
}

void wait_enter(struct rail_comm *comm)
{
	comm->pollers++;
	wait_note_core(comm);
	disarm(comm);
	atomic_store_explicit(&comm->member.area->claiming, comm->client->claims,
			      memory_order_relaxed);
}

void wait_hand_over(struct rail_comm *comm)
{
	enum sleeper whom = comm->sleepers ? SLEEPER_WAITER : SLEEPER_HELPER;
	struct member *member = &comm->member;

	if (comm->pollers || member_is_idle(member))
		return;
	comm->needs_helper = true;
	wait_arm(comm, whom);
	/* The first look often only opens an operation, which leaves the helper nothing to do. A
	 * sleeping waiter is always woken, since everyone leaves the claiming to it. */
	for (int look = 0; look < 2 && whom == SLEEPER_HELPER; look++)
		if (!member_progress(member, false) && !site_failed(&member->site))
			return;
	if (!member_is_idle(member))
		client_page_wake(comm->client->page, whom);
}

void wait_leave(struct rail_comm *comm)
{
	if (!--comm->pollers && !comm->sleepers)
		atomic_store_explicit(&comm->member.area->claiming, 0, memory_order_relaxed);
	wait_hand_over(comm);
}

void wait_doze(struct rail_comm *comm)
{
	comm->sleepers++;
	if (!--comm->pollers)
		wait_arm(comm, SLEEPER_WAITER);
}

void wait_rouse(struct rail_comm *comm)
{
	comm->sleepers--;
	wait_enter(comm);
}

/* A rank that claims nothing waits for the daemon. */
static enum proximity awaited_by(const struct rail_comm *comm)
{
	return comm->client->claims ? member_awaited_for_all(&comm->member) : AWAITED_UNKNOWN;
}

void wait_briefly(struct rail_comm *comm, const _Atomic bool *done)
{
	for (int polls = BRIEF_POLLS; polls && !atomic_load_explicit(done, memory_order_relaxed);
	     polls--) {
		if (member_progress(&comm->member, comm->client->claims))
			continue;
		if (wait_needs_core(comm, awaited_by(comm)))
			return;
		cpu_relax();
	}
}

bool wait_yield(void)
{
	spin_reset(&spin);
	return spin_wait_for(&spin, clock_now_ns(), AWAITED_HERE);
}

void wait_watch_daemon(struct rail_comm *comm, uint64_t now_ns)
{
	struct fault fault;

	if (comm->member.daemon_lost || !client_daemon_is_lost(comm->client, now_ns))
		return;
	comm->member.daemon_lost = true;
	rpc_lost(&fault);
	site_fail_as(&comm->member.site, fault.code, "%s", fault.text);
}

uint64_t wait_watch(struct rail_comm *comm, uint64_t now_ns)
{
	struct member *member = &comm->member;

	wait_watch_daemon(comm, now_ns);
	/* A handover is nobody's stall. It is excused as a stop of this process is, by a late
	 * watch. */
	if (now_ns >= member->next_watch_ns &&
	    comm->client->rpc.lifeline.paused_ns + PAUSE_MEMORY_NS > member->next_watch_ns)
		member->next_watch_ns = 0;
	return member_watch(member, now_ns);
}

void attendance_add(struct attendance *attendance, struct rail_comm *comm)
{
	for (uint32_t i = 0; i < attendance->count; i++)
		if (attendance->comms[i] == comm)
			return;
	attendance->partial |= attendance->count && comm->client != attendance->comms[0]->client;
	if (attendance->count == ATTENDED_COMMS)
		return;
	comm_lock(comm);
	if (!comm->closed) {
		wait_enter(comm);
		attendance->comms[attendance->count++] = comm;
	}
	comm_unlock(comm);
}

void attendance_end(struct attendance *attendance)
{
	while (attendance->count) {
		struct rail_comm *comm = attendance->comms[--attendance->count];

		comm_lock(comm);
		wait_leave(comm);
		comm_unlock(comm);
	}
}

/* Brings `deadline_ns` forward to when the communicator next needs watching. */
static bool poll_comm(struct rail_comm *comm, uint64_t now_ns, uint64_t *deadline_ns)
{
	bool moved = member_progress(&comm->member, comm->client->claims);
	uint64_t next_ns = wait_watch(comm, now_ns);

	*deadline_ns = MIN(*deadline_ns, next_ns);
	comm->shares_core = spin.shares_core;
	return moved;
}

/* Lets go of a communicator that is being destroyed: the rest of a group may take long yet. */
static bool poll_all(struct attendance *attendance, uint64_t now_ns)
{
	uint64_t unused = NEVER;
	bool moved = false;

	attendance->awaited = attendance->count ? AWAITED_ELSEWHERE : AWAITED_UNKNOWN;
	for (uint32_t i = attendance->count; i--;) {
		struct rail_comm *comm = attendance->comms[i];

		comm_lock(comm);
		moved |= poll_comm(comm, now_ns, &unused);
		if (!moved) {
			enum proximity awaited;

			wait_note_core(comm);
			awaited = awaited_by(comm);
			attendance->awaited = MAX(attendance->awaited, awaited);
		}
		if (comm->closed) {
			wait_leave(comm);
			attendance->comms[i] = attendance->comms[--attendance->count];
		}
		comm_unlock(comm);
	}
	return moved;
}

/* True if there was work after all, or somebody rang. */
static bool sleep_once(struct attendance *attendance, bool (*done)(void *), void *context,
		       uint64_t now_ns, uint64_t deadline_ns)
{
	struct rail_client *client = attendance->comms[0]->client;
	uint32_t seen = atomic_load(&client->page->bell);
	bool moved = false;

	if (attendance->partial)
		deadline_ns = MIN(deadline_ns, now_ns + PARTIAL_SLEEP_NS);
	/* Pairs with request_ended(): either it sees this sleeper, or `done` sees the end. */
	atomic_fetch_add(&client->waiters_asleep, 1);
	for (uint32_t i = 0; i < attendance->count; i++) {
		struct rail_comm *comm = attendance->comms[i];

		comm_lock(comm);
		wait_doze(comm);
		moved |= poll_comm(comm, now_ns, &deadline_ns);
		comm_unlock(comm);
	}
	if (!moved && !done(context))
		client_page_sleep(client->page, SLEEPER_WAITER, seen, deadline_ns);
	atomic_fetch_sub(&client->waiters_asleep, 1);
	for (uint32_t i = 0; i < attendance->count; i++) {
		comm_lock(attendance->comms[i]);
		wait_rouse(attendance->comms[i]);
		comm_unlock(attendance->comms[i]);
	}
	return moved || atomic_load(&client->page->bell) != seen;
}

bool attendance_wait(struct attendance *attendance, bool (*done)(void *), void *context,
		     uint64_t deadline_ns)
{
	spin_reset(&spin);
	while (!done(context)) {
		uint64_t now_ns = clock_now_ns();
		bool moved = poll_all(attendance, now_ns);

		if (now_ns >= deadline_ns)
			return done(context);
		/* A sleep that only ran out is no reason to start spinning again. */
		if (!moved && !done(context) && !spin_wait_for(&spin, now_ns, attendance->awaited))
			moved = attendance->count
					? sleep_once(attendance, done, context, now_ns, deadline_ns)
					: usleep(PARTIAL_SLEEP_NS / NS_PER_US) < 0;
		if (moved)
			spin_reset(&spin);
	}
	return true;
}
