#include "libclient/roll.h"

#include <stdlib.h>

#define FNV_OFFSET UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

static enum fate fate_of(const struct rail_comm *comm, uint32_t rank)
{
	return atomic_load(&comm->member.site.departures[rank].fate);
}

int rail_comm_gone(rail_comm *comm, int *ranks, int capacity)
{
	int r = comm_check(comm), count = 0;

	if (r < 0 || (r = rail_client_check(comm->client)) < 0)
		return r;
	if (capacity > 0 && !ranks)
		return error_null("ranks");
	for (uint32_t rank = 0; rank < comm->size; rank++)
		if (fate_of(comm, rank) != FATE_UNKNOWN && count++ < capacity)
			ranks[count - 1] = (int)rank;
	return count;
}

int roll_init(struct roll *roll, const struct rail_comm *parent, const int *excluded, int count,
	      bool drops_gone)
{
	*roll = (struct roll){
		.size = parent->size,
		.self = parent->member.rank,
		.drops_gone = drops_gone,
		.listed = calloc(parent->size, sizeof(*roll->listed)),
		.survivors = calloc(parent->size, sizeof(*roll->survivors)),
	};
	text_copy(roll->parent_name, NAME_BYTES, parent->member.site.name);
	if (!roll->listed || !roll->survivors)
		return error_from_errno(ENOMEM, "shrink");
	if (count < 0)
		return error_set(RAIL_ERR_ARGUMENT, "%d is not a number of ranks to exclude",
				 count);
	if (count && !excluded)
		return error_null("excluded");
	for (int i = 0; i < count; i++) {
		if ((uint32_t)excluded[i] >= roll->size)
			return error_set(
				RAIL_ERR_ARGUMENT,
				"cannot exclude rank %d: communicator %s has ranks 0 to %u",
				excluded[i], roll->parent_name, roll->size - 1);
		roll->listed[excluded[i]] = true;
	}
	if (roll->listed[roll->self])
		return error_set(RAIL_ERR_ARGUMENT,
				 "rank %u excludes itself; only the ranks that stay call a shrink",
				 roll->self);
	return 0;
}

void roll_destroy(struct roll *roll)
{
	free(roll->listed);
	free(roll->survivors);
}

/* Ranks that have gone though the caller did not exclude them. Enough of them for a message. */
struct absentees {
	uint32_t count;
	uint32_t ranks[FAULT_TEXT_BYTES];
	enum fate first_fate;
};

static void absentees_add(struct absentees *absentees, uint32_t rank, enum fate fate)
{
	if (!absentees->count)
		absentees->first_fate = fate;
	if (absentees->count < ARRAY_SIZE(absentees->ranks))
		absentees->ranks[absentees->count] = rank;
	absentees->count++;
}

static int refuse(const struct roll *roll, const struct absentees *absentees, const char *reason,
		  struct fault *fault)
{
	static const struct {
		int code;
		const char *words;
	} fates[] = {
		[FATE_DIED] = { FAULT_RANK_DEAD, "died" },
		[FATE_LEFT] = { FAULT_RANK_DEAD, "has left it" },
		[FATE_DAEMON_LOST] = { FAULT_DAEMON_LOST, "has lost its daemon" },
		[FATE_UNREACHABLE] = { FAULT_LINK, "cannot be reached" },
	};
	enum fate fate = MIN(absentees->first_fate, FATE_UNREACHABLE);

	fault_set(fault, fates[fate].code, "cannot shrink communicator %s: rank %u %s%s; exclude ",
		  roll->parent_name, absentees->ranks[0], fates[fate].words, reason);
	fault_append_ranks(fault, absentees->ranks, absentees->count);
	fault_append(fault, roll->drops_gone ? " by name to go on regardless" : " too");
	return fault->code;
}

/*
 * Ranks that left, or are cut off, may be regrouping among themselves. Each side counts all of the
 * other among its rivals, so at most one has the majority or, in a tie, the lowest rank.
 */
static bool is_outnumbered(const struct roll *roll, const struct absentees *rivals)
{
	return rivals->count > roll->count ||
	       (rivals->count == roll->count && rivals->ranks[0] < roll->survivors[0]);
}

int roll_call(struct roll *roll, struct rail_comm *parent, struct fault *fault)
{
	struct absentees absentees = { 0 };

	comm_lock(parent);
	if (parent->closed) {
		comm_unlock(parent);
		return fault_set(fault, FAULT_ABORTED,
				 "communicator %s was destroyed before its shrink had ended",
				 roll->parent_name);
	}
	roll->count = 0;
	roll->digest = FNV_OFFSET;
	for (uint32_t rank = 0; rank < roll->size; rank++) {
		enum fate fate = rank == roll->self ? FATE_UNKNOWN : fate_of(parent, rank);

		if (roll->listed[rank])
			continue;
		if (fate != FATE_UNKNOWN &&
		    (!roll->drops_gone || fate == FATE_LEFT || fate == FATE_UNREACHABLE))
			absentees_add(&absentees, rank, fate);
		if (fate != FATE_UNKNOWN && roll->drops_gone)
			continue;
		if (rank == roll->self)
			roll->new_rank = roll->count;
		roll->survivors[roll->count++] = rank;
		roll->digest = (roll->digest ^ rank) * FNV_PRIME;
	}
	roll->gathering_site = parent->member.site.topology->site_of[roll->survivors[0]];
	comm_unlock(parent);
	if (!roll->drops_gone)
		return absentees.count ? refuse(roll, &absentees, "", fault) : 0;
	if (is_outnumbered(roll, &absentees))
		return refuse(roll, &absentees,
			      ", and too few remain to be sure that no other group goes on", fault);
	return 0;
}

static void append_own_list(const struct roll *roll, struct fault *fault)
{
	struct absentees listed = { 0 };

	for (uint32_t rank = 0; rank < roll->size; rank++)
		if (roll->listed[rank])
			absentees_add(&listed, rank, FATE_UNKNOWN);
	fault_append(fault, "; rank %u excludes ", roll->self);
	if (listed.count)
		fault_append_ranks(fault, listed.ranks, listed.count);
	else
		fault_append(fault, "none");
}

void roll_explain(const struct roll *roll, struct fault *fault)
{
	struct fault joined = *fault;

	fault_set(fault, joined.code, "cannot shrink communicator %s: ", roll->parent_name);
	fault_append_renumbered(fault, joined.text, roll->survivors, roll->count);
	if (joined.code == FAULT_MISMATCH)
		append_own_list(roll, fault);
	if (joined.code == FAULT_MISMATCH || joined.code == FAULT_TIMEOUT)
		fault_append(fault,
			     "; every rank that stays must shrink, with the same list and flags");
}
