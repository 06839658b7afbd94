/*
 * Shrinking: a join of the survivors, at the daemon of the lowest of them. Nothing is sent on the
 * parent. The join ends only if all bring the same roll, and that is the whole agreement: the
 * daemons tell every site who has gone, and a rank whose roll has changed withdraws and applies
 * anew.
 */
#include <stdlib.h>

#include "libclient/join.h"
#include "libclient/request.h"
#include "libclient/roll.h"

#define WATCH_NS (20 * NS_PER_MS)
/* A join may hear of a loss before the parent does, and the parent says more about it. */
#define NEWS_NS (200 * NS_PER_MS)
/* An attempt that begins past the deadline times out at once, and so names who is absent. */
#define LAST_TRY_NS NS_PER_S

/* What tells the meetings of one parent apart. */
struct meeting {
	uint32_t first_rank;
	uint32_t reserved;
	/* Rolls that are found differ only for a moment, so they meet apart. Lists that are given
	 * meet together, to be compared. */
	uint64_t found_digest;
};

struct shrink {
	struct roll roll;
	uint64_t deadline_ns;
	uint64_t digest; /* of the roll that it last applied with */
	bool applied, withdrawing;
	struct fault setback; /* why the last attempt failed */
	uint64_t setback_ns;
	uint32_t *applied_ranks; /* the survivors of that roll */
	uint32_t applied_count;
};

static void shrink_free(struct rail_join *join)
{
	roll_destroy(&join->shrink->roll);
	free(join->shrink->applied_ranks);
	free(join->shrink);
	join->shrink = NULL;
	join_drop_parent(join);
}

static int apply(struct rail_join *join, uint64_t now_ns)
{
	struct shrink *shrink = join->shrink;
	const struct roll *roll = &shrink->roll;
	struct meeting meeting = { .first_rank = roll->survivors[0],
				   .found_digest = roll->drops_gone ? roll->digest : 0 };
	struct control_request request = {
		.join = { .rank = roll->new_rank,
			  .size = roll->count,
			  .parent = { .site = join->parent->site_key,
				      .local = join->parent->member.site.self,
				      .gathering_site = roll->gathering_site,
				      .roll = roll->digest } },
	};
	uint64_t deadline_ns = shrink->deadline_ns;
	int r;

	memcpy(request.join.secret, &meeting, sizeof(meeting));
	memcpy(shrink->applied_ranks, roll->survivors, roll->count * sizeof(uint32_t));
	shrink->applied_count = roll->count;
	shrink->digest = roll->digest;
	r = join_send(join, &request,
		      deadline_ns == NEVER ? NEVER : deadline_ns - MIN(now_ns, deadline_ns));
	shrink->applied = r >= 0;
	shrink->withdrawing = false;
	return r;
}

static int report_setback(const struct shrink *shrink)
{
	struct roll applied = shrink->roll;

	applied.survivors = shrink->applied_ranks;
	applied.count = shrink->applied_count;
	error_from(&shrink->setback);
	roll_explain(&applied, error_slot());
	return shrink->setback.code;
}

/* Between attempts. Zero if it has applied, or should look again soon. */
static int consider(struct rail_join *join, uint64_t now_ns)
{
	struct shrink *shrink = join->shrink;
	struct roll *roll = &shrink->roll;
	int r = rail_client_check(join->client);

	if (r < 0 || (r = roll_call(roll, join->parent, error_slot())) < 0)
		return r;
	if (!shrink->setback.code || roll->digest != shrink->digest)
		return apply(join, now_ns);
	if (now_ns < shrink->setback_ns + NEWS_NS)
		return 0;
	if (now_ns >= clock_after(shrink->deadline_ns, LAST_TRY_NS))
		return report_setback(shrink);
	/* A rank that withdrew will be back, or will leave the parent. */
	if (!roll->drops_gone && shrink->setback.code != FAULT_ABORTED)
		return report_setback(shrink);
	return apply(join, now_ns);
}

static bool tells_of_a_loss(int code)
{
	return code == FAULT_RANK_DEAD || code == FAULT_DAEMON_LOST || code == FAULT_LINK ||
	       code == FAULT_ABORTED;
}

static int take_answer(struct rail_join *join, uint64_t now_ns, rail_comm **child)
{
	struct shrink *shrink = join->shrink;
	struct fault latest = *error_slot();
	int r = join_conclude(join, child);

	shrink->applied = false;
	if (r >= 0) {
		(*child)->parent_ranks = shrink->applied_ranks;
		shrink->applied_ranks = NULL;
		return 1;
	}
	shrink->setback = *error_slot();
	shrink->setback_ns = now_ns;
	*error_slot() = latest;
	/* A rank that was admitted and could not open the child is a death in it, to the others. */
	if (!tells_of_a_loss(r) || !join->call.answered || !join->answer.fault.code)
		return report_setback(shrink);
	return 0;
}

