/* The requests that no other scene makes. */
#include <unistd.h>

#include "tests/fuzz/scenes.h"

static int call(struct rank *rank, struct control_request request, int fd)
{
	struct control_answer answer;

	rank_send(rank, &request, fd);
	return rank_receive(rank, &answer, NULL);
}

static void borrow(struct rank *rank, const struct rank *lender)
{
	struct control_request request = { .kind = CONTROL_MAP_PAGE, .object = lender->joined };

	EXPECT(call(rank, request, -1) == 0);
	request.kind = CONTROL_MAP_MEMORY;
	request.object.handle = lender->buffer.handle;
	EXPECT(call(rank, request, -1) == 0);
}

/* It waits for a rank that never comes. */
static void give_up_a_join(struct rank *rank, struct meeting_place place)
{
	struct control_request join = {
		.kind = CONTROL_JOIN,
		.join = { place, .secret = "secret", .rank = 1, .size = 2, .timeout_ns = NS_PER_S },
	};

	rank_send(rank, &join, -1);
	ranks_run_for(NS_PER_MS);
	EXPECT(call(rank,
		    (struct control_request){ CONTROL_WITHDRAW, .object.handle = join.serial },
		    -1) == 0);
	join.join.secret[0]++;
	join.join.timeout_ns = 20 * NS_PER_MS;
	join.join.place.node = 0;
	EXPECT(call(rank, join, -1) == FAULT_TIMEOUT);
}

static void shrink_to_one(struct rank *rank)
{
	struct control_request request = {
		.kind = CONTROL_JOIN,
		.join = { .size = 1,
			  .timeout_ns = NS_PER_S,
			  .parent = { .site = rank->joined.site, .local = rank->joined.local } },
	};

	EXPECT(call(rank, request, -1) == 0);
}

static void lease(void)
{
	struct control_request request = {
		.kind = CONTROL_LEASE,
		.lease = { CONTROL_VERSION, LEASE_MODEL_EFA, { 2, 3, 4 }, .job = "lessee" },
	};

	EXPECT(call(rank_new(0), request, -1) == 0);
}

static void pass_descriptors(struct rank *rank)
{
	int ends[2];

	REQUIRE(pipe(ends) == 0);
	rank_send(rank, &(struct control_request){ .kind = CONTROL_LIFELINE }, ends[1]);
	/* The node has no GPU. */
	EXPECT(call(rank, (struct control_request){ CONTROL_REGISTER_DEVICE, .object.bytes = MIB },
		    ends[0]) < 0);
	close(ends[0]);
	close(ends[1]);
}

void play_requests(void)
{
	struct rank *job = job_start("001", "requests");

	borrow(&job[0], &job[1]);
	lease();
	give_up_a_join(&job[2], job->place);
	pass_descriptors(&job[0]);
	shrink_to_one(&job[2]);
	EXPECT(!rank_call(&job[1], CONTROL_UNREGISTER,
			  (struct control_domain){ .object.handle = job[1].buffer.handle }));
	if (rank_runs(&job[1]))
		member_leave_if_idle(&job[1].member);
	job[1].is_frozen = true;
	EXPECT(!rank_call(&job[1], CONTROL_LEAVE, (struct control_domain){ 0 }));
	ranks_run_for(NS_PER_MS);
}
