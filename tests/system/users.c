/* Ranks of two users on one node: they work together, and share no memory. Needs root. */
#include <unistd.h>

#include "tests/system/harness/namespace.h"
#include "tests/system/harness/trial.h"

static uid_t uid_of(int rank)
{
	return UNPRIVILEGED_UID - (uid_t)(rank / 2 % 2);
}

static int try_other_user(void)
{
	return user_become(uid_of(2));
}

static void as_two_users(const struct scenario *scenario)
{
	if (geteuid() != 0 || !works_in_child(try_other_user))
		scenario_skip("only root can run ranks as other users");
	job_start(scenario);
}

static void change_user(struct rank *self)
{
	CHECK_EQUAL(user_become(uid_of(self->rank)), 0);
}

static void users_work_together(struct rank *self)
{
	for (uint64_t i = 0; i < (uint64_t)3 * COLLECTIVES; i++)
		trial_run((struct trial){ .kind = i / 3,
					  .type = RAIL_U32,
					  .count = (uint64_t[]){ 3, 9001, 300001 }[i % 3],
					  .root = (int)i % self->size,
					  .memory = MIXED,
					  .seed = i },
			  self);
	CHECK_EQUAL(status_number(self->node, COMM_FIELD("sites")), 2 * self->nodes);
	/* Each user sees only its own clients. */
	CHECK_EQUAL(status_number(self->node, "clients.#"), 2 / self->nodes);
	CHECK_EQUAL(status_number(self->node, "clients.0.uid"), uid_of(self->rank));
	rank_sync(self);
}

static void other_users_memory_is_never_mapped(struct rank *self)
{
	const uint64_t large = 64 * MIB;
	struct buffer buffer = buffer_of(self, SHARED, self->rank ? MIB : large, 0);
	uint64_t before = process_memfd_bytes(getpid());

	for (int round = 0; round < 10; round++)
		CHECK_OK(rail_allreduce(self->comm, buffer.data, buffer.data, MIB, RAIL_U8,
					RAIL_MAX, NULL, NULL));
	pattern_check(buffer.data, buffer.bytes, 0);
	if (uid_of(self->rank) != uid_of(0))
		CHECK(process_memfd_bytes(getpid()) < before + large);
	rank_sync(self);
	buffer_free(&buffer);
}

/* The same variables under two uids are two jobs. */
static void users_do_not_meet_by_environment(struct rank *self)
{
	int value = self->rank;

	rank_setenv("RANK", text_of("%d", self->rank % 2));
	rank_setenv("WORLD_SIZE", "2");
	rank_setenv("RAIL_ROOT", status_text(0, "node.listen.0"));
	/* Arrivals alternate between the users: 0, 3, 2, 1. */
	rank_sync(self);
	sleep_ms((uint64_t)(4 - self->rank) % 4 * 50);
	CHECK_OK(rail_comm_join_env(self->client, NULL, &self->comm));
	CHECK_OK(rail_allreduce(self->comm, &value, &value, 1, RAIL_I32, RAIL_SUM, NULL, NULL));
	CHECK_EQUAL(value, self->rank < 2 ? 0 + 1 : 2 + 3);
}

#define TWO_USERS .drive = as_two_users, .prepare = change_user

static const struct scenario scenarios[] = {
	HERE_AND_ACROSS(users_work_together, TWO_USERS),
	SCENARIO(other_users_memory_is_never_mapped, "0000", TWO_USERS),
	HERE_AND_ACROSS(users_do_not_meet_by_environment, TWO_USERS, .unjoined = true),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