static int await_answer(struct rail_join *join, uint64_t until_ns, rail_comm **child)
{
	struct shrink *shrink = join->shrink;
	struct fault ignored;

	if (rpc_await(&join->client->rpc, &join->call, until_ns) ||
	    clock_now_ns() >= join->deadline_ns)
		return take_answer(join, clock_now_ns(), child);
	if (!shrink->withdrawing && (roll_call(&shrink->roll, join->parent, &ignored) < 0 ||
				     shrink->roll.digest != shrink->digest)) {
		shrink->withdrawing = true;
		join_ask_to_withdraw(join, true, NULL);
	}
	return 0;
}

int shrink_wait_until(struct rail_join *join, uint64_t deadline_ns, rail_comm **child)
{
	struct shrink *shrink = join->shrink;
	int r;

	do {
		uint64_t until_ns = MIN(deadline_ns, clock_now_ns() + WATCH_NS);
		struct timespec until = clock_timespec(until_ns);

		r = shrink->applied ? await_answer(join, until_ns, child) : 0;
		if (r || shrink->applied)
			continue;
		r = consider(join, clock_now_ns());
		if (!r && !shrink->applied)
			clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
	} while (!r && clock_now_ns() < deadline_ns);
	if (r)
		shrink_free(join);
	return r;
}

bool shrink_cancel(struct rail_join *join)
{
	bool applied = join->shrink->applied;

	shrink_free(join);
	return applied;
}

static int begin(struct rail_join *join, rail_comm *comm, const int *excluded, int count,
		 uint32_t flags, const rail_comm_options *options)
{
	uint64_t now_ns = clock_now_ns();
	struct shrink *shrink;
	int r = comm_check(comm);

	if (r < 0 || (r = join_init(join, comm->client, options, comm->member.timeout_ns)) < 0)
		return r;
	if (flags & ~RAIL_SHRINK_GONE)
		return error_set(RAIL_ERR_ARGUMENT,
				 "a shrink's flags are %#x; only RAIL_SHRINK_GONE applies", flags);
	if (group_is_open())
		return error_set(RAIL_ERR_ARGUMENT,
				 "a shrink cannot be part of a group; end it first");
	join->shrink = shrink = calloc(1, sizeof(*shrink));
	if (!shrink)
		return error_from_errno(ENOMEM, "shrink");
	join_hold_parent(join, comm);
	if (!join->name[0])
		text_copy(join->name, sizeof(join->name), comm->member.site.name);
	shrink->deadline_ns = clock_after(now_ns, join->timeout_ns);
	shrink->applied_ranks = calloc(comm->size, sizeof(*shrink->applied_ranks));
	r = roll_init(&shrink->roll, comm, excluded, count, flags & RAIL_SHRINK_GONE);
	if (r >= 0)
		r = shrink->applied_ranks ? consider(join, now_ns)
					  : error_from_errno(ENOMEM, "shrink");
	if (r < 0)
		shrink_free(join);
	return r;
}

int rail_comm_shrink_begin(rail_comm *comm, const int *excluded, int count, uint32_t flags,
			   const rail_comm_options *options, rail_join **out)
{
	struct rail_join *join = calloc(1, sizeof(*join));
	int r;

	if (!join)
		return error_from_errno(ENOMEM, "shrink");
	r = out ? begin(join, comm, excluded, count, flags, options) : error_null("join");
	if (r < 0 || !out)
		free(join);
	else
		*out = join;
	return r;
}

int rail_comm_shrink(rail_comm *comm, const int *excluded, int count, uint32_t flags,
		     const rail_comm_options *options, rail_comm **child)
{
	rail_join *join = NULL;
	int r = child ? rail_comm_shrink_begin(comm, excluded, count, flags, options, &join)
		      : error_null("child");

	if (r >= 0)
		r = rail_join_wait_for(join, RAIL_NO_TIMEOUT, child);
	return MIN(r, 0);
}

int rail_comm_parent_rank(const rail_comm *comm, int rank)
{
	int r = comm_check(comm);

	if (r < 0)
		return r;
	if (!comm->parent_ranks)
		return error_set(RAIL_ERR_ARGUMENT, "communicator %s did not come from a shrink",
				 comm->member.site.name);
	if ((uint32_t)rank >= comm->size)
		return error_set(RAIL_ERR_ARGUMENT, "rank %d is out of range; use 0 to %u", rank,
				 comm->size - 1);
	return (int)comm->parent_ranks[rank];
}
