/* Splitting a communicator: an all-gather of ballots, and then a join for each color. */
#include <stdlib.h>

#include "libclient/join.h"
#include "libclient/request.h"

/* A parent also fails when a rank exits after its own split, and the others can then finish. */
#define FAILED_PARENT_GRACE_NS (2 * NS_PER_S)
/* Shorter, since every wait ends within a second of a daemon's death. */
#define LOST_DAEMON_GRACE_NS (300 * NS_PER_MS)

/* Every rank brings an id; each color uses that of its first rank. */
struct ballot {
	int32_t color, key;
	rail_id id;
};

struct split {
	rail_request *request;
	uint32_t rank, size; /* in the parent, which may be destroyed once the request has ended */
	struct ballot ballots[];
};

static int compare_ranks(const void *left, const void *right, void *split)
{
	const struct ballot *ballots = ((const struct split *)split)->ballots;
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	if (ballots[a].key != ballots[b].key)
		return ballots[a].key < ballots[b].key ? -1 : 1;
	return (a > b) - (a < b);
}

static int apply_for_color(struct rail_join *join, struct split *split)
{
	uint32_t *ranks = join->parent_ranks;
	int rank = 0;

	for (uint32_t other = 0; other < split->size; other++)
		if (split->ballots[other].color == split->ballots[split->rank].color)
			ranks[join->child_size++] = other;
	qsort_r(ranks, join->child_size, sizeof(*ranks), compare_ranks, split);
	while (ranks[rank] != split->rank)
		rank++;
	return join_apply(join, &split->ballots[ranks[0]].id, rank, (int)join->child_size);
}

/* Takes the all-gather's result. Zero if the join has applied, 1 if this rank has no color. */
static int count_ballots(struct rail_join *join, int result, rail_comm **child)
{
	struct split *split = join->split;

	if (result == RAIL_ERR_MISMATCH)
		fault_append(error_slot(),
			     "; rank %u was in rail_comm_split(), which runs an all-gather that "
			     "every rank must join by splitting too",
			     split->rank);
	if (result >= 0 && split->ballots[split->rank].color == RAIL_NO_COLOR) {
		*child = NULL;
		result = 1;
	} else if (result >= 0) {
		result = apply_for_color(join, split);
	}
	join->split = NULL;
	free(split);
	if (result)
		join_drop_parent(join);
	return result;
}

int split_parent_failure(const struct rail_join *join, struct fault *fault)
{
	struct rail_comm *parent = join->parent;
	int r;

	comm_lock(parent);
	r = parent->closed ? 0 : member_check(&parent->member, fault);
	comm_unlock(parent);
	return MIN(r, 0);
}

int split_check_parent(struct rail_join *join, struct fault *fault)
{
	int r = split_parent_failure(join, fault);
	uint64_t grace_ns = r == FAULT_DAEMON_LOST ? LOST_DAEMON_GRACE_NS : FAILED_PARENT_GRACE_NS;

	if (!r)
		return 0;
	if (!join->parent_failed_ns)
		join->parent_failed_ns = clock_now_ns();
	return clock_now_ns() - join->parent_failed_ns < grace_ns ? 0 : r;
}

void split_explain(const struct rail_join *join, struct fault *fault)
{
	struct fault joined = *fault, parent;

	if (fault_is_passed_on(fault))
		return;
	*fault->text = '\0';
	/* A rank that gave up or exited may only have been reacting to the parent. */
	if ((joined.code == FAULT_ABORTED || joined.code == FAULT_RANK_DEAD) &&
	    split_parent_failure(join, &parent) < 0)
		fault_set(fault, parent.code, "%s; in the split, ", parent.text);
	fault_append_renumbered(fault, joined.text, join->parent_ranks, join->child_size);
}

static int prepare(struct rail_join *join, rail_comm *comm, int color, int key,
		   const rail_comm_options *options)
{
	struct ballot mine = { .color = color, .key = key };
	struct split *split;
	int r = comm_check(comm);

	if (r < 0 || (r = join_init(join, comm->client, options, comm->member.timeout_ns)) < 0)
		return r;
	if (color < RAIL_NO_COLOR)
		return error_set(RAIL_ERR_ARGUMENT,
				 "the color is %d; use a number from 0 up, or RAIL_NO_COLOR",
				 color);
	if (group_is_open())
		return error_set(RAIL_ERR_ARGUMENT,
				 "a split cannot be part of a group; end it first");
	r = rail_id_create(comm->client, &mine.id);
	if (r < 0)
		return r;
	split = calloc(1, sizeof(*split) + comm->size * sizeof(mine));
	join->parent_ranks = split ? calloc(comm->size, sizeof(*join->parent_ranks)) : NULL;
	if (!join->parent_ranks) {
		free(split);
		return error_from_errno(ENOMEM, "split");
	}
	split->rank = comm->member.rank;
	split->size = comm->size;
	split->ballots[split->rank] = mine;
	join->split = split;
	join_hold_parent(join, comm);
	return 0;
}

static int gather_ballots(rail_comm *comm, struct split *split, rail_request **request)
{
	return rail_allgather(comm, &split->ballots[split->rank], split->ballots,
			      sizeof(struct ballot), RAIL_U8, NULL, request);
}

int rail_comm_split(rail_comm *comm, int color, int key, const rail_comm_options *options,
		    rail_comm **child)
{
	struct rail_join join = { 0 };
	int r = child ? prepare(&join, comm, color, key, options) : error_null("comm");

	if (r < 0 || !join.split)
		return r;
	r = count_ballots(&join, gather_ballots(comm, join.split, NULL), child);
	return r ? MIN(r, 0) : join_wait(&join, child);
}

int rail_comm_split_begin(rail_comm *comm, int color, int key, const rail_comm_options *options,
			  rail_join **out)
{
	struct rail_join *join = calloc(1, sizeof(*join));
	int r;

	if (!join)
		return error_from_errno(ENOMEM, "split");
	r = out ? prepare(join, comm, color, key, options) : error_null("join");
	if (join->split && (r = gather_ballots(comm, join->split, &join->split->request)) >= 0) {
		*out = join;
		return 0;
	}
	join_drop_parent(join);
	free(join->split);
	free(join);
	return r;
}

int split_wait_for(struct rail_join *join, uint64_t timeout_ns, rail_comm **child)
{
	int r = rail_wait_for(join->split->request, timeout_ns);

	return r ? count_ballots(join, r, child) : 0;
}

bool split_cancel(struct rail_join *join)
{
	rail_request *request = join->split->request;
	rail_comm *none;

	if (!request_is_done(request))
		rail_comm_abort(request->comm);
	return count_ballots(join, rail_wait(request), &none) == 0;
}
